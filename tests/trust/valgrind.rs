//! A second opinion. With secrets marked as undefined, valgrind reports each branch and address that depends on one.
//! It does not know AVX-512, and has nothing against divisions.

use std::path::Path;
use std::process::Command;

use flagmir::passes::secrets::LeakKind;
use flagmir::{Compiler, Format, Module};
use flagmir_testkit::limbs::Kernel;
use flagmir_testkit::outside::{root, run};

use crate::constant_time::{CASES, module_of};
use crate::secrets_of;

/// Whether valgrind objects to each function, given as its name, its module, and its arguments as `undefined.c` has them.
fn objections(cpu: &str, functions: Vec<(String, Module, String)>) -> Vec<bool> {
    let (folder, compiler) = (tempfile::TempDir::new().unwrap(), Compiler::new("x86_64", Some(cpu)).unwrap());
    let (mut declarations, mut calls, mut cc) = (String::new(), String::new(), Command::new("cc"));
    for (number, (name, module, arguments)) in functions.into_iter().enumerate() {
        let [object, symbol] = [format!("{number}.o"), format!("f{number}")];
        std::fs::write(folder.path().join(&object), compiler.emit(module, Format::Object).unwrap()).unwrap();
        run(Command::new("objcopy").arg(format!("--redefine-sym={name}={symbol}")).arg(&object).current_dir(&folder));
        declarations += &format!("function {symbol};\n");
        calls += &format!("try({symbol}, \"{arguments}\");\n");
        cc.arg(object);
    }
    std::fs::write(folder.path().join("calls.h"), declarations + &calls).unwrap();
    run(cc.arg(root().join("tests/trust/undefined.c")).args(["-I.", "-O1"]).current_dir(&folder));
    let printed = run(Command::new("valgrind").arg("-q").arg(Path::new(".").join("a.out")).current_dir(&folder));
    printed.lines().map(|errors| errors != "0").collect()
}

#[test]
fn agrees_that_the_kernels_keep_their_secrets() {
    let described = |kernel: Kernel| {
        let (module, secrets) = (flagmir::parse(&kernel.text()).unwrap(), secrets_of(kernel));
        let letter = |number| match number {
            _ if secrets.memory.contains(&number) => 'p',
            _ if secrets.arguments.contains(&number) => 's',
            _ => 'n',
        };
        (kernel.name().to_owned(), module, (0..5).map(letter).collect())
    };
    for cpu in ["baseline", "adx"] {
        assert_eq!(objections(cpu, Kernel::ALL.map(described).to_vec()), [false; Kernel::ALL.len()]);
    }
}

#[test]
fn agrees_on_each_leak_and_its_harmless_twin() {
    let cases = CASES.iter().filter(|(_, leak)| *leak != Some(LeakKind::Division));
    let functions = cases.clone().map(|(body, _)| ("f".to_owned(), module_of(body), "pqsnn".to_owned())).collect();
    let objections = objections("adx", functions);
    assert_eq!(objections, cases.map(|(_, leak)| leak.is_some()).collect::<Vec<_>>());
}
