//! Lets CPIR do all the trips but the last of a loop that only looks for a byte.
//!
//! ```text
//! loop(p, i):                          q = cpir p0, x, trips
//!     if [p] == x: found               p = q - 1, i = i0 + (p - p0)
//!     if i + 1 == n: missing     =>    if [p] == x: found
//!     loop(p + 1, i + 1)               missing
//! ```
//!
//! The last trip runs as it was written, so each exit gets its values as before.

use flagmir_mir::analysis::induction::{Count, Counter, Induction};
use flagmir_mir::analysis::{Entry, Flow, Homes, LiveUnits};
use flagmir_mir::target::{Machine, Meaning};
use flagmir_mir::{Effects, Emit, Function, Inst, IntCond, Op, Sequence, Type, Value};

use super::meaning::{self, make};
use super::step::key_of;
use super::table::{Key, Shape};

struct Search {
    load: Inst,
    pointer: Counter,
    /// None for zero.
    wanted: Option<Value>,
    found: Entry,
    /// None if only the byte ends the loop.
    count: Option<Count>,
}

/// Whether any loop was replaced.
pub fn replace_loops(f: &mut Function, flow: &Flow, machine: &dyn Machine) -> bool {
    let (homes, live) = (Homes::new(f), LiveUnits::new(f, flow));
    // The new code goes on the way in, where it must meet no flag.
    let is_open = |&this: &_| flow.preheader(this).is_some() && live.on_entry(flow, flow[this].header).is_empty();
    let inductions = flow
        .loops()
        .filter(|&this| flow[this].is_innermost)
        .filter(is_open)
        .filter_map(|this| Induction::new(f, flow, &homes, this, Some(machine), 16));
    let searches: Vec<_> =
        inductions.filter_map(|induction| Some((recognise(f, flow, &induction, machine)?, induction))).collect();
    searches.iter().for_each(|(search, induction)| skip_to_last_trip(f, induction, search));
    // An exit changes only now, because a later loop's count may rest on its condition.
    for (search, _) in &searches {
        let last = search.count.map_or(search.found, |count| count.test.exit);
        f.set_jump(last.block, f[last.block].edges[last.edge as usize].clone());
    }
    !searches.is_empty()
}

fn recognise(f: &Function, flow: &Flow, induction: &Induction, machine: &dyn Machine) -> Option<Search> {
    let this = &flow[induction.this];
    let insts = this.blocks.iter().flat_map(|&block| &f[block].insts).copied();
    let mut impure =
        insts.filter(|&inst| !matches!(f[inst].effects(Some(machine)), Effects::Pure | Effects::Terminates));
    let (Some(load), None) = (impure.next(), impure.next()) else { return None };
    let is_plain_load = key_of(f, load) == Some((Key::Ld, Shape::Memory)) && !f[load].volatile;
    if !is_plain_load || induction.counters.len() != f[this.header].params.len() {
        return None;
    }
    let pointer = induction.counter(f.arg(load, 0)).filter(|pointer| pointer.step == 1)?;
    let Meaning::Branch { cond: cond @ (IntCond::Eq | IntCond::Ne), a, b, .. } =
        meaning::of(f, f.terminator(this.header))?
    else {
        return None;
    };
    let wanted = if a == f.result(load) { b } else { (b == Some(f.result(load))).then_some(Some(a))? };
    let found = Entry { block: this.header, edge: u32::from(cond == IntCond::Ne) };
    let others: Vec<Entry> = flow.exits(f, induction.this).filter(|&exit| exit != found).collect();
    let leaves = !flow.contains(induction.this, f[found.block].edges[found.edge as usize].to);
    let count = match others[..] {
        [] => None,
        [exit] => Some(induction.count(f, &induction.exit_test(f).filter(|test| test.exit == exit)?).ok()?),
        _ => return None,
    };
    let is_straight = this.blocks.iter().filter(|&&block| f[block].edges.len() > 1).count() == 1 + others.len();
    (leaves && is_straight && wanted.is_none_or(|wanted| induction.is_invariant(f, wanted))).then_some(Search {
        load,
        pointer,
        wanted,
        found,
        count,
    })
}

/// Gives each counter the value that it has in the last trip.
fn skip_to_last_trip(f: &mut Function, induction: &Induction, search: &Search) {
    let offset = f[search.load].offset;
    let lasts = Sequence::at_end(f, induction.entry.block, |out| {
        // For CPIR too, zero stands for one more than the most.
        let limit = match search.count.map(|count| (induction.emit_trips(out, &count), count.is_never_zero)) {
            None => out.int(Type::I16, 0),
            Some((trips, is_never_zero)) if is_never_zero || out.ty(trips) == Type::I16 => {
                out.resize(trips, Type::I16, false)
            }
            Some((trips, _)) => {
                let less = out.op_imm(Op::Add, trips, -1);
                let word = out.zext(less, Type::I16);
                out.op_imm(Op::Add, word, 1)
            }
        };
        let start = induction.as_integer(out, Some(search.pointer.start), Type::I16);
        let (first, wanted) = (out.op_imm(Op::Add, start, offset), search.wanted.unwrap_or(out.int(Type::I8, 0)));
        let end = make(out, Key::Cpir, &[first, wanted, limit]);
        let passed = out.sub(end, start);
        let skipped = out.op_imm(Op::Add, passed, -1 - offset);
        let last = |counter: &Counter| {
            if counter.param == search.pointer.param {
                return out.op_imm(Op::Add, end, -1 - offset);
            }
            let start = induction.as_integer(out, Some(counter.start), counter.ty);
            let trips = out.resize(skipped, counter.ty, false);
            let distance = if counter.step == 1 { trips } else { out.op_imm(Op::Mul, trips, counter.step) };
            out.add(start, distance)
        };
        induction.counters.iter().map(last).collect()
    });
    induction.entry.edge_mut(f).args = lasts;
}
