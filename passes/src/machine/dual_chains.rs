//! Gives carry chains that overlap a unit each, so that neither has to leave the flags for the other.
//!
//! ```text
//! t, c2 = adc lo, hi, c          t, c2 = adcx lo, hi, c
//! s, d2 = adc t, x, d      =>    s, d2 = adox t, x, d
//! ```
//!
//! A chain is a set of adders joined by the bits that they save and restore, through block parameters too. Only the
//! adders and their round trips change here; removing the round trips is the next pass's work.

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::UseCounts;
use flagmir_mir::target::{Meaning, Unit, Units};
use flagmir_mir::{Block, Emit, Function, Inst, Result, Sequence, Type, Value};
use smallvec::SmallVec;

use super::Meanings;
use super::keep_flags::Obstacles;
use crate::Context;

/// An adder whose carries pass only through round trips.
#[derive(Clone, Copy)]
struct Link {
    bit_in: Option<Value>,
    save: Option<Inst>,
    subtracts: bool,
    /// Any bit of its chain.
    member: Value,
}

/// Sets of bits, each named by one of them.
struct Chains(SecondaryMap<Value, Option<Value>>);

impl Chains {
    fn name(&mut self, bit: Value) -> Option<Value> {
        let mut at = bit;
        while let Some(up) = self.0[at].filter(|&up| up != at) {
            (self.0[at], at) = (self.0[up], up);
        }
        self.0[at]
    }

    fn join(&mut self, a: Value, b: Value) {
        let [a, b] = [a, b].map(|bit| self.name(bit).unwrap_or(bit));
        (self.0[a], self.0[b]) = (Some(a), Some(a));
    }
}

#[derive(Clone, Default)]
struct Chain {
    overlaps: SmallVec<[Value; 4]>,
    /// Something in its way can be given no other form, so a unit of its own would not help.
    is_blocked: bool,
    unit: Option<Unit>,
}

pub fn dual_chains(f: &mut Function, cx: &mut Context) -> Result<()> {
    let machine = cx.machine();
    let Some(meanings) = (machine.carry_units().len() > 1).then(|| Meanings::if_any_save(f, machine)).flatten() else {
        return Ok(());
    };
    if meanings.0.iter().filter(|meaning| matches!(meaning, Meaning::Adder { .. })).nth(1).is_none() {
        return Ok(());
    }
    let obstacles = Obstacles { machine, meanings, uses: UseCounts::new(f) };
    let flow = cx.ordered_flow(f);
    let (links, mut chains) = find_chains(f, &obstacles);
    let mut facts = SecondaryMap::<Value, Chain>::new();
    let mut in_order = Vec::new();
    for &block in flow.order() {
        find_overlaps(f, block, &obstacles, &links, &mut chains, &mut facts, &mut in_order);
    }
    for &name in &in_order {
        if facts[name].unit.is_some() {
            continue;
        }
        let rivals: SmallVec<[&Chain; 4]> =
            facts[name].overlaps.iter().map(|&other| &facts[other]).filter(|other| !other.is_blocked).collect();
        let is_free = |&unit: &Unit| rivals.iter().all(|rival| rival.unit != Some(unit));
        let unit = machine
            .carry_units()
            .iter()
            .copied()
            .find(is_free)
            .filter(|_| !rivals.is_empty() && !facts[name].is_blocked);
        drop(rivals);
        facts[name].unit = unit;
    }
    if in_order.iter().all(|&name| facts[name].unit.is_none()) {
        return Ok(());
    }
    for &block in flow.order() {
        let mut units = Units::NONE;
        Sequence::rebuild(f, block, |out, inst| {
            let placed = links[inst].and_then(|link| Some((link, facts[chains.name(link.member)?].unit?)));
            let Some((link, unit)) = placed else { return out.append(inst) };
            let bit = link.bit_in.unwrap_or_else(|| out.int(Type::I1, 0));
            // A constant's restore is not rewritten later, so it must spare a chain that has begun.
            let keep = if out.f.is_computed(bit) { Units::NONE } else { units.without(unit) };
            let carry_in = machine.restore(out, bit, unit, link.subtracts, keep);
            let carry_out = machine.add_in_unit(out, inst, carry_in);
            units = units.without(unit);
            if let Some(save) = link.save {
                let saved = machine.save(out, carry_out, link.subtracts);
                out.f.replace(out.f.result(save), saved);
                units = units.with(unit);
            }
        });
    }
    for this in flow.loops().filter(|&this| cx.settings.remarks && flow[this].is_innermost) {
        let params = f[flow[this].header].params.iter();
        if params.filter(|&&param| chains.name(param).is_some_and(|name| facts[name].unit.is_some())).count() > 1 {
            cx.remark_on_loop(f, &flow, this, || "two carry chains get a flag each".into());
        }
    }
    f.remove_dead_code(Some(machine));
    Ok(())
}

fn find_chains(f: &Function, obstacles: &Obstacles) -> (SecondaryMap<Inst, Option<Link>>, Chains) {
    let mut links = SecondaryMap::with_capacity(f.insts.len());
    let mut chains = Chains(SecondaryMap::with_capacity(f.value_count()));
    for &block in &f.layout {
        let insts = &f[block].insts;
        for (at, &inst) in insts.iter().enumerate() {
            let Meaning::Adder { carry_in, carry_out, subtracts } = obstacles.meanings.of(inst) else { continue };
            let only_use = |flag: Value| (obstacles.uses.of(flag) == 1).then_some(flag);
            let restored =
                |flag| obstacles.plain_restore(f, f.producer(only_use(flag)?)?).filter(|&(_, _, inverted)| !inverted);
            let saved = |flag| {
                let wanted = Meaning::Save { flag: only_use(flag)?, inverted: false };
                insts[at + 1..].iter().take(8).copied().find(|&later| obstacles.meanings.of(later) == wanted)
            };
            let (bit_in, save) = (carry_in.and_then(restored).map(|(bit, ..)| bit), carry_out.and_then(saved));
            let (read, written) = (bit_in.filter(|&bit| f.is_computed(bit)), save.map(|save| f.result(save)));
            if let Some(member) = read.or(written)
                && (bit_in.is_some(), save.is_some()) == (carry_in.is_some(), carry_out.is_some())
            {
                links[inst] = Some(Link { bit_in, save, subtracts, member });
                chains.join(member, written.unwrap_or(member));
            }
        }
    }
    for _ in 0..2 {
        for edge in f.layout.iter().flat_map(|&block| &f[block].edges) {
            for (&arg, &param) in edge.args.iter().zip(&f[edge.to].params).filter(|&(&arg, _)| f.is_computed(arg)) {
                if chains.0[arg].or(chains.0[param]).is_some() {
                    chains.join(arg, param);
                }
            }
        }
    }
    (links, chains)
}

/// Notes which chains are under way at the same time in this block, and which meet an obstacle.
fn find_overlaps(
    f: &Function,
    block: Block,
    obstacles: &Obstacles,
    links: &SecondaryMap<Inst, Option<Link>>,
    chains: &mut Chains,
    facts: &mut SecondaryMap<Value, Chain>,
    in_order: &mut Vec<Value>,
) {
    // Backwards: a chain is open from the last reader of a bit up to the adder that made it.
    let passed = f[block].edges.iter().flat_map(|edge| &edge.args);
    let mut open: SmallVec<[Value; 4]> = passed.filter_map(|&arg| chains.name(arg)).collect();
    let (test, first, carries) =
        (obstacles.zero_test(f, block), in_order.len(), Units::of(obstacles.machine.carry_units()));
    for &inst in f[block].insts.iter().rev() {
        if let Some((link, name)) = links[inst].and_then(|link| Some((link, chains.name(link.member)?))) {
            open.retain(|other| *other != name);
            for &other in open.iter().take(8) {
                if !facts[name].overlaps.contains(&other) {
                    facts[name].overlaps.push(other);
                    facts[other].overlaps.push(name);
                }
            }
            open.extend(link.bit_in.map(|_| name));
            in_order.push(name);
        } else if !open.is_empty()
            && obstacles.plain_restore(f, inst).is_none()
            && obstacles.must_write(f, inst, test).meets(carries)
        {
            open.drain(..).for_each(|name| facts[name].is_blocked = true);
        }
    }
    in_order[first..].reverse();
}
