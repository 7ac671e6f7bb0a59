//! Computes values on the operand stack.

use cranelift_entity::EntitySet;
use flagmir_mir::analysis::Flow;
use flagmir_mir::{Def, Function, Inst, IntCond, Op, Type, Value};
use wasm_encoder::Instruction::*;
use wasm_encoder::ValType;

use super::{Writer, opcodes};
use crate::wasm::simd;

fn is_narrow(ty: Type) -> bool {
    matches!(ty, Type::I8 | Type::I16)
}

/// The narrow results that have nothing above their width, as [`Writer::compute`] makes them.
pub(super) fn clean_values(f: &Function, flow: &Flow) -> EntitySet<Value> {
    let mut clean = EntitySet::new();
    for data in flow.order().iter().flat_map(|&block| &f[block].insts).map(|&inst| &f[inst]) {
        if !data.results.first().is_some_and(|&result| is_narrow(f.ty(result))) {
            continue;
        }
        let is_clean = |&arg: &Value| f.signed(arg).is_some() || clean.contains(f.resolve(arg));
        let holds = match data.op {
            Op::Load | Op::ZExt | Op::LShr => true,
            Op::And => data.args.iter().any(is_clean),
            Op::Or | Op::Xor | Op::Opaque => data.args.iter().all(is_clean),
            Op::Select => data.args[1..].iter().all(is_clean),
            _ => false,
        };
        if holds {
            clean.insert(data.results[0]);
        }
    }
    clean
}

impl Writer<'_> {
    pub(super) fn push(&mut self, value: Value) {
        let (f, value) = (self.f, self.f.resolve(value));
        match f.def(value) {
            Def::Const(_) if f.ty(value).is_vector() => {
                self.emit(simd::constant(f.ty(value), f.signed(value).unwrap_or(0)))
            }
            Def::Const(_) => self.constant(f.ty(value), f.unsigned(value).unwrap_or(0) as i128),
            Def::Symbol(symbol) => self.constant(Type::Ptr, self.link.addresses[symbol]),
            Def::Slot(slot) => self.push_frame_address(self.frame.offsets[slot]),
            Def::Result(inst, _) if self.trees.is_nested(inst) => self.compute(inst),
            _ => self.emit(LocalGet(self.locals.of(value).expect("a value that is used has a local"))),
        }
    }

    /// The operands of `op`, if the value is computed by it where it is used.
    pub(super) fn nested<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.trees.producer(self.f, value).and(self.f.made_by(value, op))
    }

    /// Pushes a value, extended to fill a local of its own type or of a wider one.
    pub(super) fn push_extended(&mut self, value: Value, into: ValType, signed: bool) {
        let (f, value) = (self.f, self.f.resolve(value));
        let Type::Int(bits @ ..64) = f.ty(value) else { return self.push(value) };
        if let (Some(negative), Some(natural)) = (f.signed(value), f.unsigned(value)) {
            return self.emit(opcodes::constant(into, if signed { negative } else { natural as i128 }));
        }
        if let Some(load) = self.trees.producer(f, value).filter(|&inst| f[inst].op == Op::Load && bits > 1) {
            return self.load(load, into, signed);
        }
        if bits == 1 && signed {
            self.emit(I32Const(0));
        }
        self.push(value);
        match (bits, signed) {
            (1, true) => self.emit(I32Sub),
            (8, true) => self.emit(I32Extend8S),
            (16, true) => self.emit(I32Extend16S),
            (8 | 16, false) if !self.clean.contains(value) => self.apply(Op::And, Type::I32, (1 << bits) - 1),
            _ => {}
        }
        if into == ValType::I64 {
            self.emit(if signed { I64ExtendI32S } else { I64ExtendI32U });
        }
    }

    /// Pushes an `i32` that is nonzero exactly when the bit is `wanted`.
    pub(super) fn condition(&mut self, bit: Value, wanted: bool) {
        let f = self.f;
        match self.trees.producer(f, bit).map(|inst| (f[inst].op, inst)) {
            Some((Op::ICmp(cond), inst)) => {
                let (cond, [a, b]) = (if wanted { cond } else { cond.inverse() }, f.args(inst));
                match cond == IntCond::Ne && f.is_zero(b) && self.holder(a) == ValType::I32 {
                    true => self.push_extended(a, ValType::I32, false),
                    false => self.compare(cond, a, b),
                }
            }
            Some((Op::Xor, inst)) if f.unsigned(f.arg(inst, 1)) == Some(1) => self.condition(f.arg(inst, 0), !wanted),
            _ => {
                self.push(bit);
                self.code.extend((!wanted).then_some(I32Eqz));
            }
        }
    }

    fn compare(&mut self, cond: IntCond, a: Value, b: Value) {
        let holder = self.holder(a);
        self.push_extended(a, holder, cond.is_signed());
        if cond == IntCond::Eq && self.f.is_zero(b) {
            return self.emit(if holder == ValType::I64 { I64Eqz } else { I32Eqz });
        }
        self.push_extended(b, holder, cond.is_signed());
        self.arithmetic(Op::ICmp(cond), self.f.ty(a));
    }

    /// Pushes the only result of an instruction.
    pub(super) fn compute(&mut self, inst: Inst) {
        let f = self.f;
        let (op, a, result) = (f[inst].op, f.arg(inst, 0), f.result(inst));
        let (from, to, holder) = (f.ty(a), f.ty(result), self.holder(result));
        match op {
            Op::Load => {
                self.load(inst, holder, false);
                if to == Type::I1 {
                    self.apply(Op::And, to, 1);
                }
            }
            _ if from.is_vector() || to.is_vector() => self.compute_vector(inst),
            Op::ICmp(cond) => self.compare(cond, a, f.arg(inst, 1)),
            Op::Select => {
                f[inst].args[1..].iter().for_each(|&arg| self.push(arg));
                self.condition(a, true);
                self.emit(Select);
            }
            Op::ZExt | Op::SExt => self.push_extended(a, holder, op == Op::SExt),
            Op::Trunc => {
                self.push(a);
                self.code.extend((from == Type::I64).then_some(I32WrapI64));
                if to == Type::I1 {
                    self.apply(Op::And, to, 1);
                }
            }
            Op::Opaque | Op::PtrToInt | Op::IntToPtr => self.push(a),
            Op::Shl | Op::LShr | Op::AShr if is_narrow(to) => {
                if op == Op::Shl {
                    self.push(a)
                } else {
                    self.push_extended(a, holder, op == Op::AShr)
                }
                let (count, mask) = (f.arg(inst, 1), to.bits(0) - 1);
                match f.signed(count) {
                    Some(count) => self.constant(to, count & i128::from(mask)),
                    None => {
                        self.push(count);
                        self.apply(Op::And, to, mask);
                    }
                }
                self.arithmetic(op, to);
            }
            _ => {
                f[inst].args.iter().for_each(|&arg| self.push(arg));
                match opcodes::conversion(op, from, to) {
                    Some(conversion) => self.emit(conversion),
                    None => self.arithmetic(op, from),
                }
            }
        }
    }

    /// Pushes both results. A carry is the high word of a 128-bit sum or difference.
    pub(super) fn wide_arithmetic(&mut self, inst: Inst) {
        let (f, op) = (self.f, self.f[inst].op);
        if matches!(op, Op::UMulW | Op::SMulW) {
            f[inst].args.iter().for_each(|&arg| self.push(arg));
            return self.emit(if op == Op::UMulW { I64MulWideU } else { I64MulWideS });
        }
        self.push(f.arg(inst, 0));
        self.emit(I64Const(0));
        for &operand in f[inst].args[1..].iter().filter(|&&operand| !f.is_zero(operand)) {
            self.push_extended(operand, ValType::I64, false);
            self.emit_all([I64Const(0), if op == Op::AddC { I64Add128 } else { I64Sub128 }]);
        }
        self.emit(I32WrapI64);
        if op == Op::SubB {
            self.apply(Op::And, Type::I1, 1);
        }
    }
}
