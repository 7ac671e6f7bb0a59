//! Loads and stores, which touch just the bytes of the original.

use flagmir_mir::{Emit, InstData, Op, SlotKind, Type, Value, Values};

use super::{Splitter, bits_of};

/// The offsets and types of the fewest legal accesses that cover some bytes.
fn pieces(bytes: u32) -> impl Iterator<Item = (u16, Type)> {
    let sizes = (0..=bytes.ilog2()).rev().map(|bit| 1 << bit).filter(move |size| bytes & size != 0);
    sizes.map(move |size| ((bytes & !(2 * size - 1)) as u16, Type::Int(8 * size as u16)))
}

impl Splitter<'_> {
    /// Each word's offset and bytes.
    fn spans(&self, ty: Type) -> impl Iterator<Item = (u32, u32)> + use<> {
        let (bytes, word_bytes) = (ty.bytes(0), self.widths.shape(ty).0.bytes(0));
        (0..bytes).step_by(word_bytes as usize).map(move |start| (start, word_bytes.min(bytes - start)))
    }

    /// The same address, with an offset that can grow by the type's size.
    fn with_room(&mut self, ty: Type, pointer: Value, offset: i32) -> (Value, i32) {
        if offset.checked_add_unsigned(ty.bytes(0)).is_some() {
            return (pointer, offset);
        }
        let offset = self.int(self.widths.offset_type, offset);
        (self.ptradd(pointer, offset), 0)
    }

    pub(super) fn split_load(&mut self, ty: Type, pointer: Value, offset: i32, volatile: bool) -> Value {
        let ((pointer, offset), word) = (self.with_room(ty, pointer, offset), self.widths.shape(ty).0);
        let mut words = Values::new();
        for (start, bytes) in self.spans(ty) {
            let mut whole = self.int(word, 0);
            for (inside, piece) in pieces(bytes) {
                let offset = offset + start as i32 + i32::from(inside);
                let load = self.emit(InstData { offset, volatile, ..InstData::new(Op::Load, &[pointer]) }, &[piece]);
                let piece = self.resize(self.out.f.result(load), word, false);
                let raised = self.op_imm(Op::Shl, piece, 8 * inside);
                whole = self.or(whole, raised);
            }
            words.push(whole);
        }
        if bits_of(ty).is_multiple_of(8) { self.join(ty, &words) } else { self.wrap(ty, words, false) }
    }

    pub(super) fn split_store(&mut self, value: Value, pointer: Value, offset: i32, volatile: bool) {
        let ty = self.ty(value);
        let (pointer, offset) = self.with_room(ty, pointer, offset);
        for ((start, bytes), word) in self.spans(ty).zip(self.words(value)) {
            for (inside, piece) in pieces(bytes) {
                let lowered = self.op_imm(Op::LShr, word, 8 * inside);
                let (piece, offset) = (self.resize(lowered, piece, false), offset + start as i32 + i32::from(inside));
                self.emit(InstData { offset, volatile, ..InstData::new(Op::Store, &[piece, pointer]) }, &[]);
            }
        }
    }

    /// A `bitcast` of a float that is wider than a word.
    pub(super) fn through_memory(&mut self, value: Value, to: Type) -> Value {
        let slot = self.out.f.add_slot(to.bytes(0), to.bytes(0), SlotKind::Local);
        if to.is_float() {
            self.split_store(value, slot, 0, false);
            return self.load(to, slot, 0);
        }
        self.store(value, slot, 0);
        self.split_load(to, slot, 0, false)
    }
}
