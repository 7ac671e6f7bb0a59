//! Proves that a loop's body is one step of a row: `stored + 2^64 * next = x * y + carry`, with or without one more limb.
//! The carry may travel as a sum of several words and bits.

use flagmir_mir::{Def, Op, Type, Value};
use smallvec::SmallVec;

use super::path::Path;

const MOST_TERMS: usize = 8;

type Terms = SmallVec<[Value; MOST_TERMS]>;

pub(super) struct Step {
    pub factors: [Value; 2],
    /// What is added besides the product and the carry.
    pub addend: Option<Value>,
    /// The words and bits that overflow from the stored limb, in order.
    overflows: Terms,
}

impl Step {
    /// The total is below 2^128, so the words that overflow from `stored` add up to less than 2^64: a value that equals
    /// the sum of some of them modulo 2^64 is that sum.
    pub fn find(path: &Path, number: usize, stored: Value) -> Option<Self> {
        let f = path.f;
        let (mut overflows, mut passed_on, mut addend, mut factors) = (Terms::new(), Terms::new(), None, None);
        let mut pending = Terms::from_slice(&[stored]);
        while let Some(value) = pending.pop() {
            (overflows.len() < MOST_TERMS).then_some(())?;
            let value = path.source(value);
            match f.def(value) {
                _ if f.is_zero(value) => {}
                Def::Result(inst, 0) if f[inst].op == Op::AddC && f.ty(value) == Type::I64 => {
                    pending.extend(f.args::<3>(inst));
                    overflows.push(f[inst].results[1]);
                }
                Def::Result(inst, 0) if f[inst].op == Op::ZExt && f.ty(f[inst].args[0]) == Type::I1 => {
                    pending.push(f.arg(inst, 0))
                }
                Def::Result(inst, 0) if f[inst].op == Op::UMulW && factors.is_none() => {
                    factors = Some(f.args(inst));
                    overflows.push(f[inst].results[1]);
                }
                _ => match path.carried(number).find(|&[param, start, _]| param == value && f.is_zero(start)) {
                    Some([.., next]) => passed_on.extend(terms(path, next)?),
                    None => addend.replace(value).is_none().then_some(())?,
                },
            }
        }
        overflows.sort_unstable();
        passed_on.sort_unstable();
        (f.ty(stored) == Type::I64 && passed_on == overflows).then_some(Self { factors: factors?, addend, overflows })
    }

    /// What a word adds to the carry that the row leaves, if it has all of that.
    pub fn beyond_carry(&self, path: &Path, word: Value) -> Option<Terms> {
        let mut rest = terms(path, word)?;
        for overflow in &self.overflows {
            rest.swap_remove(rest.iter().position(|term| term == overflow)?);
        }
        (path.f.ty(word) == Type::I64).then_some(rest)
    }
}

/// What a word is the sum of, modulo 2^64.
fn terms(path: &Path, sum: Value) -> Option<Terms> {
    let (f, mut found, mut pending) = (path.f, Terms::new(), Terms::from_slice(&[sum]));
    for _ in 0..4 * MOST_TERMS {
        let Some(value) = pending.pop().map(|value| path.source(value)) else { return Some(found) };
        match f.def(value) {
            _ if f.is_zero(value) => {}
            Def::Result(inst, 0) if f.ty(value) == Type::I64 && matches!(f[inst].op, Op::Add | Op::AddC | Op::ZExt) => {
                pending.extend_from_slice(&f[inst].args)
            }
            _ => found.push(value),
        }
    }
    None
}
