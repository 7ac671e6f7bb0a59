//! Replaces a loop of one block whose trips are a small constant by that many copies of its body, inner loops first.

use flagmir_mir::analysis::induction::Induction;
use flagmir_mir::analysis::{Flow, Homes, Loop, UseCounts};
use flagmir_mir::{Edge, Effects, Function, Op, Result, Sequence, ValueMap};

use super::block_for;
use super::body::Body;
use crate::carries::open_for_flattening;
use crate::portable::{close_loop, forward, promote, simplify};
use crate::{Context, Goal};

/// The most instructions that may replace a loop with adders in it, and any other.
const CARRY_BUDGET: usize = 640;
const PLAIN_BUDGET: usize = 64;
const MOST_LIMBS: usize = 32;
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
    if !flow.has_loops() {
        return false;
    }
    let homes = Homes::new(f);
    let chosen: Vec<(Loop, usize)> =
        flow.loops().filter_map(|this| Some((this, trips_if_worthwhile(f, cx, &flow, &homes, this)?))).collect();
    if chosen.is_empty() {
        return false;
    }
    open_for_flattening(f, cx, &chosen.iter().map(|&(this, _)| flow[this].header).collect::<Vec<_>>());
    let (homes, uses, mut map) = (Homes::new(f), UseCounts::new(f), ValueMap::default());
    for (this, trips) in chosen {
        cx.remark_on_loop(f, &flow, this, || format!("replaced by {trips} copies of its body"));
        let done = close_loop(f, &flow, &uses, this).expect("a loop of one block has one exit");
        let induction =
            Induction::new(f, &flow, &homes, this, None, cx.traits().pointer_bits).expect("its edges are the same");
        let (body, before) =
            (Body::new(f, &induction, flow[this].header, cx.traits().offset_type()), block_for(f, induction.entry));
        let mut run = body.run(&mut map, &f[before].edges[0].args);
        Sequence::at_end(f, before, |out| (0..trips).for_each(|_| run.copy(out)));
        f.set_jump(before, Edge::new(done, &run.leaving()));
    }
    true
}

fn trips_if_worthwhile(f: &Function, cx: &Context, flow: &Flow, homes: &Homes, this: Loop) -> Option<usize> {
    let [block] = *flow[this].blocks else { return None };
    let induction = Induction::new(f, flow, homes, this, None, cx.traits().pointer_bits)?;
    let trips = induction.constant_trips(f, &induction.exit_test(f)?)?;
    let has_adders = f[block].insts.iter().any(|&inst| matches!(f[inst].op, Op::AddC | Op::SubB));
    let budget = match cx.settings.goal {
        _ if trips == 1 => return Some(trips),
        Goal::Size => return None,
        Goal::Speed if f[block].insts.iter().any(|&inst| f[inst].effects(None) == Effects::Unknown) => return None,
        Goal::Speed => {
            (if has_adders && trips <= MOST_LIMBS { CARRY_BUDGET } else { PLAIN_BUDGET })
                * cx.traits().max_unroll.min(8) as usize
                / 8
        }
    };
    (trips * Body::new(f, &induction, block, cx.traits().offset_type()).size().max(1) <= budget).then_some(trips)
}
