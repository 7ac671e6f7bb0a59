//! Compilers and programmers unroll loops, but carry chains and our own unroller want one limb an iteration. A loop of
//! several equal steps becomes a loop of one, which also takes over the steps of the remainder that follows it.
//!
//! ```text
//! b1(i64 %i, i64 %c):                         b1(i64 %i, i64 %c, i64 %left):
//!     %c1 = step(%i, %c)                          %c1 = step(%i, %c)
//!     %c2 = step(%i + 1, %c1)                     branch %left != 1, b1(%i + 1, %c1, %left - 1), b3(%c1)
//!     branch %i + 2 != %n & -2, b1(%i + 2, %c2), b2           =>
//! b2:
//!     one more step if %n & 1, then b3
//! ```
//!
//! The step is a guess. It is used only if running it on symbols gives the same accesses, in the same order, and the same
//! values as the code that it replaces. Steps that come before the loop, or in its place for small counts, stay.

mod remainder;
mod step;
mod symbolic;

use flagmir_mir::analysis::alias::Address;
use flagmir_mir::analysis::induction::{Count, ExitTest, Induction};
use flagmir_mir::analysis::{Flow, Homes, Loop, UseCounts};
use flagmir_mir::{Block, Edge, Emit, Function, Inst, IntCond, Op, Result, Sequence, Type, Value, ValueMap, Values};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use self::remainder::{Remainder, Residue};
use self::step::{Next, Source, Step, is_access, run_body};
use self::symbolic::{Forms, Run};
use super::duplicate::used_beyond;
use crate::Context;

const MAX_COPIES: usize = 16;
const LONGEST_BODY: usize = 1024;

/// The analyses of the function as it was.
struct Survey<'a> {
    flow: &'a Flow,
    homes: &'a Homes,
    uses: &'a UseCounts,
    pointer_bits: u16,
}

impl Survey<'_> {
    /// Whether the value is defined before the block starts.
    fn is_available(&self, f: &Function, value: Value, block: Block) -> bool {
        self.homes.of(f, value).is_none_or(|home| home != block && self.flow.dominates(home, block))
    }
}

/// How long the loop runs.
enum Length {
    Bodies(Count),
    /// One step for each unit by which the value, unsigned, exceeds the number.
    Steps(Value, i128),
}

struct Plan<'a> {
    induction: Induction<'a>,
    test: ExitTest,
    length: Length,
    step: Step,
    remainder: Option<Remainder>,
    /// Without a remainder: the body's values that are used after it.
    results: Vec<(Value, Source)>,
}

pub fn reroll(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    let repeats = |&this: &Loop| flow[this].blocks.len() == 1 && periods(f, flow[this].header).next().is_some();
    let candidates: SmallVec<[Loop; 4]> = flow.loops().filter(repeats).collect();
    if candidates.is_empty() {
        return Ok(());
    }
    let (homes, uses) = (Homes::new(f), UseCounts::new(f));
    let survey = Survey { flow: &flow, homes: &homes, uses: &uses, pointer_bits: cx.traits().pointer_bits };
    let mut plans: Vec<Plan> = candidates.into_iter().filter_map(|this| plan(f, &survey, this)).collect();
    // Code can be raised for only one loop, not out of another, and not to a block that another will skip.
    let mut claimed: FxHashSet<Inst> = plans.iter().flat_map(|plan| &f[plan.step.block].insts).copied().collect();
    let skipped: FxHashSet<Block> =
        plans.iter().flat_map(|plan| &plan.remainder).flat_map(|it| it.skipped.clone()).collect();
    let mut can_raise =
        |it: &Remainder| it.raised.iter().all(|&inst| claimed.insert(inst) && !skipped.contains(&it.top));
    plans.retain(|plan| plan.remainder.iter().all(&mut can_raise));
    for Remainder { raised, top, .. } in plans.iter().filter_map(|plan| plan.remainder.as_ref()) {
        for &inst in raised {
            f[homes.block(inst).expect("it is placed")].insts.retain(|&other| other != inst);
        }
        f.insert_before_terminator(*top, raised.iter().copied());
    }
    // The counts come first, while the analyses hold.
    let count =
        |plan: &Plan| Sequence::at_end(f, plan.induction.entry.block, |out| emit_count(out, plan, survey.pointer_bits));
    let counts: Vec<Value> = plans.iter().map(count).collect();
    for (plan, count) in plans.iter().zip(counts) {
        let also = if plan.remainder.is_some() { " and their remainder" } else { "" };
        cx.remark_on_loop(f, &flow, plan.induction.this, || {
            format!("{} steps{also} are rolled into one", plan.step.copies)
        });
        rewrite(f, plan, count);
    }
    if !plans.is_empty() {
        cx.ordered_flow(f);
        f.remove_dead_code(None);
    }
    Ok(())
}

/// Each number of times, greatest first, that the block's pattern of loads and stores repeats, further along in memory.
/// An access that walks like that would leave every object before the number of steps overflowed.
fn periods(f: &Function, block: Block) -> impl Iterator<Item = usize> {
    let insts = f[block].insts.iter().filter(|_| f[block].insts.len() <= LONGEST_BODY);
    let accesses: SmallVec<[Inst; 32]> = insts.copied().filter(|&inst| is_access(f, inst)).collect();
    let address = |inst: Inst| Address::of(f, f.arg(inst, f[inst].args.len() - 1), f[inst].offset);
    let walks = move |(&first, &second): (&Inst, &Inst)| {
        address(second).distance_from(&address(first)).is_some_and(|stride| (1..=256).contains(&stride.abs()))
    };
    (2..=MAX_COPIES.min(accesses.len())).rev().filter(move |&copies| {
        let length = accesses.len() / copies;
        let pairs = || accesses.iter().zip(&accesses[length..]);
        length * copies == accesses.len()
            && pairs().all(|(&a, &b)| f[a].op == f[b].op)
            && pairs().take(length).any(walks)
    })
}

fn plan<'a>(f: &Function, survey: &Survey<'a>, this: Loop) -> Option<Plan<'a>> {
    survey.flow.preheader(this)?;
    let induction = Induction::new(f, survey.flow, survey.homes, this, None, survey.pointer_bits)?;
    let block = induction.latch.block;
    let divides_a_step = |&copies: &usize| induction.counters.iter().any(|counter| counter.step % copies as i64 == 0);
    let mut all_copies = periods(f, block).filter(divides_a_step).peekable();
    // A loop that carries nothing from step to step is as good unrolled.
    all_copies.peek().filter(|_| induction.counters.len() < f[block].params.len())?;
    let test =
        induction.exit_test(f).filter(|test| test.counter.ty.bits(survey.pointer_bits) <= survey.pointer_bits)?;
    let mut forms = Forms::new(f, survey.flow, survey.pointer_bits);
    let body = run_body(&mut forms, block, Run::default())?;
    let step = all_copies.find_map(|copies| Step::find(&mut forms, &induction, &body, copies))?;

    let stepped = step.repeat(&mut forms, &Run::default(), step.copies)?;
    let exit_args = f[block].edges[test.exit.edge as usize].args.iter().map(|&arg| f.resolve(arg));
    let blocks = [block];
    let leaving = used_beyond(f, survey.uses, &blocks)
        .map(|(_, value)| value)
        .chain(exit_args.filter(|&arg| !induction.is_invariant(f, arg)));
    let source = |value| {
        let form = forms.value(&body, value);
        Some((value, *step.sources(&mut forms, &stepped, form).first()?))
    };
    let mut leaving: Vec<Value> = leaving.collect();
    leaving.sort_unstable();
    leaving.dedup();
    let results: Option<Vec<_>> = leaving.into_iter().map(source).collect();
    let remainder = Remainder::find(&mut forms, survey, &induction, &test, &step);
    let length = match remainder {
        Some(Remainder { residue: Residue::CountsDownTo(end), .. }) => Length::Steps(test.counter.start, end),
        Some(Remainder { residue: Residue::CountsUpTo { length, least }, .. }) => {
            Length::Steps(length, least - step.copies as i128)
        }
        _ => Length::Bodies(induction.count(f, &test).ok()?),
    };
    let results = if remainder.is_some() { Vec::new() } else { results? };
    Some(Plan { induction, test, length, step, remainder, results })
}

/// How many steps the new loop runs.
fn emit_count(
    out: &mut Sequence,
    Plan { induction, test, length, step, remainder, .. }: &Plan,
    pointer_bits: u16,
) -> Value {
    let (ty, copies) = (Type::Int(pointer_bits), step.copies as i64);
    // A narrow count of zero stands for one more than its greatest value.
    let widen = |out: &mut Sequence, count: Value| {
        let less = out.op_imm(Op::Add, count, -1);
        let wide = out.resize(less, ty, false);
        out.op_imm(Op::Add, wide, 1)
    };
    let whole = match length {
        Length::Steps(start, end) => {
            let start = out.resize(*start, ty, false);
            out.op_imm(Op::Sub, start, *end)
        }
        Length::Bodies(_)
            if test.cond == IntCond::Ne && test.counter.step.abs() == copies && step.copies.is_power_of_two() =>
        {
            let fall = induction.emit_distance(out, test, test.offset - test.counter.step);
            let distance = if test.counter.step > 0 { out.neg(fall) } else { fall };
            widen(out, distance)
        }
        Length::Bodies(count) => {
            let trips = induction.emit_trips(out, count);
            let trips = widen(out, trips);
            out.op_imm(Op::Mul, trips, copies)
        }
    };
    let Some(Remainder { residue: Residue::Value(value), .. }) = *remainder else { return whole };
    let copy = out.f.copy_inst(out.f.producer(value).expect("a residue is computed"), &mut ValueMap::default());
    out.append(copy);
    let extra = out.resize(out.f.result(copy), ty, false);
    out.add(whole, extra)
}

fn rewrite(f: &mut Function, Plan { induction, test, step, remainder, results, .. }: &Plan, count: Value) {
    let (block, branch) = (step.block, f.terminator(step.block));
    let mut map = ValueMap::default();
    let old_params = std::mem::take(&mut f[block].params);
    old_params.iter().for_each(|&old| map.set(old, f.add_param(block, f.ty(old))));
    let left = f.add_param(block, f.ty(count));
    induction.entry.edge_mut(f).args.push(count);

    let mut out = Sequence::new(f, f[branch].place);
    out.insts = step.insts.iter().map(|&inst| out.f.copy_inst(inst, &mut map)).collect();
    let convert = |out: &mut Sequence, value: Value, like: Value| {
        let ty = out.ty(like);
        if ty.is_int() { out.resize(value, ty, false) } else { value }
    };
    let pass_on = |(&old, &next): (&Value, &Next)| match next {
        Next::Advance(by) if out.ty(old) == Type::Ptr => {
            let bytes = out.int_like(count, by);
            out.ptradd(map.get(old), bytes)
        }
        Next::Advance(by) => out.op_imm(Op::Add, map.get(old), by),
        Next::Carry(value) => convert(&mut out, map.get(value), old),
        Next::Dropped => map.get(old),
    };
    let mut passed: Values = old_params.iter().zip(&step.nexts).map(pass_on).collect();
    let fetch = |out: &mut Sequence, source: Source, like: Value| match source {
        Source::Passed(at) => convert(out, passed[at], like),
        Source::Value(value) => convert(out, map.get(value), like),
    };
    let mut exit = out.f[block].edges[test.exit.edge as usize].clone();
    if let Some(Remainder { join, args, .. }) = remainder {
        let params = out.f[*join].params.clone();
        exit = Edge {
            to: *join,
            args: args.iter().zip(params).map(|(&source, param)| fetch(&mut out, source, param)).collect(),
        };
    }
    for &(old, source) in results {
        let new = fetch(&mut out, source, old);
        out.f.replace(old, new);
    }
    let left = out.op_imm(Op::Add, left, -1);
    let goes_on = out.icmp_imm(IntCond::Ne, left, 0);
    passed.push(left);
    f[block].insts = out.insts;
    f.terminate(block, Op::Branch, &[goes_on], [Edge { to: block, args: passed }, exit]);
}
