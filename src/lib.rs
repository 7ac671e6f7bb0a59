//! A machine-level compiler backend that keeps carries in CPU flags.
//!
//! Make a [`Module`] with the [`Builder`], with [`parse`], or with one of the [`frontends`]. Then have a [`Compiler`]
//! turn it into a JIT function, an object or assembly text.
//!
//! ```
//! let module = flagmir::parse(
//!     "func @average(i64 %a, i64 %b) -> i64 {
//!         %x = zext i64 %a to i128
//!         %y = zext i64 %b to i128
//!         %sum = add i128 %x, %y
//!         %half = lshr i128 %sum, 1
//!         %result = trunc i128 %half to i64
//!         return %result
//!     }",
//! )?;
//! let jit = flagmir::Compiler::host()?.jit(module)?;
//! let average = jit.function::<fn(u64, u64) -> u64>("average")?;
//! // SAFETY: the function is defined for all arguments.
//! assert_eq!(unsafe { average.call(u64::MAX, u64::MAX - 2) }, u64::MAX - 1);
//! # Ok::<(), flagmir::Error>(())
//! ```

mod arguments;
mod compiler;
mod dispatch;
pub mod header;
mod pipeline;
mod specialise;
#[cfg(feature = "tune")]
pub mod tune;

pub use arguments::{Argument, interpret};
pub use compiler::Compiler;
pub use flagmir_frontends as frontends;
#[cfg(feature = "jit")]
pub use flagmir_jit::{self as jit, Callable, Imports, Jit};
pub use flagmir_mir::target::{Format, Timing};
pub use flagmir_mir::{
    self as mir, Builder, Edge, Emit, Error, FloatCond, IntCond, Linkage, Module, Op, Phase, Place, Result, Signature,
    Type, Value,
};
pub use flagmir_passes::{self as passes, Goal, Pass, Report, Settings};
pub use flagmir_targets::{self as targets, find as find_target};
pub use pipeline::standard_pipeline;
pub use specialise::{Binding, specialise};

/// Reads and verifies MIR text of any phase.
pub fn parse(text: &str) -> Result<Module> {
    flagmir_mir::text::parse(text, &find_target)
}
