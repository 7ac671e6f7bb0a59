//! Assembles the binary module.

use flagmir_mir::{Item, Linkage, Module, Result, Type, ensure};
use wasm_encoder::{
    CodeSection, ConstExpr, DataSection, ElementSection, Elements, EntityType, ExportKind, ExportSection,
    FunctionSection, GlobalSection, GlobalType, ImportSection, MemorySection, MemoryType, NameMap, NameSection,
    RefType, TableSection, TableType, TypeSection,
};

use super::frame::Frame;
use super::link::Link;
use super::{MAX_DATA_SEGMENTS, Wasm, body, library, opcodes};

const PAGE_BYTES: u64 = 1 << 16;

/// A shorter run of zeros costs less than a new data segment does at instantiation.
const LEAST_SKIPPED_ZEROS: u64 = 256;

const MEMORY: &str = "memory";
const STACK_POINTER: &str = "__stack_pointer";
const HEAP_BASE: &str = "__heap_base";
const TABLE: &str = "__indirect_function_table";

pub(super) fn write(wasm: &Wasm, module: &Module) -> Result<Vec<u8>> {
    let frames: Vec<Frame> = module.functions.iter().map(|f| Frame::new(f, wasm.traits.pointer_bits)).collect();
    let link = Link::new(wasm, module, &frames)?;
    let (mut types, mut imports, mut names) = (TypeSection::new(), ImportSection::new(), NameMap::new());
    link.types.iter().for_each(|ty| types.ty().func_type(ty));
    for (&(symbol, ty), number) in link.imports.iter().zip(0..) {
        let name = module.symbols[symbol].name();
        imports.import(library::home(name), name, EntityType::Function(ty));
        names.append(number, name);
    }
    let (mut functions, mut code, mut has_table) = (FunctionSection::new(), CodeSection::new(), !link.table.is_empty());
    for (f, frame) in module.functions.iter().zip(&frames) {
        let name = module.symbols[f.symbol].name();
        names.append(imports.len() + functions.len(), name);
        functions.function(link.type_number(&f.signature));
        let written = body::write(wasm, &link, f, frame).map_err(|error| error.at(f.place).in_function(name))?;
        code.function(&written.code);
        has_table |= written.calls_indirectly;
    }
    let (mut tables, mut elements, mut memories) = (TableSection::new(), ElementSection::new(), MemorySection::new());
    if has_table {
        let minimum = link.table.len() as u64 + 1;
        tables.table(TableType {
            element_type: RefType::FUNCREF,
            table64: false,
            minimum,
            maximum: None,
            shared: false,
        });
        elements.active(None, &ConstExpr::i32_const(1), Elements::Functions(link.table.as_slice().into()));
    }
    // The host starts with some room above the data.
    let (minimum, memory64) = (link.heap_base / PAGE_BYTES + 1, wasm.is_memory64());
    memories.memory(MemoryType { minimum, maximum: None, memory64, shared: false, page_size_log2: None });
    let (globals, exports) = exports(wasm, module, &link, has_table)?;
    let (data, mut name_section) = (data(wasm, module, &link)?, NameSection::new());
    name_section.functions(&names);

    let mut file = wasm_encoder::Module::new();
    file.section(&types).section(&imports).section(&functions).section(&tables).section(&memories).section(&globals);
    file.section(&exports).section(&elements).section(&code).section(&data).section(&name_section);
    Ok(file.finish())
}

fn address(wasm: &Wasm, address: u64) -> ConstExpr {
    ConstExpr::extended([opcodes::constant(wasm.holder(Type::Ptr), address.into())])
}

/// The host stands where a linker would, so it sees hidden symbols too. Data is exported as its address.
fn exports(wasm: &Wasm, module: &Module, link: &Link, has_table: bool) -> Result<(GlobalSection, ExportSection)> {
    let (mut globals, mut exports) = (GlobalSection::new(), ExportSection::new());
    let mut export_address = |exports: &mut ExportSection, name: &str, value: u64| {
        let ty = GlobalType { val_type: wasm.holder(Type::Ptr), mutable: name == STACK_POINTER, shared: false };
        exports.export(name, ExportKind::Global, globals.len());
        globals.global(ty, &address(wasm, value));
    };
    exports.export(MEMORY, ExportKind::Memory, 0);
    if has_table {
        exports.export(TABLE, ExportKind::Table, 0);
    }
    link.stack_top.into_iter().for_each(|top| export_address(&mut exports, STACK_POINTER, top));
    export_address(&mut exports, HEAP_BASE, link.heap_base);
    for (symbol, data) in module.symbols.iter() {
        if matches!(data.linkage, Linkage::Import | Linkage::Private) {
            continue;
        }
        let (name, is_free) = (data.name(), ![MEMORY, STACK_POINTER, HEAP_BASE, TABLE].contains(&data.name()));
        ensure!(is_free, at data.place, "`@{name}` cannot be exported, since WebAssembly hosts give that name a meaning");
        match link.definition(symbol) {
            Some((number, _)) => _ = exports.export(name, ExportKind::Func, number),
            None => export_address(&mut exports, name, link.addresses[symbol]),
        }
    }
    Ok((globals, exports))
}

fn data(wasm: &Wasm, module: &Module, link: &Link) -> Result<DataSection> {
    let pointer_bits = wasm.traits.pointer_bits;
    let mut segments: Vec<(u64, Vec<u8>)> = Vec::new();
    for (symbol, definition) in module.symbols.iter() {
        for (offset, item) in definition.data.iter().flat_map(|data| data.placed_items(pointer_bits)) {
            let pointer;
            let at = link.addresses[symbol] + offset;
            let bytes = match *item {
                Item::Zeros(_) => continue,
                Item::Bytes(ref bytes) => &bytes[..],
                Item::Address(to, addend) => {
                    pointer = link.addresses[to].wrapping_add_signed(addend).to_le_bytes();
                    &pointer[..item.size(pointer_bits) as usize]
                }
            };
            match segments.last_mut() {
                Some((start, contents)) if at - *start < contents.len() as u64 + LEAST_SKIPPED_ZEROS => {
                    contents.resize((at - *start) as usize, 0);
                    contents.extend_from_slice(bytes);
                }
                _ => segments.push((at, bytes.to_vec())),
            }
        }
    }
    ensure!(segments.len() <= MAX_DATA_SEGMENTS, "a WebAssembly module has at most {MAX_DATA_SEGMENTS} runs of data");
    let mut section = DataSection::new();
    segments.into_iter().for_each(|(start, contents)| _ = section.active(0, &address(wasm, start), contents));
    Ok(section)
}
