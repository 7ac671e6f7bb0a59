//! A function's machine code, before it has an address.

use super::Reg;
use crate::Symbol;

#[derive(Clone, Debug, Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub align: u32,
    pub relocations: Vec<Relocation>,
    /// Each change to the frame, with the offset just after the instruction that makes it.
    pub frame_steps: Vec<(u32, FrameStep)>,
}

/// What an unwinder must know of an instruction in a prologue or an epilogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameStep {
    Push(Reg),
    Pop(Reg),
    /// The stack pointer falls by this many bytes, or rises if they are negative.
    Allocate(i32),
    /// The register is stored at this offset from the stack pointer.
    Save(Reg, u32),
    /// The register takes the stack pointer's value, which may then change without a step.
    SetFramePointer(Reg),
    /// The stack pointer takes its value back from the frame pointer.
    ResetStackPointer,
    /// The code after this instruction has the whole frame again.
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    /// Where in the code the field starts.
    pub offset: u32,
    pub patch: Patch,
    pub symbol: Symbol,
    pub addend: i64,
}

/// How a field is filled. The destination includes the addend, and a distance is from the field's address. A field
/// narrower than 32 bits is part of the instruction word that starts there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    /// 32 bits of distance to the symbol.
    Relative32,
    /// 32 bits of distance to the symbol, or to a stub that jumps there.
    Call32,
    /// 32 bits of distance to a pointer to the symbol.
    Indirect32,
    /// 26 bits of distance in words to the symbol, or to a stub that jumps there.
    Call26,
    /// 21 bits of distance in 4 KiB pages to the symbol.
    Page21,
    /// The symbol's offset in its page.
    Low12,
    /// 21 bits of distance in pages to a pointer to the symbol.
    IndirectPage21,
    /// That pointer's offset in its page, in units of 8 bytes.
    IndirectLow12,
}

impl Patch {
    /// Fills the field that starts `bytes`, at address `field`. Fails if `destination` is out of reach.
    pub fn apply(self, bytes: &mut [u8], field: u64, destination: u64) -> Option<()> {
        let signed = |value: i64, bits: u32| {
            matches!(value >> (bits - 1), 0 | -1).then_some(value as u32 & (u32::MAX >> (32 - bits)))
        };
        let (distance, in_page) = (destination.wrapping_sub(field) as i64, destination as u32 & 0xfff);
        let (mask, bits) = match self {
            Patch::Relative32 | Patch::Call32 | Patch::Indirect32 => (u32::MAX, signed(distance, 32)?),
            Patch::Call26 => (0x03ff_ffff, signed(distance >> 2, 26).filter(|_| distance % 4 == 0)?),
            Patch::Page21 | Patch::IndirectPage21 => {
                let pages = signed((destination >> 12) as i64 - (field >> 12) as i64, 21)?;
                (0x60ff_ffe0, (pages & 3) << 29 | (pages >> 2) << 5)
            }
            Patch::Low12 => (0xfff << 10, in_page << 10),
            Patch::IndirectLow12 => (0xfff << 10, in_page.is_multiple_of(8).then_some((in_page / 8) << 10)?),
        };
        let word = bytes.first_chunk_mut()?;
        *word = (u32::from_le_bytes(*word) & !mask | bits).to_le_bytes();
        Some(())
    }

    /// Whether the destination is a pointer to the symbol, and not the symbol.
    pub fn is_indirect(self) -> bool {
        matches!(self, Patch::Indirect32 | Patch::IndirectPage21 | Patch::IndirectLow12)
    }

    /// Whether a stub may stand in for the symbol.
    pub fn is_call(self) -> bool {
        matches!(self, Patch::Call32 | Patch::Call26)
    }
}
