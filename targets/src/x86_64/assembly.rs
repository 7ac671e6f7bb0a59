//! Assembly text, in AT&T syntax.

use flagmir_mir::target::Patch;
use flagmir_mir::{Function, Module, Result, Symbol};
use iced_x86::{Formatter, GasFormatter, Instruction};

use super::X86;
use super::encode::measure;
use super::listing::{Item, Jump, Listing, Reference};
use super::table::Size;
use crate::System;
use crate::object::Text;
use crate::relax::{Padding, Piece};

struct Writer<'a> {
    text: Text<'a>,
    system: System,
    formatter: GasFormatter,
}

pub(super) fn write(x86: &X86, module: &Module) -> Result<String> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    options.set_first_operand_char_index(8);
    options.set_uppercase_hex(false);
    options.set_signed_immediate_operands(true);
    let mut writer = Writer { text: Text::new(x86, module)?, system: x86.system, formatter };
    for f in &module.functions {
        writer.function(f).map_err(|error| error.at(f.place).in_function(module.symbols[f.symbol].name()))?;
    }
    Ok(writer.text.finish())
}

impl Writer<'_> {
    fn function(&mut self, f: &Function) -> Result<()> {
        let (listing, labels) = (Listing::new(f)?, self.text.label_prefix(f.symbol));
        let sized = measure(&listing, Padding::Most)?;
        let mut is_used = vec![false; listing.label_count as usize];
        for item in &listing.items {
            if let Item::Jump(_, label)
            | Item::Distance(label, _)
            | Item::Instruction(_, Some(Reference::Label(label))) = *item
            {
                is_used[label as usize] = true;
            }
        }
        let steps =
            listing.items.iter().filter_map(|item| if let Item::Frame(step) = *item { Some(step) } else { None });
        self.text.open_function(f, listing.align, steps);
        for (position, (item, piece)) in listing.items.iter().zip(&sized.pieces).enumerate() {
            let text = &mut self.text;
            match *item {
                Item::Instruction(instruction, reference) => self.instruction(instruction, reference, &labels),
                Item::Jump(Jump::Always, to) => text.line(format_args!("jmp     {labels}{to}")),
                Item::Jump(Jump::If(cc), to) => text.line(format_args!("j{:7}{labels}{to}", cc.name())),
                Item::Jump(Jump::IfCounterZero(size), to) => {
                    let name = if size == Size::Q { "jrcxz" } else { "jecxz" };
                    if !matches!(piece, Piece::Branch { is_long: true, .. }) {
                        text.line(format_args!("{name}   {labels}{to}"));
                        continue;
                    }
                    text.line(format_args!("{name}   {labels}{position}zero"));
                    text.line(format_args!("jmp     {labels}{position}more"));
                    text.label(format_args!("{labels}{position}zero"));
                    text.line(format_args!("jmp     {labels}{to}"));
                    text.label(format_args!("{labels}{position}more"));
                }
                Item::Label(label) if is_used[label as usize] => text.label(format_args!("{labels}{label}")),
                Item::Label(_) => {}
                Item::Align(to) => text.line(format_args!(".balign {to}")),
                Item::Quad(bits) => text.line(format_args!(".quad {bits:#x}")),
                Item::Distance(to, from) => text.line(format_args!(".long {labels}{to} - {labels}{from}")),
                // What holds after the last instruction is of no use.
                Item::Frame(_) if position + 1 == listing.items.len() => {}
                Item::Frame(step) => text.frame_step(step),
            }
        }
        self.text.close_function(f);
        Ok(())
    }

    fn instruction(&mut self, mut instruction: Instruction, reference: Option<Reference>, labels: &str) {
        let offset = instruction.memory_displacement64() as i64;
        let place = reference.map(|reference| match reference {
            Reference::Label(label) => format!("{labels}{label}"),
            Reference::Symbol(symbol, patch) => self.symbol(symbol, patch),
        });
        if place.is_some() {
            instruction.set_memory_displacement64(0);
        }
        let mut line = String::new();
        self.formatter.format(&instruction, &mut line);
        match (place, line.split_once("(%rip)")) {
            (None, _) => self.text.line(&line),
            (Some(place), Some((before, after))) if offset == 0 => {
                self.text.line(format_args!("{before}{place}(%rip){after}"))
            }
            (Some(place), Some((before, after))) => {
                self.text.line(format_args!("{before}{place}{offset:+}(%rip){after}"))
            }
            (Some(place), None) => {
                self.text.line(format_args!("{:7} {place}", line.split(' ').next().unwrap_or_default()))
            }
        }
    }

    fn symbol(&mut self, symbol: Symbol, patch: Patch) -> String {
        let suffix = match self.system {
            System::Windows if patch.is_indirect() => return self.text.pointer_to(symbol),
            _ if patch.is_indirect() => "@GOTPCREL",
            System::Elf if patch.is_call() => "@PLT",
            _ => "",
        };
        format!("{}{suffix}", self.text.name(symbol))
    }
}
