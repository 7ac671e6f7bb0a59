//! The time of the whole command from LLVM IR text to an object, against `llc -O2`.
//!
//! Build the command first, with `cargo build --release`. Arguments are other C or IR files to time.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use flagmir::frontends::llvm::Driver;
use flagmir_testkit::outside::run;
use flagmir_testkit::{crates, csmith};

const KERNELS: [(&str, &str); 2] = [
    (
        "add_n",
        "unsigned long f(unsigned long *r, const unsigned long *a, const unsigned long *b, long n) {
            unsigned long c = 0;
            for (long i = 0; i < n; i++) { unsigned long s = a[i] + b[i], t = s + c; c = (s < a[i]) | (t < s); r[i] = t; }
            return c;
        }",
    ),
    (
        "addmul_1",
        "unsigned long f(unsigned long *r, const unsigned long *a, long n, unsigned long b) {
            unsigned long c = 0;
            for (long i = 0; i < n; i++) { unsigned __int128 t = (unsigned __int128)a[i] * b + r[i] + c; r[i] = t; c = t >> 64; }
            return c;
        }",
    ),
];

/// A crate, its version, and a C file in it.
const LIBRARIES: [(&str, &str, &str); 3] = [
    ("libz-sys", "1.1.33", "src/zlib/deflate.c"),
    ("bzip2-sys", "0.1.13", "bzip2-1.0.8/decompress.c"),
    ("lz4-sys", "1.11.1", "liblz4/lib/lz4.c"),
];

/// Each flagmir CPU, and the same for llc.
const CPUS: [(&str, &str); 2] = [("baseline", "x86-64"), ("adx", "broadwell")];
const TIME_FOR_EACH: Duration = Duration::from_millis(1500);

/// The least time of each command, from runs taken in turn. Each runs three times, since the first runs find cold caches.
/// Neither finds an old object to replace, as that makes some file systems write it out at once.
fn best_times(mut commands: [Command; 3], object: &Path) -> [f64; 3] {
    let (mut best, start) = ([f64::MAX; 3], Instant::now());
    while start.elapsed() < TIME_FOR_EACH {
        for which in [0, 0, 0, 1, 1, 1, 2, 2, 2] {
            let _ = std::fs::remove_file(object);
            let start = Instant::now();
            assert!(commands[which].status().unwrap().success(), "{:?}", commands[which]);
            best[which] = best[which].min(start.elapsed().as_secs_f64());
        }
    }
    best
}

fn main() {
    let (folder, clang) = (tempfile::TempDir::new().unwrap(), Driver::find_clang().unwrap());
    let llc = run(Command::new(&clang).arg("-print-prog-name=llc"));
    let flagmir = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("flagmir");
    assert!(flagmir.exists(), "{} is missing: run `cargo build --release`", flagmir.display());

    let given = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let mut inputs: Vec<(String, PathBuf)> = given.map(|path| (path.clone(), path.into())).collect();
    let mut programs = Vec::new();
    if inputs.is_empty() {
        for (name, source) in KERNELS {
            inputs.push((name.to_owned(), folder.path().join(name).with_extension("c")));
            std::fs::write(&inputs[inputs.len() - 1].1, source).unwrap();
        }
        inputs.extend(
            ["mini-gmp.c", "mini-mpq.c"].map(|name| (name.to_owned(), crates::gmp().join("mini-gmp").join(name))),
        );
        for (name, version, file) in LIBRARIES {
            inputs.push((file.rsplit('/').next().unwrap().to_owned(), crates::source(name, version).join(file)));
        }
        programs.extend([1, 3].map(|seed| csmith::Program::generate(seed, &[])));
        inputs.extend(programs.iter().map(|program| (format!("csmith {}", program.seed), program.source())));
    }

    println!(
        "{:24} {:>8} {:9} {:>11} {:>11} {:>6} {:>9}",
        "input", "IR lines", "cpu", "flagmir ms", "llc ms", "ratio", "1 thread"
    );
    let (text, object) = (folder.path().join("input.ll"), folder.path().join("output.o"));
    for (name, source) in inputs {
        let ir = llvm_ir(&clang, &source);
        std::fs::write(&text, &ir).unwrap();
        for (cpu, llvm_cpu) in CPUS {
            let (mut ours, mut theirs) = (Command::new(&flagmir), Command::new(llc.trim()));
            ours.args(["compile", "--cpu", cpu]).arg(&text).arg("-o").arg(&object);
            theirs
                .args(["-O2", "-filetype=obj", "-relocation-model=pic", "-mcpu", llvm_cpu])
                .arg(&text)
                .arg("-o")
                .arg(&object);
            let mut alone = Command::new(&flagmir);
            alone.args(ours.get_args()).arg("--threads=1");
            let [ours, alone, theirs] = best_times([ours, alone, theirs], &object).map(|seconds| seconds * 1e3);
            println!(
                "{name:24} {:8} {cpu:9} {ours:11.2} {theirs:11.2} {:6.1} {:9.1}",
                ir.lines().count(),
                theirs / ours,
                theirs / alone
            );
        }
    }
}

/// What `clang -O2` makes of a file, less the attributes that would override llc's choice of CPU.
fn llvm_ir(clang: &Path, source: &Path) -> String {
    let mut command = Command::new(clang);
    command.args(["-w", "-O2", "-S", "-emit-llvm", "-o-", "-I"]).arg(csmith::include_folder()).arg(source);
    let is_ir = source.extension().is_some_and(|extension| extension == "ll");
    let text = if is_ir { std::fs::read_to_string(source).unwrap() } else { run(&mut command) };
    text.replace(" \"target-cpu\"=\"x86-64\"", "")
}
