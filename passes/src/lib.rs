//! flagmir's passes, and the manager that runs them. No pass names a target: each asks the target interface.

#![forbid(unsafe_code)]

pub mod carries;
mod context;
pub mod legalise;
pub mod loops;
pub mod machine;
mod manager;
pub mod narrow;
pub mod physical;
pub mod portable;
pub mod products;
pub mod secrets;
mod vectorise;

pub use context::{Context, Goal, Remark, Settings, Tuning};
pub use manager::{Pass, Pipeline, Report};
pub use vectorise::vectorise;
