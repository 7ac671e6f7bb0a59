//! Position-independent object files.

use cranelift_entity::SecondaryMap;
use flagmir_mir::target::Code;
use flagmir_mir::{Data, Error, Item, Linkage, Module, Result, Symbol, bail, parallel};
use gimli::write::RelocationTarget;
use object::write::{MachOBuildVersion, Object, Relocation, SectionId, StandardSection, SymbolId, SymbolSection};
use object::{
    BinaryFormat, Endianness, RelocationEncoding, RelocationFlags, RelocationKind, SectionKind, SymbolFlags,
    SymbolKind, SymbolScope,
};

use super::{Architecture, Home, POINTER_BITS, dwarf};
use crate::System;

struct Writer<'a> {
    architecture: &'a dyn Architecture,
    module: &'a Module,
    object: Object<'static>,
    text: SectionId,
    symbols: SecondaryMap<Symbol, Option<SymbolId>>,
}

/// A function, and its offset in the text section.
struct Placed {
    symbol: SymbolId,
    offset: u64,
    code: Code,
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    Error::new(format!("the object cannot be written: {error}"))
}

fn plain(kind: RelocationKind, size: u8) -> RelocationFlags {
    RelocationFlags::Generic { kind, encoding: RelocationEncoding::Generic, size }
}

/// Writes a module that has been through the whole pipeline.
pub(crate) fn write(architecture: &dyn Architecture, module: &Module) -> Result<Vec<u8>> {
    let Some(machine) = module.machine() else { bail!("a module must be compiled before it is written") };
    let system = architecture.system();
    let format = [BinaryFormat::Elf, BinaryFormat::MachO, BinaryFormat::Coff][system as usize];
    let mut object = Object::new(format, architecture.id(), Endianness::Little);
    object.set_subsections_via_symbols();
    let text = object.section_id(StandardSection::Text);
    let mut writer = Writer { architecture, module, object, text, symbols: SecondaryMap::new() };

    let codes = parallel::map_functions(&module.functions, |f| {
        machine.encode(f).map_err(|error| error.at(f.place).in_function(module.symbols[f.symbol].name()))
    })?;
    let placed = module.functions.iter().zip(codes).map(|(f, code)| writer.add_function(f.symbol, code));
    let functions = placed.collect::<Result<Vec<_>>>()?;
    for (symbol, entry) in module.symbols.iter() {
        entry.data.iter().try_for_each(|data| writer.add_data(symbol, data))?;
    }
    match system {
        System::Windows => writer.add_windows_unwind_tables(&functions)?,
        _ => writer.add_call_frames(&functions)?,
    }
    let mut object = writer.object;
    match system {
        // Without this section, linkers make the stack executable.
        System::Elf => drop(object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other)),
        System::Apple if !module.target.as_ref().is_some_and(|target| target.name().contains("ios")) => {
            object.set_macho_build_version(oldest_macos(architecture.id()))
        }
        _ => {}
    }
    object.write().map_err(unwritable)
}

/// Apple's linker warns of an object that names no platform, or a later version than the program does.
fn oldest_macos(architecture: object::Architecture) -> MachOBuildVersion {
    let (major, minor) = if architecture == object::Architecture::X86_64 { (10, 12) } else { (11, 0) };
    let mut version = MachOBuildVersion::default();
    version.platform = object::macho::PLATFORM_MACOS;
    version.minos = object::macho::Version::new(major, minor, 0);
    version
}

impl Writer<'_> {
    /// Adds symbols as they are defined or used, so that unused imports stay out.
    fn symbol(&mut self, symbol: Symbol) -> SymbolId {
        let entry = &self.module.symbols[symbol];
        *self.symbols[symbol].get_or_insert_with(|| {
            self.object.add_symbol(object::write::Symbol {
                name: entry.name().into(),
                value: 0,
                size: 0,
                kind: if entry.data.is_some() || entry.linkage == Linkage::Import {
                    SymbolKind::Data
                } else {
                    SymbolKind::Text
                },
                scope: match entry.linkage {
                    Linkage::Private => SymbolScope::Compilation,
                    Linkage::Hidden => SymbolScope::Linkage,
                    _ => SymbolScope::Dynamic,
                },
                weak: entry.linkage == Linkage::Weak,
                section: SymbolSection::Undefined,
                flags: SymbolFlags::None,
            })
        })
    }

    fn relocate(&mut self, section: SectionId, offset: u64, to: (SymbolId, i64), flags: RelocationFlags) -> Result<()> {
        self.object
            .add_relocation(section, Relocation { offset, symbol: to.0, addend: to.1, flags })
            .map_err(unwritable)
    }

    fn add_function(&mut self, symbol: Symbol, code: Code) -> Result<Placed> {
        let (symbol, align) = (self.symbol(symbol), u64::from(code.align.max(1)));
        let end = self.object.section(self.text).data().len() as u64;
        let gap = vec![self.architecture.filler(); (end.next_multiple_of(align) - end) as usize];
        self.object.append_section_data(self.text, &gap, 1);
        let offset = self.object.add_symbol_data(symbol, self.text, &code.bytes, align);
        for relocation in &code.relocations {
            let (to, flags) = (self.symbol(relocation.symbol), self.architecture.relocation(relocation.patch)?);
            self.relocate(self.text, offset + u64::from(relocation.offset), (to, relocation.addend), flags)?;
        }
        Ok(Placed { symbol, offset, code })
    }

    fn add_data(&mut self, symbol: Symbol, data: &Data) -> Result<()> {
        let home = Home::of(data, self.module.symbols[symbol].linkage, self.architecture.system());
        let section = self.object.section_id(match home {
            Home::Constant => StandardSection::ReadOnlyData,
            Home::Relocated => StandardSection::ReadOnlyDataWithRel,
            Home::Variable => StandardSection::Data,
            Home::Zeroed => StandardSection::UninitializedData,
        });
        let (symbol, align) = (self.symbol(symbol), data.align.into());
        if home == Home::Zeroed {
            self.object.add_symbol_bss(symbol, section, data.size(POINTER_BITS), align);
            return Ok(());
        }
        let start = self.object.add_symbol_data(symbol, section, &data.to_bytes(POINTER_BITS, |_, _, _| 0), align);
        for (offset, item) in data.placed_items(POINTER_BITS) {
            if let Item::Address(to, addend) = *item {
                let to = self.symbol(to);
                self.relocate(section, start + offset, (to, addend), plain(RelocationKind::Absolute, 64))?;
            }
        }
        Ok(())
    }

    fn add_call_frames(&mut self, functions: &[Placed]) -> Result<()> {
        if functions.is_empty() {
            return Ok(());
        }
        let described = functions.iter().map(|f| (f.code.bytes.len() as u32, &f.code.frame_steps[..]));
        let frames = dwarf::section(self.architecture, described).map_err(unwritable)?;
        let section = self.object.section_id(StandardSection::EhFrame);
        self.object.set_section_data(section, frames.bytes.into_vec(), 8);
        for relocation in frames.relocations {
            let RelocationTarget::Symbol(position) = relocation.target else { continue };
            let (f, offset, size) = (&functions[position], relocation.offset as u64, relocation.size * 8);
            if self.architecture.system() == System::Apple {
                // Mach-O has a distance in data only as a difference of two symbols.
                let flags = plain(RelocationKind::Absolute, size);
                let difference = Relocation { offset, symbol: f.symbol, addend: -(offset as i64), flags };
                let start = Some(self.object.section_symbol(section));
                self.object.add_relocation_with_subtractor(section, difference, start).map_err(unwritable)?;
            } else {
                // The function's own symbol might come to mean another definition.
                let text = self.object.section_symbol(self.text);
                self.relocate(section, offset, (text, f.offset as i64), plain(RelocationKind::Relative, size))?;
            }
        }
        Ok(())
    }

    /// `.pdata` lists the start, the end and the record of each function, and `.xdata` holds the records.
    fn add_windows_unwind_tables(&mut self, functions: &[Placed]) -> Result<()> {
        let mut sections = None;
        for f in functions {
            let Some(record) = self.architecture.windows_unwind_record(&f.code)? else { continue };
            let [records, list] = *sections.get_or_insert_with(|| {
                [b".xdata", b".pdata"]
                    .map(|name| self.object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData))
            });
            let record = self.object.append_section_data(records, &record, 4);
            for (section, offset) in
                [(self.text, f.offset), (self.text, f.offset + f.code.bytes.len() as u64), (records, record)]
            {
                let (field, start) =
                    (self.object.append_section_data(list, &[0; 4], 4), self.object.section_symbol(section));
                self.relocate(list, field, (start, offset as i64), plain(RelocationKind::ImageOffset, 32))?;
            }
        }
        Ok(())
    }
}
