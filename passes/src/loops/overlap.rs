//! The run-time test that lets a loop do the loads of several rounds before their stores.

use flagmir_mir::analysis::alias::{Aliases, Object};
use flagmir_mir::analysis::induction::{Affine, Induction};
use flagmir_mir::{Block, Effects, Emit, Function, Inst, IntCond, Op, Sequence, Type, Value};

/// Two accesses that may touch the same bytes in rounds whose order is to change, unless the distance from the second's
/// first address to the first's is outside a window.
#[derive(PartialEq)]
pub(crate) struct Hazard {
    addresses: [Affine; 2],
    window: std::ops::RangeInclusive<i64>,
}

impl Hazard {
    /// That two accesses of one round meet. None if no test can tell, or if they always do.
    pub(super) fn within_a_round(f: &Function, induction: &Induction, [first, second]: [Inst; 2]) -> Option<Self> {
        let (addresses, _) = in_step([induction.address(f, first)?, induction.address(f, second)?], [induction; 2])?;
        let window = 1 - size(f, first, 64)..=size(f, second, 64) - 1;
        constant_distance(&addresses)
            .is_none_or(|distance| !window.contains(&distance))
            .then_some(Self { addresses, window })
    }
}

const MOST_HAZARDS: usize = 12;

/// What stands in the way of doing the loads of `rounds` consecutive rounds first, and then their stores, one of the
/// body's at a time. None if a test cannot rule it out, or the block has other effects.
pub(crate) fn hazards(
    f: &Function,
    induction: &Induction,
    aliases: &Aliases,
    block: Block,
    rounds: i64,
    pointer_bits: u16,
) -> Option<Vec<Hazard>> {
    let accesses = accesses(f, block)?;
    let mut found = Vec::<Hazard>::new();
    for (at, &store) in accesses.iter().enumerate().filter(|&(_, &inst)| f[inst].op == Op::Store) {
        // What a later round would do before this store: any load, and the stores above it.
        for (other_at, &other) in
            accesses.iter().enumerate().filter(|&(other_at, &inst)| f[inst].op == Op::Load || other_at < at)
        {
            if !aliases.may_overlap(object(f, aliases, store), object(f, aliases, other)) {
                continue;
            }
            let (addresses, stride) =
                in_step([induction.address(f, store)?, induction.address(f, other)?], [induction; 2])?;
            let [nearest, furthest] = [(other_at < at).into(), rounds - 1].map(|ahead: i64| ahead * stride);
            let window = nearest.min(furthest) - size(f, store, pointer_bits) + 1
                ..=nearest.max(furthest) + size(f, other, pointer_bits) - 1;
            let hazard = Hazard { addresses, window };
            match constant_distance(&hazard.addresses) {
                Some(distance) if hazard.window.contains(&distance) => return None,
                None if !found.contains(&hazard) => found.push(hazard),
                _ => {}
            }
        }
    }
    (found.len() <= MOST_HAZARDS).then_some(found)
}

/// The block's loads and stores, if they are all its effects.
pub(super) fn accesses(f: &Function, block: Block) -> Option<Vec<Inst>> {
    let effects = f[block]
        .insts
        .iter()
        .copied()
        .filter(|&inst| !matches!(f[inst].effects(None), Effects::Pure | Effects::Terminates));
    effects
        .map(|inst| (matches!(f[inst].op, Op::Load | Op::Store) && !f[inst].volatile).then_some(inst))
        .collect::<Option<Vec<_>>>()
        .filter(|all| all.len() <= 64)
}

pub(super) fn object(f: &Function, aliases: &Aliases, access: Inst) -> Object {
    aliases.object(f, f.arg(access, f[access].args.len() - 1))
}

pub(super) fn size(f: &Function, access: Inst, pointer_bits: u16) -> i64 {
    f.ty(f[access].results.first().copied().unwrap_or(f[access].args[0])).bytes(pointer_bits).into()
}

/// Two addresses with their stride, if it is the same small constant in their loops.
pub(super) fn in_step(addresses: [Affine; 2], loops: [&Induction; 2]) -> Option<([Affine; 2], i64)> {
    let stride = loops[0].stride(&addresses[0]);
    let is_shared =
        stride.terms.is_empty() && stride.constant.unsigned_abs() <= 256 && stride == loops[1].stride(&addresses[1]);
    is_shared.then_some((addresses, stride.constant))
}

fn constant_distance([first, second]: &[Affine; 2]) -> Option<i64> {
    ((first.base, &first.terms) == (second.base, &second.terms)).then(|| first.constant.wrapping_sub(second.constant))
}

/// Whether any hazard is real, computed outside the loop. None if there are none.
pub(crate) fn emit_test(
    out: &mut Sequence,
    induction: &Induction,
    hazards: &[Hazard],
    offset_type: Type,
) -> Option<Value> {
    hazards.iter().fold(None, |any, Hazard { addresses, window }| {
        let [first, second] = addresses.each_ref().map(|address| {
            let pointer = induction.emit_first(out, address);
            out.op(Op::PtrToInt, &[pointer], offset_type)
        });
        let distance = out.sub(first, second);
        let into_window = out.op_imm(Op::Add, distance, -window.start());
        let is_inside = out.icmp_imm(IntCond::Ult, into_window, window.end() - window.start() + 1);
        Some(any.map_or(is_inside, |any| out.or(any, is_inside)))
    })
}
