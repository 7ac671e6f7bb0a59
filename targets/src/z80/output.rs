//! Whole modules: assembly for `sdasz80`, and memory images with their maps.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use cranelift_entity::SecondaryMap;
use flagmir_mir::target::Format;
use flagmir_mir::{Data, Error, Item, Linkage, Module, Result, Symbol, bail, ensure};

use super::line::{Line, Name};
use super::listing::Listing;
use super::routines::Routine;

const MEMORY: u64 = 1 << 16;
/// Where CP/M loads a program.
const COM_ORIGIN: u32 = 0x100;

/// A module's functions, then the routines that they use.
struct Code(Vec<(Name, Listing)>);

impl Code {
    fn new(module: &Module) -> Result<Self> {
        let mut parts = Vec::new();
        for f in &module.functions {
            let listing = Listing::of_function(f).map_err(|error| error.in_function(module.symbols[f.symbol].name()));
            parts.push((Name::Symbol(f.symbol), listing?));
        }
        let (is_small, mut at) = (module.functions.iter().all(|f| f.is_small), 0);
        let mut routines = Vec::new();
        while let Some((_, listing)) = parts.get(at) {
            let known = routines.len();
            for name in listing.lines.iter().flat_map(Line::names) {
                if let Name::Routine(routine) = name
                    && !routines.contains(&routine)
                {
                    routines.push(routine);
                }
            }
            parts.extend(routines[known..].iter().map(|&new| (Name::Routine(new), Listing::of_routine(new, is_small))));
            at += 1;
        }
        Ok(Self(parts))
    }

    /// The imports that code or data refers to.
    fn imports(&self, module: &Module) -> BTreeSet<Symbol> {
        let names = self.0.iter().flat_map(|(_, listing)| &listing.lines).flat_map(Line::names);
        let in_code = names.filter_map(|name| if let Name::Symbol(symbol) = name { Some(symbol) } else { None });
        let items = data(module).flat_map(|(_, data)| &data.items);
        let in_data = items.filter_map(|item| if let Item::Address(symbol, _) = item { Some(*symbol) } else { None });
        let is_import = |&symbol: &Symbol| module.symbols[symbol].linkage == Linkage::Import;
        in_code.chain(in_data).filter(is_import).collect()
    }
}

fn data(module: &Module) -> impl Iterator<Item = (Symbol, &Data)> {
    module.symbols.iter().filter_map(|(symbol, entry)| Some((symbol, entry.data.as_ref()?)))
}

fn check_fit(end: u64) -> Result<()> {
    ensure!(end <= MEMORY, "code and data do not fit in 64 KiB: they would end at {end:#x}");
    Ok(())
}

/// A module as it lies in memory: code, then constants, then variables.
pub struct Image {
    pub origin: u16,
    pub bytes: Vec<u8>,
    /// How many of the bytes are code, the runtime routines included.
    pub code_size: usize,
    /// Each function, routine and datum with its address, in rising order.
    pub symbols: Vec<(String, u16)>,
}

impl Image {
    /// Places a module that has been through the whole pipeline. `imports` gives the addresses of what it does not define.
    pub fn link(module: &Module, origin: u32, imports: &dyn Fn(&str) -> Option<u16>) -> Result<Self> {
        let code = Code::new(module)?;
        let (mut end, mut symbols) = (u64::from(origin), Vec::new());
        let (mut addresses, mut routines) = (SecondaryMap::<Symbol, u16>::new(), BTreeMap::new());
        for (name, listing) in &code.0 {
            match *name {
                Name::Symbol(symbol) => addresses[symbol] = end as u16,
                Name::Routine(routine) => drop(routines.insert(routine, end as u16)),
                Name::Label(_) => unreachable!("a label names no listing"),
            }
            symbols.push((plain_name(module, *name), end as u16));
            end += u64::from(listing.size);
        }
        let mut placed: Vec<(Symbol, &Data)> = data(module).collect();
        placed.sort_by_key(|(_, data)| data.writable);
        for &(symbol, data) in &placed {
            end = end.next_multiple_of(data.align.into());
            addresses[symbol] = end as u16;
            symbols.push((plain_name(module, Name::Symbol(symbol)), end as u16));
            end += data.size(16);
        }
        check_fit(end.max(u64::from(origin) + 1))?;
        for symbol in code.imports(module) {
            let name = module.symbols[symbol].name();
            let missing = || Error::new(format!("`{name}` is not defined, and a memory image cannot import it"));
            addresses[symbol] = imports(name).ok_or_else(missing)?;
        }
        let address = |name| match name {
            Name::Symbol(symbol) => addresses[symbol],
            Name::Routine(routine) => routines[&routine],
            Name::Label(_) => unreachable!("a listing places its own labels"),
        };
        let (origin, mut bytes) = (origin as u16, Vec::new());
        code.0.iter().for_each(|(name, listing)| listing.encode(address(*name), &address, &mut bytes));
        let code_size = bytes.len();
        for (symbol, data) in placed.into_iter().filter(|(_, data)| data.size(16) > 0) {
            bytes.resize(usize::from(addresses[symbol] - origin), 0);
            bytes.extend(data.to_bytes(16, |_, to, addend| u64::from(addresses[to]).wrapping_add_signed(addend)));
        }
        Ok(Self { origin, bytes, code_size, symbols })
    }

    pub fn address(&self, name: &str) -> Option<u16> {
        self.symbols.iter().find(|(known, _)| known == name).map(|&(_, address)| address)
    }

    fn intel_hex(&self) -> String {
        let mut text = String::new();
        for (address, chunk) in (u32::from(self.origin)..).step_by(32).zip(self.bytes.chunks(32)) {
            let mut record = [&[chunk.len() as u8, (address >> 8) as u8, address as u8, 0], chunk].concat();
            record.push(record.iter().fold(0u8, |sum, &byte| sum.wrapping_sub(byte)));
            text += &(record.iter().fold(":".to_owned(), |line, byte| line + &format!("{byte:02X}")) + "\n");
        }
        text + ":00000001FF\n"
    }
}

fn routine_name(routine: Routine) -> String {
    format!("flagmir${}", routine.name())
}

fn plain_name(module: &Module, name: Name) -> String {
    match name {
        Name::Symbol(symbol) => module.symbols[symbol].name().to_owned(),
        Name::Routine(routine) => routine_name(routine),
        Name::Label(number) => format!("{number}$"),
    }
}

pub fn write(module: &Module, format: Format) -> Result<Vec<u8>> {
    let link = |origin| Image::link(module, origin, &|_| None);
    Ok(match format {
        Format::Assembly => assembly(module)?.into_bytes(),
        Format::Binary { origin } => link(origin)?.bytes,
        Format::IntelHex { origin } => link(origin)?.intel_hex().into_bytes(),
        Format::SymbolMap { origin } => {
            let lines =
                link(origin)?.symbols.into_iter().map(|(name, at)| format!("{at:04X} {}\n", name.escape_debug()));
            lines.collect::<String>().into_bytes()
        }
        Format::Com => com(module)?,
        Format::Object => bail!("z80 has no object format: write assembly, and give that to `sdasz80`"),
    })
}

/// A CP/M program: it puts the stack below the BDOS, calls `main`, and then warm boots.
fn com(module: &Module) -> Result<Vec<u8>> {
    let main = module.function("main").filter(|f| module.symbols[f.symbol].linkage != Linkage::Private);
    ensure!(
        main.is_some_and(|f| f.signature.params.is_empty()),
        "a CP/M program needs a public `main` without parameters"
    );
    const START_SIZE: u32 = 8;
    let image = Image::link(module, COM_ORIGIN + START_SIZE, &|_| None)?;
    let [low, high] = image.address("main").expect("it is defined").to_le_bytes();
    // ld sp,(6); call main; rst 0
    let start: [u8; START_SIZE as usize] = [0xed, 0x7b, 6, 0, 0xcd, low, high, 0xc7];
    Ok([&start[..], &image.bytes].concat())
}

/// The longest name that `sdasz80` keeps whole.
const LONGEST_NAME: usize = 250;

/// A symbol's label: its name after an underscore, as SDCC has it.
fn symbol_label(module: &Module, symbol: Symbol) -> Result<String> {
    let entry = &module.symbols[symbol];
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.$".contains(c);
    match entry.name().chars().all(is_plain) && entry.name().len() <= LONGEST_NAME {
        true => Ok(format!("_{}", entry.name())),
        false if entry.linkage == Linkage::Private => Ok(format!("private${}", symbol.as_u32())),
        false => bail!(at entry.place, "`sdasz80` cannot spell the name `{}`", entry.name().escape_debug()),
    }
}

fn assembly(module: &Module) -> Result<String> {
    let code = Code::new(module)?;
    let code_size: u64 = code.0.iter().map(|(_, listing)| u64::from(listing.size)).sum();
    check_fit(data(module).fold(code_size, |end, (_, data)| end + data.size(16)))?;
    let (imports, mut labels) = (code.imports(module), SecondaryMap::<Symbol, String>::new());
    let mut text = String::from("\t.optsdcc -mz80\n");
    for (symbol, entry) in module.symbols.iter() {
        if entry.linkage != Linkage::Import || imports.contains(&symbol) {
            labels[symbol] = symbol_label(module, symbol)?;
            ensure!(entry.linkage != Linkage::Weak, at entry.place, "`sdldz80` has no weak symbols, such as `{}`", entry.name());
            if entry.linkage != Linkage::Private {
                text += &format!("\t.globl\t{}\n", labels[symbol]);
            }
        }
    }
    let spell = |name| if let Name::Symbol(symbol) = name { labels[symbol].clone() } else { plain_name(module, name) };
    text += "\n\t.area\t_CODE\n";
    for (name, listing) in &code.0 {
        text += &format!("\n{}:\n", spell(*name));
        listing.lines.iter().for_each(|line| text += &(line.text(&spell) + "\n"));
    }
    // SDCC's start-up code clears `_DATA`, and copies `_INITIALIZER` to `_INITIALIZED`.
    let mut areas = ["_CODE", "_DATA", "_INITIALIZED", "_INITIALIZER"].map(|area| (area, String::new()));
    for (symbol, data) in data(module) {
        let entry = &module.symbols[symbol];
        ensure!(data.align == 1, at entry.place, "`sdldz80` cannot align `{}`; a memory image can", entry.name());
        let is_zero = |item: &Item| {
            matches!(item, Item::Zeros(_)) || matches!(item, Item::Bytes(bytes) if bytes.iter().all(|&byte| byte == 0))
        };
        let (head, room) = (format!("{}:\n", labels[symbol]), format!("\t.ds\t{}\n", data.size(16)));
        match data.writable {
            false => areas[0].1 += &(head + &contents(data, &labels)),
            true if data.items.iter().all(is_zero) => areas[1].1 += &(head + &room),
            true => {
                areas[2].1 += &(head + &room);
                areas[3].1 += &contents(data, &labels);
            }
        }
    }
    // The linker is always told where `_DATA` goes, and objects if there is none.
    for (area, body) in areas.iter().filter(|(area, body)| !body.is_empty() || *area == "_DATA") {
        text += &format!("\n\t.area\t{area}\n{body}");
    }
    Ok(text)
}

fn contents(data: &Data, labels: &SecondaryMap<Symbol, String>) -> String {
    let mut text = String::new();
    for item in &data.items {
        let bytes = match item {
            Item::Bytes(bytes) => bytes,
            Item::Zeros(count) => &vec![0; *count as usize],
            Item::Address(to, addend) => {
                writeln!(text, "\t.dw\t{}{:+}", labels[*to], *addend as i16).expect("a string takes any text");
                continue;
            }
        };
        for chunk in bytes.chunks(16) {
            text += &format!("\t.db\t{}\n", chunk.iter().map(u8::to_string).collect::<Vec<_>>().join(", "));
        }
    }
    text
}
