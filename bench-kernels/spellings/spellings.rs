//! The five basic limb loops, as Rust code spells them. A function's name starts with the name of the GMP function that
//! it equals.

use core::slice::{from_raw_parts, from_raw_parts_mut};

/// A loop over pointers, which may be equal, so it makes no references.
macro_rules! kernels {
    ($($name:ident($x:ident, $y:ident, $c:ident: $carry:ty) $step:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(r: *mut u64, a: *const u64, b: *const u64, n: usize) -> u64 {
            let mut $c = <$carry>::default();
            for i in 0..n {
                // SAFETY: the caller gives n limbs of each.
                unsafe {
                    let ($x, $y, limb) = (*a.add(i), *b.add(i), r.add(i));
                    (*limb, $c) = $step;
                }
            }
            u64::from($c) & 1
        }
    )*};
}

kernels! {
    add_n_carrying(x, y, c: bool) { x.carrying_add(y, c) }
    add_n_overflowing(x, y, c: u8) {
        let (s, first) = x.overflowing_add(y);
        let (t, second) = s.overflowing_add(c.into());
        (t, u8::from(first) + u8::from(second))
    }
    add_n_wide(x, y, c: u64) {
        let t = u128::from(x) + u128::from(y) + u128::from(c);
        (t as u64, (t >> 64) as u64)
    }
    sub_n_borrowing(x, y, c: bool) { x.borrowing_sub(y, c) }
    sub_n_mask(x, y, c: u64) {
        let t = u128::from(x).wrapping_sub(u128::from(y) + u128::from(c >> 63));
        (t as u64, (t >> 64) as u64)
    }
}

/// A loop over slices. Where the operands are the same limbs, it is given just one.
macro_rules! products {
    ($($name:ident($old:ident, $x:ident, $m:ident, $c:ident) $step:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(r: *mut u64, a: *const u64, n: usize, $m: u64) -> u64 {
            let mut $c = 0;
            let mut step = |limb: &mut u64, $x: u64| {
                let $old = *limb;
                (*limb, $c) = $step;
            };
            // SAFETY: the caller gives n limbs of each, which are the same or apart.
            unsafe {
                if r.cast_const() == a {
                    from_raw_parts_mut(r, n).iter_mut().for_each(|limb| { let x = *limb; step(limb, x) });
                } else {
                    from_raw_parts_mut(r, n).iter_mut().zip(from_raw_parts(a, n)).for_each(|(limb, &x)| step(limb, x));
                }
            }
            $c
        }
    )*};
}

products! {
    mul_1_carrying(_old, x, m, c) { x.carrying_mul(m, c) }
    addmul_1_carrying(old, x, m, c) { x.carrying_mul_add(m, old, c) }
    addmul_1_wide(old, x, m, c) {
        let t = u128::from(old) + u128::from(x) * u128::from(m) + u128::from(c);
        (t as u64, (t >> 64) as u64)
    }
    submul_1_carrying(old, x, m, c) {
        let (low, high) = x.carrying_mul(m, c);
        let (t, borrow) = old.overflowing_sub(low);
        (t, high + u64::from(borrow))
    }
}
