//! The run-time test that lets a loop do the loads of several rounds before their stores.

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::analysis::induction::{Affine, Induction};
use flagmir_mir::{Block, Effects, Emit, Function, IntCond, Op, Sequence, Type, Value};

/// A store that a later load might read, unless the distance between their first addresses is outside a window.
pub(crate) struct Hazard {
    store: Affine,
    load: Affine,
    window: std::ops::RangeInclusive<i64>,
}

const MOST_HAZARDS: usize = 8;

/// What stands in the way of moving the stores of `rounds` consecutive rounds below all their loads. None if a test
/// cannot rule it out, or the block has other effects.
pub(crate) fn hazards(
    f: &Function,
    induction: &Induction,
    aliases: &Aliases,
    block: Block,
    rounds: i64,
    pointer_bits: u16,
) -> Option<Vec<Hazard>> {
    let insts = &f[block].insts[..f[block].insts.len() - 1];
    let mut found = Vec::new();
    for (at, &store) in insts.iter().enumerate().filter(|&(_, &inst)| !f[inst].effects(None).only_reads()) {
        let written = aliases
            .written_by(f, store)
            .filter(|_| f[store].op == Op::Store && f[store].effects(None) == Effects::Writes)?;
        for (load_at, &load) in insts.iter().enumerate().filter(|&(_, &inst)| f[inst].effects(None) == Effects::Reads) {
            if !aliases.may_overlap(aliases.read_by(f, load)?.object, written.object) {
                continue;
            }
            let sizes =
                [f.ty(f.arg(store, 0)), f.ty(*f[load].results.first()?)].map(|ty| i64::from(ty.bytes(pointer_bits)));
            let (store, load) = (induction.address(f, store)?, induction.address(f, load)?);
            let stride = Some(induction.stride(&store))
                .filter(|stride| stride.terms.is_empty() && *stride == induction.stride(&load))?
                .constant;
            let (nearest, furthest) = (
                stride.checked_mul((load_at < at).into())?,
                stride.checked_mul(rounds - 1).filter(|reach| reach.unsigned_abs() < 1 << 14)?,
            );
            let window = nearest.min(furthest) - sizes[0] + 1..=nearest.max(furthest) + sizes[1] - 1;
            if (store.base, &store.terms) != (load.base, &load.terms) {
                found.push(Hazard { store, load, window });
            } else if window.contains(&store.constant.wrapping_sub(load.constant)) {
                return None;
            }
        }
    }
    (found.len() <= MOST_HAZARDS).then_some(found)
}

/// Whether any hazard is real, computed outside the loop. None if there are none.
pub(crate) fn emit_test(
    out: &mut Sequence,
    induction: &Induction,
    hazards: &[Hazard],
    offset_type: Type,
) -> Option<Value> {
    hazards.iter().fold(None, |any, Hazard { store, load, window }| {
        let [store, load] = [store, load].map(|address| {
            let pointer = induction.emit_first(out, address);
            out.op(Op::PtrToInt, &[pointer], offset_type)
        });
        let distance = out.sub(store, load);
        let into_window = out.op_imm(Op::Add, distance, -window.start());
        let is_inside = out.icmp_imm(IntCond::Ult, into_window, window.end() - window.start() + 1);
        Some(any.map_or(is_inside, |any| out.or(any, is_inside)))
    })
}
