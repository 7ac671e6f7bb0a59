//! MIR as text, in all three phases. What a [`Module`](crate::Module) displays as, [`parse`] reads back.

mod instruction;
mod lex;
mod parse;
mod print;

use std::borrow::Cow;

pub use parse::{FindTarget, parse, parse_constant};
pub use print::FunctionText;

/// The format's version, which the printer writes and the parser accepts.
pub const VERSION: u32 = 1;

/// `text` without a byte-order mark, and with each CRLF or CR as LF.
pub fn plain(text: &str) -> Cow<'_, str> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() }
}
