//! Addressing modes, loads and stores.

use flagmir_mir::target::Conventions;
use flagmir_mir::{Emit, Inst, InstData, Op, Type, Value};

use super::Selector;
use crate::x86_64::table::{Address, Form, Mn, Size, Write};

impl Selector<'_, '_> {
    /// Offsets stay this small, so that a frame's size can be added to them.
    const MOST_OFFSET: i128 = 1 << 29;

    fn fold_offset(&self, address: &mut Address, constant: Value, scale: u8) -> bool {
        let sum = self.f().signed(constant).map(|constant| i128::from(address.offset) + constant * i128::from(scale));
        let fits = sum.filter(|sum| sum.abs() < Self::MOST_OFFSET);
        fits.inspect(|&sum| address.offset = sum as i32).is_some()
    }

    /// Sets the index, folding a shift into the scale.
    pub(super) fn fold_index(&self, address: &mut Address, index: Value) {
        address.index = index;
        if let Some([scaled, count]) = self.s.local(index, Op::Shl)
            && let Some(count @ 1..=3) = self.f().signed(count)
        {
            (address.index, address.scale) = (scaled, 1 << count);
        }
        if let Some([rest, constant]) = self.s.local(address.index, Op::Add)
            && self.s.has_one_use(address.index)
            && self.fold_offset(address, constant, address.scale)
        {
            address.index = rest;
        }
    }

    /// `base + offset`, with as much of `base`'s arithmetic as one operand can do.
    pub(super) fn address(&mut self, base: Value, offset: i32) -> Address {
        let mut address = Address::new(self.s.out.f, base, offset);
        let no_index = address.index;
        while let Some([pointer, bytes]) = self.s.local(address.base, Op::PtrAdd) {
            if self.f().ty(bytes) != Type::I64 {
                break;
            }
            if !self.fold_offset(&mut address, bytes, 1) {
                if address.index != no_index {
                    break;
                }
                self.fold_index(&mut address, bytes);
            }
            address.base = pointer;
        }
        address
    }

    /// The memory operand of a load or a store.
    pub(super) fn address_of(&mut self, access: Inst) -> Address {
        let data = &self.f()[access];
        self.address(data.args[data.args.len() - 1], data.offset)
    }

    /// Moves an instruction that has a plain base as its memory operand to `access`'s address.
    fn access(&mut self, access: Inst, mut data: InstData) -> InstData {
        let address = self.address_of(access);
        (data.args[0], data.args[1]) = (address.base, address.index);
        InstData { scale: address.scale, offset: address.offset, volatile: self.f()[access].volatile, ..data }
    }

    pub(super) fn load(&mut self, inst: Inst, ty: Type) -> Value {
        let pointer = self.f().arg(inst, 0);
        let data = self.x86.load(self.s.out.f, ty, pointer, 0);
        let data = self.access(inst, data);
        let loaded = self.s.out.make(data, ty);
        if ty != Type::I1 {
            return loaded;
        }
        let one = self.s.out.int(Type::I64, 1);
        self.make(Mn::And.key(Size::D, Form::Ri), &[loaded, one], ty)
    }

    pub(super) fn store(&mut self, inst: Inst) {
        let [value, pointer] = self.f().args(inst);
        let ty = self.f().ty(value);
        let data = match self.immediate(value) {
            Some(constant) => {
                Address::new(self.s.out.f, pointer, 0).between(Mn::Mov.key(Size::of(ty), Form::Mi), &[], &[constant])
            }
            None => self.x86.store(self.s.out.f, ty, value, pointer, 0),
        };
        let data = self.access(inst, data);
        self.s.out.emit(data, &[]);
    }
}
