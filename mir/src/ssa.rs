//! Turns assignable variables into SSA form, for the builder and for passes.
//!
//! Blocks may be visited in any order, each from top to bottom. A read with no earlier write in its block yields a
//! placeholder; [`Variables::finish`] connects those once the control flow is complete.

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::analysis::Flow;
use crate::{Block, Function, Type, Value};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable(u32);
entity_impl!(Variable, "variable");

#[derive(Default)]
pub struct Variables {
    types: PrimaryMap<Variable, Type>,
    /// The value at the end of what has been seen of a block.
    latest: FxHashMap<(Block, Variable), Value>,
    /// Placeholders for values on entry to a block.
    open: Vec<(Block, Variable, Value)>,
    written: Vec<(Variable, Block)>,
}

impl Variables {
    pub fn declare(&mut self, ty: Type) -> Variable {
        self.types.push(ty)
    }

    pub fn ty(&self, variable: Variable) -> Option<Type> {
        self.types.get(variable).copied()
    }

    pub fn write(&mut self, block: Block, variable: Variable, value: Value) {
        self.latest.insert((block, variable), value);
        self.written.push((variable, block));
    }

    pub fn read(&mut self, f: &mut Function, block: Block, variable: Variable) -> Value {
        *self.latest.entry((block, variable)).or_insert_with(|| {
            let placeholder = f.placeholder(self.types[variable]);
            self.open.push((block, variable, placeholder));
            placeholder
        })
    }

    /// Adds the block parameters that the reads need, and drops unreachable blocks. A variable is zero until written.
    pub fn finish(self, f: &mut Function) {
        self.finish_with(f, &Flow::without_loop_blocks(f));
    }

    /// Like [`Variables::finish`], for a caller that has the function's control flow.
    pub fn finish_with(mut self, f: &mut Function, flow: &Flow) {
        f.lay_out_in_order(flow);
        self.open.sort_unstable_by_key(|&(block, variable, _)| (variable, block));
        self.written.sort_unstable();
        self.written.dedup();
        let mut sites = Sites::new(flow);
        for reads in self.open.chunk_by(|a, b| a.1 == b.1) {
            let variable = reads[0].1;
            let writes = self.written[self.written.partition_point(|write| write.0 < variable)..].iter();
            let writes = writes.take_while(|write| write.0 == variable).filter(|write| flow.is_reachable(write.1));
            sites.find(writes.map(|&(_, block)| (block, self.latest[&(block, variable)])));
            for &(block, _, placeholder) in reads {
                let value = sites.on_entry(f, block, self.types[variable]);
                f.replace(placeholder, value);
            }
            while let Some(join) = sites.unconnected.pop() {
                for from in flow.predecessors(join) {
                    let value = sites.at_end(f, Some(from.block), self.types[variable]);
                    from.edge_mut(f).args.push(value);
                }
            }
        }
        f.remove_redundant_params(flow);
    }
}

/// A block where a variable is written, or where different values of it meet.
#[derive(Clone, Copy)]
struct Site {
    block: Block,
    written: Option<Value>,
    is_join: bool,
    /// Made only once something needs it.
    param: Option<Value>,
    /// The nearest site that dominates this one.
    above: Option<usize>,
}

/// The sites of one variable at a time. Its value anywhere is that of the nearest site above, so the time that it takes
/// depends on its writes and reads, and not on how far apart they are.
struct Sites<'a> {
    flow: &'a Flow,
    /// Each block's dominance frontier, by its number.
    frontiers: Vec<SmallVec<[Block; 2]>>,
    /// Where in `sites` each block is, by its number. An entry that names another block is left over.
    positions: Vec<usize>,
    /// In a preorder of the dominator tree.
    sites: Vec<Site>,
    /// Joins whose new parameter has no arguments yet.
    unconnected: Vec<Block>,
}

impl<'a> Sites<'a> {
    fn new(flow: &'a Flow) -> Self {
        let mut frontiers = vec![SmallVec::<[Block; 2]>::new(); flow.order().len()];
        for &join in flow.order() {
            for from in flow.predecessors(join) {
                let mut block = from.block;
                while Some(block) != flow.dominator(join) && frontiers[flow.number(block)].last() != Some(&join) {
                    frontiers[flow.number(block)].push(join);
                    block = flow.dominator(block).expect("the entry dominates every join");
                }
            }
        }
        Self { flow, positions: vec![0; frontiers.len()], frontiers, sites: Vec::new(), unconnected: Vec::new() }
    }

    fn site(&mut self, block: Block) -> &mut Site {
        let position = &mut self.positions[self.flow.number(block)];
        if self.sites.get(*position).is_none_or(|site| site.block != block) {
            *position = self.sites.len();
            self.sites.push(Site { block, written: None, is_join: false, param: None, above: None });
        }
        &mut self.sites[*position]
    }

    /// Starts on a variable, given its last value in each block that writes it.
    fn find(&mut self, writes: impl Iterator<Item = (Block, Value)>) {
        self.sites.clear();
        writes.for_each(|(block, value)| self.site(block).written = Some(value));
        let mut done = 0;
        while let Some(site) = self.sites.get(done) {
            let number = self.flow.number(site.block);
            (0..self.frontiers[number].len()).for_each(|at| self.site(self.frontiers[number][at]).is_join = true);
            done += 1;
        }
        self.sites.sort_unstable_by_key(|site| self.flow.preorder(site.block));
        for at in 1..self.sites.len() {
            self.sites[at].above = self.nearest_among(at, self.sites[at].block);
        }
    }

    /// The nearest site that dominates a block, if the first `count` are all that come before it.
    fn nearest_among(&self, count: usize, block: Block) -> Option<usize> {
        let mut candidates = std::iter::successors(count.checked_sub(1), |&at| self.sites[at].above);
        candidates.find(|&at| self.flow.dominates(self.sites[at].block, block))
    }

    fn nearest(&self, block: Block) -> Option<usize> {
        let count = self.sites.partition_point(|site| self.flow.preorder(site.block) <= self.flow.preorder(block));
        self.nearest_among(count, block)
    }

    fn param(&mut self, f: &mut Function, at: usize, ty: Type) -> Value {
        let Site { block, param, .. } = &mut self.sites[at];
        *param.get_or_insert_with(|| {
            self.unconnected.push(*block);
            f.add_param(*block, ty)
        })
    }

    fn on_entry(&mut self, f: &mut Function, block: Block, ty: Type) -> Value {
        match self.flow.is_reachable(block).then(|| self.nearest(block)) {
            Some(Some(at)) if self.sites[at].block == block && self.sites[at].is_join => self.param(f, at, ty),
            reached => self.at_end(f, reached.and_then(|_| self.flow.dominator(block)), ty),
        }
    }

    fn at_end(&mut self, f: &mut Function, block: Option<Block>, ty: Type) -> Value {
        match block.and_then(|block| self.nearest(block)) {
            Some(at) => self.sites[at].written.unwrap_or_else(|| self.param(f, at, ty)),
            None => f.constant(ty, 0),
        }
    }
}
