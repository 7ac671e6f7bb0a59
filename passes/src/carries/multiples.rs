//! Adds a word to a multiple of itself by changing the multiplier: `x·K + x` is `x·(K + 1)`. Where `K` is a constant whose
//! low words are all ones, as in a Montgomery reduction by many primes, their products and their adders go.
//!
//! ```text
//! l0, h0 = umulw x, 2^64 - 1
//! l1, h1 = umulw x, 2^32 - 1             l1, h1 = umulw x, 2^32
//! w1, c  = addc h0, l1, 0
//! _,  d0 = addc l0, x, 0           =>
//! s1, d1 = addc t1, w1, d0               s1, d1 = addc t1, l1, 0
//! s2, d2 = addc t2, h1 + c, d1           s2, d2 = addc t2, h1, d1
//! ```

use flagmir_mir::analysis::UseCounts;
use flagmir_mir::{Emit, Function, Inst, Op, Result, Type, Value};
use rustc_hash::FxHashMap;

use super::Insertions;
use crate::Context;

/// What the words of a product so far leave for the next one.
#[derive(Clone, Copy)]
struct Rest {
    high: Value,
    carry: Option<Value>,
}

/// An adder of the chain, the place of its operand that is a word of the product, and the constant's word there.
type Link = (Inst, usize, u64);

pub fn merge_multiples(f: &mut Function, _: &mut Context) -> Result<()> {
    let by_all_ones = |&inst: &Inst| f[inst].op == Op::UMulW && f.signed(f[inst].args[1]) == Some(-1);
    if !f.all_insts().any(|inst| by_all_ones(&inst)) {
        return Ok(());
    }
    let (uses, mut insertions) = (UseCounts::new(f), Insertions::default());
    let adders: Vec<Inst> =
        f.all_insts().filter(|&inst| f[inst].op == Op::AddC && f.ty(f.result(inst)) == Type::I64).collect();
    // Any other carry of the chain may change, so only its adder may see it.
    let only_reader: FxHashMap<Value, Inst> =
        adders.iter().map(|&inst| (f.arg(inst, 2), inst)).filter(|&(carry, _)| uses.of(carry) == 1).collect();
    for &first in &adders {
        let Some((x, links)) = (0..2).find_map(|side| find_row(f, first, side, &only_reader)) else { continue };
        let (zero, no_carry) = (f.constant(Type::I64, 0), f.constant(Type::I1, 0));
        let (mut overflows, mut high, mut carry) = (true, zero, no_carry);
        for (adder, side, word) in links {
            let factor;
            (factor, overflows) = word.overflowing_add(overflows.into());
            f[adder].args[side] = insertions.before(f, adder, |out| {
                let (factor, sum) = (out.int(Type::I64, factor), high);
                let low;
                (low, high) = out.umulw(x, factor);
                let (sum, next) = out.addc(sum, low, carry);
                carry = next;
                sum
            });
        }
        f[first].args[..2].fill(zero);
    }
    insertions.commit(f);
    Ok(())
}

/// The constant, and the high word, if this is the low word of `x` times a constant.
fn low_word(f: &Function, word: Value, x: Value) -> Option<(u64, Value)> {
    let [_, factor] = f.made_by(word, Op::UMulW).filter(|&[multiplied, _]| multiplied == x)?;
    Some((f.unsigned(factor)? as u64, f[f.producer(word)?].results[1]))
}

/// The chain from `first`, as far as its operands are one whole product of `x`, the other operand of `first`.
fn find_row(
    f: &Function,
    first: Inst,
    side: usize,
    only_reader: &FxHashMap<Value, Inst>,
) -> Option<(Value, Vec<Link>)> {
    let x = f.arg(first, 1 - side);
    let (_, high) = low_word(f, f.arg(first, side), x).filter(|&(word, _)| word == u64::MAX)?;
    f.is_zero(f[first].args[2]).then_some(())?;
    let (mut links, mut rest) = (vec![(first, side, u64::MAX)], Some(Rest { high, carry: None }));
    while let Some(now) = rest {
        let adder = *only_reader.get(&f[links[links.len() - 1].0].results[1])?;
        let (side, (word, next)) = (0..2).find_map(|side| Some((side, next_word(f, f.arg(adder, side), x, now)?)))?;
        links.push((adder, side, word));
        rest = next;
    }
    Some((x, links))
}

/// The constant's word, and what is left, if `word` continues the product.
fn next_word(f: &Function, word: Value, x: Value, Rest { high, carry }: Rest) -> Option<(u64, Option<Rest>)> {
    let other_than_high = |[a, b]: [Value; 2]| if a == high { Some(b) } else { (b == high).then_some(a) };
    if let Some([a, b, carry_in]) = f.made_by(word, Op::AddC) {
        carry.map_or(f.is_zero(carry_in), |carry| carry == carry_in).then_some(())?;
        let (factor, high) = low_word(f, other_than_high([a, b])?, x)?;
        return Some((factor, Some(Rest { high, carry: Some(f[f.producer(word)?].results[1]) })));
    }
    let is_top = match carry {
        None => word == high,
        Some(carry) => f.made_by(other_than_high(f.made_by(word, Op::Add)?)?, Op::ZExt) == Some([carry]),
    };
    is_top.then_some((0, None))
}
