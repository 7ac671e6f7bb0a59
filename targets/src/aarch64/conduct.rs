//! Says how final instructions move data.

use flagmir_mir::target::{Action, Conduct, Reg};
use flagmir_mir::{Function, Inst};

use super::AArch64;
use super::registers::{FRAME_POINTER, SP};
use super::table::{Key, Mn};

/// A pair of vector registers.
const WIDEST_ACCESS: u32 = 32;

impl Conduct for AArch64 {
    fn stack_pointer(&self) -> Reg {
        SP
    }

    fn return_address_bytes(&self) -> u32 {
        0
    }

    fn action(&self, f: &Function, inst: Inst) -> Action {
        let Some(key) = Key::of(f, inst) else { return Action::Compute { bytes: 0 } };
        let (each, constant) =
            (key.size.bytes(), f[inst].args.last().and_then(|&last| f.signed(last)).unwrap_or(0) as i32);
        match key.mn {
            Mn::Ldr | Mn::Ldrs | Mn::Ldp => Action::Load { each },
            Mn::Str | Mn::Stp | Mn::Save => Action::Store { each },
            Mn::Push | Mn::Pop => Action::Stack { by: constant, each },
            Mn::Grow => Action::Stack { by: constant.wrapping_neg(), each: 0 },
            Mn::Link => Action::Link(FRAME_POINTER),
            Mn::Reset => Action::Reset(FRAME_POINTER),
            Mn::Bl | Mn::Blr => Action::Call,
            Mn::Ret => Action::Return,
            Mn::Udiv | Mn::Sdiv | Mn::Fdiv | Mn::Fsqrt => Action::Divide { bytes: 0 },
            _ => Action::Compute { bytes: WIDEST_ACCESS },
        }
    }
}
