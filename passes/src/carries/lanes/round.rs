//! Eight rounds of a carry loop as vector operations.
//!
//! An adder adds its lanes apart, and notes which make a carry and which would pass one on. As integers, `2·makes +
//! passes + carry in` ripples just as the limbs would, so one addition says which lanes a carry enters.

use flagmir_mir::analysis::induction::Induction;
use flagmir_mir::{Emit, Function, Inst, IntCond, Op, Sequence, Type, Value, Values};
use rustc_hash::FxHashMap;

use super::plan::{LIMB_BYTES, Plan, Step};
use super::{LANES, LIMBS, MASK};

impl Plan {
    /// The invariants in every lane, and the state before the first round: the pointers, then what is carried. A carry
    /// is an integer, and a word is the top lane of a vector.
    pub fn emit_start(&self, out: &mut Sequence, induction: &Induction, start: &[Value]) -> (Invariants, Values) {
        let mut invariants = Invariants::default();
        for &value in &self.invariants {
            let lanes = out.splat(value, if out.f.ty(value) == Type::I1 { MASK } else { LIMBS });
            invariants.lanes.insert(value, lanes);
        }
        for &step in &self.steps {
            let Step::Compute(inst) = step else { continue };
            for factor in
                out.f.args::<1>(inst).into_iter().chain(out.f[inst].args.get(1).map(|&arg| out.f.resolve(arg)))
            {
                if let Some(&lanes) = invariants.lanes.get(&factor).filter(|_| out.f[inst].op == Op::UMulW) {
                    invariants.tops.entry(factor).or_insert_with(|| out.op_imm(Op::LShr, lanes, 52));
                }
            }
        }
        let mut state: Values = self.streams.iter().map(|stream| induction.emit_first(out, stream)).collect();
        for &index in &self.carried {
            state.push(match (out.f.ty(start[index]), out.f.unsigned(start[index])) {
                (Type::I1, Some(bit)) => out.int(Type::I32, bit as u8),
                (Type::I1, None) => out.zext(start[index], Type::I32),
                _ => out.splat(start[index], LIMBS),
            });
        }
        (invariants, state)
    }

    fn with_carries(&self, out: &mut Sequence, state: &[Value], change: fn(&mut Sequence, Value) -> Value) -> Values {
        let mut state = Values::from_slice(state);
        for (value, &index) in state[self.streams.len()..].iter_mut().zip(&self.carried) {
            *value = if out.f.ty(self.params[index]) == Type::I1 { change(out, *value) } else { *value };
        }
        state
    }

    /// The state of rounds that guess. There a carry too is the top lane of a vector.
    pub fn for_guessing(&self, out: &mut Sequence, state: &[Value]) -> Values {
        self.with_carries(out, state, |out, carry| {
            let word = out.f.signed(carry).map(|bit| out.int(Type::I64, bit));
            let word = word.unwrap_or_else(|| out.zext(carry, Type::I64));
            out.splat(word, LIMBS)
        })
    }

    pub fn after_guessing(&self, out: &mut Sequence, state: &[Value]) -> Values {
        self.with_carries(out, state, |out, carries| {
            let are_set = out.icmp_imm(IntCond::Ne, carries, 0);
            let bits = to_integer(out, are_set);
            out.op_imm(Op::LShr, bits, LANES - 1)
        })
    }
}

#[derive(Default)]
pub(super) struct Invariants {
    lanes: FxHashMap<Value, Value>,
    /// What is above the low 52 bits of a factor.
    tops: FxHashMap<Value, Value>,
}

/// The code of one vector round.
pub(super) struct Round<'a> {
    plan: &'a Plan,
    invariants: &'a Invariants,
    state: &'a [Value],
    mask: Option<Value>,
    /// For a limb, its lanes. For the flag of an adder that takes no carry, a mask. For another flag, an integer
    /// whose bit `k + 1` is lane `k`'s, or lanes of 0 and 1 if the round guesses.
    values: FxHashMap<Value, Value>,
    /// The lanes that would pass a carry on, where the round has guessed that none does.
    doubts: Values,
}

impl<'a> Round<'a> {
    pub fn new(plan: &'a Plan, invariants: &'a Invariants, state: &'a [Value], mask: Option<Value>) -> Self {
        Self { plan, invariants, state, mask, values: invariants.lanes.clone(), doubts: Values::new() }
    }

    fn of(&self, f: &Function, value: Value) -> Value {
        self.values[&f.resolve(value)]
    }

    fn carried(&self, index: usize) -> Value {
        self.state[self.plan.streams.len()
            + self.plan.carried.iter().position(|&carried| carried == index).expect("it was planned")]
    }

    /// Does all but the stores.
    pub fn begin(self, out: &mut Sequence) -> Self {
        self.emit(out, false)
    }

    pub fn finish(self, out: &mut Sequence) -> Self {
        self.emit(out, true)
    }

    pub fn is_in_doubt(&self, out: &mut Sequence) -> Value {
        let any = self.doubts.iter().copied().reduce(|a, b| out.or(a, b)).expect("the plan has a chain");
        let bits = out.op(Op::Bitcast, &[any], Type::I8);
        out.icmp_imm(IntCond::Ne, bits, 0)
    }

    fn emit(mut self, out: &mut Sequence, stores: bool) -> Self {
        for &step in &self.plan.steps {
            if stores != matches!(step, Step::Access(inst, ..) if out.f[inst].op == Op::Store) {
                continue;
            }
            match (step, self.mask) {
                (Step::Access(inst, stream, offset), mask) if out.f[inst].op == Op::Load => {
                    let pointer = self.state[stream];
                    let lanes = if let Some(mask) = mask {
                        out.masked_load(LIMBS, mask, pointer, offset)
                    } else {
                        out.load(LIMBS, pointer, offset)
                    };
                    self.values.insert(out.f.result(inst), lanes);
                }
                (Step::Access(inst, stream, offset), None) => {
                    out.store(self.of(out.f, out.f[inst].args[0]), self.state[stream], offset)
                }
                (Step::Access(inst, stream, offset), Some(mask)) => {
                    out.masked_store(self.of(out.f, out.f[inst].args[0]), mask, self.state[stream], offset)
                }
                (Step::Below(index), _) => {
                    let now = self.of(out.f, self.plan.again[index]);
                    let lanes = from_below(out, self.carried(index), now);
                    self.values.insert(self.plan.params[index], lanes);
                }
                (Step::Compute(inst), _) => {
                    let results = self.compute(out, inst);
                    self.values.extend(out.f[inst].results.iter().copied().zip(results));
                }
            }
        }
        self
    }

    fn compute(&mut self, out: &mut Sequence, inst: Inst) -> [Value; 2] {
        let op = out.f[inst].op;
        let operands: Values = out.f[inst]
            .args
            .iter()
            .take(if op == Op::Select { 3 } else { 2 })
            .map(|&arg| self.of(out.f, arg))
            .collect();
        match op {
            Op::AddC | Op::SubB => {
                let index = self.plan.params.iter().position(|&param| param == out.f.arg(inst, 2));
                self.add(out, op == Op::SubB, [operands[0], operands[1]], index.map(|index| self.carried(index)))
            }
            Op::UMulW => {
                let tops = [0, 1].map(|at| {
                    self.invariants
                        .tops
                        .get(&out.f.arg(inst, at))
                        .copied()
                        .unwrap_or_else(|| out.op_imm(Op::LShr, operands[at], 52))
                });
                multiply(out, [operands[0], operands[1]], tops)
            }
            Op::ZExt if out.f.ty(operands[0]) == MASK => [out.zext(operands[0], LIMBS); 2],
            Op::ZExt if out.f.ty(operands[0]) == LIMBS => [operands[0]; 2],
            Op::ZExt => {
                let lanes = flag_bits(out, operands[0]);
                let mask = to_mask(out, lanes);
                [out.zext(mask, LIMBS); 2]
            }
            Op::Add if let Some([mask]) = out.f.made_by(operands[1], Op::ZExt) => {
                let stepped = out.op_imm(Op::Sub, operands[0], -1);
                [out.select(mask, stepped, operands[0]); 2]
            }
            _ => [out.op(op, &operands, LIMBS); 2],
        }
    }

    fn add(&mut self, out: &mut Sequence, subtracts: bool, [x, y]: [Value; 2], carry_in: Option<Value>) -> [Value; 2] {
        let sum = out.op(if subtracts { Op::Sub } else { Op::Add }, &[x, y], LIMBS);
        if let Some(before) = carry_in.filter(|&carry| out.f.ty(carry) == LIMBS) {
            return self.guess(out, subtracts, [x, y, sum], before);
        }
        let makes = if subtracts { out.icmp(IntCond::Ult, x, y) } else { out.icmp(IntCond::Ult, sum, x) };
        let Some(carry_in) = carry_in else { return [sum, makes] };
        let makes = to_integer(out, makes);
        let made = out.op_imm(Op::Shl, makes, 1);
        let passes = if subtracts { out.icmp(IntCond::Eq, x, y) } else { out.icmp_imm(IntCond::Eq, sum, -1) };
        let passes = to_integer(out, passes);
        let own = out.add(made, passes);
        let rippled = out.add(own, carry_in);
        let enters = out.xor(rippled, passes);
        let (mask, stepped) = (to_mask(out, enters), out.op_imm(if subtracts { Op::Add } else { Op::Sub }, sum, -1));
        [out.select(mask, stepped, sum), enters]
    }

    /// Each lane takes just the carry that the one below makes.
    fn guess(&mut self, out: &mut Sequence, subtracts: bool, [x, y, sum]: [Value; 3], before: Value) -> [Value; 2] {
        // The majority of three top bits.
        let [x, third] = if subtracts { [out.not(x), sum] } else { [x, out.not(sum)] };
        let (both, either) = (out.and(x, y), out.or(x, y));
        let with_third = out.and(either, third);
        let most = out.or(both, with_third);
        let makes = out.op_imm(Op::LShr, most, 63);
        let enters = from_below(out, before, makes);
        self.doubts.push(out.icmp_imm(IntCond::Eq, sum, if subtracts { 0 } else { -1 }));
        [out.op(if subtracts { Op::Sub } else { Op::Add }, &[sum, enters], LIMBS), makes]
    }

    /// The state after this round.
    pub fn into_next(self, out: &mut Sequence) -> Values {
        let round_bytes = out.int(Type::I64, LIMB_BYTES * i64::from(LANES));
        let mut next: Values =
            self.state[..self.plan.streams.len()].iter().map(|&pointer| out.ptradd(pointer, round_bytes)).collect();
        for &index in &self.plan.carried {
            let value = self.of(out.f, self.plan.again[index]);
            // The carry out is already there before the XOR, which keeps the chain from round to round short.
            let rippled = out.f.made_by(value, Op::Xor).filter(|_| out.f.ty(value) != LIMBS);
            next.push(rippled.map_or(value, |[rippled, _]| out.op_imm(Op::LShr, rippled, LANES)));
        }
        next
    }

    /// What the scalar loop would leave with, after its round number `last_round`, which is in `top_lane`.
    pub fn into_leaving(self, out: &mut Sequence, induction: &Induction, top_lane: Value, last_round: Value) -> Values {
        let mut leave = |&value: &Value| {
            if let Some(sum) = induction.affine(out.f, value) {
                let [first, stride] = [&sum, &induction.stride(&sum)].map(|sum| induction.emit_first(out, sum));
                let distance = out.mul(stride, last_round);
                return if sum.base.is_some() { out.ptradd(first, distance) } else { out.add(first, distance) };
            }
            let lanes = self.of(out.f, value);
            if out.f.ty(lanes) == LIMBS {
                let indices = out.splat(top_lane, LIMBS);
                let moved = out.permute(lanes, indices);
                return out.extract(moved, 0);
            }
            let (count, flags) = (out.trunc(top_lane, Type::I32), flag_bits(out, lanes));
            let shifted = out.lshr(flags, count);
            out.trunc(shifted, Type::I1)
        };
        self.plan.leaving.iter().map(&mut leave).collect()
    }
}

/// For each lane, the one below it. `before` is from the last round.
fn from_below(out: &mut Sequence, before: Value, now: Value) -> Value {
    out.shuffle(before, now, |lane| lane + usize::from(LANES) - 1)
}

fn to_integer(out: &mut Sequence, mask: Value) -> Value {
    let byte = out.op(Op::Bitcast, &[mask], Type::I8);
    out.zext(byte, Type::I32)
}

/// An integer whose bit `k` is lane `k`'s flag.
fn flag_bits(out: &mut Sequence, flags: Value) -> Value {
    if out.f.ty(flags) == MASK { to_integer(out, flags) } else { out.op_imm(Op::LShr, flags, 1) }
}

fn to_mask(out: &mut Sequence, bits: Value) -> Value {
    let byte = out.trunc(bits, Type::I8);
    out.op(Op::Bitcast, &[byte], MASK)
}

/// The low and high words of each lane's product, from digits of 52 and 12 bits.
fn multiply(out: &mut Sequence, [x, y]: [Value; 2], [x_top, y_top]: [Value; 2]) -> [Value; 2] {
    let zero = out.int(LIMBS, 0);
    let middle = out.muladd52hi(zero, x, y);
    let middle = out.muladd52lo(middle, x, y_top);
    let middle = out.muladd52lo(middle, x_top, y);
    let top = out.muladd52hi(zero, x, y_top);
    let top = out.muladd52hi(top, x_top, y);
    let top = out.muladd52lo(top, x_top, y_top);
    let (from_middle, from_top) = (out.op_imm(Op::LShr, middle, 12), out.op_imm(Op::Shl, top, 40));
    [out.mul(x, y), out.add(from_middle, from_top)]
}
