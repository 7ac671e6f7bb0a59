//! The outside programs that these tests run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use flagmir::Compiler;
use flagmir::frontends::llvm::Driver;
pub use flagmir_testkit::outside::run;

pub static CLANG: LazyLock<PathBuf> = LazyLock::new(|| Driver::find_clang().unwrap());

pub fn clang() -> Command {
    let mut command = Command::new(&*CLANG);
    command.arg("-w");
    command
}

pub fn rustc() -> Command {
    let mut command = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    command.args(["--edition=2024", "-Cpanic=abort"]);
    command
}

/// A file under `programs/`.
pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/llvm/programs").join(name)
}

/// Each CPU level that this host can run.
pub fn compilers() -> Vec<Compiler> {
    let levels = ["baseline", "adx", "avx512"].map(|cpu| Compiler::new("x86_64", Some(cpu)).unwrap());
    levels.into_iter().filter(|compiler| compiler.target().check_host().is_ok()).collect()
}

/// A program of the same LLVM release as [`CLANG`], such as `llc`.
pub fn llvm_tool(name: &str) -> Command {
    Command::new(run(clang().arg(format!("-print-prog-name={name}"))).trim())
}

/// A temporary folder.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}
