//! Trees of additions and subtractions, as lists of signed terms.

use flagmir_mir::analysis::{Flow, UseCounts, ranges};
use flagmir_mir::{Emit, Function, Inst, Op, Sequence, Type, Value};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Term {
    pub value: Value,
    pub negative: bool,
}

pub(super) type Terms = SmallVec<[Term; 6]>;

const MOST_TERMS: usize = 16;

fn is_sum(f: &Function, inst: Inst) -> bool {
    matches!(f[inst].op, Op::Add | Op::Sub) && super::word_width(f, f.result(inst)).is_some()
}

/// The terms of `root`, looking into the inner sums that `opens` allows. They add up to it modulo its width.
pub(super) fn terms(f: &Function, root: Value, opens: impl Fn(Value) -> bool) -> Terms {
    let (mut done, mut pending) =
        (Terms::new(), Terms::from_slice(&[Term { value: f.resolve(root), negative: false }]));
    let mut is_root = true;
    while let Some(term @ Term { value, negative }) = pending.pop() {
        let may_open = (std::mem::take(&mut is_root) || opens(value)) && done.len() + pending.len() < MOST_TERMS;
        match f.producer(value).filter(|&inst| may_open && is_sum(f, inst)) {
            Some(inst) => pending.extend([
                Term { value: f.arg(inst, 1), negative: negative != (f[inst].op == Op::Sub) },
                Term { value: f.arg(inst, 0), negative },
            ]),
            None if f.is_zero(value) => {}
            None => done.push(term),
        }
    }
    done
}

/// The sums that are not just part of a larger one, in order.
pub(super) fn roots(f: &Function, uses: &UseCounts) -> Vec<Inst> {
    let mut sums: Vec<Inst> = f.all_insts().filter(|&inst| is_sum(f, inst)).collect();
    let mut is_part = vec![false; f.value_count()];
    sums.iter().flat_map(|&inst| f.args::<2>(inst)).for_each(|arg| is_part[arg.as_u32() as usize] = uses.of(arg) == 1);
    sums.retain(|&inst| !is_part[f.result(inst).as_u32() as usize]);
    sums
}

pub(super) fn emit(out: &mut Sequence, ty: Type, terms: impl IntoIterator<Item = Term>) -> Value {
    let total = terms.into_iter().fold(None, |total, Term { value, negative }| match (total, negative) {
        (None, false) => Some(value),
        (None, true) => Some(out.neg(value)),
        (Some(total), _) => Some(out.op(if negative { Op::Sub } else { Op::Add }, &[total, value], ty)),
    });
    total.unwrap_or_else(|| out.int(ty, 0))
}

/// The most that an integer of at most 64 bits can be.
pub(super) fn most(f: &Function, flow: &Flow, value: Value) -> u128 {
    ranges::known(f, flow, value).map_or(u64::MAX.into(), |known| known.max)
}
