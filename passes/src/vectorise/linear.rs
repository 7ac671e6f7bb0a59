//! Addresses as sums over a whole nest of loops.

use flagmir_mir::{Emit, Function, Op, Type, Value};
use smallvec::SmallVec;

/// A loop of the nest, counted in the order of their headers.
pub(super) type Level = usize;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Term {
    /// The loop by whose number of finished rounds the term is multiplied.
    level: Option<Level>,
    /// Values that the nest does not change, sorted.
    factors: SmallVec<[Value; 2]>,
    scale: i64,
}

/// A sum that wraps at a pointer's width. Equal sums have equal terms.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Linear(SmallVec<[Term; 3]>);

impl Linear {
    const MOST_TERMS: usize = 12;
    const MOST_FACTORS: usize = 3;

    fn from_terms(terms: impl Iterator<Item = Term>) -> Self {
        let mut terms: SmallVec<[Term; 3]> = terms.collect();
        terms.sort_unstable();
        terms.dedup_by(|later, first| {
            let is_like = (later.level, &later.factors) == (first.level, &first.factors);
            first.scale = first.scale.wrapping_add(if is_like { later.scale } else { 0 });
            is_like
        });
        terms.retain(|term| term.scale != 0);
        Self(terms)
    }

    fn term(level: Option<Level>, factor: Option<Value>, scale: i64) -> Self {
        Self::from_terms(std::iter::once(Term { level, factors: factor.into_iter().collect(), scale }))
    }

    pub fn number(number: i64) -> Self {
        Self::term(None, None, number)
    }

    pub fn invariant(f: &Function, value: Value) -> Self {
        match f.signed(value).filter(|_| f.ty(value) != Type::Ptr) {
            Some(number) => Self::number(number as i64),
            None => Self::term(None, Some(value), 1),
        }
    }

    pub fn rounds(level: Level) -> Self {
        Self::term(Some(level), None, 1)
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        Some(Self::from_terms(self.0.iter().chain(&other.0).cloned())).filter(|sum| sum.0.len() <= Self::MOST_TERMS)
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        let product = |a: &Term, b: &Term| {
            let mut factors: SmallVec<[Value; 2]> = a.factors.iter().chain(&b.factors).copied().collect();
            factors.sort_unstable();
            let is_linear = a.level.and(b.level).is_none() && factors.len() <= Self::MOST_FACTORS;
            is_linear.then(|| Term { level: a.level.or(b.level), factors, scale: a.scale.wrapping_mul(b.scale) })
        };
        let terms: SmallVec<[Term; 3]> =
            self.0.iter().flat_map(|a| other.0.iter().map(move |b| product(a, b))).collect::<Option<_>>()?;
        Self(terms).plus(&Self::default())
    }

    pub fn as_number(&self) -> Option<i64> {
        let (rest, number) = self.split_number();
        rest.0.is_empty().then_some(number)
    }

    /// The sum without its constant, and the constant.
    pub fn split_number(&self) -> (Self, i64) {
        match self.0.split_first() {
            Some((first, rest)) if first.level.is_none() && first.factors.is_empty() => {
                (Self(rest.into()), first.scale)
            }
            _ => (self.clone(), 0),
        }
    }

    pub fn moves_with(&self, level: Level) -> bool {
        self.0.iter().any(|term| term.level == Some(level))
    }

    /// What each round of a loop adds; with no loop, what the sum is at first.
    pub fn part(&self, level: Option<Level>) -> Self {
        Self(
            self.0.iter().filter(|term| term.level == level).map(|term| Term { level: None, ..term.clone() }).collect(),
        )
    }

    /// The pointer that an address derives from.
    pub fn base(&self, f: &Function) -> Option<Value> {
        self.0.iter().flat_map(|term| &term.factors).copied().find(|&factor| f.ty(factor) == Type::Ptr)
    }

    /// Computes a [`Linear::part`]: a pointer if it has a base, else an offset.
    pub fn emit(&self, out: &mut impl Emit, offset_type: Type) -> Value {
        let (base, mut total) = (self.base(out.function()), out.int(offset_type, 0));
        for term in self.0.iter().filter(|term| term.factors.first().is_none_or(|&first| Some(first) != base)) {
            let mut product = out.int(offset_type, term.scale);
            for &factor in &term.factors {
                let factor = out.resize(factor, offset_type, true);
                product = if out.function().signed(product) == Some(1) { factor } else { out.mul(factor, product) };
            }
            total =
                if out.function().is_zero(total) { product } else { out.op(Op::Add, &[total, product], offset_type) };
        }
        base.map_or(total, |base| out.ptradd(base, total))
    }
}
