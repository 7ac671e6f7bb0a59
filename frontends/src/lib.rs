//! flagmir's readers of other compilers' IR.

#![forbid(unsafe_code)]

#[cfg(feature = "llvm")]
pub mod llvm;
#[cfg(feature = "post")]
pub mod post;
