//! Proves that the code after an unrolled loop only runs a few more of its steps, by following it for each number.

use flagmir_mir::analysis::induction::{ExitTest, Induction};
use flagmir_mir::analysis::ranges;
use flagmir_mir::{Block, Edge, Effects, Function, Inst, IntCond, Op, Type, Value};
use smallvec::SmallVec;

use super::Survey;
use super::step::{Source, Step, run_body};
use super::symbolic::{Form, Forms, Length, Run};
use crate::portable::conditions::{Bound, Comparison, Question, edge_for_case};
use crate::portable::duplicate::used_beyond;

/// How many blocks are followed, and how many instructions each may have for each of the step's.
const MAX_BLOCKS: usize = 48;
const MAX_GROWTH: usize = 16;
/// The longest chain of instructions that is moved above the loop.
const MAX_RAISED: u32 = 3;

/// What tells how many steps remain.
#[derive(Clone, Copy)]
pub(super) enum Residue {
    /// A small value, which can be computed before the loop.
    Value(Value),
    /// The loop's counter falls by one a step, and all steps have run when it reaches this.
    CountsDownTo(i128),
    /// The loop's counter rises by one a step. The last body starts when it has risen to within `least` of this length,
    /// and then a step remains for each further unit.
    CountsUpTo { length: Value, least: i128 },
}

pub(super) struct Remainder {
    pub residue: Residue,
    /// Where all paths are once they have run their steps.
    pub join: Block,
    pub args: SmallVec<[Source; 4]>,
    /// Code on the way there whose results are needed afterwards, and the block above the loop where it must move.
    pub raised: Vec<Inst>,
    pub top: Block,
    pub skipped: Vec<Block>,
}

/// A block that a path enters, the number of accesses made before, and its arguments.
struct Arrival {
    block: Block,
    accesses: usize,
    /// Each with the value itself.
    args: SmallVec<[(Form, Value); 4]>,
}

impl Remainder {
    pub fn find(
        forms: &mut Forms,
        survey: &Survey,
        induction: &Induction,
        test: &ExitTest,
        step: &Step,
    ) -> Option<Self> {
        let (f, flow) = (forms.f, survey.flow);
        let exit = &f[step.block].edges[test.exit.edge as usize];
        let (residue, most) = match counts_down_to(f, survey, induction, test, step.copies) {
            Some(end) => (Residue::CountsDownTo(end), step.copies - 1),
            None if let Some(residue) = counts_up_to(f, survey, induction, test, step.copies) => {
                (residue, step.copies - 1)
            }
            None => tested_residue(f, survey, step, exit.to)?,
        };
        let assumed =
            if let Residue::Value(value) = residue { Some(forms.value(&Run::default(), value)) } else { None };
        if assumed.is_some_and(|form| forms.as_constant(form).is_some()) {
            return None;
        }
        // For each block that every path so far has reached with its steps done: where each argument can come from.
        let mut joins: Vec<(Block, Vec<SmallVec<[Source; 4]>>)> = Vec::new();
        let mut paths = Vec::new();
        for extra in 0..=most {
            let mut start = Run::default();
            forms.forget_facts();
            assumed.inspect(|&form| forms.assume(form, extra as i128));
            if let Residue::CountsDownTo(end) = residue {
                start
                    .values
                    .insert(test.counter.param, forms.constant(test.counter.ty, end + (step.copies + extra) as i128));
            }
            if let Residue::CountsUpTo { length, least } = residue {
                let (beyond, zeros) = (least + extra as i128, step.copies.trailing_zeros());
                forms.length = Some(Length { value: length, beyond, zeros });
                for counter in induction.counters.iter().filter(|counter| counter.step == test.counter.step) {
                    if let Some(first) = f.signed(counter.start).filter(|_| counter.ty.is_int()) {
                        start.values.insert(counter.param, forms.index_plus(counter.ty, first));
                    }
                }
            }
            let mut run = run_body(forms, step.block, start.clone())?;
            let path = follow(forms, survey, step, &mut run, exit);
            let stepped = step.repeat(forms, &start, step.copies + extra)?;
            run.accesses.starts_with(&stepped.run.accesses).then_some(())?;
            let mut arrivals: Vec<_> = Vec::new();
            for arrival in path.iter().filter(|arrival| arrival.accesses == stepped.run.accesses.len()) {
                let sources = |&(form, value): &(Form, Value)| {
                    let mut sources = step.sources(forms, &stepped, form);
                    sources.extend(survey.is_available(f, value, step.block).then_some(Source::Value(value)));
                    sources
                };
                arrivals.push((arrival.block, arrival.args.iter().map(sources).collect::<Vec<_>>()));
            }
            if extra == 0 {
                joins = arrivals;
            } else {
                joins.retain_mut(|(block, args)| {
                    let Some((_, here)) = arrivals.iter().find(|(other, _)| other == block) else { return false };
                    args.iter_mut()
                        .zip(here)
                        .for_each(|(sources, here)| sources.retain(|source| here.contains(source)));
                    true
                });
            }
            paths.push(path);
        }
        joins.into_iter().find_map(|(join, args)| {
            let args = args.iter().map(|sources| sources.first().copied()).collect::<Option<_>>()?;
            let before = paths
                .iter()
                .flat_map(|path| path.iter().map(|arrival| arrival.block).take_while(|&block| block != join));
            let mut skipped: Vec<Block> = before.chain([step.block]).collect();
            skipped.sort_unstable();
            skipped.dedup();
            let is_plain = flow.predecessors(join).iter().all(|from| flow.number(from.block) < flow.number(join));
            let is_entered_once =
                paths.iter().all(|path| path.iter().filter(|arrival| arrival.block == join).count() == 1);
            (is_plain && is_entered_once).then_some(())?;
            let (top, mut raised) = (flow.common_dominator(induction.entry.block, join), Vec::new());
            used_beyond(f, survey.uses, &skipped)
                .filter(|&(home, _)| flow.dominates(home, join))
                .try_for_each(|(_, value)| raise(f, survey, value, top, &mut raised, MAX_RAISED))?;
            Some(Self { residue, join, args, raised, top, skipped })
        })
    }
}

/// Lists the instructions, in order, that must move to the end of `top` for the value to be there.
fn raise(f: &Function, survey: &Survey, value: Value, top: Block, raised: &mut Vec<Inst>, depth: u32) -> Option<()> {
    if survey.homes.of(f, value).is_none_or(|home| survey.flow.dominates(home, top)) {
        return Some(());
    }
    let inst = f.producer(value).filter(|&inst| depth > 0 && f[inst].effects(None) == Effects::Pure)?;
    if !raised.contains(&inst) {
        f[inst].args.iter().try_for_each(|&arg| raise(f, survey, f.resolve(arg), top, raised, depth - 1))?;
        raised.push(inst);
    }
    Some(())
}

/// For `while (n >= k) { ...; n -= k; }`, however its test is spelled.
fn counts_down_to(
    f: &Function,
    survey: &Survey,
    induction: &Induction,
    test: &ExitTest,
    copies: usize,
) -> Option<i128> {
    let (limit, copies) = (test.limit.map_or(Some(0), |limit| f.signed(limit))?, copies as i128);
    let (cond, limit) = match test.cond {
        IntCond::Ugt | IntCond::Sgt => (test.cond, limit),
        IntCond::Uge => (IntCond::Ugt, limit - 1),
        IntCond::Sge => (IntCond::Sgt, limit - 1),
        _ => return None,
    };
    let is_small = (copies - 1..64).contains(&limit) && (-copies..=0).contains(&test.offset.into());
    let is_shaped = i128::from(test.counter.step) == -copies && test.counter.ty.is_int();
    // Each body starts with the counter above `floor`: the test sees to that after the first, and a guard must before.
    let floor = limit - i128::from(test.offset) - copies;
    let question = Question::about(cond, test.counter.start, Bound::Number(floor as u128));
    let is_guarded = || question.inside(f, survey.flow, induction.entry.block) == Some(true);
    (is_small && is_shaped && floor >= 0 && is_guarded()).then_some(floor + 1 - copies)
}

/// For `for (i = 0; i + k <= n; i += k)`, however its test is spelled.
fn counts_up_to(
    f: &Function,
    survey: &Survey,
    induction: &Induction,
    test: &ExitTest,
    copies: usize,
) -> Option<Residue> {
    let small = |value| f.signed(value).filter(|number| number.abs() < 64);
    let (mut length, mut shift) = (test.limit?, 0);
    if let Some((base, Some(number))) = f.made_by(length, Op::Add).map(|[base, number]| (base, small(number))) {
        (length, shift) = (base, number);
    }
    let narrow = f.made_by(length, Op::ZExt).or(f.made_by(length, Op::SExt));
    let length = narrow.map_or(length, |[narrow]| narrow);
    let slack = match test.cond.unsigned() {
        IntCond::Ult => 0,
        IntCond::Ule => 1,
        _ => return None,
    };
    let tested = small(test.counter.start)? + i128::from(test.offset);
    let least = tested - shift - slack - copies as i128 + 1;
    let is_shaped = test.counter.ty == Type::I64 && survey.pointer_bits == 64 && test.counter.step == copies as i64;
    // The test leaves at least that much for each body after the first, and a guard must for the first. A wide length of
    // 2^63 or more would take the accesses out of every object.
    let is_above = |cond| {
        Question::about(cond, length, Bound::Number(least as u128 - 1)).inside(f, survey.flow, induction.entry.block)
            == Some(true)
    };
    let is_guarded =
        || is_above(IntCond::Sgt) || (narrow.is_none() && !test.cond.is_signed() && is_above(IntCond::Ugt));
    let is_natural = tested >= 0 && (1..128).contains(&least) && f.ty(length).bits(64) >= 16;
    let cannot_wrap = least + shift >= 0 && (shift <= 0 || narrow.is_some());
    (is_shaped && is_natural && cannot_wrap && f.is_computed(length) && is_guarded())
        .then_some(Residue::CountsUpTo { length, least })
}

/// The small value that the first branch after the loop tests, and its greatest value.
fn tested_residue(f: &Function, survey: &Survey, step: &Step, after: Block) -> Option<(Residue, usize)> {
    let onward = |&block: &Block| (f[block].edges.len() == 1).then(|| f[block].edges[0].to);
    let block = std::iter::successors(Some(after), onward).take(4).find(|&block| f[block].edges.len() > 1)?;
    let tested = f.arg(f.terminator(block), 0);
    let value = Comparison::of(f, tested).map_or(tested, |comparison| comparison.left);
    let most =
        ranges::known(f, survey.flow, value).filter(|known| known.max < step.copies as u128 && known.max > 0)?.max;
    let inst = f.producer(value).filter(|&inst| matches!(f[inst].op, Op::And | Op::Trunc))?;
    f[inst]
        .args
        .iter()
        .all(|&arg| survey.is_available(f, arg, step.block))
        .then_some((Residue::Value(value), most as usize))
}

/// Runs on from an edge for as long as branches are decided, staying in the loops round the unrolled one.
fn follow<'a>(forms: &mut Forms<'a>, survey: &Survey, step: &Step, run: &mut Run, mut edge: &'a Edge) -> Vec<Arrival> {
    let (f, mut path) = (forms.f, Vec::new());
    while path.len() < MAX_BLOCKS && !survey.flow.dominates(edge.to, step.block) {
        let block = edge.to;
        let args: SmallVec<[_; 4]> = edge.args.iter().map(|&arg| (forms.value(run, arg), f.resolve(arg))).collect();
        run.values.extend(f[block].params.iter().zip(&args).map(|(&param, arg)| (param, arg.0)));
        path.push(Arrival { block, accesses: run.accesses.len(), args });
        let (&terminator, insts) = f[block].insts.split_last().expect("a block has a terminator");
        if insts.len() > MAX_GROWTH * step.insts.len() {
            break;
        }
        let ran = insts.iter().try_for_each(|&inst| {
            forms.execute(run, inst)?;
            f[inst].results.iter().for_each(|&result| forms.learn(run, result));
            Some(())
        });
        let mut tested = || {
            let form = forms.value(run, f.arg(terminator, 0));
            forms.as_constant(form)
        };
        let taken = ran.and_then(|()| match f[terminator].op {
            Op::Jump => Some(0),
            Op::Branch => Some(usize::from(tested()? == 0)),
            Op::Switch => Some(edge_for_case(f, terminator, tested()?)),
            _ => None,
        });
        let Some(taken) = taken else { break };
        edge = &f[block].edges[taken];
    }
    path
}
