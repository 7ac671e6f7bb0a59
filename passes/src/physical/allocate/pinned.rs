//! Copies that keep values which need one register out of each other's way.
//!
//! regalloc2 settles such a conflict by splitting a value at the first use that it cannot serve, which is often inside a
//! loop. With these copies in place, it has nothing to split.

use flagmir_mir::analysis::{Flow, Homes};
use flagmir_mir::target::{Constraint, Conventions, Machine, Operand, Reg, RegSet};
use flagmir_mir::{Block, Function, Inst, InstData, Op, Value, ValueMap};

use super::calls::Pins;

/// An operand that must be in a given register, and stays there.
struct Need {
    block: Block,
    inst: Inst,
    value: Value,
    reg: Reg,
}

pub(super) fn separate(
    f: &mut Function,
    flow: &Flow,
    machine: &dyn Machine,
    conventions: &dyn Conventions,
    pins: &Pins,
) {
    let needs = if flow.has_loops() { find_needs(f, machine) } else { Vec::new() };
    let in_loops: RegSet = needs.iter().filter(|need| flow.depth(need.block) > 0).map(|need| need.reg).collect();
    if needs.is_empty() {
        return;
    }
    let copy = |f: &mut Function, value: Value| {
        let ty = f.ty(value);
        f.add_inst(InstData { place: f.place, ..conventions.copy(value, ty, ty) }, &[ty])
    };

    // A value that waits out a loop is copied where it is needed, so that the loop can have its register.
    let homes = Homes::new(f);
    for need in needs.iter().filter(|need| need.inst == f.terminator(need.block)).take(64).collect::<Vec<_>>() {
        let Some(home) = homes.of(f, need.value).filter(|&home| flow.depth(home) >= flow.depth(need.block)) else {
            continue;
        };
        let is_between = |block| (flow.number(home) + 1..flow.number(need.block)).contains(&flow.number(block));
        if flow.loops().any(|this| flow[this].depth > flow.depth(need.block) && is_between(flow[this].header)) {
            let inst = copy(f, need.value);
            let copied = f.result(inst);
            for &block in flow.order()[flow.number(need.block)..]
                .iter()
                .take(8)
                .filter(|&&block| flow.dominates(need.block, block))
            {
                f.rewrite_uses_in(block, |_, value| if value == need.value { copied } else { value });
            }
            f[need.block].insts.insert(0, inst);
        }
    }

    // A parameter leaves at once if a loop needs its register for another value, or needs it in another register.
    let (entry, mut copies, mut map) = (f.entry(), Vec::new(), ValueMap::default());
    for (param, &arrives_in) in f[entry].params.clone().into_iter().zip(&pins.entry) {
        let wanted_in =
            needs.iter().find(|need| need.value == param && flow.depth(need.block) > 0).map(|need| need.reg);
        if wanted_in.map_or(in_loops.contains(arrives_in), |reg| reg != arrives_in) {
            let inst = copy(f, param);
            map.set(param, f.result(inst));
            copies.insert(if wanted_in.is_some() { copies.len() } else { 0 }, inst);
        }
    }
    if !copies.is_empty() {
        f.rewrite_uses(|_, value| map.get(value));
        f[entry].insts.splice(..0, copies);
    }
}

fn find_needs(f: &Function, machine: &dyn Machine) -> Vec<Need> {
    let fixed =
        |operand: &Operand| if let Operand::Reg(_, Constraint::Fixed(reg)) = *operand { Some(reg) } else { None };
    let mut needs = Vec::new();
    for (block, inst) in f.layout.iter().flat_map(|&block| f[block].insts.iter().map(move |&inst| (block, inst))) {
        let Op::Machine(opcode) = f[inst].op else { continue };
        let row = machine.row(opcode);
        for (at, operand) in row.placed_args() {
            let kept = fixed(&operand).filter(|&reg| !row.results.iter().any(|result| fixed(result) == Some(reg)));
            needs.extend(kept.map(|reg| Need { block, inst, value: f[inst].args[at], reg }));
        }
    }
    needs
}
