//! Simplifies one instruction at a time: folds it, finds an equal one above it, or applies a rule.

use std::hash::BuildHasher;

use cranelift_entity::EntitySet;
use flagmir_mir::analysis::Flow;
use flagmir_mir::analysis::ranges::Ranges;
use flagmir_mir::eval::{Bits, evaluate};
use flagmir_mir::target::Target;
use flagmir_mir::{Block, Effects, Function, Inst, InstData, IntCond, Op, Place, Symbols, Type, Value};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::constant_data::constant_load;
use super::terms::{self, Node};
use super::words::{RecentLoads, Source};
use crate::Context;

/// How deeply rules may rewrite what other rules have built.
const MAX_DEPTH: u32 = 8;
/// How many instructions with the same hash are examined.
const MAX_PROBES: usize = 16;
/// Larger offsets stay out of accesses, so that a target can still add a symbol's or a slot's own.
const MAX_OFFSET: u128 = 1 << 24;

/// A pure operation on resolved operands; `ty` is its first result's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Expression {
    pub op: Op,
    pub ty: Type,
    count: u8,
    /// Padded with the first.
    args: [Value; 3],
}

impl Expression {
    fn new(op: Op, ty: Type, given: &[Value]) -> Self {
        let args = std::array::from_fn(|index| *given.get(index).unwrap_or(&given[0]));
        Self { op, ty, count: given.len() as u8, args }
    }

    pub fn args(&self) -> &[Value] {
        &self.args[..self.count.into()]
    }

    fn swap(&mut self) {
        self.args.swap(0, 1);
        if self.count == 2 {
            self.args[2] = self.args[0];
        }
    }

    /// The same for both orders of a commutative operation.
    fn key(mut self) -> Self {
        if self.op.commutes() && self.args[0] > self.args[1] {
            self.swap();
        }
        self
    }

    fn has_two_results(&self) -> bool {
        matches!(self.op, Op::AddC | Op::SubB | Op::UMulW | Op::SMulW)
    }
}

struct Available {
    key: Expression,
    inst: Inst,
    block: Block,
    next: u32,
}

pub struct Rewriter<'a> {
    pub(super) f: &'a mut Function,
    pub(super) flow: &'a Flow,
    pub(super) ranges: Ranges,
    pub(super) pointer_bits: u16,
    /// Whether any instruction with two results remains.
    pub(super) has_pairs: bool,
    pub(super) recent_loads: RecentLoads,
    pub(super) target: &'a dyn Target,
    symbols: &'a Symbols,
    /// Hash chains through `available`.
    buckets: Vec<u32>,
    available: Vec<Available>,
    /// Operands of unsigned comparisons.
    compared: EntitySet<Value>,
    block: Block,
    place: Place,
    out: Vec<Inst>,
    depth: u32,
    /// The rewrite in progress has built something that the target lacks.
    is_unsupported: bool,
    has_widening: bool,
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(f: &'a mut Function, flow: &'a Flow, cx: &'a Context) -> Self {
        let mut compared = EntitySet::with_capacity(f.value_count());
        let mut count = 0usize;
        for inst in f.all_insts() {
            count += 1;
            if matches!(f[inst].op, Op::ICmp(IntCond::Ult | IntCond::Ule | IntCond::Ugt | IntCond::Uge)) {
                compared.extend(f.args::<2>(inst));
            }
        }
        Self {
            flow,
            pointer_bits: cx.traits().pointer_bits,
            ranges: Ranges::default(),
            has_pairs: false,
            recent_loads: RecentLoads::default(),
            target: cx.target,
            symbols: cx.symbols,
            buckets: vec![u32::MAX; (2 * count).next_power_of_two()],
            available: Vec::with_capacity(count),
            compared,
            block: f.entry(),
            place: f.place,
            out: Vec::new(),
            depth: 0,
            is_unsupported: false,
            has_widening: false,
            f,
        }
    }

    /// Simplifies a block's instructions. Its dominators must have been visited.
    pub(super) fn visit_block(&mut self, block: Block) {
        let mut old = std::mem::take(&mut self.f[block].insts);
        self.block = block;
        self.recent_loads.clear();
        self.out.reserve(old.len());
        for inst in old.drain(..) {
            self.visit(inst);
        }
        self.f[block].insts = std::mem::replace(&mut self.out, old);
    }

    fn visit(&mut self, inst: Inst) {
        let (f, data) = (&*self.f, &self.f[inst]);
        if !matches!(data.effects(None), Effects::Pure | Effects::Partial)
            || matches!(data.op, Op::Opaque | Op::Shuffle)
        {
            return self.visit_effect(inst);
        }
        self.place = data.place;
        let result = data.results[0];
        let mut expression = Expression::new(data.op, f.ty(result), &data.args);
        expression.args = expression.args.map(|arg| f.resolve(arg));
        let is_wrap_tested = matches!(data.op, Op::Add | Op::Sub)
            && self.compared.contains(result)
            && expression.ty != Type::I1
            && expression.args().iter().all(|&arg| f.signed(arg).is_none());
        match self.reduce(&mut expression, !is_wrap_tested) {
            Some(values) => {
                for (index, value) in values.into_iter().enumerate().take(self.f[inst].results.len()) {
                    self.f.replace(self.f[inst].results[index], value);
                }
            }
            None => {
                self.f[inst].op = expression.op;
                self.f[inst].args.copy_from_slice(expression.args());
                self.record(expression, inst);
                self.out.push(inst);
            }
        }
    }

    fn visit_effect(&mut self, inst: Inst) {
        let f = &mut *self.f;
        match f[inst].op {
            Op::Load | Op::Store | Op::MaskedLoad | Op::MaskedStore => {
                let at = f[inst].args.len() - 1;
                if let Some([base, bytes]) = f.made_by(f[inst].args[at], Op::PtrAdd)
                    && let Some(offset) = f.signed(bytes).and_then(|bytes| bytes.checked_add(f[inst].offset.into()))
                    && offset.unsigned_abs() < MAX_OFFSET
                {
                    (f[inst].args[at], f[inst].offset) = (base, offset as i32);
                }
                if let Some(value) = constant_load(f, self.symbols, self.pointer_bits, inst) {
                    return f.replace(f.result(inst), value);
                }
            }
            Op::MemCopy | Op::MemMove | Op::MemSet if f.is_zero(f[inst].args[2]) => return,
            Op::MemCopy | Op::MemMove if f.arg(inst, 0) == f.arg(inst, 1) && !f[inst].volatile => return,
            _ => {}
        }
        self.recent_loads.pass(self.f, inst);
        self.out.push(inst);
    }

    /// A load that a rule asks for.
    pub(super) fn make_load(&mut self, ty: Type, Source { base, offset }: Source) -> Value {
        let inst = self.f.add_inst(InstData { place: self.place, offset, ..InstData::new(Op::Load, &[base]) }, &[ty]);
        self.recent_loads.pass(self.f, inst);
        self.out.push(inst);
        self.f.result(inst)
    }

    /// The value of an operation that a rule asks for.
    pub(super) fn make(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let mut expression = Expression::new(op, ty, args);
        if let Some([value, _]) = self.reduce(&mut expression, true) {
            return value;
        }
        let inst =
            self.f.add_inst(InstData { place: self.place, ..InstData::new(expression.op, expression.args()) }, &[ty]);
        if self.is_supported(&expression) {
            self.record(expression, inst);
        } else {
            self.is_unsupported = true;
        }
        self.out.push(inst);
        self.f.result(inst)
    }

    /// Whether code that was legal stays so with this in it. An illegal type shows that legalisation is still to come.
    fn is_supported(&self, expression: &Expression) -> bool {
        let ty = self.f.ty(expression.args[0]);
        let word_bits = self.target.traits().word_bits;
        let is_illegal = |ty: Type| ty.int_bits().is_some_and(|bits| bits > word_bits || !bits.is_power_of_two());
        is_illegal(ty) || is_illegal(expression.ty) || self.target.supports(expression.op, ty)
    }

    /// Puts the expression's operands in order, and gives its results if it needs no instruction of its own.
    fn reduce(&mut self, expression: &mut Expression, use_rules: bool) -> Option<[Value; 2]> {
        // The rules are for scalars.
        if expression.ty.is_vector() || self.f.ty(expression.args[0]).is_vector() {
            return match self.f.signed(expression.args[0]).filter(|_| expression.op == Op::Splat) {
                Some(constant) => Some([self.f.constant(expression.ty, constant); 2]),
                None => self.find(*expression).map(|found| self.results(found.inst)),
            };
        }
        if self.f.signed(expression.args[0]).is_some() {
            if let Some(folded) = self.fold(expression) {
                return Some(folded);
            }
            if self.f.signed(expression.args[1]).is_none() {
                match expression.op {
                    Op::ICmp(cond) => {
                        expression.op = Op::ICmp(cond.swapped());
                        expression.swap();
                    }
                    op if op.commutes() => expression.swap(),
                    _ => {}
                }
            }
        }
        if let Some(found) = self.find(*expression) {
            return Some(self.results(found.inst));
        }
        let rewritten = if use_rules && self.depth < MAX_DEPTH { self.apply_rules(expression) } else { None };
        rewritten.or_else(|| self.share_product(expression))
    }

    fn results(&self, inst: Inst) -> [Value; 2] {
        let results = &self.f[inst].results;
        [results[0], results[results.len() - 1]]
    }

    fn apply_rules(&mut self, expression: &Expression) -> Option<[Value; 2]> {
        let was_unsupported = std::mem::take(&mut self.is_unsupported);
        let node = Node::of(expression);
        self.depth += 1;
        let rewritten = match expression.has_two_results() {
            true => terms::simplify_pair(self, expression.ty, &node),
            false => terms::simplify(self, expression.ty, &node).map(|value| [value; 2]),
        };
        self.depth -= 1;
        let is_worse = self.is_unsupported && self.is_supported(expression);
        self.is_unsupported = was_unsupported || (self.is_unsupported && !is_worse);
        rewritten.filter(|_| !is_worse)
    }

    /// Makes a product and a widening product of the same operands one instruction.
    fn share_product(&mut self, expression: &Expression) -> Option<[Value; 2]> {
        match expression.op {
            Op::Mul if self.has_widening => {
                let found =
                    [Op::UMulW, Op::SMulW].iter().find_map(|&op| self.find(Expression { op, ..*expression }))?;
                Some(self.results(found.inst))
            }
            Op::UMulW | Op::SMulW => {
                let found = self.find(Expression { op: Op::Mul, ..*expression })?;
                let inst = (found.block == self.block && self.f[found.inst].op == Op::Mul).then_some(found.inst)?;
                self.f[inst].op = expression.op;
                self.f.add_result(inst, expression.ty);
                self.record(*expression, inst);
                Some(self.results(inst))
            }
            _ => None,
        }
    }

    fn fold(&mut self, expression: &Expression) -> Option<[Value; 2]> {
        let (f, pointer_bits) = (&mut *self.f, self.pointer_bits);
        let mut args = SmallVec::<[Bits; 3]>::new();
        for &arg in expression.args() {
            let ty = if expression.op == Op::PtrAdd { Type::Ptr } else { f.ty(arg) };
            args.push(Bits::from_signed(f.signed(arg)?, ty.bits(pointer_bits)));
        }
        let results = evaluate(expression.op, f.ty(expression.args[0]), expression.ty, pointer_bits, &args)?;
        let mut constant = |bits: &Bits, ty: Type| Some(f.constant(ty, bits.to_signed(ty.bits(pointer_bits))?));
        let first = constant(&results[0], expression.ty)?;
        let second_type = if matches!(expression.op, Op::AddC | Op::SubB) { Type::I1 } else { expression.ty };
        Some([first, results.get(1).map_or(Some(first), |second| constant(second, second_type))?])
    }

    fn bucket(&self, key: &Expression) -> usize {
        FxBuildHasher.hash_one((key.op, key.args)) as usize & (self.buckets.len() - 1)
    }

    fn find(&self, expression: Expression) -> Option<&Available> {
        let key = expression.key();
        let first = self.available.get(self.buckets[self.bucket(&key)] as usize);
        let chain = std::iter::successors(first, |entry| self.available.get(entry.next as usize));
        chain.take(MAX_PROBES).find(|entry| entry.key == key && self.flow.dominates(entry.block, self.block))
    }

    fn record(&mut self, expression: Expression, inst: Inst) {
        let key = expression.key();
        let bucket = self.bucket(&key);
        let next = std::mem::replace(&mut self.buckets[bucket], self.available.len() as u32);
        self.available.push(Available { key, inst, block: self.block, next });
        self.has_pairs |= expression.has_two_results();
        self.has_widening |= matches!(expression.op, Op::UMulW | Op::SMulW);
    }
}
