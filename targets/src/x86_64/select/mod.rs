//! Instruction selection.
//!
//! The bits of a register above its value's width are unspecified, except that an `i1` fills the low byte with 0 or 1.

mod address;
mod condition;
mod float;
mod integer;

use flagmir_mir::target::{Conventions, Selection};
use flagmir_mir::{Emit, Function, Inst, InstData, Op, Result, Type, Value, Values, VectorOp, bail};

use super::X86;
use super::table::{Address, Form, Key, Mn, Size, Write};
use crate::lowering::{narrow_operands, tabulate_edges};

pub(super) struct Selector<'s, 'a> {
    pub x86: &'s X86,
    pub s: &'s mut Selection<'a>,
}

pub(super) fn select(x86: &X86, s: &mut Selection, inst: Inst) -> Result<()> {
    let mut selector = Selector { x86, s };
    let results = selector.f()[inst].results.clone();
    if let Some(value) = selector.select(inst)? {
        selector.s.out.f.replace(results[0], value);
    }
    Ok(())
}

impl Selector<'_, '_> {
    pub fn f(&self) -> &Function {
        self.s.out.f
    }

    /// The memory operand of a load or a store.
    pub fn memory_operand(&mut self, access: Inst) -> Address {
        self.address_of(access)
    }

    /// Gives the first result, if the instruction has one and it is not yet replaced.
    fn select(&mut self, inst: Inst) -> Result<Option<Value>> {
        if let Some(operation) = VectorOp::of(self.f(), inst) {
            return self.select_vector(inst, operation);
        }
        if let Some(store) = self.s.deferred() {
            self.modify_in_place(inst, store);
            return Ok(None);
        }
        let f = self.f();
        let (op, ty) = (f[inst].op, f[inst].results.first().map_or(Type::I64, |&result| f.ty(result)));
        let arg = |index: usize| f[inst].args.get(index).copied();
        let (Some(a), b) = (arg(0), arg(1)) else {
            match op {
                Op::Trap => drop(self.s.out.emit(Mn::Ud2.only().with(&[]), &[])),
                _ => self.s.out.append(inst),
            }
            return Ok(None);
        };
        let b = b.unwrap_or(a);
        Ok(Some(match op {
            Op::Add | Op::PtrAdd => self.add(f.result(inst), a, b, ty),
            Op::Sub => self.subtract(a, b, ty),
            Op::Mul => self.multiply(a, b, ty),
            Op::And | Op::Or | Op::Xor => self.logic(op, a, b, ty),
            Op::Shl | Op::LShr | Op::AShr | Op::RotL | Op::RotR => self.shift(op, a, b, ty),
            Op::UDiv | Op::SDiv | Op::URem | Op::SRem => self.divide(op, a, b, ty),
            Op::Clz => self.unary(Mn::Lzcnt.key(Size::of(ty), Form::R), a, ty),
            Op::Ctz => self.unary(Mn::Tzcnt.key(Size::of(ty), Form::R), a, ty),
            Op::Popcnt => self.unary(Mn::Popcnt.key(Size::of(ty), Form::R), a, ty),
            Op::Bswap => self.make(Mn::Bswap.key(Size::of(ty), Form::R), &[a], ty),
            Op::AddC | Op::SubB => self.add_with_carry(inst),
            Op::UMulW | Op::SMulW => self.multiply_wide(inst),
            Op::ZExt | Op::IntToPtr => self.zero_extend(a, ty),
            Op::SExt => self.sign_extend(a, ty),
            Op::Trunc | Op::PtrToInt if ty == Type::I1 => {
                let one = self.s.out.int(Type::I32, 1);
                self.make(Mn::And.key(Size::D, Form::Ri), &[a, one], ty)
            }
            Op::Opaque if !f.is_computed(a) => self.x86.load_constant(&mut self.s.out, self.s.symbols, a),
            Op::Trunc | Op::PtrToInt | Op::Opaque => a,
            Op::ICmp(_) | Op::FCmp(_) => self.compare_to_bit(inst),
            Op::Select if ty.is_float() => self.select_float(f.args(inst), ty),
            Op::Select => self.select_integer(f.args(inst), ty),
            Op::Load => self.load(inst, ty),
            Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FSqrt | Op::FNeg | Op::FAbs => {
                self.float_arithmetic(op, a, b, ty)
            }
            Op::FConvert | Op::SIToF | Op::FToSI | Op::Bitcast => self.convert_float(op, a, ty),
            _ => return self.effect(inst).map(|()| None),
        }))
    }

    fn effect(&mut self, inst: Inst) -> Result<()> {
        let f = self.f();
        match f[inst].op {
            Op::Store => self.store(inst),
            Op::Branch => self.branch(f.arg(inst, 0)),
            Op::Switch => return self.switch(inst),
            Op::Return | Op::Call(_) => self.extend_for_convention(inst),
            op => bail!("x86-64 has no instruction for `{}`", op.name()),
        }
        Ok(())
    }

    fn extend_for_convention(&mut self, inst: Inst) {
        for (at, signed) in narrow_operands(self.f(), inst) {
            let arg = self.f().arg(inst, at);
            self.s.out.f[inst].args[at] =
                if signed { self.sign_extend(arg, Type::I32) } else { self.zero_extend(arg, Type::I32) };
        }
        self.s.out.append(inst);
    }

    fn switch(&mut self, inst: Inst) -> Result<()> {
        let index = self.zero_extend(self.f().arg(inst, 0), Type::I64);
        self.s.out.emit(Mn::Switch.only().with(&[index]), &[]);
        tabulate_edges(self.s, inst)
    }

    fn make(&mut self, key: Key, args: &[Value], ty: Type) -> Value {
        self.s.out.make(key.with(args), ty)
    }

    /// The value as an immediate operand, if it is a constant that can be one.
    fn immediate(&mut self, value: Value) -> Option<Value> {
        let constant = i32::try_from(self.f().signed(value)?).ok()?;
        Some(self.s.out.int(Type::I64, if self.f().ty(value) == Type::I1 { constant & 1 } else { constant }))
    }

    /// `key` with `last` after `first`: from memory if it is a load as wide as the operation, else from a register.
    fn with_last_operand(&mut self, key: Key, first: &[Value], last: Value, flags: &[Value]) -> InstData {
        let ty = self.f().ty(last);
        match self.s.foldable_load(last).filter(|_| ty.is_float() || (ty != Type::I1 && Size::of(ty) == key.size())) {
            Some(load) => {
                let form = if key.form == Form::R { Form::M } else { Form::Rm };
                self.address_of(load).between(Key { form, ..key }, first, flags)
            }
            None => key.with(&first.iter().chain([&last]).chain(flags).copied().collect::<Values>()),
        }
    }

    fn unary(&mut self, key: Key, operand: Value, ty: Type) -> Value {
        let data = self.with_last_operand(key, &[], operand, &[]);
        self.s.out.make(data, ty)
    }

    /// One of the arithmetic family, in the best form for its second operand.
    fn binary(&mut self, mn: Mn, size: Size, [a, b]: [Value; 2], flags: &[Value]) -> InstData {
        match self.immediate(b) {
            Some(constant) => {
                mn.key(size, Form::Ri).with(&[a, constant].iter().chain(flags).copied().collect::<Values>())
            }
            None => self.with_last_operand(mn.key(size, Form::Rr), &[a], b, flags),
        }
    }

    /// Orders operands that commute: second the one that needs no register, and first one that may be overwritten.
    fn commuted(&self, a: Value, b: Value) -> [Value; 2] {
        let rank = |value| match () {
            _ if !self.f().is_computed(value) => 3,
            _ if self.s.foldable_load(value).is_some() => 2,
            _ => u8::from(!self.s.has_one_use(value) || self.s.home(value) != Some(self.s.block)),
        };
        if rank(a) > rank(b) { [b, a] } else { [a, b] }
    }
}
