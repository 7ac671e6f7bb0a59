//! The schoolbook product, in several shapes. Each equals GMP's mpn_mul.

use core::slice::{from_raw_parts, from_raw_parts_mut};

macro_rules! product {
    ($name:ident($r:ident, $a:ident, $b:ident) $body:block) => {
        /// # Safety
        ///
        /// As for mpn_mul.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(r: *mut u64, a: *const u64, n: usize, b: *const u64, k: usize) -> u64 {
            fn safely($r: &mut [u64], $a: &[u64], $b: &[u64]) $body
            // SAFETY: by the caller's promise.
            unsafe {
                safely(from_raw_parts_mut(r, n + k), from_raw_parts(a, n), from_raw_parts(b, k));
                *r.add(n + k - 1)
            }
        }
    };
}

product!(mul_indexed(r, a, b) {
    r.fill(0);
    for j in 0..b.len() {
        let mut carry = 0;
        for i in 0..a.len() {
            let total = a[i] as u128 * b[j] as u128 + r[i + j] as u128 + carry as u128;
            (r[i + j], carry) = (total as u64, (total >> 64) as u64);
        }
        r[a.len() + j] = carry;
    }
});

fn add_row(r: &mut [u64], a: &[u64], m: u64) -> u64 {
    r.iter_mut().zip(a).fold(0, |carry, (r, a)| {
        let (low, high) = a.carrying_mul_add(m, *r, carry);
        *r = low;
        high
    })
}

product!(mul_sliced(r, a, b) {
    let mut carry = 0;
    for (r, a) in r[..a.len()].iter_mut().zip(a) {
        (*r, carry) = a.carrying_mul(b[0], carry);
    }
    r[a.len()] = carry;
    for j in 1..b.len() {
        r[a.len() + j] = add_row(&mut r[j..j + a.len()], a, b[j]);
    }
});

product!(mul_zipped(r, a, b) {
    r[..a.len()].fill(0);
    for (j, &m) in b.iter().enumerate() {
        r[a.len() + j] = add_row(&mut r[j..], a, m);
    }
});
