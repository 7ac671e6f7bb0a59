//! What the register allocator needs: its registers, and moves, loads and stores that change no flag.

use flagmir_mir::target::{Abi, Conventions, Opcode, Reg, RegSet};
use flagmir_mir::{
    Def, Emit, Function, Inst, InstData, Linkage, Op, Result, Sequence, Signature, Symbol, Symbols, Type, Value, ensure,
};

use super::registers::{ALL_GENERAL, RAX, RBP, RCX, RDX, RSP, span, xmm};
use super::table::{Address, Form, ISA, Key, Mn, Scalar, Size, Write, lea};
use super::{Level, X86, frame, vector};
use crate::System;

impl X86 {
    pub(super) fn scalar(&self, ty: Type) -> Scalar {
        match (self.level >= Level::Adx, ty == Type::F64) {
            (false, false) => Scalar::Single,
            (false, true) => Scalar::Double,
            (true, false) => Scalar::VexSingle,
            (true, true) => Scalar::VexDouble,
        }
    }

    /// Whether the symbol is sure to be in the same image as the code. Elsewhere than Windows, a public one may be
    /// taken from another.
    fn is_near(&self, symbols: &Symbols, symbol: Symbol) -> bool {
        match symbols[symbol].linkage {
            Linkage::Private | Linkage::Hidden => true,
            Linkage::Public => self.system == System::Windows,
            Linkage::Weak | Linkage::Import => false,
        }
    }
}

impl Conventions for X86 {
    fn abi(&self, signature: &Signature) -> Result<Abi> {
        self.apply_convention(signature)
    }

    fn allocatable(&self, f: &Function, reserved: RegSet) -> Result<RegSet> {
        let (general, vector) = (ALL_GENERAL.without(RSP) - reserved, span(xmm(0), xmm(15)) - reserved);
        // `k0` stands for no mask.
        let masks = if self.level == Level::Avx512 { span(Reg(49), Reg(55)) - reserved } else { RegSet::NONE };
        ensure!(
            !reserved.meets(RegSet::of(&[RAX, RCX, RDX])),
            "instructions need `rax`, `rcx` and `rdx`, so they cannot be reserved"
        );
        ensure!(
            general.without(RBP).len() >= 5 && vector.len() >= 3,
            "5 general registers besides `rbp`, and 3 vector ones, must stay free"
        );
        Ok(if frame::needs_frame_pointer(f) { general.without(RBP) } else { general } | vector | masks)
    }

    fn load_constant(&self, out: &mut Sequence, symbols: &mut Symbols, value: Value) -> Value {
        let ty = out.f.ty(value);
        if ty.is_vector() {
            return vector::load_constant(self, out, symbols, value);
        }
        let Some(bits) = out.f.unsigned(value) else {
            if matches!(out.f.def(value), Def::Symbol(symbol) if !self.is_near(symbols, symbol)) {
                return out.make(Mn::Got.only().with(&[value]), ty);
            }
            let address = Address::new(out.f, value, 0);
            return lea(out, Size::Q, address, ty);
        };
        let constant = out.int(Type::I64, bits as i128);
        let data = match ty.is_float() {
            true if bits == 0 => Mn::FZero.key(self.scalar(ty), Form::None).with(&[]),
            true => Mn::FConst.key(self.scalar(ty), Form::None).with(&[constant]),
            false => Mn::Mov.key(if bits >> 32 == 0 { Size::D } else { Size::Q }, Form::Ri).with(&[constant]),
        };
        out.make(data, ty)
    }

    fn is_worth_hoisting(&self, f: &Function, value: Value) -> bool {
        match f.signed(value) {
            Some(constant) if f.ty(value).is_float() || f.ty(value).is_vector() => constant != 0,
            Some(constant) => i32::try_from(constant).is_err(),
            None => matches!(f.def(value), Def::Symbol(_)),
        }
    }

    fn can_address(&self, f: &Function, symbols: &Symbols, inst: Inst, base: Value) -> bool {
        let Op::Machine(opcode) = f[inst].op else { return false };
        let has_index = ISA.table.row(opcode).memory().is_some_and(|at| !f.is_zero(f[inst].args[at + 1]));
        let is_small = f[inst].offset.unsigned_abs() < 1 << 29;
        match f.def(base) {
            Def::Symbol(symbol) => is_small && !has_index && self.is_near(symbols, symbol),
            _ => is_small,
        }
    }

    fn memory_form(&self, opcode: Opcode, position: usize) -> Option<Opcode> {
        let key = ISA.detail(opcode).key;
        let form = match (key.form, position) {
            (Form::R, 0) => Form::M,
            (Form::Rr, 1) => Form::Rm,
            _ => return None,
        };
        Key { form, ..key }.find()
    }

    fn upper_registers(&self) -> RegSet {
        if self.level == Level::Avx512 { span(xmm(16), xmm(31)) } else { RegSet::NONE }
    }

    fn reaches_upper_registers(&self, opcode: Opcode) -> bool {
        vector::is_evex(opcode)
    }

    fn spill_type(&self, ty: Type) -> Type {
        vector::register_type(self, ty)
    }

    fn copy(&self, value: Value, from: Type, to: Type) -> InstData {
        if to.is_vector() {
            return vector::copy(self, value, to);
        }
        match (from.is_float(), to.is_float()) {
            (false, false) => Mn::Mov.key(Size::Q, Form::R),
            (true, true) => Mn::FMov.key(self.scalar(to), Form::R),
            (false, true) => Mn::FromBits.key(self.scalar(to), Form::R),
            (true, false) => Mn::ToBits.key(self.scalar(from), Form::R),
        }
        .with(&[value])
    }

    fn load(&self, f: &mut Function, ty: Type, base: Value, offset: i32) -> InstData {
        if ty.is_vector() {
            return vector::load(self, ty, Address::new(f, base, offset));
        }
        let key = match Size::of(ty) {
            _ if ty.is_float() => Mn::FMov.key(self.scalar(ty), Form::M),
            size @ (Size::B | Size::W) => Mn::Movzx.key(size, Form::M),
            size => Mn::Mov.key(size, Form::M),
        };
        Address::new(f, base, offset).between(key, &[], &[])
    }

    fn store(&self, f: &mut Function, ty: Type, value: Value, base: Value, offset: i32) -> InstData {
        if ty.is_vector() {
            return vector::store(self, ty, value, Address::new(f, base, offset));
        }
        let key =
            if ty.is_float() { Mn::FMov.key(self.scalar(ty), Form::Mr) } else { Mn::Mov.key(Size::of(ty), Form::Mr) };
        Address::new(f, base, offset).between(key, &[], &[value])
    }

    fn call(&self, f: &Function, callee: Value, signature: &Signature) -> InstData {
        Mn::Call
            .key(self.is_win64(signature) == Ok(true), if f.reg(callee).is_some() { Form::R } else { Form::None })
            .with(&[callee])
    }

    fn ret(&self) -> InstData {
        Mn::Ret.only().with(&[])
    }
}
