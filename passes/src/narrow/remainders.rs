//! A remainder whose dividend is known to be at most a few times its divisor needs only that many subtractions.
//!
//! ```text
//!                                         %1 = icmp uge i16 %x, 255
//! %r = urem i16 %x, 255       =>          %2 = sub i16 %x, 255
//! ; where %x is below 510                 %r = select i16 %1, %2, %x
//! ```

use flagmir_mir::analysis::ranges;
use flagmir_mir::{Emit, Function, Inst, IntCond, Op, Result, Sequence};

use crate::Context;

/// The quotient may have this many bits; each takes one comparison.
const MOST_STEPS: u32 = 3;

pub fn subtract_for_remainders(f: &mut Function, cx: &mut Context) -> Result<()> {
    if cx.traits().word_bits > 16 {
        return Ok(());
    }
    let flow = cx.flow(f);
    // All are judged before any changes, because a select hides the bound that a remainder shows.
    let steps = |inst: Inst| {
        let [x, divisor] = f.made_by(*f[inst].results.first()?, Op::URem)?;
        let divisor = f.unsigned(divisor).filter(|divisor| *divisor > 2 && !divisor.is_power_of_two())?;
        let bits = 128 - (ranges::known(f, &flow, x)?.max / divisor).leading_zeros();
        (bits <= MOST_STEPS).then_some((inst, (divisor, bits)))
    };
    let chosen: rustc_hash::FxHashMap<_, _> = f.all_insts().filter_map(steps).collect();
    for block in f.layout.clone().into_iter().filter(|_| !chosen.is_empty()) {
        Sequence::rebuild(f, block, |out, inst| {
            let Some(&(divisor, bits)) = chosen.get(&inst) else { return out.append(inst) };
            let rest = (0..bits).rev().fold(out.f.arg(inst, 0), |rest, bit| {
                let multiple = (divisor << bit) as i128;
                let (reaches, less) = (out.icmp_imm(IntCond::Uge, rest, multiple), out.op_imm(Op::Sub, rest, multiple));
                out.select(reaches, less, rest)
            });
            // The mask changes nothing, but lets later passes see how few bits are left.
            let rest = out.op_imm(Op::And, rest, (u128::MAX >> divisor.leading_zeros()) as i128);
            out.f.replace(out.f.result(inst), rest);
        });
    }
    Ok(())
}
