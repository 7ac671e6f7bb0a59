//! Scalar floating point, in SSE2 or its VEX forms.

use flagmir_mir::{Emit, FloatCond, Inst, Op, Type, Value};

use super::Selector;
use crate::x86_64::table::{Form, Mn, Size, Write};

impl Selector<'_, '_> {
    fn merge(&mut self, mn: Mn, precision: Type, [a, b]: [Value; 2], ty: Type) -> Value {
        let data = self.with_last_operand(mn.key(self.x86.scalar(precision), Form::Rr), &[a], b, &[]);
        self.s.out.make(data, ty)
    }

    /// Bitwise instructions read 16 bytes, so they take no operand from memory.
    fn bitwise(&mut self, mn: Mn, operands: [Value; 2], ty: Type) -> Value {
        self.make(mn.key(self.x86.scalar(ty), Form::Rr), &operands, ty)
    }

    pub(super) fn float_arithmetic(&mut self, op: Op, a: Value, b: Value, ty: Type) -> Value {
        let sign = 1i128 << (ty.bits(64) - 1);
        match op {
            Op::FAdd => self.merge(Mn::FAdd, ty, self.commuted(a, b), ty),
            Op::FMul => self.merge(Mn::FMul, ty, self.commuted(a, b), ty),
            Op::FSub => self.merge(Mn::FSub, ty, [a, b], ty),
            Op::FDiv => self.merge(Mn::FDiv, ty, [a, b], ty),
            Op::FSqrt => self.bitwise(Mn::FSqrt, [a, a], ty),
            _ => {
                let (mn, mask) = if op == Op::FNeg { (Mn::FXor, sign) } else { (Mn::FAnd, sign - 1) };
                let mask = self.s.out.int(ty, mask);
                self.bitwise(mn, [a, mask], ty)
            }
        }
    }

    pub(super) fn convert_float(&mut self, op: Op, a: Value, ty: Type) -> Value {
        let from = self.f().ty(a);
        let (mn, float) = match op {
            Op::FConvert => return self.make(Mn::FConvert.key(self.x86.scalar(from), Form::Rr), &[a, a], ty),
            Op::SIToF => {
                // Merging into zero keeps the result from waiting for whatever its register held.
                let zero = self.s.out.int(ty, 0);
                let mn = if Size::of(from) == Size::Q { Mn::FromInt64 } else { Mn::FromInt32 };
                return self.make(mn.key(self.x86.scalar(ty), Form::Rr), &[zero, a], ty);
            }
            Op::FToSI if Size::of(ty) == Size::Q => (Mn::ToInt64, from),
            Op::FToSI => (Mn::ToInt32, from),
            _ if ty.is_float() => (Mn::FromBits, ty),
            _ => (Mn::ToBits, from),
        };
        self.make(mn.key(self.x86.scalar(float), Form::R), &[a], ty)
    }

    /// All ones in the low lane where a float comparison holds, if SSE2 has a predicate for it.
    pub(super) fn float_mask(&mut self, compare: Inst) -> Option<Value> {
        use FloatCond::*;
        let (Op::FCmp(cond), [a, b]) = (self.f()[compare].op, self.f().args(compare)) else { return None };
        let predicate = |cond| [Oeq, Olt, Ole, Uno, Une, Uge, Ugt, Ord].iter().position(|&known| known == cond);
        let (number, a, b) =
            predicate(cond).map(|number| (number, a, b)).or(predicate(cond.swapped()).map(|number| (number, b, a)))?;
        let (ty, number) = (self.f().ty(a), self.s.out.int(Type::I64, number as i128));
        Some(self.make(Mn::FMask.key(self.x86.scalar(ty), Form::Rri), &[a, b, number], ty))
    }

    pub(super) fn select_float(&mut self, [bit, if_true, if_false]: [Value; 3], ty: Type) -> Value {
        let f = self.f();
        let is_same_precision = |&inst: &Inst| matches!(f[inst].op, Op::FCmp(_)) && f.ty(f.arg(inst, 0)) == ty;
        let compare = self.s.local_producer(bit).filter(is_same_precision);
        // MIN and MAX give their second operand unless the strict comparison holds, just as these selects do.
        match compare.map(|inst| (f[inst].op, f.args(inst))) {
            Some((Op::FCmp(cond @ (FloatCond::Olt | FloatCond::Ogt)), [a, b]))
                if [a, b] == [if_true, if_false] || [b, a] == [if_true, if_false] =>
            {
                let mn = if (cond == FloatCond::Olt) == (a == if_true) { Mn::FMin } else { Mn::FMax };
                return self.bitwise(mn, [if_true, if_false], ty);
            }
            _ => {}
        }
        let mask = compare.and_then(|inst| self.float_mask(inst)).unwrap_or_else(|| {
            let bits = self.sign_extend(bit, Type::I64);
            self.make(Mn::FromBits.key(self.x86.scalar(ty), Form::R), &[bits], ty)
        });
        let chosen = self.bitwise(Mn::FAnd, [if_true, mask], ty);
        let other = self.bitwise(Mn::FAndn, [mask, if_false], ty);
        self.bitwise(Mn::FOr, [chosen, other], ty)
    }
}
