//! Passes on the target's instructions, before registers are allocated.

mod carry_loops;
mod dual_chains;
mod keep_flags;
mod loop_closing;
mod schedule;

pub use carry_loops::carry_loops;
pub use dual_chains::dual_chains;
pub use loop_closing::close_loops;
pub(crate) use loop_closing::count_down;
pub use schedule::schedule;

use flagmir_mir::target::{Machine, Meaning, Selection, Timing, Units};
use flagmir_mir::{Function, Inst, Op, Result, ensure};

use crate::{Context, Goal};

/// Replaces portable operations by the target's instructions. Every carry is left in a register between instructions:
/// this is the plain path, which later passes only shorten.
pub fn select(f: &mut Function, cx: &mut Context) -> Result<()> {
    let (flow, machine) = (cx.ordered_flow(f), cx.machine());
    f.is_small |= cx.settings.goal == Goal::Size;
    let timing = cx.timing();
    Selection::run(f, &flow, cx.symbols, machine, timing)?;
    if timing == Timing::Constant {
        for inst in f.all_insts() {
            let Op::Machine(opcode) = f[inst].op else { continue };
            let name = || machine.row(opcode).name.concat();
            ensure!(!machine.hides_a_branch(opcode), at f[inst].place, "`{}` cannot run in constant time", name());
        }
    }
    f.apply_replacements();
    f.split_critical_edges();
    Ok(())
}

/// Lets the target replace loops by its block instructions.
pub fn replace_loops(f: &mut Function, cx: &mut Context) -> Result<()> {
    let (machine, flow) = (cx.machine(), cx.flow(f));
    if flow.has_loops() && machine.replace_loops(f, &flow) {
        let flow = cx.ordered_flow(f);
        f.remove_redundant_params(&flow);
        f.apply_replacements();
        select(f, cx)?;
        f.remove_dead_code(Some(machine));
    }
    Ok(())
}

/// The meaning of each instruction, asked for once.
struct Meanings(Vec<Meaning>);

impl Meanings {
    /// None if no carry is ever saved, when the passes on carries have nothing to do.
    fn if_any_save(f: &Function, machine: &dyn Machine) -> Option<Self> {
        let carries = Units::of(machine.carry_units());
        let reads_one_flag = |&inst: &Inst| matches!(f[inst].args[..], [only] if f.ty(only).unit().is_some_and(|unit| carries.contains(unit)));
        f.all_insts().filter(reads_one_flag).find(|&inst| matches!(machine.meaning(f, inst), Meaning::Save { .. }))?;
        let mut meanings = vec![Meaning::Unknown; f.insts.len()];
        for inst in f.all_insts().filter(|&inst| matches!(f[inst].op, Op::Machine(_))) {
            meanings[inst.as_u32() as usize] = machine.meaning(f, inst);
        }
        Some(Self(meanings))
    }

    fn of(&self, inst: Inst) -> Meaning {
        self.0.get(inst.as_u32() as usize).copied().unwrap_or(Meaning::Unknown)
    }

    fn of_value(&self, f: &Function, value: flagmir_mir::Value) -> Meaning {
        f.producer(value).map_or(Meaning::Unknown, |inst| self.of(inst))
    }
}
