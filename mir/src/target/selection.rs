//! Drives instruction selection, and answers what a target's selector asks about its surroundings.
//!
//! Code is visited last instruction first, so every use is selected before its definition. A selector can therefore look
//! through operands at portable code and fold it in; what is then no longer needed is never selected.

use cranelift_entity::EntityRef;

use super::{Machine, Timing};
use crate::analysis::{Flow, Homes, UseCounts};
use crate::{Block, Effects, Function, Inst, Op, Result, Sequence, Symbols, Value};

pub struct Selection<'a> {
    /// Takes the code for the current instruction.
    pub out: Sequence<'a>,
    pub symbols: &'a mut Symbols,
    pub flow: &'a Flow,
    pub block: Block,
    pub timing: Timing,
    uses: UseCounts,
    homes: Homes,
    needed: Vec<bool>,
    /// The block's portable code, and the current instruction's position in it.
    old: Vec<Inst>,
    position: usize,
    /// An instruction, and the later one that has risen to it. That may write memory before the code between them runs.
    deferred: Option<(Inst, Inst)>,
    /// Loads from this position in the block on have no write between them and the current instruction.
    unwritten_from: usize,
}

impl<'a> Selection<'a> {
    /// Selects every portable instruction, and leaves machine instructions as they are.
    pub fn run(
        f: &'a mut Function,
        flow: &'a Flow,
        symbols: &'a mut Symbols,
        machine: &dyn Machine,
        timing: Timing,
    ) -> Result<()> {
        let (uses, homes, needed) = (UseCounts::new(f), Homes::new(f), vec![false; f.value_count()]);
        let (block, out) = (f.entry(), Sequence::new(f, Default::default()));
        let mut selection = Self {
            out,
            symbols,
            flow,
            block,
            timing,
            uses,
            homes,
            needed,
            old: Vec::new(),
            position: 0,
            deferred: None,
            unwritten_from: 0,
        };
        flow.order().iter().rev().try_for_each(|&block| selection.select_block(block, machine))
    }

    fn select_block(&mut self, block: Block, machine: &dyn Machine) -> Result<()> {
        (self.block, self.deferred) = (block, None);
        self.old = std::mem::take(&mut self.out.f[block].insts);
        let mut reversed = Vec::with_capacity(2 * self.old.len());
        self.unwritten_from = self.old.len();
        for position in (0..self.old.len()).rev() {
            let inst = self.old[position];
            self.position = position;
            let f = &*self.out.f;
            let results = f[inst].results.clone();
            if f[inst].is_removable(Some(machine)) && !results.iter().any(|&result| self.is_needed(result)) {
                continue;
            }
            if position < self.unwritten_from {
                let writes =
                    |&earlier: &Inst| matches!(f[earlier].effects(Some(machine)), Effects::Writes | Effects::Unknown);
                self.unwritten_from = self.old[..position].iter().rposition(writes).map_or(0, |at| at + 1);
            }
            self.out.place = f[inst].place;
            match f[inst].op {
                Op::Machine(_) | Op::Jump | Op::Barrier => self.out.insts.push(inst),
                _ => machine.select(self, inst).map_err(|error| error.at(self.out.f[inst].place))?,
            }
            let f = &*self.out.f;
            let edge_args =
                f[block].edges.iter().flat_map(|edge| &edge.args).take_while(|_| position + 1 == self.old.len());
            for &value in self.out.insts.iter().flat_map(|&new| &f[new].args).chain(&results).chain(edge_args) {
                if let Some(needed) = self.needed.get_mut(f.resolve(value).index()) {
                    *needed = true;
                }
            }
            reversed.extend(self.out.insts.drain(..).rev());
        }
        reversed.reverse();
        self.out.f[block].insts = reversed;
        Ok(())
    }

    /// Whether selected code uses a result of the current instruction.
    pub fn is_needed(&self, result: Value) -> bool {
        self.needed.get(result.index()) == Some(&true)
    }

    /// Whether the portable code has just one use of the value.
    pub fn has_one_use(&self, value: Value) -> bool {
        self.uses.of(value) == 1
    }

    /// The block that defines a value of the portable code.
    pub fn home(&self, value: Value) -> Option<Block> {
        self.homes.of(self.out.f, value)
    }

    /// The value's instruction, if it is in this block, where folding it in keeps no operand alive much longer.
    pub fn local_producer(&self, value: Value) -> Option<Inst> {
        self.out.f.producer(value).filter(|&inst| self.homes.block(inst) == Some(self.block))
    }

    /// Like [`Function::made_by`], for an instruction in this block.
    pub fn local<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.local_producer(value).and(self.out.f.made_by(value, op))
    }

    /// What the block's portable terminator decides on.
    pub fn terminator_arg(&self) -> Option<Value> {
        self.out.f[*self.old.last()?].args.first().copied()
    }

    /// The nearest portable instructions with this operation, before and after the current one.
    pub fn neighbours(&self, op: Op) -> impl Iterator<Item = Inst> {
        const REACH: usize = 32;
        let has_op = |inst: &&Inst| self.out.f[**inst].op == op;
        let (before, after) = (self.old[..self.position].iter().rev(), self.old[self.position + 1..].iter());
        before.take(REACH).find(has_op).into_iter().chain(after.take(REACH).find(has_op)).copied()
    }

    /// The portable instructions between an earlier one of this block and the current one.
    pub fn since(&self, earlier: Inst) -> &[Inst] {
        &self.old[self.homes.position(earlier) + 1..self.position]
    }

    /// Leaves the current instruction to be selected together with an earlier one, in that one's place.
    pub fn defer_to(&mut self, earlier: Inst) {
        self.deferred = Some((earlier, self.old[self.position]));
        self.needed[self.out.f.result(earlier).index()] = true;
    }

    /// The instruction that was left to the current one.
    pub fn deferred(&self) -> Option<Inst> {
        self.deferred.filter(|&(earlier, _)| earlier == self.old[self.position]).map(|(_, later)| later)
    }

    /// The load that gives this value, if its only use may read the memory at the current instruction instead.
    pub fn foldable_load(&self, value: Value) -> Option<Inst> {
        let f = &*self.out.f;
        let load = self.local_producer(value).filter(|&inst| f[inst].op == Op::Load && !f[inst].volatile)?;
        let is_past_write = self.deferred.is_some_and(|(earlier, _)| self.homes.position(earlier) < self.position);
        (self.has_one_use(value) && self.homes.position(load) >= self.unwritten_from && !is_past_write).then_some(load)
    }
}
