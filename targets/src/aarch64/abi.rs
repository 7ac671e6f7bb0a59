//! The procedure call standard, AAPCS64, and Apple's variant of it.

use flagmir_mir::target::{Abi, Location, Reg, RegSet};
use flagmir_mir::{Param, Result, Role, Signature, bail, ensure};

use super::AArch64;
use super::registers::{LINK, PLATFORM, SECOND_SCRATCH, v, x};
use crate::System;
use crate::lowering::span;

/// The registers that a call may destroy. Of `v8` to `v15`, it keeps the low 64 bits.
pub(super) const CALLER_SAVED: RegSet =
    RegSet(span(x(0), PLATFORM).with(LINK).0 | span(v(0), v(7)).0 | span(v(16), v(31)).0);

/// How many registers of each class carry arguments, and results.
pub(super) const ARGUMENT_REGISTERS: u8 = 8;

impl AArch64 {
    pub(super) fn apply_convention(&self, signature: &Signature) -> Result<Abi> {
        if let Some(name) = &signature.convention {
            bail!("AArch64 has no calling convention `{name}`; it has only its system's");
        }
        let mut abi = Abi {
            params: Default::default(),
            results: Default::default(),
            stack_bytes: 0,
            clobbers: CALLER_SAVED,
            hidden_argument: None,
            returned_pointer: None,
            callee: SECOND_SCRATCH,
        };
        let (mut integers, mut floats) = ((0..ARGUMENT_REGISTERS).map(x), (0..ARGUMENT_REGISTERS).map(v));
        for result in &signature.results {
            let Some(reg) = (if result.ty.is_float() { floats.next() } else { integers.next() }) else {
                bail!("AArch64 returns at most eight integers and eight floats in registers");
            };
            abi.results.push(reg);
        }
        let mut placer = Placer { is_apple: self.system == System::Apple, ..Placer::default() };
        for (index, param) in (0..).zip(&signature.params) {
            abi.params.push(placer.place(param, signature.fixed_params.is_some_and(|fixed| index >= fixed))?);
        }
        abi.stack_bytes = placer.stack_bytes.next_multiple_of(8);
        Ok(abi)
    }
}

/// What the arguments so far have taken.
#[derive(Default)]
struct Placer {
    is_apple: bool,
    integers: u8,
    floats: u8,
    has_result_pointer: bool,
    /// How many members of a structure are yet to come, which the stack packs.
    members_left: u16,
    stack_bytes: u32,
}

impl Placer {
    fn place(&mut self, param: &Param, is_variadic: bool) -> Result<Location> {
        // Apple passes all variadic arguments on the stack, and packs the others there.
        let (own_size, is_stacked) = (param.ty.bytes(64), self.is_apple && is_variadic);
        let mut align = if self.is_apple && !is_variadic { own_size } else { 8 };
        let (used, first) = if param.ty.is_float() { (&mut self.floats, v(0)) } else { (&mut self.integers, x(0)) };
        let mut together = 1;
        match param.role {
            Role::StructReturn if !std::mem::replace(&mut self.has_result_pointer, true) => {
                return Ok(Location::Reg(x(8)));
            }
            Role::ByVal { size, align } => {
                ensure!(align <= 16, "a `byval` argument can be aligned to at most 16 bytes");
                return Ok(self.on_stack(size.next_multiple_of(8), align.max(8)));
            }
            Role::Wide { words } => {
                *used = used.next_multiple_of(if self.is_apple { 1 } else { 2 });
                (together, align) = (words, 16);
            }
            Role::Group { count } => (together, self.members_left) = (count, count - 1),
            _ if self.members_left > 0 => (align, self.members_left) = (own_size, self.members_left - 1),
            _ => {}
        }
        // What goes together and does not fit leaves the remaining registers empty.
        if is_stacked || together > (ARGUMENT_REGISTERS - *used).into() {
            *used = ARGUMENT_REGISTERS;
            return Ok(self.on_stack(own_size, align));
        }
        *used += 1;
        Ok(Location::Reg(Reg(first.0 + *used - 1)))
    }

    fn on_stack(&mut self, size: u32, align: u32) -> Location {
        let offset = self.stack_bytes.next_multiple_of(align);
        self.stack_bytes = offset + size;
        Location::Stack(offset)
    }
}
