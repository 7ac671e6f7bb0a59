//! How C passes POST's values, and how it lays out an array's view.

use flagmir_mir::target::Target;
use flagmir_mir::{Builder, Emit, Extension, Op, Param, Result, Signature, Type, Value, bail, ensure};

use super::ir::{DType, Function};
use super::number::Number;

/// Where a view has its rank and the address of its shape. It starts with the address of its data.
pub(super) const RANK_AT: i32 = 8;
pub(super) const SHAPE_AT: i32 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Complexes {
    /// Each part in a float register.
    InPairs,
    /// The same, but two singles share one.
    Packed,
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Abi {
    pub pointer_bytes: i32,
    complexes: Complexes,
}

impl Abi {
    const FLOAT_REGISTERS: usize = 8;

    pub fn of(target: &dyn Target) -> Self {
        let complexes = match target.name().split('-').next() {
            _ if target.name().contains("windows") => Complexes::Unknown,
            Some("x86_64") => Complexes::Packed,
            Some("aarch64") => Complexes::InPairs,
            _ => Complexes::Unknown,
        };
        Self { pointer_bytes: i32::from(target.traits().pointer_bits / 8), complexes }
    }

    pub fn strides_at(self) -> i32 {
        SHAPE_AT + self.pointer_bytes
    }

    pub fn offset_at(self) -> i32 {
        SHAPE_AT + 2 * self.pointer_bytes
    }

    /// For calls between POST functions, where every part is a value of its own.
    pub fn internal(self) -> Self {
        Self { complexes: Complexes::InPairs, ..self }
    }

    fn packs(self, dtype: DType) -> bool {
        dtype == DType::Complex64 && self.complexes == Complexes::Packed
    }

    fn params(self, dtype: DType) -> impl Iterator<Item = Param> {
        let extension = match dtype {
            _ if dtype >= DType::Int32 => Extension::None,
            _ if dtype.is_signed() => Extension::Sign,
            _ => Extension::Zero,
        };
        let (ty, count) =
            if self.packs(dtype) { (Type::F64, 1) } else { (dtype.ty(), 1 + usize::from(dtype.is_complex())) };
        std::iter::repeat_n(Param { extension, ..ty.into() }, count)
    }

    /// A parameter without a type is an array.
    pub fn signature(self, params: impl IntoIterator<Item = Option<DType>>, result: Option<DType>) -> Signature {
        let mut signature = Signature::default();
        for param in params {
            signature.params.extend(param.map_or(vec![Type::Ptr.into()], |dtype| self.params(dtype).collect()));
        }
        signature.results.extend(result.into_iter().flat_map(|dtype| self.params(dtype)));
        signature
    }

    pub fn signature_of(self, function: &Function) -> Signature {
        self.signature(function.params.iter().map(|param| (!param.is_array).then_some(param.dtype)), function.result)
    }

    /// Checks that C passes these values as [`Abi::signature`] says.
    pub fn check(self, params: impl IntoIterator<Item = DType>, result: Option<DType>) -> Result<()> {
        let mut floats = 0;
        for (dtype, is_param) in params.into_iter().map(|dtype| (dtype, true)).chain(result.map(|dtype| (dtype, false)))
        {
            floats += self.params(dtype).filter(|param| param.ty.is_float()).count();
            if dtype.is_complex() && self.complexes == Complexes::Unknown {
                bail!("this target cannot pass a complex number to or from C");
            }
            let fits = !dtype.is_complex() || !is_param || floats <= Self::FLOAT_REGISTERS;
            ensure!(fits, "a complex parameter must come among the first {} floats", Self::FLOAT_REGISTERS);
        }
        Ok(())
    }

    pub fn pass(self, b: &mut Builder, number: Number, args: &mut Vec<Value>) {
        let Some(imaginary) = number.imaginary.filter(|_| self.packs(number.dtype)) else {
            return args.extend(number.parts());
        };
        let [low, high] = [number.value, imaginary].map(|part| {
            let bits = b.op(Op::Bitcast, &[part], Type::I32);
            b.zext(bits, Type::I64)
        });
        let high = b.op_imm(Op::Shl, high, 32);
        let both = b.or(low, high);
        args.push(b.op(Op::Bitcast, &[both], Type::F64));
    }

    /// Takes a number from values that [`Abi::signature`] describes.
    pub fn receive(self, b: &mut Builder, dtype: DType, values: &mut impl Iterator<Item = Value>) -> Number {
        let mut next = || values.next().expect("the signature has this value");
        if !self.packs(dtype) {
            return Number::from_parts(dtype, |_| next());
        }
        let both = b.op(Op::Bitcast, &[next()], Type::I64);
        Number::from_parts(dtype, |part| {
            let shifted = b.op_imm(Op::LShr, both, 32 * part as u8);
            let bits = b.trunc(shifted, Type::I32);
            b.op(Op::Bitcast, &[bits], Type::F32)
        })
    }

    /// Calls a function of the C runtime.
    pub fn call(self, b: &mut Builder, name: &str, numbers: &[Number], result: DType) -> Result<Number> {
        self.check(numbers.iter().map(|number| number.dtype), Some(result))?;
        let (callee, mut args) = (b.address_of(name), Vec::new());
        numbers.iter().for_each(|&number| self.pass(b, number, &mut args));
        let results =
            b.call(callee, self.signature(numbers.iter().map(|number| Some(number.dtype)), Some(result)), &args);
        Ok(self.receive(b, result, &mut results.into_iter()))
    }
}
