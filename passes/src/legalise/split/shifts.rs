//! Shifts, rotations and byte swaps.

use flagmir_mir::{Emit, IntCond, Op, Type, Value, Values};

use super::{Splitter, bits_of, fold};

impl Splitter<'_> {
    pub(super) fn shift(&mut self, op: Op, value: Value, count: Value) -> Value {
        let (amount, width) = (self.modulo_width(count), self.width(value));
        let (forth, back) = match op {
            Op::RotL => (Op::Shl, Op::LShr),
            Op::RotR => (Op::LShr, Op::Shl),
            _ => return self.shift_by(op, value, amount),
        };
        let last = self.int_like(amount, width - 1);
        let rest = self.sub(last, amount);
        // The bits that come round move by `width - amount`, which may be too far for one shift.
        let round = match self.out.f.unsigned(rest) {
            Some(rest) => self.shift_by_constant(back, value, rest as u16 + 1),
            None => {
                let nudged = self.shift_by_constant(back, value, 1);
                self.shift_by(back, nudged, rest)
            }
        };
        let kept = self.shift_by(forth, value, amount);
        self.or(kept, round)
    }

    /// A count modulo its own width, in a legal type.
    fn modulo_width(&mut self, count: Value) -> Value {
        let (ty, width) = (self.ty(count), self.width(count));
        let word = self.widths.shape(ty).0;
        let amount_type = if word == Type::I8 && width > 256 { Type::I16 } else { word };
        if let Some(constant) = self.out.f.unsigned(count) {
            return self.int(amount_type, (constant % u128::from(width)) as i128);
        }
        if width.is_power_of_two() || u32::from(self.unsigned_bits(count)) <= width.ilog2() {
            let low = self.resize(count, amount_type, false);
            return self.op_imm(Op::And, low, width.next_power_of_two() - 1);
        }
        // Horner's rule over the words, in a type that holds the square of the width.
        let room = Type::Int((2 * (width.ilog2() as u16 + 1)).next_power_of_two().max(bits_of(word)));
        let radix = ((1u128 << bits_of(word)) % u128::from(width)) as i128;
        let mut remainder = self.int(room, 0);
        for &digit in self.words(count).iter().rev() {
            let (digit, scaled) = (self.resize(digit, room, false), self.op_imm(Op::Mul, remainder, radix));
            remainder = self.reduce(digit, width);
            if self.unsigned_bits(scaled) > 0 {
                let sum = self.add(scaled, remainder);
                remainder = self.reduce(sum, width);
            }
        }
        self.resize(remainder, amount_type, false)
    }

    /// `value % modulus` without a division, whose time might depend on the value.
    fn reduce(&mut self, value: Value, modulus: u16) -> Value {
        let reciprocal = self.int_like(value, (1i128 << self.width(value)) / i128::from(modulus));
        // The quotient, or one less.
        let quotient = self.umulw(value, reciprocal).1;
        let multiple = self.op_imm(Op::Mul, quotient, modulus);
        let remainder = self.sub(value, multiple);
        let (is_reduced, less) =
            (self.icmp_imm(IntCond::Ult, remainder, modulus), self.op_imm(Op::Sub, remainder, modulus));
        self.select(is_reduced, remainder, less)
    }

    /// The words in the order in which bits move through them, and the word that is shifted in.
    fn words_to_shift(&mut self, op: Op, value: Value) -> (Values, Value) {
        let mut words = self.extended_words(value, op == Op::AShr);
        if op != Op::Shl {
            words.reverse();
        }
        let fill = if op == Op::AShr { self.sign_word(words[0]) } else { self.int_like(words[0], 0) };
        (words, fill)
    }

    fn shifted(&mut self, op: Op, ty: Type, mut words: Values) -> Value {
        if op != Op::Shl {
            words.reverse();
        }
        if op == Op::LShr { self.join(ty, &words) } else { self.wrap(ty, words, false) }
    }

    /// Moves bits by less than a word. `spill` gives the bits that a word passes on.
    fn shift_within_words(
        &mut self,
        op: Op,
        words: &mut [Value],
        count: Value,
        spill: impl Fn(&mut Self, Op, Value) -> Value,
    ) {
        let (forth, back) = if op == Op::Shl { (Op::Shl, Op::LShr) } else { (Op::LShr, Op::Shl) };
        let ty = self.ty(count);
        for at in (1..words.len()).rev() {
            let (own, passed) = (self.op(forth, &[words[at], count], ty), spill(self, back, words[at - 1]));
            words[at] = self.or(own, passed);
        }
        if let Some(first) = words.first_mut() {
            *first = self.op(op, &[*first, count], ty);
        }
    }

    /// `count` may be the whole width.
    fn shift_by_constant(&mut self, op: Op, value: Value, count: u16) -> Value {
        let (ty, (mut words, fill)) = (self.ty(value), self.words_to_shift(op, value));
        let word_bits = self.width(fill);
        let (whole, part) = (usize::from(count / word_bits), count % word_bits);
        words.truncate(words.len() - whole);
        if part > 0 {
            let amount = self.int_like(fill, part);
            self.shift_within_words(op, &mut words, amount, |this, back, word| {
                this.op_imm(back, word, word_bits - part)
            });
        }
        words.insert_many(0, std::iter::repeat_n(fill, whole));
        let (result, signed_bits) = (self.shifted(op, ty, words), self.signed_bits(value));
        if op == Op::AShr { self.with_signed_bits(result, signed_bits.saturating_sub(count).max(1)) } else { result }
    }

    /// Shifts by an amount of a legal type. One that is not below the width gives some value.
    pub(super) fn shift_by(&mut self, op: Op, value: Value, amount: Value) -> Value {
        if let Some(count) = self.out.f.unsigned(amount) {
            return self.shift_by_constant(op, value, count.min(self.width(value).into()) as u16);
        }
        let (ty, (mut words, fill)) = (self.ty(value), self.words_to_shift(op, value));
        let word = self.ty(fill);
        let count = self.resize(amount, word, false);
        // Shifts of words take their counts modulo the width, so this is the width less one, less the count.
        let complement = self.not(count);
        self.shift_within_words(op, &mut words, count, |this, back, value| {
            let nudged = this.op_imm(back, value, 1);
            this.op(back, &[nudged, complement], word)
        });
        // Each higher bit of the amount moves whole words, or does not.
        let first_bit = bits_of(word).ilog2() as u16;
        for bit in first_bit..fold::unsigned_bits(self.out.f, amount) {
            let distance = 1 << (bit - first_bit);
            if distance >= words.len() {
                break;
            }
            let isolated = self.op_imm(Op::And, amount, 1i128 << bit);
            let moves = self.icmp_imm(IntCond::Ne, isolated, 0);
            for at in (0..words.len()).rev() {
                words[at] = self.select(moves, at.checked_sub(distance).map_or(fill, |from| words[from]), words[at]);
            }
        }
        self.shifted(op, ty, words)
    }

    pub(super) fn swap_bytes(&mut self, value: Value) -> Value {
        let ty = self.ty(value);
        let words: Values = self.words(value).into_iter().rev().map(|word| self.bswap(word)).collect();
        let padding = self.widths.padding(ty);
        let padded = self.join(Type::Int(bits_of(ty) + padding), &words);
        let lowered = self.op_imm(Op::LShr, padded, padding);
        self.resize(lowered, ty, false)
    }
}
