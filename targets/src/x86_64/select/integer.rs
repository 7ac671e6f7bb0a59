//! Integer arithmetic.

use flagmir_mir::{Def, Emit, Inst, IntCond, Op, Type, Value};

use super::Selector;
use crate::x86_64::registers::CF;
use crate::x86_64::table::{Address, Form, Mn, Size, Write, lea};
use crate::x86_64::{Level, flags};

impl Selector<'_, '_> {
    /// The bit that `value` extends, if it is likely to be at hand in CF.
    fn extended_carry(&self, value: Value, extension: Op) -> Option<Value> {
        let [bit] = self.s.local(value, extension).filter(|&[bit]| self.f().ty(bit) == Type::I1)?;
        self.is_carry(bit).then_some(bit)
    }

    pub(super) fn is_carry(&self, bit: Value) -> bool {
        match self.f().def(bit) {
            Def::Result(inst, _) if self.f()[inst].op == Op::ICmp(IntCond::Ult) => self.s.local_producer(bit).is_some(),
            // Behind more adders than one, it would only tie up a flag.
            Def::Result(inst, _) => {
                let is_adder = |inst: &Inst| matches!(self.f()[*inst].op, Op::AddC | Op::SubB);
                let since = self.s.local_producer(bit).map_or(&[][..], |_| self.s.since(inst));
                is_adder(&inst) && since.len() < 64 && since.iter().filter(|inst| is_adder(inst)).count() <= 1
            }
            def => matches!(def, Def::Param(_)),
        }
    }

    /// `rest + bit` or `rest - bit` by ADC or SBB, which also does `rest`'s own addition or subtraction.
    fn apply_carry(&mut self, mn: Mn, rest: Value, bit: Value, ty: Type) -> Value {
        let inner = self.s.local(rest, if mn == Mn::Adc { Op::Add } else { Op::Sub });
        let is_plain = |operand| self.extended_carry(operand, Op::ZExt).is_none();
        let operands = match inner.filter(|&[a, b]| self.s.has_one_use(rest) && is_plain(a) && is_plain(b)) {
            Some([a, b]) if mn == Mn::Adc => self.commuted(a, b),
            Some(operands) => operands,
            None => [rest, self.s.out.int(ty, 0)],
        };
        let carry = self.carry(bit);
        let data = self.binary(mn, Size::of(ty).at_least_32(), operands, &[carry]);
        self.s.out.make(data, ty)
    }

    /// LEA where it can: it changes no flag and no operand. A peephole shortens it later.
    pub(super) fn add(&mut self, sum: Value, a: Value, b: Value, ty: Type) -> Value {
        let size = Size::of(ty).at_least_32();
        if ty == Type::Ptr {
            let mut address = self.address(sum, 0);
            if address.base == sum {
                (address.base, address.index) = (a, self.sign_extend(b, Type::I64));
            }
            return lea(&mut self.s.out, size, address, ty);
        }
        for (rest, extended) in [(a, b), (b, a)] {
            if let Some(bit) = self.extended_carry(extended, Op::ZExt) {
                return self.apply_carry(Mn::Adc, rest, bit, ty);
            }
            if let Some(bit) = self.extended_carry(extended, Op::SExt) {
                return self.apply_carry(Mn::Sbb, rest, bit, ty);
            }
        }
        let [mut a, mut b] = self.commuted(a, b);
        // A counter that the block's branch tests for zero can set the flag itself.
        let f = self.f();
        let is_tested = self.s.terminator_arg().and_then(|bit| f.producer(bit)).is_some_and(|test| {
            matches!(f[test].op, Op::ICmp(IntCond::Eq | IntCond::Ne))
                && f.arg(test, 0) == sum
                && f.is_zero(f[test].args[1])
        });
        if Size::of(ty) == size && (is_tested || self.s.foldable_load(b).is_some()) {
            let data = self.binary(Mn::Add, size, [a, b], &[]);
            return self.s.out.make(data, ty);
        }
        let mut address = Address::new(self.s.out.f, a, 0);
        if let Some(offset) = self.f().signed(b).and_then(|offset| i32::try_from(offset).ok()) {
            address.offset = offset;
            match self.s.local(a, Op::Add).filter(|_| self.s.has_one_use(a)) {
                Some(operands) if operands.iter().all(|&operand| self.extended_carry(operand, Op::ZExt).is_none()) => {
                    [a, b] = operands
                }
                _ => return lea(&mut self.s.out, size, address, ty),
            }
        }
        if self.s.local::<2>(a, Op::Shl).is_some() {
            (a, b) = (b, a);
        }
        address.base = a;
        self.fold_index(&mut address, b);
        lea(&mut self.s.out, size, address, ty)
    }

    pub(super) fn subtract(&mut self, a: Value, b: Value, ty: Type) -> Value {
        let size = Size::of(ty).at_least_32();
        match self.extended_carry(b, Op::ZExt) {
            Some(bit) if self.f().is_zero(a) => self.borrow_mask(bit, ty),
            Some(bit) => self.apply_carry(Mn::Sbb, a, bit, ty),
            None if self.f().is_zero(a) => self.make(Mn::Neg.key(size, Form::R), &[b], ty),
            None => {
                let data = self.binary(Mn::Sub, size, [a, b], &[]);
                self.s.out.make(data, ty)
            }
        }
    }

    fn borrow_mask(&mut self, bit: Value, ty: Type) -> Value {
        let carry = self.carry(bit);
        self.make(Mn::BorrowMask.only(), &[carry], ty)
    }

    pub(super) fn multiply(&mut self, a: Value, b: Value, ty: Type) -> Value {
        let (size, [a, b]) = (Size::of(ty).at_least_32(), self.commuted(a, b));
        if let Some(factor @ (3 | 5 | 9)) = self.f().signed(b) {
            return lea(&mut self.s.out, size, Address { base: a, index: a, scale: factor as u8 - 1, offset: 0 }, ty);
        }
        let data = self.binary(Mn::Imul, size, [a, b], &[]);
        self.s.out.make(data, ty)
    }

    pub(super) fn logic(&mut self, op: Op, a: Value, b: Value, ty: Type) -> Value {
        let (mut size, [a, b]) = (Size::of(ty).at_least_32(), self.commuted(a, b));
        let complement = |value| self.s.local(value, Op::Xor).filter(|&[_, mask]| self.f().signed(mask) == Some(-1));
        match (op, self.f().signed(b)) {
            (Op::Xor, Some(-1)) if ty != Type::I1 => return self.make(Mn::Not.key(size, Form::R), &[a], ty),
            (Op::And, Some(0xff)) => return self.make(Mn::Movzx.key(Size::B, Form::R), &[a], ty),
            (Op::And, Some(0xffff)) => return self.make(Mn::Movzx.key(Size::W, Form::R), &[a], ty),
            (Op::And, Some(0xffff_ffff)) => return self.make(Mn::Mov.key(Size::D, Form::R), &[a], ty),
            (Op::And, Some(0..=0x7fff_ffff)) => size = Size::D,
            (Op::And, None) if self.x86.level >= Level::Adx => {
                let inverted = complement(a).map(|[x, _]| (x, b)).or(complement(b).map(|[x, _]| (x, a)));
                if let Some((x, other)) = inverted {
                    let data = self.with_last_operand(Mn::Andn.key(size, Form::Rr), &[x], other, &[]);
                    return self.s.out.make(data, ty);
                }
            }
            _ => {}
        }
        let mn = match op {
            Op::And => Mn::And,
            Op::Or => Mn::Or,
            _ => Mn::Xor,
        };
        let data = self.binary(mn, size, [a, b], &[]);
        self.s.out.make(data, ty)
    }

    pub(super) fn shift(&mut self, op: Op, a: Value, mut count: Value, ty: Type) -> Value {
        let (size, bits) = (Size::of(ty), u128::from(ty.bits(64)));
        let (mn, flagless) = match op {
            Op::Shl => (Mn::Shl, Some(Mn::Shlx)),
            Op::LShr => (Mn::Shr, Some(Mn::Shrx)),
            Op::AShr => (Mn::Sar, Some(Mn::Sarx)),
            Op::RotL => (Mn::Rol, None),
            _ => (Mn::Ror, None),
        };
        let has_bmi = self.x86.level >= Level::Adx && size >= Size::D;
        if let Some(count) = self.f().unsigned(count).map(|count| (count % bits) as i128) {
            let (key, count) = match op {
                _ if count == 0 => return self.make(Mn::Mov.key(size.at_least_32(), Form::R), &[a], ty),
                Op::Shl if count == 1 => {
                    return lea(&mut self.s.out, size, Address { base: a, index: a, scale: 1, offset: 0 }, ty);
                }
                Op::Shl => (mn.key(size.at_least_32(), Form::Ri), count),
                Op::RotL if has_bmi => (Mn::Rorx.key(size, Form::Ri), bits as i128 - count),
                Op::RotR if has_bmi => (Mn::Rorx.key(size, Form::Ri), count),
                _ => (mn.key(size, Form::Ri), count),
            };
            let count = self.s.out.int(Type::I64, count);
            return self.make(key, &[a, count], ty);
        }
        if size < Size::D {
            let mask = self.s.out.int(Type::I64, bits as i128 - 1);
            count = self.make(Mn::And.key(Size::D, Form::Ri), &[count, mask], ty);
        }
        // The CPU reads only the count's low bits.
        let keeps_low_bits =
            |&[_, mask]: &[Value; 2]| self.f().unsigned(mask).is_some_and(|mask| !mask & (bits - 1) == 0);
        while let Some(inner) = (self
            .f()
            .made_by(count, Op::ZExt)
            .filter(|&[x]| self.f().ty(x) != Type::I1)
            .map(|[x]| x))
        .or(self.f().made_by(count, Op::And).filter(keeps_low_bits).map(|[x, _]| x))
        {
            count = inner;
        }
        self.make(flagless.filter(|_| has_bmi).unwrap_or(mn).key(size, Form::Rr), &[a, count], ty)
    }

    pub(super) fn divide(&mut self, op: Op, a: Value, b: Value, ty: Type) -> Value {
        let size = Size::of(ty);
        let (mn, high) = match op {
            Op::SDiv | Op::SRem => (Mn::Idiv, self.make(Mn::SignFill.key(size, Form::R), &[a], ty)),
            _ => (Mn::Div, self.s.out.int(ty, 0)),
        };
        let inst = self.s.out.emit(mn.key(size, Form::R).with(&[a, high, b]), &[ty, ty]);
        self.f()[inst].results[usize::from(matches!(op, Op::URem | Op::SRem))]
    }

    pub(super) fn add_with_carry(&mut self, inst: Inst) -> Value {
        let f = self.f();
        let ([a, b, carry_in], sum, carry_out) = (f.args(inst), f[inst].results[0], f[inst].results[1]);
        let (ty, adds) = (f.ty(sum), f[inst].op == Op::AddC);
        let mut operands = if adds { self.commuted(a, b) } else { [a, b] };
        // A word that comes round a loop must not keep its register as the sum, or its successor could not have it.
        let goes_round = f[self.s.block].edges.iter().any(|edge| edge.args.contains(&sum));
        let is_dying = |value| {
            self.s.local_producer(value).is_some() && self.s.has_one_use(value) && self.s.foldable_load(value).is_none()
        };
        if adds && !goes_round && matches!(f.def(operands[0]), Def::Param(_)) && is_dying(operands[1]) {
            operands.reverse();
        }
        let only_compares = !adds && !self.s.is_needed(sum) && f.is_zero(carry_in);
        let data = if f.is_zero(carry_in) {
            let mn = if adds {
                Mn::Add
            } else if only_compares {
                Mn::Cmp
            } else {
                Mn::Sub
            };
            self.binary(mn, Size::of(ty), operands, &[])
        } else {
            let carry = self.carry(carry_in);
            self.binary(if adds { Mn::Adc } else { Mn::Sbb }, Size::of(ty), operands, &[carry])
        };
        let adder = self.s.out.emit(data, &[ty][usize::from(only_compares)..]);
        if self.s.is_needed(carry_out) {
            let flag = self.s.out.flag(adder, CF);
            let bit = flags::save(&mut self.s.out, flag, false);
            self.s.out.f.replace(carry_out, bit);
        }
        if only_compares { sum } else { self.f().result(adder) }
    }

    pub(super) fn multiply_wide(&mut self, inst: Inst) -> Value {
        let f = self.f();
        let ([a, b], high) = (f.args(inst), f[inst].results[1]);
        let (ty, [mut pinned, mut other]) = (f.ty(high), self.commuted(a, b));
        let mn = match f[inst].op {
            Op::SMulW => Mn::ImulWide,
            _ if self.x86.level >= Level::Adx => Mn::Mulx,
            _ => Mn::MulWide,
        };
        // MULX keeps RDX, which suits an operand that lives on. MUL overwrites RAX, which suits one that dies.
        let is_load = self.s.foldable_load(other).is_some();
        let swaps = match mn {
            Mn::Mulx => !is_load && self.claim_to_rdx(other) > self.claim_to_rdx(pinned),
            _ => is_load && !(self.s.has_one_use(pinned) && self.s.home(pinned) == Some(self.s.block)),
        };
        if swaps {
            (pinned, other) = (other, pinned);
        }
        // Measured on Zen 5: a loop whose only load feeds MULX runs faster with that load apart.
        let key = mn.key(Size::of(ty), Form::Rr);
        let is_only_load = |load| {
            let stream = |load| self.f().arg(load, 0);
            let is_alone = self.s.neighbours(Op::Load).all(|other| stream(other) == stream(load));
            self.s.flow.depth(self.s.block) > 0 && self.s.since(load).is_empty() && is_alone
        };
        let data = match mn == Mn::Mulx && self.s.foldable_load(other).is_some_and(is_only_load) {
            true => key.with(&[pinned, other]),
            false => self.with_last_operand(key, &[pinned], other, &[]),
        };
        let product = self.s.out.emit(data, &[ty, ty]);
        let [low, new_high] = [0, 1].map(|index| self.f()[product].results[index]);
        self.s.out.f.replace(high, new_high);
        low
    }

    /// A factor is best kept in RDX if the products beside this one share it, or else if it comes from outside the loop.
    fn claim_to_rdx(&self, factor: Value) -> (usize, bool, bool) {
        let shared =
            self.s.neighbours(Op::UMulW).filter(|&product| self.f().args::<2>(product).contains(&factor)).count();
        let is_outside =
            self.s.home(factor).is_some_and(|home| self.s.flow.depth(home) < self.s.flow.depth(self.s.block));
        (shared, is_outside, !self.s.has_one_use(factor))
    }

    pub(super) fn zero_extend(&mut self, a: Value, ty: Type) -> Value {
        let from = self.f().ty(a);
        // These are always selected as 32-bit instructions, which clear the upper half.
        let clears_upper_half = self.f().producer(a).is_some_and(|inst| {
            use Op::*;
            matches!(
                self.f()[inst].op,
                Add | Mul | And | Or | Xor | Shl | LShr | AShr | RotL | RotR | Load | Select | Clz | Ctz | Popcnt
            )
        });
        match Size::of(from) {
            _ if let Some(constant) = self.f().unsigned(a) => self.s.out.int(ty, constant as i128),
            Size::Q => a,
            Size::D if clears_upper_half => a,
            Size::D => self.make(Mn::Mov.key(Size::D, Form::R), &[a], ty),
            size => self.unary(Mn::Movzx.key(size, Form::R), a, ty),
        }
    }

    pub(super) fn sign_extend(&mut self, a: Value, ty: Type) -> Value {
        match self.f().ty(a) {
            _ if let Some(constant) = self.f().signed(a) => self.s.out.int(ty, constant),
            Type::I1 if self.is_carry(a) => self.borrow_mask(a, ty),
            Type::I1 => {
                let bit = self.zero_extend(a, Type::I64);
                self.make(Mn::Neg.key(Size::Q, Form::R), &[bit], ty)
            }
            Type::I64 => a,
            from => self.unary(Mn::Movsx.key(Size::of(from), Form::R), a, ty),
        }
    }
}
