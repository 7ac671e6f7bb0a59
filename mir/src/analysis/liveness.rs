//! Which flag units hold a value that is still needed.

use super::Flow;
use crate::target::Units;
use crate::{Block, Function, Value};

pub struct LiveUnits {
    /// By block number, without the block's own parameters.
    on_entry: Vec<Units>,
}

/// The units of the flags among these values.
fn units(f: &Function, values: &[Value]) -> Units {
    values.iter().filter_map(|&value| f.ty(value).unit()).collect()
}

impl LiveUnits {
    /// Only a named result ends a unit's life, so an instruction that clobbers a live unit shows as doing so.
    pub fn new(f: &Function, flow: &Flow) -> Self {
        let mut live = Self { on_entry: vec![Units::NONE; flow.order().len()] };
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (number, &block) in flow.order().iter().enumerate().rev() {
                let at_start = live.walk_back(f, flow, block, |_| ()) - units(f, &f[block].params);
                let is_new = std::mem::replace(&mut live.on_entry[number], at_start) != at_start;
                changed |= is_new && flow.predecessors(block).iter().any(|from| flow.number(from.block) >= number);
            }
        }
        live
    }

    /// What is live through the start of a block, its parameters aside.
    pub fn on_entry(&self, flow: &Flow, block: Block) -> Units {
        self.on_entry[flow.number(block)]
    }

    /// Fills `after` with what is live after each of the block's instructions.
    pub fn after_each(&self, f: &Function, flow: &Flow, block: Block, after: &mut Vec<Units>) {
        after.clear();
        self.walk_back(f, flow, block, |live| after.push(live));
        after.reverse();
    }

    fn walk_back(&self, f: &Function, flow: &Flow, block: Block, mut visit: impl FnMut(Units)) -> Units {
        let edges = f[block].edges.iter();
        let at_end = edges.fold(Units::NONE, |live, edge| live | self.on_entry(flow, edge.to) | units(f, &edge.args));
        f[block].insts.iter().rev().fold(at_end, |live, &inst| {
            visit(live);
            (live - units(f, &f[inst].results)) | units(f, &f[inst].args)
        })
    }
}
