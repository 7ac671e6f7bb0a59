//! Vectors, in SIMD128.
//!
//! A vector of under 128 bits lies in the low lanes of a `v128`, and the rest hold anything. A mask fills one: each of
//! its lanes is all ones or all zeros.

use flagmir_mir::{FloatCond, IntCond, Op, Type, VectorOp};
use wasm_encoder::Instruction::*;

use super::opcodes::Opcode;

pub(super) fn is_legal(ty: Type) -> bool {
    ty.bits(0) <= 128 && ty.lanes() <= 16
}

/// How many bytes of a `v128` each lane takes.
pub(super) fn lane_bytes(ty: Type) -> usize {
    if ty.is_mask() { 16 / ty.lanes() } else { ty.lane().bytes(0) as usize }
}

/// The integer that is as wide as each lane.
pub(super) fn lane_integer(ty: Type) -> Type {
    Type::Int(8 * lane_bytes(ty) as u16)
}

/// A `v128` with these bits in every lane.
pub(super) fn constant(ty: Type, bits: i128) -> Opcode {
    let bytes = bits.to_le_bytes();
    V128Const(i128::from_le_bytes(std::array::from_fn(|at| bytes[at % lane_bytes(ty)])))
}

/// Chooses each byte among those of the two operands.
pub(super) fn shuffle(source: impl Fn(usize) -> usize) -> Opcode {
    I8x16Shuffle(std::array::from_fn(|at| (source(at) % 32) as u8))
}

/// The operation on lanes of this type, if it is one instruction. A shift's count is a scalar, and so is the number of
/// a lane, which is given here.
pub(super) fn on_lanes(op: Op, lane: Type, number: u8) -> Option<Opcode> {
    const NONE: Opcode = Unreachable;
    let integers = |[a, b, c, d]: [Opcode; 4]| [a, b, c, d, NONE, NONE];
    let floats = |[single, double]: [Opcode; 2]| [NONE, NONE, NONE, NONE, single, double];
    let row = match op {
        Op::And => return Some(V128And),
        Op::Or => return Some(V128Or),
        Op::Xor => return Some(V128Xor),
        Op::Add => integers([I8x16Add, I16x8Add, I32x4Add, I64x2Add]),
        Op::Sub => integers([I8x16Sub, I16x8Sub, I32x4Sub, I64x2Sub]),
        Op::Mul => integers([NONE, I16x8Mul, I32x4Mul, I64x2Mul]),
        Op::Shl => integers([I8x16Shl, I16x8Shl, I32x4Shl, I64x2Shl]),
        Op::LShr => integers([I8x16ShrU, I16x8ShrU, I32x4ShrU, I64x2ShrU]),
        Op::AShr => integers([I8x16ShrS, I16x8ShrS, I32x4ShrS, I64x2ShrS]),
        Op::Popcnt => integers([I8x16Popcnt, NONE, NONE, NONE]),
        Op::ICmp(IntCond::Eq) => integers([I8x16Eq, I16x8Eq, I32x4Eq, I64x2Eq]),
        Op::ICmp(IntCond::Ne) => integers([I8x16Ne, I16x8Ne, I32x4Ne, I64x2Ne]),
        Op::ICmp(IntCond::Slt) => integers([I8x16LtS, I16x8LtS, I32x4LtS, I64x2LtS]),
        Op::ICmp(IntCond::Sle) => integers([I8x16LeS, I16x8LeS, I32x4LeS, I64x2LeS]),
        Op::ICmp(IntCond::Sgt) => integers([I8x16GtS, I16x8GtS, I32x4GtS, I64x2GtS]),
        Op::ICmp(IntCond::Sge) => integers([I8x16GeS, I16x8GeS, I32x4GeS, I64x2GeS]),
        // The last of each needs its operands' sign bits flipped.
        Op::ICmp(IntCond::Ult) => integers([I8x16LtU, I16x8LtU, I32x4LtU, I64x2LtS]),
        Op::ICmp(IntCond::Ule) => integers([I8x16LeU, I16x8LeU, I32x4LeU, I64x2LeS]),
        Op::ICmp(IntCond::Ugt) => integers([I8x16GtU, I16x8GtU, I32x4GtU, I64x2GtS]),
        Op::ICmp(IntCond::Uge) => integers([I8x16GeU, I16x8GeU, I32x4GeU, I64x2GeS]),
        // These give lanes of twice the width.
        Op::ZExt => integers([I16x8ExtendLowI8x16U, I32x4ExtendLowI16x8U, I64x2ExtendLowI32x4U, NONE]),
        Op::SExt => integers([I16x8ExtendLowI8x16S, I32x4ExtendLowI16x8S, I64x2ExtendLowI32x4S, NONE]),
        Op::FAdd => floats([F32x4Add, F64x2Add]),
        Op::FSub => floats([F32x4Sub, F64x2Sub]),
        Op::FMul => floats([F32x4Mul, F64x2Mul]),
        Op::FDiv => floats([F32x4Div, F64x2Div]),
        Op::FNeg => floats([F32x4Neg, F64x2Neg]),
        Op::FAbs => floats([F32x4Abs, F64x2Abs]),
        Op::FSqrt => floats([F32x4Sqrt, F64x2Sqrt]),
        Op::FCmp(FloatCond::Oeq) => floats([F32x4Eq, F64x2Eq]),
        Op::FCmp(FloatCond::Une) => floats([F32x4Ne, F64x2Ne]),
        Op::FCmp(FloatCond::Olt) => floats([F32x4Lt, F64x2Lt]),
        Op::FCmp(FloatCond::Ole) => floats([F32x4Le, F64x2Le]),
        Op::FCmp(FloatCond::Ogt) => floats([F32x4Gt, F64x2Gt]),
        Op::FCmp(FloatCond::Oge) => floats([F32x4Ge, F64x2Ge]),
        Op::Splat => [I8x16Splat, I16x8Splat, I32x4Splat, I64x2Splat, F32x4Splat, F64x2Splat],
        Op::Extract => [
            I8x16ExtractLaneU,
            I16x8ExtractLaneU,
            I32x4ExtractLane,
            I64x2ExtractLane,
            F32x4ExtractLane,
            F64x2ExtractLane,
        ]
        .map(|opcode| opcode(number)),
        Op::Insert => {
            [I8x16ReplaceLane, I16x8ReplaceLane, I32x4ReplaceLane, I64x2ReplaceLane, F32x4ReplaceLane, F64x2ReplaceLane]
                .map(|opcode| opcode(number))
        }
        _ => return None,
    };
    let column = [Type::I8, Type::I16, Type::I32, Type::I64, Type::F32, Type::F64].iter().position(|&ty| ty == lane)?;
    row.into_iter().nth(column).filter(|opcode| !matches!(opcode, Unreachable))
}

/// A conversion to or from floats.
pub(super) fn conversion(op: Op, from: Type, to: Type) -> Option<Opcode> {
    Some(match (op, from.lane(), to.lane()) {
        (Op::FConvert, Type::F32, _) => F64x2PromoteLowF32x4,
        (Op::FConvert, ..) => F32x4DemoteF64x2Zero,
        (Op::SIToF, Type::I32, Type::F32) => F32x4ConvertI32x4S,
        (Op::UIToF, Type::I32, Type::F32) => F32x4ConvertI32x4U,
        (Op::SIToF, Type::I32, Type::F64) => F64x2ConvertLowI32x4S,
        (Op::UIToF, Type::I32, Type::F64) => F64x2ConvertLowI32x4U,
        (Op::FToSI, Type::F32, Type::I32) => I32x4TruncSatF32x4S,
        (Op::FToUI, Type::F32, Type::I32) => I32x4TruncSatF32x4U,
        (Op::FToSI, Type::F64, Type::I32) => I32x4TruncSatF64x2SZero,
        (Op::FToUI, Type::F64, Type::I32) => I32x4TruncSatF64x2UZero,
        _ => return None,
    })
}

pub(super) fn supports(VectorOp { op, from, to, by_constant }: VectorOp) -> bool {
    use Op::*;
    match op {
        _ if !is_legal(from) || !is_legal(to) => false,
        Load | Store | Select | Opaque | Splat | Extract | Insert | Shuffle | ZExt | SExt | Trunc | FCmp(_) => true,
        Bitcast => !to.is_mask(),
        Shl | LShr | AShr | RotL | RotR => by_constant && !to.is_mask(),
        _ => on_lanes(op, from.lane(), 0).or(conversion(op, from, to)).is_some(),
    }
}
