//! One line of assembly: read from the text of the table or of a routine, and written as bytes or for `sdasz80`.

use flagmir_mir::Symbol;
use flagmir_mir::target::Reg;

use super::registers::*;
use super::routines::Routine;
use super::step::{Operand, Step};
use super::table::register_named;

/// In the order of their codes, so that flipping the low bit gives the opposite.
pub const CONDITIONS: [&str; 8] = ["nz", "z", "nc", "c", "po", "pe", "p", "m"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Symbol(Symbol),
    Routine(Routine),
    Label(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    Low,
    High,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    None,
    Reg(Reg),
    Number(i32),
    Address(Name, i16, Part),
    At(Reg, i16),
    Static(Name, i16),
    Condition(u8),
}

#[derive(Clone, Copy, Debug)]
pub enum Line {
    Label(u32),
    Instruction(&'static str, [Term; 2]),
}

pub fn label(number: u32) -> Term {
    Term::Address(Name::Label(number), 0, Part::Whole)
}

pub fn condition(name: &str) -> Option<u8> {
    CONDITIONS.iter().position(|&known| known == name).map(|code| code as u8)
}

/// Appends the lines of a text, with the step's operands. Labels are single digits, and `1f` or `1b` is the nearest one
/// forwards or backwards; they are numbered anew from `labels`.
pub fn expand(text: &'static str, step: Option<&Step>, labels: &mut u32, lines: &mut Vec<Line>) {
    let (mut behind, mut ahead) = ([0; 10], [None; 10]);
    let mut fresh = || std::mem::replace(labels, *labels + 1);
    let digit = |word: &str| usize::from(word.as_bytes()[0] - b'0');
    for mut statement in text.split(';').map(str::trim) {
        if let Some((name, rest)) = statement.split_once(':') {
            behind[digit(name)] = ahead[digit(name)].take().unwrap_or_else(&mut fresh);
            lines.push(Line::Label(behind[digit(name)]));
            statement = rest.trim();
        }
        let (mnemonic, operands) = statement.split_once(' ').unwrap_or((statement, ""));
        let mut terms = [Term::None; 2];
        for (term, word) in terms.iter_mut().zip(operands.split_terminator(',')) {
            *term = match word.as_bytes() {
                [b'0'..=b'9', b'f'] => label(*ahead[digit(word)].get_or_insert_with(&mut fresh)),
                [b'0'..=b'9', b'b'] => label(behind[digit(word)]),
                _ if let ("jr" | "jp" | "ret", Some(code)) = (mnemonic, condition(word)) => Term::Condition(code),
                _ => term_of(word, step),
            };
        }
        if let ("call" | "jp", Term::Static(name, offset)) = (mnemonic, terms[0]) {
            terms[0] = Term::Address(name, offset, Part::Whole);
        }
        if !mnemonic.is_empty() {
            lines.push(Line::Instruction(mnemonic, terms));
        }
    }
}

fn term_of(word: &str, step: Option<&Step>) -> Term {
    let bytes = word.as_bytes();
    match (bytes[0], step) {
        (b'(', _) if let Term::Reg(reg) = term_of(&word[1..word.len() - 1], step) => Term::At(reg, 0),
        (b'@', _) => Term::Address(Name::Routine(Routine::named(&word[1..])), 0, Part::Whole),
        (b'%', Some(step)) => step.results[usize::from(bytes[1] - b'0')].map_or(Term::None, Term::Reg),
        (mark @ (b'$' | b'#' | b'<' | b'>'), Some(step)) => match (step.args[usize::from(bytes[1] - b'0')], mark) {
            (Operand::Reg(reg), _) if bytes.len() == 3 => {
                Term::Reg(if bytes[2] == b'h' { high(reg) } else { low(reg) })
            }
            (Operand::Reg(reg), b'$') => Term::Reg(reg),
            (Operand::Constant(value), b'$') => Term::Number(value),
            (Operand::At(reg, offset), b'$') => Term::At(reg, offset),
            (Operand::Static(symbol, offset), b'$') => Term::Static(Name::Symbol(symbol), offset),
            (Operand::Static(symbol, offset), _) => {
                let part = [(b'<', Part::Low), (b'>', Part::High)].into_iter().find(|&(known, _)| known == mark);
                Term::Address(Name::Symbol(symbol), offset, part.map_or(Part::Whole, |(_, part)| part))
            }
            _ => Term::None,
        },
        _ => register_named(word).map_or_else(|| Term::Number(word.parse().expect("it is a number")), Term::Reg),
    }
}

/// A byte operand's code: 6 is memory.
fn byte_code(term: Term) -> Option<u8> {
    match term {
        Term::Reg(A) => Some(7),
        Term::Reg(reg @ (B | C | D | E | H | L)) => Some(reg.0),
        Term::Reg(reg @ (IXH | IXL | IYH | IYL)) => Some(H.0 + reg.0 % 2),
        Term::At(HL, 0) | Term::At(IX | IY, -128..=127) => Some(6),
        _ => None,
    }
}

/// A pair's code in its place in an opcode; `last` is the pair that has the fourth code.
fn pair_code(term: Term, last: Reg) -> Option<u8> {
    match term {
        Term::Reg(BC) => Some(0x00),
        Term::Reg(DE) => Some(0x10),
        Term::Reg(HL | IX | IY) => Some(0x20),
        _ => (term == Term::Reg(last)).then_some(0x30),
    }
}

/// Appends an instruction that starts at `here`. None if there is no such instruction, or a jump is out of reach.
pub fn encode(
    mnemonic: &str,
    terms: [Term; 2],
    here: u16,
    address: &dyn Fn(Name) -> u16,
    out: &mut Vec<u8>,
) -> Option<()> {
    use Term::{Address, At, Condition, Number, Static};
    let number = |term| match term {
        Number(value) => Some(value as u16),
        Address(name, offset, Part::High) => Some(address(name).wrapping_add_signed(offset) >> 8),
        Address(name, offset, _) | Static(name, offset) => Some(address(name).wrapping_add_signed(offset)),
        _ => None,
    };
    let family = |names: &[&str]| names.iter().position(|&name| name == mnemonic).map(|code| code as u8 * 8);
    let mentions =
        |pair| terms.iter().any(|&term| matches!(term, Term::Reg(reg) | At(reg, _) if cell(reg) & cell(pair) != 0));
    out.extend([(IX, 0xdd), (IY, 0xfd)].into_iter().filter(|&(pair, _)| mentions(pair)).map(|(_, prefix)| prefix));
    let displacement =
        terms.iter().find_map(|&term| if let At(IX | IY, offset) = term { Some(offset as u8) } else { None });
    let mut put = |opcode: &[u8], operand: Option<(u16, usize)>| {
        match opcode {
            [0xcb, last] => out.extend([0xcb].into_iter().chain(displacement).chain([*last])),
            _ => out.extend(opcode.iter().copied().chain(displacement.filter(|_| mnemonic != "jp"))),
        }
        out.extend(operand.into_iter().flat_map(|(value, bytes)| value.to_le_bytes().into_iter().take(bytes)));
        Some(())
    };
    let (byte, word) = (|term| Some((number(term)?, 1)), |term| Some((number(term)?, 2)));
    let distance = |term| i8::try_from(number(term)?.wrapping_sub(here).wrapping_sub(2) as i16).ok();
    let relative = |term| distance(term).map(|distance| (distance as u16, 1));
    let is_hl = |term| pair_code(term, SP) == Some(0x20);
    let [first, second] = terms;
    match (mnemonic, first, second) {
        ("ld", Term::Reg(A), At(pair @ (BC | DE), 0)) => put(&[if pair == BC { 0x0a } else { 0x1a }], None),
        ("ld", At(pair @ (BC | DE), 0), Term::Reg(A)) => put(&[if pair == BC { 0x02 } else { 0x12 }], None),
        ("ld", Term::Reg(A), Static(..)) => put(&[0x3a], word(second)),
        ("ld", Static(..), Term::Reg(A)) => put(&[0x32], word(first)),
        ("ld", _, Static(..)) if is_hl(first) => put(&[0x2a], word(second)),
        ("ld", Static(..), _) if is_hl(second) => put(&[0x22], word(first)),
        ("ld", _, Static(..)) => put(&[0xed, 0x4b | pair_code(first, SP)?], word(second)),
        ("ld", Static(..), _) => put(&[0xed, 0x43 | pair_code(second, SP)?], word(first)),
        ("ld", Term::Reg(SP), _) if is_hl(second) => put(&[0xf9], None),
        ("ld", _, Number(_) | Address(..)) => match pair_code(first, SP) {
            Some(pair) => put(&[0x01 | pair], word(second)),
            None => put(&[0x06 | byte_code(first)? << 3], byte(second)),
        },
        ("ld", ..) => put(&[0x40 | byte_code(first)? << 3 | byte_code(second)?], None),
        ("add", ..) if is_hl(first) => put(&[0x09 | pair_code(second, SP)?], None),
        ("adc", Term::Reg(HL), _) => put(&[0xed, 0x4a | pair_code(second, SP)?], None),
        ("sbc", Term::Reg(HL), _) => put(&[0xed, 0x42 | pair_code(second, SP)?], None),
        (_, Term::Reg(A), _) if let Some(code) = family(&["add", "adc", "sub", "sbc", "and", "xor", "or", "cp"]) => {
            match second {
                Number(_) => put(&[0xc6 | code], byte(second)),
                _ => put(&[0x80 | code | byte_code(second)?], None),
            }
        }
        _ if let Some(code) = family(&["inc", "dec"]) => match pair_code(first, SP) {
            Some(pair) => put(&[0x03 | code | pair], None),
            None => put(&[0x04 | (code / 8) | byte_code(first)? << 3], None),
        },
        _ if let Some(code) = family(&["rlc", "rrc", "rl", "rr", "sla", "sra", "", "srl"]) => {
            put(&[0xcb, code | byte_code(first)?], None)
        }
        (_, Number(bit @ 0..8), _) if let Some(code) = family(&["", "bit", "res", "set"]) => {
            put(&[0xcb, code << 3 | (bit as u8) << 3 | byte_code(second)?], None)
        }
        _ if let Some(code) = family(&["rlca", "rrca", "rla", "rra", "", "cpl", "scf", "ccf"]) => {
            put(&[0x07 | code], None)
        }
        ("push", ..) => put(&[0xc5 | pair_code(first, AF)?], None),
        ("pop", ..) => put(&[0xc1 | pair_code(first, AF)?], None),
        ("ex", Term::Reg(DE), _) => put(&[0xeb], None),
        ("ex", At(SP, 0), _) if is_hl(second) => put(&[0xe3], None),
        ("jp", At(HL | IX | IY, 0), _) => put(&[0xe9], None),
        ("jp", Condition(code), _) => put(&[0xc2 | code << 3], word(second)),
        ("jp", ..) => put(&[0xc3], Some(word(first)?)),
        ("jr", Condition(code @ 0..4), _) => put(&[0x20 | code << 3], Some(relative(second)?)),
        ("jr", ..) => put(&[0x18], Some(relative(first)?)),
        ("djnz", ..) => put(&[0x10], Some(relative(first)?)),
        ("call", ..) => put(&[0xcd], Some(word(first)?)),
        ("ret", Condition(code), _) => put(&[0xc0 | code << 3], None),
        ("ret", ..) => put(&[0xc9], None),
        ("exx", ..) => put(&[0xd9], None),
        ("di", ..) => put(&[0xf3], None),
        ("halt", ..) => put(&[0x76], None),
        ("neg", ..) => put(&[0xed, 0x44], None),
        ("ldi", ..) => put(&[0xed, 0xa0], None),
        ("ldir", ..) => put(&[0xed, 0xb0], None),
        ("lddr", ..) => put(&[0xed, 0xb8], None),
        ("cpir", ..) => put(&[0xed, 0xb1], None),
        _ => None,
    }
}

impl Line {
    /// None if there is no such instruction.
    pub fn size(&self) -> Option<u32> {
        let mut bytes = Vec::new();
        if let Line::Instruction(mnemonic, terms) = *self {
            encode(mnemonic, terms, 0, &|_| 0, &mut bytes)?;
        }
        Some(bytes.len() as u32)
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        let terms = if let Line::Instruction(_, terms) = *self { terms } else { [Term::None; 2] };
        terms.into_iter().filter_map(|term| match term {
            Term::Address(name, ..) | Term::Static(name, _) => Some(name),
            _ => None,
        })
    }

    /// The line for `sdasz80`.
    pub fn text(&self, spell: &dyn Fn(Name) -> String) -> String {
        let (mnemonic, terms) = match *self {
            Line::Label(number) => return spell(Name::Label(number)) + ":",
            Line::Instruction(mnemonic, terms) => (mnemonic, terms),
        };
        // `sdasz80` cannot spell the halves of an index register, which are H and L after its prefix.
        let half = |term| if let Term::Reg(reg @ (IXH | IXL | IYH | IYL)) = term { Some(reg) } else { None };
        if let Some(reg) = terms.into_iter().find_map(half) {
            let plain = terms.map(|term| half(term).map_or(term, |reg| Term::Reg(Reg(H.0 + reg.0 % 2))));
            let (prefix, name) = if reg < IYH { (0xdd, "ix") } else { (0xfd, "iy") };
            return format!(
                "\t.db\t{prefix:#x}\t; the halves of {name}\n{}",
                Line::Instruction(mnemonic, plain).text(spell)
            );
        }
        let sum = |name, offset| if offset == 0 { spell(name) } else { format!("{}{offset:+}", spell(name)) };
        let is_word = matches!(terms[0], Term::Reg(reg) if is_pair(reg));
        let operands = terms.into_iter().filter_map(|term| {
            Some(match term {
                Term::None => return None,
                Term::Reg(reg) => REGISTERS[reg.index()].name.to_owned(),
                Term::Number(bit) if matches!(mnemonic, "bit" | "set" | "res") => bit.to_string(),
                Term::Number(value) if is_word => format!("#{}", value as i16),
                Term::Number(value) => format!("#{}", value as u8),
                Term::Address(name, offset, Part::Whole) if mnemonic == "ld" => format!("#{}", sum(name, offset)),
                Term::Address(name, offset, Part::Whole) => sum(name, offset),
                Term::Address(name, offset, Part::Low) => format!("#<({})", sum(name, offset)),
                Term::Address(name, offset, Part::High) => format!("#>({})", sum(name, offset)),
                Term::At(reg @ (IX | IY), offset) if mnemonic != "jp" => {
                    format!("{offset} ({})", REGISTERS[reg.index()].name)
                }
                Term::At(reg, _) => format!("({})", REGISTERS[reg.index()].name),
                Term::Static(name, offset) => format!("({})", sum(name, offset)),
                Term::Condition(code) => CONDITIONS[usize::from(code)].to_owned(),
            })
        });
        format!("\t{mnemonic}\t{}", operands.collect::<Vec<_>>().join(", ")).trim_end().to_owned()
    }
}
