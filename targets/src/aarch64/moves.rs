//! What the register allocator needs: its registers, and moves, loads and stores that change no flag.

use flagmir_mir::target::{Abi, Conventions, Opcode, Reg, RegSet};
use flagmir_mir::{
    Def, Emit, Function, Inst, InstData, Linkage, Result, Sequence, Signature, Symbol, Symbols, Type, Value, ensure,
};

use super::check::takes_zero_register;
use super::registers::{ALL_VECTORS, PLATFORM, SCRATCH, SECOND_SCRATCH, ZERO, x};
use super::table::{Form, ISA, Key, Mn, Size};
use super::{AArch64, immediates, neon};
use crate::System;
use crate::lowering::{Address, Write, span};

impl AArch64 {
    /// Whether the symbol is sure to be in the same image as the code. In ELF, a public one may be taken from another.
    fn is_near(&self, symbols: &Symbols, symbol: Symbol) -> bool {
        match symbols[symbol].linkage {
            Linkage::Private | Linkage::Hidden => true,
            Linkage::Public => self.system == System::Apple,
            Linkage::Weak | Linkage::Import => false,
        }
    }
}

impl Conventions for AArch64 {
    fn abi(&self, signature: &Signature) -> Result<Abi> {
        self.apply_convention(signature)
    }

    fn allocatable(&self, _: &Function, reserved: RegSet) -> Result<RegSet> {
        let general = span(x(0), x(28)).without(SCRATCH).without(PLATFORM) - reserved;
        let vectors = ALL_VECTORS - reserved;
        ensure!(
            !reserved.meets(RegSet::of(&[SCRATCH, SECOND_SCRATCH])),
            "instructions and linkers need `x16` and `x17`, so they cannot be reserved"
        );
        ensure!(general.len() >= 5 && vectors.len() >= 3, "5 general registers and 3 vector ones must stay free");
        Ok(general | vectors)
    }

    fn load_constant(&self, out: &mut Sequence, symbols: &mut Symbols, value: Value) -> Value {
        let (ty, size) = (out.f.ty(value), Size::of(out.f.ty(value)));
        let Some(bits) = out.f.unsigned(value) else {
            let data = match out.f.def(value) {
                Def::Symbol(symbol) if self.is_near(symbols, symbol) => Mn::Near.only().with(&[value]),
                Def::Symbol(_) => Mn::Got.only().with(&[value]),
                _ => Address::new(out.f, value, 0).between(Mn::Lea.key(Size::X, Form::M), &[], &[]),
            };
            return out.make(data, ty);
        };
        let lane_mask = u64::MAX >> (64 - ty.lane().bits(64));
        let bits = if ty.is_vector() { (bits as u64 & lane_mask) * (u64::MAX / lane_mask) } else { bits as u64 };
        let constant = out.int(Type::I64, bits);
        let integer = Mn::Mov.key(Size::X, Form::Ri).with(&[constant]);
        let data = match size.is_vector() {
            false => integer,
            true if bits == 0 => Mn::Movi.key(Size::Q, Form::None).with(&[]),
            true if ty.is_vector() => Mn::Dup.key(Size::D2, Form::R).with(&[out.make(integer, Type::I64)]),
            true if immediates::float(bits as i64, size).is_some() => Mn::Fmov.key(size, Form::Ri).with(&[constant]),
            true => Mn::FromBits.key(size, Form::R).with(&[out.make(integer, size.integer())]),
        };
        out.make(data, ty)
    }

    fn is_worth_hoisting(&self, f: &Function, value: Value) -> bool {
        match f.unsigned(value) {
            Some(bits) if Size::of(f.ty(value)).is_vector() => bits != 0,
            Some(bits) => !immediates::is_one_move(bits as u64),
            None => matches!(f.def(value), Def::Symbol(_)),
        }
    }

    fn zero_register(&self, opcode: Opcode, position: usize) -> Option<Reg> {
        takes_zero_register(&ISA.detail(opcode).fields, position).then_some(ZERO)
    }

    /// The convention fills only the low byte of a bit's register.
    fn clean_received(&self, f: &mut Function, value: Value) -> Option<InstData> {
        (f.ty(value) == Type::I1).then(|| Mn::And.key(Size::W, Form::Ri).with(&[value, f.constant(Type::I64, 1)]))
    }

    fn can_address(&self, f: &Function, _: &Symbols, inst: Inst, base: Value) -> bool {
        let is_plain = Key::of(f, inst).is_some_and(|key| key.form == Form::M);
        is_plain && matches!(f.def(base), Def::Slot(_)) && f[inst].offset.unsigned_abs() < 1 << 29
    }

    fn memory_form(&self, _: Opcode, _: usize) -> Option<Opcode> {
        None
    }

    fn spill_type(&self, _: Type) -> Type {
        neon::WHOLE
    }

    fn copy(&self, value: Value, from: Type, to: Type) -> InstData {
        match (Size::of(from), Size::of(to)) {
            (from, to) if from.is_vector() && to.is_vector() => Mn::Mov.key(Size::Q, Form::R),
            (from, _) if from.is_vector() => Mn::ToBits.key(from, Form::R),
            (_, to) if to.is_vector() => Mn::FromBits.key(to, Form::R),
            _ => Mn::Mov.key(Size::X, Form::R),
        }
        .with(&[value])
    }

    fn load(&self, f: &mut Function, ty: Type, base: Value, offset: i32) -> InstData {
        Address::new(f, base, offset).between(Mn::Ldr.key(Size::stored(ty), Form::M), &[], &[])
    }

    fn store(&self, f: &mut Function, ty: Type, value: Value, base: Value, offset: i32) -> InstData {
        Address::new(f, base, offset).between(Mn::Str.key(Size::stored(ty), Form::M), &[value], &[])
    }

    fn call(&self, f: &Function, callee: Value, _: &Signature) -> InstData {
        if f.reg(callee).is_some() { Mn::Blr } else { Mn::Bl }.only().with(&[callee])
    }

    fn ret(&self) -> InstData {
        Mn::Ret.only().with(&[])
    }
}
