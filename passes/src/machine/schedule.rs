//! Orders the instructions of a block.

use flagmir_mir::{Function, Result};

use crate::Context;

pub fn schedule(_f: &mut Function, _cx: &mut Context) -> Result<()> {
    Ok(())
}
