//! Copying blocks, and keeping SSA form when a value then has several definitions.

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::{Flow, Loop, UseCounts};
use flagmir_mir::ssa::Variables;
use flagmir_mir::{Block, Edge, Function, Value, ValueMap, Variable};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Context;

/// Each value that a block defines.
pub(super) fn definitions(f: &Function, block: Block) -> impl Iterator<Item = Value> {
    f[block].params.iter().chain(f[block].insts.iter().flat_map(|&inst| &f[inst].results)).copied()
}

/// The values that these blocks define and others use, each with its block.
pub(super) fn used_beyond(f: &Function, uses: &UseCounts, blocks: &[Block]) -> impl Iterator<Item = (Block, Value)> {
    let mut inner = FxHashMap::<Value, u32>::default();
    blocks.iter().for_each(|&block| f.for_each_use(block, |value| *inner.entry(f.resolve(value)).or_default() += 1));
    let defined = blocks.iter().flat_map(move |&block| definitions(f, block).map(move |value| (block, value)));
    defined.filter(move |(_, value)| uses.of(*value) != inner.get(value).copied().unwrap_or(0))
}

/// Copies blocks, each listed after its dominators, and enters their values in `map`. Edges among them lead to the
/// copies; others lead where they did. Nothing leads to the copies yet.
pub fn clone_blocks(f: &mut Function, blocks: &[Block], map: &mut ValueMap) -> SmallVec<[Block; 4]> {
    let copies: SmallVec<[Block; 4]> = blocks.iter().map(|_| f.add_block()).collect();
    let mut copy_of: SmallVec<[(Block, Block); 4]> = blocks.iter().copied().zip(copies.iter().copied()).collect();
    copy_of.sort_unstable();
    for (&block, &copy) in blocks.iter().zip(&copies) {
        for index in 0..f[block].params.len() {
            let param = f[block].params[index];
            map.set(param, f.add_param(copy, f.ty(param)));
        }
        f[copy].insts = (0..f[block].insts.len()).map(|at| f.copy_inst(f[block].insts[at], map)).collect();
        let copy_edge = |edge: &Edge| Edge {
            to: copy_of.binary_search_by_key(&edge.to, |pair| pair.0).map_or(edge.to, |at| copy_of[at].1),
            args: edge.args.iter().map(|&arg| map.get(f.resolve(arg))).collect(),
        };
        f[copy].edges = f[block].edges.iter().map(copy_edge).collect();
    }
    copies
}

/// Makes copies of code whose values are used beyond it. Once the caller has led edges to the copies,
/// [`Duplicates::finish`] gives each such use whichever definition ran last.
#[derive(Default)]
pub struct Duplicates {
    variables: Variables,
    /// Each copied value's variable, and the first block of its region.
    copied: FxHashMap<Value, (Variable, Block)>,
    region_of: SecondaryMap<Block, Option<Block>>,
    /// Which copy stands for which original, in the latest region.
    pub map: ValueMap,
    latest: Vec<Value>,
}

impl Duplicates {
    /// Like [`clone_blocks`], for a region that is entered only at its first block. A region may be copied several
    /// times, but different regions share no block.
    pub fn clone_region(&mut self, f: &mut Function, blocks: &[Block]) -> SmallVec<[Block; 4]> {
        // Values of other regions must reach `finish` as they are.
        self.latest.drain(..).for_each(|value| self.map.set(value, value));
        let copies = clone_blocks(f, blocks, &mut self.map);
        for (&block, &copy) in blocks.iter().zip(&copies) {
            self.region_of[block] = Some(blocks[0]);
            for value in definitions(f, block) {
                let declare = || (self.variables.declare(f.ty(value)), blocks[0]);
                let variable = self.copied.entry(value).or_insert_with(declare).0;
                self.variables.write(block, variable, value);
                self.variables.write(copy, variable, self.map.get(value));
                self.latest.push(value);
            }
        }
        copies
    }

    /// Mends all uses, and drops unreachable blocks.
    pub fn finish(mut self, f: &mut Function, cx: &mut Context) {
        f.apply_replacements();
        let mut strays = SmallVec::<[Value; 8]>::new();
        let mut reads = FxHashMap::default();
        for at in 0..f.layout.len() {
            let block = f.layout[at];
            let is_stray =
                |value| self.copied.get(&value).is_some_and(|&(_, region)| self.region_of[block] != Some(region));
            f.for_each_use(block, |value| strays.extend(is_stray(value).then_some(value)));
            if !strays.is_empty() {
                reads.clear();
                reads.extend(
                    strays.drain(..).map(|value| (value, self.variables.read(f, block, self.copied[&value].0))),
                );
                f.rewrite_uses_in(block, |_, value| *reads.get(&value).unwrap_or(&value));
            }
        }
        self.variables.finish_with(f, &cx.flow(f));
    }
}

/// For a loop with one way out: puts a new block on that edge, and makes the loop's values leave only as that block's
/// parameters. A copy of the loop can then leave by the same block. This takes time only for the loop's own code.
///
/// Outside, the values keep their names and become the parameters; inside, they get new ones.
pub fn close_loop(f: &mut Function, flow: &Flow, uses: &UseCounts, this: Loop) -> Option<Block> {
    let exits: SmallVec<[_; 2]> = flow.exits(f, this).collect();
    let [exit] = *exits else { return None };
    let after = f.split_edge(exit.block, exit.edge as usize);
    let reaches_exit = |&(home, _): &(Block, Value)| flow.dominates(home, exit.block);
    let leaving: SmallVec<[_; 8]> = used_beyond(f, uses, &flow[this].blocks).filter(reaches_exit).collect();
    let mut renamed = FxHashMap::default();
    for (block, value) in leaving {
        let inner = f.placeholder(f.ty(value));
        let rename = |old: Value| if old == value { inner } else { old };
        match f.producer(value) {
            Some(inst) => f.set_results(inst, f[inst].results.iter().copied().map(rename).collect()),
            None => std::mem::take(&mut f[block].params).into_iter().for_each(|old| f.attach_param(block, rename(old))),
        }
        f.attach_param(after, value);
        exit.edge_mut(f).args.push(value);
        renamed.insert(value, inner);
    }
    for &block in &flow[this].blocks {
        f.rewrite_uses_in(block, |f, value| *renamed.get(&f.resolve(value)).unwrap_or(&value));
    }
    Some(after)
}
