//! Operators and libm, with the meaning that the C backend gives them.

use flagmir_mir::{Builder, Edge, Emit, FloatCond, Function, IntCond, Op, Result, Type, Value, bail, ensure};

use super::abi::Abi;
use super::ir::DType::{self, *};
use super::ir::{Binary, Unary};
use super::number::Number;

const UNARY_LIBM: &str = "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 lgamma log log10 log1p \
    log2 nearbyint rint round sin sinh tan tanh tgamma trunc";
const BINARY_LIBM: &str = "atan2 fmax fmin fmod hypot remainder";

pub(super) struct Arithmetic<'b, 'm> {
    pub b: &'b mut Builder<'m>,
    pub abi: Abi,
}

/// A literal's value, seen through conversions and signs, if it is small enough for every type to hold it exactly.
fn small_literal(f: &Function, mut value: Value) -> Option<f64> {
    let mut sign = 1.0;
    while let Some(inst) = f.producer(value) {
        match f[inst].op {
            Op::FNeg => sign = -sign,
            Op::Sub if f.is_zero(f.arg(inst, 0)) => sign = -sign,
            Op::SIToF | Op::FConvert | Op::SExt => {}
            _ => return None,
        }
        value = f.arg(inst, f[inst].args.len() - 1);
    }
    let number = match (f.ty(value), f.signed(value)?) {
        (Type::F64, bits) => f64::from_bits(bits as u64),
        (Type::I1 | Type::F32, _) => return None,
        (_, integer) => integer as f64,
    };
    (number.abs() < 128.0 && number.fract() == 0.0).then_some(sign * number)
}

impl Arithmetic<'_, '_> {
    fn float(&mut self, ty: Type, number: f64) -> Value {
        if ty == Type::F32 { self.b.f32(number as f32) } else { self.b.f64(number) }
    }

    fn both(&mut self, operands: [Number; 2], dtype: DType) -> [Value; 2] {
        operands.map(|operand| operand.to(self.b, dtype).value)
    }

    /// Calls the version of a libm function that suits the precision.
    fn call_in(&mut self, name: &str, args: &[Number], result: DType) -> Result<Number> {
        self.abi.call(self.b, &format!("{name}{}", if result.real() == Float32 { "f" } else { "" }), args, result)
    }

    pub fn unary(&mut self, op: Unary, a: Number) -> Result<Number> {
        let b = &mut *self.b;
        let parts: Vec<Value> = a.parts().collect();
        Ok(match op {
            Unary::Not => {
                let is_true = a.is_true(b);
                Number::new(Bool, b.not(is_true))
            }
            Unary::Neg if a.dtype.is_integer() => Number::new(a.dtype, b.neg(a.value)),
            Unary::Neg => Number::from_parts(a.dtype, |part| b.fneg(parts[part])),
            Unary::Abs if a.dtype.is_complex() => return self.call_in("cabs", &[a], a.dtype.real()),
            Unary::Abs if a.dtype.is_signed() => {
                let (is_negative, negated) = (b.icmp_imm(IntCond::Slt, a.value, 0), b.neg(a.value));
                Number::new(a.dtype, b.select(is_negative, negated, a.value))
            }
            Unary::Abs if a.dtype.is_integer() => a,
            Unary::Abs => Number::new(a.dtype, b.fabs(a.value)),
        })
    }

    /// The caller converts the answer to `result`.
    pub fn binary(&mut self, op: Binary, mut operands: [Number; 2], result: DType) -> Result<Number> {
        use Binary::*;
        if op == Div {
            operands[0] = operands[0].to(self.b, result);
        }
        let mut dtype = operands[0].dtype.common(operands[1].dtype);
        match op {
            And | Or => {
                let [a, b] = self.both(operands, Bool);
                return Ok(Number::new(Bool, if op == And { self.b.and(a, b) } else { self.b.or(a, b) }));
            }
            Eq | Ne | Lt | Le | Gt | Ge => {
                return self.compare(op, operands, dtype).map(|holds| Number::new(Bool, holds));
            }
            Pow => return self.power(operands, result),
            _ if dtype.is_complex() => return self.complex(op, operands, dtype),
            FloorDiv | Mod if !result.is_integer() => dtype = result,
            // The bits that the result drops have no effect on the others.
            Add | Sub | Mul if dtype.is_integer() && result != Bool && result < dtype => dtype = result,
            _ => {}
        }
        let [a, b] = self.both(operands, dtype);
        let by_kind = |[float, signed, unsigned]: [Op; 3]| match dtype {
            Float32 | Float64 => float,
            _ if dtype.is_signed() => signed,
            _ => unsigned,
        };
        let instruction = match op {
            Add => by_kind([Op::FAdd, Op::Add, Op::Add]),
            Sub => by_kind([Op::FSub, Op::Sub, Op::Sub]),
            Mul => by_kind([Op::FMul, Op::Mul, Op::Mul]),
            Mod if !dtype.is_integer() => {
                return self.call_in("fmod", &[a, b].map(|value| Number::new(dtype, value)), dtype);
            }
            Mod => by_kind([Op::FDiv, Op::SRem, Op::URem]),
            _ => by_kind([Op::FDiv, Op::SDiv, Op::UDiv]),
        };
        let mut value = self.b.op(instruction, &[a, b], dtype.ty());
        if op == FloorDiv && !dtype.is_integer() {
            value = self.floor(value);
        } else if op == FloorDiv && result.is_signed() {
            let remainder = self.b.op(by_kind([Op::FDiv, Op::SRem, Op::URem]), &[a, b], dtype.ty());
            let is_inexact = self.b.icmp_imm(IntCond::Ne, remainder, 0);
            let [first, second] = operands.map(|operand| match operand.dtype.is_signed() {
                true => self.b.icmp_imm(IntCond::Slt, operand.value, 0),
                false => self.b.bool(false),
            });
            let is_negative = self.b.xor(first, second);
            let rounds_down = self.b.and(is_inexact, is_negative);
            let step = self.b.zext(rounds_down, dtype.ty());
            value = self.b.sub(value, step);
        }
        Ok(Number::new(dtype, value))
    }

    fn compare(&mut self, op: Binary, operands: [Number; 2], dtype: DType) -> Result<Value> {
        let (integers, floats) = match op {
            Binary::Eq => (IntCond::Eq, FloatCond::Oeq),
            Binary::Ne => (IntCond::Ne, FloatCond::Une),
            _ if dtype.is_complex() => bail!("complex numbers have no order"),
            Binary::Lt => (IntCond::Slt, FloatCond::Olt),
            Binary::Le => (IntCond::Sle, FloatCond::Ole),
            Binary::Gt => (IntCond::Sgt, FloatCond::Ogt),
            _ => (IntCond::Sge, FloatCond::Oge),
        };
        let [a, b] = operands.map(|operand| operand.to(self.b, dtype));
        if dtype.is_integer() {
            return Ok(self.b.icmp(if dtype.is_signed() { integers } else { integers.unsigned() }, a.value, b.value));
        }
        let real = self.b.fcmp(floats, a.value, b.value);
        let Some((a, b)) = a.imaginary.zip(b.imaginary) else { return Ok(real) };
        let imaginary = self.b.fcmp(floats, a, b);
        Ok(self.b.op(if op == Binary::Eq { Op::And } else { Op::Or }, &[real, imaginary], Type::I1))
    }

    /// A real operand has no imaginary part, not even a zero.
    fn complex(&mut self, op: Binary, operands: [Number; 2], dtype: DType) -> Result<Number> {
        let [x, y] =
            operands.map(|number| number.to(self.b, if number.dtype.is_complex() { dtype } else { dtype.real() }));
        let (ty, b) = (dtype.ty(), &mut *self.b);
        let real_op = match op {
            Binary::Add => Op::FAdd,
            Binary::Sub => Op::FSub,
            Binary::Mul => Op::FMul,
            Binary::Div => Op::FDiv,
            _ => bail!("complex numbers have no `//` or `%`"),
        };
        let imaginary = match (op, x.imaginary, y.imaginary) {
            (Binary::Mul | Binary::Div, Some(x_imaginary), Some(y_imaginary)) => {
                return self.complex_product(op, [x.value, x_imaginary, y.value, y_imaginary], dtype);
            }
            (_, Some(first), Some(second)) => b.op(real_op, &[first, second], ty),
            (Binary::Mul | Binary::Div, Some(first), None) => b.op(real_op, &[first, y.value], ty),
            (Binary::Mul, None, Some(second)) => b.fmul(x.value, second),
            (Binary::Sub, None, Some(second)) => b.fneg(second),
            (_, Some(only), None) | (_, None, Some(only)) => only,
            (_, None, None) => unreachable!("one operand is complex"),
        };
        Ok(Number { dtype, value: b.op(real_op, &[x.value, y.value], ty), imaginary: Some(imaginary) })
    }

    /// The C runtime divides, and recovers the infinities of a product that came out as NaN.
    fn complex_product(&mut self, op: Binary, parts @ [a, b, c, d]: [Value; 4], dtype: DType) -> Result<Number> {
        let args = parts.map(|part| Number::new(dtype.real(), part));
        let routine = |verb| format!("__{verb}{}c3", if dtype == Complex64 { 's' } else { 'd' });
        if op == Binary::Div {
            return self.abi.call(self.b, &routine("div"), &args, dtype);
        }
        let [ac, bd, ad, bc] = [(a, c), (b, d), (a, d), (b, c)].map(|(x, y)| self.b.fmul(x, y));
        let plain = [self.b.fsub(ac, bd), self.b.fadd(ad, bc)];
        let (careful, done) = (self.b.block(), self.b.block());
        let product = Number::from_parts(dtype, |_| self.b.block_param(done, dtype.ty()));
        let has_nan = self.b.fcmp(FloatCond::Uno, plain[0], plain[1]);
        self.b.branch_with(has_nan, Edge::new(careful, &[]), Edge::new(done, &plain));
        self.b.switch_to(careful);
        let recovered: Vec<Value> = self.abi.call(self.b, &routine("mul"), &args, dtype)?.parts().collect();
        self.b.jump(done, &recovered);
        self.b.switch_to(done);
        Ok(product)
    }

    fn power(&mut self, operands: [Number; 2], result: DType) -> Result<Number> {
        let dtype = match result {
            Bool => Float64,
            _ if result.is_signed() => Int64,
            _ if result.is_integer() => UInt64,
            _ => result,
        };
        let [base, exponent] = operands.map(|operand| operand.to(self.b, dtype));
        // GCC makes these two rewrites, which can change the last bit.
        let value = match small_literal(self.b.function(), exponent.value) {
            _ if dtype.is_complex() => return self.call_in("cpow", &[base, exponent], dtype),
            literal if dtype.is_integer() => self.integer_power(base.value, exponent, literal),
            Some(2.0) => self.b.fmul(base.value, base.value),
            Some(-1.0) => {
                let one = self.float(dtype.ty(), 1.0);
                self.b.fdiv(one, base.value)
            }
            _ => return self.call_in("pow", &[base, exponent], dtype),
        };
        Ok(Number::new(dtype, value))
    }

    /// Squares and multiplies. A negative exponent gives 0.
    fn integer_power(&mut self, base: Value, exponent: Number, literal: Option<f64>) -> Value {
        let b = &mut *self.b;
        let [zero, one] = [0, 1].map(|number| b.int(Type::I64, number));
        if let Some(exponent @ 0.0..) = literal {
            return (0..7).rev().fold(one, |power, bit| {
                let square = b.mul(power, power);
                if (exponent as u8) >> bit & 1 == 1 { b.mul(square, base) } else { square }
            });
        }
        let (round, done) = (b.block(), b.block());
        let [power, square, bits, answer] = [round, round, round, done].map(|block| b.block_param(block, Type::I64));
        let is_negative =
            if exponent.dtype.is_signed() { b.icmp(IntCond::Slt, exponent.value, zero) } else { b.bool(false) };
        b.branch_with(is_negative, Edge::new(done, &[zero]), Edge::new(round, &[one, base, exponent.value]));
        b.switch_to(round);
        let (is_odd, product) = (b.trunc(bits, Type::I1), b.mul(power, square));
        let next = [b.select(is_odd, product, power), b.mul(square, square), b.lshr(bits, one)];
        let has_more = b.icmp(IntCond::Ne, next[2], zero);
        b.branch_with(has_more, Edge::new(round, &next), Edge::new(done, &next[..1]));
        b.switch_to(done);
        answer
    }

    fn copy_sign(&mut self, magnitude: Value, sign: Value) -> Value {
        let (ty, b) = (self.b.ty(sign), &mut *self.b);
        let [magnitude, sign] = [magnitude, sign].map(|float| b.op(Op::Bitcast, &[float], Type::Int(ty.bits(0))));
        let top = 1i128 << (ty.bits(0) - 1);
        let (magnitude, sign) = (b.op_imm(Op::And, magnitude, top - 1), b.op_imm(Op::And, sign, top));
        let bits = b.or(magnitude, sign);
        b.op(Op::Bitcast, &[bits], ty)
    }

    /// Adding the least float that has no fraction rounds a smaller one to a whole number.
    fn floor(&mut self, x: Value) -> Value {
        let ty = self.b.ty(x);
        let least_whole = 2f64.powi(if ty == Type::F32 { 23 } else { 52 });
        let [zero, one, whole] = [0.0, 1.0, least_whole].map(|number| self.float(ty, number));
        let size = self.b.fabs(x);
        let shifted = self.b.fadd(size, whole);
        let rounded = self.b.fsub(shifted, whole);
        let nearest = self.copy_sign(rounded, x);
        let (is_above, has_fraction) =
            (self.b.fcmp(FloatCond::Ogt, nearest, x), self.b.fcmp(FloatCond::Olt, size, whole));
        let excess = self.b.select(is_above, one, zero);
        let floor = self.b.fsub(nearest, excess);
        self.b.select(has_fraction, floor, x)
    }

    /// Always the double version, as in C.
    pub fn libm(&mut self, name: &str, args: &[Number]) -> Result<Number> {
        let is_in = |list: &str| list.split(' ').any(|known| known == name);
        let count = if is_in(BINARY_LIBM) || is_in("pow copysign") { 2 } else { 1 };
        let is_known = count == 2 || is_in(UNARY_LIBM) || is_in("sqrt fabs floor ceil isnan isinf isfinite");
        ensure!(is_known, "libm has no function `{name}`");
        ensure!(args.len() == count, "`{name}` takes {count} argument(s)");
        let args: Vec<Number> = args.iter().map(|arg| arg.to(self.b, Float64)).collect();
        let (x, infinity) = (args[0].value, self.b.f64(f64::INFINITY));
        let (dtype, value) = match name {
            "pow" => return self.power([args[0], args[1]], Float64),
            "copysign" => (Float64, self.copy_sign(x, args[1].value)),
            "sqrt" => (Float64, self.b.fsqrt(x)),
            "fabs" => (Float64, self.b.fabs(x)),
            "floor" => (Float64, self.floor(x)),
            "ceil" => {
                let negated = self.b.fneg(x);
                let floor = self.floor(negated);
                (Float64, self.b.fneg(floor))
            }
            "isnan" => (Bool, self.b.fcmp(FloatCond::Uno, x, x)),
            "isfinite" => {
                let size = self.b.fabs(x);
                (Bool, self.b.fcmp(FloatCond::Olt, size, infinity))
            }
            // glibc's gives the sign.
            "isinf" => {
                let [above, below] = [f64::INFINITY, f64::NEG_INFINITY].map(|limit| {
                    let limit = self.b.f64(limit);
                    let is_there = self.b.fcmp(FloatCond::Oeq, x, limit);
                    self.b.zext(is_there, Type::I32)
                });
                (Int32, self.b.sub(above, below))
            }
            _ => return self.abi.call(self.b, name, &args, Float64),
        };
        Ok(Number::new(dtype, value))
    }
}
