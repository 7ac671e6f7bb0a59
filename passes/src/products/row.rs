//! Proves that a loop's body is one step of a row: `stored + 2^64 * next = x * y + carry`, with or without one more limb.

use flagmir_mir::{Def, Function, Op, Type, Value};
use smallvec::SmallVec;

const MOST_TERMS: usize = 8;

type Terms = SmallVec<[Value; MOST_TERMS]>;

pub(super) struct Step {
    pub factors: [Value; 2],
    /// What is added besides the product and the carry.
    pub addend: Option<Value>,
}

/// The total is below 2^128, so the words that overflow from `stored` add up to less than 2^64: a `next` that equals
/// their sum modulo 2^64 is that sum.
pub(super) fn step(f: &Function, stored: Value, carry: Value, next: Value) -> Option<Step> {
    let (mut words, mut overflows, mut factors) = (Terms::new(), Terms::new(), None);
    let mut pending = Terms::from_slice(&[stored]);
    while let Some(value) = pending.pop().filter(|_| overflows.len() < MOST_TERMS) {
        match f.def(value) {
            Def::Result(inst, 0) if f[inst].op == Op::AddC && f.is_zero(f[inst].args[2]) => {
                pending.extend(f.args::<2>(inst));
                overflows.push(f[inst].results[1]);
            }
            Def::Result(inst, 0) if f[inst].op == Op::UMulW && factors.is_none() => {
                factors = Some(f.args(inst));
                overflows.push(f[inst].results[1]);
            }
            _ => words.push(value),
        }
    }
    overflows.sort_unstable();
    words.swap_remove(words.iter().position(|&word| word == carry)?);
    let is_exact = f.ty(stored) == Type::I64 && overflows.len() < MOST_TERMS && terms(f, next)? == overflows;
    (is_exact && words.len() <= 1).then_some(Step { factors: factors?, addend: words.pop() })
}

/// What a word is the sum of, modulo 2^64, in order.
fn terms(f: &Function, sum: Value) -> Option<Terms> {
    let (mut found, mut pending) = (Terms::new(), Terms::from_slice(&[sum]));
    for _ in 0..4 * MOST_TERMS {
        let Some(value) = pending.pop() else {
            found.sort_unstable();
            return Some(found);
        };
        match f.def(value) {
            _ if f.is_zero(value) => {}
            Def::Result(inst, 0) if f.ty(value) == Type::I64 && matches!(f[inst].op, Op::Add | Op::AddC | Op::ZExt) => {
                pending.extend(f[inst].args.iter().map(|&arg| f.resolve(arg)))
            }
            _ => found.push(value),
        }
    }
    None
}
