//! Splits integers that the target has no register for into words.
//!
//! ```text
//! %x = zext i64 %a to i128               %lo, %hi = umulw i64 %a, %b
//! %y = zext i64 %b to i128               %r, %k = addc i64 %lo, %c, 0
//! %z = zext i64 %c to i128               %w = zext i1 %k to i64
//! %p = mul i128 %x, %y             =>    %h = add i64 %hi, %w
//! %s = add i128 %p, %z
//! %t = lshr i128 %s, 64
//! %r = trunc i128 %s to i64
//! %h = trunc i128 %t to i64
//! ```
//!
//! Afterwards each integer is `i1`, or a power of two from `i8` up to a word or a pointer, whichever is wider. Offsets,
//! lengths and addresses are as wide as pointers, and no function has more results than there are registers for.
//!
//! A narrow integer of an odd width becomes one word, of the next such type. In both cases the bits of the top word
//! beyond the width are kept zero. Nothing here branches on a value, except division when timing is variable.

mod arithmetic;
mod calls;
mod division;
mod floats;
mod memory;
mod params;
mod shifts;
mod switch;

use cranelift_entity::{EntityRef, SecondaryMap};
use flagmir_mir::target::Traits;
use flagmir_mir::{
    Emit, Function, Inst, Op, Place, Result, Sequence, Symbols, Type, Value, Values, VectorOp, bail, ensure,
};
use smallvec::smallvec;

use self::division::Routines;
use self::params::KeptWords;
use super::{bits_of, fold, has_odd_offset, low_mask, resize_offset, widest_bits};
use crate::Context;

/// A module pass, because wide division adds a function.
pub fn split_wide(functions: &mut Vec<Function>, cx: &mut Context) -> Result<()> {
    let widths = Widths::new(cx.traits());
    let mut routines = Routines::new(cx.timing());
    let mut at = 0;
    while let Some(f) = functions.get_mut(at) {
        if widths.affect(f) {
            let flow = cx.ordered_flow(f);
            let kept = KeptWords::new(f, &flow, widths);
            let (out, parts, pool) = (Sequence::new(f, Place::default()), SecondaryMap::new(), Vec::with_capacity(32));
            let splitter = Splitter { out, widths, parts, pool, symbols: cx.symbols, routines: &mut routines };
            splitter.run(&kept).map_err(|error| error.in_function(cx.symbols[f.symbol].name()))?;
            functions.append(&mut routines.written);
        }
        at += 1;
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Widths {
    word: u16,
    widest: u16,
    offset_type: Type,
    max_results: usize,
}

impl Widths {
    fn new(traits: &Traits) -> Self {
        let (word, max_results) = (traits.word_bits, traits.max_results);
        Self { word, widest: widest_bits(traits), offset_type: traits.offset_type(), max_results }
    }

    #[inline]
    fn is_legal(self, ty: Type) -> bool {
        ty.int_bits().is_none_or(|bits| bits == 1 || bits.is_power_of_two() && (8..=self.widest).contains(&bits))
    }

    /// The type and the number of a type's words.
    fn shape(self, ty: Type) -> (Type, usize) {
        match ty {
            Type::Int(bits) if bits > self.widest => (Type::Int(self.word), bits.div_ceil(self.word).into()),
            Type::Int(bits @ 2..) => (Type::Int(bits.next_power_of_two().max(8)), 1),
            _ => (ty, 1),
        }
    }

    /// How many bits of the top word lie beyond the type's width.
    fn padding(self, ty: Type) -> u16 {
        let (word, count) = self.shape(ty);
        bits_of(word) * count as u16 - bits_of(ty)
    }

    fn affect(self, f: &Function) -> bool {
        !(0..f.value_count()).all(|index| self.is_legal(f.ty(Value::new(index))))
            || f.all_insts().any(|inst| has_odd_offset(f, inst, self.offset_type))
            || f.signatures.values().chain([&f.signature]).any(|signature| self.changes(signature))
    }
}

/// What stands for a value of an illegal type.
#[derive(Clone, Copy, Default)]
struct Parts {
    /// Where its words start in the pool, lowest first.
    start: u32,
    /// How many bits are known to hold it as a signed number.
    signed_bits: u16,
}

/// Emits operations on any types: one on an illegal type is split at once, and gives a value that only names its
/// words. So an operation can be written in terms of other wide ones.
struct Splitter<'a> {
    out: Sequence<'a>,
    widths: Widths,
    parts: SecondaryMap<Value, Parts>,
    pool: Vec<Value>,
    symbols: &'a mut Symbols,
    routines: &'a mut Routines,
}

impl Emit for Splitter<'_> {
    fn function(&mut self) -> &mut Function {
        self.out.f
    }

    fn append(&mut self, inst: Inst) {
        self.out.append(inst);
    }

    fn place(&self) -> Place {
        self.out.place
    }

    fn op(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        if self.widths.is_legal(ty) && self.is_legal(args[0]) {
            return fold::known(self.out.f, op, args, ty).unwrap_or_else(|| self.out.op(op, args, ty));
        }
        let (a, b) = (args[0], args[args.len() - 1]);
        match op {
            Op::Add | Op::Sub => self.sum(op, a, b),
            Op::Mul => self.product(a, b),
            Op::UDiv | Op::URem | Op::SDiv | Op::SRem => self.divide(op, a, b),
            Op::And | Op::Or | Op::Xor | Op::Select | Op::Opaque => self.word_by_word(op, args, ty),
            Op::Shl | Op::LShr | Op::AShr | Op::RotL | Op::RotR => self.shift(op, a, b),
            Op::Clz | Op::Ctz | Op::Popcnt => self.count_bits(op, a),
            Op::Bswap => self.swap_bytes(a),
            Op::ICmp(cond) => self.compare(cond, a, b),
            Op::ZExt | Op::SExt | Op::Trunc => self.change_width(a, ty, op == Op::SExt),
            Op::SIToF | Op::UIToF => self.int_to_float(op, a, ty),
            Op::FToSI | Op::FToUI => self.float_to_int(op, a, ty),
            Op::Bitcast => self.through_memory(a, ty),
            _ => unreachable!("`{}` has no single result that is computed from integers", op.name()),
        }
    }

    fn op_pair(&mut self, op: Op, args: &[Value], types: [Type; 2]) -> (Value, Value) {
        match op {
            _ if self.widths.is_legal(types[0]) => self.word_pair(op, args, types),
            Op::AddC | Op::SubB => self.sum_with_carry(op, args[0], args[1], args[2]),
            _ => self.double_product(args[0], args[1], op == Op::SMulW),
        }
    }
}

impl Splitter<'_> {
    fn run(mut self, kept: &KeptWords) -> Result<()> {
        let (mut result_area, first_new) = (None, self.out.f.insts.len());
        // Edges are rewritten by the parameters that their blocks had, so those change last.
        let mut new_params = Vec::new();
        for at in 0..self.out.f.layout.len() {
            let block = self.out.f.layout[at];
            let insts = std::mem::take(&mut self.out.f[block].insts);
            self.out.insts = Vec::with_capacity(insts.len() + 8);
            self.out.place = self.out.f[insts[0]].place;
            if at == 0 {
                result_area = self.receive_params();
            } else if let Some(params) = self.split_params(block, kept) {
                new_params.push((block, params));
            }
            for inst in insts {
                self.out.place = self.out.f[inst].place;
                match self.out.f[inst].op {
                    Op::Return => self.return_from(inst, result_area),
                    Op::Switch => self.switch(inst)?,
                    op if self.has_wide_lane(inst) => {
                        bail!(at self.place(), "this `{}` has a lane or a mask wider than the target's words", op.name())
                    }
                    _ => self.instruction(inst),
                }
                let fits = self.out.f.insts.len() - first_new <= Function::MAX_SIZE;
                ensure!(fits, at self.place(), "its wide integers make over {} instructions", Function::MAX_SIZE);
            }
            self.split_edges(block, kept);
            self.out.f[block].insts = std::mem::take(&mut self.out.insts);
        }
        let f = self.out.f;
        for (block, params) in new_params {
            f[block].params.clear();
            params.into_iter().for_each(|param| f.attach_param(block, param));
        }
        f.signature = self.widths.split_signature(&f.signature);
        f.remove_dead_code(None);
        Ok(())
    }

    fn has_wide_lane(&self, inst: Inst) -> bool {
        let data = &self.out.f[inst];
        VectorOp::of(self.out.f, inst).is_some()
            && !data.args.iter().chain(&data.results).all(|&value| self.is_legal(value))
    }

    fn instruction(&mut self, inst: Inst) {
        if has_odd_offset(self.out.f, inst, self.widths.offset_type) {
            return match resize_offset(self, inst, self.widths.offset_type) {
                Some(value) => self.define(self.out.f.result(inst), value),
                None => self.append(inst),
            };
        }
        let f = &*self.out.f;
        let (data, op) = (&f[inst], f[inst].op);
        let is_kept = match op {
            Op::Call(signature) => !self.widths.changes(&f[signature]),
            _ => data.args.iter().chain(&data.results).all(|&value| self.is_legal(value)),
        };
        if is_kept {
            return self.append(inst);
        }
        let args: Values = data.args.iter().map(|&arg| f.resolve(arg)).collect();
        let results = data.results.clone();
        let result_type = |index: usize| f.ty(results[index]);
        let values: Values = match op {
            Op::Call(signature) => self.split_call(args[0], &f[signature].clone(), &args[1..]),
            Op::Load => smallvec![self.split_load(result_type(0), args[0], data.offset, data.volatile)],
            Op::Store => return self.split_store(args[0], args[1], data.offset, data.volatile),
            _ if results.len() == 1 => smallvec![self.op(op, &args, result_type(0))],
            _ => Values::from_slice(&<[Value; 2]>::from(self.op_pair(op, &args, [0, 1].map(result_type)))),
        };
        results.into_iter().zip(values).for_each(|(result, value)| self.define(result, value));
    }

    /// Makes `value` stand for a value of the input.
    fn define(&mut self, original: Value, value: Value) {
        match self.is_legal(original) {
            true => self.out.f.replace(original, value),
            false => self.parts[original] = self.parts_of(value),
        }
    }

    fn is_legal(&self, value: Value) -> bool {
        self.widths.is_legal(self.out.f.ty(value))
    }

    fn width(&self, value: Value) -> u16 {
        bits_of(self.out.f.ty(value))
    }

    fn parts_of(&mut self, value: Value) -> Parts {
        let f = &mut *self.out.f;
        if let (0, Some(constant)) = (self.parts[value].signed_bits, f.signed(value)) {
            let ty = f.ty(value);
            let (word, count) = self.widths.shape(ty);
            self.parts[value] = Parts { start: self.pool.len() as u32, signed_bits: fold::signed_bits(f, value) };
            self.pool.extend((0..count as u16).map(|index| {
                let (below, valid) = (index * bits_of(word), bits_of(ty) - index * bits_of(word));
                f.constant(word, constant >> below.min(127) & low_mask(valid.min(127)))
            }));
        }
        self.parts[value]
    }

    /// A value's words, lowest first. A legal value is its own.
    fn words(&mut self, value: Value) -> Values {
        let value = self.out.f.resolve(value);
        if self.is_legal(value) {
            return smallvec![value];
        }
        let (start, count) = (self.parts_of(value).start as usize, self.widths.shape(self.out.f.ty(value)).1);
        Values::from_slice(&self.pool[start..start + count])
    }

    /// Like [`Self::words`], but if `signed`, with the sign in the top word's padding.
    fn extended_words(&mut self, value: Value, signed: bool) -> Values {
        let (mut words, padding) = (self.words(value), self.widths.padding(self.out.f.ty(value)));
        let top = words.len() - 1;
        if signed && padding > 0 && self.unsigned_bits(value) == self.width(value) {
            words[top] = if self.words_for(value, true) <= top {
                self.sign_word(words[top - 1])
            } else {
                let raised = self.op_imm(Op::Shl, words[top], padding);
                self.op_imm(Op::AShr, raised, padding)
            };
        }
        words
    }

    /// The value of these words, whose padding is zero.
    fn join(&mut self, ty: Type, words: &[Value]) -> Value {
        if self.widths.is_legal(ty) {
            return words[0];
        }
        let value = self.out.f.placeholder(ty);
        self.parts[value] = Parts { start: self.pool.len() as u32, signed_bits: bits_of(ty) };
        self.pool.extend_from_slice(words);
        value
    }

    /// The value of these words, cut or extended to the type.
    fn wrap(&mut self, ty: Type, mut words: Values, signed: bool) -> Value {
        let (word, count) = self.widths.shape(ty);
        let given_bits = words.len().min(count) as u16 * bits_of(word);
        if words.len() < count {
            let fill = if signed { self.sign_word(words[words.len() - 1]) } else { self.int(word, 0) };
            words.resize(count, fill);
        }
        if let padding @ 1.. = self.widths.padding(ty) {
            words[count - 1] = self.op_imm(Op::And, words[count - 1], low_mask(bits_of(word) - padding));
        }
        let value = self.join(ty, &words[..count]);
        if signed { self.with_signed_bits(value, given_bits) } else { value }
    }

    fn with_signed_bits(&mut self, value: Value, bits: u16) -> Value {
        if !self.is_legal(value) {
            self.parts[value].signed_bits = self.parts[value].signed_bits.min(bits);
        }
        value
    }

    fn sign_word(&mut self, word: Value) -> Value {
        self.op_imm(Op::AShr, word, self.width(word) - 1)
    }

    /// How many low bits can be set.
    fn unsigned_bits(&mut self, value: Value) -> u16 {
        let words = self.words(value);
        let top = words.iter().rposition(|&word| !self.out.f.is_zero(word)).unwrap_or(0);
        (top as u16 * self.width(words[0]) + fold::unsigned_bits(self.out.f, words[top])).min(self.width(value))
    }

    /// How many bits hold the value as a signed number.
    fn signed_bits(&mut self, value: Value) -> u16 {
        let noted = if self.is_legal(value) { self.width(value) } else { self.parts_of(value).signed_bits };
        noted.min(self.unsigned_bits(value) + 1)
    }

    /// How many words the value is the extension of; at least one.
    fn words_for(&mut self, value: Value, signed: bool) -> usize {
        let bits = if signed { self.signed_bits(value) } else { self.unsigned_bits(value) };
        bits.div_ceil(bits_of(self.widths.shape(self.out.f.ty(value)).0)).max(1).into()
    }

    fn change_width(&mut self, value: Value, to: Type, signed: bool) -> Value {
        let (mut words, (word, count)) = (self.extended_words(value, signed), self.widths.shape(to));
        let (first, given_bits, wanted_bits) = (words[0], self.width(words[0]), bits_of(word));
        if given_bits > wanted_bits {
            let mut piece = |index: u16| {
                let lowered = self.op_imm(Op::LShr, first, index * wanted_bits);
                self.trunc(lowered, word)
            };
            words = (0..(given_bits / wanted_bits).min(count as u16)).map(&mut piece).collect();
        } else if given_bits < wanted_bits {
            let mut whole = self.resize(first, word, signed);
            for (index, &piece) in (1..wanted_bits / given_bits).zip(&words[1..]) {
                let piece = self.zext(piece, word);
                let raised = self.op_imm(Op::Shl, piece, index * given_bits);
                whole = self.or(whole, raised);
            }
            words = smallvec![whole];
        }
        let (result, signed_bits) = (self.wrap(to, words, signed), self.signed_bits(value));
        if signed || bits_of(to) < self.width(value) { self.with_signed_bits(result, signed_bits) } else { result }
    }

    fn word_by_word(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        let (word, count) = self.widths.shape(ty);
        let operands: smallvec::SmallVec<[Values; 3]> = args.iter().map(|&arg| self.words(arg)).collect();
        let result = |index: usize| {
            // A select's condition is one word, for all.
            let args: Values = operands.iter().map(|words| words[index.min(words.len() - 1)]).collect();
            self.op(op, &args, word)
        };
        let words: Values = (0..count).map(result).collect();
        self.join(ty, &words)
    }
}
