//! Code after a loop that wants a counter as it was before its last step keeps two copies alive each time round. It can
//! undo the step instead.
//!
//! ```text
//! loop(i):                            loop(i):
//!     i2 = i + 1              =>          i2 = i + 1
//! after: return i                     after: return i2 - 1
//! ```

use flagmir_mir::analysis::Homes;
use flagmir_mir::analysis::induction::Induction;
use flagmir_mir::{Emit, Function, Op, Result, Sequence, Type};

use crate::Context;

pub fn undo_last_steps(f: &mut Function, cx: &mut Context) -> Result<()> {
    if cx.traits().word_bits > 16 {
        return Ok(());
    }
    f.split_critical_edges();
    let (flow, homes) = (cx.ordered_flow(f), Homes::new(f));
    for this in flow.loops() {
        let Some(induction) = Induction::new(f, &flow, &homes, this, None, cx.traits().pointer_bits) else { continue };
        for exit in flow.exits(f, this).collect::<Vec<_>>() {
            let after = exit.edge_mut(f).to;
            for counter in &induction.counters {
                let index =
                    f[flow[this].header].params.iter().position(|&param| param == counter.param).expect("it is one");
                let (next, mut is_used) = (induction.latch.arg(f, index), false);
                f.for_each_use(after, |value| is_used |= value == counter.param);
                if is_used && homes.of(f, next).is_some_and(|home| flow.dominates(home, exit.block)) {
                    let mut out = Sequence::new(f, f[f[after].insts[0]].place);
                    let (op, ty) = if counter.ty == Type::Ptr {
                        (Op::PtrAdd, cx.traits().offset_type())
                    } else {
                        (Op::Add, counter.ty)
                    };
                    let back = out.int(ty, -counter.step);
                    let before = out.op(op, &[next, back], counter.ty);
                    let undoing = out.insts;
                    f[after].insts.splice(..0, undoing);
                    f.rewrite_uses_in(after, |_, value| if value == counter.param { before } else { value });
                }
            }
        }
    }
    Ok(())
}
