//! A switch as a balanced tree of comparisons, whose leaves are single cases, ranges and jump tables.

use flagmir_mir::{Block, Edge, Emit, Inst, InstData, IntCond, Op, Type, Value};

use super::Expander;

/// Fewer tests than this are quicker than a table.
const LEAST_TABLE_RUNS: usize = 4;

/// A table has at most this many entries for each case.
const MOST_ENTRIES_PER_CASE: i128 = 4;

/// Up to this many leaves are tried in turn.
const MOST_CHAINED_LEAVES: usize = 3;

/// Consecutive cases with the same edge, both ends included.
struct Run {
    low: i128,
    high: i128,
    edge: Edge,
}

struct Tree<'a> {
    value: Value,
    /// The order that the runs are in.
    less: IntCond,
    default: &'a Edge,
    /// The type of a table's index, if the target has tables.
    index_type: Option<Type>,
}

impl Expander<'_> {
    pub(super) fn switch(&mut self, inst: Inst, block: Block) {
        let f = &mut *self.out.f;
        let (value, mut edges) = (f.arg(inst, 0), std::mem::take(&mut f[block].edges));
        edges.iter_mut().flat_map(|edge| &mut edge.args).for_each(|arg| *arg = f.resolve(*arg));
        let default = edges.remove(0);
        let [signed, unsigned] = [true, false].map(|signed| {
            let number = |&case| if signed { f.signed(case) } else { f.unsigned(case).map(|case| case as i128) };
            f[inst].args[1..].iter().filter_map(number).collect::<Vec<i128>>()
        });
        let span = |cases: &[i128]| Some(cases.iter().max()?.abs_diff(*cases.iter().min()?));
        let (less, cases) =
            if span(&signed) < span(&unsigned) { (IntCond::Slt, signed) } else { (IntCond::Ult, unsigned) };

        let single = |(case, edge)| Run { low: case, high: case, edge };
        let mut runs: Vec<Run> = cases.into_iter().zip(edges).map(single).filter(|run| run.edge != default).collect();
        runs.sort_by_key(|run| run.low);
        runs.dedup_by(|next, run| {
            let continues = next.low - 1 == run.high && next.edge == run.edge;
            run.high = if continues { next.high } else { run.high };
            continues
        });
        let tree =
            Tree { value, less, default: &default, index_type: self.supported_type(Op::Switch, self.width(value)) };
        self.search(&tree, &leaves(&runs, tree.index_type.is_some()), block);
    }

    fn end_block(&mut self, block: Block, op: Op, args: &[Value], edges: impl IntoIterator<Item = Edge>) {
        self.emit(InstData::new(op, args), &[]);
        self.out.f[block].insts = std::mem::take(&mut self.out.insts);
        self.out.f[block].edges = edges.into_iter().collect();
    }

    /// Fills `block` with the search among these leaves. It recurses only as deeply as the tree is high.
    fn search(&mut self, tree: &Tree, leaves: &[&[Run]], block: Block) {
        if leaves.len() > MOST_CHAINED_LEAVES {
            let (below, above) = leaves.split_at(leaves.len() / 2);
            let is_below = self.icmp_imm(tree.less, tree.value, above[0][0].low);
            let sides = [below, above].map(|side| (side, self.out.f.add_block()));
            self.end_block(block, Op::Branch, &[is_below], sides.map(|(_, to)| Edge::new(to, &[])));
            return sides.into_iter().for_each(|(side, to)| self.search(tree, side, to));
        }
        let Some((&leaf, rest)) = leaves.split_first() else {
            return self.end_block(block, Op::Jump, &[], [tree.default.clone()]);
        };
        let next = (!rest.is_empty()).then(|| self.out.f.add_block());
        let otherwise = next.map_or(tree.default.clone(), |next| Edge::new(next, &[]));
        match (leaf, tree.index_type) {
            ([_, _, ..], Some(index_type)) => self.jump_table(tree, leaf, index_type, otherwise, block),
            _ => {
                let Run { low, high, ref edge } = leaf[0];
                let is_inside = if low == high {
                    self.icmp_imm(IntCond::Eq, tree.value, low)
                } else {
                    let distance = self.op_imm(Op::Sub, tree.value, low);
                    self.icmp_imm(IntCond::Ule, distance, high - low)
                };
                self.end_block(block, Op::Branch, &[is_inside], [edge.clone(), otherwise]);
            }
        }
        next.into_iter().for_each(|next| self.search(tree, rest, next));
    }

    fn jump_table(&mut self, tree: &Tree, runs: &[Run], index_type: Type, otherwise: Edge, block: Block) {
        // A few more entries save the subtraction.
        let first = if (0..4).contains(&runs[0].low) { 0 } else { runs[0].low };
        let distance = self.op_imm(Op::Sub, tree.value, first);
        let (mut args, mut edges) = (vec![self.resize(distance, index_type, false)], vec![otherwise.clone()]);
        for run in runs {
            // What lies between runs belongs to no other leaf, but what lies before the first may.
            let gap = if edges.len() == 1 { &otherwise } else { tree.default };
            edges.resize(1 + (run.low - first) as usize, gap.clone());
            edges.resize(2 + (run.high - first) as usize, run.edge.clone());
        }
        args.extend((0..edges.len() as i128 - 1).map(|case| self.int(index_type, case)));
        self.end_block(block, Op::Switch, &args, edges);
    }
}

/// Groups runs into tables where they are dense enough; any other is a leaf by itself.
fn leaves(mut runs: &[Run], has_tables: bool) -> Vec<&[Run]> {
    let mut leaves = Vec::new();
    while let Some(first) = runs.first() {
        let mut cases = 0;
        let is_dense = |run: &&Run| {
            cases += run.high - run.low + 1;
            has_tables && run.high.abs_diff(first.low) < (MOST_ENTRIES_PER_CASE * (cases + 2)) as u128
        };
        let dense = runs.iter().take_while(is_dense).count();
        let (leaf, rest) = runs.split_at(if dense >= LEAST_TABLE_RUNS { dense } else { 1 });
        leaves.push(leaf);
        runs = rest;
    }
    leaves
}
