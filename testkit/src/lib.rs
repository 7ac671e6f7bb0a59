//! What tests and benchmarks share.

pub mod crates;
pub mod csmith;
pub mod gmp;
pub mod guarded;
pub mod limbs;
pub mod look_alikes;
pub mod mutation;
pub mod others;
pub mod outside;
pub mod random;
pub mod timing;
pub mod vectors;
