//! The Zilog Z80.

use std::sync::Arc;

use flagmir_mir::target::Target;
use flagmir_mir::{Result, bail};

pub(crate) fn new(_rest: &str, _cpu: Option<&str>) -> Result<Arc<dyn Target>> {
    bail!("the z80 target is not built yet")
}
