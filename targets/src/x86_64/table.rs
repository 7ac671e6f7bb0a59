//! The instruction table's shape: how a row is named, found and encoded. The rows are in [`super::rows`].

use std::sync::LazyLock;

use flagmir_mir::target::{Opcode, Row, Table};
use flagmir_mir::{Function, Inst, InstData, Op, Sequence, Type, Value};
use iced_x86::Code;
use smallvec::SmallVec;

use super::Level;
use super::registers::{Cc, REGISTERS, UNITS};
pub(super) use crate::lowering::{Address, Write};

/// A family of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mn {
    Add,
    Adc,
    Sub,
    Sbb,
    And,
    Or,
    Xor,
    Cmp,
    Test,
    Adcx,
    Adox,
    Inc,
    Dec,
    Neg,
    Not,
    Andn,
    Shl,
    Shr,
    Sar,
    Rol,
    Ror,
    Shlx,
    Shrx,
    Sarx,
    Rorx,
    Imul,
    MulWide,
    ImulWide,
    Mulx,
    Div,
    Idiv,
    SignFill,
    Lzcnt,
    Tzcnt,
    Popcnt,
    Bswap,
    Mov,
    Movzx,
    Movsx,
    Lea,
    Got,
    Zero,
    BorrowMask,
    Set,
    Cmov32,
    Cmov64,
    Clc,
    Stc,
    RestoreCf,
    RestoreOf,
    ClearOf,
    SetOf,
    J,
    Jrcxnz,
    Switch,
    Call,
    Ret,
    Leave,
    TailCall,
    Cpuid,
    Xgetbv,
    Ud2,
    Push,
    Pop,
    Grow,
    Probe,
    SetFrame,
    AlignStack,
    ResetStack,
    SaveVector,
    FAdd,
    FSub,
    FMul,
    FDiv,
    FSqrt,
    FMin,
    FMax,
    FAnd,
    FAndn,
    FOr,
    FXor,
    FCompare,
    FMask,
    FConvert,
    FMov,
    FZero,
    FConst,
    FromInt32,
    FromInt64,
    ToInt32,
    ToInt64,
    FromBits,
    ToBits,
    /// Any row of [`super::vector`], which has its own keys.
    Vector,
    ZeroUpper,
    RestoreVector,
}

impl Mn {
    const COUNT: usize = Mn::RestoreVector as usize + 1;
}

/// Which operands are registers (`r`), memory (`m`) or constants (`i`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    None,
    R,
    M,
    Rr,
    Rm,
    Ri,
    Mr,
    Mi,
    Rri,
}

impl Form {
    const COUNT: usize = Form::Rri as usize + 1;

    pub fn suffix(self) -> &'static str {
        ["", ".r", ".m", ".rr", ".rm", ".ri", ".mr", ".mi", ".rri"][self as usize]
    }
}

/// The width of an operand in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Size {
    B,
    W,
    D,
    Q,
    Xmm,
    Ymm,
    Zmm,
    Mask,
}

impl Size {
    pub const INTEGERS: [Size; 4] = [Size::B, Size::W, Size::D, Size::Q];

    pub fn of(ty: Type) -> Size {
        match ty.bits(64) {
            ..=8 => Size::B,
            16 => Size::W,
            32 => Size::D,
            _ => Size::Q,
        }
    }

    /// The size to compute in when the bits above do not matter.
    pub fn at_least_32(self) -> Size {
        self.max(Size::D)
    }

    pub fn bits(self) -> u16 {
        8 << self as u16
    }

    pub fn ty(self) -> Type {
        Type::Int(self.bits())
    }
}

/// A scalar float instruction's precision, and whether it has the VEX encoding and so a separate destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    Single,
    Double,
    VexSingle,
    VexDouble,
}

/// Identifies a row. `variant` is a [`Size`], a [`Cc`] or a [`Scalar`], as the family needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    pub mn: Mn,
    pub variant: u8,
    pub form: Form,
}

pub(super) trait Variant: Copy {
    fn number(self) -> u8;
}

macro_rules! variants {
    ($($ty:ty),*) => {$(
        impl Variant for $ty {
            fn number(self) -> u8 {
                self as u8
            }
        }
    )*};
}

variants!(Size, Cc, Scalar, bool);

impl Mn {
    pub fn key(self, variant: impl Variant, form: Form) -> Key {
        Key { mn: self, variant: variant.number(), form }
    }

    /// The only row of its family.
    pub fn only(self) -> Key {
        self.key(false, Form::None)
    }
}

impl Key {
    pub fn of(f: &Function, inst: Inst) -> Option<Key> {
        if let Op::Machine(opcode) = f[inst].op { Some(ISA.detail(opcode).key) } else { None }
    }

    fn index(self) -> usize {
        (self.mn as usize * 16 + usize::from(self.variant)) * Form::COUNT + self.form as usize
    }

    pub fn find(self) -> Option<Opcode> {
        ISA.opcodes[self.index()]
    }

    pub fn opcode(self) -> Opcode {
        self.find().unwrap_or_else(|| panic!("the table has no {self:?}"))
    }

    pub fn with(self, args: &[Value]) -> InstData {
        InstData::new(Op::Machine(self.opcode()), args)
    }

    pub fn size(self) -> Size {
        Size::INTEGERS[usize::from(self.variant)]
    }

    pub fn cc(self) -> Cc {
        Cc::ALL[usize::from(self.variant)]
    }
}

/// Where an encoded operand comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Field {
    Result(u8, Size),
    Arg(u8, Size),
    /// The memory operand that starts at this argument.
    Mem(u8),
    Imm(u8),
    /// A memory operand of one lane, which goes to every lane.
    Broadcast(u8),
    /// The mask register, and whether the lanes that it does not select become zero. This comes last.
    Mask(u8, bool),
}

/// What x86-64 adds to a [`Row`].
pub(super) struct Detail {
    pub key: Key,
    pub level: Level,
    /// Invalid for a row that the listing spells out itself.
    pub code: Code,
    /// The encoding for a constant that fits in a signed byte.
    pub short_code: Option<Code>,
    pub fields: SmallVec<[Field; 4]>,
}

pub(super) struct Isa {
    pub table: Table,
    details: Vec<Detail>,
    opcodes: Vec<Option<Opcode>>,
}

impl Isa {
    pub fn detail(&self, opcode: Opcode) -> &Detail {
        &self.details[usize::from(opcode.0)]
    }
}

pub(super) static ISA: LazyLock<Isa> = LazyLock::new(|| {
    let (rows, details): (Vec<Row>, Vec<Detail>) = super::rows::all();
    let mut opcodes = vec![None; Mn::COUNT * 16 * Form::COUNT];
    for (number, detail) in details.iter().enumerate() {
        opcodes[detail.key.index()] = Some(Opcode(number as u16));
    }
    Isa { table: Table::new(REGISTERS, UNITS, &[1, 2, 4, 8], rows), details, opcodes }
});

impl From<Key> for Op {
    fn from(key: Key) -> Op {
        Op::Machine(key.opcode())
    }
}

pub(super) fn lea(out: &mut Sequence, size: Size, address: Address, ty: Type) -> Value {
    out.make(address.between(Mn::Lea.key(size.at_least_32(), Form::M), &[], &[]), ty)
}
