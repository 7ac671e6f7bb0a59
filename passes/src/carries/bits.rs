//! Words that are only a bit in disguise.

use flagmir_mir::analysis::Flow;
use flagmir_mir::eval::{Bits, evaluate};
use flagmir_mir::{Emit, Function, Inst, Op, Sequence, Type, Value};
use smallvec::SmallVec;

use super::sums::most;

/// A value that is either 0 or `when_set`, which is 1 or -1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Bit {
    pub value: Value,
    pub when_set: i8,
}

impl Bit {
    pub fn bits(self, f: &Function, is_set: bool) -> Bits {
        Bits::from_signed(i128::from(is_set) * i128::from(self.when_set), f.ty(self.value).bits(64))
    }

    pub fn emit_i1(self, out: &mut Sequence) -> Value {
        out.resize(self.value, Type::I1, false)
    }
}

/// The result of a pure integer instruction with one result.
pub(super) fn fold(f: &Function, inst: Inst, operand: impl Fn(Value) -> Bits) -> Option<Bits> {
    let value = |arg: Value| {
        f.signed(arg).map_or_else(|| operand(arg), |constant| Bits::from_signed(constant, f.ty(arg).bits(64)))
    };
    let args: SmallVec<[Bits; 3]> = f[inst].args.iter().map(|&arg| value(f.resolve(arg))).collect();
    evaluate(f[inst].op, f.ty(f.arg(inst, 0)), f.ty(f.result(inst)), 64, &args)?.pop()
}

/// Whether [`fold`] can evaluate the instruction.
pub(super) fn is_foldable(f: &Function, inst: Inst) -> bool {
    use Op::*;
    matches!(f[inst].op, ZExt | SExt | Trunc | And | Or | Xor | Add | Sub | Shl | LShr | AShr | Select | ICmp(_))
        && f[inst].args.iter().all(|&arg| f.ty(arg).is_int())
}

/// The deepest bit that `word` is made from, and whether `word` is 1 or -1 when that is set.
pub(super) fn source(f: &Function, flow: &Flow, assumed: Option<Bit>, word: Value) -> Option<(Bit, i8)> {
    let only_operand = |&value: &Value| {
        let inst = f.producer(value).filter(|&inst| is_foldable(f, inst))?;
        let mut computed = f[inst].args.iter().map(|&arg| f.resolve(arg)).filter(|&arg| f.signed(arg).is_none());
        computed.next().filter(|_| computed.next().is_none())
    };
    let chain: SmallVec<[Value; 8]> = std::iter::successors(Some(f.resolve(word)), only_operand).take(8).collect();
    (0..chain.len()).rev().find_map(|depth| {
        let value = chain[depth];
        let might_be_bit = || {
            f.producer(value)
                .is_none_or(|inst| !matches!(f[inst].op, Op::Load | Op::UMulW | Op::AddC | Op::SubB | Op::Call(_)))
        };
        let is_bit =
            || f.ty(value) == Type::I1 || (f.is_computed(value) && might_be_bit() && most(f, flow, value) <= 1);
        let bit =
            assumed.filter(|bit| bit.value == value).or_else(|| is_bit().then_some(Bit { value, when_set: 1 }))?;
        let word_if = |is_set| {
            let up = chain[..depth]
                .iter()
                .rev()
                .try_fold(bit.bits(f, is_set), |below, &above| fold(f, f.producer(above)?, |_| below.clone()));
            up?.to_signed(f.ty(chain[0]).bits(64))
        };
        let when_set = word_if(true).filter(|when_set| when_set.unsigned_abs() == 1 && word_if(false) == Some(0))?;
        Some((bit, if f.ty(chain[0]) == Type::I1 { 1 } else { when_set as i8 }))
    })
}
