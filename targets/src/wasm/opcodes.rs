//! The operations that are one instruction.

use flagmir_mir::{FloatCond, IntCond, Op, Type};
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::{MemArg, MemArgTarget, ValType};

pub(super) type Opcode = Instruction<'static>;

/// An operation or a comparison on operands of this type.
pub(super) fn arithmetic(op: Op, ty: ValType) -> Option<Opcode> {
    let (narrow, wide) = match op {
        Op::Add | Op::PtrAdd => (I32Add, I64Add),
        Op::Sub => (I32Sub, I64Sub),
        Op::Mul => (I32Mul, I64Mul),
        Op::UDiv => (I32DivU, I64DivU),
        Op::SDiv => (I32DivS, I64DivS),
        Op::URem => (I32RemU, I64RemU),
        Op::SRem => (I32RemS, I64RemS),
        Op::And => (I32And, I64And),
        Op::Or => (I32Or, I64Or),
        Op::Xor => (I32Xor, I64Xor),
        Op::Shl => (I32Shl, I64Shl),
        Op::LShr => (I32ShrU, I64ShrU),
        Op::AShr => (I32ShrS, I64ShrS),
        Op::RotL => (I32Rotl, I64Rotl),
        Op::RotR => (I32Rotr, I64Rotr),
        Op::Clz => (I32Clz, I64Clz),
        Op::Ctz => (I32Ctz, I64Ctz),
        Op::Popcnt => (I32Popcnt, I64Popcnt),
        Op::ICmp(IntCond::Eq) => (I32Eq, I64Eq),
        Op::ICmp(IntCond::Ne) => (I32Ne, I64Ne),
        Op::ICmp(IntCond::Ult) => (I32LtU, I64LtU),
        Op::ICmp(IntCond::Ule) => (I32LeU, I64LeU),
        Op::ICmp(IntCond::Ugt) => (I32GtU, I64GtU),
        Op::ICmp(IntCond::Uge) => (I32GeU, I64GeU),
        Op::ICmp(IntCond::Slt) => (I32LtS, I64LtS),
        Op::ICmp(IntCond::Sle) => (I32LeS, I64LeS),
        Op::ICmp(IntCond::Sgt) => (I32GtS, I64GtS),
        Op::ICmp(IntCond::Sge) => (I32GeS, I64GeS),
        Op::FAdd => (F32Add, F64Add),
        Op::FSub => (F32Sub, F64Sub),
        Op::FMul => (F32Mul, F64Mul),
        Op::FDiv => (F32Div, F64Div),
        Op::FNeg => (F32Neg, F64Neg),
        Op::FAbs => (F32Abs, F64Abs),
        Op::FSqrt => (F32Sqrt, F64Sqrt),
        Op::FCmp(FloatCond::Oeq) => (F32Eq, F64Eq),
        Op::FCmp(FloatCond::Une) => (F32Ne, F64Ne),
        Op::FCmp(FloatCond::Olt) => (F32Lt, F64Lt),
        Op::FCmp(FloatCond::Ole) => (F32Le, F64Le),
        Op::FCmp(FloatCond::Ogt) => (F32Gt, F64Gt),
        Op::FCmp(FloatCond::Oge) => (F32Ge, F64Ge),
        _ => return None,
    };
    Some(if matches!(ty, ValType::I32 | ValType::F32) { narrow } else { wide })
}

/// A conversion to or from a float. Those to integers saturate, since MIR's may not trap.
pub(super) fn conversion(op: Op, from: Type, to: Type) -> Option<Opcode> {
    let [signed, unsigned, bits] = match (from, to) {
        (Type::F32, Type::F64) => return Some(F64PromoteF32),
        (Type::F64, Type::F32) => return Some(F32DemoteF64),
        (Type::I32, Type::F32) => [F32ConvertI32S, F32ConvertI32U, F32ReinterpretI32],
        (Type::I64, Type::F64) => [F64ConvertI64S, F64ConvertI64U, F64ReinterpretI64],
        (Type::F32, Type::I32) => [I32TruncSatF32S, I32TruncSatF32U, I32ReinterpretF32],
        (Type::F64, Type::I64) => [I64TruncSatF64S, I64TruncSatF64U, I64ReinterpretF64],
        (Type::I64, Type::F32) => [F32ConvertI64S, F32ConvertI64U, Unreachable],
        (Type::I32, Type::F64) => [F64ConvertI32S, F64ConvertI32U, Unreachable],
        (Type::F64, Type::I32) => [I32TruncSatF64S, I32TruncSatF64U, Unreachable],
        (Type::F32, Type::I64) => [I64TruncSatF32S, I64TruncSatF32U, Unreachable],
        _ => return None,
    };
    Some(match op {
        Op::SIToF | Op::FToSI => signed,
        Op::UIToF | Op::FToUI => unsigned,
        _ => bits,
    })
}

pub(super) fn constant(ty: ValType, bits: i128) -> Opcode {
    match ty {
        ValType::I64 => I64Const(bits as i64),
        ValType::F32 => F32Const(wasm_encoder::Ieee32::new(bits as u32)),
        ValType::F64 => F64Const(wasm_encoder::Ieee64::new(bits as u64)),
        _ => I32Const(bits as i32),
    }
}

/// The alignment is only a hint, and engines do best with the natural one.
fn operand(stored: Type, offset: u64) -> MemArg {
    MemArg { offset, align: stored.bytes(0).ilog2(), target: MemArgTarget::Memory(0), ordering: None }
}

/// Loads a `stored` and extends it to fill a local of type `into`.
pub(super) fn load(stored: Type, into: ValType, signed: bool, offset: u64) -> Opcode {
    let opcode = match (into, stored.bytes(0), signed) {
        (ValType::V128, 16, _) => V128Load,
        (ValType::V128, 8, _) => V128Load64Zero,
        (ValType::V128, 4, _) => V128Load32Zero,
        (ValType::V128, ..) => V128Load16Splat,
        (ValType::F32, ..) => F32Load,
        (ValType::F64, ..) => F64Load,
        (ValType::I64, 1, false) => I64Load8U,
        (ValType::I64, 1, true) => I64Load8S,
        (ValType::I64, 2, false) => I64Load16U,
        (ValType::I64, 2, true) => I64Load16S,
        (ValType::I64, 4, false) => I64Load32U,
        (ValType::I64, 4, true) => I64Load32S,
        (ValType::I64, ..) => I64Load,
        (_, 1, false) => I32Load8U,
        (_, 1, true) => I32Load8S,
        (_, 2, false) => I32Load16U,
        (_, 2, true) => I32Load16S,
        _ => I32Load,
    };
    opcode(operand(stored, offset))
}

/// Loads a `stored` into every lane.
pub(super) fn load_splat(stored: Type, offset: u64) -> Opcode {
    let memarg = operand(stored, offset);
    [V128Load8Splat, V128Load16Splat, V128Load32Splat, V128Load64Splat][memarg.align as usize](memarg)
}

/// Stores the low bytes of a local of type `from`.
pub(super) fn store(stored: Type, from: ValType, offset: u64) -> Opcode {
    let (memarg, lane) = (operand(stored, offset), 0);
    let opcode = match (from, stored.bytes(0)) {
        (ValType::V128, 16) => V128Store,
        (ValType::V128, 8) => return V128Store64Lane { memarg, lane },
        (ValType::V128, 4) => return V128Store32Lane { memarg, lane },
        (ValType::V128, _) => return V128Store16Lane { memarg, lane },
        (ValType::F32, _) => F32Store,
        (ValType::F64, _) => F64Store,
        (ValType::I64, 1) => I64Store8,
        (ValType::I64, 2) => I64Store16,
        (ValType::I64, 4) => I64Store32,
        (ValType::I64, _) => I64Store,
        (_, 1) => I32Store8,
        (_, 2) => I32Store16,
        _ => I32Store,
    };
    opcode(memarg)
}

pub(super) const MEMORY_COPY: Opcode = MemoryCopy { src_mem: 0, dst_mem: 0 };
