//! Stack frames.
//!
//! From the top down: the return address, pushed registers, saved vector registers, slots, and outgoing arguments. RBP
//! is a frame pointer only when a slot needs more alignment than the stack has.

use flagmir_mir::target::RegSet;
use flagmir_mir::{Block, Emit, Frame, Function, InstData, Op, Result, Sequence, Type, ensure};

use super::X86;
use super::abi::caller_saved;
use super::registers::{ALL_GENERAL, R11, RBP, RSP};
use super::table::{Address, Form, ISA, Key, Mn};
use crate::lowering::{SlotArea, written_registers};

const STACK_ALIGN: u32 = 16;
pub(super) const PAGE: u32 = 4096;

pub(super) fn needs_frame_pointer(f: &Function) -> bool {
    f.slots.values().any(|slot| slot.align > STACK_ALIGN)
}

/// RSP cannot be an index, and only a finished frame may change it.
pub(super) fn check_stack_pointer(f: &Function, data: &InstData) -> Result<()> {
    let Op::Machine(opcode) = data.op else { return Ok(()) };
    let is_index = ISA.table.row(opcode).memory().is_some_and(|at| f.reg(data.args[at + 1]) == Some(RSP));
    ensure!(!is_index, "`rsp` cannot be an index");
    let moves_stack = matches!(
        ISA.detail(opcode).key.mn,
        Mn::Push | Mn::Pop | Mn::Grow | Mn::SetFrame | Mn::AlignStack | Mn::ResetStack
    );
    let writes_it = moves_stack || data.results.iter().any(|&result| f.reg(result) == Some(RSP));
    ensure!(f.frame.is_some() || !writes_it, "it changes `rsp` before the frame is built");
    Ok(())
}

struct Layout {
    pushed: RegSet,
    vectors: RegSet,
    /// The alignment that the prologue forces, if the stack's own is too small.
    realign: Option<u32>,
    /// The room that is made after the pushes.
    room: u32,
    /// Where the vector registers go, within that room.
    vectors_at: u32,
}

/// Turns each direct call that only a return follows into a jump. Without slots, the callee can use nothing of the frame.
pub(super) fn make_tail_calls(x86: &X86, f: &mut Function) -> Result<()> {
    if !f.slots.is_empty() || x86.is_win64(&f.signature)? {
        return Ok(());
    }
    let only_returns = |f: &Function, mut block: Block, mut rest: usize| {
        for _ in 0..4 {
            match (&f[block].insts[rest..], &f[block].edges[..]) {
                (&[last], []) => return Key::of(f, last) == Some(Mn::Ret.only()),
                (&[last], [edge]) if f[last].op == Op::Jump => (block, rest) = (edge.to, 0),
                _ => break,
            }
        }
        false
    };
    for block in f.layout.clone() {
        let [.., call, _] = f[block].insts[..] else { continue };
        if Key::of(f, call) == Some(Mn::Call.key(false, Form::None)) && only_returns(f, block, f[block].insts.len() - 1)
        {
            f[call] = InstData { place: f[call].place, ..Mn::TailCall.only().with(&f[call].args) };
            f[block].insts.pop();
            f[block].edges.clear();
        }
    }
    Ok(())
}

pub(super) fn build(x86: &X86, f: &mut Function) -> Result<()> {
    let written = written_registers(f, &ISA.table);
    let calls = f.all_insts().any(|inst| Key::of(f, inst).is_some_and(|key| key.mn == Mn::Call));
    let realign = f.slots.values().map(|slot| slot.align).max().filter(|&align| align > STACK_ALIGN);
    let saved = if realign.is_some() { written.with(RBP) } else { written } - caller_saved(x86.is_win64(&f.signature)?);
    let (pushed, vectors) = (saved & ALL_GENERAL, saved - ALL_GENERAL);

    let slots = SlotArea::new(f);
    let (vectors_at, above) = (slots.bytes.next_multiple_of(16), 8 + 8 * pushed.len() as u32);
    let end = if vectors.is_empty() { slots.bytes } else { vectors_at + 16 * vectors.len() as u32 };
    let room =
        if calls || !f.slots.is_empty() || end > 0 { (end + above).next_multiple_of(STACK_ALIGN) - above } else { 0 };
    let layout = Layout { pushed, vectors, realign, room, vectors_at };

    let (entry, rsp, rbp) = (f.entry(), f.register(RSP), f.register(RBP));
    for at in 0..f.layout.len() {
        let block = f.layout[at];
        if f.slots.is_empty() && room + above == 8 {
            break;
        }
        Sequence::rebuild(f, block, |out, inst| {
            if block == entry && out.insts.is_empty() {
                layout.write_prologue(out);
            }
            slots.address(out.f, inst, rsp, (if realign.is_some() { rbp } else { rsp }, room + above));
            if Key::of(out.f, inst).is_some_and(|key| matches!(key.mn, Mn::Ret | Mn::TailCall)) {
                layout.write_epilogue(out);
            }
            out.append(inst);
        });
    }
    f.slots.clear();
    f.frame = Some(Frame { bytes: room + above - 8 });
    Ok(())
}

impl Layout {
    fn step(out: &mut Sequence, mn: Mn, constant: i64) {
        let constant = out.int(Type::I64, constant);
        let mut data = mn.only().with(&[constant]);
        data.results.extend((mn == Mn::Probe).then(|| out.f.register(R11)));
        out.emit(data, &[]);
    }

    fn vector_places(&self, out: &mut Sequence) -> Vec<(flagmir_mir::Value, Address)> {
        let rsp = out.f.register(RSP);
        let offsets = (self.vectors_at as i32..).step_by(16);
        self.vectors.iter().zip(offsets).map(|(reg, at)| (out.f.register(reg), Address::new(out.f, rsp, at))).collect()
    }

    /// Realigning only lowers RSP, so slots stay below the vector registers that were saved before it.
    fn write_prologue(&self, out: &mut Sequence) {
        for reg in self.pushed.iter() {
            let reg = out.f.register(reg);
            out.emit(Mn::Push.only().with(&[reg]), &[]);
        }
        // Touch each page in turn, so that a guard page cannot be stepped over.
        let reach = self.room + self.realign.unwrap_or(0);
        if reach >= PAGE {
            Self::step(out, Mn::Probe, reach.into());
        }
        if self.room > 0 {
            Self::step(out, Mn::Grow, self.room.into());
        }
        for (reg, address) in self.vector_places(out) {
            out.emit(address.between(Mn::SaveVector.only(), &[], &[reg]), &[]);
        }
        if let Some(align) = self.realign {
            out.emit(Mn::SetFrame.only().with(&[]), &[]);
            Self::step(out, Mn::AlignStack, align.into());
        }
    }

    fn write_epilogue(&self, out: &mut Sequence) {
        if self.realign.is_some() {
            out.emit(Mn::ResetStack.only().with(&[]), &[]);
        }
        for (reg, address) in self.vector_places(out) {
            let data = address.between(Mn::RestoreVector.only(), &[], &[]);
            out.emit(InstData { results: [reg][..].into(), ..data }, &[]);
        }
        if self.room > 0 {
            Self::step(out, Mn::Grow, -i64::from(self.room));
        }
        for reg in self.pushed.iter().collect::<Vec<_>>().into_iter().rev() {
            let results = [out.f.register(reg)][..].into();
            out.emit(InstData { results, ..Mn::Pop.only().with(&[]) }, &[]);
        }
    }
}
