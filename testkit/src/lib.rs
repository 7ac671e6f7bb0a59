//! What tests and benchmarks share.

pub mod csmith;
pub mod random;
pub mod vectors;
