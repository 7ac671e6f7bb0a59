//! Runs several rounds of a loop side by side, in the lanes of vectors. Each round keeps its own operations in their own
//! order, so no result changes by a bit.
//!
//! ```text
//! for i:                               if the strides are 8, and no array overlaps c:
//!     for j:                               for i, 4 rows at a time:
//!         sum = 0                              for j, 32 lanes at a time:
//!         for k:                    =>             sum[4][32] = 0
//!             sum += a[i][k] * b[k][j]             for k: sum += splat(a[i..][k]) * b[k][j..]
//!         c[i][j] = sum                            c[i..][j..] = sum
//!                                      the original loops, for the rounds that are left
//! ```
//!
//! The lanes come from an innermost loop, or from the loop round one that cannot give them. Loops inside must go round
//! as often for every lane; other branches become masks. The loop round both may add the rows of a register tile.

mod guards;
mod linear;
mod loops;
mod memory;
mod nest;
mod plan;
mod reduction;
mod streams;
mod writer;

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::analysis::{Flow, Homes, Loop, UseCounts};
use flagmir_mir::{Block, Def, Edge, Effects, Emit, Function, Inst, IntCond, Linkage, Op, Result, Value, VectorOp};
use smallvec::SmallVec;

use self::guards::Hazards;
use self::nest::Nest;
use self::plan::{Assumption, Mode, Plan};
use self::writer::Writer;
use crate::loops::{MOST_WIDENED, check_worth_widening};
use crate::portable::close_loop;
use crate::{Context, Goal};

/// Why a loop stays as it is.
type Refusal = &'static str;

/// The most instructions in a nest.
const LARGEST: usize = 400;

/// The functions of libm that touch no memory but `errno`. Each has a version for singles, whose name ends in `f`.
const LIBM: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor fmax fmin fmod \
    hypot log log10 log1p log2 nearbyint pow remainder rint round sin sinh sqrt tan tanh tgamma trunc";

/// An innermost loop, and whether the loop round it should give the lanes: not at all, or with or without transposing.
struct Candidate {
    header: Block,
    outer: Option<bool>,
}

pub fn vectorise(f: &mut Function, cx: &mut Context) -> Result<()> {
    if cx.traits().vector_bits == 0 || cx.settings.goal == Goal::Size {
        return Ok(());
    }
    let flow = cx.flow(f);
    let mut loops = SmallVec::<[Loop; 4]>::new();
    for this in flow.loops().filter(|&this| flow[this].is_innermost) {
        // A short inner loop may still take its lanes from the loop round it.
        let is_alone = flow[this].parent.is_none() || f[flow[this].header].is_cold || f[flow[this].header].is_shaped;
        let worth = if is_alone { check_worth_widening(f, &flow, this) } else { Ok(()) };
        match worth.and_then(|()| check_instructions(f, cx, &flow, this)) {
            Ok(()) if loops.len() < MOST_WIDENED => loops.push(this),
            Ok(()) => cx.remark_on_loop(f, &flow, this, || "not vectorised: the function has too many loops".into()),
            Err(reason) => cx.remark_on_loop(f, &flow, this, || format!("not vectorised: {reason}")),
        }
    }
    if loops.is_empty() {
        return Ok(());
    }
    let (homes, aliases) = (Homes::new(f), Aliases::new(f, &flow, cx.traits().pointer_bits));
    let candidate = |this: Loop| {
        let own = flow[this].parent.map(|_| Versions::new(f, cx, &flow, &homes, &aliases, [this; 2], false));
        let outer =
            own.and_then(|own| own.map_or(Some(true), |own| (!own.nest.reductions.is_empty()).then_some(false)));
        Candidate { header: flow[this].header, outer }
    };
    let candidates: Vec<Candidate> = loops.into_iter().map(candidate).collect();
    // Each tier copies loops that the next may change. What one leaves undone falls to the next at run time.
    let (mut known, mut changed) = (Some((homes, aliases)), false);
    for climb in
        (0..=2).rev().filter(|&climb| climb == 0 || candidates.iter().any(|candidate| candidate.outer.is_some()))
    {
        let flow = cx.flow(f);
        let (homes, aliases) =
            known.take().unwrap_or_else(|| (Homes::new(f), Aliases::new(f, &flow, cx.traits().pointer_bits)));
        let (mut seen, mut uses) = (cranelift_entity::EntitySet::new(), None);
        for candidate in candidates.iter().filter(|candidate| climb == 0 || candidate.outer.is_some()) {
            let enclosing = || flow.loop_of(candidate.header).into_iter().flat_map(|this| flow.enclosing(this));
            let (Some(top), Some(lane)) = (enclosing().nth(climb), enclosing().nth(climb.min(1))) else { continue };
            // Nests of one tier must not share blocks, or the later would be judged by stale analyses.
            if check_instructions(f, cx, &flow, top).is_err()
                || flow[top].blocks.iter().any(|&block| seen.contains(block))
            {
                continue;
            }
            let transposes = climb > 0 && candidate.outer == Some(true);
            let find =
                |f: &Function, cx: &Context| Versions::new(f, cx, &flow, &homes, &aliases, [top, lane], transposes);
            let outcome = find(f, cx).and_then(|versions| {
                seen.extend(flow[top].blocks.iter().copied());
                let uses = uses.get_or_insert_with(|| UseCounts::new(f));
                let after = close_loop(f, &flow, uses, top).expect("it has one way out");
                // Closing renames the values that leave the loop.
                if f[after].params.is_empty() { versions } else { find(f, cx)? }.write(f, cx)
            });
            if climb < 2 || outcome.is_ok() {
                cx.remark_on_loop(f, &flow, top, || {
                    outcome.unwrap_or_else(|reason| format!("not vectorised: {reason}"))
                });
            }
        }
        changed |= uses.is_some();
        known = uses.is_none().then_some((homes, aliases));
    }
    if changed {
        cx.ordered_flow(f);
        f.remove_dead_code(None);
    }
    Ok(())
}

fn is_libm_call(f: &Function, cx: &Context, inst: Inst) -> bool {
    let callee = f[inst].args.first().map(|&callee| f.def(callee));
    let (Op::Call(_), Some(Def::Symbol(symbol))) = (f[inst].op, callee) else { return false };
    let (symbol, mut values) = (&cx.symbols[symbol], f[inst].args[1..].iter().chain(&f[inst].results));
    let is_named = |known| symbol.name().strip_prefix(known).is_some_and(|rest| matches!(rest, "" | "f"));
    symbol.linkage == Linkage::Import
        && f[inst].results.len() == 1
        && values.all(|&value| f.ty(value).is_float())
        && LIBM.split(' ').any(is_named)
}

/// The quick test, which most loops fail.
fn check_instructions(f: &Function, cx: &Context, flow: &Flow, this: Loop) -> Result<(), Refusal> {
    for (count, &inst) in flow[this].blocks.iter().flat_map(|&block| &f[block].insts).enumerate() {
        return Err(match (f[inst].op, f[inst].effects(None)) {
            _ if count == LARGEST => "its body is large",
            (Op::AddC | Op::SubB | Op::UMulW | Op::SMulW, _) => "it has carries or widening products",
            _ if VectorOp::of(f, inst).is_some() => "it has vectors already",
            (Op::Opaque, _) => "it has an opaque value",
            (Op::Jump | Op::Branch, _)
            | (Op::Store, Effects::Writes)
            | (_, Effects::Pure | Effects::Partial | Effects::Reads) => continue,
            _ if is_libm_call(f, cx, inst) => continue,
            _ => "it has a call, a switch or a special access",
        });
    }
    Ok(())
}

/// The ways in which a nest is worth running, to be tried in order.
struct Versions<'a> {
    nest: Nest<'a>,
    plans: Vec<(Plan, Hazards)>,
}

impl<'a> Versions<'a> {
    fn new(
        f: &Function,
        cx: &Context,
        flow: &'a Flow,
        homes: &'a Homes,
        aliases: &Aliases,
        loops: [Loop; 2],
        transposes: bool,
    ) -> Result<Self, Refusal> {
        let nest = Nest::new(f, flow, homes, loops, cx)?;
        let member = &nest.members[nest.lane];
        let rounds = member.count.and_then(|count| member.induction.constant_trips(f, &count.test));
        let version = |assumption| {
            let plan = Plan::new(f, &nest, cx.target, assumption)?;
            if rounds.is_some_and(|rounds| rounds < plan.lanes) {
                return Err("it is too short");
            }
            Hazards::find(f, &nest, &plan, aliases).map(|hazards| (plan, hazards))
        };
        let assumes = |plan: &Plan| plan.assumes_strides(&nest);
        let plans = match version(Assumption::AdjacentLanes) {
            Ok(only) if !assumes(&only.0) && !only.0.modes.contains(&Mode::OneByOne) => vec![only],
            first => match (first, version(Assumption::DistantLanes { transposes })) {
                (Ok(first), Ok(second)) if assumes(&first.0) => vec![first, second],
                (_, Ok(only)) | (Ok(only), Err(_)) => vec![only],
                (Err(reason), Err(_)) => return Err(reason),
            },
        };
        Ok(Self { nest, plans })
    }

    /// Puts the versions before the loop, which must be closed, and says what they are.
    fn write(self, f: &mut Function, cx: &Context) -> Result<String, Refusal> {
        let (nest, top) = (&self.nest, &self.nest.members[0]);
        let (entry, params) = (top.induction.entry, f[top.header].params.clone());
        let (start, exit) = (entry.edge_mut(f).clone(), top.exit.edge_mut(f).clone());
        // Each value that leaves must be what a parameter would be next, or what a counter was last.
        let source = |&value: &Value| {
            let next =
                (0..params.len()).find(|&index| top.induction.latch.arg(f, index) == value).map(|index| (index, true));
            next.or((0..params.len())
                .find(|&index| params[index] == value && top.steps[index].is_some())
                .map(|index| (index, false)))
        };
        let results: Vec<(usize, bool)> =
            exit.args.iter().map(source).collect::<Option<_>>().ok_or("a value of its last round is used after it")?;

        let (resume, mut test) = (f.add_block(), f.add_block());
        let resumed: Vec<Value> = params.iter().map(|&param| f.add_param(resume, f.ty(param))).collect();
        let place = f[f.terminator(top.exit.block)].place;
        f.terminate(resume, Op::Jump, &[], [Edge::new(top.header, &resumed)]);
        let first_test = test;
        for (plan, hazards) in &self.plans {
            let otherwise = f.add_block();
            let (fixed, pointers, squares, values, masks, splats) = Default::default();
            let mut out = Writer {
                f,
                nest,
                plan,
                target: cx.target,
                fast_math: cx.settings.fast_math,
                offset_type: cx.traits().offset_type(),
                place,
                block: test,
                setup: test,
                lanes: plan.lanes,
                vectors: 0..1,
                tail: None,
                inner: None,
                fixed,
                pointers,
                squares,
                values,
                masks,
                splats,
            };
            let suits = out.suits_plan();
            out.only_if(suits, Edge::new(otherwise, &[]));
            out.setup = out.block;
            let is_safe = out.avoids(hazards);
            out.only_if(is_safe, Edge::new(otherwise, &[]));
            out.setup = out.block;
            let progress = out.outermost_loop();

            let after_rounds = |out: &mut Writer, index: usize, done: Value| match nest
                .reductions
                .iter()
                .position(|reduction| reduction.param == params[index])
            {
                Some(reduction) => progress.totals[reduction],
                None => out.stepped(0, index, done),
            };
            let rounds = out.rounds(0);
            let last = out.op_imm(Op::Add, rounds, -1);
            let leaving: Vec<Value> = results
                .iter()
                .map(|&(index, is_next)| after_rounds(&mut out, index, if is_next { rounds } else { last }))
                .collect();
            if plan.masks_tail && nest.lane == 0 {
                out.jump(exit.to, &leaving);
            } else {
                let has_more = out.icmp_imm(IntCond::Sgt, progress.left, 0);
                out.only_if(has_more, Edge::new(exit.to, &leaving));
                let done = out.sub(rounds, progress.left);
                let args: Vec<Value> = (0..params.len()).map(|index| after_rounds(&mut out, index, done)).collect();
                out.jump(resume, &args);
            }
            test = otherwise;
        }
        f.terminate(test, Op::Jump, &[], [Edge::new(resume, &start.args)]);
        *entry.edge_mut(f) = Edge::new(first_test, &[]);
        // Unless other strides are left to it, the loop now gets just a few rounds, or arrays that overlap.
        f[top.exit.block].is_shaped = !self.plans.iter().any(|(plan, _)| plan.assumes_strides(nest));
        Ok("vectorised as ".to_owned()
            + &self.plans.iter().map(|(plan, _)| plan.describe()).collect::<Vec<_>>().join(", or else as "))
    }
}
