//! Programs from csmith.
