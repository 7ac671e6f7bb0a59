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

/// How a field is filled. In each, the distance is the destination plus the addend, less the field's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    /// 32 bits of distance to the symbol.
    Relative32,
    /// 32 bits of distance to the symbol, or to a stub that jumps there.
    Call32,
    /// 32 bits of distance to a pointer to the symbol.
    Indirect32,
}

impl Patch {
    /// Fills the field that starts `bytes`, at address `field`. Fails if `destination` is out of reach.
    pub fn apply(self, bytes: &mut [u8], field: u64, destination: u64) -> Option<()> {
        let distance = i32::try_from(destination.wrapping_sub(field) as i64).ok()?;
        bytes[..4].copy_from_slice(&distance.to_le_bytes());
        Some(())
    }

    /// Whether the destination is a pointer to the symbol, and not the symbol.
    pub fn is_indirect(self) -> bool {
        self == Patch::Indirect32
    }

    /// Whether a stub may stand in for the symbol.
    pub fn is_call(self) -> bool {
        self == Patch::Call32
    }
}
