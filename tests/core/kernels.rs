//! The kernels and spellings in bench-kernels/ agree with GMP, and keep their carries in flags.

use flagmir::frontends::llvm::Driver;
use flagmir::{Compiler, Imports, Jit, Module, Report};
use flagmir_testkit::limbs::{Kernel, entry};
use flagmir_testkit::outside::root;

use crate::{compiler, compilers};

fn compile(compiler: &Compiler, mut module: Module) -> (Jit, Report) {
    let mut compiler = compiler.clone();
    compiler.settings.remarks = true;
    let report = compiler.run(&mut module).unwrap();
    (Jit::load(&module, &Imports::new()).unwrap(), report)
}

fn check(compiler: &Compiler, jit: &Jit, name: &str, lengths: impl IntoIterator<Item = usize>) {
    let label = format!("{name} at {}", compiler.target().cpu());
    // SAFETY: the function has its kernel's type, and `jit` outlives the check.
    Kernel::spelled_by(name).unwrap().check(&label, unsafe { entry(jit.address(name).unwrap()) }, lengths);
}

/// The most carries that one of the function's loops keeps in flags, if none of them saves one.
fn carries_in_flags(report: &Report, function: &str) -> Option<usize> {
    let mut remarks =
        report.remarks.iter().filter(|remark| remark.pass == "carry-loops" && remark.function == function);
    remarks.try_fold(0, |most, remark| {
        (!remark.message.contains("saved")).then(|| remark.message.matches("stays in").count().max(most))
    })
}

fn chains(kernel: Kernel) -> usize {
    if matches!(kernel, Kernel::AddMul1 | Kernel::Mul) { 2 } else { 1 }
}

#[test]
fn portable_kernels_agree_with_gmp() {
    for compiler in compilers() {
        for kernel in Kernel::ALL {
            let (jit, _) = compile(&compiler, flagmir::parse(&kernel.text()).unwrap());
            check(&compiler, &jit, kernel.name(), (0..=70).chain([127, 128, 129, 255, 300, 513]));
        }
    }
}

#[test]
fn portable_kernels_keep_their_carries_in_flags() {
    use Kernel::*;
    for kernel in [AddN, SubN, Mul1, AddMul1, SubMul1, Neg, Mul] {
        let (_, report) = compile(&compiler("adx"), flagmir::parse(&kernel.text()).unwrap());
        assert_eq!(carries_in_flags(&report, kernel.name()), Some(chains(kernel)), "{:#?}", report.remarks);
    }
}

#[test]
fn every_spelling_agrees_with_gmp_and_keeps_its_carries_in_flags() {
    let mut missed = Vec::new();
    for compiler in compilers() {
        for file in ["spellings.c", "spellings.rs"] {
            let driver = Driver::new(compiler.target().name(), compiler.target().cpu());
            let module = driver.read(&root().join("bench-kernels/spellings").join(file), &[]).unwrap();
            let names = flagmir_testkit::limbs::public_functions(&module);
            assert!(names.len() >= 9);
            let (jit, report) = compile(&compiler, module);
            for name in names {
                check(&compiler, &jit, &name, (0..=20).chain([63, 64, 65, 300]));
                if compiler.target().cpu() == "adx"
                    && carries_in_flags(&report, &name) != Kernel::spelled_by(&name).map(chains)
                {
                    missed.push(format!("{file}: {name}"));
                }
            }
        }
    }
    assert_eq!(missed, Vec::<String>::new());
}
