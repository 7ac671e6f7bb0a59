//! The walk over the blocks, which skips those that decided branches no longer reach.
//!
//! Edges change only after the walk, so that one analysis of control flow serves all of it.

use flagmir_mir::analysis::{Entry, Flow};
use flagmir_mir::{Block, Emit, Function, IntCond, Op, Sequence, Value};
use smallvec::{SmallVec, smallvec};

use super::rewrite::Rewriter;
use crate::Context;
use crate::portable::conditions;

/// How many earlier parameters one is compared with.
const DUPLICATE_WINDOW: usize = 32;

pub(super) struct Swept {
    pub cut_edges: bool,
    pub has_pairs: bool,
}

/// Which of a block's edges can be taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exits {
    None,
    Only(u32),
    Any,
}

pub(super) fn run(f: &mut Function, flow: &Flow, cx: &Context) -> Swept {
    let mut exits: SmallVec<[Exits; 16]> = smallvec![Exits::Any; flow.order().len()];
    let mut rewriter = Rewriter::new(f, flow, cx);
    let mut entries = SmallVec::<[Entry; 4]>::new();
    for (number, &block) in flow.order().iter().enumerate() {
        entries.clear();
        entries.extend(flow.predecessors(block).iter().copied().filter(|from| match exits[flow.number(from.block)] {
            Exits::None => false,
            Exits::Only(edge) => edge == from.edge,
            Exits::Any => true,
        }));
        if number > 0 && entries.iter().all(|from| flow.dominates(block, from.block)) {
            exits[number] = Exits::None;
            continue;
        }
        if entries.first().is_some_and(|first| flow.number(first.block) < number) {
            replace_needless_params(rewriter.f, block, &entries);
        }
        rewriter.visit_block(block);
        exits[number] = decided_edge(rewriter.f, flow, block).map_or(Exits::Any, |edge| Exits::Only(edge as u32));
    }
    let mut swept = Swept { cut_edges: false, has_pairs: rewriter.has_pairs };
    for (&block, exits) in flow.order().iter().zip(exits) {
        match exits {
            Exits::None => {}
            Exits::Only(edge) => {
                f.set_jump(block, f[block].edges[edge as usize].clone());
                swept.cut_edges = true;
            }
            Exits::Any => normalise_terminator(f, block),
        }
    }
    swept
}

/// Replaces parameters that receive only one value, or the same values as an earlier one. Dead-code removal drops them.
fn replace_needless_params(f: &mut Function, block: Block, entries: &[Entry]) {
    for index in 0..f[block].params.len() {
        let (param, first) = (f[block].params[index], entries[0].arg(f, index));
        let is_duplicate_of = |&other: &usize| {
            let twin = f.resolve(f[block].params[other]);
            let agrees = |from: &Entry| {
                let (ours, theirs) = (from.arg(f, index), from.arg(f, other));
                ours == theirs || (ours, theirs) == (param, twin) || steps_alike(f, [ours, theirs], [param, twin])
            };
            entries[0].arg(f, other) == first && twin == f[block].params[other] && entries[1..].iter().all(agrees)
        };
        if entries[1..].iter().all(|from| [first, param].contains(&from.arg(f, index))) {
            f.replace(param, first);
        } else if let Some(other) = (index.saturating_sub(DUPLICATE_WINDOW)..index).find(is_duplicate_of) {
            f.replace(param, f[block].params[other]);
        }
    }
}

/// Whether the two values are the two parameters, advanced by the same step.
fn steps_alike(f: &Function, next: [Value; 2], params: [Value; 2]) -> bool {
    [Op::Add, Op::PtrAdd].into_iter().any(|op| match next.map(|value| f.made_by(value, op)) {
        [Some([a, step]), Some([b, other_step])] => [a, b] == params && step == other_step,
        _ => false,
    })
}

fn decided_edge(f: &Function, flow: &Flow, block: Block) -> Option<usize> {
    let terminator = f.terminator(block);
    match f[terminator].op {
        Op::Branch => conditions::known_in(f, flow, block, f.arg(terminator, 0)).map(|holds| usize::from(!holds)),
        Op::Switch => Some(conditions::edge_for_case(f, terminator, f.signed(f.arg(terminator, 0))?)),
        _ => None,
    }
}

/// A branch on a negation swaps its arms, and a switch with one case is a branch.
fn normalise_terminator(f: &mut Function, block: Block) {
    let terminator = f.terminator(block);
    match f[terminator].op {
        Op::Branch => {
            if let Some(condition) = conditions::negated(f, f.arg(terminator, 0)) {
                f[terminator].args[0] = condition;
                f[block].edges.swap(0, 1);
            }
        }
        Op::Switch if f[block].edges.len() == 2 => {
            let [value, case] = f.args(terminator);
            let differs = Sequence::at_end(f, block, |out| out.icmp(IntCond::Ne, value, case));
            (f[terminator].op, f[terminator].args) = (Op::Branch, smallvec![differs]);
        }
        _ => {}
    }
}
