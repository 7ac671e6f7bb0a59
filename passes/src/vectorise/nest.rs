//! What must be known of a loop, and of those inside it, to run several of its rounds side by side.

use flagmir_mir::analysis::induction::{Count, Induction};
use flagmir_mir::analysis::{Entry, Flow, Homes, Loop};
use flagmir_mir::{Block, Def, Emit, Function, Inst, Op, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Refusal;
use super::linear::{Level, Linear};
use super::reduction::Reduction;
use super::streams::Streams;

/// A value differs from lane to lane, from row to row of a tile, or both.
pub(super) type Variation = u8;
pub(super) const BY_LANE: Variation = 1;
pub(super) const BY_ROW: Variation = 2;

/// The most loops that may enclose each other in a nest.
const DEEPEST: u32 = 4;

/// What each round adds to a loop's parameter.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Number(i64),
    Invariant(Value),
}

impl Step {
    pub fn linear(self, f: &Function) -> Linear {
        match self {
            Step::Number(number) => Linear::number(number),
            Step::Invariant(value) => Linear::invariant(f, value),
        }
    }

    /// What `rounds` rounds add, in an integer type.
    pub fn times(self, out: &mut impl Emit, rounds: Value, ty: Type) -> Value {
        let step = match self {
            Step::Number(number) => out.int(ty, number),
            Step::Invariant(value) => out.resize(value, ty, true),
        };
        let rounds = out.resize(rounds, ty, true);
        out.mul(rounds, step)
    }
}

/// A loop with one way in and one way out, which is at the end of its body.
pub(super) struct Member<'a> {
    pub induction: Induction<'a>,
    pub header: Block,
    pub exit: Entry,
    /// If its number of rounds can be computed before the nest.
    pub count: Option<Count>,
    /// For each parameter.
    pub steps: SmallVec<[Option<Step>; 4]>,
}

/// Blocks that run as straight code, because the branches among them vary.
pub(super) struct Unit {
    pub items: Vec<Item>,
    /// Its terminator ends the unit.
    pub last: Block,
}

#[derive(Clone, Copy)]
pub(super) enum Item {
    /// Gives a block its parameters, and says whether only some lanes reach it.
    Enter(Block, bool),
    /// An instruction, with its block if only some lanes reach that.
    Run(Inst, Option<Block>),
    /// Gives the parameter of the reduction of this number, which only waits, what the lane before has for it.
    Pass(usize),
}

pub(super) struct Nest<'a> {
    pub flow: &'a Flow,
    homes: &'a Homes,
    pub members: Vec<Member<'a>>,
    /// The loop whose rounds become lanes. If it is not level 0, the rounds of that are the rows of a tile.
    pub lane: Level,
    /// By their first blocks, in order.
    pub units: Vec<(Block, Unit)>,
    pub reductions: Vec<Reduction>,
    pub streams: Streams,
    variations: FxHashMap<Value, Variation>,
    /// What the loops compute besides addresses, which are made afresh.
    needed: FxHashSet<Value>,
}

impl<'a> Nest<'a> {
    /// `top` is `lane`, or the loop round it.
    pub fn new(
        f: &Function,
        flow: &'a Flow,
        homes: &'a Homes,
        [top, lane]: [Loop; 2],
        cx: &crate::Context,
    ) -> Result<Self, Refusal> {
        let (members, units, reductions, streams, variations, needed) = Default::default();
        let mut nest = Self {
            flow,
            homes,
            members,
            lane: usize::from(top != lane),
            units,
            reductions,
            streams,
            variations,
            needed,
        };
        flow.preheader(top).ok_or("it has no block of its own before it")?;
        for &block in &flow[top].blocks {
            if let Some(this) = flow.loop_of(block).filter(|&this| flow[this].header == block) {
                if this != top && !flow.contains(lane, block) || flow[this].depth >= flow[top].depth + DEEPEST {
                    return Err("it holds too many loops");
                }
                let member = nest.member(f, top, this, cx.traits().pointer_bits)?;
                nest.members.push(member);
            }
        }
        for level in 0..=nest.lane {
            let member = &nest.members[level];
            member.count.ok_or("its number of rounds is not known before it")?;
            for (index, step) in member.steps.iter().enumerate() {
                if step.is_none() && top == lane {
                    let reduction = Reduction::find(f, flow, member, index, cx.settings.fast_math)?;
                    nest.reductions.push(reduction);
                } else if step.is_none() || !nest.is_invariant(f, member.induction.entry.arg(f, index)) {
                    return Err("a value passes from round to round");
                }
            }
        }
        nest.find_variations(f)?;
        nest.order_waiting_values(f).ok_or("a value passes from round to round")?;
        nest.streams = Streams::find(f, &nest, cx.traits().pointer_bits)?;
        nest.find_needs(f)?;
        Ok(nest)
    }

    fn member(&self, f: &Function, top: Loop, this: Loop, pointer_bits: u16) -> Result<Member<'a>, Refusal> {
        let (flow, header) = (self.flow, self.flow[this].header);
        let induction =
            Induction::new(f, flow, self.homes, this, None, pointer_bits).ok_or("it has several ways in or round")?;
        let exits: SmallVec<[Entry; 2]> = flow.exits(f, this).collect();
        let exit = match *exits {
            [exit] if exit.block == induction.latch.block && f[exit.block].edges.len() == 2 => exit,
            _ => return Err("it can end early"),
        };
        let is_fixed = |value| flow.is_invariant(f, self.homes, top, value);
        let test =
            induction.exit_test(f).filter(|test| is_fixed(test.counter.start) && test.limit.is_none_or(is_fixed));
        let step = |(index, &param): (usize, &Value)| {
            let next = induction.latch.arg(f, index);
            let added = [Op::Add, Op::PtrAdd].into_iter().find_map(|op| match f.made_by(next, op)? {
                [from, step] | [step, from] if from == param && is_fixed(step) => Some(Step::Invariant(step)),
                _ => None,
            });
            induction.counter(param).map(|counter| Step::Number(counter.step)).or(added)
        };
        let steps = f[header].params.iter().enumerate().map(step).collect();
        Ok(Member { count: test.and_then(|test| induction.count(f, &test).ok()), steps, induction, header, exit })
    }

    pub fn blocks(&self, level: Level) -> &'a [Block] {
        &self.flow[self.members[level].induction.this].blocks
    }

    pub fn contains(&self, level: Level, block: Block) -> bool {
        self.flow.contains(self.members[level].induction.this, block)
    }

    /// The innermost loop that holds a block of the nest.
    pub fn level_of(&self, block: Block) -> Level {
        (0..self.members.len()).rfind(|&level| self.contains(level, block)).unwrap_or(0)
    }

    pub fn is_invariant(&self, f: &Function, value: Value) -> bool {
        self.members[0].induction.is_invariant(f, value)
    }

    pub fn home(&self, f: &Function, value: Value) -> Option<Block> {
        self.homes.of(f, value)
    }

    pub fn variation(&self, value: Value) -> Variation {
        self.variations.get(&value).copied().unwrap_or(0)
    }

    pub fn variation_of(&self, f: &Function, inst: Inst) -> Variation {
        f[inst].args.iter().fold(0, |all, &arg| all | self.variation(arg))
    }

    pub fn is_needed(&self, value: Value) -> bool {
        self.needed.contains(&value)
    }

    /// The unit that is the whole body of a loop.
    pub fn only_unit(&self, level: Level) -> Option<&Unit> {
        let member = &self.members[level];
        self.units
            .iter()
            .find(|(first, unit)| *first == member.header && unit.last == member.exit.block)
            .map(|(_, unit)| unit)
    }

    /// The values of a loop that code after it needs.
    pub fn leaving(&self, f: &Function, level: Level) -> Vec<Value> {
        let exit = self.members[level].exit;
        let mut used = f[exit.block].edges[exit.edge as usize].args.to_vec();
        for &block in self.blocks(0).iter().filter(|&&block| !self.contains(level, block)) {
            f.for_each_use(block, |value| used.push(value));
        }
        used.retain(|&value| self.is_needed(value) && !self.members[level].induction.is_invariant(f, value));
        used.sort_unstable();
        used.dedup();
        used
    }

    fn vary(&mut self, value: Value, variation: Variation) -> bool {
        let is_new = variation & !self.variation(value) != 0;
        if is_new {
            *self.variations.entry(value).or_default() |= variation;
        }
        is_new
    }

    fn find_variations(&mut self, f: &Function) -> Result<(), Refusal> {
        for level in 0..=self.lane {
            let variation = if level == self.lane { BY_LANE } else { BY_ROW };
            f[self.members[level].header].params.iter().for_each(|&param| _ = self.vary(param, variation));
        }
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in self.blocks(0) {
                for (index, &param) in f[block].params.iter().enumerate() {
                    let variation = self.flow.incoming(f, block, index).fold(0, |all, arg| all | self.variation(arg));
                    changed |= self.vary(param, variation);
                }
                for &inst in &f[block].insts {
                    changed |=
                        f[inst].results.first().is_some_and(|&result| self.vary(result, self.variation_of(f, inst)));
                }
            }
            self.find_units(f)?;
            let chosen = self.units.iter().flat_map(|(_, unit)| &unit.items).filter_map(|item| match *item {
                Item::Enter(block, _) => Some(&f[block].params),
                Item::Run(..) | Item::Pass(_) => None,
            });
            for param in chosen.flatten().copied().collect::<Vec<_>>() {
                changed |= self.vary(param, BY_LANE | BY_ROW);
            }
        }
        Ok(())
    }

    fn find_units(&mut self, f: &Function) -> Result<(), Refusal> {
        self.units.clear();
        let mut taken = SmallVec::<[Block; 8]>::new();
        for &first in self.blocks(0) {
            if taken.contains(&first) {
                continue;
            }
            let (mut unit, level) = (Unit { items: Vec::new(), last: first }, self.level_of(first));
            let mut pending = SmallVec::<[Block; 8]>::new();
            loop {
                let (block, is_guarded) = (unit.last, !pending.is_empty());
                let (&terminator, body) = f[block].insts.split_last().expect("a block has a terminator");
                unit.items.extend(body.iter().map(|&inst| Item::Run(inst, is_guarded.then_some(block))));
                let is_latch = block == self.members[level].exit.block;
                if !is_guarded && (self.variation_of(f, terminator) == 0 || (is_latch && level <= self.lane)) {
                    break;
                }
                pending.extend(f[block].edges.iter().map(|edge| edge.to));
                let next = pending.iter().copied().min_by_key(|&to| self.flow.number(to)).filter(|_| !is_latch);
                let next = next.ok_or("an inner loop's length varies")?;
                let entries = pending.iter().filter(|&&to| to == next).count();
                if entries != self.flow.predecessors(next).len() || self.level_of(next) != level || level < self.lane {
                    return Err("a loop lies under a branch that varies");
                }
                pending.retain(|to| *to != next);
                unit.items.push(Item::Enter(next, !pending.is_empty()));
                unit.last = next;
                taken.push(next);
            }
            self.units.push((first, unit));
        }
        Ok(())
    }

    /// Puts the code for each value that waits a round before all else, unless it depends on such a value or on a store.
    fn order_waiting_values(&mut self, f: &Function) -> Option<()> {
        if !self.reductions.iter().any(Reduction::waits) {
            return Some(());
        }
        let mut wanted: FxHashSet<Value> =
            self.reductions.iter().filter(|reduction| reduction.waits()).map(|reduction| reduction.next).collect();
        wanted.iter().all(|&next| self.variation(next) & BY_LANE != 0).then_some(())?;
        let [(_, unit)] = &mut self.units[..] else { return None };
        let (mut first, mut rest) = (Vec::new(), Vec::new());
        for &item in unit.items.iter().rev() {
            let Item::Run(inst, None) = item else { return None };
            if f[inst].results.iter().any(|result| wanted.contains(result)) {
                f[inst].is_removable(None).then_some(())?;
                wanted.extend(&f[inst].args);
                first.push(item);
            } else if f[inst].op == Op::Store
                && first.iter().any(|&item| matches!(item, Item::Run(load, _) if f[load].op == Op::Load))
            {
                return None;
            } else {
                rest.push(item);
            }
        }
        let passes = (0..self.reductions.len()).filter(|&at| self.reductions[at].waits()).map(Item::Pass);
        unit.items = first.into_iter().rev().chain(passes).chain(rest.into_iter().rev()).collect();
        self.reductions.iter().all(|reduction| !wanted.contains(&reduction.param)).then_some(())
    }

    fn find_needs(&mut self, f: &Function) -> Result<(), Refusal> {
        let own_level = |block| self.members[..=self.lane].iter().position(|member| member.header == block);
        let mut pending: Vec<Value> =
            self.reductions.iter().flat_map(|reduction| [reduction.param, reduction.next]).collect();
        for &block in self.blocks(0) {
            let closes_own_level = self.members[..=self.lane].iter().any(|member| member.exit.block == block);
            for &inst in &f[block].insts {
                match f[inst].op {
                    Op::Call(_) => pending.extend(&f[inst].results),
                    Op::Store => pending.push(f[inst].args[0]),
                    Op::Branch if !closes_own_level => pending.push(f[inst].args[0]),
                    _ => {}
                }
            }
        }
        while let Some(value) = pending.pop() {
            if self.is_invariant(f, value) || !self.needed.insert(value) {
                continue;
            }
            match f.def(value) {
                Def::Result(inst, _) if f[inst].op != Op::Load => pending.extend(&f[inst].args),
                Def::Param(block) if own_level(block).is_none() => {
                    let index = f[block].params.iter().position(|&param| param == value).unwrap_or(0);
                    pending.extend(self.flow.incoming(f, block, index));
                }
                _ => {}
            }
        }
        if self.lane > 0 && !self.leaving(f, self.lane).is_empty() {
            return Err("a row needs the last round's values");
        }
        Ok(())
    }
}
