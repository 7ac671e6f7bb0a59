//! The spellings in bench-kernels/, compiled by flagmir and by their own compilers.

use std::path::{Path, PathBuf};
use std::process::Command;

use flagmir::Compiler;
use flagmir::frontends::llvm::Driver;
use flagmir_testkit::gmp::address_in;
use flagmir_testkit::limbs::{Entry, Kernel, entry};
use flagmir_testkit::outside::{root, run};
use libloading::Library;

pub struct Spelling {
    pub kernel: Kernel,
    /// `clang` or `rustc`.
    pub compiler: &'static str,
    pub name: String,
    pub ours: Entry,
    pub theirs: Entry,
}

/// Builds for this CPU, at the compiler's highest level.
pub fn build_library(source: &Path, compiler: &str) -> Library {
    let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!(
        "{compiler}-{}-{}.so",
        source.file_name().unwrap_or_default().display(),
        std::process::id()
    ));
    let (program, flags): (_, &[_]) = match compiler {
        "clang" => (Driver::find_clang().expect("clang is installed"), &["-O3", "-march=native", "-shared", "-fPIC"]),
        _ => ("rustc".into(), &["--edition=2024", "--crate-type=cdylib", "-Copt-level=3", "-Ctarget-cpu=native"]),
    };
    run(Command::new(program).args(flags).arg(source).arg("-o").arg(&library));
    // SAFETY: the sources have no initialisers.
    let loaded = unsafe { Library::new(&library) }.expect("the library was built");
    std::fs::remove_file(library).expect("the library was built");
    loaded
}

/// The code stays loaded until the process ends.
pub fn spellings(flagmir: &Compiler, stem: &str) -> Vec<Spelling> {
    let mut all = Vec::new();
    for (extension, compiler) in [("c", "clang"), ("rs", "rustc")] {
        let source = root().join(format!("bench-kernels/spellings/{stem}.{extension}"));
        let module = Driver::new(flagmir.target().name(), flagmir.target().cpu())
            .read(&source, &[])
            .expect("the source is valid");
        let names = flagmir_testkit::limbs::public_functions(&module);
        let mut panics = flagmir::Imports::new();
        for (_, symbol) in module.symbols.iter().filter(|(_, symbol)| symbol.name().contains("4core")) {
            panics.define(symbol.name(), std::process::abort as *const ());
        }
        let (jit, library) = Box::leak(Box::new((
            flagmir.jit_with(module, &panics).expect("it compiles"),
            build_library(&source, compiler),
        )));
        for (kernel, name) in names.into_iter().filter_map(|name| Some((Kernel::spelled_by(&name)?, name))) {
            // SAFETY: the function has its kernel's type, and its code is never freed.
            let [ours, theirs] = [jit.address(&name).expect("it is public"), address_in(library, &name)]
                .map(|address| unsafe { entry(address) });
            all.push(Spelling { kernel, compiler, name, ours, theirs });
        }
    }
    all
}
