//! Turns comparisons that ask whether one addition or subtraction wrapped into its flag.
//!
//! ```text
//! s = a + b;  s < a    =>    s, carry = addc a, b, 0
//! d = a - b;  a < b    =>    d, borrow = subb a, b, 0
//! ```

use flagmir_mir::analysis::{Flow, Homes, UseCounts};
use flagmir_mir::{Emit, Function, Inst, IntCond, Op, Type, Value};
use rustc_hash::FxHashMap;

use super::sums::{self, Terms};
use super::{Insertions, plain_sum, take_over};

/// An addition or subtraction whose wrapping a comparison detects.
struct Wrap {
    result: Value,
    first: Value,
    /// The second operand, as a sum.
    second: Terms,
    subtracts: bool,
}

/// It looks at integers of the widths that `is_wanted`.
pub(super) fn recognise(f: &mut Function, flow: &Flow, is_wanted: impl Fn(u16) -> bool) -> bool {
    let wanted = |inst| as_less(f, inst).filter(|&(x, ..)| f.ty(x).int_bits().is_some_and(&is_wanted));
    let compares: Vec<_> = f.all_insts().filter_map(|inst| Some((inst, wanted(inst)?))).collect();
    if compares.is_empty() {
        return false;
    }
    f.remove_dead_code(None);
    let (homes, uses, mut insertions) = (Homes::new(f), UseCounts::new(f), Insertions::default());
    let mut by_operands = FxHashMap::default();
    for inst in f.all_insts() {
        let sum = f[inst].results.first().and_then(|&result| Some((plain_sum(f, result)?, result)));
        by_operands.extend(sum.map(|((a, b, subtracts), result)| ((a, b, subtracts), (result, inst))));
    }
    for (compare, (x, y, inverted)) in compares {
        let Some(block) = homes.block(compare) else { continue };
        let value = f.result(compare);
        // A loop's test must stay a comparison for its trips to be counted.
        let only_branches = uses.of(value) == 1 && f[f.terminator(block)].args.first() == Some(&value);
        let separate = |a, b, subtracts: bool| {
            let &(result, home) = by_operands
                .get(&(a, b, subtracts))
                .or_else(|| by_operands.get(&(b, a, false)).filter(|_| !subtracts))?;
            let is_near = homes.block(home).is_some_and(|home| flow.dominates(home, block));
            (is_near && !only_branches).then(|| (Wrap { result, first: a, second: one(b), subtracts }, Some(home)))
        };
        let from_result = |wrap: Wrap| (wrap, None);
        let complement = f.made_by(x, Op::Xor).filter(|&[_, mask]| f.signed(mask) == Some(-1));
        let found = (sum_below_operand(f, x, y).or_else(|| difference_above_operand(f, x, y)).map(from_result))
            .or_else(|| complement.and_then(|[a, _]| separate(a, y, false)))
            .or_else(|| separate(x, y, true));
        let Some((wrap, home)) = found else { continue };
        let old = f.producer(wrap.result).expect("it is a sum");
        let is_adder = matches!(f[old].op, Op::AddC | Op::SubB) && wrap.second.len() == 1;
        let is_later =
            home.is_some_and(|home| homes.block(home) == Some(block) && homes.position(home) > homes.position(compare));
        let flag = if is_adder && !is_later {
            f[old].results[1]
        } else {
            let (result, flag) = insertions.before(f, if is_later { compare } else { old }, |out| {
                let ty = out.f.ty(wrap.result);
                let args = [wrap.first, sums::emit(out, ty, wrap.second), out.bool(false)];
                out.op_pair(if wrap.subtracts { Op::SubB } else { Op::AddC }, &args, [ty, Type::I1])
            });
            take_over(f, wrap.result, result);
            flag
        };
        let answer = insertions.before(f, compare, |out| if inverted { out.not(flag) } else { flag });
        f.replace(value, answer);
    }
    insertions.commit(f)
}

/// Where a borrow is the complement of the carry from adding a constant, subtracts the constant's negation instead.
pub(super) fn subtract_constants(f: &mut Function) -> bool {
    let complement = |inst: Inst| {
        let borrow = (f[inst].op == Op::SubB).then(|| f.arg(inst, 2))?;
        let [carry, _] = f.made_by(borrow, Op::Xor).filter(|&[_, one]| f.signed(one) == Some(-1))?;
        let [_, constant, _] = f.result_of(carry, Op::AddC, 1).filter(|&[_, _, carry_in]| f.is_zero(carry_in))?;
        Some((f.producer(carry)?, f.signed(constant).filter(|&constant| constant != 0)?.checked_neg()?, borrow))
    };
    let found: Vec<_> = f.all_insts().filter_map(complement).collect();
    if found.is_empty() {
        return false;
    }
    let uses = UseCounts::new(f);
    for (adder, negated, borrow) in found {
        let flag = f[adder].results[1];
        if f[adder].op == Op::AddC && uses.of(flag) == 1 {
            (f[adder].op, f[adder].args[1]) = (Op::SubB, f.constant(f.ty(f.result(adder)), negated));
            f.replace(borrow, flag);
        }
    }
    true
}

fn one(value: Value) -> Terms {
    Terms::from_slice(&[sums::Term { value, negative: false }])
}

/// A comparison of words as `x < y`, and whether it is the opposite of that.
fn as_less(f: &Function, inst: Inst) -> Option<(Value, Value, bool)> {
    let Op::ICmp(cond) = f[inst].op else { return None };
    let [a, b] = f.args(inst);
    match cond {
        IntCond::Ult | IntCond::Uge => Some((a, b, cond == IntCond::Uge)),
        IntCond::Ugt | IntCond::Ule => Some((b, a, cond == IntCond::Ule)),
        _ => None,
    }
}

/// `operand + rest < operand`, however the terms of the sum are grouped.
fn sum_below_operand(f: &Function, sum: Value, operand: Value) -> Option<Wrap> {
    let second = match plain_sum(f, sum)? {
        (a, b, false) if a == operand || b == operand => one(if a == operand { b } else { a }),
        _ => {
            let mut terms = sums::terms(f, sum, |inner| inner != operand);
            terms.remove(
                terms.iter().position(|term| term.value == operand && !term.negative && f.is_computed(operand))?,
            );
            Some(terms).filter(|terms| terms.len() > 1)?
        }
    };
    Some(Wrap { result: sum, first: operand, second, subtracts: false })
}

/// `operand < operand - other`
fn difference_above_operand(f: &Function, operand: Value, difference: Value) -> Option<Wrap> {
    let (first, other, subtracts) = plain_sum(f, difference)?;
    (subtracts && first == operand).then(|| Wrap { result: difference, first, second: one(other), subtracts })
}
