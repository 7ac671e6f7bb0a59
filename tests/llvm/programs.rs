//! Real C and Rust at each optimisation level, against the build of clang or rustc.

use flagmir::frontends::llvm::{self, Driver};
use flagmir::mir::Module;

use crate::differential::{Built, buffers, compare_everywhere};
use crate::tools::{Folder, clang, program, run, rustc};

fn check(what: &str, module: &Module, names: &[&str], reference: &Built) {
    let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
    compare_everywhere(what, module, &names, &buffers(25), reference);
}

#[test]
fn c() {
    let names = ["structs", "conventions", "globals", "control", "carries", "barriers", "loops"];
    let (folder, source) = (Folder::new(), program("features.c"));
    run(clang().args(["-shared", "-fPIC"]).arg(&source).arg("-o").arg(folder.path("reference.so")));
    let reference = Built::open(&folder.path("reference.so"));
    for flags in ["-O0 -g", "-O1", "-O2 -g -fPIC -fno-discard-value-names", "-O3 -march=x86-64-v4", "-Os"] {
        let text =
            run(clang().args(["-S", "-emit-llvm", "-ffp-contract=off", "-o-"]).args(flags.split(' ')).arg(&source));
        check(flags, &llvm::read(&text, &[]).unwrap_or_else(|error| panic!("{flags}: {error}")), &names, &reference);
    }
    check("the driver", &Driver::new("x86_64", "adx").read(&source, &[]).unwrap(), &names, &reference);
}

#[test]
fn rust() {
    let names = ["carries", "numbers", "types", "slices"];
    let (folder, source) = (Folder::new(), program("features.rs"));
    run(rustc().arg("--crate-type=cdylib").arg(&source).arg("-o").arg(folder.path("reference.so")));
    let reference = Built::open(&folder.path("reference.so"));
    for flags in ["-Copt-level=0 -g", "-Copt-level=3 -Ctarget-cpu=x86-64-v3", "-Copt-level=z", "-O -Cpanic=unwind"] {
        let text = run(rustc().args(["--crate-type=lib", "--emit=llvm-ir=-"]).args(flags.split(' ')).arg(&source));
        check(flags, &llvm::read(&text, &[]).unwrap_or_else(|error| panic!("{flags}: {error}")), &names, &reference);
    }
    check("the driver", &Driver::new("x86_64", "adx").read(&source, &[]).unwrap(), &names, &reference);
}
