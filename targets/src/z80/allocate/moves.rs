//! The choices in making room and in bringing operands. Each function calls `then` once for every way that it finds.

use super::program::{Byte, Word};
use super::state::{ALTERNATE, STACKED, Search, State, both};
use crate::z80::registers::*;
use crate::z80::step::Step;
use crate::z80::table::Key;

pub type Then<'t, 'a> = &'t mut dyn FnMut(&mut Search<'a>, &State);
/// Also gets the register that was chosen.
pub type ThenIn<'t, 'a> = &'t mut dyn FnMut(&mut Search<'a>, &State, usize);

const SWAPPED: Cells = cells(&[DE, HL]);

fn changed<'a>(search: &mut Search<'a>, s: &State, change: impl FnOnce(&mut Search<'a>, &mut State)) -> State {
    let mut next = *s;
    change(search, &mut next);
    next
}

impl<'a> Search<'a> {
    /// The registers outside `avoid` that can be overwritten even if all of `avoid` is.
    fn spare(&self, s: &State, avoid: Cells) -> Cells {
        let (usable, c) = ((GENERAL | self.file.index) & !avoid & !s.locked, &s.contents);
        let empty = usable & !c.computed();
        let has_twin = |cell: usize| c.clean >> cell & 1 != 0 || c.holding(c.cells[cell]) & !avoid & !both(cell) != 0;
        each(usable & !empty).filter(|&cell| has_twin(cell)).fold(empty, |all, cell| all | 1 << cell)
    }

    fn can_push(s: &State) -> bool {
        s.extra == 0 && s.contents.depth < s.ceiling
    }

    fn can_pop(s: &State) -> bool {
        s.extra == 0 && s.contents.depth > s.floor
    }

    /// Saves every precious byte of `set` elsewhere. Its registers keep what they hold, unless DE and HL are exchanged.
    pub fn vacate(&mut self, s: &State, set: Cells, dying: &[Byte], then: Then<'_, 'a>) {
        if s.cost > self.limit {
            return;
        }
        let precious = s.contents.precious(set, dying);
        let Some(first) = each(precious).next() else { return then(self, s) };
        let (pair, byte, spare) = (first & !1, s.contents.cells[first], self.spare(s, set));
        let mut attempt = |this: &mut Self, change: &dyn Fn(&mut Self, &mut State)| {
            let next = changed(this, s, change);
            this.vacate(&next, set, dying, then);
        };
        let is_whole = precious & both(pair) == both(pair);
        // The choices multiply, so with more to go only the likeliest are tried.
        let is_last = precious & !both(pair) == 0;
        if both(pair) & SWAPPED != 0 && (s.locked | set & !both(pair)) & SWAPPED == 0 {
            let mut swapped = s.contents;
            swapped.swap_pairs(D.index(), H.index());
            if swapped.precious(set, dying).count_ones() < precious.count_ones() {
                attempt(self, &|this, s| this.exchange(s));
            }
        }
        let pairs = if is_whole { Self::whole(spare) & self.file.pairs() } else { 0 };
        for to in each(pairs).take(if is_last { 4 } else { 1 }) {
            attempt(self, &|this, s| this.copy_word(s, to, s.contents.word(pair)));
        }
        let singles = if pairs & MAIN == 0 && 1 << first & self.file.bytes != 0 { spare & self.file.bytes } else { 0 };
        let singles = if singles & self.vacant(s) != 0 { singles & self.vacant(s) } else { singles };
        for to in each(singles).take(if precious.count_ones() > 1 { 1 } else { 7 }) {
            attempt(self, &|this, s| this.copy(s, to, byte));
        }
        if singles & self.vacant(s) != 0 && !is_whole {
            return;
        }
        if Self::can_push(s) {
            attempt(self, &|this, s| this.push(s, pair));
            let top = s
                .contents
                .top()
                .filter(|&top| Self::can_pop(s) && s.contents.precious(both(top) | set, &[]) & STACKED == 0);
            if top.is_some() && is_last {
                attempt(self, &|this, s| {
                    this.drop_top(s);
                    this.push(s, pair)
                });
            }
        }
        if pairs & MAIN == 0 && (is_last || s.has_frame || !Self::can_push(s)) {
            attempt(self, &|this, s| {
                let half = if is_whole { s.contents.cells[first ^ 1] } else { byte };
                [byte, half].into_iter().for_each(|byte| this.store(s, byte));
            });
        }
        // Or something that is needed later makes way.
        if singles | pairs & MAIN == 0 && first < ALTERNATE && is_last && set.count_ones() <= 2 {
            let others = MAIN & !set & !s.locked;
            for other in each(Self::whole(others)).filter(|_| Self::can_push(s)) {
                attempt(self, &|this, s| {
                    this.push(s, other);
                    if is_whole {
                        this.copy_word(s, other, s.contents.word(pair))
                    } else {
                        this.copy(s, other + 1, byte)
                    }
                });
            }
            for other in each(others).filter(|&other| !is_whole && s.contents.cells[other].is_computed()) {
                attempt(self, &|this, s| {
                    this.store(s, s.contents.cells[other]);
                    this.copy(s, other, byte);
                });
            }
        }
    }

    /// Like [`Self::vacate`], and leaves the stack as deep as it is.
    fn vacate_in_place(&mut self, s: &State, set: Cells, then: Then<'_, 'a>) {
        let (floor, ceiling) = (s.floor, s.ceiling);
        let fixed = State { floor: s.contents.depth, ceiling: 0, ..*s };
        self.vacate(&fixed, set, &[], &mut |this, s| then(this, &State { floor, ceiling, ..*s }));
    }

    /// Takes the top word off the stack, into one of `pairs` if anything needs it.
    pub fn take_top(&mut self, s: &State, pairs: Cells, is_wanted: bool, then: Then<'_, 'a>) {
        let top = s.contents.top().expect("there is a word to take");
        if !is_wanted && s.contents.precious(both(top), &[]) == 0 {
            let dropped = changed(self, s, |this, s| this.drop_top(s));
            return then(self, &dropped);
        }
        // A pop into AF loses the low half.
        let are_flags_free = self.flags.is_empty();
        let has_af = |s: &State| are_flags_free && s.contents.precious(both(top) | cell(A), &[]) & 2 << top == 0;
        let pairs = pairs & (self.file.pairs() | if has_af(s) { cell(A) } else { 0 }) & Self::whole(!s.locked);
        let is_free = |&pair: &usize| s.contents.precious(both(pair), &[]) == 0;
        let free = each(pairs).filter(is_free).fold(0, |all, pair| all | 1 << pair);
        for pair in each(if free & GENERAL != 0 { free } else { pairs }) {
            self.vacate_in_place(s, both(pair), &mut |this, s| {
                // Making room in A may have taken the low half's other copy.
                if pair != A.index() || has_af(s) {
                    let popped = changed(this, s, |this, s| this.pop(s, pair));
                    then(this, &popped)
                }
            });
        }
    }

    /// Exchanges the top word with HL or an index register.
    fn exchange_top(&mut self, s: &State, pair: usize) -> State {
        changed(self, s, |this, s| {
            let top = s.contents.top().expect("there is a word to exchange");
            this.settle(s, both(pair));
            this.emit(s, Step::on(Key::ExTop, pair_of(pair)));
            s.contents.swap_pairs(pair, top);
            s.contents.clear(both(top) & !s.contents.computed());
        })
    }

    /// Whether popping can bring these cells within reach soon.
    fn is_near_top(s: &State, held: Cells) -> bool {
        let poppable = s.contents.depth.saturating_sub(s.floor).min(3);
        let lowest = s.contents.top().map_or(0, |top| top + 2 - 2 * usize::from(poppable));
        Self::can_pop(s) && held & STACKED != 0 && held >> lowest != 0
    }

    /// Brings a byte to one of `set`. With `wants_copy`, the register is about to be overwritten but the byte lives on.
    pub fn fetch(&mut self, s: &State, byte: Byte, set: Cells, wants_copy: bool, then: ThenIn<'_, 'a>) {
        if s.cost > self.limit {
            return;
        }
        let (held, set) = (s.contents.holding(byte), set & self.file.bytes);
        let in_place = held & set & if byte.is_constant() { !s.contents.skewed() } else { !0 };
        for cell in each(in_place) {
            let settled = changed(self, s, |this, s| this.settle(s, 1 << cell));
            then(self, &settled, cell);
        }
        if in_place & GENERAL != 0 && !wants_copy {
            return;
        }
        if held & self.file.bytes == 0 && Self::is_near_top(s, held) {
            let is_on_top = s.contents.top().is_some_and(|top| held & both(top) != 0);
            self.take_top(s, GENERAL, is_on_top, &mut |this, s| this.fetch(s, byte, set, false, then));
            if is_on_top && s.locked & cell(HL) == 0 && s.contents.precious(cell(HL), &[]) != 0 {
                let exchanged = self.exchange_top(s, H.index());
                self.fetch(&exchanged, byte, set, false, then);
            }
        }
        if held & self.file.bytes == 0 && held & self.file.index != 0 {
            let sealed = (held & self.file.index).trailing_zeros() as usize & !1;
            for pair in each(Self::whole(self.spare(s, both(sealed))) & MAIN & HIGH_HALVES) {
                if s.contents.word(sealed).iter().all(|&half| half != Byte::NONE) {
                    let copied = changed(self, s, |this, s| this.copy_word(s, pair, s.contents.word(sealed)));
                    self.fetch(&copied, byte, set, false, then);
                }
            }
        }
        self.make_room(s, set & !held, in_place != 0, &mut |this, s, cell| {
            let copied = changed(this, s, |this, s| this.copy(s, cell, byte));
            then(this, &copied, cell)
        });
    }

    /// Makes room in one of `set`: in those that are free if there are any, and else in each.
    fn make_room(&mut self, s: &State, set: Cells, only_free: bool, then: ThenIn<'_, 'a>) {
        let set = set & !s.locked;
        let free = self.spare(s, 0) & set;
        for cell in each(if free & self.vacant(s) != 0 || only_free { free } else { set }) {
            self.vacate(s, 1 << cell, &[], &mut |this, s| then(this, s, cell));
        }
    }

    /// Brings a word to one of `pairs`, where it may be skewed.
    pub fn fetch_word(&mut self, s: &State, word: Word, pairs: Cells, wants_copy: bool, then: ThenIn<'_, 'a>) {
        if s.cost > self.limit {
            return;
        }
        let (held, pairs) = (s.contents.holding_word(word), pairs & self.file.pairs());
        each(held & pairs).for_each(|pair| then(self, s, pair));
        let can_exchange = s.locked & SWAPPED == 0;
        for (from, to) in [(D.index(), H.index()), (H.index(), D.index())] {
            let is_better = pairs >> to & 1 != 0 && (to == H.index() || pairs >> from & 1 == 0);
            if can_exchange && held >> from & 1 != 0 && held >> to & 1 == 0 && is_better {
                let exchanged = changed(self, s, |this, s| this.exchange(s));
                then(self, &exchanged, to);
            }
        }
        let is_at_hand = held & pairs & MAIN != 0;
        if is_at_hand && !wants_copy {
            return;
        }
        let open = pairs & !held & Self::whole(!s.locked);
        let stacked = word
            .iter()
            .map(|&half| s.contents.holding(half))
            .filter(|held| held & GENERAL == 0)
            .fold(0, |all, held| all | held);
        if held & pairs == 0 && Self::is_near_top(s, stacked) {
            let top = s.contents.top().expect("it is near");
            let into = if held >> top & 1 != 0 { open } else { GENERAL };
            self.take_top(s, into, stacked & both(top) != 0, &mut |this, s| {
                this.fetch_word(s, word, pairs, false, then)
            });
            for pair in each(open & (cell(HL) | INDEX))
                .filter(|&pair| held >> top & 1 != 0 && s.contents.precious(both(pair), &[]) != 0)
            {
                let exchanged = self.exchange_top(s, pair);
                then(self, &exchanged, pair);
            }
        }
        let free = Self::whole(self.spare(s, 0));
        for pair in each(pairs & !held) {
            let ([low, high], [has_low, has_high]) = (word, s.contents.word(pair));
            let has_part =
                word.iter().any(|half| [has_low, has_high].contains(half)) && both(pair) & self.file.bytes != 0;
            if has_part && s.contents.skew_of(pair) == 0 && !is_at_hand {
                let [first, second] = if has_high == low || has_low == low {
                    [(low, pair + 1), (high, pair)]
                } else {
                    [(high, pair), (low, pair + 1)]
                };
                let locked = s.locked;
                self.fetch(s, first.0, 1 << first.1, false, &mut |this, s, cell| {
                    let s = State { locked: locked | 1 << cell, ..*s };
                    this.fetch(&s, second.0, 1 << second.1, false, &mut |this, s, _| {
                        then(this, &State { locked, ..*s }, pair)
                    });
                });
            } else if open >> pair & 1 != 0
                && (free >> pair & 1 != 0 || held & pairs == 0 && (free & pairs & MAIN == 0 || pair == H.index()))
            {
                self.vacate(s, both(pair), &[], &mut |this, s| {
                    let copied = changed(this, s, |this, s| this.copy_word(s, pair, word));
                    then(this, &copied, pair)
                });
            }
        }
    }

    /// Fills registers all at once, keeps everything else that is live, and leaves them locked.
    pub fn arrange(&mut self, s: &State, wanted: &[Byte; ALTERNATE]) -> Vec<State> {
        const WIDTH: usize = 3;
        let set = (0..ALTERNATE).filter(|&cell| wanted[cell] != Byte::NONE).fold(0, |all, cell| all | 1 << cell);
        let missing = |s: &State| {
            each(set).filter(|&cell| s.contents.cells[cell] != wanted[cell]).fold(0, |all, cell| all | 1 << cell)
        };
        let (mut beam, mut done) = (vec![*s], Vec::new());
        if s.locked & SWAPPED == 0 && missing(s) & SWAPPED != 0 {
            let exchanged = changed(self, s, |this, s| this.exchange(s));
            beam.extend(Some(exchanged).filter(|exchanged| missing(exchanged).count_ones() < missing(s).count_ones()));
        }
        let (limit, patience) = (self.limit, self.patience);
        while !beam.is_empty() {
            let mut next = Vec::new();
            for mut s in beam {
                let missing = missing(&s);
                // An index register is filled whole, so half of one is not yet in place.
                let unfinished = missing | (((missing | missing >> 1) & HIGH_HALVES & !self.file.bytes) * 3);
                s.locked |= set & !unfinished;
                self.settle(&mut s, set & !unfinished);
                let held = |cell: usize| s.contents.holding(wanted[cell]);
                let is_on_top =
                    |cell| s.contents.top().is_some_and(|top| held(cell) & both(top) != 0 && held(cell) & GENERAL == 0);
                let blocked = |cell: usize| {
                    s.contents
                        .precious(if set & both(cell) == both(cell) { both(cell) & unfinished } else { 1 << cell }, &[])
                        != 0
                };
                let rank = |&cell: &usize| {
                    (1 << cell & INDEX == 0, blocked(cell), !is_on_top(cell), held(cell) & GENERAL == 0)
                };
                let Some(cell) = each(missing).min_by_key(rank) else {
                    done.push(s);
                    continue;
                };
                let pair = cell & !1;
                self.begin(8);
                let mut keep = |this: &mut Self, s: &State, _| {
                    this.found(s);
                    next.push(*s)
                };
                if (missing & both(pair) == both(pair)) || 1 << cell & self.file.bytes == 0 {
                    let filler = |half: usize| if wanted[half] == Byte::NONE { wanted[half ^ 1] } else { wanted[half] };
                    self.fetch_word(&s, [filler(pair + 1), filler(pair)], 1 << pair, false, &mut keep);
                } else {
                    self.fetch(&s, wanted[cell], 1 << cell, false, &mut keep);
                }
            }
            let per_byte = self.weight * self.prices.copy;
            let outlook = |s: &State| {
                let far = each(missing(s)).filter(|&cell| s.contents.holding(wanted[cell]) & GENERAL == 0).count();
                s.cost
                    + per_byte
                        * (f64::from(missing(s).count_ones()) + 2.0 * far as f64 + 2.0 * f64::from(s.contents.depth))
            };
            next.sort_by_cached_key(|s| outlook(s).to_bits());
            next.truncate(WIDTH);
            beam = next;
        }
        (self.limit, self.patience) = (limit, patience);
        done
    }
}
