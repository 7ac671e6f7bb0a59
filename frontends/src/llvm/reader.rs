//! The reader's state, and its outer loop: from the symbols asked for to all that they need.

use std::path::Path;

use flagmir_mir::{
    Block, Emit, Error, Function, Inst, Linkage, Module, Place, Result, Signature, Symbol, Type, Value, Values, bail,
    verify,
};

use super::body::Locals;
use super::cursor::{Cursor, unescape};
use super::index::{GlobalKind, Index};
use super::source::SourceMap;
use super::types::{MAX_DEPTH, Ty, Types};

/// An LLVM value, as its scalars.
pub(super) struct Operand {
    pub ty: Ty,
    pub parts: Values,
}

pub(super) struct Reader<'a> {
    pub cursor: Cursor<'a>,
    pub index: Index<'a>,
    pub types: Types<'a>,
    pub module: Module,
    /// Present if places are to be those of the source, not of the IR.
    pub source: Option<SourceMap<'a>>,
    /// The function being written. For a global, it holds the constant expressions of the initialiser.
    pub f: Function,
    pub block: Block,
    pub place: Place,
    pub locals: Locals<'a>,
    /// How many constants the cursor is inside.
    pub depth: u32,
    /// Globals that have a symbol, and still need their definition read.
    pending: Vec<usize>,
    /// Globals whose form is not what other modules expect, each with the error to give if one could tell.
    pub must_stay_internal: Vec<(usize, Error)>,
    /// The globals that `llvm.load.relative` reads, and those that were laid out for it.
    pub relative_reads: Vec<(usize, Place)>,
    pub relative_tables: Vec<usize>,
}

pub(super) fn read(text: &str, only: &[String], source: Option<&Path>) -> Result<Module> {
    let text = flagmir_mir::text::plain(text);
    let (index, types) = Index::scan(&text)?;
    let f = blank_function();
    let mut reader = Reader {
        cursor: Cursor::new(""),
        source: source.map(|path| SourceMap::new(&index.metadata, path)),
        module: Module { pointer_bits: Some(types.layout.pointer_bits), ..Module::new() },
        index,
        types,
        block: f.entry(),
        f,
        place: Place::default(),
        locals: Locals::default(),
        depth: 0,
        pending: Vec::new(),
        must_stay_internal: Vec::new(),
        relative_reads: Vec::new(),
        relative_tables: Vec::new(),
    };
    let roots =
        if only.is_empty() { reader.need_exports() } else { only.iter().try_for_each(|name| reader.need_named(name)) };
    roots.map_err(|error| reader.relocate(error))?;
    reader.read_pending()?;
    verify::module(&reader.module)?;
    Ok(reader.module)
}

pub(super) fn blank_function() -> Function {
    Function::new(Symbol::from_u32(0), Signature::default())
}

impl<'a> Reader<'a> {
    pub fn offset_type(&self) -> Type {
        Type::Int(self.types.layout.pointer_bits)
    }

    fn need_exports(&mut self) -> Result<()> {
        if let Some(start) = self.index.module_asm {
            return Err(start.unsupported("`module asm`"));
        }
        for id in 0..self.index.globals.len() {
            let global = &self.index.globals[id];
            // The lists in this section keep symbols for assembly and for tools, and we refuse the former.
            let is_for_tools =
                global.name.starts_with("llvm.") && global.start.rest_of_line().contains("\"llvm.metadata\"");
            if global.binding.linkage != Linkage::Import && !global.binding.is_discardable && !is_for_tools {
                self.need(id)?;
            }
        }
        Ok(())
    }

    fn need_named(&mut self, name: &str) -> Result<()> {
        let is_defined = |&id: &usize| self.index.globals[id].binding.linkage != Linkage::Import;
        let mut defined = (0..self.index.globals.len()).filter(is_defined);
        let spelled_so = self.index.by_name.get(name).copied().filter(is_defined);
        let Some(id) = spelled_so.or_else(|| defined.find(|&id| self.symbol_name(id).is_ok_and(|own| own == name)))
        else {
            bail!("`{name}` is not defined here");
        };
        let linkage = &mut self.index.globals[id].binding.linkage;
        if *linkage == Linkage::Private {
            *linkage = Linkage::Public;
        }
        self.need(id).map(drop)
    }

    fn symbol_name(&self, id: usize) -> Result<String> {
        let global = &self.index.globals[id];
        let bytes = unescape(global.name);
        // A leading byte of 1 asks for exactly this name in the object file.
        let name = match &*bytes {
            [1, b'_', name @ ..] if self.types.layout.prefixes_names => name,
            [1, ..] if self.types.layout.prefixes_names => {
                return Err(global.start.unsupported("a symbol without the platform's underscore"));
            }
            [1, name @ ..] | name => name,
        };
        String::from_utf8(name.to_vec()).map_err(|_| global.start.unsupported("a name that is not UTF-8"))
    }

    /// The global's symbol. Its definition, if it has one, will be read.
    pub fn need(&mut self, id: usize) -> Result<Symbol> {
        let global = &self.index.globals[id];
        if let Some(symbol) = global.symbol {
            return Ok(symbol);
        }
        if let Some(keyword) = global.binding.refused {
            return Err(global.start.error(format!("`@{}` is `{keyword}`, which is not supported", global.name)));
        }
        if global.binding.linkage != Linkage::Import {
            self.pending.push(id);
        }
        let symbol = self.module.symbols.declare(&self.symbol_name(id)?);
        self.index.globals[id].symbol = Some(symbol);
        Ok(symbol)
    }

    /// Reads `@name`.
    pub fn global(&mut self) -> Result<usize> {
        let start = self.cursor;
        let name = self.cursor.name(b'@')?;
        self.index.by_name.get(name).copied().ok_or_else(|| start.error(format!("`@{name}` is not declared")))
    }

    /// The address of a global, for any use but a direct call.
    pub fn address_of(&mut self, id: usize) -> Result<Value> {
        let global = &mut self.index.globals[id];
        global.exposures += 1;
        // The linker may give a weak alias another meaning.
        if global.kind == GlobalKind::Alias && global.binding.linkage != Linkage::Weak {
            return self.at_aliasee(id, |reader| reader.typed_scalar());
        }
        let symbol = self.need(id)?;
        Ok(self.f.symbol_address(symbol))
    }

    fn at_aliasee<T>(&mut self, id: usize, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let resume = std::mem::replace(&mut self.cursor, self.index.globals[id].definition);
        self.types.parse(&mut self.cursor)?;
        self.cursor.skip_parentheses()?;
        self.cursor.expect(b',')?;
        let result = self.nested(read)?;
        self.cursor = resume;
        Ok(result)
    }

    /// Runs `read` one level deeper in a constant.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(self.cursor.unsupported(format!("a constant nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// The address of a function of the C library, which this module may itself define.
    pub fn library_function(&mut self, name: &str) -> Result<Value> {
        if let Some(&id) = self.index.by_name.get(name) {
            return self.address_of(id);
        }
        let symbol = self.module.symbols.declare(name);
        Ok(self.f.symbol_address(symbol))
    }

    fn read_pending(&mut self) -> Result<()> {
        let mut functions = Vec::new();
        self.pending.reverse();
        while let Some(id) = self.pending.pop() {
            let (symbol, global) = (self.need(id)?, &self.index.globals[id]);
            let (linkage, start) = (global.binding.linkage, global.start);
            self.place = match &self.source {
                Some(source) => source.function_place(start.rest_of_line()).unwrap_or_default(),
                None => start.place(),
            };
            self.module.symbols[symbol].place = self.place;
            if global.kind == GlobalKind::Variable {
                self.read_variable(id, symbol).map_err(|error| {
                    let message = format!("in `@{}`: {}", self.index.globals[id].name, error.message());
                    self.relocate(Error::new(message).at(error.place()).at(self.place))
                })?;
            } else {
                let f = self.function_behind(id).and_then(|body| self.read_function(id, body, symbol));
                let name = self.module.symbols[symbol].name();
                functions.push((
                    id,
                    linkage,
                    f.map_err(|error| self.relocate(error).at(self.place).in_function(name))?,
                ));
            }
        }
        functions.sort_by_key(|&(id, ..)| id);
        functions.into_iter().for_each(|(_, linkage, f)| self.module.define(f, linkage));
        self.check_internal_forms()
    }

    /// The function itself, or the one that an alias names: MIR has no aliases, so an exported one becomes a copy.
    fn function_behind(&mut self, id: usize) -> Result<usize> {
        let global = &self.index.globals[id];
        let (kind, start) = (global.kind, global.start);
        if kind == GlobalKind::Function && global.binding.linkage != Linkage::Import {
            return Ok(id);
        }
        let refusal = || start.unsupported("an exported `alias` of anything but a function");
        if kind != GlobalKind::Alias {
            return Err(refusal());
        }
        self.at_aliasee(id, |reader| {
            reader.types.parse(&mut reader.cursor).map_err(|_| refusal())?;
            let aliasee = reader.global().map_err(|_| refusal())?;
            reader.function_behind(aliasee).map_err(|_| refusal())
        })
    }

    fn check_internal_forms(&mut self) -> Result<()> {
        for (id, error) in std::mem::take(&mut self.must_stay_internal) {
            let global = &self.index.globals[id];
            if global.exposures > 0 || global.binding.linkage != Linkage::Private {
                return Err(error);
            }
        }
        self.relative_tables.sort_unstable();
        match self.relative_reads.iter().find(|(id, _)| self.relative_tables.binary_search(id).is_err()) {
            Some(&(_, place)) => bail!(at place, "`llvm.load.relative` is supported only on a table of offsets"),
            None => Ok(()),
        }
    }

    /// Gives the error the current place in the source, if nobody will see the IR.
    pub fn relocate(&self, error: Error) -> Error {
        if self.source.is_some() { Error::new(error.message()).at(self.place) } else { error }
    }
}

impl Emit for Reader<'_> {
    #[inline]
    fn function(&mut self) -> &mut Function {
        &mut self.f
    }

    #[inline]
    fn append(&mut self, inst: Inst) {
        self.f[self.block].insts.push(inst);
    }

    #[inline]
    fn place(&self) -> Place {
        self.place
    }
}
