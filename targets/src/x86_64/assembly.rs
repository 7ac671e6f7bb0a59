//! Assembly text, in AT&T syntax.

use std::fmt::Write;

use flagmir_mir::target::Patch;
use flagmir_mir::{Function, Linkage, Module, Result};
use iced_x86::{Formatter, GasFormatter};

use super::X86;
use super::encode::measure;
use super::listing::{Item, Jump, Listing, Reference};
use super::table::Size;
use crate::relax::{Padding, Piece};

pub(super) fn write(_x86: &X86, module: &Module) -> Result<String> {
    let mut out = String::from("\t.text\n");
    for (number, f) in module.functions.iter().enumerate() {
        let name = module.symbols[f.symbol].name();
        if module.symbols[f.symbol].linkage != Linkage::Private {
            out += &format!("\t.globl {name}\n");
        }
        write_function(&mut out, module, f, &format!(".L{number}_"))?;
    }
    Ok(out)
}

fn write_function(out: &mut String, module: &Module, f: &Function, labels: &str) -> Result<()> {
    let listing = Listing::new(f)?;
    let sized = measure(&listing, Padding::Most)?;
    let mut is_used = vec![false; listing.label_count as usize];
    for item in &listing.items {
        if let Item::Jump(_, label) | Item::Distance(label, _) | Item::Instruction(_, Some(Reference::Label(label))) =
            *item
        {
            is_used[label as usize] = true;
        }
    }
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(8);
    options.set_uppercase_hex(false);
    options.set_signed_immediate_operands(true);
    *out += &format!("\t.balign {}\n{}:\n", listing.align, module.symbols[f.symbol].name());
    for (item, piece) in listing.items.iter().zip(&sized.pieces) {
        let _ = match *item {
            Item::Instruction(mut instruction, reference) => {
                let offset = instruction.memory_displacement64() as i64;
                let place = reference.map(|reference| match reference {
                    Reference::Label(label) => format!("{labels}{label}"),
                    Reference::Symbol(symbol, patch) => {
                        let suffix = match patch {
                            Patch::Call32 => "@PLT".to_owned(),
                            Patch::Indirect32 => "@GOTPCREL".to_owned(),
                            _ if offset == 0 => String::new(),
                            _ => format!("{offset:+}"),
                        };
                        format!("{}{suffix}", module.symbols[symbol].name())
                    }
                });
                let mut text = String::new();
                if place.is_some() {
                    instruction.set_memory_displacement64(0);
                }
                formatter.format(&instruction, &mut text);
                match place {
                    Some(place) if text.contains("(%rip)") => {
                        writeln!(out, "\t{}", text.replace("(%rip)", &format!("{place}(%rip)")))
                    }
                    Some(place) => writeln!(out, "\tcall    {place}"),
                    None => writeln!(out, "\t{text}"),
                }
            }
            Item::Jump(Jump::Always, to) => writeln!(out, "\tjmp     {labels}{to}"),
            Item::Jump(Jump::If(cc), to) => writeln!(out, "\tj{:7}{labels}{to}", cc.name()),
            Item::Jump(Jump::IfCounterZero(size), to) => {
                let name = if size == Size::Q { "jrcxz" } else { "jecxz" };
                match piece {
                    Piece::Branch { is_long: true, .. } => {
                        writeln!(out, "\t{name}   2f\n\tjmp     3f\n2:\tjmp     {labels}{to}\n3:")
                    }
                    _ => writeln!(out, "\t{name}   {labels}{to}"),
                }
            }
            Item::Label(label) if is_used[label as usize] => writeln!(out, "{labels}{label}:"),
            Item::Align(to) => writeln!(out, "\t.balign {to}"),
            Item::Quad(bits) => writeln!(out, "\t.quad {bits:#x}"),
            Item::Distance(to, from) => writeln!(out, "\t.long {labels}{to} - {labels}{from}"),
            Item::Label(_) | Item::Frame(_) => Ok(()),
        };
    }
    Ok(())
}
