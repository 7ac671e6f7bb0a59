//! AArch64. N, Z, C and V are its units, and C is the one that carries.

mod abi;
mod assembly;
mod check;
mod conduct;
mod encode;
mod fields;
mod flags;
mod frame;
mod immediates;
mod listing;
mod meaning;
mod moves;
mod neon;
mod peephole;
mod registers;
mod rows;
mod select;
mod table;
mod unwind;

use std::sync::Arc;

use flagmir_mir::target::{
    Class, Code, Conduct, Conventions, Format, Machine, Meaning, Opcode, Selection, Table, Target, Timing, Traits,
    Unit, Units,
};
use flagmir_mir::{
    Block, Function, Inst, InstData, Module, Op, Result, Sequence, Symbols, Type, Value, VectorOp, bail, ensure,
};

use crate::System;
use registers::{C, Cc, GENERAL, VECTOR};
use table::{ISA, Mn};

const IS_HOST: bool = cfg!(all(target_arch = "aarch64", target_endian = "little"));

struct AArch64 {
    name: String,
    system: System,
    traits: Traits,
}

pub(crate) fn new(rest: &str, cpu: Option<&str>) -> Result<Arc<dyn Target>> {
    let cpu = cpu.unwrap_or("baseline");
    ensure!(
        cpu == "baseline" || (cpu == "native" && IS_HOST),
        "aarch64 has no CPU `{cpu}`; it has: baseline, and native on an AArch64 host"
    );
    let system = System::named(rest)?;
    ensure!(system != System::Windows, "aarch64 has no support for Windows; name a system such as `aarch64-linux`");
    let traits = Traits {
        pointer_bits: 64,
        word_bits: 64,
        max_results: abi::ARGUMENT_REGISTERS.into(),
        default_timing: Timing::Constant,
        // They take turns in C.
        chains_beside_multiply: 2,
        max_unroll: 8,
        vector_bits: neon::BITS,
    };
    Ok(Arc::new(AArch64 { name: system.triple("aarch64", rest), system, traits }))
}

impl Target for AArch64 {
    fn name(&self) -> &str {
        &self.name
    }

    fn cpu(&self) -> &str {
        "baseline"
    }

    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn supports(&self, op: Op, ty: Type) -> bool {
        use Op::*;
        match op {
            And | Or | Xor | ZExt | SExt | Trunc | Load | Store | Opaque | Select | Branch | Return | Call(_) => true,
            Add | Sub | Mul | Shl => ty != Type::I1,
            UMulW | SMulW => ty == Type::I64,
            FCmp(cond) => Cc::after_float_compare(cond).is_some(),
            URem | SRem | RotL | MemCopy | MemMove | MemSet => false,
            _ => ty.bits(64) >= 32,
        }
    }

    fn supports_vector(&self, operation: VectorOp) -> bool {
        neon::supports(operation)
    }

    fn groups_loads(&self) -> bool {
        true
    }

    fn machine(&self) -> Option<&dyn Machine> {
        Some(self)
    }

    fn emit(&self, module: &Module, format: Format) -> Result<Vec<u8>> {
        match format {
            Format::Assembly => assembly::write(self, module).map(String::into_bytes),
            Format::Object => crate::object::write(self, module),
            _ => bail!("aarch64 writes only assembly text and objects"),
        }
    }

    fn check_host(&self) -> Result<()> {
        ensure!(IS_HOST, "this host cannot run AArch64 code");
        ensure!(self.system == System::HOST, "this host cannot call code for `{}`", self.name);
        Ok(())
    }
}

impl Machine for AArch64 {
    fn table(&self) -> &Table {
        &ISA.table
    }

    fn class_of(&self, ty: Type) -> Option<Class> {
        match ty {
            Type::Int(1 | 8 | 16 | 32 | 64) | Type::Ptr => Some(GENERAL),
            Type::F32 | Type::F64 => Some(VECTOR),
            Type::Vector(..) => neon::holds(ty).then_some(VECTOR),
            _ => None,
        }
    }

    fn has(&self, _: Opcode) -> bool {
        true
    }

    fn check(&self, f: &Function, _: &Symbols, data: &InstData) -> Result<()> {
        check::check(f, data)
    }

    fn select(&self, selection: &mut Selection, inst: Inst) -> Result<()> {
        select::select(selection, inst)
    }

    fn meaning(&self, f: &Function, inst: Inst) -> Meaning {
        meaning::of(f, inst)
    }

    fn carry_units(&self) -> &[Unit] {
        &[C]
    }

    fn save(&self, out: &mut Sequence, flag: Value, inverted: bool) -> Value {
        flags::save(out, flag, inverted)
    }

    fn restore(&self, out: &mut Sequence, bit: Value, _: Unit, inverted: bool, _: Units) -> Value {
        flags::restore(out, bit, inverted)
    }

    fn has_flagless_form(&self, f: &Function, inst: Inst) -> bool {
        flags::flagless_form(f, inst).is_some()
    }

    fn write_flagless_form(&self, out: &mut Sequence, inst: Inst) {
        flags::write_flagless_form(out, inst)
    }

    fn branch_unless_zero(&self, out: &mut Sequence, value: Value, ty: Type, _: Units) {
        flags::branch_unless_zero(out, value, ty)
    }

    fn access_bytes(&self, opcode: Opcode) -> Option<u32> {
        let key = ISA.detail(opcode).key;
        match key.mn {
            Mn::Ldr | Mn::Ldrs | Mn::Ld1r | Mn::Str => Some(key.size.bytes()),
            Mn::Ldp | Mn::Stp => Some(2 * key.size.bytes()),
            _ => None,
        }
    }

    fn can_pair(&self, opcode: Opcode) -> bool {
        peephole::pair_of(ISA.detail(opcode).key).is_some()
    }

    fn conduct(&self) -> Option<&dyn Conduct> {
        Some(self)
    }

    fn conventions(&self) -> Option<&dyn Conventions> {
        Some(self)
    }

    fn build_frame(&self, f: &mut Function) -> Result<()> {
        frame::build(f);
        Ok(())
    }

    fn peephole(&self, f: &mut Function, block: Block, _: &[Units]) {
        peephole::improve(f, block)
    }

    fn loop_alignment(&self, instructions: usize) -> u16 {
        if instructions > 8 { 16 } else { 32 }
    }

    fn encode(&self, f: &Function) -> Result<Code> {
        encode::encode(f)
    }

    fn far_jump(&self, address: u64) -> Vec<u8> {
        encode::far_jump(address)
    }
}
