//! A run of bundles that may be reordered: what each would like to be next to, and what each must come after.

use std::ops::Range;

use flagmir_mir::target::{Class, Meaning, Unit, Units};
use flagmir_mir::{Block, Def, Effects, Function, Inst, InstData, Op, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::machine::keep_flags::Obstacles;

/// Bundles, one bit each by their position in the window. Its width bounds the time that a block takes.
pub(super) type Set = u128;

/// In rising order.
pub(super) fn members(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

/// In instructions.
const ROUND_TRIP_COST: u32 = 3;
const UNPAIRED_COST: u32 = 1;

pub(super) struct Bundle {
    /// Its instructions' positions in the block.
    positions: Range<usize>,
    /// The next bundle that wants the bit which this one leaves in a unit.
    pub link: Option<(usize, Unit)>,
    /// The access that could pair with this one.
    pub partner: Option<usize>,
    pub is_load: bool,
}

/// A bit that a bundle leaves in its unit.
struct Held {
    bit: Value,
    unit: Unit,
    inverted: bool,
    bundle: usize,
}

/// The bytes that an access touches, from an address that has no index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    base: Value,
    start: i64,
    end: i64,
}

impl Span {
    fn of(f: &Function, obstacles: &Obstacles, data: &InstData) -> Option<Span> {
        let Op::Machine(opcode) = data.op else { return None };
        let (bytes, start) = (obstacles.machine.access_bytes(opcode)?, data.offset.into());
        let at = obstacles.machine.row(opcode).memory().filter(|&at| f.is_zero(data.args[at + 1]))?;
        Some(Span { base: data.args[at], start, end: start + i64::from(bytes) })
    }

    fn is_apart_from(self, other: Span) -> bool {
        self.base == other.base && (self.end <= other.start || other.end <= self.start)
    }
}

#[derive(Default)]
pub(super) struct Window {
    block: Option<Block>,
    pub bundles: Vec<Bundle>,
    /// By unit, the bundles that cannot help overwriting it.
    pub writers: [Set; Unit::LIMIT],
    held: Vec<Held>,
    /// The opcode, the bytes and the bundle of each access that can pair.
    pairable: Vec<(u16, Span, usize)>,
}

impl Window {
    pub fn len(&self) -> usize {
        self.bundles.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() == Set::BITS as usize
    }

    pub fn clear(&mut self) {
        self.bundles.clear();
        self.held.clear();
        self.pairable.clear();
        self.writers = Default::default();
    }

    /// Adds the bundle that follows the last.
    pub fn push(&mut self, f: &Function, obstacles: &Obstacles, block: Block, positions: Range<usize>) {
        let (this, insts, machine) = (self.len(), &f[block].insts[positions.clone()], obstacles.machine);
        let (carries, mut written) = (Units::of(machine.carry_units()), Units::NONE);
        let mut leaves = SmallVec::<[Held; 2]>::new();
        for &inst in insts {
            let restore = obstacles.plain_restore(f, inst);
            if let Some((bit, flag, inverted)) = restore
                && let Some(unit) = f.ty(flag).unit()
            {
                let source =
                    self.held.iter().rposition(|held| (held.bit, held.unit, held.inverted) == (bit, unit, inverted));
                if let Some(source) = source.filter(|_| !written.contains(unit)) {
                    self.bundles[self.held[source].bundle].link.get_or_insert((this, unit));
                }
                leaves.retain(|held| held.unit != unit);
                leaves.push(Held { bit, unit, inverted, bundle: this });
                written = written.with(unit);
            } else if let Meaning::Save { flag, inverted } = obstacles.meanings.of(inst) {
                let unit = f.ty(flag).unit().filter(|&unit| carries.contains(unit));
                leaves.extend(unit.map(|unit| Held { bit: f.result(inst), unit, inverted, bundle: this }));
            } else {
                let overwritten = obstacles.must_write(f, inst, None) & carries;
                leaves.retain(|held| !overwritten.contains(held.unit));
                written = written | overwritten;
            }
        }
        self.held.extend(leaves);
        written.iter().for_each(|unit| self.writers[unit.index()] |= 1 << this);
        let only = if let [only] = *insts { Some(&f[only]) } else { None };
        if let Some(data @ &InstData { op: Op::Machine(opcode), .. }) = only
            && machine.can_pair(opcode)
        {
            self.pairable.extend(Span::of(f, obstacles, data).map(|span| (opcode.0, span, this)));
        }
        let is_load = written.is_empty() && only.is_some_and(|data| data.effects(Some(machine)) == Effects::Reads);
        self.block = Some(block);
        self.bundles.push(Bundle { positions, link: None, partner: None, is_load });
    }

    /// Pairs accesses off from the lowest address up.
    pub fn find_partners(&mut self) {
        self.pairable.sort_unstable();
        for (&(opcode, low, a), &(other, high, b)) in self.pairable.iter().zip(self.pairable.iter().skip(1)) {
            if (opcode, low.base, low.end) == (other, high.base, high.start) && self.bundles[a].partner.is_none() {
                (self.bundles[a].partner, self.bundles[b].partner) = (Some(b), Some(a));
            }
        }
    }

    /// What an order loses by breaking chains and parting partners.
    pub fn cost(&self, order: impl Iterator<Item = usize>) -> u32 {
        let (mut cost, mut done, mut previous) = (0, 0 as Set, None);
        // By unit, the bundle that wants what it holds.
        let mut awaited = [None; Unit::LIMIT];
        for at in order {
            for (awaited, writers) in awaited.iter_mut().zip(self.writers) {
                if writers >> at & 1 != 0 && awaited.take().is_some_and(|awaited| awaited != at) {
                    cost += ROUND_TRIP_COST;
                }
            }
            match self.bundles[at].link {
                Some((next, _)) if done >> next & 1 != 0 => cost += ROUND_TRIP_COST,
                Some((next, unit)) => awaited[unit.index()] = Some(next),
                None => {}
            }
            if self.bundles[at].partner.is_some_and(|partner| done >> partner & 1 != 0 && previous != Some(partner)) {
                cost += UNPAIRED_COST;
            }
            (done, previous) = (done | 1 << at, Some(at));
        }
        cost
    }

    fn insts<'f>(&self, f: &'f Function, bundle: usize) -> &'f [Inst] {
        self.block.map_or(&[], |block| &f[block].insts[self.bundles[bundle].positions.clone()])
    }

    pub fn reorder(&self, f: &mut Function, order: &[usize]) {
        let insts: Vec<Inst> = order.iter().flat_map(|&bundle| self.insts(f, bundle)).copied().collect();
        if let Some(block) = self.block {
            f[block].insts[self.bundles[0].positions.start..][..insts.len()].copy_from_slice(&insts);
        }
    }
}

/// A value that takes a register somewhere in the window.
pub(super) struct Life {
    pub class: Class,
    /// None if it is live from the start.
    pub maker: Option<usize>,
    pub users: Set,
    pub outlives: bool,
}

pub(super) struct Dependences {
    /// By bundle, those whose results it uses.
    pub operands: Vec<Set>,
    /// By bundle, all that must come before it, directly or not.
    pub ancestors: Vec<Set>,
    pub lives: Vec<Life>,
}

impl Dependences {
    pub fn new(f: &Function, obstacles: &Obstacles, window: &Window) -> Self {
        let (mut operands, mut ancestors) = (Vec::with_capacity(window.len()), Vec::<Set>::with_capacity(window.len()));
        // Each value's life, and how many of its uses are yet to be seen.
        let mut lives = FxHashMap::<Value, (Life, u32)>::default();
        lives.reserve(2 * window.len());
        let mut accesses = Vec::<(usize, bool, Option<Span>)>::new();
        let life = |value: Value, class, maker| {
            let is_local = Option::is_some(&maker) || Some(f.def(value)) == window.block.map(Def::Param);
            (
                Life { class, maker, users: 0, outlives: true },
                if is_local { obstacles.uses.of(value) } else { u32::MAX },
            )
        };
        let in_register = |&value: &Value| Some((value, obstacles.machine.class_of(f.ty(value))?));
        for this in 0..window.len() {
            let (mut makers, mut ordered): (Set, Set) = (0, 0);
            for data in window.insts(f, this).iter().map(|&inst| &f[inst]) {
                for (arg, class) in data.args.iter().filter(|&&arg| f.is_computed(arg)).filter_map(in_register) {
                    let (life, unseen) = lives.entry(arg).or_insert_with(|| life(arg, class, None));
                    (life.users, *unseen) = (life.users | 1 << this, *unseen - 1);
                    makers |= life.maker.map_or(0, |maker| 1 << maker);
                }
                for (result, class) in data.results.iter().filter_map(in_register) {
                    lives.insert(result, life(result, class, Some(this)));
                }
                if let effects @ (Effects::Reads | Effects::Writes) = data.effects(Some(obstacles.machine)) {
                    let (writes, span) = (effects == Effects::Writes, Span::of(f, obstacles, data));
                    for &(earlier, _, other) in accesses.iter().filter(|earlier| writes || earlier.1) {
                        let is_apart = span.zip(other).is_some_and(|(span, other)| span.is_apart_from(other));
                        ordered |= Set::from(!is_apart) << earlier;
                    }
                    accesses.push((this, writes, span));
                }
            }
            let direct = (makers | ordered) & !(1 << this);
            operands.push(makers & direct);
            ancestors.push(members(direct).fold(direct, |all, earlier| all | ancestors[earlier]));
        }
        let lives = lives.into_values().map(|(life, unseen)| Life { outlives: unseen > 0, ..life }).collect();
        Self { operands, ancestors, lives }
    }
}
