//! Comparisons, and the branches and selects that read their flags. A compare is repeated for each of those.

use flagmir_mir::{Emit, Error, Inst, InstData, IntCond, Op, Result, Type, Value, Values};

use super::Selector;
use crate::aarch64::registers::Cc;
use crate::aarch64::table::{Form, Mn, Size};
use crate::lowering::Write;

/// A condition with the flags that it reads.
pub(super) struct Condition(Cc, Values);

impl Condition {
    pub fn inverse(self) -> Self {
        Condition(self.0.inverse(), self.1)
    }
}

impl Selector<'_, '_> {
    fn after(&mut self, compare: InstData, cc: Cc) -> Condition {
        let inst = self.s.out.emit(compare, &[]);
        Condition(cc, self.s.out.flags(inst, cc.reads()))
    }

    fn compare_integers(&mut self, cond: IntCond, [a, b]: [Value; 2]) -> Condition {
        let size = Size::of(self.f().ty(a));
        let (cond, [a, b]) =
            if self.prefers_swapped(Mn::Cmp, size, [a, b]) { (cond.swapped(), [b, a]) } else { (cond, [a, b]) };
        let data = match self.folded(a, Op::And) {
            Some(both) if self.f().is_zero(b) && matches!(cond, IntCond::Eq | IntCond::Ne) => {
                self.commuting(Mn::Tst, size, both)
            }
            _ => self.binary(Mn::Cmp, size, [a, b]),
        };
        self.after(data, Cc::after_compare(cond))
    }

    fn compare(&mut self, inst: Inst) -> Option<Condition> {
        let f = self.f();
        match f[inst].op {
            Op::ICmp(cond) => Some(self.compare_integers(cond, f.args(inst))),
            Op::FCmp(cond) => {
                let ([a, b], cc) = (f.args(inst), Cc::after_float_compare(cond)?);
                let (form, args) = if f.is_zero(b) { (Form::R, &[a][..]) } else { (Form::Rr, &[a, b][..]) };
                Some(self.after(Mn::Fcmp.key(Size::of(f.ty(a)), form).with(args), cc))
            }
            _ => None,
        }
    }

    /// The bit without the complements that this block takes of it, and whether they are odd in number.
    pub(super) fn without_complements(&self, mut bit: Value) -> (Value, bool) {
        let mut inverted = false;
        while let Some(complement) = self.with_constant(bit, Op::Xor, -1) {
            (bit, inverted) = (complement, !inverted);
        }
        (bit, inverted)
    }

    /// The bit as a condition, if a compare in this block makes it, or C is likely to hold it.
    pub(super) fn condition_at_hand(&mut self, bit: Value) -> Option<Condition> {
        let (bit, is_complement) = self.without_complements(bit);
        let condition = self.s.local_producer(bit).and_then(|inst| self.compare(inst)).or_else(|| {
            let inverted = self.polarity(bit)?;
            Some(Condition(Cc::of_carry(inverted), Values::from_slice(&[self.carry(bit, inverted)])))
        })?;
        Some(if is_complement { condition.inverse() } else { condition })
    }

    pub(super) fn compare_to_bit(&mut self, inst: Inst) -> Result<Value> {
        let Condition(cc, flags) =
            self.compare(inst).ok_or_else(|| Error::new("AArch64 has no single test for this `fcmp`"))?;
        Ok(self.make(Mn::Cset.key(Size::None, Form::If(cc)), &flags, Type::I1))
    }

    /// The branch that needs no flags for this comparison: on a whole register, or on one bit of it.
    fn direct_branch(&mut self, compare: Inst) -> Option<InstData> {
        let (Op::ICmp(cond), f) = (self.f()[compare].op, self.f()) else { return None };
        let [a, b] = f.args(compare);
        let (size, masked) = (Size::of(f.ty(a)), self.folded::<2>(a, Op::And));
        let single_bit =
            masked.and_then(|[x, mask]| Some((x, f.unsigned(mask).filter(|mask| mask.is_power_of_two())?)));
        let (if_set, tested, position) = match (cond, f.signed(b)?) {
            (IntCond::Eq | IntCond::Ne, 0) if let Some((x, mask)) = single_bit => {
                (cond == IntCond::Ne, x, mask.ilog2())
            }
            (IntCond::Eq, 0) => return Some(Mn::Cbz.key(size, Form::R).with(&[a])),
            (IntCond::Ne | IntCond::Ugt, 0) => return Some(Mn::Cbnz.key(size, Form::R).with(&[a])),
            (IntCond::Slt, 0) | (IntCond::Sle, -1) => (true, a, size.bits() - 1),
            (IntCond::Sge, 0) | (IntCond::Sgt, -1) => (false, a, size.bits() - 1),
            _ => return None,
        };
        Some(if if_set { Mn::Tbnz } else { Mn::Tbz }.key(size, Form::Ri).with(&[tested, self.number(position.into())]))
    }

    pub(super) fn branch(&mut self, bit: Value) {
        let direct = self.s.local_producer(bit).and_then(|compare| self.direct_branch(compare));
        let data = direct.unwrap_or_else(|| match self.condition_at_hand(bit) {
            Some(Condition(cc, flags)) => Mn::B.key(Size::None, Form::If(cc)).with(&flags),
            None => {
                let (bit, is_complement) = self.without_complements(bit);
                if is_complement { Mn::Cbz } else { Mn::Cbnz }.key(Size::W, Form::R).with(&[bit])
            }
        });
        self.s.out.emit(data, &[]);
    }

    /// One of the conditional selects: its first operand if the condition holds, else its second, changed as `mn` says.
    pub(super) fn conditional(&mut self, mn: Mn, Condition(cc, flags): Condition, both: [Value; 2], ty: Type) -> Value {
        self.make(mn.key(Size::of(ty), Form::If(cc)), &both.into_iter().chain(flags).collect::<Values>(), ty)
    }

    /// All ones if the bit is set, else zeros.
    pub(super) fn mask(&mut self, bit: Value, ty: Type) -> Value {
        let zero = self.number(0);
        match self.condition_at_hand(bit) {
            Some(condition) => self.conditional(Mn::Csinv, condition.inverse(), [zero, zero], ty),
            None => self.make(Mn::Sub.key(Size::of(ty), Form::Rr), &[zero, bit], ty),
        }
    }

    /// The select that makes this value from another.
    fn changed(&mut self, value: Value) -> Option<(Mn, Value)> {
        let is_folded = self.s.has_one_use(value) && self.f().ty(value) != Type::I1;
        Some(match self.constant(value) {
            Some(1) => (Mn::Csinc, self.number(0)),
            Some(-1) => (Mn::Csinv, self.number(0)),
            _ if !is_folded => return None,
            _ if let Some(less) = self.with_constant(value, Op::Add, 1) => (Mn::Csinc, less),
            _ if let Some(complement) = self.with_constant(value, Op::Xor, -1) => (Mn::Csinv, complement),
            _ => (Mn::Csneg, self.s.local(value, Op::Sub).filter(|&[zero, _]| self.f().is_zero(zero))?[1]),
        })
    }

    pub(super) fn choose(&mut self, [bit, if_true, if_false]: [Value; 3], ty: Type) -> Value {
        let condition = self.condition_at_hand(bit).unwrap_or_else(|| {
            let zero = self.number(0);
            self.after(Mn::Cmp.key(Size::W, Form::Ri).with(&[bit, zero]), Cc::Ne)
        });
        if ty.is_float() {
            self.conditional(Mn::Fcsel, condition, [if_true, if_false], ty)
        } else if let Some((mn, source)) = self.changed(if_false) {
            self.conditional(mn, condition, [if_true, source], ty)
        } else if let Some((mn, source)) = self.changed(if_true) {
            self.conditional(mn, condition.inverse(), [if_false, source], ty)
        } else {
            self.conditional(Mn::Csel, condition, [if_true, if_false], ty)
        }
    }
}
