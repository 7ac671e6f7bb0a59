//! Gives each cycle that has several ways in a single one: a block that switches on where control is going.
//!
//! ```text
//! b0: branch %c, b1, b2            b0: branch %c, b3(0), b3(1)
//! b1: branch %d, b2, exit    =>    b3(i32 %to): switch %to, b2, 0: b1
//! b2: jump b1                      b1: branch %d, b3(1), exit
//!                                  b2: jump b3(0)
//! ```
//!
//! Such a cycle runs through several children of one block in the dominator tree. Only edges into those children
//! change, so loops inside the region and round it stay as they are.

use cranelift_entity::EntitySet;
use flagmir_mir::analysis::{Entry, Flow};
use flagmir_mir::{Block, Edge, Function, Op, Type, Values};
use rustc_hash::FxHashMap;

/// A reducible copy of the function, unless it is reducible already.
pub(super) fn reduced(f: &Function, flow: &Flow) -> Option<Function> {
    let (mut copy, mut seen) = (None, EntitySet::new());
    for &block in flow.order() {
        let comes_back = |entry: Entry| flow.number(entry.block) > flow.number(block);
        if entries(flow, block).any(comes_back) && !seen.contains(block) {
            dispatch(copy.get_or_insert_with(|| f.clone()), flow, &region(flow, block, &mut seen));
        }
    }
    copy
}

/// The edges into a block, but for those that close its own loop.
fn entries(flow: &Flow, block: Block) -> impl Iterator<Item = Entry> {
    flow.predecessors(block).iter().copied().filter(move |entry| !flow.dominates(block, entry.block))
}

/// The siblings that share a cycle with `first`, the earliest of them: the later ones that lead to it (Kosaraju).
fn region(flow: &Flow, first: Block, seen: &mut EntitySet<Block>) -> Vec<Block> {
    let (mut members, mut next, parent) = (vec![first], 0, flow.dominator(first));
    seen.insert(first);
    while let Some(&member) = members.get(next) {
        for entry in entries(flow, member) {
            let ancestors = std::iter::successors(Some(entry.block), |&block| flow.dominator(block));
            let mut later = ancestors.take_while(|&block| flow.number(block) > flow.number(first));
            members.extend(later.find(|&block| flow.dominator(block) == parent).filter(|&block| seen.insert(block)));
        }
        next += 1;
    }
    members
}

fn dispatch(f: &mut Function, flow: &Flow, members: &[Block]) {
    let hub = f.add_block();
    let destination = f.add_param(hub, Type::I32);
    // A member's nth parameter of a type travels in the hub's nth of that type.
    let mut shared = FxHashMap::<(Type, u32), usize>::default();
    let mut places: Vec<Vec<usize>> = Vec::new();
    for &member in members {
        let mut counts = FxHashMap::<Type, u32>::default();
        let params = f[member].params.clone();
        let place = |param| {
            let ty = f.ty(param);
            *shared.entry((ty, *counts.entry(ty).and_modify(|count| *count += 1).or_default())).or_insert_with(|| {
                f.add_param(hub, ty);
                f[hub].params.len() - 1
            })
        };
        places.push(params.into_iter().map(place).collect());
    }
    let params = f[hub].params.clone();
    let zeros: Values = params.iter().map(|&param| f.constant(f.ty(param), 0)).collect();
    let (mut operands, mut edges) = (vec![destination], Vec::new());
    for (number, (&member, places)) in members.iter().zip(&places).enumerate() {
        let number = f.constant(Type::I32, number as i128);
        for entry in entries(flow, member) {
            let old = std::mem::replace(entry.edge_mut(f), Edge::new(hub, &zeros));
            let args = &mut entry.edge_mut(f).args;
            args[0] = number;
            places.iter().zip(old.args).for_each(|(&place, arg)| args[place] = arg);
        }
        operands.push(number);
        edges.push(Edge { to: member, args: places.iter().map(|&place| params[place]).collect() });
    }
    // The last member is the default.
    operands.pop();
    edges.rotate_right(1);
    f.terminate(hub, Op::Switch, &operands, edges);
}
