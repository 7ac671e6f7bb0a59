use flagmir_mir::target::Timing;
use flagmir_mir::{Module, Op, Result, Type, ensure};
use flagmir_testkit::random::{Config, MockTarget, check_transformation};

use crate::{body, operations, parse, run, split_wide, with_words};

fn check_types(module: &Module) -> Result<()> {
    let traits = module.target.as_ref().unwrap().traits();
    let widest = traits.word_bits.max(traits.pointer_bits);
    for f in &module.functions {
        let params = f.layout.iter().flat_map(|&block| &f[block].params);
        for &value in f.all_insts().flat_map(|inst| f[inst].args.iter().chain(&f[inst].results)).chain(params) {
            let is_legal = |bits: u16| bits == 1 || [8, 16, 32, 64].contains(&bits) && bits <= widest;
            ensure!(f.ty(value).int_bits().is_none_or(is_legal), "{} is left", f.ty(value));
        }
        for inst in f.all_insts().filter(|&inst| matches!(f[inst].op, Op::PtrAdd | Op::IntToPtr | Op::MemSet)) {
            ensure!(f.ty(*f[inst].args.last().unwrap()) == traits.offset_type(), "an offset has another width");
        }
        let integers = f.signature.result_types().filter(|ty| !ty.is_float()).count();
        ensure!(integers <= traits.max_results, "too many results are left");
    }
    Ok(())
}

#[test]
fn random_programs_keep_their_behaviour() {
    for (word_bits, pointer_bits, cases) in [(64, 64, 600), (64, 32, 100), (32, 32, 100), (16, 16, 60), (8, 16, 30)] {
        for timing in [Timing::Constant, Timing::Variable] {
            check_transformation(&Config { pointer_bits, ..Config::default() }, cases, |module| {
                let target = with_words(word_bits, pointer_bits).with_traits(|traits| traits.default_timing = timing);
                run(module, target, [split_wide(), split_wide()])?;
                check_types(module)
            });
        }
    }
}

#[test]
fn constant_timing_adds_no_branch_or_division() {
    let config = Config { division: false, ..Config::default() };
    let steering = |module: &Module| {
        let ops = module.functions.iter().flat_map(|f| f.all_insts().map(|inst| f[inst].op));
        ops.filter(|op| matches!(op, Op::Branch | Op::Switch | Op::UDiv | Op::URem | Op::Call(_))).count()
    };
    check_transformation(&config, 100, |module| {
        let before = steering(module);
        run(module, MockTarget::default(), [split_wide()])?;
        ensure!(steering(module) == before, "control flow has changed");
        Ok(())
    });
}

fn split(text: &str) -> Module {
    let mut module = parse(text);
    run(&mut module, MockTarget::default(), [split_wide()]).unwrap();
    module
}

#[test]
fn a_multiply_accumulate_has_one_product() {
    let module = split(
        "public func @f(i64 %a, i64 %b, i64 %c) -> i128 {
        b0:
            %x = zext i64 %a to i128
            %y = zext i64 %b to i128
            %z = zext i64 %c to i128
            %p = mul i128 %x, %y
            %s = add i128 %p, %z
            return %s
        }",
    );
    let wanted = [
        "%3, %4 = umulw i64 %0, %1",
        "%5, %6 = addc i64 %3, %2, 0",
        "%7 = zext i1 %6 to i64",
        "%8 = add i64 %4, %7",
        "return %5, %8",
    ];
    assert_eq!(body(&module), wanted);
}

#[test]
fn known_words_cost_nothing() {
    let cases = [
        ("sext i64", "sext i64", "mul i128 %x, %y", "i128", "smulw"),
        ("sext i64", "zext i64", "mul i128 %x, %y", "i128", "ashr umulw mul add"),
        ("zext i64", "zext i64", "add i128 %x, %y", "i128", "addc zext"),
        ("zext i64", "zext i64", "sub i128 %x, %y", "i128", "subb zext sub"),
        ("zext i64", "zext i64", "shl i128 %x, 64", "i128", ""),
        ("zext i64", "zext i64", "icmp slt i128 %x, %y", "i1", "icmp"),
        ("sext i64", "sext i64", "icmp ult i128 %x, %y", "i1", "icmp"),
        ("zext i64", "zext i64", "udiv i128 %x, %y", "i128", "udiv"),
        ("sext i64", "sext i64", "sitof i128 %x to f64", "f64", "sitof"),
    ];
    for (first, second, operation, result, wanted) in cases {
        let module = split(&format!(
            "public func @f(i64 %a, i64 %b) -> {result} {{\nb0:\n%x = {first} %a to i128\n%y = {second} %b to i128
            %r = {operation}\nreturn %r\n}}"
        ));
        assert_eq!(operations(&module), wanted, "{first}, {second}, {operation}");
    }
}

#[test]
fn wide_sums_and_comparisons_are_chains() {
    let of = |operation: &str, result: &str| {
        operations(&split(&format!(
            "public func @f(i192 %x, i192 %y) -> {result} {{\nb0:\n%r = {operation} i192 %x, %y\nreturn %r\n}}"
        )))
    };
    assert_eq!(of("add", "i192"), "addc addc add zext add store store store");
    assert_eq!(of("icmp ult", "i1"), "subb subb subb");
    assert_eq!(of("icmp eq", "i1"), "xor xor or xor or icmp");
}

#[test]
fn a_carry_goes_round_its_loop_as_one_word() {
    for (shift, count, words) in [("lshr", 64, 1), ("ashr", 64, 1), ("lshr", 63, 2), ("shl", 64, 2)] {
        let module = split(&format!(
            "public func @f(i128 %a, i1 %again) -> i128 {{
            b0:
                jump b1(0)
            b1(i128 %carry):
                %sum = add i128 %a, %carry
                %next = {shift} i128 %sum, {count}
                branch %again, b1(%next), b2
            b2:
                return %sum
            }}"
        ));
        let f = &module.functions[0];
        assert_eq!(f[f.layout[1]].params.len(), words, "{shift} by {count}");
    }
}

#[test]
fn signatures_mark_words_and_hide_a_pointer_for_many_results() {
    let module = split(
        "import @printf
        public func @f(i7 signext %a, i128 %b) -> (i64, i64, i64) {
        b0:
            call @printf(i128 %b, ..., i7 signext %a)
            return 1, 2, 3
        }",
    );
    let text = module.to_string();
    assert!(text.contains("@f(ptr sret noalias %0, i8 signext %1, i64 wide 2 %2, i64 %3) {"), "{text}");
    assert!(text.contains("call @printf(i64 wide 2 %2, i64 %3, ..., i8 signext %6)"), "{text}");
    assert_eq!(operations(&module), "and shl ashr call store store store");
}

#[test]
fn a_module_gets_one_routine_for_all_its_divisions() {
    let function = |name| {
        format!(
            "public func @{name}(i128 %a, i128 %b) -> i128 {{\nb0:\n%q = sdiv i128 %a, %b\n%r = urem i128 %q, %b\nreturn %r\n}}\n"
        )
    };
    let module = split(&(function("f") + &function("g")));
    assert_eq!(module.functions.len(), 3);
    assert_eq!(module.functions[2].signature.param_types().filter(|&ty| ty == Type::I64).count(), 4);
}

#[test]
fn legal_code_is_left_alone() {
    let text = "public func @f(i64 %a) -> i64 {\nb0:\n%unused = add i64 %a, 0\nreturn %a\n}";
    assert_eq!(body(&split(text)), body(&parse(text)));
}

#[test]
fn an_offset_near_its_limit_does_not_wrap() {
    let module = split("public func @f(ptr %p) -> i128 {\nb0:\n%x = load i128 [%p + 2147483644]\nreturn %x\n}");
    assert_eq!(body(&module)[..3], ["%1 = ptradd %0, i64 0x7ffffffc", "%2 = load i64 [%1]", "%3 = load i64 [%1 + 8]"]);
}

#[test]
fn a_small_value_is_not_taken_for_a_wide_case() {
    let module = split(
        "public func @f(i128 %x) -> i8 {
        b0:
            switch i128 %x, b1(0), 1: b1(1), -1: b1(2), 0x10000000000000003: b1(3)
        b1(i8 %r):
            return %r
        }",
    );
    let mut interpreter = flagmir_mir::interp::Interpreter::new(&module).unwrap();
    let mut of = |low: u64, high: u64| interpreter.call("f", &[low.into(), high.into()]).unwrap()[0].low();
    assert_eq!([0, 1, 2, 3, 4, 5].map(|low| of(low, 0)), [0, 1, 0, 0, 0, 0]);
    assert_eq!([of(!0, !0), of(3, 1), of(1, 1)], [2, 3, 0]);
}

#[test]
fn a_lane_wider_than_a_word_is_an_error() {
    let mut module =
        parse("public func @f(ptr %p, i32 %x) {\n%v = splat i32 %x to v4i32\nstore v4i32 %v, [%p]\nreturn\n}");
    assert_eq!(run(&mut module, with_words(16, 16), [split_wide()]).unwrap_err().place().line, 2);
}
