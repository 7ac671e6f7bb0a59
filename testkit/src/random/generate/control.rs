//! Branches, switches and loops.

use flagmir_mir::{Block, Edge, Emit, IntCond, Op, Type, Value, Variable};

use super::{Home, Local, Writer};

/// Where a loop tests its counter.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Top,
    /// At the bottom, and once before the loop.
    Guarded,
    Bottom,
}

#[derive(Clone, Copy)]
pub(super) struct Trips {
    /// Of the offset type.
    pub count: Value,
    most: u32,
    shape: Shape,
}

/// A variable that moves by a constant each round.
#[derive(Clone, Copy)]
pub(super) struct Induction {
    pub variable: Variable,
    pub step: i128,
}

/// How a loop ends: it goes on while the counter stands in one of these relations to its end.
pub(super) struct Counter {
    pub induction: Induction,
    pub end: Value,
    pub tests: &'static [IntCond],
}

impl Writer<'_> {
    pub(super) fn may_loop(&self) -> bool {
        self.repeats <= if self.this.is_entry() { 24 } else { 1 }
    }

    fn go_to(&mut self, block: Block) {
        self.b.jump(block, &[]);
        self.b.switch_to(block);
    }

    /// After a terminator, gives later code a block that the builder will drop.
    pub(super) fn go_on_unreachably(&mut self) {
        let nowhere = self.b.block();
        self.b.switch_to(nowhere);
    }

    pub(super) fn when(&mut self, condition: Value, write: impl FnOnce(&mut Self)) {
        self.either(condition, write, None::<fn(&mut Self)>);
    }

    pub(super) fn either(
        &mut self,
        condition: Value,
        if_true: impl FnOnce(&mut Self),
        if_false: Option<impl FnOnce(&mut Self)>,
    ) {
        let [first, second, join] = [(); 3].map(|()| self.b.block());
        self.b.branch(condition, first, if if_false.is_some() { second } else { join });
        if let Some(write) = if_false {
            self.b.switch_to(second);
            write(self);
            self.b.jump(join, &[]);
        }
        self.b.switch_to(first);
        if_true(self);
        self.go_to(join);
    }

    pub(super) fn conditional(&mut self, size: u32) {
        let (condition, share) = (self.condition(), self.dice.between(0, size));
        match self.dice.below(10) {
            0 => {
                // Two edges to one block, with different arguments.
                let (join, ty) = (self.b.block(), self.any_type());
                let edges = [(); 2].map(|()| Edge::new(join, &[self.expression(ty, 1)]));
                let ([first, second], chosen) = (edges, self.b.block_param(join, ty));
                self.b.branch_with(condition, first, second);
                self.b.switch_to(join);
                self.keep(chosen);
                self.statements(size);
            }
            1..=4 => self.when(condition, |w| w.statements(size)),
            _ => self.either(condition, |w| w.statements(share), Some(|w: &mut Self| w.statements(size - share))),
        }
    }

    /// A `break`, a `continue`, an early return, or a trap that is never reached.
    pub(super) fn escape(&mut self) {
        if self.dice.percent(15) {
            let small = self.masked(Type::I8, 7);
            let small = self.opaque(small);
            let never = self.icmp_imm(IntCond::Ugt, small, 7);
            return self.when(never, |w| {
                w.b.trap();
                w.go_on_unreachably();
            });
        }
        let (mut condition, next) = (self.condition(), self.b.block());
        if !self.escapes.is_empty() && self.dice.percent(90) {
            self.b.branch(condition, self.dice.pick(&self.escapes), next);
            return self.b.switch_to(next);
        }
        // Seldom taken, or little of the program would run.
        let small = self.masked(Type::I8, 7);
        let rare = self.icmp_imm(IntCond::Eq, small, 5);
        condition = self.and(condition, rare);
        self.when(condition, |w| {
            w.leave();
            w.go_on_unreachably();
        });
    }

    pub(super) fn switch(&mut self, size: u32) {
        let ty = self.int_type();
        let mut cases = Vec::new();
        for _ in 0..self.dice.between(0, 3) {
            let start = if self.dice.percent(50) { 0 } else { self.dice.integer(self.bits(ty)) };
            for offset in 0..self.dice.pick(&[1, 1, 3, 6, 12]) {
                let case = self.int(ty, start.wrapping_add(offset));
                if self.dice.percent(85) && !cases.contains(&case) {
                    cases.push(case);
                }
            }
        }
        self.dice.shuffle(&mut cases);
        let value = match cases.is_empty() || self.dice.percent(20) {
            true => self.expression(ty, 2),
            false => {
                let (near, distance) = (self.dice.pick(&cases), self.masked(ty, 3));
                if self.dice.percent(50) { self.add(near, distance) } else { self.sub(near, distance) }
            }
        };
        let (join, passed) = (self.b.block(), self.any_type());
        let chosen = self.b.block_param(join, passed);
        let arms: Vec<Block> = (0..self.dice.between(1, size.min(5))).map(|_| self.b.block()).collect();
        let edge = |w: &mut Self| match w.dice.percent(40) {
            true => Edge::new(join, &[w.constant(passed)]),
            false => Edge::new(w.dice.pick(&arms), &[]),
        };
        let case = |&case| (self.function().signed(case).expect("a case is a constant"), edge(self));
        let (cases, default): (Vec<_>, _) = (cases.iter().map(case).collect(), edge(self));
        self.b.switch(value, cases, default);
        for (index, &arm) in arms.iter().enumerate() {
            self.b.switch_to(arm);
            self.statements(size / arms.len() as u32);
            let value = self.expression(passed, 1);
            match arms.get(index + 1).filter(|_| self.dice.percent(25)) {
                Some(&next) => self.b.jump(next, &[]),
                None => self.b.jump(join, &[value]),
            }
        }
        self.b.switch_to(join);
        self.keep(chosen);
    }

    /// Blocks that lead to each other at random, with several ways in, until a count runs out.
    pub(super) fn tangle(&mut self, size: u32) {
        let blocks: Vec<Block> = (0..self.dice.between(2, 5)).map(|_| self.b.block()).collect();
        let (exit, steps) = (self.b.block(), self.dice.between(2, 8));
        let fuel = self.int(Type::I8, steps);
        let (fuel, condition) = (self.variable_from(fuel), self.condition());
        self.b.branch(condition, blocks[0], blocks[1]);
        self.repeats *= steps;
        self.escapes.push(exit);
        for &block in &blocks {
            self.b.switch_to(block);
            self.statements(size.div_ceil(blocks.len() as u32));
            let (before, onward) = (self.b.get(fuel), self.b.block());
            let after = self.step(before, -1);
            self.b.set(fuel, after);
            let is_spent = self.icmp_imm(IntCond::Eq, after, 0);
            self.b.branch(is_spent, exit, onward);
            self.b.switch_to(onward);
            let [first, second, third] = [(); 3].map(|()| Edge::new(self.dice.pick(&blocks), &[]));
            if self.config.switches && self.dice.percent(25) {
                let value = self.masked(Type::I8, 3);
                self.b.switch(value, [(0, first), (1, second)], third);
            } else {
                let condition = self.condition();
                self.b.branch_with(condition, first, second);
            }
        }
        self.escapes.pop();
        self.repeats /= steps;
        self.b.switch_to(exit);
    }

    /// A number of rounds up to `most`, which is one less than a power of two.
    pub(super) fn trips(&mut self, most: u32) -> Trips {
        let shape = self.dice.pick(&[Shape::Top, Shape::Guarded, Shape::Guarded, Shape::Bottom]);
        let (ty, least) = (self.offset_type(), u32::from(shape == Shape::Bottom));
        let count = if self.dice.percent(20) {
            let count = self.dice.between(least, most);
            self.int(ty, count)
        } else {
            let count = self.masked(ty, most);
            let count = if self.dice.percent(50) { self.opaque(count) } else { count };
            if shape == Shape::Bottom {
                let (is_zero, one) = (self.icmp_imm(IntCond::Eq, count, 0), self.int(ty, 1));
                self.select(is_zero, one, count)
            } else {
                count
            }
        };
        Trips { count, most, shape }
    }

    /// Where something that starts at `start` stands after all the rounds.
    pub(super) fn advanced(&mut self, start: Value, trips: Trips, step: i128) -> Value {
        let ty = self.ty(start);
        let count = if ty == Type::Ptr { trips.count } else { self.resize(trips.count, ty, false) };
        let distance = self.scaled(count, step);
        match ty {
            Type::Ptr => self.ptradd(start, distance),
            _ if self.function().is_zero(start) => distance,
            _ => self.add(start, distance),
        }
    }

    /// A counter of any type, start and step that makes just these rounds, or fewer if it wraps onto its end.
    pub(super) fn counter(&mut self, trips: Trips) -> Counter {
        use IntCond::*;
        let ty = Some(self.int_type()).filter(|&ty| self.bits(ty) >= 8).unwrap_or(self.offset_type());
        // The whole distance stays below 128.
        let stride = i128::from(self.dice.pick(&[1, 1, 1, 1, 2, 3, 4, 8]).min(112 / trips.most).max(1));
        let top = i128::MAX >> (128 - self.bits(ty).min(128));
        let (from, to, step, tests): (Option<Value>, Option<i128>, i128, &[IntCond]) = match self.dice.below(12) {
            0..=2 => (Some(self.int(ty, 0)), None, stride, &[Ne, Ult, Slt, Sle]),
            3..=5 => (None, Some(0), -stride, &[Ne, Ne, Ugt, Sgt, Uge, Sge]),
            6 => (None, Some(0), stride, &[Ne, Slt, Sle]),
            7 => (None, Some(-1), stride, &[Ne, Ult, Ule]),
            8 => (None, Some(top), stride, &[Ne, Slt, Sle, Ult]),
            9 => (Some(self.masked(ty, 15)), None, self.dice.pick(&[stride, -stride]), &[Slt]),
            _ => (Some(self.expression(ty, 1)), None, self.dice.integer(16) | 1, &[Ne]),
        };
        let tests = if tests == [Slt] && step < 0 { &[Sgt, Sge] } else { tests };
        let known = from.unwrap_or_else(|| self.int(ty, to.unwrap_or(0)));
        let other = self.advanced(known, trips, if from.is_some() { step } else { -step });
        let (start, end) = if from.is_some() { (known, other) } else { (other, known) };
        Counter { induction: Induction { variable: self.variable_from(start), step }, end, tests }
    }

    pub(super) fn counted_loop(&mut self, size: u32) {
        let (trips, counter) = if self.this.is_entry() && self.repeats == 1 && size <= 2 && self.dice.percent(15) {
            // A byte that runs until it meets its end: 256 rounds if it starts there.
            let (start, end) = (self.expression(Type::I8, 0), self.dice.pick(&[0, 0, 1, -1]));
            let induction = Induction { variable: self.variable_from(start), step: self.dice.pick(&[-1, -1, 1, 3]) };
            let counter = Counter { induction, end: self.int(Type::I8, end), tests: &[IntCond::Ne] };
            (Trips { count: start, most: 256, shape: Shape::Bottom }, counter)
        } else {
            let most = if self.repeats == 1 { self.dice.pick(&[3, 7, 15]) } else { 3 };
            let trips = self.trips(most);
            (trips, self.counter(trips))
        };
        self.repeat(trips, counter, &[], |w| w.statements(size));
    }

    /// Writes a loop; `others` move along with the counter.
    pub(super) fn repeat(
        &mut self,
        trips: Trips,
        counter: Counter,
        others: &[Induction],
        body: impl FnOnce(&mut Self),
    ) {
        let Counter { induction, mut end, tests } = counter;
        let [head, start, latch, exit] = [(); 4].map(|()| self.b.block());
        let (test, ty) = (self.dice.pick(tests), self.ty(end));
        if test != IntCond::Ne {
            // Any bound between the last value and the end will do.
            let slack = i128::from(self.dice.below(induction.step.unsigned_abs() as u32) * self.dice.below(2));
            let inclusive = i128::from(test.holds(std::cmp::Ordering::Equal));
            let is_safe = ty != Type::Ptr && test.is_signed();
            end = self.step(end, -induction.step.signum() * (inclusive + if is_safe { slack } else { 0 }));
        }
        let go_on = |w: &mut Self, value: Value, end: Value, to: Block| {
            let (test, [a, b]) = if w.dice.percent(25) { (test.swapped(), [end, value]) } else { (test, [value, end]) };
            let (test, [yes, no]) = if w.dice.percent(35) { (test.inverse(), [exit, to]) } else { (test, [to, exit]) };
            let condition = w.icmp(test, a, b);
            w.b.branch(condition, yes, no);
        };
        let last = (test == IntCond::Ne && self.dice.percent(15)).then(|| self.step(end, -induction.step));
        if trips.shape == Shape::Top {
            self.go_to(head);
        }
        let first = self.b.get(induction.variable);
        if trips.shape == Shape::Bottom {
            self.b.jump(start, &[])
        } else {
            go_on(self, first, end, start)
        }
        self.b.switch_to(start);

        self.repeats *= trips.most;
        self.escapes.extend([latch, exit]);
        self.counters.push(Local { ty, home: Home::Register(induction.variable) });
        body(self);
        self.counters.pop();
        self.escapes.truncate(self.escapes.len() - 2);
        self.repeats /= trips.most;

        self.go_to(latch);
        let before = self.b.get(induction.variable);
        for moved in others.iter().chain([&induction]) {
            let value = self.b.get(moved.variable);
            let value = self.step(value, moved.step);
            self.b.set(moved.variable, value);
        }
        let after = self.b.get(induction.variable);
        match last {
            _ if trips.shape == Shape::Top => self.b.jump(head, &[]),
            Some(last) => go_on(self, before, last, start),
            None => go_on(self, after, end, start),
        }
        self.b.switch_to(exit);
        if self.dice.percent(30) {
            let mut value = self.b.get(induction.variable);
            if ty == Type::Ptr {
                let addresses =
                    [value, self.buffer].map(|pointer| self.op(Op::PtrToInt, &[pointer], self.offset_type()));
                value = self.sub(addresses[0], addresses[1]);
            }
            self.keep(value);
        }
    }
}
