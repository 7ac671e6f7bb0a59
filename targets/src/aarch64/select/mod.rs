//! Instruction selection.
//!
//! The bits of a register above its value's width are unspecified, except that an `i1` fills it with 0 or 1.

mod carry;
mod condition;
mod integer;
mod memory;
mod operand;
mod shuffle;
mod vector;

use flagmir_mir::target::Selection;
use flagmir_mir::{Emit, Function, Inst, Op, Result, Type, Value, VectorOp, bail};

use super::table::{Form, Key, Mn, Size};
use crate::lowering::{Write, narrow_operands, tabulate_edges};

struct Selector<'s, 'a> {
    s: &'s mut Selection<'a>,
}

pub(super) fn select(s: &mut Selection, inst: Inst) -> Result<()> {
    let mut selector = Selector { s };
    match selector.f()[inst].results.first().copied().filter(|_| !matches!(selector.f()[inst].op, Op::Call(_))) {
        Some(result) => selector.value(inst).map(|value| selector.s.out.f.replace(result, value)),
        None => selector.effect(inst),
    }
}

impl Selector<'_, '_> {
    fn f(&self) -> &Function {
        self.s.out.f
    }

    /// Gives what stands for the first result.
    fn value(&mut self, inst: Inst) -> Result<Value> {
        let f = self.f();
        if let Some(operation) = VectorOp::of(f, inst) {
            return self.vector(inst, operation);
        }
        let (op, ty, a, b) = (f[inst].op, f.ty(f.result(inst)), f.arg(inst, 0), f.arg(inst, f[inst].args.len() - 1));
        let (size, from) = (Size::of(ty), Size::of(f.ty(a)));
        let binary = |this: &mut Self, mn: Mn| this.make(mn.key(size, Form::Rr), &[a, b], ty);
        let unary = |this: &mut Self, mn: Mn, size| this.make(mn.key(size, Form::R), &[a], ty);
        let convert = |this: &mut Self, mn: Mn, float: Size, integer: Size| {
            this.make(mn.key(float, if integer == Size::X { Form::Int64 } else { Form::Int32 }), &[a], ty)
        };
        Ok(match op {
            Op::Add | Op::PtrAdd => self.add(a, b, ty),
            Op::Sub => self.subtract(a, b, ty),
            Op::Mul => self.multiply(a, b, ty),
            Op::And | Op::Or | Op::Xor => self.logic(op, a, b, ty),
            Op::Shl | Op::LShr | Op::AShr | Op::RotR => self.shift(op, a, b, ty),
            Op::UDiv => binary(self, Mn::Udiv),
            Op::SDiv => binary(self, Mn::Sdiv),
            Op::Clz => unary(self, Mn::Clz, size),
            Op::Bswap => unary(self, Mn::Rev, size),
            Op::Ctz => {
                let reversed = unary(self, Mn::Rbit, size);
                self.make(Mn::Clz.key(size, Form::R), &[reversed], ty)
            }
            Op::Popcnt => self.count_ones(a, ty),
            Op::AddC | Op::SubB => self.add_with_carry(inst),
            Op::UMulW | Op::SMulW => self.multiply_wide(inst),
            Op::ZExt | Op::IntToPtr => self.zero_extend(a, ty),
            Op::SExt => self.sign_extend(a, ty),
            Op::Trunc | Op::PtrToInt if ty == Type::I1 => self.with_constants(Mn::And, Size::W, &[a], &[1], ty),
            Op::Trunc | Op::PtrToInt | Op::Opaque => a,
            Op::ICmp(_) | Op::FCmp(_) => self.compare_to_bit(inst)?,
            Op::Select => self.choose(f.args(inst), ty),
            Op::Load => self.load(inst, ty),
            Op::FAdd => binary(self, Mn::Fadd),
            Op::FSub => binary(self, Mn::Fsub),
            Op::FMul => binary(self, Mn::Fmul),
            Op::FDiv => binary(self, Mn::Fdiv),
            Op::FNeg => unary(self, Mn::Fneg, size),
            Op::FAbs => unary(self, Mn::Fabs, size),
            Op::FSqrt => unary(self, Mn::Fsqrt, size),
            Op::FConvert => unary(self, Mn::Fcvt, from),
            Op::SIToF => convert(self, Mn::Scvtf, size, from),
            Op::UIToF => convert(self, Mn::Ucvtf, size, from),
            Op::FToSI => convert(self, Mn::Fcvtzs, from, size),
            Op::FToUI => convert(self, Mn::Fcvtzu, from, size),
            Op::Bitcast if ty.is_float() => unary(self, Mn::FromBits, size),
            Op::Bitcast => unary(self, Mn::ToBits, from),
            _ => bail!("AArch64 has no instruction for `{}`", op.name()),
        })
    }

    fn effect(&mut self, inst: Inst) -> Result<()> {
        match self.f()[inst].op {
            Op::Store => self.store(inst),
            Op::Branch => self.branch(self.f().arg(inst, 0)),
            Op::Trap => drop(self.s.out.emit(Mn::Brk.only().with(&[]), &[])),
            Op::Switch => {
                let index = self.zero_extend(self.f().arg(inst, 0), Type::I64);
                self.s.out.emit(Mn::Switch.only().with(&[index]), &[]);
                return tabulate_edges(self.s, inst);
            }
            Op::Return | Op::Call(_) => {
                for (at, signed) in narrow_operands(self.f(), inst) {
                    let arg = self.f().arg(inst, at);
                    self.s.out.f[inst].args[at] =
                        if signed { self.sign_extend(arg, Type::I32) } else { self.zero_extend(arg, Type::I32) };
                }
                self.s.out.append(inst);
            }
            op => bail!("AArch64 has no instruction for `{}`", op.name()),
        }
        Ok(())
    }

    fn make(&mut self, key: Key, args: &[Value], ty: Type) -> Value {
        self.s.out.make(key.with(args), ty)
    }

    fn number(&mut self, constant: i64) -> Value {
        self.s.out.int(Type::I64, constant)
    }

    /// An instruction whose operands end with constants.
    fn with_constants(&mut self, mn: Mn, size: Size, registers: &[Value], constants: &[i64], ty: Type) -> Value {
        let mut data = mn.key(size, Form::Ri).with(registers);
        data.args.extend(constants.iter().map(|&constant| self.number(constant)));
        self.s.out.make(data, ty)
    }

    /// An integer constant's value; an `i1` is 0 or 1.
    fn constant(&self, value: Value) -> Option<i64> {
        self.f()
            .signed(value)
            .map(|constant| if self.f().ty(value) == Type::I1 { constant & 1 } else { constant } as i64)
    }

    /// The operands of `op`, if it makes the value in this block and for this use alone.
    fn folded<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.s.local(value, op).filter(|_| self.s.has_one_use(value))
    }

    /// The first operand of `op`, if it makes the value in this block with this constant as its second.
    fn with_constant(&self, value: Value, op: Op, constant: i128) -> Option<Value> {
        self.s.local(value, op).filter(|&[_, b]| self.f().signed(b) == Some(constant)).map(|[a, _]| a)
    }
}
