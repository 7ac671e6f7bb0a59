//! The portable operations: one record each, with its name, its operands' types and its effects.
//!
//! [`crate::eval`] gives the arithmetic its meaning.

use crate::SigRef;
use crate::target::Opcode;

/// What an instruction does besides defining its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effects {
    Pure,
    /// Pure, but undefined for some operands, so it must not run where the program would not run it.
    Partial,
    Reads,
    /// Writes memory and may read it.
    Writes,
    /// Anything at all.
    Unknown,
    /// Ends its block.
    Terminates,
}

impl Effects {
    /// Whether the instruction does nothing but define its results.
    pub fn only_reads(self) -> bool {
        matches!(self, Effects::Pure | Effects::Partial | Effects::Reads)
    }
}

/// How an operation's operands and results are typed and spelled. `T` is the type written after its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// This many `T` operands, and one `T` result.
    Int(u8),
    Float(u8),
    /// `T, T, i1 -> T, i1`
    Carry,
    /// `T, T -> T, T`
    Widening,
    /// `T, T -> i1`
    Compare,
    /// `T -> U`, written `T x to U`.
    Convert,
    Special,
}

macro_rules! operations {
    ($($(#[$doc:meta])* $op:ident $name:literal $form:expr, $effects:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $($(#[$doc])* $op,)*
            /// Compares integers or pointers.
            ICmp(IntCond),
            FCmp(FloatCond),
            /// `callee, arguments...`
            Call(SigRef),
            /// A row of the target's table.
            Machine(Opcode),
        }

        impl Op {
            #[inline(always)]
            fn record(self) -> (&'static str, Form, Effects) {
                use Form::*;
                match self {
                    $(Op::$op => ($name, $form, Effects::$effects),)*
                    Op::ICmp(_) => ("icmp", Compare, Effects::Pure),
                    Op::FCmp(_) => ("fcmp", Compare, Effects::Pure),
                    Op::Call(_) => ("call", Special, Effects::Unknown),
                    Op::Machine(_) => ("a machine instruction", Special, Effects::Unknown),
                }
            }

            /// The operation of this name, among those that need nothing more to identify them.
            pub(crate) fn named(name: &str) -> Option<Op> {
                match name {
                    $($name => Some(Op::$op),)*
                    _ => None,
                }
            }
        }
    };
}

operations! {
    Add "add" Int(2), Pure;
    Sub "sub" Int(2), Pure;
    Mul "mul" Int(2), Pure;
    /// Undefined for a zero divisor.
    UDiv "udiv" Int(2), Partial;
    /// Rounds towards zero. Undefined for a zero divisor, and for the least integer divided by -1.
    SDiv "sdiv" Int(2), Partial;
    URem "urem" Int(2), Partial;
    SRem "srem" Int(2), Partial;
    And "and" Int(2), Pure;
    Or "or" Int(2), Pure;
    Xor "xor" Int(2), Pure;
    /// Shifts and rotations take their count modulo the width.
    Shl "shl" Int(2), Pure;
    LShr "lshr" Int(2), Pure;
    AShr "ashr" Int(2), Pure;
    RotL "rotl" Int(2), Pure;
    RotR "rotr" Int(2), Pure;
    /// Leading zeros; the width for zero.
    Clz "clz" Int(1), Pure;
    /// Trailing zeros; the width for zero.
    Ctz "ctz" Int(1), Pure;
    Popcnt "popcnt" Int(1), Pure;
    /// Reverses the bytes of a whole number of them.
    Bswap "bswap" Int(1), Pure;
    /// `a + b + carry`, and the carry out.
    AddC "addc" Carry, Pure;
    /// `a - b - borrow`, and the borrow out.
    SubB "subb" Carry, Pure;
    /// The low and the high half of an unsigned product.
    UMulW "umulw" Widening, Pure;
    /// The low and the high half of a signed product.
    SMulW "smulw" Widening, Pure;
    FAdd "fadd" Float(2), Pure;
    FSub "fsub" Float(2), Pure;
    FMul "fmul" Float(2), Pure;
    FDiv "fdiv" Float(2), Pure;
    FNeg "fneg" Float(1), Pure;
    FAbs "fabs" Float(1), Pure;
    FSqrt "fsqrt" Float(1), Pure;
    ZExt "zext" Convert, Pure;
    SExt "sext" Convert, Pure;
    Trunc "trunc" Convert, Pure;
    /// Between `f32` and `f64`.
    FConvert "fconvert" Convert, Pure;
    SIToF "sitof" Convert, Pure;
    UIToF "uitof" Convert, Pure;
    /// Rounds towards zero. Out of range, the result is some value of its type.
    FToSI "ftosi" Convert, Pure;
    FToUI "ftoui" Convert, Pure;
    /// Between a float and the integer of its width, two vectors of one size, or a mask of 8 or more lanes and an integer.
    Bitcast "bitcast" Convert, Pure;
    /// Zero-extends or truncates.
    PtrToInt "ptrtoint" Convert, Pure;
    IntToPtr "inttoptr" Convert, Pure;
    /// `pointer, bytes`: the offset is sign-extended or truncated. The result reaches only what the pointer reaches.
    PtrAdd "ptradd" Special, Pure;
    /// `condition, if_true, if_false`, without a branch. Vectors are chosen lane by lane, by a mask.
    Select "select" Special, Pure;
    /// Its operand, about which no pass may then assume anything.
    Opaque "opaque" Special, Pure;
    /// `pointer`, plus the instruction's offset. Little-endian, at any alignment.
    Load "load" Special, Reads;
    /// `value, pointer`, plus the instruction's offset.
    Store "store" Special, Writes;
    /// A vector with this value in every lane.
    Splat "splat" Convert, Pure;
    /// `vector, lane`: the lane's number is an `i8` constant.
    Extract "extract" Special, Pure;
    /// `vector, value, lane`
    Insert "insert" Special, Pure;
    /// `a, b, lanes...`: for each lane of the result, an `i8` constant that counts through `a` and then `b`.
    Shuffle "shuffle" Special, Pure;
    /// `vector, indices`: each lane is the one that its index names, modulo the number of lanes.
    Permute "permute" Int(2), Pure;
    /// `a * b + c` on vectors, rounded once.
    Fma "fma" Float(3), Pure;
    /// `sum, a, b`, in `i64` lanes: adds the low 52 bits of the product of the low 52 bits of `a` and `b`.
    MulAdd52Low "muladd52lo" Int(3), Pure;
    /// The same with the high 52 bits of the product.
    MulAdd52High "muladd52hi" Int(3), Pure;
    /// `mask, pointer`: lanes that the mask does not select are zero, and their memory is not touched.
    MaskedLoad "maskload" Special, Reads;
    /// `vector, mask, pointer`
    MaskedStore "maskstore" Special, Writes;
    /// `to, from, bytes`, which are the same or do not overlap.
    MemCopy "memcpy" Special, Writes;
    /// `to, from, bytes`
    MemMove "memmove" Special, Writes;
    /// `to, byte, bytes`
    MemSet "memset" Special, Writes;
    /// No memory access moves across it; it becomes no instruction.
    Barrier "barrier" Special, Unknown;
    Jump "jump" Special, Terminates;
    /// `condition`: takes the first edge if it is 1, else the second.
    Branch "branch" Special, Terminates;
    /// `value, cases...`: takes edge `k + 1` for case `k`, else edge 0.
    Switch "switch" Special, Terminates;
    Return "return" Special, Terminates;
    /// Stops the program.
    Trap "trap" Special, Terminates;
}

impl Op {
    pub fn name(self) -> &'static str {
        self.record().0
    }

    #[inline]
    pub(crate) fn effects(self) -> Effects {
        self.record().2
    }

    pub(crate) fn form(self) -> Form {
        self.record().1
    }

    /// Whether the first two operands may swap.
    pub fn commutes(self) -> bool {
        use Op::*;
        matches!(
            self,
            Add | Mul | And | Or | Xor | AddC | UMulW | SMulW | FAdd | FMul | ICmp(IntCond::Eq | IntCond::Ne)
        )
    }
}

macro_rules! conditions {
    ($(#[$doc:meta])* $kind:ident { $($cond:ident $name:literal not $inverse:ident swapped $swapped:ident;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $kind { $($cond,)* }

        impl $kind {
            pub const ALL: &[$kind] = &[$($kind::$cond,)*];

            pub fn name(self) -> &'static str {
                match self { $($kind::$cond => $name,)* }
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|cond| cond.name() == name)
            }

            /// Holds exactly when `self` does not.
            pub fn inverse(self) -> Self {
                match self { $($kind::$cond => $kind::$inverse,)* }
            }

            /// The same test with the operands exchanged.
            pub fn swapped(self) -> Self {
                match self { $($kind::$cond => $kind::$swapped,)* }
            }
        }
    };
}

conditions! {
    /// A comparison of integers: unsigned (`U`) or signed (`S`).
    IntCond {
        Eq "eq" not Ne swapped Eq;
        Ne "ne" not Eq swapped Ne;
        Ult "ult" not Uge swapped Ugt;
        Ule "ule" not Ugt swapped Uge;
        Ugt "ugt" not Ule swapped Ult;
        Uge "uge" not Ult swapped Ule;
        Slt "slt" not Sge swapped Sgt;
        Sle "sle" not Sgt swapped Sge;
        Sgt "sgt" not Sle swapped Slt;
        Sge "sge" not Slt swapped Sle;
    }
}

conditions! {
    /// A comparison of floats. With a NaN, the ordered (`O`) ones are false and the unordered (`U`) ones true.
    FloatCond {
        Oeq "oeq" not Une swapped Oeq;
        One "one" not Ueq swapped One;
        Olt "olt" not Uge swapped Ogt;
        Ole "ole" not Ugt swapped Oge;
        Ogt "ogt" not Ule swapped Olt;
        Oge "oge" not Ult swapped Ole;
        Ord "ord" not Uno swapped Ord;
        Ueq "ueq" not One swapped Ueq;
        Une "une" not Oeq swapped Une;
        Ult "ult" not Oge swapped Ugt;
        Ule "ule" not Ogt swapped Uge;
        Ugt "ugt" not Ole swapped Ult;
        Uge "uge" not Olt swapped Ule;
        Uno "uno" not Ord swapped Uno;
    }
}

impl IntCond {
    pub fn is_signed(self) -> bool {
        self.unsigned() != self
    }

    /// The same ordering of unsigned operands.
    pub fn unsigned(self) -> Self {
        match self {
            IntCond::Slt => IntCond::Ult,
            IntCond::Sle => IntCond::Ule,
            IntCond::Sgt => IntCond::Ugt,
            IntCond::Sge => IntCond::Uge,
            other => other,
        }
    }

    pub fn holds(self, order: std::cmp::Ordering) -> bool {
        match self.unsigned() {
            IntCond::Eq => order.is_eq(),
            IntCond::Ne => order.is_ne(),
            IntCond::Ult => order.is_lt(),
            IntCond::Ule => order.is_le(),
            IntCond::Ugt => order.is_gt(),
            _ => order.is_ge(),
        }
    }
}
