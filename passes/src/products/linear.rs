//! Integers and addresses as sums over a nest's counters and the values from before it, modulo 2^64.

use flagmir_mir::Value;
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Atom {
    /// A value from before the nest: a pointer, or an integer sign-extended to 64 bits.
    Given(Value),
    /// A pointer that the nest loads, always from one place. The first load from there stands for all.
    Loaded(Value),
    /// A loop's parameter, until its start and step are known.
    Param(Value),
    /// How many times the loop of this number has gone round.
    Round(usize),
    /// How many times it runs in all, where that is no sum of the others.
    Trips(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Linear {
    /// Sorted, with no zero factor.
    pub terms: SmallVec<[(Atom, i64); 3]>,
    pub constant: i64,
}

impl From<Atom> for Linear {
    fn from(atom: Atom) -> Self {
        Self { terms: smallvec![(atom, 1)], constant: 0 }
    }
}

impl From<i64> for Linear {
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl Linear {
    /// `self + other * times`
    pub fn plus(&self, other: &Linear, times: i64) -> Self {
        let mut sum = self.offset(other.constant.wrapping_mul(times));
        for &(atom, factor) in &other.terms {
            match sum.terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(at) => sum.terms[at].1 = sum.terms[at].1.wrapping_add(factor.wrapping_mul(times)),
                Err(at) => sum.terms.insert(at, (atom, factor.wrapping_mul(times))),
            }
        }
        sum.terms.retain(|term| term.1 != 0);
        sum
    }

    pub fn minus(&self, other: &Linear) -> Self {
        self.plus(other, -1)
    }

    pub fn times(&self, factor: i64) -> Self {
        Self::default().plus(self, factor)
    }

    /// None unless each part divides exactly.
    pub fn divided(&self, by: i64) -> Option<Self> {
        let divide = |part: i64| (part % by == 0).then(|| part / by);
        let terms = self.terms.iter().map(|&(atom, factor)| Some((atom, divide(factor)?))).collect::<Option<_>>()?;
        Some(Self { terms, constant: divide(self.constant)? })
    }

    pub fn offset(&self, by: i64) -> Self {
        Self { terms: self.terms.clone(), constant: self.constant.wrapping_add(by) }
    }

    pub fn factor_of(&self, atom: Atom) -> i64 {
        self.terms.iter().find(|term| term.0 == atom).map_or(0, |term| term.1)
    }

    /// With another sum in an atom's place.
    pub fn with(&self, atom: Atom, value: &Linear) -> Self {
        self.plus(&value.minus(&atom.into()), self.factor_of(atom))
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// Whether it is the same all through the nest.
    pub fn is_fixed(&self) -> bool {
        self.terms.iter().all(|term| matches!(term.0, Atom::Given(_) | Atom::Loaded(_) | Atom::Trips(_)))
    }

    pub fn needs_a_load(&self) -> bool {
        self.terms.iter().any(|term| matches!(term.0, Atom::Loaded(_)))
    }
}
