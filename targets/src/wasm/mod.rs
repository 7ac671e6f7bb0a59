//! WebAssembly, written straight from the portable phase as a self-contained module.
//!
//! For each function, [`reducible`] gives every cycle one way in, [`structure`] nests the blocks, [`trees`] chooses the
//! values that stay on the operand stack, [`locals`] places the rest, and [`body`] writes the code. [`link`] gives
//! symbols their numbers and addresses, and [`sections`] assembles the file.

mod body;
mod frame;
mod library;
mod link;
mod locals;
mod opcodes;
mod reducible;
mod sections;
mod simd;
mod structure;
mod trees;

use std::sync::Arc;

use flagmir_mir::target::{Format, Machine, Target, Timing, Traits};
use flagmir_mir::{Error, Module, Op, Phase, Result, Type, VectorOp, bail, ensure};
use wasm_encoder::ValType;

/// The limits that engines agree on.
const MAX_PARAMS: usize = 1000;
const MAX_RESULTS: usize = 1000;
const MAX_LOCALS: usize = 50_000;
const MAX_DATA_SEGMENTS: usize = 100_000;

struct Wasm {
    traits: Traits,
    wide_arithmetic: bool,
}

pub(crate) fn memory64(system: &str, cpu: Option<&str>) -> Result<Arc<dyn Target>> {
    new(64, system, cpu)
}

pub(crate) fn memory32(system: &str, cpu: Option<&str>) -> Result<Arc<dyn Target>> {
    new(32, system, cpu)
}

fn new(pointer_bits: u16, system: &str, cpu: Option<&str>) -> Result<Arc<dyn Target>> {
    let is_bare = matches!(system, "" | "unknown" | "unknown-unknown");
    ensure!(is_bare, "a WebAssembly module is self-contained, so it cannot be for the system `{system}`");
    let wide_arithmetic = match cpu {
        None | Some("baseline") => false,
        Some("wide-arithmetic") => true,
        Some(cpu) => bail!("WebAssembly has no CPU `{cpu}`; the CPUs are: baseline, wide-arithmetic"),
    };
    let traits = Traits {
        pointer_bits,
        word_bits: 64,
        max_results: MAX_RESULTS,
        default_timing: Timing::Constant,
        chains_beside_multiply: 0,
        max_unroll: 4,
        vector_bits: 128,
    };
    Ok(Arc::new(Wasm { traits, wide_arithmetic }))
}

impl Wasm {
    fn is_memory64(&self) -> bool {
        self.traits.pointer_bits == 64
    }

    /// A pointer as the integer that it is; any other type as itself.
    fn numeric(&self, ty: Type) -> Type {
        if ty == Type::Ptr { self.traits.offset_type() } else { ty }
    }

    /// The type of the local that holds a value.
    fn holder(&self, ty: Type) -> ValType {
        match self.numeric(ty) {
            Type::F32 => ValType::F32,
            Type::F64 => ValType::F64,
            Type::I64 => ValType::I64,
            Type::Vector(..) => ValType::V128,
            _ => ValType::I32,
        }
    }
}

impl Target for Wasm {
    fn name(&self) -> &str {
        if self.is_memory64() { "wasm" } else { "wasm32" }
    }

    fn cpu(&self) -> &str {
        if self.wide_arithmetic { "wide-arithmetic" } else { "baseline" }
    }

    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn supports(&self, op: Op, ty: Type) -> bool {
        use Op::*;
        let is_word = matches!(ty, Type::I32 | Type::I64);
        match op {
            Load | Store | Select | Opaque | ZExt | SExt | Trunc | And | Or | Xor | ICmp(_) => true,
            PtrAdd | PtrToInt | IntToPtr | Bitcast | FConvert => true,
            Add | Sub | Mul | Shl | LShr | AShr => ty != Type::I1,
            SIToF | UIToF | FToSI | FToUI | Switch => is_word,
            AddC | SubB | UMulW | SMulW => self.wide_arithmetic && ty == Type::I64,
            // Engines call out for `memory.copy`, so short copies are better expanded. The rest come back as calls.
            MemCopy | MemMove | MemSet => false,
            _ => (is_word || ty.is_float()) && opcodes::arithmetic(op, self.holder(ty)).is_some(),
        }
    }

    fn supports_vector(&self, operation: VectorOp) -> bool {
        simd::supports(operation)
    }

    fn scales_indices(&self) -> bool {
        false
    }

    fn machine(&self) -> Option<&dyn Machine> {
        None
    }

    fn emit(&self, module: &Module, format: Format) -> Result<Vec<u8>> {
        ensure!(module.phase == Phase::Portable, "WebAssembly is made from the portable phase");
        let (bits, name) = (module.pointer_width(), self.name());
        ensure!(bits == self.traits.pointer_bits, "the code assumes {bits}-bit pointers, which `{name}` does not have");
        match format {
            Format::Object => sections::write(self, module),
            Format::Assembly => {
                let text = wasmprinter::print_bytes(sections::write(self, module)?);
                text.map(String::into_bytes).map_err(|error| Error::new(error.to_string()))
            }
            _ => bail!("`{name}` writes only an object, which is a whole module, and its assembly text"),
        }
    }

    fn check_host(&self) -> Result<()> {
        bail!("WebAssembly runs in an engine: compile it with `--emit obj`")
    }
}
