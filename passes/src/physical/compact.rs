//! Folds together callee-saved registers that only ever hold short-lived values at different times, so that fewer are
//! saved. regalloc2 spreads such values over all that it is given.

use flagmir_mir::target::{Constraint, Operand, Reg, RegSet};
use flagmir_mir::{Effects, Function, Op, Result};

use crate::Context;

pub fn compact(f: &mut Function, cx: &mut Context) -> Result<()> {
    let machine = cx.machine();
    let Some(conventions) = machine.conventions().filter(|_| f.frame.is_none()) else { return Ok(()) };
    let (table, free) = (machine.table(), conventions.abi(&f.signature)?.clobbers);
    let written: RegSet = f.all_insts().flat_map(|inst| &f[inst].results).filter_map(|&result| f.reg(result)).collect();
    let mut local = written - free;
    if local.len() < 2 {
        return Ok(());
    }
    // Backwards through each block: what is live together, and what must stay where it is.
    let mut meets = [RegSet::NONE; 128];
    for &block in &f.layout {
        let mut live = RegSet::NONE;
        for &inst in f[block].insts.iter().rev() {
            let Op::Machine(opcode) = f[inst].op else { continue };
            let row = table.row(opcode);
            let [results, args] = [&f[inst].results, &f[inst].args]
                .map(|values| values.iter().filter_map(|&value| f.reg(value)).collect::<RegSet>());
            local = row.args.iter().chain(&row.results).fold(local - row.clobbers, |local, operand| match *operand {
                Operand::Reg(_, Constraint::Fixed(reg) | Constraint::FixedEarly(reg)) => local.without(reg),
                Operand::Reg(_, Constraint::Early) => local - results,
                _ => local,
            });
            // A call of another convention may take its arguments in them.
            local = if row.effects == Effects::Unknown && !row.clobbers.is_empty() { RegSet::NONE } else { local };
            (results & local).iter().for_each(|reg| meets[reg.index()] = meets[reg.index()] | live | results);
            live = (live - results) | args;
        }
        local = local - live;
    }
    let mut target: [Option<Reg>; 128] = [None; 128];
    let mut groups: Vec<(Reg, RegSet)> = Vec::new();
    for reg in local.iter() {
        let is_apart = |members: RegSet| {
            !meets[reg.index()].meets(members) && members.iter().all(|other| !meets[other.index()].contains(reg))
        };
        match groups.iter_mut().find(|(first, members)| {
            table.registers[first.index()].class == table.registers[reg.index()].class && is_apart(*members)
        }) {
            Some((first, members)) => (target[reg.index()], *members) = (Some(*first), members.with(reg)),
            None => groups.push((reg, RegSet::of(&[reg]))),
        }
    }
    for inst in f.all_insts().filter(|_| groups.len() < local.len()).collect::<Vec<_>>() {
        let mut data = f[inst].clone();
        for value in data.args.iter_mut().chain(&mut data.results) {
            *value = f.reg(*value).and_then(|reg| target[reg.index()]).map_or(*value, |reg| f.register(reg));
        }
        f[inst] = data;
    }
    Ok(())
}
