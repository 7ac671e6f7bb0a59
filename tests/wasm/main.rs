//! The WebAssembly target, under wasmtime, which validates each module that it loads.

#![cfg(all(feature = "wasm", feature = "llvm"))]

mod c;
mod control;
mod engine;
mod limbs;
mod manual;
mod modules;
#[cfg(feature = "post")]
mod post;
mod random;
mod vectors;

use flagmir::{Compiler, Format, Module, Result};
use flagmir_testkit::random::ENTRY;

use crate::engine::Instance;

const TARGETS: [&str; 2] = ["wasm", "wasm32"];

fn compiler(target: &str) -> Compiler {
    Compiler::new(target, None).unwrap()
}

/// Each target with each CPU.
fn compilers() -> impl Iterator<Item = Compiler> {
    let with = |cpu| TARGETS.map(|target| Compiler::new(target, Some(cpu)).unwrap());
    ["baseline", "wide-arithmetic"].into_iter().flat_map(with)
}

/// With only the passes that cannot be turned off, so that the target sees code as it was written.
fn unoptimised(target: &str) -> Compiler {
    let mut compiler = compiler(target);
    compiler.pipeline = compiler.pipeline.passes().iter().filter(|pass| pass.is_required()).cloned().collect();
    compiler
}

fn instantiate(compiler: &Compiler, module: Module) -> Result<Instance> {
    Instance::new(&compiler.emit(module, Format::Object)?)
}

/// Runs a program that works on one buffer, as the random ones do.
fn run(compiler: &Compiler, module: Module, buffer: &mut [u8]) -> Result<()> {
    let mut instance = instantiate(compiler, module)?;
    let address = instance.allocate(buffer);
    instance.call(ENTRY, &[address])?;
    buffer.copy_from_slice(&instance.read(address, buffer.len()));
    Ok(())
}

fn load(compiler: &Compiler, text: &str) -> Instance {
    instantiate(compiler, flagmir::parse(text).unwrap()).unwrap()
}

fn wat(compiler: &Compiler, text: &str) -> Result<String> {
    Ok(String::from_utf8(compiler.emit(flagmir::parse(text).unwrap(), Format::Assembly)?).unwrap())
}
