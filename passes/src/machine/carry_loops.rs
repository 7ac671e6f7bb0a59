//! Assigns carries to flags: removes the round trip through a register wherever the unit can keep the value instead,
//! within a block, between blocks, and round loops.
//!
//! ```text
//! loop(c):                               cf0 = restore c0
//!     cf1 = restore c                loop(cf):
//!     s, cf2 = adc a, b, cf1   =>        s, cf2 = adc a, b, cf
//!     c2 = save cf2                      k2, zf = dec k
//!     k2, zf = sub k, 1                  jne zf, loop(cf2), done
//!     jne zf, loop(c2), done         done:
//!                                        c2 = save cf2
//! ```
//!
//! A forward sweep finds what each unit would hold if every instruction that can give way did. A block parameter is
//! assumed to arrive in its unit until a sweep shows that this does not pay. Each use is then decided alone, so one
//! obstacle costs one round trip and no more.

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::{Flow, Homes, LiveUnits, UseCounts};
use flagmir_mir::target::{Meaning, Unit, Units};
use flagmir_mir::{Block, Def, Function, Inst, Op, Result, Sequence, Type, Value};

use super::Meanings;
use super::keep_flags::Obstacles;
use crate::Context;

/// Where a bit can be had in a flag.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Source {
    /// The flag that the bit was saved from. A parameter stands for the flag parameter that it may get.
    flag: Value,
    unit: Unit,
    inverted: bool,
}

/// The [`Source::flag`] in each unit.
type Contents = [Option<Value>; Unit::LIMIT];

#[derive(Clone, Copy)]
struct Candidate {
    block: Block,
    index: usize,
    param: Value,
}

struct Plan<'a> {
    obstacles: Obstacles<'a>,
    flow: &'a Flow,
    live: LiveUnits,
    sources: SecondaryMap<Value, Option<Source>>,
    candidates: Vec<Candidate>,
    /// By block number.
    on_entry: Vec<Contents>,
    on_exit: Vec<Contents>,
    /// The restores that can go: their flags, and the flags that stand in for them.
    forwarded: Vec<(Value, Value)>,
    /// Whether a flag is read by one of those, or passed to another parameter.
    is_read: SecondaryMap<Value, bool>,
    /// For remarks: the instruction that ended a flag's stay in its unit.
    evicted_by: SecondaryMap<Value, Option<Inst>>,
}

pub fn carry_loops(f: &mut Function, cx: &mut Context) -> Result<()> {
    let machine = cx.machine();
    let Some(meanings) = Meanings::if_any_save(f, machine) else {
        let flow = cx.flow(f);
        flow.loops().for_each(|this| cx.remark_on_loop(f, &flow, this, || NO_CARRY.into()));
        return Ok(());
    };
    f.split_critical_edges();
    let flow = cx.ordered_flow(f);
    let mut plan = Plan::new(f, &flow, Obstacles { machine, meanings, uses: UseCounts::new(f) });
    let wished = plan.candidates.clone();
    // Each round drops a candidate. The last resort bounds the time on code that drops them one by one.
    for round in 0.. {
        plan.sweep(f);
        if !plan.drop_unprofitable(f, round >= 16) {
            break;
        }
    }
    if cx.settings.remarks {
        plan.remark(f, cx, &wished);
    }
    plan.apply(f);
    f.remove_dead_code(Some(machine));
    plan.obstacles.clear_away(f, &flow);
    Ok(())
}

const NO_CARRY: &str = "no carry crosses the back edge";

impl<'a> Plan<'a> {
    fn new(f: &Function, flow: &'a Flow, obstacles: Obstacles<'a>) -> Self {
        let mut sources = SecondaryMap::<Value, Option<Source>>::with_capacity(f.value_count());
        let carries = Units::of(obstacles.machine.carry_units());
        for inst in f.all_insts() {
            if let Meaning::Save { flag, inverted } = obstacles.meanings.of(inst) {
                let unit = f.ty(flag).unit().filter(|&unit| carries.contains(unit));
                sources[f.result(inst)] = unit.map(|unit| Source { flag, unit, inverted });
            }
        }
        let (live, mut candidates) = (LiveUnits::new(f, flow), Vec::new());
        let mut is_growing = true;
        while std::mem::take(&mut is_growing) {
            for &block in &flow.order()[1..] {
                let params = &f[block].params;
                if !live.on_entry(flow, block).is_empty() || params.iter().any(|&param| f.ty(param).unit().is_some()) {
                    continue;
                }
                for (index, &param) in params.iter().enumerate() {
                    // The last predecessor is the back edge, if there is one.
                    let Some(source) = flow.incoming(f, block, index).filter_map(|arg| sources[arg]).last() else {
                        continue;
                    };
                    if !params
                        .iter()
                        .any(|&other| sources[other].is_some_and(|taken| other == param || taken.unit == source.unit))
                    {
                        sources[param] = Some(Source { flag: param, ..source });
                        candidates.push(Candidate { block, index, param });
                        is_growing = true;
                    }
                }
            }
        }
        // A join of constants that only feeds another parameter arrives in that one's flag.
        for at in 0..candidates.len() {
            let Candidate { block, index, param } = candidates[at];
            for arg in flow.incoming(f, block, index) {
                let (Def::Param(home), Some(source), None) = (f.def(arg), sources[param], sources[arg]) else {
                    continue;
                };
                let index = f[home].params.iter().position(|&other| other == arg).expect("it is a parameter");
                let is_taken = |&other: &Value| {
                    f.ty(other).unit().is_some() || sources[other].is_some_and(|taken| taken.unit == source.unit)
                };
                let is_free = live.on_entry(flow, home).is_empty() && !f[home].params.iter().any(is_taken);
                if home != f.entry() && is_free && flow.incoming(f, home, index).all(|arg| f.signed(arg).is_some()) {
                    sources[arg] = Some(Source { flag: arg, ..source });
                    candidates.push(Candidate { block: home, index, param: arg });
                }
            }
        }
        let blank = vec![Contents::default(); flow.order().len()];
        let (forwarded, is_read, evicted_by) = Default::default();
        Self {
            obstacles,
            flow,
            live,
            sources,
            candidates,
            on_entry: blank.clone(),
            on_exit: blank,
            forwarded,
            is_read,
            evicted_by,
        }
    }

    /// The flag that holds `bit` in this unit and polarity.
    fn held(&self, contents: &Contents, bit: Value, unit: Unit, inverted: bool) -> Option<Value> {
        let source = self.sources[bit].filter(|source| (source.unit, source.inverted) == (unit, inverted))?;
        contents[unit.index()].filter(|&flag| flag == source.flag)
    }

    fn sweep(&mut self, f: &Function) {
        self.forwarded.clear();
        self.is_read.clear();
        for (number, &block) in self.flow.order().iter().enumerate() {
            // Nothing but a parameter is carried into a loop.
            let exits = self.flow.predecessors(block).iter().map(|from| self.flow.number(from.block));
            let known = exits.map(|from| if from < number { self.on_exit[from] } else { Contents::default() });
            let mut contents = known
                .reduce(|a, b| std::array::from_fn(|unit| a[unit].filter(|_| a[unit] == b[unit])))
                .unwrap_or_default();
            for source in f[block].params.iter().filter_map(|&param| self.sources[param]) {
                contents[source.unit.index()] = Some(source.flag);
            }
            self.on_entry[number] = contents;
            let test = self.obstacles.zero_test(f, block);
            for &inst in &f[block].insts {
                if let Some((bit, flag, inverted)) = self.obstacles.plain_restore(f, inst)
                    && let Some(held) = f.ty(flag).unit().and_then(|unit| self.held(&contents, bit, unit, inverted))
                {
                    self.forwarded.push((flag, held));
                    self.is_read[held] = true;
                    continue;
                }
                let written = self.obstacles.must_write(f, inst, test);
                for unit in written.iter() {
                    contents[unit.index()].take().inspect(|&evicted| self.evicted_by[evicted] = Some(inst));
                }
                for &result in &f[inst].results {
                    f.ty(result)
                        .unit()
                        .filter(|&unit| written.contains(unit))
                        .inspect(|unit| contents[unit.index()] = Some(result));
                }
            }
            self.on_exit[number] = contents;
        }
        for candidate in &self.candidates {
            for at in 0..self.flow.predecessors(candidate.block).len() {
                self.arriving(f, *candidate, at)
                    .filter(|&flag| flag != candidate.param)
                    .inspect(|&flag| self.is_read[flag] = true);
            }
        }
    }

    /// The flag in which a candidate's bit leaves the block's predecessor number `at`.
    fn arriving(&self, f: &Function, candidate: Candidate, at: usize) -> Option<Value> {
        let (from, Source { unit, inverted, .. }) =
            (self.flow.predecessors(candidate.block)[at], self.sources[candidate.param]?);
        self.held(&self.on_exit[self.flow.number(from.block)], from.arg(f, candidate.index), unit, inverted)
    }

    fn constant(&self, f: &Function, bit: Value) -> Option<i128> {
        match self.obstacles.meanings.of_value(f, bit) {
            Meaning::Constant(constant) => Some(constant.into()),
            _ if f.ty(bit) == Type::I1 => f.signed(bit).map(|constant| constant & 1),
            _ => f.signed(bit),
        }
    }

    fn pays(&self, f: &Function, candidate: Candidate) -> bool {
        let (mut arrives, mut needs_restore, mut is_header) = (false, false, false);
        for (at, from) in self.flow.predecessors(candidate.block).iter().enumerate() {
            let (is_held, goes_back) = (
                self.arriving(f, candidate, at).is_some(),
                self.flow.number(from.block) >= self.flow.number(candidate.block),
            );
            if goes_back && !is_held {
                return false;
            }
            arrives |= is_held;
            is_header |= goes_back;
            needs_restore |= !is_held && self.constant(f, from.arg(f, candidate.index)).is_none();
        }
        // A join that only wants the bit still gains: one save serves all its predecessors.
        (arrives || !needs_restore)
            && (self.is_read[candidate.param]
                || (arrives && !is_header && !needs_restore && self.is_a_bit(f, candidate)))
    }

    /// Whether saving the parameter's flag gives the parameter back.
    fn is_a_bit(&self, f: &Function, candidate: Candidate) -> bool {
        let is_bit = |arg| {
            matches!(self.constant(f, arg), Some(0 | 1))
                || matches!(self.obstacles.meanings.of_value(f, arg), Meaning::Save { .. })
        };
        let ty = f.ty(candidate.param);
        ty == Type::I1 || (ty == Type::I8 && self.flow.incoming(f, candidate.block, candidate.index).all(is_bit))
    }

    fn drop_unprofitable(&mut self, f: &Function, drop_all: bool) -> bool {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            self.candidates.iter().partition(|&&candidate| !drop_all && self.pays(f, candidate));
        dropped.iter().for_each(|candidate: &Candidate| self.sources[candidate.param] = None);
        self.candidates = kept;
        !dropped.is_empty()
    }

    fn apply(&mut self, f: &mut Function) {
        let machine = self.obstacles.machine;
        let sunk = self.plan_sinking(f);
        // From here on, a parameter's own flag stands where the parameter stood for it.
        let mut flags = flagmir_mir::ValueMap::default();
        self.candidates.sort_by_key(|candidate| (candidate.block, candidate.index));
        for &Candidate { block, param, .. } in &self.candidates {
            flags.set(param, f.add_param(block, Type::Flag(self.sources[param].expect("it is a candidate").unit)));
        }
        for together in self.candidates.chunk_by(|a, b| a.block == b.block) {
            let block = together[0].block;
            let on_entry = &self.on_entry[self.flow.number(block)];
            let in_use: Units =
                machine.carry_units().iter().copied().filter(|unit| on_entry[unit.index()].is_some()).collect();
            for (at, from) in self.flow.predecessors(block).iter().enumerate() {
                let source = |candidate: &Candidate| self.sources[candidate.param].expect("it is a candidate");
                let missing = together.iter().filter(|&&candidate| self.arriving(f, candidate, at).is_none());
                let mut keep = in_use - missing.map(|candidate| source(candidate).unit).collect();
                let mut is_restoring = false;
                for candidate in together {
                    let flag = self.arriving(f, *candidate, at).map(|flag| flags.get(flag)).unwrap_or_else(|| {
                        let (bit, Source { unit, inverted, .. }) = (from.arg(f, candidate.index), source(candidate));
                        let bit = self.constant(f, bit).map_or(bit, |constant| f.constant(Type::I8, constant));
                        let kept = keep;
                        keep = keep.with(unit);
                        let at_hand = f
                            .signed(bit)
                            .filter(|_| self.is_untouched(f, from.block))
                            .and_then(|bit| self.constant_flag(f, from.block, unit, (bit != 0) != inverted));
                        is_restoring |= at_hand.is_none();
                        at_hand.filter(|_| !is_restoring).unwrap_or_else(|| {
                            Sequence::at_end(f, from.block, |out| machine.restore(out, bit, unit, inverted, kept))
                        })
                    });
                    from.edge_mut(f).args.push(flag);
                }
            }
        }
        let saved_again = self.candidates.iter().filter(|&&candidate| self.is_a_bit(f, candidate));
        let saved_again: Vec<_> = saved_again.map(|candidate| (candidate.block, candidate.param)).collect();
        let save_at_start = |f: &mut Function, block: Block, bit: Value| {
            let Source { flag, inverted, .. } = self.sources[bit].expect("it has a source");
            let mut out = Sequence::new(f, f[f[block].insts[0]].place);
            let saved = machine.save(&mut out, flags.get(flag), inverted);
            out.f[block].insts.splice(..0, out.insts);
            saved
        };
        for (block, bit) in sunk {
            let saved = save_at_start(f, block, bit);
            f.rewrite_uses_in(block, |_, value| if value == bit { saved } else { value });
        }
        for (block, param) in saved_again {
            let saved = save_at_start(f, block, param);
            f.replace(param, saved);
        }
        self.forwarded.iter().for_each(|&(restored, held)| f.replace(restored, flags.get(held)));
    }

    /// Whether a block only passes on what the branch before it leaves, where no carry is on its way.
    fn is_untouched(&self, f: &Function, block: Block) -> bool {
        let carries = self.obstacles.machine.carry_units();
        let [from] = self.flow.predecessors(block) else { return false };
        let is_idle = |contents: &Contents| carries.iter().all(|unit| contents[unit.index()].is_none());
        f[block].insts.len() == 1
            && is_idle(&self.on_exit[self.flow.number(from.block)])
            && self.live.on_entry(self.flow, from.block).is_empty()
    }

    /// The flag that the compare before such a block leaves in the unit, if it is always this constant.
    fn constant_flag(&self, f: &mut Function, block: Block, unit: Unit, is_set: bool) -> Option<Value> {
        let (before, table) = (self.flow.predecessors(block)[0].block, self.obstacles.machine.table());
        let &[.., compare, branch] = &f[before].insts[..] else { return None };
        let (Op::Machine(opcode), true) = (f[compare].op, table.units_written(f[branch].op).is_empty()) else {
            return None;
        };
        let effects = table.row(opcode).flags;
        let named = f[compare].results.iter().copied().find(|&result| f.ty(result) == Type::Flag(unit));
        if is_set { effects.sets } else { effects.clears }
            .contains(unit)
            .then(|| named.unwrap_or_else(|| f.add_result(compare, Type::Flag(unit))))
    }

    /// The blocks outside a loop that use a bit saved inside it, and can save it themselves.
    fn plan_sinking(&self, f: &Function) -> Vec<(Block, Value)> {
        let (homes, mut sunk) = (self.flow.has_loops().then(|| Homes::new(f)), Vec::new());
        let Some(homes) = homes else { return sunk };
        for (&block, contents) in
            self.flow.order().iter().zip(&self.on_entry).filter(|(_, contents)| contents.iter().any(Option::is_some))
        {
            let first = sunk.len();
            f.for_each_use(block, |bit| {
                let is_held =
                    self.sources[bit].is_some_and(|source| contents[source.unit.index()] == Some(source.flag));
                let is_deeper = || homes.of(f, bit).is_some_and(|home| self.flow.depth(home) > self.flow.depth(block));
                if is_held
                    && is_deeper()
                    && (f.producer(bit).is_some() || f.ty(bit) == Type::I1)
                    && !sunk[first..].contains(&(block, bit))
                {
                    sunk.push((block, bit));
                }
            });
        }
        sunk
    }

    fn remark(&self, f: &Function, cx: &mut Context, wished: &[Candidate]) {
        let table = self.obstacles.machine.table();
        for this in self.flow.loops() {
            let header = self.flow[this].header;
            let describe = |candidate: &Candidate| {
                if let Some(source) = self.sources[candidate.param] {
                    return format!("a carry stays in {} round the loop", table.units[source.unit.index()]);
                }
                let saved = self.flow.incoming(f, header, candidate.index).filter_map(|arg| self.sources[arg]).last();
                let culprit = self.evicted_by[candidate.param]
                    .filter(|&inst| !matches!(self.obstacles.meanings.of(inst), Meaning::Restore { .. }));
                match culprit.or(saved.and_then(|source| self.evicted_by[source.flag])) {
                    Some(inst) => {
                        let name = if let Op::Machine(opcode) = f[inst].op {
                            table.row(opcode).name.concat()
                        } else {
                            f[inst].op.name().into()
                        };
                        let line = if f[inst].place.is_known() {
                            format!(" at line {}", f[inst].place.line)
                        } else {
                            String::new()
                        };
                        format!("a carry is saved and restored each time round: `{name}`{line} overwrites its flag")
                    }
                    None => "a carry is saved each time round: nothing reads it from its flag".to_owned(),
                }
            };
            let messages: Vec<String> =
                wished.iter().filter(|candidate| candidate.block == header).map(describe).collect();
            cx.remark_on_loop(f, self.flow, this, || {
                if messages.is_empty() { NO_CARRY.into() } else { messages.join("; ") }
            });
        }
    }
}
