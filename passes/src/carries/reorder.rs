//! Gives the tuner other orders of straight-line limb arithmetic to time. Which order leaves the fewest spills and
//! stalls is found far better by trying than by modelling.
//!
//! [`Tuning::order`](crate::Tuning::order) seeds the choice of which loads and products wait until their first use, and
//! of which additions swap their operands. Without it, this pass does nothing.

use std::hash::BuildHasher;

use flagmir_mir::{Function, Inst, Op, Result, Sequence};
use rustc_hash::FxBuildHasher;

use crate::Context;

const LEAST_ADDERS: usize = 12;

pub fn reorder(f: &mut Function, cx: &mut Context) -> Result<()> {
    let Some(seed) = cx.tuning(f).order.filter(|&order| order >= 2) else { return Ok(()) };
    let flow = cx.flow(f);
    // Out of 4, how often each kind of change is made.
    let happens = |kind: u32, number: usize| {
        (FxBuildHasher.hash_one((seed, kind, number)) >> 20) % 4 < (FxBuildHasher.hash_one((kind, seed)) >> 20) % 5
    };
    for &block in flow.order().iter().filter(|&&block| flow.depth(block) == 0) {
        if f[block].insts.iter().filter(|&&inst| matches!(f[inst].op, Op::AddC | Op::SubB)).count() < LEAST_ADDERS {
            continue;
        }
        let (mut waiting, mut number) = (Vec::new(), 0);
        Sequence::rebuild(f, block, |out, inst| {
            number += 1;
            match out.f[inst].op {
                Op::AddC if happens(0, number) => out.f[inst].args.swap(0, 1),
                Op::Load if !out.f[inst].volatile && happens(1, number) => return waiting.push(inst),
                Op::UMulW if happens(2, number) => return waiting.push(inst),
                _ if !out.f[inst].effects(None).only_reads() => out.insts.append(&mut waiting),
                _ => {}
            }
            release(out, &mut waiting, inst);
        });
    }
    Ok(())
}

/// Appends an instruction, after the waiting ones that it needs.
fn release(out: &mut Sequence, waiting: &mut Vec<Inst>, inst: Inst) {
    let mut needed = vec![inst];
    // Each waits behind all that it needs, so one pass from the end finds them.
    for at in (0..waiting.len()).rev() {
        if needed.iter().flat_map(|&user| &out.f[user].args).any(|&arg| out.f.producer(arg) == Some(waiting[at])) {
            needed.push(waiting.remove(at));
        }
    }
    out.insts.extend(needed.into_iter().rev());
}
