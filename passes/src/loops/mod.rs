//! Passes that reshape counted loops.

mod body;
mod flatten;
mod fuse;
pub(crate) mod overlap;
mod reloads;
mod sink;
mod strength;
mod unroll;

pub use flatten::flatten;
pub use fuse::fuse;
pub use reloads::{drop_repeated_loads, hoist_fixed_loads};
pub use sink::sink;
pub use strength::reduce_strength;
pub use unroll::unroll;

use flagmir_mir::analysis::{Entry, Flow, Loop, ranges};
use flagmir_mir::target::Target;
use flagmir_mir::{Block, Edge, Function, Op, Type, Value, ValueMap, Values};

use crate::carries::takes_turns;
use crate::portable::clone_blocks;

/// A block that does nothing after its own code but take this edge: the edge's own block, or a new one on it.
pub(crate) fn block_for(f: &mut Function, edge: Entry) -> Block {
    if f[edge.block].edges.len() == 1 { edge.block } else { f.split_edge(edge.block, edge.edge as usize) }
}

/// Copies a closed loop of one block. The block that jumped to it now goes there if the condition holds, else to the copy.
pub(crate) fn fork(f: &mut Function, chooser: Block, header: Block, condition: Value) -> Block {
    let copy = clone_blocks(f, &[header], &mut ValueMap::default())[0];
    let into_copy = Edge { to: copy, args: f[chooser].edges[0].args.clone() };
    f[chooser].edges.push(into_copy);
    let branch = f.terminator(chooser);
    (f[branch].op, f[branch].args) = (Op::Branch, Values::from_slice(&[condition]));
    copy
}

/// How many loops of one function a pass makes several times as large. This bounds the memory that compiling takes.
pub(crate) const MOST_WIDENED: usize = 128;

/// Why a loop gains nothing from running several of its rounds at once, if that is plain.
pub(crate) fn check_worth_widening(f: &Function, flow: &Flow, this: Loop) -> Result<(), &'static str> {
    const FEW_TRIPS: u128 = 7;
    let (header, Some((entry, latch))) = (flow[this].header, flow.entry_and_latch(this)) else { return Ok(()) };
    // What is left over from unrolling counts between zero and a few bits of the length.
    let counts_few = || {
        let test = f.producer(*f[f.terminator(latch.block)].args.first()?)?;
        let [next, limit] = matches!(f[test].op, Op::ICmp(_)).then(|| f.args(test))?;
        let start = entry.arg(f, (0..f[header].params.len()).find(|&index| latch.arg(f, index) == next)?);
        let is_few = |value| ranges::known(f, flow, value).is_some_and(|known| known.max <= FEW_TRIPS);
        Some(f.made_by::<2>(next, Op::Add).is_some() && is_few(limit) && is_few(start))
    };
    match () {
        _ if f[header].is_cold => Err("it seldom runs"),
        _ if f[latch.block].is_shaped => Err("it has been through a vectoriser"),
        _ if counts_few() == Some(true) => Err("it is too short"),
        _ => Ok(()),
    }
}

/// Whether an adder's flag goes round the loop, or will once the loop is unrolled.
pub(crate) fn carries_a_flag(f: &Function, flow: &Flow, this: Loop, target: &dyn Target) -> bool {
    let header = flow[this].header;
    let is_flag =
        |arg| f.ty(arg) == Type::I1 && f.producer(arg).is_some_and(|inst| matches!(f[inst].op, Op::AddC | Op::SubB));
    let passes_flag =
        |(_, latch): (Entry, Entry)| (0..f[header].params.len()).any(|index| is_flag(latch.arg(f, index)));
    flow.entry_and_latch(this).is_some_and(passes_flag) || takes_turns(f, header, target)
}
