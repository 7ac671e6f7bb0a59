//! Removes blocks that only pass control on, and joins those that always run one after the other.

use flagmir_mir::analysis::Flow;
use flagmir_mir::{Block, Edge, Function, Op};

use crate::Context;

/// Says whether a branch went, which may leave more to simplify.
pub fn tidy_blocks(f: &mut Function, cx: &mut Context) -> bool {
    let mut flow = cx.flow(f);
    let (mut bypassed, mut dropped_branch) = (false, false);
    // Last first, so that an empty block already leads past any others.
    for &block in flow.order().iter().rev() {
        for index in 0..f[block].edges.len() {
            if let Some(onward) = bypass(f, &flow, &f[block].edges[index]) {
                f[block].edges[index] = onward;
                bypassed = true;
            }
        }
        if let [first, rest @ ..] = f[block].edges.as_slice()
            && f[f.terminator(block)].op != Op::Jump
            && rest.iter().all(|edge| edge == first)
        {
            f.set_jump(block, first.clone());
            dropped_branch = true;
        }
    }
    if bypassed || dropped_branch {
        flow = cx.ordered_flow(f);
    }
    if merge_chains(f, &flow) {
        f.layout.retain(|&block| !f.blocks[block].insts.is_empty());
        f.apply_replacements();
    }
    dropped_branch
}

/// The edge that skips an empty destination. Preheaders stay, and so do latches that join several paths.
fn bypass(f: &Function, flow: &Flow, edge: &Edge) -> Option<Edge> {
    let empty = &f[edge.to];
    let ([only], [onward]) = (empty.insts.as_slice(), empty.edges.as_slice()) else { return None };
    // A block that does not dominate its successor dominates nothing, so its parameters have no other use.
    let is_needed = flow.dominates(edge.to, onward.to)
        || (flow.dominates(onward.to, edge.to) && flow.predecessors(edge.to).len() > 1);
    if f[*only].op != Op::Jump || is_needed || empty.params.len() > 64 {
        return None;
    }
    let passed = |&arg| empty.params.iter().position(|&param| param == f.resolve(arg)).map_or(arg, |at| edge.args[at]);
    Some(Edge { to: onward.to, args: onward.args.iter().map(passed).collect() })
}

fn merge_chains(f: &mut Function, flow: &Flow) -> bool {
    let sole_successor = |f: &Function, block: Block| match f[block].edges.as_slice() {
        [only] if flow.predecessors(only.to).len() == 1 && only.to != block => Some(only.to),
        _ => None,
    };
    let mut merged = false;
    for &block in flow.order() {
        while let Some(next) = sole_successor(f, block) {
            let next = std::mem::take(&mut f[next]);
            let edges = std::mem::replace(&mut f[block].edges, next.edges);
            next.params.iter().zip(&edges[0].args).for_each(|(&param, &arg)| f.replace(param, arg));
            f[block].insts.pop();
            f[block].insts.extend(next.insts);
            merged = true;
        }
    }
    merged
}
