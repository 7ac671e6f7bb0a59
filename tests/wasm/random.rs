//! Random programs agree with the interpreter.

use flagmir::{Compiler, Format};
use flagmir_testkit::random::{Config, check, generate};

use crate::{TARGETS, compiler, compilers, run, unoptimised};

fn agrees(compiler: &Compiler, config: Config, cases: u32) {
    let config = Config { pointer_bits: compiler.target().traits().pointer_bits, ..config };
    check(&config, cases, |module, buffer| run(compiler, module, buffer));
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
