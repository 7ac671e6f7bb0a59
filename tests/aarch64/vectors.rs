//! Each vector operation, against the interpreter.

use flagmir::{Op, Phase};
use flagmir_testkit::random::{Dice, seeds};
use flagmir_testkit::vectors;

use crate::emulator::Emulator;
use crate::{LINUX, compiler};

#[test]
fn every_operation_agrees_with_the_interpreter_or_is_refused() {
    let (emulator, compiler, mut count) = (&mut Emulator::new(), compiler(LINUX), 0);
    let target = &**compiler.target();
    for (number, operation) in (0..).zip(vectors::operations()) {
        let cases = if operation.op == Op::Shuffle { 60 } else { 4 };
        for program in seeds(cases).filter_map(|seed| vectors::program(target, operation, seed * 4096 + number)) {
            if !target.supports_vector(operation)
                && let Err(error) = compiler.run(&mut program.module.clone())
            {
                assert!(error.message().contains("cannot do"), "{error}");
                break;
            }
            emulator.check(&compiler, &program.module, &program.input);
            count += 1;
        }
    }
    assert!(count > 1000, "only {count} programs ran");
}

#[test]
fn text_round_trips_in_every_phase() {
    let target = compiler(LINUX).target().clone();
    for (seed, operation) in
        (0..).zip(vectors::operations()).filter(|&(_, operation)| target.supports_vector(operation))
    {
        let (mut module, mut compiler) = (vectors::program(&*target, operation, seed).unwrap().module, compiler(LINUX));
        compiler.pipeline.stop_in([Phase::Machine, Phase::Physical][seed as usize % 2]);
        compiler.run(&mut module).unwrap();
        let text = module.to_string();
        assert_eq!(flagmir::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}")).to_string(), text);
    }
}

/// More vectors than there are registers, live across a callee that keeps only the low halves of those it must keep.
#[test]
fn vectors_survive_spills_and_calls() {
    let each = |count, line: &dyn Fn(u16) -> String| (0..count).map(line).collect::<String>();
    let text = format!(
        "private func @crowd(ptr %p) noinline {{\n{}{} return\n}}\nfunc @main(ptr %p) {{\n{} call @crowd(ptr %p)\n{} return\n}}",
        each(32, &|n| format!(" %x{n} = volatile load f64 [%p + {}]\n", 8 * n)),
        each(32, &|n| format!(" volatile store f64 %x{n}, [%p + {}]\n", 8 * n)),
        each(20, &|n| format!(" %v{n} = load v4i32 [%p + {}]\n %m{n} = icmp slt v4i32 %v{n}, 0\n", 40 * n)),
        each(20, &|n| format!(" %r{n} = select v4i32 %m{n}, %v{}, 7\n store v4i32 %r{n}, [%p + {}]\n", 19 - n, 48 * n)),
    );
    Emulator::new().check(&compiler(LINUX), &flagmir::parse(&text).unwrap(), &Dice(1).bytes(1024));
}
