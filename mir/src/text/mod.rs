//! MIR as text, in all three phases. What a [`Module`](crate::Module) displays as, [`parse`] reads back.

mod instruction;
mod lex;
mod parse;
mod print;

pub use parse::{FindTarget, parse, parse_constant};
pub use print::FunctionText;

/// The format's version, which the printer writes and the parser accepts.
pub const VERSION: u32 = 1;
