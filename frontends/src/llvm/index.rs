//! The first sweep: finds where each definition starts, and reads none of them.

use flagmir_mir::{Linkage, Result, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attributes::{Binding, FunctionAttributes, Groups};
use super::cursor::Cursor;
use super::layout::Layout;
use super::types::{Named, Types};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GlobalKind {
    Function,
    Variable,
    Alias,
}

/// Anything with an `@` name.
pub(super) struct Global<'a> {
    /// As it is spelled, without quotes.
    pub name: &'a str,
    pub kind: GlobalKind,
    pub binding: Binding<'a>,
    pub start: Cursor<'a>,
    /// What follows the binding.
    pub definition: Cursor<'a>,
    /// Set once something needs it.
    pub symbol: Option<Symbol>,
    /// How often its address is used as a value, through which code elsewhere may come by it.
    pub exposures: u32,
}

pub(super) struct Index<'a> {
    pub globals: Vec<Global<'a>>,
    pub by_name: FxHashMap<&'a str, usize>,
    pub groups: Groups<'a>,
    pub triple: &'a str,
    /// The first `module asm` that is not empty.
    pub module_asm: Option<Cursor<'a>>,
    /// Each numbered metadata node's line.
    pub metadata: Vec<&'a str>,
    /// The names of the nodes that mark a loop as LLVM's vectoriser left it.
    pub vectorised_loops: FxHashSet<&'a str>,
}

impl<'a> Index<'a> {
    pub fn scan(text: &'a str) -> Result<(Self, Types<'a>)> {
        let mut index = Self {
            globals: Vec::new(),
            by_name: FxHashMap::default(),
            groups: Groups::default(),
            triple: "",
            module_asm: None,
            metadata: Vec::new(),
            vectorised_loops: FxHashSet::default(),
        };
        let (mut layout, mut named_types) = (Layout::parse(Layout::USUAL)?, FxHashMap::default());
        let cursor = &mut Cursor::new(text);
        while !cursor.is_at_end() {
            let start = *cursor;
            match cursor.peek() {
                b'!' => {
                    index.metadata.push(cursor.rest_of_line());
                    cursor.skip_line();
                }
                b'$' | b'^' => cursor.skip_line(),
                b'%' => {
                    let name = cursor.name(b'%')?;
                    cursor.expect(b'=')?;
                    cursor.expect_word("type")?;
                    named_types.insert(name, Named::Unread(*cursor));
                    cursor.skip_statement();
                }
                b'@' => index.variable(cursor)?,
                _ => match cursor.word() {
                    "define" => index.function(cursor, start, true)?,
                    "declare" => index.function(cursor, start, false)?,
                    "attributes" => {
                        let name = cursor.name(b'#')?;
                        cursor.expect(b'=')?;
                        cursor.expect(b'{')?;
                        index.groups.insert(name, FunctionAttributes::parse(cursor, &index.groups)?);
                        cursor.expect(b'}')?;
                    }
                    "target" => {
                        let key = cursor.word();
                        cursor.expect(b'=')?;
                        let place = cursor.place();
                        match (key, cursor.string()?) {
                            ("datalayout", text) => layout = Layout::parse(text).map_err(|error| error.at(place))?,
                            (_, triple) => index.triple = triple,
                        }
                    }
                    "module" => {
                        cursor.expect_word("asm")?;
                        if cursor.peek() != b'"' || !cursor.string()?.is_empty() {
                            index.module_asm.get_or_insert(start);
                        }
                        while matches!(cursor.peek(), b'(' | b'"') {
                            cursor.skip_statement();
                        }
                    }
                    "source_filename" | "uselistorder" | "uselistorder_bb" => cursor.skip_line(),
                    "BC" => return Err(start.error("this is LLVM bitcode; `llvm-dis` turns it into text")),
                    _ => return Err(start.expected("a definition or a declaration")),
                },
            }
        }
        index.vectorised_loops = vectorised_loops(&index.metadata);
        Ok((index, Types::new(layout, named_types)))
    }

    fn variable(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        let start = *cursor;
        let name = cursor.name(b'@')?;
        cursor.expect(b'=')?;
        let is_declaration = matches!(cursor.peek_word(), "external" | "extern_weak");
        let mut binding = Binding::parse(cursor)?;
        if is_declaration {
            binding.linkage = Linkage::Import;
        }
        let kind = if cursor.eat_word("alias") { GlobalKind::Alias } else { GlobalKind::Variable };
        let definition = *cursor;
        cursor.skip_statement();
        self.add(Global { name, kind, binding, start, definition, symbol: None, exposures: 0 })
    }

    fn function(&mut self, cursor: &mut Cursor<'a>, start: Cursor<'a>, has_body: bool) -> Result<()> {
        while cursor.eat(b'!') {
            cursor.word();
        }
        let mut binding = Binding::parse(cursor)?;
        if !has_body {
            binding.linkage = Linkage::Import;
        }
        let definition = *cursor;
        while cursor.peek() != b'@' && !cursor.is_at_end() {
            cursor.skip_token()?;
        }
        let name = cursor.name(b'@')?;
        cursor.skip_statement();
        if cursor.peek() == b'{' {
            cursor.skip_statement();
        }
        let kind = GlobalKind::Function;
        self.add(Global { name, kind, binding, start, definition, symbol: None, exposures: 0 })
    }

    fn add(&mut self, global: Global<'a>) -> Result<()> {
        if self.by_name.insert(global.name, self.globals.len()).is_some() {
            return Err(global.start.error(format!("`@{}` is defined twice", global.name)));
        }
        self.globals.push(global);
        Ok(())
    }
}

fn vectorised_loops<'a>(metadata: &[&'a str]) -> FxHashSet<&'a str> {
    let nodes = || metadata.iter().filter_map(|line| line.split_once(" = "));
    let Some((mark, _)) = nodes().find(|(_, node)| node.starts_with("!{!\"llvm.loop.isvectorized\"")) else {
        return FxHashSet::default();
    };
    let is_marked =
        |node: &str| node.starts_with("distinct !{") && node.split([' ', ',', '}']).any(|item| item == mark);
    nodes().filter(|(_, node)| is_marked(node)).map(|(name, _)| name).collect()
}
