//! A loop may compute the same value in every iteration. Such code moves to the preheader: pure operations always, and
//! loads and divisions if they cannot fail there and nothing in the loop can change their result.
//!
//! ```text
//!     jump b1(0)                                  %1 = load i64 [%scale]
//! b1(i64 %i):                                     jump b1(0)
//!     %1 = load i64 [%scale]          =>      b1(i64 %i):
//!     %2 = mul i64 %i, %1                         %2 = mul i64 %i, %1
//! ```

use std::cell::LazyCell;

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::analysis::{Flow, Homes, Loop};
use flagmir_mir::{Block, Effects, Emit, Function, Inst, Op, Result, Sequence, Type};
use rustc_hash::FxHashSet;

use super::speculation::can_run_anywhere;
use crate::Context;

/// Loads stay in a loop with more writes than this, which keeps the pass linear.
const MAX_WRITES: usize = 128;

pub fn hoist(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    if !flow.has_loops() {
        return Ok(());
    }
    let mut homes = Homes::new(f);
    let mut aliases = None;
    for this in flow.loops() {
        let Some(preheader) = flow.preheader(this) else { continue };
        if cx.traits().word_bits > 16 {
            choose_by_masks(f, &flow, &mut homes, this);
        }
        let (mut hoisted, mut sources) = (Vec::new(), Vec::new());
        let mut is_hoisted = FxHashSet::default();
        let writes = LazyCell::new(|| writes_in(f, &flow, this));
        let mut certainty = Certainty::default();
        for &block in &flow[this].blocks {
            certainty.enter(&flow, block);
            for &inst in f[block].insts.iter().filter(|_| flow.loop_of(block) == Some(this)) {
                let effects = f[inst].effects(None);
                certainty.is_lost |= effects == Effects::Unknown;
                let is_invariant = |&arg| {
                    flow.is_invariant(f, &homes, this, arg)
                        || f.producer(arg).is_some_and(|by| is_hoisted.contains(&by))
                };
                let can_move = f[inst].is_removable(None)
                    && f[inst].args.iter().all(is_invariant)
                    && (certainty.holds() || can_run_anywhere(f, cx, inst));
                let mut is_overwritten = || {
                    let aliases = aliases.get_or_insert_with(|| Aliases::new(f, &flow, cx.traits().pointer_bits));
                    let read = aliases.read_by(f, inst).expect("only loads just read");
                    writes.len() > MAX_WRITES || writes.iter().any(|&write| aliases.may_write(f, write, &read))
                };
                if can_move && !(effects == Effects::Reads && is_overwritten()) {
                    is_hoisted.insert(inst);
                    hoisted.push(inst);
                    sources.push(block);
                }
            }
            certainty.leave(f, &flow, this, block);
        }
        if !hoisted.is_empty() {
            sources.dedup();
            sources.into_iter().for_each(|block| f[block].insts.retain(|inst| !is_hoisted.contains(inst)));
            f.insert_before_terminator(preheader, hoisted);
            homes.update(f, preheader);
        }
    }
    Ok(())
}

/// Turns each choice between a word and zero on an invariant condition into an AND, whose mask can be hoisted.
fn choose_by_masks(f: &mut Function, flow: &Flow, homes: &mut Homes, this: Loop) {
    for &block in flow[this].blocks.iter().filter(|&&block| flow.loop_of(block) == Some(this)) {
        let is_masking = |f: &Function, inst: Inst| {
            f[inst].op == Op::Select
                && matches!(f.ty(f.result(inst)), Type::Int(8..=64))
                && f[inst].args[1..].iter().any(|&arm| f.is_zero(arm))
                && flow.is_invariant(f, homes, this, f[inst].args[0])
        };
        if f[block].insts.iter().any(|&inst| is_masking(f, inst)) {
            Sequence::rebuild(f, block, |out, inst| {
                if is_masking(out.f, inst) {
                    let ([condition, first, second], ty) = (out.f.args(inst), out.f.ty(out.f.result(inst)));
                    let (keeps, kept) =
                        if out.f.is_zero(first) { (out.not(condition), second) } else { (condition, first) };
                    let mask = out.sext(keeps, ty);
                    (out.f[inst].op, out.f[inst].args) = (Op::And, [kept, mask][..].into());
                }
                out.append(inst);
            });
            homes.update(f, block);
        }
    }
}

fn writes_in(f: &Function, flow: &Flow, this: Loop) -> Vec<Inst> {
    let insts = flow[this].blocks.iter().flat_map(|&block| &f[block].insts).copied();
    insts
        .filter(|&inst| matches!(f[inst].effects(None), Effects::Writes | Effects::Unknown))
        .take(MAX_WRITES + 1)
        .collect()
}

/// Follows a loop's blocks in order, and knows whether the first iteration must reach the present one.
#[derive(Default)]
struct Certainty {
    /// Something earlier may leave the loop, go round again, or never return.
    is_lost: bool,
    /// The latest block that an earlier one leads to.
    furthest: usize,
    current: usize,
}

impl Certainty {
    fn enter(&mut self, flow: &Flow, block: Block) {
        self.current = flow.number(block);
    }

    fn holds(&self) -> bool {
        !self.is_lost && self.furthest <= self.current
    }

    fn leave(&mut self, f: &Function, flow: &Flow, this: Loop, block: Block) {
        for edge in &f[block].edges {
            self.is_lost |= !flow.contains(this, edge.to) || flow.number(edge.to) <= self.current;
            self.furthest = self.furthest.max(flow.number(edge.to));
        }
    }
}
