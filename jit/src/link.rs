//! Places a module in one mapping: code, stubs, pointers and constants, then writable data on pages of its own.

use std::collections::BTreeMap;

use dynasmrt::cache_control;
use dynasmrt::mmap::MutableBuffer;
use flagmir_mir::target::{Code, Machine};
use flagmir_mir::{Error, Function, Item, Linkage, Module, Result, Symbol, bail, ensure};
use rustc_hash::FxHashMap;

use crate::{Export, Imports, Jit};

const STUB_BYTES: usize = 16;

#[derive(Default)]
struct Layout {
    size: usize,
    definitions: FxHashMap<Symbol, usize>,
    /// Jumps to imports, which may be too far away to call.
    stubs: FxHashMap<Symbol, usize>,
    pointers: FxHashMap<Symbol, usize>,
    /// Where writable data starts, if there is any.
    writable: Option<usize>,
}

fn reserve(end: &mut usize, size: usize, align: usize) -> usize {
    let start = end.next_multiple_of(align);
    *end = start + size;
    start
}

impl Layout {
    fn new(module: &Module, codes: &[Code]) -> Self {
        let mut layout = Self::default();
        let size = &mut layout.size;
        for (f, code) in module.functions.iter().zip(codes) {
            // A function that starts a cache line runs at the same speed wherever the mapping is.
            layout.definitions.insert(f.symbol, reserve(size, code.bytes.len(), code.align.max(64) as usize));
        }
        for relocation in codes.iter().flat_map(|code| &code.relocations) {
            if relocation.patch.is_indirect() {
                layout.pointers.entry(relocation.symbol).or_insert_with(|| reserve(size, 8, 8));
            } else if relocation.patch.is_call() && module.symbols[relocation.symbol].linkage == Linkage::Import {
                layout.stubs.entry(relocation.symbol).or_insert_with(|| reserve(size, STUB_BYTES, STUB_BYTES));
            }
        }
        for writable in [false, true] {
            let all =
                module.symbols.iter().filter_map(|(symbol, definition)| Some((symbol, definition.data.as_ref()?)));
            for (symbol, data) in all.filter(|(_, data)| data.writable == writable) {
                if writable {
                    layout.writable.get_or_insert_with(|| reserve(size, 1, region::page::size()));
                }
                layout.definitions.insert(symbol, reserve(size, data.size(64).max(1) as usize, data.align as usize));
            }
        }
        layout
    }
}

/// A module that is encoded and laid out, and has no address yet.
struct Linker<'a> {
    module: &'a Module,
    machine: &'a dyn Machine,
    codes: Vec<Code>,
    layout: Layout,
}

impl<'a> Linker<'a> {
    fn new(module: &'a Module) -> Result<Self> {
        let Some(machine) = module.machine() else { bail!("the module is not machine code") };
        let encode =
            |f: &Function| machine.encode(f).map_err(|error| error.in_function(module.symbols[f.symbol].name()));
        let codes = module.functions.iter().map(encode).collect::<Result<Vec<_>>>()?;
        Ok(Self { module, machine, layout: Layout::new(module, &codes), codes })
    }

    /// Fills zeroed memory that is to be at `base`.
    fn write(&self, memory: &mut [u8], base: u64, imports: &Imports) -> Result<()> {
        let Self { module, layout, .. } = self;
        let address = |symbol: Symbol| {
            let (name, place) = (module.symbols[symbol].name(), module.symbols[symbol].place);
            let found =
                layout.definitions.get(&symbol).map(|&offset| base + offset as u64).or_else(|| imports.find(name));
            found.ok_or_else(|| Error::new(format!("the host has no symbol `{name}`")).at(place))
        };
        let mut write = |offset: usize, bytes: &[u8]| memory[offset..][..bytes.len()].copy_from_slice(bytes);

        for (&symbol, &offset) in &layout.stubs {
            write(offset, &self.machine.far_jump(address(symbol)?));
        }
        for (&symbol, &offset) in &layout.pointers {
            write(offset, &address(symbol)?.to_le_bytes());
        }
        for (symbol, data) in
            module.symbols.iter().filter_map(|(symbol, definition)| Some((symbol, definition.data.as_ref()?)))
        {
            for (offset, item) in data.placed_items(64) {
                let offset = layout.definitions[&symbol] + offset as usize;
                match *item {
                    Item::Bytes(ref bytes) => write(offset, bytes),
                    Item::Address(to, addend) => write(offset, &address(to)?.wrapping_add_signed(addend).to_le_bytes()),
                    Item::Zeros(_) => {}
                }
            }
        }
        for (f, code) in module.functions.iter().zip(&self.codes) {
            let start = layout.definitions[&f.symbol];
            let bytes = &mut memory[start..][..code.bytes.len()];
            bytes.copy_from_slice(&code.bytes);
            for relocation in &code.relocations {
                let (patch, symbol, field) = (relocation.patch, relocation.symbol, relocation.offset as usize);
                let go_between = if patch.is_indirect() {
                    layout.pointers.get(&symbol)
                } else {
                    layout.stubs.get(&symbol).filter(|_| patch.is_call())
                };
                let destination = go_between.map_or_else(|| address(symbol), |&offset| Ok(base + offset as u64))?;
                patch
                    .apply(
                        &mut bytes[field..],
                        base + (start + field) as u64,
                        destination.wrapping_add_signed(relocation.addend),
                    )
                    .ok_or_else(|| {
                        Error::new(format!("`{}` is out of the code's reach", module.symbols[symbol].name()))
                    })?;
            }
        }
        Ok(())
    }

    /// Each symbol that is not private, with its offset.
    fn exports(&self) -> impl Iterator<Item = (Symbol, usize)> {
        let all = self.layout.definitions.iter().map(|(&symbol, &offset)| (symbol, offset));
        all.filter(|&(symbol, _)| self.module.symbols[symbol].linkage != Linkage::Private)
    }
}

impl Jit {
    /// What [`Jit::load`] would put in memory at `base`, and the address of each export: for code that is to run in
    /// another process, such as an emulator's. `base` is a multiple of 4,096, and `imports` should define every import,
    /// since any other gets its address in this process.
    pub fn image(module: &Module, imports: &Imports, base: u64) -> Result<(Vec<u8>, BTreeMap<String, u64>)> {
        let linker = Linker::new(module)?;
        let fits = base.checked_add(linker.layout.size as u64).is_some();
        ensure!(base.is_multiple_of(4096) && fits, "an image cannot start at {base:#x}");
        let mut bytes = vec![0; linker.layout.size];
        linker.write(&mut bytes, base, imports)?;
        let named =
            |(symbol, offset): (Symbol, usize)| (module.symbols[symbol].name().to_owned(), base + offset as u64);
        Ok((bytes, linker.exports().map(named).collect()))
    }
}

pub(crate) fn link(module: &Module, imports: &Imports) -> Result<Jit> {
    module.target.iter().try_for_each(|target| target.check_host())?;
    let linker = Linker::new(module)?;
    let layout = &linker.layout;
    let refused =
        |error: &dyn std::fmt::Display| Error::new(format!("the system refuses memory for the code: {error}"));
    let mut memory = MutableBuffer::new(layout.size.max(1)).map_err(|error| refused(&error))?;
    memory.set_len(layout.size.max(1));
    let base = memory.as_ptr().expose_provenance() as u64;
    linker.write(&mut memory, base, imports)?;

    cache_control::synchronize_icache(&memory);
    let memory = memory.make_exec().map_err(|error| refused(&error))?;
    if let Some(start) = layout.writable {
        // SAFETY: these whole pages are ours and hold only data, and nothing refers to them yet.
        unsafe {
            region::protect(memory.as_ptr().wrapping_add(start), layout.size - start, region::Protection::READ_WRITE)
        }
        .map_err(|error| refused(&error))?;
    }
    cache_control::prepare_for_execution(&memory[..layout.writable.unwrap_or(layout.size)]);

    let signatures: FxHashMap<_, _> = module.functions.iter().map(|f| (f.symbol, &f.signature)).collect();
    let export = |(symbol, offset): (Symbol, usize)| {
        let signature = signatures.get(&symbol).copied().cloned();
        (module.symbols[symbol].name().to_owned(), Export { offset, signature })
    };
    Ok(Jit { exports: linker.exports().map(export).collect(), memory })
}
