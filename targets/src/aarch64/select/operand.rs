//! The second operand of arithmetic and logic, which can be a constant, or a register that is shifted or extended.

use flagmir_mir::{InstData, Op, Type, Value};

use super::Selector;
use crate::aarch64::immediates;
use crate::aarch64::table::{Form, Mn, Size};

/// A register, and the form that changes it on its way in.
#[derive(Clone, Copy)]
pub(super) struct Modified {
    pub form: Form,
    pub value: Value,
    pub count: i64,
}

impl Selector<'_, '_> {
    /// The operand and the count of a shift in this block, if that is constant.
    pub(super) fn constant_shift(&self, value: Value, op: Op) -> Option<(Value, i64)> {
        let [operand, count] = self.s.local(value, op)?;
        Some((operand, (self.f().unsigned(count)? % u128::from(self.f().ty(value).bits(64))) as i64))
    }

    /// The value as a 32-bit one that is extended.
    pub(super) fn extended(&self, value: Value) -> Option<(Form, Value)> {
        let from_word = |op| self.s.local(value, op).map(|[narrow]| narrow).filter(|&x| self.f().ty(x) == Type::I32);
        let masked = || self.with_constant(value, Op::And, 0xffff_ffff);
        let unsigned = from_word(Op::ZExt).or_else(masked).map(|narrow| (Form::Uxtw, narrow));
        unsigned.or_else(|| from_word(Op::SExt).map(|narrow| (Form::Sxtw, narrow)))
    }

    /// How `mn` can take in what makes the value. A short left shift is free, so it is worth repeating.
    pub(super) fn modified(&self, mn: Mn, size: Size, value: Value) -> Option<Modified> {
        let shifts = [(Op::Shl, Form::Lsl), (Op::LShr, Form::Lsr), (Op::AShr, Form::Asr), (Op::RotR, Form::Ror)];
        let shift = shifts.into_iter().find_map(|(op, form)| {
            self.constant_shift(value, op).map(|(value, count)| Modified { form, value, count })
        });
        let has_form = |modified: &Modified| mn.key(size, modified.form).exists();
        let is_short = shift.is_none_or(|shift| shift.form == Form::Lsl && shift.count <= 4);
        let (inner, count) = shift.map_or((value, 0), |shift| (shift.value, shift.count));
        let extension = self.extended(inner).filter(|&(form, narrow)| {
            is_short && self.s.has_one_use(inner) && (form == Form::Sxtw || !self.is_zero_extended(narrow))
        });
        let extension = extension.map(|(form, value)| Modified { form, value, count }).filter(has_form);
        extension.or(shift.filter(has_form)).filter(|_| is_short || self.s.has_one_use(value))
    }

    /// The constant as `mn` can hold it.
    fn immediate(&self, mn: Mn, size: Size, value: Value) -> Option<i64> {
        let constant = self.constant(value).filter(|_| mn.key(size, Form::Ri).exists())?;
        if !matches!(mn, Mn::And | Mn::Orr | Mn::Eor | Mn::Tst) {
            return immediates::fits_arithmetic(constant).then_some(constant);
        }
        // Above a narrow value, any bits will do.
        let unsigned = self.f().unsigned(value)? as i64;
        [unsigned, constant].into_iter().find(|&bits| immediates::logical(bits, size).is_some())
    }

    /// `a mn b`, in the best form for `b`.
    pub(super) fn binary(&mut self, mn: Mn, size: Size, [a, b]: [Value; 2]) -> InstData {
        match (self.immediate(mn, size, b), self.modified(mn, size, b)) {
            (Some(constant), _) => mn.key(size, Form::Ri).with(&[a, self.number(constant)]),
            (_, Some(Modified { form, value, count })) => mn.key(size, form).with(&[a, value, self.number(count)]),
            _ => mn.key(size, Form::Rr).with(&[a, b]),
        }
    }

    /// Whether `mn` does better with its operands exchanged.
    pub(super) fn prefers_swapped(&self, mn: Mn, size: Size, [a, b]: [Value; 2]) -> bool {
        let rank =
            |value| if self.constant(value).is_some() { 2 } else { self.modified(mn, size, value).map_or(0, |_| 1) };
        rank(a) > rank(b)
    }

    /// [`Selector::binary`] for operands that commute.
    pub(super) fn commuting(&mut self, mn: Mn, size: Size, [a, b]: [Value; 2]) -> InstData {
        self.binary(mn, size, if self.prefers_swapped(mn, size, [a, b]) { [b, a] } else { [a, b] })
    }
}
