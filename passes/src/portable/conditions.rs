//! What taking a branch says about other conditions.

use std::cmp::Ordering;

use flagmir_mir::analysis::Flow;
use flagmir_mir::{Block, Function, Inst, IntCond, Op, Value};

/// How many dominators are searched for a branch that decides a condition.
const MAX_DOMINATORS: usize = 8;

/// `c`, if the value is `xor c, 1`.
pub(super) fn negated(f: &Function, condition: Value) -> Option<Value> {
    f.made_by(condition, Op::Xor).and_then(|[inner, mask]| (f.signed(mask) == Some(-1)).then_some(inner))
}

/// The edge that a switch takes for a constant.
pub(super) fn switch_edge(f: &Function, switch: Inst, value: Value) -> Option<usize> {
    let number = Some(f.signed(value)?);
    Some(f[switch].args[1..].iter().position(|&case| f.signed(case) == number).map_or(0, |case| case + 1))
}

#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub cond: IntCond,
    pub left: Value,
    pub right: Value,
}

impl Comparison {
    pub fn of(f: &Function, condition: Value) -> Option<Self> {
        let inst = f.producer(condition)?;
        let Op::ICmp(cond) = f[inst].op else { return None };
        Some(Self { cond, left: f.arg(inst, 0), right: f.arg(inst, 1) })
    }

    pub fn inverse(self) -> Self {
        Self { cond: self.cond.inverse(), ..self }
    }

    pub fn swapped(self) -> Self {
        Self { cond: self.cond.swapped(), left: self.right, right: self.left }
    }

    fn implies(self, f: &Function, other: Self) -> bool {
        let this = if self.left == other.left { self } else { self.swapped() };
        if this.left != other.left {
            return false;
        }
        if this.right == other.right {
            let is_equality = |cond| matches!(cond, IntCond::Eq | IntCond::Ne);
            let orders = [Ordering::Less, Ordering::Equal, Ordering::Greater];
            return (this.cond.is_signed() == other.cond.is_signed()
                || is_equality(this.cond)
                || is_equality(other.cond))
                && orders.iter().all(|&order| !this.cond.holds(order) || other.cond.holds(order));
        }
        if (this.cond, other.cond) == (IntCond::Ugt, IntCond::Ne) && f.is_zero(other.right) {
            return true;
        }
        let (Some((start, last, mask)), Some((outer_start, outer_last, _))) = (this.span(f), other.span(f)) else {
            return false;
        };
        let position = |number: u128| number.wrapping_sub(outer_start) & mask;
        position(start) <= position(last) && position(last) <= position(outer_last)
    }

    /// Against a constant: the first and last numbers that pass, counting upwards with wrapping, and the type's mask.
    fn span(self, f: &Function) -> Option<(u128, u128, u128)> {
        let (number, bits) = (f.unsigned(self.right)?, f.ty(self.right).int_bits().filter(|&bits| bits <= 128)?);
        let mask = u128::MAX >> (128 - bits);
        let (least, most) = if self.cond.is_signed() { (mask ^ mask >> 1, mask >> 1) } else { (0, mask) };
        let (before, after) = (number.wrapping_sub(1) & mask, number.wrapping_add(1) & mask);
        match self.cond.unsigned() {
            IntCond::Eq => Some((number, number, mask)),
            IntCond::Ne => Some((after, before, mask)),
            IntCond::Ule => Some((least, number, mask)),
            IntCond::Uge => Some((number, most, mask)),
            IntCond::Ult => (number != least).then_some((least, before, mask)),
            _ => (number != most).then_some((after, most, mask)),
        }
    }
}

/// A condition, or a comparison that has no instruction yet.
#[derive(Clone, Copy)]
pub(super) struct Question {
    pub value: Option<Value>,
    pub comparison: Option<Comparison>,
}

impl Question {
    pub fn of(f: &Function, condition: Value) -> Self {
        Self { value: Some(condition), comparison: Comparison::of(f, condition) }
    }

    /// The answer, given that `fact` has the value `holds`.
    fn given(self, f: &Function, fact: Value, holds: bool, depth: u32) -> Option<bool> {
        if self.value == Some(fact) {
            return Some(holds);
        }
        if let Some(known) = Comparison::of(f, fact) {
            let (known, asked) = (if holds { known } else { known.inverse() }, self.comparison?);
            return if known.implies(f, asked) {
                Some(true)
            } else {
                known.implies(f, asked.inverse()).then_some(false)
            };
        }
        let parts: [Value; 2] = f.made_by(fact, if holds { Op::And } else { Op::Or }).filter(|_| depth < 2)?;
        parts.into_iter().find_map(|part| self.given(f, part, holds, depth + 1))
    }

    /// The answer after edge number `edge` of the block, from that block's branch alone.
    pub fn after_edge(self, f: &Function, block: Block, edge: u32) -> Option<bool> {
        let terminator = f.terminator(block);
        (f[terminator].op == Op::Branch).then(|| self.given(f, f.arg(terminator, 0), edge == 0, 0))?
    }

    /// The answer in a block, from the branches that lead to it.
    pub fn inside(self, f: &Function, flow: &Flow, block: Block) -> Option<bool> {
        let mut dominators = std::iter::successors(Some(block), |&below| flow.dominator(below)).take(MAX_DOMINATORS);
        dominators.find_map(|above| match *flow.predecessors(above) {
            [only] => self.after_edge(f, only.block, only.edge),
            _ => None,
        })
    }
}

/// The condition's value in a block, if it is constant or the branches that lead there decide it.
pub(super) fn known_in(f: &Function, flow: &Flow, block: Block, condition: Value) -> Option<bool> {
    f.signed(condition).map(|number| number != 0).or_else(|| Question::of(f, condition).inside(f, flow, block))
}
