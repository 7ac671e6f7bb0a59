use flagmir_mir::{FloatCond, IntCond, Module, Op, Result, Type, ensure};
use flagmir_testkit::random::{Config, MockTarget, check_transformation};

use crate::{expand, operations, parse, run, split_wide, with_words};

type Supports = fn(Op, Type) -> bool;

fn moves_data(op: Op) -> bool {
    use Op::*;
    matches!(op, ZExt | Trunc | Load | Store | Bitcast | PtrToInt | IntToPtr | Opaque | FConvert)
}

/// Much like x86-64.
pub fn ample(op: Op, ty: Type) -> bool {
    use Op::*;
    match op {
        MemCopy | MemMove | MemSet | UIToF | FToUI | Clz | Ctz | Popcnt | FCmp(FloatCond::One | FloatCond::Ueq) => {
            false
        }
        Select => !ty.is_float(),
        _ if ty == Type::I1 => moves_data(op) || matches!(op, And | Or | Xor | SExt),
        UDiv | SDiv | URem | SRem | Bswap | UMulW | SMulW | SIToF | FToSI => ty != Type::I8 && ty != Type::I16,
        _ => true,
    }
}

/// Arithmetic only on 64 bits, with rotations one way and counts of leading zeros.
pub fn only_words(op: Op, ty: Type) -> bool {
    use Op::*;
    match op {
        Load | Store => ty != Type::I1,
        RotL | Ctz | Popcnt | AddC | SubB | SMulW | URem | SRem | Mul => false,
        _ => moves_data(op) || matches!(ty, Type::I64 | Type::F32 | Type::F64 | Type::Ptr),
    }
}

/// As little as anything can be expanded into.
pub fn meagre(op: Op, ty: Type) -> bool {
    use Op::*;
    match op {
        Load | Store => ty.is_int() && ty != Type::I1 || ty == Type::F64,
        And | Or | Xor | FAdd | FSub | FMul | FDiv | FSqrt | FCmp(FloatCond::Olt | FloatCond::Ole) => true,
        Add | Sub | Mul | UDiv | Shl | LShr | AShr | SIToF | FToSI | ICmp(IntCond::Eq | IntCond::Ult) => {
            ty.is_int() && ty != Type::I1
        }
        _ => moves_data(op),
    }
}

fn check_supported(module: &Module, supports: Supports) -> Result<()> {
    for f in &module.functions {
        for data in f.all_insts().map(|inst| &f[inst]) {
            let subject = match data.op {
                Op::Call(_) | Op::Barrier | Op::Jump | Op::Branch | Op::Return | Op::Trap => continue,
                Op::Select | Op::Load | Op::FToSI | Op::FToUI => data.results[0],
                _ => data.args[0],
            };
            ensure!(supports(data.op, f.ty(subject)), "`{}` is left on {}", data.op.name(), f.ty(subject));
            let is_table = || data.args[1..].iter().zip(0..).all(|(&case, index)| f.unsigned(case) == Some(index));
            ensure!(data.op != Op::Switch || is_table(), "a switch is no table");
        }
    }
    Ok(())
}

#[test]
fn random_programs_keep_their_behaviour() {
    for supports in [ample, only_words, meagre] {
        check_transformation(&Config::default(), 300, |module| {
            run(module, MockTarget::default().supporting(supports), [split_wide(), expand(), expand()])?;
            check_supported(module, supports)
        });
    }
}

#[test]
fn random_programs_keep_their_behaviour_with_small_words() {
    for word_bits in [8, 16] {
        check_transformation(&Config::small_machine(), 150, |module| {
            run(module, with_words(word_bits, 16).supporting(meagre), [split_wide(), expand()])?;
            check_supported(module, meagre)
        });
    }
}

fn expanded(text: &str, supports: Supports) -> Result<Module> {
    let mut module = parse(text);
    run(&mut module, MockTarget::default().supporting(supports), [expand()])?;
    Ok(module)
}

#[test]
fn supported_operations_stay() {
    let text = "public func @f(ptr %p, i8 %a) -> i8 {\nb0:\nmemset %p, %a, i64 4\n%q = udiv i8 %a, 3\nreturn %q\n}";
    assert_eq!(operations(&expanded(text, |_, _| true).unwrap()), "memset udiv");
    assert_eq!(operations(&expanded(text, ample).unwrap()), "zext mul store zext udiv trunc");
}

#[test]
fn only_small_plain_copies_are_inline() {
    let of = |copy: &str| {
        let text = format!("public func @f(ptr %p, ptr %q, i64 %n) {{\nb0:\n{copy}\nreturn\n}}");
        operations(&expanded(&text, ample).unwrap())
    };
    assert_eq!(of("memmove %p, %q, i64 13"), "load load store store");
    assert_eq!(of("memcpy %p, %q, i64 0"), "");
    for copy in ["memcpy %p, %q, i64 65", "memcpy %p, %q, i64 %n", "volatile memcpy %p, %q, i64 8"] {
        assert_eq!(of(copy), "call");
    }
}

#[test]
fn dense_cases_are_a_table_and_sparse_ones_a_shallow_tree() {
    let of = |step: i64, supports: Supports| {
        let cases: String = (0..1000).map(|case| format!(", {}: b1({case})", (case - 500) * step)).collect();
        let text =
            format!("public func @f(i32 %x) -> i32 {{\nb0:\nswitch i32 %x, b1(-1){cases}\nb1(i32 %r):\nreturn %r\n}}");
        let module = expanded(&text, supports).unwrap();
        let mut interpreter = flagmir_mir::interp::Interpreter::new(&module).unwrap();
        for case in 0..1000 {
            interpreter.fuel = 50;
            let result = interpreter.call("f", &[(((case - 500) * step) as u64).into()]).unwrap();
            assert_eq!(result[0].low(), case as u128);
        }
        let f = &module.functions[0];
        f.all_insts().filter(|&inst| f[inst].op == Op::Switch).count()
    };
    assert_eq!([of(2, ample), of(100, ample), of(1, meagre)], [1, 0, 0]);
}

#[test]
fn what_has_no_expansion_is_an_error_with_its_place() {
    let text = "public func @f(i64 %a) -> i64 {\nb0:\n    %r = srem i64 %a, %a\n    return %r\n}";
    let error = expanded(text, |op, _| !matches!(op, Op::UDiv | Op::SDiv | Op::SRem)).unwrap_err();
    assert_eq!(error.to_string(), "3:5: in function `f`: the target `mock` cannot do `srem` on i64");
    // Expansions that lead back to each other end too.
    assert!(expanded(text, |_, _| false).is_err());
}

#[test]
fn a_private_function_is_not_taken_for_the_c_library() {
    let text = "private func @memset(ptr %p, i64 %n) {\nb0:\nmemset %p, 0, i64 %n\nreturn\n}";
    assert!(expanded(text, ample).unwrap_err().message().contains("its own `@memset`"));
}
