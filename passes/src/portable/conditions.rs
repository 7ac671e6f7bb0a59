//! What taking a branch says about other conditions.

use std::cmp::Ordering;

use flagmir_mir::analysis::Flow;
use flagmir_mir::{Block, Function, Inst, IntCond, Op, Type, Value};

/// How many dominators are searched for a branch that decides a condition.
const MAX_DOMINATORS: usize = 8;

/// `c`, if the value is `xor c, 1`.
pub(super) fn negated(f: &Function, condition: Value) -> Option<Value> {
    f.made_by(condition, Op::Xor).and_then(|[inner, mask]| (f.signed(mask) == Some(-1)).then_some(inner))
}

/// The edge that a switch takes for a number.
pub(super) fn edge_for_case(f: &Function, switch: Inst, number: i128) -> usize {
    f[switch].args[1..].iter().position(|&case| f.signed(case) == Some(number)).map_or(0, |case| case + 1)
}

/// What a value is compared with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bound {
    Value(Value),
    /// A constant's bits.
    Number(u128),
}

impl Bound {
    pub fn of(f: &Function, value: Value) -> Self {
        f.unsigned(value).map_or(Self::Value(value), Self::Number)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub cond: IntCond,
    pub left: Value,
    pub right: Bound,
}

impl Comparison {
    pub fn of(f: &Function, condition: Value) -> Option<Self> {
        let inst = f.producer(condition)?;
        let Op::ICmp(cond) = f[inst].op else { return None };
        Some(Self { cond, left: f.arg(inst, 0), right: Bound::of(f, f.arg(inst, 1)) })
    }

    fn inverse(self) -> Self {
        Self { cond: self.cond.inverse(), ..self }
    }

    fn implies(self, f: &Function, other: Self) -> bool {
        let this = match self.right {
            _ if self.left == other.left => self,
            Bound::Value(right) if right == other.left => {
                Self { cond: self.cond.swapped(), left: right, right: Bound::of(f, self.left) }
            }
            _ => return false,
        };
        if (this.cond, other.cond) == (IntCond::Ugt, IntCond::Ne) && other.right == Bound::Number(0) {
            return true;
        }
        if let (Some((start, last, mask)), Some((outer_start, outer_last, _))) = (this.span(f), other.span(f)) {
            let position = |number: u128| number.wrapping_sub(outer_start) & mask;
            return position(start) <= position(last) && position(last) <= position(outer_last);
        }
        let is_equality = |cond| matches!(cond, IntCond::Eq | IntCond::Ne);
        let orders = [Ordering::Less, Ordering::Equal, Ordering::Greater];
        this.right == other.right
            && (this.cond.is_signed() == other.cond.is_signed() || is_equality(this.cond) || is_equality(other.cond))
            && orders.iter().all(|&order| !this.cond.holds(order) || other.cond.holds(order))
    }

    /// Against a constant: the first and last numbers that pass, counting upwards with wrapping, and the type's mask.
    fn span(self, f: &Function) -> Option<(u128, u128, u128)> {
        let (Bound::Number(number), Type::Int(bits @ ..=128)) = (self.right, f.ty(self.left)) else { return None };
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
    value: Option<Value>,
    comparison: Option<Comparison>,
}

impl Question {
    pub fn of(f: &Function, condition: Value) -> Self {
        Self { value: Some(condition), comparison: Comparison::of(f, condition) }
    }

    pub fn about(cond: IntCond, left: Value, right: Bound) -> Self {
        Self { value: None, comparison: Some(Comparison { cond, left, right }) }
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
