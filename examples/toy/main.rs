//! A compiler for a toy language, with flagmir as its back end.
//!
//! ```text
//! cargo run --example toy -- examples/toy/factorial.toy             # runs it
//! cargo run --example toy -- examples/toy/factorial.toy factorial.o # then: cc factorial.o
//! ```

mod compile;

use std::process::ExitCode;

use flagmir::{Compiler, Format};

fn run(path: &str, object: Option<&String>) -> Result<(), Box<dyn std::error::Error>> {
    let module = compile::program(&std::fs::read_to_string(path)?)?;
    if let Some(object) = object {
        let compiler = Compiler::new(std::env::consts::ARCH, None)?;
        return Ok(std::fs::write(object, compiler.emit(module, Format::Object)?)?);
    }
    let jit = Compiler::host()?.jit(module)?;
    // SAFETY: a toy program can do anything that C can, and the user has asked to run it.
    unsafe { jit.function::<fn() -> u64>("main")?.call() };
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some(path) = arguments.first() else {
        eprintln!("usage: toy PROGRAM [OBJECT]");
        return ExitCode::FAILURE;
    };
    run(path, arguments.get(1))
        .inspect_err(|error| eprintln!("{path}: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[test]
fn arrays_loops_and_calls_work() {
    let source = format!(
        "{}\nfn limb(n, i) {{ x = calloc(100, 8); factorial(x, n); return x[i]; }}",
        include_str!("factorial.toy")
    );
    let jit = Compiler::host().unwrap().jit(compile::program(&source).unwrap()).unwrap();
    // SAFETY: 30! has two limbs.
    let limbs =
        [0, 1].map(|index| u128::from(unsafe { jit.function::<fn(u64, u64) -> u64>("limb").unwrap().call(30, index) }));
    assert_eq!(limbs[1] << 64 | limbs[0], (1..=30).product());
}

#[test]
fn a_mistake_has_its_place() {
    let error = compile::program("fn main() {\n  return x;\n}").unwrap_err();
    assert_eq!(error.to_string(), "2:10: `x` has no value");
}
