//! The parts of an instruction. One list of fields gives a row's operands, its encoding and its assembly text.

use std::fmt::{self, Display, Formatter};

use flagmir_mir::target::{Constraint, Operand, Reg};

use super::immediates::{self, truncated};
use super::registers::{GENERAL, SP, VECTOR, ZERO, encoding};
use super::table::{Form, Key, Size};

/// How a register is spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    Whole(Size),
    /// The low byte of a vector register.
    Byte,
    /// A vector register with this arrangement, such as `16b`.
    Lanes(&'static str),
    /// The same, as a list of one register.
    List(Size),
    FirstLane(Size),
}

impl View {
    pub fn is_general(self) -> bool {
        matches!(self, View::Whole(size) if !size.is_vector())
    }
}

/// A `u8` is the lowest bit that the field fills. Where a width matters, it is the instruction's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Out(View, u8),
    In(View, u8),
    /// An operand for which register 31 is the stack pointer, so that it cannot be the zero register.
    InNotZero(View, u8),
    /// An operand that is written once and encoded as both sources.
    InTwice(View),
    /// A vector operand that is also the result.
    Tied(View),
    /// The same, and then the lane that changes.
    TiedLane,
    /// A vector, and then a lane, which is encoded as its first byte's number.
    InLane(u8),
    Arithmetic,
    Logical,
    /// Any constant that fits the register.
    Constant,
    /// What `movz` leaves in its register, or `movn` if inverted.
    Moved {
        inverted: bool,
    },
    /// The bits that `movk` inserts, then their position.
    Inserted,
    Float,
    /// The count of the shift or extension that the form names.
    Modifier,
    /// A bit's position.
    Bit(u8),
    TestedBit,
    LeftShift,
    /// The count of a shift of lanes.
    RightShift,
    ByteCount,
    /// The position and the width of bits that move down to bit 0, or up from it.
    Bits {
        moves_up: bool,
    },
    /// A base, then an offset.
    Memory,
    /// A base, an index and a scale, with the extension that the form names.
    Indexed,
    Pair,
    /// A base, then an offset of 0.
    Base,
    /// The stack pointer, moved by a constant before the access or after it.
    Stack {
        before: bool,
    },
    /// Left for the linker to fill.
    Symbol,
    /// Memory at a base, and at an offset that the linker fills.
    SymbolFrom,
    /// This many bits of distance in words, which the encoder fills.
    Distance(u8),
    Text(&'static str),
}

impl Field {
    /// Adds the field's operands to a row's.
    pub fn declare(self, size: Size, results: &mut impl Extend<Operand>, args: &mut impl Extend<Operand>) {
        let register = |view: View| Operand::Reg(if view.is_general() { GENERAL } else { VECTOR }, Constraint::Any);
        let (range, bits) = (|min, max| Operand::Imm { min, max }, i64::from(size.bits()));
        match self {
            Field::Out(view, _) => results.extend([register(view)]),
            Field::In(view, _) | Field::InNotZero(view, _) | Field::InTwice(view) => args.extend([register(view)]),
            Field::Tied(_) | Field::TiedLane => {
                results.extend([Operand::Reg(VECTOR, Constraint::Tied(0))]);
                args.extend([Operand::Reg(VECTOR, Constraint::Any)]);
                args.extend((self == Field::TiedLane).then(|| range(0, 128 / bits - 1)));
            }
            Field::InLane(_) => args.extend([Operand::Reg(VECTOR, Constraint::Any), range(0, 128 / bits - 1)]),
            Field::RightShift => args.extend([range(1, bits)]),
            Field::ByteCount => args.extend([range(0, 15)]),
            Field::Arithmetic => args.extend([range(-0xff_f000, 0xff_f000)]),
            Field::Logical | Field::Constant | Field::Float if bits == 32 => {
                args.extend([range(i32::MIN.into(), u32::MAX.into())])
            }
            Field::Logical | Field::Constant | Field::Float => args.extend([range(i64::MIN, i64::MAX)]),
            Field::Modifier | Field::Bit(_) | Field::TestedBit | Field::LeftShift => args.extend([range(0, bits - 1)]),
            Field::Bits { .. } => args.extend([range(0, bits - 1), range(1, bits)]),
            Field::Memory | Field::Indexed | Field::Pair | Field::Base => args.extend([Operand::Mem(GENERAL)]),
            Field::Stack { .. } => args.extend([range(-240, 240)]),
            Field::Symbol => args.extend([Operand::Symbol]),
            Field::Moved { .. } | Field::Inserted | Field::SymbolFrom | Field::Distance(_) | Field::Text(_) => {}
        }
    }

    /// How many of an [`Instruction`]'s operands are this field's.
    pub fn operands(self) -> usize {
        match self {
            Field::Symbol | Field::Distance(_) | Field::Text(_) => 0,
            Field::Inserted | Field::Bits { .. } | Field::Memory | Field::Pair | Field::Base => 2,
            Field::TiedLane | Field::InLane(_) => 2,
            Field::Indexed => 3,
            _ => 1,
        }
    }

    /// None if the operands do not fit.
    fn encode(self, Key { size, form, .. }: Key, operands: &[i64]) -> Option<u32> {
        let [a, b, c] = std::array::from_fn(|at| operands.get(at).copied().unwrap_or(0));
        let (reg, bits) = (|operand: i64| encoding(Reg(operand as u8)), i64::from(size.bits()));
        let rotation = |by: i64, top: i64| (by.rem_euclid(bits) << 16 | top << 10) as u32;
        let nine_bits = |offset: i64| (offset as u32 & 0x1ff) << 12;
        let seven_bits = |offset: i64| {
            immediates::fits_pair(offset, size).then(|| ((offset / i64::from(size.bytes())) as u32 & 0x7f) << 15)
        };
        Some(match self {
            Field::Out(_, at) | Field::In(_, at) | Field::InNotZero(_, at) => reg(a) << at,
            Field::SymbolFrom => reg(a) << 5,
            Field::InTwice(_) => reg(a) << 5 | reg(a) << 16,
            Field::Tied(_) => reg(a),
            Field::TiedLane => reg(a) | (b as u32 * size.bytes()) << 17,
            Field::InLane(at) => reg(a) << 5 | (b as u32 * size.bytes()) << at,
            Field::RightShift => ((bits - a) as u32) << 16,
            Field::ByteCount => (a as u32) << 11,
            Field::Base => (b == 0).then(|| reg(a) << 5)?,
            Field::Arithmetic => immediates::arithmetic(a.unsigned_abs())? << 10,
            Field::Logical => immediates::logical(a, size)? << 10,
            Field::Moved { inverted } => immediates::halfword(truncated(if inverted { !a } else { a }, size))? << 5,
            Field::Inserted => ((b / 16) << 21 | a << 5) as u32,
            Field::Float => immediates::float(a, size)? << 13,
            Field::Modifier if matches!(form, Form::Uxtw | Form::Sxtw) && a > 4 => return None,
            Field::Modifier => (a as u32) << 10,
            Field::Bit(at) => (a as u32) << at,
            Field::TestedBit => (a >> 5 << 31 | (a & 31) << 19) as u32,
            Field::LeftShift => rotation(-a, bits - 1 - a),
            Field::Bits { .. } if a + b > bits => return None,
            Field::Bits { moves_up: true } => rotation(-a, b - 1),
            Field::Bits { moves_up: false } => rotation(a, a + b - 1),
            Field::Memory => match immediates::scaled_offset(b, size) {
                Some(units) => 1 << 24 | units << 10 | reg(a) << 5,
                None => immediates::fits_offset(b, size).then(|| nine_bits(b) | reg(a) << 5)?,
            },
            Field::Indexed if c != 1 && c != i64::from(size.bytes()) => return None,
            Field::Indexed => reg(b) << 16 | u32::from(c > 1) << 12 | reg(a) << 5,
            Field::Pair => seven_bits(b)? | reg(a) << 5,
            Field::Stack { .. } if a % 16 != 0 => return None,
            Field::Stack { .. } => reg(SP.0.into()) << 5 | if form == Form::Rr { seven_bits(a)? } else { nine_bits(a) },
            Field::Constant | Field::Symbol | Field::Distance(_) | Field::Text(_) => 0,
        })
    }

    fn print(self, Key { size, form, .. }: Key, operands: &[i64], out: &mut Formatter) -> fmt::Result {
        let [a, b, c] = std::array::from_fn(|at| operands.get(at).copied().unwrap_or(0));
        let pointer = |operand| spelled(operand, View::Whole(Size::X));
        match self {
            Field::Out(view, _) | Field::In(view, _) | Field::InNotZero(view, _) | Field::InTwice(view) => {
                spelled(a, view).fmt(out)
            }
            Field::Tied(view) => spelled(a, view).fmt(out),
            Field::TiedLane | Field::InLane(_) => write!(out, "v{}.{}[{b}]", encoding(Reg(a as u8)), lane_letter(size)),
            Field::Arithmetic if a >= 0x1000 => write!(out, "#{}, lsl #12", a >> 12),
            Field::Logical => write!(out, "#{:#x}", truncated(a, size)),
            Field::Moved { .. } if a.unsigned_abs() > 0xffff => write!(out, "#{:#x}", truncated(a, size)),
            Field::Inserted => write!(out, "#{a:#x}, lsl #{b}"),
            Field::Float => write!(out, "#{:?}", immediates::float_value(a, size)),
            Field::Modifier => write!(out, "{} #{a}", &form.suffix()[1..]),
            Field::Bits { .. } => write!(out, "#{a}, #{b}"),
            Field::Memory | Field::Pair | Field::Base if b == 0 => write!(out, "[{}]", pointer(a)),
            Field::Memory | Field::Pair => write!(out, "[{}, #{b}]", pointer(a)),
            Field::Indexed => {
                let index = spelled(b, View::Whole(if form == Form::Mx { Size::X } else { Size::W }));
                write!(out, "[{}, {index}", pointer(a))?;
                match form {
                    Form::Mu => out.write_str(", uxtw")?,
                    Form::Ms => out.write_str(", sxtw")?,
                    _ => out.write_str(if c > 1 { ", lsl" } else { "" })?,
                }
                if c > 1 { write!(out, " #{}]", c.ilog2()) } else { out.write_str("]") }
            }
            Field::Stack { before: true } => write!(out, "[sp, #{a}]!"),
            Field::Stack { before: false } => write!(out, "[sp], #{a}"),
            Field::Text(text) => out.write_str(text),
            _ => write!(out, "#{a}"),
        }
    }
}

fn lane_letter(arrangement: Size) -> &'static str {
    arrangement.suffix().trim_start_matches(|character: char| !character.is_alphabetic())
}

fn spelled(operand: i64, view: View) -> impl Display {
    let reg = Reg(operand as u8);
    fmt::from_fn(move |out| match (view, reg) {
        (View::Lanes(lanes), _) => write!(out, "v{}.{lanes}", encoding(reg)),
        (View::List(size), _) => write!(out, "{{ v{}{} }}", encoding(reg), size.suffix()),
        (View::FirstLane(size), _) => write!(out, "v{}.{}[0]", encoding(reg), lane_letter(size)),
        (View::Byte, _) => write!(out, "b{}", encoding(reg)),
        (_, SP) => out.write_str("sp"),
        (View::Whole(size), _) => {
            let letter = ["", "w", "w", "w", "x", "s", "d", "q"][size as usize];
            if reg == ZERO { write!(out, "{letter}zr") } else { write!(out, "{letter}{}", encoding(reg)) }
        }
    })
}

/// One real instruction. Its operands are register numbers and constants, in the order of its fields.
#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub key: Key,
    pub operands: [i64; 4],
}

impl Instruction {
    pub fn new(key: Key, given: &[i64]) -> Self {
        let mut operands = [0; 4];
        operands[..given.len()].copy_from_slice(given);
        Self { key, operands }
    }

    fn fields(&self) -> impl Iterator<Item = (Field, &[i64])> {
        let mut rest = &self.operands[..];
        self.key.detail().fields.iter().map(move |&field| (field, rest.split_off(..field.operands()).unwrap_or(&[])))
    }

    /// The encoding, with no distance or address filled in. None if an operand does not fit.
    pub fn encode(&self) -> Option<u32> {
        let add = |word: u32, (field, operands): (Field, _)| Some(word | field.encode(self.key, operands)?);
        self.fields().try_fold(self.key.detail().bits, add)
    }

    /// The instruction in assembly text, with `target` for its symbol or its label.
    pub fn text(&self, target: &str) -> impl Display {
        fmt::from_fn(move |out| {
            let mnemonic = self.key.detail().mnemonic;
            out.write_str(mnemonic)?;
            let mut separator = &"        "[mnemonic.len().min(7)..];
            for (field, operands) in self.fields() {
                out.write_str(std::mem::replace(&mut separator, ", "))?;
                match field {
                    Field::Symbol | Field::Distance(_) => out.write_str(target)?,
                    Field::SymbolFrom => write!(out, "[{}, {target}]", spelled(operands[0], View::Whole(Size::X)))?,
                    _ => field.print(self.key, operands, out)?,
                }
            }
            Ok(())
        })
    }
}
