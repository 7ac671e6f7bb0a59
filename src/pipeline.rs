//! The whole pipeline, in order.

use flagmir_passes::{Pass, Pipeline};

/// Every pass that a compiler runs by default.
pub(crate) fn standard() -> Pipeline {
    let passes: [Pass; _] = [];
    passes.into_iter().collect()
}
