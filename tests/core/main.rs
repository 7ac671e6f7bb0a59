//! The compiler as its users call it, from MIR to running code.

mod beyond;
mod embedding;
mod kernels;
mod look_alikes;
mod machine_text;
mod multiples;
mod random;
mod small_rewrites;
#[path = "../shared/stages.rs"]
mod stages;
mod streams;
mod trips;

use flagmir::Compiler;

/// A compiler for each CPU level that this host can run, which verifies after each pass.
fn compilers() -> Vec<Compiler> {
    let all = ["baseline", "adx", "avx512"].map(|cpu| Compiler::new("x86_64", Some(cpu)).unwrap());
    let mut usable: Vec<_> = all.into_iter().filter(|compiler| compiler.target().check_host().is_ok()).collect();
    assert!(usable.len() >= 2, "these tests need an x86-64 host with ADX");
    usable.iter_mut().for_each(|compiler| compiler.settings.verify_each = true);
    usable
}

fn compiler(cpu: &str) -> Compiler {
    compilers().into_iter().find(|compiler| compiler.target().cpu() == cpu).unwrap()
}
