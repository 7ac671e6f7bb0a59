//! Each exported function takes 64 words, and overwrites some of them with results.

use std::cmp::Ordering;
use std::hint::black_box;

type Words = [u64; 64];

#[unsafe(no_mangle)]
pub extern "C" fn carries(w: &mut Words) {
    let (inputs, outputs) = w.split_at_mut(32);
    let (mut carry, mut borrow, mut high) = (false, false, 0);
    let count = inputs[31] as usize % 9;
    for ((a, b), out) in inputs[..count].iter().zip(&inputs[8..]).zip(outputs.chunks_exact_mut(3)) {
        (out[0], carry) = a.carrying_add(*b, carry);
        (out[1], borrow) = a.borrowing_sub(*b, borrow);
        (out[2], high) = a.carrying_mul_add(*b, out[2], high);
    }
    w[63] = high ^ u64::from(carry) ^ u64::from(borrow) << 1;
}

#[unsafe(no_mangle)]
pub extern "C" fn numbers(w: &mut Words) {
    let (a, b, wide) = (w[0], w[1], u128::from(w[2]) << 64 | u128::from(w[3]));
    w[32] = a.checked_mul(b).unwrap_or(7) ^ a.saturating_sub(b) ^ (a as i16).saturating_add(b as i16) as u64;
    w[33] = a.reverse_bits().rotate_left(b as u32) ^ u64::from((a as u32).swap_bytes()) ^ u64::from(wide.leading_zeros());
    w[34] = (wide / (u128::from(a) + 1)) as u64 ^ (wide as i128).wrapping_shr(b as u32) as u64 ^ a.isqrt();
    w[35] = f64::from_bits(a) as i32 as u64 ^ f32::from_bits(b as u32) as u64 ^ (wide as f64).to_bits();
    w[36] = (a as i64).cmp(&(b as i64)) as u64 ^ (a as i32).abs_diff(b as i32) as u64 ^ a.wrapping_pow(b as u32 % 40);
    w[37] = f64::from_bits(a).total_cmp(&f64::from_bits(b)) as u64 ^ black_box(f64::from_bits(a)).classify() as u64;
}

trait Shape {
    fn area(&self) -> u64;
}

struct Square(u32);
struct Mixed(u8, u64, [u16; 3]);

impl Shape for Square {
    fn area(&self) -> u64 {
        u64::from(self.0).pow(2)
    }
}

impl Shape for Mixed {
    fn area(&self) -> u64 {
        self.2.iter().fold(self.1 ^ u64::from(self.0), |sum, &x| sum.wrapping_add(x.into()))
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Token {
    End,
    Number(i32),
    Pair(u8, Option<bool>),
    Name(&'static str),
}

static NAMES: [&str; 3] = ["carry", "", "bor\u{e9}ow"];

#[inline(never)]
fn token(word: u64) -> Result<Token, u16> {
    Ok(match word % 5 {
        0 => Token::End,
        1 => Token::Number(word as i32),
        2 => Token::Pair(word as u8, (word & 8 == 0).then_some(word & 16 == 0)),
        3 => Token::Name(NAMES[(word >> 8) as usize % 3]),
        _ => return Err(word as u16),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn types(w: &mut Words) {
    let (square, mixed) = (Square(w[0] as u32), Mixed(w[1] as u8, w[2], [w[3] as u16; 3]));
    let shapes: [&dyn Shape; 2] = black_box([&square, &mixed]);
    w[32] = shapes[w[4] as usize & 1].area();
    for at in 0..8 {
        w[40 + at] = match (token(w[at]), token(w[at + 8])) {
            (Ok(Token::Name(name)), _) => name.bytes().map(u64::from).sum(),
            (Ok(a), Ok(b)) => a.partial_cmp(&b).map_or(9, |order| u64::from(order == Ordering::Less)),
            (Err(code), _) | (_, Err(code)) => code.into(),
        };
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn slices(w: &mut Words) {
    let count = w[0] as usize % 30;
    w[1..=count].sort_unstable_by_key(|word| word.rotate_left(9));
    w[32..32 + count].reverse();
    let bytes: [u8; 64] = std::array::from_fn(|at| (w[at] >> 3) as u8);
    w[62] = bytes[..2 * count].iter().filter(|byte| byte.is_ascii_alphabetic()).count() as u64;
    w[63] = bytes.windows(2).take(count).map(|pair| u64::from(pair[0].abs_diff(pair[1]))).max().unwrap_or(1);
    w[61] = u64::from(bytes[..count] == bytes[32..32 + count]) + bytes.iter().rposition(|&byte| byte == 0).unwrap_or(99) as u64;
}
