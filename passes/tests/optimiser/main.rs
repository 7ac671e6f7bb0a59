//! The general optimiser, against the interpreter and on listings.

mod arithmetic;
mod counters;
mod listings;
mod random;
mod reroll;
mod rules;
mod support;
mod words;
