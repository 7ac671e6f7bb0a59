//! Passes that find carries in portable code and link them into chains.

mod bits;
mod column;
mod double_width;
mod factors;
mod full_adders;
mod half_adders;
mod half_products;
mod lanes;
mod model;
mod multiples;
mod params;
mod reorder;
mod sums;
mod value_chains;

pub use factors::reload_factors;
pub use lanes::carry_lanes;
pub(crate) use lanes::{has_lanes_for, threshold as lanes_threshold};
pub use multiples::merge_multiples;
pub use reorder::reorder;
pub(crate) use value_chains::{open_for_flattening, takes_turns};
pub use value_chains::{value_chains, value_chains_by_turns};

use flagmir_mir::{Function, Inst, Op, Result, Sequence, Value};
use rustc_hash::FxHashMap;

use crate::Context;

/// Brings every spelling of a carry, a borrow and a widening product to `addc`, `subb` and `umulw`.
///
/// ```text
/// s = a + b
/// r = s + c               =>    r, carry = addc a, b, c
/// carry = s < a | r < s
/// ```
pub fn recognise(f: &mut Function, cx: &mut Context) -> Result<()> {
    let might_carry = |inst: Inst| {
        use flagmir_mir::IntCond::*;
        matches!(f[inst].op, Op::AddC | Op::SubB | Op::LShr | Op::AShr | Op::ICmp(Ult | Ule | Ugt | Uge))
    };
    if !f.all_insts().any(might_carry) {
        return Ok(());
    }
    let flow = cx.ordered_flow(f);
    let mut changed = double_width::split(f, &flow, cx.target);
    changed |= full_adders::recognise(f, &flow);
    changed |= half_adders::recognise(f, &flow, |bits| matches!(bits, 8 | 16 | 32 | 64));
    changed |= half_adders::subtract_constants(f);
    changed |= half_products::recognise(f, &flow);
    if changed {
        f.remove_dead_code(None);
    }
    Ok(())
}

/// Before wide integers are split: a test of whether a sum of several words wrapped is its carry too.
pub fn recognise_wide(f: &mut Function, cx: &mut Context) -> Result<()> {
    let word_bits = cx.traits().word_bits.max(cx.traits().pointer_bits);
    let is_wide = |bits: u16| bits > word_bits && bits.is_multiple_of(word_bits);
    let is_wide_test =
        |inst: Inst| matches!(f[inst].op, Op::ICmp(_)) && f.ty(f[inst].args[0]).int_bits().is_some_and(is_wide);
    if f.all_insts().any(is_wide_test) {
        let flow = cx.ordered_flow(f);
        half_adders::recognise(f, &flow, is_wide);
    }
    Ok(())
}

/// New code that waits to go before existing instructions, so that positions hold while a step looks at the function.
#[derive(Default)]
struct Insertions(FxHashMap<Inst, Vec<Inst>>);

impl Insertions {
    fn before<T>(&mut self, f: &mut Function, anchor: Inst, write: impl FnOnce(&mut Sequence) -> T) -> T {
        let mut out = Sequence { place: f[anchor].place, f, insts: self.0.remove(&anchor).unwrap_or_default() };
        let result = write(&mut out);
        self.0.insert(anchor, out.insts);
        result
    }

    /// Says whether there was any. An anchor may itself be new.
    fn commit(mut self, f: &mut Function) -> bool {
        let changed = !self.0.is_empty();
        for at in 0..f.layout.len() {
            let block = f.layout[at];
            while f[block].insts.iter().any(|inst| self.0.contains_key(inst)) {
                Sequence::rebuild(f, block, |out, inst| {
                    out.insts.extend(self.0.remove(&inst).into_iter().flatten().chain([inst]))
                });
            }
        }
        f.apply_replacements();
        changed
    }
}

/// Makes `old` the name of what `new` is, so that tables keyed by `old` stay right. Nothing uses `new` yet.
fn take_over(f: &mut Function, old: Value, new: Value) {
    let swap = |f: &mut Function, inst: Inst, from: Value, to: Value| {
        f.set_results(inst, f[inst].results.iter().map(|&result| if result == from { to } else { result }).collect())
    };
    let (before, after) = f.producer(old).zip(f.producer(new)).expect("both are results");
    swap(f, before, old, new);
    swap(f, after, new, old);
}

/// The operands of a sum, and whether the second is subtracted. An adder counts if no carry goes in.
fn plain_sum(f: &Function, value: Value) -> Option<(Value, Value, bool)> {
    let inst = f.producer(value).filter(|&inst| f.result(inst) == f.resolve(value))?;
    let subtracts = match f[inst].op {
        op @ (Op::Add | Op::Sub) => op == Op::Sub,
        op @ (Op::AddC | Op::SubB) if f.is_zero(f[inst].args[2]) => op == Op::SubB,
        _ => return None,
    };
    Some((f.arg(inst, 0), f.arg(inst, 1), subtracts))
}

/// The width of a type that adders come in.
fn word_width(f: &Function, value: Value) -> Option<u32> {
    f.ty(value).int_bits().filter(|bits| matches!(bits, 8 | 16 | 32 | 64)).map(u32::from)
}
