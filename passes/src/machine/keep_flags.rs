//! Rewrites the instructions that stand in the way of a flag: the one place that knows which of them can give way.

use flagmir_mir::analysis::{Flow, LiveUnits, UseCounts};
use flagmir_mir::target::{Machine, Meaning, Units};
use flagmir_mir::{Block, Emit, Function, Inst, IntCond, Sequence, Type, Value};

use super::Meanings;

/// A block's final branch on whether a value is zero.
#[derive(Clone, Copy)]
pub(super) struct ZeroTest {
    compare: Inst,
    value: Value,
    ty: Type,
    first_edge_if_zero: bool,
}

pub(super) struct Obstacles<'a> {
    pub machine: &'a dyn Machine,
    pub meanings: Meanings,
    pub uses: UseCounts,
}

fn flags_of(f: &Function, inst: Inst) -> impl Iterator<Item = Value> {
    f[inst].results.iter().copied().filter(|&result| f.ty(result).unit().is_some())
}

impl Obstacles<'_> {
    /// The block's test for zero, if its compare serves nothing else.
    pub fn zero_test(&self, f: &Function, block: Block) -> Option<ZeroTest> {
        let branch = f.terminator(block);
        let Meaning::Branch { cond: cond @ (IntCond::Eq | IntCond::Ne), a, b, ty, compare: Some(compare) } =
            self.meanings.of(branch)
        else {
            return None;
        };
        let is_private = flags_of(f, compare).all(|flag| self.uses.of(flag) == 1 && f[branch].args.contains(&flag));
        let can_go =
            flags_of(f, compare).count() == f[compare].results.len() || self.machine.has_flagless_form(f, compare);
        let is_here = || f[block].insts.iter().rev().any(|&inst| inst == compare);
        (b.is_none_or(|b| f.is_zero(b)) && is_private && can_go && is_here()).then_some(ZeroTest {
            compare,
            value: f.resolve(a),
            ty,
            first_edge_if_zero: cond == IntCond::Eq,
        })
    }

    /// A restore that does nothing else: its bit, its flag, and whether it inverts.
    pub fn plain_restore(&self, f: &Function, inst: Inst) -> Option<(Value, Value, bool)> {
        let Meaning::Restore { bit, flag, inverted } = self.meanings.of(inst) else { return None };
        f[inst]
            .results
            .iter()
            .all(|&result| result == flag || self.uses.of(result) == 0)
            .then_some((bit, flag, inverted))
    }

    /// The units that the instruction changes in every form that it has.
    pub fn must_write(&self, f: &Function, inst: Inst, test: Option<ZeroTest>) -> Units {
        let written = self.machine.table().units_written(f[inst].op);
        if written.is_empty() || test.is_some_and(|test| test.compare == inst) {
            Units::NONE
        } else if let Some((_, flag, _)) = self.plain_restore(f, inst) {
            let carries = Units::of(self.machine.carry_units());
            (written - carries) | f.ty(flag).unit().into_iter().collect()
        } else if flags_of(f, inst).next().is_none() && self.machine.has_flagless_form(f, inst) {
            Units::NONE
        } else {
            written
        }
    }

    /// Gives each instruction that overwrites a live unit a form that does not. By [`Obstacles::must_write`], it has one.
    pub fn clear_away(&self, f: &mut Function, flow: &Flow) {
        let (live, table, mut live_after) = (LiveUnits::new(f, flow), self.machine.table(), Vec::new());
        let in_the_way = |f: &Function, inst: Inst, live: Units| {
            let passing = live - flags_of(f, inst).filter_map(|flag| f.ty(flag).unit()).collect();
            (!passing.is_empty() && table.units_written(f[inst].op).meets(passing)).then_some(passing)
        };
        for &block in flow.order() {
            live.after_each(f, flow, block, &mut live_after);
            if !f[block].insts.iter().zip(&live_after).any(|(&inst, &live)| in_the_way(f, inst, live).is_some()) {
                continue;
            }
            let (test, branch, mut live_after) = (self.zero_test(f, block), f.terminator(block), live_after.iter());
            let mut undone_test = None;
            Sequence::rebuild(f, block, |out, inst| {
                let live = *live_after.next().expect("there is one for each instruction");
                match (in_the_way(out.f, inst, live), undone_test) {
                    (_, Some(ZeroTest { value, ty, first_edge_if_zero, .. })) if inst == branch => {
                        self.machine.branch_unless_zero(out, out.f.resolve(value), ty, live);
                        out.f[block].edges.swap(0, usize::from(first_edge_if_zero));
                    }
                    (None, _) => out.append(inst),
                    (Some(keep), _) if let Some((bit, flag, inverted)) = self.plain_restore(out.f, inst) => {
                        let unit = out.f.ty(flag).unit().expect("a restore defines a flag");
                        let kept = self.machine.restore(out, bit, unit, inverted, keep);
                        out.f.replace(flag, kept);
                    }
                    (Some(_), _) => {
                        undone_test = undone_test.or(test.filter(|test| test.compare == inst));
                        if flags_of(out.f, inst).count() < out.f[inst].results.len() {
                            self.machine.write_flagless_form(out, inst);
                        }
                    }
                }
            });
        }
    }
}
