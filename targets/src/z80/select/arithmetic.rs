//! Sums, products and quotients.

use flagmir_mir::{Def, Emit, Inst, Op, Type, Value};

use super::Selector;
use crate::z80::abi::is_word;
use crate::z80::meaning::{instruction, save};
use crate::z80::registers::CF;
use crate::z80::table::Key;

/// The furthest that single steps beat an addition.
const LONGEST_STEP: i16 = 4;

/// The instruction that adds or subtracts.
fn adder(subtracts: bool, is_word: bool, takes_carry: bool) -> Key {
    use Key::*;
    [[[Add, Adc], [AddWord, AdcWord]], [[Sub, Sbc], [SubWord, SbcWord]]][usize::from(subtracts)][usize::from(is_word)]
        [usize::from(takes_carry)]
}

/// A factor's digits in base two, highest first. With `signed` they may be -1, and no two that are not zero touch.
fn digits(mut factor: u32, signed: bool) -> Vec<i32> {
    let mut digits = Vec::new();
    while factor != 0 {
        let digit = if signed && factor & 3 == 3 && factor > 3 { -1 } else { factor as i32 & 1 };
        factor = factor.wrapping_add_signed(-digit) >> 1;
        digits.insert(0, digit);
    }
    digits
}

impl Selector<'_, '_> {
    /// Emits an instruction with one result and a carry out.
    pub(super) fn with_carry(&mut self, key: Key, args: &[Value]) -> (Value, Value) {
        let ty = if key.facts().results[0].is_word { Type::I16 } else { Type::I8 };
        self.pair_of(key, args, [ty, Type::Flag(CF)])
    }

    pub(super) fn pair_of(&mut self, key: Key, args: &[Value], types: [Type; 2]) -> (Value, Value) {
        let inst = self.s.out.emit(instruction(key, args), &types);
        (self.f()[inst].results[0], self.f()[inst].results[1])
    }

    /// The bit that the value is the extension of.
    fn extended_bit(&self, value: Value, op: Op) -> Option<Value> {
        self.s.local(value, op).map(|[bit]| bit).filter(|&bit| self.f().ty(bit) == Type::I1)
    }

    /// `a ± bit`, with the sum or difference that made `a` if there is one.
    fn with_bit(&mut self, subtracts: bool, a: Value, bit: Value, ty: Type) -> Value {
        let zero = if is_word(ty) { self.word(0) } else { self.byte(0) };
        let has_bit = |&[a, b]: &[Value; 2]| [a, b].iter().any(|&x| self.extended_bit(x, Op::ZExt).is_some());
        let inner = self.sole(a, if subtracts { Op::Sub } else { Op::Add }).filter(|pair| !has_bit(pair));
        let [a, b] = inner.unwrap_or([a, zero]).map(|value| self.trimmed(value));
        let carry = self.in_carry(bit);
        self.make(adder(subtracts, is_word(ty), true), &[a, b, carry])
    }

    pub(super) fn add(&mut self, mut a: Value, mut b: Value, ty: Type) -> Value {
        if self.constant(a).is_some() || self.extended_bit(a, Op::ZExt).is_some() && self.constant(b).is_none() {
            (a, b) = (b, a);
        }
        if let Some(constant) = self.constant(b) {
            return self.add_constant(a, constant as i16, ty);
        }
        if self.known(a).possible & self.known(b).possible == 0 {
            return self.bytewise(Op::Or, a, b);
        }
        for (op, subtracts) in [(Op::ZExt, false), (Op::SExt, true)] {
            if let Some(bit) = self.extended_bit(b, op) {
                return self.with_bit(subtracts, a, bit, ty);
            }
        }
        if let Some(sum) = self.multiply_and_add(a, b).filter(|_| is_word(ty)) {
            return sum;
        }
        let operands = [a, b].map(|value| self.trimmed(value));
        self.make(adder(false, is_word(ty), false), &operands)
    }

    fn add_constant(&mut self, a: Value, constant: i16, ty: Type) -> Value {
        match (is_word(ty), constant as i8) {
            _ if constant == 0 => a,
            (true, _) if self.is_static(a) => self.static_address(a, constant.into()),
            (true, _) => {
                let distance = self.word(constant.into());
                self.make(
                    if constant.unsigned_abs() <= LONGEST_STEP as u16 { Key::Step } else { Key::AddWord },
                    &[a, distance],
                )
            }
            (false, 1) => self.make(Key::Inc, &[a]),
            (false, -1) => self.make(Key::Dec, &[a]),
            (false, constant) => {
                let constant = self.byte(constant as u8);
                self.make(Key::Add, &[a, constant])
            }
        }
    }

    pub(super) fn subtract(&mut self, a: Value, b: Value, ty: Type) -> Value {
        if let Some(constant) = self.constant(b) {
            return self.add_constant(a, (constant as i16).wrapping_neg(), ty);
        }
        if self.known(b).max == 0 {
            return a;
        }
        if let Some(bit) = self.extended_bit(b, Op::ZExt) {
            return self.with_bit(true, a, bit, ty);
        }
        let operands = [a, b].map(|value| self.trimmed(value));
        self.make(adder(true, is_word(ty), false), &operands)
    }

    pub(super) fn add_with_carry(&mut self, inst: Inst) -> Value {
        let ([a, b, bit], carry_out) = (self.f().args(inst), self.f()[inst].results[1]);
        let key = adder(self.f()[inst].op == Op::SubB, self.is_word(a), !self.f().is_zero(bit));
        let mut args = vec![self.trimmed(a), self.trimmed(b)];
        args.extend((!self.f().is_zero(bit)).then(|| self.in_carry(bit)));
        if !self.s.is_needed(carry_out) {
            return self.make(key, &args);
        }
        let (sum, flag) = self.with_carry(key, &args);
        let saved = save(&mut self.s.out, flag, false);
        self.s.out.f.replace(carry_out, saved);
        sum
    }

    /// A sum of words that has a product of bytes and a byte among its terms: that byte is added for nothing.
    fn multiply_and_add(&mut self, a: Value, b: Value) -> Option<Value> {
        let terms = [a, b].map(|term| self.sole::<2>(term, Op::Add).map_or(vec![term], Vec::from));
        let mut terms = terms.concat();
        let is_plain_byte = |&factor: &Value| self.fits_a_byte(factor) && self.constant(factor).is_none();
        let factors = |term| self.sole::<2>(term, Op::Mul).filter(|factors| factors.iter().all(is_plain_byte));
        let at = terms.iter().position(|&term| self.is_word(term) && !self.f().is_small && factors(term).is_some())?;
        let [x, y] = factors(terms.remove(at))?;
        // A byte that comes round a loop is most likely the high byte of the last such sum, and already in place.
        let source = |term| self.f().made_by(term, Op::ZExt).map_or(term, |[narrow]| narrow);
        let bytes = (0..terms.len()).filter(|&at| self.fits_a_byte(terms[at]));
        let at = bytes.max_by_key(|&at| matches!(self.f().def(source(terms[at])), Def::Param(_)))?;
        let operands = [x, y, terms.remove(at)].map(|value| self.half(value, 0));
        let (low, high) = self.multiply_bytes(operands);
        let product = self.join(&[low, high]);
        Some(terms.into_iter().fold(product, |sum, term| {
            let term = self.trimmed(term);
            self.make(Key::AddWord, &[sum, term])
        }))
    }

    /// The low and the high byte of `x × y + addend`.
    pub(super) fn multiply_bytes(&mut self, operands: [Value; 3]) -> (Value, Value) {
        self.pair_of(if self.is_steady() { Key::SteadyMulAdd } else { Key::MulAdd }, &operands, [Type::I8; 2])
    }

    pub(super) fn multiply(&mut self, mut a: Value, mut b: Value, ty: Type) -> Value {
        if self.constant(a).is_some() || self.constant(b).is_none() && !self.fits_a_byte(b) {
            (a, b) = (b, a);
        }
        if let Some(product) = self.constant(b).and_then(|factor| self.multiply_by_constant(a, factor, ty)) {
            return product;
        }
        if self.is_steady() {
            let bytes = self.product_by_bytes(a, b, 1 + usize::from(is_word(ty)));
            return self.join(&bytes);
        }
        let ([low_a, low_b], zero) = ([a, b].map(|value| self.half(value, 0)), self.byte(0));
        match (is_word(ty), self.f().is_small) {
            (false, false) => self.make(Key::MulByte, &[low_a, low_b]),
            (false, true) => {
                let operands = [low_a, low_b].map(|low| self.join(&[low, zero]));
                let product = self.make(Key::MulWord, &operands);
                self.half(product, 0)
            }
            (true, false) if self.fits_a_byte(a) && self.fits_a_byte(b) => {
                let (low, high) = self.multiply_bytes([low_a, low_b, zero]);
                self.join(&[low, high])
            }
            (true, false) if self.fits_a_byte(b) => self.make(Key::MulWordByte, &[low_b, a]),
            (true, _) => self.make(Key::MulWord, &[a, b]),
        }
    }

    /// Doubles and adds, unless the code is to be small and that takes more bytes than a call.
    fn multiply_by_constant(&mut self, a: Value, factor: u16, ty: Type) -> Option<Value> {
        const MOST_SMALL_STEPS: usize = 12;
        if factor == 0 {
            return Some(self.s.out.int(ty, 0));
        }
        if is_word(ty) && factor as u8 == 0 {
            let (low, zero) = (self.half(a, 0), self.byte(0));
            let high = self.multiply_by_constant(low, factor >> 8, Type::I8)?;
            return Some(self.join(&[zero, high]));
        }
        let steps = |digits: &Vec<i32>| digits.iter().map(|&digit| [3, 1, 2][(digit + 1) as usize]).sum::<usize>();
        let digits = [false, true].map(|signed| digits(factor.into(), signed)).into_iter().min_by_key(steps)?;
        if self.f().is_small && steps(&digits) > MOST_SMALL_STEPS {
            return None;
        }
        let a = self.trimmed(a);
        Some(digits[1..].iter().fold(a, |total, &digit| {
            let doubled = self.make(adder(false, is_word(ty), false), &[total, total]);
            if digit == 0 { doubled } else { self.make(adder(digit < 0, is_word(ty), false), &[doubled, a]) }
        }))
    }

    pub(super) fn multiply_wide(&mut self, inst: Inst) -> Value {
        let ([a, b], high_result) = (self.f().args(inst), self.f()[inst].results[1]);
        let (low, high) = if self.is_steady() {
            let bytes = self.product_by_bytes(a, b, 4);
            (self.join(&bytes[..2]), self.join(&bytes[2..]))
        } else {
            self.pair_of(Key::MulWide, &[a, b], [Type::I16; 2])
        };
        self.s.out.f.replace(high_result, high);
        low
    }

    pub(super) fn divide(&mut self, op: Op, a: Value, b: Value, ty: Type) -> Value {
        let pick = |(quotient, remainder)| if op == Op::UDiv { quotient } else { remainder };
        if self.is_steady() {
            let words = [a, b].map(|value| if is_word(ty) { value } else { self.extend(value, Type::I16, false) });
            let result = pick(self.pair_of(Key::SteadyDiv, &words, [Type::I16; 2]));
            return if is_word(ty) { result } else { self.half(result, 0) };
        }
        if !self.fits_a_byte(a) || !self.fits_a_byte(b) {
            return pick(self.pair_of(Key::DivWord, &[a, b], [Type::I16; 2]));
        }
        let (operands, zero) = ([a, b].map(|value| self.half(value, 0)), self.byte(0));
        let result = pick(self.pair_of(Key::DivByte, &operands, [Type::I8; 2]));
        self.join(&[result, zero][..=usize::from(is_word(ty))])
    }
}
