//! The `flagmir` command.

mod arguments;
mod check;
mod compile;
mod emulate;
mod input;
mod options;
mod run;
mod tune;

use std::process::ExitCode;

use clap::Parser;

/// A short run spends much of its time in page faults, and this allocator takes far fewer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A compiler backend that keeps carries in CPU flags.
#[derive(Parser)]
#[command(name = "flagmir", version)]
enum Command {
    /// Compile a file.
    Compile(compile::Compile),
    /// Compile a function, call it with numbers and arrays, and print what it leaves.
    Run(run::Run),
    /// Prove that no branch, address or division in a function's final code depends on a secret.
    Check(check::Check),
    /// Time variants of a function on this machine, and save the fastest.
    Tune(tune::Tune),
    /// List the passes, in order.
    Passes,
}

fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Compile(command)) => command.execute().map(|()| leave_at_once()),
        Ok(Command::Run(command)) => command.execute(),
        Ok(Command::Check(command)) => command.execute(),
        Ok(Command::Tune(command)) => command.execute(),
        Ok(Command::Passes) => options::list_passes(),
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(u8::from(usage.use_stderr()));
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(input::Failure(message)) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

/// Skips the allocator's tidying, which takes a twentieth of a short run. [`input::print`] leaves nothing buffered.
fn leave_at_once() -> ! {
    // SAFETY: this is the C library's declaration, and the function may be called at any time.
    unsafe extern "C" {
        safe fn _exit(status: std::ffi::c_int) -> !;
    }
    _exit(0)
}
