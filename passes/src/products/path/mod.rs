//! Follows the one way through a nest that makes it a product, and collects what must hold for control to go that way.
//!
//! Every branch on the way, bounds checks and the loops' own tests alike, becomes a requirement: a sum that must lie in
//! `0..2^61` in every round. Given that each loop runs from 1 to 2^33 times, and factors are small, it is enough to test a sum in the round
//! where it is least, which can be done before the nest. Trip counts are guesses that the same requirements confirm.

mod sums;

use flagmir_mir::analysis::{Flow, Homes, Loop};
use flagmir_mir::{Block, Edge, Effects, Function, Inst, IntCond, Op, Value};
use rustc_hash::FxHashMap;

use super::linear::{Atom, Linear};

const MOST_BLOCKS: usize = 32;
const LARGEST_FACTOR: u64 = 1 << 16;
/// How many definitions are looked through for one nest. This also bounds the recursion.
const BUDGET: u32 = 400;

#[derive(Clone, Copy)]
pub(super) struct Survey<'a> {
    pub f: &'a Function,
    pub flow: &'a Flow,
    pub homes: &'a Homes,
}

/// A loop that the path goes through. Its number is its position among [`Path::loops`].
pub(super) struct Visit {
    pub this: Loop,
    pub trips: Linear,
    /// For [`Atom::Trips`]: this sum, shifted right by this much.
    pub shifted: Option<(Linear, u32)>,
    /// The starts of the header's parameters, and for counters their steps.
    params: Vec<(Value, Value, Option<i64>)>,
}

/// A load, a store or a fill, and the number of the innermost loop round it.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub inst: Inst,
    pub within: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Shortcut<'a> {
    pub from: Block,
    pub word: Value,
    /// Where control goes if the word is zero.
    pub edge: &'a Edge,
}

pub(super) struct Path<'a> {
    pub f: &'a Function,
    pub flow: &'a Flow,
    pub homes: &'a Homes,
    /// The block at whose end the requirements are tested.
    pub guard: Block,
    pub blocks: Vec<Block>,
    pub loops: Vec<Visit>,
    pub accesses: Vec<Access>,
    pub exit: &'a Edge,
    /// The outer loop's last round runs no inner one. That round is not counted here, and is left to the nest.
    pub spares_last_round: bool,
    /// A branch that the path takes if a loaded word is not zero. No requirement covers it.
    pub shortcut: Option<Shortcut<'a>>,
    /// Each [`Atom::Loaded`], and its address. Nothing on the path may write there.
    pub cells: Vec<(Value, Linear)>,
    /// Each is fixed, and must lie in `0..2^61`.
    pub requirements: Vec<Linear>,
    /// What the parameters of blocks that head no loop receive.
    passed: FxHashMap<Value, Value>,
    /// Requirements that hold in every round, and each latch's test, until all counts are known.
    pending: Vec<Linear>,
    latches: Vec<(Value, bool, usize)>,
    budget: u32,
}

/// Where a value is used: the loops that are running, outermost first.
pub(super) type Scope<'s> = &'s [usize];

impl<'a> Path<'a> {
    /// Goes from the guard's jump through these loops, in the order of their headers, and out of `outer`.
    pub fn follow(Survey { f, flow, homes }: Survey<'a>, guard: Block, loops: &[Loop], outer: Loop) -> Option<Self> {
        let (exit, budget) = (&f[guard].edges[0], BUDGET);
        let (blocks, accesses, requirements, passed, pending, latches) = Default::default();
        let mut path = Self {
            f,
            flow,
            homes,
            guard,
            blocks,
            loops: Vec::new(),
            accesses,
            exit,
            spares_last_round: false,
            shortcut: None,
            cells: Vec::new(),
            requirements,
            passed,
            pending,
            latches,
            budget,
        };
        let branches = path.walk(loops, outer)?;
        (0..loops.len()).for_each(|number| path.find_steps(number));
        (0..loops.len()).try_for_each(|number| path.count(number))?;
        if let [outer, inner] = &mut path.loops[..]
            && inner.trips.with(Atom::Round(0), &outer.trips.offset(-1)) == Linear::default()
        {
            (outer.trips, path.spares_last_round) = (outer.trips.offset(-1), true);
        }
        for (block, edge) in branches {
            if let Some(shortcut) = path.shortcut_at(block, edge).filter(|_| path.shortcut.is_none()) {
                path.shortcut = Some(shortcut);
                continue;
            }
            let scope = path.scope_of(block);
            path.require(f.arg(f.terminator(block), 0), edge == 0, &scope, None)?;
        }
        Some(path)
    }

    fn shortcut_at(&self, from: Block, taken: usize) -> Option<Shortcut<'a>> {
        let (f, cond) = (self.f, if taken == 0 { IntCond::Ne } else { IntCond::Eq });
        let [word, zero] = f.made_by(self.source(f.arg(f.terminator(from), 0)), Op::ICmp(cond))?;
        let is_loaded = self.accesses.iter().any(|access| Some(access.inst) == f.producer(word));
        (is_loaded && f.is_zero(zero)).then(|| Shortcut { from, word, edge: &f[from].edges[1 - taken] })
    }

    /// Gives each branch other than a latch's, with the edge that it must take.
    fn walk(&mut self, loops: &[Loop], outer: Loop) -> Option<Vec<(Block, usize)>> {
        let (f, flow, mut branches) = (self.f, self.flow, Vec::new());
        while self.blocks.len() < MOST_BLOCKS {
            let (block, next) = (self.exit.to, loops.get(self.loops.len()).copied());
            let arriving = f[block].params.iter().zip(&self.exit.args).map(|(&param, &arg)| (param, f.resolve(arg)));
            match next.filter(|&this| flow[this].header == block) {
                Some(this) => {
                    let params = arriving.map(|(param, start)| (param, start, None)).collect();
                    self.loops.push(Visit { this, trips: Linear::default(), shifted: None, params });
                }
                None => self.passed.extend(arriving),
            }
            // Any other cycle could be entered again, behind the path's back.
            let within = self.loops.iter().rposition(|visit| flow.contains(visit.this, block));
            let expected = within.map_or(flow[outer].parent, |number| Some(self.loops[number].this));
            (flow.loop_of(block) == expected && !self.blocks.contains(&block)).then_some(())?;
            self.blocks.push(block);
            for &inst in &f[block].insts {
                match (f[inst].effects(None), f[inst].op) {
                    (Effects::Reads | Effects::Writes, Op::Load | Op::Store | Op::MemSet) => {
                        self.accesses.push(Access { inst, within })
                    }
                    (Effects::Pure, _) | (_, Op::Jump | Op::Branch) => {}
                    _ => return None,
                }
            }
            let current = within.map(|number| self.loops[number].this);
            let latch = match current {
                Some(this) => Some(flow.entry_and_latch(this)?.1),
                None => None,
            };
            if let Some(latch) = latch.filter(|latch| latch.block == block) {
                self.exit = f[block].edges.get(1 - latch.edge as usize)?;
                if current == Some(outer) {
                    return (self.loops.len() == loops.len()).then_some(branches);
                }
                continue;
            }
            let next = loops.get(self.loops.len()).filter(|&&next| flow[next].parent == expected);
            let goal = next.map(|&next| flow[next].header).or(latch.map(|latch| latch.block))?;
            // The first edge that every way to the goal takes, else one that can lead there at all.
            let is_open =
                |edge: &Edge| flow.number(edge.to) <= flow.number(goal) && flow.number(edge.to) > flow.number(block);
            let edges = &f[block].edges;
            let edge = edges
                .iter()
                .position(|edge| is_open(edge) && flow.dominates(edge.to, goal))
                .or(edges.iter().position(is_open))?;
            branches.extend((edges.len() == 2).then_some((block, edge)));
            self.exit = &edges[edge];
        }
        None
    }

    pub fn scope_of(&self, block: Block) -> Vec<usize> {
        (0..self.loops.len()).filter(|&number| self.flow.contains(self.loops[number].this, block)).collect()
    }

    /// The value that a parameter of a block on the path stands for, loops' own aside.
    pub fn source(&self, value: Value) -> Value {
        let value = self.f.resolve(value);
        std::iter::successors(Some(value), |value| self.passed.get(value).copied())
            .take(MOST_BLOCKS)
            .last()
            .unwrap_or(value)
    }

    /// The parameters of a loop that are no counters, each with its start and its next value.
    pub fn carried(&self, number: usize) -> impl Iterator<Item = [Value; 3]> {
        let params = self.loops[number].params.iter().enumerate().filter(|(_, param)| param.2.is_none());
        params.map(move |(index, &(param, start, _))| [param, self.source(start), self.next(number, index)])
    }

    fn next(&self, number: usize, index: usize) -> Value {
        let (_, latch) = self.flow.entry_and_latch(self.loops[number].this).expect("the walk found its latch");
        self.source(latch.arg(self.f, index))
    }

    fn find_steps(&mut self, number: usize) {
        for index in 0..self.loops[number].params.len() {
            let param = self.loops[number].params[index].0;
            let step = self
                .raw(self.next(number, index), None)
                .and_then(|next| next.minus(&Atom::Param(param).into()).as_constant());
            self.loops[number].params[index].2 = step;
        }
    }

    /// Guesses how often a loop runs, and requires its test to agree.
    fn count(&mut self, number: usize) -> Option<()> {
        let (f, round) = (self.f, Atom::Round(number));
        let (_, latch) = self.flow.entry_and_latch(self.loops[number].this)?;
        let (test, stays, scope) = (f.arg(f.terminator(latch.block), 0), latch.edge == 0, self.scope_of(latch.block));
        let gap = self.comparison(test, stays, &scope)?.pop()?;
        let step = gap.factor_of(round).checked_neg().filter(|&step| step > 0 && step.count_ones() == 1)?;
        let first = gap.with(round, &0.into()).offset(step.checked_mul(2)?);
        // An inner loop's count may change from round to round of the outer.
        first.with(Atom::Round(scope[0]), &0.into()).is_fixed().then_some(())?;
        let visit = &mut self.loops[number];
        if let Some(trips) = first.offset(-first.constant.rem_euclid(step)).divided(step) {
            visit.trips = trips;
        } else {
            first.is_fixed().then_some(())?;
            (visit.trips, visit.shifted) = (Atom::Trips(number).into(), Some((first, step.ilog2())));
        }
        self.latches.push((test, stays, number));
        Some(())
    }

    /// `rounds` gives one loop's first and last rounds that count, where those are not all.
    fn require(
        &mut self,
        condition: Value,
        holds: bool,
        scope: Scope,
        rounds: Option<(usize, [Linear; 2])>,
    ) -> Option<()> {
        for sum in self.comparison(condition, holds, scope)? {
            self.require_sum(sum, rounds.as_ref())?;
        }
        Some(())
    }

    fn require_sum(&mut self, mut sum: Linear, rounds: Option<&(usize, [Linear; 2])>) -> Option<()> {
        for (number, visit) in self.loops.iter().enumerate().rev() {
            let factor =
                Some(sum.factor_of(Atom::Round(number))).filter(|factor| factor.unsigned_abs() <= LARGEST_FACTOR)?;
            let all = [0.into(), visit.trips.offset(-1)];
            let ends = rounds.filter(|rounds| rounds.0 == number).map_or(&all, |rounds| &rounds.1);
            sum = sum.with(Atom::Round(number), &ends[usize::from(factor < 0)]);
        }
        self.requirements.push(sum);
        Some(())
    }

    pub fn require_equal(&mut self, a: &Linear, b: &Linear) {
        self.requirements.extend([a.minus(b), b.minus(a)]);
    }

    /// Ends the collection, leaving only what must be tested when the code runs. Fails if one can never hold.
    pub fn settle(&mut self) -> Option<()> {
        for (test, stays, number) in std::mem::take(&mut self.latches) {
            let (scope, trips) =
                (self.scope_of(self.flow[self.loops[number].this].header), self.loops[number].trips.clone());
            if self.spares_last_round && number == 0 {
                self.require(test, stays, &scope, None)?;
                continue;
            }
            self.require(test, stays, &scope, Some((number, [0.into(), trips.offset(-2)])))?;
            self.require(test, !stays, &scope, Some((number, [trips.offset(-1), trips.offset(-1)])))?;
        }
        std::mem::take(&mut self.pending).into_iter().try_for_each(|sum| self.require_sum(sum, None))?;
        let mut open: Vec<Linear> = Vec::new();
        for sum in std::mem::take(&mut self.requirements) {
            match (sum.as_constant(), open.iter_mut().find(|other| other.terms == sum.terms)) {
                (Some(constant), _) => (0..1 << 61).contains(&constant).then_some(())?,
                // The greater of two close sums is then in range too, give or take what the margin allows.
                (_, Some(other)) if other.constant.abs_diff(sum.constant) < 1 << 50 => {
                    other.constant = other.constant.min(sum.constant)
                }
                _ => open.push(sum.is_fixed().then_some(sum)?),
            }
        }
        self.requirements = open;
        Some(())
    }
}
