//! What the targets that use the shared register allocator have in common: writing instructions, the parts of
//! selection that no instruction set changes, and the placing of slots.

use cranelift_entity::SecondaryMap;
use flagmir_mir::target::{Reg, RegSet, Selection, SlotUse, Table, Unit, Units};
use flagmir_mir::{
    Def, Emit, Extension, Function, Inst, InstData, Op, Result, Sequence, Slot, SlotData, SlotKind, Type, Value,
    Values, ensure,
};

/// A table's registers, by class.
macro_rules! registers {
    ($($class:ident: $($name:ident)*;)*) => {
        &[$($(flagmir_mir::target::Register { name: stringify!($name), class: $class },)*)*]
    };
}

pub(crate) use registers;

/// The registers from `first` to `last`.
pub(crate) const fn span(first: Reg, last: Reg) -> RegSet {
    RegSet((2 << last.0) - (1 << first.0))
}

/// A memory operand.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub base: Value,
    /// The constant 0 for none.
    pub index: Value,
    pub scale: u8,
    pub offset: i32,
}

impl Address {
    pub fn new(f: &mut Function, base: Value, offset: i32) -> Self {
        Self { base, index: f.constant(Type::I64, 0), scale: 1, offset }
    }

    /// The memory operand that starts at this argument.
    pub fn of(data: &InstData, at: usize) -> Self {
        Self { base: data.args[at], index: data.args[at + 1], scale: data.scale, offset: data.offset }
    }

    /// An instruction with this operand between the others.
    pub fn between(self, op: impl Into<Op>, before: &[Value], after: &[Value]) -> InstData {
        let mut data = InstData { scale: self.scale, offset: self.offset, ..InstData::new(op.into(), before) };
        data.args.extend_from_slice(&[self.base, self.index]);
        data.args.extend_from_slice(after);
        data
    }
}

/// Shorthands for writing machine instructions.
pub(crate) trait Write: Emit {
    /// An instruction with one result.
    fn make(&mut self, data: InstData, ty: Type) -> Value {
        let inst = self.emit(data, &[ty]);
        self.function().result(inst)
    }

    /// Names a flag that the instruction defines.
    fn flag(&mut self, inst: Inst, unit: Unit) -> Value {
        self.function().add_result(inst, Type::Flag(unit))
    }

    fn flags(&mut self, inst: Inst, units: Units) -> Values {
        units.iter().map(|unit| self.flag(inst, unit)).collect()
    }
}

impl Write for Sequence<'_> {}

pub(crate) fn flag_result(f: &Function, inst: Inst, unit: Unit) -> Option<Value> {
    f[inst].results.iter().copied().find(|&result| f.ty(result) == Type::Flag(unit))
}

/// The operands of a call or a return that must be extended to 32 bits: each one's position, and whether by its sign.
/// Constants wait for the allocator, since text gives them their parameters' types.
pub(crate) fn narrow_operands(f: &Function, inst: Inst) -> Vec<(usize, bool)> {
    let (first, params) = match f[inst].op {
        Op::Call(signature) => (1, &f[signature].params),
        _ => (0, &f.signature.results),
    };
    let narrow = (first..).zip(params).filter(|&(at, param)| {
        param.extension != Extension::None
            && param.ty.int_bits().is_some_and(|bits| bits < 32)
            && f.ty(f.arg(inst, at)) == param.ty
            && f.is_computed(f.arg(inst, at))
    });
    // An `i1` is 0 or 1 in any register.
    narrow.map(|(at, param)| (at, param.extension == Extension::Sign && param.ty != Type::I1)).collect()
}

/// Orders a switch's edges for a jump table: edge 0 stays the default, and edge `k + 1` is the one for the value `k`.
pub(crate) fn tabulate_edges(s: &mut Selection, switch: Inst) -> Result<()> {
    const MOST_ENTRIES: u128 = 1 << 20;
    let f = &mut *s.out.f;
    let old = &f[s.block].edges;
    let mut edges = vec![old[0].clone()];
    for (&case, edge) in f[switch].args[1..].iter().zip(&old[1..]) {
        let case = f.unsigned(case).unwrap_or(MOST_ENTRIES);
        ensure!(case < MOST_ENTRIES, "a jump table cannot hold the case {case}");
        edges.resize(edges.len().max(case as usize + 2), old[0].clone());
        edges[case as usize + 1] = edge.clone();
    }
    f[s.block].edges = edges.into();
    Ok(())
}

/// The registers that physical code changes.
pub(crate) fn written_registers(f: &Function, table: &Table) -> RegSet {
    f.all_insts().fold(RegSet::NONE, |written, inst| {
        let clobbers = if let Op::Machine(opcode) = f[inst].op { table.row(opcode).clobbers } else { RegSet::NONE };
        written | clobbers | f[inst].results.iter().filter_map(|&result| f.reg(result)).collect()
    })
}

/// The bottom of a frame: outgoing arguments at the stack pointer, and local slots above them.
pub(crate) struct SlotArea {
    pub bytes: u32,
    offsets: SecondaryMap<Slot, u32>,
}

impl SlotArea {
    pub fn new(f: &Function) -> Self {
        let outgoing = |slot: &SlotData| if let SlotKind::Outgoing(at) = slot.kind { at + slot.size } else { 0 };
        let (mut bytes, mut offsets) = (f.slots.values().map(outgoing).max().unwrap_or(0), SecondaryMap::new());
        // Small slots first, where offsets are short.
        let mut locals: Vec<_> = f.slots.iter().filter(|(_, slot)| slot.kind == SlotKind::Local).collect();
        locals.sort_by_key(|(_, slot)| slot.size);
        for (slot, data) in locals {
            offsets[slot] = bytes.next_multiple_of(data.align);
            bytes = offsets[slot] + data.size;
        }
        Self { bytes, offsets }
    }

    /// Turns a slot in the instruction's memory operand into an offset from the stack pointer, or from `incoming`: a
    /// register, and how far above it the caller's arguments start.
    pub fn address(&self, f: &mut Function, inst: Inst, stack_pointer: Value, incoming: (Value, u32)) {
        for at in 0..f[inst].args.len() {
            let Def::Slot(slot) = f.def(f[inst].args[at]) else { continue };
            let (base, offset) = match f[slot].kind {
                SlotKind::Local => (stack_pointer, self.offsets[slot]),
                SlotKind::Outgoing(offset) => (stack_pointer, offset),
                SlotKind::Incoming(offset) => (incoming.0, incoming.1 + offset),
            };
            f.slot_uses.push(SlotUse { inst, offset, size: f[slot].size });
            f[inst].args[at] = base;
            f[inst].offset = f[inst].offset.wrapping_add_unsigned(offset);
        }
    }
}

/// The instruction that makes every flag that a branch reads, if one does.
pub(crate) fn sole_producer(f: &Function, branch: Inst) -> Option<Inst> {
    let flags = &f[branch].args;
    f.producer(flags[0]).filter(|&first| flags.iter().all(|&flag| f.producer(flag) == Some(first)))
}
