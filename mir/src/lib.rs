//! flagmir's intermediate representation.
//!
//! One container, [`Function`], holds code in all three [`Phase`]s. A carry is an ordinary one-bit value, and from the
//! machine phase on, each CPU flag is a register unit that can hold one.

#![forbid(unsafe_code)]

pub mod analysis;
mod builder;
mod edit;
mod emit;
mod error;
pub mod eval;
mod function;
pub mod interp;
mod module;
mod op;
pub mod parallel;
pub mod ssa;
pub mod target;
pub mod text;
mod types;
mod vector;
pub mod verify;

pub use builder::Builder;
pub use edit::ValueMap;
pub use emit::{Emit, Sequence};
pub use error::{Error, Place, Result};
pub use function::{
    Block, BlockData, Def, Edge, Frame, Function, Inline, Inst, InstData, SigRef, Slot, SlotData, SlotKind, Value,
    Values,
};
pub use module::{Data, Item, Linkage, Module, Phase, Symbol, SymbolData, Symbols};
pub use op::{Effects, FloatCond, IntCond, Op};
pub use ssa::Variable;
pub use types::{Extension, Param, Role, Signature, Type};
pub use vector::{Lane, VectorOp};
