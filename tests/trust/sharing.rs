//! A compiler serves many threads, and a process can go on compiling for ever.

use std::collections::HashSet;

use flagmir::{Builder, Compiler, Emit, Format, Linkage, Module, Op, Signature, Type};
use flagmir_testkit::random::{Config, ENTRY, Program, generate, interpret};

use crate::heap::kept_and_peak;

#[test]
fn threads_compile_and_run_at_once() {
    let compiler = Compiler::host().unwrap();
    let object = |seed| compiler.emit(generate(seed, &Config::carries()).module, Format::Object).unwrap();
    let alone: Vec<Vec<u8>> = (0..20).map(object).collect();
    let work = |first: u64| {
        for seed in (first..first + 20).map(|seed| seed % 20) {
            assert!(object(seed) == alone[seed as usize]);
            let Program { module, input } = generate(seed, &Config::carries());
            let (mut expected, mut actual) = (input.clone(), input);
            interpret(&module, &mut expected).unwrap();
            // Code may be made on one thread, and run and freed on another.
            let jit = std::thread::scope(|scope| scope.spawn(|| compiler.jit(module).unwrap()).join().unwrap());
            // SAFETY: a random program is defined for its own buffer.
            unsafe { jit.function::<fn(*mut u8)>(ENTRY).unwrap().call(actual.as_mut_ptr()) };
            assert_eq!(actual, expected);
        }
    };
    std::thread::scope(|scope| (0..16).for_each(|first| _ = scope.spawn(move || work(first))));
}

#[test]
fn a_hundred_thousand_rounds_leak_nothing() {
    let compiler = Compiler::host().unwrap();
    let round = |number: u64| {
        let mut module = Module::new();
        let mut b = Builder::new(&mut module, "f", Signature::new(&[Type::I64], &[Type::I64]));
        let sum = b.op_imm(Op::Add, b.params()[0], number);
        b.ret(&[sum]);
        b.finish(Linkage::Public).unwrap();
        let jit = compiler.jit(module).unwrap();
        // SAFETY: the function is defined for all arguments.
        assert_eq!(unsafe { jit.function::<fn(u64) -> u64>("f").unwrap().call(1) }, number + 1);
        jit.address("f").unwrap().addr()
    };
    // The first rounds fill tables that last.
    (0..300).for_each(|number| _ = round(number));
    let (kept, _) = kept_and_peak(|| {
        // Pages that are given back are used again.
        let addresses: HashSet<usize> = (0..100_000).map(round).collect();
        assert!(addresses.len() < 2000, "the code was at {} addresses", addresses.len());
    });
    assert!(kept < 4096, "{kept} bytes are kept");
}
