//! Guesses the single step of an unrolled loop, and proves that some number of them do what its body does.

use flagmir_mir::analysis::induction::Induction;
use flagmir_mir::{Block, Function, Inst, Op, Value};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::symbolic::{Form, Forms, Run};

/// How many choices of the carried values are tried.
const MAX_GUESSES: usize = 64;

/// How a step changes one of the loop's parameters.
#[derive(Clone, Copy)]
pub(super) enum Next {
    Advance(i64),
    /// It becomes this value of the step, zero-extended or truncated.
    Carry(Value),
    /// It only counts whole bodies, and no step may use it.
    Dropped,
}

/// Where to find a value once the last step has run. Either is zero-extended or truncated as needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// What the step passes on for this parameter.
    Passed(usize),
    /// A value of the step, or from before the loop.
    Value(Value),
}

pub(super) struct Step {
    pub block: Block,
    pub copies: usize,
    /// Those of the body's instructions that need no access beyond the first step's.
    pub insts: Vec<Inst>,
    pub nexts: SmallVec<[Next; 8]>,
}

/// Some steps that have been run.
pub(super) struct Stepped {
    pub run: Run,
    passed: SmallVec<[Form; 8]>,
}

pub(super) fn is_access(f: &Function, inst: Inst) -> bool {
    matches!(f[inst].op, Op::Load | Op::Store)
}

/// Runs the loop's body once, as it is, from parameters that are symbols unless `run` has them.
pub(super) fn run_body(forms: &mut Forms, block: Block, mut run: Run) -> Option<Run> {
    let f = forms.f;
    f[block].params.iter().for_each(|&param| forms.learn(&run, param));
    for &inst in f[block].insts.split_last()?.1 {
        forms.execute(&mut run, inst)?;
        f[inst].results.iter().for_each(|&result| forms.learn(&run, result));
    }
    Some(run)
}

impl Step {
    /// `body` is from [`run_body`].
    pub fn find(forms: &mut Forms, induction: &Induction, body: &Run, copies: usize) -> Option<Self> {
        let (f, block) = (forms.f, induction.latch.block);
        let next = |&param: &Value| match induction.counter(param) {
            Some(counter) if counter.step % copies as i64 == 0 => Next::Advance(counter.step / copies as i64),
            Some(_) => Next::Dropped,
            None => Next::Carry(param),
        };
        let mut step = Self { block, copies, insts: Vec::new(), nexts: f[block].params.iter().map(next).collect() };
        let candidates = step.split(f, induction, body.accesses.len() / copies);
        let carried: SmallVec<[usize; 4]> =
            (0..step.nexts.len()).filter(|&at| matches!(step.nexts[at], Next::Carry(_))).collect();
        let guesses = candidates.len().saturating_pow(carried.len() as u32).min(MAX_GUESSES);
        let is_proved = (0..guesses).any(|mut guess| {
            for &at in &carried {
                step.nexts[at] = Next::Carry(candidates[guess % candidates.len()]);
                guess /= candidates.len();
            }
            step.repeat(forms, &Run::default(), copies).is_some_and(|stepped| {
                let agrees = |at: usize| {
                    matches!(step.nexts[at], Next::Dropped)
                        || stepped.passed[at] == forms.value(body, induction.latch.arg(f, at))
                };
                stepped.run.accesses == body.accesses && (0..step.nexts.len()).all(agrees)
            })
        });
        is_proved.then_some(step)
    }

    /// Takes the first step's instructions, and gives the values that it may hand on: first those that later steps
    /// use, then what they are made of.
    fn split(&mut self, f: &Function, induction: &Induction, accesses: usize) -> Vec<Value> {
        let params = &f[self.block].params;
        let mut early: FxHashSet<Value> = params.iter().copied().collect();
        let mut data: FxHashSet<Value> =
            params.iter().copied().filter(|&param| induction.counter(param).is_none()).collect();
        let (mut seen, mut candidates) = (0, Vec::new());
        for &inst in f[self.block].insts.iter().rev().skip(1).rev() {
            let args = || f[inst].args.iter().map(|&arg| f.resolve(arg));
            seen += usize::from(is_access(f, inst));
            if (is_access(f, inst) && seen > accesses)
                || !args().all(|arg| early.contains(&arg) || induction.is_invariant(f, arg))
            {
                candidates.extend(args().filter(|arg| data.contains(arg)));
                continue;
            }
            self.insts.push(inst);
            early.extend(&f[inst].results);
            if f[inst].op == Op::Load || args().any(|arg| data.contains(&arg)) {
                data.extend(&f[inst].results);
            }
        }
        let mut listed = FxHashSet::default();
        candidates.retain(|&value| listed.insert(value));
        let mut level = 0..candidates.len();
        for _ in 0..2 {
            for at in level.clone() {
                let operands =
                    f.producer(candidates[at]).into_iter().flat_map(|inst| &f[inst].args).map(|&arg| f.resolve(arg));
                candidates.extend(operands.filter(|&arg| data.contains(&arg) && listed.insert(arg)));
            }
            level = level.end..candidates.len();
        }
        candidates
    }

    /// Runs steps from the parameters that `start` gives, or symbols.
    pub fn repeat(&self, forms: &mut Forms, start: &Run, times: usize) -> Option<Stepped> {
        let (f, params) = (forms.f, &forms.f[self.block].params);
        let initial = |(&param, next): (&Value, &Next)| match next {
            Next::Dropped => forms.unusable(f.ty(param)),
            _ => forms.value(start, param),
        };
        let mut stepped =
            Stepped { run: Run::default(), passed: params.iter().zip(&self.nexts).map(initial).collect() };
        for _ in 0..times {
            stepped.run.values.extend(params.iter().copied().zip(stepped.passed.iter().copied()));
            self.insts.iter().try_for_each(|&inst| forms.execute(&mut stepped.run, inst))?;
            for (passed, &next) in stepped.passed.iter_mut().zip(&self.nexts) {
                *passed = match next {
                    Next::Advance(by) => forms.sum(forms.ty(*passed), &[(*passed, 1)], by.into()),
                    Next::Carry(value) => converted(forms, stepped.run.values[&value], *passed)?,
                    Next::Dropped => *passed,
                };
            }
        }
        Some(stepped)
    }

    /// Every place where the form can be found after these steps.
    pub fn sources(&self, forms: &mut Forms, stepped: &Stepped, wanted: Form) -> SmallVec<[Source; 4]> {
        let f = forms.f;
        let passed = stepped.passed.iter().enumerate().map(|(at, &form)| (Source::Passed(at), form));
        let own = f[self.block].params.iter().chain(self.insts.iter().flat_map(|&inst| &f[inst].results));
        let all = passed.chain(own.map(|value| (Source::Value(*value), stepped.run.values[value])));
        all.filter(|&(_, form)| converted(forms, form, wanted) == Some(wanted)).map(|(source, _)| source).collect()
    }
}

/// The form in the type of another, if both are integers or they have one type.
fn converted(forms: &mut Forms, form: Form, like: Form) -> Option<Form> {
    let (from, to) = (forms.ty(form), forms.ty(like));
    if from == to { Some(form) } else { (from.is_int() && to.is_int()).then(|| forms.resize(form, to)) }
}
