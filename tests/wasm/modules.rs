//! What a host sees of a module.

use std::process::Command;

use flagmir::{Compiler, Format};

use crate::{TARGETS, compiler, load, unoptimised, wat};

fn lines_with(wat: &str, word: &str) -> Vec<String> {
    let names = |line: &str| line.split('"').skip(1).step_by(2).collect::<Vec<_>>().join(".");
    wat.lines().filter(|line| line.trim_start().starts_with(word)).map(names).collect()
}

#[test]
fn public_symbols_and_the_memory_are_exported() {
    let text = r#"public const @"a name" align 1 = ("hi")
        public const @table align 8 = (@"a name" + 1)
        private func @inner() noinline {
            return
        }
        public func @outer() {
            call @inner()
            return
        }"#;
    for (target, memory) in TARGETS.into_iter().zip(["(memory (;0;) i64 2)", "(memory (;0;) 2)"]) {
        let wat = wat(&compiler(target), text).unwrap();
        assert_eq!(lines_with(&wat, "(export"), ["memory", "__heap_base", "a name", "table", "outer"]);
        assert!(wat.contains(memory), "{wat}");
        let instance = load(&compiler(target), text);
        let pointer = u32::from_le_bytes(instance.read(instance.address("table"), 4).try_into().unwrap());
        assert_eq!(instance.read(pointer.into(), 1), b"i");
    }
}

#[test]
fn libm_is_imported_but_for_what_is_one_instruction() {
    let text = "import @exp\nimport @powf\nimport @floor\nimport @report\nimport @unused
        public func @f(f64 %x, i1 %reports) -> (f64, f32) {
        b0:
            %e = call @exp(f64 %x) -> f64
            %whole = call @floor(f64 %e) -> f64
            %y = fconvert f64 %x to f32
            %p = call @powf(f32 %y, f32 %y) -> f32
            branch %reports, b1, b2
        b1:
            call @report()
            jump b2
        b2:
            return %whole, %p
        }";
    assert_eq!(lines_with(&wat(&compiler("wasm"), text).unwrap(), "(import"), ["libm.exp", "libm.powf", "env.report"]);
    let results = load(&compiler("wasm"), text).call("f", &[3f64.to_bits(), 0]).unwrap();
    assert_eq!(results, [20f64.to_bits(), 27f32.to_bits().into()]);
}

#[test]
fn narrow_integers_are_cut_on_the_way_in_and_extended_on_the_way_out() {
    let text = "public func @f(i8 %a, i1 %b) -> (i8 signext, i8, i32, i32) {
            %x = zext i8 %a to i32
            %y = zext i1 %b to i32
            return %a, %a, %x, %y
        }";
    assert_eq!(load(&compiler("wasm32"), text).call("f", &[0x1280, 6]).unwrap(), [0xffff_ff80, 0x80, 0x80, 0]);
}

#[test]
fn a_pointer_may_wrap_on_its_way_to_an_object() {
    let text = "public func @f(ptr %p, i32 %back) -> i8 {
            %far = ptradd %p, i32 %back
            %x = load i8 [%far + 100000000]
            return %x
        }";
    for target in TARGETS {
        let mut instance = load(&compiler(target), text);
        let address = instance.allocate(&[42]);
        assert_eq!(instance.call("f", &[address, -100_000_000i64 as u64]).unwrap(), [42]);
    }
}

#[test]
fn frames_are_aligned_and_running_out_of_stack_traps() {
    let text = r#"public data @kept align 1 = ("kept")
        public func @deep(i32 %n) -> i32 noinline {
            $0 = slot 4000 align 256
        b0:
            volatile store i32 %n, [$0]
            %address = ptrtoint ptr $0 to i32
            %low = and i32 %address, 255
            %is_last = icmp eq i32 %n, 0
            branch %is_last, b2(%low), b1
        b1:
            %m = sub i32 %n, 1
            %below = call @deep(i32 %m) -> i32
            %own = volatile load i32 [$0]
            %both = add i32 %below, %own
            %all = add i32 %both, %low
            jump b2(%all)
        b2(i32 %r):
            return %r
        }"#;
    for target in TARGETS {
        let instance = load(&unoptimised(target), text);
        let top = instance.address("__stack_pointer");
        assert_eq!(instance.call("deep", &[100]).unwrap(), [5050]);
        assert_eq!(instance.address("__stack_pointer"), top);
        assert!(instance.call("deep", &[1000]).unwrap_err().message().contains("out of bounds"));
        assert_eq!(instance.read(instance.address("kept"), 4), b"kept");
    }
}

#[test]
fn wide_arithmetic_is_used_only_when_asked_for() {
    let text = "public func @f(i128 %a, i128 %b) -> i128 {\n%p = mul i128 %a, %b\n%s = add i128 %p, %a\nreturn %s\n}";
    for (cpu, is_used) in [("baseline", false), ("wide-arithmetic", true)] {
        let wat = wat(&Compiler::new("wasm", Some(cpu)).unwrap(), text).unwrap();
        assert_eq!([wat.contains("i64.mul_wide_u"), wat.contains("i64.add128")], [is_used; 2]);
    }
}

#[test]
fn what_a_module_cannot_hold_is_an_error_with_its_place() {
    let many = (0..1001).map(|n| format!("i32 %p{n}")).collect::<Vec<_>>().join(", ");
    let cases = [
        ("import @errno\npublic func @f() -> i32 {\n%x = load i32 [@errno]\nreturn %x\n}", 3, "imports no data"),
        ("\npublic func @memory() {\nreturn\n}", 2, "cannot be exported"),
        ("public func @f() convention win64 {\nreturn\n}", 1, "no calling convention"),
        (&format!("public func @f({many}) {{\nreturn\n}}"), 1, "at most 1000 parameters"),
    ];
    for (text, line, message) in cases {
        let error = wat(&compiler("wasm"), text).unwrap_err();
        assert!(error.place().line == line && error.message().contains(message), "{error}");
    }
    let unsplit = flagmir::parse("public func @f(ptr %p) {\nstore i128 1, [%p]\nreturn\n}").unwrap();
    assert_eq!(compiler("wasm").target().emit(&unsplit, Format::Object).unwrap_err().place().line, 2);
    assert!(compiler("wasm").emit(unsplit, Format::Com).is_err());
    assert!(Compiler::new("wasm", Some("adx")).is_err() && Compiler::new("wasm32-wasi", None).is_err());
}

#[test]
fn the_text_assembles_with_other_tools() {
    let (folder, config) = (tempfile::TempDir::new().unwrap(), flagmir_testkit::random::Config::default());
    for seed in 0..5 {
        let module = flagmir_testkit::random::generate(seed, &config).module;
        std::fs::write(folder.path().join("f.wat"), compiler("wasm").emit(module, Format::Assembly).unwrap()).unwrap();
        let mut assembler = Command::new("wat2wasm");
        assembler.args(["--enable-memory64", "f.wat"]).current_dir(folder.path());
        assert!(assembler.status().expect("wabt is installed").success(), "seed {seed}");
    }
}
