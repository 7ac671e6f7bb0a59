//! Loads and stores.

use flagmir_mir::{Def, Inst, Op, Type, Value};
use wasm_encoder::Instruction::LocalGet;
use wasm_encoder::ValType;

use super::{Writer, opcodes};
use crate::wasm::link::FIRST_ADDRESS;

impl Writer<'_> {
    pub(super) fn push_frame_address(&mut self, offset: u64) {
        self.emit(LocalGet(self.frame_pointer));
        if offset != 0 {
            self.apply(Op::Add, Type::Ptr, offset);
        }
    }

    /// Pushes part of an address, and gives the rest as an offset for the access.
    fn address(&mut self, pointer: Value, offset: i32) -> u64 {
        let mut offset = i128::from(offset);
        match self.f.def(pointer) {
            Def::Symbol(symbol) => {
                self.constant(Type::Ptr, offset + i128::from(self.link.addresses[symbol]));
                return 0;
            }
            Def::Slot(slot) => {
                self.push_frame_address(0);
                offset += i128::from(self.frame.offsets[slot]);
            }
            _ => self.push(pointer),
        }
        if (0..=FIRST_ADDRESS.into()).contains(&offset) {
            return offset as u64;
        }
        self.apply(Op::Add, Type::Ptr, offset);
        0
    }

    pub(super) fn load(&mut self, inst: Inst, into: ValType, signed: bool) {
        let f = self.f;
        let offset = self.address(f.arg(inst, 0), f[inst].offset);
        self.emit(opcodes::load(self.wasm.numeric(f.ty(f.result(inst))), into, signed, offset));
    }

    pub(super) fn load_splat(&mut self, inst: Inst) {
        let f = self.f;
        let offset = self.address(f.arg(inst, 0), f[inst].offset);
        self.emit(opcodes::load_splat(f.ty(f.result(inst)), offset));
    }

    pub(super) fn store(&mut self, inst: Inst) {
        let (f, [value, pointer]) = (self.f, self.f.args(inst));
        let (stored, offset) = (self.wasm.numeric(f.ty(value)), self.address(pointer, f[inst].offset));
        let value =
            self.nested(value, Op::Trunc).filter(|_| matches!(stored, Type::Int(8..))).map_or(value, |[whole]| whole);
        self.push(value);
        self.emit(opcodes::store(stored, self.holder(value), offset));
    }
}
