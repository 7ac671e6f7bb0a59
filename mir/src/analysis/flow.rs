//! Control flow: predecessors, reverse postorder, dominators and natural loops. Unreachable blocks take no part.

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl, packed_option::PackedOption};
use smallvec::SmallVec;

use super::Homes;
use crate::{Block, Function, Value};

/// One way into a block: edge number `edge` of `block`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub block: Block,
    pub edge: u32,
}

impl Entry {
    /// What this entry passes for parameter number `index`.
    pub fn arg(self, f: &Function, index: usize) -> Value {
        f.resolve(f[self.block].edges[self.edge as usize].args[index])
    }

    pub fn edge_mut(self, f: &mut Function) -> &mut crate::Edge {
        &mut f[self.block].edges[self.edge as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Loop(u32);
entity_impl!(Loop, "loop");

#[derive(Clone, Debug)]
pub struct LoopData {
    pub header: Block,
    pub parent: Option<Loop>,
    /// 1 for an outermost loop.
    pub depth: u32,
    pub is_innermost: bool,
    /// In reverse postorder, those of inner loops included.
    pub blocks: SmallVec<[Block; 4]>,
    /// The span of this loop and those inside it in a preorder of the nests.
    nest: (u32, u32),
}

const UNREACHED: u32 = u32::MAX;

#[derive(Clone)]
struct Node {
    /// The position in reverse postorder.
    number: u32,
    predecessors: SmallVec<[Entry; 2]>,
    dominator: PackedOption<Block>,
    /// The span of this block's subtree in a preorder of the dominator tree.
    subtree: (u32, u32),
    innermost: PackedOption<Loop>,
    edge_count: u32,
}

pub struct Flow {
    order: Vec<Block>,
    /// Where each edge leads, in that order.
    successors: Vec<Block>,
    nodes: Vec<Node>,
    loops: PrimaryMap<Loop, LoopData>,
}

impl Flow {
    pub fn new(f: &Function) -> Self {
        let mut flow = Self::without_loop_blocks(f);
        flow.list_loop_blocks();
        flow
    }

    /// Leaves [`LoopData::blocks`] empty. Those grow with the square of the depth, which only the verifier limits.
    pub fn without_loop_blocks(f: &Function) -> Self {
        let blank = Node {
            number: UNREACHED,
            predecessors: SmallVec::new(),
            dominator: None.into(),
            subtree: (0, 0),
            innermost: None.into(),
            edge_count: 0,
        };
        let mut flow = Self {
            order: Vec::new(),
            successors: Vec::with_capacity(2 * f.layout.len()),
            nodes: vec![blank; f.blocks.len()],
            loops: PrimaryMap::new(),
        };
        flow.number_blocks(f);
        flow.find_dominators();
        flow.find_loops();
        flow
    }

    /// Whether the function still has exactly the edges that this was made from.
    pub fn is_current(&self, f: &Function) -> bool {
        let mut successors = self.successors.iter();
        self.order[0] == f.entry()
            && self.nodes.len() == f.blocks.len()
            && self.order.iter().all(|&block| {
                let edges = &f[block].edges;
                edges.len() == self.node(block).edge_count as usize
                    && edges.iter().all(|edge| successors.next() == Some(&edge.to))
            })
    }

    fn node(&self, block: Block) -> &Node {
        &self.nodes[block.index()]
    }

    fn number_blocks(&mut self, f: &Function) {
        self.order.reserve(f.layout.len());
        let mut stack: SmallVec<[(Block, usize); 16]> = smallvec::smallvec![(f.entry(), f[f.entry()].edges.len())];
        self.nodes[f.entry().index()].number = 0;
        // Last edge first, so that a block's first successor comes soonest after it.
        while let Some((block, remaining)) = stack.last_mut() {
            if *remaining == 0 {
                self.order.push(*block);
                stack.pop();
                continue;
            }
            *remaining -= 1;
            let next = f[*block].edges[*remaining].to;
            if std::mem::replace(&mut self.nodes[next.index()].number, 0) == UNREACHED {
                stack.push((next, f[next].edges.len()));
            }
        }
        self.order.reverse();
        for (number, &block) in self.order.iter().enumerate() {
            self.nodes[block.index()].number = number as u32;
            self.nodes[block.index()].edge_count = f[block].edges.len() as u32;
            for (edge, to) in f[block].edges.iter().enumerate() {
                self.successors.push(to.to);
                self.nodes[to.to.index()].predecessors.push(Entry { block, edge: edge as u32 });
            }
        }
    }

    /// Cooper, Harvey and Kennedy's iteration. Its first round is already exact if each edge that leads back in the
    /// order leads to a dominator, as it does unless a loop has two ways in.
    fn find_dominators(&mut self) {
        self.refine_dominators();
        self.number_dominator_tree();
        if !self.order.iter().all(|&block| self.later_predecessors(block).all(|from| self.dominates(block, from))) {
            while self.refine_dominators() {}
            self.nodes.iter_mut().for_each(|node| node.subtree = (0, 0));
            self.number_dominator_tree();
        }
    }

    /// The predecessors that do not come before the block in the order.
    fn later_predecessors(&self, block: Block) -> impl Iterator<Item = Block> {
        let number = self.number(block);
        self.predecessors(block)
            .iter()
            .rev()
            .map(|from| from.block)
            .take_while(move |&from| self.number(from) >= number)
    }

    /// Says whether any has changed.
    fn refine_dominators(&mut self) -> bool {
        let (entry, mut changed) = (self.order[0], false);
        for at in 1..self.order.len() {
            let block = self.order[at];
            // Latest first: the candidate then climbs the tree once, however many predecessors there are.
            let sources = self.predecessors(block).iter().rev().map(|from| from.block);
            let known = sources.filter(|&from| from == entry || self.dominator(from).is_some());
            let dominator = known.reduce(|a, b| self.common_dominator(a, b)).into();
            changed |= std::mem::replace(&mut self.nodes[block.index()].dominator, dominator) != dominator;
        }
        changed
    }

    fn number_dominator_tree(&mut self) {
        // First each subtree's size, then its span; `next` is where a block's next child starts.
        for &block in self.order.iter().rev() {
            self.nodes[block.index()].subtree.1 += 1;
            if let Some(parent) = self.dominator(block) {
                self.nodes[parent.index()].subtree.1 += self.node(block).subtree.1;
            }
        }
        let mut next: SmallVec<[u32; 32]> = smallvec::smallvec![1; self.order.len()];
        for (number, &block) in self.order.iter().enumerate().skip(1) {
            let (size, parent) = (self.node(block).subtree.1, self.number(self.node(block).dominator.unwrap()));
            let start = next[parent];
            next[parent] += size;
            next[number] = start + 1;
            self.nodes[block.index()].subtree = (start, start + size);
        }
    }

    fn find_loops(&mut self) {
        let mut pending: SmallVec<[Block; 16]> = SmallVec::new();
        // Inner headers come later in the order, so they are found first.
        for at in (0..self.order.len()).rev() {
            let header = self.order[at];
            for from in self.later_predecessors(header).filter(|&from| self.dominates(header, from)) {
                pending.push(from);
            }
            if pending.is_empty() {
                continue;
            }
            let data =
                LoopData { header, parent: None, depth: 1, is_innermost: true, blocks: SmallVec::new(), nest: (0, 1) };
            let this = self.loops.push(data);
            self.nodes[header.index()].innermost = this.into();
            while let Some(mut block) = pending.pop() {
                match self.loop_of(block).and_then(|inner| self.enclosing(inner).last()) {
                    Some(outermost) if outermost == this => continue,
                    Some(inner) => {
                        self.loops[inner].parent = Some(this);
                        self.loops[this].is_innermost = false;
                        // Until the end, a span is relative to its parent's.
                        let (start, size) = (self.loops[this].nest.1, self.loops[inner].nest.1);
                        (self.loops[inner].nest, self.loops[this].nest.1) = ((start, start + size), start + size);
                        block = self.loops[inner].header;
                    }
                    None => self.nodes[block.index()].innermost = this.into(),
                }
                pending.extend(self.predecessors(block).iter().map(|from| from.block));
            }
        }
        let mut outermost_end = 0;
        for this in self.loops.keys().rev() {
            let LoopData { parent, nest: (start, end), .. } = self.loops[this];
            let (depth, base) =
                parent.map_or((0, outermost_end), |parent| (self.loops[parent].depth, self.loops[parent].nest.0));
            outermost_end = outermost_end.max(base + end);
            (self.loops[this].depth, self.loops[this].nest) = (depth + 1, (base + start, base + end));
        }
    }

    fn list_loop_blocks(&mut self) {
        for &block in &self.order {
            let mut next = self.nodes[block.index()].innermost.expand();
            while let Some(this) = next {
                self.loops[this].blocks.push(block);
                next = self.loops[this].parent;
            }
        }
    }

    /// The reachable blocks in reverse postorder: each comes after its dominators.
    pub fn order(&self) -> &[Block] {
        &self.order
    }

    /// The block's position in [`Flow::order`].
    #[inline]
    pub fn number(&self, block: Block) -> usize {
        self.node(block).number as usize
    }

    pub fn is_reachable(&self, block: Block) -> bool {
        self.nodes.get(block.index()).is_some_and(|node| node.number != UNREACHED)
    }

    /// In the order of their blocks.
    #[inline]
    pub fn predecessors(&self, block: Block) -> &[Entry] {
        &self.node(block).predecessors
    }

    /// What each predecessor passes for the block's parameter number `index`.
    pub fn incoming(&self, f: &Function, block: Block, index: usize) -> impl Iterator<Item = Value> {
        self.predecessors(block).iter().map(move |entry| entry.arg(f, index))
    }

    /// The immediate dominator.
    #[inline]
    pub fn dominator(&self, block: Block) -> Option<Block> {
        self.node(block).dominator.expand()
    }

    /// The block's position in a preorder of the dominator tree.
    pub(crate) fn preorder(&self, block: Block) -> u32 {
        self.node(block).subtree.0
    }

    /// Every block dominates itself.
    #[inline]
    pub fn dominates(&self, above: Block, below: Block) -> bool {
        let (start, end) = self.node(above).subtree;
        (start..end).contains(&self.node(below).subtree.0)
    }

    pub fn common_dominator(&self, mut a: Block, mut b: Block) -> Block {
        while a != b {
            let later = if self.number(a) > self.number(b) { &mut a } else { &mut b };
            *later = self.node(*later).dominator.unwrap();
        }
        a
    }

    /// Inner loops come before the loops round them.
    pub fn loops(&self) -> impl DoubleEndedIterator<Item = Loop> + use<> {
        self.loops.keys()
    }

    pub fn has_loops(&self) -> bool {
        !self.loops.is_empty()
    }

    /// The innermost loop round a block. A block made after the analysis is in none.
    #[inline]
    pub fn loop_of(&self, block: Block) -> Option<Loop> {
        self.nodes.get(block.index())?.innermost.expand()
    }

    pub fn depth(&self, block: Block) -> u32 {
        self.loop_of(block).map_or(0, |this| self.loops[this].depth)
    }

    /// The loop, then each loop round it.
    pub fn enclosing(&self, this: Loop) -> impl Iterator<Item = Loop> {
        std::iter::successors(Some(this), |&inner| self.loops[inner].parent)
    }

    pub fn contains(&self, this: Loop, block: Block) -> bool {
        let (start, end) = self.loops[this].nest;
        self.loop_of(block).is_some_and(|inner| (start..end).contains(&self.loops[inner].nest.0))
    }

    /// Whether a value is defined outside the loop.
    pub fn is_invariant(&self, f: &Function, homes: &Homes, this: Loop, value: Value) -> bool {
        homes.of(f, value).is_none_or(|home| !self.contains(this, home))
    }

    /// The loop's way in and its back edge, if it has just one of each.
    pub fn entry_and_latch(&self, this: Loop) -> Option<(Entry, Entry)> {
        match *self.predecessors(self.loops[this].header) {
            [entry, latch] => Some((entry, latch)),
            _ => None,
        }
    }

    /// The only block outside the loop that leads into it, if it leads nowhere else.
    pub fn preheader(&self, this: Loop) -> Option<Block> {
        let mut outside =
            self.predecessors(self.loops[this].header).iter().filter(|from| !self.contains(this, from.block));
        let first = outside.next()?.block;
        (outside.next().is_none() && self.node(first).edge_count == 1).then_some(first)
    }

    /// Like [`Flow::order`], with the blocks of each loop together.
    pub fn nested_order(&self) -> Vec<Block> {
        let mut order = Vec::with_capacity(self.order.len());
        let mut open: SmallVec<[_; 8]> = smallvec::smallvec![(None, self.order.iter())];
        while let Some((current, blocks)) = open.last_mut() {
            let Some(&block) = blocks.next() else {
                open.pop();
                continue;
            };
            match self.loop_of(block) {
                inner if inner == *current => order.push(block),
                Some(inner) if self[inner].header == block && self[inner].parent == *current => {
                    open.push((Some(inner), self[inner].blocks.iter()))
                }
                _ => {}
            }
        }
        order
    }

    /// The edges that leave the loop.
    pub fn exits(&self, f: &Function, this: Loop) -> impl Iterator<Item = Entry> {
        self.loops[this].blocks.iter().flat_map(move |&block| {
            let leaving = f[block].edges.iter().enumerate().filter(move |(_, edge)| !self.contains(this, edge.to));
            leaving.map(move |(edge, _)| Entry { block, edge: edge as u32 })
        })
    }
}

impl std::ops::Index<Loop> for Flow {
    type Output = LoopData;

    fn index(&self, this: Loop) -> &LoopData {
        &self.loops[this]
    }
}
