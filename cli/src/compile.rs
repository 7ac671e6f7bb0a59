//! `flagmir compile`

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use flagmir::{Format, Phase};

use crate::input::{Failure, Outcome, extension, file_failure, print};
use crate::options::Options;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Emit {
    /// MIR text: the portable phase, unless told where to stop.
    Mir,
    /// Assembly text.
    Asm,
    /// An object file.
    Obj,
    /// A C header that declares what the input exports.
    Header,
    /// For z80: memory from `--origin` on.
    Bin,
    /// For z80: Intel HEX.
    Hex,
    /// For z80: a CP/M program.
    Com,
    /// For z80: the address of each symbol in `bin` or `hex`.
    Map,
}

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    options: Options,
    /// [default: by OUT's extension; else mir if the pipeline is cut short; else asm]
    #[arg(long)]
    emit: Option<Emit>,
    /// Written whole or not at all [default: standard output].
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The first address of `bin`, `hex` and `map`.
    #[arg(long, value_name = "ADDRESS", default_value = "0", value_parser = address)]
    origin: u32,
    /// Run only these passes, in this order.
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    run_pass: Vec<String>,
    /// Stop after the first run of a pass.
    #[arg(long, value_name = "PASS")]
    stop_after: Option<String>,
}

fn address(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16))
}

impl Compile {
    pub fn execute(self) -> Outcome {
        let is_cut_short = self.stop_after.is_some() || !self.run_pass.is_empty();
        let emit = self.emit.unwrap_or(match self.output.as_deref().map(extension).as_deref() {
            _ if is_cut_short => Emit::Mir,
            Some("mir") => Emit::Mir,
            Some("bin") => Emit::Bin,
            Some("hex" | "ihx") => Emit::Hex,
            Some("com") => Emit::Com,
            Some("map") => Emit::Map,
            Some("h") => Emit::Header,
            Some("o" | "obj" | "wasm") => Emit::Obj,
            _ => Emit::Asm,
        });
        if is_cut_short && emit != Emit::Mir {
            return Err(Failure("error: with `--run-pass` or `--stop-after`, only `--emit mir` is possible".into()));
        }
        let mut job = self.options.load(None)?;
        let pipeline = &mut job.compiler.pipeline;
        if !self.run_pass.is_empty() {
            pipeline.only(&self.run_pass)?;
            if let Some(late) = pipeline.passes().iter().find(|pass| pass.phase() < job.module.phase) {
                return Err(Failure(format!(
                    "error: `{}` needs code in the {} phase",
                    late.name(),
                    late.phase().name()
                )));
            }
        }
        match &self.stop_after {
            Some(name) => pipeline.stop_after(name)?,
            None if emit == Emit::Mir && !is_cut_short => pipeline.stop_in(Phase::Portable),
            None => {}
        }
        if emit != Emit::Header {
            job.run_passes()?;
        }
        let in_format =
            |format| job.compiler.target().emit(&job.module, format).map_err(|error| job.source.explain(error));
        let bytes = match emit {
            Emit::Mir => job.module.to_string().into_bytes(),
            Emit::Asm => in_format(Format::Assembly)?,
            Emit::Obj => in_format(Format::Object)?,
            Emit::Bin => in_format(Format::Binary { origin: self.origin })?,
            Emit::Hex => in_format(Format::IntelHex { origin: self.origin })?,
            Emit::Com => in_format(Format::Com)?,
            Emit::Map => in_format(Format::SymbolMap { origin: self.origin })?,
            Emit::Header => flagmir::header::write(&job.module, &**job.compiler.target()).into_bytes(),
        };
        // The process is about to end, which frees a large module faster than dropping it.
        std::mem::forget(job);
        match self.output.as_deref().filter(|&path| path != "-") {
            Some(path) => replace_file(path, &bytes).map_err(|error| file_failure(path, error)),
            None => print(&bytes),
        }
    }
}

/// Writes beside the file and renames, so that a failure leaves the old contents.
pub fn replace_file(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let old = std::fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A device or a pipe cannot be replaced.
        return std::fs::write(path, bytes);
    }
    let path = if old.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(old.map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |old| old.permissions()));
    let mut file = builder.tempfile_in(path.parent().unwrap_or(&path))?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
