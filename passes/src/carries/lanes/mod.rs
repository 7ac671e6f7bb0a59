//! Runs a carry loop in vector lanes, eight limbs at a time, when it is long enough and its operands do not overlap
//! harmfully. The scalar loop stays for the rest.
//!
//! ```text
//!         branch trips < threshold or a hazard is real, scalar, vector
//! vector: eight rounds;  branch more than eight remain, vector, last
//! last:   one to eight rounds under a mask
//! ```
//!
//! Under variable timing, a loop without products starts by guessing that no carry passes through a whole limb. When one
//! does, the exact loop takes over.
//!
//! The loop is first copied and its value chains opened. Then no word that goes round it depends on its own past, so
//! each is the lane below; and each carry depends on its past only through one adder, where [`round`] looks ahead.

mod plan;
mod round;

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::analysis::induction::Induction;
use flagmir_mir::analysis::{Flow, Homes, Loop, UseCounts};
use flagmir_mir::target::{Target, Timing};
use flagmir_mir::{Block, Edge, Emit, Function, IntCond, Lane, Op, Result, Sequence, Type, Value, Values, VectorOp};

use super::column::is_adder;
use super::value_chains::open_fully;
use crate::loops::{MOST_WIDENED, block_for, fork, overlap, sink};
use crate::portable::close_loop;
use crate::{Context, Goal};
use plan::Plan;
use round::Round;

const LANES: u8 = 8;
const LIMBS: Type = Type::Vector(Lane::I64, LANES);
const MASK: Type = Type::Vector(Lane::I1, LANES);

/// A loop, and the copy that is to become its vector version.
struct Version {
    /// Branches to the way into the loop, or else into the copy.
    chooser: Block,
    copy: Block,
}

/// Whether the target can run a loop of these instructions in lanes.
pub(crate) fn has_lanes_for(f: &Function, block: Block, target: &dyn Target) -> bool {
    let has = |op, ty| target.supports_vector(VectorOp::on(op, ty));
    target.traits().vector_bits >= LIMBS.bits(0)
        && has(Op::MaskedStore, LIMBS)
        && f[block].insts.iter().all(|&inst| match f[inst].op {
            Op::UMulW => has(Op::MulAdd52High, LIMBS),
            op => {
                !f[inst].volatile && !matches!(op, Op::Call(_) | Op::Barrier | Op::MemCopy | Op::MemMove | Op::MemSet)
            }
        })
}

/// The fewest limbs for which a vector loop is the faster. One that multiplies and then adds into memory takes longest to
/// get going, and logic or a second chain slows a scalar loop most.
pub(crate) fn threshold(f: &Function, blocks: &[Block], cx: &Context) -> u32 {
    let insts = || blocks.iter().flat_map(|&block| &f[block].insts);
    let has_two_adders = insts().filter(|&&inst| is_adder(f, inst)).count() > 1;
    let has_logic = insts().any(|&inst| matches!(f[inst].op, Op::And | Op::Or | Op::Xor | Op::Select));
    let usual = match () {
        _ if has_two_adders && insts().any(|&inst| f[inst].op == Op::UMulW) => 42,
        _ if has_two_adders || has_logic => 12,
        _ => 20,
    };
    cx.tuning(f).vector_threshold.unwrap_or(usual).max(u32::from(LANES) + 1)
}

pub fn carry_lanes(f: &mut Function, cx: &mut Context) -> Result<()> {
    if cx.traits().vector_bits < LIMBS.bits(0) || cx.settings.goal == Goal::Size {
        return Ok(());
    }
    let flow = cx.flow(f);
    let is_candidate = |&this: &Loop| {
        let [block] = *flow[this].blocks else { return false };
        let has = |test: &dyn Fn(flagmir_mir::Inst) -> bool| f[block].insts.iter().any(|&inst| test(inst));
        has(&|inst| is_adder(f, inst) && f.ty(f.result(inst)) == Type::I64)
            && has(&|inst| f[inst].op == Op::Load)
            && f[block].edges.len() == 2
            && !f[block].is_cold
            && flow.entry_and_latch(this).is_some()
            && has_lanes_for(f, block, cx.target)
    };
    let candidates: Vec<Loop> = flow.loops().filter(is_candidate).take(MOST_WIDENED).collect();
    if candidates.is_empty() {
        return Ok(());
    }
    let uses = UseCounts::new(f);
    let versions: Vec<Version> = candidates.into_iter().map(|this| add_copy(f, &flow, &uses, this)).collect();
    open_fully(f, cx, &versions.iter().map(|version| version.copy).collect::<Vec<_>>());
    f.apply_replacements();
    sink(f, cx)?;
    let flow = cx.flow(f);
    let (homes, uses, aliases) = (Homes::new(f), UseCounts::new(f), Aliases::new(f, &flow, 64));
    // The loops change over together, because a scalar loop waits long for what a vector loop has just stored.
    let least = versions.iter().map(|version| threshold(f, &[version.copy], cx)).max().expect("there is a version");
    let mut failed = Vec::new();
    for version in versions {
        let this = flow.loop_of(version.copy).expect("the copy is a loop");
        let done = close_loop(f, &flow, &uses, this).expect("it has one exit");
        let induction = Induction::new(f, &flow, &homes, this, None, 64).expect("it has one way in");
        let outcome = vectorise(f, cx, &induction, &aliases, &version, done, least);
        cx.remark_on_loop(f, &flow, this, || match outcome {
            Ok(()) => format!("from {least} limbs, its carries run in vector lanes"),
            Err(reason) => format!("its carries do not run in vector lanes: {reason}"),
        });
        failed.extend(outcome.is_err().then_some(version.chooser));
    }
    failed.into_iter().for_each(|chooser| f.set_jump(chooser, f[chooser].edges[0].clone()));
    cx.ordered_flow(f);
    f.remove_dead_code(None);
    Ok(())
}

fn add_copy(f: &mut Function, flow: &Flow, uses: &UseCounts, this: Loop) -> Version {
    close_loop(f, flow, uses, this).expect("a loop of one block has one exit");
    let chooser = block_for(f, flow.entry_and_latch(this).expect("it is a candidate").0);
    let undecided = f.constant(Type::I1, 1);
    let copy = fork(f, chooser, flow[this].header, undecided);
    // The second block before the scalar loop is its preheader; the first is where the hazards' test also leads.
    let scalar = f.split_edge(chooser, 0);
    f.split_edge(scalar, 0);
    f.split_edge(chooser, 1);
    Version { chooser, copy }
}

fn vectorise(
    f: &mut Function,
    cx: &Context,
    induction: &Induction,
    aliases: &Aliases,
    version: &Version,
    done: Block,
    least: u32,
) -> Result<(), &'static str> {
    let test = induction.exit_test(f).ok_or("no counter decides when the loop ends")?;
    let count = induction.count(f, &test)?;
    let plan = Plan::new(f, induction, version.copy, cx.target)?;
    let hazards =
        overlap::hazards(f, induction, aliases, version.copy, LANES.into(), 64).ok_or("its accesses may overlap")?;
    let place = f[f.terminator(version.copy)].place;

    // A count of zero stands for the whole range of its type, and is left to the scalar loop.
    let (trips, is_short) = Sequence::at_end(f, version.chooser, |out| {
        let trips = induction.emit_trips(out, &count);
        let trips = out.resize(trips, Type::I64, false);
        (trips, out.icmp_imm(IntCond::Ult, trips, least))
    });
    let branch = f.terminator(version.chooser);
    f[branch].args[0] = is_short;
    let (tester, scalar) = (induction.entry.block, f[version.chooser].edges[0].to);
    let [enter, main, last] = std::array::from_fn(|_| f.add_block());
    let overlaps = Sequence::at_end(f, tester, |out| {
        overlap::emit_test(out, induction, &hazards, Type::I64).unwrap_or_else(|| out.bool(false))
    });
    let start = f[tester].edges[0].args.clone();
    f[tester].insts.pop();
    f.terminate(tester, Op::Branch, &[overlaps], [Edge::new(scalar, &[]), Edge::new(enter, &[])]);

    let mut out = Sequence::new(f, place);
    let (invariants, first) = plan.emit_start(&mut out, induction, &start);
    let fewer = out.op_imm(Op::Add, trips, -1);
    let rounds = out.op_imm(Op::LShr, fewer, LANES.ilog2());
    let guesses = cx.timing() == Timing::Variable && !plan.multiplies(out.f);
    let opening = if guesses { plan.for_guessing(&mut out, &first) } else { first.clone() };
    f[enter].insts = out.insts;
    let counted = |to, state: &[Value], left| Edge { to, args: state.iter().copied().chain([left]).collect() };
    let add_state = |f: &mut Function, block, like: &[Value]| -> Values {
        like.iter().map(|&value| f.add_param(block, f.ty(value))).collect()
    };
    // Ends a round, and goes on at `header` or else at `leave`.
    let close = |round: Round, mut out: Sequence, [block, header, leave]: [Block; 3], left: Value| {
        let (next, left) = (round.finish(&mut out).into_next(&mut out), out.op_imm(Op::Add, left, -1));
        let goes_on = out.icmp_imm(IntCond::Ne, left, 0);
        out.f[block].insts = out.insts;
        out.f.terminate(block, Op::Branch, &[goes_on], [counted(header, &next, left), Edge::new(leave, &next)]);
    };
    let header = if guesses { f.add_block() } else { main };
    f.terminate(enter, Op::Jump, &[], [counted(header, &opening, rounds)]);
    if guesses {
        let [right, wrong, ended] = std::array::from_fn(|_| f.add_block());
        let (state, left) = (add_state(f, header, &opening), f.add_param(header, Type::I64));
        let mut out = Sequence::new(f, place);
        let round = Round::new(&plan, &invariants, &state, None).begin(&mut out);
        let is_wrong = round.is_in_doubt(&mut out);
        f[header].insts = out.insts;
        f.terminate(header, Op::Branch, &[is_wrong], [Edge::new(wrong, &[]), Edge::new(right, &[])]);
        close(round, Sequence::new(f, place), [right, header, ended], left);
        let final_state = add_state(f, ended, &opening);
        for (block, state) in [(wrong, &state), (ended, &final_state)] {
            let mut out = Sequence::new(f, place);
            let exact = plan.after_guessing(&mut out, state);
            f[block].insts = out.insts;
            f.terminate(
                block,
                Op::Jump,
                &[],
                [if block == wrong { counted(main, &exact, left) } else { Edge::new(last, &exact) }],
            );
        }
        f[wrong].is_cold = true;
    }
    let (state, left) = (add_state(f, main, &first), f.add_param(main, Type::I64));
    let mut out = Sequence::new(f, place);
    close(Round::new(&plan, &invariants, &state, None).begin(&mut out), out, [main, main, last], left);

    let (next, mut out) = (add_state(f, last, &first), Sequence::new(f, place));
    let top_lane = out.op_imm(Op::And, fewer, LANES - 1);
    let two = out.int(Type::I64, 2);
    let above = out.shl(two, top_lane);
    let lanes = out.op_imm(Op::Add, above, -1);
    let lanes = out.trunc(lanes, Type::I8);
    let mask = out.op(Op::Bitcast, &[lanes], MASK);
    let leaving = Round::new(&plan, &invariants, &next, Some(mask))
        .begin(&mut out)
        .finish(&mut out)
        .into_leaving(&mut out, induction, top_lane, fewer);
    f[last].insts = out.insts;
    f.terminate(last, Op::Jump, &[], [Edge::new(done, &leaving)]);
    Ok(())
}
