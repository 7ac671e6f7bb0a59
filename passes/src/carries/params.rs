//! Narrows the parameters of loops that carry less than their type holds, so that a carry is an `i1` all the way round.

use flagmir_mir::analysis::{Flow, UseCounts};
use flagmir_mir::{Block, Emit, Function, Inst, IntCond, Op, Sequence, Type, Value};

use super::bits::{self, Bit};
use super::sums::most;
use super::word_width;

#[derive(Clone, Copy)]
enum Narrowing {
    /// The parameter is always an extension of this type.
    Extended { from: Type, signed: bool },
    /// Its only use is this test against zero.
    Tested(Value),
}

/// `is_carry` says whether a value is a carry in the same disguise as a parameter, given that the parameter is one.
pub(super) fn narrow(f: &mut Function, flow: &Flow, is_carry: impl Fn(&Function, Bit, Value) -> bool) -> bool {
    let mut changed = false;
    let mut uses = None;
    for this in flow.loops() {
        let header = flow[this].header;
        let Some((entry, latch)) = flow.entry_and_latch(this) else { continue };
        for index in 0..f[header].params.len() {
            let (param, first, again) = (f[header].params[index], entry.arg(f, index), latch.arg(f, index));
            let is_counter = f.made_by(again, Op::Add).is_some_and(|[from, _]| from == param);
            if word_width(f, param).is_none() || is_counter {
                continue;
            }
            let as_bit = |when_set: i8| {
                let assumed = Bit { value: param, when_set };
                let fits = |value| {
                    f.signed(value)
                        .map_or_else(|| bits::source(f, flow, Some(assumed), value).map(|(_, set)| set.into()), Some)
                        .is_some_and(|set: i128| set == 0 || set == when_set.into())
                };
                // A limb's top bit is best left a word: a shift makes it, and no flag holds it.
                let is_shifted_out = f.ty(param) == Type::I64 && f.made_by::<2>(again, Op::LShr).is_some();
                (fits(first) && ((fits(again) && !is_shifted_out) || is_carry(f, assumed, again)))
                    .then_some(Narrowing::Extended { from: Type::I1, signed: when_set < 0 })
            };
            let as_word = || {
                let from = f.ty(f.made_by::<1>(again, Op::ZExt)?[0]);
                let is_truncated =
                    f[header].insts.iter().any(|&inst| f[inst].op == Op::Trunc && f.arg(inst, 0) == param);
                (is_truncated && most(f, flow, first) >> from.bits(64) == 0)
                    .then_some(Narrowing::Extended { from, signed: false })
            };
            let mut as_test = || {
                f.made_by(again, Op::ZExt).filter(|&[bit]| f.ty(bit) == Type::I1)?;
                let is_test = |&&inst: &&Inst| {
                    f[inst].op == Op::ICmp(IntCond::Ne) && f.arg(inst, 0) == param && f.is_zero(f[inst].args[1])
                };
                let test = f.result(*f[header].insts.iter().find(is_test)?);
                (uses.get_or_insert_with(|| UseCounts::new(f)).of(param) == 1).then_some(Narrowing::Tested(test))
            };
            if let Some(narrowing) = as_bit(1).or_else(|| as_bit(-1)).or_else(as_word).or_else(&mut as_test) {
                apply(f, flow, header, index, narrowing);
                (changed, uses) = (true, None);
            }
        }
    }
    changed
}

fn apply(f: &mut Function, flow: &Flow, header: Block, index: usize, narrowing: Narrowing) {
    let (old, ty) =
        (f[header].params[index], if let Narrowing::Extended { from, .. } = narrowing { from } else { Type::I1 });
    for from in flow.predecessors(header) {
        let arg = from.arg(f, index);
        from.edge_mut(f).args[index] = Sequence::at_end(f, from.block, |out| match (narrowing, out.f.signed(arg)) {
            (Narrowing::Tested(_), _) => out.icmp_imm(IntCond::Ne, arg, 0),
            (_, Some(constant)) => out.int(ty, constant),
            (_, None) => out.trunc(arg, ty),
        });
    }
    let new = f.add_param(header, ty);
    f[header].params.swap_remove(index);
    let mut out = Sequence::new(f, f[f[header].insts[0]].place);
    let wide = out.f.ty(old);
    let extended = out.resize(new, wide, matches!(narrowing, Narrowing::Extended { signed: true, .. }));
    out.f[header].insts.splice(..0, out.insts);
    // Under its old name, for the sake of tables that are keyed by it.
    f.set_results(f.producer(extended).expect("it is narrower"), [old][..].into());
    if let Narrowing::Tested(test) = narrowing {
        f.replace(test, new);
    }
}
