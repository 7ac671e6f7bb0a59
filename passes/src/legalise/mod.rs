//! Passes that leave only the types and operations that the target has.

mod expand;
mod fold;
mod split;

pub use expand::expand;
pub use split::split_wide;

use flagmir_mir::target::Traits;
use flagmir_mir::{Emit, Function, Inst, Op, Type, Value};

/// The widest integer that stays whole: a word, or a pointer's offset if that is wider.
fn widest_bits(traits: &Traits) -> u16 {
    traits.word_bits.max(traits.pointer_bits)
}

/// Whether the instruction has an offset, a length or an address that is not as wide as a pointer.
#[inline]
fn has_odd_offset(f: &Function, inst: Inst, offset_type: Type) -> bool {
    let data = &f[inst];
    let value = match data.op {
        Op::PtrAdd | Op::IntToPtr | Op::MemCopy | Op::MemMove | Op::MemSet => data.args[data.args.len() - 1],
        Op::PtrToInt => data.results[0],
        _ => return false,
    };
    f.ty(value) != offset_type
}

/// Gives an instruction for which [`has_odd_offset`] holds an operand of a pointer's width. A `ptrtoint` has none:
/// for that, this gives the value that stands for its result.
fn resize_offset(out: &mut impl Emit, inst: Inst, offset_type: Type) -> Option<Value> {
    let f = out.function();
    let (op, last) = (f[inst].op, f[inst].args.len() - 1);
    let operand = f.arg(inst, last);
    if op == Op::PtrToInt {
        let ty = f.ty(f.result(inst));
        let address = out.op(op, &[operand], offset_type);
        return Some(out.resize(address, ty, false));
    }
    out.function()[inst].args[last] = out.resize(operand, offset_type, op == Op::PtrAdd);
    None
}

/// `-value` if the bit is set, else `value`, without a branch.
fn negate_if(out: &mut impl Emit, bit: Value, value: Value) -> Value {
    let ty = out.ty(value);
    let mask = out.sext(bit, ty);
    let flipped = out.xor(value, mask);
    out.sub(flipped, mask)
}

/// The width of an integer or a float.
fn bits_of(ty: Type) -> u16 {
    ty.bits(0)
}

/// How many bits of precision a float has, the hidden one included.
fn precision(ty: Type) -> u16 {
    (if ty == Type::F32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS }) as u16
}

/// A constant whose low `bits` bits are set; `bits` is below 128.
fn low_mask(bits: u16) -> i128 {
    !(-1 << bits)
}
