//! Fuses two neighbouring loops over limbs, so that each limb is fetched once and their carry chains run side by side.
//!
//! ```text
//! for i: s[i] = a[i] + b[i]          if they are long, equally long, and overlap harmlessly:
//! for i: d[i] = a[i] - b[i]    =>        for i: s[i] = a[i] + b[i];  d[i] = a[i] - b[i]
//!                                    else: as before
//! ```

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::analysis::induction::{Affine, Count, Induction};
use flagmir_mir::analysis::{Flow, Homes, Loop};
use flagmir_mir::{Block, Edge, Effects, Emit, Function, Inst, IntCond, Op, Result, Sequence, Type, Value};

use super::overlap::{accesses, in_step, object, size};
use crate::carries::{has_lanes_for, lanes_threshold};
use crate::portable::{Duplicates, forward, simplify};
use crate::{Context, Goal};

/// Below this, the test for overlap costs what fusion gains.
const LEAST_TRIPS: u32 = 16;
const MOST_HAZARDS: usize = 8;

/// An access of the second loop that must not reach what the first touches in a later round.
#[derive(PartialEq)]
struct Hazard {
    /// The second's address, then the first's.
    addresses: [Affine; 2],
    stride: i64,
    sizes: [i64; 2],
}

struct Pair<'a> {
    loops: [(Induction<'a>, Count); 2],
    /// The first loop, the blocks between, and the second.
    blocks: Vec<Block>,
    /// What the second loop needs of the code between.
    raised: Vec<Inst>,
    hazards: Vec<Hazard>,
    least_trips: u32,
}

fn count_adders(f: &Function, block: Block) -> usize {
    f[block].insts.iter().filter(|&&inst| matches!(f[inst].op, Op::AddC | Op::SubB)).count()
}

pub fn fuse(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    let is_limb_loop = |&this: &Loop| matches!(*flow[this].blocks, [block] if count_adders(f, block) > 0);
    let mut candidates: Vec<Loop> = flow.loops().filter(is_limb_loop).collect();
    if candidates.len() < 2 || cx.settings.goal == Goal::Size || cx.traits().pointer_bits != 64 {
        return Ok(());
    }
    candidates.reverse();
    let (homes, aliases, mut duplicates) = (Homes::new(f), Aliases::new(f, &flow, 64), Duplicates::default());
    let mut pairs: Vec<Pair> = Vec::new();
    for &first in &candidates {
        let is_taken = pairs.last().is_some_and(|pair| pair.loops[1].0.this == first);
        let Some(blocks) = path_to_next_loop(f, &flow, first)
            .filter(|blocks| !is_taken && count_adders(f, blocks[blocks.len() - 1]) > 0)
        else {
            continue;
        };
        match plan(f, cx, &flow, &homes, &aliases, blocks) {
            Ok(pair) => {
                cx.remark_on_loop(f, &flow, first, || {
                    format!("from {} limbs, it is fused with the next loop", pair.least_trips)
                });
                pairs.push(pair);
            }
            Err(reason) => cx.remark_on_loop(f, &flow, first, || format!("not fused with the next loop: {reason}")),
        }
    }
    if pairs.is_empty() {
        return Ok(());
    }
    pairs.iter().for_each(|pair| add_fused_version(f, pair, &mut duplicates));
    duplicates.finish(f, cx);
    // Once the two loops share their addresses, what one stores need not be loaded by the other.
    simplify(f, cx)?;
    f.apply_replacements();
    forward(f, cx)
}

fn path_to_next_loop(f: &Function, flow: &Flow, first: Loop) -> Option<Vec<Block>> {
    let mut blocks = vec![flow[first].header];
    let mut next = f[blocks[0]].edges.iter().find(|edge| edge.to != blocks[0])?.to;
    while let ([_], [onward], true) = (flow.predecessors(next), &f[next].edges[..], blocks.len() < 8) {
        blocks.push(std::mem::replace(&mut next, onward.to));
    }
    blocks.push(next);
    flow.loop_of(next).filter(|&second| *flow[second].blocks == [next] && blocks.len() > 2).map(|_| blocks)
}

fn plan<'a>(
    f: &Function,
    cx: &Context,
    flow: &'a Flow,
    homes: &'a Homes,
    aliases: &Aliases,
    blocks: Vec<Block>,
) -> Result<Pair<'a>, &'static str> {
    let (bodies, between) = ([blocks[0], blocks[blocks.len() - 1]], &blocks[1..blocks.len() - 1]);
    let counted = |block: Block| {
        let induction = Induction::new(f, flow, homes, flow.loop_of(block)?, None, 64)?;
        let count = induction.count(f, &induction.exit_test(f)?).ok()?;
        (f[induction.entry.block].edges.len() == 1 && count.is_never_zero).then_some((induction, count))
    };
    let loops = counted(bodies[0]).zip(counted(bodies[1])).map(<[_; 2]>::from).ok_or("its trips cannot be counted")?;
    let flags = cx.target.machine().map_or(0, |machine| machine.carry_units().len());
    let least_trips = match () {
        _ if bodies.iter().map(|&block| count_adders(f, block)).sum::<usize>() <= flags => LEAST_TRIPS,
        // Each alone keeps the multipliers busy, and together they wait longer for each other's carries.
        _ if bodies.iter().all(|&block| f[block].insts.iter().any(|&inst| f[inst].op == Op::UMulW)) => {
            return Err("both multiply, and there are not flags enough for their chains");
        }
        _ if bodies.iter().all(|&block| has_lanes_for(f, block, cx.target)) => lanes_threshold(f, &bodies, cx),
        _ => return Err("there are not flags enough for their chains"),
    };

    let code_between = || between.iter().flat_map(|&block| &f[block].insts[..f[block].insts.len() - 1]).copied();
    if code_between().any(|inst| f[inst].effects(None) != Effects::Pure) {
        return Err("memory is used between them");
    }
    let (mut pending, mut raised) = (f[between[between.len() - 1]].edges[0].args.to_vec(), Vec::new());
    f[bodies[1]].insts.iter().for_each(|&inst| pending.extend(&f[inst].args));
    pending.extend(f[bodies[1]].edges.iter().filter(|edge| edge.to == bodies[1]).flat_map(|edge| &edge.args));
    while let Some(value) = pending.pop() {
        match (homes.of(f, value).filter(|home| blocks[..blocks.len() - 1].contains(home)), f.producer(value)) {
            (None, _) => {}
            (Some(home), Some(inst)) if home != bodies[0] => {
                pending.extend(f[inst].args.iter().filter(|_| !raised.contains(&inst)));
                raised.push(inst);
            }
            _ => return Err("the next loop needs this one's result"),
        }
    }
    let raised = code_between().filter(|inst| raised.contains(inst)).collect();

    let [early, late] = bodies.map(|block| accesses(f, block).ok_or("one has effects besides loads and stores"));
    let (early, late, mut hazards) = (early?, late?, Vec::new());
    for (&x, &y) in early.iter().flat_map(|x| late.iter().map(move |y| (x, y))) {
        if [x, y].iter().any(|&access| f[access].op == Op::Store)
            && aliases.may_overlap(object(f, aliases, x), object(f, aliases, y))
        {
            let addresses = loops[1].0.address(f, y).zip(loops[0].0.address(f, x));
            let moving = addresses
                .and_then(|addresses| in_step(addresses.into(), [&loops[1].0, &loops[0].0]))
                .filter(|&(_, stride)| stride > 0);
            let (addresses, stride) = moving.ok_or("their accesses do not move up together")?;
            let hazard = Hazard { addresses, stride, sizes: [y, x].map(|access| size(f, access, 64)) };
            // Simplification decides the tests between addresses that are a constant apart.
            hazards.extend((!hazards.contains(&hazard)).then_some(hazard));
        }
    }
    (hazards.len() <= MOST_HAZARDS)
        .then_some(Pair { loops, blocks, raised, hazards, least_trips })
        .ok_or("too many of their accesses may overlap")
}

fn add_fused_version(f: &mut Function, pair: &Pair, duplicates: &mut Duplicates) {
    let Pair { loops: [(first, first_count), (second, second_count)], blocks, .. } = pair;
    let before = first.entry.block;
    blocks.iter().for_each(|&block| f[block].insts.retain(|inst| !pair.raised.contains(inst)));
    f.insert_before_terminator(before, pair.raised.iter().copied());
    let copies = duplicates.clone_region(f, blocks);
    let (fused, emptied, last_between) = (copies[0], copies[copies.len() - 1], copies[copies.len() - 2]);

    // The second loop's code joins the first's. Its old block stays on the path, and only leaves.
    let (stay, leave) = (second.latch.edge as usize, 1 - second.latch.edge as usize);
    let (params, again, exit) =
        (std::mem::take(&mut f[emptied].params), f[emptied].edges[stay].args.clone(), f[emptied].edges[leave].clone());
    let (starts, mut start) = (std::mem::take(&mut f[last_between].edges[0].args), f[before].edges[0].args.clone());
    let body = f[emptied].insts.len() - 1;
    let moved: Vec<Inst> = f[emptied].insts.drain(..body).collect();
    f.insert_before_terminator(fused, moved);
    f.set_jump(emptied, exit);
    for (index, &param) in params.iter().enumerate() {
        let own = second.counter(f[blocks[blocks.len() - 1]].params[index]);
        match own.and_then(|own| {
            first.counters.iter().find(|other| (other.start, other.step, other.ty) == (own.start, own.step, own.ty))
        }) {
            Some(twin) => f.replace(param, duplicates.map.get(twin.param)),
            None => {
                f.attach_param(fused, param);
                f[fused].edges[first.latch.edge as usize].args.push(again[index]);
                start.push(starts[index]);
            }
        }
    }

    let apart = f.split_edge(before, 0);
    let [tester, enter, to_apart] = std::array::from_fn(|_| f.add_block());
    let (trips, is_short) = Sequence::at_end(f, before, |out| {
        let trips = first.emit_trips(out, first_count);
        let trips = out.resize(trips, Type::I64, false);
        (trips, out.icmp_imm(IntCond::Ult, trips, pair.least_trips))
    });
    f[before].insts.pop();
    f.terminate(before, Op::Branch, &[is_short], [Edge::new(to_apart, &[]), Edge::new(tester, &[])]);
    let mut out = Sequence::new(f, f[f.terminator(before)].place);
    let other_trips = second.emit_trips(&mut out, second_count);
    let other_trips = out.resize(other_trips, Type::I64, false);
    let differ = out.icmp(IntCond::Ne, trips, other_trips);
    let unfit = pair.hazards.iter().fold(differ, |unfit, hazard| {
        let is_real = hazard.emit_test(&mut out, [second, first], trips);
        out.or(unfit, is_real)
    });
    f[tester].insts = out.insts;
    f.terminate(tester, Op::Branch, &[unfit], [Edge::new(to_apart, &[]), Edge::new(enter, &[])]);
    f.terminate(to_apart, Op::Jump, &[], [Edge::new(apart, &[])]);
    f.terminate(enter, Op::Jump, &[], [Edge::new(fused, &start)]);
}

impl Hazard {
    fn emit_test(&self, out: &mut Sequence, loops: [&Induction; 2], trips: Value) -> Value {
        let [late, early] = [0, 1].map(|at| {
            let pointer = loops[at].emit_first(out, &self.addresses[at]);
            out.op(Op::PtrToInt, &[pointer], Type::I64)
        });
        let (distance, span) = (out.sub(late, early), out.op_imm(Op::Mul, trips, self.stride));
        let into_window = out.op_imm(Op::Add, distance, self.sizes[0] - 1 - self.stride);
        let window = out.op_imm(Op::Add, span, self.sizes[0] + self.sizes[1]);
        out.icmp(IntCond::Ult, into_window, window)
    }
}
