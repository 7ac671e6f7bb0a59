//! A unit of compilation: symbols, and the functions and data that define them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use crate::target::{Machine, Target};
use crate::{Function, Place};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// SSA with portable operations.
    #[default]
    Portable,
    /// SSA with the target's instructions, and flags in units.
    Machine,
    /// Registers in place of all values but flags.
    Physical,
}

impl Phase {
    pub const ALL: [Phase; 3] = [Phase::Portable, Phase::Machine, Phase::Physical];

    pub fn name(self) -> &'static str {
        ["portable", "machine", "physical"][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(u32);
entity_impl!(Symbol, "symbol");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// Defined outside this module.
    Import,
    Private,
    /// Visible to the linker, but not outside the executable or shared library.
    Hidden,
    /// Public, unless the linker finds another definition.
    Weak,
    Public,
}

impl Linkage {
    pub const ALL: [Linkage; 5] = [Linkage::Import, Linkage::Private, Linkage::Hidden, Linkage::Weak, Linkage::Public];

    pub fn name(self) -> &'static str {
        ["import", "private", "hidden", "weak", "public"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct SymbolData {
    name: Arc<str>,
    pub linkage: Linkage,
    /// The contents, if this module defines the symbol as data.
    pub data: Option<Data>,
    pub place: Place,
}

impl SymbolData {
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// A global variable or constant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub items: Vec<Item>,
    pub align: u32,
    pub writable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Bytes(Vec<u8>),
    Zeros(u64),
    /// A pointer: the symbol's address plus an offset.
    Address(Symbol, i64),
}

impl Item {
    pub fn size(&self, pointer_bits: u16) -> u64 {
        match self {
            Item::Bytes(bytes) => bytes.len() as u64,
            Item::Zeros(count) => *count,
            Item::Address(..) => u64::from(pointer_bits / 8),
        }
    }
}

impl Data {
    pub const MAX_BYTES: u64 = 1 << 30;

    pub fn size(&self, pointer_bits: u16) -> u64 {
        self.items.iter().fold(0, |size, item| size.saturating_add(item.size(pointer_bits)))
    }

    /// Each item with its offset.
    pub fn placed_items(&self, pointer_bits: u16) -> impl Iterator<Item = (u64, &Item)> {
        self.items.iter().scan(0, move |end, item| Some((std::mem::replace(end, *end + item.size(pointer_bits)), item)))
    }

    /// The contents, where `address` says what to store for a pointer, given its offset, symbol and addend.
    pub fn to_bytes(&self, pointer_bits: u16, mut address: impl FnMut(u64, Symbol, i64) -> u64) -> Vec<u8> {
        let mut bytes = vec![0; self.size(pointer_bits) as usize];
        for (offset, item) in self.placed_items(pointer_bits) {
            let place = &mut bytes[offset as usize..][..item.size(pointer_bits) as usize];
            match *item {
                Item::Bytes(ref given) => place.copy_from_slice(given),
                Item::Zeros(_) => {}
                Item::Address(symbol, addend) => {
                    place.copy_from_slice(&address(offset, symbol, addend).to_le_bytes()[..place.len()])
                }
            }
        }
        bytes
    }
}

/// A module's symbols. An import that nothing uses appears in no output.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    table: PrimaryMap<Symbol, SymbolData>,
    by_name: FxHashMap<Arc<str>, Symbol>,
}

impl Symbols {
    /// The symbol of this name, which is an import until something defines it.
    pub fn declare(&mut self, name: &str) -> Symbol {
        self.find(name).unwrap_or_else(|| {
            let name: Arc<str> = name.into();
            let data = SymbolData { name: name.clone(), linkage: Linkage::Import, data: None, place: Place::default() };
            let symbol = self.table.push(data);
            self.by_name.insert(name, symbol);
            symbol
        })
    }

    /// A new symbol whose name starts with `stem`.
    pub fn fresh(&mut self, stem: &str) -> Symbol {
        let mut number = self.table.len();
        while self.find(&format!("{stem}.{number}")).is_some() {
            number += 1;
        }
        self.declare(&format!("{stem}.{number}"))
    }

    pub fn find(&self, name: &str) -> Option<Symbol> {
        self.by_name.get(name).copied()
    }

    pub fn get(&self, symbol: Symbol) -> Option<&SymbolData> {
        self.table.get(symbol)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Symbol, &SymbolData)> {
        self.table.iter()
    }

    pub fn define_data(&mut self, symbol: Symbol, linkage: Linkage, data: Data) {
        self.table[symbol].linkage = linkage;
        self.table[symbol].data = Some(data);
    }
}

impl Index<Symbol> for Symbols {
    type Output = SymbolData;

    fn index(&self, symbol: Symbol) -> &SymbolData {
        &self.table[symbol]
    }
}

impl IndexMut<Symbol> for Symbols {
    fn index_mut(&mut self, symbol: Symbol) -> &mut SymbolData {
        &mut self.table[symbol]
    }
}

#[derive(Clone, Default)]
pub struct Module {
    pub phase: Phase,
    /// What the code is for, once any pass has run. The machine and physical phases always have one.
    pub target: Option<Arc<dyn Target>>,
    /// The pointer width that the code's offsets and sizes assume, if they assume one.
    pub pointer_bits: Option<u16>,
    pub symbols: Symbols,
    pub functions: Vec<Function>,
}

impl Module {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function as the definition of its symbol.
    pub fn define(&mut self, mut function: Function, linkage: Linkage) {
        // A new function has room to grow, which is quick for a few and costly for thousands of small ones.
        if self.functions.len() >= 1024 {
            function.shrink_to_fit();
        }
        self.symbols[function.symbol].linkage = linkage;
        self.functions.push(function);
    }

    pub fn function(&self, name: &str) -> Option<&Function> {
        let symbol = self.symbols.find(name)?;
        self.functions.iter().find(|function| function.symbol == symbol)
    }

    pub fn machine(&self) -> Option<&dyn Machine> {
        self.target.as_deref()?.machine()
    }

    /// The width of a pointer: the module's own, else its target's, else 64.
    pub fn pointer_width(&self) -> u16 {
        self.pointer_bits.or(self.target.as_ref().map(|target| target.traits().pointer_bits)).unwrap_or(64)
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Display::fmt(self, out)
    }
}
