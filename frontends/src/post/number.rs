//! POST's types as the MIR's, and C's conversions between them.

use flagmir_mir::{Builder, Emit, FloatCond, IntCond, Op, Type, Value};

use super::ir::DType::{self, *};

impl DType {
    pub(super) fn is_supported(self) -> bool {
        self <= Complex128
    }

    pub(super) fn is_integer(self) -> bool {
        self <= UInt64
    }

    pub(super) fn is_signed(self) -> bool {
        matches!(self, Int8 | Int16 | Int32 | Int64)
    }

    pub(super) fn is_complex(self) -> bool {
        matches!(self, Complex64 | Complex128)
    }

    /// The type of a complex number's parts, or any other type itself.
    pub(super) fn real(self) -> DType {
        match self {
            Complex64 => Float32,
            Complex128 => Float64,
            other => other,
        }
    }

    /// The type of each part.
    pub(super) fn ty(self) -> Type {
        match self.real() {
            Bool => Type::I1,
            Int8 | UInt8 => Type::I8,
            Int16 | UInt16 => Type::I16,
            Int32 | UInt32 => Type::I32,
            Float32 => Type::F32,
            Float64 => Type::F64,
            _ => Type::I64,
        }
    }

    /// C's usual arithmetic conversions.
    pub(super) fn common(self, other: DType) -> DType {
        match self.real().max(other.real()).max(Int32) {
            Float32 if self.is_complex() || other.is_complex() => Complex64,
            Float64 if self.is_complex() || other.is_complex() => Complex128,
            real => real,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Number {
    pub dtype: DType,
    /// The real part, if there are two.
    pub value: Value,
    pub imaginary: Option<Value>,
}

impl Number {
    pub fn new(dtype: DType, value: Value) -> Self {
        Self { dtype, value, imaginary: None }
    }

    /// Takes each part in turn from `part`.
    pub fn from_parts(dtype: DType, mut part: impl FnMut(usize) -> Value) -> Self {
        Self { dtype, value: part(0), imaginary: dtype.is_complex().then(|| part(1)) }
    }

    pub fn parts(self) -> impl Iterator<Item = Value> {
        std::iter::once(self.value).chain(self.imaginary)
    }

    pub fn load(b: &mut Builder, dtype: DType, pointer: Value) -> Self {
        if dtype == Bool {
            return Self::load(b, UInt8, pointer).to(b, Bool);
        }
        Self::from_parts(dtype, |part| b.load(dtype.ty(), pointer, part as i32 * dtype.ty().bytes(0) as i32))
    }

    pub fn store(self, b: &mut Builder, pointer: Value) {
        let stored = if self.dtype == Bool { self.to(b, UInt8) } else { self };
        for (offset, part) in (0..).step_by(stored.dtype.ty().bytes(0) as usize).zip(stored.parts()) {
            b.store(part, pointer, offset);
        }
    }

    pub fn is_true(self, b: &mut Builder) -> Value {
        let zero = b.int(self.dtype.ty(), 0);
        match (self.dtype, self.imaginary) {
            (Bool, _) => self.value,
            (dtype, _) if dtype.is_integer() => b.icmp(IntCond::Ne, self.value, zero),
            (_, imaginary) => {
                let real = b.fcmp(FloatCond::Une, self.value, zero);
                let imaginary = imaginary.map(|part| b.fcmp(FloatCond::Une, part, zero));
                imaginary.map_or(real, |imaginary| b.or(real, imaginary))
            }
        }
    }

    pub fn to(self, b: &mut Builder, dtype: DType) -> Self {
        if dtype == Bool {
            return Self::new(Bool, self.is_true(b));
        }
        Self::from_parts(dtype, |part| match self.parts().nth(part) {
            Some(value) => convert(b, value, self.dtype.real(), dtype.real()),
            None => b.int(dtype.ty(), 0),
        })
    }
}

fn convert(b: &mut Builder, value: Value, from: DType, to: DType) -> Value {
    let through = |b: &mut Builder, middle| {
        let value = convert(b, value, from, middle);
        convert(b, value, middle, to)
    };
    match (from.is_integer(), to.is_integer()) {
        _ if from == to => value,
        (true, true) => b.resize(value, to.ty(), from.is_signed()),
        (false, false) => b.op(Op::FConvert, &[value], to.ty()),
        // A float out of range is undefined in C. These detours give what C compilers do.
        _ if from < Int32 || to < Int32 => through(b, Int32),
        (false, true) if to == UInt32 => through(b, Int64),
        (true, false) => b.op(if from.is_signed() { Op::SIToF } else { Op::UIToF }, &[value], to.ty()),
        (false, true) => b.op(if to.is_signed() { Op::FToSI } else { Op::FToUI }, &[value], to.ty()),
    }
}
