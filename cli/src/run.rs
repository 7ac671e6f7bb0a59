//! `flagmir run`

use clap::Args;
use flagmir::mir::eval::Bits;
use flagmir::{Argument, Builder, Compiler, Emit, Error, Format, Imports, Jit, Linkage, Module, Signature, Type};

use crate::arguments::{parse_argument, show_array, show_number, word_type};
use crate::emulate;
use crate::input::{Failure, Outcome, print};
use crate::options::{Job, Options};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    options: Options,
    function: String,
    /// Numbers, and for pointers arrays: `[1,2,3]`, `[0;8]` for eight zeros, or `f64[1.5,2]` for another element type.
    #[arg(allow_negative_numbers = true)]
    arguments: Vec<String>,
    /// Print the assembly first.
    #[arg(long)]
    show_asm: bool,
    /// Run the input on the interpreter, which also catches accesses out of bounds.
    #[arg(long, conflicts_with = "show_asm")]
    interpret: bool,
}

impl Run {
    pub fn execute(self) -> Outcome {
        let (mut job, name) = (self.options.load(Some("native"))?, &self.function);
        let Some((symbol, signature)) = job.module.function(name).map(|f| (f.symbol, f.signature.clone())) else {
            let known: Vec<_> =
                job.module.functions.iter().take(20).map(|f| job.module.symbols[f.symbol].name()).collect();
            return Err(job
                .source
                .explain(Error::new(format!("there is no function `{name}`; there are: {}", known.join(", ")))));
        };
        job.module.symbols[symbol].linkage = Linkage::Public;
        if self.arguments.len() != signature.params.len() {
            return Err(Failure(format!(
                "error: `{name}` has type {signature}, but got {} argument(s)",
                self.arguments.len()
            )));
        }
        let word = word_type(&job.compiler);
        let parsed =
            self.arguments.iter().zip(signature.param_types()).map(|(text, ty)| parse_argument(text, ty, word));
        let mut arguments = parsed.collect::<Result<Vec<_>, _>>().map_err(Error::new)?;
        let mut costs = String::new();
        let results = if self.interpret {
            flagmir::interpret(&job.module, name, &mut arguments).map_err(|error| job.source.explain(error))?
        } else {
            job.run_passes()?;
            if self.show_asm {
                print(&job.compiler.target().emit(&job.module, Format::Assembly)?)?;
            }
            let outcome = match job.compiler.target().name() {
                "z80" => emulate::call(&job.module, &job.compiler, name, &signature, &mut arguments),
                _ => call(&job, name, &signature, &mut arguments).map(|results| (results, String::new())),
            };
            let (results, report) = outcome.map_err(|error| job.source.explain(error))?;
            costs = report;
            results
        };
        let mut lines = String::new();
        for (bits, ty) in results.iter().zip(signature.result_types()) {
            lines += &format!("result = {}\n", show_number(bits, ty));
        }
        for (number, argument) in arguments.iter().enumerate() {
            if let Argument::Array(element, bytes) = argument {
                lines += &format!("arg{number} = {}\n", show_array(bytes, *element));
            }
        }
        print((lines + &costs).as_bytes())
    }
}

/// Calls through a compiled function that takes the arguments from one buffer and leaves the results there, so that any
/// signature works.
fn call(job: &Job, name: &str, signature: &Signature, arguments: &mut [Argument]) -> flagmir::Result<Vec<Bits>> {
    let jit = Jit::load(&job.module, &Imports::new())?;
    let cell =
        signature.param_types().chain(signature.result_types()).map(|ty| ty.bytes(64)).max().unwrap_or(1) as usize;
    let mut module = Module::new();
    let mut b = Builder::new(&mut module, "call", Signature::new(&[Type::Ptr, Type::Ptr], &[]));
    let (callee, cells) = (b.params()[0], b.params()[1]);
    let args: Vec<_> =
        signature.param_types().enumerate().map(|(at, ty)| b.load(ty, cells, (at * cell) as i32)).collect();
    for (at, result) in b.call(callee, signature.clone(), &args).into_iter().enumerate() {
        b.store(result, cells, (at * cell) as i32);
    }
    b.ret(&[]);
    b.finish(Linkage::Public)?;
    let caller = Compiler::for_target(job.compiler.target().clone()).jit(module)?;

    let mut buffer = vec![0; cell * arguments.len().max(signature.results.len())];
    for (argument, place) in arguments.iter_mut().zip(buffer.chunks_mut(cell)) {
        match argument {
            Argument::Number(bits) => bits.write_bytes(place),
            Argument::Array(_, bytes) => Bits::from(bytes.as_mut_ptr().expose_provenance() as u64).write_bytes(place),
        }
    }
    // SAFETY: the buffer has a cell for each argument and result. The callee is the user's own code, which they have
    // asked to run with these arguments.
    unsafe { caller.function::<fn(*const u8, *mut u8)>("call")?.call(jit.address(name)?, buffer.as_mut_ptr()) };
    let results = signature.result_types().zip(buffer.chunks(cell));
    Ok(results.map(|(ty, bytes)| Bits::from_bytes(&bytes[..ty.bytes(64) as usize], ty.bits(64))).collect())
}
