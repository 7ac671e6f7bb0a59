//! What a checker of final code needs to know besides the table's rows.

use super::Reg;
use crate::{Function, Inst};

/// How an instruction moves data. Unless one says otherwise, all that it writes depends on all that it reads. `bytes`
/// is at least the size of its memory operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Compute {
        bytes: u32,
    },
    /// It takes a time that depends on its operands.
    Divide {
        bytes: u32,
    },
    /// Its first register operand chooses which bytes it touches.
    Masked {
        bytes: u32,
    },
    /// Its results come from consecutive fields of memory, of `each` bytes.
    Load {
        each: u32,
    },
    /// Its operands replace consecutive fields of memory.
    Store {
        each: u32,
    },
    /// It loads its results from the top of the stack, adds `by` to the stack pointer, and stores its register operands
    /// at the new top.
    Stack {
        by: i32,
        each: u32,
    },
    /// The register takes the stack pointer's value.
    Link(Reg),
    /// The stack pointer takes the register's value.
    Reset(Reg),
    /// It calls its first operand.
    Call,
    /// It goes on in its first operand, which returns in its place.
    TailCall,
    Return,
}

pub trait Conduct {
    fn stack_pointer(&self) -> Reg;

    /// How far a call moves the stack pointer, and a return moves it back.
    fn return_address_bytes(&self) -> u32;

    /// For a machine instruction in a function whose frame is built.
    fn action(&self, f: &Function, inst: Inst) -> Action;
}

/// Notes that an instruction's memory operand lies in what was a slot before the frame was built.
#[derive(Clone, Copy, Debug)]
pub struct SlotUse {
    pub inst: Inst,
    /// Where the slot starts, from the operand's base.
    pub offset: u32,
    pub size: u32,
}
