//! flagmir's targets.

#![forbid(unsafe_code)]
