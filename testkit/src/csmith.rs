//! Random C programs from csmith. Each prints a checksum of its globals, and clang's build says which is right.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use flagmir_mir::eval::Bits;
use flagmir_mir::interp::Interpreter;
use flagmir_mir::{Module, Result, bail};
use tempfile::TempDir;

/// Options for programs of a few hundred lines.
pub const SMALL: &[&str] = &["--max-funcs", "5", "--max-block-depth", "4", "--max-array-len-per-dim", "6"];

pub struct Program {
    pub seed: u64,
    folder: TempDir,
}

/// Where `csmith.h` is: `CSMITH_INCLUDE`, or else Debian's place for it.
pub fn include_folder() -> PathBuf {
    std::env::var_os("CSMITH_INCLUDE").unwrap_or("/usr/include/csmith".into()).into()
}

impl Program {
    /// The same seed and options give the same program, whose `main` takes no arguments.
    pub fn generate(seed: u64, options: &[&str]) -> Self {
        let program = Self { seed, folder: TempDir::new().unwrap() };
        // csmith leaves a file in its working directory.
        let mut csmith = Command::new("csmith");
        csmith.current_dir(program.folder()).args(["--no-argc", "--seed", &seed.to_string()]).args(options);
        let status = csmith.arg("--output").arg(program.source()).status().expect("csmith is installed");
        assert!(status.success(), "csmith failed for seed {seed}");
        program
    }

    /// A place for files that are made from the program.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn source(&self) -> PathBuf {
        self.folder().join("program.c")
    }

    /// What the program prints when clang builds it for the host, or none if it runs for long: some never end.
    pub fn expected_output(&self, clang: impl AsRef<OsStr>) -> Option<String> {
        let executable = self.folder().join("expected");
        let mut clang = Command::new(clang);
        clang.args(["-w", "-O0", "-I"]).arg(include_folder()).arg(self.source()).arg("-o").arg(&executable);
        assert!(clang.status().unwrap().success(), "clang failed for seed {}", self.seed);
        Some(output_within(&mut Command::new(executable), Duration::from_millis(300))?.expect("clang's build runs"))
    }
}

/// The little that a command prints, or how it failed; none if it takes too long.
pub fn output_within(command: &mut Command, limit: Duration) -> Option<Result<String, String>> {
    let (mut child, start) = (command.stdout(Stdio::piped()).spawn().unwrap(), Instant::now());
    while start.elapsed() < limit {
        if let Some(status) = child.try_wait().unwrap() {
            let mut output = String::new();
            child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
            return Some(if status.success() { Ok(output) } else { Err(status.to_string()) });
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    None
}

/// What a program prints in the interpreter, or none if it needs more than `fuel` instructions.
pub fn interpret(module: &Module, fuel: u64) -> Result<Option<String>> {
    let mut output = String::new();
    let mut interpreter = Interpreter::new(module)?;
    interpreter.fuel = fuel;
    interpreter.host = Box::new(|name, args, _| {
        let ("printf", [_, checksum]) = (name, args) else { bail!("`{name}` is called for more than the checksum") };
        output += &format!("checksum = {:X}\n", checksum.low());
        Ok(vec![Bits::default()])
    });
    let outcome = interpreter.call("main", &[]);
    if interpreter.fuel == 0 {
        return Ok(None);
    }
    drop(interpreter);
    outcome.map(|_| Some(output))
}
