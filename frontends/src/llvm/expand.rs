//! Operations that LLVM has and MIR lacks, written without branches.

use flagmir_mir::{Emit, FloatCond, IntCond, Op, Type, Value, Values};

fn width(out: &mut impl Emit, value: Value) -> u32 {
    out.ty(value).bits(64).into()
}

fn shift(out: &mut impl Emit, op: Op, value: Value, count: u32) -> Value {
    if count == 0 { value } else { out.op_imm(op, value, count) }
}

/// All ones for a negative number, else zero.
fn sign_mask(out: &mut impl Emit, value: Value) -> Value {
    let top = width(out, value) - 1;
    shift(out, Op::AShr, value, top)
}

fn least_signed(out: &mut impl Emit, ty: Type) -> Value {
    let top = ty.bits(64) - 1;
    let low = out.int(ty, -1i128 << top.min(127));
    shift(out, Op::Shl, low, top.saturating_sub(127).into())
}

fn to_bits(out: &mut impl Emit, value: Value) -> Value {
    let ty = out.ty(value);
    if ty.is_float() { out.op(Op::Bitcast, &[value], Type::Int(ty.bits(64))) } else { value }
}

fn float(out: &mut impl Emit, ty: Type, value: f64) -> Value {
    if ty == Type::F32 { out.f32(value as f32) } else { out.f64(value) }
}

/// The same bits, lowest first, as lanes of another type. There must be at least one lane, and no pointers.
pub(super) fn regroup(out: &mut impl Emit, lanes: &[Value], to: Type) -> Values {
    let lanes: Values = lanes.iter().map(|&lane| to_bits(out, lane)).collect();
    let (from_bits, to_bits) = (width(out, lanes[0]), u32::from(to.bits(64)));
    let mut result = Values::new();
    for start in (0..lanes.len() as u32 * from_bits).step_by(to_bits as usize) {
        let mut whole = None;
        for index in start / from_bits..(start + to_bits).div_ceil(from_bits) {
            let lane_start = index * from_bits;
            let piece = shift(out, Op::LShr, lanes[index as usize], start.saturating_sub(lane_start));
            let piece = out.resize(piece, Type::Int(to_bits as u16), false);
            let piece = shift(out, Op::Shl, piece, lane_start.saturating_sub(start));
            whole = Some(whole.map_or(piece, |lower| out.or(lower, piece)));
        }
        result.extend(whole.map(|whole| if to.is_float() { out.op(Op::Bitcast, &[whole], to) } else { whole }));
    }
    result
}

/// `a` if it compares so with `b`, else `b`.
pub(super) fn choose(out: &mut impl Emit, cond: IntCond, a: Value, b: Value) -> Value {
    let holds = out.icmp(cond, a, b);
    out.select(holds, a, b)
}

pub(super) fn abs(out: &mut impl Emit, a: Value) -> Value {
    let (is_negative, negated) = (out.icmp_imm(IntCond::Slt, a, 0), out.neg(a));
    out.select(is_negative, negated, a)
}

/// -1, 0 or 1.
pub(super) fn three_way(out: &mut impl Emit, less: IntCond, a: Value, b: Value, ty: Type) -> Value {
    let [above, below] = [less.swapped(), less].map(|cond| {
        let holds = out.icmp(cond, a, b);
        out.resize(holds, ty, false)
    });
    out.sub(above, below)
}

/// The wrapped sum, difference or product, and whether it wrapped.
pub(super) fn with_overflow(out: &mut impl Emit, op: Op, signed: bool, a: Value, b: Value) -> (Value, Value) {
    let no_carry = out.bool(false);
    match (op, signed) {
        (Op::Add, false) => out.addc(a, b, no_carry),
        (Op::Sub, false) => out.subb(a, b, no_carry),
        (Op::Mul, false) => {
            let (low, high) = out.umulw(a, b);
            (low, out.icmp_imm(IntCond::Ne, high, 0))
        }
        (Op::Mul, true) => {
            let (low, high) = out.smulw(a, b);
            let extension = sign_mask(out, low);
            (low, out.icmp(IntCond::Ne, high, extension))
        }
        _ => {
            let result = if op == Op::Add { out.add(a, b) } else { out.sub(a, b) };
            let (changed, other) = (out.xor(result, a), out.xor(if op == Op::Add { result } else { a }, b));
            let both = out.and(changed, other);
            (result, out.icmp_imm(IntCond::Slt, both, 0))
        }
    }
}

/// A sum, a difference or a left shift that stops at the ends of its range.
pub(super) fn saturating(out: &mut impl Emit, op: Op, signed: bool, a: Value, b: Value) -> Value {
    let ty = out.ty(a);
    let (result, wrapped) = if op == Op::Shl {
        let shifted = out.shl(a, b);
        let restored = if signed { out.ashr(shifted, b) } else { out.lshr(shifted, b) };
        (shifted, out.icmp(IntCond::Ne, restored, a))
    } else {
        with_overflow(out, op, signed, a, b)
    };
    let limit = if signed {
        // The exact result has the sign of `a`.
        let (least, sign) = (least_signed(out, ty), sign_mask(out, a));
        let greatest = out.not(least);
        out.xor(sign, greatest)
    } else {
        out.int(ty, if op == Op::Sub { 0 } else { -1 })
    };
    out.select(wrapped, limit, result)
}

/// Shifts `high` and `low` as one, and keeps the half that the bits move towards.
pub(super) fn funnel_shift(out: &mut impl Emit, leftwards: bool, high: Value, low: Value, count: Value) -> Value {
    let bits = width(out, high);
    if high == low {
        return if leftwards { out.rotl(high, count) } else { out.rotr(high, count) };
    }
    let (kept, other, forth, back) =
        if leftwards { (high, low, Op::Shl, Op::LShr) } else { (low, high, Op::LShr, Op::Shl) };
    let (kept, other) = match out.function().unsigned(count).map(|count| (count % u128::from(bits)) as u32) {
        _ if bits == 1 => return kept,
        Some(0) => return kept,
        Some(count) => (shift(out, forth, kept, count), shift(out, back, other, bits - count)),
        None => {
            // In two steps, because a count of zero must move all of `other` out.
            let remaining = if bits.is_power_of_two() {
                out.not(count)
            } else {
                let (most, count) = (out.int_like(count, bits - 1), out.op_imm(Op::URem, count, bits));
                out.sub(most, count)
            };
            let (ty, by_one) = (out.ty(kept), shift(out, back, other, 1));
            (out.op(forth, &[kept, count], ty), out.op(back, &[by_one, remaining], ty))
        }
    };
    out.or(kept, other)
}

pub(super) fn reverse_bits(out: &mut impl Emit, a: Value) -> Value {
    let (ty, bits) = (out.ty(a), width(out, a));
    let whole_bits = if bits <= 64 { bits.next_power_of_two().max(8) } else { bits.next_multiple_of(64) };
    let (whole, word) = (Type::Int(whole_bits as u16), Type::Int(whole_bits.min(64) as u16));
    let extended = out.resize(a, whole, false);
    let mut words = regroup(out, &[extended], word);
    words.reverse();
    for value in &mut words {
        *value = if whole_bits > 8 { out.bswap(*value) } else { *value };
        for (distance, mask) in [(4, u64::MAX / 17), (2, u64::MAX / 5), (1, u64::MAX / 3)] {
            let (down, low) = (shift(out, Op::LShr, *value, distance), out.op_imm(Op::And, *value, mask));
            let (down, up) = (out.op_imm(Op::And, down, mask), shift(out, Op::Shl, low, distance));
            *value = out.or(down, up);
        }
    }
    let reversed = regroup(out, &words, whole)[0];
    let lowered = shift(out, Op::LShr, reversed, whole_bits - bits);
    out.resize(lowered, ty, false)
}

/// The bits of `a` below a position, which is the low byte of `count`.
pub(super) fn low_bits(out: &mut impl Emit, a: Value, count: Value) -> Value {
    let (bits, count, ones) = (width(out, a), out.op_imm(Op::And, count, 255), out.int_like(a, -1));
    let (high, is_inside) = (out.shl(ones, count), out.icmp_imm(IntCond::Ult, count, bits));
    let mask = out.not(high);
    let cut = out.and(a, mask);
    out.select(is_inside, cut, a)
}

/// The field of `a` whose start and length are the two low bytes of `control`.
pub(super) fn bit_field(out: &mut impl Emit, a: Value, control: Value) -> Value {
    let (bits, start, zero) = (width(out, a), out.op_imm(Op::And, control, 255), out.int_like(a, 0));
    let (lowered, is_inside) = (out.lshr(a, start), out.icmp_imm(IntCond::Ult, start, bits));
    let (rest, length) = (out.select(is_inside, lowered, zero), shift(out, Op::LShr, control, 8));
    low_bits(out, rest, length)
}

/// Packs the bits of `a` that the mask selects at the low end, or spreads the low bits of `a` over those places.
pub(super) fn move_by_mask(out: &mut impl Emit, packs: bool, mut a: Value, mask: Value) -> Value {
    // Each selected bit travels as far as there are gaps below it: in round `k`, if that count has bit `k` set.
    let rounds = width(out, a).ilog2();
    let (mut places, gaps) = (mask, out.not(mask));
    let (mut gaps, mut movers) = (shift(out, Op::Shl, gaps, 1), Values::new());
    for round in 0..rounds {
        let odd_below = (0..rounds).fold(gaps, |parity, step| {
            let above = shift(out, Op::Shl, parity, 1 << step);
            out.xor(parity, above)
        });
        let (moving, even_below) = (out.and(odd_below, places), out.not(odd_below));
        let (staying, moved) = (out.xor(places, moving), shift(out, Op::LShr, moving, 1 << round));
        (places, gaps) = (out.or(staying, moved), out.and(gaps, even_below));
        movers.push(moving);
    }
    if packs {
        a = out.and(a, mask);
        for (round, &moving) in movers.iter().enumerate() {
            let taken = out.and(a, moving);
            let (staying, moved) = (out.xor(a, taken), shift(out, Op::LShr, taken, 1 << round));
            a = out.or(staying, moved);
        }
        return a;
    }
    for (round, &moving) in movers.iter().enumerate().rev() {
        let moved = shift(out, Op::Shl, a, 1 << round);
        a = merge(out, moving, moved, a);
    }
    out.and(a, mask)
}

/// The bits of `a` where the mask is set, and of `b` elsewhere.
fn merge(out: &mut impl Emit, mask: Value, a: Value, b: Value) -> Value {
    let differences = out.xor(a, b);
    let wanted = out.and(differences, mask);
    out.xor(b, wanted)
}

pub(super) fn copy_sign(out: &mut impl Emit, magnitude: Value, sign: Value) -> Value {
    let (ty, magnitude, sign) = (out.ty(magnitude), to_bits(out, magnitude), to_bits(out, sign));
    let mask = least_signed(out, Type::Int(ty.bits(64)));
    let merged = merge(out, mask, sign, magnitude);
    out.op(Op::Bitcast, &[merged], ty)
}

/// The lesser (`Olt`) or greater (`Ogt`) of two floats, where -0 is below 0. A NaN either wins or loses.
pub(super) fn float_extreme(out: &mut impl Emit, cond: FloatCond, nan_wins: bool, a: Value, b: Value) -> Value {
    let (beats, ties, a_bits) = (out.fcmp(cond, a, b), out.fcmp(FloatCond::Oeq, a, b), to_bits(out, a));
    let has_the_sign = out.icmp_imm(if cond == FloatCond::Olt { IntCond::Slt } else { IntCond::Sge }, a_bits, 0);
    let decider = if nan_wins { a } else { b };
    let (wins_tie, by_nan) = (out.and(ties, has_the_sign), out.fcmp(FloatCond::Uno, decider, decider));
    let by_order = out.or(beats, wins_tie);
    let takes_a = out.or(by_order, by_nan);
    out.select(takes_a, a, b)
}

/// A conversion that stops at the ends of the integer's range, and gives zero for a NaN.
pub(super) fn saturating_to_int(out: &mut impl Emit, signed: bool, a: Value, to: Type) -> Value {
    let (from, zero) = (out.ty(a), out.int(to, 0));
    let beyond = 2f64.powi(i32::from(to.bits(64)) - i32::from(signed));
    let (least, lowest) = if signed { (least_signed(out, to), -beyond) } else { (zero, 0.0) };
    let (greatest, beyond, lowest) = (out.not(least), float(out, from, beyond), float(out, from, lowest));
    let converted = out.op(if signed { Op::FToSI } else { Op::FToUI }, &[a], to);
    let cases = [(FloatCond::Oge, beyond, greatest), (FloatCond::Ole, lowest, least), (FloatCond::Uno, a, zero)];
    cases.into_iter().fold(converted, |otherwise, (cond, bound, result)| {
        let holds = out.fcmp(cond, a, bound);
        out.select(holds, result, otherwise)
    })
}

/// Whether a float is in one of the classes that LLVM's mask names.
pub(super) fn is_in_classes(out: &mut impl Emit, a: Value, classes: u128) -> Value {
    let (bits, number) = (width(out, a), to_bits(out, a));
    let normal: u128 = if bits == 32 { 1 << 23 } else { 1 << 52 };
    let sign = 1 << (bits - 1);
    let infinity = sign - normal;
    // Read as integers, the floats of one sign and class are a range: each starts here, and has this bit of the mask.
    let starts = [0, 1, normal, infinity, infinity + 1, infinity + normal / 2, sign];
    let mut result = out.bool(false);
    for (base, mask_bits) in [(0, [6, 7, 8, 9, 0, 1]), (sign, [5, 4, 3, 2, 0, 1])] {
        let is_wanted = |class: &usize| classes >> mask_bits[*class] & 1 == 1;
        let all = [0, 1, 2, 3, 4, 5];
        for run in all.chunk_by(|a, b| is_wanted(a) == is_wanted(b)).filter(|run| is_wanted(&run[0])) {
            let (start, end) = (starts[run[0]], starts[run[run.len() - 1] + 1]);
            let distance = out.op_imm(Op::Sub, number, (base + start) as i128);
            let is_inside = out.icmp_imm(IntCond::Ult, distance, (end - start) as i128);
            result = out.or(result, is_inside);
        }
    }
    result
}
