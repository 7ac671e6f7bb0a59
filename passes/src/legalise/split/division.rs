//! Wide division, through routines that a module gets when it needs them. They are written on wide integers, and then
//! split like any other function.

use flagmir_mir::target::Timing;
use flagmir_mir::{
    Block, Edge, Emit, Function, IntCond, Linkage, Op, Place, Sequence, Signature, Symbol, Symbols, Type, Value,
};

use super::{Splitter, bits_of, low_mask};
use crate::legalise::negate_if;

/// With narrower words, a target has no division that beats one bit a step.
const LEAST_DIVIDING_WORD: u16 = 32;

impl Splitter<'_> {
    /// Whether a value is negative, and its magnitude in as few whole words as are known to hold it.
    pub(super) fn sign_and_magnitude(&mut self, value: Value, signed: bool) -> (Value, Value) {
        let signed = signed && self.unsigned_bits(value) == self.width(value);
        let ty = Type::Int(self.words_for(value, signed) as u16 * self.widths.word);
        let value = self.resize(value, ty, signed);
        if !signed {
            return (self.bool(false), value);
        }
        let is_negative = self.icmp_imm(IntCond::Slt, value, 0);
        (is_negative, negate_if(self, is_negative, value))
    }

    pub(super) fn divide(&mut self, op: Op, a: Value, b: Value) -> Value {
        let (ty, signed) = (self.ty(a), matches!(op, Op::SDiv | Op::SRem));
        if let (word, 1) = self.widths.shape(ty) {
            let operands = [a, b].map(|value| self.extended_words(value, signed)[0]);
            let result = self.op(op, &operands, word);
            return self.trunc(result, ty);
        }
        let power = self.out.f.signed(b).filter(|&divisor| divisor > 0 && divisor.count_ones() == 1).map(i128::ilog2);
        let [(a_sign, a), (b_sign, b)] = [a, b].map(|value| self.sign_and_magnitude(value, signed));
        let (common, divisor_type) = (Type::Int(self.width(a).max(self.width(b))), self.ty(b));
        let (a, is_quotient) = (self.resize(a, common, false), matches!(op, Op::UDiv | Op::SDiv));
        let magnitude = match power {
            Some(power) if is_quotient => self.op_imm(Op::LShr, a, power),
            Some(power) => self.op_imm(Op::And, a, low_mask(power as u16)),
            None if self.widths.is_legal(common) => {
                let b = self.resize(b, common, false);
                if is_quotient { self.udiv(a, b) } else { self.urem(a, b) }
            }
            None => {
                let types = [common, divisor_type];
                let routine = self.routines.symbol(types, self.widths.word, self.symbols);
                let routine = self.out.f.symbol_address(routine);
                self.split_call(routine, &Signature::new(&types, &types), &[a, b])[usize::from(!is_quotient)]
            }
        };
        let is_negative = if is_quotient { self.xor(a_sign, b_sign) } else { a_sign };
        let magnitude = self.resize(magnitude, ty, false);
        negate_if(self, is_negative, magnitude)
    }
}

/// Functions from an unsigned dividend and divisor to their quotient and remainder.
pub(super) struct Routines {
    timing: Timing,
    known: Vec<([Type; 2], Symbol)>,
    /// Not yet in the module.
    pub written: Vec<Function>,
}

impl Routines {
    pub fn new(timing: Timing) -> Self {
        Self { timing, known: Vec::new(), written: Vec::new() }
    }

    fn symbol(&mut self, types: [Type; 2], word_bits: u16, symbols: &mut Symbols) -> Symbol {
        if let Some(&(_, symbol)) = self.known.iter().find(|(known, _)| *known == types) {
            return symbol;
        }
        let symbol = symbols.fresh(&format!("divide_{}_{}", types[0], types[1]));
        symbols[symbol].linkage = Linkage::Private;
        self.known.push((types, symbol));
        let mut f = Function::new(symbol, Signature::new(&types, &types));
        let (word, block) = (Type::Int(word_bits), f.entry());
        let [a, b] = [0, 1].map(|index| f[block].params[index]);
        let mut routine = Routine { out: Sequence::new(&mut f, Place::default()), block, timing: self.timing };
        if word_bits < LEAST_DIVIDING_WORD {
            routine.by_bits(a, b, 0);
        } else if types[1] == word {
            routine.by_half_words(a, b);
        } else if self.timing == Timing::Variable {
            routine.short_cut(a, b, self.symbol([types[0], word], word_bits, symbols), word);
            routine.by_bits(a, b, word_bits);
        } else {
            routine.by_bits(a, b, 0);
        }
        self.written.push(f);
        symbol
    }
}

struct Routine<'a> {
    out: Sequence<'a>,
    block: Block,
    timing: Timing,
}

impl Routine<'_> {
    /// Ends the current block, and goes on in `next`.
    fn end(&mut self, op: Op, args: &[Value], edges: impl IntoIterator<Item = Edge>, next: Block) {
        self.out.f[self.block].insts = std::mem::take(&mut self.out.insts);
        self.out.f.terminate(std::mem::replace(&mut self.block, next), op, args, edges);
    }

    /// Leaves a divisor of one word to the routine for those.
    fn short_cut(&mut self, a: Value, b: Value, routine: Symbol, word: Type) {
        let [short, long] = [(); 2].map(|()| self.out.f.add_block());
        let high = self.out.op_imm(Op::LShr, b, bits_of(word));
        let is_short = self.out.icmp_imm(IntCond::Eq, high, 0);
        self.end(Op::Branch, &[is_short], [short, long].map(|to| Edge::new(to, &[])), short);
        let out = &mut self.out;
        let (types, routine, low) = ([out.ty(a), word], out.f.symbol_address(routine), out.trunc(b, word));
        let results = out.call(routine, Signature::new(&types, &types), &[a, low]);
        let remainder = out.zext(results[1], out.f.ty(b));
        self.end(Op::Return, &[results[0], remainder], [], long);
    }

    /// One bit a step. The dividend's top `skipped` bits are known to be less than the divisor.
    fn by_bits(&mut self, a: Value, b: Value, skipped: u16) {
        let out = &mut self.out;
        let (dividend, divisor) = (out.ty(a), out.ty(b));
        let (steps, no_carry) = (bits_of(dividend) - skipped, out.bool(false));
        let counter = if steps <= 256 { Type::I8 } else { Type::I16 };
        let top = if skipped == 0 { out.int(divisor, 0) } else { out.op_imm(Op::LShr, a, steps) };
        let rest = if skipped == 0 { a } else { out.op_imm(Op::Shl, a, skipped) };
        let first = [rest, out.resize(top, divisor, false), out.int(counter, steps)];
        let [body, done] = [(); 2].map(|()| out.f.add_block());
        let [quotient, remainder, left] = [dividend, divisor, counter].map(|ty| out.f.add_param(body, ty));
        self.end(Op::Jump, &[], [Edge::new(body, &first)], body);

        // The dividend leaves at the top as the quotient enters at the bottom.
        let out = &mut self.out;
        let (quotient, bit) = out.addc(quotient, quotient, no_carry);
        let (remainder, overflows) = out.addc(remainder, remainder, bit);
        let (reduced, borrows) = out.subb(remainder, b, no_carry);
        let keeps = out.xor(overflows, borrows);
        let [quotient, remainder] = if self.timing == Timing::Variable {
            let [subtract, join] = [(); 2].map(|()| out.f.add_block());
            let joined = [dividend, divisor].map(|ty| out.f.add_param(join, ty));
            let edges = [Edge::new(join, &[quotient, remainder]), Edge::new(subtract, &[])];
            self.end(Op::Branch, &[keeps], edges, subtract);
            let marked = self.out.op_imm(Op::Or, quotient, 1);
            self.end(Op::Jump, &[], [Edge::new(join, &[marked, reduced])], join);
            joined
        } else {
            let fits = out.not(keeps);
            let digit = out.zext(fits, dividend);
            [out.or(quotient, digit), out.select(keeps, remainder, reduced)]
        };
        let left = self.out.op_imm(Op::Sub, left, 1);
        let goes_on = self.out.icmp_imm(IntCond::Ne, left, 0);
        self.end(Op::Branch, &[goes_on], [Edge::new(body, &[quotient, remainder, left]), Edge::new(done, &[])], done);
        self.end(Op::Return, &[quotient, remainder], [], done);
    }

    /// Long division by one word, with digits of half a word, and no branch.
    fn by_half_words(&mut self, a: Value, b: Value) {
        let out = &mut self.out;
        let (dividend, word) = (out.ty(a), out.ty(b));
        let (half, shift) = (bits_of(word) / 2, out.clz(b));
        let (divisor, complement) = (out.shl(b, shift), out.not(shift));
        let (mut quotient, mut remainder) = (out.int(dividend, 0), None);
        for start in (0..bits_of(dividend)).step_by(bits_of(word).into()).rev() {
            let lowered = out.op_imm(Op::LShr, a, start);
            let next = out.trunc(lowered, word);
            let (digits, rest) = match remainder {
                None => {
                    let digits = out.udiv(next, b);
                    let multiple = out.mul(digits, b);
                    let rest = out.sub(next, multiple);
                    (digits, out.shl(rest, shift))
                }
                Some(before) => {
                    // The remainder is scaled as the divisor is, which leaves room for this word's top bits.
                    let nudged = out.op_imm(Op::LShr, next, 1);
                    let (top_bits, next) = (out.lshr(nudged, complement), out.shl(next, shift));
                    let (upper, lower) = (out.op_imm(Op::LShr, next, half), out.op_imm(Op::And, next, low_mask(half)));
                    let before = out.or(before, top_bits);
                    let (high, rest) = divide_digit(out, before, upper, divisor);
                    let (low, rest) = divide_digit(out, rest, lower, divisor);
                    let high = out.op_imm(Op::Shl, high, half);
                    (out.or(high, low), rest)
                }
            };
            let digits = out.zext(digits, dividend);
            let raised = out.op_imm(Op::Shl, digits, start);
            (quotient, remainder) = (out.or(quotient, raised), Some(rest));
        }
        let remainder = out.lshr(remainder.expect("the dividend has words"), shift);
        self.end(Op::Return, &[quotient, remainder], [], self.block);
    }
}

/// Divides a remainder and one more half-word digit by a greater divisor whose top bit is set.
fn divide_digit(out: &mut Sequence, remainder: Value, digit: Value, divisor: Value) -> (Value, Value) {
    let (word, no_carry) = (out.ty(divisor), out.bool(false));
    let half = bits_of(word) / 2;
    let (high, low) = (out.op_imm(Op::LShr, divisor, half), out.op_imm(Op::And, divisor, low_mask(half)));
    // Dividing by the high half alone gives at most two too many.
    let mut quotient = out.udiv(remainder, high);
    let (high_part, low_part) = (out.mul(quotient, high), out.mul(quotient, low));
    let rest = out.sub(remainder, high_part);
    let rest = out.op_imm(Op::Shl, rest, half);
    let rest = out.or(rest, digit);
    let (mut rest, mut is_negative) = out.subb(rest, low_part, no_carry);
    for _ in 0..2 {
        let mask = out.sext(is_negative, word);
        let addend = out.and(divisor, mask);
        let (sum, wraps) = out.addc(rest, addend, no_carry);
        (quotient, rest, is_negative) = (out.add(quotient, mask), sum, out.xor(is_negative, wraps));
    }
    (quotient, rest)
}
