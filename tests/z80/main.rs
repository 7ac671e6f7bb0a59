//! The Z80 target, run on the emulator.

mod csmith;
mod features;
mod kernels;
mod random;
mod sdcc;
mod searches;
#[path = "../shared/stages.rs"]
mod stages;

use flagmir::Compiler;

fn compiler(cpu: &str) -> Compiler {
    let mut compiler = Compiler::new("z80", Some(cpu)).unwrap();
    compiler.settings.verify_each = true;
    compiler
}
