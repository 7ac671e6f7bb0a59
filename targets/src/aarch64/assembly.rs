//! Assembly text.

use flagmir_mir::target::Patch;
use flagmir_mir::{Function, Module, Result};

use super::AArch64;
use super::listing::{Item, Listing};
use crate::System;
use crate::object::Text;

pub(super) fn write(target: &AArch64, module: &Module) -> Result<String> {
    let mut text = Text::new(target, module)?;
    for f in &module.functions {
        write_function(&mut text, target.system, f)
            .map_err(|error| error.at(f.place).in_function(module.symbols[f.symbol].name()))?;
    }
    Ok(text.finish())
}

/// How the system's assembler asks for a patch.
fn reference(system: System, name: &str, patch: Patch) -> String {
    let (elf, apple) = match patch {
        Patch::Page21 => ("", "@PAGE"),
        Patch::Low12 => (":lo12:", "@PAGEOFF"),
        Patch::IndirectPage21 => (":got:", "@GOTPAGE"),
        Patch::IndirectLow12 => (":got_lo12:", "@GOTPAGEOFF"),
        _ => ("", ""),
    };
    if system == System::Apple { format!("{name}{apple}") } else { format!("{elf}{name}") }
}

fn write_function(text: &mut Text, system: System, f: &Function) -> Result<()> {
    let (listing, labels) = (Listing::new(f)?.0, text.label_prefix(f.symbol));
    let mut is_used = vec![false; listing.label_count as usize];
    for item in &listing.items {
        if let Item::Reaching(_, label) | Item::Distance(label, _) = *item {
            is_used[label as usize] = true;
        }
    }
    let steps = listing.items.iter().filter_map(|item| if let Item::Frame(step) = *item { Some(step) } else { None });
    text.open_function(f, listing.align, steps);
    for item in &listing.items {
        match *item {
            Item::Instruction(instruction) => text.line(instruction.text("")),
            Item::Relocated(instruction, symbol, patch) => {
                text.line(instruction.text(&reference(system, text.name(symbol), patch)))
            }
            Item::Reaching(instruction, label) => text.line(instruction.text(&format!("{labels}{label}"))),
            Item::Label(label) if is_used[label as usize] => text.label(format_args!("{labels}{label}")),
            Item::Label(_) => {}
            Item::Align(to) => text.line(format_args!(".balign {to}")),
            Item::Frame(step) => text.frame_step(step),
            Item::Distance(to, from) => text.line(format_args!(".long {labels}{to} - {labels}{from}")),
        }
    }
    text.close_function(f);
    Ok(())
}
