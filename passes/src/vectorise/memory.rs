//! Writes the loads and stores of a nest's vector version.

use flagmir_mir::{Block, Edge, Emit, Inst, IntCond, Op, Value};

use super::linear::Level;
use super::plan::{Mode, has};
use super::streams::Access;
use super::writer::{Fixed, Part, Writer};

impl Writer<'_> {
    pub(super) fn first_address(&mut self, stream: usize) -> Value {
        let first = self.nest.streams.all[stream].address.part(None);
        self.once(Fixed::FirstAddress(stream), |this| first.emit(this, this.offset_type))
    }

    /// How far a stream moves in `rounds` rounds of a loop.
    pub(super) fn stride(&mut self, stream: usize, level: Level, rounds: usize) -> Value {
        self.once(Fixed::Stride(stream, level, rounds), |this| match this.plan.known_stride(this.nest, stream, level) {
            Some(stride) => this.int(this.offset_type, stride * rounds as i64),
            None if rounds == 1 => this.nest.streams.all[stream].stride(level).emit(this, this.offset_type),
            None => {
                let stride = this.stride(stream, level, 1);
                this.op_imm(Op::Mul, stride, rounds as i64)
            }
        })
    }

    pub(super) fn advance(&mut self, pointer: Value, stream: usize, level: Level, rounds: usize) -> Value {
        if rounds == 0 {
            return pointer;
        }
        let bytes = self.stride(stream, level, rounds);
        self.ptradd(pointer, bytes)
    }

    /// Points each stream at its first element, or at copies of its only one.
    pub(super) fn start_streams(&mut self) {
        for (number, stream) in self.nest.streams.all.iter().enumerate() {
            let mut pointer = self.first_address(number);
            if self.plan.modes[number] == Mode::AdjacentOrShared {
                let (Access { ty, offset, .. }, wide) = (&stream.accesses[0], self.wide(stream.accesses[0].ty));
                let (fill, done, stride) =
                    (self.f.add_block(), self.f.add_block(), self.stride(number, self.nest.lane, 1));
                let is_shared = self.icmp_imm(IntCond::Eq, stride, 0);
                let edges = [Edge::new(fill, &[]), self.edge(done, &[pointer])];
                self.branch(is_shared, edges);
                self.switch_to(fill);
                let (element, buffer) = (self.load(*ty, pointer, *offset as i32), self.buffer(wide, self.plan.vectors));
                let (copies, back) = (self.splat(element, wide), self.int(self.offset_type, -offset));
                (0..self.plan.vectors as i32)
                    .for_each(|vector| self.store(copies, buffer, vector * wide.bytes(0) as i32));
                let buffer = self.ptradd(buffer, back);
                pointer = self.continue_at(done, &[buffer])[0];
            }
            self.pointers.push(pointer);
        }
    }

    /// Where an access's first lane is.
    fn address(&mut self, stream: usize, access: &Access, part: Part) -> (Value, i32) {
        let pointer = self.advance(self.pointers[stream], stream, 0, part.row);
        match self.plan.modes[stream] {
            Mode::Shared => (pointer, access.offset as i32),
            Mode::Adjacent if self.plan.is_reversed => {
                (pointer, (access.offset - access.size() * ((part.vector + 1) * self.lanes - 1) as i64) as i32)
            }
            Mode::Adjacent | Mode::AdjacentOrShared => {
                (pointer, (access.offset + access.size() * (part.vector * self.lanes) as i64) as i32)
            }
            _ => (self.advance(pointer, stream, self.nest.lane, part.vector * self.lanes), access.offset as i32),
        }
    }

    /// Each is a step from the last, because offsets from the first would need a register each.
    fn lane_pointers(&mut self, stream: usize, mut pointer: Value) -> Vec<Value> {
        let lanes = self.lanes;
        let step = |lane: usize| {
            pointer = self.advance(pointer, stream, self.nest.lane, lane.min(1));
            pointer
        };
        (0..lanes).map(step).collect()
    }

    /// Exchanges lanes and vectors: first within each 128 bits, by swapping ever larger squares across the diagonal, and
    /// then in whole pieces of that size, by sorting even ones from odd. Targets shuffle both ways cheaply.
    fn transpose(&mut self, mut vectors: Vec<Value>) -> Vec<Value> {
        let (lanes, piece) = (self.lanes, self.lanes.min(128 / usize::from(self.f.ty(vectors[0]).lane().bits(0))));
        for side in (0..piece.ilog2()).map(|power| 1 << power) {
            for low in (0..lanes).filter(|low| low & side == 0) {
                let (a, b) = (vectors[low], vectors[low + side]);
                for half in [0, side] {
                    vectors[low + half] =
                        self.shuffle(a, b, |lane| (lane & !side) + half + if lane & side == 0 { 0 } else { lanes });
                }
            }
        }
        let spread = |number: usize| number / piece * 2 * piece + number % piece;
        for _ in 0..(lanes / piece).ilog2() {
            let sort = |number: usize| {
                let (first, is_odd) = (spread(number % (lanes / 2)), number / (lanes / 2));
                self.shuffle(vectors[first], vectors[first + piece], |lane| spread(lane) + is_odd * piece)
            };
            vectors = (0..lanes).map(sort).collect();
        }
        vectors
    }

    fn mask(&mut self, access: &Access, guard: Option<Block>, part: Part) -> Option<Value> {
        let reached = guard.filter(|_| access.needs_mask).map(|block| self.masks[&(block, part)]);
        reached.into_iter().chain(self.tail).reduce(|a, b| self.and(a, b))
    }

    /// The name under which a stream's element is kept, if the loop being written holds it in a register.
    fn held_as(&self, stream: usize) -> Option<Value> {
        self.inner
            .filter(|&(level, _)| self.plan.held[stream] == Some(level))
            .map(|_| self.nest.streams.all[stream].accesses[0].pointer)
    }

    /// Which round of a square is being written, if the stream is transposed here.
    fn round_of_square(&self, stream: usize) -> Option<usize> {
        self.inner.filter(|&(level, _)| self.plan.modes[stream] == Mode::Transposed(level))?.1
    }

    pub(super) fn read(&mut self, inst: Inst, guard: Option<Block>, part: Part) -> Value {
        let (stream, access) = self.nest.streams.of(inst);
        if let Some(name) = self.held_as(stream) {
            return self.get(name, part);
        }
        let ((pointer, offset), wide) = (self.address(stream, access, part), self.wide(access.ty));
        if let Some(round) = self.round_of_square(stream) {
            if round == 0 {
                let lines = self
                    .lane_pointers(stream, pointer)
                    .into_iter()
                    .map(|pointer| self.load(wide, pointer, offset))
                    .collect();
                let square = self.transpose(lines);
                self.squares.insert((inst, part), square);
            }
            return self.squares[&(inst, part)][round];
        }
        match (self.plan.modes[stream], self.mask(access, guard, part)) {
            (Mode::Shared, _) => self.load(access.ty, pointer, offset),
            (Mode::Transposed(_) | Mode::OneByOne, _) => {
                let pointers = self.lane_pointers(stream, pointer);
                if self.lanes > 4 && access.size() == 8 && has(self.target, Op::Shuffle, wide) {
                    // Insertions into a long vector need a mask each. What the first line does not need is dead.
                    let everywhere = |pointer| {
                        let element = self.load(access.ty, pointer, offset);
                        self.splat(element, wide)
                    };
                    let lines = pointers.into_iter().map(everywhere).collect();
                    return self.transpose(lines)[0];
                }
                self.gather(access.ty, |this, lane| this.load(access.ty, pointers[lane], offset))
            }
            (_, None) => self.load(wide, pointer, offset),
            (_, Some(mask)) if access.needs_mask || !access.ty.is_float() || !self.plan.divides => {
                self.masked_load(wide, mask, pointer, offset)
            }
            // Idle lanes repeat the first, since dividing by their zeros would raise a float exception.
            (_, Some(mask)) => {
                let (loaded, first) =
                    (self.masked_load(wide, mask, pointer, offset), self.load(access.ty, pointer, offset));
                let first = self.splat(first, wide);
                self.select(mask, loaded, first)
            }
        }
    }

    pub(super) fn write(&mut self, inst: Inst, guard: Option<Block>, part: Part) {
        let value = self.get_vector(self.f.arg(inst, 0), part);
        self.write_value(inst, value, guard, part);
    }

    pub(super) fn write_value(&mut self, inst: Inst, value: Value, guard: Option<Block>, part: Part) {
        let (stream, access) = self.nest.streams.of(inst);
        if let Some(name) = self.held_as(stream) {
            return self.set(name, part, value);
        }
        let (pointer, offset) = self.address(stream, access, part);
        let lines = match (self.round_of_square(stream), self.plan.modes[stream]) {
            (Some(round), _) => {
                let square = self.squares.entry((inst, part)).or_default();
                square.push(value);
                if round + 1 < self.lanes {
                    return;
                }
                let square = std::mem::take(square);
                self.transpose(square)
            }
            (None, Mode::Transposed(_) | Mode::OneByOne) if self.lanes > 1 => {
                (0..self.lanes).map(|lane| self.extract(value, lane)).collect()
            }
            _ => {
                return match self.mask(access, guard, part) {
                    Some(mask) => self.masked_store(value, mask, pointer, offset),
                    None => self.store(value, pointer, offset),
                };
            }
        };
        for (line, pointer) in lines.into_iter().zip(self.lane_pointers(stream, pointer)) {
            self.store(line, pointer, offset);
        }
    }
}
