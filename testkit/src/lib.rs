//! What tests and benchmarks share.

pub mod csmith;
pub mod gmp;
pub mod guarded;
pub mod limbs;
pub mod outside;
pub mod random;
pub mod vectors;
pub mod timing;
