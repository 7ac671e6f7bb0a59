//! Timing in core cycles, on a machine that others share and that may have no performance counters.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The length of a core cycle, from a chain of dependent additions that take one each.
pub fn seconds_per_cycle() -> f64 {
    const ADDITIONS: u32 = 100_000;
    static CYCLE: LazyLock<f64> = LazyLock::new(|| {
        let mut chain = || {
            let mut sum = 1u64;
            for _ in 0..ADDITIONS / 100 {
                // SAFETY: these only add to a register that the compiler is told about.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    std::arch::asm!(".rept 100", "add {0}, {0}", ".endr", inout(reg) sum, options(nomem, nostack));
                    #[cfg(target_arch = "aarch64")]
                    std::arch::asm!(".rept 100", "add {0}, {0}, {0}", ".endr", inout(reg) sum, options(nomem, nostack));
                }
            }
            std::hint::black_box(sum);
        };
        best_of(2000, &mut [&mut chain])[0].as_secs_f64() / f64::from(ADDITIONS)
    });
    *CYCLE
}

/// Runs the contenders in turn, and gives each one's best time. Interference only ever adds time, and this way it has
/// the same chance to spare each.
pub fn best_of(samples: u32, contenders: &mut [&mut dyn FnMut()]) -> Vec<Duration> {
    let mut best = vec![Duration::MAX; contenders.len()];
    for _ in 0..samples {
        for (contender, best) in contenders.iter_mut().zip(&mut best) {
            let start = Instant::now();
            contender();
            *best = start.elapsed().min(*best);
        }
    }
    best
}

pub fn geometric_mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}
