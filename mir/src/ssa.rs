//! Turns assignable variables into SSA form, for the builder and for passes.
//!
//! Blocks may be visited in any order, each from top to bottom. A read with no earlier write in its block yields a
//! placeholder; [`Variables::finish`] connects those once the control flow is complete.

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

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
    }

    pub fn read(&mut self, f: &mut Function, block: Block, variable: Variable) -> Value {
        *self.latest.entry((block, variable)).or_insert_with(|| {
            let placeholder = f.placeholder(self.types[variable]);
            self.open.push((block, variable, placeholder));
            placeholder
        })
    }

    /// Adds the block parameters that the reads need, and drops unreachable blocks. A variable is zero until written.
    pub fn finish(mut self, f: &mut Function) {
        let flow = Flow::new(f);
        f.lay_out_in_order(&flow);
        while let Some((block, variable, placeholder)) = self.open.pop() {
            match *flow.predecessors(block) {
                [] => {
                    let zero = f.constant(self.types[variable], 0);
                    f.replace(placeholder, zero);
                }
                [only] => {
                    let value = self.read_through_single_entries(f, &flow, only.block, variable);
                    f.replace(placeholder, value);
                }
                ref several => {
                    f.attach_param(block, placeholder);
                    for from in several {
                        let value = self.read_through_single_entries(f, &flow, from.block, variable);
                        f[from.block].edges[from.edge as usize].args.push(value);
                    }
                }
            }
        }
        f.remove_redundant_params(&flow);
    }

    fn read_through_single_entries(&mut self, f: &mut Function, flow: &Flow, from: Block, variable: Variable) -> Value {
        let mut block = from;
        while let ([only], false) = (flow.predecessors(block), self.latest.contains_key(&(block, variable))) {
            block = only.block;
        }
        let value = self.read(f, block, variable);
        self.write(from, variable, value);
        value
    }
}
