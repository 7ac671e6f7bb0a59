//! Calling and checking the functions of `bench-kernels/spellings/others.c`.

use crate::gmp;
use crate::guarded::Guarded;
use crate::limbs::{Entry, Limbs, entry};

pub struct Other {
    pub name: &'static str,
    /// A letter for each: the result, two operands and a third array that it may change, the length, any limb, a shift's
    /// count, a carry, and the negated inverse of `a`.
    parameters: &'static str,
    has_result: bool,
    /// Its work grows with the square of the length.
    pub is_quadratic: bool,
}

const fn linear(name: &'static str, parameters: &'static str, has_result: bool) -> Other {
    Other { name, parameters, has_result, is_quadratic: false }
}

const fn quadratic(name: &'static str, parameters: &'static str, has_result: bool) -> Other {
    Other { name, parameters, has_result, is_quadratic: true }
}

pub const OTHERS: [Other; 18] = [
    linear("lshift", "rans", true),
    linear("rshift", "rans", true),
    linear("com", "ran", false),
    linear("add_nc", "rabnc", true),
    linear("sec_add_1", "ranmt", true),
    linear("cnd_sub_n", "crabn", true),
    linear("cnd_swap", "crtn", false),
    linear("addlsh2_n", "rabn", true),
    linear("sublsh1_n", "rabn", true),
    linear("rsh1add_n", "rabn", true),
    linear("mul_1c", "ranmm", true),
    linear("mul_2", "ranb", true),
    linear("bdiv_dbm1c", "ranmm", true),
    linear("hamdist", "abn", true),
    quadratic("redc_1", "rtani", true),
    quadratic("mullo_basecase", "rabn", false),
    quadratic("sqr", "ran", false),
    quadratic("mul_n", "rabn", false),
];

impl Other {
    pub fn gmp(&self) -> Entry {
        // SAFETY: these are GMP's functions, and it is never unloaded.
        unsafe { entry(gmp::function(&format!("mpn_{}", self.name))) }
    }

    /// `r` and `t` have room for `2 * n` limbs. `lowest` is the first limb of `a`, which is odd.
    pub fn arguments(&self, [r, t, a, b]: [*mut u64; 4], n: usize, m: u64, lowest: u64) -> [u64; 5] {
        let inverse = (0..5).fold(lowest, |x, _| x.wrapping_mul(2u64.wrapping_sub(lowest.wrapping_mul(x))));
        let address = |pointer: *mut u64| pointer.expose_provenance() as u64;
        std::array::from_fn(|at| match self.parameters.as_bytes().get(at) {
            Some(b'r') => address(r),
            Some(b't') => address(t),
            Some(b'a') => address(a),
            Some(b'b') => address(b),
            Some(b'n') => n as u64,
            Some(b's') => 1 + m % 63,
            Some(b'c') => m & 1,
            Some(b'i') => inverse.wrapping_neg(),
            _ => m,
        })
    }

    /// Checks an implementation against GMP's, with a guard page on either side of its operands.
    pub fn check(&self, ours: Entry, lengths: impl IntoIterator<Item = usize>) {
        for n in lengths.into_iter().filter(|&n| n > 1 || self.name != "mul_2") {
            let mut buffers = [(); 4].map(|()| Guarded::new(16 * n));
            for case in 0..12 {
                let mut random = Limbs::new((n * 12 + case) as u64);
                let mut arrays = [2 * n, 2 * n, n, n].map(|count| random.of_kind(case / 4, count));
                arrays[2][0] |= 1;
                let m = random.of_kind(case / 4, 1)[0];
                let mut run = |function: Entry| {
                    let pointers = std::array::from_fn(|at| buffers[at].place(&arrays[at], case % 2 == 0));
                    let [p, q, r, s, t] = self.arguments(pointers, n, m, arrays[2][0]);
                    // SAFETY: the operands have the lengths that GMP documents.
                    let (result, limbs) =
                        unsafe { (function(p, q, r, s, t), std::slice::from_raw_parts(pointers[0], 2 * n)) };
                    (self.has_result.then_some(result), limbs.to_vec())
                };
                assert_eq!(run(ours), run(self.gmp()), "{} at {n} limbs, case {case}", self.name);
            }
        }
    }
}
