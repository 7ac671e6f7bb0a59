//! flagmir's readers of other compilers' IR.

#![forbid(unsafe_code)]
