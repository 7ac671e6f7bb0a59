//! The instruction table's shape: how a row is named and found. The rows are in [`super::rows`].

use std::num::NonZeroU16;
use std::sync::LazyLock;

use flagmir_mir::target::{Opcode, Table};
use flagmir_mir::{Function, Inst, InstData, Lane, Op, Type, Value};
use smallvec::SmallVec;

use super::fields::Field;
use super::registers::{Cc, REGISTERS, UNITS};

macro_rules! families {
    ($($mn:ident $name:literal)*) => {
        /// A family of rows.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Mn { $($mn,)* }

        impl Mn {
            const NAMES: &[&str] = &[$($name,)*];
        }
    };
}

families! {
    Add "add" Adds "adds" Sub "sub" Subs "subs" Cmp "cmp" Cmn "cmn" Adc "adc" Adcs "adcs" Sbc "sbc" Sbcs "sbcs"
    And "and" Orr "orr" Eor "eor" Bic "bic" Orn "orn" Eon "eon" Tst "tst"
    Lsl "lsl" Lsr "lsr" Asr "asr" Ror "ror" Extr "extr" Ubfx "ubfx" Sbfx "sbfx" Ubfiz "ubfiz" Sbfiz "sbfiz" Sxt "sxt"
    Mul "mul" Madd "madd" Msub "msub" Umulh "umulh" Smulh "smulh" Umull "umull" Smull "smull" Udiv "udiv" Sdiv "sdiv"
    Clz "clz" Rbit "rbit" Rev "rev"
    Mov "mov" Movz "movz" Movn "movn" Movk "movk" Lea "lea" Near "near" Got "got" Adr "adr" Adrp "adrp"
    Cset "cset" Csel "csel" Csinc "csinc" Csinv "csinv" Csneg "csneg"
    Ldr "ldr" Ldrs "ldrs" Str "str" Ldp "ldp" Stp "stp"
    B "b" Cbz "cbz" Cbnz "cbnz" Tbz "tbz" Tbnz "tbnz" Switch "jumptable" Br "br" Bl "bl" Blr "blr" Ret "ret" Brk "brk"
    Push "frame.push" Save "frame.save" Pop "frame.pop" Grow "frame.grow" Probe "frame.probe" Link "frame.link"
    Align "frame.align" Reset "frame.reset" Unlink "frame.unlink"
    Fadd "fadd" Fsub "fsub" Fmul "fmul" Fdiv "fdiv" Fneg "fneg" Fabs "fabs" Fsqrt "fsqrt" Fcmp "fcmp" Fcsel "fcsel"
    Fcvt "fcvt" Scvtf "scvtf" Ucvtf "ucvtf" Fcvtzs "fcvtzs" Fcvtzu "fcvtzu"
    Fmov "fmov" Movi "movi" FromBits "frombits" ToBits "tobits" Cnt "cnt" Addv "addv"
    Cmeq "cmeq" Cmgt "cmgt" Cmge "cmge" Cmhi "cmhi" Cmhs "cmhs" Fcmeq "fcmeq" Fcmgt "fcmgt" Fcmge "fcmge"
    Neg "neg" Mvn "mvn" Bsl "bsl" Bit "bit" Shl "shl" Sshr "sshr" Ushr "ushr" Sshl "sshl" Ushl "ushl" Fmla "fmla"
    Sxtl "sxtl" Uxtl "uxtl" Xtn "xtn" Uaddlp "uaddlp" Fcvtl "fcvtl" Fcvtn "fcvtn"
    Dup "dup" Ins "ins" Umov "umov" Ld1r "ld1r" Ext "ext" Tbl "tbl" Tbx "tbx"
    Zip1 "zip1" Zip2 "zip2" Uzp1 "uzp1" Uzp2 "uzp2" Trn1 "trn1" Trn2 "trn2"
}

impl Mn {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn key(self, size: Size, form: Form) -> Key {
        Key { mn: self, size, form }
    }

    /// The only row of its family.
    pub fn only(self) -> Key {
        self.key(Size::None, Form::None)
    }
}

/// What an instruction works on: an integer of 8 to 64 bits, a float of 32 or 64, a whole vector register, or each
/// lane of one. The width of an arrangement of lanes is that of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Size {
    None,
    B,
    H,
    W,
    X,
    S,
    D,
    Q,
    B16,
    H8,
    S4,
    D2,
}

impl Size {
    const COUNT: usize = Size::D2 as usize + 1;
    pub const ARRANGEMENTS: [Size; 4] = [Size::B16, Size::H8, Size::S4, Size::D2];

    /// The size of a value in memory.
    pub fn stored(ty: Type) -> Size {
        match (ty, ty.bits(64)) {
            (Type::Vector(Lane::I1, _), _) | (Type::Vector(..), 128) => Size::Q,
            (Type::F32 | Type::Vector(..), 32) => Size::S,
            (Type::F64 | Type::Vector(..), _) => Size::D,
            (_, ..=8) => Size::B,
            (_, 16) => Size::H,
            (_, 32) => Size::W,
            _ => Size::X,
        }
    }

    /// The size to compute a value in.
    pub fn of(ty: Type) -> Size {
        Size::stored(ty).max(Size::W)
    }

    /// The lanes of a vector.
    pub fn arranged(ty: Type) -> Size {
        let bytes = if ty.is_mask() { 16 / ty.lanes() as u32 } else { ty.lane().bytes(0) };
        Size::ARRANGEMENTS[bytes.ilog2() as usize]
    }

    /// The arrangement whose lanes are twice as wide as this one's.
    pub fn wider(self) -> Option<Size> {
        Size::ARRANGEMENTS.into_iter().find(|&other| other > self)
    }

    pub fn bytes(self) -> u32 {
        [0, 1, 2, 4, 8, 4, 8, 16, 1, 2, 4, 8][self as usize]
    }

    pub fn bits(self) -> u32 {
        8 * self.bytes()
    }

    /// The integer type of this width.
    pub fn integer(self) -> Type {
        Type::Int(self.bits() as u16)
    }

    /// Whether it is in a vector register.
    pub fn is_vector(self) -> bool {
        self >= Size::S
    }

    pub fn suffix(self) -> &'static str {
        ["", "8", "16", "32", "64", ".s", ".d", ".q", ".16b", ".8h", ".4s", ".2d"][self as usize]
    }
}

/// What the operands are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    None,
    R,
    Rr,
    /// The last operand is a constant.
    Ri,
    /// A register, shifted or extended, and then the count.
    Lsl,
    Lsr,
    Asr,
    Ror,
    Uxtw,
    Sxtw,
    /// Memory at a base and an offset.
    M,
    /// Memory at a base and an index of 64 bits, or of 32 that are unsigned or signed.
    Mx,
    Mu,
    Ms,
    /// The integer side of a conversion.
    Int32,
    Int64,
    If(Cc),
}

impl Form {
    const PLAIN: [&str; 16] = [
        "", ".r", ".rr", ".ri", ".lsl", ".lsr", ".asr", ".ror", ".uxtw", ".sxtw", ".m", ".mx", ".mu", ".ms", ".i32",
        ".i64",
    ];
    const COUNT: usize = Self::PLAIN.len() + Cc::ALL.len();

    fn number(self) -> usize {
        match self {
            Form::None => 0,
            Form::R => 1,
            Form::Rr => 2,
            Form::Ri => 3,
            Form::Lsl => 4,
            Form::Lsr => 5,
            Form::Asr => 6,
            Form::Ror => 7,
            Form::Uxtw => 8,
            Form::Sxtw => 9,
            Form::M => 10,
            Form::Mx => 11,
            Form::Mu => 12,
            Form::Ms => 13,
            Form::Int32 => 14,
            Form::Int64 => 15,
            Form::If(cc) => Self::PLAIN.len() + cc as usize,
        }
    }

    pub fn suffix(self) -> &'static str {
        if let Form::If(cc) = self { &cc.branch_name()[1..] } else { Self::PLAIN[self.number()] }
    }
}

/// Identifies an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    pub mn: Mn,
    pub size: Size,
    pub form: Form,
}

impl Key {
    pub fn of(f: &Function, inst: Inst) -> Option<Key> {
        if let Op::Machine(opcode) = f[inst].op { Some(ISA.detail(opcode).key) } else { None }
    }

    fn index(self) -> usize {
        (self.mn as usize * Size::COUNT + self.size as usize) * Form::COUNT + self.form.number()
    }

    fn number(self) -> Option<u16> {
        ISA.numbers[self.index()].map(|number| number.get() - 1)
    }

    pub fn exists(self) -> bool {
        self.number().is_some()
    }

    pub fn detail(self) -> &'static Detail {
        ISA.detail(self.opcode())
    }

    fn opcode(self) -> Opcode {
        Opcode(self.number().unwrap_or_else(|| panic!("the table has no {self:?}")))
    }

    pub fn with(self, args: &[Value]) -> InstData {
        InstData::new(self.into(), args)
    }
}

impl From<Key> for Op {
    fn from(key: Key) -> Op {
        Op::Machine(key.opcode())
    }
}

/// How an instruction is written.
pub(super) struct Detail {
    pub key: Key,
    pub mnemonic: &'static str,
    /// The encoding with every field zero; 0 for a row that the listing spells as other instructions.
    pub bits: u32,
    pub fields: SmallVec<[Field; 4]>,
}

pub(super) struct Isa {
    pub table: Table,
    /// One for each row, and then one for each instruction that only the listing uses.
    details: Vec<Detail>,
    /// By key, one more than the position in `details`.
    numbers: Vec<Option<NonZeroU16>>,
}

impl Isa {
    pub fn detail(&self, opcode: Opcode) -> &Detail {
        &self.details[usize::from(opcode.0)]
    }
}

pub(super) static ISA: LazyLock<Isa> = LazyLock::new(|| {
    let (rows, details) = super::rows::all();
    let mut numbers = vec![None; Mn::NAMES.len() * Size::COUNT * Form::COUNT];
    for (number, detail) in (1..).zip(&details) {
        numbers[detail.key.index()] = NonZeroU16::new(number);
    }
    Isa { table: Table::new(REGISTERS, UNITS, &[1, 2, 4, 8, 16], rows), details, numbers }
});
