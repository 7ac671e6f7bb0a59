//! flagmir.

mod pipeline;

pub use flagmir_frontends as frontends;
pub use flagmir_mir as mir;
pub use flagmir_passes as passes;

pub fn standard_pipeline() -> passes::Pipeline {
    pipeline::standard()
}
