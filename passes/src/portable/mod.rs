//! The general optimiser, on portable SSA.

mod conditions;
mod duplicate;
mod hoist;
mod shape_loops;
mod simplify;
mod speculation;

pub use duplicate::{Duplicates, clone_blocks, close_loop};
pub use hoist::hoist;
pub use shape_loops::shape_loops;
pub use simplify::simplify;
