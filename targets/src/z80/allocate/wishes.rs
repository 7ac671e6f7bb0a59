//! Where instructions want their operands, carried backwards through blocks, edges and tied operands so that the search
//! can judge a state by what is to come.

use cranelift_entity::SecondaryMap;
use flagmir_mir::{Block, Function};
use smallvec::SmallVec;

use super::program::{Action, Arg, Byte, Program, Role, Wish};
use super::state::{ALTERNATE, ALTERNATES, Contents, Prices, STACKED, Search, both};
use crate::z80::registers::*;
use crate::z80::table::Key;

/// How many wishes are kept, nearest first.
const HORIZON: usize = 10;
/// How much a wish fades for each action in between.
const FADING: f32 = 0.94;

pub type Wishes = SmallVec<[Wish; HORIZON]>;

impl Wish {
    pub fn new(word: [Byte; 2], cells: Cells) -> Self {
        Self { word, cells, offset: 0, is_flexible: false, weight: 1.0 }
    }

    pub fn is_word(&self) -> bool {
        self.word[1] != Byte::NONE
    }
}

/// The wishes for these bytes in these registers, as words where two are a pair.
pub fn wishes_for(wanted: &[Byte]) -> SmallVec<[Wish; 4]> {
    let mut wishes = SmallVec::new();
    for (cell, &byte) in wanted.iter().enumerate().take(ALTERNATE).filter(|&(_, &byte)| byte != Byte::NONE) {
        match wanted[cell ^ 1] {
            Byte::NONE => wishes.push(Wish::new([byte, Byte::NONE], 1 << cell)),
            low if cell % 2 == 0 => wishes.push(Wish::new([low, byte], 1 << cell)),
            _ => {}
        }
    }
    wishes
}

/// The location set of each of an action's operands: the union over its recipes.
pub fn of_action(action: &Action) -> SmallVec<[Wish; 4]> {
    if let Role::Fixed(fixed) = &action.form.role {
        let mut wanted = [Byte::NONE; ALTERNATE];
        fixed.args.iter().zip(&action.form.args).for_each(|(&cell, arg)| wanted[cell] = arg.bytes()[0]);
        return wishes_for(&wanted);
    }
    let mut wishes = SmallVec::<[Wish; 4]>::new();
    let is_input = |byte: &Byte| byte.is_constant() || action.reads().any(|read| read == *byte);
    for form in action.recipes.iter().flatten().filter(|form| matches!(form.role, Role::Plain | Role::Argument)) {
        for (arg, kind) in
            form.args.iter().zip(&form.key.facts().args).filter(|(arg, _)| arg.bytes().iter().all(is_input))
        {
            let wish = match *arg {
                Arg::Word(word) => Wish::new(word, kind.cells & !cell(A)),
                Arg::At(word, offset) => {
                    let pairs = if matches!(form.key, Key::Ld | Key::Store) && action.loads.is_empty() {
                        MAIN
                    } else {
                        cell(HL)
                    };
                    Wish { offset, ..Wish::new(word, pairs & HIGH_HALVES) }
                }
                Arg::Byte(byte) if byte.is_computed() => {
                    Wish { is_flexible: kind.may_be_memory, ..Wish::new([byte, Byte::NONE], kind.cells & GENERAL) }
                }
                _ => continue,
            };
            match wishes.iter_mut().find(|known| known.word == wish.word) {
                Some(known) => {
                    (known.cells, known.is_flexible) = (known.cells | wish.cells, known.is_flexible | wish.is_flexible)
                }
                None => wishes.push(wish),
            }
        }
    }
    let words: SmallVec<[Byte; 8]> = wishes.iter().filter(|wish| wish.is_word()).flat_map(|wish| wish.word).collect();
    wishes.retain(|wish| wish.is_word() || !words.contains(&wish.word[0]));
    wishes
}

/// The wishes that are open at a block's start, and after each of its actions.
#[derive(Clone, Default)]
pub struct BlockWishes {
    pub on_entry: Wishes,
    pub after: Vec<Wishes>,
}

fn add(list: &mut Wishes, wish: Wish) {
    if !list.iter().any(|known| known.word == wish.word) && list.len() < HORIZON {
        list.push(wish);
    }
}

/// Finds the wishes of these blocks from those of their successors.
pub fn propagate(f: &Function, program: &Program, blocks: &[Block], all: &mut SecondaryMap<Block, BlockWishes>) {
    for &block in blocks.iter().rev() {
        let (code, mut open) = (&program.blocks[block], Wishes::new());
        let mut successors: SmallVec<[Block; 2]> = f[block].edges.iter().map(|edge| edge.to).collect();
        successors.sort_by(|&a, &b| program.blocks[b].weight.total_cmp(&program.blocks[a].weight));
        for to in successors {
            let (params, share) = (&program.blocks[to].params, (program.blocks[to].weight / code.weight).min(1.0));
            let passed = |byte| params.iter().position(|&param| param == byte).map_or(byte, |at| code.args[at]);
            for wish in &all[to].on_entry {
                add(&mut open, Wish { word: wish.word.map(passed), weight: wish.weight * share as f32, ..*wish });
            }
        }
        let mut after = Vec::with_capacity(code.actions.len());
        for action in code.actions.iter().rev() {
            after.push(open.clone());
            let mut own = of_action(action);
            let is_made = |wish: &Wish| action.form.defines().any(|byte| wish.word.contains(&byte));
            // A result that stays in its operand's register passes its wish on.
            let is_tied = action.form.role == Role::Plain
                && action.form.key.facts().results.first().is_some_and(|result| result.is_tied);
            if let (true, Some(first), Some(later)) = (is_tied, own.first_mut(), open.iter().find(|wish| is_made(wish)))
                && first.is_word() == later.is_word()
                && first.cells & later.cells != 0
            {
                first.cells &= later.cells;
            }
            let older = std::mem::replace(&mut open, own.into_iter().take(HORIZON).collect());
            for wish in older.into_iter().filter(|wish| !is_made(wish)) {
                add(&mut open, Wish { weight: wish.weight * FADING, ..wish });
            }
            if let Role::Shelter(_) = action.form.role {
                open.retain(|wish| wish.word.iter().any(|byte| action.recipes[0][0].dying.contains(byte)));
            }
        }
        after.reverse();
        all[block] = BlockWishes { on_entry: open, after };
    }
}

/// About what it costs to meet a wish from these contents, besides fetching what is in no register at all.
pub fn distance(c: &Contents, wish: &Wish, prices: &Prices) -> f64 {
    let low = c.holding(wish.word[0]);
    let one = |byte: Byte, held: Cells, wanted: Cells| match held {
        _ if held & wanted != 0 => 0.0,
        _ if held & GENERAL != 0 => prices.copy,
        _ if byte.is_constant() => 1.25 * prices.copy,
        _ if held & (INDEX | ALTERNATES) != 0 => 2.5 * prices.copy,
        _ if c.top().is_some_and(|top| held & both(top) != 0) => 0.5 * prices.copy,
        _ if held & STACKED != 0 => 2.0 * prices.copy,
        _ => 0.4 * prices.memory - if wish.is_flexible { prices.copy } else { 0.0 },
    };
    if !wish.is_word() {
        return one(wish.word[0], low, wish.cells);
    }
    let high = c.holding(wish.word[1]);
    let pairs = high & low >> 1 & HIGH_HALVES;
    let steps = |pair| prices.step * f64::from(c.skew_of(pair).abs_diff(wish.offset).min(4));
    match (each(pairs & wish.cells & MAIN).next(), each(pairs & cells(&[DE, HL])).next()) {
        (Some(pair), _) => steps(pair),
        (_, Some(pair)) if wish.cells & cells(&[D, H]) != 0 => steps(pair) + prices.copy,
        _ if pairs & INDEX != 0 && wish.cells & (cell(H) | INDEX) != 0 => 2.0 * prices.copy,
        _ => {
            let from = |pair: usize| one(wish.word[0], low, 2 << pair) + one(wish.word[1], high, 1 << pair);
            each(wish.cells).map(from).fold(4.0 * prices.memory, f64::min)
                + prices.step * f64::from(wish.offset.unsigned_abs().min(4))
        }
    }
}

impl Search<'_> {
    /// How much dearer than others the rest of the code should be from these contents, each time that it runs. `goal` is
    /// what the loop's header wants again.
    pub fn estimate(&self, c: &Contents, wishes: &[Wish], goal: &[(usize, u32)]) -> f64 {
        let (prices, computed) = (&self.prices, c.computed());
        let mut total = prices.pop * 0.8 * f64::from(c.depth);
        let mut left = computed;
        while left != 0 {
            let held = c.holding(c.cells[left.trailing_zeros() as usize]);
            left &= !held;
            total -= prices.memory * if held & c.clean != 0 { 0.8 } else { 0.6 };
        }
        total += wishes.iter().map(|wish| f64::from(wish.weight) * distance(c, wish, prices)).sum::<f64>();
        total += 0.3 * prices.step * c.skew.iter().map(|skew| f64::from(skew.unsigned_abs().min(4))).sum::<f64>();
        total
            - 0.6
                * prices.copy
                * goal.iter().filter(|&&(cell, class)| self.program.class(c.cells[cell]) == class).count() as f64
    }
}
