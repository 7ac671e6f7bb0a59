//! Expressions.

use flagmir_mir::{Emit, FloatCond, IntCond, Op, Type, Value};

use super::{Local, Writer};

impl Writer<'_> {
    pub(super) fn expression(&mut self, ty: Type, depth: u32) -> Value {
        if ty == Type::Ptr {
            return self.pointer(depth);
        }
        let (mut seed, leaf_seed) = (self.dice.bits(), self.dice.bits());
        if depth <= 2 && self.dice.percent(12) {
            seed = self.common_seed + u64::from(depth * 2 + self.dice.below(2));
        }
        let is_leaf = depth == 0 || self.dice.percent(if depth > 2 { 5 } else { 30 });
        let operation = |w: &mut Self| match ty {
            _ if w.dice.percent(7) => w.choice(ty, depth - 1),
            Type::I1 if w.dice.percent(65) => w.comparison(depth - 1),
            Type::Int(bits) => w.int_operation(bits, depth - 1),
            _ => w.float_operation(ty, depth - 1),
        };
        let value = if is_leaf { None } else { self.seeded_part(seed, operation) };
        value.or_else(|| self.seeded_part(leaf_seed, |w| w.leaf(ty))).unwrap_or_else(|| self.int(ty, 1))
    }

    pub(super) fn condition(&mut self) -> Value {
        self.expression(Type::I1, 3)
    }

    /// An integer of any type, cut down by a mask of at most 127.
    pub(super) fn masked(&mut self, to: Type, mask: u32) -> Value {
        let ty = self.int_type();
        let value = self.expression(ty, 0);
        let value = self.resize(value, to, false);
        self.op_imm(Op::And, value, mask)
    }

    pub(super) fn constant(&mut self, ty: Type) -> Value {
        match ty {
            Type::F32 => {
                let value = self.dice.float();
                self.f32(value as f32)
            }
            Type::F64 => {
                let value = self.dice.float();
                self.f64(value)
            }
            _ => {
                let value = self.dice.integer(self.bits(ty));
                self.int(ty, value)
            }
        }
    }

    fn leaf(&mut self, ty: Type) -> Value {
        let fits = |local: &&Local| local.ty == ty;
        let counters = self.counters.iter().filter(|counter| counter.ty.is_int() && ty.is_int());
        let locals: Vec<Local> = self.locals.iter().filter(fits).chain(counters).copied().collect();
        match self.dice.below(10) {
            0 => self.constant(ty),
            1..=8 if !locals.is_empty() => {
                let local = self.dice.pick(&locals);
                let (value, signed) = (self.read(local), self.dice.percent(50));
                self.resize(value, ty, signed)
            }
            1..=6 => self.input(ty),
            _ => self.read_memory(ty),
        }
    }

    fn operands(&mut self, ty: Type, depth: u32) -> [Value; 2] {
        let first = self.expression(ty, depth);
        let second = match self.dice.below(20) {
            0 => first,
            1..=6 => self.constant(ty),
            _ => self.expression(ty, depth),
        };
        if self.dice.percent(15) { [second, first] } else { [first, second] }
    }

    fn choice(&mut self, ty: Type, depth: u32) -> Value {
        let [a, b] = self.operands(ty, depth);
        let condition = match self.dice.below(5) {
            0 => return self.opaque(a),
            1 | 2 => self.compare(a, b),
            _ => self.expression(Type::I1, depth + u32::from(ty != Type::I1)),
        };
        self.select(condition, a, b)
    }

    fn compare(&mut self, a: Value, b: Value) -> Value {
        let op = match self.ty(a).is_float() {
            true => Op::FCmp(self.dice.pick(FloatCond::ALL)),
            false => Op::ICmp(self.dice.pick(IntCond::ALL)),
        };
        self.op(op, &[a, b], Type::I1)
    }

    fn comparison(&mut self, depth: u32) -> Value {
        if self.dice.percent(5) {
            let ([a, b], cond) = (self.related_pointers(), self.dice.pick(IntCond::ALL).unsigned());
            return self.icmp(cond, a, b);
        }
        let ty = self.any_type();
        let [a, b] = self.operands(ty, depth.min(1));
        self.compare(a, b)
    }

    fn int_operation(&mut self, bits: u16, depth: u32) -> Value {
        use Op::*;
        let ty = Type::Int(bits);
        match self.dice.below(32) {
            0..=4 => self.converted_to_int(ty, depth),
            5 | 6 => {
                let op = self.dice.pick(&[Clz, Ctz, Popcnt, if bits.is_multiple_of(8) { Bswap } else { Clz }]);
                let a = self.expression(ty, depth);
                self.op(op, &[a], ty)
            }
            7..=11 => {
                let op = self.dice.pick(&[Shl, Shl, LShr, LShr, AShr, AShr, RotL, RotR]);
                let [a, count] = self.operands(ty, depth);
                let fixed = self.dice.below(bits.into()) & self.dice.pick(&[!0, !0, !7, !31]);
                if self.dice.percent(50) { self.op_imm(op, a, fixed) } else { self.op(op, &[a, count], ty) }
            }
            12 | 13 if self.config.division => self.division(ty, depth),
            14 => {
                let ([a, b], op) = (self.operands(ty, depth), self.dice.pick(&[UMulW, SMulW]));
                let (low, high) = self.op_pair(op, &[a, b], [ty, ty]);
                self.one_or_both(low, high)
            }
            15 => {
                let ([a, b], op) = (self.operands(ty, depth), self.dice.pick(&[AddC, SubB]));
                let carry = self.expression(Type::I1, depth);
                let (result, carry) = self.op_pair(op, &[a, b, carry], [ty, Type::I1]);
                let carry = self.resize(carry, ty, false);
                self.one_or_both(result, carry)
            }
            16 => {
                let a = self.expression(ty, depth);
                if self.dice.percent(50) { self.not(a) } else { self.neg(a) }
            }
            _ => {
                let op = self.dice.pick(&[Add, Add, Add, Sub, Sub, Mul, Mul, And, Or, Xor, Xor]);
                let operands = self.operands(ty, depth);
                self.op(op, &operands, ty)
            }
        }
    }

    fn one_or_both(&mut self, first: Value, second: Value) -> Value {
        if self.dice.percent(40) { self.xor(first, second) } else { self.dice.pick(&[first, second]) }
    }

    fn division(&mut self, ty: Type, depth: u32) -> Value {
        let op = self.dice.pick(&[Op::UDiv, Op::URem, Op::SDiv, Op::SRem]);
        let is_signed = matches!(op, Op::SDiv | Op::SRem);
        let [mut a, mut b] = self.operands(ty, depth);
        if ty == Type::I1 {
            // Signed, the only divisor is -1, and the only dividend that it takes is 0.
            b = self.bool(true);
            a = if is_signed { self.bool(false) } else { a };
        } else if self.function().signed(b).is_none_or(|divisor| divisor == 0 || divisor == -1) {
            if self.dice.percent(50) {
                let count = self.dice.below(self.bits(ty).into());
                b = self.op_imm(if is_signed { Op::AShr } else { Op::LShr }, b, count);
            }
            let (is_zero, one) = (self.icmp_imm(IntCond::Eq, b, 0), self.int(ty, 1));
            b = self.select(is_zero, one, b);
            if is_signed {
                // An odd dividend is not the least integer.
                let is_minus_one = self.icmp_imm(IntCond::Eq, b, -1);
                let bit = self.zext(is_minus_one, ty);
                a = self.or(a, bit);
            }
        }
        self.op(op, &[a, b], ty)
    }

    fn converted_to_int(&mut self, ty: Type, depth: u32) -> Value {
        let signed = self.dice.percent(45);
        let value = match self.dice.below(12) {
            0 | 1 => self.expression(Type::I1, depth),
            2 => {
                let (pointers, offset_type) = (self.related_pointers(), self.offset_type());
                // Wrapped or zero-extended addresses still have the right difference.
                let via = self.dice.pick(&[ty, offset_type]);
                let [a, b] = pointers.map(|pointer| self.op(Op::PtrToInt, &[pointer], via));
                self.sub(a, b)
            }
            _ => {
                let from = self.any_type();
                self.expression(from, depth)
            }
        };
        let from = self.ty(value);
        if from.is_int() {
            return self.resize(value, ty, signed);
        }
        if self.dice.percent(25) {
            let number = self.without_nan(value);
            let bits = self.op(Op::Bitcast, &[number], Type::Int(self.bits(from)));
            return self.resize(bits, ty, signed);
        }
        let limit = 2f64.powi(i32::from(self.bits(ty)) - i32::from(signed));
        let [least, limit, zero] = [if signed { -limit } else { -1.0 }, limit, 0.0]
            .map(|bound| if from == Type::F32 { self.f32(bound as f32) } else { self.f64(bound) });
        let (above, below) = (self.fcmp(FloatCond::Ogt, value, least), self.fcmp(FloatCond::Olt, value, limit));
        let fits = self.and(above, below);
        let value = self.select(fits, value, zero);
        self.op(if signed { Op::FToSI } else { Op::FToUI }, &[value], ty)
    }

    fn float_operation(&mut self, ty: Type, depth: u32) -> Value {
        let (op, from) = match self.dice.below(12) {
            0 | 1 => (self.dice.pick(&[Op::FNeg, Op::FAbs, Op::FSqrt]), ty),
            2 => (Op::FConvert, if ty == Type::F32 { Type::F64 } else { Type::F32 }),
            3 => (Op::Bitcast, Type::Int(self.bits(ty))),
            4..=6 => (self.dice.pick(&[Op::SIToF, Op::UIToF]), self.int_type()),
            _ => {
                let (op, operands) =
                    (self.dice.pick(&[Op::FAdd, Op::FSub, Op::FMul, Op::FDiv]), self.operands(ty, depth));
                return self.op(op, &operands, ty);
            }
        };
        let a = self.expression(from, depth);
        self.op(op, &[a], ty)
    }

    /// The value, fit to be seen as bits: a NaN becomes a fixed number.
    pub(super) fn without_nan(&mut self, value: Value) -> Value {
        if !self.ty(value).is_float() {
            return value;
        }
        let (is_nan, stand_in) = (self.fcmp(FloatCond::Uno, value, value), self.int_like(value, 0x1234_5678));
        self.select(is_nan, stand_in, value)
    }
}
