//! Finds places in the C or Rust file that the IR was made from, through its line tables.

use std::ffi::OsStr;
use std::path::Path;

use flagmir_mir::Place;

use super::cursor::unescape;
use super::types::MAX_DEPTH;

pub(super) struct SourceMap<'a> {
    /// Each metadata node by its number.
    nodes: Vec<&'a str>,
    file_name: &'a OsStr,
}

fn number_after(text: &str, key: &str) -> Option<u32> {
    text.split_once(key)?.1.split(|next: char| !next.is_ascii_digit()).next()?.parse().ok()
}

impl<'a> SourceMap<'a> {
    pub fn new(metadata: &[&'a str], source: &'a Path) -> Self {
        let mut nodes = vec![""; metadata.len()];
        for line in metadata {
            if let Some(node) = number_after(line, "!").and_then(|number| nodes.get_mut(number as usize)) {
                *node = line;
            }
        }
        Self { nodes, file_name: source.file_name().unwrap_or_default() }
    }

    fn follow(&self, text: &str, key: &str) -> Option<&'a str> {
        self.nodes.get(number_after(text, key)? as usize).copied()
    }

    /// Where the function with this first line of IR is, unless that is another file.
    pub fn function_place(&self, line: &str) -> Option<Place> {
        let function = self.follow(line, "!dbg !")?;
        let path = unescape(self.follow(function, " file: !")?.split('"').nth(1)?);
        let is_here = Path::new(str::from_utf8(&path).ok()?).file_name() == Some(self.file_name);
        Some(Place::new(number_after(function, " line: ")?, 1)).filter(|_| is_here)
    }

    /// Where in its function the instruction on this line of IR is; for inlined code, that is the call.
    pub fn instruction_place(&self, line: &str) -> Option<Place> {
        let callers = std::iter::successors(self.follow(line, "!dbg !"), |inner| self.follow(inner, "inlinedAt: !"));
        let location = callers.take(MAX_DEPTH as usize).last()?;
        let column = number_after(location, "column: ").unwrap_or(1);
        Some(Place::new(number_after(location, "line: ")?, column)).filter(|place| place.is_known())
    }
}
