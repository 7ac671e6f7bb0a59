//! What the rules' external terms mean. `rules/prelude.isle` declares and describes them.

use flagmir_mir::analysis::ranges::Known;
use flagmir_mir::{Def, IntCond, Op, Type, Value};

use super::rewrite::{Expression, Rewriter};
use super::words::{Source, Word};

#[allow(clippy::all, dead_code, irrefutable_let_patterns, non_snake_case, unreachable_code, unreachable_patterns)]
#[allow(unused)]
mod generated {
    extern crate alloc;
    include!(concat!(env!("OUT_DIR"), "/rules.rs"));
}

pub(super) use generated::{constructor_simplify as simplify, constructor_simplify_pair as simplify_pair};

type Pair = [Value; 2];
type Unit = ();

const I1: Type = Type::I1;

/// How a value is made, as the rules see it.
#[derive(Clone, Copy)]
pub enum Node {
    Int(Type, i128),
    Unary(Op, Type, Value),
    Binary(Op, Value, Value),
    Ternary(Op, Value, Value, Value),
    Other,
}

impl Node {
    pub(super) fn of(expression: &Expression) -> Node {
        match *expression.args() {
            [x] => Node::Unary(expression.op, expression.ty, x),
            [x, y] => Node::Binary(expression.op, x, y),
            [x, y, z] => Node::Ternary(expression.op, x, y, z),
            _ => Node::Other,
        }
    }
}

fn when(condition: bool) -> Option<Unit> {
    condition.then_some(())
}

impl Rewriter<'_> {
    fn known(&mut self, value: Value) -> Option<Known> {
        self.ranges.known(self.f, self.flow, value)
    }

    fn bits(&self, ty: Type) -> u32 {
        ty.bits(self.pointer_bits).into()
    }
}

impl generated::Context for Rewriter<'_> {
    #[inline]
    fn view(&mut self, value: Value) -> Node {
        let f = &*self.f;
        match f.def(value) {
            Def::Const(_) if f.ty(value).is_int() => Node::Int(f.ty(value), f.signed(value).unwrap_or(0)),
            Def::Result(inst, _) if f[inst].results.len() == 1 => match *f[inst].args {
                [x] => Node::Unary(f[inst].op, f.ty(value), f.resolve(x)),
                [x, y] => Node::Binary(f[inst].op, f.resolve(x), f.resolve(y)),
                [x, y, z] => Node::Ternary(f[inst].op, f.resolve(x), f.resolve(y), f.resolve(z)),
                _ => Node::Other,
            },
            _ => Node::Other,
        }
    }

    fn build(&mut self, node: &Node) -> Value {
        match *node {
            Node::Int(ty, number) => self.f.constant(ty, number),
            Node::Unary(op, ty, x) => self.make(op, ty, &[x]),
            Node::Binary(op @ Op::ICmp(_), x, y) => self.make(op, Type::I1, &[x, y]),
            Node::Binary(op, x, y) => self.make(op, self.f.ty(x), &[x, y]),
            Node::Ternary(op, x, y, z) => self.make(op, self.f.ty(y), &[x, y, z]),
            Node::Other => unreachable!("no rule builds it"),
        }
    }

    fn pair(&mut self, first: Value, second: Value) -> Pair {
        [first, second]
    }

    fn typed(&mut self, value: Value) -> Type {
        self.f.ty(value)
    }

    fn type_of(&mut self, value: Value) -> Type {
        self.f.ty(value)
    }

    fn power_of_two(&mut self, value: Value) -> Option<i128> {
        let bits = self.f.unsigned(value).filter(|bits| bits.is_power_of_two() && self.f.ty(value).is_int())?;
        Some(bits.trailing_zeros().into())
    }

    fn count(&mut self, value: Value) -> Option<i128> {
        self.f.unsigned(value).filter(|&count| count < self.bits(self.f.ty(value)).into()).map(|count| count as i128)
    }

    fn narrow_const(&mut self, value: Value) -> Option<()> {
        when(self.f.signed(value).is_some() && matches!(self.f.ty(value), Type::Int(..=128)))
    }

    fn variable(&mut self, value: Value) -> Option<()> {
        when(self.f.signed(value).is_none())
    }

    fn bitwise(&mut self, op: &Op) -> Option<()> {
        when(matches!(op, Op::And | Op::Or | Op::Xor))
    }

    fn joining(&mut self, op: &Op) -> Option<()> {
        when(matches!(op, Op::Add | Op::Or | Op::Xor))
    }

    fn word_of(&mut self, x: Value, y: Value) -> Option<Word> {
        self.recent_loads.word_of(self.f, x, y)
    }

    fn load(&mut self, ty: Type, source: Source) -> Value {
        self.make_load(ty, source)
    }

    fn shift(&mut self, op: &Op) -> Option<()> {
        when(matches!(op, Op::Shl | Op::LShr | Op::AShr | Op::RotL | Op::RotR))
    }

    fn equality(&mut self, cond: &IntCond) -> Option<()> {
        when(matches!(cond, IntCond::Eq | IntCond::Ne))
    }

    fn width(&mut self, ty: Type) -> i128 {
        self.bits(ty).into()
    }

    fn offset_type(&mut self) -> Type {
        Type::Int(self.pointer_bits)
    }

    fn plus(&mut self, a: i128, b: i128) -> i128 {
        a + b
    }

    fn minus(&mut self, a: i128, b: i128) -> i128 {
        a - b
    }

    fn inverse(&mut self, cond: &IntCond) -> IntCond {
        cond.inverse()
    }

    fn as_unsigned(&mut self, cond: &IntCond) -> IntCond {
        cond.unsigned()
    }

    fn reflexive(&mut self, cond: &IntCond) -> i128 {
        cond.holds(std::cmp::Ordering::Equal).into()
    }

    fn reduced_count(&mut self, count: Value) -> Option<i128> {
        let (width, count) = (u128::from(self.bits(self.f.ty(count))), self.f.unsigned(count)?);
        (count >= width).then(|| (count % width) as i128)
    }

    fn narrower(&mut self, ty: Type, by: i128) -> Option<Type> {
        let bits = i128::from(self.bits(ty)) - by;
        (by > 0 && matches!(bits, 8 | 16 | 32)).then_some(Type::Int(bits as u16))
    }

    fn null(&mut self) -> Value {
        self.f.constant(Type::Ptr, 0)
    }

    fn selects_in_hardware(&mut self) -> Option<Unit> {
        when(self.target.machine().is_some() && self.target.supports(Op::Select, Type::I32))
    }

    fn less(&mut self, a: i128, b: i128) -> Option<Unit> {
        when(a < b)
    }

    fn equal(&mut self, a: i128, b: i128) -> Option<Unit> {
        when(a == b)
    }

    fn same(&mut self, a: Type, b: Type) -> Option<Unit> {
        when(a == b)
    }

    fn differ(&mut self, a: Type, b: Type) -> Option<Unit> {
        when(a != b)
    }

    fn is_int(&mut self, ty: Type) -> Option<Unit> {
        when(ty.is_int())
    }

    fn successor(&mut self, a: i128, b: i128) -> Option<Unit> {
        when(b.checked_add(1) == Some(a))
    }

    fn fills(&mut self, number: i128, ty: Type) -> Option<Unit> {
        when(number.trailing_ones() >= self.bits(ty))
    }

    fn masks_count(&mut self, number: i128, ty: Type) -> Option<Unit> {
        when(self.bits(ty).is_power_of_two() && number.trailing_ones() >= self.bits(ty).ilog2())
    }

    fn fits_unsigned(&mut self, constant: Value, ty: Type) -> Option<Unit> {
        when(128 - self.f.unsigned(constant)?.leading_zeros() <= self.bits(ty))
    }

    fn fits_signed(&mut self, number: i128, ty: Type) -> Option<Unit> {
        when(matches!(number >> (self.bits(ty) - 1).min(127), 0 | -1))
    }

    fn non_negative(&mut self, value: Value) -> Option<Unit> {
        when(self.known(value)?.is_non_negative())
    }

    fn below_bit(&mut self, value: Value, bit: i128) -> Option<Unit> {
        when(i128::from(self.known(value)?.significant_bits()) <= bit)
    }

    fn covered_by(&mut self, value: Value, constant: Value) -> Option<Unit> {
        when(self.known(value)?.possible & !self.f.unsigned(constant)? == 0)
    }

    fn disjoint(&mut self, value: Value, constant: Value) -> Option<Unit> {
        when(self.known(value)?.possible & self.f.unsigned(constant)? == 0)
    }

    fn decided(&mut self, cond: &IntCond, value: Value, constant: Value) -> Option<i128> {
        let bits = self.f.unsigned(constant)?;
        if matches!((self.f.def(value), bits, cond), (Def::Slot(_), 0, IntCond::Eq | IntCond::Ne)) {
            return Some((*cond == IntCond::Ne).into());
        }
        self.known(value)?.compare(*cond, bits).map(i128::from)
    }

    fn sum_fits(&mut self, x: Value, y: Value, carry: Value) -> Option<Unit> {
        let y = self.known(y).filter(|y| y.max < y.mask())?;
        when(self.known(x)?.max.checked_add(y.max)?.checked_add(self.known(carry)?.max)? <= y.mask())
    }

    fn difference_fits(&mut self, x: Value, y: Value, borrow: Value) -> Option<Unit> {
        let least = self.known(x).filter(|x| x.ones > 0)?.ones;
        when(self.known(y)?.max.checked_add(self.known(borrow)?.max)? <= least)
    }

    fn product_fits(&mut self, x: Value, y: Value) -> Option<Unit> {
        let y = self.known(y).filter(|y| y.max < y.mask())?;
        when(self.known(x)?.max.checked_mul(y.max)? <= y.mask())
    }
}
