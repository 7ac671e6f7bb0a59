//! A limb loop often loads again what it has loaded before, only because a store between might have changed it. That
//! hides its carry, or its multiplier. Such a loop loses those loads, behind a test that its stores lie elsewhere.
//!
//! ```text
//! for i:                              if r is not a:
//!     r[i] = s = a[i] + b[i]    =>        for i: x = a[i];  r[i] = s = x + b[i];  carry = s < x
//!     carry = s < a[i]                else: as before
//! ```

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::analysis::induction::{Affine, Count, Induction};
use flagmir_mir::analysis::{Flow, Homes, Loop, UseCounts};
use flagmir_mir::{Emit, Function, Inst, IntCond, Op, Result, Sequence, Type, Value};

use super::overlap::{self, Hazard};
use super::{block_for, fork};
use crate::portable::close_loop;
use crate::{Context, Goal};

const MOST_TESTS: usize = 4;
/// More words than this are as well read from memory, for want of registers.
const MOST_FIXED: usize = 2;

/// A store, its address, and how far that moves up each round.
type Sweep = (Inst, Affine, i64);

#[derive(Default)]
struct Plan {
    /// Loads of what the round already has.
    repeated: Vec<(Inst, Value)>,
    /// Stores that a later one of the round overwrites unread.
    overwritten: Vec<Inst>,
    hazards: Vec<Hazard>,
    /// Loads from a fixed address, and for each the stores that must not sweep over it.
    fixed: Vec<(Inst, Vec<Sweep>)>,
    count: Option<Count>,
}

/// Before carries are recognised: loads that repeat an access of the same round.
pub fn drop_repeated_loads(f: &mut Function, cx: &mut Context) -> Result<()> {
    let may_carry = |op| matches!(op, Op::ICmp(IntCond::Ult | IntCond::Ule | IntCond::Ugt | IntCond::Uge));
    version(f, cx, may_carry, find_repeated)
}

/// After products are proved, which must see a nest whole: loads of the same word in every round.
pub fn hoist_fixed_loads(f: &mut Function, cx: &mut Context) -> Result<()> {
    version(f, cx, |op| op == Op::UMulW, find_fixed)
}

type Find = fn(&Function, &Induction, &Aliases, &[Inst]) -> Option<Plan>;

fn version(f: &mut Function, cx: &mut Context, is_telling: fn(Op) -> bool, find: Find) -> Result<()> {
    let flow = cx.flow(f);
    if !flow.has_loops() || cx.settings.goal == Goal::Size || cx.traits().pointer_bits != 64 {
        return Ok(());
    }
    let is_candidate = |&this: &Loop| {
        let [block] = *flow[this].blocks else { return false };
        let count = |test: &dyn Fn(Op) -> bool| f[block].insts.iter().filter(|&&inst| test(f[inst].op)).count();
        !f[block].is_cold
            && count(&is_telling) > 0
            && count(&|op| op == Op::Store) > 0
            && count(&|op| op == Op::Load) > 1
    };
    let candidates: Vec<Loop> = flow.loops().filter(is_candidate).collect();
    if candidates.is_empty() {
        return Ok(());
    }
    let (homes, aliases, mut uses) = (Homes::new(f), Aliases::new(f, &flow, 64), None);
    for this in candidates {
        let block = flow[this].header;
        let plan = |f: &Function| {
            let induction = Induction::new(f, &flow, &homes, this, None, 64).filter(|_| f[block].edges.len() == 2)?;
            Some((find(f, &induction, &aliases, &overlap::accesses(f, block)?)?, induction))
        };
        if plan(f).is_some() {
            let uses = uses.get_or_insert_with(|| UseCounts::new(f));
            close_loop(f, &flow, uses, this).expect("a loop of one block has one exit");
            // Closing renames the values that leave the loop.
            plan(f).into_iter().for_each(|(plan, induction)| plan.apply(f, &flow, &induction));
            cx.remark_on_loop(f, &flow, this, || "it loads nothing twice, unless its stores overlap that".into());
        }
    }
    if uses.is_some() {
        cx.ordered_flow(f);
    }
    Ok(())
}

fn clobbers(f: &Function, aliases: &Aliases, store: Inst, load: Inst) -> bool {
    f[store].op == Op::Store && aliases.read_by(f, load).is_some_and(|read| aliases.may_write(f, store, &read))
}

fn find_repeated(f: &Function, induction: &Induction, aliases: &Aliases, accesses: &[Inst]) -> Option<Plan> {
    let mut plan = Plan::default();
    let content = |access: Inst| f[access].results.first().copied().unwrap_or(f.arg(access, 0));
    let places: Vec<_> = accesses.iter().map(|&access| (f.ty(content(access)), induction.address(f, access))).collect();
    let is_whole = |&at: &usize| places[at].1.is_some() && places[at].0.int_bits().is_some_and(|bits| bits % 8 == 0);
    let all = |op: Op| (0..accesses.len()).filter(is_whole).filter(move |&at| f[accesses[at]].op == op);
    let keep_apart = |plan: &mut Plan, store: Inst, load: Inst| {
        if clobbers(f, aliases, store, load) {
            let hazard = Hazard::within_a_round(f, induction, [store, load])?;
            plan.hazards.extend((!plan.hazards.contains(&hazard)).then_some(hazard));
        }
        Some(())
    };
    for at in all(Op::Load) {
        let Some(earlier) = places[..at].iter().rposition(|place| *place == places[at]) else { continue };
        accesses[earlier + 1..at].iter().try_for_each(|&store| keep_apart(&mut plan, store, accesses[at]))?;
        plan.repeated.push((accesses[at], content(accesses[earlier])));
    }
    for at in all(Op::Store) {
        let Some(later) = all(Op::Store).find(|&later| later > at && places[later] == places[at]) else { continue };
        for &load in accesses[at + 1..later].iter().filter(|&&load| f[load].op == Op::Load) {
            if plan.repeated.iter().all(|&(gone, _)| gone != load) {
                keep_apart(&mut plan, accesses[at], load)?;
            }
        }
        plan.overwritten.push(accesses[at]);
    }
    (1..=MOST_TESTS).contains(&plan.hazards.len()).then_some(plan)
}

fn find_fixed(f: &Function, induction: &Induction, aliases: &Aliases, accesses: &[Inst]) -> Option<Plan> {
    let is_fixed = |&&load: &&Inst| f[load].op == Op::Load && induction.is_invariant(f, f.arg(load, 0));
    let sweep = |&store: &Inst| {
        let address = induction.address(f, store)?;
        let stride = Some(induction.stride(&address)).filter(|stride| stride.terms.is_empty())?.constant;
        (1..=256).contains(&stride).then_some((store, address, stride))
    };
    let with_stores = |&load: &Inst| {
        let stores = accesses.iter().filter(|&&store| clobbers(f, aliases, store, load));
        Some((load, stores.map(sweep).collect::<Option<Vec<_>>>()?))
    };
    let fixed: Vec<_> = accesses.iter().filter(is_fixed).map(with_stores).collect::<Option<_>>()?;
    let tests = fixed.iter().map(|(_, stores)| stores.len()).sum();
    ((1..=MOST_TESTS).contains(&tests) && fixed.len() <= MOST_FIXED).then_some(())?;
    let count = induction.count(f, &induction.exit_test(f)?).ok().filter(|count| count.is_never_zero)?;
    Some(Plan { fixed, count: Some(count), ..Plan::default() })
}

impl Plan {
    fn apply(self, f: &mut Function, flow: &Flow, induction: &Induction) {
        let (block, chooser) = (flow[induction.this].header, block_for(f, induction.entry));
        let is_real = Sequence::at_end(f, chooser, |out| {
            let mut any = overlap::emit_test(out, induction, &self.hazards, Type::I64);
            for (load, store) in
                self.fixed.iter().flat_map(|(load, stores)| stores.iter().map(move |store| (*load, store)))
            {
                let is_swept = self.sweeps_over(out, induction, store, load);
                any = Some(any.map_or(is_swept, |any| out.or(any, is_swept)));
            }
            any.expect("a plan has a test")
        });
        let copy = fork(f, chooser, block, is_real);
        f[copy].is_cold = true;
        f[chooser].edges.swap(0, 1);
        let [_, preheader] = [0, 1].map(|edge| f.split_edge(chooser, edge));
        let hoisted = self.fixed.iter().map(|&(load, _)| load);
        let gone = hoisted.clone().chain(self.repeated.iter().map(|&(load, _)| load)).chain(self.overwritten);
        let gone: Vec<Inst> = gone.collect();
        f[block].insts.retain(|inst| !gone.contains(inst));
        f.insert_before_terminator(preheader, hoisted);
        self.repeated.into_iter().for_each(|(load, value)| f.replace(f.result(load), value));
    }

    /// Whether any round's store reaches what the load reads. Each round stores, so their span fits in memory.
    fn sweeps_over(
        &self,
        out: &mut Sequence,
        induction: &Induction,
        &(store, ref address, stride): &Sweep,
        load: Inst,
    ) -> Value {
        let trips = induction.emit_trips(out, &self.count.expect("it was counted"));
        let (trips, first) = (out.resize(trips, Type::I64, false), induction.emit_first(out, address));
        let [first, fixed] = [first, out.f.arg(load, 0)].map(|pointer| out.op(Op::PtrToInt, &[pointer], Type::I64));
        let [stored, loaded] = [store, load].map(|access| overlap::size(out.f, access, 64));
        let (distance, span) = (out.sub(fixed, first), out.op_imm(Op::Mul, trips, stride));
        let into_window = out.op_imm(Op::Add, distance, i64::from(out.f[load].offset) + loaded - 1);
        let window = out.op_imm(Op::Add, span, stored - stride + loaded - 1);
        out.icmp(IntCond::Ult, into_window, window)
    }
}
