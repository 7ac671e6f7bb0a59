//! Register allocation, and the passes after it.

mod allocate;
mod compact;
mod layout;

pub use allocate::{allocate, allocate_by_target, uses_shared_allocator};
pub use compact::compact;
pub use layout::layout;

use flagmir_mir::analysis::LiveUnits;
use flagmir_mir::{Function, Result};

use crate::Context;

/// Has the target write the prologue and epilogues, and place the slots.
pub fn frame(f: &mut Function, cx: &mut Context) -> Result<()> {
    if f.frame.is_some() { Ok(()) } else { cx.machine().build_frame(f) }
}

/// Has the target improve each block, telling it which flags it must leave alone.
pub fn peephole(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    let (live, mut live_after) = (LiveUnits::new(f, &flow), Vec::new());
    for &block in flow.order() {
        live.after_each(f, &flow, block, &mut live_after);
        cx.machine().peephole(f, block, &live_after);
    }
    Ok(())
}
