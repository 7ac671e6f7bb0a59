//! The general optimiser, against the interpreter and on listings.

mod random;
mod support;
