//! Conversions between floats and wide integers, in integer arithmetic.

use flagmir_mir::{Emit, IntCond, Op, Type, Value};

use super::{Splitter, bits_of, low_mask};
use crate::legalise::{negate_if, precision};

fn exponent_bias(ty: Type) -> i128 {
    low_mask(bits_of(ty) - precision(ty) - 1)
}

impl Splitter<'_> {
    pub(super) fn int_to_float(&mut self, op: Op, value: Value, to: Type) -> Value {
        let signed = op == Op::SIToF;
        if self.words_for(value, signed) == 1 {
            let word = self.extended_words(value, signed)[0];
            return self.op(op, &[word], to);
        }
        let (is_negative, magnitude) = self.sign_and_magnitude(value, signed);
        let (width, digits) = (self.width(magnitude).max(64), precision(to));
        let magnitude = self.resize(magnitude, Type::Int(width), false);
        let zeros = self.clz(magnitude);
        let zeros = self.resize(zeros, Type::Int(self.widths.widest), false);
        let normal = self.shift_by(Op::Shl, magnitude, zeros);
        let (kept, dropped) = (self.op_imm(Op::LShr, normal, width - digits), self.op_imm(Op::Shl, normal, digits));
        // To nearest: up if the dropped bits exceed a half, and an odd last digit tips a tie over.
        let (odd, one) = (self.op_imm(Op::And, kept, 1), self.int_like(kept, 1));
        let (dropped, half) = (self.or(dropped, odd), self.op_imm(Op::Shl, one, width - 1));
        let rounds_up = self.icmp(IntCond::Ugt, dropped, half);

        // The leading digit, and a carry from rounding, each add one to the exponent's field.
        let ty = Type::Int(bits_of(to));
        let [kept, rounds_up, zeros] = [kept, rounds_up, zeros].map(|value| self.resize(value, ty, false));
        let highest = self.int(ty, exponent_bias(to) + i128::from(width) - 2);
        let exponent = self.sub(highest, zeros);
        let (field, rounded) = (self.op_imm(Op::Shl, exponent, digits - 1), self.add(kept, rounds_up));
        let mut bits = self.add(field, rounded);
        if i128::from(width) > exponent_bias(to) + 1 {
            let overflows = self.icmp_imm(IntCond::Uge, exponent, 2 * exponent_bias(to));
            let infinity = self.int(ty, (2 * exponent_bias(to) + 1) << (digits - 1));
            bits = self.select(overflows, infinity, bits);
        }
        let is_zero = self.icmp_imm(IntCond::Eq, kept, 0);
        let (bits, sign) = (self.select(is_zero, kept, bits), self.zext(is_negative, ty));
        let sign = self.op_imm(Op::Shl, sign, bits_of(ty) - 1);
        let bits = self.or(bits, sign);
        self.op(Op::Bitcast, &[bits], to)
    }

    pub(super) fn float_to_int(&mut self, op: Op, value: Value, to: Type) -> Value {
        if let (word, 1) = self.widths.shape(to) {
            let converted = self.op(op, &[value], word);
            return self.trunc(converted, to);
        }
        let from = self.ty(value);
        let (width, fraction_bits) = (bits_of(from), precision(from) - 1);
        let bits = self.op(Op::Bitcast, &[value], Type::Int(width));
        let fraction = self.op_imm(Op::And, bits, low_mask(fraction_bits));
        let digits = self.op_imm(Op::Or, fraction, 1i128 << fraction_bits);
        let field = self.op_imm(Op::LShr, bits, fraction_bits);
        let field = self.resize(field, Type::Int(self.widths.widest), false);
        let field = self.op_imm(Op::And, field, 2 * exponent_bias(from) + 1);

        // The number is `digits` times 2 to the power of `scale`.
        let scale = self.op_imm(Op::Sub, field, exponent_bias(from) + i128::from(fraction_bits));
        let (is_below_one, most) =
            (self.icmp_imm(IntCond::Ult, field, exponent_bias(from)), self.int_like(scale, width - 1));
        let lowering = self.neg(scale);
        let lowering = self.select(is_below_one, most, lowering);
        let small = self.shift_by(Op::LShr, digits, lowering);
        let [small, digits] = [small, digits].map(|value| self.resize(value, to, false));
        let (large, is_large) = (self.shift_by(Op::Shl, digits, scale), self.icmp_imm(IntCond::Sgt, scale, 0));
        let magnitude = self.select(is_large, large, small);
        if op == Op::FToUI {
            return magnitude;
        }
        let is_negative = self.icmp_imm(IntCond::Slt, bits, 0);
        negate_if(self, is_negative, magnitude)
    }
}
