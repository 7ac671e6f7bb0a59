//! What object files need to know of AArch64: its relocations, and how unwinders see its frames.

use flagmir_mir::target::{Patch, Reg};
use flagmir_mir::{Result, bail};
use object::{RelocationFlags, elf, macho};

use super::AArch64;
use super::registers::{LINK, SP, v};
use crate::System;
use crate::object::{Architecture, Stack};

impl Architecture for AArch64 {
    fn system(&self) -> System {
        self.system
    }

    fn id(&self) -> object::Architecture {
        object::Architecture::Aarch64
    }

    /// A word of zeros is an undefined instruction.
    fn filler(&self) -> u8 {
        0
    }

    fn relocation(&self, patch: Patch) -> Result<RelocationFlags> {
        let (in_elf, in_mach_o, r_pcrel) = match patch {
            Patch::Call26 => (elf::R_AARCH64_CALL26, macho::ARM64_RELOC_BRANCH26, true),
            Patch::Page21 => (elf::R_AARCH64_ADR_PREL_PG_HI21, macho::ARM64_RELOC_PAGE21, true),
            Patch::Low12 => (elf::R_AARCH64_ADD_ABS_LO12_NC, macho::ARM64_RELOC_PAGEOFF12, false),
            Patch::IndirectPage21 => (elf::R_AARCH64_ADR_GOT_PAGE, macho::ARM64_RELOC_GOT_LOAD_PAGE21, true),
            Patch::IndirectLow12 => (elf::R_AARCH64_LD64_GOT_LO12_NC, macho::ARM64_RELOC_GOT_LOAD_PAGEOFF12, false),
            _ => bail!("AArch64 has no relocation for {patch:?}"),
        };
        Ok(match self.system {
            System::Apple => RelocationFlags::MachO { r_type: in_mach_o, r_pcrel, r_length: 2 },
            _ => RelocationFlags::Elf { r_type: in_elf },
        })
    }

    fn stack(&self) -> Stack {
        Stack { pointer: self.dwarf_number(SP), return_address: self.dwarf_number(LINK), call_pushes: false }
    }

    fn dwarf_number(&self, reg: Reg) -> u16 {
        u16::from(reg.0) + if reg >= v(0) { 32 } else { 0 }
    }
}
