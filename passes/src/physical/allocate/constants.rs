//! Loads constants and addresses, which regalloc2 knows nothing of.

use flagmir_mir::analysis::{Flow, Loop};
use flagmir_mir::target::{Conventions, Machine, Operand};
use flagmir_mir::{Block, Def, Emit, Function, Inst, Op, Sequence, Symbols, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::calls::is_direct_call;

/// Puts each constant or address that needs a register into one: just before its use, or before the loop if it is dear.
pub(super) fn load(
    f: &mut Function,
    flow: &Flow,
    machine: &dyn Machine,
    conventions: &dyn Conventions,
    symbols: &mut Symbols,
) {
    let mut hoisted = FxHashMap::<(Block, Value), Value>::default();
    let mut preheaders = FxHashMap::<Loop, Option<Block>>::default();
    for at in 0..f.layout.len() {
        let block = f.layout[at];
        let mut load = |out: &mut Sequence, symbols: &mut Symbols, value: Value| {
            let f = &mut *out.f;
            let is_call = |inst: &Inst| matches!(f[*inst].op, Op::Call(_));
            // This block's own list is being rebuilt, so a call in it shows among what is already written.
            let preheader = flow.loop_of(block).filter(|_| conventions.is_worth_hoisting(f, value)).and_then(|this| {
                let calls = || {
                    flow[this].blocks.iter().any(|&block| f[block].insts.iter().any(is_call))
                        || out.insts.iter().any(is_call)
                };
                *preheaders.entry(this).or_insert_with(|| flow.preheader(this).filter(|_| !calls()))
            });
            match preheader {
                Some(preheader) => *hoisted.entry((preheader, value)).or_insert_with(|| {
                    Sequence::at_end(f, preheader, |before| conventions.load_constant(before, symbols, value))
                }),
                None => conventions.load_constant(out, symbols, value),
            }
        };
        let passes_constant = f[block].edges.iter().any(|edge| edge.args.iter().any(|&arg| !f.is_computed(arg)));
        if !passes_constant
            && f[block].insts.iter().all(|&inst| unloaded(f, machine, conventions, symbols, inst).is_empty())
        {
            continue;
        }
        let mut latest: Option<(Value, Value, usize)> = None;
        Sequence::rebuild(f, block, |out, inst| {
            for at in unloaded(out.f, machine, conventions, symbols, inst) {
                let arg = out.f[inst].args[at];
                out.f[inst].args[at] = match out.f[inst].op {
                    Op::Machine(opcode)
                        if out.f.is_zero(arg)
                            && let Some(zero) = conventions.zero_register(opcode, at) =>
                    {
                        out.f.register(zero)
                    }
                    // A neighbour's load serves again, unless this instruction would overwrite it.
                    _ if let Some((_, loaded, _)) = latest
                        .filter(|&(constant, _, end)| constant == arg && at > 0 && out.insts.len() <= end + 2) =>
                    {
                        loaded
                    }
                    _ => {
                        let loaded = load(out, symbols, arg);
                        latest = (at > 0 && matches!(out.f[inst].op, Op::Machine(_))).then_some((
                            arg,
                            loaded,
                            out.insts.len(),
                        ));
                        loaded
                    }
                };
            }
            if out.f[inst].op == Op::Jump {
                for at in 0..out.f[block].edges[0].args.len() {
                    let arg = out.f[block].edges[0].args[at];
                    if !out.f.is_computed(arg) {
                        out.f[block].edges[0].args[at] = conventions.load_constant(out, symbols, arg);
                    }
                }
            }
            out.append(inst);
        });
    }
}

/// The positions of the arguments that must be in registers, and are not yet values that one can hold.
fn unloaded(
    f: &Function,
    machine: &dyn Machine,
    conventions: &dyn Conventions,
    symbols: &Symbols,
    inst: Inst,
) -> SmallVec<[usize; 4]> {
    let args = &f[inst].args;
    let Op::Machine(opcode) = f[inst].op else {
        return (usize::from(is_direct_call(f, inst))..args.len()).filter(|&at| !f.is_computed(args[at])).collect();
    };
    let mut positions = SmallVec::new();
    for (at, operand) in machine.row(opcode).placed_args() {
        match (operand, f.def(args[at])) {
            (_, Def::Result(..) | Def::Param(_)) | (Operand::Imm { .. } | Operand::Symbol, _) => {}
            (Operand::Mem(_), Def::Slot(_) | Def::Symbol(_)) if conventions.can_address(f, symbols, inst, args[at]) => {
            }
            _ => positions.push(at),
        }
        if matches!(operand, Operand::Mem(_)) && !f.is_computed(args[at + 1]) && !f.is_zero(args[at + 1]) {
            positions.push(at + 1);
        }
    }
    positions
}
