//! Comparisons, as branches and as bits.

use flagmir_mir::{Def, Emit, IntCond, Op, Type, Value};

use super::Selector;
use crate::z80::meaning::{instruction, make_flag, restore, save};
use crate::z80::registers::{CF, ZF};
use crate::z80::table::Key;

/// A flag, and whether the condition is its complement.
type Condition = (Value, bool);

impl Selector<'_, '_> {
    fn flag(&mut self, key: Key, args: &[Value], in_carry: bool) -> Value {
        make_flag(&mut self.s.out, key, args, if in_carry { CF } else { ZF })
    }

    /// Puts an `i1` in C.
    pub(super) fn in_carry(&mut self, bit: Value) -> Value {
        let (bit, inverted) = self.without_complement(bit);
        restore(&mut self.s.out, bit, inverted)
    }

    fn without_complement(&self, bit: Value) -> (Value, bool) {
        match self.s.local(bit, Op::Xor) {
            Some([inner, one]) if self.constant(one) == Some(1) => (inner, true),
            _ => (bit, false),
        }
    }

    pub(super) fn compare_to_bit(&mut self, cond: IntCond, a: Value, b: Value) -> Value {
        let (flag, inverted) = self.compare(cond, a, b, true);
        save(&mut self.s.out, flag, inverted)
    }

    pub(super) fn branch(&mut self, bit: Value) {
        let (bit, flipped) = self.without_complement(bit);
        let producer = self.s.local_producer(bit).map(|inst| (self.f()[inst].op, inst));
        let (flag, inverted) = match producer {
            Some((Op::ICmp(cond), inst)) => self.compare(cond, self.f().arg(inst, 0), self.f().arg(inst, 1), false),
            Some((Op::AddC | Op::SubB, _)) => (self.in_carry(bit), false),
            Some((Op::Trunc, inst)) => self.test_bit(self.f().arg(inst, 0), 0, false),
            _ => (self.flag(Key::Test, &[bit], false), true),
        };
        let keys = if self.f().ty(flag) == Type::Flag(CF) { [Key::Jc, Key::Jnc] } else { [Key::Jz, Key::Jnz] };
        self.s.out.emit(instruction(keys[usize::from(inverted != flipped)], &[flag]), &[]);
    }

    /// Whether a bit is set.
    pub(super) fn test_bit(&mut self, value: Value, bit: u32, in_carry: bool) -> Condition {
        let byte = self.half(value, bit / 8);
        match (in_carry, bit % 8) {
            (true, 0) => (self.with_carry(Key::Rrc, &[byte]).1, false),
            (true, 7) => (self.with_carry(Key::Rlc, &[byte]).1, false),
            (true, bit) => {
                let mask = self.byte(1 << bit);
                let masked = self.logic(Op::And, byte, mask);
                (restore(&mut self.s.out, masked, false), false)
            }
            (false, bit) => {
                let bit = self.byte(bit as u8);
                (self.flag(Key::Bit, &[byte, bit], false), true)
            }
        }
    }

    /// Whether the value may be the counter that ends the current block's loop, which must be compared whole to be seen.
    fn may_end_loop(&self, value: Value) -> bool {
        let (f, flow) = (self.f(), self.s.flow);
        let Some(this) = flow.loop_of(self.s.block) else { return false };
        let start = f.made_by(value, Op::Add).map_or(value, |[start, _]| start);
        f.def(start) == Def::Param(flow[this].header)
            && f[self.s.block].edges.iter().any(|edge| !flow.contains(this, edge.to))
    }

    fn compare(&mut self, mut cond: IntCond, mut a: Value, mut b: Value, in_carry: bool) -> Condition {
        if self.constant(a).is_some() {
            (cond, a, b) = (cond.swapped(), b, a);
        }
        let bits = u32::from(self.f().ty(a).bits(16));
        match (cond, self.f().signed(b)) {
            (IntCond::Slt, Some(0)) | (IntCond::Sle, Some(-1)) => return self.test_bit(a, bits - 1, in_carry),
            (IntCond::Sge, Some(0)) | (IntCond::Sgt, Some(-1)) => return not(self.test_bit(a, bits - 1, in_carry)),
            (IntCond::Eq, Some(0)) => return self.is_zero(a, in_carry),
            (IntCond::Ne, Some(0)) => return not(self.is_zero(a, in_carry)),
            _ => {}
        }
        if in_carry || !(self.may_end_loop(a) || self.may_end_loop(b)) {
            if self.known(a).is_non_negative() && self.known(b).is_non_negative() {
                cond = cond.unsigned();
            }
            let narrow = |value| self.f().made_by(value, Op::SExt).filter(|&[narrow]| self.f().ty(narrow) == Type::I8);
            let is_signed_byte =
                |value| narrow(value).is_some() || self.f().signed(value).is_some_and(|k| k == (k as i8).into());
            if bits == 16 && (self.fits_a_byte(a) && self.fits_a_byte(b) || is_signed_byte(a) && is_signed_byte(b)) {
                [a, b] = [a, b].map(|value| self.half(value, 0));
            }
            [a, b] = [a, b].map(|value| self.trimmed(value));
        }
        let is_word = self.is_word(a);
        if matches!(cond, IntCond::Eq | IntCond::Ne) {
            let flag = match in_carry {
                true => {
                    let pairs: Vec<_> = self.bytes(a).into_iter().zip(self.bytes(b)).collect();
                    let differences = pairs.into_iter().map(|(a, b)| self.logic(Op::Xor, a, b)).collect();
                    self.all_zero(differences, true).0
                }
                false => self.flag(if is_word { Key::Equal } else { Key::Cp }, &[a, b], false),
            };
            return (flag, cond == IntCond::Ne);
        }
        if cond.is_signed() && in_carry && self.is_steady() {
            (cond, [a, b]) = (cond.unsigned(), [a, b].map(|value| self.with_sign_flipped(value)));
        }
        let mut inverted = matches!(cond.unsigned(), IntCond::Uge | IntCond::Ule);
        if matches!(cond.unsigned(), IntCond::Ugt | IntCond::Ule) {
            let greatest = (if is_word { 0xffff } else { 0xff }) >> u32::from(cond.is_signed());
            match self.constant(b).filter(|&limit| limit != greatest) {
                Some(limit) => (b, inverted) = (self.s.out.int_like(b, u32::from(limit) + 1), !inverted),
                None => (a, b) = (b, a),
            }
        }
        let keys = if cond.is_signed() { [Key::LessSigned, Key::LessSignedWord] } else { [Key::Cp, Key::Less] };
        (self.flag(keys[usize::from(is_word)], &[a, b], true), inverted)
    }

    fn is_zero(&mut self, value: Value, in_carry: bool) -> Condition {
        if let Some([whole, mask]) = self.sole(value, Op::And)
            && let Some(mask) = self.constant(mask).filter(|mask| mask.is_power_of_two())
        {
            return not(self.test_bit(whole, mask.ilog2(), in_carry));
        }
        let is_plain = self.sole::<2>(value, Op::Or).is_none() && self.known(value).possible as u8 != 0;
        if !in_carry && self.is_word(value) && is_plain && (self.may_end_loop(value) || !self.fits_a_byte(value)) {
            return (self.flag(Key::TestWord, &[value], false), false);
        }
        let (mut pending, mut bytes) = (vec![value], Vec::new());
        while let Some(part) = pending.pop() {
            match self.sole::<2>(part, Op::Or) {
                Some(parts) => pending.extend(parts),
                None => bytes.extend(self.bytes(part)),
            }
        }
        self.all_zero(bytes, in_carry)
    }

    fn all_zero(&mut self, bytes: Vec<Value>, in_carry: bool) -> Condition {
        let any = bytes.into_iter().rev().reduce(|any, byte| self.logic(Op::Or, any, byte)).expect("there is a byte");
        (if in_carry { restore(&mut self.s.out, any, true) } else { self.flag(Key::Test, &[any], false) }, false)
    }
}

fn not((flag, inverted): Condition) -> Condition {
    (flag, !inverted)
}
