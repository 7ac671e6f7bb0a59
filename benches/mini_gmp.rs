//! The time of mini-gmp's `mpn_mul`, built by flagmir and by `clang -O2`.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use flagmir::frontends::llvm::Driver;
use flagmir::{Compiler, Format};
use flagmir_testkit::crates;
use libloading::Library;

type Multiply = unsafe extern "C" fn(*mut u64, *const u64, isize, *const u64, isize) -> u64;

const LIMB_PRODUCTS_A_SAMPLE: usize = 100_000;
const SAMPLES: usize = 300;

fn shared_library(input: &Path, flags: &[&str], path: &Path) -> Library {
    let mut clang = Command::new(Driver::find_clang().unwrap());
    // Calls within the library are then direct, as they are in a program.
    clang.args(["-shared", "-fPIC", "-Wl,-Bsymbolic"]).args(flags).arg(input).arg("-o").arg(path);
    assert!(clang.status().unwrap().success());
    // SAFETY: mini-gmp has no initialisers.
    unsafe { Library::new(path) }.unwrap()
}

/// The best nanoseconds a limb product of each build, from samples taken in turn.
fn best_times(builds: &[Library], limbs: usize) -> Vec<f64> {
    let number =
        |seed: u64| (0..limbs as u64).map(move |at| (seed + at).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23));
    let (a, b): (Vec<u64>, Vec<u64>) = (number(1).collect(), number(1000).collect());
    let (mut best, mut products) = (vec![f64::MAX; builds.len()], vec![vec![0; 2 * limbs]; builds.len()]);
    let calls = LIMB_PRODUCTS_A_SAMPLE.div_ceil(limbs * limbs);
    for _ in 0..SAMPLES {
        for ((build, best), product) in builds.iter().zip(&mut best).zip(&mut products) {
            // SAFETY: that is its type.
            let multiply = *unsafe { build.get::<Multiply>(b"mpn_mul") }.unwrap();
            let start = Instant::now();
            for _ in 0..calls {
                // SAFETY: the product has room for both lengths.
                unsafe { multiply(product.as_mut_ptr(), a.as_ptr(), limbs as isize, b.as_ptr(), limbs as isize) };
            }
            *best = best.min(start.elapsed().as_secs_f64() * 1e9 / (calls * limbs * limbs) as f64);
        }
    }
    assert!(products.iter().all(|product| *product == products[0]), "the builds disagree");
    best
}

fn main() {
    let (source, folder) = (crates::gmp().join("mini-gmp/mini-gmp.c"), tempfile::TempDir::new().unwrap());
    let mut builds = vec![shared_library(&source, &["-O2"], &folder.path().join("clang.so"))];
    for cpu in ["baseline", "adx"] {
        let compiler = Compiler::new("x86_64", Some(cpu)).unwrap();
        compiler.target().check_host().unwrap();
        let (module, object) =
            (Driver::new("x86_64", cpu).read(&source, &[]).unwrap(), folder.path().join(format!("{cpu}.o")));
        std::fs::write(&object, compiler.emit(module, Format::Object).unwrap()).unwrap();
        builds.push(shared_library(&object, &[], &object.with_extension("so")));
    }
    println!("{:>5} {:>16} {:>18} {:>13}", "limbs", "clang ns/product", "baseline speed-up", "adx speed-up");
    for limbs in [2, 4, 8, 16, 33, 64, 250] {
        let times = best_times(&builds, limbs);
        println!("{limbs:5} {:16.2} {:18.2} {:13.2}", times[0], times[0] / times[1], times[0] / times[2]);
    }
}
