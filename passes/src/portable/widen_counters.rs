//! An `int` that indexes an array is extended in every iteration, and an address made from that is no simple counter.
//! Where the loop's own test shows that the counter cannot wrap, it is kept at a pointer's width instead.
//!
//! ```text
//! b1(i32 %i):                                 b1(i64 %w):
//!     %w = sext i32 %i to i64                     %next = add i64 %w, 1
//!     %next = add i32 %i, 1           =>          %more = icmp slt i64 %next, %wide_n
//!     %more = icmp slt i32 %next, %n              branch %more, b1(%next), b2
//!     branch %more, b1(%next), b2
//! ```

use flagmir_mir::analysis::induction::{ExitTest, Induction};
use flagmir_mir::analysis::{Flow, Homes, Loop};
use flagmir_mir::{Emit, Function, IntCond, Op, Result, Sequence, Type, Value};
use smallvec::SmallVec;

use super::conditions::{Bound, Question};
use crate::Context;

pub fn widen_counters(f: &mut Function, cx: &mut Context) -> Result<()> {
    let (flow, pointer_bits) = (cx.flow(f), cx.traits().pointer_bits);
    let is_narrow = |&param: &Value| f.ty(param).int_bits().is_some_and(|bits| (8..pointer_bits).contains(&bits));
    let loops: SmallVec<[Loop; 4]> =
        flow.loops().filter(|&this| f[flow[this].header].params.iter().any(is_narrow)).collect();
    if loops.is_empty() || pointer_bits > cx.traits().word_bits {
        return Ok(());
    }
    let homes = Homes::new(f);
    let plan = |this| {
        let induction =
            Induction::new(f, &flow, &homes, this, None, pointer_bits).filter(|_| flow.preheader(this).is_some())?;
        let test = induction.exit_test(f).filter(|test| is_narrow(&test.counter.param))?;
        [true, false].into_iter().find_map(|is_signed| {
            let extended = cannot_wrap(f, &flow, &induction, &test, is_signed)
                .then(|| extensions(f, &flow, &induction, &test, is_signed, Type::Int(pointer_bits)))?;
            (!extended.is_empty()).then_some(Plan { this, test, is_signed, extended })
        })
    };
    let plans: Vec<Plan> = loops.into_iter().filter_map(plan).collect();
    plans.iter().for_each(|plan| widen(f, &flow, plan, Type::Int(pointer_bits)));
    if !plans.is_empty() {
        f.remove_dead_code(None);
    }
    Ok(())
}

struct Plan {
    this: Loop,
    test: ExitTest,
    is_signed: bool,
    /// Each extension of the counter plus a constant, with that constant.
    extended: Vec<(Value, i128)>,
}

/// The numbers that the counter's type holds.
fn range(test: &ExitTest, is_signed: bool) -> std::ops::Range<i128> {
    let size = 1 << test.counter.ty.bits(0);
    if is_signed { -size / 2..size / 2 } else { 0..size }
}

fn constant_start(f: &Function, test: &ExitTest, is_signed: bool) -> Option<i128> {
    if is_signed { f.signed(test.counter.start) } else { f.unsigned(test.counter.start).map(|start| start as i128) }
}

/// Whether the counter moves by one and is short of its limit, or of its type's end, whenever it takes a step.
fn cannot_wrap(f: &Function, flow: &Flow, induction: &Induction, test: &ExitTest, is_signed: bool) -> bool {
    let (start, step) = (test.counter.start, test.counter.step);
    let below = if is_signed { IntCond::Slt } else { IntCond::Ult };
    let short_of = if step > 0 { below } else { below.swapped() };
    let is_guarded = || {
        let question = match test.limit {
            Some(limit) if f.signed(start).is_some() => Question::about(short_of.swapped(), limit, Bound::of(f, start)),
            Some(limit) => Question::about(short_of, start, Bound::of(f, limit)),
            None => Question::about(short_of, start, Bound::Number(0)),
        };
        question.inside(f, flow, induction.entry.block) == Some(true)
    };
    let starts_inside = || {
        constant_start(f, test, is_signed)
            .is_some_and(|start| range(test, is_signed).contains(&(start + i128::from(step))))
    };
    step.abs() == 1
        && test.offset == step
        && test.exit.block == induction.latch.block
        && match test.cond {
            IntCond::Ne => is_guarded(),
            cond => cond == short_of && (starts_inside() || is_guarded()),
        }
}

fn extensions(
    f: &Function,
    flow: &Flow,
    induction: &Induction,
    test: &ExitTest,
    is_signed: bool,
    wide: Type,
) -> Vec<(Value, i128)> {
    let (op, step) = (if is_signed { Op::SExt } else { Op::ZExt }, i128::from(test.counter.step));
    // Behind the counter, only as far as its start is from the other end.
    let is_safe = |&offset: &i128| {
        let has_room = || {
            constant_start(f, test, is_signed).is_some_and(|start| range(test, is_signed).contains(&(start + offset)))
        };
        offset == 0 || offset == step || (offset * step < 0 && has_room())
    };
    let insts = flow[induction.this].blocks.iter().flat_map(|&block| &f[block].insts);
    let extension = |&inst| {
        let narrow = (f.insts[inst].op == op && f.ty(f.result(inst)) == wide).then(|| f.arg(inst, 0))?;
        let offset = match f.made_by(narrow, Op::Add) {
            Some([counter, offset]) if counter == test.counter.param => f.signed(offset),
            _ => (narrow == test.counter.param).then_some(0),
        };
        Some((f.result(inst), offset.filter(is_safe)?))
    };
    insts.filter_map(extension).collect()
}

fn widen(f: &mut Function, flow: &Flow, Plan { this, test, is_signed, extended }: &Plan, ty: Type) {
    let (header, (entry, latch)) = (flow[*this].header, flow.entry_and_latch(*this).expect("it has counters"));
    let [start, limit] = Sequence::at_end(f, entry.block, |out| {
        [Some(test.counter.start), test.limit].map(|value| match value {
            Some(value) => out.resize(value, ty, *is_signed),
            None => out.int(ty, 0),
        })
    });
    let wide = f.add_param(header, ty);
    entry.edge_mut(f).args.push(start);
    let mut out = Sequence::new(f, f[f[header].insts[0]].place);
    let narrow = out.trunc(wide, test.counter.ty);
    out.f.replace(test.counter.param, narrow);
    for &(old, offset) in extended {
        let new = if offset == 0 { wide } else { out.op_imm(Op::Add, wide, offset) };
        out.f.replace(old, new);
    }
    let first = out.insts;
    f[header].insts.splice(..0, first);
    let leaves_if_true = test.exit.edge == 0;
    let (next, condition) = Sequence::at_end(f, latch.block, |out| {
        let next = out.op_imm(Op::Add, wide, test.counter.step);
        (next, out.icmp(if leaves_if_true { test.cond.inverse() } else { test.cond }, next, limit))
    });
    latch.edge_mut(f).args.push(next);
    let branch = f.terminator(latch.block);
    f[branch].args[0] = condition;
}
