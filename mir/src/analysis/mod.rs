//! Facts about a function, for every phase and target. Each is a snapshot: it does not follow later changes.

pub mod alias;
mod flow;
pub mod induction;
mod liveness;
pub mod ranges;
mod uses;

pub use flow::{Entry, Flow, Loop, LoopData};
pub use liveness::LiveUnits;
pub use uses::{Homes, UseCounts};
