//! What the scheduler moves, and what it must not.

use flagmir::{Compiler, Phase};
use flagmir_testkit::random::Dice;

use crate::emulator::Emulator;
use crate::{LINUX, assembly, compiler};

fn count(assembly: &str, mnemonic: &str) -> usize {
    assembly.lines().filter(|line| line.split_whitespace().next() == Some(mnemonic)).count()
}

fn unscheduled(mut compiler: Compiler) -> Compiler {
    compiler.pipeline.disable("schedule").unwrap();
    compiler
}

/// `a + b - c` a word at a time. `%r` is the buffer itself, or a pointer into it that nothing can be proved about.
fn two_chains(words: usize, result: &str) -> String {
    let step = |n: usize| {
        let (at, next) = (8 * n, n + 1);
        format!(
            "%a{n} = load i64 [%p + {}]\n %b{n} = load i64 [%p + {}]\n %x{n} = load i64 [%p + {}]
             %t{n}, %c{next} = addc i64 %a{n}, %b{n}, %c{n}\n %s{n}, %d{next} = subb i64 %t{n}, %x{n}, %d{n}
             store i64 %s{n}, [{result} + {}]\n",
            at + 8,
            at + 128,
            at + 256,
            at + 384,
        )
    };
    format!(
        "func @main(ptr %p) {{\n %far = ptradd %p, i64 -368\n %r = opaque ptr %far\n %c0 = load i1 [%p]\n %d0 = load i1 [%p + 1]\n {} return\n}}",
        (0..words).map(step).collect::<String>()
    )
}

#[test]
fn two_chains_take_turns_where_stores_are_proved_apart_from_loads() {
    let text = two_chains(4, "%p");
    let (scheduled, plain) = (assembly(&compiler(LINUX), &text), assembly(&unscheduled(compiler(LINUX)), &text));
    assert_eq!(["cset", "ldp", "stp"].map(|mnemonic| count(&scheduled, mnemonic)), [0, 6, 2], "{scheduled}");
    assert_eq!(count(&plain, "cset"), 6);
    Emulator::new().check(&compiler(LINUX), &flagmir::parse(&text).unwrap(), &Dice(1).bytes(1024));
}

#[test]
fn no_load_passes_a_store_that_may_reach_it() {
    // Each store here does change the next word of `a`.
    let text = two_chains(4, "%r");
    assert_eq!(count(&assembly(&compiler(LINUX), &text), "cset"), 6);
    Emulator::new().check(&compiler(LINUX), &flagmir::parse(&text).unwrap(), &Dice(2).bytes(1024));
}

#[test]
fn long_chains_take_shorter_turns_and_spill_nothing() {
    let text = two_chains(15, "%p");
    let mut compiler = compiler(LINUX);
    compiler.settings.reserved_registers = (19..29).map(|number| format!("x{number}")).collect();
    let scheduled = assembly(&compiler, &text);
    assert!(!scheduled.contains("sp") && count(&scheduled, "cset") <= 6, "{scheduled}");
    Emulator::new().check(&compiler, &flagmir::parse(&text).unwrap(), &Dice(3).bytes(1024));
}

#[test]
fn accesses_pair_unless_something_stands_between() {
    let pairs = |volatile: &str, between: &str| {
        let text = format!(
            "import @g\nfunc @f(ptr %p, ptr %q, i64 %m) -> i64 {{\n %a = {volatile} load i64 [%p + 8]\n %x = mul i64 %a, %m\n {between}
             %b = {volatile} load i64 [%p]\n %y = xor i64 %x, %b\n return %y\n}}"
        );
        let assembly = assembly(&compiler(LINUX), &text);
        assembly.lines().filter(|line| line.contains("ldp") && !line.contains("sp")).count()
    };
    assert_eq!([pairs("", ""), pairs("", "store i64 %x, [%p + 16]")], [1; 2]);
    let obstacles = ["store i64 %x, [%q]", "store i16 0, [%p + 7]", "barrier", "call @g()"];
    assert_eq!(obstacles.map(|between| pairs("", between)), [0; 4]);
    assert_eq!(pairs("volatile", ""), 0);
}

#[test]
fn a_load_that_replaces_its_base_pairs_with_nothing_after_it() {
    let paired = |first: &str| {
        let body = format!("{first} = ldr64.m [x0]\n x2 = ldr64.m [x0 + 8]\n ret");
        let text = format!("phase physical\ntarget \"{LINUX}\" cpu baseline\nfunc @f() {{\n {body}\n}}");
        count(&assembly(&compiler(LINUX), &text), "ldp")
    };
    assert_eq!(["x1", "x0", "x2"].map(paired), [1, 0, 0]);
}

/// On x86-64, `and` overwrites the carry.
#[test]
fn other_flag_writers_move_out_of_a_chain() {
    let step = |n: usize| format!("%m{n} = and i64 %b{n}, %mask\n %s{n}, %c{} = addc i64 %a{n}, %m{n}, %c{n}\n", n + 1);
    let text = format!(
        "func @f(i64 %a0, i64 %a1, i64 %a2, i64 %b0, i64 %b1, i64 %b2, i64 %mask, i1 %c0) -> (i64, i64) {{
         {}%low = mul i64 %s0, %s1\n return %low, %s2\n}}",
        (0..3).map(step).collect::<String>()
    );
    let compiler = Compiler::new("x86_64-linux", None).unwrap();
    assert_eq!(
        [compiler.clone(), unscheduled(compiler)].map(|compiler| count(&assembly(&compiler, &text), "setb")),
        [0, 2]
    );
}

#[test]
fn a_block_with_nothing_to_gain_keeps_its_order() {
    for (target, cpu, kernel) in [("x86_64", "adx", "addmul_1"), ("x86_64", "baseline", "add_n")] {
        let kernel = flagmir_testkit::limbs::Kernel::spelled_by(kernel).unwrap();
        let mut compiler = Compiler::new(target, Some(cpu)).unwrap();
        compiler.pipeline.stop_in(Phase::Machine);
        let [with, without] = [compiler.clone(), unscheduled(compiler)].map(|compiler| {
            let mut module = flagmir::parse(&kernel.text()).unwrap();
            compiler.run(&mut module).unwrap();
            module.to_string()
        });
        assert_eq!(with, without);
    }
}
