//! Division by constants, and what the range analysis claims, against the values themselves.

use flagmir_mir::analysis::Flow;
use flagmir_mir::analysis::ranges::Ranges;
use flagmir_mir::eval::{Bits, evaluate};
use flagmir_mir::interp::Interpreter;
use flagmir_mir::{Builder, Emit, InstData, IntCond, Linkage, Module, Op, Sequence, Signature, Type};
use flagmir_passes::Settings;
use flagmir_testkit::random::{Config, Dice, MockTarget, check_transformation, seeds};

use crate::support::run_on;

const DIVISIONS: [Op; 4] = [Op::UDiv, Op::URem, Op::SDiv, Op::SRem];

/// Checks `(x & mask) op divisor` on a machine with words of this width.
fn check_division(op: Op, bits: u16, word_bits: u16, divisor: i128, mask: i128, dividends: impl Iterator<Item = i128>) {
    let (ty, mut module) = (Type::Int(bits), Module::new());
    let mut b = Builder::new(&mut module, "f", Signature::new(&[ty], &[ty]));
    let masked = b.op_imm(Op::And, b.params()[0], mask);
    let result = b.op_imm(op, masked, divisor);
    b.ret(&[result]);
    b.finish(Linkage::Public).unwrap();
    let target = MockTarget::default().with_traits(|traits| traits.word_bits = word_bits);
    run_on(target, Settings::default(), &["divide"], &mut module).unwrap();

    let (f, divisor) = (&module.functions[0], Bits::from_signed(divisor, bits));
    let is_trivial = divisor.to_signed(bits).is_some_and(|divisor| divisor.unsigned_abs() <= 1);
    let may_stay = is_trivial || bits > 64 || (word_bits <= 16 && bits <= word_bits);
    assert!(may_stay || f.all_insts().all(|inst| f[inst].op != op), "{module}");
    let mut interpreter = Interpreter::new(&module).unwrap();
    for x in dividends {
        if let Some(expected) = evaluate(op, ty, ty, 64, &[Bits::from_signed(x & mask, bits), divisor.clone()]) {
            assert_eq!(interpreter.call("f", &[Bits::from_signed(x, bits)]).unwrap()[0], expected[0], "{module}at {x}");
        }
    }
}

#[test]
fn every_byte_is_divided_by_every_byte() {
    for op in DIVISIONS {
        for word_bits in [8, 16, 64] {
            (0..256).for_each(|divisor| check_division(op, 8, word_bits, divisor, -1, 0..256));
        }
    }
}

#[test]
fn quotients_are_right_beside_the_greatest_multiples() {
    for seed in seeds(20_000) {
        let mut dice = Dice(seed);
        let bits = dice.pick(&[5, 16, 24, 32, 32, 33, 63, 64, 64, 64, 128]);
        let (divisor, shortened) = (dice.integer(bits), dice.below(bits.into()));
        let all = (u128::MAX >> (128 - bits)) as i128;
        let mask = dice.pick(&[all, all, (all as u128 >> shortened) as i128]);
        let size = (divisor & all).max(1);
        let ends = [0, mask, mask >> 1, !(mask >> 1), dice.integer(bits)];
        let multiples = ends
            .map(|end| [end, end - end % size, end.wrapping_sub(end.wrapping_rem(divisor | i128::from(divisor == 0)))]);
        let dividends = multiples.into_iter().flatten().flat_map(|x| [x.wrapping_sub(1), x, x.wrapping_add(1)]);
        check_division(dice.pick(&DIVISIONS), bits, dice.pick(&[8, 32, 64, 64]), divisor, mask, dividends);
    }
}

/// Each value is followed by a division that is undefined if the value breaks what is known of it.
#[test]
fn known_ranges_hold_when_programs_run() {
    for config in [Config::default(), Config::carries(), Config::small_machine()] {
        check_transformation(&config, 100, |module| {
            for f in &mut module.functions {
                let (original, flow, mut ranges) = (f.clone(), Flow::new(f), Ranges::default());
                for &block in flow.order() {
                    let mut unchecked = f[block].params.to_vec();
                    Sequence::rebuild(f, block, |out, inst| {
                        for value in unchecked.drain(..) {
                            let Some(known) = ranges.known(&original, &flow, value) else { continue };
                            let bits = out.op_imm(Op::And, value, (known.ones | !known.possible) as i128);
                            let bits_hold = out.icmp_imm(IntCond::Eq, bits, known.ones as i128);
                            let bound_holds = out.icmp_imm(IntCond::Ule, value, known.max as i128);
                            let holds = out.and(bits_hold, bound_holds);
                            out.emit(InstData::new(Op::UDiv, &[holds, holds]), &[Type::I1]);
                        }
                        out.append(inst);
                        unchecked.extend(&out.f[inst].results);
                    });
                }
            }
            Ok(())
        });
    }
}
