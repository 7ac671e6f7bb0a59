//! The input chooses a random program, a CPU, settings, and passes to turn off. The JIT must agree with the interpreter.

#![no_main]

use flagmir::{Compiler, Goal, Timing};
use flagmir_testkit::random::{Config, ENTRY, Program, generate, interpret};

libfuzzer_sys::fuzz_target!(|choices: (u64, [u8; 5], Vec<u8>)| {
    let (seed, [kind, size, cpu, settings, reserved], disabled) = choices;
    let config = [Config::default, Config::native, Config::carries, Config::carries][usize::from(kind % 4)]();
    let config = Config { size: 1 + u32::from(size) % config.size, ..config };
    let Program { module, input } = generate(seed, &config);

    let mut compiler = Compiler::new("x86_64", Some(["baseline", "adx", "native"][usize::from(cpu % 3)])).unwrap();
    compiler.settings.timing = Some([Timing::Constant, Timing::Variable][usize::from(settings & 1)]);
    compiler.settings.goal = if settings % 16 < 2 { Goal::Size } else { Goal::Speed };
    let numbered = (0..8).filter(|bit| reserved >> bit & 1 != 0);
    compiler.settings.reserved_registers = numbered.map(|bit| format!("r{}", bit + 8)).collect();
    let names = compiler.pipeline.names();
    // A pass that is required stays on.
    disabled.iter().for_each(|&number| _ = compiler.pipeline.disable(names[usize::from(number) % names.len()]));

    let (mut expected, mut actual) = (input.clone(), input);
    interpret(&module, &mut expected).unwrap();
    let jit = compiler.jit(module.clone()).unwrap_or_else(|error| panic!("{error}\n{module}"));
    // SAFETY: a random program is defined for its own buffer.
    unsafe { jit.function::<fn(*mut u8)>(ENTRY).unwrap().call(actual.as_mut_ptr()) };
    assert!(actual == expected, "{module}\n{config:?}, {:?}, {:?}", compiler.settings, compiler.pipeline.names());
});
