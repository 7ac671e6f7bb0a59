//! Which memory accesses may touch the same bytes.
