//! A branch round a few cheap instructions costs more than running them, and hides a carry from recognition. Both arms
//! then run, and selects choose their results. Loads and stores that both arms make are made once.
//!
//! ```text
//!     branch %c, b1, b2(%hi)
//! b1:                                         %1 = add i64 %hi, 1
//!     %1 = add i64 %hi, 1             =>      %2 = select i64 %c, %1, %hi
//!     jump b2(%1)                             jump b2(%2)
//! ```

use flagmir_mir::analysis::Flow;
use flagmir_mir::{Block, Edge, Emit, Function, Inst, IntCond, Op, Result, Sequence, Type, Value, Values};
use smallvec::SmallVec;

use super::simplify::tidy_blocks;
use super::speculation::can_run_anywhere;
use crate::Context;

/// How deeply nested branches are converted.
const MAX_ROUNDS: usize = 4;
/// The most instructions in an arm, those that the other arm shares included.
const LONGEST_ARM: usize = 24;
/// The most that the selects and the unshared instructions may cost.
const BUDGET: u32 = 8;

pub fn if_convert(f: &mut Function, cx: &mut Context) -> Result<()> {
    for _ in 0..MAX_ROUNDS {
        let flow = cx.flow(f);
        let mut changed = false;
        for &block in flow.order().iter().rev() {
            if let Some(diamond) = Diamond::find(f, &flow, cx, block) {
                diamond.convert(f, block);
                changed = true;
            }
        }
        if !changed {
            break;
        }
        cx.ordered_flow(f);
        f.apply_replacements();
        tidy_blocks(f, cx);
    }
    Ok(())
}

/// One way from the branch to the join.
struct Arm {
    insts: SmallVec<[Inst; 8]>,
    onward: Edge,
}

impl Arm {
    fn direct(edge: &Edge) -> Self {
        Self { insts: SmallVec::new(), onward: edge.clone() }
    }

    fn through(f: &Function, flow: &Flow, edge: &Edge) -> Option<Self> {
        let (data, is_private) = (&f[edge.to], flow.predecessors(edge.to).len() == 1);
        let (&last, insts) = data.insts.split_last()?;
        (is_private && f[last].op == Op::Jump && data.params.is_empty() && insts.len() <= LONGEST_ARM)
            .then(|| Self { insts: insts.into(), onward: data.edges[0].clone() })
    }
}

enum Step {
    Keep(Inst),
    /// The second arm's instruction gives what the first arm's does.
    Share(Inst, Inst),
    /// Two stores to one place.
    Store(Inst, Inst),
}

struct Diamond {
    steps: SmallVec<[Step; 8]>,
    edges: [Edge; 2],
    cost: u32,
}

impl Diamond {
    fn find(f: &Function, flow: &Flow, cx: &Context, block: Block) -> Option<Self> {
        let (Op::Branch, [taken, other]) = (f[f.terminator(block)].op, f[block].edges.as_slice()) else { return None };
        let [first, second] = match (Arm::through(f, flow, taken), Arm::through(f, flow, other)) {
            _ if taken.to == other.to => [Arm::direct(taken), Arm::direct(other)],
            (Some(first), Some(second)) if first.onward.to == second.onward.to => [first, second],
            (Some(first), _) if first.onward.to == other.to => [first, Arm::direct(other)],
            (_, Some(second)) if second.onward.to == taken.to => [Arm::direct(taken), second],
            _ => return None,
        };
        if is_tag(f, [&first.onward, &second.onward]) {
            return None;
        }
        let mut this = Self { steps: SmallVec::new(), edges: [first.onward, second.onward], cost: 0 };
        let is_store = |&inst: &Inst| f[inst].op == Op::Store;
        if first.insts.iter().copied().filter(is_store).count() != second.insts.iter().copied().filter(is_store).count()
        {
            return None;
        }
        let mut stores =
            first.insts.iter().copied().filter(is_store).zip(second.insts.iter().copied().filter(is_store));
        for (ours, theirs) in first.insts.split(is_store).zip(second.insts.split(is_store)) {
            this.merge_runs(f, cx, ours, theirs)?;
            if let Some((ours, theirs)) = stores.next() {
                this.merge_stores(f, cx, ours, theirs)?;
            }
        }
        for index in 0..this.edges[0].args.len() {
            this.choose(f, cx, this.edges[0].args[index], this.edges[1].args[index])?;
        }
        (this.cost <= BUDGET).then_some(this)
    }

    /// Whether a value of the first arm and one of the second are the same.
    fn same(&self, f: &Function, ours: Value, theirs: Value) -> bool {
        let pair = (f.resolve(ours), f.resolve(theirs));
        let is_pair = |a: Inst, b: Inst| f[a].results.iter().zip(&f[b].results).any(|(&a, &b)| (a, b) == pair);
        pair.0 == pair.1 || self.steps.iter().any(|step| matches!(*step, Step::Share(a, b) if is_pair(a, b)))
    }

    fn are_twins(&self, f: &Function, ours: Inst, theirs: Inst) -> bool {
        let (a, b) = (&f[ours], &f[theirs]);
        a.is_removable(None)
            && (a.op, a.offset, a.volatile) == (b.op, b.offset, b.volatile)
            && f.ty(a.results[0]) == f.ty(b.results[0])
            && a.args.iter().zip(&b.args).all(|(&a, &b)| self.same(f, a, b))
    }

    /// Merges what the arms do between two stores.
    fn merge_runs(&mut self, f: &Function, cx: &Context, ours: &[Inst], theirs: &[Inst]) -> Option<()> {
        let mut unshared: SmallVec<[Inst; 16]> = ours.into();
        self.steps.extend(ours.iter().copied().map(Step::Keep));
        for &inst in theirs {
            if let Some(&twin) = ours.iter().find(|&&twin| self.are_twins(f, twin, inst)) {
                unshared.retain(|other| *other != twin);
                self.steps.push(Step::Share(twin, inst));
            } else {
                unshared.push(inst);
                self.steps.push(Step::Keep(inst));
            }
        }
        for inst in unshared {
            self.cost += can_run_anywhere(f, cx, inst).then(|| cost(f, cx, inst))?;
        }
        Some(())
    }

    fn merge_stores(&mut self, f: &Function, cx: &Context, ours: Inst, theirs: Inst) -> Option<()> {
        let ([a, here], [b, there]) = (f.args(ours), f.args(theirs));
        let is_alike =
            !f[ours].volatile && !f[theirs].volatile && f[ours].offset == f[theirs].offset && f.ty(a) == f.ty(b);
        (is_alike && self.same(f, here, there)).then(|| self.steps.push(Step::Store(ours, theirs)))?;
        self.choose(f, cx, a, b)
    }

    /// Accounts for a select. Few targets can select floats without a branch.
    fn choose(&mut self, f: &Function, cx: &Context, ours: Value, theirs: Value) -> Option<()> {
        if self.same(f, ours, theirs) {
            return Some(());
        }
        let ty = f.ty(ours);
        self.cost += words(cx, ty);
        (!ty.is_float() && !ty.is_vector()).then_some(())
    }

    fn convert(self, f: &mut Function, block: Block) {
        let condition = f.arg(f.terminator(block), 0);
        let choose = |out: &mut Sequence, ours: Value, theirs: Value| {
            if out.f.resolve(ours) == out.f.resolve(theirs) { ours } else { out.select(condition, ours, theirs) }
        };
        let args: Values = Sequence::at_end(f, block, |out| {
            for step in self.steps {
                match step {
                    Step::Keep(inst) => out.append(inst),
                    Step::Share(ours, theirs) => (0..out.f[ours].results.len())
                        .for_each(|at| out.f.replace(out.f[theirs].results[at], out.f[ours].results[at])),
                    Step::Store(ours, theirs) => {
                        out.f[ours].args[0] = choose(out, out.f.arg(ours, 0), out.f.arg(theirs, 0));
                        out.append(ours);
                    }
                }
            }
            self.edges[0]
                .args
                .iter()
                .zip(&self.edges[1].args)
                .map(|(&ours, &theirs)| choose(out, ours, theirs))
                .collect()
        });
        f.set_jump(block, Edge { to: self.edges[0].to, args });
    }
}

/// Whether the join at once tests which way it was entered, by a constant tag or a null pointer. Threading the jumps
/// then removes the choice altogether.
fn is_tag(f: &Function, edges: [&Edge; 2]) -> bool {
    let (join, terminator) = (edges[0].to, f.terminator(edges[0].to));
    let Some(&tested) = f[terminator].args.first().filter(|_| f[join].edges.len() > 1) else { return false };
    let is_test = |&inst: &Inst| matches!(f[inst].op, Op::Trunc | Op::ICmp(IntCond::Eq | IntCond::Ne));
    let tested = f.producer(tested).filter(is_test).map_or(tested, |test| f.arg(test, 0));
    f[join].params.iter().position(|&param| param == tested).is_some_and(|index| {
        let constants = edges.iter().filter(|edge| f.signed(edge.args[index]).is_some()).count();
        constants == 2 || (constants == 1 && f.ty(tested) == Type::Ptr)
    })
}

fn words(cx: &Context, ty: Type) -> u32 {
    ty.bits(cx.traits().pointer_bits).div_ceil(cx.traits().word_bits).into()
}

fn cost(f: &Function, cx: &Context, inst: Inst) -> u32 {
    let ty = f.ty(f.arg(inst, 0));
    let each = match f[inst].op {
        Op::ZExt | Op::Trunc | Op::PtrToInt | Op::IntToPtr => 0,
        Op::UDiv | Op::SDiv | Op::URem | Op::SRem => BUDGET,
        Op::Mul | Op::UMulW | Op::SMulW | Op::Load | Op::Clz | Op::Ctz | Op::Popcnt => 3,
        _ if ty.is_float() || f.ty(f.result(inst)).is_float() => BUDGET,
        _ => 1,
    };
    each * words(cx, ty)
}
