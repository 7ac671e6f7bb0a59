//! Loops that rustc unrolls. Each takes (r, a, b, n, v).

use core::slice::{from_raw_parts, from_raw_parts_mut};

#[no_mangle]
pub unsafe extern "C" fn add_zipped(r: *mut u64, a: *const u64, b: *const u64, n: usize, _: u64) -> u64 {
    let mut carry = false;
    for ((r, a), b) in from_raw_parts_mut(r, n).iter_mut().zip(from_raw_parts(a, n)).zip(from_raw_parts(b, n)) {
        (*r, carry) = a.carrying_add(*b, carry);
    }
    carry.into()
}

#[no_mangle]
pub unsafe extern "C" fn mul_in_place(r: *mut u64, _: *const u64, _: *const u64, n: usize, v: u64) -> u64 {
    let mut carry = 0;
    for r in from_raw_parts_mut(r, n) {
        (*r, carry) = r.carrying_mul(v, carry);
    }
    carry
}

#[no_mangle]
pub unsafe extern "C" fn addmul_indexed(r: *mut u64, a: *const u64, _: *const u64, n: usize, v: u64) -> u64 {
    let (r, a, mut carry) = (from_raw_parts_mut(r, n), from_raw_parts(a, n), 0);
    for i in 0..n {
        (r[i], carry) = a[i].carrying_mul_add(v, r[i], carry);
    }
    carry
}
