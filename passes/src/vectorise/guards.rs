//! The tests that choose a plan at run time: that strides are what it assumes, and that the rounds which it runs side
//! by side cannot see each other's writes.

use std::ops::RangeInclusive;

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::{Emit, Function, IntCond, Op, Type, Value};
use smallvec::SmallVec;

use super::Refusal;
use super::linear::Level;
use super::nest::{Item, Nest};
use super::plan::{Mode, Plan};
use super::streams::{Access, Stream};
use super::writer::Writer;

/// Lengths and strides below this cannot make the size of a stream's range overflow.
const LIMIT: i64 = 1 << 31;

fn levels(nest: &Nest, stream: &Stream) -> SmallVec<[Level; 4]> {
    (0..nest.members.len()).filter(|&level| stream.address.moves_with(level)).collect()
}

/// Whether running the stream's accesses one after another, each for all lanes, keeps what the rounds see of each other.
fn keeps_order(nest: &Nest, stream: &Stream, stride: i64, rounds: i64) -> bool {
    let accesses = || stream.accesses.iter().enumerate();
    let is_safe = |(early_at, early): (usize, &Access), (late_at, late): (usize, &Access)| {
        let meets =
            |ahead: i64| (1 - late.size()..early.size()).contains(&(late.offset + ahead * stride - early.offset));
        let stays_first = early_at < late_at && early.level == nest.lane && late.level == nest.lane;
        !(early.is_store || late.is_store) || stays_first || !(1..rounds).any(meets)
    };
    accesses().all(|early| accesses().all(|late| is_safe(early, late)))
}

/// What must be tested about overlap.
#[derive(Default)]
pub(super) struct Hazards {
    /// Streams whose rounds might meet each other.
    alone: Vec<usize>,
    pairs: Vec<[usize; 2]>,
    /// Streams that move in step, which are safe unless the distance from the first to the second is in the window.
    in_step: Vec<([usize; 2], RangeInclusive<i64>)>,
}

/// The distances from the first stream to the second at which a round would see what a later one of the same trip does.
/// None unless they move in step, in a loop of straight code.
fn harmful_distances(nest: &Nest, plan: &Plan, pair: [usize; 2]) -> Option<RangeInclusive<i64>> {
    let (streams, unit) = (pair.map(|stream| &nest.streams.all[stream]), nest.only_unit(0)?);
    let stride = streams[0].stride(0).as_number().filter(|&stride| streams[1].stride(0).as_number() == Some(stride))?;
    (nest.members.len() == 1 && pair.iter().all(|&stream| plan.modes[stream] == Mode::Adjacent)).then_some(())?;
    let position =
        |access: &Access| unit.items.iter().position(|&item| matches!(item, Item::Run(inst, _) if inst == access.inst));
    let reach = stride * (plan.lanes * plan.vectors - 1) as i64;
    let meetings = streams[0].accesses.iter().flat_map(|x| streams[1].accesses.iter().map(move |y| (x, y)));
    let ends = meetings.filter(|(x, y)| x.is_store || y.is_store).flat_map(|(x, y)| {
        // The access that comes first in the body is the one whose later rounds move ahead of the other.
        let sign = if position(x) < position(y) { 1 } else { -1 };
        [stride, reach]
            .map(|ahead| x.offset - y.offset + sign * ahead)
            .into_iter()
            .flat_map(|at| [at + 1 - y.size(), at + x.size() - 1])
    });
    Some(ends.clone().min()?..=ends.max()?)
}

impl Hazards {
    pub fn find(f: &Function, nest: &Nest, plan: &Plan, aliases: &Aliases) -> Result<Self, Refusal> {
        let (streams, mut hazards) = (&nest.streams.all, Self::default());
        let object = |stream: &Stream| aliases.object(f, stream.accesses[0].pointer);
        for (number, stream) in streams.iter().enumerate() {
            let meets = |&other: &usize| {
                (stream.writes() || streams[other].writes())
                    && aliases.may_overlap(object(stream), object(&streams[other]))
            };
            for pair in (0..number).filter(meets).map(|other| [other, number]) {
                match harmful_distances(nest, plan, pair) {
                    Some(window) => hazards.in_step.push((pair, window)),
                    None => hazards.pairs.push(pair),
                }
            }
            match (levels(nest, stream).len(), plan.known_stride(nest, number, nest.lane)) {
                _ if !stream.writes() => {}
                (1, Some(stride)) if keeps_order(nest, stream, stride, (plan.lanes * plan.vectors) as i64) => {}
                (1, Some(_)) => return Err("a round uses memory that a nearby round writes"),
                (3.., _) if nest.lane > 0 => return Err("its rows may write the same places"),
                _ => hazards.alone.push(number),
            }
        }
        let mut tested =
            hazards.alone.iter().chain(hazards.pairs.as_flattened()).flat_map(|&stream| levels(nest, &streams[stream]));
        match tested.all(|level| nest.members[level].count.is_some()) {
            true => Ok(hazards),
            false => Err("how far an inner loop reaches is not known before it"),
        }
    }
}

/// Some bytes. Their addresses may wrap.
#[derive(Clone, Copy)]
struct Range {
    start: Value,
    length: Value,
}

impl Writer<'_> {
    fn all_of(&mut self, conditions: impl IntoIterator<Item = Value>) -> Value {
        let always = self.bool(true);
        conditions.into_iter().fold(always, |all, condition| self.and(all, condition))
    }

    /// Whether the loops are long enough, and the strides are those of the plan.
    pub(super) fn suits_plan(&mut self) -> Value {
        let (nest, plan) = (self.nest, self.plan);
        let least = if plan.masks_tail { (plan.lanes / 2).min(8) } else { plan.lanes };
        let mut conditions = Vec::new();
        for level in 0..=nest.lane {
            let rounds = self.rounds(level);
            conditions.push(self.icmp_imm(
                IntCond::Sge,
                rounds,
                if level == nest.lane { least } else { plan.rows } as i64,
            ));
        }
        for (number, stream) in nest.streams.all.iter().enumerate() {
            let level = match plan.modes[number] {
                Mode::Adjacent | Mode::AdjacentOrShared if !plan.is_reversed => nest.lane,
                Mode::Transposed(level) => level,
                _ => continue,
            };
            let (mut stride, size) = (stream.stride(level).emit(self, self.offset_type), stream.accesses[0].size());
            if plan.modes[number] == Mode::AdjacentOrShared {
                // The size is a power of two.
                stride = self.op_imm(Op::Or, stride, size);
            }
            conditions.push(self.icmp_imm(IntCond::Eq, stride, size));
        }
        self.all_of(conditions)
    }

    fn wide_stride(&mut self, stream: usize, level: Level) -> Value {
        let stride = self.stride(stream, level, 1);
        self.resize(stride, Type::I64, true)
    }

    /// Whether a stride is negative, and its size.
    fn direction(&mut self, stream: usize, level: Level) -> (Value, Value) {
        let stride = self.wide_stride(stream, level);
        if self.plan.modes[stream] == Mode::AdjacentOrShared {
            return (self.bool(false), stride);
        }
        let (falls, negated) = (self.icmp_imm(IntCond::Slt, stride, 0), self.neg(stride));
        (falls, self.select(falls, negated, stride))
    }

    /// What a stream touches in all rounds of these loops, and the first round of the others.
    fn range(&mut self, stream: usize, levels: impl IntoIterator<Item = Level>) -> Range {
        let (low, length) = self.nest.streams.all[stream].span();
        let first = self.first_address(stream);
        let first = self.op(Op::PtrToInt, &[first], self.offset_type);
        let first = self.resize(first, Type::I64, false);
        let mut range = Range { start: self.op_imm(Op::Add, first, low), length: self.int(Type::I64, length) };
        for level in levels {
            let ((falls, size), rounds) = (self.direction(stream, level), self.rounds(level));
            let last = self.op_imm(Op::Add, rounds, -1);
            let (reach, zero) = (self.mul(last, size), self.int(Type::I64, 0));
            let below = self.select(falls, reach, zero);
            range = Range { start: self.sub(range.start, below), length: self.add(range.length, reach) };
        }
        range
    }

    /// What a stream touches in one round of a loop, and whether the next round's range lies clear of that.
    fn steps_over(&mut self, stream: usize, level: Level, within: &[Level]) -> (Range, Value) {
        let range = self.range(stream, within.iter().copied().filter(|&other| other != level));
        let (_, size) = self.direction(stream, level);
        (range, self.icmp(IntCond::Uge, size, range.length))
    }

    fn keeps_rounds_apart(&mut self, stream: usize) -> Value {
        let (lane, levels) = (self.nest.lane, levels(self.nest, &self.nest.streams.all[stream]));
        // One loop steps over elements, and the other over all that the first covers.
        let mut nested = |inner: Level, outer: Level| {
            let apart = [self.steps_over(stream, inner, &[]).1, self.steps_over(stream, outer, &[inner]).1];
            self.all_of(apart)
        };
        match *levels {
            [first, second] => {
                let either = [nested(first, second), nested(second, first)];
                self.or(either[0], either[1])
            }
            _ => self.steps_over(stream, lane, &levels).1,
        }
    }

    fn keeps_streams_apart(&mut self, pair: [usize; 2]) -> Value {
        let (nest, plan) = (self.nest, self.plan);
        let levels = |stream: usize| levels(nest, &nest.streams.all[stream]);
        let [a, b] = pair.map(|stream| self.range(stream, levels(stream)));
        let ends_first = [(a, b), (b, a)].map(|(first, second)| {
            let distance = self.sub(second.start, first.start);
            let distance = self.resize(distance, self.offset_type, false);
            let distance = self.resize(distance, Type::I64, false);
            self.icmp(IntCond::Uge, distance, first.length)
        });
        let are_disjoint = self.all_of(ends_first);
        let keeps_lane_order = |&stream: &usize| {
            plan.held[stream].is_none() && !matches!(plan.modes[stream], Mode::Transposed(_) | Mode::Shared)
        };
        if nest.lane > 0 || !pair.iter().all(keeps_lane_order) {
            return are_disjoint;
        }
        // In place, each lane has memory of its own.
        let [(a, a_fits), (b, b_fits)] = pair.map(|stream| self.steps_over(stream, nest.lane, &levels(stream)));
        let strides = pair.map(|stream| self.wide_stride(stream, nest.lane));
        let are_alike =
            [self.icmp(IntCond::Eq, a.start, b.start), self.icmp(IntCond::Eq, strides[0], strides[1]), a_fits, b_fits];
        let is_in_place = self.all_of(are_alike);
        self.or(are_disjoint, is_in_place)
    }

    /// Whether no hazard is real. The strides must suit the plan.
    pub(super) fn avoids(&mut self, hazards: &Hazards) -> Value {
        let (nest, plan) = (self.nest, self.plan);
        let mut conditions: Vec<Value> = hazards.alone.iter().map(|&stream| self.keeps_rounds_apart(stream)).collect();
        conditions.extend(hazards.pairs.iter().map(|&pair| self.keeps_streams_apart(pair)).collect::<Vec<_>>());
        for (pair, window) in &hazards.in_step {
            let [first, second] = pair.map(|stream| {
                let pointer = self.first_address(stream);
                self.op(Op::PtrToInt, &[pointer], self.offset_type)
            });
            let distance = self.sub(second, first);
            let into_window = self.op_imm(Op::Add, distance, -window.start());
            conditions.push(self.icmp_imm(IntCond::Ugt, into_window, window.end() - window.start()));
        }
        let (mut sizes, mut counted) = (self.int(Type::I64, 0), Vec::new());
        for (number, stream) in nest.streams.all.iter().enumerate() {
            let is_tested = hazards.alone.contains(&number) || hazards.pairs.as_flattened().contains(&number);
            counted.extend(if let Mode::Transposed(level) = plan.modes[number] { Some(level) } else { None });
            for level in levels(nest, stream).into_iter().filter(|_| is_tested) {
                counted.push(level);
                if plan.known_stride(nest, number, level).is_none() && plan.modes[number] != Mode::AdjacentOrShared {
                    let (_, size) = self.direction(number, level);
                    sizes = self.or(sizes, size);
                }
            }
        }
        for level in (0..nest.members.len()).filter(|level| counted.contains(level)) {
            let rounds = self.rounds(level);
            let last = self.op_imm(Op::Add, rounds, -1);
            sizes = self.or(sizes, last);
        }
        conditions.push(self.icmp_imm(IntCond::Ult, sizes, LIMIT));
        self.all_of(conditions)
    }
}
