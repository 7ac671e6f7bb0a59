//! The general optimiser, on portable SSA.

mod conditions;
mod simplify;

pub use simplify::simplify;
