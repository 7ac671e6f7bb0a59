//! AArch64 code, run under `qemu-aarch64`. These tests also need clang, LLVM's tools, lld, csmith and Debian's
//! `gcc-aarch64-linux-gnu`.

#![cfg(target_os = "linux")]

mod c;
mod emulator;
mod encodings;
mod frames;
mod host;
mod kernels;
#[path = "../../benches/aarch64/model.rs"]
#[allow(dead_code, reason = "the benchmark shares this module")]
mod model;
mod random;
mod schedule;
#[path = "../shared/stages.rs"]
mod stages;
mod tools;
mod vectors;

use flagmir::{Compiler, Format};

const LINUX: &str = "aarch64-unknown-linux-gnu";
const APPLE: &str = "aarch64-apple-darwin";

/// A compiler that verifies after each pass.
fn compiler(target: &str) -> Compiler {
    let mut compiler = Compiler::new(target, None).unwrap();
    compiler.settings.verify_each = true;
    compiler
}

fn assembly(compiler: &Compiler, text: &str) -> String {
    String::from_utf8(compiler.emit(flagmir::parse(text).unwrap(), Format::Assembly).unwrap()).unwrap()
}
