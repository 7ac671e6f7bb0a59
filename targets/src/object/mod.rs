//! Object files and the frame of assembly text, for ELF, Mach-O and COFF, on any architecture with 64-bit pointers.

mod binary;
mod dwarf;
mod text;

use flagmir_mir::target::{Code, FrameStep, Patch, Reg};
use flagmir_mir::{Data, Item, Linkage, Result, bail};
use object::RelocationFlags;

pub(crate) use binary::write;
pub(crate) use text::Text;

use crate::System;

const POINTER_BITS: u16 = 64;

/// What the formats need to know of an architecture.
pub(crate) trait Architecture {
    fn system(&self) -> System;

    fn id(&self) -> object::Architecture;

    /// The byte that fills the gaps between functions.
    fn filler(&self) -> u8;

    /// How the system's format asks the linker for a patch.
    fn relocation(&self, patch: Patch) -> Result<RelocationFlags>;

    fn stack(&self) -> Stack;

    fn dwarf_number(&self, reg: Reg) -> u16;

    /// A function's record in `.xdata`, unless it needs none.
    fn windows_unwind_record(&self, _code: &Code) -> Result<Option<Vec<u8>>> {
        bail!("Windows is not supported on this architecture")
    }

    /// The `.seh_` directive for a step of a prologue.
    fn windows_unwind_directive(&self, _step: FrameStep) -> Option<String> {
        None
    }
}

/// How calls use the stack. Registers are given by their DWARF numbers.
#[derive(Clone, Copy)]
pub(crate) struct Stack {
    pub pointer: u16,
    pub return_address: u16,
    /// Whether a call pushes the return address, or leaves it in its register.
    pub call_pushes: bool,
}

/// Whether the step builds the frame, or takes it down.
pub(crate) fn is_in_prologue(step: FrameStep) -> bool {
    matches!(step, FrameStep::Push(_) | FrameStep::Save(..) | FrameStep::SetFramePointer(_) | FrameStep::Allocate(0..))
}

/// The kind of section that a global belongs in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    Constant,
    /// Constant once the loader has filled in its pointers.
    Relocated,
    Variable,
    Zeroed,
}

impl Home {
    fn of(data: &Data, linkage: Linkage, system: System) -> Self {
        let is_zero = |item: &Item| match item {
            Item::Bytes(bytes) => bytes.iter().all(|&byte| byte == 0),
            other => matches!(other, Item::Zeros(_)),
        };
        // Mach-O has no weak symbols in sections without contents.
        let can_be_zeroed = linkage != Linkage::Weak || system != System::Apple;
        match data.writable {
            true if can_be_zeroed && data.items.iter().all(is_zero) => Home::Zeroed,
            true => Home::Variable,
            false if data.items.iter().any(|item| matches!(item, Item::Address(..))) => Home::Relocated,
            false => Home::Constant,
        }
    }
}
