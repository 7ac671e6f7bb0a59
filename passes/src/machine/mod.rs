//! Passes on the target's instructions, before registers are allocated.
