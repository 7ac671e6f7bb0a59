//! Values that a loop only accumulates, so that each lane can keep a share; and values that only wait a round, so that
//! each lane can have them from its neighbour.

use flagmir_mir::analysis::Flow;
use flagmir_mir::{Emit, Function, IntCond, Op, Type, Value};
use rustc_hash::FxHashSet;

use super::Refusal;
use super::nest::Member;

pub(super) struct Reduction {
    pub param: Value,
    pub start: Value,
    /// What the parameter is next time round.
    pub next: Value,
    /// Joins two shares. A comparison takes the first if it holds. A shuffle marks a value that waits.
    pub op: Op,
}

impl Reduction {
    pub fn find(f: &Function, flow: &Flow, member: &Member, index: usize, fast_math: bool) -> Result<Self, Refusal> {
        let (param, induction) = (f[member.header].params[index], &member.induction);
        let (start, next) = (induction.entry.arg(f, index), induction.latch.arg(f, index));
        match joining_op(f, flow, member, param, next) {
            Some(Op::FAdd | Op::FMul) if !fast_math => {
                Err("reordering its float sum or product would change the result")
            }
            Some(op) if f.ty(param) != Type::I1 => Ok(Self { param, start, next, op }),
            None if f.ty(param) != Type::I1 && flow[induction.this].blocks.len() == 1 => {
                Ok(Self { param, start, next, op: Op::Shuffle })
            }
            _ => Err("a value passes from round to round"),
        }
    }

    pub fn waits(&self) -> bool {
        self.op == Op::Shuffle
    }

    /// A share to which nothing has been added.
    pub fn empty_share(&self, out: &mut impl Emit) -> Value {
        let ty = out.ty(self.param);
        match self.op {
            Op::ICmp(_) | Op::Shuffle => self.start,
            Op::FAdd => out.int(ty, 1i128 << (ty.bits(0) - 1)),
            Op::FMul if ty == Type::F32 => out.f32(1.0),
            Op::FMul => out.f64(1.0),
            Op::Mul => out.int(ty, 1),
            Op::And => out.int(ty, -1),
            _ => out.int(ty, 0),
        }
    }

    pub fn join(&self, out: &mut impl Emit, a: Value, b: Value) -> Value {
        if self.waits() {
            return b;
        }
        let Op::ICmp(cond) = self.op else {
            let ty = out.ty(a);
            return out.op(self.op, &[a, b], ty);
        };
        let takes_first = out.icmp(cond, a, b);
        out.select(takes_first, a, b)
    }
}

/// The comparison, if `next` is the lesser or the greater of the parameter and another value.
fn extreme(f: &Function, param: Value, next: Value) -> Option<(Value, IntCond)> {
    let [condition, first, second] = f.made_by(next, Op::Select)?;
    let compare = f.producer(condition)?;
    let Op::ICmp(cond) = f[compare].op else { return None };
    let operands = f.args::<2>(compare);
    let orders_them = (operands == [first, second] || operands == [second, first]) && !Op::ICmp(cond).commutes();
    (orders_them && (first == param) != (second == param))
        .then(|| (condition, if operands[0] == first { cond } else { cond.swapped() }))
}

/// Follows the parameter through the loop. Nothing may look at it, and every step must be of one kind.
fn joining_op(f: &Function, flow: &Flow, member: &Member, param: Value, next: Value) -> Option<Op> {
    let (blocks, extreme) = (&flow[member.induction.this].blocks, extreme(f, param, next));
    let (mut chain, mut kind) = (FxHashSet::from_iter([param]), extreme.map(|(_, cond)| Op::ICmp(cond)));
    for &block in blocks {
        for (index, &other) in f[block].params.iter().enumerate().filter(|_| block != member.header) {
            if flow.incoming(f, block, index).any(|arg| chain.contains(&arg)) {
                chain.insert(other);
            }
        }
        for &inst in &f[block].insts {
            let data = &f[inst];
            let in_chain = data.args.iter().rev().fold(0u32, |bits, arg| bits << 1 | u32::from(chain.contains(arg)));
            let op = match (data.op, in_chain, extreme) {
                (_, 0, _) => continue,
                (.., Some((condition, _))) if data.results[..] == [condition] || data.results[..] == [next] => None,
                (Op::Select, 0b110, None) => None,
                (Op::Sub, 0b01, _) => Some(Op::Add),
                (Op::FSub, 0b01, _) => Some(Op::FAdd),
                (Op::Add | Op::Mul | Op::And | Op::Or | Op::Xor | Op::FAdd | Op::FMul, 0b01 | 0b10, _) => Some(data.op),
                _ => return None,
            };
            if op.is_some_and(|op| *kind.get_or_insert(op) != op) {
                return None;
            }
            chain.insert(f.result(inst));
        }
    }
    let inner_edges =
        blocks.iter().flat_map(|&block| &f[block].edges).filter(|edge| flow.contains(member.induction.this, edge.to));
    let mut passed = inner_edges.flat_map(|edge| edge.args.iter().zip(&f[edge.to].params));
    kind.filter(|_| passed.all(|(arg, param)| chain.contains(arg) == chain.contains(param)))
}
