//! Unrolls counted loops of one block. The remainder is straight code that can be left after each round, so it bumps no
//! pointer and takes at most one branch.
//!
//! ```text
//!         rounds = trips / 4;  rest = trips % 4;  branch rounds == 0, after, main
//! main:   body × 4;  bump the pointers;  branch --rounds != 0, main, after
//! after:  branch rest == 0, done
//!         body;  branch --rest == 0, done;  body;  branch --rest == 0, done;  body
//! ```
//!
//! Every test is against zero, which any target can do without touching a carry. Beside two live carries such a test is
//! dearer, so there an odd round goes first and the remainder is left only after pairs.

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::analysis::induction::{Count, Induction};
use flagmir_mir::analysis::{Flow, Homes, Loop, UseCounts};
use flagmir_mir::target::Target;
use flagmir_mir::{
    Block, Edge, Effects, Emit, Function, Inst, IntCond, Op, Place, Result, Sequence, Type, Value, ValueMap,
};

use super::body::Body;
use super::overlap::{self, Hazard};
use super::{MOST_WIDENED, block_for, carries_a_flag, check_worth_widening};
use crate::carries::takes_turns;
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
    let (homes, uses, mut map, mut unrolled) = (Homes::new(f), UseCounts::new(f), ValueMap::default(), 0);
    let (pointer_bits, offset_type) = (cx.traits().pointer_bits, cx.traits().offset_type());
    let mut aliases = None;
    for this in flow.loops().filter(|&this| flow[this].is_innermost) {
        let block = flow[this].header;
        let counted = |f: &Function| {
            let induction =
                Induction::new(f, &flow, &homes, this, None, pointer_bits).ok_or("it has several ways in or round")?;
            let test = induction.exit_test(f).ok_or("no counter decides when it ends")?;
            if test.cond != IntCond::Ne && !test.counter.step.unsigned_abs().is_power_of_two() {
                return Err("counting its rounds would take a division");
            }
            Ok((induction.count(f, &test)?, induction))
        };
        let room = (unrolled < MOST_WIDENED).then_some(()).ok_or("the function has too many loops");
        let factor =
            room.and_then(|()| choose_factor(f, cx, &flow, this)).and_then(|factor| counted(f).map(|_| factor));
        cx.remark_on_loop(f, &flow, this, || {
            factor.map_or_else(|reason| format!("not unrolled: {reason}"), |factor| format!("unrolled by {factor}"))
        });
        let Ok(factor) = factor else { continue };
        let stores_last = cx.target.groups_loads() || is_obstructed(f, &flow, this, cx.target);
        if aliases.is_none() && (stores_last || takes_turns(f, block, cx.target)) {
            aliases = Some(Aliases::new(f, &cx.flow(f), pointer_bits));
        }
        let done = close_loop(f, &flow, &uses, this).expect("a loop of one block has one exit");
        let Ok((count, induction)) = counted(f) else { continue };
        let by_turns = takes_turns(f, block, cx.target);
        let reorders = by_turns || (stores_last && carries_a_flag(f, &flow, this, cx.target));
        let hazards = aliases.as_ref().filter(|_| reorders);
        let hazards =
            hazards.and_then(|aliases| overlap::hazards(f, &induction, aliases, block, factor.into(), pointer_bits));
        let carries = f[block].params.iter().filter(|&&param| f.ty(param) == Type::I1).count();
        let in_pairs = factor > 2 && cx.tuning(f).remainder_step.map_or(carries > 1, |step| step == 2);
        let (body, place) = (Body::new(f, &induction, block, offset_type), f[f.terminator(block)].place);
        Unroller { f, map: &mut map, body: &body, induction: &induction, factor, in_pairs, stores_last, done, place }
            .write(block, &count, hazards, offset_type);
        unrolled += 1;
    }
    if unrolled > 0 {
        cx.ordered_flow(f);
        f.remove_dead_code(None);
    }
    Ok(())
}

/// Whether logic overwrites the loop's carry. The scheduler can take that out of the chain once the loads come first.
fn is_obstructed(f: &Function, flow: &Flow, this: Loop, target: &dyn Target) -> bool {
    let is_logic = |&inst: &Inst| matches!(f[inst].op, Op::And | Op::Or | Op::Xor) && f.ty(f.result(inst)) == Type::I64;
    target.logic_overwrites_carry()
        && f[flow[this].header].insts.iter().any(is_logic)
        && carries_a_flag(f, flow, this, target)
}

fn choose_factor(f: &Function, cx: &Context, flow: &Flow, this: Loop) -> Result<u32, &'static str> {
    let [block] = *flow[this].blocks else { return Err("it has several blocks") };
    let insts = &f[block].insts;
    if f[block].is_cold || !carries_a_flag(f, flow, this, cx.target) {
        check_worth_widening(f, flow, this)?;
    }
    if f[block].edges.len() != 2 || insts.iter().any(|&inst| f[inst].effects(None) == Effects::Unknown) {
        return Err("it makes a call or never ends");
    }
    // Counting and addresses are done once for all copies.
    let is_shared = |op| matches!(op, Op::PtrAdd | Op::Branch);
    let size = insts.iter().filter(|&&inst| !is_shared(f[inst].op)).count().saturating_sub(2).max(1);
    let most = match carries_a_flag(f, flow, this, cx.target) {
        // A turn holds each of its limbs in a register.
        true if takes_turns(f, block, cx.target) && !cx.target.groups_loads() => {
            cx.tuning(f).unroll.unwrap_or(4) as usize
        }
        true => cx.tuning(f).unroll.map_or(CARRY_BUDGET / size, |factor| factor as usize),
        false => (PLAIN_BUDGET / size).min(4),
    };
    let limit = cx.tuning(f).unroll.unwrap_or(cx.traits().max_unroll);
    Some(most.min(limit as usize)).filter(|&most| most >= 2).map(|most| 1 << most.ilog2()).ok_or("its body is large")
}

struct Unroller<'a> {
    f: &'a mut Function,
    map: &'a mut ValueMap,
    body: &'a Body,
    induction: &'a Induction<'a>,
    factor: u32,
    in_pairs: bool,
    /// Where accesses are reordered: all stores go last, and not just the loads that they might overlap first.
    stores_last: bool,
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
        let mut block = block_for(self.f, self.induction.entry);
        let (mut values, mut out) = (self.f[block].edges[0].args.clone(), Sequence::new(self.f, self.place));
        out.f[block].insts.pop();
        let trips = self.induction.emit_trips(&mut out, count);
        let (left_over, shift) = (out.op_imm(Op::And, trips, self.factor - 1), self.factor.ilog2());
        let rest = if self.in_pairs { out.op_imm(Op::LShr, left_over, 1) } else { left_over };
        // Without that proof, a count of zero stands for the whole range of its type.
        let rounds = if count.is_never_zero {
            out.op_imm(Op::LShr, trips, shift)
        } else {
            let (fewer, next) = (out.op_imm(Op::Add, trips, -1), out.icmp_imm(IntCond::Eq, left_over, 0));
            let (whole, ty) = (out.op_imm(Op::LShr, fewer, shift), out.f.ty(trips));
            let last = out.zext(next, ty);
            out.add(whole, last)
        };
        let start = values.clone();
        for value in &mut values {
            // Loaded once, and not on each of the edges below.
            if !out.f.is_computed(*value) && out.f.ty(*value) != Type::I1 {
                *value = out.opaque(*value);
            }
        }
        let overlaps =
            overlap::emit_test(&mut out, self.induction, hazards.as_deref().unwrap_or_default(), offset_type);
        if let Some(overlaps) = overlaps {
            let apart = out.f.add_block();
            out.f[rolled].is_cold = true;
            out.f[block].insts.append(&mut out.insts);
            out.f.terminate(block, Op::Branch, &[overlaps], [Edge::new(rolled, &start), Edge::new(apart, &[])]);
            block = apart;
        }
        let mut leaving = self.body.leaving_before(out.f);
        if self.in_pairs {
            let ([single, even], odd) = (std::array::from_fn(|_| out.f.add_block()), out.op_imm(Op::And, trips, 1));
            branch_unless_zero(out, block, odd, [Edge::new(single, &[]), self.body.edge(even, &values, &leaving)]);
            let (mut run, mut out) = (self.body.run(self.map, &start), Sequence::new(self.f, self.place));
            run.copy(&mut out);
            let onward = self.body.edge(even, &run.again(&mut out), &run.leaving());
            self.f[single].insts = out.insts;
            self.f.terminate(single, Op::Jump, &[], [onward]);
            (block, (values, leaving)) = (even, self.body.add_params_and_results(self.f, even));
        } else {
            out.f[block].insts.append(&mut out.insts);
        }
        let [main, after] = std::array::from_fn(|_| self.f.add_block());
        let enter = Edge { to: main, args: values.iter().copied().chain([rounds]).collect() };
        branch_unless_zero(
            Sequence::new(self.f, self.place),
            block,
            rounds,
            [enter, self.body.edge(after, &values, &leaving)],
        );
        self.write_main(main, after, self.f.ty(rounds), hazards.is_some());
        self.write_tail(after, rest);
    }

    fn write_main(&mut self, main: Block, after: Block, counter: Type, loads_first: bool) {
        let (params, left) = (self.body.add_params(self.f, main), self.f.add_param(main, counter));
        let (mut run, mut out) = (self.body.run(self.map, &params), Sequence::new(self.f, self.place));
        (0..self.factor).for_each(|_| run.copy(&mut out));
        if loads_first {
            let (f, copied) = (&*out.f, out.insts.clone());
            let stored: Vec<Value> =
                out.insts.iter().filter(|&&inst| f[inst].op == Op::Store).map(|&inst| f.arg(inst, 1)).collect();
            let is_early = |inst: Inst| {
                f[inst].op == Op::Load && params.contains(&f.arg(inst, 0)) && !stored.contains(&f.arg(inst, 0))
            };
            // Their products follow them at once, so that the two can be one instruction.
            let is_ready = |&arg: &Value| match f.producer(arg) {
                Some(inst) if copied.contains(&inst) => is_early(inst),
                _ => true,
            };
            let rank = |inst: Inst| match f[inst].op {
                op if self.stores_last => u8::from(op == Op::Store),
                Op::UMulW if f[inst].args.iter().all(is_ready) => 1,
                _ => 2 * u8::from(!is_early(inst)),
            };
            out.insts.sort_by_cached_key(|&inst| rank(inst));
        }
        let (again, left) = (run.again(&mut out), out.op_imm(Op::Add, left, -1));
        let round = Edge { to: main, args: again.iter().copied().chain([left]).collect() };
        branch_unless_zero(out, main, left, [round, self.body.edge(after, &again, &run.leaving())]);
    }

    fn write_tail(&mut self, mut block: Block, mut rest: Value) {
        let (params, mut leaving) = self.body.add_params_and_results(self.f, block);
        let (mut run, mut out) = (self.body.run(self.map, &params), Sequence::new(self.f, self.place));
        let step = 1 + u32::from(self.in_pairs);
        for number in 0..self.factor / step - 1 {
            let next = out.f.add_block();
            rest = if number == 0 { rest } else { out.op_imm(Op::Add, rest, -1) };
            branch_unless_zero(
                out,
                std::mem::replace(&mut block, next),
                rest,
                [Edge::new(next, &[]), Edge::new(self.done, &leaving)],
            );
            out = Sequence::new(self.f, self.place);
            (0..step).for_each(|_| run.copy(&mut out));
            leaving = run.leaving();
        }
        self.f[block].insts = out.insts;
        self.f.terminate(block, Op::Jump, &[], [Edge::new(self.done, &leaving)]);
    }
}
