//! Integer operations as formulas in their own type.

use flagmir_mir::target::Timing;
use flagmir_mir::{Emit, IntCond, Op, Type, Value};

use super::Expander;
use crate::legalise::{low_mask, negate_if};

/// The pattern of `run` ones and `run` zeros, repeated from the bottom.
fn stripes(run: u16) -> i128 {
    (u128::MAX / ((1 << run) + 1)) as i128
}

impl Expander<'_> {
    pub(super) fn integer_formula(&mut self, op: Op, args: &[Value], result_type: Type) -> Option<Value> {
        let (a, b) = (args[0], args[args.len() - 1]);
        let (ty, bits) = (self.ty(b), self.width(b));
        Some(match op {
            Op::Clz => {
                let smeared = (0..bits.ilog2()).fold(a, |value, step| self.mix_shifted(Op::Or, value, 1 << step));
                let leading = self.not(smeared);
                self.popcnt(leading)
            }
            Op::Ctz => {
                let (less, clear) = (self.op_imm(Op::Sub, a, 1), self.not(a));
                let trailing = self.and(less, clear);
                if self.supports(Op::Popcnt, ty) || !self.supports(Op::Clz, ty) {
                    return Some(self.popcnt(trailing));
                }
                let (all, leading) = (self.int(ty, bits), self.clz(trailing));
                self.sub(all, leading)
            }
            Op::Popcnt => self.count_ones(a),
            Op::Bswap => self.swap_bytes(a),
            Op::RotL | Op::RotR => {
                let (opposite, forth, back) =
                    if op == Op::RotL { (Op::RotR, Op::Shl, Op::LShr) } else { (Op::RotL, Op::LShr, Op::Shl) };
                let negated = self.neg(b);
                let rest =
                    if self.out.f.signed(b).is_some() { self.op_imm(Op::And, negated, bits - 1) } else { negated };
                if self.supports(opposite, ty) {
                    return Some(self.op(opposite, &[a, rest], ty));
                }
                let (kept, round) = (self.op(forth, &[a, b], ty), self.op(back, &[a, rest], ty));
                self.or(kept, round)
            }
            Op::Mul if self.supports(Op::UMulW, ty) => self.umulw(a, b).0,
            Op::URem | Op::SRem => {
                let quotient = if op == Op::URem { self.udiv(a, b) } else { self.sdiv(a, b) };
                let multiple = self.mul(quotient, b);
                self.sub(a, multiple)
            }
            Op::SDiv => {
                let [a_sign, b_sign] = [a, b].map(|value| self.icmp_imm(IntCond::Slt, value, 0));
                let (a, b) = (negate_if(self, a_sign, a), negate_if(self, b_sign, b));
                let (is_negative, quotient) = (self.xor(a_sign, b_sign), self.udiv(a, b));
                negate_if(self, is_negative, quotient)
            }
            Op::Select => {
                let (mask, difference) = (self.resize(a, ty, true), self.xor(args[1], b));
                let change = self.and(difference, mask);
                self.xor(b, change)
            }
            Op::SExt => {
                let wide = self.zext(a, result_type);
                if ty == Type::I1 {
                    return Some(self.neg(wide));
                }
                let flipped = self.op_imm(Op::Xor, wide, 1i128 << (bits - 1));
                self.op_imm(Op::Sub, flipped, 1i128 << (bits - 1))
            }
            Op::ICmp(cond) => self.compare_otherwise(cond, a, b)?,
            _ => return None,
        })
    }

    /// `value op (value >> count)`
    fn mix_shifted(&mut self, op: Op, value: Value, count: u16) -> Value {
        let (ty, shifted) = (self.ty(value), self.op_imm(Op::LShr, value, count));
        self.op(op, &[value, shifted], ty)
    }

    /// The odd and the even fields of `run` bits, each moved to the even places.
    fn alternate_fields(&mut self, value: Value, run: u16) -> (Value, Value) {
        let shifted = self.op_imm(Op::LShr, value, run);
        (self.op_imm(Op::And, shifted, stripes(run)), self.op_imm(Op::And, value, stripes(run)))
    }

    /// Sums ever wider fields.
    fn count_ones(&mut self, value: Value) -> Value {
        let (ty, bits) = (self.ty(value), self.width(value));
        let odd_bits = self.alternate_fields(value, 1).0;
        let pairs = self.sub(value, odd_bits);
        let (odd_pairs, even_pairs) = self.alternate_fields(pairs, 2);
        let nibbles = self.add(odd_pairs, even_pairs);
        let bytes = self.mix_shifted(Op::Add, nibbles, 4);
        let bytes = self.op_imm(Op::And, bytes, stripes(4));
        if bits > 16 && self.supports(Op::Mul, ty) {
            let gathered = self.op_imm(Op::Mul, bytes, (u128::MAX / 255) as i128);
            return self.op_imm(Op::LShr, gathered, bits - 8);
        }
        let total = (3..bits.ilog2()).fold(bytes, |sums, step| self.mix_shifted(Op::Add, sums, 1 << step));
        self.op_imm(Op::And, total, 255)
    }

    /// Exchanges ever wider fields.
    fn swap_bytes(&mut self, mut value: Value) -> Value {
        let half = self.width(value) / 2;
        for run in (3..half.ilog2()).map(|step| 1 << step) {
            let (odd, even) = self.alternate_fields(value, run);
            let raised = self.op_imm(Op::Shl, even, run);
            value = self.or(odd, raised);
        }
        self.op_imm(Op::RotL, value, half)
    }

    fn compare_otherwise(&mut self, cond: IntCond, a: Value, b: Value) -> Option<Value> {
        if let Some(result) =
            self.equivalent_test([cond, cond.swapped(), cond.inverse(), cond.inverse().swapped()].map(Op::ICmp), a, b)
        {
            return Some(result);
        }
        // Flipping the sign bits turns the signed order into the unsigned one.
        let sign = 1i128 << (self.width(a) - 1);
        let [a, b] = [a, b].map(|value| self.op_imm(Op::Xor, value, sign));
        cond.is_signed().then(|| self.icmp(cond.unsigned(), a, b))
    }

    /// A comparison as whichever is supported of itself, its swapped form, its inverse, and its swapped inverse.
    pub(super) fn equivalent_test(&mut self, forms: [Op; 4], a: Value, b: Value) -> Option<Value> {
        let ty = self.ty(a);
        let at = forms.iter().position(|&op| self.supports(op, ty))?;
        let result = self.op(forms[at], &if at % 2 == 0 { [a, b] } else { [b, a] }, Type::I1);
        Some(if at < 2 { result } else { self.not(result) })
    }

    /// `addc` or `subb` as plain operations and tests. Whether the operands wrap, and whether they would pass a carry on,
    /// are both known before the carry is, so the path from carry to carry is short.
    pub(super) fn carry_by_compares(&mut self, op: Op, a: Value, b: Value, carry: Value) -> (Value, Value) {
        let (ty, is_sum) = (self.ty(a), op == Op::AddC);
        let plain = if is_sum { Op::Add } else { Op::Sub };
        let (partial, bit) = (self.op(plain, &[a, b], ty), self.resize(carry, ty, false));
        let wraps = match (self.out.f.is_zero(b), is_sum) {
            (true, _) => self.bool(false),
            (false, true) => self.icmp(IntCond::Ult, partial, a),
            (false, false) => self.icmp(IntCond::Ult, a, b),
        };
        let passes = self.icmp_imm(IntCond::Eq, partial, if is_sum { -1 } else { 0 });
        let result = self.op(plain, &[partial, bit], ty);
        // A select is quicker, but whatever compiles this code again might make a branch of it.
        if self.timing == Timing::Variable && self.out.f.signed(carry).is_none() {
            return (result, self.select(passes, carry, wraps));
        }
        let passed = self.and(passes, carry);
        (result, self.or(wraps, passed))
    }

    pub(super) fn product_formula(&mut self, op: Op, a: Value, b: Value) -> Option<(Value, Value)> {
        let (ty, bits) = (self.ty(a), self.width(a));
        if op == Op::SMulW {
            // Read as unsigned, a negative factor is too large by 2 to the power of the width.
            let (low, mut high) = self.umulw(a, b);
            for (factor, other) in [(a, b), (b, a)] {
                let sign = self.op_imm(Op::AShr, factor, bits - 1);
                let excess = self.and(sign, other);
                high = self.sub(high, excess);
            }
            return Some((low, high));
        }
        self.supports(Op::Mul, ty).then(|| {
            let ([a_low, a_high], [b_low, b_high]) = (self.halves(a), self.halves(b));
            let lowest = self.mul(a_low, b_low);
            let [_, carried] = self.halves(lowest);
            let first = self.multiply_add(a_high, b_low, carried);
            let [first_low, first_high] = self.halves(first);
            let second = self.multiply_add(a_low, b_high, first_low);
            let ([_, second_high], highest) = (self.halves(second), self.multiply_add(a_high, b_high, first_high));
            (self.mul(a, b), self.add(highest, second_high))
        })
    }

    fn halves(&mut self, value: Value) -> [Value; 2] {
        let half = self.width(value) / 2;
        [self.op_imm(Op::And, value, low_mask(half)), self.op_imm(Op::LShr, value, half)]
    }

    fn multiply_add(&mut self, a: Value, b: Value, addend: Value) -> Value {
        let product = self.mul(a, b);
        self.add(product, addend)
    }
}
