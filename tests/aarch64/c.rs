//! C through the whole compiler and into objects, linked with clang's code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use flagmir::frontends::llvm::{self, Driver};
use flagmir::{Compiler, Format, Module};
use flagmir_testkit::crates;
use flagmir_testkit::csmith::{self, Program};
use flagmir_testkit::outside::{cached, run};
use flagmir_testkit::random::{Dice, seeds};
use goblin::mach::MachO;
use tempfile::TempDir;

use crate::emulator::{CODE, DATA, Emulator};
use crate::tools::{CLANG, clang, llvm_tool, program, qemu};
use crate::{APPLE, LINUX};

fn read(target: &str, source: &Path, flags: &[&str]) -> Module {
    let arguments = flags.iter().map(Into::into).collect();
    Driver { arguments, ..Driver::new(target, "baseline") }.read(source, &[]).unwrap()
}

fn write(target: &str, module: &Module, format: Format, path: PathBuf) -> PathBuf {
    std::fs::write(&path, Compiler::new(target, None).unwrap().emit(module.clone(), format).unwrap()).unwrap();
    path
}

/// Our object, and what clang and, for ELF, GNU as make of our assembly text.
fn objects(folder: &Path, target: &str, module: &Module) -> Vec<PathBuf> {
    let text = write(target, module, Format::Assembly, folder.join("text.s"));
    let mut objects = vec![write(target, module, Format::Object, folder.join("direct.o")), folder.join("clang.o")];
    run(clang(target).args(["-c", "-Wa,--fatal-warnings"]).arg(&text).arg("-o").arg(&objects[1]));
    if target == LINUX {
        objects.push(folder.join("gnu.o"));
        run(Command::new("aarch64-linux-gnu-as").arg("--fatal-warnings").arg(&text).arg("-o").arg(&objects[2]));
    }
    objects
}

/// Links a program from C files, objects and flags.
fn link(folder: &Path, inputs: &[&Path], flags: &[&str]) -> Command {
    run(clang(LINUX).args(flags).args(inputs).arg("-o").arg(folder.join("program")));
    qemu(&folder.join("program"))
}

const FIRST: [&str; 2] = ["-DMINE=first", "-DTHEIRS=second"];
const SECOND: [&str; 4] = ["-DMINE=second", "-DTHEIRS=first", "-DVARIADIC", "-fno-stack-protector"];

/// The two sides of `conventions.c`: the second by clang, and the first by clang and then by each of our routes.
fn sides(folder: &Path, target: &str) -> (PathBuf, Vec<PathBuf>) {
    let [first, second] = [("first.o", &FIRST[..]), ("second.o", &SECOND)].map(|(name, flags)| {
        let mut clang = clang(target);
        clang.args(["-c", "-O1", "-fPIC", "-fno-stack-protector"]).args(flags);
        run(clang.arg(program("conventions.c")).arg("-o").arg(folder.join(name)));
        folder.join(name)
    });
    (second, [vec![first], objects(folder, target, &read(target, &program("conventions.c"), &FIRST))].concat())
}

fn assert_all_equal<T: PartialEq + std::fmt::Debug>(outputs: &[T]) {
    outputs.iter().enumerate().for_each(|(route, output)| assert_eq!(*output, outputs[0], "route {route}"));
}

#[test]
fn elf_objects_call_and_are_called_in_executables_and_shared_libraries() {
    let folder = TempDir::new().unwrap();
    let (folder, mut outputs) = (folder.path(), Vec::new());
    let (main, shared) = (folder.join("main.c"), folder.join("shared.so"));
    let source = "int printf(const char *, ...); void first_report(long *), second_report(long *);
        int main(void) {
            long w[20] = {[0] = 0x8899aabbccddeeff, 0xfedcba987654b299, [10] = 0x1122334455667788, -77};
            first_report(w), second_report(w + 10);
            for (int i = 0; i < 20; i++) printf(\"%lx \", w[i]);
        }";
    std::fs::write(&main, source).unwrap();
    let (second, firsts) = sides(folder, LINUX);
    for (first, linker) in firsts.iter().chain(&firsts[1..2]).zip(["-fuse-ld=lld", "-fuse-ld=bfd"].into_iter().cycle())
    {
        let strict = "-Wl,--fatal-warnings,-z,text";
        run(clang(LINUX).args([linker, strict, "-shared"]).arg(first).arg("-o").arg(&shared));
        for (input, kind) in [(first, "-no-pie"), (&shared, "-pie")] {
            outputs.push(run(&mut link(folder, &[&main, &second, input], &[linker, strict, kind])));
        }
    }
    assert_all_equal(&outputs);
}

/// The library needs nothing from a loader, so its segments run on Linux as they are.
#[test]
fn mach_o_objects_call_and_are_called_by_apples_convention() {
    let (folder, emulator) = (TempDir::new().unwrap(), &mut Emulator::new());
    let ((second, firsts), library) = (sides(folder.path(), APPLE), folder.path().join("library.dylib"));
    let outputs = firsts.iter().map(|first| {
        let flags = "-dylib -arch arm64 -platform_version macos 11.0 11.0 -fatal_warnings -o";
        run(llvm_tool("ld64.lld").args(flags.split(' ')).args([&library, first, &second]));
        let bytes = std::fs::read(&library).unwrap();
        let (linked, mut image) = (MachO::parse(&bytes, 0).unwrap(), Vec::new());
        for segment in &linked.segments {
            image.resize((segment.vmaddr + segment.vmsize) as usize, 0);
            image[segment.vmaddr as usize..][..segment.data.len()].copy_from_slice(segment.data);
        }
        let exports = linked.exports().unwrap().into_iter().map(|export| (export.name, CODE + export.offset));
        emulator.load_image(&image, exports.collect());
        let calls = (0..16).zip(["_first_report", "_second_report"].into_iter().cycle()).map(|(seed, name)| {
            let mut words = Dice(seed).bytes(80);
            emulator.call(name, &[DATA], &mut words).unwrap();
            words
        });
        calls.collect::<Vec<_>>()
    });
    assert_all_equal(&outputs.collect::<Vec<_>>());
}

#[test]
fn an_unwinder_passes_through_each_kind_of_frame() {
    let (folder, source) = (TempDir::new().unwrap(), program("unwind.c"));
    for object in objects(folder.path(), LINUX, &read(LINUX, &source, &["-DFRAMES"])) {
        let output = run(&mut link(folder.path(), &[&source, &object], &["-fuse-ld=lld", "-no-pie"]));
        assert_eq!(output, "5 deep: 1919 2828\n".repeat(2), "{object:?}");
    }
}

#[test]
fn mach_o_unwind_tables_survive_the_linker_and_agree_with_the_assemblers() {
    let folder = TempDir::new().unwrap();
    let rules =
        objects(folder.path(), APPLE, &read(APPLE, &program("unwind.c"), &["-DFRAMES"])).into_iter().map(|object| {
            let flags =
                "-dylib -arch arm64 -platform_version macos 11.0 11.0 -undefined dynamic_lookup -fatal_warnings -o";
            let library = folder.path().join("library.dylib");
            run(llvm_tool("ld64.lld").args(flags.split(' ')).args([&library, &object]));
            let listing = run(llvm_tool("llvm-dwarfdump").arg("--eh-frame").arg(&library));
            let rules = listing.lines().filter_map(|line| Some(line.split_once(": CFA=")?.1.to_owned()));
            rules.collect::<BTreeSet<_>>()
        });
    let rules: Vec<_> = rules.collect();
    assert!(rules[0].iter().any(|rule| rule.starts_with("W29+") && rule.contains("W28=") && rule.contains("B15=")));
    assert_all_equal(&rules);
}

#[test]
fn csmith_programs_print_clangs_checksums() {
    let (levels, mut checked) = (["-O2 -fno-vectorize -fno-slp-vectorize", "-O0", "-O3", "-O1", "-Os"], 0);
    for seed in seeds(10) {
        let program = Program::generate(seed + 1000, csmith::SMALL);
        let Some(expected) = program.expected_output(&*CLANG) else { continue };
        // The expected output is the host's, where `char` is signed.
        let mut clang = clang(LINUX);
        clang.args(["-S", "-emit-llvm", "-o-", "-fsigned-char", "-I"]).arg(csmith::include_folder());
        let text = run(clang.args(levels[seed as usize % levels.len()].split(' ')).arg(program.source()));
        let module = llvm::read(&text, &[]).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let object = write(LINUX, &module, Format::Object, program.folder().join("ours.o"));
        let output =
            csmith::output_within(&mut link(program.folder(), &[&object], &["-fuse-ld=lld"]), Duration::from_secs(30));
        assert_eq!(output, Some(Ok(expected)), "seed {seed}");
        checked += 1;
    }
    println!("{checked} programs of seeds {:?} ended, and were checked", seeds(10));
    assert!(checked * 2 >= seeds(10).count(), "too few programs ended");
}

#[test]
fn mini_gmp_agrees_with_clangs_build() {
    let (folder, sources) = (TempDir::new().unwrap(), crates::gmp().join("mini-gmp"));
    let (library, include) = (sources.join("mini-gmp.c"), format!("-I{}", sources.display()));
    let object = write(LINUX, &read(LINUX, &library, &[]), Format::Object, folder.path().join("ours.o"));
    let [expected, ours] = [library, object]
        .map(|input| run(&mut link(folder.path(), &[&program("mini_gmp.c"), &input], &["-fuse-ld=lld", &include])));
    assert!(expected.lines().count() > 4000 && ours == expected);
}

#[test]
#[ignore = "it builds GMP for AArch64, and takes minutes"]
fn mini_gmp_passes_its_own_suite() {
    let gmp = cached("gmp-aarch64", |folder| {
        let flags = ["--host=aarch64-linux-gnu", "--disable-shared", "CFLAGS=-O1"];
        run(Command::new("sh").arg(crates::gmp().join("configure")).args(flags).current_dir(folder));
        run(Command::new("make").current_dir(folder));
    });
    let (suite, folder, include) =
        (crates::gmp().join("mini-gmp/tests"), TempDir::new().unwrap(), format!("-I{}", gmp.display()));
    // This file includes all of mini-gmp.c and mini-mpq.c.
    let ours =
        write(LINUX, &read(LINUX, &suite.join("testutils.c"), &[]), Format::Object, folder.path().join("ours.o"));
    let oracle = [suite.join("hex-random.c"), suite.join("mini-random.c"), gmp.join(".libs/libgmp.a")];
    let names = std::fs::read_dir(&suite).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let names: Vec<String> = names.filter(|name| name.starts_with("t-")).collect();
    assert!(names.len() > 20);
    for name in names {
        let test = suite.join(name);
        let inputs = [&test, &ours, &oracle[0], &oracle[1], &oracle[2]].map(PathBuf::as_path);
        run(&mut link(folder.path(), &inputs, &["-fuse-ld=lld", "-lm", &include]));
    }
}
