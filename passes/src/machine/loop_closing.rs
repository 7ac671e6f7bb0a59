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
//!
//! A count that is wider than the target's cheapest counter is split in two: the loop counts its low part, and a new loop
//! round that counts the rest.

use flagmir_mir::analysis::induction::{Count, ExitTest, Induction};
use flagmir_mir::analysis::{Entry, Flow, Homes, LiveUnits, Loop, UseCounts};
use flagmir_mir::target::{Machine, Meaning};
use flagmir_mir::{Block, Def, Edge, Emit, Function, InstData, IntCond, Op, Result, Sequence, Type, Value, Values};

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
    let (live, mut uses, mut splits) = (LiveUnits::new(f, &flow), None, Vec::new());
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
        let is_wide = test.counter.ty.bits(cx.traits().pointer_bits) > machine.counter_bits();
        let is_narrow_machine = machine.counter_bits() < cx.traits().word_bits;
        let mut is_only_counter = || {
            let uses = uses.get_or_insert_with(|| UseCounts::new(f));
            let index = f[flow[this].header].params.iter().position(|&param| param == test.counter.param);
            index.is_some_and(|index| {
                uses.of(test.counter.param).saturating_add(uses.of(induction.latch.arg(f, index))) <= 3
            })
        };
        // With few registers, a second counter must earn its place, and so must the code that works out the count.
        let (is_spare, is_kept) = (is_narrow_machine && is_only_counter(), carries_a_flag(f, &flow, this, machine));
        let is_crowded = !flow[this].is_innermost || f[flow[this].header].params.len() > 2;
        let is_dear = !test.counter.step.unsigned_abs().is_power_of_two()
            || (test.cond != IntCond::Ne
                && !countable.is_ok_and(|count| count.is_guarded)
                && (f.is_small || !is_spare))
            || (!is_spare && (f.is_small || ends_at_zero || is_crowded));
        let can_split = is_wide && is_bottom_tested(f, &induction, &test) && (!f.is_small || is_kept);
        match countable {
            _ if is_narrow_machine && is_dear && !is_kept => {
                cx.remark_on_loop(f, &flow, this, || "the loop's test stays: a counter would cost more".into())
            }
            Ok(count) if can_split => {
                splits.extend(close_in_parts(f, &flow, &induction, &count, machine.counter_bits()));
                cx.remark_on_loop(f, &flow, this, || "the loop now counts to zero, in a narrow counter".into());
                changed = true;
            }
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
    splits.into_iter().for_each(|split| add_outer_loop(f, split));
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
    count_down(f, flow, induction, test, start, step);
}

/// Ends the loop when a new counter reaches zero, in place of its test. Gives the counter's value after each step.
pub(crate) fn count_down(
    f: &mut Function,
    flow: &Flow,
    induction: &Induction,
    test: &ExitTest,
    start: Value,
    step: i64,
) -> Value {
    let counter = f.add_param(flow[induction.this].header, f.ty(start));
    let (next, goes_on) = Sequence::at_end(f, test.exit.block, |out| {
        let next = out.op_imm(Op::Add, counter, step);
        (next, out.icmp_imm(if test.exit.edge == 1 { IntCond::Ne } else { IntCond::Eq }, next, 0))
    });
    let branch = f.terminator(test.exit.block);
    f[branch] = InstData { place: f[branch].place, ..InstData::new(Op::Branch, &[goes_on]) };
    induction.entry.edge_mut(f).args.push(start);
    induction.latch.edge_mut(f).args.push(next);
    next
}

/// Whether nothing is done between the test and the next trip.
fn is_bottom_tested(f: &Function, induction: &Induction, test: &ExitTest) -> bool {
    let stays = f[test.exit.block].edges[1 - test.exit.edge as usize].to;
    stays == induction.latch.block && f[stays].insts.len() == 1
}

/// A loop that counts the low part of its trips, and how often that count must reach zero.
struct Split {
    entry: Entry,
    latch: Entry,
    exit: Entry,
    rounds: Value,
}

fn close_in_parts(f: &mut Function, flow: &Flow, induction: &Induction, count: &Count, bits: u16) -> Option<Split> {
    let (low, rounds) = Sequence::at_end(f, induction.entry.block, |out| {
        let (trips, narrow) = (induction.emit_trips(out, count), Type::Int(bits));
        let width = out.ty(trips).bits(0);
        let rest = Type::Int(width - bits);
        if let Some(trips) = out.f.unsigned(trips) {
            let rounds = (trips.wrapping_sub(1) as u64 & u64::MAX >> (64 - width)) >> bits;
            return (out.int(narrow, trips as i128), (rounds != 0).then(|| out.int(rest, rounds + 1)));
        }
        // A low part of zero is a whole round, so each part is one more than that of `trips - 1`.
        let less = out.op_imm(Op::Add, trips, -1);
        let high = out.op_imm(Op::LShr, less, bits);
        let [low, high] = [(less, narrow), (high, rest)].map(|(part, ty)| {
            let part = out.trunc(part, ty);
            out.op_imm(Op::Add, part, 1)
        });
        (low, Some(high))
    });
    count_down(f, flow, induction, &count.test, low, -1);
    Some(Split { entry: induction.entry, latch: induction.latch, exit: count.test.exit, rounds: rounds? })
}

fn add_outer_loop(f: &mut Function, Split { entry, latch, exit, rounds }: Split) {
    let (header, again) = (entry.edge_mut(f).to, latch.edge_mut(f).args.clone());
    let (outer, test) = (f.add_block(), f.add_block());
    let params: Values = f[header].params.clone().into_iter().map(|param| f.add_param(outer, f.ty(param))).collect();
    let counter = f.add_param(outer, f.ty(rounds));
    f.terminate(outer, Op::Jump, &[], [Edge::new(header, &params)]);
    entry.edge_mut(f).to = outer;
    entry.edge_mut(f).args.push(rounds);
    let done = std::mem::replace(exit.edge_mut(f), Edge::new(test, &[]));
    let mut out = Sequence::new(f, f[f.terminator(exit.block)].place);
    let next = out.op_imm(Op::Add, counter, -1);
    let goes_on = out.icmp_imm(IntCond::Ne, next, 0);
    f[test].insts = out.insts;
    f.terminate(test, Op::Branch, &[goes_on], [Edge::new(outer, &[&again[..], &[next]].concat()), done]);
}
