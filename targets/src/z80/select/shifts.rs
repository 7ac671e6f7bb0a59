//! Shifts and rotations. By a constant, whole bytes only change their names, and the bits that are left go through the
//! carry in whichever direction is the shorter.

use flagmir_mir::{Op, Type, Value};

use super::Selector;
use crate::z80::table::Key;

impl Selector<'_, '_> {
    /// 255 if the byte is negative, else 0.
    pub(super) fn sign_byte(&mut self, byte: Value) -> Value {
        let sign = self.with_carry(Key::Rlc, &[byte]).1;
        self.make(Key::Mask, &[sign])
    }

    pub(super) fn shift(&mut self, op: Op, value: Value, count: Value) -> Value {
        let bytes = self.bytes(value);
        let (length, bits) = (bytes.len(), 8 * bytes.len() as i32);
        let Some(count) = self.constant(count).map(|count| i32::from(count) % bits) else {
            return if self.is_steady() {
                self.shift_by_masks(op, value, count)
            } else {
                self.shift_by(op, value, count)
            };
        };
        let twice = [&bytes[..], &bytes[..]].concat();
        let shifted = match op {
            Op::RotL | Op::RotR if length == 1 => {
                vec![self.rotate(bytes[0], if op == Op::RotR { count } else { 8 - count })]
            }
            Op::RotL => self.extract(&twice, bits - count, length, false),
            Op::RotR => self.extract(&twice, count, length, false),
            Op::Shl => self.extract(&bytes, -count, length, false),
            _ => self.extract(&bytes, count, length, op == Op::AShr),
        };
        self.join(&shifted)
    }

    /// `high << count | low >> (width - count)`, which is one word of a wider shift.
    pub(super) fn funnel(&mut self, a: Value, b: Value, ty: Type) -> Option<Value> {
        let parts = |a, b| self.sole::<2>(a, Op::Shl).zip(self.sole::<2>(b, Op::LShr));
        let ([high, up], [low, down]) = parts(a, b).or_else(|| parts(b, a))?;
        let (up, down) = (self.constant(up)?, self.constant(down)?);
        (up > 0 && down > 0 && up.checked_add(down) == Some(ty.bits(16))).then(|| {
            let bytes = [self.bytes(low), self.bytes(high)].concat();
            let shifted = self.extract(&bytes, down.into(), bytes.len() / 2, false);
            self.join(&shifted)
        })
    }

    /// Rotates right.
    fn rotate(&mut self, byte: Value, count: i32) -> Value {
        let (key, times) = if count <= 4 { (Key::Rrc, count) } else { (Key::Rlc, 8 - count) };
        (0..times).fold(byte, |byte, _| self.make(key, &[byte]))
    }

    /// `length` bytes from bit `from` on. Below the first byte are zeros, and above the last zeros or its sign.
    fn extract(&mut self, bytes: &[Value], from: i32, length: usize, signed: bool) -> Vec<Value> {
        let (first, bits, zero) = (from.div_euclid(8), from.rem_euclid(8), self.byte(0));
        let fill = if signed { self.sign_byte(bytes[bytes.len() - 1]) } else { zero };
        let byte_at = |at: i32| usize::try_from(at).map_or(zero, |at| bytes.get(at).copied().unwrap_or(fill));
        let window: Vec<Value> = (first..=first + length as i32).map(byte_at).collect();
        let mut result = window[..length].to_vec();
        // A byte of the result is made from two of the window, and needs no work if both are filling.
        let needs_work =
            |&at: &usize| bits != 0 && !(window[at] == window[at + 1] && [zero, fill].contains(&window[at]));
        if let (Some(start), Some(last)) = ((0..length).find(needs_work), (0..length).rfind(needs_work)) {
            let window = window[start..last + 2].to_vec();
            let has_sign = signed && first + last as i32 + 1 == bytes.len() as i32;
            result[start..=last].copy_from_slice(&self.shift_right(window, bits, has_sign));
        }
        result
    }

    /// Shifts right by less than a byte, and drops the top byte. With `has_sign`, that is the sign of the one below.
    fn shift_right(&mut self, mut window: Vec<Value>, bits: i32, has_sign: bool) -> Vec<Value> {
        let (top, zero) = (window.len() - 1, self.byte(0));
        let (low_is_zero, top_is_zero) = (window[0] == zero, window[top] == zero);
        if top == 1 && (low_is_zero && bits < 4 || top_is_zero && bits > 2) {
            let rotated = self.rotate(window[usize::from(low_is_zero)], bits);
            let mask = self.byte(if low_is_zero { !(255 >> bits) } else { 255 >> bits });
            return vec![self.logic(Op::And, rotated, mask)];
        }
        let down = window.len() as i32 - i32::from(top_is_zero || has_sign);
        let up = window.len() as i32 - i32::from(low_is_zero);
        // Two bytes go up together in three quarters of the time, and one alone in half.
        if 4 * bits * down <= (8 - bits) * (3 * up - i32::from(up == 1)) + 4 * i32::from(has_sign) {
            let first = if has_sign {
                Key::Sra
            } else if top_is_zero {
                Key::Srl
            } else {
                Key::Rrc
            };
            for _ in 0..bits {
                let mut carry = None;
                for byte in window[..down as usize].iter_mut().rev() {
                    let (shifted, out) = match carry {
                        None => self.with_carry(first, &[*byte]),
                        Some(carry) => self.with_carry(Key::Rr, &[*byte, carry]),
                    };
                    (*byte, carry) = (shifted, Some(out));
                }
            }
            return window[..top].to_vec();
        }
        // The bytes that stay are paired as the result has them.
        let mut parts: Vec<Value> = window[1..].chunks(2).map(|chunk| self.join(chunk)).collect();
        let mut lowest = Some(window[0]).filter(|_| !low_is_zero);
        for _ in bits..8 {
            let mut carry = None;
            if let Some(byte) = &mut lowest {
                let (shifted, out) = self.with_carry(Key::Rlc, &[*byte]);
                (*byte, carry) = (shifted, Some(out));
            }
            for part in &mut parts {
                let (shifted, out) = match (self.is_word(*part), carry) {
                    (true, None) => self.with_carry(Key::AddWord, &[*part, *part]),
                    (true, Some(carry)) => self.with_carry(Key::AdcWord, &[*part, *part, carry]),
                    (false, None) => self.with_carry(Key::Sla, &[*part]),
                    (false, Some(carry)) => self.with_carry(Key::Rl, &[*part, carry]),
                };
                (*part, carry) = (shifted, Some(out));
            }
        }
        parts.into_iter().flat_map(|part| self.bytes(part)).collect()
    }

    fn shift_by(&mut self, op: Op, value: Value, count: Value) -> Value {
        let (is_word, mut amount) = (self.is_word(value), self.half(count, 0));
        let mask = self.byte(if is_word { 15 } else { 7 });
        if self.known(count).max >= if is_word { 16 } else { 8 } {
            amount = self.logic(Op::And, amount, mask);
        }
        let key = |op| match op {
            Op::Shl => [Key::ShlBy, Key::ShlWordBy][usize::from(is_word)],
            Op::LShr => [Key::SrlBy, Key::SrlWordBy][usize::from(is_word)],
            _ => [Key::SraBy, Key::SraWordBy][usize::from(is_word)],
        };
        let [forth, back] = match op {
            Op::RotL => [Op::Shl, Op::LShr],
            Op::RotR => [Op::LShr, Op::Shl],
            _ => return self.make(key(op), &[value, amount]),
        };
        let negated = self.make(Key::Neg, &[amount]);
        let rest = self.logic(Op::And, negated, mask);
        let [kept, round] = [(forth, amount), (back, rest)].map(|(op, amount)| self.make(key(op), &[value, amount]));
        self.bytewise(Op::Or, kept, round)
    }
}
