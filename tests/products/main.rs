//! Schoolbook products that call the product routine give what their source gives.

mod native;
mod near_misses;

use flagmir::frontends::llvm::Driver;
use flagmir::{Compiler, Module};
use flagmir_testkit::limbs::{Kernel, public_functions};
use flagmir_testkit::outside::root;

fn compiler() -> Compiler {
    let mut compiler = Compiler::new("x86_64", Some("avx512")).unwrap();
    (compiler.settings.verify_each, compiler.settings.remarks) = (true, true);
    compiler
}

/// Each source, with the names of its products.
fn sources() -> Vec<(Module, Vec<String>)> {
    let driver = Driver::new("x86_64", "avx512");
    let spelled =
        ["products.c", "products.rs"].map(|file| driver.read(&root().join("bench-kernels/spellings").join(file), &[]));
    let mini_gmp = driver.read(&flagmir_testkit::crates::gmp().join("mini-gmp/mini-gmp.c"), &["mpn_mul".into()]);
    let with_names = |module: flagmir::Result<Module>| {
        let module = module.unwrap();
        let names = module.functions.iter().map(|f| module.symbols[f.symbol].name().to_owned());
        let names = names.filter(|name| name == "mpn_mul" || Kernel::spelled_by(name) == Some(Kernel::Mul)).collect();
        (module, names)
    };
    spelled.into_iter().chain([mini_gmp, flagmir::parse(&Kernel::Mul.text())]).map(with_names).collect()
}

fn squares() -> Module {
    Driver::new("x86_64", "avx512").read(&root().join("bench-kernels/spellings/squares.c"), &[]).unwrap()
}

/// What the `products` pass says of a function.
fn remarks(report: &flagmir::Report, name: &str) -> String {
    let own = report.remarks.iter().filter(|remark| remark.pass == "products" && remark.function == name);
    own.map(|remark| remark.message.as_str()).collect()
}

#[test]
fn every_spelling_is_proved_from_its_first_store() {
    for (mut module, names) in sources() {
        let report = compiler().run(&mut module).unwrap();
        assert!(!names.is_empty());
        for name in names {
            let said = remarks(&report, &name);
            assert!(
                said.contains("this product calls the product routine") && !said.contains("adds"),
                "{name}: {said}"
            );
        }
    }
}

#[test]
fn every_triangle_is_proved() {
    let mut module = squares();
    let (names, report) = (public_functions(&module), compiler().run(&mut module).unwrap());
    assert_eq!(names.len(), 5);
    names
        .iter()
        .for_each(|name| assert_eq!(remarks(&report, name), "this triangle of a square calls the product routine"));
}

#[test]
fn webassembly_and_small_code_keep_the_nest_alone() {
    let mut small = compiler();
    small.settings.goal = flagmir::Goal::Size;
    for compiler in [Compiler::new("wasm", None).unwrap(), small] {
        let mut module = flagmir::parse(&Kernel::Mul.text()).unwrap();
        compiler.run(&mut module).unwrap();
        assert!(module.symbols.iter().all(|(_, symbol)| !symbol.name().starts_with("product")));
    }
}
