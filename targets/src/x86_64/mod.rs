//! x86-64. CF and, with ADX, OF are its carry units.

mod abi;
mod assembly;
mod conduct;
mod dispatch;
mod encode;
mod flags;
mod frame;
mod listing;
mod meaning;
mod moves;
mod peephole;
mod registers;
mod rows;
mod select;
mod table;
#[cfg(test)]
mod tests;
mod unwind;
mod vector;

use std::sync::Arc;

use flagmir_mir::target::{
    Class, Code, Conduct, Conventions, Format, Machine, Meaning, Opcode, Selection, Table, Target, Timing, Traits,
    Unit, Units,
};
use flagmir_mir::{
    Block, Function, Inst, InstData, Module, Op, Result, Sequence, Symbol, Symbols, Type, Value, VectorOp, bail, ensure,
};

use crate::System;
use registers::{CF, GENERAL, OF, VECTOR};
use table::ISA;

/// Each level has all that the ones before it have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    /// SSE2.
    Baseline,
    /// AVX2, FMA, BMI1, BMI2, LZCNT, POPCNT and ADX.
    Adx,
    /// AVX-512 F, VL, BW, DQ, VBMI and IFMA.
    Avx512,
}

impl Level {
    const ALL: [Level; 3] = [Level::Baseline, Level::Adx, Level::Avx512];

    fn name(self) -> &'static str {
        ["baseline", "adx", "avx512"][self as usize]
    }

    #[cfg(target_arch = "x86_64")]
    fn of_host() -> Option<Level> {
        macro_rules! has {
            ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        Some(match () {
            _ if !has!("avx2" "fma" "bmi1" "bmi2" "lzcnt" "popcnt" "adx") => Level::Baseline,
            _ if !has!("avx512f" "avx512vl" "avx512bw" "avx512dq" "avx512vbmi" "avx512ifma") => Level::Adx,
            _ => Level::Avx512,
        })
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn of_host() -> Option<Level> {
        None
    }
}

struct X86 {
    name: String,
    system: System,
    level: Level,
    /// The code also has versions for the lower levels.
    dispatches: bool,
    traits: Traits,
}

pub(crate) fn new(rest: &str, cpu: Option<&str>) -> Result<Arc<dyn Target>> {
    let level = match cpu.unwrap_or("baseline") {
        "dispatch" => Some(Level::Avx512),
        "native" => Level::of_host(),
        name => Level::ALL.into_iter().find(|level| level.name() == name),
    };
    let Some(level) = level else {
        bail!(
            "x86_64 has no CPU `{}`; it has: baseline, adx, avx512, dispatch, and native on an x86-64 host",
            cpu.unwrap_or_default()
        );
    };
    let system = System::named(rest)?;
    let traits = Traits {
        pointer_bits: 64,
        word_bits: 64,
        max_results: 2,
        default_timing: Timing::Constant,
        // MUL destroys the flags; MULX does not.
        chains_beside_multiply: if level >= Level::Adx { 2 } else { 0 },
        max_unroll: 8,
        vector_bits: 128 << level as u16,
    };
    Ok(Arc::new(X86 {
        name: system.triple("x86_64", rest),
        system,
        level,
        dispatches: cpu == Some("dispatch"),
        traits,
    }))
}

impl Target for X86 {
    fn name(&self) -> &str {
        &self.name
    }

    fn cpu(&self) -> &str {
        if self.dispatches { "dispatch" } else { self.level.name() }
    }

    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn supports(&self, op: Op, ty: Type) -> bool {
        use Op::*;
        let is_word = matches!(ty, Type::I32 | Type::I64);
        match op {
            _ if ty.is_vector() => self.supports_vector(VectorOp::on(op, ty)),
            And | Or | Xor | ZExt | SExt | Trunc | Load | Store | Opaque | Select | Branch | Return | Call(_) => true,
            _ if ty == Type::I1 => false,
            UDiv | SDiv | URem | SRem | Bswap | UMulW | SMulW | SIToF | FToSI => is_word,
            Clz | Ctz | Popcnt => is_word && self.level >= Level::Adx,
            UIToF | FToUI | MemCopy | MemMove | MemSet => false,
            _ => true,
        }
    }

    fn supports_vector(&self, operation: VectorOp) -> bool {
        vector::supports(self, operation)
    }

    fn multiplies_from_memory(&self) -> bool {
        true
    }

    fn logic_overwrites_carry(&self) -> bool {
        true
    }

    /// SBB destroys OF, and the NOT that would make a subtraction fit ADOX costs more than taking turns.
    fn takes_turns(&self, subtracts: bool) -> bool {
        subtracts
    }

    fn lesser_versions(&self) -> Vec<Arc<dyn Target>> {
        let rest = self.name.split_once('-').map_or("", |(_, rest)| rest);
        let lesser = Level::ALL.into_iter().filter(|&level| self.dispatches && level < self.level);
        lesser.map(|level| new(rest, Some(level.name())).expect("this target was made from the same name")).collect()
    }

    fn add_dispatch(&self, module: &mut Module, entries: &[(Symbol, Vec<Symbol>)]) -> Result<()> {
        dispatch::add(module, entries, self.system)
    }

    fn machine(&self) -> Option<&dyn Machine> {
        Some(self)
    }

    fn emit(&self, module: &Module, format: Format) -> Result<Vec<u8>> {
        match format {
            Format::Assembly => assembly::write(self, module).map(String::into_bytes),
            Format::Object => crate::object::write(self, module),
            _ => bail!("x86_64 writes only assembly text and objects"),
        }
    }

    fn check_host(&self) -> Result<()> {
        let Some(host) = Level::of_host() else { bail!("this host cannot run x86-64 code") };
        ensure!(
            host >= self.level || self.dispatches,
            "this host cannot run `{}` code; its CPU is `{}`",
            self.level.name(),
            host.name()
        );
        let same_convention = (self.system == System::Windows) == (System::HOST == System::Windows);
        ensure!(same_convention, "this host cannot call code for `{}`", self.name);
        Ok(())
    }
}

impl Machine for X86 {
    fn table(&self) -> &Table {
        &ISA.table
    }

    fn class_of(&self, ty: Type) -> Option<Class> {
        match ty {
            Type::Int(1 | 8 | 16 | 32 | 64) | Type::Ptr => Some(GENERAL),
            Type::F32 | Type::F64 => Some(VECTOR),
            Type::Vector(..) => vector::class_of(self, ty),
            _ => None,
        }
    }

    fn has(&self, opcode: Opcode) -> bool {
        ISA.detail(opcode).level <= self.level
    }

    fn check(&self, f: &Function, _: &Symbols, data: &InstData) -> Result<()> {
        frame::check_stack_pointer(f, data)
    }

    fn select(&self, selection: &mut Selection, inst: Inst) -> Result<()> {
        select::select(self, selection, inst)
    }

    fn meaning(&self, f: &Function, inst: Inst) -> Meaning {
        meaning::of(self, f, inst)
    }

    fn carry_units(&self) -> &[Unit] {
        if self.level >= Level::Adx { &[CF, OF] } else { &[CF] }
    }

    fn save(&self, out: &mut Sequence, flag: Value, inverted: bool) -> Value {
        flags::save(out, flag, inverted)
    }

    fn restore(&self, out: &mut Sequence, bit: Value, unit: Unit, inverted: bool, keep: Units) -> Value {
        flags::restore(out, bit, unit, inverted, keep)
    }

    fn has_flagless_form(&self, f: &Function, inst: Inst) -> bool {
        flags::flagless_form(self, f, inst).is_some()
    }

    fn write_flagless_form(&self, out: &mut Sequence, inst: Inst) {
        flags::write_flagless_form(self, out, inst)
    }

    fn branch_unless_zero(&self, out: &mut Sequence, value: Value, ty: Type, keep: Units) {
        flags::branch_unless_zero(self, out, value, ty, keep)
    }

    fn add_in_unit(&self, out: &mut Sequence, inst: Inst, carry_in: Value) -> Value {
        flags::add_in_unit(out, inst, carry_in)
    }

    fn conduct(&self) -> Option<&dyn Conduct> {
        Some(self)
    }

    fn conventions(&self) -> Option<&dyn Conventions> {
        Some(self)
    }

    fn build_frame(&self, f: &mut Function) -> Result<()> {
        frame::make_tail_calls(self, f)?;
        vector::clear_upper_halves(f);
        frame::build(self, f)
    }

    fn peephole(&self, f: &mut Function, block: Block, live_after: &[Units]) {
        peephole::improve(f, block, live_after)
    }

    fn short_reach(&self, f: &Function, branch: Inst) -> Option<usize> {
        (table::Key::of(f, branch)?.mn == table::Mn::Jrcxnz).then_some(24)
    }

    fn loop_alignment(&self, instructions: usize) -> u16 {
        // A long loop's place hardly matters, and the padding before it is run on every short call.
        match instructions {
            ..=8 => 32,
            9..=24 => 64,
            _ => 16,
        }
    }

    fn encode(&self, f: &Function) -> Result<Code> {
        encode::encode(&listing::Listing::new(f)?)
    }

    fn far_jump(&self, address: u64) -> Vec<u8> {
        encode::far_jump(address)
    }
}
