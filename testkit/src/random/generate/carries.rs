//! Carry chains in their many spellings, in straight lines and in loops over arrays, and near misses of them.

use flagmir_mir::{Emit, IntCond, Op, Type, Value, Variable};

use super::Writer;
use super::control::{Counter, Induction};
use super::memory::DATA_BYTES;

/// Each of a loop's three arrays has a third of the data, unless it overlaps another.
const ARRAY_BYTES: u32 = DATA_BYTES / 3;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Add,
    Sub,
    /// `a * factor + carry`
    Mul,
    /// `b + a * factor + carry`
    AddMul,
    /// `b - a * factor - carry`
    SubMul,
}

struct Chain {
    kind: Kind,
    word: Type,
    carry: Variable,
    factor: Value,
    /// Seeds the spelling, so that each link has the same.
    spelling: u64,
    /// The chance, in percent, of each mistake that would make this no carry chain.
    flaws: u32,
}

/// The arrays of a loop, at the current round.
struct Arrays {
    starts: [Value; 3],
    /// Each array's own pointer, or else one index and its scale.
    cursors: Result<[Variable; 3], (Variable, i128)>,
}

impl Writer<'_> {
    fn word_type(&mut self) -> Type {
        let is_word = |bits: &u16| bits.is_power_of_two() && (8..=64).contains(bits);
        let words: Vec<u16> = self.config.widths.iter().copied().filter(is_word).collect();
        match self.int_type() {
            ty @ Type::Int(2..=256) if self.dice.percent(10) => ty,
            _ if words.is_empty() => Type::I8,
            _ => Type::Int(self.dice.pick(&words)),
        }
    }

    fn double(&self, word: Type) -> Option<Type> {
        self.config.widths.contains(&(2 * self.bits(word))).then(|| Type::Int(2 * self.bits(word)))
    }

    fn chain(&mut self, word: Type) -> Chain {
        let kind =
            self.dice.pick(&[Kind::Add, Kind::Add, Kind::Sub, Kind::Mul, Kind::AddMul, Kind::AddMul, Kind::SubMul]);
        let (flaws, is_bit) = (self.dice.pick(&[0, 0, 0, 15]), matches!(kind, Kind::Add | Kind::Sub));
        let ty = if is_bit { self.dice.pick(&[Type::I1, word, word, Type::I8]) } else { word };
        let first = match self.dice.below(10) {
            0..=4 => self.int(ty, 0),
            5..=8 if is_bit => self.masked(ty, 1),
            _ => self.expression(ty, 0),
        };
        let (carry, factor) = (self.variable_from(first), self.expression(word, 0));
        Chain { kind, word, carry, factor, spelling: self.dice.bits(), flaws }
    }

    /// Adds a link to a chain, and gives its word of the result.
    fn link(&mut self, chain: &Chain, a: Value, b: Value) -> Value {
        let spelling = if self.dice.percent(85) { chain.spelling } else { self.dice.bits() };
        let before = self.b.get(chain.carry);
        let linked = self.seeded_part(spelling, |w| match chain.kind {
            Kind::Add | Kind::Sub => w.full_adder(chain, a, b, before),
            _ => w.multiply_accumulate(chain, a, b, before),
        });
        let (result, after) = linked.unwrap_or((a, before));
        let ty = self.ty(before);
        let after = self.resize(after, ty, false);
        self.b.set(chain.carry, after);
        result
    }

    fn commuted(&mut self, op: Op, a: Value, b: Value) -> Value {
        let (ty, swaps) = (self.ty(a), op.commutes() && self.dice.percent(50));
        self.op(op, &if swaps { [b, a] } else { [a, b] }, ty)
    }

    fn flawed_test(&mut self, chain: &Chain, mut cond: IntCond, a: Value, b: Value) -> Value {
        if self.dice.percent(chain.flaws) {
            cond = self.dice.pick(&[IntCond::Ule, IntCond::Ult, IntCond::Slt, IntCond::Ugt]);
        }
        let bit = if self.dice.percent(30) { self.icmp(cond.swapped(), b, a) } else { self.icmp(cond, a, b) };
        if self.dice.percent(chain.flaws) {
            self.keep(bit);
        }
        bit
    }

    /// `a + b` or `a - b`, and whether it wraps.
    fn half_adder(&mut self, chain: &Chain, op: Op, a: Value, b: Value) -> (Value, Value) {
        if self.dice.percent(15) {
            let zero = self.bool(false);
            return if op == Op::Add { self.addc(a, b, zero) } else { self.subb(a, b, zero) };
        }
        let result = self.commuted(op, a, b);
        let (less, mut more) = match op {
            Op::Add => (result, self.dice.pick(&[a, b])),
            _ => self.dice.pick(&[(a, b), (a, result)]),
        };
        if self.dice.percent(chain.flaws) {
            more = self.dice.pick(&[a, b, chain.factor]);
        }
        (result, self.flawed_test(chain, IntCond::Ult, less, more))
    }

    fn full_adder(&mut self, chain: &Chain, a: Value, b: Value, carry: Value) -> (Value, Value) {
        let (word, op) = (chain.word, if chain.kind == Kind::Add { Op::Add } else { Op::Sub });
        let as_bit = |w: &mut Self| match w.ty(carry) == Type::I1 || w.dice.percent(50) {
            true => w.resize(carry, Type::I1, false),
            false => w.icmp_imm(IntCond::Ne, carry, 0),
        };
        let (spelling, double) = (self.dice.below(12), self.double(word));
        if spelling < 2 {
            let bit = as_bit(self);
            return if op == Op::Add { self.addc(a, b, bit) } else { self.subb(a, b, bit) };
        }
        if let (2..=4, Some(double)) = (spelling, double) {
            let [a, b, carry] = [a, b, carry].map(|value| self.widened(chain, value, double));
            let partial = self.commuted(op, a, b);
            let total = self.commuted(op, partial, carry);
            let (low, high) = self.halves(chain, total);
            return (low, if op == Op::Add { high } else { self.op_imm(Op::And, high, 1) });
        }
        let addend = self.resize(carry, word, false);
        if !(5..=7).contains(&spelling) {
            let (second, third) = self.dice.pick(&[(b, addend), (addend, b)]);
            let (partial, first_bit) = self.half_adder(chain, op, a, second);
            let (result, second_bit) = self.half_adder(chain, op, partial, third);
            let join = self.dice.pick(&[Op::Or, Op::Or, Op::Add, Op::Add, Op::Xor]);
            let ty = if self.dice.percent(60) { self.ty(carry) } else { Type::I1 };
            let [first_bit, second_bit] = [first_bit, second_bit].map(|bit| self.resize(bit, ty, false));
            return (result, self.commuted(join, first_bit, second_bit));
        }
        let partial = self.commuted(op, a, b);
        let result = self.commuted(op, partial, addend);
        let (less, more) = if op == Op::Add { (result, a) } else { (a, b) };
        let out = match spelling {
            5 => {
                let (a, last) = if op == Op::Add { (a, self.not(result)) } else { (self.not(a), result) };
                let (both, either) = (self.commuted(Op::And, a, b), self.commuted(Op::Or, a, b));
                let passed = self.commuted(Op::And, either, last);
                let carries = self.commuted(Op::Or, both, passed);
                let top = self.bits(word) - 1 - u16::from(self.dice.percent(chain.flaws));
                self.op_imm(Op::LShr, carries, top)
            }
            6 => {
                let wraps = self.flawed_test(chain, IntCond::Ult, less, more);
                let (equal, bit) = (self.flawed_test(chain, IntCond::Eq, less, more), as_bit(self));
                let passes = self.commuted(Op::And, equal, bit);
                self.commuted(Op::Or, wraps, passes)
            }
            _ => {
                let (bit, out) = (as_bit(self), self.b.variable(Type::I1));
                let test = |cond| {
                    move |w: &mut Self| {
                        let wraps = w.flawed_test(chain, cond, less, more);
                        w.b.set(out, wraps);
                    }
                };
                if self.config.control_flow && self.dice.percent(50) {
                    self.either(bit, test(IntCond::Ule), Some(test(IntCond::Ult)));
                    self.b.get(out)
                } else {
                    let [with, without] =
                        [IntCond::Ule, IntCond::Ult].map(|cond| self.flawed_test(chain, cond, less, more));
                    self.select(bit, with, without)
                }
            }
        };
        (result, out)
    }

    fn widened(&mut self, chain: &Chain, value: Value, to: Type) -> Value {
        let signed = self.dice.percent(chain.flaws);
        self.resize(value, to, signed)
    }

    fn halves(&mut self, chain: &Chain, double: Value) -> (Value, Value) {
        let count = self.bits(chain.word) - u16::from(self.dice.percent(chain.flaws));
        let shift = self.dice.pick(&[Op::LShr, Op::LShr, Op::AShr]);
        let high = self.op_imm(shift, double, count);
        (self.trunc(double, chain.word), self.trunc(high, chain.word))
    }

    fn multiply_accumulate(&mut self, chain: &Chain, a: Value, b: Value, carry: Value) -> (Value, Value) {
        let mut addends = if chain.kind == Kind::AddMul { vec![b, carry] } else { vec![carry] };
        if self.dice.percent(chain.flaws) {
            // With a third addend, the high word can wrap.
            addends.extend([a, b]);
        }
        self.dice.shuffle(&mut addends);
        let (mut low, mut bits) = match self.double(chain.word).filter(|_| self.dice.percent(55)) {
            Some(double) => {
                let [a, factor] = [a, chain.factor].map(|value| self.widened(chain, value, double));
                let mut total = self.commuted(Op::Mul, a, factor);
                for addend in addends.split_off(if self.dice.percent(70) { 0 } else { addends.len() }) {
                    let addend = self.widened(chain, addend, double);
                    total = self.commuted(Op::Add, total, addend);
                }
                let (low, high) = self.halves(chain, total);
                (low, vec![high])
            }
            None => {
                let op = if self.dice.percent(chain.flaws) { Op::SMulW } else { Op::UMulW };
                let (low, high) = self.op_pair(op, &[a, chain.factor], [chain.word; 2]);
                (low, vec![high])
            }
        };
        for addend in addends {
            let (sum, bit) = self.half_adder(chain, Op::Add, low, addend);
            low = sum;
            bits.push(self.zext(bit, chain.word));
        }
        if chain.kind == Kind::SubMul {
            let (difference, bit) = self.half_adder(chain, Op::Sub, b, low);
            low = difference;
            bits.push(self.zext(bit, chain.word));
        }
        self.dice.shuffle(&mut bits);
        (low, bits[1..].iter().fold(bits[0], |sum, &bit| self.commuted(Op::Add, sum, bit)))
    }

    fn end_chain(&mut self, chain: &Chain) {
        let carry = self.b.get(chain.carry);
        if self.dice.percent(85) {
            self.part(|w| w.observe(carry));
        }
    }

    /// Now and then, something else between two links.
    fn interruption(&mut self, chance: u32) {
        if self.dice.percent(chance) {
            self.part(|w| match w.dice.below(6) {
                0 if w.may_call() => w.call_earlier(),
                1 if w.config.control_flow => w.escape(),
                2 => w.write_memory(),
                _ => {
                    let ty = w.any_type();
                    let value = w.expression(ty, 2);
                    w.keep(value);
                }
            });
        }
    }

    /// Up to three chains that take turns.
    pub(super) fn carry_chains(&mut self) {
        let word = self.word_type();
        let chains: Vec<Chain> = (0..self.dice.pick(&[1, 1, 2, 2, 3])).map(|_| self.chain(word)).collect();
        let mut previous = chains[0].factor;
        for _ in 0..self.dice.between(2, 6) {
            let linked = self.part(|w| {
                let chain = &chains[w.dice.below(chains.len() as u32) as usize];
                let a = if w.dice.percent(30) { previous } else { w.expression(word, 0) };
                let b = w.expression(word, 0);
                let result = w.link(chain, a, b);
                w.keep(result);
                w.interruption(20);
                result
            });
            previous = linked.unwrap_or(previous);
        }
        chains.iter().for_each(|chain| self.end_chain(chain));
    }

    pub(super) fn carry_loop(&mut self) {
        let word = self.word_type();
        let chains: Vec<Chain> = (0..self.dice.pick(&[1, 1, 1, 2])).map(|_| self.chain(word)).collect();
        self.over_arrays(word, |w, [to, first, second], offset| {
            let mut value = w.load(word, first, offset);
            for chain in &chains {
                let accumulates = matches!(chain.kind, Kind::AddMul | Kind::SubMul) && w.dice.percent(80);
                let other = match w.dice.percent(10) {
                    true => w.expression(word, 0),
                    false => w.load(word, if accumulates { to } else { second }, offset),
                };
                value = w.link(chain, value, other);
                w.interruption(10);
            }
            w.store(value, to, offset);
        });
        chains.iter().for_each(|chain| self.end_chain(chain));
    }

    /// A loop that maps or sums arrays, with no carries.
    pub(super) fn array_loop(&mut self) {
        let ty = Some(self.any_type()).filter(|&ty| self.bytes(ty) <= 32).unwrap_or(Type::I8);
        let ops: &[Op] = if ty.is_int() { &[Op::Add, Op::Sub, Op::Mul, Op::Xor] } else { &[Op::FAdd, Op::FMul] };
        let first = self.expression(ty, 0);
        let total = self.variable_from(first);
        self.over_arrays(ty, |w, [to, first, second], offset| {
            let (a, b) = (w.load(ty, first, offset), w.load(ty, second, offset));
            let (op, b) = (w.dice.pick(ops), if w.dice.percent(30) { w.expression(ty, 1) } else { b });
            let value = w.op(op, &[a, b], ty);
            if w.dice.percent(50) {
                let (op, before) = (w.dice.pick(ops), w.b.get(total));
                let after = w.op(op, &[before, value], ty);
                w.b.set(total, after);
            }
            w.part(|w| {
                let value = w.without_nan(value);
                w.store(value, to, offset);
            });
        });
        let total = self.b.get(total);
        self.keep(total);
    }

    /// Three arrays that are apart, the same, or overlapping.
    fn array_starts(&mut self, element: u32) -> [Value; 3] {
        let mut offsets = [0, ARRAY_BYTES, 2 * ARRAY_BYTES];
        self.dice.shuffle(&mut offsets);
        for index in 1..3 {
            if self.dice.percent(35) {
                let elements = self.dice.pick(&[0, 0, 0, 1, 1, 2, 3, 4, 9]) * element;
                let distance = if self.dice.percent(10) { self.dice.below(16) } else { elements };
                let beside = if self.dice.percent(50) { offsets[0] + distance } else { offsets[0].abs_diff(distance) };
                offsets[index] = beside.min(2 * ARRAY_BYTES);
            }
        }
        let is_hidden = self.dice.percent(70);
        offsets.map(|offset| {
            let start = self.step(self.buffer, offset.into());
            if is_hidden { self.opaque(start) } else { start }
        })
    }

    /// A loop over three arrays. `body` gets a pointer into each, and an offset from those.
    fn over_arrays(&mut self, element: Type, body: impl Fn(&mut Self, [Value; 3], i32)) {
        let (bytes, copies) = (self.bytes(element), self.dice.pick(&[1, 1, 1, 1, 2, 4]));
        let stride = i128::from(bytes * copies);
        let fitting = (1 << (ARRAY_BYTES / (bytes * copies)).ilog2()) - 1;
        let trips = self.trips(if self.repeats == 1 && self.this.is_entry() { 31 } else { 7 }.min(fitting));
        let mut starts = self.array_starts(bytes);
        let step = if self.dice.percent(15) { -1 } else { 1 };
        if step < 0 {
            starts = starts.map(|start| self.advanced(start, trips, stride));
        }
        let (cursors, mut moving) = if self.dice.percent(50) {
            let pointers = starts.map(|start| self.variable_from(start));
            (Ok(pointers), pointers.map(|variable| Induction { variable, step: step * stride }).to_vec())
        } else {
            let ty =
                if self.config.widths.contains(&32) && self.dice.percent(20) { Type::I32 } else { self.offset_type() };
            let (zero, unit) = (self.int(ty, 0), self.dice.pick(&[1, copies.into(), stride]));
            let variable = self.variable_from(zero);
            (Err((variable, stride / unit)), vec![Induction { variable, step: step * unit }])
        };
        let counter = if self.dice.percent(60) {
            let induction = moving.remove(self.dice.below(moving.len() as u32) as usize);
            let start = self.b.get(induction.variable);
            let tests: &[IntCond] = match (cursors.is_ok(), step > 0) {
                (true, true) => &[IntCond::Ne, IntCond::Ult],
                (true, false) => &[IntCond::Ne, IntCond::Ugt],
                (false, true) => &[IntCond::Ne, IntCond::Ult, IntCond::Slt, IntCond::Sle],
                (false, false) => &[IntCond::Ne, IntCond::Sgt],
            };
            Counter { induction, end: self.advanced(start, trips, induction.step), tests }
        } else {
            self.counter(trips)
        };
        let arrays = Arrays { starts, cursors };
        self.repeat(trips, counter, &moving, |w| {
            let (pointers, seed) = (w.pointers(&arrays), w.dice.bits());
            for copy in 0..copies {
                w.seeded_part(seed, |w| body(w, pointers, (copy * bytes) as i32));
            }
        });
    }

    fn pointers(&mut self, arrays: &Arrays) -> [Value; 3] {
        match arrays.cursors {
            Ok(pointers) => pointers.map(|pointer| self.b.get(pointer)),
            Err((index, scale)) => {
                let index = self.b.get(index);
                let index = self.resize(index, self.offset_type(), true);
                let offset = self.scaled(index, scale);
                arrays.starts.map(|start| self.ptradd(start, offset))
            }
        }
    }
}
