//! Calling any implementation of one of GMP's `mpn` functions, and checking it against GMP's.

use crate::gmp;
use crate::guarded::Guarded;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    AddN,
    SubN,
    Mul1,
    AddMul1,
    SubMul1,
    AddLsh1N,
    CndAddN,
    Neg,
    /// Of two operands.
    Mul,
}

/// What a kernel is called with. Each takes those that it needs.
#[derive(Clone, Copy)]
pub struct Operands {
    pub r: *mut u64,
    pub a: *const u64,
    pub b: *const u64,
    pub n: usize,
    /// The length of `b` in a product.
    pub k: usize,
    /// The multiplier, or the condition.
    pub m: u64,
}

/// On x86-64 and AArch64, a function ignores integer arguments beyond its own.
pub type Entry = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> u64;

/// # Safety
///
/// The address must be of a function that takes at most five integers, and must outlive the result.
pub unsafe fn entry(address: *const u8) -> Entry {
    // SAFETY: by the caller's promise.
    unsafe { std::mem::transmute(address) }
}

impl Kernel {
    pub const ALL: [Kernel; 9] = {
        use Kernel::*;
        [AddN, SubN, Mul1, AddMul1, SubMul1, AddLsh1N, CndAddN, Neg, Mul]
    };

    pub fn name(self) -> &'static str {
        ["add_n", "sub_n", "mul_1", "addmul_1", "submul_1", "addlsh1_n", "cnd_add_n", "neg", "mul"][self as usize]
    }

    /// The kernel that a function named like `add_n_wide` spells.
    pub fn spelled_by(function: &str) -> Option<Kernel> {
        Self::ALL.into_iter().find(|kernel| {
            function.strip_prefix(kernel.name()).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
        })
    }

    /// Its portable MIR.
    pub fn text(self) -> String {
        let path = crate::outside::root().join(format!("bench-kernels/limbs/{}.mir", self.name()));
        std::fs::read_to_string(path).expect("each kernel has a file")
    }

    pub fn gmp(self) -> Entry {
        // SAFETY: these are GMP's functions, and it is never unloaded.
        unsafe { entry(gmp::function(&format!("mpn_{}", self.name()))) }
    }

    pub fn arguments(self, Operands { r, a, b, n, k, m }: Operands) -> [u64; 5] {
        let [r, a, b] = [r.cast_const(), a, b].map(|pointer| pointer.expose_provenance() as u64);
        match self {
            Kernel::AddN | Kernel::SubN | Kernel::AddLsh1N => [r, a, b, n as u64, 0],
            Kernel::Mul1 | Kernel::AddMul1 | Kernel::SubMul1 | Kernel::Neg => [r, a, n as u64, m, 0],
            Kernel::CndAddN => [m, r, a, b, n as u64],
            Kernel::Mul => [r, a, n as u64, b, k as u64],
        }
    }

    /// Checks an implementation against GMP's at these lengths: on random limbs, all ones and mixtures, in place, and
    /// against a guard page on either side. At length 0, which GMP does not take, it must return 0.
    pub fn check(self, label: &str, ours: Entry, lengths: impl IntoIterator<Item = usize>) {
        for n in lengths.into_iter().filter(|&n| n > 0 || self != Kernel::Mul) {
            let mut buffers = [(); 3].map(|()| Guarded::new(16 * n));
            for case in 0..12 {
                let mut random = Limbs::new((n * 12 + case) as u64);
                let k = [n, 1 + random.any() as usize % n.max(1)][case % 2];
                let [r, a, b] =
                    [if self == Kernel::Mul { n + k } else { n }, n, if self == Kernel::Mul { k } else { n }]
                        .map(|count| random.of_kind(case / 4, count));
                let m = if self == Kernel::CndAddN && case % 3 == 0 { 0 } else { random.of_kind(case / 4, 1)[0] };
                let mut run = |function: Entry| {
                    let at_end = case % 2 == 0;
                    let [result, a, b] =
                        [(0, &r), (1, &a), (2, &b)].map(|(at, limbs)| buffers[at].place(limbs, at_end));
                    let result = if case % 4 >= 2 && self != Kernel::Mul { a } else { result };
                    // One factor may be the other.
                    let b = if self == Kernel::Mul && case % 4 == 2 { a } else { b };
                    let [p, q, s, t, u] = self.arguments(Operands { r: result, a, b, n, k, m });
                    // SAFETY: the operands have the lengths that GMP documents, and overlap only as it allows.
                    unsafe { (function(p, q, s, t, u), std::slice::from_raw_parts(result, r.len()).to_vec()) }
                };
                let expected = if n == 0 { (0, Vec::new()) } else { run(self.gmp()) };
                assert_eq!(run(ours), expected, "{label} at {n} limbs, case {case}");
            }
        }
    }
}

/// A seeded source of limbs.
pub struct Limbs(u64);

impl Limbs {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// SplitMix64.
    pub fn any(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// Random limbs for kind 0, all ones for 1, and otherwise runs of the limbs that make carries ripple or stop.
    pub fn of_kind(&mut self, kind: usize, count: usize) -> Vec<u64> {
        let mut latest = 0;
        let mut next = || match (kind, self.any() % 16) {
            (0, _) | (2.., 0) => self.any(),
            (1, _) => u64::MAX,
            (_, choice) => {
                latest = [0, u64::MAX, u64::MAX, 1, u64::MAX - 1, 1 << 63]
                    .get(choice as usize - 1)
                    .copied()
                    .unwrap_or(latest);
                latest
            }
        };
        (0..count).map(|_| next()).collect()
    }
}

/// The names of the public functions that a module defines.
pub fn public_functions(module: &flagmir_mir::Module) -> Vec<String> {
    let symbols = module.functions.iter().map(|f| &module.symbols[f.symbol]);
    symbols
        .filter(|symbol| symbol.linkage == flagmir_mir::Linkage::Public)
        .map(|symbol| symbol.name().to_owned())
        .collect()
}
