//! Orders the blocks so that likely edges fall through, drops blocks that only jump, copies short returns to where a
//! jump would lead to them, and aligns inner loops. The encoder inverts branches to suit the order.

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::Flow;
use flagmir_mir::target::Machine;
use flagmir_mir::{Block, Edge, Function, Inst, Op, Result, ValueMap};
use smallvec::SmallVec;

use crate::{Context, Goal};

const CACHE_LINE: u16 = 64;

pub fn layout(f: &mut Function, cx: &mut Context) -> Result<()> {
    share_equal_edge_blocks(f);
    skip_empty_blocks(f);
    let flow = cx.flow(f);
    f.layout = chain_likely_edges(f, &flow);
    if cx.settings.goal == Goal::Speed {
        for this in flow
            .loops()
            .filter(|&this| flow[this].is_innermost && !f[flow[this].header].is_cold)
            .collect::<SmallVec<[_; 4]>>()
        {
            let size = flow[this].blocks.iter().map(|&block| f[block].insts.len()).sum();
            f[flow[this].header].align = cx
                .tuning(f)
                .alignment
                .map_or_else(|| cx.machine().loop_alignment(size), |bytes| bytes.min(4096).next_power_of_two() as u16);
        }
        // A short call of a carry loop is mostly fetching, so it should not depend on where the function lands.
        if flow.loops().any(|this| !f[flow[this].header].params.is_empty() && f[flow[this].header].align > 0) {
            let entry = f.entry();
            f[entry].align = CACHE_LINE;
        }
        add_stepping_stones(f, cx.machine());
        copy_short_returns(f);
    }
    Ok(())
}

/// Empties each block of one instruction and a jump that an earlier block repeats, and leads it there.
fn share_equal_edge_blocks(f: &mut Function) {
    let mut seen = SecondaryMap::<Block, Option<Block>>::new();
    for at in 1..f.layout.len() {
        let block = f.layout[at];
        let (&[inst, jump], [edge], true) = (&f[block].insts[..], &f[block].edges[..], f[block].params.is_empty())
        else {
            continue;
        };
        let is_move = f[inst].args.iter().chain(&f[inst].results).all(|&value| f.ty(value).unit().is_none());
        if f[jump].op != Op::Jump || !is_move || !edge.args.is_empty() {
            continue;
        }
        let key =
            |inst: Inst| (f[inst].op, &f[inst].args, &f[inst].results, f[inst].offset, f[inst].scale, f[inst].volatile);
        match seen[edge.to].filter(|&other| key(f[other].insts[0]) == key(inst)) {
            Some(other) => {
                f[block].insts.remove(0);
                f[block].edges[0].to = other;
            }
            None => seen[edge.to] = Some(block),
        }
    }
}

/// Gives a branch that cannot reach its destination a block that can, in a gap that no code falls through.
fn add_stepping_stones(f: &mut Function, machine: &dyn Machine) {
    let falls_into = |f: &Function, from: Block, to: Block| {
        let usable = if machine.short_reach(f, f.terminator(from)).is_some() { 1 } else { 2 };
        f[from].edges.iter().take(usable).any(|edge| edge.to == to)
    };
    for at in (1..f.layout.len()).rev() {
        let block = f.layout[at];
        let Some(reach) = machine.short_reach(f, f.terminator(block)) else { continue };
        let (mut distance, far) = (0, f[block].edges[1].to);
        let is_within = |next: &&Block| {
            distance += f[**next].insts.len();
            distance - f[**next].insts.len() <= reach
        };
        let is_near = f.layout[at + 1..].iter().take_while(is_within).any(|&next| next == far);
        if !is_near && f[block].insts.len() < reach / 2 && !falls_into(f, f.layout[at - 1], block) {
            let stone = f.split_edge(block, 1);
            f.layout.pop();
            f.layout.insert(at, stone);
        }
    }
}

fn skip_empty_blocks(f: &mut Function) {
    let is_empty = |f: &Function, block: Block| f[block].params.is_empty() && f[f[block].insts[0]].op == Op::Jump;
    for at in 0..f.layout.len() {
        let block = f.layout[at];
        for index in 0..f[block].edges.len() {
            // Bounded, because empty blocks can form a cycle.
            for _ in 0..8 {
                let to = f[block].edges[index].to;
                if !is_empty(f, to) {
                    break;
                }
                f[block].edges[index] = f[to].edges[0].clone();
            }
        }
    }
}

/// How much likelier than its siblings an edge is.
fn odds(f: &Function, flow: &Flow, from: Block, edge: usize) -> f32 {
    let to = f[from].edges[edge].to;
    let enters_loop = |block: Block| f[block].edges.iter().any(|edge| flow.depth(edge.to) > flow.depth(from));
    let is_cold = |block: Block| f[block].is_cold && !f[from].is_cold;
    let rejoins = |side: &Edge, join: Block| matches!(f[side.to].edges[..], [Edge { to, .. }] if to == join);
    let base = match () {
        _ if is_cold(to) || matches!(f[to].edges[..], [Edge { to, .. }] if is_cold(to)) => 0.01,
        _ if flow.loop_of(from).is_some_and(|this| !flow.contains(this, to)) => 0.125,
        _ if f[from].edges.iter().any(|side| rejoins(side, to)) => 0.7,
        _ if flow.depth(to) > flow.depth(from) || enters_loop(to) => 3.0,
        _ if f[to].edges.is_empty() => 0.6,
        _ => 1.0,
    };
    // Source order breaks ties.
    base * if edge == 0 { 1.1 } else { 1.0 }
}

/// Joins blocks into chains along the most frequent forward edges first (Pettis and Hansen).
fn chain_likely_edges(f: &Function, flow: &Flow) -> Vec<Block> {
    let order = flow.nested_order();
    let mut frequency = SecondaryMap::<Block, f32>::with_capacity(f.blocks.len());
    frequency[f.entry()] = 1.0;
    let mut edges = Vec::with_capacity(2 * order.len());
    for &block in &order {
        if flow.loop_of(block).is_some_and(|this| flow[this].header == block) {
            frequency[block] *= 8.0;
        }
        let total: f32 = (0..f[block].edges.len()).map(|edge| odds(f, flow, block, edge)).sum();
        for (index, edge) in
            f[block].edges.iter().enumerate().filter(|(_, edge)| flow.number(edge.to) > flow.number(block))
        {
            let weight = frequency[block] * odds(f, flow, block, index) / total;
            frequency[edge.to] += weight;
            // A loop's blocks stay together, and a jump that is not taken saves more than a branch that is not.
            let leaves_early = flow.depth(edge.to) < flow.depth(block)
                && flow
                    .loop_of(block)
                    .is_some_and(|this| flow[this].blocks.last() != Some(&block) && !closes(f, flow, block));
            if f[block].edges.len() <= 2 && !leaves_early {
                edges.push((weight * if f[block].edges.len() == 1 { 1.2 } else { 1.0 }, block, edge.to));
            }
        }
    }
    edges.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut next = SecondaryMap::<Block, Option<Block>>::with_capacity(f.blocks.len());
    let mut is_led_to = SecondaryMap::<Block, bool>::with_capacity(f.blocks.len());
    for (_, from, to) in edges {
        if next[from].is_none() && !is_led_to[to] {
            (next[from], is_led_to[to]) = (Some(to), true);
        }
    }
    let heads = order.iter().filter(|&&block| !is_led_to[block]);
    let mut chains: Vec<Block> = heads.copied().collect();
    chains[1..].sort_by_key(|&head| f[head].is_cold || next[head].is_some_and(|next| f[next].is_cold));
    chains.into_iter().flat_map(|head| std::iter::successors(Some(head), |&block| next[block])).collect()
}

/// Whether the block has a back edge.
fn closes(f: &Function, flow: &Flow, block: Block) -> bool {
    f[block].edges.iter().any(|edge| flow.number(edge.to) <= flow.number(block))
}

fn copy_short_returns(f: &mut Function) {
    const MOST_INSTRUCTIONS: usize = 8;
    let jumps_to = |f: &Function, block: Block| (f[f.terminator(block)].op == Op::Jump).then(|| f[block].edges[0].to);
    for at in 0..f.layout.len() {
        let block = f.layout[at];
        let first = jumps_to(f, block).filter(|to| f.layout.get(at + 1) != Some(to));
        let path: SmallVec<[Block; 3]> = std::iter::successors(first, |&on| jumps_to(f, on)).take(3).collect();
        let size: usize = path.iter().map(|&on| f[on].insts.len() - 1).sum();
        if path.last().is_none_or(|&last| !f[last].edges.is_empty()) || size >= MOST_INSTRUCTIONS {
            continue;
        }
        let (mut map, mut edge) = (ValueMap::default(), f[block].edges.pop());
        while let Some(Edge { to, args }) = edge {
            f[to].params.iter().zip(args).for_each(|(&param, arg)| map.set(param, map.get(arg)));
            f[block].insts.pop();
            for position in 0..f[to].insts.len() {
                let copy = f.copy_inst(f[to].insts[position], &mut map);
                f[block].insts.push(copy);
            }
            edge = f[to].edges.first().cloned();
        }
    }
}
