//! All of an assembly file but its instructions: sections, names, linkage, unwind directives and data.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use cranelift_entity::SecondaryMap;
use flagmir_mir::target::FrameStep;
use flagmir_mir::{Data, Def, Function, Item, Linkage, Module, Result, Symbol, ensure};

use super::dwarf::{Tracker, directive};
use super::{Architecture, Home, POINTER_BITS, is_in_prologue};
use crate::System;

pub(crate) struct Text<'a> {
    architecture: &'a dyn Architecture,
    system: System,
    module: &'a Module,
    out: String,
    /// Sets this file's private names apart from another's, since `global_asm!` may join several.
    tag: String,
    names: SecondaryMap<Symbol, String>,
    /// The symbols that need a pointer of their own, on Windows.
    pointed_to: BTreeSet<Symbol>,
    tracker: Tracker<'a>,
    /// How many steps the current function's prologue still has.
    prologue_left: usize,
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.' | '$')
}

impl<'a> Text<'a> {
    pub fn new(architecture: &'a dyn Architecture, module: &'a Module) -> Result<Self> {
        let exports =
            module.symbols.iter().filter(|(_, entry)| !matches!(entry.linkage, Linkage::Import | Linkage::Private));
        // FNV-1a, which is the same on every host.
        let hash = exports
            .flat_map(|(_, entry)| entry.name().bytes())
            .fold(0x811c_9dc5u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        let mut text = Self {
            architecture,
            system: architecture.system(),
            module,
            out: "\t.text\n".to_owned(),
            tag: format!("{:06x}", hash >> 8),
            names: SecondaryMap::new(),
            pointed_to: BTreeSet::new(),
            tracker: Tracker::new(architecture),
            prologue_left: 0,
        };
        let mut needed: BTreeSet<Symbol> = BTreeSet::new();
        for f in &module.functions {
            for &arg in f.all_insts().flat_map(|inst| &f[inst].args) {
                needed.extend(if let Def::Symbol(symbol) = f.def(arg) { Some(symbol) } else { None });
            }
        }
        for (symbol, entry) in module.symbols.iter().filter(|(_, entry)| entry.linkage != Linkage::Import) {
            let items = entry.data.iter().flat_map(|data| &data.items);
            needed.extend(
                items.filter_map(|item| if let Item::Address(to, _) = *item { Some(to) } else { None }).chain([symbol]),
            );
        }
        for symbol in needed {
            text.names[symbol] = text.spell(symbol)?;
        }
        Ok(text)
    }

    /// A plain word that is this symbol's alone, also among other files.
    fn unique_word(&self, symbol: Symbol) -> String {
        let entry = &self.module.symbols[symbol];
        let name = entry.name();
        match name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') && name.chars().all(is_plain)
        {
            true if entry.linkage != Linkage::Private => name.to_owned(),
            true => format!("{name}.{}", self.tag),
            false => format!("_{}.{}_{}", name.replace(|other| !is_plain(other), "_"), self.tag, symbol.as_u32()),
        }
    }

    fn spell(&self, symbol: Symbol) -> Result<String> {
        let (entry, prefix) = (&self.module.symbols[symbol], if self.system == System::Apple { "_" } else { "" });
        let word = self.unique_word(symbol);
        if entry.linkage == Linkage::Private || word == entry.name() {
            return Ok(format!("{prefix}{word}"));
        }
        // Even in quotes, assemblers disagree on these, or read a version, a section or a register.
        let is_unspellable = |character: char| {
            character.is_control() || "\"\\,;".contains(character) || character == '@' && self.system != System::Windows
        };
        ensure!(
            !entry.name().contains(is_unspellable) && !entry.name().starts_with(['.', '%']),
            at entry.place,
            "assembly text cannot spell the name {:?}, though an object can hold it",
            entry.name()
        );
        Ok(format!("\"{prefix}{}\"", entry.name()))
    }

    /// The symbol as an operand.
    pub fn name(&self, symbol: Symbol) -> &str {
        &self.names[symbol]
    }

    /// What the labels inside a function start with.
    pub fn label_prefix(&self, symbol: Symbol) -> String {
        format!("{}{}_", if self.system == System::Apple { "L" } else { ".L" }, self.unique_word(symbol))
    }

    /// The label of a pointer to the symbol, for COFF, whose linkers make none.
    pub fn pointer_to(&mut self, symbol: Symbol) -> String {
        self.pointed_to.insert(symbol);
        format!("{}{}_pointer", self.label_prefix(symbol), self.tag)
    }

    /// An instruction or a directive.
    pub fn line(&mut self, line: impl Display) {
        let _ = writeln!(self.out, "\t{line}");
    }

    pub fn label(&mut self, label: impl Display) {
        let _ = writeln!(self.out, "{label}:");
    }

    /// Gives a symbol its linkage, and returns its name.
    fn declare(&mut self, symbol: Symbol, is_function: bool) -> String {
        let (name, linkage) = (self.names[symbol].clone(), self.module.symbols[symbol].linkage);
        let directives: &[&str] = match (linkage, self.system) {
            (Linkage::Private | Linkage::Import, _) => &[],
            (Linkage::Hidden, System::Elf) => &[".globl", ".hidden"],
            (Linkage::Hidden, System::Apple) => &[".globl", ".private_extern"],
            (Linkage::Weak, System::Apple) => &[".globl", ".weak_definition"],
            (Linkage::Weak, _) => &[".weak"],
            _ => &[".globl"],
        };
        directives.iter().for_each(|directive| self.line(format_args!("{directive} {name}")));
        match self.system {
            System::Elf => {
                self.line(format_args!(".type {name}, @{}", if is_function { "function" } else { "object" }))
            }
            System::Windows if is_function => {
                let class = if linkage == Linkage::Private { 3 } else { 2 };
                self.line(format_args!(".def {name}; .scl {class}; .type 32; .endef"))
            }
            _ => {}
        }
        name
    }

    /// Starts a function whose code will make these steps.
    pub fn open_function(&mut self, f: &Function, align: u32, steps: impl Iterator<Item = FrameStep>) {
        self.out.push('\n');
        let name = self.declare(f.symbol, true);
        self.line(format_args!(".balign {align}"));
        self.label(&name);
        self.tracker = Tracker::new(self.architecture);
        self.prologue_left = steps.take_while(|&step| is_in_prologue(step)).count();
        if self.system != System::Windows {
            return self.line(".cfi_startproc");
        }
        self.line(format_args!(".seh_proc {name}"));
        if self.prologue_left == 0 {
            self.line(".seh_endprologue");
        }
    }

    /// Describes the instruction just written.
    pub fn frame_step(&mut self, step: FrameStep) {
        if self.system != System::Windows {
            self.tracker.follow(step, |rule| self.out += &format!("\t{}\n", directive(&rule)));
        } else if self.prologue_left > 0 {
            self.prologue_left -= 1;
            let end = (self.prologue_left == 0).then(|| ".seh_endprologue".to_owned());
            self.architecture.windows_unwind_directive(step).into_iter().chain(end).for_each(|line| self.line(line));
        }
    }

    pub fn close_function(&mut self, f: &Function) {
        self.line(if self.system == System::Windows { ".seh_endproc" } else { ".cfi_endproc" });
        if self.system == System::Elf {
            self.line(format!(".size {0}, . - {0}", self.names[f.symbol]));
        }
    }

    /// Adds the data, and ends in the text section, where the next `global_asm!` expects to start.
    pub fn finish(mut self) -> String {
        for (symbol, entry) in self.module.symbols.iter() {
            entry.data.iter().for_each(|data| self.write_data(symbol, data));
        }
        for symbol in self.pointed_to.clone() {
            let label = self.pointer_to(symbol);
            self.enter_section(Home::Relocated, 8);
            self.label(label);
            self.line(format!(".quad {}", self.names[symbol]));
        }
        self.out.push('\n');
        match self.system {
            System::Elf => self.line(".section .note.GNU-stack, \"\", @progbits"),
            System::Apple => self.line(".subsections_via_symbols"),
            System::Windows => {}
        }
        self.line(".text");
        self.out
    }

    fn enter_section(&mut self, home: Home, align: u32) {
        self.out.push('\n');
        self.line(match (home, self.system) {
            (Home::Variable, _) => ".data",
            (Home::Zeroed, System::Apple) => return,
            (Home::Zeroed, _) => ".bss",
            (Home::Constant, System::Elf) => ".section .rodata",
            (Home::Relocated, System::Elf) => ".section .data.rel.ro, \"aw\"",
            (Home::Constant, System::Apple) => ".section __TEXT,__const",
            (Home::Relocated, System::Apple) => ".section __DATA,__const",
            (_, System::Windows) => ".section .rdata, \"dr\"",
        });
        self.line(format_args!(".balign {align}"));
    }

    fn write_data(&mut self, symbol: Symbol, data: &Data) {
        let (home, size) = (Home::of(data, self.module.symbols[symbol].linkage, self.system), data.size(POINTER_BITS));
        // Apple's linker splits sections at symbols, so each needs a byte.
        let room = size.max((self.system == System::Apple).into());
        self.enter_section(home, data.align);
        let name = self.declare(symbol, false);
        if (home, self.system) == (Home::Zeroed, System::Apple) {
            return self.line(format_args!(".zerofill __DATA,__bss,{name},{room},{}", data.align.ilog2()));
        }
        if self.system == System::Elf {
            self.line(format_args!(".size {name}, {size}"));
        }
        self.label(name);
        let blank = [Item::Zeros(room)];
        for item in if home == Home::Zeroed || size == 0 { &blank[..] } else { &data.items } {
            match *item {
                Item::Zeros(0) => {}
                Item::Zeros(count) => self.line(format_args!(".zero {count}")),
                Item::Address(to, 0) => self.line(format!(".quad {}", self.names[to])),
                Item::Address(to, addend) => self.line(format!(".quad {}{addend:+}", self.names[to])),
                Item::Bytes(ref bytes) => bytes.chunks(32).for_each(|row| self.write_bytes(row)),
            }
        }
    }

    /// Braces are escaped because `global_asm!` reads them.
    fn write_bytes(&mut self, bytes: &[u8]) {
        self.out += "\t.ascii \"";
        for &byte in bytes {
            match byte {
                b' '..=b'~' if !b"\"\\{}".contains(&byte) => self.out.push(byte.into()),
                _ => drop(write!(self.out, "\\{byte:03o}")),
            }
        }
        self.out += "\"\n";
    }
}
