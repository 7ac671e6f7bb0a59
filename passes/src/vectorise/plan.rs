//! Chooses how a nest is to run: how many lanes, vectors and rows at once, and how each stream reaches the lanes.

use flagmir_mir::target::Target;
use flagmir_mir::{Effects, Function, Inst, Op, Type, Value, VectorOp};

use super::Refusal;
use super::linear::Level;
use super::nest::{BY_LANE, BY_ROW, Item, Nest};
use super::reduction::Reduction;
use super::streams::{Access, Stream};

/// The rows of a tile.
const ROWS: usize = 4;
/// A transposition keeps this many vectors in registers.
const MOST_TRANSPOSED_LANES: usize = 8;
/// How many rounds an inner loop is supposed to make.
const INNER_ROUNDS: usize = 16;
const CALL_COST: usize = 20;

/// How a stream's elements reach the lanes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Every lane has the same one.
    Shared,
    /// They lie side by side.
    Adjacent,
    /// They lie side by side, or else are all one, which is copied to a buffer that is read in their place.
    AdjacentOrShared,
    /// They lie side by side for each lane in successive rounds of this loop, so squares of them are transposed.
    Transposed(Level),
    OneByOne,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Assumption {
    /// Unknown strides from lane to lane are one element.
    AdjacentLanes,
    /// Unknown strides in innermost loops are one element, if `transposes`.
    DistantLanes { transposes: bool },
}

pub(super) struct Plan {
    pub lanes: usize,
    /// How many vectors the main loop does at once.
    pub vectors: usize,
    pub rows: usize,
    /// For each stream.
    pub modes: Vec<Mode>,
    /// For each stream, the innermost loop during which its element stays in a register.
    pub held: Vec<Option<Level>>,
    /// The loop walks down through memory, so its first round is in the highest lane.
    pub is_reversed: bool,
    /// Whether the last rounds run under a mask.
    pub masks_tail: bool,
    /// Whether it has a float division or square root.
    pub divides: bool,
}

pub(super) fn has(target: &dyn Target, op: Op, ty: Type) -> bool {
    target.supports_vector(VectorOp::on(op, ty))
}

/// Whether the target does the instruction on this many lanes at once.
pub(super) fn has_whole(f: &Function, target: &dyn Target, inst: Inst, lanes: usize) -> bool {
    let (data, to) = (&f[inst], f.ty(f.result(inst)));
    let from = if data.op == Op::Select { to } else { f.ty(data.args[0]) };
    let by_constant = f.signed(data.args[data.args.len() - 1]).is_some();
    from.times(lanes)
        .zip(to.times(lanes))
        .is_some_and(|(from, to)| target.supports_vector(VectorOp { op: data.op, from, to, by_constant }))
}

/// An innermost loop, within the lanes, whose body is straight code.
fn is_simple_inner(nest: &Nest, level: Level) -> bool {
    level > nest.lane && nest.only_unit(level).is_some()
}

fn mode(nest: &Nest, stream: &Stream, assumption: Assumption) -> Mode {
    let (first, across) = (&stream.accesses[0], stream.stride(nest.lane).as_number());
    let (size, level) = (first.size(), first.level);
    let along = stream.stride(level).as_number().filter(|_| level > nest.lane);
    let can_transpose = is_simple_inner(nest, level)
        && nest.members[level].count.is_some()
        && along.is_none_or(|stride| stride == size)
        && (!stream.writes() || stream.accesses.len() == 1)
        && stream.accesses.iter().all(|access| access.level == level && !access.is_guarded);
    match (across, assumption) {
        _ if stream.accesses.iter().all(|access| nest.variation(access.pointer) & BY_LANE == 0) => Mode::Shared,
        _ if stream.accesses.iter().any(|access| access.size() != size) => Mode::OneByOne,
        (Some(stride), _) if stride == size => Mode::Adjacent,
        (None, Assumption::AdjacentLanes) if along != Some(size) => {
            // With no other input that varies, a shared one is too rare to be worth a buffer.
            let is_read_first = nest.streams.all.iter().filter(|stream| !stream.writes()).count() > 1
                && !stream.writes()
                && stream.is_one_element()
                && first.unit == nest.members[0].header;
            if is_read_first { Mode::AdjacentOrShared } else { Mode::Adjacent }
        }
        (_, Assumption::DistantLanes { transposes: true }) if can_transpose => Mode::Transposed(level),
        _ => Mode::OneByOne,
    }
}

fn held_during(nest: &Nest, stream: &Stream) -> Option<Level> {
    let stays = |access: &&Access| {
        access.is_store && is_simple_inner(nest, access.level) && !stream.address.moves_with(access.level)
    };
    stream.accesses.iter().find(stays).filter(|_| stream.is_one_element()).map(|access| access.level)
}

impl Plan {
    pub fn new(f: &Function, nest: &Nest, target: &dyn Target, assumption: Assumption) -> Result<Self, Refusal> {
        let streams = &nest.streams.all;
        let mut modes: Vec<Mode> = streams.iter().map(|stream| mode(nest, stream, assumption)).collect();
        let falls = |(stream, mode): (&Stream, &Mode)| {
            let stride = stream.stride(nest.lane).as_number();
            *mode == Mode::Shared || stream.accesses.iter().all(|access| stride == Some(-access.size()))
        };
        let is_reversed =
            nest.members.len() == 1 && modes.contains(&Mode::OneByOne) && streams.iter().zip(&modes).all(falls);
        modes.iter_mut().filter(|mode| is_reversed && **mode == Mode::OneByOne).for_each(|mode| *mode = Mode::Adjacent);
        let held = streams.iter().map(|stream| held_during(nest, stream)).collect();
        let transposes = modes.iter().any(|mode| matches!(mode, Mode::Transposed(_)));

        let mut types: Vec<Type> = streams
            .iter()
            .flat_map(|stream| &stream.accesses)
            .filter(|access| access.is_store)
            .map(|access| access.ty)
            .collect();
        for &block in nest.blocks(nest.lane) {
            let is_vector = |value: &&Value| nest.is_needed(**value) && nest.variation(**value) & BY_LANE != 0;
            types.extend(f[block].params.iter().filter(is_vector).map(|&param| f.ty(param)));
            for &inst in f[block].insts.iter().filter(|&&inst| f[inst].results.iter().any(|result| is_vector(&result)))
            {
                let args = f[inst].args.iter().skip(matches!(f[inst].op, Op::Load | Op::Call(_)).into());
                types.extend(args.chain(&f[inst].results).map(|&value| f.ty(value)));
            }
        }
        let widest = types.iter().map(|ty| ty.bits(64)).max().ok_or("it computes nothing that varies")?;
        let lanes = usize::from(target.traits().vector_bits / widest.max(8));
        let lanes = if transposes { lanes.min(MOST_TRANSPOSED_LANES) } else { lanes };
        if !types.iter().all(|ty| ty.times(lanes).is_some_and(|ty| has(target, Op::Splat, ty))) {
            return Err("the target has no vectors of one of its types");
        }
        let divides = nest
            .blocks(0)
            .iter()
            .flat_map(|&block| &f[block].insts)
            .any(|&inst| matches!(f[inst].op, Op::FDiv | Op::FSqrt));
        let mut plan = Self {
            lanes,
            vectors: 1,
            rows: if nest.lane > 0 { ROWS } else { 1 },
            modes,
            held,
            is_reversed,
            masks_tail: true,
            divides,
        };
        let mut costs =
            Costs { f, nest, target, plan: &plan, scalar: 0, vector: 0, size: 0, can_mask: true, needs_masks: false };
        costs.count().ok_or("the target lacks an operation that it needs")?;
        let Costs { scalar, vector, size, can_mask, needs_masks, .. } = costs;
        let gathers_only = assumption != Assumption::AdjacentLanes && !transposes;
        if 10 * vector > if gathers_only { 4 } else { 9 } * lanes * scalar {
            return Err("vectors would be no faster");
        }
        // Each row would have its own mask for a load that they share.
        if nest.lane > 0 && (needs_masks || !shares_loads(nest)) {
            return Err("its rows share no work");
        }
        plan.masks_tail = can_mask && !(is_reversed && divides) && !nest.reductions.iter().any(Reduction::waits);
        // A target with mask registers also has twice as many for vectors.
        let most_vectors = if nest.lane > 0 && target.traits().vector_bits < 512 { 2 } else { 4 };
        plan.vectors = match size {
            _ if transposes => (MOST_TRANSPOSED_LANES / lanes).min(most_vectors),
            ..=20 => most_vectors,
            21..=40 => 2,
            _ => 1,
        };
        Ok(plan)
    }

    /// The stride that the plan assumes or knows for a stream in a loop.
    pub fn known_stride(&self, nest: &Nest, stream: usize, level: Level) -> Option<i64> {
        let assumes_one_element = match self.modes[stream] {
            Mode::Adjacent => level == nest.lane && !self.is_reversed,
            mode => mode == Mode::Transposed(level),
        };
        let stream = &nest.streams.all[stream];
        if assumes_one_element { Some(stream.accesses[0].size()) } else { stream.stride(level).as_number() }
    }

    pub fn assumes_strides(&self, nest: &Nest) -> bool {
        let is_assumed = |(stream, mode): (&Stream, &Mode)| {
            matches!(mode, Mode::Adjacent | Mode::AdjacentOrShared) && stream.stride(nest.lane).as_number().is_none()
        };
        nest.streams.all.iter().zip(&self.modes).any(is_assumed)
    }

    pub fn describe(&self) -> String {
        let transposes = self.modes.iter().any(|mode| matches!(mode, Mode::Transposed(_)));
        let rows = if self.rows > 1 { format!("{} rows of ", self.rows) } else { String::new() };
        let how = match () {
            _ if transposes => ", transposing",
            _ if self.is_reversed => ", downwards",
            _ if self.modes.contains(&Mode::OneByOne) => ", gathering",
            _ => "",
        };
        format!("{rows}{} x {} lanes{how}", self.vectors, self.lanes)
    }
}

/// Whether an inner loop loads both something that all rows share and something that all lanes do.
fn shares_loads(nest: &Nest) -> bool {
    let inner =
        || nest.streams.all.iter().flat_map(|stream| &stream.accesses).filter(|access| access.level > nest.lane);
    [BY_LANE, BY_ROW].into_iter().all(|variation| inner().any(|access| nest.variation(access.pointer) == variation))
}

/// Estimates, in simple instructions, the cost of one scalar round and of one round of a vector's lanes.
struct Costs<'a> {
    f: &'a Function,
    nest: &'a Nest<'a>,
    target: &'a dyn Target,
    plan: &'a Plan,
    scalar: usize,
    vector: usize,
    /// How many instructions work on vectors.
    size: usize,
    /// Whether the body can run with some lanes off, and whether it has accesses that need that.
    can_mask: bool,
    needs_masks: bool,
}

impl Costs<'_> {
    fn has(&self, ops: &[Op], ty: Type) -> bool {
        ty.times(self.plan.lanes).is_some_and(|ty| ops.iter().all(|&op| has(self.target, op, ty)))
    }

    fn count(&mut self) -> Option<()> {
        let (f, nest, lanes) = (self.f, self.nest, self.plan.lanes);
        let to_mask = VectorOp { from: Type::Int(lanes as u16), ..VectorOp::on(Op::Bitcast, Type::I1.times(lanes)?) };
        self.can_mask = lanes >= 8 && self.target.supports_vector(to_mask);
        for &param in f[nest.members[nest.lane].header].params.iter().filter(|&&param| nest.is_needed(param)) {
            let ops = match nest.reductions.iter().find(|reduction| reduction.param == param) {
                Some(reduction) => [reduction.op, Op::Extract],
                None => [Op::Add, Op::Insert],
            };
            self.has(&ops, f.ty(param)).then_some(())?;
        }
        for (first, unit) in &nest.units {
            let depth = nest.flow.depth(*first).saturating_sub(nest.flow.depth(nest.members[nest.lane].header));
            let weight = INNER_ROUNDS.pow(depth);
            self.scalar += weight;
            self.vector += weight;
            for &item in &unit.items {
                let (scalar, vector) = match item {
                    Item::Enter(block, _) => {
                        let can_choose =
                            |&param: &Value| !nest.is_needed(param) || self.has(&[Op::Select], f.ty(param));
                        (self.has(&[Op::And, Op::Or, Op::Xor, Op::Splat], Type::I1)
                            && f[block].params.iter().all(can_choose))
                        .then_some(())?;
                        (2, nest.flow.predecessors(block).len() * f[block].params.len().max(1))
                    }
                    Item::Pass(_) => (0, 2),
                    Item::Run(inst, _) if f[inst].results.first().is_some_and(|&result| !nest.is_needed(result)) => {
                        continue;
                    }
                    Item::Run(inst, guard) => {
                        let (scalar, vector) = self.of_inst(inst, guard.is_some())?;
                        (if guard.is_some() { scalar.div_ceil(2) } else { scalar }, vector)
                    }
                };
                self.size += 1;
                self.scalar += weight * scalar;
                self.vector += weight * vector;
            }
        }
        Some(())
    }

    fn of_inst(&mut self, inst: Inst, is_guarded: bool) -> Option<(usize, usize)> {
        let (f, lanes) = (self.f, self.plan.lanes);
        let cost = match f[inst].op {
            Op::Load | Op::Store => return Some((1, self.of_access(inst)?)),
            _ if is_guarded && f[inst].effects(None) != Effects::Pure => return None,
            Op::Call(_) => CALL_COST,
            Op::FDiv | Op::FSqrt | Op::UDiv | Op::SDiv | Op::URem | Op::SRem => 5,
            _ => 1,
        };
        if self.nest.variation_of(f, inst) & BY_LANE == 0 {
            return Some((cost, cost));
        }
        let values = || f[inst].args.iter().chain(&f[inst].results);
        if let Op::Call(_) = f[inst].op {
            self.can_mask = false;
            return values()
                .skip(1)
                .all(|&value| self.has(&[Op::Load, Op::Store], f.ty(value)))
                .then_some((cost, lanes * (cost + 1) + 4));
        }
        if f[inst].effects(None) == Effects::Pure && has_whole(f, self.target, inst, lanes) {
            return Some((cost, cost));
        }
        self.can_mask = false;
        let moves = values().filter(|&&value| self.nest.variation(value) & BY_LANE != 0).count();
        let can_split =
            values().all(|&value| f.ty(value) != Type::I1 && self.has(&[Op::Extract, Op::Insert], f.ty(value)));
        can_split.then_some((cost, lanes * (cost + 2 * moves)))
    }

    fn of_access(&mut self, inst: Inst) -> Option<usize> {
        let ((stream, access), lanes) = (self.nest.streams.of(inst), self.plan.lanes);
        let mode = self.plan.modes[stream];
        let can_mask = self.has(&[Op::MaskedLoad, Op::MaskedStore, Op::Select], access.ty);
        let is_whole = matches!(mode, Mode::Adjacent | Mode::AdjacentOrShared);
        self.needs_masks |= access.needs_mask;
        self.can_mask &= mode == Mode::Shared || (is_whole && can_mask);
        let (ops, cost): (&[Op], usize) = match mode {
            _ if access.needs_mask && !(is_whole && can_mask) => return None,
            Mode::Shared => return Some(1),
            _ if access.ty == Type::I1 => return None,
            Mode::Adjacent | Mode::AdjacentOrShared => (&[Op::Load, Op::Store], 1),
            Mode::Transposed(_) => {
                (&[Op::Load, Op::Store, Op::Shuffle, Op::Extract, Op::Insert], 1 + lanes.ilog2() as usize)
            }
            Mode::OneByOne => (&[Op::Extract, Op::Insert], 2 * lanes),
        };
        self.has(ops, access.ty).then_some(if self.plan.held[stream] == Some(access.level) { 0 } else { cost })
    }
}
