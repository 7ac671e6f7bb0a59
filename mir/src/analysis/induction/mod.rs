//! Counters, addresses that move with them, and exact trip counts, in the portable and machine phases.

mod count;

use smallvec::SmallVec;

pub use self::count::Count;
use super::{Entry, Flow, Homes, Loop};
use crate::target::{Machine, Meaning};
use crate::{Block, Def, Emit, Function, Inst, IntCond, Op, Sequence, Type, Value};

/// A header parameter that changes by a constant each time round.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub param: Value,
    pub start: Value,
    pub step: i64,
    /// The width that it wraps in.
    pub ty: Type,
}

/// A branch that runs each time round, and stays in the loop while `counter + offset cond limit`.
#[derive(Clone, Copy, Debug)]
pub struct ExitTest {
    pub exit: Entry,
    pub counter: Counter,
    pub offset: i64,
    pub cond: IntCond,
    /// None for zero.
    pub limit: Option<Value>,
}

/// `value × factor × scale`, where no factor means 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    /// A counter or an invariant.
    pub value: Value,
    /// An invariant.
    pub factor: Option<Value>,
    pub scale: i64,
}

/// An address or a pointer-wide integer as a sum that wraps. Equal `base` and `terms` mean a constant distance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affine {
    /// The pointer that an address derives from: a counter or an invariant.
    pub base: Option<Value>,
    /// Sorted.
    pub terms: SmallVec<[Term; 2]>,
    pub constant: i64,
}

/// A loop with one way in and one back edge.
pub struct Induction<'a> {
    flow: &'a Flow,
    homes: &'a Homes,
    machine: Option<&'a dyn Machine>,
    pointer_bits: u16,
    pub this: Loop,
    pub entry: Entry,
    pub latch: Entry,
    pub counters: SmallVec<[Counter; 4]>,
}

/// How many definitions one question may look through.
const SEARCH_LIMIT: usize = 64;

impl<'a> Induction<'a> {
    /// `machine` is needed to see into machine instructions.
    pub fn new(
        f: &Function,
        flow: &'a Flow,
        homes: &'a Homes,
        this: Loop,
        machine: Option<&'a dyn Machine>,
        pointer_bits: u16,
    ) -> Option<Self> {
        let (entry, latch) = flow.entry_and_latch(this)?;
        let mut found = Self { flow, homes, machine, pointer_bits, this, entry, latch, counters: SmallVec::new() };
        for (index, &param) in f[flow[this].header].params.iter().enumerate() {
            if let (from, step, Some(ty)) = found.strip_steps(f, latch.arg(f, index))
                && from == param
                && wrap(step, ty.bits(pointer_bits)) == step
                && step != 0
            {
                found.counters.push(Counter { param, start: entry.arg(f, index), step, ty });
            }
        }
        Some(found)
    }

    pub fn is_invariant(&self, f: &Function, value: Value) -> bool {
        self.flow.is_invariant(f, self.homes, self.this, value)
    }

    pub fn counter(&self, value: Value) -> Option<Counter> {
        self.counters.iter().copied().find(|counter| counter.param == value)
    }

    fn step_of(&self, f: &Function, value: Value) -> Option<(Value, i64, Type)> {
        let Def::Result(inst, 0) = f.def(value) else { return None };
        let constant = || i64::try_from(f.signed(f[inst].args[1])?).ok();
        let (from, by, ty) = match (f[inst].op, self.machine) {
            (Op::Add | Op::PtrAdd, _) => (f.arg(inst, 0), constant()?, f.ty(value)),
            (Op::Sub, _) => (f.arg(inst, 0), constant()?.checked_neg()?, f.ty(value)),
            (Op::Machine(_), Some(machine)) if let Meaning::Step { from, by, ty } = machine.meaning(f, inst) => {
                (from, by, ty)
            }
            _ => return None,
        };
        (8..=64).contains(&ty.bits(self.pointer_bits)).then_some((from, by, ty))
    }

    /// `value` as another plus a small constant, with the type of the additions if there are any.
    fn strip_steps(&self, f: &Function, mut value: Value) -> (Value, i64, Option<Type>) {
        let (mut total, mut width) = (0, None);
        for _ in 0..SEARCH_LIMIT {
            match self.step_of(f, value).filter(|_| !self.is_invariant(f, value)) {
                Some((from, by, ty)) if width.is_none_or(|width| width == ty) && by.unsigned_abs() < 1 << 24 => {
                    (value, total, width) = (from, total + by, Some(ty))
                }
                _ => break,
            }
        }
        (value, total, width)
    }

    /// What must hold for the block's branch to take this edge.
    fn condition(&self, f: &Function, edge: Entry) -> Option<(IntCond, Value, Option<Value>, Type)> {
        let branch = f.terminator(edge.block);
        let (cond, a, b, ty) = match (f[branch].op, self.machine) {
            (Op::Branch, _) => {
                let compare = f.producer(f.arg(branch, 0))?;
                let Op::ICmp(cond) = f[compare].op else { return None };
                (cond, f.arg(compare, 0), Some(f.arg(compare, 1)), f.ty(f.arg(compare, 0)))
            }
            (Op::Machine(_), Some(machine))
                if let Meaning::Branch { cond, a, b, ty, .. } = machine.meaning(f, branch) =>
            {
                (cond, a, b, ty)
            }
            _ => return None,
        };
        Some((if edge.edge == 0 { cond } else { cond.inverse() }, a, b.filter(|&b| !f.is_zero(b)), ty))
    }

    /// The last test of a counter that runs each time round.
    pub fn exit_test(&self, f: &Function) -> Option<ExitTest> {
        let every_time = std::iter::successors(Some(self.latch.block), |&block| self.flow.dominator(block));
        let inside = every_time.take_while(|&block| self.flow.contains(self.this, block));
        inside.filter(|&block| self.flow.loop_of(block) == Some(self.this)).find_map(|block| self.test_in(f, block))
    }

    fn test_in(&self, f: &Function, block: Block) -> Option<ExitTest> {
        let stays = |edge: usize| self.flow.contains(self.this, f[block].edges[edge].to);
        let edge = (f[block].edges.len() == 2 && stays(0) != stays(1)).then(|| u32::from(stays(0)))?;
        let (mut cond, mut tested, mut limit, ty) = self.condition(f, Entry { block, edge: 1 - edge })?;
        if self.is_invariant(f, tested) {
            (cond, tested, limit) = (cond.swapped(), limit?, Some(tested));
        }
        let (param, offset, width) = self.strip_steps(f, tested);
        let counter =
            self.counter(param).filter(|counter| counter.ty == ty && width.is_none_or(|width| width == ty))?;
        let is_fixed = limit.is_none_or(|limit| self.is_invariant(f, limit));
        is_fixed.then_some(ExitTest { exit: Entry { block, edge }, counter, offset, cond, limit })
    }

    /// A portable value as a sum over counters and invariants.
    pub fn affine(&self, f: &Function, value: Value) -> Option<Affine> {
        let mut sum = Affine::default();
        let mut pending: SmallVec<[Term; 8]> =
            smallvec::smallvec![Term { value: f.resolve(value), factor: None, scale: 1 }];
        for _ in 0..SEARCH_LIMIT {
            let Some(term @ Term { value, factor, scale }) = pending.pop() else {
                sum.terms.retain(|term| term.scale != 0);
                sum.terms.sort_unstable();
                return Some(sum);
            };
            let part = |value, times: i64| Term { value, factor, scale: scale.wrapping_mul(times) };
            if f.ty(value).bits(self.pointer_bits) != self.pointer_bits {
                return None;
            } else if let Some(constant) = f.signed(value).filter(|_| f.ty(value) != Type::Ptr) {
                match factor {
                    Some(factor) => pending.push(Term { factor: None, ..part(factor, constant as i64) }),
                    None => {
                        sum.constant =
                            wrap(sum.constant.wrapping_add(scale.wrapping_mul(constant as i64)), self.pointer_bits)
                    }
                }
            } else if self.counter(value).is_some() || self.is_invariant(f, value) {
                match sum.terms.iter_mut().find(|known| (known.value, known.factor) == (value, factor)) {
                    _ if f.ty(value) == Type::Ptr => sum.base = Some(value),
                    Some(known) => known.scale = known.scale.wrapping_add(scale),
                    None => sum.terms.push(term),
                }
            } else {
                let inst = f.producer(value).filter(|&inst| f[inst].args.len() == 2)?;
                let [a, b] = f.args(inst);
                match (f[inst].op, f.signed(b)) {
                    (Op::Add | Op::PtrAdd, _) => pending.extend([part(a, 1), part(b, 1)]),
                    (Op::Sub, _) => pending.extend([part(a, 1), part(b, -1)]),
                    (Op::Xor, Some(-1)) => pending.extend([part(a, -1), part(b, 1)]),
                    (Op::Mul, Some(times)) => pending.push(part(a, times as i64)),
                    (Op::Shl, Some(count)) => pending.push(part(a, 1 << (count & i128::from(self.pointer_bits - 1)))),
                    (Op::Mul, None) if factor.is_none() => {
                        let (moving, fixed) = if self.is_invariant(f, b) { (a, b) } else { (b, a) };
                        pending.push(Term {
                            value: moving,
                            factor: Some(fixed).filter(|_| self.is_invariant(f, fixed)).map(Some)?,
                            scale,
                        });
                    }
                    _ => return None,
                }
            }
        }
        None
    }

    /// The address of a portable load or store, its offset included.
    pub fn address(&self, f: &Function, access: Inst) -> Option<Affine> {
        let pointer = matches!(f[access].op, Op::Load | Op::Store).then(|| f[access].args[f[access].args.len() - 1])?;
        let sum = self.affine(f, pointer)?;
        Some(Affine { constant: sum.constant.wrapping_add(f[access].offset.into()), ..sum })
    }

    /// How much a sum changes each time round: a sum over invariants.
    pub fn stride(&self, sum: &Affine) -> Affine {
        let mut stride = Affine {
            constant: sum.base.and_then(|base| self.counter(base)).map_or(0, |base| base.step),
            ..Affine::default()
        };
        for term in &sum.terms {
            let Some(scale) = self.counter(term.value).map(|counter| counter.step.wrapping_mul(term.scale)) else {
                continue;
            };
            match term.factor {
                Some(value) => stride.terms.push(Term { value, factor: None, scale }),
                None => stride.constant = wrap(stride.constant.wrapping_add(scale), self.pointer_bits),
            }
        }
        stride
    }

    /// Computes what a sum is the first time round, outside the loop.
    pub fn emit_first(&self, out: &mut Sequence, sum: &Affine) -> Value {
        let first = |value| self.counter(value).map_or(value, |counter| counter.start);
        let (ty, mut constant, mut total) = (Type::Int(self.pointer_bits), sum.constant, None);
        for term in &sum.terms {
            let (mut value, mut factor, mut scale) = (Some(first(term.value)), term.factor, term.scale);
            if let Some(known) = value.and_then(|value| out.f.signed(value)) {
                (value, scale) = (factor.take(), scale.wrapping_mul(known as i64));
            }
            let Some(value) = value.filter(|_| scale != 0) else {
                constant = constant.wrapping_add(scale);
                continue;
            };
            let product = factor.map_or(value, |factor| out.mul(value, factor));
            let scaled = match scale {
                1 => product,
                _ if (scale as u64).is_power_of_two() && scale.trailing_zeros() < self.pointer_bits.into() => {
                    out.op_imm(Op::Shl, product, scale.trailing_zeros())
                }
                _ => out.op_imm(Op::Mul, product, scale),
            };
            total = Some(total.map_or(scaled, |total| out.add(total, scaled)));
        }
        let offset = total.map(|total| add_constant(out, total, constant)).unwrap_or_else(|| out.int(ty, constant));
        match sum.base.map(first) {
            Some(base) if out.f.is_zero(offset) => base,
            Some(base) => out.ptradd(base, offset),
            None => offset,
        }
    }
}

fn wrap(value: i64, bits: u16) -> i64 {
    value << (64 - bits) >> (64 - bits)
}

fn add_constant(out: &mut Sequence, value: Value, constant: i64) -> Value {
    match out.f.signed(value) {
        Some(known) => out.int_like(value, known + i128::from(constant)),
        None if constant == 0 => value,
        None => out.op_imm(Op::Add, value, constant),
    }
}
