//! What happens on a jump: the first way into a block decides what the registers hold there, and the others conform.

use flagmir_mir::Block;
use rustc_hash::FxHashMap;

use super::program::{BlockCode, Byte};
use super::state::{ALTERNATE, ALTERNATES, Contents, DEEPEST, STACK, STACKED, Search, State, both};
use crate::z80::registers::*;

/// A loop that has been allocated, as the code round it sees it.
#[derive(Clone, Default)]
pub struct Plan {
    pub header: Contents,
    /// The bytes that are live at the header and that the loop uses; sorted. The others only pass through.
    pub used: Vec<Byte>,
    pub touched: Cells,
    pub exits: Vec<(Block, Contents)>,
    pub has_frame: bool,
}

/// The arguments of a jump.
pub struct Passing<'a> {
    pub to: &'a BlockCode,
    args: &'a [Byte],
    by_param: FxHashMap<Byte, Byte>,
}

impl<'a> Passing<'a> {
    pub fn new(from: &'a BlockCode, to: &'a BlockCode) -> Self {
        Self { to, args: &from.args, by_param: to.params.iter().copied().zip(from.args.iter().copied()).collect() }
    }

    /// What a byte of the destination is called before the jump.
    pub fn source(&self, byte: Byte) -> Byte {
        self.by_param.get(&byte).copied().unwrap_or(byte)
    }

    /// Whether the byte is live at the destination under its own name.
    fn lives_on(&self, byte: Byte) -> bool {
        self.to.is_live(byte) && !self.by_param.contains_key(&byte)
    }

    pub fn wanted(&self, goal: &Contents, first: usize) -> [Byte; ALTERNATE] {
        let count = if first == 0 { ALTERNATE } else { STACK - ALTERNATE };
        std::array::from_fn(|at| if at < count { self.source(goal.cells[first + at]) } else { Byte::NONE })
    }
}

fn cheapest(states: impl IntoIterator<Item = State>) -> Option<State> {
    states.into_iter().min_by(|a, b| a.cost.total_cmp(&b.cost))
}

impl Search<'_> {
    /// Pops down to this depth, keeping what is live.
    fn lower_stack(&mut self, s: &State, depth: u8, goal: &[Byte; ALTERNATE]) -> State {
        let mut s = State { floor: 0, ..*s };
        while s.contents.depth > depth {
            let mut options = Vec::new();
            self.take_top(&s, !0, false, &mut |_, s| options.push(*s));
            let placed = |s: &State| {
                (0..ALTERNATE).filter(|&cell| goal[cell] != Byte::NONE && s.contents.cells[cell] == goal[cell]).count()
            };
            let outlook = |s: &State| s.cost - self.weight * self.prices.copy * placed(s) as f64;
            s = options.into_iter().min_by(|a, b| outlook(a).total_cmp(&outlook(b))).expect("nothing is locked");
        }
        s
    }

    /// Makes the state into `goal`, in which the destination's parameters stand for the jump's arguments.
    pub fn conform(&mut self, s: &State, goal: &Contents, passing: &Passing) -> State {
        let (mut s, ceiling) = (*s, s.ceiling);
        self.limit = f64::INFINITY;
        // The goal's own constants on the stack are never read.
        let sources = goal.cells.map(|byte| passing.source(byte));
        for (&param, &arg) in passing.to.params.iter().zip(passing.args).filter(|&(&param, _)| goal.is_at_home(param)) {
            match self.program.class(param) == self.program.class(arg) {
                true => self.store(&mut s, arg),
                false => self.write(&mut s, self.home(param), arg),
            }
        }
        for byte in s
            .contents
            .cells
            .into_iter()
            .filter(|&byte| byte.is_computed() && passing.lives_on(byte) && goal.is_at_home(byte))
        {
            self.store(&mut s, byte);
        }
        s.contents.retain(|byte| sources.contains(&byte));
        let agrees = |cell: usize| sources[cell] == Byte::NONE || sources[cell] == s.contents.cells[cell];
        let shared = (0..goal.depth.min(s.contents.depth))
            .take_while(|&word| each(both(STACK + 2 * usize::from(word))).all(agrees))
            .count() as u8;
        let wanted = passing.wanted(goal, 0);
        if shared < goal.depth {
            s = self.lower_stack(&s, shared, &wanted);
            for pair in (shared..goal.depth).map(|word| STACK + 2 * usize::from(word)) {
                s = self.push_word(&s, [sources[pair + 1], sources[pair]]);
            }
        }
        (s.floor, s.ceiling) = (goal.depth, DEEPEST);
        let mut starts = vec![s];
        if s.contents.depth > goal.depth {
            starts.push(State { floor: goal.depth, ..self.lower_stack(&s, goal.depth, &wanted) });
        }
        if self.file.has_exx && (s.contents.computed() | goal.computed()) & ALTERNATES != 0 {
            starts.extend(starts.clone().into_iter().map(|mut s| (self.exchange_sets(&mut s), s).1));
            starts = starts.into_iter().map(|s| self.fill_alternates(s, &passing.wanted(goal, ALTERNATE))).collect();
        }
        let mut finished: Vec<State> = starts.iter().flat_map(|s| self.arrange(s, &wanted)).collect();
        for s in &mut finished {
            s.contents.clear(GENERAL & !s.locked);
            (goal.depth..s.contents.depth).for_each(|_| self.drop_top(s));
        }
        State {
            contents: *goal,
            locked: 0,
            floor: 0,
            ceiling,
            ..cheapest(finished).expect("registers can always be filled")
        }
    }

    fn fill_alternates(&mut self, mut s: State, wanted: &[Byte; ALTERNATE]) -> State {
        if (0..STACK - ALTERNATE).all(|cell| [Byte::NONE, s.contents.cells[ALTERNATE + cell]].contains(&wanted[cell])) {
            return s;
        }
        self.exchange_sets(&mut s);
        let mut s = cheapest(self.arrange(&s, wanted)).expect("registers can always be filled");
        self.exchange_sets(&mut s);
        State { locked: 0, ..s }
    }

    /// Either half may be of no account.
    fn push_word(&mut self, s: &State, word: [Byte; 2]) -> State {
        let (s, mut options) = (State { floor: s.contents.depth, ceiling: 0, ..*s }, Vec::new());
        let mut push = |this: &mut Self, s: &State, cell: usize| {
            let mut s = State { locked: both(cell), ..*s };
            this.push(&mut s, cell & !1);
            options.push(State { locked: 0, ..s });
        };
        match word {
            [Byte::NONE, Byte::NONE] => push(self, &s, 0),
            [Byte::NONE, high] => self.fetch(&s, high, GENERAL & HIGH_HALVES, false, &mut push),
            [low, Byte::NONE] => self.fetch(&s, low, MAIN & !HIGH_HALVES, false, &mut push),
            _ => self.fetch_word(&s, word, !0, false, &mut push),
        }
        cheapest(options).expect("nothing is locked")
    }

    /// The ways to be the first into a block: each state's contents are what the block then starts with.
    pub fn lead(&mut self, s: &State, passing: &Passing, judge: &dyn Fn(&Self, &State) -> f64) -> Vec<State> {
        const WIDTH: usize = 3;
        let mut s = *s;
        self.limit = f64::INFINITY;
        self.settle(&mut s, !0);
        while s
            .contents
            .top()
            .is_some_and(|top| s.contents.precious(both(top), &[]) == 0 && s.contents.computed() & both(top) == 0)
        {
            self.drop_top(&mut s);
        }
        // A parameter takes over its argument's cells if nothing else needs that, and else gets a copy.
        let mut owners = FxHashMap::<Byte, Byte>::default();
        let mut beam = vec![s];
        for (&param, &arg) in passing.to.params.iter().zip(passing.args) {
            let shares_home = self.program.class(param) == self.program.class(arg);
            let is_own = arg.is_computed() && !passing.lives_on(arg) && !owners.contains_key(&arg);
            if is_own && (shares_home || s.contents.holding(arg) != 0) {
                owners.insert(arg, param);
            }
        }
        let renamed = |this: &Self, s: &State| {
            let mut s = *s;
            for cell in each(s.contents.computed()) {
                let arg = s.contents.cells[cell];
                if let Some(&param) = owners.get(&arg) {
                    let is_clean =
                        s.contents.clean >> cell & 1 != 0 && this.program.class(param) == this.program.class(arg);
                    s.contents.set(cell, param, is_clean);
                }
            }
            s
        };
        // The copies have made-up names until the end, because moves look for bytes by name.
        let mut copies = vec![Contents::default(); 1];
        for (&param, &arg) in
            passing.to.params.iter().zip(passing.args).filter(|&(param, arg)| owners.get(arg) != Some(param))
        {
            let mut next: Vec<(State, Contents)> = Vec::new();
            for (s, copies) in beam.iter().zip(&copies) {
                let vacant = self.vacant(s) & GENERAL;
                for cell in each(vacant) {
                    let (mut s, mut copies) = (*s, *copies);
                    self.copy(&mut s, cell, arg);
                    s.locked |= 1 << cell;
                    copies.set(cell, param, false);
                    next.push((s, copies));
                }
                if vacant == 0 {
                    let mut s = *s;
                    self.write(&mut s, self.home(param), arg);
                    next.push((s, *copies));
                }
            }
            next.sort_by_cached_key(|(s, copies)| ordered(judge(self, &with_copies(renamed(self, s), copies))));
            next.truncate(2 * WIDTH);
            (beam, copies) = next.into_iter().unzip();
        }
        let finish = |(s, copies): (&State, &Contents)| {
            let mut s = with_copies(renamed(self, s), copies);
            s.contents.retain(|byte| passing.to.is_live(byte));
            let mut kept = 0;
            // Other ways in would have to make each constant and each second copy too.
            for cell in each(s.contents.computed() & !STACKED) {
                kept |= u32::from(s.contents.holding(s.contents.cells[cell]) & kept == 0) << cell;
            }
            s.contents.clear(!STACKED & !kept);
            State { locked: 0, ..s }
        };
        beam.iter().zip(&copies).take(WIDTH).map(finish).collect()
    }

    /// The ways to be the first into a loop that has its plan: what passes through must be out of its reach.
    pub fn lead_into_loop(&mut self, s: &State, plan: &Plan, passing: &Passing) -> Vec<State> {
        self.limit = f64::INFINITY;
        let passes_through =
            |byte: Byte| byte.is_computed() && passing.lives_on(byte) && plan.used.binary_search(&byte).is_err();
        let deepest = plan.exits.iter().map(|(_, exit)| exit.depth).fold(plan.header.depth, u8::max);
        let (room, wanted) = (DEEPEST - deepest, passing.wanted(&plan.header, 0));
        let is_settled = |word: &u8| {
            let bytes = s.contents.word(STACK + 2 * usize::from(*word));
            bytes.iter().any(|&byte| passes_through(byte))
                && bytes.iter().all(|&byte| !byte.is_computed() || passes_through(byte))
        };
        let mut depths =
            vec![s.contents.depth.min(room), ((0..s.contents.depth).take_while(is_settled).count() as u8).min(room)];
        depths.dedup();
        let mut sheltered = Vec::new();
        for depth in depths {
            let s = State { ceiling: room, ..self.lower_stack(s, depth, &wanted) };
            let others: Vec<Byte> = s.contents.cells.into_iter().filter(|&byte| !passes_through(byte)).collect();
            self.vacate_for_loop(&s, plan.touched, &others, &mut sheltered);
        }
        sheltered.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        sheltered.truncate(4);
        let enter = |mut s: State| {
            self.settle(&mut s, !plan.touched);
            let mut goal = s.contents;
            goal.clear(plan.touched | !goal.computed());
            goal.retain(passes_through);
            goal.skew = Default::default();
            State { has_frame: s.has_frame | plan.has_frame, ..self.conform(&s, &overlay(goal, &plan.header), passing) }
        };
        let ceiling = s.ceiling;
        sheltered.into_iter().map(|s| State { ceiling, ..s }).map(enter).collect()
    }

    /// `others` are still needed on the way in, so what the loop leaves alone may be in use by them.
    fn vacate_for_loop(&mut self, s: &State, touched: Cells, others: &[Byte], results: &mut Vec<State>) {
        self.begin(16);
        self.vacate(s, touched, others, &mut |this, next| {
            let survives =
                |&byte: &Byte| !byte.is_computed() || s.contents.is_at_home(byte) || next.contents.holding(byte) != 0;
            if others.iter().all(survives) {
                this.found(next);
                results.push(*next);
            }
        });
        self.limit = f64::INFINITY;
        if results.is_empty() {
            let mut s = *s;
            each(touched).map(|cell| s.contents.cells[cell]).collect::<Vec<_>>().into_iter().for_each(|byte| {
                if byte.is_computed() && !others.contains(&byte) {
                    self.store(&mut s, byte)
                }
            });
            results.push(s);
        }
    }
}

/// A key that sorts as the number does.
pub fn ordered(number: f64) -> i64 {
    (number * 64.0) as i64
}

fn with_copies(mut s: State, copies: &Contents) -> State {
    each(copies.computed()).for_each(|cell| s.contents.set(cell, copies.cells[cell], false));
    s
}

/// A loop's own contents, over those of the code round it.
pub fn overlay(mut outer: Contents, inner: &Contents) -> Contents {
    for cell in (0..STACK + 2 * usize::from(inner.depth)).filter(|&cell| inner.cells[cell] != Byte::NONE) {
        let place = if cell < STACK { cell } else { cell + 2 * usize::from(outer.depth) };
        outer.set(place, inner.cells[cell], inner.clean >> cell & 1 != 0);
    }
    Contents { depth: outer.depth + inner.depth, skew: inner.skew, ..outer }
}
