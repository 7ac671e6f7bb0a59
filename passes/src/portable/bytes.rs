//! Values as the bytes that memory would hold, for passes that remove a store and a load.

use flagmir_mir::{Emit, Op, Type, Value};

/// The integer type of a whole number of bytes.
pub(super) fn bytes_type(bytes: u32) -> Type {
    Type::Int(bytes as u16 * 8)
}

/// What storing the value writes, as an integer.
fn to_bytes(out: &mut impl Emit, value: Value, pointer_bits: u16) -> Value {
    let from = out.ty(value);
    let to = bytes_type(from.bytes(pointer_bits));
    match from {
        Type::Int(_) => out.resize(value, to, false),
        Type::Ptr => out.op(Op::PtrToInt, &[value], to),
        _ => out.op(Op::Bitcast, &[value], to),
    }
}

/// What a load reads, `offset` bytes into where `stored` was stored.
pub(super) fn extract(out: &mut impl Emit, stored: Value, offset: u32, ty: Type, pointer_bits: u16) -> Value {
    if offset == 0 && out.ty(stored) == ty {
        return stored;
    }
    let mut bits = to_bytes(out, stored, pointer_bits);
    if offset > 0 {
        bits = out.op_imm(Op::LShr, bits, offset * 8);
    }
    let bits = out.resize(bits, Type::Int(ty.bits(pointer_bits)), false);
    match ty {
        Type::Int(_) => bits,
        Type::Ptr => out.op(Op::IntToPtr, &[bits], ty),
        _ => out.op(Op::Bitcast, &[bits], ty),
    }
}
