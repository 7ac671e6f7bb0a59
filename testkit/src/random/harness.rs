//! Compares a way of running programs with the interpreter, and shrinks a program on which they differ.

use std::collections::HashSet;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use flagmir_mir::eval::Bits;
use flagmir_mir::interp::{Interpreter, Memory};
use flagmir_mir::{Module, Result, bail, verify};
use proptest::strategy::Strategy;
use proptest::test_runner::{self, RngSeed, TestCaseResult, TestRunner};

use super::generate::generate_without;
use super::{Config, ENTRY, Program, generate};

/// Far more instructions than any program runs, even once its wide divisions are loops.
const FUEL: u64 = 200_000_000;
const SHRINKING_TIME: Duration = Duration::from_secs(20);

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not `{text}`")))
}

/// The seeds for a test that has this many cases by default.
pub fn seeds(cases: u32) -> std::ops::Range<u64> {
    let first = setting("FLAGMIR_SEED").unwrap_or(0);
    first..first + (f64::from(cases) * setting("FLAGMIR_SCALE").unwrap_or(1.0)).ceil().max(1.0) as u64
}

/// Runs a proptest property, with a fixed seed and a scaled number of cases.
pub fn property<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value) -> TestCaseResult) {
    let seeds = seeds(cases);
    let (rng_seed, cases) = (RngSeed::Fixed(seeds.start), seeds.count() as u32);
    let config = test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() };
    if let Err(failure) = TestRunner::new(config).run(&strategy, test) {
        panic!("{failure}");
    }
}

/// Runs a module's [`ENTRY`] on a buffer. It may call `memcpy`, `memmove` and `memset`.
pub fn interpret(module: &Module, buffer: &mut [u8]) -> Result<()> {
    let mut interpreter = Interpreter::new(module)?;
    interpreter.fuel = FUEL;
    interpreter.host = Box::new(c_library);
    let address = interpreter.memory.allocate(buffer.to_vec(), 16)?;
    interpreter.call(ENTRY, &[address.into()])?;
    buffer.copy_from_slice(interpreter.memory.bytes(address, buffer.len() as u64)?);
    Ok(())
}

fn c_library(name: &str, args: &[Bits], memory: &mut Memory) -> Result<Vec<Bits>> {
    let ("memcpy" | "memmove" | "memset", [to, source, length]) = (name, args) else { bail!("`{name}` is unknown") };
    let [address, source, length] = [to, source, length].map(|arg| arg.low() as u64);
    if length != 0 {
        let bytes = match name {
            "memset" => vec![source as u8; memory.bytes(address, length)?.len()],
            _ => memory.bytes(source, length)?.to_vec(),
        };
        memory.bytes_mut(address, length)?.copy_from_slice(&bytes);
    }
    Ok(vec![to.clone()])
}

/// Checks that `run`, given a module and its buffer, leaves what the interpreter leaves. Panics with the seed and a
/// shrunk program if it does not, or if it fails or panics.
pub fn check(config: &Config, cases: u32, mut run: impl FnMut(Module, &mut [u8]) -> Result<()>) {
    for seed in seeds(cases) {
        let program = generate(seed, config);
        if let Some(fault) = fault(seed, &program, &mut run) {
            let (program, fault) = shrink(seed, config, (program, fault), &mut run);
            panic!("{}\nFLAGMIR_SEED={seed} fails, shrunk as above: {fault}", program.module);
        }
    }
}

/// Checks that a transformation leaves valid portable code with the same behaviour.
pub fn check_transformation(config: &Config, cases: u32, mut transform: impl FnMut(&mut Module) -> Result<()>) {
    check(config, cases, |mut module, buffer| {
        transform(&mut module)?;
        verify::module(&module)?;
        interpret(&module, buffer)
    })
}

type Runner<'a> = &'a mut dyn FnMut(Module, &mut [u8]) -> Result<()>;

fn fault(seed: u64, Program { module, input }: &Program, run: Runner) -> Option<String> {
    if std::env::var_os("FLAGMIR_TRACE").is_some() {
        // Not `eprintln`, whose output a test's runner holds back.
        writeln!(std::io::stderr(), "{module}\n; FLAGMIR_SEED={seed}").expect("standard error is open");
    }
    let (mut expected, mut actual) = (input.clone(), input.clone());
    if let Err(error) = interpret(module, &mut expected) {
        panic!("{module}\nFLAGMIR_SEED={seed} gives a faulty program: {error}");
    }
    match catch_unwind(AssertUnwindSafe(|| run(module.clone(), &mut actual))) {
        Ok(Ok(())) => {
            let at = (0..expected.len()).find(|&at| expected[at] != actual[at])?;
            let [actual, expected] = [&actual, &expected].map(|bytes| &bytes[at..bytes.len().min(at + 16)]);
            Some(format!("from byte {at}, the buffer holds {actual:02x?}, not {expected:02x?}"))
        }
        Ok(Err(error)) => Some(error.to_string()),
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Some(format!("a panic: {}", message.unwrap_or("no message")))
        }
    }
}

/// Generates the program again with ever more of its parts left out, so each attempt is as well defined as the first.
fn shrink(seed: u64, config: &Config, mut smallest: (Program, String), run: Runner) -> (Program, String) {
    let start = Instant::now();
    let mut omitted = HashSet::new();
    let mut parts = generate_without(seed, config, &omitted).1;
    let mut at = 0;
    let mut has_shrunk = false;
    while start.elapsed() < SHRINKING_TIME && (at < parts.len() || std::mem::take(&mut has_shrunk)) {
        let Some(&part) = parts.get(at) else {
            at = 0;
            continue;
        };
        omitted.insert(part);
        let (program, remaining) = generate_without(seed, config, &omitted);
        match fault(seed, &program, run) {
            Some(fault) => (smallest, parts, has_shrunk) = ((program, fault), remaining, true),
            None => {
                omitted.remove(&part);
                at += 1;
            }
        }
    }
    let mut tidy = Program { module: smallest.0.module.clone(), input: smallest.0.input.clone() };
    tidy.module.functions.iter_mut().for_each(|f| f.remove_dead_code(None));
    fault(seed, &tidy, run).map_or(smallest, |fault| (tidy, fault))
}
