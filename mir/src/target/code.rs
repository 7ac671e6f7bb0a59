//! A function's machine code, before it has an address.

use crate::Symbol;

#[derive(Clone, Debug, Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub align: u32,
    pub relocations: Vec<Relocation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    /// Where in the code the field starts.
    pub offset: u32,
    pub patch: Patch,
    pub symbol: Symbol,
    pub addend: i64,
}

/// How a field is filled. In each, the distance is the destination plus the addend, less the field's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    /// 32 bits of distance to the symbol.
    Relative32,
    /// 32 bits of distance to the symbol, or to a stub that jumps there.
    Call32,
    /// 32 bits of distance to a pointer to the symbol.
    Indirect32,
}
