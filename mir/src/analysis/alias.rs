//! Which memory accesses may touch the same bytes.
//!
//! A pointer made by `ptradd` reaches only what its operand reaches, so most pointers can be traced to one [`Object`].

use cranelift_entity::{EntityRef, EntitySet};

use super::Flow;
use crate::{Def, Effects, Function, Inst, Op, Role, Slot, Symbol, Type, Value};

/// How many additions are followed to find an address's base.
const MAX_STEPS: usize = 6;

/// Where a pointer comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    Slot(Slot),
    Symbol(Symbol),
    /// A `noalias` or `byval` parameter of the function.
    Exclusive(Value),
    /// Any other parameter of the function.
    Shared(Value),
    /// Loaded, returned by a call, made from an integer, or one of several objects.
    Unknown,
}

/// An address as `base + index + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Value,
    pub index: Option<Value>,
    pub offset: i64,
}

impl Address {
    pub fn of(f: &Function, pointer: Value, offset: i32) -> Self {
        let mut address = Self { base: f.resolve(pointer), index: None, offset: offset.into() };
        for _ in 0..MAX_STEPS {
            let Some([base, bytes]) = f.made_by(address.base, Op::PtrAdd) else { break };
            match f.signed(bytes).and_then(|bytes| i32::try_from(bytes).ok()) {
                Some(bytes) => address.offset += i64::from(bytes),
                None if address.index.is_none() => address.index = Some(bytes),
                None => break,
            }
            address.base = base;
        }
        address
    }

    /// How many bytes this lies after `other`, if that is constant.
    pub fn distance_from(&self, other: &Address) -> Option<i64> {
        (self.base == other.base && self.index == other.index).then(|| self.offset - other.offset)
    }
}

/// The bytes that an instruction reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub object: Object,
    pub address: Address,
    /// None if it is not constant.
    pub bytes: Option<u32>,
}

/// For the portable phase.
pub struct Aliases {
    /// None until a value has been reached.
    objects: Vec<Option<Object>>,
    escaped_slots: EntitySet<Slot>,
    escaped_params: EntitySet<Value>,
    pointer_bits: u16,
}

impl Aliases {
    pub fn new(f: &Function, flow: &Flow, pointer_bits: u16) -> Self {
        let objects = vec![None; f.value_count()];
        let mut this =
            Self { objects, escaped_slots: EntitySet::new(), escaped_params: EntitySet::new(), pointer_bits };
        for (param, &value) in f.signature.params.iter().zip(&f[f.entry()].params) {
            let is_exclusive = param.noalias || matches!(param.role, Role::ByVal { .. });
            this.objects[value.index()] =
                Some(if is_exclusive { Object::Exclusive(value) } else { Object::Shared(value) });
        }
        while this.trace(f, flow) {}
        let has_own_objects = |object: &Option<Object>| matches!(object, Some(Object::Exclusive(_)));
        if !f.slots.is_empty() || f[f.entry()].params.iter().any(|param| has_own_objects(&this.objects[param.index()]))
        {
            this.find_escapes(f, flow);
        }
        this
    }

    /// Carries objects forwards once, and says whether a back edge changed what an earlier block was told.
    fn trace(&mut self, f: &Function, flow: &Flow) -> bool {
        let mut is_stale = false;
        for &block in flow.order() {
            for &inst in &f[block].insts {
                let sources = match f[inst].op {
                    Op::PtrAdd => &f[inst].args[..1],
                    Op::Select if f.ty(f.result(inst)) == Type::Ptr => &f[inst].args[1..],
                    _ => continue,
                };
                sources.iter().for_each(|&source| _ = self.merge(f.result(inst), self.object(f, source)));
            }
            for edge in &f[block].edges {
                for (&param, &arg) in
                    f[edge.to].params.iter().zip(&edge.args).filter(|&(&param, _)| f.ty(param) == Type::Ptr)
                {
                    is_stale |= self.merge(param, self.object(f, arg)) && flow.number(edge.to) <= flow.number(block);
                }
            }
        }
        is_stale
    }

    fn merge(&mut self, value: Value, object: Object) -> bool {
        let known = &mut self.objects[value.index()];
        let merged = Some(if known.is_none_or(|known| known == object) { object } else { Object::Unknown });
        std::mem::replace(known, merged) != merged
    }

    fn find_escapes(&mut self, f: &Function, flow: &Flow) {
        for &block in flow.order() {
            for &inst in &f[block].insts {
                let escaping = match f[inst].op {
                    Op::Load
                    | Op::MaskedLoad
                    | Op::MaskedStore
                    | Op::PtrAdd
                    | Op::ICmp(_)
                    | Op::MemCopy
                    | Op::MemMove
                    | Op::MemSet => continue,
                    Op::Select if self.object(f, f.result(inst)) != Object::Unknown => continue,
                    Op::Store => &f[inst].args[..1],
                    _ => &f[inst].args,
                };
                escaping.iter().for_each(|&value| self.escape(f, value));
            }
            for edge in &f[block].edges {
                for (&param, &arg) in f[edge.to].params.iter().zip(&edge.args) {
                    if self.object(f, param) == Object::Unknown {
                        self.escape(f, arg);
                    }
                }
            }
        }
    }

    fn escape(&mut self, f: &Function, value: Value) {
        match self.object(f, value) {
            Object::Slot(slot) => _ = self.escaped_slots.insert(slot),
            Object::Exclusive(param) => _ = self.escaped_params.insert(param),
            _ => {}
        }
    }

    /// The object that a pointer points into. A `ptradd` made after the analysis is followed to its operand.
    pub fn object(&self, f: &Function, pointer: Value) -> Object {
        let mut pointer = f.resolve(pointer);
        loop {
            match (f.def(pointer), self.objects.get(pointer.index())) {
                (Def::Slot(slot), _) => return Object::Slot(slot),
                (Def::Symbol(symbol), _) => return Object::Symbol(symbol),
                (_, Some(known)) => return known.unwrap_or(Object::Unknown),
                (_, None) => match f.made_by(pointer, Op::PtrAdd) {
                    Some([base]) => pointer = base,
                    None => return Object::Unknown,
                },
            }
        }
    }

    /// Whether only pointers traced to this object reach it, so that calls and unknown pointers do not.
    pub fn is_private(&self, object: Object) -> bool {
        match object {
            Object::Slot(slot) => !self.escaped_slots.contains(slot),
            Object::Exclusive(param) => !self.escaped_params.contains(param),
            _ => false,
        }
    }

    fn access(&self, f: &Function, inst: Inst, operand: usize) -> Access {
        let (data, pointer) = (&f[inst], f.arg(inst, operand));
        let bytes = match data.op {
            Op::Load | Op::MaskedLoad => Some(f.ty(data.results[0]).bytes(self.pointer_bits)),
            Op::Store | Op::MaskedStore => Some(f.ty(f.arg(inst, 0)).bytes(self.pointer_bits)),
            _ => f.unsigned(data.args[2]).and_then(|bytes| bytes.try_into().ok()),
        };
        Access { object: self.object(f, pointer), address: Address::of(f, pointer, data.offset), bytes }
    }

    /// What a load or a copy reads.
    pub fn read_by(&self, f: &Function, inst: Inst) -> Option<Access> {
        match f[inst].op {
            Op::Load => Some(self.access(f, inst, 0)),
            Op::MemCopy | Op::MemMove | Op::MaskedLoad => Some(self.access(f, inst, 1)),
            _ => None,
        }
    }

    /// What a store, a copy or a fill writes.
    pub fn written_by(&self, f: &Function, inst: Inst) -> Option<Access> {
        match f[inst].op {
            Op::Store => Some(self.access(f, inst, 1)),
            Op::MaskedStore => Some(self.access(f, inst, 2)),
            Op::MemCopy | Op::MemMove | Op::MemSet => Some(self.access(f, inst, 0)),
            _ => None,
        }
    }

    /// Whether a write through a pointer into one object can ever be seen through a pointer into the other.
    pub fn may_overlap(&self, a: Object, b: Object) -> bool {
        match (a, b) {
            (Object::Unknown, other) | (other, Object::Unknown) => !self.is_private(other),
            (Object::Shared(_), Object::Shared(_) | Object::Symbol(_)) | (Object::Symbol(_), Object::Shared(_)) => true,
            _ => a == b,
        }
    }

    /// Whether two accesses, one of them a write, may touch the same byte. A value that both addresses use must be the
    /// same at both, so for accesses in different iterations of a loop that changes it, ask [`Aliases::may_overlap`].
    pub fn may_alias(&self, a: &Access, b: &Access) -> bool {
        let Some(distance) = b.address.distance_from(&a.address) else { return self.may_overlap(a.object, b.object) };
        // Addresses wrap, so each must start beyond the other's end going round.
        let mask = u64::MAX >> (64 - self.pointer_bits);
        let reaches =
            |bytes: Option<u32>, distance: i64| bytes.is_none_or(|bytes| distance as u64 & mask < bytes.into());
        reaches(a.bytes, distance) || reaches(b.bytes, -distance)
    }

    /// Whether an instruction may change what an access reads, or must stay on its side of it.
    pub fn may_write(&self, f: &Function, inst: Inst, access: &Access) -> bool {
        match (f[inst].effects(None), f[inst].op) {
            (Effects::Writes, _) => self.written_by(f, inst).is_none_or(|written| self.may_alias(&written, access)),
            (Effects::Unknown, Op::Call(_)) => !self.is_private(access.object),
            (effects, _) => effects == Effects::Unknown,
        }
    }
}
