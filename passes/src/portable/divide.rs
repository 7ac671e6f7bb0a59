//! Division is slow. By a constant it becomes a multiplication by a scaled reciprocal, or shifts for a power of two.
//!
//! ```text
//!     %1 = udiv i64 %x, 10            =>      %2, %3 = umulw i64 %x, 0xcccccccccccccccd
//!                                             %1 = lshr i64 %3, 3
//! ```
//!
//! With `m` the least integer above `2^s / d`, and `e = m d - 2^s`, the quotient is `x m >> s` whenever `x e < 2^s`
//! (Granlund and Montgomery, 1994). The pass takes the least `s` that serves for the dividend's known range.

use flagmir_mir::analysis::ranges;
use flagmir_mir::target::Target;
use flagmir_mir::{Emit, Function, Inst, Op, Result, Sequence, Type, Value};

use crate::{Context, Goal};

pub fn divide(f: &mut Function, cx: &mut Context) -> Result<()> {
    let has_constant_divisor = |f: &Function, inst: Inst| {
        matches!(f[inst].op, Op::UDiv | Op::URem | Op::SDiv | Op::SRem) && f.signed(f[inst].args[1]).is_some()
    };
    for at in 0..f.layout.len() {
        let block = f.layout[at];
        if !f[block].insts.iter().any(|&inst| has_constant_divisor(f, inst)) {
            continue;
        }
        let flow = cx.flow(f);
        Sequence::rebuild(f, block, |out, inst| {
            let largest = has_constant_divisor(out.f, inst).then(|| ranges::known(out.f, &flow, out.f.arg(inst, 0)));
            let Some(mut value) = largest.flatten().and_then(|known| quotient(out, cx, inst, known.max)) else {
                return out.append(inst);
            };
            if matches!(out.f[inst].op, Op::URem | Op::SRem) {
                let [x, divisor] = out.f.args(inst);
                let product = out.mul(value, divisor);
                value = out.sub(x, product);
            }
            out.f.replace(out.f.result(inst), value);
        });
    }
    Ok(())
}

fn quotient(out: &mut Sequence, cx: &Context, inst: Inst, largest: u128) -> Option<Value> {
    let [x, divisor] = out.f.args(inst);
    let (ty, is_signed) = (out.ty(x), matches!(out.f[inst].op, Op::SDiv | Op::SRem));
    let (bits, is_negative) = (u32::from(ty.int_bits()?), is_signed && out.f.signed(divisor)? < 0);
    let d = if is_signed { out.f.signed(divisor)?.unsigned_abs() } else { out.f.unsigned(divisor)? };
    let magnitude = match (d, is_signed) {
        (0 | 1, _) => return None,
        (_, false) if d.is_power_of_two() => out.op_imm(Op::LShr, x, d.ilog2()),
        (_, true) if d.is_power_of_two() => {
            // Adding `d - 1` to a negative dividend makes the shift round towards zero.
            let sign = if d == 2 { x } else { out.op_imm(Op::AShr, x, bits - 1) };
            let bias = out.op_imm(Op::LShr, sign, bits - d.ilog2());
            let biased = out.add(x, bias);
            out.op_imm(Op::AShr, biased, d.ilog2())
        }
        _ if cx.settings.goal == Goal::Size || bits > 64 => return None,
        _ => {
            let width = bits.next_power_of_two().max(cx.traits().word_bits.into()).min(64);
            let mut scaler = Scaler { out, target: cx.target, width, d };
            let wide = if is_signed { scaler.signed(x, bits) } else { scaler.unsigned(x, largest) }?;
            out.resize(wide, ty, false)
        }
    };
    Some(if is_negative { out.neg(magnitude) } else { magnitude })
}

/// Divides by `d`, which is no power of two, in integers of `width` bits.
struct Scaler<'a, 'f> {
    out: &'a mut Sequence<'f>,
    target: &'a dyn Target,
    width: u32,
    d: u128,
}

impl Scaler<'_, '_> {
    fn ty(&self) -> Type {
        Type::Int(self.width as u16)
    }

    /// The multiplier and the shift, from `least_shift` up, for dividends up to `largest`; if the multiplier fits.
    fn reciprocal(&self, largest: u128, least_shift: u32) -> Option<(u128, u32)> {
        let candidates = (least_shift..=self.width + self.d.ilog2()).map(|shift| ((1 << shift) / self.d + 1, shift));
        candidates
            .into_iter()
            .find(|&(m, shift)| (self.d - (1 << shift) % self.d) * largest < 1 << shift && m >> self.width == 0)
    }

    /// A reciprocal whose product with any dividend has at most `bits` bits.
    fn short_reciprocal(&self, largest: u128, bits: u32) -> Option<(u128, u32)> {
        self.reciprocal(largest, 0).filter(|&(m, shift)| (m * largest) >> bits == 0 && shift < self.width)
    }

    /// A type wider than a word is split later, into words that have a widening multiply or get one. Where words
    /// are narrow, that multiply is a routine as slow as the division's.
    fn has(&self, op: Op) -> bool {
        self.width > self.target.traits().word_bits.into() || (self.width > 16 && self.target.supports(op, self.ty()))
    }

    fn high_product(&mut self, op: Op, x: Value, m: u128) -> Value {
        let (ty, m) = (self.ty(), self.out.int_like(x, m as i128));
        self.out.op_pair(op, &[x, m], [ty, ty]).1
    }

    fn unsigned(&mut self, x: Value, largest: u128) -> Option<Value> {
        let short = self.short_reciprocal(largest, self.width);
        let x = (short.is_some() || self.has(Op::UMulW)).then(|| self.out.resize(x, self.ty(), false))?;
        if let Some((m, shift)) = short {
            let product = self.out.op_imm(Op::Mul, x, m as i128);
            return Some(self.out.op_imm(Op::LShr, product, shift));
        }
        if let Some((m, shift)) = self.reciprocal(largest, self.width) {
            let high = self.high_product(Op::UMulW, x, m);
            return Some(self.out.op_imm(Op::LShr, high, shift - self.width));
        }
        if self.d.is_multiple_of(2) {
            let zeros = self.d.trailing_zeros();
            let halved = self.out.op_imm(Op::LShr, x, zeros);
            self.d >>= zeros;
            return self.unsigned(halved, largest >> zeros);
        }
        // The multiplier has one bit too many. That bit adds `x`, which is done as an average so as not to overflow.
        let log = self.d.ilog2();
        let high = self.high_product(Op::UMulW, x, (((2 << log) - self.d) << self.width) / self.d + 1);
        let gap = self.out.sub(x, high);
        let half = self.out.op_imm(Op::LShr, gap, 1);
        let average = self.out.add(half, high);
        Some(self.out.op_imm(Op::LShr, average, log))
    }

    fn signed(&mut self, x: Value, bits: u32) -> Option<Value> {
        let largest = 1 << (bits - 1);
        let short = self.short_reciprocal(largest, self.width - 1);
        let (m, shift) = short.or_else(|| self.reciprocal(largest, self.width).filter(|_| self.has(Op::SMulW)))?;
        let x = self.out.resize(x, self.ty(), true);
        let floor = if short.is_some() {
            let product = self.out.op_imm(Op::Mul, x, m as i128);
            self.out.op_imm(Op::AShr, product, shift)
        } else {
            let high = self.high_product(Op::SMulW, x, m);
            // A multiplier with its top bit set has been taken as negative.
            let high = if m >> (self.width - 1) == 1 { self.out.add(high, x) } else { high };
            self.out.op_imm(Op::AShr, high, shift - self.width)
        };
        let is_negative = self.out.op_imm(Op::LShr, x, self.width - 1);
        Some(self.out.add(floor, is_negative))
    }
}
