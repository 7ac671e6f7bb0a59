//! Floating-point operations in terms of others, or of integers.

use flagmir_mir::{Emit, FloatCond, IntCond, Op, Type, Value, Values};

use super::{Expander, bits_of};
use crate::legalise::{low_mask, precision};

impl Expander<'_> {
    fn float(&mut self, ty: Type, value: f64) -> Value {
        if ty == Type::F32 { self.f32(value as f32) } else { self.f64(value) }
    }

    pub(super) fn float_formula(&mut self, op: Op, args: &[Value], ty: Type) -> Option<Value> {
        let (integer, sign) = (Type::Int(bits_of(ty)), bits_of(ty) - 1);
        match op {
            Op::FCmp(cond) => return self.compare_floats(cond, args[0], args[1]),
            Op::FNeg | Op::FAbs | Op::Select | Op::Opaque if bits_of(ty) <= self.target.traits().word_bits => {}
            _ => return None,
        }
        let as_bits = |&arg| match (self.ty(arg).is_float(), self.out.f.signed(arg)) {
            (true, Some(bits)) => self.int(integer, bits),
            (true, None) => self.op(Op::Bitcast, &[arg], integer),
            (false, _) => arg,
        };
        let args: Values = args.iter().map(as_bits).collect();
        let bits = match op {
            Op::FNeg => self.op_imm(Op::Xor, args[0], 1i128 << sign),
            Op::FAbs => self.op_imm(Op::And, args[0], low_mask(sign)),
            _ => self.op(op, &args, integer),
        };
        Some(self.op(Op::Bitcast, &[bits], ty))
    }

    fn compare_floats(&mut self, cond: FloatCond, a: Value, b: Value) -> Option<Value> {
        use FloatCond::*;
        let forms = [cond, cond.swapped(), cond.inverse(), cond.inverse().swapped()];
        if let Some(result) = self.equivalent_test(forms.map(Op::FCmp), a, b) {
            return Some(result);
        }
        let (join, tests) = match cond {
            One => (Op::Or, [(Olt, a, b), (Ogt, a, b)]),
            Oeq => (Op::And, [(Ole, a, b), (Oge, a, b)]),
            Ord if a == b => return Some(self.fcmp(Oeq, a, a)),
            Ord => (Op::And, [(Oeq, a, a), (Oeq, b, b)]),
            Ueq | Une | Uno => {
                let opposite = self.fcmp(cond.inverse(), a, b);
                return Some(self.not(opposite));
            }
            _ => return None,
        };
        let results = tests.map(|(cond, a, b)| self.fcmp(cond, a, b));
        Some(self.op(join, &results, Type::I1))
    }

    /// A conversion on a wider integer that gives the same: the signed one serves for unsigned values too.
    fn wider_conversion(&self, op: Op, signed_op: Op, ty: Type) -> Option<(Op, Type)> {
        [signed_op, op].into_iter().find_map(|op| Some((op, self.supported_type(op, bits_of(ty) + 1)?)))
    }

    pub(super) fn int_to_float(&mut self, op: Op, value: Value, to: Type) -> Option<Value> {
        let (ty, bits) = (self.ty(value), self.width(value));
        if let Some((wide_op, wide)) = self.wider_conversion(op, Op::SIToF, ty) {
            let wide = self.resize(value, wide, op == Op::SIToF);
            return Some(self.op(wide_op, &[wide], to));
        }
        if op == Op::SIToF {
            return None;
        }
        let is_large = self.icmp_imm(IntCond::Slt, value, 0);
        if bits <= precision(to) {
            let (modulus, zero) = (self.float(to, 2f64.powi(bits.into())), self.float(to, 0.0));
            let (exact, correction) = (self.op(Op::SIToF, &[value], to), self.select(is_large, modulus, zero));
            return Some(self.fadd(exact, correction));
        }
        // Half of a large value rounds as the whole does, if the bit that is lost stays in the last place.
        let (half, last) = (self.op_imm(Op::LShr, value, 1), self.op_imm(Op::And, value, 1));
        let half = self.or(half, last);
        let (fitting, two, one) = (self.select(is_large, half, value), self.float(to, 2.0), self.float(to, 1.0));
        let (converted, scale) = (self.op(Op::SIToF, &[fitting], to), self.select(is_large, two, one));
        Some(self.fmul(converted, scale))
    }

    pub(super) fn float_to_int(&mut self, op: Op, value: Value, to: Type) -> Option<Value> {
        if let Some((wide_op, wide)) = self.wider_conversion(op, Op::FToSI, to) {
            let wide = self.op(wide_op, &[value], wide);
            return Some(self.trunc(wide, to));
        }
        if op == Op::FToSI {
            return None;
        }
        // The top bit is taken off exactly before a signed conversion, and put back after it.
        let (from, top) = (self.ty(value), bits_of(to) - 1);
        let (top_bit, zero) = (self.float(from, 2f64.powi(top.into())), self.float(from, 0.0));
        let is_large = self.fcmp(FloatCond::Oge, value, top_bit);
        let excess = self.select(is_large, top_bit, zero);
        let fitting = self.fsub(value, excess);
        let (low, high) = (self.op(Op::FToSI, &[fitting], to), self.resize(is_large, to, false));
        let high = self.op_imm(Op::Shl, high, top);
        Some(self.xor(low, high))
    }
}
