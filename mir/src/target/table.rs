//! A target as data: its registers, its flag units, and one row for each instruction.
//!
//! The printer, the parser, the verifier, the flag checker and the allocator's view all come from these rows.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Effects;

macro_rules! index_and_set {
    ($(#[$doc:meta])* $item:ident, $set:ident($word:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $item(pub u8);

        impl $item {
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $set(pub $word);

        impl $set {
            pub const NONE: Self = Self(0);
            pub const ALL: Self = Self(!0);

            pub const fn of(items: &[$item]) -> Self {
                match items {
                    [] => Self::NONE,
                    [first, rest @ ..] => Self::of(rest).with(*first),
                }
            }

            pub const fn with(self, item: $item) -> Self {
                Self(self.0 | 1 << item.0)
            }

            pub const fn without(self, item: $item) -> Self {
                Self(self.0 & !(1 << item.0))
            }

            pub const fn contains(self, item: $item) -> bool {
                self.0 >> item.0 & 1 != 0
            }

            pub const fn is_empty(self) -> bool {
                self.0 == 0
            }

            pub const fn len(self) -> usize {
                self.0.count_ones() as usize
            }

            pub const fn meets(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }

            /// In rising order.
            pub fn iter(mut self) -> impl Iterator<Item = $item> {
                std::iter::from_fn(move || {
                    let lowest = (self.0 != 0).then(|| $item(self.0.trailing_zeros() as u8))?;
                    self = self.without(lowest);
                    Some(lowest)
                })
            }
        }

        impl FromIterator<$item> for $set {
            fn from_iter<I: IntoIterator<Item = $item>>(items: I) -> Self {
                items.into_iter().fold(Self::NONE, Self::with)
            }
        }

        impl std::ops::BitOr for $set {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl std::ops::BitAnd for $set {
            type Output = Self;

            fn bitand(self, other: Self) -> Self {
                Self(self.0 & other.0)
            }
        }

        impl std::ops::Sub for $set {
            type Output = Self;

            fn sub(self, other: Self) -> Self {
                Self(self.0 & !other.0)
            }
        }
    };
}

index_and_set! {
    /// A register, by its position in [`Table::registers`].
    Reg, RegSet(u128)
}

index_and_set! {
    /// One CPU flag, by its position in [`Table::units`].
    Unit, Units(u8)
}

impl Unit {
    /// The most units that a target can have.
    pub const LIMIT: usize = 8;
}

/// A row, by its position in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode(pub u16);

/// A kind of register, numbered by the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class(pub u8);

#[derive(Clone, Copy, Debug)]
pub struct Register {
    pub name: &'static str,
    pub class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constraint {
    Any,
    Fixed(Reg),
    /// A result in the register of this operand.
    Tied(u8),
    /// A result that is written before the operands are all read, so shares no register with one.
    Early,
    /// A result in this register, which no operand may have unless it is fixed there.
    FixedEarly(Reg),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// Until registers are allocated, this may also be a constant or an address, which is then loaded.
    Reg(Class, Constraint),
    /// A constant from `min` to `max`.
    Imm {
        min: i64,
        max: i64,
    },
    Symbol,
    /// Two operands, a base and an index, with the instruction's scale and offset. The base may be a slot or a symbol.
    /// The constant 0 stands for no index, and any register of the class may be either.
    Mem(Class),
}

/// What an instruction does to each unit. It keeps those that it does not write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlagEffects {
    pub reads: Units,
    /// Written with a value that depends on the operands.
    pub defines: Units,
    pub clears: Units,
    pub sets: Units,
    pub undefined: Units,
    /// Written for some operands and kept for others, so holding neither value for sure.
    pub conditional: Units,
}

impl FlagEffects {
    /// The units that may be named as results.
    pub fn results(&self) -> Units {
        self.defines | self.clears | self.sets
    }

    pub fn writes(&self) -> Units {
        self.results() | self.undefined | self.conditional
    }
}

/// An instruction's operands are `args`, then one flag for each unit that it reads, in order. Its results are
/// `results`, then whichever of its flags are wanted, in any order.
#[derive(Clone, Debug)]
pub struct Row {
    /// Joined, these are the instruction's name in text.
    pub name: [&'static str; 3],
    pub results: SmallVec<[Operand; 2]>,
    pub args: SmallVec<[Operand; 3]>,
    pub flags: FlagEffects,
    pub effects: Effects,
    /// For a terminator, how many edges it has; none if any number.
    pub edges: Option<u8>,
    /// Registers that are destroyed besides the results.
    pub clobbers: RegSet,
    /// The latency in cycles.
    pub cost: u8,
}

impl Row {
    /// Each operand with the position of its first value among the instruction's.
    pub fn placed_args(&self) -> impl Iterator<Item = (usize, Operand)> + '_ {
        self.args.iter().scan(0, |next, &operand| Some((std::mem::replace(next, *next + operand.values()), operand)))
    }

    /// How many values come before the flags that are read.
    pub fn value_args(&self) -> usize {
        self.args.iter().map(|operand| operand.values()).sum()
    }

    /// The position of the memory operand's base.
    pub fn memory(&self) -> Option<usize> {
        self.placed_args().find(|(_, operand)| matches!(operand, Operand::Mem(_))).map(|(at, _)| at)
    }
}

impl Operand {
    fn values(self) -> usize {
        if matches!(self, Operand::Mem(_)) { 2 } else { 1 }
    }
}

pub struct Table {
    pub registers: &'static [Register],
    pub units: &'static [&'static str],
    /// What a memory operand's index can be multiplied by.
    pub scales: &'static [u8],
    rows: Vec<Row>,
    by_name: OnceLock<FxHashMap<String, Opcode>>,
}

impl Table {
    pub fn new(
        registers: &'static [Register],
        units: &'static [&'static str],
        scales: &'static [u8],
        rows: Vec<Row>,
    ) -> Self {
        Self { registers, units, scales, rows, by_name: OnceLock::new() }
    }

    #[inline]
    pub fn row(&self, opcode: Opcode) -> &Row {
        &self.rows[usize::from(opcode.0)]
    }

    pub fn opcodes(&self) -> impl Iterator<Item = Opcode> + use<> {
        (0..self.rows.len() as u16).map(Opcode)
    }

    pub fn opcode_named(&self, name: &str) -> Option<Opcode> {
        let index = || self.opcodes().map(|opcode| (self.row(opcode).name.concat(), opcode)).collect();
        self.by_name.get_or_init(index).get(name).copied()
    }

    pub fn register_named(&self, name: &str) -> Option<Reg> {
        self.registers.iter().position(|register| register.name == name).map(|index| Reg(index as u8))
    }

    pub(crate) fn unit_named(&self, name: &str) -> Option<Unit> {
        self.units.iter().position(|&unit| unit == name).map(|index| Unit(index as u8))
    }

    /// The units that an instruction of any phase may change.
    #[inline]
    pub fn units_written(&self, op: crate::Op) -> Units {
        match op {
            crate::Op::Machine(opcode) => self.row(opcode).flags.writes(),
            crate::Op::Jump | crate::Op::Barrier => Units::NONE,
            _ => Units::ALL,
        }
    }
}
