//! Runs clang or rustc for the IR of a source file.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use flagmir_mir::{Error, Module, Result, bail, ensure};

const OLDEST_CLANG: u32 = 15;

/// LLVM then leaves each loop in its plain form, unless it can remove the loop altogether.
const KEEP_LOOPS: [&str; 3] = ["-unroll-runtime=false", "-unroll-allow-partial=false", "-unroll-allow-peeling=false"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Rust,
}

impl Language {
    /// The language that a file's extension names.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "c" | "i" => Some(Self::C),
            "rs" => Some(Self::Rust),
            _ => None,
        }
    }
}

/// How to compile C and Rust files.
#[derive(Clone, Debug, Default)]
pub struct Driver {
    /// A flagmir target's name, or a triple.
    pub target: String,
    pub cpu: String,
    /// Folders to search for headers, or for Rust, crates.
    pub includes: Vec<PathBuf>,
    /// Each is `NAME` or `NAME=VALUE`: a macro, or for Rust, a `cfg`.
    pub defines: Vec<String>,
    /// Passed to the compiler after the driver's own flags.
    pub arguments: Vec<OsString>,
}

impl Driver {
    pub fn new(target: &str, cpu: &str) -> Self {
        Self { target: target.to_owned(), cpu: cpu.to_owned(), ..Self::default() }
    }

    /// Like [`read`](super::read) for a source file. Places, in the module and in errors, are in that file.
    pub fn read(&self, path: &Path, only: &[String]) -> Result<Module> {
        super::reader::read(&self.run(path)?, only, Some(path))
    }

    /// The clang that `CLANG` names, or else one on `PATH` that is new enough.
    pub fn find_clang() -> Result<PathBuf> {
        if let Some(named) = named_by("CLANG") {
            let Some(version) = clang_version(&named) else {
                bail!("`CLANG` names `{}`, which cannot be run as clang", named.display())
            };
            ensure!(version >= OLDEST_CLANG, "`CLANG` names clang {version}, but {OLDEST_CLANG} or later is needed");
            return Ok(named);
        }
        let plain = clang_version(Path::new("clang"));
        if plain >= Some(OLDEST_CLANG) {
            return Ok("clang".into());
        }
        newest_versioned_clang().ok_or_else(|| {
            let found = plain.map_or("there is none on PATH".to_owned(), |old| format!("the one on PATH is version {old}"));
            Error::new(format!(
                "C needs clang {OLDEST_CLANG} or later, and {found}: install one (on Debian, `apt install clang-19`), or name it in `CLANG`"
            ))
        })
    }

    fn run(&self, path: &Path) -> Result<String> {
        // rustc writes files even when its output is a pipe, and two runs in one folder would share their names.
        let scratch;
        let mut command = match Language::of(path) {
            Some(Language::C) => self.clang()?,
            Some(Language::Rust) => {
                scratch = tempfile::tempdir()
                    .map_err(|error| Error::new(format!("a temporary folder for rustc cannot be made: {error}")))?;
                self.rustc(path, scratch.path())?
            }
            None => bail!("`{}` is neither C (`.c`) nor Rust (`.rs`)", path.display()),
        };
        let program = command.get_program().display().to_string();
        // clang takes `.C` for C++.
        command.args(path.extension().is_some_and(|extension| extension == "C").then_some("-xc"));
        // A name that starts with a dash would be read as an option.
        let is_plain = !path.as_os_str().as_encoded_bytes().starts_with(b"-");
        command.args(&self.arguments).arg(if is_plain { path.to_owned() } else { Path::new(".").join(path) });
        let output = command.output().map_err(|error| {
            Error::new(format!("`{program}` cannot be run ({error}): install it, or name it in `CLANG` or `RUSTC`"))
        })?;
        ensure!(output.status.success(), "`{program}` failed:\n{}", String::from_utf8_lossy(&output.stderr).trim_end());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// The triple in the spelling that both compilers take.
    fn triple(&self) -> String {
        let (architecture, system) = self.target.split_once('-').unwrap_or((&self.target, ""));
        let host_environment = if cfg!(target_env = "musl") {
            "musl"
        } else if cfg!(target_env = "gnu") {
            "gnu"
        } else {
            ""
        };
        let system = if system.is_empty() { &format!("{}-{host_environment}", env::consts::OS) } else { system };
        let names = |words: &[&str]| words.iter().any(|word| system.contains(word));
        let system = match architecture {
            "z80" => return "avr".to_owned(),
            "wasm" => return "wasm64-unknown-unknown".to_owned(),
            "wasm32" | "wasm64" if !names(&["wasi", "emscripten"]) => "unknown-unknown",
            _ if names(&["mingw", "windows-gnu"]) => "pc-windows-gnu",
            _ if names(&["windows"]) => "pc-windows-msvc",
            _ if names(&["darwin", "macos"]) => "apple-darwin",
            _ if names(&["linux-musl"]) => "unknown-linux-musl",
            _ if names(&["linux"]) && !names(&["android"]) => "unknown-linux-gnu",
            _ if !self.target.contains('-') => &format!("unknown-{}", env::consts::OS),
            _ => system,
        };
        format!("{architecture}-{system}")
    }

    /// We compile the carry and multiply intrinsics for every CPU. The others tell LLVM which idioms pay.
    fn features(&self) -> &'static [&'static str] {
        match (self.target.starts_with("x86_64"), self.cpu.as_str()) {
            (false, _) => &[],
            (true, "baseline" | "") => &["adx", "bmi2"],
            (true, _) => &["adx", "bmi2", "bmi", "lzcnt", "popcnt"],
        }
    }

    fn clang(&self) -> Result<Command> {
        let (mut command, triple) = (Command::new(Self::find_clang()?), self.triple());
        command.args(["-S", "-emit-llvm", "-o", "-", "-O2", "-fno-vectorize", "-fno-slp-vectorize"]);
        command.args(["-ffp-contract=off", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-fno-color-diagnostics"]);
        command.arg(format!("--target={triple}")).arg("-gline-tables-only");
        command.args(KEEP_LOOPS.iter().flat_map(|flag| ["-mllvm", flag]));
        command.args(self.features().iter().map(|feature| format!("-m{feature}")));
        let lacks_sdk = triple.contains("darwin") && !cfg!(target_os = "macos") && env::var_os("SDKROOT").is_none();
        // clang would take this system's headers for the SDK's.
        command.args(lacks_sdk.then_some("-nostdlibinc"));
        if lacks_sdk || (triple.contains("msvc") && !cfg!(windows)) {
            // Only this part of `immintrin.h` needs a C library.
            command.arg("-D__MM_MALLOC_H");
        }
        if triple == "avr" {
            // This has the Z80's sizes of types, once it agrees with SDCC on these.
            command.args(["-ffreestanding", "-funsigned-char", "-fshort-enums"]);
        }
        command.args(self.includes.iter().flat_map(|folder| [OsStr::new("-I"), folder.as_os_str()]));
        command.args(self.defines.iter().flat_map(|define| ["-D", define]));
        Ok(command)
    }

    fn rustc(&self, path: &Path, scratch: &Path) -> Result<Command> {
        let (mut command, triple) = (Command::new(named_by("RUSTC").unwrap_or("rustc".into())), self.triple());
        ensure!(triple != "avr", "Rust cannot be compiled for `{}`", self.target);
        command.args(["--emit=llvm-ir=-", "--crate-type=lib", "--color=never", "--target", &triple]);
        command.arg("--out-dir").arg(scratch);
        command.args([
            "-Copt-level=2",
            "-Cpanic=abort",
            "-Ccodegen-units=1",
            "-Cno-vectorize-loops",
            "-Cno-vectorize-slp",
        ]);
        command.arg("-Cdebuginfo=line-tables-only");
        command.args(KEEP_LOOPS.map(|flag| format!("-Cllvm-args={flag}")));
        let spelled = |feature: &'static str| if feature == "bmi" { "bmi1" } else { feature };
        command.args(self.features().iter().map(|feature| format!("-Ctarget-feature=+{}", spelled(feature))));
        // rustc takes these options only once. The 2021 edition accepts both spellings of `no_mangle`.
        let name = path.file_stem().unwrap_or_default().to_string_lossy().replace(|c: char| !c.is_alphanumeric(), "_");
        for (option, value) in [("--edition", "2021"), ("--crate-name", &name)] {
            if !self.arguments.iter().any(|argument| argument.as_encoded_bytes().starts_with(option.as_bytes())) {
                command.args([option, value]);
            }
        }
        command.args(self.includes.iter().flat_map(|folder| [OsStr::new("-L"), folder.as_os_str()]));
        command.args(self.defines.iter().map(|define| match define.split_once('=') {
            Some((name, value)) => format!("--cfg={name}={:?}", value.trim_matches('"')),
            None => format!("--cfg={define}"),
        }));
        Ok(command)
    }
}

fn named_by(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|name| !name.is_empty()).map(PathBuf::from)
}

fn clang_version(program: &Path) -> Option<u32> {
    let output = Command::new(program).arg("-dumpversion").output().ok()?;
    str::from_utf8(&output.stdout).ok()?.trim().split('.').next()?.parse().ok()
}

/// The newest `clang-N` on `PATH`, if it is new enough.
fn newest_versioned_clang() -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let files = env::split_paths(&folders).flat_map(std::fs::read_dir).flatten().flatten();
    let versioned = files.filter_map(|file| {
        let name = file.file_name();
        let version: u32 = name.to_str()?.strip_prefix("clang-")?.trim_end_matches(".exe").parse().ok()?;
        Some((version, PathBuf::from(name)))
    });
    versioned.max().filter(|&(version, _)| version >= OLDEST_CLANG).map(|(_, name)| name)
}
