//! DWARF's call frame information, which says at each instruction where the caller's frame and registers are.

use flagmir_mir::target::FrameStep;
use gimli::write::{
    Address, CallFrameInstruction as Rule, CommonInformationEntry, EhFrame, EndianVec, FrameDescriptionEntry,
    FrameTable, RelocateWriter, Relocation,
};
use gimli::{Encoding, LittleEndian, Register};

use super::{Architecture, is_in_prologue};

const WORD: i32 = 8;

/// Distances are in bytes below the stack pointer's value before the call.
#[derive(Clone, Default)]
struct State {
    stack_pointer: i32,
    frame_pointer: Option<i32>,
    saved: Vec<(Register, i32)>,
}

/// Turns one function's steps into rules.
pub(super) struct Tracker<'a> {
    architecture: &'a dyn Architecture,
    state: State,
    /// The whole frame, while an epilogue takes it down.
    remembered: Option<State>,
}

impl<'a> Tracker<'a> {
    pub fn new(architecture: &'a dyn Architecture) -> Self {
        let stack_pointer = if architecture.stack().call_pushes { WORD } else { 0 };
        Self { architecture, state: State { stack_pointer, ..State::default() }, remembered: None }
    }

    pub fn follow(&mut self, step: FrameStep, mut emit: impl FnMut(Rule)) {
        if step == FrameStep::Return {
            if let Some(whole) = self.remembered.take() {
                self.state = whole;
                emit(Rule::RestoreState);
            }
            return;
        }
        if !is_in_prologue(step) && self.remembered.is_none() {
            self.remembered = Some(self.state.clone());
            emit(Rule::RememberState);
        }
        let (state, register) = (&mut self.state, |reg| Register(self.architecture.dwarf_number(reg)));
        let (mut growth, mut saved) = (0, None);
        match step {
            FrameStep::Push(reg) => (growth, saved) = (WORD, Some((reg, 0))),
            FrameStep::Pop(_) => growth = -WORD,
            FrameStep::Allocate(bytes) => growth = bytes,
            FrameStep::Save(reg, offset) => saved = Some((reg, offset as i32)),
            FrameStep::SetFramePointer(reg) => {
                state.frame_pointer = Some(state.stack_pointer);
                emit(Rule::CfaRegister(register(reg)));
            }
            FrameStep::ResetStackPointer => {
                state.stack_pointer = state.frame_pointer.take().unwrap_or(state.stack_pointer);
                emit(Rule::CfaRegister(Register(self.architecture.stack().pointer)));
            }
            FrameStep::Return => {}
        }
        state.stack_pointer = state.stack_pointer.wrapping_add(growth);
        if growth != 0 && state.frame_pointer.is_none() {
            emit(Rule::CfaOffset(state.stack_pointer));
        }
        if let Some((reg, offset)) = saved {
            let depth = state.stack_pointer.wrapping_sub(offset);
            state.saved.push((register(reg), depth));
            emit(Rule::Offset(register(reg), depth.wrapping_neg()));
        }
        // A signal may overwrite what is below the stack pointer, and by then the register has its value back.
        let stack_pointer = state.stack_pointer;
        state.saved.extract_if(.., |saved| saved.1 > stack_pointer).for_each(|saved| emit(Rule::Restore(saved.0)));
    }
}

/// The assembler's spelling of a rule that a [`Tracker`] has given.
pub(super) fn directive(rule: &Rule) -> String {
    match *rule {
        Rule::CfaRegister(Register(number)) => format!(".cfi_def_cfa_register {number}"),
        Rule::CfaOffset(offset) => format!(".cfi_def_cfa_offset {offset}"),
        Rule::Offset(Register(number), offset) => format!(".cfi_offset {number}, {offset}"),
        Rule::Restore(Register(number)) => format!(".cfi_restore {number}"),
        Rule::RememberState => ".cfi_remember_state".to_owned(),
        Rule::RestoreState => ".cfi_restore_state".to_owned(),
        _ => unreachable!("a tracker gives no other rule"),
    }
}

/// The contents of `.eh_frame`. Each relocation is the distance to a function, whose position it has as its symbol.
pub(super) struct Section {
    pub bytes: EndianVec<LittleEndian>,
    pub relocations: Vec<Relocation>,
}

impl RelocateWriter for Section {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.relocations.push(relocation);
    }
}

/// Describes functions, given the size and the steps of each.
pub(super) fn section<'a>(
    architecture: &dyn Architecture,
    functions: impl Iterator<Item = (u32, &'a [(u32, FrameStep)])>,
) -> gimli::write::Result<Section> {
    let (stack, encoding) =
        (architecture.stack(), Encoding { format: gimli::Format::Dwarf32, version: 1, address_size: 8 });
    let mut common = CommonInformationEntry::new(encoding, 1, -WORD as i8, Register(stack.return_address));
    // Apple's linker expects distances of a pointer's width.
    let width =
        if architecture.system() == crate::System::Apple { gimli::DW_EH_PE_absptr } else { gimli::DW_EH_PE_sdata4 };
    common.fde_address_encoding = gimli::DW_EH_PE_pcrel | width;
    common.add_instruction(Rule::Cfa(Register(stack.pointer), Tracker::new(architecture).state.stack_pointer));
    if stack.call_pushes {
        common.add_instruction(Rule::Offset(Register(stack.return_address), -WORD));
    }
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for (symbol, (size, steps)) in functions.enumerate() {
        let mut entry = FrameDescriptionEntry::new(Address::Symbol { symbol, addend: 0 }, size);
        let mut tracker = Tracker::new(architecture);
        for &(offset, step) in steps.iter().filter(|step| step.0 < size) {
            tracker.follow(step, |rule| entry.add_instruction(offset, rule));
        }
        table.add_fde(common, entry);
    }
    let mut frames = EhFrame(Section { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() });
    table.write_eh_frame(&mut frames)?;
    Ok(frames.0)
}
