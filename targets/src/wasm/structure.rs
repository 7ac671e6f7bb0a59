//! Nests reducible control flow in `block`, `loop` and `if`, by a walk of the dominator tree.
//!
//! A block with one way in is written where the edge to it is. Any other, a *follower*, comes after the `end` of a
//! `block` that encloses all its predecessors. So does the target of a switch, or of an edge that leaves a loop.

use cranelift_entity::{EntitySet, SecondaryMap};
use flagmir_mir::analysis::{Entry, Flow};
use flagmir_mir::{Block, Function, Op};
use smallvec::SmallVec;

/// Only arms of up to this many blocks make an `if` with an `else`. Otherwise just the smaller arm is nested.
const MOST_BLOCKS_IN_ARM: u32 = 4;

/// What a `br` can name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Label {
    /// The `block` whose end this follower comes after.
    Before(Block),
    /// The `loop` of this header.
    Again(Block),
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Open(Label),
    /// Opens an `if` on whether this edge of a branch is taken.
    If(Entry),
    Else,
    /// Closes the label, or an `if`.
    End(Option<Label>),
    /// The block's instructions, and its terminator if that has no edges.
    Code(Block),
    /// Passes the edge's arguments; then branches, unless the destination comes next anyway.
    Go(Entry, Option<Label>),
    /// Takes this edge of a branch if its condition says so.
    GoIf(Entry, Label),
    /// All of the block's switch.
    Table(Block),
}

enum Task {
    Step(Step),
    /// A block and all that it dominates. Control that runs off their end reaches the second block.
    Subtree(Block, Option<Block>),
    /// The same, inside the block's own `loop`.
    Inside(Block, Option<Block>),
    Terminator(Block, Option<Block>),
    Edge(Entry, Option<Block>),
}

struct Walk<'a> {
    f: &'a Function,
    flow: &'a Flow,
    is_follower: EntitySet<Block>,
    /// In order: those inside the block's loop, if it heads one, and those after it.
    followers: SecondaryMap<Block, [SmallVec<[Block; 2]>; 2]>,
    /// How many blocks each one dominates.
    sizes: SecondaryMap<Block, u32>,
    tasks: Vec<Task>,
}

pub(super) fn steps(f: &Function, flow: &Flow) -> Vec<Step> {
    let (is_follower, followers, sizes) = Default::default();
    let mut walk = Walk { f, flow, is_follower, followers, sizes, tasks: vec![Task::Subtree(f.entry(), None)] };
    walk.find_followers();
    let mut steps = Vec::with_capacity(4 * flow.order().len());
    while let Some(task) = walk.tasks.pop() {
        let start = walk.tasks.len();
        match task {
            Task::Step(step) => steps.push(step),
            Task::Subtree(block, next) => walk.subtree(block, next),
            Task::Inside(block, next) => walk.inside(block, next),
            Task::Terminator(block, next) => walk.terminator(block, next),
            Task::Edge(entry, next) => walk.edge(entry, next),
        }
        // Tasks are added in the order in which they are to run.
        walk.tasks[start..].reverse();
    }
    steps
}

/// The label by which an edge reaches a header or a follower.
pub(super) fn label(f: &Function, flow: &Flow, entry: Entry) -> Label {
    let to = f[entry.block].edges[entry.edge as usize].to;
    if flow.dominates(to, entry.block) { Label::Again(to) } else { Label::Before(to) }
}

impl Walk<'_> {
    fn find_followers(&mut self) {
        let (f, flow) = (self.f, self.flow);
        for &block in flow.order() {
            let Some(parent) = flow.dominator(block) else { continue };
            let forward = flow.predecessors(block).iter().filter(|entry| !flow.dominates(block, entry.block));
            let enclosing = flow.loop_of(parent).into_iter().flat_map(|inner| flow.enclosing(inner));
            match enclosing.take_while(|&this| !flow.contains(this, block)).last() {
                Some(left) => self.followers[flow[left].header][1].push(block),
                None if forward.count() > 1 || f[f.terminator(parent)].op == Op::Switch => {
                    self.followers[parent][0].push(block)
                }
                None => continue,
            }
            self.is_follower.insert(block);
        }
        for &block in flow.order().iter().rev() {
            self.sizes[block] += 1;
            flow.dominator(block).into_iter().for_each(|parent| self.sizes[parent] += self.sizes[block]);
        }
    }

    fn step(&mut self, step: Step) {
        self.tasks.push(Task::Step(step));
    }

    /// Wraps what `inner` adds in a `block` for each follower.
    fn followed(&mut self, followers: &[Block], next: Option<Block>, inner: impl FnOnce(&mut Self, Option<Block>)) {
        followers.iter().rev().for_each(|&follower| self.step(Step::Open(Label::Before(follower))));
        inner(self, followers.first().copied().or(next));
        for (at, &follower) in followers.iter().enumerate() {
            self.step(Step::End(Some(Label::Before(follower))));
            self.tasks.push(Task::Subtree(follower, followers.get(at + 1).copied().or(next)));
        }
    }

    fn subtree(&mut self, block: Block, next: Option<Block>) {
        if self.flow.loop_of(block).is_none_or(|this| self.flow[this].header != block) {
            return self.inside(block, next);
        }
        let exits = std::mem::take(&mut self.followers[block][1]);
        self.followed(&exits, next, |walk, next| {
            walk.step(Step::Open(Label::Again(block)));
            walk.tasks.push(Task::Inside(block, next));
            walk.step(Step::End(Some(Label::Again(block))));
        });
    }

    fn inside(&mut self, block: Block, next: Option<Block>) {
        let followers = std::mem::take(&mut self.followers[block][0]);
        self.step(Step::Code(block));
        self.followed(&followers, next, |walk, next| walk.tasks.push(Task::Terminator(block, next)));
    }

    fn destination(&self, entry: Entry) -> Block {
        self.f[entry.block].edges[entry.edge as usize].to
    }

    /// None if the destination is written in place.
    fn label(&self, entry: Entry) -> Option<Label> {
        Some(label(self.f, self.flow, entry))
            .filter(|&label| !matches!(label, Label::Before(to) if !self.is_follower.contains(to)))
    }

    fn edge(&mut self, entry: Entry, next: Option<Block>) {
        let label = self.label(entry);
        self.step(Step::Go(entry, label.filter(|&label| Some(label) != next.map(Label::Before))));
        if label.is_none() {
            self.tasks.push(Task::Subtree(self.destination(entry), next));
        }
    }

    fn terminator(&mut self, block: Block, next: Option<Block>) {
        match self.f[self.f.terminator(block)].op {
            Op::Jump => self.edge(Entry { block, edge: 0 }, next),
            Op::Branch => self.branch(block, next),
            Op::Switch => self.step(Step::Table(block)),
            _ => {}
        }
    }

    fn branch(&mut self, block: Block, next: Option<Block>) {
        let mut arms = [0, 1].map(|edge| Entry { block, edge });
        let comes_next = |arm| next.is_some() && self.label(arm) == next.map(Label::Before);
        let size = |arm| if self.label(arm).is_some() { 0 } else { self.sizes[self.destination(arm)] };
        let stays = |arm| self.flow.loop_of(self.destination(arm)) == self.flow.loop_of(block);
        let is_arm = |&arm: &Entry| (1..=MOST_BLOCKS_IN_ARM).contains(&size(arm)) || comes_next(arm) && stays(arm);
        if next.is_some() && arms.iter().all(is_arm) {
            arms.sort_by_key(|&arm| comes_next(arm));
            let [first, second] = arms.map(|arm| Task::Edge(arm, next));
            let steps = [Step::If(arms[0]), Step::Else, Step::End(None)];
            let [open, otherwise, end] = steps.map(Task::Step);
            return self.tasks.extend([open, first, otherwise, second, end]);
        }
        // The first arm never runs off its end, so the second needs no `else`.
        arms.sort_by_key(|&arm| (size(arm), comes_next(arm)));
        match self.label(arms[0]) {
            Some(label) => self.step(Step::GoIf(arms[0], label)),
            None => self.tasks.extend([
                Task::Step(Step::If(arms[0])),
                Task::Edge(arms[0], None),
                Task::Step(Step::End(None)),
            ]),
        }
        self.tasks.push(Task::Edge(arms[1], next));
    }
}
