//! Portable passes for machines with narrow registers and cheap branches. On others they do nothing.

mod branches;
mod counters;
mod exit_values;
mod remainders;

pub use branches::{branch_on_selects, branch_on_wide_selects};
pub use counters::narrow_counters;
pub use exit_values::undo_last_steps;
pub use remainders::subtract_for_remainders;
