//! Writes the control flow of a nest's vector version.

use flagmir_mir::analysis::Entry;
use flagmir_mir::{Block, Edge, Emit, IntCond, Op, Type, Value};
use rustc_hash::FxHashMap;

use super::linear::Level;
use super::nest::{BY_LANE, BY_ROW};
use super::plan::{Mode, has};
use super::reduction::Reduction;
use super::writer::{Fixed, Part, Writer};

/// One of the loops among which the rounds of the lanes' loop are shared out.
#[derive(Clone, Copy)]
struct Stage {
    lanes: usize,
    vectors: usize,
    is_masked: bool,
}

/// How far a loop has got.
pub(super) struct Progress {
    /// How many rounds remain, or less than none.
    pub left: Value,
    /// For each reduction.
    pub totals: Vec<Value>,
}

impl Writer<'_> {
    /// An edge to a block, whose parameters come from the first edge that is made to it.
    pub(super) fn edge(&mut self, to: Block, args: &[Value]) -> Edge {
        for &arg in &args[self.f[to].params.len()..] {
            self.f.add_param(to, self.f.ty(arg));
        }
        Edge::new(to, args)
    }

    fn end(&mut self, op: Op, args: &[Value], edges: impl IntoIterator<Item = Edge>) {
        self.f.terminate(self.block, op, args, edges);
        let terminator = self.f.terminator(self.block);
        self.f[terminator].place = self.place;
    }

    pub(super) fn branch(&mut self, condition: Value, edges: [Edge; 2]) {
        self.end(Op::Branch, &[condition], edges);
    }

    /// Goes on in a new block if the condition holds.
    pub(super) fn only_if(&mut self, condition: Value, otherwise: Edge) {
        let next = self.f.add_block();
        self.branch(condition, [Edge::new(next, &[]), otherwise]);
        self.switch_to(next);
    }

    pub(super) fn jump(&mut self, to: Block, args: &[Value]) {
        let edge = self.edge(to, args);
        self.end(Op::Jump, &[], [edge]);
    }

    /// Jumps to a block and goes on there, with its parameters.
    pub(super) fn continue_at(&mut self, to: Block, args: &[Value]) -> Vec<Value> {
        self.jump(to, args);
        self.switch_to(to);
        self.f[to].params.to_vec()
    }

    /// The copies that are passed for each pair's first value, from its second.
    fn copies(&mut self, pairs: &[(Value, Value)]) -> Vec<Value> {
        let mut copies = Vec::new();
        for &(param, arg) in pairs {
            let variation = self.nest.variation(param);
            for part in self.parts(variation) {
                copies.push(if variation & BY_LANE == 0 { self.get(arg, part) } else { self.get_vector(arg, part) });
            }
        }
        copies
    }

    /// The inverse of [`Writer::copies`]. It gives back what is left over.
    fn bind<'v>(&mut self, pairs: &[(Value, Value)], mut copies: &'v [Value]) -> &'v [Value] {
        for &(param, _) in pairs {
            for part in self.parts(self.nest.variation(param)) {
                self.set(param, part, *copies.split_off_first().expect("each has a copy"));
            }
        }
        copies
    }

    /// The parameters that an edge of the original gives values that are needed, with those.
    fn passed(&self, edge: Entry) -> Vec<(Value, Value)> {
        let edge = &self.f[edge.block].edges[edge.edge as usize];
        let pairs = self.f[edge.to].params.iter().copied().zip(edge.args.iter().copied());
        pairs.filter(|&(param, _)| self.nest.is_needed(param)).collect()
    }

    /// The streams that move in a loop.
    fn moving(&self, level: Level) -> Vec<usize> {
        (0..self.pointers.len()).filter(|&stream| self.nest.streams.all[stream].address.moves_with(level)).collect()
    }

    fn pointers_after(&mut self, level: Level, rounds: usize) -> Vec<Value> {
        self.moving(level)
            .into_iter()
            .map(|stream| self.advance(self.pointers[stream], stream, level, rounds))
            .collect()
    }

    fn set_pointers<'v>(&mut self, level: Level, mut values: &'v [Value]) -> &'v [Value] {
        for stream in self.moving(level) {
            self.pointers[stream] = *values.split_off_first().expect("each has a value");
        }
        values
    }

    /// Does `rounds` rounds of a loop at a time, while at least `least` are left, which they are at first. `body` takes
    /// the number left and its own state, and gives its next state. Afterwards the streams have moved on.
    fn repeat(
        &mut self,
        level: Level,
        [rounds, least]: [usize; 2],
        (left, state): (Value, Vec<Value>),
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> (Value, Vec<Value>) {
        let (header, first) = (self.f.add_block(), [vec![left], self.pointers_after(level, 0), state].concat());
        let params = self.continue_at(header, &first);
        let state = self.set_pointers(level, &params[1..]);
        let state = body(self, params[0], state);
        self.place = self.f[self.f.terminator(self.nest.members[level].exit.block)].place;
        // Hiding the count keeps the loop from being unrolled again.
        let left = self.op_imm(Op::Add, params[0], -(rounds as i64));
        let (left, pointers) = (self.opaque(left), self.pointers_after(level, rounds));
        self.set_pointers(level, &pointers);
        let is_done = self.icmp_imm(IntCond::Slt, left, least as i64);
        self.only_if(is_done, Edge::new(header, &[&[left], &pointers[..], &state].concat()));
        (left, state)
    }

    /// What a parameter of a loop is after this many rounds.
    pub(super) fn stepped(&mut self, level: Level, index: usize, done: Value) -> Value {
        let member = &self.nest.members[level];
        let (start, step) =
            (member.induction.entry.arg(self.f, index), member.steps[index].expect("it is no reduction"));
        let ty = self.f.ty(start);
        let moved = step.times(self, done, if ty == Type::Ptr { self.offset_type } else { ty });
        self.op(if ty == Type::Ptr { Op::PtrAdd } else { Op::Add }, &[start, moved], ty)
    }

    /// Gives each part its value of the counters of the rows' or the lanes' loop.
    fn set_counters(&mut self, level: Level, left: Value) {
        let (nest, rounds) = (self.nest, self.rounds(level));
        let (member, done) = (&nest.members[level], self.sub(rounds, left));
        for (index, param) in self.f[member.header].params.clone().into_iter().enumerate() {
            let (Some(step), ty) = (member.steps[index].filter(|_| nest.is_needed(param)), self.f.ty(param)) else {
                continue;
            };
            for part in self.parts(nest.variation(param)) {
                let done = self.op_imm(
                    Op::Add,
                    done,
                    if level == nest.lane { part.vector * self.lanes } else { part.row } as i64,
                );
                let mut value = self.stepped(level, index, done);
                if level == nest.lane && self.lanes > 1 {
                    let ramp = self.once(Fixed::Ramp(param), |this| {
                        this.gather(ty, |this, lane| {
                            let lane = this.int(Type::I64, this.round_in(lane) as i64);
                            step.times(this, lane, ty)
                        })
                    });
                    value = self.splat(value, self.wide(ty));
                    value = self.add(value, ramp);
                }
                self.set(param, part, value);
            }
        }
    }

    /// Writes one round of a loop, up to its latch's branch.
    fn body(&mut self, level: Level) {
        let (nest, mut blocks) = (self.nest, FxHashMap::<Block, Block>::default());
        for (first, unit) in nest.units.iter().filter(|(first, _)| nest.contains(level, *first)) {
            // Only blocks of this loop, and the headers of those directly in it, get an edge.
            if let Some(&block) = blocks.get(first) {
                self.switch_to(block);
                let (passed, params) = (self.passed(nest.flow.predecessors(*first)[0]), self.f[block].params.clone());
                self.bind(&passed, &params);
            } else if *first != nest.members[level].header {
                continue;
            }
            let (inner, mut edges) = (nest.level_of(*first), Vec::new());
            let taken: Vec<Entry> = if inner != level {
                if inner == nest.lane {
                    drop(self.lanes_loop())
                } else {
                    self.inner_loop(inner)
                }
                vec![nest.members[inner].exit]
            } else {
                self.unit(unit);
                if unit.last == nest.members[level].exit.block {
                    return;
                }
                (0..self.f[unit.last].edges.len() as u32).map(|edge| Entry { block: unit.last, edge }).collect()
            };
            for edge in taken {
                let (to, args) = (self.f[edge.block].edges[edge.edge as usize].to, self.copies(&self.passed(edge)));
                let to = *blocks.entry(to).or_insert_with(|| self.f.add_block());
                edges.push(self.edge(to, &args));
            }
            let condition = (edges.len() == 2).then(|| self.condition(unit.last));
            self.end(if condition.is_some() { Op::Branch } else { Op::Jump }, condition.as_slice(), edges);
        }
    }

    /// The condition of a branch that does not vary.
    fn condition(&self, block: Block) -> Value {
        self.get(self.f.arg(self.f.terminator(block), 0), Part { row: 0, vector: 0 })
    }

    /// A loop that all lanes go round together. Its parameters have their first values.
    fn inner_loop(&mut self, level: Level) {
        let (nest, plan, outer) = (self.nest, self.plan, (self.pointers.clone(), self.inner));
        let member = &nest.members[level];
        let held: Vec<_> = (0..plan.held.len())
            .filter(|&stream| plan.held[stream] == Some(level))
            .map(|stream| &nest.streams.all[stream].accesses[0])
            .collect();
        for (access, part) in held
            .iter()
            .flat_map(|&access| self.parts(BY_LANE | BY_ROW).map(move |part| (access, part)))
            .collect::<Vec<_>>()
        {
            let value = self.read(access.inst, None, part);
            self.set(access.pointer, part, value);
        }
        let with_held = |pairs: Vec<(Value, Value)>| {
            [pairs, held.iter().map(|access| (access.pointer, access.pointer)).collect()].concat()
        };
        let itself = |value| (value, value);
        let (carried, leaving) = (
            with_held(self.passed(member.induction.latch)),
            with_held(nest.leaving(self.f, level).into_iter().map(itself).collect()),
        );
        let mut state = self.copies(&carried.iter().map(|&(param, _)| itself(param)).collect::<Vec<_>>());
        let (header, done) = (self.f.add_block(), self.f.add_block());

        if self.lanes > 1 && plan.modes.contains(&Mode::Transposed(level)) {
            let (singly, rounds, side) = (self.f.add_block(), self.rounds(level), self.lanes);
            let (is_long, args) = (
                self.icmp_imm(IntCond::Sge, rounds, side as i64),
                [self.pointers_after(level, 0), state.clone()].concat(),
            );
            let short = self.edge(singly, &args);
            self.only_if(is_long, short);
            let (left, next) =
                self.repeat(level, [side; 2], (rounds, state), |this, _, state| this.square(level, &carried, state));
            let (has_more, results) = (self.icmp_imm(IntCond::Ne, left, 0), self.copies(&leaving));
            let finished = self.edge(done, &results);
            self.only_if(has_more, finished);
            let args = [self.pointers_after(level, 0), next].concat();
            let params = self.continue_at(singly, &args);
            state = self.set_pointers(level, &params).to_vec();
        }
        let first = [self.pointers_after(level, 0), state].concat();
        let params = self.continue_at(header, &first);
        let state = self.set_pointers(level, &params);
        self.bind(&carried, state);
        self.inner = Some((level, None));
        self.body(level);
        let (next, results) = ([self.pointers_after(level, 1), self.copies(&carried)].concat(), self.copies(&leaving));
        let mut edges = [self.edge(done, &results), Edge::new(header, &next)];
        edges.swap(0, member.exit.edge as usize);
        self.branch(self.condition(member.exit.block), edges);
        self.switch_to(done);
        self.bind(&leaving, &self.f[done].params.clone());
        (self.pointers, self.inner) = outer;
        for access in held {
            self.parts(BY_LANE | BY_ROW)
                .for_each(|part| self.write_value(access.inst, self.get(access.pointer, part), None, part));
        }
    }

    /// As many rounds of an inner loop as there are lanes, one vector of the tile at a time.
    fn square(&mut self, level: Level, carried: &[(Value, Value)], state: &[Value]) -> Vec<Value> {
        let (unit, pointers, vectors) =
            (self.nest.only_unit(level).expect("the plan checked"), self.pointers.clone(), self.vectors.clone());
        let itself: Vec<_> = carried.iter().map(|&(param, _)| (param, param)).collect();
        self.bind(carried, state);
        let firsts: Vec<Vec<Value>> = vectors
            .clone()
            .map(|vector| {
                self.vectors = vector..vector + 1;
                self.copies(&itself)
            })
            .collect();
        for (vector, mut state) in vectors.clone().zip(firsts) {
            self.vectors = vector..vector + 1;
            for round in 0..self.lanes {
                self.bind(carried, &state);
                self.inner = Some((level, Some(round)));
                self.unit(unit);
                state = self.copies(carried);
                for stream in
                    self.moving(level).into_iter().filter(|&stream| self.plan.modes[stream] != Mode::Transposed(level))
                {
                    self.pointers[stream] = self.advance(self.pointers[stream], stream, level, 1);
                }
            }
            self.pointers.clone_from(&pointers);
        }
        self.vectors = vectors;
        self.copies(carried)
    }

    /// Does as many rounds of the outermost loop as the plan can.
    pub(super) fn outermost_loop(&mut self) -> Progress {
        self.start_streams();
        if self.nest.lane == 0 {
            return self.lanes_loop();
        }
        let rounds = self.rounds(0);
        let (left, totals) = self.repeat(0, [self.plan.rows; 2], (rounds, Vec::new()), |this, left, _| {
            this.set_counters(0, left);
            this.body(0);
            Vec::new()
        });
        Progress { left, totals }
    }

    fn lanes_loop(&mut self) -> Progress {
        let (nest, plan, level, outer) = (self.nest, self.plan, self.nest.lane, self.pointers.clone());
        let whole = Stage { lanes: plan.lanes, vectors: plan.vectors, is_masked: false };
        let stages = [
            Some(whole),
            (level > 0 && plan.vectors > 2).then_some(Stage { vectors: 2, ..whole }),
            (plan.vectors > 1 || plan.masks_tail).then_some(Stage { vectors: 1, is_masked: plan.masks_tail, ..whole }),
            // The rows of a tile cannot leave their last rounds to the original loop.
            (level > 0 && !plan.masks_tail).then_some(Stage { lanes: 1, vectors: 1, is_masked: false }),
        ];
        let empty_share = |reduction: &Reduction| {
            let share = reduction.empty_share(self);
            self.splat(share, self.wide(self.f.ty(share)))
        };
        let empty: Vec<Value> = nest.reductions.iter().map(empty_share).collect();
        let (mut left, mut shares) = (self.rounds(level), empty.clone());
        for stage in stages.into_iter().flatten() {
            (self.lanes, self.vectors) = (stage.lanes, 0..stage.vectors);
            let (rounds, after) = (stage.lanes * stage.vectors, self.f.add_block());
            let least = if stage.is_masked { 1 } else { rounds };
            let (has_enough, args) = (
                self.icmp_imm(IntCond::Sge, left, least as i64),
                [vec![left], self.pointers_after(level, 0), shares.clone()].concat(),
            );
            let skip = self.edge(after, &args);
            self.only_if(has_enough, skip);
            let each = |at: usize| {
                let others = if nest.reductions[at].waits() { shares[at] } else { empty[at] };
                std::iter::once(shares[at]).chain(std::iter::repeat(others)).take(stage.vectors)
            };
            let state = (0..shares.len()).flat_map(each).collect();
            let (rest, state) =
                self.repeat(level, [rounds, least], (left, state), |this, left, state| this.stage(stage, left, state));
            let join = |(reduction, all): (&Reduction, &[Value])| {
                all.iter().copied().reduce(|a, b| reduction.join(self, a, b))
            };
            let joined: Vec<Value> = nest.reductions.iter().zip(state.chunks(stage.vectors)).filter_map(join).collect();
            let args = [vec![rest], self.pointers_after(level, 0), joined].concat();
            let params = self.continue_at(after, &args);
            (left, shares) = (params[0], self.set_pointers(level, &params[1..]).to_vec());
        }
        (self.pointers, self.lanes, self.vectors) = (outer, plan.lanes, 0..1);
        Progress {
            left,
            totals: nest.reductions.iter().zip(shares).map(|(reduction, share)| self.total(reduction, share)).collect(),
        }
    }

    fn stage(&mut self, stage: Stage, left: Value, shares: &[Value]) -> Vec<Value> {
        self.tail = stage.is_masked.then(|| {
            let [lanes, word, ones] = [self.lanes as i64, 64, -1].map(|number| self.int(Type::I64, number));
            let is_short = self.icmp(IntCond::Slt, left, lanes);
            let busy = self.select(is_short, left, lanes);
            let idle = self.sub(word, busy);
            let bits = if self.plan.is_reversed {
                let below = self.sub(lanes, busy);
                self.shl(ones, below)
            } else {
                self.lshr(ones, idle)
            };
            let bits = self.resize(bits, Type::Int(self.lanes as u16), false);
            self.op(Op::Bitcast, &[bits], self.wide(Type::I1))
        });
        let carried: Vec<_> = self.nest.reductions.iter().map(|reduction| (reduction.param, reduction.next)).collect();
        self.bind(&carried, shares);
        self.set_counters(self.nest.lane, left);
        self.body(self.nest.lane);
        let (next, tail) = (self.copies(&carried), self.tail.take());
        next.into_iter()
            .zip(shares)
            .map(|(next, &old)| tail.map_or(next, |tail| self.select(tail, next, old)))
            .collect()
    }

    /// Joins the lanes' shares, and what the reduction started with.
    fn total(&mut self, reduction: &Reduction, mut shares: Value) -> Value {
        let mut count = self.lanes;
        if reduction.waits() {
            return self.extract(shares, self.round_in(count - 1));
        }
        while count > 1 && has(self.target, Op::Shuffle, self.f.ty(shares)) {
            count /= 2;
            let others = self.shuffle(shares, shares, |lane| lane ^ count);
            shares = reduction.join(self, shares, others);
        }
        (0..count).fold(reduction.start, |total, lane| {
            let share = self.extract(shares, lane);
            reduction.join(self, total, share)
        })
    }
}
