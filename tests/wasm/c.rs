//! C, against what clang makes of it.

use std::path::Path;

use flagmir::frontends::llvm::Driver;
use flagmir_testkit::csmith::{self, Program};
use flagmir_testkit::random::seeds;

use crate::engine::{Instance, built_by_clang};
use crate::{TARGETS, compiler, instantiate};

/// What csmith's programs need of the C library's headers.
const HEADERS: [(&str, &str); 5] = [
    ("stdio.h", "int printf(const char *, ...);"),
    ("string.h", "int strcmp(const char *, const char *);"),
    ("math.h", "float fabsf(float), ldexpf(float, int); double fabs(double), ldexp(double, int);"),
    ("assert.h", "#define assert(condition)"),
    ("inttypes.h", "#include <stdint.h>"),
];

/// What `main` prints, from our build and from clang's.
fn outputs(source: &Path, target: &str, flags: &[&str]) -> [String; 2] {
    let flags = [flags, &["-w", "-Dmain=start"]].concat();
    let driver = Driver { arguments: flags.iter().map(Into::into).collect(), ..Driver::new(target, "baseline") };
    let ours = driver.read(source, &[]).and_then(|module| instantiate(&compiler(target), module));
    let theirs = Instance::new(&built_by_clang(source, target, &[&flags[..], &["-O0"]].concat()));
    [ours, theirs].map(|instance| {
        let instance = instance.unwrap_or_else(|error| panic!("{target} {flags:?}: {error}"));
        instance.call("start", &[]).unwrap_or_else(|error| panic!("{target} {flags:?}: {error}"));
        instance.printed()
    })
}

#[test]
fn csmith_programs_print_clangs_checksums() {
    let (clang, mut checked) = (Driver::find_clang().unwrap(), 0);
    for seed in seeds(6) {
        let program = Program::generate(seed, csmith::SMALL);
        if program.expected_output(&clang).is_none() {
            continue;
        }
        HEADERS.iter().for_each(|(name, text)| std::fs::write(program.folder().join(name), text).unwrap());
        let [stubs, own] =
            [program.folder(), &csmith::include_folder()].map(|folder| format!("-I{}", folder.display()));
        let level = ["-O2", "-O0", "-O1"][seed as usize % 3];
        let [ours, theirs] = outputs(&program.source(), TARGETS[seed as usize % 2], &[&stubs, &own, level]);
        assert!(ours == theirs && ours.starts_with("checksum"), "seed {seed}: {ours}, not {theirs}");
        checked += 1;
    }
    println!("{checked} programs of seeds {:?} ended, and were checked", seeds(6));
    assert!(checked * 2 >= seeds(6).count(), "too few programs ended");
}

#[test]
fn calls_follow_clangs_conventions() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/wasm/calls.c");
    for (target, level) in TARGETS.into_iter().flat_map(|target| [(target, "-O0"), (target, "-O2")]) {
        let [ours, theirs] = outputs(&source, target, &[level]);
        assert_eq!(ours, theirs);
        assert_eq!(ours.lines().count(), 4);
    }
}
