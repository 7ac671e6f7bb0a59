//! Gives values locals, by a linear scan over the nested code.
//!
//! Values that never live together share a local, since engines limit their number. An argument tries for its
//! parameter's local, so that most edges need no copy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::{SecondaryMap, packed_option::PackedOption};
use flagmir_mir::analysis::Entry;
use flagmir_mir::{Function, Value};
use rustc_hash::FxHashMap;
use wasm_encoder::ValType;

use super::Wasm;
use super::structure::{Label, Step};
use super::trees::Trees;

pub(super) struct Locals {
    /// The function's parameters come first.
    pub types: Vec<ValType>,
    numbers: SecondaryMap<Value, Option<u32>>,
}

#[derive(Clone, Copy, Default)]
struct Life {
    start: u32,
    /// Zero if nothing uses the value.
    last_use: u32,
    /// The last loop that uses the value without defining it, which it must outlive.
    outlives: Option<u32>,
    /// For a loop's parameter, that loop.
    heads: Option<u32>,
    /// A parameter that the value is passed for.
    passed_for: PackedOption<Value>,
}

/// Where values are defined and used, as positions in the code.
struct Lives<'a> {
    f: &'a Function,
    trees: &'a Trees,
    position: u32,
    lives: SecondaryMap<Value, Life>,
    /// In order of definition.
    values: Vec<Value>,
    /// The start and the end of each loop.
    loops: Vec<(u32, u32)>,
    open_loops: Vec<u32>,
}

impl Lives<'_> {
    fn step(&mut self, step: Step, follows_loop: bool) {
        let f = self.f;
        self.position += 1;
        match step {
            Step::Open(Label::Again(_)) => {
                self.open_loops.push(self.loops.len() as u32);
                self.loops.push((self.position, 0));
            }
            Step::End(Some(Label::Again(_))) => {
                let closed = self.open_loops.pop().expect("steps nest");
                self.loops[closed as usize].1 = self.position;
            }
            Step::Code(block) => {
                self.define(&f[block].params, self.open_loops.last().copied().filter(|_| follows_loop));
                for &inst in f[block].insts.iter().filter(|&&inst| !self.trees.is_nested(inst)) {
                    self.position += 1;
                    self.read(&f[inst].args);
                    self.define(&f[inst].results, None);
                }
            }
            Step::Go(entry, _) | Step::GoIf(entry, _) => self.pass(entry),
            Step::Table(block) => (0..f[block].edges.len() as u32).for_each(|edge| self.pass(Entry { block, edge })),
            _ => {}
        }
    }

    fn define(&mut self, values: &[Value], heads: Option<u32>) {
        values.iter().for_each(|&value| self.lives[value] = Life { start: self.position, heads, ..Life::default() });
        self.values.extend_from_slice(values);
    }

    fn read(&mut self, values: &[Value]) {
        let mut note = |leaf: Value| {
            let life = &mut self.lives[leaf];
            let round_definition = self.open_loops.partition_point(|&this| self.loops[this as usize].0 < life.start);
            life.last_use = self.position;
            life.outlives = self.open_loops.get(round_definition).copied().or(life.outlives);
        };
        values.iter().for_each(|&value| self.trees.for_each_leaf(self.f, value, &mut note));
    }

    /// Arguments are copied only on the edge that is taken, so a parameter's life starts with its block.
    fn pass(&mut self, entry: Entry) {
        let (f, edge) = (self.f, &self.f[entry.block].edges[entry.edge as usize]);
        self.read(&edge.args);
        for (&arg, &param) in edge.args.iter().zip(&f[edge.to].params) {
            let passed_for = &mut self.lives[f.resolve(arg)].passed_for;
            *passed_for = passed_for.expand().unwrap_or(param).into();
        }
    }

    fn loop_end(&self, this: Option<u32>) -> u32 {
        this.map_or(0, |this| self.loops[this as usize].1)
    }
}

impl Locals {
    pub fn new(wasm: &Wasm, f: &Function, steps: &[Step], trees: &Trees) -> Self {
        let (lives, values, loops, open_loops) = Default::default();
        let mut lives = Lives { f, trees, position: 0, lives, values, loops, open_loops };
        for (at, &step) in steps.iter().enumerate() {
            lives.step(step, at > 0 && matches!(steps[at - 1], Step::Open(Label::Again(_))));
        }
        let mut locals = Self { types: Vec::new(), numbers: SecondaryMap::with_capacity(f.value_count()) };
        // For each local: when its value dies, and when any value may have it. Until then, a loop's parameter keeps
        // its local for the values that will be passed for it.
        let mut busy: Vec<(u32, u32)> = Vec::new();
        let mut queues = FxHashMap::<ValType, BinaryHeap<Reverse<(u32, u32)>>>::default();
        let mut wishes = SecondaryMap::<Value, Option<u32>>::new();
        for (index, &value) in lives.values.iter().enumerate() {
            let (life, ty) = (lives.lives[value], wasm.holder(f.ty(value)));
            let is_argument = index < f.signature.params.len();
            if life.last_use == 0 && !is_argument {
                continue;
            }
            let queue = queues.entry(ty).or_default();
            let wished = [Some(value), life.passed_for.expand()].into_iter().filter_map(|value| wishes[value?]);
            let mut free = wished.filter(|&local| busy[local as usize].0 <= life.start).find(|_| !is_argument);
            while let (None, false, Some(&Reverse((from, local)))) = (free, is_argument, queue.peek())
                && from <= life.start
            {
                queue.pop();
                free = Some(local).filter(|&local| busy[local as usize].1 == from);
            }
            let local = free.unwrap_or_else(|| locals.add(ty));
            busy.resize(locals.types.len(), (0, 0));
            let end = life.last_use.max(lives.loop_end(life.outlives));
            let released = end.max(lives.loop_end(life.heads)).max(busy[local as usize].1);
            busy[local as usize] = (end, released);
            queue.push(Reverse((released, local)));
            (locals.numbers[value], wishes[value]) = ((life.last_use != 0).then_some(local), Some(local));
            life.passed_for.expand().into_iter().for_each(|param| _ = wishes[param].get_or_insert(local));
        }
        locals
    }

    pub fn add(&mut self, ty: ValType) -> u32 {
        self.types.push(ty);
        self.types.len() as u32 - 1
    }

    /// None for a value that is unused, nested in its user, or not computed.
    pub fn of(&self, value: Value) -> Option<u32> {
        self.numbers[value]
    }
}
