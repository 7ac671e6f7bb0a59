//! Closes a loop with a counter that falls to zero, because every target can test that without touching a carry.
//!
//! ```text
//! loop(i, c):                        k0 = n - i0
//!     ...                        loop(i, c, k):
//!     i2 = i + 1           =>        ...
//!     branch i2 != n                 k2 = k - 1
//!                                    branch k2 != 0
//! ```
//!
//! Where the trips cannot be counted but the test is `!=`, the distance to the limit serves instead. It reaches zero
//! exactly when the old test would have ended the loop, if ever.

use flagmir_mir::analysis::induction::{Count, ExitTest, Induction};
use flagmir_mir::analysis::{Flow, Homes, LiveUnits, Loop};
use flagmir_mir::target::{Machine, Meaning};
use flagmir_mir::{Block, Def, Edge, Emit, Function, InstData, IntCond, Op, Result, Sequence};

use crate::Context;

pub fn close_loops(f: &mut Function, cx: &mut Context) -> Result<()> {
    // Code for the count goes on the way in, where it must not come between a compare and its branch.
    f.split_critical_edges();
    let (machine, flow) = (cx.machine(), cx.flow(f));
    let mut wanted = flow
        .loops()
        .filter(|&this| machine.prefers_counting_down() || carries_a_flag(f, &flow, this, machine))
        .peekable();
    if wanted.peek().is_none() {
        return Ok(());
    }
    let (wanted, homes, mut changed) = (wanted.collect::<Vec<_>>(), Homes::new(f), false);
    let live = LiveUnits::new(f, &flow);
    for this in wanted {
        let induction = Induction::new(f, &flow, &homes, this, Some(machine), cx.traits().pointer_bits);
        let Some((test, induction)) = induction.and_then(|induction| Some((induction.exit_test(f)?, induction))) else {
            cx.remark_on_loop(f, &flow, this, || "no counter decides when the loop ends, so its test stays".into());
            continue;
        };
        let has_live_flag = |block: Block| {
            let edges = &f[block].edges;
            edges.iter().any(|edge: &Edge| {
                !live.on_entry(&flow, edge.to).is_empty() || edge.args.iter().any(|&arg| f.ty(arg).unit().is_some())
            })
        };
        if has_live_flag(induction.entry.block) || has_live_flag(test.exit.block) {
            continue;
        }
        let countable = induction.count(f, &test);
        let ends_at_zero = test.cond == IntCond::Ne && test.limit.is_none() && test.offset == test.counter.step;
        match countable {
            _ if ends_at_zero && (test.counter.step.abs() == 1 || countable.is_err()) => continue,
            Err(reason) if test.cond != IntCond::Ne => {
                cx.remark_on_loop(f, &flow, this, || format!("the loop's test stays: {reason}"))
            }
            _ => {
                close(f, &flow, &induction, &test, countable.ok());
                cx.remark_on_loop(f, &flow, this, || "the loop now counts to zero".into());
                changed = true;
            }
        }
    }
    if changed {
        super::select(f, cx)?;
        f.remove_dead_code(Some(machine));
    }
    Ok(())
}

/// Whether a saved flag goes round the loop, perhaps through joins.
fn carries_a_flag(f: &Function, flow: &Flow, this: Loop, machine: &dyn Machine) -> bool {
    let is_saved = |value| matches!(f.def(value), Def::Result(inst, _) if matches!(machine.meaning(f, inst), Meaning::Save { .. }));
    let edges = flow[this].blocks.iter().flat_map(|&block| &f[block].edges);
    flow[this].is_innermost
        && edges.filter(|edge| flow.contains(this, edge.to)).any(|edge| edge.args.iter().any(|&arg| is_saved(arg)))
}

fn close(f: &mut Function, flow: &Flow, induction: &Induction, test: &ExitTest, count: Option<Count>) {
    let step = if count.is_some() { -1 } else { test.counter.step };
    let start = Sequence::at_end(f, induction.entry.block, |out| match &count {
        Some(count) => induction.emit_trips(out, count),
        None => induction.emit_distance(out, test, test.offset - step),
    });
    let counter = f.add_param(flow[induction.this].header, f.ty(start));
    let (next, goes_on) = Sequence::at_end(f, test.exit.block, |out| {
        let next = out.op_imm(Op::Add, counter, step);
        (next, out.icmp_imm(if test.exit.edge == 1 { IntCond::Ne } else { IntCond::Eq }, next, 0))
    });
    let branch = f.terminator(test.exit.block);
    f[branch] = InstData { place: f[branch].place, ..InstData::new(Op::Branch, &[goes_on]) };
    induction.entry.edge_mut(f).args.push(start);
    induction.latch.edge_mut(f).args.push(next);
}
