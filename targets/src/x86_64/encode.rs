//! Turns a listing into bytes.

use flagmir_mir::target::{Code, Relocation};
use flagmir_mir::{Error, Result};
use iced_x86::{Encoder, Instruction};

use super::listing::{Item, Jump, Listing, Reference};
use super::table::Size;
use crate::relax::{Padding, Piece, relax};

const JMP_SHORT: u8 = 0xeb;
const JMP_LONG: u8 = 0xe9;

/// The sizes of a jump's short and long forms.
fn jump_sizes(jump: Jump) -> (u32, u32) {
    match jump {
        Jump::Always => (2, 5),
        Jump::If(_) => (2, 6),
        Jump::IfCounterZero(Size::Q) => (2, 9),
        Jump::IfCounterZero(_) => (3, 10),
    }
}

/// A listing with its instructions encoded and its jumps sized.
pub(super) struct Sized {
    bytes: Vec<u8>,
    /// One for each item.
    pub pieces: Vec<Piece>,
    /// For each instruction with a reference, where its 32-bit field starts.
    fields: Vec<u32>,
    addresses: Vec<u32>,
}

pub(super) fn measure(listing: &Listing, padding: Padding) -> Result<Sized> {
    let mut encoder = Encoder::try_with_capacity(64, 5 * listing.items.len()).expect("64 is a valid mode");
    let (mut pieces, mut fields) = (Vec::with_capacity(listing.items.len()), Vec::new());
    let mut encode = |instruction: &Instruction, has_reference: bool| {
        let size = encoder
            .encode(instruction, 0)
            .map_err(|error| Error::new(format!("an instruction cannot be encoded: {error}")))?;
        if has_reference {
            let offsets = encoder.get_constant_offsets();
            fields.push(if offsets.has_displacement() { offsets.displacement_offset() } else { size - 4 } as u32);
        }
        Ok(Piece::Bytes(size as u32))
    };
    for item in &listing.items {
        pieces.push(match *item {
            Item::Instruction(ref instruction, reference) => encode(instruction, reference.is_some())?,
            Item::Jump(jump, to) => {
                let (short, long) = jump_sizes(jump);
                Piece::Branch {
                    to,
                    short,
                    long,
                    reach: i64::from(short) - 128..=i64::from(short) + 127,
                    is_long: false,
                }
            }
            Item::Label(label) => Piece::Label(label),
            Item::Align(to) => Piece::Align(to),
            Item::Frame(_) => Piece::Bytes(0),
            Item::Quad(_) => Piece::Bytes(8),
            Item::Distance(..) => Piece::Bytes(4),
        });
    }
    let addresses = relax(&mut pieces, listing.label_count as usize, padding);
    Ok(Sized { bytes: encoder.take_buffer(), pieces, fields, addresses })
}

pub(super) fn encode(listing: &Listing) -> Result<Code> {
    let Sized { bytes: encoded, pieces, fields, addresses } = measure(listing, Padding::Exact)?;
    let mut code = Code { bytes: Vec::with_capacity(encoded.len() + 128), align: listing.align, ..Code::default() };
    let (mut encoded, mut fields) = (encoded.as_slice(), fields.into_iter());
    let address = |label: u32| addresses[label as usize] as i32;
    for (item, piece) in listing.items.iter().zip(pieces) {
        let (start, bytes) = (code.bytes.len() as u32, &mut code.bytes);
        match (item, piece) {
            (Item::Instruction(instruction, reference), Piece::Bytes(size)) => {
                bytes.extend_from_slice(encoded.split_off(..size as usize).unwrap_or_default());
                let Some((reference, field)) =
                    reference.and_then(|reference| Some((reference, start + fields.next()?)))
                else {
                    continue;
                };
                // The CPU measures from the end of the instruction.
                let addend = instruction.memory_displacement64() as i64 - i64::from(start + size - field);
                let value = match reference {
                    Reference::Label(label) => address(label) + addend as i32 - field as i32,
                    Reference::Symbol(symbol, patch) => {
                        code.relocations.push(Relocation { offset: field, patch, symbol, addend });
                        0
                    }
                };
                bytes[field as usize..][..4].copy_from_slice(&value.to_le_bytes());
            }
            (&Item::Jump(jump, to), Piece::Branch { short, long, is_long, .. }) => {
                write_jump(bytes, jump, is_long, address(to) - (start + if is_long { long } else { short }) as i32)
            }
            (&Item::Align(to), _) => pad(bytes, (start.next_multiple_of(to) - start) as usize),
            (&Item::Frame(step), _) => code.frame_steps.push((start, step)),
            (Item::Quad(bits), _) => bytes.extend(bits.to_le_bytes()),
            (&Item::Distance(to, from), _) => bytes.extend((address(to) - address(from)).to_le_bytes()),
            _ => {}
        }
    }
    Ok(code)
}

fn write_jump(bytes: &mut Vec<u8>, jump: Jump, is_long: bool, distance: i32) {
    match (jump, is_long) {
        (Jump::Always, false) => bytes.push(JMP_SHORT),
        (Jump::Always, true) => bytes.push(JMP_LONG),
        (Jump::If(cc), false) => bytes.push(0x70 + cc as u8),
        (Jump::If(cc), true) => bytes.extend([0x0f, 0x80 + cc as u8]),
        (Jump::IfCounterZero(size), _) => {
            bytes.extend_from_slice(if size == Size::Q { &[0xe3] } else { &[0x67, 0xe3] });
            // The long form hops to a JMP that the other path hops over.
            bytes.extend_from_slice(if is_long { &[2, JMP_SHORT, 5, JMP_LONG] } else { &[] });
        }
    }
    bytes.extend_from_slice(&distance.to_le_bytes()[..if is_long { 4 } else { 1 }]);
}

/// Fills with as few no-ops as possible.
fn pad(bytes: &mut Vec<u8>, mut count: usize) {
    const NOPS: [&[u8]; 8] = [
        &[0x90],
        &[0x66, 0x90],
        &[0x0f, 0x1f, 0],
        &[0x0f, 0x1f, 0x40, 0],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    ];
    while count > 0 {
        let size = count.min(11);
        bytes.extend(std::iter::repeat_n(0x66, size.saturating_sub(8)));
        bytes.extend_from_slice(NOPS[size.min(8) - 1]);
        count -= size;
    }
}

/// `jmp *0(%rip)`, and then the address.
pub(super) fn far_jump(address: u64) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0][..], &address.to_le_bytes()].concat()
}
