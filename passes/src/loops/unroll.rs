//! Unrolls counted loops of one block. The remainder is straight code that can be left after each round, so it bumps no
//! pointer and takes at most one branch.
//!
//! ```text
//!     rounds = trips / 4;  rest = trips % 4;  branch rounds == 0, tail, main
//! main:   body × 4;  bump the pointers;  branch --rounds != 0, main, after
//! after:  branch rest == 0, done, tail
//! tail:   body;  branch --rest == 0, done;  body;  branch --rest == 0, done;  body
//! ```
//!
//! Every test is against zero, which any target can do without touching a carry.

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::analysis::induction::{Count, Induction};
use flagmir_mir::analysis::{Flow, Homes, Loop, UseCounts};
use flagmir_mir::{Block, Edge, Effects, Emit, Function, IntCond, Op, Place, Result, Sequence, Type, Value, ValueMap};

use super::body::Body;
use super::overlap::{self, Hazard};
use super::{block_for, carries_a_flag};
use crate::portable::close_loop;
use crate::{Context, Goal};

/// The most instructions in the unrolled body of a carry loop, and of any other.
const CARRY_BUDGET: usize = 96;
const PLAIN_BUDGET: usize = 32;

pub fn unroll(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    if !flow.has_loops() || cx.traits().max_unroll < 2 || cx.settings.goal == Goal::Size {
        return Ok(());
    }
    let (homes, uses, mut map, mut changed) = (Homes::new(f), UseCounts::new(f), ValueMap::default(), false);
    let (pointer_bits, offset_type) = (cx.traits().pointer_bits, cx.traits().offset_type());
    let aliases = cx.target.groups_loads().then(|| Aliases::new(f, &flow, pointer_bits));
    for this in flow.loops().filter(|&this| flow[this].is_innermost) {
        let block = flow[this].header;
        let counted = |f: &Function| {
            let induction =
                Induction::new(f, &flow, &homes, this, None, pointer_bits).ok_or("it has several ways in or round")?;
            let test = induction.exit_test(f).ok_or("no counter decides when it ends")?;
            Ok((induction.count(f, &test)?, induction))
        };
        let factor = choose_factor(f, cx, &flow, this).and_then(|factor| counted(f).map(|_| factor));
        cx.remark_on_loop(f, &flow, this, || {
            factor.map_or_else(|reason| format!("not unrolled: {reason}"), |factor| format!("unrolled by {factor}"))
        });
        let Ok(factor) = factor else { continue };
        let done = close_loop(f, &flow, &uses, this).expect("a loop of one block has one exit");
        let Ok((count, induction)) = counted(f) else { continue };
        let hazards = aliases.as_ref().filter(|_| carries_a_flag(f, &flow, this));
        let hazards =
            hazards.and_then(|aliases| overlap::hazards(f, &induction, aliases, block, factor.into(), pointer_bits));
        let (body, place) = (Body::new(f, &induction, block, offset_type), f[f.terminator(block)].place);
        Unroller { f, map: &mut map, body: &body, induction: &induction, factor, done, place }.write(
            block,
            &count,
            hazards,
            offset_type,
        );
        changed = true;
    }
    if changed {
        cx.ordered_flow(f);
        f.remove_dead_code(None);
    }
    Ok(())
}

fn choose_factor(f: &Function, cx: &Context, flow: &Flow, this: Loop) -> Result<u32, &'static str> {
    let [block] = *flow[this].blocks else { return Err("it has several blocks") };
    let insts = &f[block].insts;
    if f[block].edges.len() != 2 || insts.iter().any(|&inst| f[inst].effects(None) == Effects::Unknown) {
        return Err("it makes a call or never ends");
    }
    // Counting and addresses are done once for all copies.
    let is_shared = |op| matches!(op, Op::PtrAdd | Op::Branch);
    let size = insts.iter().filter(|&&inst| !is_shared(f[inst].op)).count().saturating_sub(2).max(1);
    let most = match carries_a_flag(f, flow, this) {
        true => cx.settings.tuning.unroll.map_or(CARRY_BUDGET / size, |factor| factor as usize),
        false => (PLAIN_BUDGET / size).min(4),
    };
    let limit = cx.settings.tuning.unroll.unwrap_or(cx.traits().max_unroll);
    Some(most.min(limit as usize)).filter(|&most| most >= 2).map(|most| 1 << most.ilog2()).ok_or("its body is large")
}

struct Unroller<'a> {
    f: &'a mut Function,
    map: &'a mut ValueMap,
    body: &'a Body,
    induction: &'a Induction<'a>,
    factor: u32,
    done: Block,
    place: Place,
}

/// Ends a block that takes its first edge unless the value is zero.
fn branch_unless_zero(mut out: Sequence, block: Block, value: Value, edges: [Edge; 2]) {
    let is_nonzero = out.icmp_imm(IntCond::Ne, value, 0);
    out.f[block].insts.append(&mut out.insts);
    out.f.terminate(block, Op::Branch, &[is_nonzero], edges);
}

impl Unroller<'_> {
    fn write(mut self, rolled: Block, count: &Count, hazards: Option<Vec<Hazard>>, offset_type: Type) {
        let before = block_for(self.f, self.induction.entry);
        let start = self.f[before].edges[0].args.clone();
        let [mut enter, main, after, tail] = std::array::from_fn(|_| self.f.add_block());
        self.f[before].insts.pop();
        let mut out = Sequence::new(self.f, self.place);
        let trips = self.induction.emit_trips(&mut out, count);
        let (rest, shift) = (out.op_imm(Op::And, trips, self.factor - 1), self.factor.ilog2());
        let (rounds, has_rounds) = if count.is_never_zero {
            let rounds = out.op_imm(Op::LShr, trips, shift);
            (rounds, out.icmp_imm(IntCond::Ne, rounds, 0))
        } else {
            let (beyond_first, fewer) =
                (out.op_imm(Op::Add, trips, -i64::from(self.factor)), out.op_imm(Op::Add, trips, -1));
            let more_rounds = out.op_imm(Op::LShr, beyond_first, shift);
            (out.op_imm(Op::Add, more_rounds, 1), out.icmp_imm(IntCond::Ugt, fewer, self.factor - 2))
        };
        out.f[before].insts.append(&mut out.insts);
        out.f.terminate(before, Op::Branch, &[has_rounds], [Edge::new(enter, &[]), Edge::new(tail, &start)]);

        if let Some(overlaps) =
            overlap::emit_test(&mut out, self.induction, hazards.as_deref().unwrap_or_default(), offset_type)
        {
            let apart = out.f.add_block();
            out.f[enter].insts.append(&mut out.insts);
            out.f.terminate(enter, Op::Branch, &[overlaps], [Edge::new(rolled, &start), Edge::new(apart, &[])]);
            enter = apart;
        }
        self.f.terminate(
            enter,
            Op::Jump,
            &[],
            [Edge { to: main, args: start.iter().copied().chain([rounds]).collect() }],
        );

        let (params, left) = (self.body.add_params(self.f, main), self.f.add_param(main, self.f.ty(rounds)));
        let (mut run, mut out) = (self.body.run(self.map, &params), Sequence::new(self.f, self.place));
        (0..self.factor).for_each(|_| run.copy(&mut out));
        if hazards.is_some() {
            out.insts.sort_by_key(|&inst| out.f[inst].op == Op::Store);
        }
        let (again, leaving, left) = (run.again(&mut out), run.leaving(), out.op_imm(Op::Add, left, -1));
        let round = Edge { to: main, args: again.iter().copied().chain([left]).collect() };
        branch_unless_zero(out, main, left, [round, Edge::new(after, &[])]);
        branch_unless_zero(
            Sequence::new(self.f, self.place),
            after,
            rest,
            [Edge::new(tail, &again), Edge::new(self.done, &leaving)],
        );
        self.write_tail(tail, rest);
    }

    fn write_tail(&mut self, mut block: Block, mut rest: Value) {
        let params = self.body.add_params(self.f, block);
        let mut run = self.body.run(self.map, &params);
        for copies in 1..self.factor {
            let mut out = Sequence::new(self.f, self.place);
            run.copy(&mut out);
            let leave = Edge::new(self.done, &run.leaving());
            if copies + 1 == self.factor {
                self.f[block].insts = out.insts;
                return self.f.terminate(block, Op::Jump, &[], [leave]);
            }
            let next = out.f.add_block();
            rest = out.op_imm(Op::Add, rest, -1);
            branch_unless_zero(out, std::mem::replace(&mut block, next), rest, [Edge::new(next, &[]), leave]);
        }
    }
}
