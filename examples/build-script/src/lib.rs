//! Long multiplication, with an inner loop that flagmir compiles at build time.

#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(include_str!(concat!(env!("OUT_DIR"), "/limbs.s")), options(att_syntax, raw));
#[cfg(not(target_arch = "x86_64"))]
std::arch::global_asm!(include_str!(concat!(env!("OUT_DIR"), "/limbs.s")), options(raw));

unsafe extern "C" {
    fn limbs_add_product(sum: *mut u64, a: *const u64, count: usize, factor: u64) -> u64;
}

/// The product of two numbers, each with its lowest limb first.
pub fn multiply(a: &[u64], b: &[u64]) -> Vec<u64> {
    let mut product = vec![0; a.len() + b.len()];
    for (row, &factor) in b.iter().enumerate() {
        let sum = &mut product[row..][..a.len()];
        // SAFETY: both slices have `a.len()` limbs, and one is borrowed mutably.
        product[row + a.len()] = unsafe { limbs_add_product(sum.as_mut_ptr(), a.as_ptr(), a.len(), factor) };
    }
    product
}

#[test]
fn squares_the_greatest_number_of_each_length() {
    for count in 1..40 {
        // (B^n - 1)^2 = (B^n - 2) B^n + 1
        let mut expected = [vec![0; count], vec![u64::MAX; count]].concat();
        (expected[0], expected[count]) = (1, u64::MAX - 1);
        assert_eq!(multiply(&vec![u64::MAX; count], &vec![u64::MAX; count]), expected);
    }
}
