//! Each vector operation on each CPU, against the interpreter.

use flagmir::Compiler;
use flagmir_testkit::random::{ENTRY, Program, interpret, seeds};
use flagmir_testkit::vectors;

use crate::compilers;

pub fn run(compiler: &Compiler, program: &Program) -> Vec<u8> {
    let jit = compiler.jit(program.module.clone()).unwrap_or_else(|error| panic!("{error}\n{}", program.module));
    let mut buffer = program.input.clone();
    // SAFETY: the program stays inside its buffer, as the interpreter has checked.
    unsafe { jit.function::<fn(*mut u8)>(ENTRY).unwrap().call(buffer.as_mut_ptr()) };
    buffer
}

pub fn check(compiler: &Compiler, program: &Program) {
    let mut expected = program.input.clone();
    interpret(&program.module, &mut expected).unwrap_or_else(|error| panic!("{error}\n{}", program.module));
    assert!(run(compiler, program) == expected, "wrong on {}:\n{}", compiler.target().cpu(), program.module);
}

#[test]
fn every_operation_agrees_with_the_interpreter() {
    for compiler in compilers() {
        let target = &**compiler.target();
        let mut count = 0;
        for (number, operation) in
            (0..).zip(vectors::operations()).filter(|&(_, operation)| target.supports_vector(operation))
        {
            let cases = if operation.op == flagmir::Op::Shuffle { 24 } else { 4 };
            for program in seeds(cases).filter_map(|seed| vectors::program(target, operation, seed * 4096 + number)) {
                check(&compiler, &program);
                count += 1;
            }
        }
        assert!(count > 500, "only {count} programs ran");
    }
}

#[test]
fn text_round_trips_in_every_phase() {
    let compiler = Compiler::new("x86_64", Some("avx512")).unwrap();
    let target = &**compiler.target();
    for (seed, operation) in
        (0..).zip(vectors::operations()).filter(|&(_, operation)| target.supports_vector(operation))
    {
        let Some(program) = vectors::program(target, operation, seed) else { continue };
        let (mut module, mut compiler) = (program.module, compiler.clone());
        compiler.pipeline.stop_in(flagmir::Phase::ALL[seed as usize % 3]);
        compiler.run(&mut module).unwrap();
        let text = module.to_string();
        assert_eq!(flagmir::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}")).to_string(), text);
    }
}

#[test]
fn what_a_cpu_lacks_is_refused_with_its_place() {
    for compiler in compilers() {
        let target = &**compiler.target();
        for operation in vectors::operations().into_iter().filter(|&operation| !target.supports_vector(operation)) {
            let Some(program) = vectors::program(target, operation, 1) else { continue };
            match compiler.jit(program.module.clone()) {
                Ok(_) => check(&compiler, &program),
                Err(error) => assert!(error.message().contains("cannot do"), "{error}"),
            }
        }
    }
    let text = "func @f(ptr %p) {\n %v = load v8i64 [%p]\n store v8i64 %v, [%p + 64]\n return\n}";
    let error = compilers()[0].jit(flagmir::parse(text).unwrap()).err().unwrap();
    assert_eq!((error.place().line, error.message().contains("`load` on v8i64")), (2, true), "{error}");
}

/// More vectors and masks than there are registers, all live across a call.
#[test]
fn vectors_survive_spills_and_calls() {
    for compiler in compilers() {
        let lanes = compiler.target().traits().vector_bits / 32;
        let each = |line: &dyn Fn(u16) -> String| (0..20).map(line).collect::<String>();
        let text = format!(
            "private func @id(f64 %x) -> f64 convention win64 noinline {{\n return %x\n}}\nfunc @main(ptr %p) {{\n{}{}{} return\n}}",
            each(&|n| format!(" %v{n} = load v{lanes}i32 [%p + {}]\n %m{n} = icmp slt v{lanes}i32 %v{n}, 0\n", 40 * n)),
            " %x = load f64 [%p]\n %y = call @id(f64 %x) -> f64 convention win64\n store f64 %y, [%p + 1016]\n",
            each(&|n| format!(
                " %r{n} = select v{lanes}i32 %m{n}, %v{}, 7\n store v{lanes}i32 %r{n}, [%p + {}]\n",
                19 - n,
                48 * n
            )),
        );
        let input = flagmir_testkit::random::Dice(1).bytes(1024);
        check(&compiler, &Program { module: flagmir::parse(&text).unwrap(), input });
        let assembly = compiler.emit(flagmir::parse(&text).unwrap(), flagmir::Format::Assembly).unwrap();
        assert_eq!(String::from_utf8(assembly).unwrap().contains("vzeroupper"), lanes > 4);
    }
}
