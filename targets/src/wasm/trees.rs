//! Chooses the values that need no local: those computed on the operand stack, just where their only user wants them.

use cranelift_entity::{EntitySet, SecondaryMap};
use flagmir_mir::analysis::{Flow, UseCounts};
use flagmir_mir::{Effects, Function, Inst, Op, Value};

/// Bounds the recursion of whatever walks a tree.
const MAX_DEPTH: u8 = 32;

/// Who wants a value, in the block being walked.
#[derive(Clone, Copy, Default)]
struct Demand {
    block: usize,
    /// How many instructions with effects follow the root of the user's tree.
    effects_after: u32,
    depth: u8,
}

pub(super) struct Trees(EntitySet<Inst>);

impl Trees {
    pub fn new(f: &Function, flow: &Flow) -> Self {
        let (uses, mut nested) = (UseCounts::new(f), EntitySet::new());
        let mut demands = SecondaryMap::<Value, Demand>::with_capacity(f.value_count());
        for (&block, number) in flow.order().iter().zip(1..) {
            let mut root = Demand { block: number, effects_after: 0, depth: 0 };
            // An argument on a conditional edge is computed beforehand, so that the edge can be a bare `br_if`.
            if let (Op::Jump, [edge]) = (f[f.terminator(block)].op, &f[block].edges[..]) {
                edge.args.iter().for_each(|&arg| demands[f.resolve(arg)] = root);
            }
            for &inst in f[block].insts.iter().rev() {
                let effects = f[inst].effects(None);
                root.effects_after += u32::from(matches!(effects, Effects::Writes | Effects::Unknown));
                let can_wait = |demand: &Demand| match effects {
                    Effects::Pure | Effects::Partial => true,
                    Effects::Reads => demand.effects_after == root.effects_after,
                    _ => false,
                };
                let only_use =
                    matches!(f[inst].results[..], [result] if uses.of(result) == 1).then(|| demands[f.result(inst)]);
                let user = only_use.filter(|user| user.block == number && user.depth < MAX_DEPTH && can_wait(user));
                if user.is_some() {
                    nested.insert(inst);
                }
                let demand = user.map_or(root, |user| Demand { depth: user.depth + 1, ..user });
                f[inst].args.iter().for_each(|&arg| demands[f.resolve(arg)] = demand);
            }
        }
        Self(nested)
    }

    pub fn is_nested(&self, inst: Inst) -> bool {
        self.0.contains(inst)
    }

    /// The instruction that computes the value where it is used.
    pub fn producer(&self, f: &Function, value: Value) -> Option<Inst> {
        f.producer(value).filter(|&inst| self.is_nested(inst))
    }

    /// Calls `visit` with each value in a local that is read to get this one.
    pub fn for_each_leaf(&self, f: &Function, value: Value, visit: &mut impl FnMut(Value)) {
        match self.producer(f, value) {
            Some(inst) => f[inst].args.iter().for_each(|&arg| self.for_each_leaf(f, arg, visit)),
            None if f.is_computed(value) => visit(f.resolve(value)),
            None => {}
        }
    }
}
