//! The registers, the flags, and the conditions that read them.

use flagmir_mir::IntCond;
use flagmir_mir::target::{Class, Reg, RegSet, Register, Unit, Units};

use crate::lowering::registers;
pub(super) use crate::lowering::span;

pub(super) const GENERAL: Class = Class(0);
pub(super) const VECTOR: Class = Class(1);
pub(super) const MASK: Class = Class(2);

/// Each class in the order of its encoding.
pub(super) const REGISTERS: &[Register] = registers! {
    GENERAL: rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15;
    VECTOR: xmm0 xmm1 xmm2 xmm3 xmm4 xmm5 xmm6 xmm7 xmm8 xmm9 xmm10 xmm11 xmm12 xmm13 xmm14 xmm15
        xmm16 xmm17 xmm18 xmm19 xmm20 xmm21 xmm22 xmm23 xmm24 xmm25 xmm26 xmm27 xmm28 xmm29 xmm30 xmm31;
    MASK: k0 k1 k2 k3 k4 k5 k6 k7;
};

pub(super) const RAX: Reg = Reg(0);
pub(super) const RCX: Reg = Reg(1);
pub(super) const RDX: Reg = Reg(2);
pub(super) const RBX: Reg = Reg(3);
pub(super) const RSP: Reg = Reg(4);
pub(super) const RBP: Reg = Reg(5);
pub(super) const RSI: Reg = Reg(6);
pub(super) const RDI: Reg = Reg(7);
pub(super) const R8: Reg = Reg(8);
pub(super) const R9: Reg = Reg(9);
pub(super) const R10: Reg = Reg(10);
pub(super) const R11: Reg = Reg(11);

pub(super) const fn xmm(number: u8) -> Reg {
    Reg(16 + number)
}

pub(super) const ALL_GENERAL: RegSet = span(RAX, Reg(15));

pub(super) const UNITS: &[&str] = &["cf", "pf", "af", "zf", "sf", "of"];
pub(super) const CF: Unit = Unit(0);
pub(super) const PF: Unit = Unit(1);
pub(super) const AF: Unit = Unit(2);
pub(super) const ZF: Unit = Unit(3);
pub(super) const SF: Unit = Unit(4);
pub(super) const OF: Unit = Unit(5);

/// A condition, in the order of its encoding: each is next to its inverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cc {
    O,
    No,
    B,
    Ae,
    E,
    Ne,
    Be,
    A,
    S,
    Ns,
    P,
    Np,
    L,
    Ge,
    Le,
    G,
}

impl Cc {
    pub const ALL: [Cc; 16] = {
        use Cc::*;
        [O, No, B, Ae, E, Ne, Be, A, S, Ns, P, Np, L, Ge, Le, G]
    };

    pub fn name(self) -> &'static str {
        ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"][self as usize]
    }

    pub fn inverse(self) -> Cc {
        Cc::ALL[self as usize ^ 1]
    }

    pub fn reads(self) -> Units {
        const READS: [&[Unit]; 8] = [&[OF], &[CF], &[ZF], &[CF, ZF], &[SF], &[PF], &[SF, OF], &[ZF, SF, OF]];
        Units::of(READS[self as usize / 2])
    }

    /// What holds after `cmp a, b` when `a cond b`.
    pub fn after_compare(cond: IntCond) -> Cc {
        match cond {
            IntCond::Eq => Cc::E,
            IntCond::Ne => Cc::Ne,
            IntCond::Ult => Cc::B,
            IntCond::Ule => Cc::Be,
            IntCond::Ugt => Cc::A,
            IntCond::Uge => Cc::Ae,
            IntCond::Slt => Cc::L,
            IntCond::Sle => Cc::Le,
            IntCond::Sgt => Cc::G,
            IntCond::Sge => Cc::Ge,
        }
    }
}
