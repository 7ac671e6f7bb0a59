//! The general optimiser, on portable SSA.

mod bytes;
mod conditions;
mod divide;
mod duplicate;
mod forward;
mod hoist;
mod if_convert;
mod inline;
mod promote;
mod reassociate;
mod reroll;
mod shape_loops;
mod simplify;
mod speculation;
mod thread_jumps;
mod widen_counters;

pub use divide::divide;
pub use duplicate::{Duplicates, clone_blocks, close_loop};
pub use forward::forward;
pub use hoist::hoist;
pub use if_convert::if_convert;
pub use inline::inline;
pub(crate) use inline::inline_call;
pub use promote::promote;
pub use reassociate::reassociate;
pub use reroll::reroll;
pub use shape_loops::shape_loops;
pub use simplify::simplify;
pub use thread_jumps::thread_jumps;
pub use widen_counters::widen_counters;
