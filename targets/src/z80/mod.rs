//! The Zilog Z80. C is its carry unit, and it has an allocator of its own.

mod abi;
mod allocate;
mod line;
mod listing;
mod meaning;
mod output;
mod peephole;
mod registers;
mod routines;
mod searches;
mod select;
mod step;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use flagmir_mir::analysis::Flow;
use flagmir_mir::target::{
    Class, Code, Conventions, Format, Machine, Meaning, Opcode, RegSet, Selection, Table, Target, Timing, Traits, Unit,
    Units,
};
use flagmir_mir::{
    Block, Emit, Frame, Function, Inst, InstData, Module, Op, Result, Sequence, Symbols, Type, Value, bail, ensure,
};

pub use output::Image;
use registers::{BYTE, CF, F, INDEX, SP, WORD, cell, is_pair};
use step::Step;
use table::{ISA, Key};

struct Z80 {
    cpu: String,
    /// The undocumented halves of IX and IY may be used.
    has_halves: bool,
    /// The alternate BC, DE and HL may be used.
    has_exx: bool,
    /// The convention of signatures that name none.
    convention: &'static str,
    traits: Traits,
}

pub(crate) fn new(rest: &str, cpu: Option<&str>) -> Result<Arc<dyn Target>> {
    ensure!(rest.is_empty(), "the target `z80` takes no system, such as `{rest}`");
    const FEATURES: [&str; 3] = ["halves", "exx", "sdcccall0"];
    let name = cpu.unwrap_or("z80");
    let words: Vec<&str> = name.split('+').collect();
    let is_known = words[0] == "z80" && words[1..].iter().all(|word| FEATURES.contains(word));
    ensure!(is_known, "z80 has no CPU `{name}`; it has `z80`, followed by any of: +{}", FEATURES.join(", +"));
    let [has_halves, has_exx, is_old] = FEATURES.map(|feature| words.contains(&feature));
    let traits = Traits {
        pointer_bits: 16,
        word_bits: 16,
        max_results: 2,
        default_timing: Timing::Variable,
        chains_beside_multiply: 0,
        max_unroll: 1,
        vector_bits: 0,
    };
    let convention = if is_old { "sdcccall0" } else { "sdcccall1" };
    Ok(Arc::new(Z80 { cpu: name.to_owned(), has_halves, has_exx, convention, traits }))
}

impl Target for Z80 {
    fn name(&self) -> &str {
        "z80"
    }

    fn cpu(&self) -> &str {
        &self.cpu
    }

    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn supports(&self, op: Op, ty: Type) -> bool {
        use Op::*;
        match op {
            _ if ty.is_float() => false,
            And | Or | Xor | ZExt | SExt | Trunc | Opaque | Branch | Return | Call(_) => true,
            _ if ty == Type::I1 => false,
            Add | Sub | Mul | UDiv | URem | Shl | LShr | AShr | Bswap | AddC | SubB | ICmp(_) => true,
            // A product of bytes is best left in a word, with what is added to it.
            UMulW => ty == Type::I16,
            PtrAdd | PtrToInt | IntToPtr | Load | Store | MemCopy | MemMove | MemSet => true,
            RotL | RotR => true,
            _ => false,
        }
    }

    fn machine(&self) -> Option<&dyn Machine> {
        Some(self)
    }

    fn emit(&self, module: &Module, format: Format) -> Result<Vec<u8>> {
        output::write(module, format)
    }

    fn check_host(&self) -> Result<()> {
        bail!("Z80 code runs only on the emulator")
    }
}

impl Machine for Z80 {
    fn table(&self) -> &Table {
        &ISA.table
    }

    fn class_of(&self, ty: Type) -> Option<Class> {
        match ty {
            Type::Int(1 | 8) => Some(BYTE),
            Type::I16 | Type::Ptr => Some(WORD),
            _ => None,
        }
    }

    fn has(&self, opcode: Opcode) -> bool {
        self.has_exx || Key::of(opcode).0 != Key::Exx
    }

    fn check(&self, f: &Function, _: &Symbols, data: &InstData) -> Result<()> {
        let Op::Machine(opcode) = data.op else { return Ok(()) };
        let (key, shape) = Key::of(opcode);
        let memory = ISA.table.row(opcode).memory();
        ensure!(memory.is_none_or(|at| f.is_zero(data.args[at + 1])), "an address has no index");
        let registers = || data.args.iter().chain(&data.results).filter_map(|&value| f.reg(value));
        if registers().next().is_none() {
            return Ok(());
        }
        ensure!(!key.facts().text.is_empty(), "it belongs to the machine phase");
        let is_half = |reg| !is_pair(reg) && cell(reg) & INDEX != 0;
        ensure!(self.has_halves || !registers().any(is_half), "the halves of IX and IY need the CPU `z80+halves`");
        let (step, facts) = (Step::read(f, (key, shape), data), key.facts());
        let operands =
            step.args.iter().map(|arg| arg.reg()).zip(&facts.args).chain(step.results.into_iter().zip(&facts.results));
        let fits = operands.into_iter().all(|(reg, kind)| reg.is_none_or(|reg| cell(reg) & kind.cells != 0));
        ensure!(
            fits && step.is_possible() && !registers().any(|reg| reg == F || reg == SP),
            "it cannot have these registers"
        );
        Ok(())
    }

    fn select(&self, selection: &mut Selection, inst: Inst) -> Result<()> {
        select::select(selection, inst)
    }

    fn meaning(&self, f: &Function, inst: Inst) -> Meaning {
        meaning::of(f, inst).unwrap_or(Meaning::Unknown)
    }

    /// Under constant timing, the comparisons that branch inside are selected only for branches.
    fn hides_a_branch(&self, opcode: Opcode) -> bool {
        use Key::*;
        let key = Key::of(opcode).0;
        !matches!(key, TestWord | Copy | Move | MoveUp | Fill | FillOn | Trap | JpHl | TailCall)
            && ["jr ", "jp ", "call @mul", "call @div"].iter().any(|jump| key.facts().text.contains(jump))
    }

    fn replace_loops(&self, f: &mut Function, flow: &Flow) -> bool {
        searches::replace_loops(f, flow, self)
    }

    fn carry_units(&self) -> &[Unit] {
        &[CF]
    }

    fn save(&self, out: &mut Sequence, flag: Value, inverted: bool) -> Value {
        meaning::save(out, flag, inverted)
    }

    fn restore(&self, out: &mut Sequence, bit: Value, _: Unit, inverted: bool, _: Units) -> Value {
        meaning::restore(out, bit, inverted)
    }

    fn has_flagless_form(&self, f: &Function, inst: Inst) -> bool {
        meaning::as_steps(f, inst).is_some()
    }

    fn write_flagless_form(&self, out: &mut Sequence, inst: Inst) {
        let (from, by) = meaning::as_steps(out.f, inst).expect("the caller asked first");
        let by = out.int(Type::I16, by);
        let stepped = meaning::make(out, Key::Step, &[from, by]);
        out.f.replace(out.f.result(inst), stepped);
    }

    fn branch_unless_zero(&self, out: &mut Sequence, value: Value, ty: Type, _: Units) {
        meaning::branch_unless_zero(out, value, ty)
    }

    fn prefers_counting_down(&self) -> bool {
        true
    }

    fn counter_bits(&self) -> u16 {
        8
    }

    fn allocate(&self, functions: &mut [Function], symbols: &Symbols, reserved: RegSet) -> Result<()> {
        allocate::allocate(self, functions, symbols, reserved)
    }

    fn conventions(&self) -> Option<&dyn Conventions> {
        None
    }

    /// The allocator builds frames itself, because it also pushes and pops.
    fn build_frame(&self, f: &mut Function) -> Result<()> {
        ensure!(f.slots.is_empty(), "physical Z80 code keeps its own frame, so it cannot have slots");
        f.frame = Some(Frame { bytes: 0 });
        Ok(())
    }

    fn peephole(&self, f: &mut Function, block: Block, live_after: &[Units]) {
        peephole::improve(f, block, live_after)
    }

    fn loop_alignment(&self, _: usize) -> u16 {
        0
    }

    fn encode(&self, _: &Function) -> Result<Code> {
        bail!("Z80 code has absolute addresses, so only a whole module can be encoded")
    }

    fn far_jump(&self, address: u64) -> Vec<u8> {
        vec![0xc3, address as u8, (address >> 8) as u8]
    }
}
