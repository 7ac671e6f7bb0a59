//! Turns a listing into bytes.

use flagmir_mir::target::{Code, Relocation};
use flagmir_mir::{Error, Function, Result};

use super::fields::Instruction;
use super::listing::{Item, Listing, distance_bits};

const NOP: u32 = 0xd503_201f;

pub(super) fn encode(f: &Function) -> Result<Code> {
    let (listing, addresses) = Listing::new(f)?;
    let mut code = Code { bytes: Vec::with_capacity(4 * listing.items.len()), align: listing.align, ..Code::default() };
    let encoded = |instruction: &Instruction| {
        instruction.encode().ok_or_else(|| Error::new(format!("`{}` cannot be encoded", instruction.text(""))))
    };
    for item in &listing.items {
        let offset = code.bytes.len() as u32;
        let word = match *item {
            Item::Instruction(ref instruction) => encoded(instruction)?,
            Item::Relocated(ref instruction, symbol, patch) => {
                code.relocations.push(Relocation { offset, patch, symbol, addend: 0 });
                encoded(instruction)?
            }
            Item::Reaching(ref instruction, label) => {
                let (bits, words) = (distance_bits(instruction), addresses[label as usize].wrapping_sub(offset) >> 2);
                encoded(instruction)? | (words & !(!0 << bits)) << if bits == 26 { 0 } else { 5 }
            }
            Item::Distance(to, from) => addresses[to as usize].wrapping_sub(addresses[from as usize]),
            Item::Align(to) => {
                (offset..offset.next_multiple_of(to)).step_by(4).for_each(|_| code.bytes.extend(NOP.to_le_bytes()));
                continue;
            }
            Item::Frame(step) => {
                code.frame_steps.push((offset, step));
                continue;
            }
            Item::Label(_) => continue,
        };
        code.bytes.extend(word.to_le_bytes());
    }
    Ok(code)
}

/// `ldr x16, .+8` and `br x16`, and then the address.
pub(super) fn far_jump(address: u64) -> Vec<u8> {
    [&0x5800_0050u32.to_le_bytes()[..], &0xd61f_0200u32.to_le_bytes(), &address.to_le_bytes()].concat()
}
