//! Passes that leave only the types and operations that the target has.
