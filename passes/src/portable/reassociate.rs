//! A loop runs no faster than the longest chain from one iteration's values to the next's. In a run of one associative
//! operation, the operand that comes round the loop goes last, so that the others are combined while it is awaited.
//!
//! ```text
//!     %1 = add i64 %carried, %a               %1 = add i64 %a, %b
//!     %2 = add i64 %1, %b             =>      %2 = add i64 %carried, %1
//! ```
//!
//! This hides wrap tests, so it belongs after carry recognition. Loops with carry chains stay as they are.

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::UseCounts;
use flagmir_mir::{Block, Emit, Function, Op, Result, Sequence, Value};

use super::duplicate::definitions;
use crate::Context;

pub fn reassociate(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    let (mut uses, mut delays) = (None, SecondaryMap::new());
    for this in flow.loops() {
        let ([block], Some((_, latch))) = (flow[this].blocks.as_slice(), flow.entry_and_latch(this)) else { continue };
        if f[*block].insts.iter().any(|&inst| matches!(f[inst].op, Op::AddC | Op::SubB)) {
            continue;
        }
        for (index, &param) in f[*block].params.iter().enumerate() {
            // Counters, and values that are only passed along, are ready early.
            let is_late =
                |inst| !matches!(f.insts[inst].op, Op::Add | Op::PtrAdd) || f.signed(f.arg(inst, 1)).is_none();
            delays[param] = f.producer(latch.arg(f, index)).is_some_and(is_late).into();
        }
        let uses = uses.get_or_insert_with(|| UseCounts::new(f));
        reorder(f, *block, uses, &mut delays);
    }
    Ok(())
}

/// `delays` counts the operations since a late parameter; it is zero for what depends on none.
fn reorder(f: &mut Function, block: Block, uses: &UseCounts, delays: &mut SecondaryMap<Value, u32>) {
    let mut dropped = Vec::new();
    Sequence::rebuild(f, block, |out, inst| {
        let op = out.f[inst].op;
        if matches!(op, Op::Add | Op::Mul | Op::And | Op::Or | Op::Xor) {
            let by_delay = |mut pair: [Value; 2]| {
                pair.sort_by_key(|&value| delays[value]);
                pair
            };
            let [other, inner] = by_delay(out.f.args(inst));
            if let Some([early, late]) = out.f.made_by(inner, op).map(by_delay)
                && uses.of(inner) == 1
                && delays[late] > delays[early].max(delays[other])
                && out.f.signed(other).is_none()
            {
                let combined = out.op(op, &[other, early], out.f.ty(inner));
                delays[combined] = after(delays[early].max(delays[other]));
                out.f[inst].args.copy_from_slice(&[late, combined]);
                dropped.extend(out.f.producer(inner));
            }
        }
        let delay = after(out.f[inst].args.iter().map(|&arg| delays[arg]).max().unwrap_or(0));
        out.f[inst].results.iter().for_each(|&result| delays[result] = delay);
        out.append(inst);
    });
    dropped.sort_unstable();
    f[block].insts.retain(|inst| dropped.binary_search(inst).is_err());
    // To later loops, this one's values are invariants.
    definitions(f, block).for_each(|value| delays[value] = 0);
}

fn after(delay: u32) -> u32 {
    delay + u32::from(delay > 0)
}
