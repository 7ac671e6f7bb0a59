//! Loops come in many shapes, and later passes want one: a preheader, a single latch, and the test at the bottom. A loop
//! that is tested at the top gets a copy of that test as its guard, so that a simple counted loop is one block.
//!
//! ```text
//!     jump b1(0)                              %0 = icmp ult i64 0, %n
//! b1(i64 %i):                                 branch %0, b1, b3
//!     %1 = icmp ult i64 %i, %n            b1:
//!     branch %1, b2, b3           =>          jump b2(0)
//! b2:                                     b2(i64 %i):
//!     %2 = add i64 %i, 1                      %2 = add i64 %i, 1
//!     jump b1(%2)                             %1 = icmp ult i64 %2, %n
//!                                             branch %1, b2(%2), b3
//! ```

use flagmir_mir::analysis::{Entry, Flow, Loop};
use flagmir_mir::{Block, Edge, Emit, Function, Op, Result, Sequence, Values};
use smallvec::SmallVec;

use super::Duplicates;
use super::simplify::tidy_blocks;
use crate::{Context, Goal};

pub fn shape_loops(f: &mut Function, cx: &mut Context) -> Result<()> {
    add_preheaders_and_latches(f, cx);
    let flow = cx.flow(f);
    flow.loops().for_each(|this| step_lagging_counters(f, &flow, this));
    let largest_guard = if cx.settings.goal == Goal::Size { 4 } else { 24 };
    if !flow.loops().any(|this| is_tested_at_top(f, &flow, this, largest_guard)) {
        return Ok(());
    }
    // Empty blocks can hide a test at the bottom.
    cx.ordered_flow(f);
    tidy_blocks(f, cx);
    add_preheaders_and_latches(f, cx);
    let flow = cx.ordered_flow(f);
    let chosen: SmallVec<[Loop; 4]> =
        flow.loops().filter(|&this| is_tested_at_top(f, &flow, this, largest_guard)).collect();
    let mut duplicates = Duplicates::default();
    for this in chosen {
        let guard = duplicates.clone_region(f, &[flow[this].header])[0];
        let (entry, _) = flow.entry_and_latch(this).expect("a shaped loop has one of each");
        entry.edge_mut(f).to = guard;
    }
    duplicates.finish(f, cx);
    tidy_blocks(f, cx);
    add_preheaders_and_latches(f, cx);
    Ok(())
}

/// A parameter that is always one step behind a counter gets a step of its own, so that it is seen to count.
fn step_lagging_counters(f: &mut Function, flow: &Flow, this: Loop) {
    let Some((entry, latch)) = flow.entry_and_latch(this) else { return };
    let params = f[flow[this].header].params.clone();
    for (index, &param) in params.iter().enumerate() {
        let Some(ahead) = params.iter().position(|&other| other == latch.arg(f, index)) else { continue };
        let Some([from, step]) = f.made_by(latch.arg(f, ahead), Op::Add) else { continue };
        let constants = [entry.arg(f, index), step, entry.arg(f, ahead)].map(|value| f.signed(value));
        if let [Some(start), Some(by), Some(ahead_start)] = constants
            && from == params[ahead]
            && start.checked_add(by) == Some(ahead_start)
        {
            latch.edge_mut(f).args[index] = Sequence::at_end(f, latch.block, |out| out.add(param, step));
        }
    }
}

fn is_tested_at_top(f: &Function, flow: &Flow, this: Loop, largest_guard: usize) -> bool {
    let header = flow[this].header;
    let leaves = |block: Block| f[block].edges.iter().any(|edge| !flow.contains(this, edge.to));
    flow.entry_and_latch(this).is_some_and(|(_, latch)| !leaves(latch.block))
        && f[f.terminator(header)].op == Op::Branch
        && leaves(header)
        && f[header].insts.len() <= largest_guard
}

fn add_preheaders_and_latches(f: &mut Function, cx: &mut Context) {
    let flow = cx.flow(f);
    let mut changed = false;
    for this in flow.loops() {
        let header = flow[this].header;
        let (latches, entries): (SmallVec<[Entry; 2]>, SmallVec<[Entry; 2]>) =
            flow.predecessors(header).iter().copied().partition(|from| flow.contains(this, from.block));
        if flow.preheader(this).is_none() {
            funnel(f, &entries, header);
            changed = true;
        }
        if latches.len() > 1 {
            funnel(f, &latches, header);
            changed = true;
        }
    }
    if changed {
        cx.ordered_flow(f);
    }
}

/// Leads edges to their common destination through one new block.
fn funnel(f: &mut Function, entries: &[Entry], to: Block) {
    if let [only] = entries {
        f.split_edge(only.block, only.edge as usize);
        return;
    }
    let block = f.add_block();
    let args: Values = f[to].params.clone().iter().map(|&param| f.add_param(block, f.ty(param))).collect();
    f.terminate(block, Op::Jump, &[], [Edge { to, args }]);
    let jump = f.terminator(block);
    f[jump].place = f[f.terminator(entries[0].block)].place;
    entries.iter().for_each(|entry| entry.edge_mut(f).to = block);
}
