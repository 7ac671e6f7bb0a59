//! Copies of the body of a counted loop of one block, for the passes that unroll.

use flagmir_mir::analysis::induction::{Counter, Induction};
use flagmir_mir::{Block, Edge, Emit, Function, Inst, Op, Sequence, Type, Value, ValueMap, Values};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

struct Step {
    inst: Inst,
    /// For an access: how far its address moves each time round, if that is small and constant.
    stride: Option<i32>,
    /// It only computes such addresses, so later copies can do without it.
    is_address: bool,
}

/// The loop's values must leave it only on its exit edge.
pub(crate) struct Body {
    params: Values,
    /// For each parameter, its counter if it is one, and whether later copies read it.
    counters: SmallVec<[Option<(Counter, bool)>; 8]>,
    /// What the back edge and the exit edge pass.
    again: Values,
    leaving: Values,
    steps: Vec<Step>,
    offset_type: Type,
}

/// Consecutive copies. They share the first one's pointers, with constant offsets.
pub(crate) struct Run<'a> {
    body: &'a Body,
    map: &'a mut ValueMap,
    first: Values,
    pointers: Values,
    copies: i64,
}

impl Body {
    pub fn new(f: &Function, induction: &Induction, block: Block, offset_type: Type) -> Self {
        let edge_args =
            |edge: u32| f[block].edges[edge as usize].args.iter().map(|&arg| f.resolve(arg)).collect::<Values>();
        let (params, again, leaving) =
            (f[block].params.clone(), edge_args(induction.latch.edge), edge_args(1 - induction.latch.edge));
        let carried =
            params.iter().zip(&again).filter(|&(&param, _)| induction.counter(param).is_none()).map(|(_, &arg)| arg);
        let (mut needed, mut for_address): (FxHashSet<Value>, FxHashSet<Value>) =
            (carried.chain(leaving.iter().copied()).collect(), Default::default());
        let mut steps = Vec::with_capacity(f[block].insts.len());
        for &inst in f[block].insts.iter().rev().skip(1) {
            let data = &f[inst];
            let is_needed = !data.is_removable(None) || data.results.iter().any(|result| needed.contains(result));
            if is_needed || data.results.iter().any(|result| for_address.contains(result)) {
                let stride = induction
                    .address(f, inst)
                    .map(|address| induction.stride(&address))
                    .filter(|stride| stride.terms.is_empty());
                let stride = stride
                    .filter(|stride| stride.constant.unsigned_abs() < 1 << 16 && data.offset.unsigned_abs() < 1 << 24)
                    .map(|stride| stride.constant as i32);
                for (at, &arg) in data.args.iter().enumerate() {
                    let is_pointer = stride.is_some() && at + 1 == data.args.len();
                    if is_needed && !is_pointer { &mut needed } else { &mut for_address }.insert(f.resolve(arg));
                }
                steps.push(Step { inst, stride, is_address: !is_needed });
            }
        }
        steps.reverse();
        let counters = params.iter().map(|&param| Some((induction.counter(param)?, needed.contains(&param)))).collect();
        Self { params, counters, again, leaving, steps, offset_type }
    }

    /// How many instructions each further copy has.
    pub fn size(&self) -> usize {
        self.steps.iter().filter(|step| !step.is_address).count()
            + self.counters.iter().flatten().filter(|(_, is_read)| *is_read).count()
    }

    /// Gives a block parameters like the loop's.
    pub fn add_params(&self, f: &mut Function, block: Block) -> Values {
        self.params.iter().map(|&param| f.add_param(block, f.ty(param))).collect()
    }

    /// The exit's values that are not also passed round the loop.
    fn only_leaving(&self) -> impl Iterator<Item = (usize, Value)> {
        self.leaving.iter().copied().enumerate().filter(|(_, value)| !self.again.contains(value))
    }

    /// Gives a block parameters for what a round passes on, and for what it would leave with.
    pub fn add_params_and_results(&self, f: &mut Function, block: Block) -> (Values, Values) {
        let params = self.add_params(f, block);
        let result = |&value: &Value| match self.again.iter().position(|&passed| passed == value) {
            Some(at) => params[at],
            None => f.add_param(block, f.ty(value)),
        };
        let leaving = self.leaving.iter().map(result).collect();
        (params, leaving)
    }

    /// An edge to such a block.
    pub fn edge(&self, to: Block, again: &[Value], leaving: &[Value]) -> Edge {
        Edge { to, args: again.iter().copied().chain(self.only_leaving().map(|(at, _)| leaving[at])).collect() }
    }

    /// Stand-ins for what a round leaves with, before any has run. Nothing will read them.
    pub fn leaving_before(&self, f: &mut Function) -> Values {
        self.leaving.iter().map(|&value| f.constant(f.ty(value), 0)).collect()
    }

    /// Starts from these values of the parameters.
    pub fn run<'a>(&'a self, map: &'a mut ValueMap, first: &[Value]) -> Run<'a> {
        Run { body: self, map, first: first.into(), pointers: Values::new(), copies: 0 }
    }
}

impl Run<'_> {
    fn params(&self, out: &mut Sequence, all_counters: bool) -> Values {
        if self.copies == 0 {
            return self.first.clone();
        }
        let each = self.body.counters.iter().zip(&self.first).zip(&self.body.again);
        each.map(|((counter, &first), &again)| match *counter {
            Some((Counter { ty, step, .. }, is_read)) if is_read || all_counters => {
                let distance = out.int(if ty == Type::Ptr { self.body.offset_type } else { ty }, step * self.copies);
                out.op(if ty == Type::Ptr { Op::PtrAdd } else { Op::Add }, &[first, distance], ty)
            }
            Some(_) => first,
            None => self.map.get(again),
        })
        .collect()
    }

    pub fn copy(&mut self, out: &mut Sequence) {
        for (&param, value) in self.body.params.iter().zip(self.params(out, false)) {
            self.map.set(param, value);
        }
        let mut accesses = 0;
        for step in self.body.steps.iter().filter(|step| self.copies == 0 || !step.is_address) {
            let copy = out.f.copy_inst(step.inst, self.map);
            // A first round often adds a carried word and a carry that are both still zero.
            if let (Op::AddC, &[a, b, carry]) = (out.f[copy].op, &out.f[copy].args[..])
                && out.f.is_zero(carry)
                && let Some(sum) =
                    [(a, b), (b, a)].into_iter().find_map(|(zero, sum)| out.f.is_zero(zero).then_some(sum))
            {
                out.f[step.inst]
                    .results
                    .iter()
                    .zip([sum, carry])
                    .for_each(|(&result, value)| self.map.set(result, value));
                continue;
            }
            out.append(copy);
            if let Some(stride) = step.stride {
                let pointer = out.f[copy].args.last_mut().expect("an access has a pointer");
                self.pointers.extend((self.copies == 0).then_some(*pointer));
                *pointer = self.pointers[accesses];
                out.f[copy].offset += stride * self.copies as i32;
                accesses += 1;
            }
        }
        self.copies += 1;
    }

    /// What the latest copy would pass round the loop.
    pub fn again(&self, out: &mut Sequence) -> Values {
        self.params(out, true)
    }

    /// What the latest copy would pass out of the loop.
    pub fn leaving(&self) -> Values {
        self.body.leaving.iter().map(|&value| self.map.get(value)).collect()
    }
}
