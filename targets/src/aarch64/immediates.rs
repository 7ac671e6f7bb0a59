//! Which constants fit in an instruction, and as what bits.

use super::table::Size;

/// A constant's bits in an operation of this size.
pub(super) fn truncated(value: i64, size: Size) -> u64 {
    value as u64 & u64::MAX >> (64 - size.bits())
}

/// For an addition: 12 bits, and above them whether they are shifted left by 12.
pub(super) fn arithmetic(value: u64) -> Option<u32> {
    match value {
        0..0x1000 => Some(value as u32),
        _ => (value & !0xff_f000 == 0).then_some(0x1000 | (value >> 12) as u32),
    }
}

/// Whether an addition or the opposite subtraction can hold the constant.
pub(super) fn fits_arithmetic(value: i64) -> bool {
    arithmetic(value.unsigned_abs()).is_some()
}

/// For a bitwise operation: `N:immr:imms`, which describe a rotated run of ones, repeated to fill the register.
pub(super) fn logical(value: i64, size: Size) -> Option<u32> {
    let bits = truncated(value, size);
    let pattern = if size == Size::W { bits << 32 | bits } else { bits };
    if pattern == 0 || pattern == u64::MAX {
        return None;
    }
    // A run starts at a one that has a zero below it.
    let start = (pattern & !pattern.rotate_left(1)).trailing_zeros();
    let aligned = pattern.rotate_right(start);
    let ones = aligned.trailing_ones();
    let period = ones + aligned.leading_zeros();
    // The zeros at the top belong to the last run; they are as many as follow the first only if the pattern repeats.
    if !period.is_power_of_two() || aligned.rotate_right(period % 64) != aligned {
        return None;
    }
    let length = (!(2 * period - 1) | (ones - 1)) & 0x3f;
    Some(u32::from(period == 64) << 12 | (start.wrapping_neg() % period) << 6 | length)
}

/// For a move: `hw:imm16`, if all of the value's set bits are in one halfword.
pub(super) fn halfword(value: u64) -> Option<u32> {
    let place = value.trailing_zeros() % 64 / 16;
    u16::try_from(value >> (16 * place)).ok().map(|half| place << 16 | u32::from(half))
}

/// For a float: a sign, 3 bits of exponent and 4 of fraction.
pub(super) fn float(bits: i64, size: Size) -> Option<u32> {
    let bits = float_value(bits, size).to_bits();
    let is_short = bits << 16 == 0 && matches!(bits >> 54 & 0x1ff, 0x100 | 0x0ff);
    is_short.then_some((bits >> 63 << 7 | bits >> 48 & 0x7f) as u32)
}

pub(super) fn float_value(bits: i64, size: Size) -> f64 {
    if size == Size::S { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
}

/// For a load or a store: 12 unsigned bits, in units of its size.
pub(super) fn scaled_offset(offset: i64, size: Size) -> Option<u32> {
    let bytes = i64::from(size.bytes());
    (offset % bytes == 0 && (0..0x1000).contains(&(offset / bytes))).then_some((offset / bytes) as u32)
}

/// Whether a load or a store reaches this far, by a scaled offset or by 9 signed bits.
pub(super) fn fits_offset(offset: i64, size: Size) -> bool {
    (-256..256).contains(&offset) || scaled_offset(offset, size).is_some()
}

/// Whether a pair's 7 signed bits, in units of its size, reach this far.
pub(super) fn fits_pair(offset: i64, size: Size) -> bool {
    let bytes = i64::from(size.bytes());
    offset % bytes == 0 && (-64..64).contains(&(offset / bytes))
}

/// Whether one instruction can put the constant in a register.
pub(super) fn is_one_move(value: u64) -> bool {
    let size = if value >> 32 == 0 { Size::W } else { Size::X };
    halfword(value).or(halfword(truncated(!value as i64, size))).or(logical(value as i64, size)).is_some()
}
