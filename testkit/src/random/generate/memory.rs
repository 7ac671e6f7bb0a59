//! Memory: the buffer, slots, globals, and pointers that stay inside them.

use flagmir_mir::{Data, Emit, InstData, Item, Linkage, Module, Op, Type, Value};

use super::{Dice, Local, Writer};
use crate::random::BUFFER_BYTES;

/// The start of the buffer, which programs read and write freely. The rest only accumulates what they observe.
pub(super) const DATA_BYTES: u32 = 768;

/// How many writable bytes follow each pointer that is a variable, an argument or a result.
pub(super) const WINDOW: u32 = 32;

/// Initialised bytes.
#[derive(Clone, Copy)]
pub(super) struct Area {
    pub base: Base,
    pub size: u32,
    pub writable: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Base {
    Value(Value),
    Local(Local),
    Global(usize),
}

pub(super) struct Global {
    name: String,
    data: Data,
}

impl Global {
    pub fn new(number: u32, dice: &mut Dice) -> Self {
        let size = dice.between(4, 96);
        let items = match dice.below(4) {
            0 => vec![Item::Zeros(size.into())],
            1 => vec![Item::Bytes(dice.bytes(size as usize)), Item::Zeros(dice.between(1, 16).into())],
            _ => vec![Item::Bytes(dice.bytes(size as usize))],
        };
        let data = Data { items, align: dice.pick(&[1, 2, 8, 16, 64]), writable: dice.percent(65) };
        Self { name: format!("global{number}"), data }
    }

    pub fn define_if_used(&self, module: &mut Module) {
        if let Some(symbol) = module.symbols.find(&self.name) {
            module.symbols.define_data(symbol, Linkage::Private, self.data.clone());
        }
    }
}

impl Writer<'_> {
    pub(super) fn add_shared_areas(&mut self) {
        self.areas.extend([Area { base: Base::Value(self.buffer), size: DATA_BYTES, writable: true }; 2]);
        for (index, Global { data, .. }) in self.plan.globals.iter().enumerate() {
            let size = data.size(self.config.pointer_bits) as u32;
            self.areas.push(Area { base: Base::Global(index), size, writable: data.writable });
        }
    }

    /// Adds a value into the part of the buffer that nothing else touches.
    pub(super) fn observe(&mut self, value: Value) {
        let (ty, value) = (self.ty(value), self.without_nan(value));
        let value = match ty {
            Type::Ptr => self.load(Type::I8, value, 0),
            Type::Int(..8) => self.zext(value, Type::I8),
            Type::Int(_) => value,
            _ => self.op(Op::Bitcast, &[value], Type::Int(self.bits(ty))),
        };
        let ty = self.ty(value);
        let offset = self.dice.between(DATA_BYTES, BUFFER_BYTES as u32 - self.bytes(ty)) as i32;
        let before = self.load(ty, self.buffer, offset);
        let after = self.add(before, value);
        self.store(after, self.buffer, offset);
    }

    pub(super) fn input(&mut self, ty: Type) -> Value {
        let offset = self.dice.below(DATA_BYTES - self.bytes(ty)) & !7;
        self.load(ty, self.buffer, offset as i32)
    }

    /// Puts addresses in a new global, and gives its address.
    pub(super) fn address_table(&mut self, entries: &[(&str, u32)]) -> Value {
        let symbols = &mut self.b.module().symbols;
        let items = entries.iter().map(|&(name, offset)| Item::Address(symbols.declare(name), offset.into())).collect();
        let table = symbols.fresh("table");
        symbols.define_data(table, Linkage::Private, Data { items, align: 8, writable: self.dice.percent(30) });
        self.function().symbol_address(table)
    }

    fn area(&mut self, bytes: u32, writable: bool) -> Area {
        let pointers = self.locals.iter().filter(|local| local.ty == Type::Ptr);
        let windows = pointers.map(|&local| Area { base: Base::Local(local), size: WINDOW, writable: true });
        let all = self.areas.iter().copied().chain(windows);
        let fitting: Vec<Area> = all.filter(|area| area.size >= bytes && (area.writable || !writable)).collect();
        self.dice.pick(&fitting)
    }

    fn start_of(&mut self, area: Area) -> Value {
        match area.base {
            Base::Value(value) => value,
            Base::Local(local) => self.read(local),
            Base::Global(index) if self.dice.percent(80) => self.b.address_of(&self.plan.globals[index].name),
            Base::Global(index) => {
                let offset = self.dice.below(area.size);
                let table = self.address_table(&[(&self.plan.globals[index].name, offset)]);
                let inside = self.load(Type::Ptr, table, 0);
                self.step(inside, -i128::from(offset))
            }
        }
    }

    /// Adds a constant to a pointer or an integer.
    pub(super) fn step(&mut self, value: Value, by: i128) -> Value {
        match self.ty(value) {
            _ if by == 0 => value,
            Type::Ptr => {
                let bytes = self.int(self.offset_type(), by);
                self.ptradd(value, bytes)
            }
            _ if self.dice.percent(if by < 0 { 50 } else { 5 }) => self.op_imm(Op::Sub, value, -by),
            _ => self.op_imm(Op::Add, value, by),
        }
    }

    /// A pointer and an offset that together are the address of `bytes` bytes of the area.
    fn inside(&mut self, area: Area, bytes: u32) -> (Value, i32) {
        let (mut pointer, mut room) = (self.start_of(area), area.size - bytes);
        let mut offset = 0;
        if room > 0 && self.dice.percent(35) {
            let scale = self.dice.below(room.ilog2().min(3) + 1);
            let mask = ((1 << ((room >> scale) + 1).ilog2()) - 1).min(15);
            let narrow = Some(self.int_type()).filter(|&ty| self.bits(ty) >= 8 && self.dice.percent(25));
            let ty = narrow.unwrap_or(self.offset_type());
            let mut index = self.masked(ty, mask);
            index = self.scaled(index, 1 << scale);
            if self.dice.percent(20) {
                offset = mask << scale;
                index = self.neg(index);
            }
            pointer = self.ptradd(pointer, index);
            room -= mask << scale;
        }
        // Mostly near the start and aligned, so that accesses meet.
        let reach = if self.dice.percent(60) { room.min(24) } else { room };
        offset += self.dice.between(0, reach) & self.dice.pick(&[!0, !3, !7, !7]);
        match self.dice.below(12) {
            0 | 1 => {
                let ahead = offset + self.dice.between(0, bytes);
                (self.step(pointer, ahead.into()), offset as i32 - ahead as i32)
            }
            2 => {
                let address = self.op(Op::PtrToInt, &[pointer], self.offset_type());
                let address = self.step(address, offset.into());
                (self.op(Op::IntToPtr, &[address], Type::Ptr), 0)
            }
            _ => (pointer, offset as i32),
        }
    }

    pub(super) fn scaled(&mut self, value: Value, by: i128) -> Value {
        match by {
            1 => value,
            2.. if by.count_ones() == 1 && self.dice.percent(60) => self.op_imm(Op::Shl, value, by.ilog2()),
            _ => self.op_imm(Op::Mul, value, by),
        }
    }

    fn pointer_into(&mut self, area: Area, bytes: u32) -> Value {
        let (pointer, offset) = self.inside(area, bytes);
        self.step(pointer, offset.into())
    }

    pub(super) fn pointer_to(&mut self, bytes: u32, writable: bool) -> Value {
        let area = self.area(bytes, writable);
        self.pointer_into(area, bytes)
    }

    /// A pointer with a [`WINDOW`].
    pub(super) fn pointer(&mut self, depth: u32) -> Value {
        let pointer = self.part(|w| {
            let first = w.pointer_to(WINDOW, true);
            if depth == 0 || w.dice.percent(70) {
                return first;
            }
            let (condition, second) = (w.expression(Type::I1, 1), w.pointer_to(WINDOW, true));
            if w.dice.percent(20) { w.opaque(first) } else { w.select(condition, first, second) }
        });
        pointer.unwrap_or(self.buffer)
    }

    /// A pointer with a [`WINDOW`] that outlives the function.
    pub(super) fn lasting_pointer(&mut self) -> Value {
        self.pointer_into(self.areas[0], WINDOW)
    }

    pub(super) fn related_pointers(&mut self) -> [Value; 2] {
        let area = self.area(1, false);
        [(); 2].map(|()| self.pointer_into(area, 1))
    }

    fn access(&mut self, mut data: InstData, results: &[Type]) -> flagmir_mir::Inst {
        data.volatile = self.dice.percent(4);
        self.emit(data, results)
    }

    pub(super) fn read_memory(&mut self, ty: Type) -> Value {
        let area = self.area(self.bytes(ty), false);
        let (pointer, offset) = self.inside(area, self.bytes(ty));
        let load = self.access(InstData::new(Op::Load, &[pointer]).with_offset(offset), &[ty]);
        self.function().result(load)
    }

    pub(super) fn write_memory(&mut self) {
        let ty = self.any_type();
        let area = self.area(self.bytes(ty), true);
        let (pointer, offset) = self.inside(area, self.bytes(ty));
        let mut value = self.expression(ty, 2);
        if ty.is_int() && self.dice.percent(35) {
            if self.dice.percent(40) {
                // Often it overlaps in part what is about to be overwritten.
                let (near, offset) = self.inside(area, self.bytes(ty));
                value = self.load(ty, near, offset);
            }
            let (before, op) = (self.load(ty, pointer, offset), self.dice.pick(&[Op::Add, Op::Sub, Op::Xor, Op::Or]));
            value = self.op(op, &[before, value], ty);
        }
        value = self.without_nan(value);
        self.access(InstData::new(Op::Store, &[value, pointer]).with_offset(offset), &[]);
        match self.dice.below(20) {
            0 => drop(self.emit(InstData::new(Op::Barrier, &[]), &[])),
            1..=8 => self.observe_area(area),
            _ => {}
        }
    }

    fn observe_area(&mut self, area: Area) {
        self.part(|w| {
            let ty = Some(w.any_type()).filter(|&ty| w.bytes(ty) <= area.size).unwrap_or(Type::I8);
            let (pointer, offset) = w.inside(area, w.bytes(ty));
            let value = w.load(ty, pointer, offset);
            w.observe(value);
        });
    }

    pub(super) fn bulk_memory(&mut self) {
        let most = self.dice.pick(&[4, 16, 16, 40, 127]);
        let most = self.dice.between(0, most);
        let ty = self.dice.pick(&[self.offset_type(), self.offset_type(), Type::I8]);
        let length = if self.dice.percent(65) { self.int(ty, most) } else { self.masked(ty, most) };
        let op = self.dice.pick(&[Op::MemCopy, Op::MemMove, Op::MemSet]);
        let area = self.area(if op == Op::MemCopy { 2 * most } else { most }, true);
        let mut args = [self.pointer_into(area, if op == Op::MemCopy { 2 * most } else { most }); 2];
        match op {
            Op::MemSet => args[1] = self.expression(Type::I8, 1),
            Op::MemCopy if self.dice.percent(10) => {}
            Op::MemCopy => {
                args[1] = self.step(args[0], most.into());
                self.dice.shuffle(&mut args);
            }
            _ if self.dice.percent(60) => args[1] = self.pointer_into(area, most),
            _ => args[1] = self.pointer_to(most, false),
        }
        self.access(InstData::new(op, &[args[0], args[1], length]), &[]);
        self.observe_area(area);
    }

    /// A new slot, with all of its bytes written.
    pub(super) fn filled_slot(&mut self, size: u32) -> Area {
        let slot = self.b.stack_slot(size, self.dice.pick(&[1, 4, 8, 16, 16, 32, 64]));
        if self.config.bulk_memory && self.dice.percent(50) {
            let (from, length) = (self.pointer_into(self.areas[0], size), self.int(self.offset_type(), size));
            self.emit(InstData::new(Op::MemCopy, &[slot, from, length]), &[]);
        } else {
            let mut offset = 0;
            while offset < size {
                let ty = Some(self.offset_type()).filter(|&ty| offset + self.bytes(ty) <= size).unwrap_or(Type::I8);
                let value = self.expression(ty, 0);
                self.store(value, slot, offset as i32);
                offset += self.bytes(ty);
            }
        }
        Area { base: Base::Value(slot), size, writable: true }
    }

    pub(super) fn with_slot(&mut self, size: u32) {
        let bytes = self.dice.pick(&[2, 8, 12, 16, 32, 41, 64]);
        let area = self.filled_slot(bytes);
        self.areas.extend([area; 3]);
        self.part(|w| w.write_memory());
        self.statements(size - 1);
        self.areas.truncate(self.areas.len() - 3);
        (0..2).for_each(|_| self.observe_area(area));
    }

    /// A slot with a [`WINDOW`] that nothing else points to; it is added to `lent`.
    pub(super) fn lend_slot(&mut self, lent: &mut Vec<Area>) -> Value {
        let area = self.filled_slot(WINDOW);
        lent.push(area);
        self.start_of(area)
    }

    pub(super) fn observe_areas(&mut self, areas: &[Area]) {
        areas.iter().for_each(|&area| self.observe_area(area));
    }
}
