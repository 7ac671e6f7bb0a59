//! The time of C kernels under wasmtime, from flagmir and from `clang -O2`. Arguments choose targets and kernels.

#[path = "../../tests/wasm/engine.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod engine;

use std::path::Path;
use std::time::Duration;

use flagmir::frontends::llvm::Driver;
use flagmir::{Compiler, Format};

use crate::engine::{Instance, built_by_clang};

/// Each kernel, its length, and whether its arrays hold floats.
const KERNELS: [(&str, u64, bool); 14] = [
    ("add_n", 501, false),
    ("add_n_wide", 501, false),
    ("sub_n", 501, false),
    ("mul_1", 501, false),
    ("addmul_1", 501, false),
    ("submul_1", 501, false),
    ("mul", 33, false),
    ("addmul_1_32", 1001, false),
    ("square", 1001, true),
    ("axpy", 1001, true),
    ("dot", 1001, true),
    ("blend", 1001, false),
    ("histogram", 1001, false),
    ("matmul", 66, true),
];

/// Not a multiple of a page, so that the arrays' accesses do not alias in the cache.
const ARRAY_WORDS: u64 = 66 * 66 + 40;
const SAMPLE: Duration = Duration::from_millis(3);
const SAMPLES: usize = 15;

struct Side {
    instance: Instance,
    arrays: [u64; 3],
}

impl Side {
    fn new(binary: &[u8], has_floats: bool) -> Self {
        let mut instance = Instance::new(binary).unwrap();
        let word = |index: u64| {
            let bits = index.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            if has_floats { (bits as f64 / 1e19).to_le_bytes() } else { bits.to_le_bytes() }
        };
        let array = |first: u64| (first..first + ARRAY_WORDS).flat_map(word).collect::<Vec<u8>>();
        Self { arrays: [1, 10_000, 20_000].map(|first| instance.allocate(&array(first))), instance }
    }

    fn run(&self, kernel: &str, length: u64, times: u64) -> (Duration, Vec<u64>) {
        let [r, a, b] = self.arrays;
        self.instance.timed_call(&format!("repeat_{kernel}"), &[r, a, b, length, times]).unwrap()
    }
}

/// The best nanoseconds a call of each module, from samples taken in turn.
fn measure<const N: usize>(binaries: &[Vec<u8>; N], (kernel, length, has_floats): (&str, u64, bool)) -> [f64; N] {
    let sides = binaries.each_ref().map(|binary| Side::new(binary, has_floats));
    let outcome =
        |side: &Side| (side.run(kernel, length, 2).1, side.instance.read(side.arrays[0], 8 * ARRAY_WORDS as usize));
    let outcomes = sides.each_ref().map(outcome);
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "the builds of `{kernel}` disagree");
    let mut counts = (0..).map(|power| 1 << power);
    let times = counts.find(|&times| sides[0].run(kernel, length, times).0 >= SAMPLE).unwrap();
    let mut best = [f64::INFINITY; N];
    for _ in 0..SAMPLES {
        for (side, best) in sides.iter().zip(&mut best) {
            // Python's share of a call is that of no rounds.
            let [idle, busy] = [0, times].map(|times| side.run(kernel, length, times).0);
            *best = best.min((busy.as_nanos() as f64 - idle.min(SAMPLE / 50).as_nanos() as f64) / times as f64);
        }
    }
    best
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let chosen = |all: &[&'static str]| -> Vec<&str> {
        let named: Vec<&str> = all.iter().copied().filter(|name| words.iter().any(|word| word == name)).collect();
        if named.is_empty() { all.to_vec() } else { named }
    };
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/wasm/kernels.c");
    for target in chosen(&["wasm", "wasm32"]) {
        let ours = |cpu| {
            let module = Driver::new(target, cpu).read(&source, &[]).unwrap();
            Compiler::new(target, Some(cpu)).unwrap().emit(module, Format::Object).unwrap()
        };
        let clang = |flags| built_by_clang(&source, target, flags);
        let binaries = [ours("baseline"), ours("wide-arithmetic"), clang(&["-O2"]), clang(&["-O2", "-msimd128"])];
        println!(
            "\n{target:12} {:>10} {:>16} {:>16} {:>22}",
            "ns a call", "over clang -O2", "over -msimd128", "wide-arithmetic's gain"
        );
        let names = chosen(&KERNELS.map(|kernel| kernel.0));
        for kernel in KERNELS.into_iter().filter(|kernel| names.contains(&kernel.0)) {
            let [ours, wide, plain, simd] = measure(&binaries, kernel);
            println!("{:12} {ours:10.0} {:15.2}x {:15.2}x {:21.2}x", kernel.0, plain / ours, simd / ours, ours / wide);
        }
    }
}
