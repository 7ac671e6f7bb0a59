//! Integer arithmetic. Every `i32` here is made by a 32-bit instruction, but for the results of extensions by sign.

use flagmir_mir::{Emit, Inst, Op, Type, Value};

use super::Selector;
use crate::aarch64::table::{Form, Mn, Size};
use crate::lowering::Write;

/// How many ones a mask of low bits has.
fn low_ones(mask: u128) -> Option<i64> {
    (mask != 0 && mask & (mask + 1) == 0).then(|| mask.count_ones().into())
}

impl Selector<'_, '_> {
    /// The factors of a product that needs its multiplication, and serves just this use.
    fn product(&self, value: Value) -> Option<[Value; 2]> {
        self.folded(value, Op::Mul).filter(|&[a, b]| self.shift_and_add(b).is_none() && self.widening(a, b).is_none())
    }

    pub(super) fn add(&mut self, a: Value, b: Value, ty: Type) -> Value {
        let size = Size::of(ty);
        for (rest, other) in [(a, b), (b, a)] {
            if let Some(sum) = self.add_bit(rest, other, ty) {
                return sum;
            }
            if let Some([x, y]) = self.product(other).filter(|_| self.constant(rest).is_none()) {
                return self.make(Mn::Madd.key(size, Form::Rr), &[x, y, rest], ty);
            }
        }
        let data = self.commuting(Mn::Add, size, [a, b]);
        self.s.out.make(data, ty)
    }

    pub(super) fn subtract(&mut self, a: Value, b: Value, ty: Type) -> Value {
        if let Some(difference) = self.subtract_bit(a, b, ty) {
            return difference;
        }
        let data = match self.product(b) {
            Some([x, y]) => Mn::Msub.key(Size::of(ty), Form::Rr).with(&[x, y, a]),
            None => self.binary(Mn::Sub, Size::of(ty), [a, b]),
        };
        self.s.out.make(data, ty)
    }

    /// The shift for which `x + (x << shift)` multiplies by this constant.
    fn shift_and_add(&self, factor: Value) -> Option<i64> {
        self.constant(factor).filter(|&factor| factor > 2 && (factor - 1).count_ones() == 1).map(|f| f.ilog2().into())
    }

    /// The multiplication of two 32-bit values that gives this 64-bit product.
    fn widening(&self, a: Value, b: Value) -> Option<(Mn, [Value; 2])> {
        let (form, a) = self.extended(a)?;
        let fits =
            |constant: i64| if form == Form::Uxtw { constant >> 32 == 0 } else { constant as i32 as i64 == constant };
        let b = match self.constant(b) {
            Some(constant) => fits(constant).then_some(b)?,
            None => self.extended(b).filter(|&(other, _)| other == form)?.1,
        };
        Some((if form == Form::Uxtw { Mn::Umull } else { Mn::Smull }, [a, b]))
    }

    pub(super) fn multiply(&mut self, a: Value, b: Value, ty: Type) -> Value {
        if let Some(shift) = self.shift_and_add(b) {
            let shift = self.number(shift);
            return self.make(Mn::Add.key(Size::of(ty), Form::Lsl), &[a, a, shift], ty);
        }
        match self.widening(a, b) {
            Some((mn, factors)) => self.make(mn.key(Size::W, Form::Rr), &factors, ty),
            None => self.make(Mn::Mul.key(Size::of(ty), Form::Rr), &[a, b], ty),
        }
    }

    pub(super) fn multiply_wide(&mut self, inst: Inst) -> Value {
        let f = self.f();
        let (factors, low, high) = (f.args::<2>(inst), f[inst].results[0], f[inst].results[1]);
        let mn = if f[inst].op == Op::UMulW { Mn::Umulh } else { Mn::Smulh };
        let [low, new_high] = [(low, Mn::Mul), (high, mn)].map(|(half, mn)| {
            if self.s.is_needed(half) { self.make(mn.key(Size::X, Form::Rr), &factors, Type::I64) } else { half }
        });
        self.s.out.f.replace(high, new_high);
        low
    }

    pub(super) fn logic(&mut self, op: Op, a: Value, b: Value, ty: Type) -> Value {
        let size = Size::of(ty);
        let (mn, complementing) = match op {
            Op::And => (Mn::And, Mn::Bic),
            Op::Or => (Mn::Orr, Mn::Orn),
            _ => (Mn::Eor, Mn::Eon),
        };
        if op == Op::And
            && let Some(width) = self.f().unsigned(b).and_then(low_ones)
            && let Some((whole, low)) = self.constant_shift(a, Op::LShr)
        {
            return self.with_constants(Mn::Ubfx, size, &[whole], &[low, width.min(i64::from(size.bits()) - low)], ty);
        }
        for (x, y) in [(a, b), (b, a)].into_iter().filter(|_| op == Op::Or && self.s.has_one_use(a)) {
            if let Some(((high, up), (low, down))) =
                self.constant_shift(x, Op::Shl).zip(self.constant_shift(y, Op::LShr))
                && up + down == i64::from(size.bits())
            {
                return self.with_constants(Mn::Extr, size, &[high, low], &[down], ty);
            }
        }
        // The complement of a bit has ones above it, which only `bic` leaves out.
        let complement = |value| self.with_constant(value, Op::Xor, -1).filter(|_| ty != Type::I1 || op == Op::And);
        let data = match (complement(a), complement(b)) {
            _ if op == Op::Xor && self.constant(b) == Some(-1) => {
                let zero = self.number(0);
                self.binary(Mn::Orn, size, [zero, a])
            }
            (_, Some(b)) => self.binary(complementing, size, [a, b]),
            (Some(a), _) if self.constant(b).is_none() => self.binary(complementing, size, [b, a]),
            _ => self.commuting(mn, size, [a, b]),
        };
        self.s.out.make(data, ty)
    }

    pub(super) fn shift(&mut self, op: Op, a: Value, mut count: Value, ty: Type) -> Value {
        let (size, bits) = (Size::of(ty), u128::from(ty.bits(64)));
        let mn = match op {
            Op::Shl => Mn::Lsl,
            Op::LShr => Mn::Lsr,
            Op::AShr => Mn::Asr,
            _ => Mn::Ror,
        };
        if let Some(count) = self.f().unsigned(count).map(|count| (count % bits) as i64) {
            return match self.bit_field(op, a, count, bits as i64) {
                Some((mn, whole, low, width)) => self.with_constants(mn, size, &[whole], &[low, width], ty),
                None => self.with_constants(mn, size, &[a], &[count], ty),
            };
        }
        if bits < 32 {
            count = self.with_constants(Mn::And, size, &[count], &[bits as i64 - 1], ty);
        }
        // The CPU reads only the count's low bits.
        let keeps_low_bits =
            |&[_, mask]: &[Value; 2]| self.f().unsigned(mask).is_some_and(|mask| !mask & (bits - 1) == 0);
        while let Some(inner) = (self.f().made_by(count, Op::ZExt).map(|[narrow]| narrow)).or(self
            .f()
            .made_by(count, Op::And)
            .filter(keeps_low_bits)
            .map(|[whole, _]| whole))
        {
            count = inner;
        }
        self.make(mn.key(size, Form::Rr), &[a, count], ty)
    }

    /// The move of a bit field that does a shift and the extension or shift before it: its operand, position and width.
    fn bit_field(&self, op: Op, a: Value, count: i64, bits: i64) -> Option<(Mn, Value, i64, i64)> {
        let extensions = [(Op::ZExt, Op::LShr, [Mn::Ubfiz, Mn::Ubfx]), (Op::SExt, Op::AShr, [Mn::Sbfiz, Mn::Sbfx])];
        extensions.into_iter().find_map(|(extension, right_shift, [up, down])| {
            if let Some([narrow]) = self.folded(a, extension).filter(|&[narrow]| self.f().ty(narrow) != Type::I1) {
                let width = i64::from(self.f().ty(narrow).bits(64));
                return match op {
                    Op::Shl => Some((up, narrow, count, width.min(bits - count))),
                    _ => (op == right_shift && count < width).then_some((down, narrow, count, width - count)),
                };
            }
            let (whole, raised) = self.constant_shift(a, Op::Shl).filter(|_| op == right_shift)?;
            (raised <= count).then_some((down, whole, count - raised, bits - count))
        })
    }

    /// Counts each byte's ones in a vector register, and sums them.
    pub(super) fn count_ones(&mut self, a: Value, ty: Type) -> Value {
        let bytes =
            self.make(Mn::FromBits.key(if ty == Type::I64 { Size::D } else { Size::S }, Form::R), &[a], Type::F64);
        let counts = self.make(Mn::Cnt.key(Size::D, Form::R), &[bytes], Type::F64);
        let sum = self.make(Mn::Addv.key(Size::D, Form::R), &[counts], Type::F64);
        self.make(Mn::ToBits.key(Size::S, Form::R), &[sum], ty)
    }

    /// Whether the bits of the value's register above its width are sure to be zeros.
    pub(super) fn is_zero_extended(&self, value: Value) -> bool {
        use Op::*;
        match (self.f().ty(value), self.f().producer(value).map(|inst| self.f()[inst].op)) {
            (Type::I1 | Type::I64 | Type::Ptr, _) | (_, Some(Load | ZExt)) => true,
            (Type::I32, Some(op)) => {
                matches!(op, Add | Sub | Mul | UDiv | SDiv | And | Or | Xor | Shl | LShr | AShr | RotR)
                    || matches!(op, Select | Clz | Ctz | Popcnt | Bswap)
            }
            _ => false,
        }
    }

    pub(super) fn zero_extend(&mut self, a: Value, ty: Type) -> Value {
        match Size::stored(self.f().ty(a)) {
            _ if let Some(constant) = self.f().unsigned(a) => self.s.out.int(ty, constant as i128),
            _ if self.is_zero_extended(a) => a,
            Size::W => self.make(Mn::Mov.key(Size::W, Form::R), &[a], ty),
            from => self.with_constants(Mn::And, Size::W, &[a], &[(1 << from.bits()) - 1], ty),
        }
    }

    pub(super) fn sign_extend(&mut self, a: Value, ty: Type) -> Value {
        match self.f().ty(a) {
            _ if let Some(constant) = self.f().signed(a) => self.s.out.int(ty, constant),
            Type::I1 => self.mask(a, ty),
            _ if let Some(load) = self.s.foldable_load(a) => self.load_as(Mn::Ldrs, load, ty),
            from => self.make(Mn::Sxt.key(Size::stored(from), Form::R), &[a], ty),
        }
    }
}
