//! The contract between targets and everything else. Passes never name a target: they ask these traits.

mod code;
mod conduct;
mod machine;
mod selection;
mod table;

pub use code::{Code, FrameStep, Patch, Relocation};
pub use conduct::{Action, Conduct, SlotUse};
pub use machine::{Abi, Conventions, Location, Machine, Meaning};
pub use selection::Selection;
pub use table::{Class, Constraint, FlagEffects, Opcode, Operand, Reg, RegSet, Register, Row, Table, Unit, Units};

use std::sync::Arc;

use crate::{Module, Op, Result, Symbol, Type, VectorOp};

/// Whether passes may let running time depend on values that did not steer it in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// No pass makes a branch, an address or a division depend on such a value.
    Constant,
    Variable,
}

/// What portable passes need to know about a target.
#[derive(Clone, Debug)]
pub struct Traits {
    pub pointer_bits: u16,
    /// Wider integers are split into words of this width. Narrower ones are `i1`, or a power of two from `i8`.
    pub word_bits: u16,
    /// How many integer or pointer results, and how many float ones, a function can return in registers.
    pub max_results: usize,
    pub default_timing: Timing,
    /// How many carry chains can run beside widening multiplies without leaving the flags.
    pub chains_beside_multiply: usize,
    /// The most copies of a loop's body that pay.
    pub max_unroll: u32,
    /// The width of the widest vectors, or 0 if there are none.
    pub vector_bits: u16,
}

impl Traits {
    /// The integer type of a pointer's width.
    pub fn offset_type(&self) -> Type {
        Type::Int(self.pointer_bits)
    }
}

/// A kind of output file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Assembly,
    Object,
    /// Code and data as they lie in memory from this address.
    Binary {
        origin: u32,
    },
    IntelHex {
        origin: u32,
    },
    /// A CP/M program.
    Com,
    /// Text that gives each symbol's address in an image from this address.
    SymbolMap {
        origin: u32,
    },
}

pub trait Target: Send + Sync {
    /// The name that selects this target again.
    fn name(&self) -> &str;

    fn cpu(&self) -> &str;

    fn traits(&self) -> &Traits;

    /// Whether the target takes this operation as it is; `ty` is the first operand's type, or the result's for a
    /// select, a load, or a conversion from a float. Others are expanded into simpler ones first.
    fn supports(&self, op: Op, ty: Type) -> bool;

    /// Whether an address can have a scaled index for nothing.
    fn scales_indices(&self) -> bool {
        self.traits().pointer_bits > 16
    }

    /// Whether an unrolled carry loop should do all its loads before its stores, behind a test for overlap.
    fn groups_loads(&self) -> bool {
        false
    }

    /// The same question about an operation on vectors, for which [`Target::supports`] is never asked. Others are
    /// refused. A target without mask registers holds a mask as a full vector whose lanes are all ones or all zeros.
    fn supports_vector(&self, _operation: VectorOp) -> bool {
        false
    }

    /// Whether a widening multiply takes one factor from memory for nothing.
    fn multiplies_from_memory(&self) -> bool {
        false
    }

    /// Whether `and`, `or` and `xor` have no form that keeps a carry, and a scheduler can move them out of its way.
    fn logic_overwrites_carry(&self) -> bool {
        false
    }

    /// Whether the two chains of a multiply-and-add, or of a multiply-and-subtract, are best run in one flag by turns, a
    /// few limbs at a time. One carry then crosses the loop's back edge.
    fn takes_turns(&self, _subtracts: bool) -> bool {
        false
    }

    /// For a target that chooses among versions of its code at run time: the targets of the lesser versions.
    fn lesser_versions(&self) -> Vec<Arc<dyn Target>> {
        Vec::new()
    }

    /// Makes each of these finished functions go on in the best of its versions that the CPU can run. They are given in
    /// the order of [`Target::lesser_versions`].
    fn add_dispatch(&self, _module: &mut Module, _entries: &[(Symbol, Vec<Symbol>)]) -> Result<()> {
        Ok(())
    }

    /// None for a target that is emitted from the portable phase.
    fn machine(&self) -> Option<&dyn Machine>;

    /// Writes a module that has been through the whole pipeline.
    fn emit(&self, module: &Module, format: Format) -> Result<Vec<u8>>;

    /// An error that says why, if this process cannot execute the target's code.
    fn check_host(&self) -> Result<()>;
}
