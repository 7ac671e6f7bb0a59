//! Sums, products, comparisons and counts of bits.

use flagmir_mir::{Emit, IntCond, Op, Type, Value, Values};
use smallvec::smallvec;

use super::{Splitter, bits_of, fold};

impl Splitter<'_> {
    /// An operation with two results on words, or less if operands are zero.
    pub(super) fn word_pair(&mut self, op: Op, args: &[Value], types: [Type; 2]) -> (Value, Value) {
        let (f, a, b, last) = (&*self.out.f, args[0], args[1], args[args.len() - 1]);
        if let Some(results) = fold::constants(f, op, args, types[0]) {
            return (self.int(types[0], results[0]), self.int(types[1], results[1]));
        }
        let is_one = |value| f.unsigned(value) == Some(1);
        let first = match op {
            Op::AddC if f.is_zero(a) && f.is_zero(b) => self.resize(last, types[0], false),
            Op::AddC if f.is_zero(last) && f.is_zero(a) => b,
            Op::AddC | Op::SubB if f.is_zero(last) && f.is_zero(b) => a,
            Op::SubB if a == b => {
                let borrow = self.resize(last, types[0], false);
                return (self.neg(borrow), last);
            }
            Op::UMulW if is_one(a) || is_one(b) => self.mul(a, b),
            Op::UMulW if fold::unsigned_bits(f, a) + fold::unsigned_bits(f, b) <= bits_of(types[0]) => self.mul(a, b),
            _ => return self.out.op_pair(op, args, types),
        };
        (first, self.int(types[1], 0))
    }

    /// A chain of `addc` or `subb`, and its carry out.
    fn chain(&mut self, op: Op, a: &[Value], b: &[Value], mut carry: Value) -> (Values, Value) {
        let mut words = Values::with_capacity(a.len() + 1);
        for (&a, &b) in a.iter().zip(b) {
            let (word, out) = self.word_pair(op, &[a, b, carry], [self.out.f.ty(a), Type::I1]);
            words.push(word);
            carry = out;
        }
        (words, carry)
    }

    /// `add` or `sub` of equally many words, with no carry out.
    fn wrapping_chain(&mut self, op: Op, a: &[Value], b: &[Value], carry: Value) -> Values {
        let (top, ty) = (a.len() - 1, self.ty(a[0]));
        let (mut words, carry) = self.chain(if op == Op::Add { Op::AddC } else { Op::SubB }, &a[..top], b, carry);
        let (partial, carry) = (self.op(op, &[a[top], b[top]], ty), self.zext(carry, ty));
        words.push(self.op(op, &[partial, carry], ty));
        words
    }

    pub(super) fn sum(&mut self, op: Op, a: Value, b: Value) -> Value {
        let (ty, no_carry) = (self.ty(a), self.bool(false));
        let signed_bits = self.signed_bits(a).max(self.signed_bits(b)) + 1;
        let (a, b) = (self.words(a), self.words(b));
        let words = self.wrapping_chain(op, &a, &b, no_carry);
        let sum = self.wrap(ty, words, false);
        self.with_signed_bits(sum, signed_bits)
    }

    pub(super) fn sum_with_carry(&mut self, op: Op, a: Value, b: Value, carry: Value) -> (Value, Value) {
        let (ty, a, b) = (self.ty(a), self.words(a), self.words(b));
        let (words, carry) = match self.widths.padding(ty) {
            padding @ 1.. if op == Op::AddC => {
                let words = self.wrapping_chain(Op::Add, &a, &b, carry);
                let beyond = self.op_imm(Op::LShr, words[a.len() - 1], self.width(a[0]) - padding);
                (words, self.trunc(beyond, Type::I1))
            }
            _ => self.chain(op, &a, &b, carry),
        };
        (self.wrap(ty, words, false), carry)
    }

    pub(super) fn product(&mut self, a: Value, b: Value) -> Value {
        let ty = self.ty(a);
        let (word, count) = self.widths.shape(ty);
        let lengths = [a, b].map(|value| self.words_for(value, false));
        let is_signed_pair = lengths != [1, 1] && self.words_for(a, true) == 1 && self.words_for(b, true) == 1;
        let (mut a, mut b) = (self.words(a), self.words(b));
        if is_signed_pair {
            let (low, high) = self.smulw(a[0], b[0]);
            return self.wrap(ty, smallvec![low, high], true);
        }
        a.truncate(lengths[0]);
        b.truncate(lengths[1]);
        if a.len() < b.len() {
            std::mem::swap(&mut a, &mut b);
        }
        // A row at a time: one chain joins the halves of its products, and another adds it to the total.
        let (zero, no_carry) = (self.int(word, 0), self.bool(false));
        let mut total: Values = smallvec![zero; count];
        for (row, &factor) in b.iter().enumerate() {
            let length = (a.len() + 1).min(count - row);
            let (mut lows, mut highs): (Values, Values) = (smallvec![zero; length], smallvec![zero; length]);
            for (at, &a) in a.iter().enumerate().take(length) {
                match at + 1 < length {
                    true => (lows[at], highs[at + 1]) = self.umulw(a, factor),
                    false => lows[at] = self.mul(a, factor),
                }
            }
            let products = self.wrapping_chain(Op::Add, &lows, &highs, no_carry);
            let sums = self.wrapping_chain(Op::Add, &total[row..row + length], &products, no_carry);
            total[row..row + length].copy_from_slice(&sums);
        }
        self.wrap(ty, total, false)
    }

    pub(super) fn double_product(&mut self, a: Value, b: Value, signed: bool) -> (Value, Value) {
        let (ty, width) = (self.ty(a), self.width(a));
        let [a, b] = [a, b].map(|value| self.resize(value, Type::Int(2 * width), signed));
        let product = self.mul(a, b);
        let high = self.op_imm(Op::LShr, product, width);
        (self.trunc(product, ty), self.trunc(high, ty))
    }

    pub(super) fn compare(&mut self, cond: IntCond, a: Value, b: Value) -> Value {
        let is_equality = matches!(cond, IntCond::Eq | IntCond::Ne);
        let needed = |this: &mut Self, signed| this.words_for(a, signed).max(this.words_for(b, signed));
        // Extension keeps order: sign extension both kinds, and zero extension the unsigned kind, which is also the
        // signed kind if it leaves the sign clear.
        let is_natural = self.unsigned_bits(a).max(self.unsigned_bits(b)) < self.width(a);
        let cond = if is_natural { cond.unsigned() } else { cond };
        let count = needed(self, true).min(if cond.is_signed() { usize::MAX } else { needed(self, false) });
        let tests_sign = match self.out.f.signed(b) {
            Some(0) => matches!(cond, IntCond::Slt | IntCond::Sge),
            Some(-1) => matches!(cond, IntCond::Sgt | IntCond::Sle),
            _ => false,
        };
        let [mut a, mut b] = [a, b].map(|value| self.extended_words(value, cond.is_signed()));
        let top = count - 1;
        if top == 0 || tests_sign {
            return self.icmp(cond, a[top], b[top]);
        }
        if is_equality {
            let mut differences = self.int_like(a[0], 0);
            for at in 0..count {
                let difference = self.xor(a[at], b[at]);
                differences = self.or(differences, difference);
            }
            return self.icmp_imm(cond, differences, 0);
        }
        if cond.is_signed() {
            let sign = 1i128 << (self.width(a[top]) - 1);
            [a[top], b[top]] = [a[top], b[top]].map(|word| self.op_imm(Op::Xor, word, sign));
        }
        if matches!(cond.unsigned(), IntCond::Ugt | IntCond::Ule) {
            std::mem::swap(&mut a, &mut b);
        }
        let no_borrow = self.bool(false);
        let is_less = self.chain(Op::SubB, &a[..count], &b, no_borrow).1;
        if matches!(cond.unsigned(), IntCond::Ult | IntCond::Ugt) { is_less } else { self.not(is_less) }
    }

    pub(super) fn count_bits(&mut self, op: Op, value: Value) -> Value {
        let (ty, mut words) = (self.ty(value), self.words(value));
        let (word, padding, top) = (self.ty(words[0]), self.widths.padding(ty), words.len() - 1);
        let counter = if word == Type::I8 && bits_of(ty) + padding > 255 { Type::I16 } else { word };
        if op == Op::Ctz {
            if padding > 0 {
                words[top] = self.op_imm(Op::Or, words[top], 1i128 << (bits_of(word) - padding));
            }
            words.reverse();
        }
        // From the far end: a word's zeros continue into what lies beyond only if it has nothing else.
        let mut total = self.int(counter, 0);
        for (index, &value) in words.iter().enumerate() {
            let count = self.op(op, &[value], word);
            let count = self.resize(count, counter, false);
            if op != Op::Popcnt && index > 0 {
                let (is_zero, zero) = (self.icmp_imm(IntCond::Eq, value, 0), self.int(counter, 0));
                total = self.select(is_zero, total, zero);
            }
            total = self.add(total, count);
        }
        if op == Op::Clz {
            total = self.op_imm(Op::Sub, total, padding);
        }
        self.resize(total, ty, false)
    }
}
