//! Vectors, in SSE2, AVX2 and AVX-512.
//!
//! A vector of fewer than 128 bits lies in the low part of a register, whose other bits are unspecified. With AVX-512 a
//! mask lies in the low bits of a mask register. Without, it fills the widest register, each lane all ones or all zeros.

mod rows;
mod select;
mod shuffle;
mod support;
mod upper;

use flagmir_mir::target::{Class, Opcode};
use flagmir_mir::{Data, Function, InstData, Item, Lane, Linkage, Op, Sequence, Symbols, Type, Value};

use self::rows::{Masking, Source, V};
pub(super) use self::rows::{add_rows, is_evex};
pub(super) use self::support::supports;
pub(super) use self::upper::clear_upper_halves;
use super::registers::{MASK, VECTOR};
use super::table::{Address, Write};
use super::{Level, X86};

impl X86 {
    fn has_mask_registers(&self) -> bool {
        self.level == Level::Avx512
    }

    fn vector_row(&self, family: V, ty: Type, source: Source, masking: Masking) -> Opcode {
        let found = family.find(self.level, register_type(self, ty).bits(0), source, masking);
        found.unwrap_or_else(|| panic!("`supports` allowed {family:?} on {ty}"))
    }

    /// The family's unmasked row on registers.
    fn vector_inst(&self, family: V, ty: Type, args: &[Value]) -> InstData {
        InstData::new(Op::Machine(self.vector_row(family, ty, Source::Register, Masking::None)), args)
    }
}

fn with_address(opcode: Opcode, before: &[Value], address: Address, after: &[Value]) -> InstData {
    let args = [before, &[address.base, address.index], after].concat();
    InstData { scale: address.scale, offset: address.offset, ..InstData::new(Op::Machine(opcode), &args) }
}

pub(super) fn class_of(x86: &X86, ty: Type) -> Option<Class> {
    match ty.is_mask() {
        true if x86.has_mask_registers() => Some(MASK),
        true => (8 * ty.bits(0) <= x86.traits.vector_bits).then_some(VECTOR),
        false => (ty.bits(0) <= x86.traits.vector_bits).then_some(VECTOR),
    }
}

/// A type as wide as the register that holds a vector.
pub(super) fn register_type(x86: &X86, ty: Type) -> Type {
    match ty.is_mask() {
        true if x86.has_mask_registers() => Type::Vector(Lane::I1, 64),
        true => Type::Vector(Lane::I64, (x86.traits.vector_bits / 64) as u8),
        false => Type::Vector(Lane::I64, (ty.bits(0).max(128) / 64) as u8),
    }
}

/// The families that load and store a vector.
fn movers(x86: &X86, ty: Type) -> [V; 2] {
    match ty.bits(0) {
        _ if ty.is_mask() && x86.has_mask_registers() => [V::Kmovq, V::Kstore],
        32 if !ty.is_mask() => [V::Loadd, V::Stored],
        64 if !ty.is_mask() => [V::Loadq, V::Storeq],
        _ => [V::Movups, V::Storeups],
    }
}

pub(super) fn copy(x86: &X86, value: Value, ty: Type) -> InstData {
    x86.vector_inst(movers(x86, register_type(x86, ty))[0], ty, &[value])
}

pub(super) fn load(x86: &X86, ty: Type, address: Address) -> InstData {
    with_address(x86.vector_row(movers(x86, ty)[0], ty, Source::Memory, Masking::None), &[], address, &[])
}

pub(super) fn store(x86: &X86, ty: Type, value: Value, address: Address) -> InstData {
    with_address(x86.vector_row(movers(x86, ty)[1], ty, Source::Register, Masking::None), &[], address, &[value])
}

/// The address of constant data that holds these bytes. Its name comes from them, so equal constants share it.
fn pooled(f: &mut Function, symbols: &mut Symbols, bytes: Vec<u8>) -> Address {
    let name = bytes.iter().fold(String::from("vector."), |name, byte| name + &format!("{byte:02x}"));
    let data = Data { align: bytes.len() as u32, items: vec![Item::Bytes(bytes)], writable: false };
    let is_ours =
        |&symbol: &_| symbols[symbol].linkage == Linkage::Private && symbols[symbol].data.as_ref() == Some(&data);
    let symbol = symbols.find(&name).filter(is_ours).unwrap_or_else(|| {
        let symbol = if symbols.find(&name).is_some() { symbols.fresh(&name) } else { symbols.declare(&name) };
        symbols.define_data(symbol, Linkage::Private, data);
        symbol
    });
    let base = f.symbol_address(symbol);
    Address::new(f, base, 0)
}

pub(super) fn load_constant(x86: &X86, out: &mut Sequence, symbols: &mut Symbols, value: Value) -> Value {
    let (ty, lane) = (out.f.ty(value), out.f.unsigned(value).unwrap_or(0) as u64);
    let register = register_type(x86, ty);
    let word = (lane * (u64::MAX / (u64::MAX >> (64 - ty.lane().bits(0))))).to_le_bytes();
    let data = if lane == 0 && !register.is_mask() {
        // VEX clears the rest of the register.
        x86.vector_inst(V::Pzero, Type::Vector(Lane::I64, 2), &[])
    } else if x86.level == Level::Baseline || register.is_mask() {
        load(x86, register, pooled(out.f, symbols, word.repeat(register.bytes(0) as usize / 8)))
    } else {
        let opcode = x86.vector_row(V::Pbroadcastq, ty, Source::Memory, Masking::None);
        with_address(opcode, &[], pooled(out.f, symbols, word.into()), &[])
    };
    out.make(data, ty)
}
