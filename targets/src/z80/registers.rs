//! The registers and how they overlap, and the flags.
//!
//! A byte register's number is even for the high half of its pair, and one more for the low half.

use flagmir_mir::target::{Class, Reg, RegSet, Register, Unit};

pub const BYTE: Class = Class(0);
pub const WORD: Class = Class(1);

macro_rules! registers {
    ($($constant:ident $number:literal $name:literal $class:ident;)*) => {
        $(pub const $constant: Reg = Reg($number);)*
        pub const REGISTERS: &[Register] = &[$(Register { name: $name, class: $class },)*];
    };
}

registers! {
    B 0 "b" BYTE; C 1 "c" BYTE; D 2 "d" BYTE; E 3 "e" BYTE; H 4 "h" BYTE; L 5 "l" BYTE;
    IXH 6 "ixh" BYTE; IXL 7 "ixl" BYTE; IYH 8 "iyh" BYTE; IYL 9 "iyl" BYTE; A 10 "a" BYTE; F 11 "f" BYTE;
    BC 12 "bc" WORD; DE 13 "de" WORD; HL 14 "hl" WORD; IX 15 "ix" WORD; IY 16 "iy" WORD; AF 17 "af" WORD;
    SP 18 "sp" WORD;
}

pub const UNITS: &[&str] = &["sf", "zf", "hf", "pf", "nf", "cf"];
pub const SF: Unit = Unit(0);
pub const ZF: Unit = Unit(1);
pub const CF: Unit = Unit(5);

/// A set of byte registers, one bit each. As a set of pairs, it has their high halves.
pub type Cells = u32;

pub const fn cell(reg: Reg) -> Cells {
    match reg.0 {
        0..12 => 1 << reg.0,
        12..18 => 3 << high(reg).0,
        _ => 0,
    }
}

pub const fn cells(regs: &[Reg]) -> Cells {
    match regs {
        [] => 0,
        [first, rest @ ..] => cell(*first) | cells(rest),
    }
}

/// The registers that EXX exchanges.
pub const MAIN: Cells = cells(&[BC, DE, HL]);
pub const GENERAL: Cells = MAIN | cell(A);
pub const INDEX: Cells = cells(&[IX, IY]);
pub const HIGH_HALVES: Cells = 0x5555_5555;

pub const fn high(pair: Reg) -> Reg {
    Reg((pair.0 - BC.0) * 2)
}

pub const fn low(pair: Reg) -> Reg {
    Reg(high(pair).0 + 1)
}

pub const fn pair_of(half: usize) -> Reg {
    Reg(BC.0 + half as u8 / 2)
}

pub fn is_pair(reg: Reg) -> bool {
    reg.0 >= BC.0
}

pub fn is_index(reg: Reg) -> bool {
    cell(reg) & INDEX != 0
}

pub fn each(mut set: Cells) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

/// Every register that overlaps the set.
pub fn overlapping(set: Cells) -> RegSet {
    (0..SP.0).map(Reg).filter(|&reg| cell(reg) & set != 0).collect()
}
