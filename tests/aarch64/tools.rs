//! The outside programs that these tests run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use flagmir::frontends::llvm::Driver;
use flagmir_testkit::outside::{root, run};

pub static CLANG: LazyLock<PathBuf> = LazyLock::new(|| Driver::find_clang().unwrap());

/// Debian's cross toolchain keeps the C library here.
const SYSTEM_ROOT: &str = "/usr/aarch64-linux-gnu";

pub fn clang(target: &str) -> Command {
    let mut command = Command::new(&*CLANG);
    command.args(["-w", "-ffp-contract=off", "-target", target]);
    command
}

/// A program of the same LLVM release as clang, such as `llvm-mc`.
pub fn llvm_tool(name: &str) -> Command {
    Command::new(run(Command::new(&*CLANG).arg(format!("-print-prog-name={name}"))).trim())
}

pub fn qemu(executable: &Path) -> Command {
    let mut command = Command::new("qemu-aarch64");
    command.args(["-L", SYSTEM_ROOT]).arg(executable);
    command
}

/// A file under `programs/`.
pub fn program(name: &str) -> PathBuf {
    root().join("tests/aarch64/programs").join(name)
}
