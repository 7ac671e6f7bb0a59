//! Passes that reshape counted loops.
