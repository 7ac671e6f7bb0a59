//! The registers, the flags, and the conditions that read them.

use flagmir_mir::target::{Class, Reg, RegSet, Register, Unit, Units};
use flagmir_mir::{FloatCond, IntCond};

use crate::lowering::{registers, span};

pub(super) const GENERAL: Class = Class(0);
pub(super) const VECTOR: Class = Class(1);

/// The zero register shares its encoding with the stack pointer. It comes last, where the allocator has no number for it.
pub(super) const REGISTERS: &[Register] = registers! {
    GENERAL: x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 x23 x24 x25 x26 x27 x28
        x29 x30 sp;
    VECTOR: v0 v1 v2 v3 v4 v5 v6 v7 v8 v9 v10 v11 v12 v13 v14 v15 v16 v17 v18 v19 v20 v21 v22 v23 v24 v25 v26 v27 v28
        v29 v30 v31;
    GENERAL: xzr;
};

pub(super) const fn x(number: u8) -> Reg {
    Reg(number)
}

pub(super) const fn v(number: u8) -> Reg {
    Reg(32 + number)
}

/// Never allocated: it holds what does not fit in an instruction, such as a far offset.
pub(super) const SCRATCH: Reg = x(16);
/// Like [`SCRATCH`], a linker's veneer may destroy it. It is allocated, so whatever uses it says so.
pub(super) const SECOND_SCRATCH: Reg = x(17);
/// Some systems keep this for themselves.
pub(super) const PLATFORM: Reg = x(18);
pub(super) const FRAME_POINTER: Reg = x(29);
pub(super) const LINK: Reg = x(30);
pub(super) const SP: Reg = Reg(31);
pub(super) const ZERO: Reg = Reg(64);

pub(super) const ALL_VECTORS: RegSet = span(v(0), v(31));

/// The five bits that name a register in an instruction.
pub(super) fn encoding(reg: Reg) -> u32 {
    if reg == ZERO { 31 } else { u32::from(reg.0) & 31 }
}

pub(super) const UNITS: &[&str] = &["n", "z", "c", "v"];
pub(super) const N: Unit = Unit(0);
pub(super) const Z: Unit = Unit(1);
pub(super) const C: Unit = Unit(2);
pub(super) const V: Unit = Unit(3);

/// A condition, in the order of its encoding: each is next to its inverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cc {
    Eq,
    Ne,
    Hs,
    Lo,
    Mi,
    Pl,
    Vs,
    Vc,
    Hi,
    Ls,
    Ge,
    Lt,
    Gt,
    Le,
}

impl Cc {
    pub const ALL: [Cc; 14] = {
        use Cc::*;
        [Eq, Ne, Hs, Lo, Mi, Pl, Vs, Vc, Hi, Ls, Ge, Lt, Gt, Le]
    };

    /// The mnemonic of a branch on this condition, whose ends are also a suffix and an operand.
    pub fn branch_name(self) -> &'static str {
        ["b.eq", "b.ne", "b.hs", "b.lo", "b.mi", "b.pl", "b.vs", "b.vc", "b.hi", "b.ls", "b.ge", "b.lt", "b.gt", "b.le"]
            [self as usize]
    }

    pub fn name(self) -> &'static str {
        &self.branch_name()[2..]
    }

    pub fn inverse(self) -> Cc {
        Cc::ALL[self as usize ^ 1]
    }

    pub fn reads(self) -> Units {
        const READS: [&[Unit]; 7] = [&[Z], &[C], &[N], &[V], &[Z, C], &[N, V], &[N, Z, V]];
        Units::of(READS[self as usize / 2])
    }

    /// What holds when a bit is 1, if C is the bit or else its complement.
    pub fn of_carry(inverted: bool) -> Cc {
        if inverted { Cc::Lo } else { Cc::Hs }
    }

    /// What holds after `cmp a, b` when `a cond b`.
    pub fn after_compare(cond: IntCond) -> Cc {
        match cond {
            IntCond::Eq => Cc::Eq,
            IntCond::Ne => Cc::Ne,
            IntCond::Ult => Cc::Lo,
            IntCond::Ule => Cc::Ls,
            IntCond::Ugt => Cc::Hi,
            IntCond::Uge => Cc::Hs,
            IntCond::Slt => Cc::Lt,
            IntCond::Sle => Cc::Le,
            IntCond::Sgt => Cc::Gt,
            IntCond::Sge => Cc::Ge,
        }
    }

    /// What holds after `fcmp a, b` when `a cond b`. Two conditions need more than one test.
    pub fn after_float_compare(cond: FloatCond) -> Option<Cc> {
        Some(match cond {
            FloatCond::One | FloatCond::Ueq => return None,
            FloatCond::Oeq => Cc::Eq,
            FloatCond::Olt => Cc::Mi,
            FloatCond::Ole => Cc::Ls,
            FloatCond::Ogt => Cc::Gt,
            FloatCond::Oge => Cc::Ge,
            FloatCond::Ord => Cc::Vc,
            unordered => Cc::after_float_compare(unordered.inverse())?.inverse(),
        })
    }
}
