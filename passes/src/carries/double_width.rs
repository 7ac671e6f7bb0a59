//! Splits a sum of narrow words that is done in a wider type, but one that the target has, to get at its carry.
//!
//! ```text
//! t = zext a + zext b + c          s, c1 = addc a, b, 0
//! store trunc t              =>    r, c2 = addc s, trunc c, 0
//! c = t >> 32                      store r;  c = zext c1 + zext c2
//! ```

use flagmir_mir::analysis::{Flow, UseCounts};
use flagmir_mir::target::Target;
use flagmir_mir::{Emit, Function, Inst, Op, Sequence, Type, Value};
use smallvec::SmallVec;

use super::sums::{self, Term, Terms, most};
use super::{Insertions, word_width};

pub(super) fn split(f: &mut Function, flow: &Flow, target: &dyn Target) -> bool {
    let is_shifted_sum = |&inst: &Inst| {
        matches!(f[inst].op, Op::LShr | Op::AShr)
            && f.signed(f[inst].args[1]).is_some_and(|count| count >= 8)
            && f.producer(f[inst].args[0]).is_some_and(|sum| matches!(f[sum].op, Op::Add | Op::Sub))
    };
    let shifts: Vec<Inst> = f.all_insts().filter(is_shifted_sum).collect();
    if shifts.is_empty() {
        return false;
    }
    let (uses, mut insertions) = (UseCounts::new(f), Insertions::default());
    // On a small machine every wide operation is dear; on a large one only a chain of additions gains.
    let is_small = target.traits().word_bits <= 16;
    for shift in shifts {
        let [sum, count] = f.args(shift);
        let (Some(wide), Some(count), Some(home)) = (word_width(f, sum), f.signed(count), f.producer(sum)) else {
            continue;
        };
        let mut terms = sums::terms(f, sum, |inner| uses.of(inner) == 1);
        let factors =
            |term: &Term| f.made_by::<2>(term.value, Op::Mul).filter(|_| is_small && uses.of(term.value) == 1);
        let words = || terms.iter().flat_map(|term| factors(term).map_or([term.value; 2], |factors| factors));
        let extended_from = |value| f.made_by(value, Op::ZExt).and_then(|[narrow]| word_width(f, narrow));
        let Some(narrow) = words().filter_map(extended_from).max().filter(|&narrow| 2 * narrow <= wide) else {
            continue;
        };
        let has_negative = terms.iter().any(|term| term.negative || f.made_by::<1>(term.value, Op::SExt).is_some());
        let is_whole_high = count == i128::from(narrow) && !has_negative;
        let is_signed_bit = |value| f.made_by(value, Op::SExt).is_some_and(|[bit]| f.ty(bit) == Type::I1);
        let is_chained = is_small
            || (terms.len() == 3
                && uses.of(sum) > 1
                && words().any(|word| extended_from(word) != Some(narrow) || most(f, flow, word) <= 1));
        let is_in_range = (i128::from(narrow)..i128::from(wide)).contains(&count) && (is_whole_high || has_negative);
        if !is_in_range
            || !is_chained
            || !(2..=4).contains(&terms.len())
            || !words().all(|word| is_signed_bit(word) || most(f, flow, word) >> narrow == 0)
            || terms.iter().filter_map(factors).flatten().any(is_signed_bit)
            || !target.supports(Op::AddC, Type::Int(narrow as u16))
            || (narrow == 8
                && terms.iter().any(|term| factors(term).is_some())
                && !target.supports(Op::UMulW, Type::I8))
        {
            continue;
        }
        let term_most =
            |term: &Term| factors(term).map_or(most(f, flow, term.value), |[x, y]| most(f, flow, x) * most(f, flow, y));
        let high_fits = !has_negative && terms.iter().map(term_most).sum::<u128>() >> (2 * narrow) == 0;
        let products: SmallVec<[_; 4]> = terms.iter().map(factors).collect();
        terms.iter_mut().filter(|term| is_signed_bit(term.value)).for_each(|term| term.negative = !term.negative);
        let (whole, high) = insertions.before(f, home, |out| {
            let (narrow_type, wide_type) = (Type::Int(narrow as u16), Type::Int(wide as u16));
            let (low, high) =
                add_narrow(out, narrow_type, if high_fits { narrow_type } else { wide_type }, &terms, &products);
            let (low, high) = (out.zext(low, wide_type), out.resize(high, wide_type, false));
            let above = out.op_imm(Op::Shl, high, narrow);
            let (op, count) = (out.f[shift].op, out.f.arg(shift, 1));
            let shifted = if high_fits && op == Op::LShr { high } else { out.op(op, &[above, count], wide_type) };
            (out.or(low, above), shifted)
        });
        f.replace(f.result(shift), high);
        f.replace(sum, whole);
    }
    insertions.commit(f)
}

/// The low word of the sum, and all that is above it. A sign-extended bit stands for the bit itself.
fn add_narrow(
    out: &mut Sequence,
    ty: Type,
    high_type: Type,
    terms: &[Term],
    products: &[Option<[Value; 2]>],
) -> (Value, Value) {
    let narrowed = |out: &mut Sequence, word: Value| {
        let inner =
            out.f.made_by(word, Op::ZExt).or(out.f.made_by(word, Op::SExt).filter(|&[bit]| out.f.ty(bit) == Type::I1));
        out.resize(inner.map_or(word, |[inner]| inner), ty, false)
    };
    let (mut low, mut high, no_carry) = (None, Terms::new(), out.bool(false));
    let positive_first = [false, true]
        .into_iter()
        .flat_map(|sign| terms.iter().zip(products).filter(move |(term, _)| term.negative == sign));
    for (&Term { value, negative }, product) in positive_first {
        let word = match product.map(|factors| factors.map(|factor| narrowed(out, factor))) {
            Some([x, y]) => {
                let (word, above) = out.umulw(x, y);
                high.push(Term { value: out.resize(above, high_type, false), negative });
                word
            }
            None => narrowed(out, value),
        };
        let Some(so_far) = low.or(negative.then(|| out.int(ty, 0))) else {
            low = Some(word);
            continue;
        };
        let (next, flag) = if negative { out.subb(so_far, word, no_carry) } else { out.addc(so_far, word, no_carry) };
        high.push(Term { value: out.zext(flag, high_type), negative });
        low = Some(next);
    }
    (low.expect("there are terms"), sums::emit(out, high_type, high))
}
