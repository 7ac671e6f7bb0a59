//! Ordinary integer C from flagmir, beside `clang -O2` without vectors.
//!
//! `cargo bench --bench ordinary [-- FILE.c...]` times the programs under `bench-kernels/ordinary`, or the given ones.
//! Those under `libraries` drive other people's code, which cargo fetches.
//! Each side is linked into a shared library. Calls alternate between them, and the best time of each counts.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use flagmir::frontends::llvm::Driver;
use flagmir::{Compiler, Format};
use flagmir_testkit::crates;
use flagmir_testkit::outside::{cached, run};
use libloading::Library;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TIME_EACH: Duration = Duration::from_millis(600);

/// A folder with a copy of each crate that holds a library's sources.
fn fetch_libraries() -> PathBuf {
    cached("ordinary-libraries", |folder| {
        for (name, version) in [("bzip2-sys", "0.1.13"), ("libz-sys", "1.1.33"), ("lz4-sys", "1.11.1")] {
            run(Command::new("cp").arg("-RT").arg(crates::source(name, version)).arg(folder.join(name)));
        }
    })
}

struct Program {
    run: unsafe extern "C" fn() -> u64,
    _library: Library,
}

impl Program {
    /// Links a C file or an object, loads it and prepares its input.
    fn load(input: &Path, libraries: &Path, output: &Path) -> Result<Self> {
        let mut clang = Command::new(Driver::find_clang()?);
        // As in an executable, a program's own functions cannot be replaced.
        clang.args(["-O2", "-fno-vectorize", "-fno-slp-vectorize", "-fPIC", "-fvisibility=protected", "-shared"]);
        run(clang.args(["-Wl,-Bsymbolic", "-I"]).args([libraries, input]).arg("-o").arg(output));
        // SAFETY: the library has no initialisers, and common.h gives both functions these types.
        unsafe {
            let library = Library::new(output)?;
            library.get::<unsafe extern "C" fn()>(b"prepare")?();
            Ok(Self { run: *library.get(b"run")?, _library: library })
        }
    }

    /// The checksum, and the time that it took.
    fn time(&self) -> (u64, Duration) {
        let start = Instant::now();
        // SAFETY: the input is prepared, and the library is still loaded.
        (unsafe { (self.run)() }, start.elapsed())
    }
}

/// The best times of flagmir's code and of clang's.
fn measure(source: &Path, libraries: &Path) -> Result<[Duration; 2]> {
    let (folder, target) = (tempfile::tempdir()?, std::env::consts::ARCH);
    let module = Driver { includes: vec![libraries.into()], ..Driver::new(target, "baseline") }.read(source, &[])?;
    let object = folder.path().join("ours.o");
    std::fs::write(&object, Compiler::new(target, None)?.emit(module, Format::Object)?)?;
    let ours = Program::load(&object, libraries, &folder.path().join("ours.so"))?;
    let theirs = Program::load(source, libraries, &folder.path().join("theirs.so"))?;
    let (start, mut best) = (Instant::now(), [Duration::MAX; 2]);
    while start.elapsed() < TIME_EACH {
        let [(our_sum, our_time), (their_sum, their_time)] = [ours.time(), theirs.time()];
        if our_sum != their_sum {
            return Err(format!("{}: the checksum is {our_sum}, but clang's is {their_sum}", source.display()).into());
        }
        best = [best[0].min(our_time), best[1].min(their_time)];
    }
    Ok(best)
}

fn is_c(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "c")
}

fn programs_in(folder: &str) -> Result<Vec<PathBuf>> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir()?;
    let mut sources: Vec<_> = files.flatten().map(|file| file.path()).filter(|path| is_c(path)).collect();
    sources.sort();
    Ok(sources)
}

fn report(sources: &[PathBuf], libraries: &Path) -> Result<()> {
    println!("{:<16} {:>12} {:>12} {:>7}", "program", "flagmir, µs", "clang, µs", "ratio");
    let mut log_sum = 0.0;
    for source in sources {
        let [ours, theirs] = measure(source, libraries)?.map(|time| time.as_secs_f64() * 1e6);
        let name = source.file_stem().unwrap_or_default().to_string_lossy();
        println!("{name:<16} {ours:>12.1} {theirs:>12.1} {:>7.2}", ours / theirs);
        log_sum += (ours / theirs).ln();
    }
    println!("{:<42} {:>7.2}\n", "geometric mean", (log_sum / sources.len() as f64).exp());
    Ok(())
}

fn main() -> Result<()> {
    let libraries = fetch_libraries();
    let given: Vec<PathBuf> = std::env::args_os().map(PathBuf::from).filter(|path| is_c(path)).collect();
    if !given.is_empty() {
        return report(&given, &libraries);
    }
    report(&programs_in("bench-kernels/ordinary")?, &libraries)?;
    report(&programs_in("bench-kernels/ordinary/libraries")?, &libraries)
}
