//! Moves what a loop computes only for the code after it out of the loop, so that it is done once.
//!
//! ```text
//! loop:                           loop:
//!     wide = zext carry     =>        ...
//!     ...                         after:
//! after: use wide                     wide = zext carry
//! ```

use cranelift_entity::SecondaryMap;
use flagmir_mir::{Effects, Function, Result, Value};
use smallvec::SmallVec;

use crate::Context;

pub fn sink(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    // The latest loop that uses each value.
    let mut used_in = SecondaryMap::<Value, _>::new();
    for this in flow.loops().filter(|&this| flow[this].is_innermost) {
        let exits: SmallVec<[_; 2]> = flow.exits(f, this).collect();
        let [exit] = *exits else { continue };
        let staying =
            flow[this].blocks.iter().flat_map(|&block| &f[block].edges).filter(|edge| flow.contains(this, edge.to));
        staying.flat_map(|edge| &edge.args).for_each(|&arg| used_in[arg] = Some(this));
        let mut moved = Vec::new();
        for &block in flow[this].blocks.iter().rev() {
            let (first, always_runs) = (moved.len(), flow.dominates(block, exit.block));
            for &inst in f[block].insts.iter().rev() {
                let data = &f[inst];
                if always_runs
                    && data.effects(None) == Effects::Pure
                    && data.results.len() == 1
                    && used_in[data.results[0]] != Some(this)
                {
                    moved.push(inst);
                } else {
                    data.args.iter().for_each(|&arg| used_in[arg] = Some(this));
                }
            }
            let mut leaving = moved[first..].iter().rev().peekable();
            f[block].insts.retain(|inst| leaving.next_if_eq(&inst).is_none());
        }
        if !moved.is_empty() {
            let after = f.split_edge(exit.block, exit.edge as usize);
            f.insert_before_terminator(after, moved.into_iter().rev());
        }
    }
    Ok(())
}
