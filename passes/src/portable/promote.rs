//! Frontends keep local variables in stack slots. A slot that is only ever accessed at constant offsets is cut into
//! pieces where accesses begin and end, and each piece becomes SSA values.
//!
//! ```text
//!     $0 = slot 16 align 8
//!     store i64 %a, [$0]
//!     store i64 %b, [$0 + 8]          =>      store i64 %a, [%to]
//!     memcpy %to, $0, i64 16                  store i64 %b, [%to + 8]
//! ```

use std::collections::BTreeMap;

use cranelift_entity::{EntitySet, SecondaryMap};
use flagmir_mir::ssa::Variables;
use flagmir_mir::{Block, Def, Emit, Function, Inst, Op, Result, Sequence, Slot, Type, Value, Variable, VectorOp};
use smallvec::SmallVec;

use super::bytes::{bytes_type, extract};
use crate::Context;

/// Promoting a slot can free another whose address it held.
const MAX_ROUNDS: usize = 4;
/// A longer copy or fill keeps its slot in memory.
const MAX_BLOCK_WORDS: u32 = 32;
/// How many copies from slot to slot the cuts are carried through.
const COPY_DEPTH: usize = 3;

pub fn promote(f: &mut Function, cx: &mut Context) -> Result<()> {
    for _ in 0..MAX_ROUNDS {
        if f.slots.is_empty() {
            break;
        }
        let flow = cx.ordered_flow(f);
        let mut promoter = Promoter::new(f, cx);
        let has_work = f.slots.keys().any(|slot| !promoter.pinned.contains(slot));
        if !has_work {
            break;
        }
        promoter.cut(f);
        for at in 0..f.layout.len() {
            let block = f.layout[at];
            Sequence::rebuild(f, block, |out, inst| promoter.rewrite(out, block, inst));
        }
        promoter.variables.finish_with(f, &flow);
        f.remove_dead_code(None);
        keep_slots(f, &promoter.pinned);
    }
    Ok(())
}

/// Drops the other slots, which nothing uses.
fn keep_slots(f: &mut Function, kept: &EntitySet<Slot>) {
    let mut renamed = SecondaryMap::<Slot, Option<Value>>::new();
    for (slot, data) in std::mem::take(&mut f.slots) {
        renamed[slot] = kept.contains(slot).then(|| f.add_slot(data.size, data.align, data.kind));
    }
    if !f.slots.is_empty() {
        f.rewrite_uses(|f, value| match f.def(value) {
            Def::Slot(slot) => renamed[slot].expect("a slot in use is kept"),
            _ => value,
        });
    }
}

/// A byte of a slot.
type Spot = (Slot, u32);

/// The bytes from one cut to the next.
#[derive(Clone, Copy, Default)]
struct Piece {
    /// The type of an access that starts here, preferring a narrow one.
    hint: Option<Type>,
    variable: Option<Variable>,
}

struct Promoter {
    pointer_bits: u16,
    word_bytes: u32,
    /// Where the results of `ptradd`s point.
    derived: SecondaryMap<Value, Option<(Slot, i64)>>,
    /// The slots that stay in memory.
    pinned: EntitySet<Slot>,
    cuts: BTreeMap<Spot, Piece>,
    variables: Variables,
}

impl Promoter {
    fn new(f: &Function, cx: &Context) -> Self {
        let mut this = Self {
            pointer_bits: cx.traits().pointer_bits,
            word_bytes: u32::from(cx.traits().word_bits.max(cx.traits().pointer_bits) / 8),
            derived: SecondaryMap::new(),
            pinned: EntitySet::new(),
            cuts: BTreeMap::new(),
            variables: Variables::default(),
        };
        for &block in &f.layout {
            f[block].insts.iter().for_each(|&inst| this.examine(f, inst));
            f[block].edges.iter().flat_map(|edge| &edge.args).for_each(|&arg| this.pin(f, arg));
        }
        this
    }

    fn target(&self, f: &Function, pointer: Value) -> Option<(Slot, i64)> {
        if let Def::Slot(slot) = f.def(pointer) { Some((slot, 0)) } else { self.derived[f.resolve(pointer)] }
    }

    fn pin(&mut self, f: &Function, value: Value) {
        if let Some((slot, _)) = self.target(f, value) {
            self.pinned.insert(slot);
        }
    }

    /// How many bytes the instruction accesses through this operand, if they can be kept in values.
    fn extent(&self, f: &Function, inst: Inst, operand: usize) -> Option<u32> {
        match (f[inst].op, operand) {
            _ if f[inst].volatile || VectorOp::of(f, inst).is_some() => None,
            (Op::Load, 0) => Some(f.ty(f.result(inst)).bytes(self.pointer_bits)),
            (Op::Store, 1) => Some(f.ty(f.arg(inst, 0)).bytes(self.pointer_bits)),
            (Op::MemCopy | Op::MemMove | Op::MemSet, 0 | 1) => {
                f.unsigned(f[inst].args[2])?.try_into().ok().filter(|&bytes| bytes <= MAX_BLOCK_WORDS * self.word_bytes)
            }
            _ => None,
        }
    }

    fn examine(&mut self, f: &Function, inst: Inst) {
        for (operand, &arg) in f[inst].args.iter().enumerate() {
            let Some((slot, offset)) = self.target(f, arg) else { continue };
            if f[inst].op == Op::PtrAdd
                && let Some(bytes) = f.signed(f[inst].args[1]).and_then(|bytes| i32::try_from(bytes).ok())
            {
                self.derived[f.result(inst)] = Some((slot, offset + i64::from(bytes)));
                continue;
            }
            let start = offset + i64::from(f[inst].offset);
            let is_inside = |bytes: u32| start >= 0 && start + i64::from(bytes) <= f[slot].size.into();
            if !self.extent(f, inst, operand).is_some_and(is_inside) {
                self.pinned.insert(slot);
            }
        }
    }

    /// Where the instruction's access through this operand starts, if that is in a slot being promoted.
    fn spot(&self, f: &Function, inst: Inst, operand: usize) -> Option<Spot> {
        let (slot, offset) = self.target(f, f[inst].args[operand]).filter(|&(slot, _)| !self.pinned.contains(slot))?;
        Some((slot, (offset + i64::from(f[inst].offset)) as u32))
    }

    fn cut(&mut self, f: &Function) {
        let mut blocks = Vec::new();
        for inst in f.all_insts() {
            for operand in 0..f[inst].args.len().min(2) {
                let (Some(bytes), Some(spot)) = (self.extent(f, inst, operand), self.spot(f, inst, operand)) else {
                    continue;
                };
                self.cuts.entry((spot.0, spot.1 + bytes)).or_default();
                let hint = &mut self.cuts.entry(spot).or_default().hint;
                let ty = match f[inst].op {
                    Op::Load => f.ty(f.result(inst)),
                    Op::Store => f.ty(f.arg(inst, 0)),
                    _ => {
                        blocks.push((spot, bytes, self.spot(f, inst, 1 - operand)));
                        continue;
                    }
                };
                // Among types of one size: a pointer or a float, else the integer with no padding.
                let rank = |ty: &Type| (ty.bytes(self.pointer_bits), ty.is_int(), std::cmp::Reverse(ty.int_bits()));
                *hint = hint.iter().copied().chain([ty]).min_by_key(rank);
            }
        }
        for _ in 0..COPY_DEPTH {
            for &((slot, start), bytes, other) in &blocks {
                let Some((other, other_start)) = other else { continue };
                let theirs: SmallVec<[_; 8]> = self
                    .cuts
                    .range((other, other_start)..(other, other_start + bytes))
                    .map(|(at, piece)| (at.1, piece.hint))
                    .collect();
                for (offset, hint) in theirs {
                    let ours = &mut self.cuts.entry((slot, start + offset - other_start)).or_default().hint;
                    *ours = ours.or(hint);
                }
            }
        }
        // What is only copied goes in words.
        for &(spot, bytes, _) in &blocks {
            for (mut offset, size) in self.pieces(spot, bytes) {
                let (end, is_typed) = (offset + size, self.hint((spot.0, spot.1 + offset), size).is_some());
                while offset < end && !is_typed {
                    self.cuts.entry((spot.0, spot.1 + offset)).or_default();
                    offset += 1 << (end - offset).min(self.word_bytes).ilog2();
                }
            }
        }
    }

    /// The offset from `spot`, and the size, of each piece of an access.
    fn pieces(&self, (slot, start): Spot, bytes: u32) -> SmallVec<[(u32, u32); 4]> {
        let ends = self.cuts.range((slot, start)..=(slot, start + bytes)).skip(1).map(|(at, _)| at.1 - start);
        ends.scan(0, |offset, end| Some((*offset, end - std::mem::replace(offset, end)))).collect()
    }

    fn hint(&self, spot: Spot, size: u32) -> Option<Type> {
        self.cuts[&spot].hint.filter(|ty| ty.bits(self.pointer_bits) == bytes_type(size).bits(0))
    }

    fn variable(&mut self, spot: Spot, size: u32) -> (Variable, Type) {
        let ty = self.hint(spot, size).unwrap_or(bytes_type(size));
        let piece = self.cuts.get_mut(&spot).expect("an access starts at a cut");
        (*piece.variable.get_or_insert_with(|| self.variables.declare(ty)), ty)
    }

    fn rewrite(&mut self, out: &mut Sequence, block: Block, inst: Inst) {
        let spot = |operand| self.spot(out.f, inst, operand);
        match out.f[inst].op {
            Op::Load if let Some(spot) = spot(0) => {
                let result = out.f.result(inst);
                let value = self.read(out, block, spot, out.f.ty(result));
                out.f.replace(result, value);
            }
            Op::Store if let Some(spot) = spot(1) => self.write(out, block, spot, out.f.arg(inst, 0)),
            Op::MemCopy | Op::MemMove | Op::MemSet if spot(0).or(spot(1)).is_some() => {
                self.rewrite_block(out, block, inst)
            }
            _ => out.append(inst),
        }
    }

    fn rewrite_block(&mut self, out: &mut Sequence, block: Block, inst: Inst) {
        let ([to, from], spots) = (out.f.args(inst), [0, 1].map(|operand| self.spot(out.f, inst, operand)));
        let (slot, start) = spots[0].or(spots[1]).expect("one side is promoted");
        let bytes = self.extent(out.f, inst, 0).expect("a promoted access has a size");
        let mut values = SmallVec::<[(u32, Value); 8]>::new();
        for (offset, size) in self.pieces((slot, start), bytes) {
            let ty = self.variable((slot, start + offset), size).1;
            let value = match spots[1] {
                Some((slot, start)) => self.read(out, block, (slot, start + offset), ty),
                None if out.f[inst].op == Op::MemSet => repeat_byte(out, from, size),
                None => out.load(ty, from, offset as i32),
            };
            values.push((offset, value));
        }
        for (offset, value) in values {
            match spots[0] {
                Some(_) => self.write(out, block, (slot, start + offset), value),
                None => out.store(value, to, offset as i32),
            }
        }
    }

    /// The pieces that overlap some bytes: where each starts, relative to them, and its size.
    fn overlapping(&self, (slot, start): Spot, bytes: u32) -> SmallVec<[(i64, u32); 4]> {
        let first = self.cuts.range(..=(slot, start)).next_back().expect("an access starts at a cut").0.1;
        let last = self.cuts.range((slot, start + bytes)..).next().expect("an access ends at a cut").0.1;
        let relative = |(offset, size)| (i64::from(first + offset) - i64::from(start), size);
        self.pieces((slot, first), last - first).into_iter().map(relative).collect()
    }

    /// Only a copy between slots that are cut differently reads part of a piece.
    fn read(&mut self, out: &mut Sequence, block: Block, (slot, start): Spot, ty: Type) -> Value {
        let (bytes, pointer_bits) = (ty.bytes(self.pointer_bits), self.pointer_bits);
        let mut whole = None;
        for (offset, size) in self.overlapping((slot, start), bytes) {
            let variable = self.variable((slot, start.wrapping_add_signed(offset as i32)), size).0;
            let piece = self.variables.read(out.f, block, variable);
            let skipped = (-offset).max(0) as u32;
            if offset <= 0 && size - skipped >= bytes {
                return extract(out, piece, skipped, ty, pointer_bits);
            }
            let piece = extract(out, piece, skipped, bytes_type(size - skipped), pointer_bits);
            let piece = out.resize(piece, bytes_type(bytes), false);
            whole = Some(whole.map_or(piece, |lower| {
                let shifted = out.op_imm(Op::Shl, piece, offset * 8);
                out.or(lower, shifted)
            }));
        }
        extract(out, whole.expect("a type has bytes"), 0, ty, pointer_bits)
    }

    fn write(&mut self, out: &mut Sequence, block: Block, (slot, start): Spot, value: Value) {
        for (offset, size) in self.pieces((slot, start), out.ty(value).bytes(self.pointer_bits)) {
            let (variable, ty) = self.variable((slot, start + offset), size);
            let piece = extract(out, value, offset, ty, self.pointer_bits);
            self.variables.write(block, variable, piece);
        }
    }
}

fn repeat_byte(out: &mut Sequence, byte: Value, size: u32) -> Value {
    let mut value = out.resize(byte, bytes_type(size), false);
    for doubling in 0..size.next_power_of_two().ilog2() {
        let shifted = out.op_imm(Op::Shl, value, 8 << doubling);
        value = out.or(value, shifted);
    }
    value
}
