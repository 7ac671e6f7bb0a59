//! The general optimiser, on portable SSA.
