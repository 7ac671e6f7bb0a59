//! A block may test what one of its predecessors already knows, as after `a && b` or an inlined function that returns a
//! tag. That predecessor gets its own copy of the block, without the test.
//!
//! ```text
//!     branch %a, b1, b2(0)                    branch %a, b1, b4
//! b1:                                     b1:
//!     jump b2(%b)                     =>      branch %b, b3, b4
//! b2(i1 %both):
//!     branch %both, b3, b4
//! ```

use flagmir_mir::analysis::{Entry, Flow, ranges};
use flagmir_mir::{Block, Def, Function, Op, Result, Value};

use super::Duplicates;
use super::conditions::{Bound, Question, edge_for_case};
use super::simplify::tidy_blocks;
use crate::{Context, Goal};

/// Threading one test can expose the next.
const MAX_ROUNDS: usize = 3;
/// Each copy of a switch starts with all of its edges.
const MAX_EDGES: usize = 256;

pub fn thread_jumps(f: &mut Function, cx: &mut Context) -> Result<()> {
    let longest = if cx.settings.goal == Goal::Size { 2 } else { 7 };
    for _ in 0..MAX_ROUNDS {
        let flow = cx.flow(f);
        // The block, the edge that it would take, and the way in.
        let mut threads: Vec<(Block, usize, Entry)> = Vec::new();
        for &block in flow
            .order()
            .iter()
            .filter(|&&block| f[block].insts.len() <= longest && (2..=MAX_EDGES).contains(&f[block].edges.len()))
        {
            // Going through a loop's header or its back edge would give the loop another way in or round.
            let entries = flow.predecessors(block);
            if entries.len() > 1 && entries.iter().all(|from| flow.number(from.block) < flow.number(block)) {
                let leads_on = |&edge: &usize| flow.number(f[block].edges[edge].to) > flow.number(block);
                let thread = |&from: &Entry| Some((block, decided_edge(f, &flow, block, from).filter(leads_on)?, from));
                threads.extend(entries.iter().filter_map(thread));
            }
        }
        if threads.is_empty() {
            break;
        }
        f.lay_out_in_order(&flow);
        threads.sort_by_key(|&(block, edge, _)| (std::cmp::Reverse(flow.number(block)), edge));
        let mut duplicates = Duplicates::default();
        for group in threads.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let copy = duplicates.clone_region(f, &[group[0].0])[0];
            f.set_jump(copy, f[copy].edges[group[0].1].clone());
            group.iter().for_each(|(.., from)| from.edge_mut(f).to = copy);
        }
        duplicates.finish(f, cx);
        f.remove_dead_code(None);
        tidy_blocks(f, cx);
    }
    Ok(())
}

/// The edge by which the block is left when it is entered this way.
fn decided_edge(f: &Function, flow: &Flow, block: Block, from: Entry) -> Option<usize> {
    // None for what the block itself computes.
    let on_entry = |value: Value| match f.def(value) {
        Def::Param(home) if home == block => {
            Some(from.arg(f, f[block].params.iter().position(|&param| param == value)?))
        }
        Def::Result(inst, _) if f[block].insts.contains(&inst) => None,
        _ => Some(value),
    };
    let terminator = f.terminator(block);
    let tested = f.arg(terminator, 0);
    if f[terminator].op == Op::Switch {
        return Some(edge_for_case(f, terminator, f.signed(on_entry(tested)?)?));
    }
    let (question, constant) = match on_entry(tested) {
        Some(condition) => (Question::of(f, condition), f.signed(condition).map(|number| number != 0)),
        None if let Some([tag]) = f.made_by(tested, Op::Trunc) => {
            return Some(usize::from(f.signed(on_entry(tag)?)? & 1 == 0));
        }
        None => {
            let compare = f.producer(tested)?;
            let Op::ICmp(cond) = f[compare].op else { return None };
            let (left, right) = (on_entry(f.arg(compare, 0))?, on_entry(f.arg(compare, 1))?);
            let constant = f.unsigned(right).and_then(|number| match f.unsigned(left) {
                Some(pointer) if !f.ty(left).is_int() => {
                    (pointer == number).then(|| cond.holds(std::cmp::Ordering::Equal))
                }
                _ => ranges::known(f, flow, left)?.compare(cond, number),
            });
            (Question::about(cond, left, Bound::of(f, right)), constant)
        }
    };
    let holds = constant
        .or_else(|| question.after_edge(f, from.block, from.edge))
        .or_else(|| question.inside(f, flow, from.block))?;
    Some(usize::from(!holds))
}
