//! Changes to a function's shape that many passes need.

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap, packed_option::PackedOption};
use smallvec::smallvec;

use crate::analysis::Flow;
use crate::target::Machine;
use crate::{Block, Def, Edge, Function, Inst, InstData, Op, Value, Values};

/// Which copy stands for which original; a value without an entry stands for itself.
#[derive(Clone, Default)]
pub struct ValueMap(SecondaryMap<Value, PackedOption<Value>>);

impl ValueMap {
    pub fn set(&mut self, original: Value, copy: Value) {
        self.0[original] = copy.into();
    }

    #[inline]
    pub fn get(&self, original: Value) -> Value {
        self.0[original].expand().unwrap_or(original)
    }
}

impl Function {
    /// Calls `visit` with each operand of the block's instructions and edges.
    pub fn for_each_use(&self, block: Block, mut visit: impl FnMut(Value)) {
        self[block].insts.iter().flat_map(|&inst| &self[inst].args).for_each(|&arg| visit(arg));
        self[block].edges.iter().flat_map(|edge| &edge.args).for_each(|&arg| visit(arg));
    }

    /// Maps each operand of the block's instructions and edges.
    pub fn rewrite_uses_in(&mut self, block: Block, mut map: impl FnMut(&Function, Value) -> Value) {
        for at in 0..self[block].insts.len() {
            let inst = self[block].insts[at];
            for index in 0..self[inst].args.len() {
                self[inst].args[index] = map(self, self[inst].args[index]);
            }
        }
        for edge in 0..self[block].edges.len() {
            for index in 0..self[block].edges[edge].args.len() {
                self[block].edges[edge].args[index] = map(self, self[block].edges[edge].args[index]);
            }
        }
    }

    pub fn rewrite_uses(&mut self, mut map: impl FnMut(&Function, Value) -> Value) {
        for at in 0..self.layout.len() {
            self.rewrite_uses_in(self.layout[at], &mut map);
        }
    }

    /// A copy of the instruction, in no block, with operands taken through `map` and results entered in it.
    pub fn copy_inst(&mut self, inst: Inst, map: &mut ValueMap) -> Inst {
        let args = self[inst].args.iter().map(|&arg| map.get(self.resolve(arg))).collect();
        let copy = self.add_inst(InstData { args, results: Values::new(), ..self[inst] }, &[]);
        for index in 0..self[inst].results.len() {
            let original = self[inst].results[index];
            match self.reg(original) {
                Some(_) => self[copy].results.push(original),
                None => map.set(original, self.add_result(copy, self.ty(original))),
            }
        }
        copy
    }

    pub fn insert_before_terminator(&mut self, block: Block, insts: impl IntoIterator<Item = Inst>) {
        let at = self[block].insts.len() - 1;
        self[block].insts.splice(at..at, insts);
    }

    /// Ends a block that has no terminator.
    pub fn terminate(&mut self, block: Block, op: Op, args: &[Value], edges: impl IntoIterator<Item = Edge>) {
        let place = self[block].insts.last().map_or(self.place, |&last| self[last].place);
        let inst = self.add_inst(InstData { place, ..InstData::new(op, args) }, &[]);
        self[block].insts.push(inst);
        self[block].edges = edges.into_iter().collect();
    }

    /// Turns the block's terminator into a jump.
    pub fn set_jump(&mut self, block: Block, edge: Edge) {
        let terminator = self.terminator(block);
        self[terminator] = InstData { place: self[terminator].place, ..InstData::new(Op::Jump, &[]) };
        self[block].edges = smallvec![edge];
    }

    /// Puts a new block on an edge; that block passes the edge's arguments.
    pub fn split_edge(&mut self, from: Block, edge: usize) -> Block {
        let middle = self.add_block();
        let onward = std::mem::replace(&mut self[from].edges[edge], Edge::new(middle, &[]));
        self.terminate(middle, Op::Jump, &[], [onward]);
        let (jump, branch) = (self.terminator(middle), self.terminator(from));
        self[jump].place = self[branch].place;
        middle
    }

    /// Leaves only jumps leading to joins and passing arguments, so that any edge has a block to take code.
    pub fn split_critical_edges(&mut self) {
        let mut entries = SecondaryMap::<Block, u32>::with_capacity(self.blocks.len());
        self.layout.iter().flat_map(|&block| &self[block].edges).for_each(|edge| entries[edge.to] += 1);
        for at in 0..self.layout.len() {
            let block = self.layout[at];
            if self[self.terminator(block)].op != Op::Jump {
                for index in 0..self[block].edges.len() {
                    let edge = &self[block].edges[index];
                    if entries[edge.to] > 1 || !edge.args.is_empty() {
                        self.split_edge(block, index);
                    }
                }
            }
        }
    }

    /// Drops blocks that the entry cannot reach, and puts the rest in reverse postorder.
    pub fn lay_out_in_order(&mut self, flow: &Flow) {
        self.layout.clear();
        self.layout.extend_from_slice(flow.order());
    }

    /// Removes each block parameter that fails `keep`, with its arguments. The entry's stay.
    pub fn retain_params(&mut self, keep: impl Fn(Value) -> bool) {
        let entry = self.entry();
        if self.layout[1..].iter().all(|&block| self[block].params.iter().all(|&param| keep(param))) {
            return;
        }
        for at in 0..self.layout.len() {
            let block = self.layout[at];
            let mut edges = std::mem::take(&mut self[block].edges);
            for edge in &mut edges {
                let mut params = self[edge.to].params.iter();
                edge.args.retain(|_| params.next().is_some_and(|&param| keep(param)));
            }
            self[block].edges = edges;
        }
        for &block in self.layout.iter().filter(|&&block| block != entry) {
            self.blocks[block].params.retain(|param| keep(*param));
        }
    }

    /// Replaces each block parameter that only ever receives one other value. `flow` must be current, and unreachable
    /// blocks gone.
    pub fn remove_redundant_params(&mut self, flow: &Flow) -> bool {
        let mut removed = EntitySet::<Value>::new();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &flow.order()[1..] {
                for index in 0..self[block].params.len() {
                    let param = self[block].params[index];
                    if removed.contains(param) {
                        continue;
                    }
                    let mut sources = flow.incoming(self, block, index).filter(|&source| source != param);
                    let only = sources.next().filter(|&first| sources.all(|other| other == first));
                    drop(sources);
                    if let Some(only) = only {
                        self.replace(param, only);
                        removed.insert(param);
                        changed = true;
                    }
                }
            }
        }
        self.retain_params(|param| !removed.contains(param));
        self.apply_replacements();
        !removed.is_empty()
    }

    /// Removes the instructions and block parameters that no effect depends on, cycles of them included, and unused
    /// flag results. Not for the physical phase.
    pub fn remove_dead_code(&mut self, machine: Option<&dyn Machine>) {
        self.apply_replacements();
        // Each parameter's arguments, as a linked list through `sources`.
        let mut first_source = vec![u32::MAX; self.value_count()];
        let mut sources: Vec<(Value, u32)> = Vec::with_capacity(2 * self.layout.len());
        let mut marks = vec![false; self.value_count() + self.insts.len()];
        let (live, live_insts) = marks.split_at_mut(self.value_count());
        let mut pending: Vec<Value> = Vec::with_capacity(self.value_count());
        let mark = |value: Value, live: &mut [bool], pending: &mut Vec<Value>| {
            if !std::mem::replace(&mut live[value.index()], true) {
                pending.push(value);
            }
        };
        for &block in &self.layout {
            for edge in &self[block].edges {
                for (param, &arg) in self[edge.to].params.iter().zip(&edge.args) {
                    sources.push((arg, std::mem::replace(&mut first_source[param.index()], sources.len() as u32)));
                }
            }
            for &inst in self[block].insts.iter().filter(|&&inst| !self[inst].is_removable(machine)) {
                live_insts[inst.index()] = true;
                self[inst].args.iter().for_each(|&arg| mark(arg, live, &mut pending));
            }
        }
        while let Some(value) = pending.pop() {
            if let Def::Result(inst, _) = self.def(value) {
                if !std::mem::replace(&mut live_insts[inst.index()], true) {
                    self[inst].args.iter().for_each(|&arg| mark(arg, live, &mut pending));
                }
            } else {
                let mut next = first_source[value.index()];
                while let Some(&(source, after)) = sources.get(next as usize) {
                    mark(source, live, &mut pending);
                    next = after;
                }
            }
        }
        self.retain_params(|param| live[param.index()]);
        for &block in &self.layout {
            self.blocks[block].insts.retain(|inst| live_insts[inst.index()]);
        }
        let stays = |f: &Function, result: Value| live[result.index()] || f.ty(result).unit().is_none();
        let has_dead_flag = |&inst: &Inst| !self[inst].results.iter().all(|&result| stays(self, result));
        let untidy: Vec<Inst> = machine.map_or_else(Vec::new, |_| self.all_insts().filter(has_dead_flag).collect());
        for inst in untidy {
            self.set_results(inst, self[inst].results.iter().copied().filter(|&result| stays(self, result)).collect());
        }
    }
}
