//! What object files need to know of x86-64: its relocations, and how unwinders see its frames.

use flagmir_mir::target::{Code, FrameStep, Patch, Reg};
use flagmir_mir::{Result, bail, ensure};
use object::{RelocationEncoding as Encoding, RelocationFlags, RelocationKind as Kind};

use super::X86;
use super::registers::{REGISTERS, RSP, xmm};
use crate::System;
use crate::object::{Architecture, Stack, is_in_prologue};

const INT3: u8 = 0xcc;

/// The operations of a Windows unwind record.
const PUSH: u8 = 0;
const ALLOCATE_LARGE: u8 = 1;
const ALLOCATE_SMALL: u8 = 2;
const SET_FRAME_POINTER: u8 = 3;
const SAVE_VECTOR: u8 = 8;
const SAVE_VECTOR_FAR: u8 = 9;

impl Architecture for X86 {
    fn system(&self) -> System {
        self.system
    }

    fn id(&self) -> object::Architecture {
        object::Architecture::X86_64
    }

    fn filler(&self) -> u8 {
        INT3
    }

    fn relocation(&self, patch: Patch) -> Result<RelocationFlags> {
        let (kind, encoding) = match patch {
            Patch::Relative32 => (Kind::Relative, Encoding::Generic),
            _ if patch.is_call() => (Kind::PltRelative, Encoding::X86Branch),
            // Only a 64-bit MOV has this patch, and linkers may make it a LEA.
            _ if self.system == System::Elf => {
                return Ok(RelocationFlags::Elf { r_type: object::elf::R_X86_64_REX_GOTPCRELX });
            }
            _ => (Kind::GotRelative, Encoding::X86RipRelativeMovq),
        };
        Ok(RelocationFlags::Generic { kind, encoding, size: 32 })
    }

    fn stack(&self) -> Stack {
        Stack { pointer: self.dwarf_number(RSP), return_address: 16, call_pushes: true }
    }

    fn dwarf_number(&self, reg: Reg) -> u16 {
        const FIRST_EIGHT: [u16; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
        FIRST_EIGHT.get(reg.index()).copied().unwrap_or(u16::from(reg.0) + u16::from(reg.0 >= xmm(0).0))
    }

    /// The prologue's steps, last first. Windows recognises epilogues by their instructions.
    fn windows_unwind_record(&self, code: &Code) -> Result<Option<Vec<u8>>> {
        let prologue = &code.frame_steps[..code.frame_steps.iter().take_while(|step| is_in_prologue(step.1)).count()];
        let Some(&(size, _)) = prologue.last() else { return Ok(None) };
        let (mut slots, mut frame_pointer) = (Vec::<u8>::new(), 0);
        for &(offset, step) in prologue.iter().rev() {
            let scaled =
                |bytes: u32, unit: u32| u16::try_from(bytes / unit).ok().map(|units| units.to_le_bytes().to_vec());
            let (operation, info, operand) = match step {
                FrameStep::Push(reg) => (PUSH, reg.0, Vec::new()),
                FrameStep::Allocate(bytes @ 8..=128) => (ALLOCATE_SMALL, (bytes / 8 - 1) as u8, Vec::new()),
                FrameStep::Allocate(bytes) => match scaled(bytes as u32, 8) {
                    Some(words) => (ALLOCATE_LARGE, 0, words),
                    None => (ALLOCATE_LARGE, 1, bytes.to_le_bytes().into()),
                },
                FrameStep::Save(reg, at) if reg.0 >= xmm(0).0 => match scaled(at, 16) {
                    Some(places) => (SAVE_VECTOR, reg.0 - xmm(0).0, places),
                    None => (SAVE_VECTOR_FAR, reg.0 - xmm(0).0, at.to_le_bytes().into()),
                },
                FrameStep::SetFramePointer(reg) => {
                    frame_pointer = reg.0;
                    (SET_FRAME_POINTER, 0, Vec::new())
                }
                _ => bail!("Windows cannot unwind through this prologue"),
            };
            slots.extend([offset as u8, info << 4 | operation].into_iter().chain(operand));
        }
        ensure!(size <= 255 && slots.len() / 2 <= 255, "a prologue is too long for Windows to unwind through");
        let mut record = [&[1, size as u8, (slots.len() / 2) as u8, frame_pointer], &slots[..]].concat();
        record.resize(record.len().next_multiple_of(4), 0);
        Ok(Some(record))
    }

    fn windows_unwind_directive(&self, step: FrameStep) -> Option<String> {
        let name = |reg: Reg| REGISTERS[reg.index()].name;
        Some(match step {
            FrameStep::Push(reg) => format!(".seh_pushreg %{}", name(reg)),
            FrameStep::Allocate(bytes) => format!(".seh_stackalloc {bytes}"),
            FrameStep::Save(reg, at) => format!(".seh_savexmm %{}, {at}", name(reg)),
            FrameStep::SetFramePointer(reg) => format!(".seh_setframe %{}, 0", name(reg)),
            _ => return None,
        })
    }
}
