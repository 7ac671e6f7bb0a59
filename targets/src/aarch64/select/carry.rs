//! Additions and subtractions that take a carry in or give one out.

use flagmir_mir::target::Meaning;
use flagmir_mir::{Def, Emit, Inst, IntCond, Op, Type, Value};

use super::Selector;
use crate::aarch64::registers::C;
use crate::aarch64::table::{Form, Mn, Size};
use crate::aarch64::{flags, meaning};
use crate::lowering::Write;

/// How many block parameters are followed to find what a bit comes from.
const SEARCH_LIMIT: usize = 12;

impl Selector<'_, '_> {
    /// Whether C is likely to hold the bit's complement, if it is likely to hold either. Any answer is correct.
    pub(super) fn polarity(&self, bit: Value) -> Option<bool> {
        let f = self.f();
        let mut pending: smallvec::SmallVec<[Value; 8]> = smallvec::smallvec![bit];
        for at in 0..SEARCH_LIMIT {
            let value = *pending.get(at)?;
            match f.def(value) {
                Def::Result(inst, _) => match (f[inst].op, meaning::of(f, inst)) {
                    (op @ (Op::AddC | Op::SubB), _) => return Some(op == Op::SubB),
                    (_, Meaning::Save { inverted, .. }) => return Some(inverted),
                    _ => {}
                },
                Def::Param(block) => {
                    let index = f[block].params.iter().take(64).position(|&param| param == value)?;
                    pending.extend(self.s.flow.incoming(f, block, index).take(4));
                }
                _ => {}
            }
        }
        None
    }

    /// Puts the bit in C, or its complement.
    pub(super) fn carry(&mut self, bit: Value, inverted: bool) -> Value {
        let (bit, is_complement) = self.without_complements(bit);
        let inverted = inverted != is_complement;
        // After `cmp a, b`, C is whether `a >= b`.
        let wanted = if inverted { IntCond::Ult } else { IntCond::Uge };
        let swapped = || self.s.local(bit, Op::ICmp(wanted.swapped())).map(|[a, b]| [b, a]);
        let Some(operands) = self.s.local(bit, Op::ICmp(wanted)).or_else(swapped) else {
            return flags::restore(&mut self.s.out, bit, inverted);
        };
        let data = self.binary(Mn::Cmp, Size::of(self.f().ty(operands[0])), operands);
        let compare = self.s.out.emit(data, &[]);
        self.s.out.flag(compare, C)
    }

    pub(super) fn add_with_carry(&mut self, inst: Inst) -> Value {
        let f = self.f();
        let ([a, b, carry_in], sum, carry_out) = (f.args(inst), f[inst].results[0], f[inst].results[1]);
        let (ty, subtracts, has_carry_in) = (f.ty(sum), f[inst].op == Op::SubB, !f.is_zero(carry_in));
        let (size, only_compares) = (Size::of(ty), !has_carry_in && !self.s.is_needed(sum));
        let mn = match (has_carry_in, self.s.is_needed(carry_out)) {
            _ if only_compares => [Mn::Cmn, Mn::Cmp],
            (false, false) => [Mn::Add, Mn::Sub],
            (false, true) => [Mn::Adds, Mn::Subs],
            (true, false) => [Mn::Adc, Mn::Sbc],
            (true, true) => [Mn::Adcs, Mn::Sbcs],
        }[usize::from(subtracts)];
        let data = match subtracts {
            _ if has_carry_in => mn.key(size, Form::Rr).with(&[a, b, self.carry(carry_in, subtracts)]),
            true => self.binary(mn, size, [a, b]),
            false => self.commuting(mn, size, [a, b]),
        };
        let adder = self.s.out.emit(data, &[ty][usize::from(only_compares)..]);
        if self.s.is_needed(carry_out) {
            let flag = self.s.out.flag(adder, C);
            let bit = flags::save(&mut self.s.out, flag, subtracts);
            self.s.out.f.replace(carry_out, bit);
        }
        if only_compares { sum } else { self.f().result(adder) }
    }

    /// The bit that `value` extends with zeros.
    fn extended_bit(&self, value: Value) -> Option<Value> {
        self.s.local(value, Op::ZExt).map(|[bit]| bit).filter(|&bit| self.f().ty(bit) == Type::I1)
    }

    /// `rest + bit` or `rest - bit` by ADC or SBC, which also does `rest`'s own addition or subtraction.
    fn apply_carry(&mut self, rest: Value, bit: Value, subtracts: bool, ty: Type) -> Value {
        let (op, mn) = if subtracts { (Op::Sub, Mn::Sbc) } else { (Op::Add, Mn::Adc) };
        let inner = self.folded::<2>(rest, op).filter(|both| both.iter().all(|&one| self.extended_bit(one).is_none()));
        let [a, b] = inner.unwrap_or_else(|| [rest, self.number(0)]);
        let carry = self.carry(bit, subtracts);
        self.make(mn.key(Size::of(ty), Form::Rr), &[a, b, carry], ty)
    }

    /// `rest + extended`, if that adds a bit that is at hand in the flags.
    pub(super) fn add_bit(&mut self, rest: Value, extended: Value, ty: Type) -> Option<Value> {
        let bit = self.extended_bit(extended)?;
        if self.polarity(bit) == Some(false) {
            return Some(self.apply_carry(rest, bit, false, ty));
        }
        let condition = self.condition_at_hand(bit)?;
        Some(self.conditional(Mn::Csinc, condition.inverse(), [rest, rest], ty))
    }

    /// `rest - extended`, if that subtracts a bit that is at hand in the flags.
    pub(super) fn subtract_bit(&mut self, rest: Value, extended: Value, ty: Type) -> Option<Value> {
        let bit = self.extended_bit(extended)?;
        if self.f().is_zero(rest) {
            return Some(self.mask(bit, ty));
        }
        let is_borrow = self.polarity(bit) == Some(true) || self.folded::<2>(bit, Op::ICmp(IntCond::Ult)).is_some();
        is_borrow.then(|| self.apply_carry(rest, bit, true, ty))
    }
}
