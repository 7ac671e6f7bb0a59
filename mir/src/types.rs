//! Types of values, and signatures of functions.

use std::fmt;

use crate::Lane;
use crate::target::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// An integer of this many bits. Signedness belongs to operations.
    Int(u16),
    F32,
    F64,
    Ptr,
    /// The content of one CPU flag; not in the portable phase.
    Flag(Unit),
    /// This many lanes; see [`Type::times`].
    Vector(Lane, u8),
}

impl Type {
    pub const I1: Type = Type::Int(1);
    pub const I8: Type = Type::Int(8);
    pub const I16: Type = Type::Int(16);
    pub const I32: Type = Type::Int(32);
    pub const I64: Type = Type::Int(64);
    pub const I128: Type = Type::Int(128);
    pub const MAX_INT_BITS: u16 = 8192;

    pub fn is_int(self) -> bool {
        matches!(self, Type::Int(_))
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64)
    }

    pub fn int_bits(self) -> Option<u16> {
        if let Type::Int(bits) = self { Some(bits) } else { None }
    }

    pub fn unit(self) -> Option<Unit> {
        if let Type::Flag(unit) = self { Some(unit) } else { None }
    }

    pub fn bits(self, pointer_bits: u16) -> u16 {
        match self {
            Type::Int(bits) => bits,
            Type::F32 => 32,
            Type::F64 => 64,
            Type::Ptr => pointer_bits,
            Type::Flag(_) => 1,
            Type::Vector(lane, lanes) => [1, 8, 16, 32, 64, 32, 64][lane as usize] * u16::from(lanes),
        }
    }

    /// How many bytes a load or store of this type touches.
    pub fn bytes(self, pointer_bits: u16) -> u32 {
        u32::from(self.bits(pointer_bits)).div_ceil(8)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Type::Int(bits) => write!(out, "i{bits}"),
            Type::F32 => out.write_str("f32"),
            Type::F64 => out.write_str("f64"),
            Type::Ptr => out.write_str("ptr"),
            Type::Flag(_) => out.write_str("flag"),
            Type::Vector(lane, lanes) => write!(out, "v{lanes}{}", lane.ty()),
        }
    }
}

/// How a narrow integer fills its register when it is passed or returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Extension {
    #[default]
    None,
    Zero,
    Sign,
}

/// What a parameter means to the calling convention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Plain,
    /// A pointer to bytes that are copied for the callee.
    ByVal { size: u32, align: u32 },
    /// A pointer to where the callee writes its result.
    StructReturn,
    /// The lowest of this many consecutive words that were one wide integer, and that conventions place together.
    Wide { words: u16 },
    /// The first of this many consecutive values of one type that were a structure. Some conventions place them together.
    Group { count: u16 },
}

/// A parameter or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    pub ty: Type,
    pub extension: Extension,
    pub role: Role,
    /// During the call, memory that is written and is reached through this pointer is reached through no other.
    pub noalias: bool,
}

impl From<Type> for Param {
    fn from(ty: Type) -> Self {
        Self { ty, extension: Extension::None, role: Role::Plain, noalias: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    pub params: Vec<Param>,
    pub results: Vec<Param>,
    /// In a call to a variadic function, how many of `params` it declares.
    pub fixed_params: Option<u32>,
    /// One of the target's calling conventions, or its default.
    pub convention: Option<Box<str>>,
}

impl Signature {
    pub fn new(params: &[Type], results: &[Type]) -> Self {
        let plain = |types: &[Type]| types.iter().map(|&ty| ty.into()).collect();
        Self { params: plain(params), results: plain(results), ..Self::default() }
    }

    pub fn param_types(&self) -> impl ExactSizeIterator<Item = Type> + '_ {
        self.params.iter().map(|param| param.ty)
    }

    pub fn result_types(&self) -> impl ExactSizeIterator<Item = Type> + '_ {
        self.results.iter().map(|result| result.ty)
    }

    pub fn has_types_of(&self, other: &Signature) -> bool {
        self.param_types().eq(other.param_types()) && self.result_types().eq(other.result_types())
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let list = |params: &[Param]| params.iter().map(|param| param.ty.to_string()).collect::<Vec<_>>().join(", ");
        write!(out, "({}) -> ({})", list(&self.params), list(&self.results))
    }
}
