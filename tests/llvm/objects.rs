//! Objects, assembly text and headers, as linkers, assemblers and a debugger take them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use flagmir::frontends::llvm::Driver;
use flagmir::{Compiler, Format, Module};
use goblin::elf::{Elf, program_header, sym};
use goblin::mach::MachO;
use goblin::pe::{Coff, PE};

use crate::tools::{Folder, clang, compilers, llvm_tool, program, run, rustc};

const LINUX: &str = "x86_64-unknown-linux-gnu";
const APPLE: &str = "x86_64-apple-darwin";
const WINDOWS: &str = "x86_64-pc-windows-msvc";

fn library(target: &str) -> Module {
    Driver::new(target, "baseline").read(&program("library.c"), &[]).unwrap()
}

fn emit(target: &str, module: &Module, format: Format) -> Vec<u8> {
    Compiler::new(target, None).unwrap().emit(module.clone(), format).unwrap()
}

/// Our object, and what clang and, for ELF, GNU as make of our assembly text.
fn objects(folder: &Folder, target: &str, module: &Module) -> Vec<PathBuf> {
    let text = folder.write("text.s", emit(target, module, Format::Assembly));
    let mut objects = vec![folder.write("direct.o", emit(target, module, Format::Object)), folder.path("clang.o")];
    run(clang().args(["-c", "-Wa,--fatal-warnings", "-target", target]).arg(&text).arg("-o").arg(&objects[1]));
    if target == LINUX {
        objects.push(folder.path("gnu.o"));
        run(Command::new("as").arg("--fatal-warnings").arg(&text).arg("-o").arg(&objects[2]));
    }
    objects
}

/// Links a program from C files, objects and flags, and gives its path.
fn link(folder: &Folder, inputs: &[&Path], flags: &[&str]) -> PathBuf {
    run(clang().args(flags).args(inputs).arg("-o").arg(folder.path("program")));
    folder.path("program")
}

fn output_of(folder: &Folder, inputs: &[&Path], flags: &[&str]) -> String {
    run(&mut Command::new(link(folder, inputs, flags)))
}

fn has_executable_stack(path: &Path) -> bool {
    let bytes = std::fs::read(path).unwrap();
    let headers = Elf::parse(&bytes).unwrap().program_headers;
    headers
        .iter()
        .find(|header| header.p_type == program_header::PT_GNU_STACK)
        .is_none_or(|stack| stack.is_executable())
}

#[test]
fn elf_links_into_executables_and_shared_libraries() {
    let folder = Folder::new();
    let (user, shared) = (folder.path("user.o"), folder.path("shared.so"));
    run(clang().args(["-c", "-O1", "-fPIE"]).arg(program("user.c")).arg("-o").arg(&user));
    let expected = output_of(&folder, &[&user, &program("library.c")], &[]);
    for object in objects(&folder, LINUX, &library(LINUX)) {
        for linker in ["-fuse-ld=bfd", "-fuse-ld=lld"] {
            let strict = "-Wl,--fatal-warnings,-z,text,--gc-sections";
            run(clang().args([linker, strict, "-shared"]).arg(&object).arg("-o").arg(&shared));
            for (input, kind) in [(&object, "-pie"), (&object, "-no-pie"), (&shared, "-pie")] {
                assert_eq!(
                    output_of(&folder, &[&user, input], &[linker, strict, kind]),
                    expected,
                    "{object:?} {linker} {kind}"
                );
                assert!(!has_executable_stack(&folder.path("program")) && !has_executable_stack(&shared));
            }
        }
    }
}

#[test]
fn goblin_reads_elf() {
    let folder = Folder::new();
    for object in objects(&folder, LINUX, &library(LINUX)) {
        let bytes = std::fs::read(object).unwrap();
        let elf = Elf::parse(&bytes).unwrap();
        let symbols: BTreeMap<_, _> = elf.syms.iter().map(|symbol| (&elf.strtab[symbol.st_name], symbol)).collect();
        let section = |name: &str| &elf.shdr_strtab[elf.section_headers[symbols[name].st_shndx].sh_name];
        let places = ["describe", "zeroed", "variable", "table", "callbacks"].map(section);
        assert_eq!(places, [".text", ".bss", ".data", ".rodata", ".data.rel.ro"]);
        assert_eq!(["zeroed", "table", "callbacks"].map(|name| symbols[name].st_size), [100_000, 6, 16]);
        assert_eq!(symbols["kept"].st_size, 6, "a MOV and a RET");
        assert_eq!(["kept", "hidden"].map(|name| symbols[name].st_bind()), [sym::STB_WEAK, sym::STB_GLOBAL]);
        assert_eq!(["describe", "table"].map(|name| symbols[name].st_type()), [sym::STT_FUNC, sym::STT_OBJECT]);
        assert_eq!(symbols["hidden"].st_visibility(), sym::STV_HIDDEN);
        assert!(symbols["snprintf"].is_import());
    }
}

/// What a listing says of each function's frame, without the offsets in the code, on which assemblers may differ.
fn unwind_rules(listing: &str, marks: &[&str]) -> Vec<String> {
    let rules =
        listing.lines().filter_map(|line| marks.iter().find_map(|mark| Some(line[line.find(mark)?..].to_owned())));
    rules.collect()
}

#[test]
fn mach_o_is_read_by_goblin_and_linked_by_lld() {
    let folder = Folder::new();
    let rules = objects(&folder, APPLE, &library(APPLE)).into_iter().map(|object| {
        let bytes = std::fs::read(&object).unwrap();
        let symbols: BTreeMap<_, _> = MachO::parse(&bytes, 0).unwrap().symbols().map(Result::unwrap).collect();
        assert!(symbols["_describe"].is_global() && symbols["_snprintf"].is_undefined());
        assert_ne!(symbols["_kept"].n_desc & goblin::mach::symbols::N_WEAK_DEF, 0);

        let linked = folder.path("library.dylib");
        let flags =
            "-dylib -arch x86_64 -platform_version macos 11.0 11.0 -undefined dynamic_lookup -fatal_warnings -o";
        run(llvm_tool("ld64.lld").args(flags.split(' ')).arg(&linked).arg(&object));
        let bytes = std::fs::read(&linked).unwrap();
        let image = MachO::parse(&bytes, 0).unwrap();
        let exports = image.exports().unwrap();
        assert!(!exports.iter().any(|export| export.name == "_hidden"));
        let start = exports.iter().find(|export| export.name == "_huge_frame").unwrap().offset;
        let frames = run(llvm_tool("llvm-dwarfdump").arg("--eh-frame").arg(&linked));
        let own = frames.split(" FDE ").find(|entry| entry.contains(&format!("pc={start:08x}..."))).unwrap();
        unwind_rules(own, &["CFA=R"])
    });
    let rules: Vec<_> = rules.collect();
    assert!(rules[0].iter().any(|rule| rule.starts_with("CFA=RSP+600")), "{rules:?}");
    assert_eq!(rules[0], rules[1]);
}

#[test]
fn coff_is_read_by_goblin_and_linked_by_lld() {
    let folder = Folder::new();
    let imports =
        "int user_data[4], _fltused; long long user_function(long long x) { return x; } int snprintf() { return 0; }";
    let user = folder.path("user.obj");
    run(clang()
        .args(["-c", "-O1", "-fno-builtin", "-target", WINDOWS])
        .arg(folder.write("user.c", imports))
        .arg("-o")
        .arg(&user));
    let rules = objects(&folder, WINDOWS, &library(WINDOWS)).into_iter().map(|object| {
        let bytes = std::fs::read(&object).unwrap();
        let sections = Coff::parse(&bytes).unwrap().sections;
        assert!(
            [".text", ".pdata", ".xdata", ".bss"]
                .iter()
                .all(|&name| sections.iter().any(|it| it.name().unwrap() == name))
        );

        let linked = folder.path("library.dll");
        let flags =
            ["/dll", "/noentry", "/wx", "/export:huge_frame", "/export:kept", &format!("/out:{}", linked.display())];
        run(llvm_tool("lld-link").args(flags).arg(&object).arg(&user));
        let bytes = std::fs::read(&linked).unwrap();
        let image = PE::parse(&bytes).unwrap();
        let start = image.exports.iter().find(|export| export.name == Some("huge_frame")).unwrap().rva as u32;
        assert_eq!(image.exception_data.unwrap().find_function(start + 100).unwrap().unwrap().begin_address, start);
        let listing = run(llvm_tool("llvm-readobj").arg("--unwind").arg(&linked));
        // LLVM takes the far form of a save sooner than it must.
        unwind_rules(&listing.replace("_FAR", ""), &["PUSH_", "ALLOC_", "SAVE_", "SET_FPREG"])
    });
    let rules: Vec<_> = rules.collect();
    for wanted in
        ["PUSH_NONVOL", "ALLOC_SMALL", "ALLOC_LARGE size=9", "ALLOC_LARGE size=600", "SAVE_XMM128", "SET_FPREG"]
    {
        assert!(rules[0].iter().any(|rule| rule.starts_with(wanted)), "{wanted}");
    }
    assert_eq!(rules[0], rules[1]);
}

#[test]
#[ignore = "it needs wine and binutils-mingw-w64-x86-64"]
fn coff_runs_under_wine() {
    let (folder, module) = (Folder::new(), library(WINDOWS));
    let expected = output_of(&folder, &[&program("user.c"), &program("library.c")], &[]);
    let mut inputs = vec![folder.path("user.obj")];
    run(clang().args(["-c", "-fno-builtin", "-target", WINDOWS]).arg(program("user.c")).arg("-o").arg(&inputs[0]));
    for (name, exports) in [("msvcrt", "printf puts _snprintf exit"), ("kernel32", "RtlCaptureStackBackTrace")] {
        let list = folder.write("list.def", format!("LIBRARY {name}.dll\nEXPORTS {exports}"));
        inputs.push(folder.path(&format!("{name}.lib")));
        run(llvm_tool("llvm-dlltool")
            .args(["-m", "i386:x86-64", "-d"])
            .arg(list)
            .arg("-l")
            .arg(&inputs[inputs.len() - 1]));
    }
    let mut objects = objects(&folder, WINDOWS, &module);
    objects.push(folder.path("gnu.obj"));
    run(Command::new("x86_64-w64-mingw32-as").arg(folder.path("text.s")).arg("-o").arg(&objects[2]));
    let in_prefix = |program: &str| {
        let mut command = Command::new(program);
        command
            .env("WINEPREFIX", folder.path("prefix"))
            .env("WINEDEBUG", "-all")
            .env("WINEDLLOVERRIDES", "mscoree,mshtml=");
        command
    };
    for object in objects {
        let flags = "/entry:start /subsystem:console /stack:4000000 /alternatename:snprintf=_snprintf /out:program.exe";
        run(llvm_tool("lld-link").current_dir(folder.path("")).args(flags.split(' ')).args(&inputs).arg(&object));
        assert_eq!(run(in_prefix("wine").arg(folder.path("program.exe"))).replace('\r', ""), expected, "{object:?}");
    }
    run(in_prefix("wineserver").arg("--wait"));
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    for target in [LINUX, APPLE, WINDOWS] {
        for format in [Format::Object, Format::Assembly] {
            assert!(emit(target, &library(target), format) == emit(target, &library(target), format), "{target}");
        }
    }
}

/// At every instruction of a call, gdb must find `main` with the registers that it had at the call.
#[test]
fn gdb_unwinds_from_every_instruction() {
    let folder = Folder::new();
    let mut script = "set pagination off\nset width 0\n".to_owned();
    for (name, more) in [("small", "0, 0"), ("large", "0, 0"), ("aligned", "0, 0"), ("windows", "$rsi, $rdi")] {
        let start = if name == "small" { "run" } else { "continue" };
        script += &format!(
            "tbreak *{name}_frame\n{start}\nset $end = *(long *)$sp\nwhile $pc != $end\nselect-frame function main\n\
             printf \"state {name} %lx %lx %lx %lx %lx %lx %lx %lx %lx %lx\\n\", $pc, $sp, $rbx, $rbp, $r12, $r13, $r14, $r15, {more}\n\
             select-frame 0\nstepi\nend\n"
        );
    }
    let script = folder.write("script", script);
    for object in objects(&folder, LINUX, &library(LINUX)).iter().step_by(2) {
        let executable = link(&folder, &[&program("user.c"), object], &["-O1", "-g"]);
        let output = run(Command::new("gdb").args(["-batch", "-nx", "-x"]).arg(&script).arg(executable));
        let mut states: Vec<&str> = output.lines().filter(|line| line.starts_with("state ")).collect();
        assert!(states.len() > 200, "{output}");
        states.dedup();
        assert_eq!(states.len(), 4, "{states:#?}");
    }
}

#[test]
fn calls_cross_to_and_from_clang_in_both_conventions() {
    let (folder, source) = (Folder::new(), program("conventions.c"));
    for abi in ["ms_abi", "sysv_abi"] {
        let side =
            |mine: &str, theirs: &str| vec![format!("ABI={abi}"), format!("MINE={mine}"), format!("THEIRS={theirs}")];
        let by_clang = |defines: Vec<String>, name: &str| {
            run(clang()
                .args(["-c", "-O2"])
                .args(defines.iter().map(|define| format!("-D{define}")))
                .arg(&source)
                .arg("-o")
                .arg(folder.path(name)));
            folder.path(name)
        };
        let first = by_clang([side("first", "second"), vec!["VARIADIC".to_owned()]].concat(), "first.o");
        let expected = output_of(&folder, &[&first, &by_clang(side("second", "first"), "second.o")], &[]);
        let module =
            Driver { defines: side("second", "first"), ..Driver::new(LINUX, "baseline") }.read(&source, &[]).unwrap();
        for compiler in compilers() {
            let ours = folder.write("ours.o", compiler.emit(module.clone(), Format::Object).unwrap());
            assert_eq!(output_of(&folder, &[&first, &ours], &[]), expected, "{abi} at {}", compiler.target().cpu());
        }
    }
}

#[test]
fn two_files_share_one_crate_through_global_asm() {
    let folder = Folder::new();
    for (name, text) in [("first", "{a}"), ("second", "}{\\\\")] {
        let source = format!(
            "static __attribute__((noinline)) int helper(const char *s, int n) {{ return n ? s[n % 3] + 2 * helper(s, n - 1) : 0; }}
            int {name}(int n) {{ return helper(\"{text}\", n) * 1.5; }}"
        );
        let module = Driver::new(LINUX, "baseline").read(&folder.write("source.c", source), &[]).unwrap();
        folder.write(&format!("{name}.s"), emit(LINUX, &module, Format::Assembly));
    }
    let main = r#"std::arch::global_asm!(include_str!("first.s"), options(att_syntax));
        std::arch::global_asm!(include_str!("second.s"), options(att_syntax));
        unsafe extern "C" { safe fn first(n: i32) -> i32; safe fn second(n: i32) -> i32; }
        fn main() { print!("{} {}", first(2), second(2)) }"#;
    run(rustc().arg("-Dwarnings").arg(folder.write("main.rs", main)).arg("-o").arg(folder.path("main")));
    let expected = [b"{a}", b"}{\\"].map(|text| (i32::from(text[2]) + 2 * i32::from(text[1])) * 3 / 2);
    assert_eq!(run(&mut Command::new(folder.path("main"))), format!("{} {}", expected[0], expected[1]));
}

fn module_of_names(names: &[&str]) -> Module {
    let definitions = names.iter().map(|name| {
        format!(
            "@\"{name}.data\" = hidden global [2 x ptr] [ptr @\"{name}\", ptr @\"{name}.import\"]
            @\"\\22{name}\" = internal global i8 1
            declare void @\"{name}.import\"(ptr, ptr, ptr)
            define void @\"{name}\"() {{
                %p = load ptr, ptr getelementptr (i8, ptr @\"{name}.data\", i64 8)
                call void @\"{name}.import\"(ptr %p, ptr @\"{name}.import\", ptr @\"\\22{name}\")
                ret void
            }}\n"
        )
    });
    flagmir::frontends::llvm::read(&definitions.collect::<String>(), &[]).unwrap()
}

#[test]
fn odd_names_stay_names() {
    let names = ["rax", "1st", "a b", "a-b+c", "$x", "a#b", "a:b", "\u{e9}t\u{e9}", "a/*b", "L1", "f(x)"];
    let folder = Folder::new();
    for target in [LINUX, APPLE, WINDOWS] {
        let listings = objects(&folder, target, &module_of_names(&names)).into_iter().map(|object| {
            run(llvm_tool("llvm-nm").args(["--extern-only", "--just-symbol-name"]).arg(object))
                .replace("_GLOBAL_OFFSET_TABLE_\n", "")
        });
        let listings: Vec<String> = listings.collect();
        assert_eq!(listings[0].lines().count(), 3 * names.len());
        listings.iter().for_each(|listing| assert_eq!(*listing, listings[0], "{target}"));
    }
    for name in ["a\\0Anop", "a\\22", "a@PLT", "a;b", "a,b", "%rip", ".text"] {
        let (module, compiler) = (module_of_names(&[name]), Compiler::new(LINUX, None).unwrap());
        assert!(compiler.emit(module.clone(), Format::Assembly).unwrap_err().message().contains("cannot spell"));
        assert!(Elf::parse(&compiler.emit(module, Format::Object).unwrap()).is_ok());
    }
}

#[test]
fn c_and_cpp_call_through_the_header() {
    let text = r#"@limit = constant [2 x i8] c"\07\09"
        define { i64, i64 } @split(i128 %x) { %r = bitcast i128 %x to <2 x i64>
            %a = extractelement <2 x i64> %r, i32 0
            %b = extractelement <2 x i64> %r, i32 1
            %p = insertvalue { i64, i64 } poison, i64 %b, 0
            %q = insertvalue { i64, i64 } %p, i64 %a, 1
            ret { i64, i64 } %q }
        define win64cc signext i8 @pick(i1 zeroext %c, float %unused, ptr %p, i8 signext %x) { %y = load i8, ptr %p
            %r = select i1 %c, i8 %x, i8 %y
            ret i8 %r }
        define void @odd(i24 %x) { ret void }
        define void @class() { ret void }
        define void @"*/ not C"() { ret void }"#;
    let (folder, module) = (Folder::new(), flagmir::frontends::llvm::read(text, &[]).unwrap());
    let header = flagmir::header::write(&module, &*flagmir::find_target(LINUX, None).unwrap());
    assert_eq!(header.matches("is not declared").count(), 3, "{header}");
    folder.write("ours.h", header);
    let main = r#"#include "ours.h"
        #include "ours.h"
        #include <stdio.h>
        int main(void) {
            struct split_results r = split((__uint128_t)3 << 64 | 4);
            char c = 5;
            printf("%d %d %d %d %d", (int)r.first, (int)r.second, pick(true, 0, &c, -2), pick(false, 0, &c, 0), limit[1]);
        }"#;
    let object = folder.write("ours.o", emit(LINUX, &module, Format::Object));
    for name in ["main.c", "main.cpp"] {
        assert_eq!(output_of(&folder, &[&folder.write(name, main), &object], &[]), "3 4 -2 5 9");
    }
    let for_windows = flagmir::header::write(&module, &*flagmir::find_target(WINDOWS, None).unwrap());
    assert!(for_windows.contains("\"split\" is not declared"), "{for_windows}");
}
