//! What is known of integer values: their bits, and an unsigned upper bound.
//!
//! Each question walks a bounded number of definitions. [`Ranges`] remembers the answers, for a pass that asks many.

use cranelift_entity::EntityRef;

use super::Flow;
use crate::{Block, Def, Function, Inst, IntCond, Op, Value};

/// How many definitions one question may visit. This also bounds the recursion.
const BUDGET: u32 = 48;
const MAX_PREDECESSORS: usize = 8;

/// Facts that hold of a value whenever it is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    /// The bits that are always set; so also a lower bound.
    pub ones: u128,
    /// The bits that may be set.
    pub possible: u128,
    pub max: u128,
    pub width: u32,
}

/// What is known of an integer of at most 128 bits. `flow` must have the function's edges.
pub fn known(f: &Function, flow: &Flow, value: Value) -> Option<Known> {
    Walk { f, flow, budget: BUDGET, assumed: None, memory: None }.value(value)
}

/// Answers stay true through any change that keeps what each value is.
#[derive(Default)]
pub struct Ranges {
    /// One more than the position of each value's answer, or zero.
    positions: Vec<u32>,
    answers: Vec<Known>,
}

impl Ranges {
    /// Like [`known`].
    pub fn known(&mut self, f: &Function, flow: &Flow, value: Value) -> Option<Known> {
        Walk { f, flow, budget: BUDGET, assumed: None, memory: Some(self) }.value(value)
    }

    fn recall(&self, value: Value) -> Option<Known> {
        Some(self.answers[self.positions.get(value.index())?.checked_sub(1)? as usize])
    }

    fn remember(&mut self, f: &Function, value: Value, answer: Known) {
        self.answers.push(answer);
        self.positions.resize(f.value_count(), 0);
        self.positions[value.index()] = self.answers.len() as u32;
    }
}

/// The low `bits` bits.
fn low_mask(bits: u32) -> u128 {
    u128::MAX.unbounded_shr(128 - bits.min(128))
}

impl Known {
    pub fn anything(width: u32) -> Self {
        Self { ones: 0, possible: low_mask(width), max: low_mask(width), width }
    }

    pub fn exactly(number: u128, width: u32) -> Self {
        Self { ones: number, possible: number, max: number, width }
    }

    /// Cuts the facts to the width, and lets the bits and the bound sharpen each other.
    fn new(ones: u128, possible: u128, max: u128, width: u32) -> Self {
        let max = max.min(possible & low_mask(width));
        let possible = possible & low_mask(128 - max.leading_zeros());
        Self { ones: ones & possible, possible, max, width }
    }

    /// A multiple of 2 to the power of `zeros`, with a bound if that did not overflow.
    fn multiple(zeros: u32, max: Option<u128>, width: u32) -> Self {
        Self::new(0, !low_mask(zeros), max.unwrap_or(u128::MAX), width)
    }

    /// Every bit of the type.
    pub fn mask(&self) -> u128 {
        low_mask(self.width)
    }

    /// How many low bits hold the whole value.
    pub fn significant_bits(&self) -> u32 {
        128 - self.max.leading_zeros()
    }

    pub fn trailing_zeros(&self) -> u32 {
        self.possible.trailing_zeros().min(self.width)
    }

    pub fn is_non_negative(&self) -> bool {
        self.significant_bits() < self.width
    }

    pub fn constant(&self) -> Option<u128> {
        (self.ones == self.max).then_some(self.max)
    }

    /// What holds of a value that is one or the other.
    pub fn or(self, other: Self) -> Self {
        Self {
            ones: self.ones & other.ones,
            possible: self.possible | other.possible,
            max: self.max.max(other.max),
            ..self
        }
    }

    /// The outcome of comparing the value with a constant's bits, if it is always the same.
    pub fn compare(&self, cond: IntCond, constant: u128) -> Option<bool> {
        if matches!(cond, IntCond::Eq | IntCond::Ne) {
            let differs = constant > self.max || constant & !self.possible != 0 || self.ones & !constant != 0;
            return (differs || self.constant().is_some()).then_some(differs == (cond == IntCond::Ne));
        }
        // Flipping the sign bit turns the signed order into the unsigned one.
        let bias = if cond.is_signed() { 1 << (self.width - 1) } else { 0 };
        let has_either_sign = (self.ones ^ self.possible) & bias != 0;
        let bounds = if has_either_sign { [0, self.mask()] } else { [self.ones ^ bias, self.max ^ bias] };
        let [low, high] = bounds.map(|bound| cond.holds(bound.cmp(&(constant ^ bias))));
        (low == high).then_some(low)
    }

    fn plus(self, other: Self) -> Self {
        let max = self.max.checked_add(other.max);
        match self.possible & other.possible {
            0 => {
                Self::new(self.ones | other.ones, self.possible | other.possible, max.unwrap_or(u128::MAX), self.width)
            }
            _ => Self::multiple(self.trailing_zeros().min(other.trailing_zeros()), max, self.width),
        }
    }

    fn times(self, other: Self) -> Self {
        Self::multiple(self.trailing_zeros() + other.trailing_zeros(), self.max.checked_mul(other.max), self.width)
    }
}

struct Walk<'a> {
    f: &'a Function,
    flow: &'a Flow,
    budget: u32,
    /// The loop parameter whose next value is being examined, and what is supposed of it meanwhile.
    assumed: Option<(Value, Known)>,
    memory: Option<&'a mut Ranges>,
}

impl Walk<'_> {
    fn value(&mut self, value: Value) -> Option<Known> {
        let value = self.f.resolve(value);
        let width = self.f.ty(value).int_bits().filter(|&bits| bits <= 128)?.into();
        if let Some(number) = self.f.unsigned(value) {
            return Some(Known::exactly(number, width));
        }
        let (budget, recalled) = (self.budget, self.memory.as_ref().and_then(|memory| memory.recall(value)));
        if budget == 0 || recalled.is_some() {
            return recalled.or(Some(Known::anything(width)));
        }
        self.budget -= 1;
        let found = match self.f.def(value) {
            Def::Result(inst, index) => self.result(inst, index, width),
            Def::Param(block) => self.param(block, value, width),
            _ => None,
        };
        let found = found.unwrap_or(Known::anything(width));
        // An answer that rests on a supposition may be false, and one that had little budget may be needlessly weak.
        if let Some(memory) = &mut self.memory
            && self.assumed.is_none()
            && (self.budget > 0 || budget > BUDGET / 2)
        {
            memory.remember(self.f, value, found);
        }
        Some(found)
    }

    fn param(&mut self, block: Block, param: Value, width: u32) -> Option<Known> {
        if let Some((assumed, facts)) = self.assumed
            && assumed == param
        {
            return Some(facts);
        }
        let (f, flow) = (self.f, self.flow);
        let entries = flow.is_reachable(block).then(|| flow.predecessors(block))?;
        let index = f[block].params.iter().take(64).position(|&other| other == param)?;
        if entries.len() > MAX_PREDECESSORS {
            return None;
        }
        let (forward, back) =
            entries.split_at(entries.partition_point(|from| flow.number(from.block) < flow.number(block)));
        let anything = Known::anything(width);
        let join = |walk: &mut Self, start: Known, entries: &[super::Entry]| {
            entries.iter().try_fold(start, |so_far, from| {
                (so_far != anything).then(|| Some(so_far.or(walk.value(from.arg(f, index))?)))?
            })
        };
        let first = self.value(forward.first()?.arg(f, index))?;
        let initial = join(self, first, &forward[1..])?;
        if back.is_empty() || initial == anything {
            return Some(initial);
        }
        // By induction: facts hold always if they hold at first, and of the next value whenever they do of this one.
        let outer = self.assumed;
        let mut next_given = |facts: Known| {
            self.assumed = Some((param, facts));
            join(self, initial, back).unwrap_or(anything)
        };
        let mut guess = next_given(initial);
        // The guesses: what the first two values share, then only their alignment, then nothing.
        let mut proved = anything;
        for weaker in [Known::multiple(guess.trailing_zeros(), None, width), anything, anything] {
            proved = next_given(guess);
            if guess.or(proved) == guess {
                break;
            }
            guess = weaker;
        }
        self.assumed = outer;
        Some(proved)
    }

    fn result(&mut self, inst: Inst, index: u32, width: u32) -> Option<Known> {
        let f = self.f;
        let mask = low_mask(width);
        let mut arg = |index: usize| self.value(f[inst].args[index]);
        let useful = |facts: &Known| *facts != Known::anything(width);
        let at_most = |max: u128| Known::multiple(0, Some(max), width);
        let count = || f.unsigned(f[inst].args[1]).map(|count| (count % u128::from(width)) as u32);
        Some(match (f[inst].op, index) {
            (Op::And, _) => {
                let (a, b) = (arg(0)?, arg(1)?);
                Known::new(a.ones & b.ones, a.possible & b.possible, a.max.min(b.max), width)
            }
            (Op::Or, _) => {
                let (a, b) = (arg(0)?, arg(1)?);
                Known::new(a.ones | b.ones, a.possible | b.possible, a.max.saturating_add(b.max), width)
            }
            (Op::Xor, _) => {
                let (a, b) = (arg(0).filter(useful)?, arg(1)?);
                let ones = (a.ones & !b.possible) | (b.ones & !a.possible);
                Known::new(ones, (a.possible | b.possible) & !(a.ones & b.ones), a.max.saturating_add(b.max), width)
            }
            (Op::Add, _) => arg(1).filter(useful)?.plus(arg(0)?),
            (Op::AddC, 0) => arg(1).filter(useful)?.plus(arg(0)?).plus(Known { width, ..arg(2)? }),
            (Op::Sub, _) => {
                let (a, b) = (arg(0).filter(useful)?, arg(1)?);
                Known::multiple(
                    a.trailing_zeros().min(b.trailing_zeros()),
                    (b.max <= a.ones).then(|| a.max - b.ones),
                    width,
                )
            }
            (Op::Mul, _) | (Op::UMulW, 0) => arg(0)?.times(arg(1)?),
            (Op::UMulW, _) => {
                let (a, b) = (arg(0)?.max, arg(1)?.max);
                at_most(a.checked_mul(b).map_or(a.min(b).saturating_sub(1), |product| product.unbounded_shr(width)))
            }
            (Op::UDiv, _) => at_most(arg(0)?.max / arg(1)?.ones.max(1)),
            (Op::URem, _) => at_most(arg(0)?.max.min(arg(1)?.max.saturating_sub(1))),
            (Op::Shl, _) => {
                let (count, a) = (count()?, arg(0)?);
                Known::new(a.ones << count, a.possible << count, a.max.saturating_mul(1 << count), width)
            }
            (op @ (Op::LShr | Op::AShr), _) => {
                let a = arg(0).filter(|a| op == Op::LShr || a.is_non_negative())?;
                count().map_or(at_most(a.max), |count| {
                    Known::new(a.ones >> count, a.possible >> count, a.max >> count, width)
                })
            }
            (Op::Clz | Op::Ctz | Op::Popcnt, _) => at_most(width.into()),
            (Op::ZExt, _) => Known { width, ..arg(0)? },
            (Op::SExt, _) => {
                let a = arg(0)?;
                if a.is_non_negative() {
                    Known { width, ..a }
                } else {
                    Known::new(a.ones, a.possible | !a.mask(), mask, width)
                }
            }
            (Op::Trunc, _) => {
                let a = arg(0)?;
                Known::new(a.ones, a.possible, a.max, width)
            }
            (Op::Select, _) => arg(1).filter(useful)?.or(arg(2)?),
            _ => return None,
        })
    }
}
