//! Random programs, and a harness that checks anything that runs or transforms them against the interpreter.
//!
//! A program is a module with a function [`ENTRY`], `main(ptr)`, that reads its inputs from a buffer of
//! [`BUFFER_BYTES`] bytes and leaves there all that it observes. It is valid, ends, does nothing undefined, and its
//! results depend on no address and no NaN's payload. It may change its globals, so load it afresh for each run.
//!
//! | Variable | Effect |
//! |---|---|
//! | `FLAGMIR_SCALE` | multiplies each test's number of cases |
//! | `FLAGMIR_SEED` | the first seed; programs take consecutive ones |
//! | `FLAGMIR_TRACE` | prints each program before it runs, for a fault that kills the process |

mod dice;
mod generate;
mod harness;
mod mock;
#[cfg(test)]
mod tests;

pub use dice::Dice;
pub use generate::generate;
pub use harness::{check, check_transformation, interpret, property, seeds};
pub use mock::MockTarget;

/// The name of the function to call.
pub const ENTRY: &str = "main";

/// The size of the buffer that [`ENTRY`] takes.
pub const BUFFER_BYTES: usize = 1024;

pub struct Program {
    pub module: flagmir_mir::Module,
    /// What the buffer holds at the start.
    pub input: Vec<u8>,
}

/// What programs may contain. The default is everything.
#[derive(Clone, Debug)]
pub struct Config {
    /// Integer widths, up to 1,024; one listed twice is twice as likely. `i1`, `i8` and the pointer's width always
    /// occur, and with floats so do `i32` and `i64`.
    pub widths: Vec<u16>,
    pub floats: bool,
    pub pointer_bits: u16,
    /// The most statements in `main`; a statement is about 20 instructions.
    pub size: u32,
    /// The most variables in a function, all live until it returns.
    pub variables: u32,
    /// The most functions besides `main`.
    pub functions: u32,
    /// The most results of a function.
    pub results: u32,
    /// Branches and loops.
    pub control_flow: bool,
    pub switches: bool,
    pub irreducible: bool,
    pub division: bool,
    pub slots: bool,
    pub globals: bool,
    /// `memcpy`, `memmove` and `memset`.
    pub bulk_memory: bool,
    /// The percentage of statements that are carry chains, carry loops, or near misses of those.
    pub carries: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            widths: vec![1, 8, 8, 16, 16, 32, 32, 32, 64, 64, 64, 64, 128, 128, 3, 7, 24, 33, 65, 96, 129, 192, 256],
            floats: true,
            pointer_bits: 64,
            size: 24,
            variables: 24,
            functions: 3,
            results: 4,
            control_flow: true,
            switches: true,
            irreducible: true,
            division: true,
            slots: true,
            globals: true,
            bulk_memory: true,
            carries: 20,
        }
    }
}

impl Config {
    /// Only the integers that a 64-bit machine has, and no more results than it has registers for.
    pub fn native() -> Self {
        Self { widths: vec![1, 8, 16, 32, 32, 64, 64, 64], results: 2, ..Self::default() }
    }

    /// Small programs that are mostly carry chains and loops.
    pub fn carries() -> Self {
        let widths = vec![1, 8, 32, 64, 64, 64, 64, 64, 128];
        Self { widths, floats: false, size: 5, variables: 8, functions: 1, carries: 75, ..Self::default() }
    }

    /// Programs for a machine with 16-bit pointers and no floats.
    pub fn small_machine() -> Self {
        let widths = vec![1, 8, 8, 8, 8, 16, 16, 16, 16, 32, 32, 7, 24, 64];
        Self { widths, floats: false, pointer_bits: 16, size: 12, variables: 8, functions: 2, ..Self::default() }
    }
}
