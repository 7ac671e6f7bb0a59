//! Lets carries travel on their own, where the source folds them into a word that is only added in the next column.
//!
//! ```text
//! loop(cy):                               loop(h, c1, c2):
//!     lo, hi = umulw a, m                     lo, hi = umulw a, m
//!     s, d1 = addc lo, cy, 0        =>        s, d1 = addc h, lo, c1
//!     t, d2 = addc s, r, 0                    t, d2 = addc s, r, c2
//!     jump loop(hi + d1 + d2)                 jump loop(hi, d1, d2)
//! ```
//!
//! The sum must be proved not to wrap. That is done for all sums first, since afterwards a word and its bits are bounded
//! only together.

use flagmir_mir::analysis::{Entry, Flow, Homes, UseCounts};
use flagmir_mir::target::Target;
use flagmir_mir::{Block, Def, Emit, Function, Inst, Op, Result, Sequence, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::column::{Column, Destinations, is_adder};
use super::sums::{self, Term, Terms, most};
use super::{Insertions, word_width};
use crate::Context;

/// A sum of words and flags that does not wrap.
#[derive(Clone)]
struct HighWord {
    home: Inst,
    words: Terms,
    /// In the order of their adders.
    flags: SmallVec<[Value; 2]>,
}

struct Chains<'a> {
    flow: &'a Flow,
    homes: Homes,
    uses: UseCounts,
    high_words: FxHashMap<Value, HighWord>,
    destinations: Destinations,
    /// The terms of each sum that has a flag among them.
    totals: FxHashMap<Value, (Inst, Terms)>,
    insertions: Insertions,
    chains_beside_multiply: usize,
    /// The most carries that the current column may take from a back edge.
    bits_round_loop: usize,
}

/// Before unrolling. Chains that are to take turns wait until their loop has several limbs in it.
pub fn value_chains(f: &mut Function, cx: &mut Context) -> Result<()> {
    link(f, cx, Stage::Rolled);
    Ok(())
}

/// After unrolling, for the loops that waited.
pub fn value_chains_by_turns(f: &mut Function, cx: &mut Context) -> Result<()> {
    let flow = cx.flow(f);
    if flow.loops().any(|this| flow[this].blocks.iter().any(|&block| takes_turns(f, block, cx.target))) {
        link(f, cx, Stage::Unrolled);
        f.apply_replacements();
        crate::loops::sink(f, cx)?;
    }
    Ok(())
}

/// Whether the block has a product whose low word goes through two adders that take no carry yet, and the target wants
/// their chains by turns.
pub(crate) fn takes_turns(f: &Function, block: Block, target: &dyn Target) -> bool {
    let is_open = |inst: Inst| is_adder(f, inst) && f.is_zero(f[inst].args[2]);
    let mut open = f[block].insts.iter().filter(|&&inst| is_open(inst));
    let follows_adder = |inst: Inst| f.args::<2>(inst).into_iter().any(|arg| f.producer(arg).is_some_and(is_open));
    open.any(|&inst| follows_adder(inst) && target.takes_turns(f[inst].op == Op::SubB))
        && target.traits().chains_beside_multiply > 0
        && f[block].insts.iter().any(|&inst| f[inst].op == Op::UMulW)
}

/// Opens the value chains of these loops for vector lanes: one carry a column goes round, and the word that goes with it
/// does not depend on it.
pub(super) fn open_fully(f: &mut Function, cx: &mut Context, loops: &[Block]) {
    link(f, cx, Stage::ForLanes(loops))
}

/// Opens the value chains of loops that are about to become straight code, while their columns are still all alike.
pub(crate) fn open_for_flattening(f: &mut Function, cx: &mut Context, loops: &[Block]) {
    link(f, cx, Stage::ForFlattening(loops))
}

#[derive(Clone, Copy, PartialEq)]
enum Stage<'a> {
    Rolled,
    Unrolled,
    ForLanes(&'a [Block]),
    ForFlattening(&'a [Block]),
}

fn link(f: &mut Function, cx: &mut Context, stage: Stage) {
    if cx.target.machine().is_none() || !f.all_insts().any(|inst| is_adder(f, inst)) {
        return;
    }
    let flow = cx.ordered_flow(f);
    let (homes, uses, chains_beside_multiply) = (
        Homes::new(f),
        UseCounts::new(f),
        if let Stage::ForLanes(_) = stage { usize::MAX } else { cx.traits().chains_beside_multiply },
    );
    let (high_words, destinations, totals, insertions) = Default::default();
    let mut chains = Chains {
        flow: &flow,
        homes,
        uses,
        high_words,
        destinations,
        totals,
        insertions,
        chains_beside_multiply,
        bits_round_loop: 0,
    };
    for mut column in chains.analyse(f) {
        let last = *column.adders.last().expect("a column has an adder");
        let block = chains.homes.block(last).expect("it was found in one");
        let by_turns =
            flow.depth(block) > 0 && column.adders.len() > 1 && cx.target.takes_turns(column.minuend.is_some());
        let is_for_lanes = matches!(stage, Stage::ForLanes(_));
        if (by_turns && stage == Stage::Rolled)
            || matches!(stage, Stage::ForLanes(loops) | Stage::ForFlattening(loops) if !loops.contains(&block))
        {
            continue;
        }
        chains.bits_round_loop = if (by_turns && stage == Stage::Unrolled) || is_for_lanes { 1 } else { usize::MAX };
        let mut changed = false;
        for at in (0..column.words.len()).rev() {
            let word = f.resolve(column.words[at]);
            let room = |words| column.room(words).max(1).saturating_sub(column.bits.len());
            let room = [room(column.words.len()), room(column.words.len() - 1)];
            let Some((rest, bits)) = chains.open(f, cx, word, last, room) else { continue };
            column.words.remove(at);
            column.words.insert_many(0, rest);
            column.bits.extend(bits);
            changed = true;
            break;
        }
        if changed {
            // A product is ready last. But where its chains take turns in one flag, both halves go in the first, so
            // that just one word a limb waits for the second.
            let has_one_flag = cx.target.machine().is_some_and(|machine| machine.carry_units().len() == 1);
            let goes_first = (has_one_flag && chains_beside_multiply > 1) != (cx.tuning(f).order.unwrap_or(0) % 2 == 1);
            column.words.sort_by_key(|&word| f.made_by::<2>(word, Op::UMulW).is_some() != goes_first);
            chains.rebuild(f, &column, last, is_for_lanes);
        }
    }
    if chains.insertions.commit(f) {
        f.remove_dead_code(None);
    }
}

/// The flag that a term extends, and whether the term then subtracts it.
fn flag_in(f: &Function, term: Term) -> Option<(Value, bool)> {
    let (signed, [flag]) = f
        .made_by(term.value, Op::ZExt)
        .map(|flag| (false, flag))
        .or(f.made_by(term.value, Op::SExt).map(|flag| (true, flag)))?;
    matches!(f.def(flag), Def::Result(inst, 1) if is_adder(f, inst)).then_some((flag, term.negative != signed))
}

impl Chains<'_> {
    /// Finds the high words, and gives the columns in order.
    fn analyse(&mut self, f: &Function) -> Vec<Column> {
        let roots = sums::roots(f, &self.uses);
        let sums: Vec<_> = roots
            .into_iter()
            .map(|root| (root, sums::terms(f, f.result(root), |inner| self.uses.of(inner) == 1)))
            .collect();
        let mut destinations = Destinations::default();
        for (root, terms) in &sums {
            let private =
                terms.iter().filter(|term| self.uses.of(term.value) == 1).filter_map(|&term| flag_in(f, term));
            destinations.extend(
                private
                    .filter(|&(flag, _)| self.uses.of(flag) == 1)
                    .map(|(flag, negative)| (flag, (f.result(*root), negative))),
            );
        }
        let (mut columns, mut taken) = (Vec::new(), FxHashSet::default());
        for &block in f.layout.iter().rev() {
            for &inst in f[block].insts.iter().rev().filter(|&&inst| is_adder(f, inst)) {
                if !taken.contains(&inst) {
                    columns.push(Column::ending_in(f, &self.uses, &destinations, inst, |inner| {
                        self.homes.block(inner) == Some(block)
                    }));
                    taken.extend(columns[columns.len() - 1].adders.iter().copied());
                }
            }
        }
        columns.reverse();
        let column_of: FxHashMap<Value, &Column> = columns
            .iter()
            .flat_map(|column| column.adders.iter().map(move |&adder| (f[adder].results[1], column)))
            .collect();
        for (home, terms) in sums.into_iter().filter(|(_, terms)| terms.iter().any(|&term| flag_in(f, term).is_some()))
        {
            self.totals.insert(f.result(home), (home, terms.clone()));
            let (mut words, mut flags, mut subtracts) = (Terms::new(), SmallVec::<[Value; 2]>::new(), false);
            for term in terms {
                subtracts |= flag_in(f, term).map_or(term.negative, |(_, negative)| negative);
                flag_in(f, term).map_or_else(|| words.push(term), |(flag, _)| flags.push(flag));
            }
            let Some(column) = flags.first().filter(|_| !subtracts).and_then(|flag| column_of.get(flag)) else {
                continue;
            };
            flags.sort_by_key(|&flag| column.adders.iter().position(|&adder| f[adder].results[1] == flag));
            let high = HighWord { home, words, flags };
            if self.cannot_wrap(f, &high, column) {
                self.high_words.insert(f.result(home), high);
            }
        }
        self.destinations = destinations;
        columns
    }

    /// All the new adders stand where the last old one did, so the total of their flags is written again after that.
    fn rebuild(&mut self, f: &mut Function, column: &Column, last: Inst, is_for_lanes: bool) {
        let destination =
            self.destinations.get(&f[last].results[1]).filter(|_| column.adders.len() > 1).map(|&(total, _)| total);
        self.insertions.before(f, last, |out| {
            let is_full = column.bits.len() == 1 && column.room(column.words.len()) == column.adders.len();
            if is_for_lanes && is_full { column.rebuild_with_late_carry(out) } else { column.rebuild(out) }
        });
        let Some((&total, (home, terms))) = destination.and_then(|total| self.totals.get_key_value(&total)) else {
            return;
        };
        let again = self.insertions.before(f, *home, |out| {
            let fresh = |&term: &Term| match out
                .f
                .producer(term.value)
                .filter(|&inst| matches!(out.f[inst].op, Op::ZExt | Op::SExt))
            {
                Some(inst) => Term { value: out.op(out.f[inst].op, &[out.f.arg(inst, 0)], out.f.ty(total)), ..term },
                None => term,
            };
            let terms: Terms = terms.iter().map(fresh).collect();
            sums::emit(out, out.f.ty(total), terms)
        });
        super::take_over(f, total, again);
    }

    fn cannot_wrap(&self, f: &Function, high: &HighWord, column: &Column) -> bool {
        let (width, most) =
            (word_width(f, f.result(high.home)).expect("it is a sum"), |value| most(f, self.flow, value));
        if (high.words.iter().map(|word| most(word.value)).sum::<u128>() + high.flags.len() as u128) >> width == 0 {
            return true;
        }
        // With the flags of the column that holds its low half, a product's high half makes the high half of the total.
        let [Term { value: product, .. }] = high.words[..] else { return false };
        let (Some([x, y]), Some(multiply)) = (f.result_of(product, Op::UMulW, 1), f.producer(product)) else {
            return false;
        };
        let Some(low) = column.words.iter().position(|&word| word == f.result(multiply)) else { return false };
        let others = column.words.iter().enumerate().filter(|&(at, _)| at != low).map(|(_, &word)| most(word));
        let (complement, bits) = (column.minuend.map(|_| (1 << width) - 1), column.bits.len() as u128);
        let total = others.chain(complement).try_fold(most(x) * most(y) + bits, u128::checked_add);
        column.adders.iter().map(|&adder| f[adder].results[1]).eq(high.flags.iter().copied())
            && total.is_some_and(|total| total.unbounded_shr(2 * width) == 0)
    }

    /// A column's word as at most one word and some bits. `room` is how many bits fit with that word, and without it.
    fn open(
        &mut self,
        f: &mut Function,
        cx: &mut Context,
        word: Value,
        user: Inst,
        room: [usize; 2],
    ) -> Option<(Option<Value>, SmallVec<[Value; 2]>)> {
        if let Some([bit]) = f.made_by(word, Op::ZExt).filter(|&[bit]| f.ty(bit) == Type::I1 && room[1] > 0) {
            return Some((None, smallvec::smallvec![bit]));
        }
        let block = self.homes.block(user)?;
        if let Def::Param(header) = f.def(word) {
            return self.open_param(f, cx, word, header, block, room);
        }
        let high = self
            .high_words
            .get(&word)
            .filter(|high| self.uses.of(word) == 1 && self.homes.block(high.home) == Some(block))?
            .clone();
        let from = self.homes.position(high.home);
        let multiplies =
            f[block].insts[from..self.homes.position(user)].iter().rev().take(64).any(|&inst| f[inst].op == Op::UMulW);
        let (count, has_word) = self.share(&high, false, multiplies, room)?;
        let rest = self.insertions.before(f, high.home, |out| has_word.then(|| emit_rest(out, &high, count)));
        Some((rest, high.flags[high.flags.len() - count..].into()))
    }

    /// How many of the flags travel alone, and whether a word is left.
    fn share(&self, high: &HighWord, needs_word: bool, multiplies: bool, room: [usize; 2]) -> Option<(usize, bool)> {
        let most = high.flags.len().min(if multiplies {
            self.chains_beside_multiply
        } else {
            self.chains_beside_multiply.max(1)
        });
        let is_only_flags = !needs_word && high.words.is_empty() && most == high.flags.len() && most <= room[1];
        Some(if is_only_flags { (most, false) } else { (most.min(room[0]), true) }).filter(|&(count, _)| count > 0)
    }

    fn open_param(
        &mut self,
        f: &mut Function,
        cx: &mut Context,
        param: Value,
        header: Block,
        user: Block,
        room: [usize; 2],
    ) -> Option<(Option<Value>, SmallVec<[Value; 2]>)> {
        let this = self.flow.loop_of(user).filter(|&this| self.flow[this].header == header)?;
        let ((entry, latch), index) =
            (self.flow.entry_and_latch(this)?, f[header].params.iter().position(|&other| other == param)?);
        let (first, again) = (entry.arg(f, index), latch.arg(f, index));
        let mut refuse = |reason: &str| {
            cx.remark_on_loop(f, self.flow, this, || format!("a carried word keeps its carries folded in: {reason}"))
        };
        // A lone flag goes round as a word if the first round gets a whole one.
        let lone_flag = || {
            let (flag, _) = flag_in(f, Term { value: again, negative: false }).filter(|&(_, negative)| !negative)?;
            Some(HighWord { home: f.producer(again)?, words: Terms::new(), flags: smallvec::smallvec![flag] })
        };
        let Some(high) = self.high_words.get(&again).cloned().or_else(lone_flag) else {
            if sums::terms(f, again, |_| true).into_iter().any(|term| flag_in(f, term).is_some()) {
                refuse("their sum may wrap");
            }
            return None;
        };
        let inside = || self.flow[this].blocks.iter().flat_map(|&block| &f[block].insts).map(|&inst| &f[inst]);
        let readers =
            inside().flat_map(|data| &data.args).filter(|&&arg| [param, again].contains(&f.resolve(arg))).count();
        if readers > 1 || inside().any(|data| matches!(data.op, Op::Call(_))) {
            refuse(if readers > 1 { "the loop reads the whole word" } else { "the loop makes a call" });
            return None;
        }
        // With fewer bits than flags, the last chain's travels: the others are folded in before it has begun.
        let room = room.map(|room| room.min(self.bits_round_loop));
        let Some((count, has_word)) =
            self.share(&high, !f.is_zero(first), inside().any(|data| data.op == Op::UMulW), room)
        else {
            refuse("no flag would survive the trip");
            return None;
        };
        cx.remark_on_loop(f, self.flow, this, || format!("a carried word travels as a word and {count} carry bit(s)"));
        let (ty, no_carry) = (f.ty(param), f.constant(Type::I1, 0));
        let add_param = |f: &mut Function, ty, values: [Value; 2]| {
            [entry, latch]
                .into_iter()
                .zip(values)
                .for_each(|(from, value): (Entry, _)| from.edge_mut(f).args.push(value));
            f.add_param(header, ty)
        };
        let rest = has_word.then(|| {
            let next = self.insertions.before(f, high.home, |out| emit_rest(out, &high, count));
            // What leaves the loop is then made from what goes round it.
            let whole = self.insertions.before(f, high.home, |out| {
                emit_with_bits(
                    out,
                    ty,
                    [Term { value: next, negative: false }],
                    &high.flags[high.flags.len() - count..],
                )
            });
            super::take_over(f, again, whole);
            self.totals.remove(&again);
            add_param(f, ty, [first, next])
        });
        let bits: SmallVec<[Value; 2]> = high.flags[high.flags.len() - count..]
            .iter()
            .map(|&flag| add_param(f, Type::I1, [no_carry, flag]))
            .collect();
        let whole = self.insertions.before(f, f[header].insts[0], |out| {
            emit_with_bits(out, ty, rest.map(|value| Term { value, negative: false }), &bits)
        });
        f.replace(param, whole);
        Some((rest, bits))
    }
}

/// A high word without its last `taken` flags.
fn emit_rest(out: &mut Sequence, high: &HighWord, taken: usize) -> Value {
    emit_with_bits(
        out,
        out.f.ty(out.f.result(high.home)),
        high.words.iter().copied(),
        &high.flags[..high.flags.len() - taken],
    )
}

fn emit_with_bits(out: &mut Sequence, ty: Type, words: impl IntoIterator<Item = Term>, bits: &[Value]) -> Value {
    let extended: Terms = bits.iter().map(|&bit| Term { value: out.zext(bit, ty), negative: false }).collect();
    sums::emit(out, ty, words.into_iter().chain(extended))
}
