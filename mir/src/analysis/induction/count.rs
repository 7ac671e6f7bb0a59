//! How often a loop's test runs.

use super::{Affine, ExitTest, Induction, add_constant, wrap};
use crate::analysis::ranges;
use crate::{Block, Emit, Function, Inst, IntCond, Op, Sequence, Type, Value};

/// A test whose number of runs can be computed before the loop.
#[derive(Clone, Copy, Debug)]
pub struct Count {
    pub test: ExitTest,
    /// The loop is entered only if its counter's start passes the test.
    pub is_guarded: bool,
    /// The number is known to fit its type, so it is not the 0 that stands for one more than the most.
    pub is_never_zero: bool,
}

impl Induction<'_> {
    /// Whether no defined run goes round for ever: the loop has one exit, and each trip touches memory a little further
    /// along, which would in the end leave every object.
    fn must_end(&self, f: &Function, test: &ExitTest) -> bool {
        let walks = |&inst: &Inst| {
            let stride = self.address(f, inst).map(|address| self.stride(&address));
            stride.is_some_and(|stride| stride.terms.is_empty() && (1..=256).contains(&stride.constant.unsigned_abs()))
        };
        let calls = |&block: &Block| f[block].insts.iter().any(|&inst| matches!(f[inst].op, Op::Call(_)));
        self.flow.exits(f, self.this).count() == 1
            && !self.flow[self.this].blocks.iter().any(calls)
            && [self.flow[self.this].header, test.exit.block].iter().any(|&block| f[block].insts.iter().any(walks))
    }

    /// The proof that [`Induction::emit_trips`] needs, or else why there is none.
    pub fn count(&self, f: &Function, test: &ExitTest) -> Result<Count, &'static str> {
        self.check_countable(f, test)?;
        // Between constants, it is enough that the first test passes, and that a step of one cannot jump the limit.
        let first = f.signed(test.counter.start).map(|start| start + i128::from(test.offset));
        let limit = test.limit.map_or(Some(0), |limit| f.signed(limit));
        let is_small = |&value: &i128| (0..1 << (test.counter.ty.bits(self.pointer_bits) - 1)).contains(&value);
        let passes = first
            .filter(is_small)
            .zip(limit.filter(is_small))
            .is_some_and(|(first, limit)| test.cond.holds(first.cmp(&limit)));
        let is_guarded = test.cond != IntCond::Ne
            && ((passes && test.counter.step.abs() == 1)
                || (test.offset == test.counter.step && self.is_guarded(f, test)));
        Ok(Count {
            test: *test,
            is_guarded,
            is_never_zero: is_guarded || (test.counter.ty.bits(self.pointer_bits) == 64 && self.must_end(f, test)),
        })
    }

    fn check_countable(&self, f: &Function, test: &ExitTest) -> Result<(), &'static str> {
        let (step, bits) = (test.counter.step, test.counter.ty.bits(self.pointer_bits));
        let constant_limit = test.limit.map_or(Some(0), |limit| f.signed(limit));
        if test.cond == IntCond::Ne {
            let distance = constant_limit
                .zip(f.signed(test.counter.start))
                .map(|(limit, start)| limit - start - i128::from(test.offset));
            let lands =
                step % 2 != 0 || distance.is_some_and(|distance| distance.trailing_zeros() >= step.trailing_zeros());
            return if lands || self.must_end(f, test) { Ok(()) } else { Err("its counter may step over its limit") };
        }
        let rises = matches!(test.cond.unsigned(), IntCond::Ult | IntCond::Ule);
        if test.cond == IntCond::Eq || rises != (step > 0) {
            return Err("its counter does not move towards its limit");
        }
        // How far past the limit the counter can be when the test fails.
        let overshoot = i128::from(step.abs()) - i128::from(is_strict(test.cond));
        let room = constant_limit.map(|limit| {
            let from_least = (limit + (i128::from(test.cond.is_signed()) << (bits - 1))).rem_euclid(1 << bits);
            if rises { (1 << bits) - 1 - from_least } else { from_least }
        });
        // No object is large enough for a wide counter to rise all the way from a small start.
        let has_far_to_go = || {
            let start = || ranges::known(f, self.flow, test.counter.start);
            (test.counter.ty == Type::I64 && self.machine.is_none() && (1..=64).contains(&step))
                && start().is_some_and(|known| known.max < 1 << 62)
        };
        // With a step of one, wrapping means never ending. No object lies at either end of the address space.
        let cannot_wrap = || {
            (step.abs() == 1 || (test.counter.ty == Type::Ptr && self.walks_with(f, test)) || has_far_to_go())
                && self.must_end(f, test)
        };
        if overshoot == 0 || room.is_some_and(|room| room >= overshoot) || cannot_wrap() {
            Ok(())
        } else {
            Err("its counter may wrap past its limit")
        }
    }

    /// How often the test runs, if that is a small constant.
    pub fn constant_trips(&self, f: &Function, test: &ExitTest) -> Option<usize> {
        const MOST: i64 = 256;
        let bits = test.counter.ty.bits(self.pointer_bits);
        let (mut start, mut limit) =
            (f.signed(test.counter.start), test.limit.map_or(Some(0), |limit| f.signed(limit)));
        if test.cond == IntCond::Ne && (start.is_none() || limit.is_none()) {
            // Only their distance matters.
            let split = |value| self.step_of(f, value).map_or((value, 0), |(from, by, _)| (from, by));
            let ((from, first), (to, last)) = (split(test.counter.start), split(test.limit?));
            (start, limit) = (Some(first.into()).filter(|_| from == to), Some(last.into()));
        }
        let (start, limit) = (start? as i64, limit? as i64);
        let order = |value: i64| match test.cond.is_signed() {
            true => wrap(value, bits).cmp(&wrap(limit, bits)),
            false => (wrap(value, bits) as u64).cmp(&(wrap(limit, bits) as u64)),
        };
        let fails = |round: i64| !test.cond.holds(order(start.wrapping_add(test.offset + round * test.counter.step)));
        (0..MOST).position(fails).map(|round| round + 1)
    }

    /// Whether the tested pointer is itself the address of an access each time round.
    fn walks_with(&self, f: &Function, test: &ExitTest) -> bool {
        let is_near =
            |sum: Affine| sum.base == Some(test.counter.param) && sum.terms.is_empty() && sum.constant.abs() < 128;
        let accesses = f[self.flow[self.this].header].insts.iter().filter_map(|&inst| self.address(f, inst));
        self.pointer_bits == 64
            && !test.cond.is_signed()
            && test.counter.step.abs() < 128
            && test.offset.abs() < 128
            && accesses.into_iter().any(is_near)
    }

    /// Whether the branches that lead to the loop prove `start cond limit`.
    fn is_guarded(&self, f: &Function, test: &ExitTest) -> bool {
        let start = Some(test.counter.start).filter(|&start| !f.is_zero(start));
        let constant = |value: Option<Value>| value.map_or(Some(0), |value| f.signed(value));
        // One side is a constant: does `x cond bound` imply `x wanted needed`?
        let narrows = |cond: IntCond, bound: i128, wanted: IntCond, needed: i128| {
            let least = match cond {
                IntCond::Ne if bound == 0 && !wanted.is_signed() => 1,
                IntCond::Ugt | IntCond::Uge if wanted.is_signed() => return false,
                IntCond::Ugt | IntCond::Sgt => bound + 1,
                IntCond::Uge | IntCond::Sge => bound,
                _ => return false,
            };
            matches!(wanted.unsigned(), IntCond::Ugt | IntCond::Uge)
                && bound >= 0
                && needed >= 0
                && least >= needed + i128::from(is_strict(wanted))
        };
        let proves = |(cond, a, b, ty): (IntCond, Value, Option<Value>, Type)| {
            let facts = [
                (cond, Some(a).filter(|&a| !f.is_zero(a)), b),
                (cond.swapped(), b, Some(a).filter(|&a| !f.is_zero(a))),
            ];
            let goals = [(test.cond, start, test.limit), (test.cond.swapped(), test.limit, start)];
            ty == test.counter.ty
                && facts.iter().any(|&(cond, a, b)| {
                    goals.iter().any(|&(wanted, x, y)| {
                        a == x
                            && ((cond, b) == (wanted, y)
                                || constant(b)
                                    .zip(constant(y))
                                    .is_some_and(|(bound, needed)| narrows(cond, bound, wanted, needed)))
                    })
                })
        };
        let above = std::iter::successors(Some(self.entry.block), |&block| self.flow.dominator(block)).take(16);
        let edges =
            above.filter_map(|block| if let [only] = *self.flow.predecessors(block) { Some(only) } else { None });
        std::iter::once(self.entry).chain(edges).filter_map(|edge| self.condition(f, edge)).any(proves)
    }

    /// A value of the machine phase may have any type of its register's class.
    pub fn as_integer(&self, out: &mut Sequence, value: Option<Value>, ty: Type) -> Value {
        let integer = Type::Int(ty.bits(self.pointer_bits));
        match value {
            None => out.int(integer, 0),
            Some(value) if let Some(constant) = out.f.signed(value) => out.int(integer, constant),
            Some(value) if out.f.ty(value) == integer => value,
            Some(value) => out.op(if self.machine.is_some() { Op::Opaque } else { Op::PtrToInt }, &[value], integer),
        }
    }

    /// Computes `start + offset - limit`, outside the loop and in portable operations.
    pub fn emit_distance(&self, out: &mut Sequence, test: &ExitTest, offset: i64) -> Value {
        let [start, limit] =
            [Some(test.counter.start), test.limit].map(|value| self.as_integer(out, value, test.counter.ty));
        difference(out, start, limit, offset)
    }

    /// Computes how often a countable test runs, outside the loop and in portable operations. The count is in the
    /// counter's width, and 0 stands for 2 to the power of that.
    pub fn emit_trips(&self, out: &mut Sequence, &Count { ref test, is_guarded, .. }: &Count) -> Value {
        let step = test.counter.step;
        let [start, limit] =
            [Some(test.counter.start), test.limit].map(|value| self.as_integer(out, value, test.counter.ty));
        // How far the first tested value is from the limit, plus `extra`.
        let gap = |out: &mut Sequence, extra: i64| match step > 0 {
            true => difference(out, limit, start, extra - test.offset),
            false => difference(out, start, limit, extra + test.offset),
        };
        let (size, slack) = (step.abs(), i64::from(test.cond != IntCond::Ne && !is_strict(test.cond)));
        if size == 1 && (test.cond == IntCond::Ne || is_guarded) {
            return gap(out, 1 + slack);
        }
        if test.cond == IntCond::Ne {
            // An exact division: a shift, then the inverse of the odd part, modulo what is left of the width.
            let (zeros, odd) = (size.trailing_zeros(), size >> size.trailing_zeros());
            let inverse = (0..5).fold(odd, |x, _| x.wrapping_mul(2i64.wrapping_sub(odd.wrapping_mul(x))));
            let mut steps = gap(out, 0);
            steps = if odd == 1 { steps } else { out.op_imm(Op::Mul, steps, inverse) };
            steps = if zeros == 0 { steps } else { out.op_imm(Op::LShr, steps, zeros) };
            return add_constant(out, steps, 1);
        }
        // From the first value that passes to the last that would.
        let span = gap(out, slack - 1 + if is_guarded { size } else { 0 });
        let steps = match size {
            1 => span,
            _ if size.count_ones() == 1 => out.op_imm(Op::LShr, span, size.trailing_zeros()),
            _ => out.op_imm(Op::UDiv, span, size),
        };
        if is_guarded {
            return add_constant(out, steps, 1);
        }
        let (trips, first, once) =
            (add_constant(out, steps, 2), add_constant(out, start, test.offset), out.int_like(span, 1));
        let passes = out.icmp(test.cond, first, limit);
        out.select(passes, trips, once)
    }
}

fn is_strict(cond: IntCond) -> bool {
    matches!(cond.unsigned(), IntCond::Ult | IntCond::Ugt)
}

/// `a - b + constant`
fn difference(out: &mut Sequence, a: Value, b: Value, constant: i64) -> Value {
    match (out.f.signed(a), out.f.signed(b)) {
        (_, Some(b)) => add_constant(out, a, constant.wrapping_sub(b as i64)),
        (Some(known), None) => {
            let a = out.int_like(a, known + i128::from(constant));
            out.sub(a, b)
        }
        (None, None) => {
            let plain = out.sub(a, b);
            add_constant(out, plain, constant)
        }
    }
}
