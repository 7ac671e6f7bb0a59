//! Whether a carry loop can run in lanes, and in what order a round then does its work.

use flagmir_mir::analysis::induction::{Affine, Induction};
use flagmir_mir::target::Target;
use flagmir_mir::{Block, Def, Function, Inst, Op, Type, Value, Values, VectorOp};
use rustc_hash::FxHashMap;

use super::LIMBS;

pub(super) const LIMB_BYTES: i64 = 8;
const MOST_INSTRUCTIONS: usize = 96;

/// One thing that a round does.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// With its stream and its offset in that.
    Access(Inst, usize, i32),
    Compute(Inst),
    /// The word that parameter number so-and-so brings from the round before.
    Below(usize),
}

pub(super) struct Plan {
    pub params: Values,
    pub again: Values,
    pub leaving: Values,
    /// The parameters that are no counters and that something needs.
    pub carried: Vec<usize>,
    pub streams: Vec<Affine>,
    pub invariants: Vec<Value>,
    /// The loads, then each value after its operands, then the stores.
    pub steps: Vec<Step>,
}

struct Planner<'a> {
    f: &'a Function,
    induction: &'a Induction<'a>,
    target: &'a dyn Target,
    plan: Plan,
    /// False while a value's operands are being planned.
    is_done: FxHashMap<Value, bool>,
}

impl Plan {
    pub fn new(f: &Function, induction: &Induction, block: Block, target: &dyn Target) -> Result<Self, &'static str> {
        let edge_args =
            |edge: u32| f[block].edges[edge as usize].args.iter().map(|&arg| f.resolve(arg)).collect::<Values>();
        let (again, leaving) = (edge_args(induction.latch.edge), edge_args(1 - induction.latch.edge));
        let (carried, streams, invariants, steps) = Default::default();
        let plan = Plan {
            params: f[block].params.clone(),
            again,
            leaving: leaving.clone(),
            carried,
            streams,
            invariants,
            steps,
        };
        let mut planner = Planner { f, induction, target, plan, is_done: FxHashMap::default() };
        let with_op = |op| f[block].insts.iter().copied().filter(move |&inst| f[inst].op == op);
        if f[block].insts.len() > MOST_INSTRUCTIONS {
            return Err("its body is large");
        }
        with_op(Op::Load).try_for_each(|load| planner.access(load, f.result(load)))?;
        with_op(Op::Store).try_for_each(|store| planner.need(f.arg(store, 0)))?;
        leaving
            .iter()
            .filter(|&&value| induction.affine(f, value).is_none())
            .try_for_each(|&value| planner.need(value))?;
        with_op(Op::Store).try_for_each(|store| planner.access(store, f.arg(store, 0)))?;
        let has_chain = planner.plan.carried.iter().any(|&index| f.ty(planner.plan.params[index]) == Type::I1);
        if has_chain { Ok(planner.plan) } else { Err("no carry crosses the back edge") }
    }

    pub fn multiplies(&self, f: &Function) -> bool {
        self.steps.iter().any(|&step| matches!(step, Step::Compute(inst) if f[inst].op == Op::UMulW))
    }
}

impl Planner<'_> {
    fn access(&mut self, inst: Inst, value: Value) -> Result<(), &'static str> {
        let is_consecutive =
            |address: &Affine| self.induction.stride(address) == Affine { constant: LIMB_BYTES, ..Affine::default() };
        let address = self
            .induction
            .address(self.f, inst)
            .filter(|address| is_consecutive(address) && self.f.ty(value) == Type::I64);
        let address = address
            .filter(|address| address.constant.unsigned_abs() < 1 << 24)
            .ok_or("an access does not move up one limb a round")?;
        let (stream, streams) = (Affine { constant: 0, ..address.clone() }, &mut self.plan.streams);
        let number = streams.iter().position(|known| *known == stream).unwrap_or(streams.len());
        streams.extend((number == streams.len()).then_some(stream));
        self.plan.steps.push(Step::Access(inst, number, address.constant as i32));
        self.is_done.entry(value).or_insert(true);
        Ok(())
    }

    /// The recursion is no deeper than the body is long.
    fn need(&mut self, value: Value) -> Result<(), &'static str> {
        let (f, value) = (self.f, self.f.resolve(value));
        match self.is_done.insert(value, false) {
            Some(true) => {}
            Some(false) => return Err("a carried word depends on its own past"),
            None if self.induction.is_invariant(f, value) && f.ty(value) == Type::I64 => {
                self.plan.invariants.push(value)
            }
            None => match f.def(value) {
                Def::Param(_) if f.ty(value) == Type::I64 && self.induction.counter(value).is_none() => {
                    let index = self.plan.params.iter().position(|&param| param == value).expect("it is the loop's");
                    self.need(self.plan.again[index])?;
                    self.plan.carried.push(index);
                    self.plan.steps.push(Step::Below(index));
                }
                Def::Result(inst, _) if !self.induction.is_invariant(f, value) => self.compute(inst)?,
                _ => return Err("it uses a counter or a carry as a number"),
            },
        }
        self.is_done.insert(value, true);
        Ok(())
    }

    fn compute(&mut self, inst: Inst) -> Result<(), &'static str> {
        let (f, data) = (self.f, &self.f[inst]);
        data.results.iter().for_each(|&result| _ = self.is_done.insert(result, false));
        let is_limb = |value: &Value| f.ty(*value) == Type::I64;
        let operands = match data.op {
            Op::AddC | Op::SubB if is_limb(&data.results[0]) => {
                let own_carry = self
                    .plan
                    .params
                    .iter()
                    .position(|&param| param == f.arg(inst, 2))
                    .filter(|&index| self.plan.again[index] == data.results[1]);
                if own_carry.is_none() && !f.is_zero(data.args[2]) {
                    return Err("a carry passes through more than one adder");
                }
                self.plan.carried.extend(own_carry);
                &data.args[..2]
            }
            Op::ZExt if is_limb(&data.results[0]) && f.ty(data.args[0]) == Type::I1 => &data.args[..],
            Op::Select if is_limb(&data.results[0]) && self.induction.is_invariant(f, data.args[0]) => {
                self.plan.invariants.push(f.arg(inst, 0));
                &data.args[1..]
            }
            Op::UMulW if is_limb(&data.results[0]) => &data.args[..],
            op if op != Op::Opaque && data.args.iter().chain(&data.results).all(is_limb) => {
                let by_constant = f.signed(data.args[data.args.len() - 1]).is_some();
                self.target
                    .supports_vector(VectorOp { by_constant, ..VectorOp::on(op, LIMBS) })
                    .then_some(&data.args[..])
                    .ok_or("an operation has no vector form")?
            }
            _ => return Err("an operation is not on whole limbs"),
        };
        operands.iter().try_for_each(|&operand| self.need(operand))?;
        data.results.iter().for_each(|&result| _ = self.is_done.insert(result, true));
        self.plan.steps.push(Step::Compute(inst));
        Ok(())
    }
}
