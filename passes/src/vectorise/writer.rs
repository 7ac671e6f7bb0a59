//! Writes the straight code of a nest's vector version. Each instruction gets a copy for each row and each vector of the
//! tile, unless they can share one.

use std::ops::Range;

use flagmir_mir::analysis::Entry;
use flagmir_mir::target::Target;
use flagmir_mir::{Block, Emit, Function, Inst, InstData, Op, Place, Sequence, SlotKind, Type, Value, Values};
use rustc_hash::FxHashMap;

use super::linear::Level;
use super::nest::{BY_LANE, BY_ROW, Item, Nest, Unit, Variation};
use super::plan::{Plan, has, has_whole};
use super::reduction::Reduction;

/// One vector of a tile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Part {
    pub row: usize,
    pub vector: usize,
}

impl Part {
    /// The part whose copy this one uses, for something that varies like this.
    fn sharing(self, variation: Variation) -> Self {
        let kept = |number, by| if variation & by == 0 { 0 } else { number };
        Self { row: kept(self.row, BY_ROW), vector: kept(self.vector, BY_LANE) }
    }
}

/// Something that is computed once, before the loops.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fixed {
    Rounds(Level),
    FirstAddress(usize),
    /// A stream's stride in a loop, times a number.
    Stride(usize, Level, usize),
    Splat(Value),
    /// A shift's count, reduced to the width.
    Count(Value),
    /// How far each lane of a counter is ahead of the first.
    Ramp(Value),
}

pub(super) struct Writer<'a> {
    pub f: &'a mut Function,
    pub nest: &'a Nest<'a>,
    pub plan: &'a Plan,
    pub target: &'a dyn Target,
    pub fast_math: bool,
    pub offset_type: Type,
    pub place: Place,
    pub block: Block,
    /// Takes what is [`Fixed`]. It dominates all that is written later.
    pub setup: Block,
    pub fixed: FxHashMap<Fixed, Value>,
    /// 1 where rounds run singly, as scalars.
    pub lanes: usize,
    /// The vectors of the tile that are being written.
    pub vectors: Range<usize>,
    /// The lanes that have a round to do, if not all have.
    pub tail: Option<Value>,
    /// Each stream's address in the first lane of the first part.
    pub pointers: Vec<Value>,
    /// The inner loop being written, and which round of a square, if it is transposing.
    pub inner: Option<(Level, Option<usize>)>,
    /// What an access of a transposed stream has for each round of the square.
    pub squares: FxHashMap<(Inst, Part), Vec<Value>>,
    pub values: FxHashMap<(Value, Part), Value>,
    pub masks: FxHashMap<(Block, Part), Value>,
    /// Of this block.
    pub splats: FxHashMap<Value, Value>,
}

impl Emit for Writer<'_> {
    fn function(&mut self) -> &mut Function {
        self.f
    }

    fn append(&mut self, inst: Inst) {
        let insts = &self.f[self.block].insts;
        let is_ended = insts.last().is_some_and(|&last| matches!(self.f[last].op, Op::Jump | Op::Branch));
        let at = insts.len() - usize::from(is_ended);
        self.f[self.block].insts.insert(at, inst);
    }

    fn place(&self) -> Place {
        self.place
    }
}

impl Writer<'_> {
    pub fn switch_to(&mut self, block: Block) {
        self.block = block;
        self.splats.clear();
    }

    pub fn once(&mut self, what: Fixed, compute: impl FnOnce(&mut Self) -> Value) -> Value {
        if let Some(&known) = self.fixed.get(&what) {
            return known;
        }
        let current = std::mem::replace(&mut self.block, self.setup);
        let value = compute(self);
        self.block = current;
        self.fixed.insert(what, value);
        value
    }

    /// How many rounds a loop makes, as an `i64`. It is 0 or less if that cannot hold the number.
    pub fn rounds(&mut self, level: Level) -> Value {
        self.once(Fixed::Rounds(level), |this| {
            let (member, mut out) = (&this.nest.members[level], Sequence::new(this.f, this.place));
            let rounds = member.induction.emit_trips(&mut out, &member.count.expect("the plan checked this"));
            let rounds = out.resize(rounds, Type::I64, false);
            out.insts.into_iter().for_each(|inst| this.append(inst));
            rounds
        })
    }

    /// The type that holds one of these for each lane.
    pub fn wide(&self, ty: Type) -> Type {
        ty.times(self.lanes).unwrap_or(ty)
    }

    /// The parts that have a copy of their own of something that varies like this.
    pub fn parts(&self, variation: Variation) -> impl Iterator<Item = Part> + use<> {
        let rows = 0..if variation & BY_ROW == 0 { 1 } else { self.plan.rows };
        let vectors = self.vectors.clone().take(if variation & BY_LANE == 0 { 1 } else { usize::MAX });
        rows.flat_map(move |row| vectors.clone().map(move |vector| Part { row, vector }))
    }

    /// A scalar, unless the value varies by lane.
    pub fn get(&self, value: Value, part: Part) -> Value {
        self.values.get(&(value, part.sharing(self.nest.variation(value)))).copied().unwrap_or(value)
    }

    pub fn set(&mut self, value: Value, part: Part, copy: Value) {
        self.values.insert((value, part.sharing(self.nest.variation(value))), copy);
    }

    pub fn get_vector(&mut self, value: Value, part: Part) -> Value {
        let copy = self.get(value, part);
        if self.lanes == 1 || self.f.ty(copy).is_vector() {
            return copy;
        }
        let ty = self.wide(self.f.ty(copy));
        if self.nest.is_invariant(self.f, value) {
            return self.once(Fixed::Splat(value), |this| this.splat(value, ty));
        }
        let splat = self.splats.get(&copy).copied().unwrap_or_else(|| self.splat(copy, ty));
        self.splats.insert(copy, splat);
        splat
    }

    /// Writes a unit part by part, so that few values are live at once. All parts reach a call together, though, so that
    /// its results have time to get back into vectors.
    pub fn unit(&mut self, unit: &Unit) {
        let is_call = |item: &Item| matches!(*item, Item::Run(inst, _) if matches!(self.f[inst].op, Op::Call(_)));
        let runs: Vec<&[Item]> = unit.items.chunk_by(|a, b| !is_call(a) && !is_call(b)).collect();
        for run in runs {
            for (part, &item) in self.parts(BY_LANE | BY_ROW).flat_map(|part| run.iter().map(move |item| (part, item)))
            {
                match item {
                    Item::Enter(block, is_guarded) => self.enter(block, is_guarded, part),
                    Item::Run(inst, guard) => self.instruction(inst, guard, part),
                    Item::Pass(reduction) => self.pass_on(&self.nest.reductions[reduction], part),
                }
            }
        }
    }

    /// Which of a vector's rounds is in this lane. It is its own inverse.
    pub fn round_in(&self, lane: usize) -> usize {
        if self.plan.is_reversed { self.lanes - 1 - lane } else { lane }
    }

    /// The loop's own parameter holds what the last vector of the last trip passed on.
    fn pass_on(&mut self, &Reduction { param, next, .. }: &Reduction, part: Part) {
        let before = match part.vector.checked_sub(1) {
            Some(vector) => self.get(next, Part { vector, ..part }),
            None => self.get(param, Part { vector: self.vectors.end - 1, ..part }),
        };
        let (now, lanes) = (self.get(next, part), self.lanes);
        let passed = match self.plan.is_reversed {
            true => self.shuffle(now, before, |lane| lane + 1),
            false => self.shuffle(before, now, |lane| lane + lanes - 1),
        };
        self.set(param, part, passed);
    }

    fn edge_mask(&mut self, edge: Entry, part: Part) -> Value {
        let (terminator, reached) = (self.f.terminator(edge.block), self.masks.get(&(edge.block, part)).copied());
        let Some(&condition) = self.f[terminator].args.first() else {
            return reached.unwrap_or_else(|| self.int(self.wide(Type::I1), -1));
        };
        let holds = self.get_vector(condition, part);
        let taken = if edge.edge == 0 { holds } else { self.not(holds) };
        reached.map_or(taken, |reached| self.and(reached, taken))
    }

    fn enter(&mut self, block: Block, is_guarded: bool, part: Part) {
        let nest = self.nest;
        let mut edges: Vec<(Entry, Value)> =
            nest.flow.predecessors(block).iter().map(|&edge| (edge, self.edge_mask(edge, part))).collect();
        // The last edge needs no mask to choose its values, so it is best the one whose mask costs most.
        edges.sort_by_key(|&(_, mask)| mask);
        if is_guarded {
            let mask = edges.iter().map(|&(_, mask)| mask).reduce(|a, b| self.or(a, b));
            self.masks.extend(mask.map(|mask| ((block, part), mask)));
        }
        for (index, param) in
            self.f[block].params.clone().into_iter().enumerate().filter(|&(_, param)| nest.is_needed(param))
        {
            let mut chosen = None;
            for &(edge, mask) in edges.iter().rev() {
                let value = self.get_vector(edge.arg(self.f, index), part);
                chosen = Some(chosen.map_or(value, |other| self.select(mask, value, other)));
            }
            self.set(param, part, chosen.expect("a block has a way in"));
        }
    }

    fn instruction(&mut self, inst: Inst, guard: Option<Block>, part: Part) {
        let (variation, result) = (self.nest.variation_of(self.f, inst), self.f[inst].results.first().copied());
        if !self.parts(variation).any(|own| own == part) || result.is_some_and(|result| !self.nest.is_needed(result)) {
            return;
        }
        self.place = self.f[inst].place;
        let Some(result) = result else { return self.write(inst, guard, part) };
        let (op, ty) = (self.f[inst].op, self.f.ty(result));
        let args: Values = self.f[inst].args.clone();
        let copy = match op {
            Op::Load => self.read(inst, guard, part),
            _ if variation & BY_LANE == 0 || self.lanes == 1 => {
                let args: Values = args.iter().map(|&arg| self.get(arg, part)).collect();
                self.op(op, &args, ty)
            }
            Op::Call(_) => self.call_for_each_lane(inst, part),
            _ if let Some(fused) = self.fused(inst, part) => fused,
            _ if self.f[inst].effects(None) == flagmir_mir::Effects::Pure
                && has_whole(self.f, self.target, inst, self.lanes) =>
            {
                let mut lanes: Values = args.iter().map(|&arg| self.get_vector(arg, part)).collect();
                let is_shift = matches!(op, Op::Shl | Op::LShr | Op::AShr);
                if is_shift && self.f.is_computed(args[1]) && self.nest.is_invariant(self.f, args[1]) {
                    let counts = lanes[1];
                    lanes[1] = self.once(Fixed::Count(args[1]), |this| this.op_imm(Op::And, counts, ty.bits(0) - 1));
                }
                self.op(op, &lanes, self.wide(ty))
            }
            _ => self.gather(ty, |this, lane| {
                let copies: Values = args.iter().map(|&arg| this.get(arg, part)).collect();
                let args: Values = copies
                    .into_iter()
                    .map(|copy| if this.f.ty(copy).is_vector() { this.extract(copy, lane) } else { copy })
                    .collect();
                this.op(op, &args, ty)
            }),
        };
        self.set(result, part, copy);
    }

    /// The vector of what `scalar` gives for each lane.
    pub fn gather(&mut self, ty: Type, mut scalar: impl FnMut(&mut Self, usize) -> Value) -> Value {
        let first = scalar(self, 0);
        let first = if self.lanes == 1 { first } else { self.splat(first, self.wide(ty)) };
        (1..self.lanes).fold(first, |vector, lane| {
            let value = scalar(self, lane);
            self.insert(vector, value, lane)
        })
    }

    fn fused(&mut self, inst: Inst, part: Part) -> Option<Value> {
        let (f, result) = (&*self.f, self.f.result(inst));
        let [a, b] = f
            .made_by(result, Op::FAdd)
            .filter(|_| self.fast_math && has(self.target, Op::Fma, self.wide(f.ty(result))))?;
        // A product from another block may have factors that are no longer at hand.
        let product =
            |value| f.made_by(value, Op::FMul).filter(|_| self.nest.home(f, value) == self.nest.home(f, result));
        let ([x, y], addend) = product(b).map(|factors| (factors, a)).or(product(a).map(|factors| (factors, b)))?;
        let [x, y, addend] = [x, y, addend].map(|value| self.get_vector(value, part));
        Some(self.fma(x, y, addend))
    }

    pub fn buffer(&mut self, vector: Type, count: usize) -> Value {
        self.f.add_slot(vector.bytes(0) * count as u32, vector.bytes(0), SlotKind::Local)
    }

    /// A call keeps no vector in a register, so the lanes go through memory.
    fn call_for_each_lane(&mut self, inst: Inst, part: Part) -> Value {
        let (ty, data) = (self.f.ty(self.f.result(inst)), InstData::new(self.f[inst].op, &self.f[inst].args));
        let mut sources = Vec::new();
        for &arg in &data.args {
            let (copy, lane) = (self.get(arg, part), self.f.ty(arg));
            let buffer = self.f.ty(copy).is_vector().then(|| self.buffer(self.wide(lane), 1));
            buffer.inspect(|&buffer| self.store(copy, buffer, 0));
            sources.push((copy, lane, buffer));
        }
        let results = self.buffer(self.wide(ty), 1);
        for lane in 0..self.lanes as i32 {
            let fetch = |&(copy, ty, buffer): &(Value, Type, Option<Value>)| {
                buffer.map_or(copy, |buffer| self.load(ty, buffer, lane * ty.bytes(0) as i32))
            };
            let args: Values = sources.iter().map(fetch).collect();
            let result = self.op(data.op, &args, ty);
            self.store(result, results, lane * ty.bytes(0) as i32);
        }
        self.load(self.wide(ty), results, 0)
    }
}
