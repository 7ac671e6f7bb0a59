//! What the checker knows at one point of the code.
//!
//! The stack is known byte by byte. Other memory is known by region: what one argument points to, or one global. A
//! value notes the regions that it was computed from, and as an address it reaches only those.

use std::ops::{BitOr, Range};

use flagmir_mir::target::Units;
use flagmir_mir::{Item, Module, Symbol};
use rustc_hash::FxHashMap;

/// What is known of a register or of some bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Taint {
    pub is_secret: bool,
    /// A bit for each region that it may point into.
    regions: u128,
    /// Its distance from the first stack pointer, if it is the stack pointer or a frame pointer.
    pub position: Option<i64>,
}

/// The regions that always exist. The first stands for all memory, and so for any region beyond the last bit.
const ANYWHERE: u128 = 1;
const CONSTANTS: u128 = 2;
const STACK: u128 = 4;

const WHOLE_STACK: Range<i64> = -(1 << 40)..1 << 40;

impl Taint {
    pub fn secret_if(is_secret: bool) -> Self {
        Self { is_secret, ..Self::default() }
    }

    pub fn on_stack(position: Option<i64>) -> Self {
        Self { position, ..Self::pointing(STACK) }
    }

    fn pointing(regions: u128) -> Self {
        Self { regions, ..Self::default() }
    }

    /// What holds whichever of the two it is.
    fn or_else(self, other: Self) -> Self {
        if self == other { self } else { self | other }
    }
}

/// What holds of a value that is computed from both.
impl BitOr for Taint {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { is_secret: self.is_secret || other.is_secret, regions: self.regions | other.regions, position: None }
    }
}

/// Disjoint runs of bytes, in order. Nothing has been stored in the others.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Stack(Vec<(Range<i64>, Taint)>);

impl Stack {
    fn overlapping(&self, bytes: &Range<i64>) -> Range<usize> {
        let first = self.0.partition_point(|(run, _)| run.end <= bytes.start);
        first..first + self.0[first..].partition_point(|(run, _)| run.start < bytes.end)
    }

    fn read(&self, bytes: Range<i64>) -> Taint {
        match &self.0[self.overlapping(&bytes)] {
            [(run, whole)] if *run == bytes => *whole,
            parts => parts.iter().fold(Taint::default(), |all, &(_, part)| all | part),
        }
    }

    /// Gives each of the bytes what `change` makes of what it held.
    fn update(&mut self, bytes: Range<i64>, change: impl Fn(Option<Taint>) -> Option<Taint>) {
        let (touched, mut done, mut runs) = (self.overlapping(&bytes), bytes.start, Vec::new());
        let mut add = |run: Range<i64>, taint: Option<Taint>| {
            runs.extend(taint.filter(|_| !run.is_empty()).map(|taint| (run, taint)))
        };
        for (run, old) in self.0[touched.clone()].iter().cloned() {
            let inside = run.start.max(bytes.start)..run.end.min(bytes.end);
            add(run.start..inside.start, Some(old));
            add(done..inside.start, change(None));
            done = inside.end;
            add(inside, change(Some(old)));
            add(done..run.end, Some(old));
        }
        add(done..bytes.end, change(None));
        self.0.splice(touched, runs);
    }

    pub fn replace(&mut self, bytes: Range<i64>, taint: Taint) {
        self.update(bytes.clone(), |_| None);
        self.update(bytes, |_| Some(taint));
    }

    fn add(&mut self, bytes: Range<i64>, taint: Taint) {
        self.update(bytes, |old| Some(old.map_or(taint, |old| old.or_else(taint))));
    }

    /// Forgets the frames of functions that have returned.
    pub fn cut_below(&mut self, position: i64) {
        self.update(WHOLE_STACK.start..position, |_| None);
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct State {
    pub registers: Vec<Taint>,
    pub secret_flags: Units,
    pub stack: Stack,
    /// What may have been stored in each region that is not on the stack.
    stored: Vec<Taint>,
}

impl State {
    pub fn new(registers: usize) -> Self {
        let registers = vec![Taint::default(); registers];
        Self { registers, secret_flags: Units::NONE, stack: Stack::default(), stored: Vec::new() }
    }

    fn store_in(&mut self, region: usize, taint: Taint) {
        self.stored.resize(self.stored.len().max(region + 1), Taint::default());
        self.stored[region] = self.stored[region] | taint;
    }

    /// Makes this hold on another path too, and says whether that changes it.
    pub fn join(&mut self, other: &State) -> bool {
        let before = self.clone();
        self.registers.iter_mut().zip(&other.registers).for_each(|(own, &other)| *own = own.or_else(other));
        self.secret_flags = self.secret_flags | other.secret_flags;
        other.stack.0.iter().for_each(|(run, taint)| self.stack.add(run.clone(), *taint));
        other.stored.iter().enumerate().for_each(|(region, &taint)| self.store_in(region, taint));
        *self != before
    }
}

/// Where an access goes.
#[derive(Clone)]
pub(super) enum Reach {
    Exactly(Range<i64>),
    /// Anywhere that this address may point.
    Through(Taint),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Region {
    Stack(Range<i64>),
    Global(Symbol),
    Other(usize),
}

/// The regions met so far, each with what it holds at the start.
pub(super) struct Regions<'a> {
    module: &'a Module,
    all: Vec<(Region, Taint)>,
    bits: FxHashMap<Region, u128>,
    secret_globals: Vec<Symbol>,
}

impl<'a> Regions<'a> {
    pub fn new(module: &'a Module) -> Self {
        let all =
            [Region::Other(0), Region::Other(1), Region::Stack(WHOLE_STACK)].map(|region| (region, Taint::default()));
        Self { module, all: all.to_vec(), bits: FxHashMap::default(), secret_globals: Vec::new() }
    }

    /// A pointer into a region. What that holds at the start may point into the region itself, or to `others`.
    fn pointer(&mut self, region: Region, others: u128) -> Taint {
        Taint::pointing(*self.bits.entry(region).or_insert_with_key(|region| {
            let Some(bit) = 1u128.checked_shl(self.all.len() as u32) else { return ANYWHERE };
            self.all.push((region.clone(), Taint::pointing(bit | others)));
            bit
        }))
    }

    /// A pointer to a new region.
    pub fn argument(&mut self, state: &mut State, is_secret: bool) -> Taint {
        let pointer = self.pointer(Region::Other(self.all.len()), 0);
        self.write(state, Reach::Through(pointer), Taint::secret_if(is_secret));
        pointer
    }

    pub fn keep_secret(&mut self, global: Symbol, state: &mut State) {
        self.secret_globals.push(global);
        let pointer = self.symbol(global);
        self.write(state, Reach::Through(pointer), Taint::secret_if(true));
    }

    pub fn symbol(&mut self, symbol: Symbol) -> Taint {
        let data = self.module.symbols[symbol].data.as_ref();
        let has_pointers = data.is_some_and(|data| data.items.iter().any(|item| matches!(item, Item::Address(..))));
        if data.is_some_and(|data| !data.writable) && !has_pointers && !self.secret_globals.contains(&symbol) {
            return Taint::pointing(CONSTANTS);
        }
        self.pointer(Region::Global(symbol), if has_pointers { ANYWHERE } else { 0 })
    }

    pub fn slot(&mut self, bytes: Range<i64>) -> Taint {
        self.pointer(Region::Stack(bytes), 0)
    }

    /// An address that was made from no pointer may be any.
    fn reached(&self, address: Taint) -> impl Iterator<Item = (usize, &(Region, Taint))> {
        let bits = if address.regions == 0 || address.regions & ANYWHERE != 0 { !0 } else { address.regions };
        self.all.iter().enumerate().filter(move |&(index, _)| bits >> index & 1 != 0)
    }

    /// Whether a register or memory may hold a pointer to the stack below this position.
    pub fn reaches_below(&self, state: &State, position: i64) -> bool {
        let held = state.registers.iter().chain(&state.stored).chain(state.stack.0.iter().map(|(_, taint)| taint));
        let all = held
            .filter(|taint| taint.position.is_none_or(|at| at < position))
            .fold(Taint::default(), |all, &taint| all | taint);
        all.regions != 0
            && self
                .reached(all)
                .any(|(_, (region, _))| matches!(region, Region::Stack(bytes) if bytes.start < position))
    }

    pub fn read(&self, state: &State, reach: Reach) -> Taint {
        let address = match reach {
            Reach::Exactly(bytes) => return state.stack.read(bytes),
            Reach::Through(address) => address,
        };
        let stored = |index: usize| state.stored.get(index).copied().unwrap_or_default();
        self.reached(address).fold(Taint::default(), |all, (index, (region, first))| match region {
            Region::Stack(bytes) => all | state.stack.read(bytes.clone()),
            _ if 1 << index == CONSTANTS => all,
            // A store that could go anywhere also went to the regions that were not yet met.
            _ => all | *first | stored(index) | stored(0),
        })
    }

    /// Notes that a value may have been stored.
    pub fn write(&self, state: &mut State, reach: Reach, taint: Taint) {
        let address = match reach {
            Reach::Exactly(bytes) => return state.stack.add(bytes, taint),
            Reach::Through(address) => address,
        };
        for (index, (region, _)) in self.reached(address) {
            match region {
                Region::Stack(bytes) => state.stack.add(bytes.clone(), Taint { position: None, ..taint }),
                _ => state.store_in(index, taint),
            }
        }
    }
}
