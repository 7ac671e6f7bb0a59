//! The machine code, beside GMP and against guard pages.

use flagmir::{Compiler, Imports, Jit, Linkage, Module};
use flagmir_testkit::limbs::{Kernel, entry, public_functions};
use flagmir_testkit::others::OTHERS;

use crate::{compiler, sources, squares};

fn check(compiler: &Compiler, module: Module, names: &[String], lengths: impl Iterator<Item = usize> + Clone) {
    let mut panics = Imports::new();
    for (_, symbol) in
        module.symbols.iter().filter(|(_, symbol)| symbol.linkage == Linkage::Import && symbol.name().contains("4core"))
    {
        panics.define(symbol.name(), std::process::abort as *const ());
    }
    let jit: Jit = compiler.jit_with(module, &panics).unwrap();
    for name in names {
        // SAFETY: the function has mpn_mul's type, and `jit` outlives the check.
        Kernel::Mul.check(name, unsafe { entry(jit.address(name).unwrap()) }, lengths.clone());
    }
}

#[test]
fn without_vectors_long_products_agree_with_gmp() {
    for cpu in ["baseline", "adx"] {
        for (module, names) in sources() {
            let lengths = [27, 28, 29, 55, 56, 57, 64, 101, 200, 511, 513, 1100];
            check(&Compiler::new("x86_64", Some(cpu)).unwrap(), module, &names, lengths.into_iter());
        }
    }
}

#[test]
#[ignore = "it needs AVX-512 IFMA; scripts/test runs it where the host has that"]
fn every_spelling_agrees_with_gmp() {
    for (module, names) in sources() {
        let long = [119, 120, 121, 127, 128, 129, 255, 256, 257, 511, 512, 513, 700, 1024, 1025, 1600];
        check(&compiler(), module, &names, (1..=70).chain(long));
    }
}

#[test]
#[ignore = "it needs AVX-512 IFMA; scripts/test runs it where the host has that"]
fn every_squaring_agrees_with_gmp() {
    let (module, square) = (squares(), OTHERS.iter().find(|other| other.name == "sqr").unwrap());
    for gain in [None, Some(0)] {
        let mut compiler = compiler();
        compiler.settings.tuning.karatsuba_gain = gain;
        let jit = compiler.jit(module.clone()).unwrap();
        for name in public_functions(&module) {
            // SAFETY: the function has mpn_sqr's type, and `jit` outlives the check.
            square.check(unsafe { entry(jit.address(&name).unwrap()) }, (1..=70).chain([239, 240, 241, 511, 512, 513]));
        }
    }
}

#[test]
#[ignore = "it needs AVX-512 IFMA; scripts/test runs it where the host has that"]
fn any_karatsuba_threshold_is_right() {
    for gain in [0, 9, u32::MAX] {
        let mut compiler = compiler();
        compiler.settings.tuning.karatsuba_gain = Some(gain);
        check(&compiler, flagmir::parse(&Kernel::Mul.text()).unwrap(), &["mul".into()], (1..=140).chain(505..=515));
    }
}
