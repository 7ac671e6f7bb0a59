//! What an instruction's row cannot say: which constants have an encoding, and where the special registers may stand.

use flagmir_mir::{Function, InstData, Op, Result, ensure};

use super::fields::Field;
use super::listing::operands;
use super::registers::{FRAME_POINTER, SCRATCH, SP, ZERO};
use super::table::{ISA, Mn};

pub(super) fn check(f: &Function, data: &InstData) -> Result<()> {
    let Op::Machine(opcode) = data.op else { return Ok(()) };
    let (detail, memory) = (ISA.detail(opcode), ISA.table.row(opcode).memory());
    ensure!(f.frame.is_some() || !detail.key.mn.name().starts_with("frame."), "it belongs to a frame that is built");
    for (at, &arg) in data.args.iter().enumerate() {
        let is_allowed = match f.reg(arg) {
            Some(SP) => memory == Some(at),
            Some(ZERO) => takes_zero_register(&detail.fields, at),
            reg => reg != Some(SCRATCH),
        };
        ensure!(is_allowed, "that register cannot be its operand");
    }
    let mut results = data.results.iter().filter_map(|&result| f.reg(result));
    let is_special = |reg| matches!(reg, SP | ZERO | SCRATCH) || (reg == FRAME_POINTER && f.frame.is_none());
    ensure!(!results.clone().any(is_special), "that register cannot be its result");
    ensure!(results.next().is_none_or(|first| results.next() != Some(first)), "its results need a register each");
    let mut instruction = operands(f, data, detail);
    if let Some(base) = memory.filter(|_| detail.fields.last() != Some(&Field::Indexed)) {
        ensure!(f.is_zero(data.args[base + 1]), "it takes no index");
        if detail.key.mn == Mn::Save {
            ensure!(f.reg(data.args[base]) == Some(SP) && data.offset >= 0, "it needs a place above `sp`");
        } else {
            // The listing reaches any offset.
            instruction.operands[detail.fields.len()] = 0;
        }
    }
    ensure!(instruction.encode().is_some(), "it has no encoding for this constant or scale");
    Ok(())
}

/// Whether the zero register may be the argument at this position. Registers come first among a row's arguments.
pub(super) fn takes_zero_register(fields: &[Field], position: usize) -> bool {
    let mut args = fields.iter().filter(|field| !matches!(field, Field::Out(..)));
    matches!(args.nth(position), Some(Field::In(view, _) | Field::InTwice(view)) if view.is_general())
}
