//! Replaces a loop of one block whose trips are a small constant by that many copies of its body, inner loops first.

use flagmir_mir::analysis::induction::Induction;
use flagmir_mir::analysis::{Homes, UseCounts};
use flagmir_mir::{Edge, Effects, Function, Result, Sequence, ValueMap};

use super::body::Body;
use super::{block_for, carries_a_flag};
use crate::portable::{close_loop, forward, promote, simplify};
use crate::{Context, Goal};

/// The most instructions that may replace a loop with adders in it, and any other.
const CARRY_BUDGET: usize = 640;
const PLAIN_BUDGET: usize = 64;
const MOST_DEPTH: usize = 4;

pub fn flatten(f: &mut Function, cx: &mut Context) -> Result<()> {
    for _ in 0..MOST_DEPTH {
        if !flatten_innermost(f, cx) {
            break;
        }
        // What were elements of arrays may now be values, and the loop round this one may be one block.
        for pass in [simplify, promote, forward, simplify] {
            pass(f, cx)?;
            f.apply_replacements();
        }
    }
    Ok(())
}

fn flatten_innermost(f: &mut Function, cx: &mut Context) -> bool {
    let flow = cx.flow(f);
    let (mut facts, mut map, mut changed) = (None, ValueMap::default(), false);
    for this in flow.loops().filter(|&this| flow[this].blocks.len() == 1) {
        let (homes, uses) = facts.get_or_insert_with(|| (Homes::new(f), None));
        let (block, pointer_bits) = (flow[this].header, cx.traits().pointer_bits);
        let induction = |f: &Function| Induction::new(f, &flow, homes, this, None, pointer_bits);
        let Some(trips) = induction(f).and_then(|induction| induction.constant_trips(f, &induction.exit_test(f)?))
        else {
            continue;
        };
        let has_adders =
            carries_a_flag(f, &flow, this, cx.target) || f[block].insts.iter().any(|&inst| f[inst].results.len() == 2);
        let budget = match cx.settings.goal {
            _ if trips == 1 => usize::MAX,
            Goal::Size => 0,
            Goal::Speed if f[block].insts.iter().any(|&inst| f[inst].effects(None) == Effects::Unknown) => 0,
            Goal::Speed => {
                (if has_adders { CARRY_BUDGET } else { PLAIN_BUDGET }) * cx.traits().max_unroll.min(8) as usize / 8
            }
        };
        let size = induction(f)
            .map_or(usize::MAX, |induction| Body::new(f, &induction, block, cx.traits().offset_type()).size().max(1));
        if trips.saturating_mul(size) > budget || (trips > 32 && has_adders) {
            continue;
        }
        cx.remark_on_loop(f, &flow, this, || format!("replaced by {trips} copies of its body"));
        let done = close_loop(f, &flow, uses.get_or_insert_with(|| UseCounts::new(f)), this)
            .expect("a loop of one block has one exit");
        let induction = induction(f).expect("its edges are the same");
        let (body, before) =
            (Body::new(f, &induction, block, cx.traits().offset_type()), block_for(f, induction.entry));
        let mut run = body.run(&mut map, &f[before].edges[0].args);
        Sequence::at_end(f, before, |out| (0..trips).for_each(|_| run.copy(out)));
        f.set_jump(before, Edge::new(done, &run.leaving()));
        changed = true;
    }
    changed
}
