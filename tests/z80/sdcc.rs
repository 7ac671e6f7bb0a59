//! Our assembly goes through SDCC's tools: its code calls ours, ours calls its, and the bytes are those of our encoder.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use flagmir::frontends::llvm::Driver;
use flagmir::jit::z80::Emulator;
use flagmir::{Compiler, Format, Goal, Module};
use tempfile::TempDir;

use crate::compiler;
use crate::kernels::{ORIGIN, kernels, link_with_sdcc, run_tool};

fn assemble(folder: &Path, compiler: &Compiler, module: Module) {
    std::fs::write(folder.join("ours.s"), compiler.emit(module, Format::Assembly).unwrap()).unwrap();
    run_tool(Command::new("sdasz80").current_dir(folder).args(["-o", "ours.rel", "ours.s"]));
}

const TYPES: [&str; 4] = ["uint8_t", "uint16_t", "uint32_t", "uint64_t"];

/// C with a function of each signature, and `check_{own}`, which counts the wrong results of those named after `other`.
fn side(own: &str, other: &str) -> String {
    let (mut text, mut checks) = ("#include <stdint.h>\n".to_owned(), String::new());
    for number in 0..64 {
        let [result, a, b] = [0, 2, 4].map(|shift| TYPES[number >> shift & 3]);
        let (c, values) = (TYPES[number % 3], [0x1122_3344_5566_7788u64, 0x99aa_bbcc_ddee_ff01, 0x0203_0405_0607_0809]);
        let bits = |ty: &str| u64::MAX >> (64 - ty[4..ty.len() - 2].parse::<u32>().unwrap());
        let [x, y, z] = [values[0] & bits(a), values[1] & bits(b), values[2] & bits(c)];
        let head = |name: &str| format!("{result} {name}{number}({a} a, {b} b, {c} c)");
        writeln!(text, "{};\n{} {{ return (({result})a - ({result})b) ^ ({result})c; }}", head(other), head(own))
            .unwrap();
        let expected = (x.wrapping_sub(y) ^ z) & bits(result);
        writeln!(checks, "if ({other}{number}({x:#x}, {y:#x}, {z:#x}) != {expected:#x}) return {number} + 1;").unwrap();
    }
    text + &format!("uint8_t check_{own}(void) {{ {checks} return 0; }}\n")
}

#[test]
fn calls_go_both_ways_in_both_conventions() {
    for (cpu, convention) in [("z80", "1"), ("z80+sdcccall0", "0")] {
        let folder = TempDir::new().unwrap();
        let variadic = "#include <stdarg.h>\nint third(int n, ...) { va_list l; va_start(l, n); va_arg(l, int); return n + va_arg(l, int); }\n";
        let entry = "uint8_t check_ours(void); int sum(void);
            uint16_t entry(void) __sdcccall(1) { return sum() != 15 ? 0xffff : check_ours() << 8 | check_theirs(); }\n";
        std::fs::write(folder.path().join("theirs.c"), side("theirs", "ours") + variadic + entry).unwrap();
        let caller = "int third(int, ...); int sum(void) { return third(10, 3, 5); }\n";
        std::fs::write(folder.path().join("ours.c"), side("ours", "theirs") + caller).unwrap();
        assemble(
            folder.path(),
            &compiler(cpu),
            Driver::new("z80", cpu).read(&folder.path().join("ours.c"), &[]).unwrap(),
        );
        let options = ["--sdcccall", convention, "--max-allocs-per-node", "100"];
        let build = link_with_sdcc(folder.path(), &["theirs.c", "ours.rel"].map(Path::new), &options, "entry");
        let mut emulator = Emulator::new();
        emulator.load(ORIGIN, &build.bytes).unwrap();
        emulator.limit = 10_000_000;
        emulator.call(build.entry).unwrap();
        assert_eq!(
            emulator.registers().get_de().to_be_bytes(),
            [0, 0],
            "the first wrong call from each side, by {cpu}"
        );
        assert_eq!(emulator.registers().get_sp(), 0xfffe);
    }
}

#[test]
fn kernels_agree_with_sdcc_and_assemble_to_our_bytes() {
    for (number, kernel) in ["tuned", "unseen"].into_iter().flat_map(kernels).enumerate() {
        let (mut compiler, folder) = (compiler(["z80", "z80", "z80+halves+exx"][number % 3]), TempDir::new().unwrap());
        compiler.settings.goal = [Goal::Speed, Goal::Size][number % 2];
        let (ours, signature, _) = kernel.build(&compiler);
        let expected = kernel.run(&kernel.build_with_sdcc(&["--max-allocs-per-node", "100"]), &signature).1;
        assert_eq!(kernel.run(&ours, &signature).1, expected, "{}", kernel.name);

        assemble(folder.path(), &compiler, kernel.read(&compiler));
        let theirs = link_with_sdcc(folder.path(), &[Path::new("ours.rel")], &[], &kernel.name);
        assert_eq!(kernel.run(&theirs, &signature).1, expected, "{}", kernel.name);
        // SDCC's linker puts variables elsewhere.
        if ours.bytes.len() == ours.code_size {
            assert_eq!(theirs.bytes, ours.bytes, "{}", kernel.name);
        }
    }
}
