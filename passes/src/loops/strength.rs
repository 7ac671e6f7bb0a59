//! Gives each stream of addresses in a loop a pointer of its own, which is bumped each time round.
//!
//! ```text
//! loop(i):                             loop(i, p):
//!     load [base + i*stride + 8]  =>       load [p + 8]
//!     jump loop(i + 1)                     jump loop(i + 1, p + stride)
//! ```
//!
//! The loop's test keeps its counter: a pointer whose stride has either sign, or none, cannot stand in for one.

use flagmir_mir::analysis::induction::{Affine, Induction};
use flagmir_mir::analysis::{Flow, Homes};
use flagmir_mir::{Emit, Function, Inst, Op, Result, Sequence, Type};
use smallvec::SmallVec;

use super::carries_a_flag;
use crate::Context;

/// Addresses that stay a constant distance apart.
struct Stream {
    address: Affine,
    /// Each access or pointer, with its distance from `address`.
    members: SmallVec<[(Inst, i32); 4]>,
    /// An addressing mode with a scaled index would do as well.
    is_indexable: bool,
}

/// More pointers than this would only be spilled.
const MOST_STREAMS: usize = 8;

pub fn reduce_strength(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    if !flow.has_loops() {
        return Ok(());
    }
    let (mut homes, mut changed) = (Homes::new(f), false);
    for this in flow.loops() {
        let Some(induction) = Induction::new(f, &flow, &homes, this, None, cx.traits().pointer_bits) else { continue };
        let mut streams = find_streams(f, &flow, &induction);
        // An index would need a bump of its own beside a carry loop's counter, and registers in its remainder.
        let bumps_all = !cx.target.scales_indices() || carries_a_flag(f, &flow, this, cx.target);
        streams.retain(|stream| !stream.is_indexable || (bumps_all && flow[this].is_innermost));
        if streams.is_empty() || streams.len() > MOST_STREAMS {
            continue;
        }
        streams.iter().for_each(|stream| reduce(f, &flow, &induction, stream));
        [induction.entry.block, induction.latch.block].into_iter().for_each(|block| homes.update(f, block));
        changed = true;
    }
    if changed {
        f.remove_dead_code(None);
    }
    Ok(())
}

fn find_streams(f: &Function, flow: &Flow, induction: &Induction) -> Vec<Stream> {
    let (this, mut streams) = (induction.this, Vec::<Stream>::new());
    for &block in
        flow[this].blocks.iter().filter(|&&block| flow.loop_of(block) == Some(this) && !induction.counters.is_empty())
    {
        // Where an inner loop's pointer starts is an address too.
        let inner_edges = f[block].edges.iter().filter(|edge| flow.depth(edge.to) > flow.depth(block));
        let starts = inner_edges
            .flat_map(|edge| &edge.args)
            .filter_map(|&arg| f.producer(arg))
            .filter(|&inst| f[inst].op == Op::PtrAdd);
        let accesses = f[block].insts.iter().filter_map(|&inst| Some((inst, induction.address(f, inst)?)));
        for (inst, address) in
            accesses.chain(starts.filter_map(|inst| Some((inst, induction.affine(f, f.result(inst))?))))
        {
            let mut moving = address.terms.iter().filter(|term| induction.counter(term.value).is_some());
            let (Some(first), true) = (moving.next(), streams.len() <= MOST_STREAMS) else { continue };
            let is_indexable =
                moving.next().is_none() && first.factor.is_none() && matches!(first.scale, 1 | 2 | 4 | 8);
            let distance = |stream: &Stream| {
                let is_same = (stream.address.base, &stream.address.terms) == (address.base, &address.terms);
                i32::try_from(address.constant.wrapping_sub(stream.address.constant))
                    .ok()
                    .filter(|distance| is_same && distance.unsigned_abs() < 1 << 20)
            };
            match streams.iter_mut().find_map(|stream| Some((distance(stream)?, stream))) {
                // Only a start can be met twice.
                Some((_, stream))
                    if f[inst].op == Op::PtrAdd && stream.members.iter().any(|&(member, _)| member == inst) => {}
                Some((distance, stream)) => stream.members.push((inst, distance)),
                None => streams.push(Stream { address, members: smallvec::smallvec![(inst, 0)], is_indexable }),
            }
        }
    }
    streams
}

fn reduce(f: &mut Function, flow: &Flow, induction: &Induction, stream: &Stream) {
    let stride = induction.stride(&stream.address);
    let [first, stride] = Sequence::at_end(f, induction.entry.block, |out| {
        [&stream.address, &stride].map(|sum| induction.emit_first(out, sum))
    });
    let pointer = f.add_param(flow[induction.this].header, Type::Ptr);
    let next = Sequence::at_end(f, induction.latch.block, |out| out.ptradd(pointer, stride));
    induction.entry.edge_mut(f).args.push(first);
    induction.latch.edge_mut(f).args.push(next);
    for &(inst, distance) in &stream.members {
        if f[inst].op == Op::PtrAdd {
            f[inst].args = [pointer, f.constant(f.ty(stride), distance.into())][..].into();
        } else {
            *f[inst].args.last_mut().expect("an access has a pointer") = pointer;
            f[inst].offset = distance;
        }
    }
}
