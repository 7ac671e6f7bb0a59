//! Loads and copies that the allocator cannot place well by itself.

use flagmir_mir::analysis::{Flow, Loop};
use flagmir_mir::target::{Constraint, Conventions, Machine, Operand, Reg};
use flagmir_mir::{Block, Def, Emit, Function, Inst, Op, Sequence, Symbols, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::calls::{Pins, is_direct_call};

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

/// Gives a value its own copy for a loop that needs it in one register, if it arrives in another. regalloc2 would split
/// the value at its first such use, inside the loop.
pub(super) fn copy_pinned(
    f: &mut Function,
    flow: &Flow,
    machine: &dyn Machine,
    conventions: &dyn Conventions,
    pins: &Pins,
) {
    struct Pinned {
        value: Value,
        reg: Reg,
        /// Dominates every use, and is outside their loops.
        home: Block,
        uses: SmallVec<[(Inst, usize); 16]>,
        is_in_loop: bool,
    }
    if !flow.has_loops() {
        return;
    }
    let mut all: Vec<Pinned> = Vec::new();
    for (block, inst) in f.layout.iter().flat_map(|&block| f[block].insts.iter().map(move |&inst| (block, inst))) {
        let Op::Machine(opcode) = f[inst].op else { continue };
        let row = machine.row(opcode);
        for (at, operand) in row.placed_args() {
            let (Operand::Reg(_, Constraint::Fixed(reg)), value) = (operand, f[inst].args[at]) else { continue };
            let arrives_in =
                f[f.entry()].params.iter().position(|&param| param == value).map(|index| pins.entry[index]);
            let is_overwritten = row
                .results
                .iter()
                .any(|result| matches!(*result, Operand::Reg(_, Constraint::Fixed(same)) if same == reg));
            if is_overwritten || arrives_in.is_none_or(|arrives_in| arrives_in == reg) {
                continue;
            }
            let known = all.iter().position(|known| (known.value, known.reg) == (value, reg)).unwrap_or_else(|| {
                all.push(Pinned { value, reg, home: block, uses: SmallVec::new(), is_in_loop: false });
                all.len() - 1
            });
            all[known].home = flow.common_dominator(all[known].home, block);
            all[known].is_in_loop |= flow.depth(block) > 0;
            all[known].uses.push((inst, at));
        }
    }
    for Pinned { value, mut home, uses, .. } in all.into_iter().filter(|pinned| pinned.is_in_loop) {
        while flow.depth(home) > 0 {
            home = flow.dominator(home).expect("the entry is in no loop");
        }
        let ty = f.ty(value);
        let mut out = Sequence::new(f, f.place);
        let copy = out.emit(conventions.copy(value, ty, ty), &[ty]);
        // First, so that the register it arrives in is free for others.
        f[home].insts.insert(0, copy);
        uses.into_iter().for_each(|(inst, at)| f[inst].args[at] = f.result(copy));
    }
}
