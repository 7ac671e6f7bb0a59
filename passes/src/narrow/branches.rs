//! Without a conditional move, a select is best a branch, and so is the `and` or `or` of two conditions. What only one side
//! needs moves to that side.
//!
//! ```text
//!     %1 = xor i16 %x, 0x1021                 branch %c, b1, b2(%x)
//!     %2 = select i16 %c, %1, %x      =>  b1:
//!                                             %1 = xor i16 %x, 0x1021
//!                                             jump b2(%1)
//!                                         b2(i16 %2):
//! ```

use flagmir_mir::analysis::{Flow, UseCounts};
use flagmir_mir::target::Timing;
use flagmir_mir::{Block, Edge, Effects, Emit, Function, Inst, Op, Result, Sequence, Type, Value, ValueMap, Values};
use rustc_hash::FxHashMap;

use crate::Context;

/// How far apart the selects of one branch may be, and how far back their operands are looked for.
const WINDOW: usize = 64;

pub fn branch_on_selects(f: &mut Function, cx: &mut Context) -> Result<()> {
    convert(f, cx, 0)
}

/// Before wide integers are split, the words of a select and the work for each side are still single instructions. Narrower
/// selects wait, because they may yet turn out to be carries.
pub fn branch_on_wide_selects(f: &mut Function, cx: &mut Context) -> Result<()> {
    convert(f, cx, cx.traits().word_bits + 1)
}

fn convert(f: &mut Function, cx: &mut Context, least_bits: u16) -> Result<()> {
    if cx.target.supports(Op::Select, Type::I8)
        || cx.target.supports(Op::Select, Type::I32)
        || cx.timing() == Timing::Constant
    {
        return Ok(());
    }
    cx.ordered_flow(f);
    f.remove_dead_code(None);
    let is_chosen = |f: &Function, inst: Inst| f[inst].op == Op::Select && f.ty(f.result(inst)).bits(0) >= least_bits;
    select_after_operations(f, is_chosen);
    let uses = UseCounts::new(f);
    for block in f.layout.clone() {
        let (insts, edges) = (std::mem::take(&mut f[block].insts), std::mem::take(&mut f[block].edges));
        let (mut current, mut at) = (block, 0);
        while at < insts.len() {
            if !is_chosen(f, insts[at]) {
                f[current].insts.push(insts[at]);
                at += 1;
                continue;
            }
            let group = group_from(f, &insts[at..]);
            let (selects, others): (Vec<Inst>, Vec<Inst>) =
                group.iter().partition(|&&inst| is_select_like(f, inst, group[0]));
            f[current].insts.extend(others);
            current = make_diamond(f, &uses, current, &selects);
            at += group.len();
        }
        f[current].edges = edges;
        if least_bits == 0 {
            split_condition(f, &uses, current);
        }
    }
    let flow = cx.ordered_flow(f);
    f.remove_dead_code(None);
    if least_bits == 0 {
        let uses = UseCounts::new(f);
        for &block in flow.order() {
            let branch = f.terminator(block);
            // A borrow that goes round a loop is no comparison.
            if f[branch].op == Op::Branch && uses.of(f[branch].args[0]) == 1 {
                repeat_borrows(f, block, branch);
            }
        }
        f.remove_dead_code(None);
        sink_into_sides(f, &flow);
    }
    Ok(())
}

/// Moves work past a branch to the one side that needs it, unless that side has no code of its own.
fn sink_into_sides(f: &mut Function, flow: &Flow) {
    let uses = UseCounts::new(f);
    for &side in flow.order() {
        let &[from] = flow.predecessors(side) else { continue };
        if f[from.block].edges.len() == 2 && f[side].insts.len() > 1 && flow.loop_of(side) == flow.loop_of(from.block) {
            let mut wanted = Vec::new();
            f.for_each_use(side, |value| wanted.push(value));
            let taken = take_private(f, &uses, from.block, wanted.into_iter());
            f[side].insts.splice(..0, taken);
        }
    }
}

/// `x + (c ? y : 0)` becomes `c ? x + y : x`, so that one side has nothing to do.
fn select_after_operations(f: &mut Function, is_chosen: impl Fn(&Function, Inst) -> bool) {
    let uses = UseCounts::new(f);
    for block in f.layout.clone() {
        Sequence::rebuild(f, block, |out, inst| {
            let (f, op) = (&*out.f, out.f[inst].op);
            let selected = |side: usize| {
                let select = f
                    .producer(f.arg(inst, side))
                    .filter(|&select| is_chosen(f, select) && uses.of(f.result(select)) == 1)?;
                let [condition, first, second] = f.args(select);
                (f.is_zero(first) != f.is_zero(second)).then(|| (f.arg(inst, 1 - side), condition, [first, second]))
            };
            let found = match op {
                Op::Add | Op::Or | Op::Xor => selected(1).or_else(|| selected(0)),
                Op::Sub => selected(1),
                _ => None,
            };
            let Some((other, condition, sides)) = found else { return out.append(inst) };
            let ty = out.ty(other);
            let [first, second] =
                sides.map(|side| if out.f.is_zero(side) { other } else { out.op(op, &[other, side], ty) });
            let chosen = out.select(condition, first, second);
            out.f.replace(out.f.result(inst), chosen);
        });
    }
    f.remove_dead_code(None);
}

fn is_select_like(f: &Function, inst: Inst, first: Inst) -> bool {
    f[inst].op == Op::Select && f[inst].args[0] == f[first].args[0]
}

/// All from a select up to the last one on its condition that can share its branch.
fn group_from<'a>(f: &Function, insts: &'a [Inst]) -> &'a [Inst] {
    let (mut results, mut length) = (Values::new(), 1);
    for (at, &inst) in insts.iter().enumerate().take(WINDOW) {
        if f[inst].args.iter().any(|arg| results.contains(arg)) {
            break;
        }
        if is_select_like(f, inst, insts[0]) {
            results.push(f.result(inst));
            length = at + 1;
        }
    }
    &insts[..length]
}

/// Takes from the block's end the instructions that serve only these uses.
fn take_private(f: &mut Function, uses: &UseCounts, block: Block, wanted: impl Iterator<Item = Value>) -> Vec<Inst> {
    let mut counts = FxHashMap::<Value, u32>::default();
    wanted.for_each(|value| *counts.entry(value).or_default() += 1);
    let (mut taken, mut is_memory_same) = (Vec::new(), true);
    for at in (0..f[block].insts.len()).rev().take(WINDOW) {
        let (inst, count) = (f[block].insts[at], |value: &Value| counts.get(value).copied().unwrap_or(0));
        let effects = f[inst].effects(None);
        is_memory_same &= effects.only_reads();
        let can_move = effects.only_reads() && (effects != Effects::Reads || is_memory_same);
        if can_move && f[inst].results.iter().all(|result| count(result) == uses.of(*result)) {
            f[inst].args.iter().for_each(|&arg| *counts.entry(arg).or_default() += 1);
            taken.insert(0, f[block].insts.remove(at));
        }
    }
    taken
}

/// Copies the subtractions of this block that lead to the branch's bit to just before the branch. Any that serve a
/// difference too stay for that, because a borrow that waits for its second user must leave its flag.
fn repeat_borrows(f: &mut Function, block: Block, branch: Inst) {
    let (mut bit, mut chain) = (f[branch].args[0], Vec::new());
    while let Some(inst) =
        f.producer(bit).filter(|inst| f[block].insts.iter().rev().take(WINDOW).any(|own| own == inst))
        && let Op::Xor | Op::SubB = f[inst].op
    {
        chain.push(inst);
        bit = f.arg(inst, if f[inst].op == Op::Xor { 0 } else { 2 });
    }
    if f.is_zero(bit) {
        let mut map = ValueMap::default();
        let copies: Vec<Inst> = chain.into_iter().rev().map(|inst| f.copy_inst(inst, &mut map)).collect();
        f.insert_before_terminator(block, copies);
        f[branch].args[0] = map.get(f[branch].args[0]);
    }
}

/// Ends the block with a branch on the selects' condition, and gives the block where they have their results.
fn make_diamond(f: &mut Function, uses: &UseCounts, block: Block, selects: &[Inst]) -> Block {
    let (mut condition, place, join) = (f[selects[0]].args[0], f[selects[0]].place, f.add_block());
    let edges = [1, 2].map(|side| {
        let values: Values = selects.iter().map(|&select| f[select].args[side]).collect();
        let (insts, arm) = (take_private(f, uses, block, values.iter().copied()), f.add_block());
        f[arm].insts = insts;
        f.terminate(arm, Op::Jump, &[], [Edge::new(join, &values)]);
        Edge::new(arm, &[])
    });
    selects.iter().for_each(|&select| f.attach_param(join, f.result(select)));
    // A comparison is cheaper to make again than to keep as a bit.
    if let Some(compare) = f.producer(condition).filter(|&inst| {
        matches!(f[inst].op, Op::ICmp(_)) && !f[block].insts.iter().rev().take(WINDOW).any(|&own| own == inst)
    }) && uses.of(condition) as usize == selects.len()
    {
        let copy = f.copy_inst(compare, &mut ValueMap::default());
        f[block].insts.push(copy);
        condition = f.result(copy);
    }
    f.terminate(block, Op::Branch, &[condition], edges);
    let branch = f.terminator(block);
    f[branch].place = place;
    split_condition(f, uses, block);
    join
}

/// Tests the second half of an `and` or an `or` only if the first leaves the matter open.
fn split_condition(f: &mut Function, uses: &UseCounts, block: Block) {
    let mut pending = vec![block];
    while let Some(block) = pending.pop() {
        let branch = f.terminator(block);
        let Some(&condition) = f[branch].args.first().filter(|_| f[branch].op == Op::Branch) else { continue };
        let Some(at) = f[block].insts.iter().rev().take(WINDOW).position(|&inst| f[inst].results.contains(&condition))
        else {
            continue;
        };
        let at = f[block].insts.len() - 1 - at;
        let both = f[block].insts[at];
        if !matches!(f[both].op, Op::And | Op::Or) || uses.of(condition) > 1 {
            continue;
        }
        let ([first, second], open) = (f.args(both), usize::from(f[both].op == Op::Or));
        f[block].insts.remove(at);
        f[block].insts.pop();
        let (insts, rest) = (take_private(f, uses, block, [second].into_iter()), f.add_block());
        f[rest].insts = insts;
        f.terminate(rest, Op::Branch, &[second], f[block].edges.clone());
        f[branch].args[0] = first;
        f[block].insts.push(branch);
        f[block].edges[open] = Edge::new(rest, &[]);
        pending.extend([block, rest]);
    }
}
