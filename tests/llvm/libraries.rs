//! Whole libraries, unchanged.

use std::process::Command;

use flagmir::Format;
use flagmir::frontends::llvm::Driver;
use flagmir_testkit::crates;

use crate::differential::{Built, buffers, compare_compiled};
use crate::tools::{Folder, clang, compilers, run, rustc};

/// Runs programs of mini-gmp's own suite, which check it against GMP on random numbers.
fn check_mini_gmp(is_wanted: impl Fn(&str) -> bool) {
    let (suite, folder) = (crates::gmp().join("mini-gmp/tests"), Folder::new());
    let by_clang = |name: &str| {
        let object = folder.path(name).with_extension("o");
        run(clang().arg("-c").arg(suite.join(name)).arg("-o").arg(&object));
        object
    };
    let oracle = ["hex-random.c", "mini-random.c"].map(by_clang);
    let mut libraries = Vec::new();
    for compiler in compilers() {
        let cpu = compiler.target().cpu();
        // This file includes all of mini-gmp.c and mini-mpq.c.
        let module = Driver::new("x86_64", cpu).read(&suite.join("testutils.c"), &[]).unwrap();
        libraries.push((cpu.to_owned(), compiler.emit(module, Format::Object).unwrap()));
    }
    libraries.dedup_by(|a, b| a.1 == b.1);
    let names = std::fs::read_dir(&suite).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let names: Vec<String> = names.filter(|name| name.starts_with("t-") && is_wanted(name)).collect();
    assert!(!names.is_empty());
    for name in names {
        let test = by_clang(&name);
        for (cpu, library) in &libraries {
            let program = folder.path(&format!("{name}-at-{cpu}"));
            let library = folder.write("library.o", library);
            run(clang()
                .arg("-fuse-ld=lld")
                .args([&test, &library])
                .args(&oracle)
                .args(["-lgmp", "-lm", "-o"])
                .arg(&program));
            run(&mut Command::new(program));
        }
    }
}

const QUICK: [&str; 7] = ["t-add.c", "t-sub.c", "t-mul.c", "t-aorsmul.c", "t-div.c", "t-logops.c", "t-double.c"];

#[test]
fn mini_gmp_agrees_with_gmp() {
    check_mini_gmp(|name| QUICK.contains(&name));
}

#[test]
#[ignore = "it takes a minute"]
fn mini_gmp_passes_the_rest_of_its_suite() {
    check_mini_gmp(|name| !QUICK.contains(&name));
}

/// Each function's name, and its arguments. `o` is a place for a result, `i` an input, `w` a word and `b` a bit.
const MONTGOMERY: &[(&str, &str)] = &[
    ("mul", "oii"),
    ("square", "oi"),
    ("add", "oii"),
    ("sub", "oii"),
    ("opp", "oi"),
    ("from_montgomery", "oi"),
    ("to_montgomery", "oi"),
    ("nonzero", "oi"),
    ("selectznz", "obii"),
    ("to_bytes", "oi"),
    ("from_bytes", "oi"),
    ("divstep", "ooooowiiii"),
];
const UNSATURATED: &[(&str, &str)] = &[
    ("carry_mul", "oii"),
    ("carry_square", "oi"),
    ("carry", "oi"),
    ("add", "oii"),
    ("sub", "oii"),
    ("opp", "oi"),
    ("selectznz", "obii"),
    ("to_bytes", "oi"),
    ("from_bytes", "oi"),
    ("carry_scmul_121666", "oi"),
];

#[test]
fn fiat_crypto_agrees_with_rustc() {
    let fields = [
        ("p256_64", "p256", MONTGOMERY),
        ("p384_64", "p384", MONTGOMERY),
        ("curve25519_64", "25519", UNSATURATED),
        ("curve25519_solinas_64", "curve25519_solinas", &MONTGOMERY[..2]),
    ];
    let (sources, folder) = (crates::source("fiat-crypto", "0.3.0").join("src"), Folder::new());
    let (mut text, mut names) = ("#![allow(warnings)]\n".to_owned(), Vec::new());
    for (file, prefix, functions) in fields {
        text += &format!("#[path = {:?}] mod {file};\n", sources.join(file).with_extension("rs"));
        for (function, kinds) in functions {
            let outputs = kinds.matches('o').count();
            let arguments = kinds.chars().enumerate().map(|(at, kind)| match kind {
                'o' => format!("&mut *w.add({}).cast()", 29 + 7 * at),
                'i' => format!("&*w.add({}).cast()", (7 * (at - outputs)) % 28),
                'w' => "*w.add(28)".to_owned(),
                _ => "*w.add(28) as u8 & 1".to_owned(),
            });
            let (name, arguments) = (format!("{prefix}_{function}"), arguments.collect::<Vec<_>>().join(", "));
            text += &format!(
                "#[unsafe(no_mangle)] pub unsafe extern \"C\" fn field_{name}(w: *mut u64) {{ {file}::fiat_{name}({arguments}) }}\n"
            );
            names.push(format!("field_{name}"));
        }
    }
    let (source, library) = (folder.write("fields.rs", text), folder.path("reference.so"));
    run(rustc().args(["-O", "--crate-type=cdylib"]).arg(&source).arg("-o").arg(&library));
    // The functions wrap outside their bounds, so any limbs will do. Those of 51 bits are inside all the bounds.
    let mut inputs = buffers(2000);
    inputs[..500].iter_mut().flat_map(|buffer| &mut buffer.0).for_each(|limb| *limb >>= 13);
    compare_compiled(
        "fiat-crypto",
        &Driver::new("x86_64", "adx").read(&source, &[]).unwrap(),
        &names,
        &inputs,
        &Built::open(&library),
    );
}
