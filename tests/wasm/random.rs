//! Random programs agree with the interpreter.

use flagmir::{Compiler, Format};
use flagmir_testkit::random::{Config, ENTRY, check, generate};

use crate::{TARGETS, compiler, compilers, instantiate, unoptimised};

fn agrees(compiler: &Compiler, config: Config, cases: u32) {
    check(&Config { pointer_bits: compiler.target().traits().pointer_bits, ..config }, cases, |module, buffer| {
        let mut instance = instantiate(compiler, module)?;
        let address = instance.allocate(buffer);
        instance.call(ENTRY, &[address])?;
        buffer.copy_from_slice(&instance.read(address, buffer.len()));
        Ok(())
    });
}

#[test]
fn optimised() {
    for compiler in compilers() {
        agrees(&compiler, Config::default(), 30);
        agrees(&compiler, Config::carries(), 60);
    }
}

#[test]
fn as_written() {
    for target in TARGETS {
        agrees(&unoptimised(target), Config::default(), 30);
        agrees(&unoptimised(target), Config { widths: vec![1, 8, 16, 32, 64], ..Config::default() }, 120);
    }
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    for seed in 0..20 {
        let bytes = || compiler("wasm").emit(generate(seed, &Config::default()).module, Format::Object).unwrap();
        assert_eq!(bytes(), bytes());
    }
}
