//! Instruction selection.
//!
//! A word is two bytes, and `low`, `high` and `pair` only give them names, so logic and shifts are selected byte by byte
//! and cost nothing where a byte is known. That also undoes C's promotions. An `i1` is a byte that is 0 or 1.

mod arithmetic;
mod condition;
mod shifts;
mod steady;

use flagmir_mir::analysis::ranges::{self, Known};
use flagmir_mir::target::{Selection, Timing};
use flagmir_mir::{Def, Emit, Function, Inst, InstData, Op, Result, Type, Value, bail};

use super::abi::is_word;
use super::meaning::{instruction, make};
use super::table::{Key, Shape};

/// The furthest that an access is from its pointer: within an index register's reach, with room for a second byte.
const LONGEST_OFFSET: i32 = 120;

struct Selector<'s, 'a> {
    s: &'s mut Selection<'a>,
}

pub(super) fn select(s: &mut Selection, inst: Inst) -> Result<()> {
    let mut selector = Selector { s };
    let results = selector.f()[inst].results.clone();
    if let Some(value) = selector.select(inst)? {
        selector.s.out.f.replace(results[0], value);
    }
    Ok(())
}

impl Selector<'_, '_> {
    fn f(&self) -> &Function {
        self.s.out.f
    }

    /// Gives the first result, if the instruction has one and it is not yet replaced.
    fn select(&mut self, inst: Inst) -> Result<Option<Value>> {
        let f = self.f();
        if f[inst].args.iter().chain(&f[inst].results).any(|&value| f.ty(value).is_float()) {
            bail!("z80 has no floating point");
        }
        let (op, Some(&result)) = (f[inst].op, f[inst].results.first()) else {
            return self.effect(inst).map(|()| None);
        };
        let (ty, a, b) = (f.ty(result), f.arg(inst, 0), f.arg(inst, f[inst].args.len().min(2) - 1));
        Ok(Some(match op {
            Op::Add | Op::PtrAdd => self.add(a, b, ty),
            Op::Sub => self.subtract(a, b, ty),
            Op::AddC | Op::SubB => self.add_with_carry(inst),
            Op::Mul => self.multiply(a, b, ty),
            Op::UMulW => self.multiply_wide(inst),
            Op::UDiv | Op::URem => self.divide(op, a, b, ty),
            Op::Or if let Some(joined) = self.funnel(a, b, ty) => joined,
            Op::And | Op::Or | Op::Xor => self.bytewise(op, a, b),
            Op::Shl | Op::LShr | Op::AShr | Op::RotL | Op::RotR => self.shift(op, a, b),
            Op::Bswap => {
                let bytes: Vec<Value> = self.bytes(a).into_iter().rev().collect();
                self.join(&bytes)
            }
            Op::ZExt | Op::SExt => self.extend(a, ty, op == Op::SExt),
            Op::Trunc => {
                let (low, mask) = (self.half(a, 0), self.byte(if ty == Type::I1 { 1 } else { 255 }));
                if self.known(a).max <= 1 { low } else { self.logic(Op::And, low, mask) }
            }
            // Only a loop's count asks for this: the rest have become branches or masks.
            Op::Select => {
                let (other, carry) = (self.f().arg(inst, 2), self.in_carry(a));
                self.choose(carry, b, other)
            }
            Op::PtrToInt | Op::IntToPtr | Op::Opaque => a,
            Op::ICmp(cond) => self.compare_to_bit(cond, a, b),
            Op::Load => {
                let key = if is_word(ty) { Key::LoadWord } else { Key::Ld };
                let load = self.access(key, &[], a, self.f()[inst].offset, self.f()[inst].volatile);
                self.result_of(load, ty)
            }
            _ => return self.effect(inst).map(|()| None),
        }))
    }

    fn effect(&mut self, inst: Inst) -> Result<()> {
        let f = self.f();
        match f[inst].op {
            Op::Store => {
                let [value, pointer] = f.args(inst);
                self.store(value, pointer, f[inst].offset, f[inst].volatile)
            }
            Op::MemCopy | Op::MemMove | Op::MemSet => self.bulk_memory(inst),
            Op::Branch => self.branch(f.arg(inst, 0)),
            Op::Trap => drop(self.s.out.emit(instruction(Key::Trap, &[]), &[])),
            Op::Return | Op::Call(_) => self.s.out.append(inst),
            op => bail!("z80 has no instruction for `{}`", op.name()),
        }
        Ok(())
    }

    fn make(&mut self, key: Key, args: &[Value]) -> Value {
        make(&mut self.s.out, key, args)
    }

    fn result_of(&mut self, data: InstData, ty: Type) -> Value {
        let inst = self.s.out.emit(data, &[ty]);
        self.f().result(inst)
    }

    fn is_steady(&self) -> bool {
        self.s.timing == Timing::Constant
    }

    fn byte(&mut self, value: u8) -> Value {
        self.s.out.int(Type::I8, value)
    }

    fn word(&mut self, value: i32) -> Value {
        self.s.out.int(Type::I16, value)
    }

    fn constant(&self, value: Value) -> Option<u16> {
        self.f().unsigned(value).map(|value| value as u16)
    }

    fn known(&self, value: Value) -> Known {
        let anything = Known::anything(self.f().ty(value).bits(16).into());
        ranges::known(self.f(), self.s.flow, value).unwrap_or(anything)
    }

    fn fits_a_byte(&self, value: Value) -> bool {
        self.known(value).max < 256
    }

    fn is_word(&self, value: Value) -> bool {
        is_word(self.f().ty(value))
    }

    /// The operands of the value's instruction, if nothing else needs that.
    fn sole<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.s.local(value, op).filter(|_| self.s.has_one_use(value))
    }

    /// The low byte, or for `index` 1 the high one.
    fn half(&mut self, value: Value, index: u32) -> Value {
        let known = self.known(value);
        let [ones, possible] = [known.ones, known.possible].map(|bits| (bits >> (8 * index)) as u8);
        match () {
            _ if ones == possible => self.byte(ones),
            _ if !self.is_word(value) => value,
            _ => self.make(if index == 0 { Key::Low } else { Key::High }, &[value]),
        }
    }

    /// Lowest first.
    fn bytes(&mut self, value: Value) -> Vec<Value> {
        (0..=u32::from(self.is_word(value))).map(|index| self.half(value, index)).collect()
    }

    fn join(&mut self, bytes: &[Value]) -> Value {
        match (bytes, self.constant(bytes[0]), self.constant(bytes[bytes.len() - 1])) {
            (&[only], ..) => only,
            (_, Some(low), Some(high)) => self.word((low | high << 8).into()),
            _ => self.make(Key::Pair, bytes),
        }
    }

    /// The value, in a form that does not need its high byte if that is known to be zero.
    fn trimmed(&mut self, value: Value) -> Value {
        if !self.is_word(value) || !self.fits_a_byte(value) {
            return value;
        }
        let bytes = self.bytes(value);
        self.join(&bytes)
    }

    fn bytewise(&mut self, op: Op, a: Value, b: Value) -> Value {
        let pairs: Vec<_> = self.bytes(a).into_iter().zip(self.bytes(b)).collect();
        let bytes: Vec<Value> = pairs.into_iter().map(|(a, b)| self.logic(op, a, b)).collect();
        self.join(&bytes)
    }

    fn logic(&mut self, op: Op, mut a: Value, mut b: Value) -> Value {
        if self.constant(a).is_some() {
            (a, b) = (b, a);
        }
        match (op, self.constant(a), self.constant(b)) {
            (Op::And, Some(a), Some(b)) => self.byte((a & b) as u8),
            (Op::Or, Some(a), Some(b)) => self.byte((a | b) as u8),
            (Op::Xor, Some(a), Some(b)) => self.byte((a ^ b) as u8),
            (Op::And, _, Some(255)) | (Op::Or | Op::Xor, _, Some(0)) => a,
            (Op::And, _, Some(0)) | (Op::Or, _, Some(255)) => b,
            (Op::And, ..) => self.make(Key::And, &[a, b]),
            (Op::Or, ..) => self.make(Key::Or, &[a, b]),
            _ => self.make(Key::Xor, &[a, b]),
        }
    }

    fn extend(&mut self, value: Value, to: Type, signed: bool) -> Value {
        let is_bit = self.f().ty(value) == Type::I1;
        let high = match signed {
            true if is_bit => {
                let carry = self.in_carry(value);
                self.make(Key::Mask, &[carry])
            }
            true => self.sign_byte(value),
            false => self.byte(0),
        };
        let low = if signed && is_bit { high } else { self.half(value, 0) };
        self.join(&[low, high][..=usize::from(is_word(to))])
    }

    fn is_static(&self, pointer: Value) -> bool {
        matches!(self.f().def(pointer), Def::Symbol(_) | Def::Slot(_))
    }

    /// A pointer as another and a constant.
    fn split_offset(&self, mut pointer: Value, mut offset: i32) -> (Value, i32) {
        while let Some([base, distance]) = self.f().made_by(pointer, Op::PtrAdd)
            && let Some(distance) = self.constant(distance)
            && let sum = i32::from((offset as i16).wrapping_add(distance as i16))
            && (self.is_static(base) || (sum.abs() <= LONGEST_OFFSET && self.s.local_producer(pointer).is_some()))
        {
            (pointer, offset) = (base, sum);
        }
        (pointer, (offset as i16).into())
    }

    /// The address of a symbol or a slot, plus a constant.
    fn static_address(&mut self, base: Value, offset: i32) -> Value {
        let key = if matches!(self.f().def(base), Def::Slot(_)) { Key::Lea } else { Key::LdAddress };
        let no_index = self.word(0);
        self.result_of(instruction(key, &[base, no_index]).with_offset(offset), Type::Ptr)
    }

    fn access(&mut self, key: Key, first: &[Value], pointer: Value, offset: i32, volatile: bool) -> InstData {
        let (mut base, mut offset) = self.split_offset(pointer, offset);
        if let Some([table, index]) =
            self.sole(base, Op::PtrAdd).filter(|&[table, _]| offset != 0 && self.is_static(table))
        {
            let start = self.static_address(table, offset);
            (base, offset) = (self.add(start, index, Type::Ptr), 0);
        } else if !self.is_static(base) && offset.abs() > LONGEST_OFFSET {
            let distance = self.word(offset);
            (base, offset) = (self.make(Key::AddWord, &[base, distance]), 0);
        }
        let args = [first, &[base, self.word(0)]].concat();
        let opcode = key.opcode(if key == Key::Ld { Shape::Memory } else { Shape::Register });
        InstData { volatile, offset, ..InstData::new(Op::Machine(opcode), &args) }
    }

    fn store(&mut self, value: Value, pointer: Value, offset: i32, volatile: bool) {
        let (key, value) = (if self.is_word(value) { Key::StoreWord } else { Key::Store }, self.trimmed(value));
        let store = self.access(key, &[value], pointer, offset, volatile);
        self.s.out.emit(store, &[]);
    }

    fn bulk_memory(&mut self, inst: Inst) {
        let f = self.f();
        let (op, [to, source, length], volatile) = (f[inst].op, f.args(inst), f[inst].volatile);
        let (count, is_small) = (self.constant(length).map(i32::from), f.is_small);
        let (key, args) = match (op, count) {
            (Op::MemSet, Some(count)) if count <= if is_small { 3 } else { 16 } => {
                return (0..count).for_each(|offset| self.store(source, to, offset, volatile));
            }
            (Op::MemSet, _) => (Key::Fill, [to, source, length]),
            (_, Some(0)) => return,
            (_, Some(count @ 1..=2)) => {
                let load = self.access(if count == 2 { Key::LoadWord } else { Key::Ld }, &[], source, 0, volatile);
                let value = self.result_of(load, Type::Int(8 * count as u16));
                return self.store(value, to, 0, volatile);
            }
            (Op::MemCopy, Some(count)) if is_small || count < 48 => (Key::Ldir, [source, to, length]),
            (Op::MemCopy, Some(_)) => (Key::Copy, [source, to, length]),
            (Op::MemCopy, None) if is_small => (Key::MoveUp, [source, to, length]),
            _ => (Key::Move, [source, to, length]),
        };
        let types = &[Type::Ptr; 2][..key.facts().results.len()];
        self.s.out.emit(InstData { volatile, ..instruction(key, &args) }, types);
    }
}
