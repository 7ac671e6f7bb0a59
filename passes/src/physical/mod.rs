//! Register allocation, and the passes after it.
