//! Portable Rust, which rustc checks and flagmir compiles.

#![no_std]

use core::slice::{from_raw_parts, from_raw_parts_mut};

/// Adds `a` times `factor` to `sum`, and returns the limb that is carried out.
///
/// # Safety
/// Each pointer has `count` limbs, and they do not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn limbs_add_product(sum: *mut u64, a: *const u64, count: usize, factor: u64) -> u64 {
    // SAFETY: the caller promises this.
    let (sum, a) = unsafe { (from_raw_parts_mut(sum, count), from_raw_parts(a, count)) };
    let mut carry = 0;
    for (sum, a) in sum.iter_mut().zip(a) {
        (*sum, carry) = a.carrying_mul_add(factor, *sum, carry);
    }
    carry
}
