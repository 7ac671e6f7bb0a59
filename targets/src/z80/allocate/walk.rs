//! The beam search over one region: a loop without its inner loops, or what is left of the function.

use std::hash::BuildHasher;
use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::{Flow, Loop};
use flagmir_mir::{Block, Function};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::edges::{Passing, Plan, ordered, overlay};
use super::program::{Action, Byte, Form, Wish};
use super::state::{ALTERNATE, Contents, Event, STACK, Search, State};
use super::wishes::BlockWishes;
use crate::z80::registers::*;

/// The trace is cut back to the best state's when it is this long.
const LONGEST_TRACE: usize = 1 << 18;

/// After this much work on one function, the beam stays narrow.
pub const LAST_WIDE_WORK: usize = 160_000;
pub const NARROW: usize = 3;

pub struct Region {
    pub this: Option<Loop>,
    /// Its own blocks, and the headers of the loops just inside it, in order.
    pub nodes: Vec<Block>,
}

/// What is fixed while a function's regions are searched.
pub struct Setting<'a> {
    pub f: &'a Function,
    pub flow: &'a Flow,
    /// By header.
    pub plans: SecondaryMap<Block, Plan>,
    pub wishes: SecondaryMap<Block, BlockWishes>,
    /// The position in the program's order after which a block's first contents are no longer needed.
    pub last_needed: SecondaryMap<Block, usize>,
    pub positions: SecondaryMap<Block, usize>,
}

/// The contents that blocks have been promised, and the estimate for each that has not been searched.
#[derive(Clone, Default)]
struct Promises {
    entries: Vec<(Block, Rc<Contents>, f64)>,
    hash: u64,
    debt: f64,
}

pub struct Outcome<'a> {
    pub cost: f64,
    pub events: Vec<Event<'a>>,
    pub exits: Vec<(Block, Contents)>,
    pub has_frame: bool,
}

pub struct Walk<'w, 'a> {
    search: &'w mut Search<'a>,
    setting: &'w Setting<'w>,
    region: &'w Region,
    header: Option<Contents>,
    /// The classes that the header wants in each cell.
    goal: Vec<(usize, u32)>,
    width: usize,
    promises: Vec<Promises>,
    settled: Vec<Event<'a>>,
}

impl<'w, 'a> Walk<'w, 'a> {
    /// Finds the best code for the region from these states. None if it would cost more than `bound`.
    pub fn run(
        search: &'w mut Search<'a>,
        setting: &'w Setting,
        region: &'w Region,
        starts: Vec<State>,
        width: usize,
        bound: f64,
    ) -> Option<Outcome<'a>> {
        let header = region.this.map(|_| starts[0].contents);
        let wanted = |c: Contents| {
            (0..STACK)
                .filter(|&cell| c.cells[cell] != Byte::NONE)
                .map(|cell| (cell, search.program.class(c.cells[cell])))
                .collect()
        };
        let goal = header.map_or(Vec::new(), wanted);
        let mut walk = Walk {
            search,
            setting,
            region,
            header,
            goal,
            width,
            promises: vec![Promises::default()],
            settled: Vec::new(),
        };
        let mut beam = starts;
        for (at, &block) in region.nodes.iter().enumerate() {
            if at > 0 && walk.is_shortcut(block) {
                continue;
            }
            if at > 0 {
                beam.iter_mut().for_each(|s| walk.resume(s, block));
            }
            beam = if setting.flow.loop_of(block) == region.this {
                walk.block(block, beam, at > 0, bound)?
            } else {
                walk.pass_loop(block, beam)
            };
        }
        let best = beam.into_iter().min_by_key(|s| ordered(s.cost + walk.promises[s.open as usize].debt))?;
        let promises = walk.promises[best.open as usize].clone();
        let is_outside = |block| region.this.is_some_and(|this| !setting.flow.contains(this, block));
        let exits = promises
            .entries
            .iter()
            .filter(|entry| is_outside(entry.0))
            .map(|(block, contents, _)| (*block, **contents));
        walk.settle_trace(&best);
        Some(Outcome {
            cost: best.cost + promises.debt,
            events: walk.settled,
            exits: exits.collect(),
            has_frame: best.has_frame,
        })
    }

    fn settle_trace(&mut self, s: &State) {
        let (trace, start) = (&mut self.search.trace, self.settled.len());
        let chain = std::iter::successors(Some(s.trace), |&at| Some(trace[at as usize].0)).take_while(|&at| at != 0);
        self.settled.extend(chain.map(|at| trace[at as usize].1));
        self.settled[start..].reverse();
        trace.truncate(1);
    }

    /// Whether the block only jumps, straight after a branch of this region: it is then searched with that branch.
    fn is_shortcut(&self, block: Block) -> bool {
        let (f, flow) = (self.setting.f, self.setting.flow);
        let follows_branch = |from: Block| f[from].edges.len() == 2 && flow.loop_of(from) == self.region.this;
        self.is_bare_edge(block)
            && flow.loop_of(block) == self.region.this
            && follows_branch(flow.predecessors(block)[0].block)
    }

    fn is_bare_edge(&self, block: Block) -> bool {
        let Setting { f, flow, .. } = *self.setting;
        self.search.program.blocks[block].actions.is_empty()
            && matches!(flow.predecessors(block), [from] if f[from.block].edges.len() == 2)
    }

    fn promised(&self, s: &State, block: Block) -> Option<Contents> {
        let own = self.header.filter(|_| block == self.region.nodes[0]);
        own.or_else(|| {
            self.promises[s.open as usize].entries.iter().find(|entry| entry.0 == block).map(|entry| *entry.1)
        })
    }

    fn change_promises(&mut self, s: &mut State, change: impl FnOnce(&mut Vec<(Block, Rc<Contents>, f64)>)) {
        let mut entries = self.promises[s.open as usize].entries.clone();
        change(&mut entries);
        let hash = entries.iter().fold(0, |hash: u64, entry| hash.rotate_left(5) ^ entry.1.fingerprint());
        self.promises.push(Promises { hash, debt: entries.iter().map(|entry| entry.2).sum(), entries });
        s.open = self.promises.len() as u32 - 1;
    }

    fn outlook(&self, contents: &Contents, block: Block) -> f64 {
        let is_inside = self.region.this.is_some_and(|this| self.setting.flow.contains(this, block));
        let weight = match self.setting.flow.loop_of(block) {
            inner if is_inside == self.region.this.is_some() && inner != self.region.this => self.search.weight,
            _ => self.search.program.blocks[block].weight,
        };
        weight
            * self.search.estimate(
                contents,
                &self.setting.wishes[block].on_entry,
                if is_inside { &self.goal } else { &[] },
            )
    }

    fn promise(&mut self, s: &mut State, block: Block, mut contents: Contents) {
        contents.retain(|byte| self.search.program.blocks[block].is_live(byte));
        let debt = self.outlook(&contents, block);
        self.change_promises(s, |entries| entries.push((block, Rc::new(contents), debt)));
    }

    /// Takes up the contents that the block was promised.
    fn resume(&mut self, s: &mut State, block: Block) {
        s.contents = self.promised(s, block).expect("a predecessor comes earlier");
        let Setting { last_needed, positions, flow, .. } = self.setting;
        let this = self.region.this;
        let is_exit = |other| this.is_some_and(|this| !flow.contains(this, other));
        self.change_promises(s, |entries| {
            entries.retain(|entry| last_needed[entry.0] > positions[block] || is_exit(entry.0));
            entries.iter_mut().filter(|entry| entry.0 == block).for_each(|entry| entry.2 = 0.0);
        });
    }

    fn pass_loop(&mut self, header: Block, mut beam: Vec<State>) -> Vec<State> {
        let plan = &self.setting.plans[header];
        for s in &mut beam {
            let mut outer = s.contents;
            outer.depth -= plan.header.depth;
            outer.clear(plan.touched | u32::MAX.unbounded_shl(STACK as u32 + 2 * u32::from(outer.depth)));
            plan.exits.iter().for_each(|(exit, inner)| self.promise(s, *exit, overlay(outer, inner)));
        }
        beam
    }

    /// Keeps the most promising states. Without wishes, they are between blocks and their contents mean nothing.
    fn prune(&mut self, states: Vec<State>, wishes: Option<&[Wish]>) -> Vec<State> {
        self.width = if self.search.work > LAST_WIDE_WORK { self.width.min(NARROW) } else { self.width };
        let (weight, promises) = (self.search.weight, &self.promises);
        let mut order: Vec<(i64, usize)> = states.iter().enumerate().map(|(at, s)| (ordered(s.cost), at)).collect();
        order.sort_unstable();
        let mut seen = FxHashSet::with_capacity_and_hasher(states.len(), FxBuildHasher);
        order.retain_mut(|(rank, at)| {
            let (s, promises) = (&states[*at], &promises[states[*at].open as usize]);
            let is_new = seen.insert(FxBuildHasher.hash_one((
                wishes.map(|_| s.contents.fingerprint()),
                promises.hash,
                s.has_frame,
            )));
            if is_new {
                *rank += ordered(
                    promises.debt
                        + wishes.map_or(0.0, |wishes| weight * self.search.estimate(&s.contents, wishes, &self.goal)),
                );
            }
            is_new
        });
        order.sort_unstable();
        let worst = order.first().map_or(0, |best| best.0 + ordered((3.0 * weight + 3.0) * self.search.prices.memory));
        order.into_iter().take(self.width).take_while(|&(rank, _)| rank <= worst).map(|(_, at)| states[at]).collect()
    }

    fn follow(
        &mut self,
        beam: &[State],
        action: &'a Action,
        recipe: &'a [Form],
        wishes: &[Wish],
        results: &mut Vec<State>,
    ) {
        let (mut current, mut next) = (Vec::new(), Vec::new());
        for (at, form) in recipe.iter().enumerate() {
            let (from, is_last) = (if at == 0 { beam } else { &current }, at + 1 == recipe.len());
            let out = if is_last { &mut *results } else { &mut next };
            for s in from {
                self.search.begin(10 + 2 * self.width);
                self.search.perform(s, action, form, &mut |search, s| {
                    search.found(s);
                    out.push(*s)
                });
            }
            if !is_last {
                current = self.prune(std::mem::take(&mut next), Some(wishes));
            }
        }
    }

    fn act(&mut self, mut beam: Vec<State>, action: &'a Action, wishes: &[Wish]) -> Vec<State> {
        if self.search.file.has_exx && action.reads().any(|byte| byte.is_computed()) {
            self.search.flags = action.recipes[0][0].live_flags;
            beam.extend(beam.clone().into_iter().map(|mut s| (self.search.exchange_sets(&mut s), s).1));
        }
        let mut results = Vec::with_capacity(8 * beam.len());
        action.recipes.iter().for_each(|recipe| self.follow(&beam, action, recipe, wishes, &mut results));
        if results.is_empty() {
            // From empty registers every instruction can be done.
            let mut s = beam[0];
            self.search.flags = action.recipes[0][0].live_flags;
            each(s.contents.computed()).for_each(|cell| self.search.store(&mut s, beam[0].contents.cells[cell]));
            s.contents.clear(!0);
            action.recipes.iter().for_each(|recipe| self.follow(&[s], action, recipe, wishes, &mut results));
        }
        assert!(!results.is_empty(), "{:?} can be done from empty registers", action.form);
        self.prune(results, Some(wishes))
    }

    fn block(&mut self, block: Block, mut beam: Vec<State>, is_later: bool, bound: f64) -> Option<Vec<State>> {
        let (code, edges) = (&self.search.program.blocks[block], &self.setting.f[block].edges);
        self.search.weight = code.weight;
        if is_later || self.region.this.is_some() {
            beam.iter_mut().for_each(|s| self.search.note(s, Event::Enter(block)));
        }
        let body = code.actions.len() - usize::from(edges.len() == 2);
        for (action, wishes) in code.actions[..body].iter().zip(&self.setting.wishes[block].after) {
            beam = self.act(beam, action, wishes);
            beam.retain(|s| s.cost < bound);
            if beam.is_empty() {
                return None;
            }
            if self.search.trace.len() > LONGEST_TRACE {
                self.settle_trace(&beam[0]);
                self.promises = vec![self.promises.swap_remove(beam[0].open as usize)];
                beam = vec![State { trace: 0, open: 0, ..beam[0] }];
            }
        }
        let mut results = Vec::new();
        for s in beam {
            match edges.len() {
                0 => results.push(s),
                1 => results.extend(self.jump(&s, block)),
                _ => self.branch(&s, block, &mut results),
            }
        }
        self.search.weight = code.weight;
        Some(self.prune(results, None))
    }

    fn jump(&mut self, s: &State, from: Block) -> Vec<State> {
        let (blocks, to) = (&self.search.program.blocks, self.setting.f[from].edges[0].to);
        let passing = Passing::new(&blocks[from], &blocks[to]);
        (self.search.weight, self.search.flags) = (blocks[from].weight, blocks[from].live_flags[1]);
        let is_header = self.setting.flow.loop_of(to).is_some_and(|this| self.setting.flow[this].header == to);
        let (goal, wishes) = (self.promised(s, to), &self.setting.wishes[to].on_entry);
        let mut results = match goal {
            Some(goal) => vec![self.search.conform(s, &goal, &passing)],
            None if is_header => self.search.lead_into_loop(s, &self.setting.plans[to], &passing),
            None if blocks[to].params.is_empty() && self.setting.flow.predecessors(to).len() == 1 => vec![*s],
            None => self
                .search
                .lead(s, &passing, &|search, s| s.cost + search.weight * search.estimate(&s.contents, wishes, &[])),
        };
        for result in &mut results {
            // Code on an edge that had none needs a jump of its own.
            if result.trace != s.trace && self.is_bare_edge(from) {
                result.cost += blocks[from].weight * self.search.prices.of((2, 10));
            }
            if goal.is_none() {
                self.promise(result, to, result.contents);
            }
        }
        results
    }

    fn branch(&mut self, s: &State, block: Block, results: &mut Vec<State>) {
        let (f, blocks) = (self.setting.f, &self.search.program.blocks);
        let action = blocks[block].actions.last().expect("a branch is an action");
        let mut starts = vec![*s];
        // The moves that an edge needs may do no harm before the branch, where they need no jump.
        for edge in f[block].edges.iter().map(|edge| edge.to) {
            let Some(to) = self.is_shortcut(edge).then(|| f[edge].edges[0].to) else { continue };
            let Some(goal) = self.promised(s, to) else { continue };
            let wanted = Passing::new(&blocks[edge], &blocks[to]).wanted(&goal, 0);
            let is_off = |cell: usize| {
                wanted[cell] != Byte::NONE && (wanted[cell] != s.contents.cells[cell] || s.contents.skew_of(cell) != 0)
            };
            let is_swapped = (0..STACK - ALTERNATE)
                .any(|cell| wanted[cell].is_computed() && s.contents.cells[ALTERNATE + cell] == wanted[cell]);
            if (0..ALTERNATE).any(is_off) {
                (self.search.weight, self.search.flags) = (blocks[block].weight, action.recipes[0][0].live_flags);
                let mut start = *s;
                if is_swapped {
                    self.search.exchange_sets(&mut start);
                }
                starts
                    .extend(self.search.arrange(&start, &wanted).into_iter().take(2).map(|s| State { locked: 0, ..s }));
            }
        }
        for start in starts {
            let mut states = Vec::new();
            self.search.weight = blocks[block].weight;
            self.search.begin(1);
            self.search.perform(&start, action, &action.recipes[0][0], &mut |_, s| states.push(*s));
            let contents = states[0].contents;
            for to in f[block].edges.iter().map(|edge| edge.to) {
                if self.is_shortcut(to) {
                    let enter = |mut s: State| {
                        s.contents = contents;
                        s.contents.retain(|byte| blocks[to].is_live(byte));
                        self.search.note(&mut s, Event::Enter(to));
                        self.jump(&s, to)
                    };
                    states = states.into_iter().flat_map(enter).collect();
                } else {
                    states.iter_mut().for_each(|s| self.promise(s, to, contents));
                }
            }
            results.extend(states);
        }
    }
}
