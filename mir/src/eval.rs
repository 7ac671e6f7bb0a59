//! The meaning of each pure operation, for the interpreter and for constant folding.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Rem, Shl, Shr, Sub};

use num_bigint::BigUint;
use smallvec::{SmallVec, smallvec};

use crate::{FloatCond, Op, Type};

/// A value of any type, as its bits: an unsigned number below 2 to the power of the width.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bits(Repr);

/// `Big` holds only numbers that `Small` cannot.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Repr {
    Small(u128),
    Big(BigUint),
}

impl Default for Bits {
    fn default() -> Self {
        Self::from(0u64)
    }
}

impl From<u128> for Bits {
    fn from(bits: u128) -> Self {
        Self(Repr::Small(bits))
    }
}

impl From<u64> for Bits {
    fn from(bits: u64) -> Self {
        u128::from(bits).into()
    }
}

impl From<BigUint> for Bits {
    fn from(bits: BigUint) -> Self {
        Self(u128::try_from(&bits).map_or(Repr::Big(bits), Repr::Small))
    }
}

impl Bits {
    /// The number wrapped, or sign-extended, to a width.
    pub fn from_signed(value: i128, width: u16) -> Self {
        match width {
            ..=128 => (value as u128 & u128::MAX >> (128 - width)).into(),
            _ => Width(width.into()).with_sign(value < 0, BigUint::from(value.unsigned_abs())).into(),
        }
    }

    /// The inverse of [`Bits::from_signed`], if the number fits.
    pub fn to_signed(&self, width: u16) -> Option<i128> {
        if width <= 128 {
            return Some((self.low() as i128) << (128 - width) >> (128 - width));
        }
        Some(self.low() as i128).filter(|&value| Self::from_signed(value, width) == *self)
    }

    /// The low 128 bits.
    pub fn low(&self) -> u128 {
        match &self.0 {
            Repr::Small(bits) => *bits,
            Repr::Big(bits) => {
                bits.iter_u64_digits().take(2).rev().fold(0, |high, digit| high << 64 | u128::from(digit))
            }
        }
    }

    pub fn to_big(&self) -> BigUint {
        match &self.0 {
            Repr::Small(bits) => (*bits).into(),
            Repr::Big(bits) => bits.clone(),
        }
    }

    /// Little-endian bytes, cut to a width.
    pub fn from_bytes(bytes: &[u8], width: u16) -> Self {
        let mut low = [0; 16];
        match low.get_mut(..bytes.len()) {
            Some(place) => {
                place.copy_from_slice(bytes);
                Self::from_signed(i128::from_le_bytes(low), width)
            }
            None => Width(width.into()).wrap(BigUint::from_bytes_le(bytes)).into(),
        }
    }

    /// Fills `place`, little-endian.
    pub fn write_bytes(&self, place: &mut [u8]) {
        let bytes: SmallVec<[u8; 16]> = match &self.0 {
            Repr::Small(bits) => bits.to_le_bytes().into(),
            Repr::Big(bits) => bits.to_bytes_le().into(),
        };
        place.iter_mut().zip(bytes.into_iter().chain(std::iter::repeat(0))).for_each(|(place, byte)| *place = byte);
    }
}

/// An unsigned type with room for twice the width in use.
trait Number:
    Clone
    + Ord
    + From<u64>
    + Into<Bits>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    fn of(bits: &Bits) -> Self;
    fn length(&self) -> u32;
    fn ones(&self) -> u32;

    fn low(self) -> u64 {
        self.into().low() as u64
    }
}

impl Number for u128 {
    fn of(bits: &Bits) -> Self {
        bits.low()
    }

    fn length(&self) -> u32 {
        128 - self.leading_zeros()
    }

    fn ones(&self) -> u32 {
        self.count_ones()
    }
}

impl Number for BigUint {
    fn of(bits: &Bits) -> Self {
        bits.to_big()
    }

    fn length(&self) -> u32 {
        self.bits() as u32
    }

    fn ones(&self) -> u32 {
        self.count_ones() as u32
    }
}

#[derive(Clone, Copy)]
struct Width(u32);

impl Width {
    fn modulus<N: Number>(self) -> N {
        N::from(1) << self.0
    }

    fn wrap<N: Number>(self, value: N) -> N {
        value & (self.modulus::<N>() - 1.into())
    }

    fn with_sign<N: Number>(self, negative: bool, magnitude: N) -> N {
        self.wrap(if negative { self.modulus::<N>() - self.wrap(magnitude) } else { magnitude })
    }

    fn sign_and_magnitude<N: Number>(self, value: N) -> (bool, N) {
        let negative = value.length() == self.0;
        (negative, self.with_sign(negative, value))
    }
}

pub type Results = SmallVec<[Bits; 2]>;

/// The results of a pure operation, or none where it is undefined. `from` is the type of its first operand and `to` of
/// its first result. A `ptradd`'s offset must already have the pointer's width.
pub fn evaluate(op: Op, from: Type, to: Type, pointer_bits: u16, args: &[Bits]) -> Option<Results> {
    let widths = [from, to].map(|ty| Width(ty.bits(pointer_bits).into()));
    let narrow = widths.iter().all(|width| width.0 <= 64);
    match op {
        Op::Opaque | Op::Bitcast => Some(smallvec![args[0].clone()]),
        _ if from.is_vector() || to.is_vector() => Some(smallvec![crate::vector::evaluate_lanes(op, from, to, args)?]),
        Op::Select => Some(smallvec![args[if args[0].low() == 1 { 1 } else { 2 }].clone()]),
        _ if from.is_float() => floats(op, from, to, args).map(|result| smallvec![result]),
        _ if narrow => integers::<u128>(op, widths, args),
        _ => integers::<BigUint>(op, widths, args),
    }
}

fn integers<N: Number>(op: Op, [width, to]: [Width; 2], args: &[Bits]) -> Option<Results> {
    let arg = |index: usize| args.get(index).map_or(0.into(), N::of);
    let (a, b, bits) = (arg(0), arg(1), width.0);
    let count = || (arg(1) % u64::from(bits).into()).low() as u32;
    let small = |count: u32| N::from(count.into());
    let signed = |index| width.sign_and_magnitude(arg(index));
    let pair = |low: N, high: N| Some(smallvec![width.wrap(low).into(), high.into()]);
    let result = match op {
        Op::UDiv | Op::URem | Op::SDiv | Op::SRem if b.length() == 0 => return None,
        Op::SDiv | Op::SRem if a == width.modulus::<N>() >> 1 && b.ones() == bits => return None,
        Op::Add | Op::PtrAdd => a + b,
        Op::Sub => a + width.modulus() - b,
        Op::Mul => a * b,
        Op::UDiv => a / b,
        Op::URem => a % b,
        Op::SDiv => width.with_sign(signed(0).0 != signed(1).0, signed(0).1 / signed(1).1),
        Op::SRem => width.with_sign(signed(0).0, signed(0).1 % signed(1).1),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Shl => a << count(),
        Op::LShr => a >> count(),
        Op::AShr if signed(0).0 => (a | (width.modulus::<N>() - 1.into()) << bits) >> count(),
        Op::AShr => a >> count(),
        Op::RotL => a.clone() << count() | a >> (bits - count()),
        Op::RotR => a.clone() >> count() | a << (bits - count()),
        Op::Clz => small(bits - a.length()),
        Op::Ctz => {
            small(width.wrap((a.clone() + width.modulus() - 1.into()) & (a ^ (width.modulus::<N>() - 1.into()))).ones())
        }
        Op::Popcnt => small(a.ones()),
        Op::Bswap => {
            (0..bits / 8).fold(0.into(), |swapped: N, byte| swapped << 8 | a.clone() >> (8 * byte) & 255.into())
        }
        Op::AddC => return pair(arg(0) + arg(1) + arg(2), (a + b + arg(2)) >> bits),
        Op::SubB => return pair(arg(0) + width.modulus() - arg(1) - arg(2), small((a < b + arg(2)).into())),
        Op::UMulW => return pair(arg(0) * arg(1), (a * b) >> bits),
        Op::SMulW => {
            let (negative, product) = (signed(0).0 != signed(1).0, signed(0).1 * signed(1).1);
            let round_down = small((negative && width.wrap(product.clone()).length() != 0).into());
            return pair(a * b, width.with_sign(negative, (product >> bits) + round_down));
        }
        Op::ICmp(cond) => {
            let bias = if cond.is_signed() { width.modulus::<N>() >> 1 } else { 0.into() };
            small(cond.holds((a ^ bias.clone()).cmp(&(b ^ bias))).into())
        }
        Op::ZExt | Op::Trunc | Op::PtrToInt | Op::IntToPtr => a,
        Op::SExt => to.with_sign(signed(0).0, signed(0).1),
        Op::UIToF => to_float(false, a, to).into(),
        Op::SIToF => to_float(signed(0).0, signed(0).1, to).into(),
        _ => return None,
    };
    Some(smallvec![to.wrap(result).into()])
}

fn to_float<N: Number>(negative: bool, magnitude: N, to: Width) -> u64 {
    // The top 64 bits, with any lower ones folded into the last, round as the whole number does.
    let dropped = magnitude.length().saturating_sub(64);
    let top = (magnitude.clone() >> dropped).low() | u64::from(Width(dropped).wrap(magnitude).length() != 0);
    let scale = 2f64.powi(dropped as i32) * if negative { -1.0 } else { 1.0 };
    if to.0 == 32 { (top as f32 * scale as f32).to_bits().into() } else { (top as f64 * scale).to_bits() }
}

/// Doubles have over twice the precision of singles, so one basic operation done in doubles rounds to the right single.
fn floats(op: Op, from: Type, to: Type, args: &[Bits]) -> Option<Bits> {
    let arg = |index: usize| {
        let bits = args.get(index).map_or(0, Bits::low);
        if from == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
    };
    let (a, b, sign): (f64, f64, u128) = (arg(0), arg(1), 1 << (from.bits(0) - 1));
    let result = match op {
        Op::FAdd => a + b,
        Op::FSub => a - b,
        Op::FMul => a * b,
        Op::FDiv => a / b,
        Op::FSqrt => a.sqrt(),
        Op::FConvert => a,
        Op::FNeg => return Some((args[0].low() ^ sign).into()),
        Op::FAbs => return Some((args[0].low() & !sign).into()),
        Op::FCmp(cond) => return Some(u64::from(compare_floats(cond, a, b)).into()),
        Op::FToSI | Op::FToUI => {
            let (exponent, fraction) = (a.to_bits() >> 52 & 0x7ff, a.to_bits() & ((1 << 52) - 1));
            let magnitude = BigUint::from(fraction | 1 << 52) << exponent >> 1075u32;
            return Some(Width(to.bits(0).into()).with_sign(a < 0.0, magnitude).into());
        }
        _ => return None,
    };
    Some(if to == Type::F32 { (result as f32).to_bits().into() } else { result.to_bits() }.into())
}

fn compare_floats(cond: FloatCond, a: f64, b: f64) -> bool {
    match cond {
        FloatCond::Oeq => a == b,
        FloatCond::One => a.partial_cmp(&b).is_some_and(|order| order.is_ne()),
        FloatCond::Olt => a < b,
        FloatCond::Ole => a <= b,
        FloatCond::Ogt => a > b,
        FloatCond::Oge => a >= b,
        FloatCond::Ord => !a.is_nan() && !b.is_nan(),
        unordered => !compare_floats(unordered.inverse(), a, b),
    }
}
