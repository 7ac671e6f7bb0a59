//! What the machine and physical phases ask of a target.

use super::{Class, Opcode, Row, Table};
use crate::{Function, InstData, Result, Symbols, Type};

pub trait Machine: Send + Sync {
    fn table(&self) -> &Table;

    fn row(&self, opcode: Opcode) -> &Row {
        self.table().row(opcode)
    }

    /// The registers that hold values of this type, if any do.
    fn class_of(&self, ty: Type) -> Option<Class>;

    /// Whether the chosen CPU has the instruction.
    fn has(&self, opcode: Opcode) -> bool;

    /// Checks what the instruction's row cannot say.
    fn check(&self, f: &Function, symbols: &Symbols, data: &InstData) -> Result<()>;
}
