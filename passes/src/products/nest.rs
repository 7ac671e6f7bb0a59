//! Proves that a nest of loops is a schoolbook product, provided that its path's requirements hold and that the result
//! overlaps neither operand.

use flagmir_mir::analysis::Loop;
use flagmir_mir::{Block, Effects, Inst, Op, Type, Value};

use super::linear::{Atom, Linear};
use super::path::{Access, Path, Shortcut, Survey};
use super::row::Step;

/// How far above a nest its fill is looked for, and above a first row the load of its multiplier.
pub(super) const MOST_BLOCKS_ABOVE: usize = 6;

pub(super) const NOT_CLEARED: &str = "its upper limbs are not cleared just before it";

/// Where the product's work begins.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Nest,
    /// At a loop before the nest.
    FirstRow(Loop),
    /// At the fill that follows this block.
    Fill(Block),
}

/// What a value of the nest is once the nest has run.
pub(super) enum Final {
    Sum(Linear),
    /// The result's last limb.
    TopLimb,
}

/// `r[0 .. n + k] = a[0 .. n] * b[0 .. k]`, plus `r[0 .. n]` if it adds. In a triangle, `a` follows `b` by a limb, `n` is `k`,
/// and each limb of `b` meets only those above it.
pub(super) struct Product<'a> {
    pub path: Path<'a>,
    pub r: Linear,
    pub a: Linear,
    pub n: Linear,
    pub b: Linear,
    pub k: Linear,
    pub adds: bool,
    pub is_triangle: bool,
    /// The address and the length of a fill that the routine does not replace.
    pub kept_fill: Option<[Linear; 2]>,
    /// The nest tests `b[0]`, and skips its row if it is zero.
    pub may_skip_first_row: bool,
    /// The last row's carry.
    top: Value,
}

/// `to[0 ..= n] = from[0 .. n] * multiplier`, plus `to[0 .. n]` if it adds.
struct Row {
    to: Linear,
    from: Linear,
    multiplier: Value,
    adds: bool,
    step: Step,
    /// What is stored at `to[n]`, and where on the path.
    top: Value,
    top_store: Inst,
    /// The carry is added to `to[n]`, so that must be zero.
    adds_to_top: bool,
}

impl<'a> Product<'a> {
    pub fn find(survey: Survey<'a>, start: Start, inner: Loop) -> Result<Self, &'static str> {
        let (f, flow) = (survey.f, survey.flow);
        let outer = flow[inner].parent.expect("the inner loop is in another");
        let (first, guard) = match start {
            Start::Nest => (None, flow.preheader(outer)),
            Start::FirstRow(first) => (Some(first), flow.preheader(first)),
            Start::Fill(before) => (None, Some(before)),
        };
        let loops: Vec<Loop> = first.into_iter().chain([outer, inner]).collect();
        let mut path = guard
            .and_then(|guard| Path::follow(survey, guard, &loops, outer))
            .ok_or("it has other effects, or its tests are not of counters")?;
        let (outer, inner) = (loops.len() - 2, loops.len() - 1);
        // Each row's own store, then that of its carry.
        let stores: Vec<Access> =
            path.accesses.iter().copied().filter(|access| f[access.inst].op == Op::Store).collect();
        let (first_stores, stores) =
            stores.split_last_chunk().filter(|(before, _)| before.len() == 2 * outer).ok_or("it has other stores")?;
        let row = Row::find(&mut path, inner, Some(outer), stores)
            .filter(|row| row.adds)
            .ok_or("its rows do not multiply and add")?;
        let at_start = |address: &Linear, stride: i64| {
            let start = address.with(Atom::Round(outer), &0.into());
            (address.factor_of(Atom::Round(outer)) == stride && start.is_fixed()).then_some(start)
        };
        let multiplier = loaded_from(&mut path, row.multiplier, true);
        let skips_top = match path.shortcut {
            Some(shortcut) => row.follow(&mut path, shortcut, inner).ok_or("a loaded word steers it")?,
            None => false,
        };
        let (widths, k) = (path.loops[inner].trips.clone(), path.loops[outer].trips.clone());
        // Rows shrink if each limb meets those above it, and grow if it meets those below.
        let growth = Some(widths.factor_of(Atom::Round(outer))).filter(|growth| first.is_none() && growth.abs() == 1);
        let (is_triangle, further) = (growth.is_some(), if growth == Some(-1) { 8 } else { 0 });
        let (Some(r), Some(mut a), Some(mut b), Some(mut n)) = (
            at_start(&row.to, 8 + further),
            at_start(&row.from, further),
            multiplier.and_then(|from| at_start(&from, 8)),
            at_start(&widths, growth.unwrap_or(0)),
        ) else {
            return Err("its rows do not move up by one limb");
        };
        if growth == Some(1) {
            path.require_equal(&n, &1.into());
            (a, b, n) = (b, a, k.clone());
        }
        if is_triangle {
            path.require_equal(&a, &b.offset(8));
            path.require_equal(&n, &k);
        }
        // A growing row adds one limb that none before it has written.
        let needs_zeros = skips_top || row.adds_to_top || growth == Some(1);
        let may_skip_first_row = path.shortcut.is_some() && first.is_none();
        let mut product =
            Self { path, r, a, n, b, k, adds: true, is_triangle, kept_fill: None, may_skip_first_row, top: row.top };
        if let Some(stores) = first_stores.first_chunk() {
            product.take_first_row(stores).ok_or("the loop before it is not its first row")?;
        }
        let fills: Vec<Access> =
            product.path.accesses.iter().copied().filter(|access| f[access.inst].op == Op::MemSet).collect();
        match (start, fills.as_slice()) {
            (Start::Fill(_), &[fill]) => {
                product.take_fill(fill, needs_zeros).ok_or("the fill before it does not clear its result")?
            }
            (_, []) if needs_zeros => return Err(NOT_CLEARED),
            (_, []) => {}
            _ => return Err("it has other stores"),
        }
        Ok(product)
    }

    /// The fill must clear what the first row adds, and nothing that the product does not overwrite. That of a triangle
    /// stays, and must clear all of it.
    fn take_fill(&mut self, fill: Access, clears_all: bool) -> Option<()> {
        let (f, [to, byte, length]) = (self.path.f, self.path.f.args(fill.inst));
        let is_first = f[self.path.blocks[0]].insts[0] == fill.inst && fill.within.is_none();
        (is_first && f.is_zero(byte) && f.ty(length) == Type::I64).then_some(())?;
        let (to, length) = (self.path.sum(to, &[])?, self.path.sum(length, &[])?);
        if self.is_triangle {
            let before = self.r.minus(&to);
            self.path.requirements.extend([length.minus(&before).plus(&self.k, -16), before]);
            self.kept_fill = Some([to, length]);
            return self.path.shortcut.is_none().then_some(());
        }
        self.path.require_equal(&to, &self.r);
        let beyond = length.plus(&self.n, -8);
        let left = self.k.times(8).minus(&beyond);
        self.path.requirements.extend([if clears_all { left.times(-1) } else { beyond }, left]);
        self.adds = false;
        Some(())
    }

    fn take_first_row(&mut self, stores: &[Access; 2]) -> Option<()> {
        let row = Row::find(&mut self.path, 0, None, stores).filter(|row| !row.adds_to_top)?;
        let is_fresh = self.path.f.producer(row.multiplier).is_some_and(|load| is_unchanged_since(&self.path, load));
        let multiplier = loaded_from(&mut self.path, row.multiplier, !is_fresh)?;
        (self.r, self.b, self.k, self.adds) = (self.r.offset(-8), self.b.offset(-8), self.k.offset(1), row.adds);
        let trips = self.path.loops[0].trips.clone();
        for (found, wanted) in [(&row.to, &self.r), (&row.from, &self.a), (&multiplier, &self.b), (&trips, &self.n)] {
            self.path.require_equal(found, wanted);
        }
        Some(())
    }

    pub fn final_value(&mut self, value: Value) -> Option<Final> {
        if self.path.source(value) == self.top {
            return Some(Final::TopLimb);
        }
        self.path.final_sum(value).map(Final::Sum)
    }
}

impl Row {
    /// `number` is the row's loop, and `outer` the one round it.
    fn find(path: &mut Path, number: usize, outer: Option<usize>, &[store, top_store]: &[Access; 2]) -> Option<Self> {
        let (f, round) = (path.f, Atom::Round(number));
        (store.within == Some(number) && top_store.within == outer).then_some(())?;
        let (stored, top) = (path.source(f.arg(store.inst, 0)), path.source(f.arg(top_store.inst, 0)));
        let step = Step::find(path, number, stored)?;
        let to = address(path, store.inst)?;
        let walking = |path: &mut Path, value| loaded_from(path, value, true).filter(|from| from.factor_of(round) == 8);
        let adds = step.addend.map_or(Some(false), |addend| (walking(path, addend)? == to).then_some(true))?;
        let (from, multiplier) =
            (0..2).find_map(|side| Some((walking(path, step.factors[side])?, step.factors[1 - side])))?;
        (to.factor_of(round) == 8).then_some(())?;
        let end = to.with(round, &path.loops[number].trips);
        let top_address = address(path, top_store.inst)?;
        path.require_equal(&top_address, &end);
        let adds_to_top = match step.beyond_carry(path, top)?[..] {
            [] => false,
            [old] => (loaded_from(path, old, true)? == top_address).then_some(true)?,
            _ => return None,
        };
        Some(Self {
            to: to.with(round, &0.into()),
            from: from.with(round, &0.into()),
            multiplier: path.source(multiplier),
            adds,
            step,
            top,
            top_store: top_store.inst,
            adds_to_top,
        })
    }

    /// A row whose multiplier is zero changes nothing, and its carry is zero. If the shortcut skips just such a row, says
    /// whether it also skips the carry's store.
    fn follow(&self, path: &mut Path, Shortcut { from, word, edge }: Shortcut, number: usize) -> Option<bool> {
        (loaded_from(path, word, true)? == loaded_from(path, self.multiplier, true)?).then_some(())?;
        let (f, position) = (path.f, |block: Block| path.blocks.iter().position(|&on_path| on_path == block));
        let (join, header) = (position(edge.to)?, position(path.flow[path.loops[number].this].header)?);
        let is_round_row = [from, edge.to].iter().all(|&block| path.scope_of(block) == [number - 1]);
        let agrees = |(&param, &arg): (&Value, &Value)| {
            let is_carry = self.step.beyond_carry(path, param).is_some_and(|rest| rest.is_empty());
            path.source(param) == path.source(arg) || (is_carry && f.is_zero(arg))
        };
        (is_round_row && (position(from)?..join).contains(&header)).then_some(())?;
        f[edge.to].params.iter().zip(&edge.args).all(agrees).then_some(())?;
        Some(position(path.homes.block(self.top_store)?)? < join)
    }
}

fn address(path: &mut Path, access: Inst) -> Option<Linear> {
    let (data, scope) = (&path.f[access], path.scope_of(path.homes.block(access)?));
    Some(path.sum(*data.args.last()?, &scope)?.offset(data.offset.into()))
}

/// The address that a limb is loaded from. The load must be on the path, unless the caller knows it to be current.
fn loaded_from(path: &mut Path, limb: Value, must_be_on_path: bool) -> Option<Linear> {
    let (f, limb) = (path.f, path.source(limb));
    let load = f.producer(limb).filter(|&inst| f[inst].op == Op::Load && f.ty(limb) == Type::I64)?;
    (!must_be_on_path || path.accesses.iter().any(|access| access.inst == load)).then(|| address(path, load))?
}

/// Whether nothing is written between a load above the path and the path's start.
fn is_unchanged_since(path: &Path, load: Inst) -> bool {
    let before = |&block: &Block| if let [only] = path.flow.predecessors(block) { Some(only.block) } else { None };
    let above = std::iter::successors(Some(path.guard), before).take(MOST_BLOCKS_ABOVE);
    let mut backwards = above.flat_map(|block| path.f[block].insts.iter().rev());
    backwards.find(|&&inst| inst == load || matches!(path.f[inst].effects(None), Effects::Writes | Effects::Unknown))
        == Some(&load)
}
