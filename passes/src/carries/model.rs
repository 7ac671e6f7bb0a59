//! Which outcomes a set of comparisons can have together, among the operands and partial sums of one full adder.
//!
//! Each comparison is between forms `±a ± b ± c ± 1`, and [`Question::is_decidable`] keeps its boundaries to lines of
//! slope 0, ±1 or ∞ in the (a, b) plane, each within 5 of a multiple of half the modulus. Those lines cut the plane into
//! the same cells for every power of two from 64 up. So trying all 6-bit operands finds every outcome at any width.

use std::cell::RefCell;

use flagmir_mir::IntCond;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

const WIDTH: u32 = 6;
const MASK: u8 = (1 << WIDTH) - 1;
const POINTS: usize = 2 << (2 * WIDTH);

/// The coefficients of a, b, c and 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Form(pub [i8; 4]);

impl Form {
    pub const A: Form = Form([1, 0, 0, 0]);
    pub const B: Form = Form([0, 1, 0, 0]);
    pub const C: Form = Form([0, 0, 1, 0]);
    pub const ONE: Form = Form([0, 0, 0, 1]);

    /// `self + times × other`, if its coefficients stay within ±1.
    pub fn plus(self, times: i8, other: Form) -> Option<Form> {
        let sum = std::array::from_fn(|at| self.0[at] + times * other.0[at]);
        sum.iter().all(|coefficient| coefficient.abs() <= 1).then_some(Form(sum))
    }

    fn at(self, [a, b, c]: [u8; 3]) -> u8 {
        let term = |at: usize, value: u8| (self.0[at] as u8).wrapping_mul(value);
        term(0, a).wrapping_add(term(1, b)).wrapping_add(term(2, c)).wrapping_add(term(3, 1)) & MASK
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Question {
    Compare(IntCond, Form, Form),
    /// The carry or the borrow out of two forms and a third that is a bit.
    Overflows {
        subtracts: bool,
        forms: [Form; 3],
    },
}

impl Question {
    pub fn is_decidable(self) -> bool {
        let (x, times, y) = match self {
            Question::Compare(_, x, y) => (x, -1, y),
            Question::Overflows { subtracts, forms: [x, y, _] } => (x, if subtracts { -1 } else { 1 }, y),
        };
        (0..2).all(|at| (x.0[at] + times * y.0[at]).abs() <= 1)
    }

    fn answer(self, point: [u8; 3]) -> bool {
        match self {
            Question::Compare(cond, x, y) => {
                let bias = u8::from(cond.is_signed()) << (WIDTH - 1);
                cond.holds((x.at(point) ^ bias).cmp(&(y.at(point) ^ bias)))
            }
            Question::Overflows { subtracts: true, forms: [x, y, z] } => x.at(point) < y.at(point) + z.at(point),
            Question::Overflows { subtracts: false, forms: [x, y, z] } => {
                x.at(point) + y.at(point) + z.at(point) > MASK
            }
        }
    }
}

pub(super) const MOST_QUESTIONS: usize = 8;
pub(super) type Questions = SmallVec<[Question; MOST_QUESTIONS]>;

/// Bit `k` of each is the answer to question `k`.
type Outcomes = SmallVec<[u8; 16]>;

thread_local! {
    /// Programs ask the same few sets again and again.
    static KNOWN: RefCell<FxHashMap<(Domain, Questions), Outcomes>> = RefCell::default();
}

/// What is known of the operands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Domain {
    Any,
    AIsZero,
    BIsNotZero,
}

pub(super) fn outcomes(domain: Domain, questions: &Questions) -> Outcomes {
    const MOST_KNOWN: usize = 4096;
    KNOWN.with_borrow_mut(|known| {
        if known.len() > MOST_KNOWN {
            known.clear();
        }
        let try_all = || {
            let mut answers = [0u8; POINTS];
            let (a_mask, least_b) =
                (if domain == Domain::AIsZero { 0 } else { MASK }, u8::from(domain == Domain::BIsNotZero));
            for (number, question) in questions.iter().enumerate() {
                for (point, answers) in answers.iter_mut().enumerate() {
                    let point = [
                        point as u8 & a_mask,
                        ((point >> WIDTH) as u8 & MASK).max(least_b),
                        (point >> (2 * WIDTH)) as u8,
                    ];
                    *answers |= u8::from(question.answer(point)) << number;
                }
            }
            let mut is_possible = [false; 1 << MOST_QUESTIONS];
            answers.iter().for_each(|&answers| is_possible[usize::from(answers)] = true);
            (0..=u8::MAX).filter(|&answers| is_possible[usize::from(answers)]).collect()
        };
        known.entry((domain, questions.clone())).or_insert_with(try_all).clone()
    })
}
