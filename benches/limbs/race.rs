//! Times implementations of a kernel side by side.

use flagmir_testkit::limbs::{Entry, Kernel, Limbs, Operands};
use flagmir_testkit::timing::{best_of, seconds_per_cycle};

pub const MOST_LIMBS: usize = 4096;

/// Operands that start on cache lines, at page offsets that keep loads from waiting for unrelated stores.
pub struct Workspace(Vec<u64>);

impl Workspace {
    pub fn new() -> Self {
        Self(Limbs::new(1).of_kind(0, 5 * MOST_LIMBS))
    }

    /// Two results of [`MOST_LIMBS`] or one of twice that, and two operands.
    pub fn pointers(&mut self) -> [*mut u64; 4] {
        let page = self.0.as_mut_ptr().wrapping_add(self.0.as_ptr().align_offset(4096));
        [0, MOST_LIMBS + 88, 2 * MOST_LIMBS + 176, 3 * MOST_LIMBS + 344].map(|offset| page.wrapping_add(offset))
    }

    pub fn arguments(&mut self, kernel: Kernel, n: usize) -> [u64; 5] {
        let [r, _, a, b] = self.pointers();
        kernel.arguments(Operands { r, a, b, n, k: n, m: 0xdead_beef_cafe_f00d })
    }
}

/// One loop serves all contenders, so that its own place in memory favours none.
#[inline(never)]
pub fn repeat(function: Entry, [p, q, r, s, t]: [u64; 5], calls: u64) {
    for _ in 0..calls {
        // SAFETY: the arguments come from a live `Workspace`.
        unsafe { function(p, q, r, s, t) };
    }
}

/// How many limbs, or limb products, one call handles.
pub fn work(kernel: Kernel, n: usize) -> u64 {
    (if kernel == Kernel::Mul { n * n } else { n }) as u64
}

/// Each function's core cycles per limb.
pub fn race(kernel: Kernel, n: usize, functions: &[Entry]) -> Vec<f64> {
    let mut workspace = Workspace::new();
    cycles_each(workspace.arguments(kernel, n), work(kernel, n), functions)
}

/// Each function's core cycles for one of the `work` steps of a call.
pub fn cycles_each(arguments: [u64; 5], work: u64, functions: &[Entry]) -> Vec<f64> {
    let calls = 30_000 / work + 2;
    let mut runs: Vec<_> = functions.iter().map(|&function| move || repeat(function, arguments, calls)).collect();
    let times = best_of(100, &mut runs.iter_mut().map(|run| run as &mut dyn FnMut()).collect::<Vec<_>>());
    times.iter().map(|time| time.as_secs_f64() / seconds_per_cycle() / (calls * work) as f64).collect()
}
