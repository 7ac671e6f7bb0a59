//! Forms whose time does not depend on their operands.

use flagmir_mir::{Emit, Op, Value};

use super::Selector;
use crate::z80::table::Key;

impl Selector<'_, '_> {
    /// `first` if the carry is set, else `second`.
    pub(super) fn choose(&mut self, carry: Value, first: Value, second: Value) -> Value {
        let mask = self.make(Key::Mask, &[carry]);
        let pairs: Vec<_> = self.bytes(first).into_iter().zip(self.bytes(second)).collect();
        let choose = |(first, second)| {
            let difference = self.logic(Op::Xor, first, second);
            let change = self.logic(Op::And, difference, mask);
            self.logic(Op::Xor, second, change)
        };
        let bytes: Vec<Value> = pairs.into_iter().map(choose).collect();
        self.join(&bytes)
    }

    /// Each bit of the count chooses whether to shift by its weight.
    pub(super) fn shift_by_masks(&mut self, op: Op, value: Value, count: Value) -> Value {
        let possible = self.known(count).possible;
        let bits = (0..3 + u32::from(self.is_word(value))).filter(|bit| possible >> bit & 1 != 0);
        bits.fold(value, |value, bit| {
            let distance = self.s.out.int_like(count, 1 << bit);
            let shifted = self.shift(op, value, distance);
            let (carry, _) = self.test_bit(count, bit, true);
            self.choose(carry, shifted, value)
        })
    }

    /// This turns the signed order into the unsigned one.
    pub(super) fn with_sign_flipped(&mut self, value: Value) -> Value {
        let sign = if self.is_word(value) { self.word(0x8000) } else { self.byte(0x80) };
        self.bytewise(Op::Xor, value, sign)
    }

    /// The lowest `length` bytes of the product.
    pub(super) fn product_by_bytes(&mut self, a: Value, b: Value, length: usize) -> Vec<Value> {
        let zero = self.byte(0);
        let (mut product, [a, b]) = (vec![zero; 4], [a, b].map(|factor| self.bytes(factor)));
        for (row, &y) in b.iter().enumerate().filter(|&(_, &y)| y != zero) {
            let mut carried = zero;
            for (at, &x) in (row..length).zip(&a) {
                let (low, high) = if x == zero { (carried, zero) } else { self.multiply_bytes([x, y, carried]) };
                (product[at], carried) = if product[at] == zero {
                    (low, high)
                } else {
                    // A product of bytes and two more bytes fit a word.
                    let terms = [[low, high], [product[at], zero]].map(|bytes| self.join(&bytes));
                    let sum = self.make(Key::AddWord, &terms);
                    (self.half(sum, 0), self.half(sum, 1))
                };
            }
            product[row + a.len()] = carried;
        }
        product[..length].to_vec()
    }
}
