//! Numbers types, imports and functions, and lays out memory.
//!
//! Memory holds, from the bottom: unused bytes, the stack, data, and then what the host may use. The stack grows
//! downwards, so that running out of it traps, and overwrites no data.

use cranelift_entity::{EntitySet, SecondaryMap};
use flagmir_mir::{Def, Function, Item, Linkage, Module, Op, Place, Result, Signature, Symbol, Type, bail, ensure};
use rustc_hash::FxHashMap;
use wasm_encoder::FuncType;

use super::frame::{Extent, Frame, STACK_ALIGN};
use super::opcodes::Opcode;
use super::{MAX_PARAMS, MAX_RESULTS, Wasm, library};

/// No object lies below this address. An access's own offset does not wrap round as MIR's does, but if it is no greater
/// than this, then the pointer that it is added to cannot have wrapped either.
pub(super) const FIRST_ADDRESS: u64 = 1 << 16;

/// The stack's size, besides room for the largest frame.
const STACK_BYTES: u64 = 1 << 20;

/// The index of the global that holds the stack pointer, if there is a stack.
pub(super) const STACK_POINTER: u32 = 0;

/// What a call of a symbol becomes.
pub(super) enum Callee {
    Function(u32),
    Instruction(Opcode),
    /// The symbol is no function of that type.
    Undefined,
}

pub(super) struct Link<'a> {
    wasm: &'a Wasm,
    module: &'a Module,
    pub types: Vec<FuncType>,
    type_numbers: FxHashMap<FuncType, u32>,
    /// A function that is called with several types is imported with each.
    pub imports: Vec<(Symbol, u32)>,
    import_numbers: FxHashMap<(Symbol, u32), u32>,
    /// Each defined function's position in the module, and its type.
    definitions: SecondaryMap<Symbol, Option<(u32, u32)>>,
    /// The functions whose addresses are taken. The first has the address 1.
    pub table: Vec<u32>,
    pub addresses: SecondaryMap<Symbol, u64>,
    pub stack_top: Option<u64>,
    pub heap_base: u64,
}

impl<'a> Link<'a> {
    pub fn new(wasm: &'a Wasm, module: &'a Module, frames: &[Frame]) -> Result<Self> {
        let (types, type_numbers, imports, import_numbers, definitions, table, addresses) = Default::default();
        let (stack_top, heap_base) = (None, 0);
        let mut link = Self {
            wasm,
            module,
            types,
            type_numbers,
            imports,
            import_numbers,
            definitions,
            table,
            addresses,
            stack_top,
            heap_base,
        };
        // Each symbol that is used other than as a callee, with a place where it is.
        let mut pointed_to = Vec::new();
        for (f, position) in module.functions.iter().zip(0..) {
            let in_function =
                |error: flagmir_mir::Error| error.at(f.place).in_function(module.symbols[f.symbol].name());
            link.definitions[f.symbol] = Some((position, link.add_type(&f.signature).map_err(in_function)?));
            link.scan(f, &mut pointed_to).map_err(in_function)?;
        }
        for (_, symbol) in module.symbols.iter() {
            for item in symbol.data.iter().flat_map(|data| &data.items) {
                pointed_to.extend(if let Item::Address(to, _) = *item { Some((to, symbol.place)) } else { None });
            }
        }
        link.fill_table(&pointed_to)?;
        link.lay_out(frames)?;
        Ok(link)
    }

    fn function_type(&self, signature: &Signature) -> FuncType {
        let fixed = signature.fixed_params.map_or(usize::MAX, |fixed| fixed as usize);
        let params = signature.param_types().take(fixed).chain(signature.fixed_params.map(|_| Type::Ptr));
        FuncType::new(params.map(|ty| self.wasm.holder(ty)), signature.result_types().map(|ty| self.wasm.holder(ty)))
    }

    fn add_type(&mut self, signature: &Signature) -> Result<u32> {
        if let Some(convention) = &signature.convention {
            bail!("WebAssembly has no calling convention `{convention}`");
        }
        let ty = self.function_type(signature);
        let fits = ty.params().len() <= MAX_PARAMS && ty.results().len() <= MAX_RESULTS;
        ensure!(fits, "a WebAssembly function has at most {MAX_PARAMS} parameters and {MAX_RESULTS} results");
        Ok(*self.type_numbers.entry(ty).or_insert_with_key(|ty| {
            self.types.push(ty.clone());
            self.types.len() as u32 - 1
        }))
    }

    fn add_import(&mut self, symbol: Symbol, ty: u32) -> u32 {
        *self.import_numbers.entry((symbol, ty)).or_insert_with(|| {
            self.imports.push((symbol, ty));
            self.imports.len() as u32 - 1
        })
    }

    fn scan(&mut self, f: &Function, pointed_to: &mut Vec<(Symbol, Place)>) -> Result<()> {
        let symbol_of = |&value: &_| if let Def::Symbol(symbol) = f.def(value) { Some(symbol) } else { None };
        for &block in &f.layout {
            for data in f[block].insts.iter().map(|&inst| &f[inst]) {
                let mut args = &data.args[..];
                if let Op::Call(signature) = data.op {
                    let ty = self.add_type(&f[signature]).map_err(|error| error.at(data.place))?;
                    if let Some(callee) = symbol_of(&args[0]) {
                        args = &args[1..];
                        if self.module.symbols[callee].linkage == Linkage::Import
                            && self.instruction(callee, ty).is_none()
                        {
                            self.add_import(callee, ty);
                        }
                    }
                }
                pointed_to.extend(args.iter().filter_map(symbol_of).map(|symbol| (symbol, data.place)));
            }
            let (passed, place) = (f[block].edges.iter().flat_map(|edge| &edge.args), f[f.terminator(block)].place);
            pointed_to.extend(passed.filter_map(symbol_of).map(|symbol| (symbol, place)));
        }
        Ok(())
    }

    fn fill_table(&mut self, pointed_to: &[(Symbol, Place)]) -> Result<()> {
        let imported: FxHashMap<Symbol, u32> = self.imports.iter().map(|&(symbol, _)| symbol).zip(0..).collect();
        let mut seen = EntitySet::new();
        for &(symbol, place) in pointed_to {
            if self.module.symbols[symbol].data.is_some() || !seen.insert(symbol) {
                continue;
            }
            let Some(number) = self.definition(symbol).map(|(number, _)| number).or(imported.get(&symbol).copied())
            else {
                let name = self.module.symbols[symbol].name();
                bail!(
                    at place,
                    "`@{name}` has no address: a WebAssembly module imports no data, and only the functions that it calls by name"
                )
            };
            self.table.push(number);
            self.addresses[symbol] = self.table.len() as u64;
        }
        Ok(())
    }

    fn lay_out(&mut self, frames: &[Frame]) -> Result<()> {
        let mut memory = Extent { bytes: FIRST_ADDRESS, align: 1 };
        if let Some(largest) = frames.iter().filter(|frame| frame.exists()).map(|frame| frame.extent.bytes).max() {
            memory.place(STACK_BYTES + largest, STACK_ALIGN);
            self.stack_top = Some(memory.bytes);
        }
        for (symbol, definition) in self.module.symbols.iter() {
            if let Some(data) = &definition.data {
                self.addresses[symbol] = memory.place(data.size(self.wasm.traits.pointer_bits).max(1), data.align);
            }
        }
        self.heap_base = memory.place(0u32, STACK_ALIGN);
        ensure!(self.wasm.is_memory64() || self.heap_base < 1 << 32, "the data does not fit in 32-bit addresses");
        Ok(())
    }

    fn instruction(&self, import: Symbol, ty: u32) -> Option<Opcode> {
        library::instruction(self.module.symbols[import].name(), &self.types[ty as usize], self.wasm.holder(Type::Ptr))
    }

    /// The number and the type of a function of this module.
    pub fn definition(&self, symbol: Symbol) -> Option<(u32, u32)> {
        self.definitions[symbol].map(|(position, ty)| (self.imports.len() as u32 + position, ty))
    }

    /// The type of a signature that the module has.
    pub fn type_number(&self, signature: &Signature) -> u32 {
        self.type_numbers[&self.function_type(signature)]
    }

    pub fn callee(&self, symbol: Symbol, ty: u32) -> Callee {
        if self.module.symbols[symbol].linkage == Linkage::Import {
            let import = || Callee::Function(self.import_numbers[&(symbol, ty)]);
            return self.instruction(symbol, ty).map_or_else(import, Callee::Instruction);
        }
        let fitting = self.definition(symbol).filter(|&(_, defined)| defined == ty);
        fitting.map_or(Callee::Undefined, |(number, _)| Callee::Function(number))
    }
}
