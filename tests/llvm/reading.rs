//! What the reader makes of a module's frame, and what it refuses.

use flagmir::frontends::llvm;
use flagmir::mir::interp::Interpreter;
use flagmir::mir::{Extension, Inline, Item, Linkage, Module, Op, Role, Type};

use crate::tools::{clang, program, run};

fn read(text: &str) -> Module {
    llvm::read(text, &[]).unwrap()
}

fn linkage(module: &Module, name: &str) -> Option<Linkage> {
    module.symbols.find(name).map(|symbol| module.symbols[symbol].linkage)
}

fn result_of(module: &Module, name: &str) -> u128 {
    Interpreter::new(module).unwrap().call(name, &[]).unwrap()[0].low()
}

#[test]
fn refusals_name_the_thing_and_its_place() {
    let in_body = [
        ("%x = atomicrmw add ptr %p, i32 1 seq_cst", 8, "`atomicrmw`"),
        ("%x = cmpxchg ptr %p, i32 1, i32 2 seq_cst seq_cst", 8, "`cmpxchg`"),
        ("%x = load atomic i32, ptr %p acquire, align 4", 13, "`acquire`"),
        ("fence seq_cst", 3, "`fence`"),
        ("%x = va_arg ptr %p, i32", 8, "`va_arg`"),
        ("indirectbr ptr %p, []", 3, "`indirectbr`"),
        ("musttail call void @f(ptr %p, i64 %n)", 3, "`musttail`"),
        ("%x = load x86_fp80, ptr %p", 13, "`x86_fp80`"),
        ("%x = load { i8, half }, ptr %p", 13, "`half`"),
        ("%x = load i9000, ptr %p", 13, "`i9000`"),
        ("%x = load <vscale x 2 x i64>, ptr %p", 14, "`vscale`"),
        ("%x = load i8, ptr addrspace(256) null", 21, "`addrspace(256)`"),
        ("%x = load i8, i8* %p", 19, "typed pointer"),
        ("%x = alloca i8, i64 %n", 15, "`alloca`"),
        ("call void asm \"nop\", \"\"()", 13, "`asm`"),
        ("call void asm \"/* */ nop\", \"\"()", 13, "`asm`"),
        ("%x = call i64 @llvm.readcyclecounter()", 17, "`llvm.readcyclecounter`"),
        ("%x = call i64 @llvm.ctpop.i64(i64 %n, i64 %n)", 17, "`llvm.ctpop.i64`"),
        ("call void %p(<4 x i32> zeroinitializer)", 3, "vector parameter"),
        ("call swiftcc void %p()", 8, "`swiftcc`"),
        ("call void %p(i64 inreg %n)", 20, "`inreg`"),
        ("call void %p() returns_twice", 18, "`returns_twice`"),
        ("store ptr blockaddress(@f, %x), ptr %p", 13, "`blockaddress`"),
        (
            "invoke void %p() to label %on unwind label %pad\npad: %x = landingpad i8 cleanup\nresume i8 %x\non:",
            3,
            "`invoke`",
        ),
        ("%x = add i32 %n, 1", 16, "`%n` has another type"),
        ("%x = add i64 %y, 1", 16, "`%y` is not defined"),
        ("%x = add i64 %x, 1", 3, "not defined on every path"),
        ("%n = add i64 1, 1", 3, "defined twice"),
        ("call void @missing()", 13, "`@missing` is not declared"),
    ];
    let in_module = [
        ("@g = thread_local global i32 0", 1, "`thread_local`"),
        ("@g = global i32 0, section \".init_array\"", 28, "`section \".init_array\"`"),
        ("@llvm.global_ctors = appending global [0 x ptr] []", 1, "llvm.global_ctors"),
        ("@g = global i8 ptrtoint (ptr @g to i8)", 16, "neither a number nor an address"),
        ("@g = global [2 x i8] c\"abc\"", 22, "[3 x i8]"),
        ("@g = global [4000000000 x i64] zeroinitializer", 6, "more than"),
        ("@g = alias i8, ptr @g", 1, "`alias`"),
        ("@g = ifunc void (), ptr null", 6, "`ifunc`"),
        ("module asm \"nop\"", 1, "`module asm`"),
        ("target datalayout = \"E\"", 21, "big-endian"),
        ("define void @g(i32 %x, ...) { ret void }", 24, "variadic"),
        ("define void @g(<4 x i32> %x) { ret void }", 1, "vector parameter"),
        ("define void @g() naked { ret void }", 18, "`naked`"),
        ("int main() {}", 1, "`int`"),
    ];
    let in_body = in_body.map(|(line, column, name)| {
        (format!("define void @f(ptr %p, i64 %n) {{\n  {line}\n  ret void\n}}"), column, name)
    });
    for (text, column, name) in
        in_body.into_iter().chain(in_module.map(|(line, column, name)| (format!("\n{line}"), column, name)))
    {
        let error = llvm::read(&text, &[]).expect_err(&text);
        assert!(error.message().contains(name), "{text}\n{error}");
        assert_eq!((error.place().line, error.place().column), (2, column), "{text}\n{error}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep =
        |open: &str, middle: &str, close: &str| format!("{}{middle}{}", open.repeat(50_000), close.repeat(50_000));
    let texts = [
        format!("@g = global {} zeroinitializer", deep("{", "i8", "}")),
        format!("@g = global i8 {}", deep("add (i8 1, i8 ", "1", ")")),
        "%t = type { %t }\n@g = global %t zeroinitializer".to_owned(),
    ];
    for text in texts {
        assert!(llvm::read(&text, &[]).unwrap_err().message().contains("nested"));
    }
}

#[test]
fn damaged_text_never_panics() {
    let text =
        run(clang().args(["-S", "-emit-llvm", "-o-", "-O2", "-fPIC", "-march=x86-64-v4"]).arg(program("features.c")));
    let words: Vec<&str> = text.split_inclusive([' ', '(', ',', '\n']).collect();
    let mut refused = 0;
    for seed in flagmir_testkit::random::seeds(1500) {
        let pick = |salt: u64| ((seed * 3 + salt).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33) as usize % words.len();
        let mut damaged = words.clone();
        match seed % 8 {
            0 => damaged.truncate(pick(0)),
            1 => damaged[pick(0)] = ["", "\u{e9}", "\"", "99999999999999999999 ", "void ", "{} "][pick(1) % 6],
            _ => damaged[pick(0)] = words[pick(1)],
        }
        refused += usize::from(llvm::read(&damaged.concat(), &[]).is_err());
    }
    assert!(refused > 0);
}

#[test]
fn line_ends_tabs_and_a_byte_order_mark_change_nothing() {
    let text = run(clang().args(["-S", "-emit-llvm", "-o-", "-O1", "-g"]).arg(program("features.c")));
    let odd = format!("\u{feff}{}", text.trim_end().replace("\n  ", "\n\t").replace('\n', "\r\n"));
    assert_eq!(read(&odd).to_string(), read(&text).to_string());
    assert_eq!(read(&text.replace('\n', "\r")).to_string(), read(&text).to_string());
}

#[test]
fn only_takes_what_is_needed_and_parses_nothing_else() {
    let text = "module asm \"nop\"
        @used = internal constant i32 7
        @other = thread_local global i32 0
        define internal i32 @helper() { %x = load i32, ptr @used
            ret i32 %x }
        define internal i32 @wanted() { %x = call i32 @helper()
            ret i32 %x }
        define void @rest() { this is no instruction }";
    let module = llvm::read(text, &["wanted".to_owned()]).unwrap();
    assert_eq!(result_of(&module, "wanted"), 7);
    let linkages = ["wanted", "helper", "other", "rest"].map(|name| linkage(&module, name));
    assert_eq!(linkages, [Some(Linkage::Public), Some(Linkage::Private), None, None]);
    assert!(llvm::read(text, &["absent".to_owned()]).unwrap_err().message().contains("`absent`"));
}

#[test]
fn linkage_and_attributes_carry_over() {
    let module = read(
        r#"@a = hidden global i8 0
        @b = common global i8 0
        @unused = private constant i8 0
        @"odd \22name\22" = weak_odr constant ptr getelementptr (i8, ptr @c, i64 -3)
        @c = external global i8
        @second = alias void (), ptr @plain
        define available_externally void @elsewhere() { unreachable }
        define void @"\01plain"() noinline { call void @elsewhere()
            ret void }
        @plain = internal alias void (), ptr @"\01plain"
        define win64cc noalias ptr @f(ptr noalias sret(i8) %r, ptr byval([3 x i32]) align 16 %s, i8 signext %t) #0 {
            call void (i8, ...) %s(i8 zeroext %t, { i64, double } zeroinitializer)
            ret ptr %r }
        attributes #0 = { noinline optnone "a"="}" }"#,
    );
    let linkages = ["a", "b", "unused", "c", "elsewhere", "plain", "second"].map(|name| linkage(&module, name));
    use Linkage::*;
    assert_eq!(linkages, [Some(Hidden), Some(Weak), None, Some(Import), Some(Import), Some(Public), Some(Public)]);
    let data = module.symbols[module.symbols.find("odd \"name\"").unwrap()].data.as_ref().unwrap();
    assert_eq!((&data.items[..], data.writable), (&[Item::Address(module.symbols.find("c").unwrap(), -3)][..], false));

    let f = module.function("f").unwrap();
    let (params, call) = (&f.signature.params, f.signatures.values().next().unwrap());
    assert_eq!((params[0].role, params[0].noalias, f.signature.results[0].noalias), (Role::StructReturn, true, false));
    assert_eq!((params[1].role, params[2].extension), (Role::ByVal { size: 12, align: 16 }, Extension::Sign));
    assert_eq!((f.signature.convention.as_deref(), f.inline), (Some("win64"), Inline::Auto));
    assert_eq!(module.function("plain").unwrap().inline, Inline::Never);
    assert_eq!((call.fixed_params, call.params[0].extension), (Some(1), Extension::Zero));
    assert!(call.param_types().eq([Type::I8, Type::I64, Type::F64]));
}

#[test]
fn the_data_layout_places_fields() {
    let size_under = |layout: &str| {
        let module = read(&format!(
            "target datalayout = \"{layout}\"
            %t = type {{ i8, ptr, i8, i64, i8, i128, double }}
            define i16 @size() {{ ret i16 ptrtoint (ptr getelementptr (%t, ptr null, i32 1) to i16) }}"
        ));
        (module.pointer_bits.unwrap(), result_of(&module, "size"))
    };
    assert_eq!(size_under("e-m:e-p270:32:32-i64:64-i128:128-f80:128-n8:16:32:64-S128"), (64, 80));
    assert_eq!(size_under("e-m:w-i64:64-f80:128"), (64, 64));
    assert_eq!(size_under("e-m:e-p:32:32-p10:8:8-i64:64-n32:64-S128-ni:1:10:20"), (32, 56));
    assert_eq!(size_under("e-P1-p:16:8-i8:8-i16:8-i32:8-i64:8-f32:8-f64:8-n8-a:8"), (16, 37));
}

#[test]
fn constant_expressions_in_phis_and_traps_within_blocks() {
    let module = read(
        "@t = constant [3 x i8] [i8 5, i8 6, i8 add (i8 3, i8 zext (i1 icmp ult (i8 1, i8 2) to i8))]
        define i8 @f() {
            switch i8 2, label %3 [ i8 1, label %1 i8 2, label %2 i8 3, label %2 ]
        1:  call void @llvm.trap()
            br label %2
        2:  %p = phi ptr [ getelementptr (i8, ptr @t, i64 2), %0 ], [ @t, %1 ], [ getelementptr (i8, ptr @t, i64 2), %0 ]
            %x = load i8, ptr %p
            ret i8 %x
        3:  unreachable
        }",
    );
    assert_eq!(result_of(&module, "f"), 4);
}

#[test]
fn the_comments_and_floats_of_llvm_23_are_read() {
    let floats = [
        ("+inf", 0x7f80_0000),
        ("-qnan", 0xffc0_0000),
        ("+snan(0x3)", 0x7f80_0003),
        ("+nan(0x5)", 0x7fc0_0005),
        ("f0x3F800001", 0x3f80_0001),
        ("1.000000e-01", 0x3dcc_cccd),
    ];
    for (float, bits) in floats {
        let text = format!("define i32 @f() {{ %x = bitcast /* (nan }}\n */ float {float} to i32\n ret i32 %x }}");
        assert_eq!(result_of(&read(&text), "f"), bits, "{float}");
    }
}

#[test]
fn empty_assembly_stays_a_barrier() {
    let module = read(
        r#"define i64 @f(i64 %x, ptr %p) {
            %y = call i64 asm "", "=r,0,~{flags}"(i64 %x)
            call void asm sideeffect "/* ${0:q} */", "r,~{memory}"(ptr %p)
            ret i64 %y }"#,
    );
    let f = module.function("f").unwrap();
    let ops: Vec<_> = f.all_insts().map(|inst| (f[inst].op, f[inst].volatile)).collect();
    assert_eq!(ops, [(Op::Opaque, false), (Op::Store, true), (Op::Barrier, false), (Op::Return, false)]);
}

/// Quadratic time on any of these shapes would take minutes.
#[test]
fn large_functions_are_read() {
    const COUNT: usize = 50_000;
    let each = |line: &dyn Fn(usize) -> String| (1..=COUNT).map(line).collect::<String>();
    let (cases, entries) = (each(&|n| format!("i32 {n}, label %b{n}\n")), each(&|n| format!(", [ %v{n}, %b{n} ]")));
    let blocks = each(&|n| format!("b{n}:\n%v{n} = add i32 %x, {n}\nbr label %join\n"));
    let module = read(&format!(
        "define i32 @f() {{\nstart:\n%x = add i32 777, 0\nswitch i32 %x, label %join [\n{cases}]\n\
         join:\n%r = phi i32 [ 0, %start ]{entries}\nret i32 %r\n{blocks}}}"
    ));
    assert_eq!(result_of(&module, "f"), 2 * 777);
}
