//! Each operation alone, at many widths, on operands that random programs seldom reach.

use flagmir_mir::eval::Bits;
use flagmir_mir::interp::Interpreter;
use flagmir_mir::target::Timing;
use flagmir_mir::{Builder, Emit, InstData, IntCond, Linkage, Module, Op, Signature, Type};
use flagmir_testkit::random::{MockTarget, property};
use proptest::prelude::*;

use crate::expand::{ample, meagre, only_words};
use crate::{expand, run, split_wide, with_words};

const OPERAND_BYTES: usize = 160;

/// Loads the operands from a buffer, and stores the results after them.
fn program(op: Op, operands: &[Type], results: &[Type], pointer_bits: u16) -> Module {
    let mut module = Module { pointer_bits: Some(pointer_bits), ..Module::new() };
    let mut b = Builder::new(&mut module, "f", Signature::new(&[Type::Ptr], &[]));
    let (buffer, mut offsets) = (b.params()[0], (0..).step_by(OPERAND_BYTES));
    let args: Vec<_> = operands.iter().zip(&mut offsets).map(|(&ty, offset)| b.load(ty, buffer, offset)).collect();
    let inst = b.emit(InstData::new(op, &args), results);
    b.function()[inst]
        .results
        .clone()
        .into_iter()
        .zip(offsets)
        .for_each(|(result, offset)| b.store(result, buffer, offset));
    b.ret(&[]);
    b.finish(Linkage::Public).unwrap();
    module
}

fn outcome(module: &Module, operands: &[Vec<u8>]) -> Option<Vec<u8>> {
    let mut interpreter = Interpreter::new(module).unwrap();
    let mut bytes: Vec<u8> = operands.concat();
    bytes.resize(5 * OPERAND_BYTES, 0xaa);
    let buffer = interpreter.memory.allocate(bytes, 1).unwrap();
    interpreter.call("f", &[Bits::from(buffer)]).ok()?;
    Some(interpreter.memory.bytes(buffer, 5 * OPERAND_BYTES as u64).unwrap().to_vec())
}

/// A number made of a few runs of ones and zeros, or of noise, up to some length.
fn operand(width: u16) -> impl Strategy<Value = Vec<u8>> {
    let width = usize::from(width);
    let noise = prop_oneof![Just(vec![0; OPERAND_BYTES]), prop::collection::vec(any::<u8>(), OPERAND_BYTES)];
    let edge = move || prop_oneof![0..=width, Just(width), (0..=width / 8).prop_map(|bytes| 8 * bytes)];
    (noise, edge(), prop::collection::vec(edge(), 0..5)).prop_map(|(mut bytes, length, flips)| {
        for bit in 0..8 * OPERAND_BYTES {
            let flipped = flips.iter().filter(|&&end| bit < end).count() % 2 == 1;
            bytes[bit / 8] = bytes[bit / 8] & !(u8::from(bit >= length) << (bit % 8)) ^ u8::from(flipped) << (bit % 8);
        }
        bytes
    })
}

fn targets() -> impl Iterator<Item = MockTarget> {
    let variable = |target: MockTarget| target.with_traits(|traits| traits.default_timing = Timing::Variable);
    let wide_words = [ample, only_words, meagre].map(|supports| MockTarget::default().supporting(supports));
    let unsigned = with_words(32, 32).supporting(|op, _| !matches!(op, Op::UIToF | Op::FToUI));
    wide_words.into_iter().chain([
        variable(MockTarget::default().supporting(only_words)),
        unsigned,
        with_words(16, 16),
        variable(with_words(8, 16)),
    ])
}

fn compare(op: Op, operands: &[Type], results: &[Type], values: impl Strategy<Value = Vec<Vec<u8>>>, cases: u32) {
    let legalised = |target: MockTarget| {
        let mut module = program(op, operands, results, target.traits.pointer_bits);
        run(&mut module, target, [split_wide(), expand()]).unwrap();
        module
    };
    let (original, modules): (_, Vec<_>) = (program(op, operands, results, 64), targets().map(legalised).collect());
    property(cases, values, |values| {
        let Some(wanted) = outcome(&original, &values) else { return Ok(()) };
        for (index, module) in modules.iter().enumerate() {
            prop_assert!(outcome(module, &values).as_ref() == Some(&wanted), "{op:?} on {operands:?}, target {index}");
        }
        Ok(())
    });
}

fn integers(op: Op, operands: &[Type], results: &[Type], cases: u32) {
    compare(op, operands, results, operands.iter().map(|ty| operand(ty.bits(64))).collect::<Vec<_>>(), cases);
}

const WIDTHS: [u16; 14] = [1, 2, 5, 8, 12, 16, 31, 32, 40, 64, 65, 128, 200, 264];

#[test]
fn arithmetic() {
    use Op::*;
    for ty in WIDTHS.map(Type::Int) {
        [Add, Sub, Mul, Shl, LShr, AShr, RotL, RotR].into_iter().for_each(|op| integers(op, &[ty; 2], &[ty], 20));
        [Clz, Ctz, Popcnt].into_iter().for_each(|op| integers(op, &[ty], &[ty], 20));
        [UMulW, SMulW].into_iter().for_each(|op| integers(op, &[ty; 2], &[ty; 2], 10));
        [AddC, SubB].into_iter().for_each(|op| integers(op, &[ty, ty, Type::I1], &[ty, Type::I1], 20));
        IntCond::ALL.iter().for_each(|&cond| integers(ICmp(cond), &[ty; 2], &[Type::I1], 10));
    }
    integers(Shl, &[Type::Int(1000); 2], &[Type::Int(1000)], 10);
}

#[test]
fn division() {
    for op in [Op::UDiv, Op::URem, Op::SDiv, Op::SRem] {
        WIDTHS.map(Type::Int).into_iter().for_each(|ty| integers(op, &[ty; 2], &[ty], 10));
    }
    // Enough divisors of one word to need both corrections of a digit.
    compare(Op::UDiv, &[Type::I128; 2], &[Type::I128], vec![operand(128), operand(64)], 400);
}

#[test]
fn conversions() {
    for (width, float) in WIDTHS.into_iter().chain([1030]).flat_map(|width| [(width, Type::F32), (width, Type::F64)]) {
        let ty = Type::Int(width);
        [Op::SIToF, Op::UIToF].into_iter().for_each(|op| integers(op, &[ty], &[float], 40));
        for (op, signed) in [(Op::FToSI, true), (Op::FToUI, false)] {
            let most = (i32::from(width) - i32::from(signed)).min(if float == Type::F32 { 127 } else { 1023 });
            let exponent = prop_oneof![-3..=most, Just(most), Just(-200)];
            let value = (exponent, prop_oneof![0.5..0.9999f64, Just(0.5)], any::<bool>()).prop_map(
                move |(exponent, digits, negative)| {
                    let value: f64 = 2f64.powi(exponent) * if negative && signed { -digits } else { digits };
                    let mut bytes = if float == Type::F32 {
                        (value as f32).to_le_bytes().to_vec()
                    } else {
                        value.to_le_bytes().to_vec()
                    };
                    bytes.resize(OPERAND_BYTES, 0);
                    vec![bytes]
                },
            );
            compare(op, &[float], &[ty], value, 20);
        }
    }
}
