//! csmith's programs must print the checksums that clang's builds print.

use std::process::Command;
use std::time::Duration;

use flagmir::Format;
use flagmir::frontends::llvm;
use flagmir::mir::Module;
use flagmir_testkit::csmith::{self, Program};
use flagmir_testkit::random::seeds;

use crate::tools::{CLANG, clang, compilers, run};

const LEVELS: [&str; 7] = [
    "-O2 -fno-vectorize -fno-slp-vectorize",
    "-O0",
    "-O3 -march=x86-64-v3",
    "-O1 -g",
    "-O2",
    "-Os",
    "-O1 -Xclang -disable-llvm-passes",
];

/// Calls `check` with programs that end, each read at one optimisation level, and what they must print.
fn for_each_program(count: u32, mut check: impl FnMut(&Program, &Module, &str)) {
    let mut checked = 0;
    for seed in seeds(count) {
        let program = Program::generate(seed, csmith::SMALL);
        let Some(expected) = program.expected_output(&*CLANG) else { continue };
        let flags = LEVELS[seed as usize % LEVELS.len()].split(' ');
        let text = run(clang()
            .args(["-S", "-emit-llvm", "-o-", "-I"])
            .arg(csmith::include_folder())
            .args(flags)
            .arg(program.source()));
        check(&program, &llvm::read(&text, &[]).unwrap_or_else(|error| panic!("seed {seed}: {error}")), &expected);
        checked += 1;
    }
    println!("{checked} programs of seeds {:?} ended, and were checked", seeds(count));
    assert!(checked * 2 >= seeds(count).count(), "too few programs ended");
}

#[test]
fn interpreted() {
    let mut finished = 0;
    for_each_program(14, |program, module, expected| {
        let output =
            csmith::interpret(module, 3_000_000).unwrap_or_else(|error| panic!("seed {}: {error}", program.seed));
        assert!(
            output.as_ref().is_none_or(|output| output == expected),
            "seed {}: {output:?}, not {expected}",
            program.seed
        );
        finished += usize::from(output.is_some());
    });
    assert!(finished > 0);
}

#[test]
fn compiled_at_each_cpu_level() {
    for_each_program(14, |program, module, expected| {
        let (object, executable) = (program.folder().join("ours.o"), program.folder().join("ours"));
        let mut previous = Vec::new();
        for compiler in compilers() {
            let what = format!("seed {} at {}", program.seed, compiler.target().cpu());
            let bytes = compiler.emit(module.clone(), Format::Object).unwrap_or_else(|error| panic!("{what}: {error}"));
            if bytes != previous {
                std::fs::write(&object, &bytes).unwrap();
                run(clang().arg("-fuse-ld=lld").arg(&object).arg("-o").arg(&executable));
                let output = csmith::output_within(&mut Command::new(&executable), Duration::from_secs(10));
                assert_eq!(output, Some(Ok(expected.to_owned())), "{what}");
            }
            previous = bytes;
        }
    });
}
