//! Reads textual LLVM IR, as clang 15 and later and rustc write it, into portable MIR.
//!
//! A first sweep only notes where each definition starts. Definitions are then read as something needs them, straight
//! from the text into MIR, with no tokens or syntax tree between. An aggregate or a vector becomes its scalars.
//!
//! ```
//! let module = flagmir_frontends::llvm::read("define i8 @same(i8 %x) {\n  ret i8 %x\n}", &[])?;
//! assert!(module.function("same").is_some());
//! # Ok::<(), flagmir_mir::Error>(())
//! ```

mod asm;
mod attributes;
mod body;
mod call;
mod constant;
mod cursor;
mod data;
mod driver;
mod expand;
mod index;
mod intrinsics;
mod layout;
mod memory;
mod operation;
mod reader;
mod source;
mod types;

use flagmir_mir::{Module, Result};

pub use driver::{Driver, Language};

/// The verified module that the text describes.
///
/// If `only` names any functions or globals, the module has just those, exported, and what they need. Other
/// definitions are then not even parsed, so they may hold anything.
pub fn read(text: &str, only: &[String]) -> Result<Module> {
    reader::read(text, only, None)
}
