//! Comparisons, and the branches and selects that read their flags. A compare is repeated for each of those.

use flagmir_mir::{Emit, FloatCond, Inst, IntCond, Op, Type, Value, Values};

use super::Selector;
use crate::x86_64::flags;
use crate::x86_64::registers::{CF, Cc};
use crate::x86_64::table::{Form, Key, Mn, Size, Write};

/// A condition with the flags that it reads.
pub(super) struct Condition(Cc, Values);

impl Selector<'_, '_> {
    fn after(&mut self, compare: flagmir_mir::InstData, cc: Cc) -> Condition {
        let inst = self.s.out.emit(compare, &[]);
        Condition(cc, self.s.out.flags(inst, cc.reads()))
    }

    /// `once` says that the compare is selected just here, so that it may take over its operands' loads.
    fn compare_integers(
        &mut self,
        mut cond: IntCond,
        [mut a, mut b]: [Value; 2],
        once: bool,
        keep_order: bool,
    ) -> Condition {
        let (f, size) = (self.f(), Size::of(self.f().ty(a)));
        if !keep_order && f.signed(a).is_some() {
            (a, b, cond) = (b, a, cond.swapped());
        }
        let (cc, load) = (Cc::after_compare(cond), self.s.foldable_load(a).filter(|_| once));
        let compare = if f.is_zero(b) && load.is_none() {
            match self.s.local(a, Op::And).filter(|_| self.s.has_one_use(a)) {
                Some([x, mask]) => match self.immediate(mask) {
                    Some(mask) => Mn::Test.key(size, Form::Ri).with(&[x, mask]),
                    None => Mn::Test.key(size, Form::Rr).with(&[x, mask]),
                },
                None => Mn::Test.key(size, Form::Rr).with(&[a, a]),
            }
        } else if let Some(load) = load {
            let (form, operand) = self.immediate(b).map_or((Form::Mr, b), |constant| (Form::Mi, constant));
            self.address_of(load).between(Mn::Cmp.key(size, form), &[], &[operand])
        } else if once || f.signed(b).is_some() {
            self.binary(Mn::Cmp, size, [a, b], &[])
        } else {
            Mn::Cmp.key(size, Form::Rr).with(&[a, b])
        };
        self.after(compare, cc)
    }

    /// None for the two conditions that need more than one flag test.
    fn compare_floats(&mut self, cond: FloatCond, [a, b]: [Value; 2]) -> Option<Condition> {
        let cc = match cond {
            FloatCond::Oeq | FloatCond::Une => return None,
            FloatCond::Olt | FloatCond::Ole | FloatCond::Ugt | FloatCond::Uge => {
                return self.compare_floats(cond.swapped(), [b, a]);
            }
            FloatCond::Ogt => Cc::A,
            FloatCond::Oge => Cc::Ae,
            FloatCond::Ult => Cc::B,
            FloatCond::Ule => Cc::Be,
            FloatCond::Ueq => Cc::E,
            FloatCond::One => Cc::Ne,
            FloatCond::Ord => Cc::Np,
            FloatCond::Uno => Cc::P,
        };
        Some(self.after(Mn::FCompare.key(self.x86.scalar(self.f().ty(a)), Form::Rr).with(&[a, b]), cc))
    }

    fn compare(&mut self, inst: Inst, once: bool) -> Option<Condition> {
        match self.f()[inst].op {
            Op::ICmp(cond) => Some(self.compare_integers(cond, self.f().args(inst), once, false)),
            Op::FCmp(cond) => self.compare_floats(cond, self.f().args(inst)),
            _ => None,
        }
    }

    fn condition(&mut self, bit: Value) -> Condition {
        if let Some(condition) = self.s.local_producer(bit).and_then(|inst| self.compare(inst, self.s.has_one_use(bit)))
        {
            return condition;
        }
        if self.f().producer(bit).is_some() && self.is_carry(bit) {
            return Condition(Cc::B, Values::from_slice(&[self.carry(bit)]));
        }
        self.after(Mn::Test.key(Size::B, Form::Rr).with(&[bit, bit]), Cc::Ne)
    }

    /// Puts the bit in CF.
    pub(super) fn carry(&mut self, bit: Value) -> Value {
        match self.s.local(bit, Op::ICmp(IntCond::Ult)) {
            Some(operands) => self.compare_integers(IntCond::Ult, operands, self.s.has_one_use(bit), true).1[0],
            None => flags::restore(&mut self.s.out, bit, CF, false, Default::default()),
        }
    }

    pub(super) fn compare_to_bit(&mut self, inst: Inst) -> Value {
        if let Some(Condition(cc, flags)) = self.compare(inst, self.s.has_one_use(self.f().result(inst))) {
            return self.make(Mn::Set.key(cc, Form::None), &flags, Type::I1);
        }
        let mask = self.float_mask(inst).expect("equality has a mask");
        let bits = self.make(Mn::ToBits.key(self.x86.scalar(Type::F32), Form::R), &[mask], Type::I32);
        let one = self.s.out.int(Type::I64, 1);
        self.make(Mn::And.key(Size::D, Form::Ri), &[bits, one], Type::I1)
    }

    pub(super) fn branch(&mut self, bit: Value) {
        let Condition(cc, flags) = self.condition(bit);
        self.s.out.emit(Mn::J.key(cc, Form::None).with(&flags), &[]);
    }

    pub(super) fn select_integer(&mut self, [bit, if_true, if_false]: [Value; 3], ty: Type) -> Value {
        let Condition(cc, flags) = self.condition(bit);
        // The first operand is overwritten, so a constant or a dying value suits it.
        let is_disposable = |value| !self.f().is_computed(value) || self.s.has_one_use(value);
        let (cc, operands) = match is_disposable(if_true) && !is_disposable(if_false) {
            true => (cc.inverse(), [if_true, if_false]),
            false => (cc, [if_false, if_true]),
        };
        let key: Key = if Size::of(ty) == Size::Q { Mn::Cmov64 } else { Mn::Cmov32 }.key(cc, Form::None);
        self.make(key, &operands.into_iter().chain(flags).collect::<Values>(), ty)
    }
}
