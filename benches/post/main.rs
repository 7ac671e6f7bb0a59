//! POST Python's array kernels from flagmir's JIT, beside postpyc's C backend and Numba.
//!
//! `cargo bench --bench post [-- NAME...]` calls each kernel's inner loop directly, and checks that all give the same
//! bytes. Numba is timed through NumPy, by `with_numba.py`, if it is installed.

#[allow(dead_code)]
#[path = "../../tests/post/calls.rs"]
mod calls;

use std::collections::HashMap;
use std::process::Command;
use std::time::Instant;

use calls::{Call, InnerLoop, Layout, Numbers, build_with_c};
use flagmir::Compiler;
use flagmir::frontends::post;
use flagmir_testkit::outside::root;
use flagmir_testkit::random::Dice;
use flagmir_testkit::timing::{best_of, geometric_mean};
use libloading::Library;

const TUNED: &str = "-march=native -ftree-vectorize -fvect-cost-model=dynamic -funroll-loops -fno-semantic-interposition -fno-math-errno";

/// A kernel, the outer loop's length and then the core dimensions, and how the operands lie.
type Case = (&'static str, &'static [i64], Layout);

const C: Layout = Layout::Contiguous;

const KERNELS: &[Case] = &[
    ("square", &[1000], C),
    ("square", &[2_000_000], C),
    ("gaussian", &[1000], Layout::Broadcast),
    ("gaussian", &[1_000_000], C),
    ("huber", &[1000], Layout::Broadcast),
    ("huber", &[1_000_000], C),
    ("dot", &[32, 50], C),
    ("dot", &[2000, 500], C),
    ("norm", &[32, 50], C),
    ("norm", &[2000, 500], C),
    ("matmul", &[1, 30, 30, 30], C),
    ("matmul", &[1, 250, 250, 250], C),
];

const VARIANTS: &[Case] = &[
    ("lerp", &[1000], C),
    ("smoothstep", &[1000], C),
    ("is_inside", &[1000], C),
    ("mix", &[1000], C),
    ("series", &[1000], C),
    ("manhattan", &[100, 100], C),
    ("extremes", &[100, 100], C),
    ("normalise", &[100, 100], C),
    ("matvec", &[1, 100, 100], C),
    ("min_plus", &[1, 100, 100, 100], C),
    ("matmul_in_place", &[1, 100, 100, 100], C),
    ("distances", &[1, 100, 20, 100], C),
];

/// Shapes that leave vectors little or nothing to do.
const AWKWARD: &[Case] = &[
    ("square", &[3], C),
    ("square", &[10], C),
    ("square", &[1000], Layout::Reversed),
    ("gaussian", &[10], Layout::Broadcast),
    ("gaussian", &[1000], Layout::Reversed),
    ("huber", &[1000], Layout::Reversed),
    ("dot", &[1, 8], C),
    ("dot", &[1, 2000], C),
    ("dot", &[1, 2_000_000], C),
    ("dot", &[4, 500], C),
    ("dot", &[500, 3], C),
    ("dot", &[100, 100], Layout::Fortran),
    ("norm", &[1, 2000], C),
    ("norm", &[500, 3], C),
    ("matmul", &[100, 3, 3, 3], C),
    ("matmul", &[100, 4, 4, 4], C),
    ("matmul", &[1, 8, 8, 8], C),
    ("matmul", &[1, 64, 64, 64], Layout::Fortran),
    ("matmul", &[1, 64, 64, 64], Layout::Reversed),
];

const FAST_MATH: &[Case] = &[("dot", &[1, 2000], C), ("norm", &[1, 2000], C), ("matmul", &[1, 100, 100, 100], C)];

/// Nanoseconds a call, by kernel and dimensions.
fn numba_times(file: &str, cases: &[&Case]) -> HashMap<String, f64> {
    let label = |(name, dimensions, layout): &&Case| format!("{name} {layout:?} {dimensions:?}");
    let output = Command::new("python3")
        .arg(root().join("benches/post/with_numba.py"))
        .arg(file)
        .args(cases.iter().map(label))
        .output();
    let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    cases.iter().map(label).zip(text.lines().filter_map(|line| line.parse().ok())).collect()
}

fn race(title: &str, file: &str, cases: &[Case], fast_math: bool, wanted: &[String]) {
    let cases: Vec<&Case> = cases
        .iter()
        .filter(|case| wanted.is_empty() || wanted.iter().any(|name| name == case.0 || name == title))
        .collect();
    if cases.is_empty() {
        return;
    }
    let (source, folder) = (root().join("bench-kernels/post").join(file), tempfile::tempdir().unwrap());
    let cpu = std::env::var("FLAGMIR_CPU").unwrap_or("native".into());
    let mut compiler = Compiler::new(std::env::consts::ARCH, Some(&cpu)).unwrap();
    compiler.settings.fast_math = fast_math;
    let program = post::read(&source, &[], &**compiler.target()).unwrap();
    let start = Instant::now();
    let jit = compiler.jit(program.module).unwrap();
    println!("\n{title}: {file} compiled in {:.1?}; nanoseconds a call", start.elapsed());
    let libraries = [("stock.so", Vec::new()), ("tuned.so", TUNED.split(' ').collect())].map(|(name, flags)| {
        // SAFETY: the library has no initialisers.
        unsafe { Library::new(build_with_c(&source, "cc", &flags, folder.path().join(name))) }.unwrap()
    });
    let numba = if wanted.iter().any(|name| name == "no-numba") { HashMap::new() } else { numba_times(file, &cases) };
    println!("{:52}{:>11}{:>11}{:>11}{:>11}{:>8}", "", "flagmir", "stock C", "tuned C", "Numba", "gain");
    let mut gains = Vec::new();
    for &&(name, dimensions, layout) in &cases {
        let ufunc = program.ufuncs.iter().find(|ufunc| ufunc.name == name).unwrap();
        let call = Call::new(
            ufunc,
            dimensions,
            layout,
            &mut Dice(1),
            Numbers::Tame(|dice| f64::from(dice.below(4000)) / 1000.0 - 1.9995),
        );
        let theirs = libraries.each_ref().map(|library| flagmir_testkit::gmp::address_in(library, &ufunc.symbol));
        // SAFETY: these are inner loops.
        let loops = [jit.address(&ufunc.symbol).unwrap(), theirs[0], theirs[1]]
            .map(|code| unsafe { std::mem::transmute::<*const u8, InnerLoop>(code) });
        let mut memory = call.memory.clone();
        let args = call.args(memory.as_mut_ptr());
        // SAFETY: the call's strides and dimensions stay inside its memory.
        let once = |code: InnerLoop| unsafe {
            code(args.as_ptr(), call.dimensions.as_ptr(), call.steps.as_ptr(), std::ptr::null())
        };
        let results = loops.map(|code| {
            once(code);
            memory.clone()
        });
        assert!(fast_math || results[0] == results[1], "{name} differs from the C backend");
        let slowest = best_of(3, &mut [&mut || once(loops[1])])[0].as_nanos() as u32;
        let repeats = (100_000 / slowest.max(50)).max(1);
        let mut contenders = loops.map(|code| move || (0..repeats).for_each(|_| once(code)));
        let samples = (40_000_000 / (slowest.max(50) * repeats)).max(8);
        let times = best_of(samples, &mut contenders.each_mut().map(|contender| contender as &mut dyn FnMut()));
        let [ours, stock, tuned] = [0, 1, 2].map(|at| times[at].as_nanos() as f64 / f64::from(repeats));
        let (label, gain) = (format!("{name} {layout:?} {dimensions:?}"), stock.min(tuned) / ours);
        let numba = numba.get(&label).map_or("-".into(), |time| format!("{time:.0}"));
        println!("{label:52}{ours:11.1}{stock:11.1}{tuned:11.1}{numba:>11}{gain:7.2}x");
        gains.push(gain);
    }
    println!(
        "geometric mean {:.2}x, least {:.2}x",
        geometric_mean(&gains),
        gains.iter().copied().fold(f64::MAX, f64::min)
    );
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    race("kernels", "kernels.py", KERNELS, false, &wanted);
    race("variants", "variants.py", VARIANTS, false, &wanted);
    race("awkward", "kernels.py", AWKWARD, false, &wanted);
    race("fast-math", "kernels.py", FAST_MATH, true, &wanted);
}
