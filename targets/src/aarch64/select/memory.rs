//! Addressing modes, loads and stores.

use flagmir_mir::{Def, Emit, Inst, InstData, Op, Type, Value};

use super::Selector;
use crate::aarch64::immediates::fits_offset;
use crate::aarch64::table::{Form, Mn, Size};
use crate::lowering::{Address, Write};

impl Selector<'_, '_> {
    /// The memory operand of a load or a store, with as much of its pointer's arithmetic as one operand can do.
    fn address(&mut self, access: Inst, size: Size) -> (Form, Address) {
        let (pointer, offset) = (self.f().arg(access, self.f()[access].args.len() - 1), self.f()[access].offset);
        let mut address = Address::new(self.s.out.f, pointer, offset);
        while let Some([base, bytes]) = self.s.local(address.base, Op::PtrAdd)
            && let Some(sum) = self.constant(bytes).and_then(|bytes| bytes.checked_add(address.offset.into()))
            && (fits_offset(sum, size) || (matches!(self.f().def(base), Def::Slot(_)) && (0..1 << 24).contains(&sum)))
        {
            (address.base, address.offset) = (base, sum as i32);
        }
        // A sum with other uses is computed anyway, and as a base it lets neighbouring accesses pair.
        let Some([base, bytes]) = self.folded(address.base, Op::PtrAdd).filter(|_| address.offset == 0) else {
            return (Form::M, address);
        };
        let scaled = self.constant_shift(bytes, Op::Shl).filter(|&(_, count)| count == size.bytes().ilog2().into());
        let (index, count) = scaled.unwrap_or((bytes, 0));
        let (form, index) = match self.extended(index) {
            Some((Form::Uxtw, narrow)) => (Form::Mu, narrow),
            Some((_, narrow)) => (Form::Ms, narrow),
            None => (Form::Mx, index),
        };
        (form, Address { base, index, scale: 1 << count, offset: 0 })
    }

    fn access(&mut self, mn: Mn, size: Size, access: Inst, stored: &[Value]) -> InstData {
        let (form, address) = self.address(access, size);
        InstData { volatile: self.f()[access].volatile, ..address.between(mn.key(size, form), stored, &[]) }
    }

    /// Does a portable load by an instruction of this family, whose result has the type `ty`.
    pub(super) fn load_as(&mut self, mn: Mn, load: Inst, ty: Type) -> Value {
        let data = self.access(mn, Size::stored(self.f().ty(self.f().result(load))), load, &[]);
        self.s.out.make(data, ty)
    }

    pub(super) fn load_to_each_lane(&mut self, load: Inst, size: Size, ty: Type) -> Value {
        let (pointer, offset) = (self.f().arg(load, 0), self.f()[load].offset);
        let data = Address::new(self.s.out.f, pointer, offset).between(Mn::Ld1r.key(size, Form::M), &[], &[]);
        self.s.out.make(data, ty)
    }

    pub(super) fn load(&mut self, inst: Inst, ty: Type) -> Value {
        let loaded = self.load_as(Mn::Ldr, inst, ty);
        if ty == Type::I1 { self.with_constants(Mn::And, Size::W, &[loaded], &[1], ty) } else { loaded }
    }

    pub(super) fn store(&mut self, inst: Inst) {
        let mut value = self.f().arg(inst, 0);
        let ty = self.f().ty(value);
        // A float constant is made in a general register, so it is stored from there.
        if let Some(bits) = self.f().signed(value).filter(|_| ty.is_float()) {
            value = self.s.out.int(Size::of(ty).integer(), bits);
        }
        let data = self.access(Mn::Str, Size::stored(self.f().ty(value)), inst, &[value]);
        self.s.out.emit(data, &[]);
    }
}
