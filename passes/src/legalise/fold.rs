//! The folds that legalisation makes as it emits, so that a general formula costs nothing where an operand is trivial.

use flagmir_mir::eval::{Bits, evaluate};
use flagmir_mir::{Function, Op, Type, Value};
use smallvec::SmallVec;

use super::bits_of;

fn constant_count(f: &Function, count: Value) -> Option<u16> {
    Some((f.unsigned(count)? % u128::from(bits_of(f.ty(count)))) as u16)
}

/// How many low bits of an integer can be set, judging by its definition alone.
pub(super) fn unsigned_bits(f: &Function, value: Value) -> u16 {
    let width = bits_of(f.ty(value));
    let of_constant = |value| f.unsigned(value).map_or(width, |constant| 128 - constant.leading_zeros() as u16);
    let Some(inst) = f.producer(value) else { return of_constant(value) };
    match f[inst].op {
        Op::ZExt => bits_of(f.ty(f.arg(inst, 0))),
        Op::And => of_constant(f.arg(inst, 0)).min(of_constant(f.arg(inst, 1))),
        Op::LShr => width - constant_count(f, f.arg(inst, 1)).unwrap_or(0),
        _ => width,
    }
}

/// How many bits hold an integer as a signed number, judging by its definition alone.
pub(super) fn signed_bits(f: &Function, value: Value) -> u16 {
    let width = bits_of(f.ty(value));
    if let Some(constant) = f.signed(value) {
        return 129 - (constant ^ constant >> 127).leading_zeros() as u16;
    }
    match f.producer(value).map(|inst| (f[inst].op, inst)) {
        Some((Op::SExt, inst)) => bits_of(f.ty(f.arg(inst, 0))),
        Some((Op::AShr, inst)) => width - constant_count(f, f.arg(inst, 1)).unwrap_or(0),
        _ => width.min(unsigned_bits(f, value) + 1),
    }
}

/// The results of an integer operation whose operands are all constants. `ty` is the type of the first result.
pub(super) fn constants(f: &Function, op: Op, args: &[Value], ty: Type) -> Option<SmallVec<[i128; 2]>> {
    let is_integer = |arg: &Value| f.ty(*arg).is_int() && f.signed(*arg).is_some();
    if op == Op::Opaque || !ty.is_int() || !args.iter().all(is_integer) {
        return None;
    }
    let bits: SmallVec<[Bits; 3]> = args.iter().map(|&arg| Some(f.unsigned(arg)?.into())).collect::<Option<_>>()?;
    Some(evaluate(op, f.ty(args[0]), ty, 64, &bits)?.iter().map(|result| result.low() as i128).collect())
}

/// A value that the function already has for this operation on legal types.
pub(super) fn known(f: &mut Function, op: Op, args: &[Value], ty: Type) -> Option<Value> {
    if ty.is_vector() || f.ty(args[0]).is_vector() {
        return None;
    }
    if let Some(results) = constants(f, op, args, ty) {
        return Some(f.constant(ty, results[0]));
    }
    let (mut a, mut b) = (args[0], args[args.len() - 1]);
    if op.commutes() && f.signed(a).is_some() {
        (a, b) = (b, a);
    }
    let keeps_all = |mask: u128| mask.trailing_ones() >= unsigned_bits(f, a).into();
    match op {
        Op::Add | Op::Sub | Op::Or | Op::Xor | Op::PtrAdd if f.is_zero(b) => Some(a),
        Op::Sub | Op::Xor if a == b => Some(f.constant(ty, 0)),
        Op::And | Op::Or if a == b => Some(a),
        Op::And | Op::Mul if f.is_zero(b) => Some(b),
        Op::And if f.unsigned(b).is_some_and(keeps_all) => Some(a),
        Op::Mul if f.unsigned(b) == Some(1) => Some(a),
        Op::Shl | Op::LShr | Op::AShr | Op::RotL | Op::RotR if f.is_zero(a) || constant_count(f, b) == Some(0) => {
            Some(a)
        }
        Op::AShr if signed_bits(f, a) == 1 => Some(a),
        Op::LShr | Op::AShr if constant_count(f, b).is_some_and(|count| count >= unsigned_bits(f, a)) => {
            Some(f.constant(ty, 0))
        }
        Op::Bswap if ty == Type::I8 => Some(a),
        Op::Select if args[1] == args[2] => Some(b),
        Op::Select => f.unsigned(a).map(|bit| if bit == 1 { args[1] } else { args[2] }),
        Op::Trunc => {
            f.made_by(a, Op::ZExt).or(f.made_by(a, Op::SExt)).map(|[narrow]| narrow).filter(|&x| f.ty(x) == ty)
        }
        _ => None,
    }
}
