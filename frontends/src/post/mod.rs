//! POST Python: lowers postpyc's IR to portable MIR that has the ABI and the arithmetic of its C backend.
//!
//! [`EXPORTER`] is a Python module that writes the IR as JSON, and [`lower`] reads that. [`read`] does both.

mod abi;
mod arithmetic;
mod body;
mod entry;
mod ir;
mod number;

use std::path::{Path, PathBuf};
use std::process::Command;

use flagmir_mir::target::Target;
use flagmir_mir::{Error, Inline, Module, Result, ensure};

pub use self::ir::DType;

/// The source of a Python module whose `export(path, search_paths)` gives the text that [`lower`] takes.
pub const EXPORTER: &str = include_str!("export.py");

const VERSION: u32 = 1;

pub struct Program {
    pub module: Module,
    pub ufuncs: Vec<Ufunc>,
}

/// What NumPy must know to register an exported kernel.
#[derive(Clone, Debug)]
pub struct Ufunc {
    pub name: String,
    /// The symbol of its inner loop.
    pub symbol: String,
    pub inputs: Vec<DType>,
    pub outputs: Vec<DType>,
    /// Such as `(n),(n)->()`; none if no operand has core dimensions.
    pub signature: Option<String>,
    pub doc: Option<String>,
}

/// Reads a file or a package, and the POST modules that it imports, with the `python3` on `PATH`.
pub fn read(path: &Path, search_paths: &[PathBuf], target: &dyn Target) -> Result<Program> {
    // `-c` would let the working directory shadow postpyc and the standard library.
    let script = format!("import sys; sys.path[:] = filter(None, sys.path)\n{EXPORTER}");
    let output = Command::new("python3").args(["-c", &script]).arg(path).args(search_paths).output();
    let output =
        output.map_err(|error| Error::new(format!("POST Python needs `python3`, which cannot be run: {error}")))?;
    ensure!(output.status.success(), "postpyc failed: {}", String::from_utf8_lossy(&output.stderr).trim_end());
    lower(&String::from_utf8_lossy(&output.stdout), target)
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::new(format!("this is not POST IR that flagmir knows: {error}")))
}

pub fn lower(json: &str, target: &dyn Target) -> Result<Program> {
    #[derive(serde::Deserialize)]
    struct Header {
        version: u32,
    }
    let json = &flagmir_mir::text::plain(json);
    let Header { version } = parse(json)?;
    ensure!(version == VERSION, "this is version {version} of the POST IR, but only version {VERSION} is known");
    let program: ir::Program = parse(json)?;
    if let Some(failure) = &program.error {
        return Err(ir::error_at(&failure.message, &failure.file, failure.place));
    }
    let (abi, mut module) = (abi::Abi::of(target), Module::new());
    module.pointer_bits = Some(target.traits().pointer_bits);
    for (number, function) in program.functions.iter().enumerate() {
        body::lower(&mut module, abi, &program, function, &body::symbol(function, number), Inline::Auto)?;
    }
    let mut ufuncs = Vec::new();
    for (name, number) in &program.exports {
        let function = program.functions.get(*number).ok_or_else(|| Error::new(format!("`{name}` is no function")))?;
        let placed = |error: Error| function.error("", error.message());
        let kernel = body::symbol(function, *number);
        entry::export(&mut module, abi, function, &format!("pp_{name}"), &kernel).map_err(placed)?;
        let Some(layout) = &function.layout else { continue };
        let symbol = format!("{}_ufunc_loop", function.name);
        if module.symbols.find(&symbol).is_none() {
            // The loop gets a copy of its own, so that other callers stay free to call.
            let copy = format!("{kernel}.fused");
            body::lower(&mut module, abi, &program, function, &copy, Inline::Always)?;
            entry::ufunc_loop(&mut module, abi, function, layout, &symbol, &copy).map_err(placed)?;
        }
        ufuncs.push(describe(name, symbol, function, layout));
    }
    Ok(Program { module, ufuncs })
}

fn describe(name: &str, symbol: String, function: &ir::Function, layout: &ir::Layout) -> Ufunc {
    let own = &function.params[..function.params.len() - layout.dimensions.len()];
    let mut types = own.iter().map(|param| param.dtype).chain(function.result);
    let spell = |operands: &[Vec<String>]| {
        operands.iter().map(|core| format!("({})", core.join(","))).collect::<Vec<_>>().join(",")
    };
    Ufunc {
        name: name.to_owned(),
        symbol,
        inputs: types.by_ref().take(layout.inputs.len()).collect(),
        outputs: types.collect(),
        signature: (!layout.dimensions.is_empty())
            .then(|| format!("{}->{}", spell(&layout.inputs), spell(&layout.outputs))),
        doc: function.doc.clone(),
    }
}
