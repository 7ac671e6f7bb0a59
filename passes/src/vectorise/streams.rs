//! The memory that a nest touches, as streams of addresses.

use flagmir_mir::{Block, Function, Inst, Op, Type, Value};
use rustc_hash::FxHashMap;

use super::Refusal;
use super::linear::{Level, Linear};
use super::nest::{Item, Nest};

/// Each pair of streams may need a test.
const MOST_STREAMS: usize = 12;
/// Constant offsets and strides stay below this.
const NEAR: u64 = 1 << 24;

pub(super) struct Access {
    pub inst: Inst,
    pub pointer: Value,
    pub ty: Type,
    /// From the stream's address.
    pub offset: i64,
    pub is_store: bool,
    /// The first block of its unit.
    pub unit: Block,
    pub level: Level,
    /// Only some lanes reach it.
    pub is_guarded: bool,
    /// Lanes that do not reach it must not touch its memory.
    pub needs_mask: bool,
}

impl Access {
    pub fn size(&self) -> i64 {
        self.ty.bytes(64).into()
    }
}

/// Accesses that stay a constant distance apart, in the order in which they run.
pub(super) struct Stream {
    pub address: Linear,
    pub accesses: Vec<Access>,
}

impl Stream {
    pub fn writes(&self) -> bool {
        self.accesses.iter().any(|access| access.is_store)
    }

    /// The offset of the first byte that one round touches, and how many bytes reach from there to the last.
    pub fn span(&self) -> (i64, i64) {
        let low = self.accesses.iter().map(|access| access.offset).min().unwrap_or(0);
        (low, self.accesses.iter().map(|access| access.offset + access.size()).max().unwrap_or(0) - low)
    }

    /// Whether all its accesses are to one element, and every lane makes them.
    pub fn is_one_element(&self) -> bool {
        let first = &self.accesses[0];
        self.accesses
            .iter()
            .all(|access| (access.offset, access.ty, access.is_guarded) == (first.offset, first.ty, false))
    }

    pub fn stride(&self, level: Level) -> Linear {
        self.address.part(Some(level))
    }
}

#[derive(Default)]
pub(super) struct Streams {
    pub all: Vec<Stream>,
    /// Each access's stream, and its place in that.
    places: FxHashMap<Inst, (usize, usize)>,
}

impl Streams {
    pub fn of(&self, inst: Inst) -> (usize, &Access) {
        let (stream, at) = self.places[&inst];
        (stream, &self.all[stream].accesses[at])
    }

    pub fn find(f: &Function, nest: &Nest, pointer_bits: u16) -> Result<Self, Refusal> {
        let (sums, mut streams) = (Sums::new(f, nest, pointer_bits), Self::default());
        for (unit, item) in nest.units.iter().flat_map(|(first, unit)| unit.items.iter().map(|item| (*first, *item))) {
            let Item::Run(inst, guard) = item else { continue };
            let (ty, is_store) = match f[inst].op {
                Op::Load => (f.ty(f.result(inst)), false),
                Op::Store => (f.ty(f.arg(inst, 0)), true),
                _ => continue,
            };
            let pointer = f.arg(inst, is_store.into());
            let is_regular = |(address, offset): &(Linear, i64)| {
                let is_near = |number: Option<i64>| number.is_none_or(|number| number.unsigned_abs() < NEAR);
                let walks = |level| nest.contains(level, unit) && is_near(address.part(Some(level)).as_number());
                is_near(Some(*offset))
                    && (0..nest.members.len()).all(|level| !address.moves_with(level) || walks(level))
            };
            let address = sums.of(pointer).and_then(|sum| sum.plus(&Linear::number(f[inst].offset.into())));
            let (address, offset) = address
                .map(|sum| sum.split_number())
                .filter(is_regular)
                .ok_or("an address does not move in even steps")?;
            let number = streams.all.iter().position(|stream| stream.address == address).unwrap_or_else(|| {
                streams.all.push(Stream { address, accesses: Vec::new() });
                streams.all.len() - 1
            });
            let (accesses, is_guarded) = (&mut streams.all[number].accesses, guard.is_some());
            streams.places.insert(inst, (number, accesses.len()));
            let level = nest.level_of(unit);
            accesses.push(Access {
                inst,
                pointer,
                ty,
                offset,
                is_store,
                unit,
                level,
                is_guarded,
                needs_mask: is_guarded,
            });
        }
        for stream in &mut streams.all {
            let place = |access: &Access| (access.unit, access.offset, access.size());
            let certain: Vec<_> = stream.accesses.iter().filter(|access| !access.is_guarded).map(place).collect();
            stream
                .accesses
                .iter_mut()
                .for_each(|access| access.needs_mask &= access.is_store || !certain.contains(&place(access)));
            if stream.writes() && (0..=nest.lane).any(|level| !stream.address.moves_with(level)) {
                return Err("each round writes the same place");
            }
        }
        if streams.all.len() > MOST_STREAMS { Err("it walks too many arrays") } else { Ok(streams) }
    }
}

/// Each value of the nest that is a [`Linear`].
struct Sums<'a> {
    f: &'a Function,
    nest: &'a Nest<'a>,
    pointer_bits: u16,
    known: FxHashMap<Value, Linear>,
}

impl<'a> Sums<'a> {
    fn new(f: &'a Function, nest: &'a Nest<'a>, pointer_bits: u16) -> Self {
        let mut sums = Self { f, nest, pointer_bits, known: FxHashMap::default() };
        for &block in nest.blocks(0) {
            if let Some(level) = nest.members.iter().position(|member| member.header == block) {
                for (index, &param) in f[block].params.iter().enumerate() {
                    sums.known.extend(sums.stepped(level, index).map(|sum| (param, sum)));
                }
            }
            for &inst in &f[block].insts {
                sums.known.extend(sums.computed(inst).map(|sum| (f.result(inst), sum)));
            }
        }
        sums
    }

    fn of(&self, value: Value) -> Option<Linear> {
        match self.f.ty(value) {
            ty if ty.is_float() || ty.bits(self.pointer_bits) < self.pointer_bits => None,
            _ if self.nest.is_invariant(self.f, value) => Some(Linear::invariant(self.f, value)),
            _ => self.known.get(&value).cloned(),
        }
    }

    fn stepped(&self, level: Level, index: usize) -> Option<Linear> {
        let member = &self.nest.members[level];
        let moved = member.steps[index]?.linear(self.f).times(&Linear::rounds(level))?;
        self.of(member.induction.entry.arg(self.f, index))?.plus(&moved)
    }

    fn computed(&self, inst: Inst) -> Option<Linear> {
        let (f, arg) = (self.f, |index| self.of(self.f.arg(inst, index)));
        match f[inst].op {
            Op::Add | Op::PtrAdd => arg(0)?.plus(&arg(1)?),
            Op::Sub => arg(0)?.plus(&arg(1)?.times(&Linear::number(-1))?),
            Op::Xor if f.signed(f.arg(inst, 1)) == Some(-1) => arg(1)?.plus(&arg(0)?.times(&Linear::number(-1))?),
            Op::Mul => arg(0)?.times(&arg(1)?),
            Op::Shl => {
                let count = f.unsigned(f.arg(inst, 1)).filter(|&count| count < self.pointer_bits.into())?;
                arg(0)?.times(&Linear::number(1 << count))
            }
            Op::Trunc => arg(0),
            _ => None,
        }
    }
}
