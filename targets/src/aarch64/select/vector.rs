//! Operations on vectors. [`crate::aarch64::neon`] says which there are, and how vectors lie in registers.

use flagmir_mir::{Emit, FloatCond, Inst, IntCond, Op, Result, Type, Value, Values, VectorOp, bail};

use super::Selector;
use crate::aarch64::neon::WHOLE;
use crate::aarch64::table::Size::{B16, D2, S4};
use crate::aarch64::table::{Form, Mn, Size};

impl Selector<'_, '_> {
    pub(super) fn vector(&mut self, inst: Inst, VectorOp { op, from, to, .. }: VectorOp) -> Result<Value> {
        let f = self.f();
        let (a, b) = (f.arg(inst, 0), f.arg(inst, 1.min(f[inst].args.len() - 1)));
        let size = Size::arranged(if from.is_vector() { from } else { to });
        Ok(match op {
            Op::Load => self.load(inst, to),
            Op::Opaque | Op::Bitcast => a,
            Op::Add => self.lanewise(Mn::Add, size, &[a, b], to),
            Op::Sub if f.is_zero(a) => self.lanewise(Mn::Neg, size, &[b], to),
            Op::Sub => self.lanewise(Mn::Sub, size, &[a, b], to),
            Op::Mul => self.lanewise(Mn::Mul, size, &[a, b], to),
            Op::And => match [a, b].map(|value| self.with_constant(value, Op::Xor, -1)) {
                [_, Some(b)] => self.lanewise(Mn::Bic, B16, &[a, b], to),
                [Some(a), _] => self.lanewise(Mn::Bic, B16, &[b, a], to),
                _ => self.lanewise(Mn::And, B16, &[a, b], to),
            },
            Op::Or => self.lanewise(Mn::Orr, B16, &[a, b], to),
            Op::Xor if f.signed(b) == Some(-1) => self.lanewise(Mn::Mvn, B16, &[a], to),
            Op::Xor => self.lanewise(Mn::Eor, B16, &[a, b], to),
            Op::Shl | Op::LShr | Op::AShr => self.shift_lanes(op, a, b, to),
            Op::Clz => self.lanewise(Mn::Clz, size, &[a], to),
            Op::Popcnt => {
                let counts = self.lanewise(Mn::Cnt, B16, &[a], to);
                steps(B16, size).fold(counts, |counts, narrow| self.lanewise(Mn::Uaddlp, narrow, &[counts], to))
            }
            Op::FAdd => self.lanewise(Mn::Fadd, size, &[a, b], to),
            Op::FSub => self.lanewise(Mn::Fsub, size, &[a, b], to),
            Op::FDiv => self.lanewise(Mn::Fdiv, size, &[a, b], to),
            Op::FMul => self.multiply_lanes(Mn::Fmul, None, [a, b], to),
            Op::Fma => self.multiply_lanes(Mn::Fmla, Some(f.arg(inst, 2)), [a, b], to),
            Op::FNeg => self.lanewise(Mn::Fneg, size, &[a], to),
            Op::FAbs => self.lanewise(Mn::Fabs, size, &[a], to),
            Op::FSqrt => self.lanewise(Mn::Fsqrt, size, &[a], to),
            Op::ICmp(cond) => self.compare_integer_lanes(cond, size, [a, b], to),
            Op::FCmp(cond) => self.compare_float_lanes(cond, size, [a, b], to),
            Op::Select => self.choose_lanes(f.args(inst), to),
            Op::Splat => self.splat(a, to),
            Op::Extract if to.is_float() && f.is_zero(b) && f.is_computed(a) => a,
            Op::Extract => {
                let lane = self.constant(b).unwrap_or(0);
                self.with_constants(if to.is_float() { Mn::Dup } else { Mn::Umov }, size, &[a], &[lane], to)
            }
            Op::Insert => {
                let lane = self.constant(f.arg(inst, 2)).unwrap_or(0);
                self.insert(size, (a, lane), (b, to.lane().is_float().then_some(0)), to)
            }
            Op::Shuffle => self.shuffle(inst, to),
            Op::SExt if from.is_mask() => a,
            Op::ZExt if from.is_mask() => self.lanewise(Mn::Neg, size, &[a], to),
            Op::ZExt | Op::SExt | Op::Trunc => self.resize_lanes(a, size, Size::arranged(to), op == Op::SExt, to),
            Op::FConvert => self.lanewise(if size == D2 { Mn::Fcvtn } else { Mn::Fcvtl }, size, &[a], to),
            Op::SIToF | Op::UIToF => {
                let wide = self.resize_lanes(a, size, Size::arranged(to), op == Op::SIToF, WHOLE);
                self.lanewise(if op == Op::SIToF { Mn::Scvtf } else { Mn::Ucvtf }, Size::arranged(to), &[wide], to)
            }
            Op::FToSI | Op::FToUI => {
                let wide = size.max(Size::arranged(to));
                let floats = if wide == size { a } else { self.lanewise(Mn::Fcvtl, S4, &[a], WHOLE) };
                let integers =
                    self.lanewise(if op == Op::FToSI { Mn::Fcvtzs } else { Mn::Fcvtzu }, wide, &[floats], WHOLE);
                self.resize_lanes(integers, wide, Size::arranged(to), false, to)
            }
            _ => bail!("AArch64 has no instruction for `{}` on {from}", op.name()),
        })
    }

    pub(super) fn lanewise(&mut self, mn: Mn, size: Size, args: &[Value], ty: Type) -> Value {
        self.make(mn.key(size, if args.len() == 1 { Form::R } else { Form::Rr }), args, ty)
    }

    /// The CPU shifts left by a signed count, which it does not take modulo the width.
    fn shift_lanes(&mut self, op: Op, a: Value, count: Value, ty: Type) -> Value {
        let size = Size::arranged(ty);
        let (by_constant, by_lanes) = match op {
            Op::Shl => (Mn::Shl, Mn::Ushl),
            Op::LShr => (Mn::Ushr, Mn::Ushl),
            _ => (Mn::Sshr, Mn::Sshl),
        };
        if let Some(count) = self.f().signed(count).map(|count| count as i64 & i64::from(size.bits() - 1)) {
            return if count == 0 { a } else { self.with_constants(by_constant, size, &[a], &[count], ty) };
        }
        let mask = self.s.out.int(ty, size.bits() - 1);
        let count = self.lanewise(Mn::And, B16, &[count, mask], ty);
        let count = if op == Op::Shl { count } else { self.lanewise(Mn::Neg, size, &[count], ty) };
        self.lanewise(by_lanes, size, &[a, count], ty)
    }

    fn multiply_lanes(&mut self, mn: Mn, sum: Option<Value>, [a, b]: [Value; 2], ty: Type) -> Value {
        let (form, factors) = match [a, b].map(|value| self.s.local(value, Op::Splat)) {
            [_, Some([scalar])] => (Form::R, [a, scalar]),
            [Some([scalar]), _] => (Form::R, [b, scalar]),
            _ => (Form::Rr, [a, b]),
        };
        let args: Values = sum.into_iter().chain(factors).collect();
        self.make(mn.key(Size::arranged(ty), form), &args, ty)
    }

    fn compare_integer_lanes(&mut self, cond: IntCond, size: Size, [a, b]: [Value; 2], ty: Type) -> Value {
        let mn = match cond {
            IntCond::Eq | IntCond::Ne => Mn::Cmeq,
            IntCond::Ugt => Mn::Cmhi,
            IntCond::Uge => Mn::Cmhs,
            IntCond::Sgt => Mn::Cmgt,
            IntCond::Sge => Mn::Cmge,
            _ => return self.compare_integer_lanes(cond.swapped(), size, [b, a], ty),
        };
        let mask = self.lanewise(mn, size, &[a, b], ty);
        if cond == IntCond::Ne { self.lanewise(Mn::Mvn, B16, &[mask], ty) } else { mask }
    }

    fn compare_float_lanes(&mut self, cond: FloatCond, size: Size, [a, b]: [Value; 2], ty: Type) -> Value {
        match cond {
            FloatCond::Oeq => self.lanewise(Mn::Fcmeq, size, &[a, b], ty),
            FloatCond::Ogt => self.lanewise(Mn::Fcmgt, size, &[a, b], ty),
            FloatCond::Oge => self.lanewise(Mn::Fcmge, size, &[a, b], ty),
            FloatCond::Olt | FloatCond::Ole => self.compare_float_lanes(cond.swapped(), size, [b, a], ty),
            FloatCond::One | FloatCond::Ord => {
                let above =
                    self.lanewise(if cond == FloatCond::One { Mn::Fcmgt } else { Mn::Fcmge }, size, &[a, b], ty);
                let below = self.lanewise(Mn::Fcmgt, size, &[b, a], ty);
                self.lanewise(Mn::Orr, B16, &[above, below], ty)
            }
            unordered => {
                let opposite = self.compare_float_lanes(unordered.inverse(), size, [a, b], ty);
                self.lanewise(Mn::Mvn, B16, &[opposite], ty)
            }
        }
    }

    fn choose_lanes(&mut self, [mask, if_true, if_false]: [Value; 3], ty: Type) -> Value {
        let (mask, is_complement) = self.without_complements(mask);
        let (if_true, if_false) = if is_complement { (if_false, if_true) } else { (if_true, if_false) };
        match () {
            _ if self.f().is_zero(if_false) => self.lanewise(Mn::And, B16, &[if_true, mask], ty),
            _ if self.f().is_zero(if_true) => self.lanewise(Mn::Bic, B16, &[if_false, mask], ty),
            // Each overwrites its first operand.
            _ if self.s.has_one_use(mask) && self.s.local_producer(mask).is_some() => {
                self.lanewise(Mn::Bsl, B16, &[mask, if_true, if_false], ty)
            }
            _ => self.lanewise(Mn::Bit, B16, &[if_false, if_true, mask], ty),
        }
    }

    fn splat(&mut self, scalar: Value, ty: Type) -> Value {
        let size = Size::arranged(ty);
        if ty.is_mask() {
            let mask = self.mask(scalar, Type::I64);
            return self.lanewise(Mn::Dup, D2, &[mask], ty);
        }
        match self.s.foldable_load(scalar) {
            Some(load) => self.load_to_each_lane(load, size, ty),
            None if ty.lane().is_float() => self.with_constants(Mn::Dup, size, &[scalar], &[0], ty),
            None => self.lanewise(Mn::Dup, size, &[scalar], ty),
        }
    }

    /// Sets a vector's lane from a lane of another, or from a general register.
    pub(super) fn insert(&mut self, size: Size, to: (Value, i64), from: (Value, Option<i64>), ty: Type) -> Value {
        let args = [to.0, self.number(to.1), from.0, self.number(from.1.unwrap_or(0))];
        let (form, count) = if from.1.is_some() { (Form::Ri, 4) } else { (Form::R, 3) };
        self.make(Mn::Ins.key(size, form), &args[..count], ty)
    }

    /// Doubles or halves the lanes until they have the size `to`.
    fn resize_lanes(&mut self, mut value: Value, from: Size, to: Size, signed: bool, ty: Type) -> Value {
        let widen = if signed { Mn::Sxtl } else { Mn::Uxtl };
        let steps = steps(from, to).map(|size| (widen, size)).chain(steps(to, from).rev().map(|size| (Mn::Xtn, size)));
        let mut steps = steps.peekable();
        while let Some((mn, size)) = steps.next() {
            value = self.lanewise(mn, size, &[value], if steps.peek().is_some() { WHOLE } else { ty });
        }
        value
    }
}

/// The arrangements from `narrow` up to `wide`, without that.
fn steps(narrow: Size, wide: Size) -> impl DoubleEndedIterator<Item = Size> {
    Size::ARRANGEMENTS.into_iter().filter(move |size| (narrow..wide).contains(size))
}
