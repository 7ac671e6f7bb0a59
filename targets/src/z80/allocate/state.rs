//! What the registers and the top of the stack hold at one point of one candidate allocation, and the copies that always
//! succeed because they disturb nothing else.
//!
//! A live byte that is in no cell is in its home in the frame.

use flagmir_mir::Block;
use flagmir_mir::target::{Reg, Units};

use super::program::{Action, Byte, Form, Program, Word, word_number};
use crate::z80::registers::*;
use crate::z80::step::{Area, Operand, Step};
use crate::z80::table::Key;

/// The cells are the byte registers, then the alternate BC, DE and HL, then the words that have been pushed.
pub const ALTERNATE: usize = 12;
pub const STACK: usize = 18;
pub const CELLS: usize = 32;
pub const DEEPEST: u8 = ((CELLS - STACK) / 2) as u8;
pub const ALTERNATES: Cells = MAIN << ALTERNATE;
pub const STACKED: Cells = !0 << STACK;

/// Both cells of the pair that has this one.
pub fn both(cell: usize) -> Cells {
    3 << (cell & !1)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Contents {
    pub cells: [Byte; CELLS],
    /// The cells whose byte is also in its home.
    pub clean: Cells,
    /// How far each pair has been stepped from the word that its cells name.
    pub skew: [i16; 6],
    /// How many words have been pushed.
    pub depth: u8,
}

impl Contents {
    #[inline]
    pub fn holding(&self, byte: Byte) -> Cells {
        self.cells.iter().enumerate().fold(0, |all, (at, &held)| all | u32::from(held == byte) << at)
    }

    /// The pairs, by their high cells, that hold the word.
    #[inline]
    pub fn holding_word(&self, [low, high]: Word) -> Cells {
        self.holding(high) & self.holding(low) >> 1 & HIGH_HALVES
    }

    #[inline]
    pub fn computed(&self) -> Cells {
        self.cells.iter().enumerate().fold(0, |all, (at, held)| all | u32::from(held.is_computed()) << at)
    }

    /// Almost surely different for different contents. A clash only loses a candidate.
    pub fn fingerprint(&self) -> u64 {
        let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let skews = self.skew.iter().fold(u64::from(self.depth), |all, &skew| all << 8 ^ u64::from(skew as u16));
        let pairs = self.cells[..STACK + 2 * usize::from(self.depth)].chunks_exact(2);
        pairs.fold(mix(skews, self.clean.into()), |hash, pair| {
            mix(hash, u64::from(pair[0].0) << 32 | u64::from(pair[1].0))
        })
    }

    pub fn word(&self, pair: usize) -> Word {
        [self.cells[pair + 1], self.cells[pair]]
    }

    pub fn skew_of(&self, cell: usize) -> i16 {
        self.skew.get(cell / 2).copied().unwrap_or(0)
    }

    pub fn skewed(&self) -> Cells {
        (0..6).filter(|&pair| self.skew[pair] != 0).fold(0, |all, pair| all | both(2 * pair))
    }

    /// The high cell of the word that was pushed last.
    pub fn top(&self) -> Option<usize> {
        self.depth.checked_sub(1).map(|below| STACK + 2 * usize::from(below))
    }

    pub fn is_at_home(&self, byte: Byte) -> bool {
        let held = self.holding(byte);
        held == 0 || held & self.clean != 0
    }

    pub fn set(&mut self, cell: usize, byte: Byte, is_clean: bool) {
        self.cells[cell] = byte;
        self.clean = self.clean & !(1 << cell) | u32::from(is_clean && byte.is_computed()) << cell;
    }

    /// Notes a copy of a byte that is elsewhere too.
    pub fn set_copy(&mut self, cell: usize, byte: Byte) {
        self.set(cell, byte, self.is_at_home(byte));
    }

    pub fn clear(&mut self, set: Cells) {
        for cell in each(set) {
            self.cells[cell] = Byte::NONE;
            if self.skew_of(cell) != 0 && self.cells[cell ^ 1] == Byte::NONE {
                self.skew[cell / 2] = 0;
            }
        }
        self.clean &= !set;
    }

    pub fn retain(&mut self, keep: impl Fn(Byte) -> bool) {
        self.clear(each(self.computed()).filter(|&cell| !keep(self.cells[cell])).fold(0, |all, cell| all | 1 << cell));
    }

    pub fn swap_pairs(&mut self, first: usize, second: usize) {
        for (a, b) in [(first, second), (first + 1, second + 1)] {
            let [(a_byte, a_clean), (b_byte, b_clean)] = [a, b].map(|at| (self.cells[at], self.clean >> at & 1 != 0));
            self.set(a, b_byte, b_clean);
            self.set(b, a_byte, a_clean);
        }
        if first.max(second) < ALTERNATE {
            self.skew.swap(first / 2, second / 2);
        }
    }

    pub fn copy_pair(&mut self, to: usize, from: &Contents, pair: usize) {
        (0..2).for_each(|half| self.set(to + half, from.cells[pair + half], from.clean >> (pair + half) & 1 != 0));
    }

    /// The cells of `set` that hold the last copy of a byte which is needed.
    #[inline]
    pub fn precious(&self, set: Cells, dying: &[Byte]) -> Cells {
        let is_last = |byte: Byte| byte.is_computed() && !dying.contains(&byte) && self.holding(byte) & !set == 0;
        each(set & !self.clean).filter(|&cell| is_last(self.cells[cell])).fold(0, |all, cell| all | 1 << cell)
    }
}

#[derive(Clone, Copy, Default)]
pub struct State {
    pub contents: Contents,
    pub cost: f64,
    /// The operands of the current instruction, which must stay.
    pub locked: Cells,
    /// The last event, in [`Search::trace`].
    pub trace: u32,
    /// The promises to blocks that are still to come.
    pub open: u32,
    /// The bytes on the stack above the words in `contents`.
    pub extra: i16,
    /// The words that may not be popped, and the most that there may be.
    pub floor: u8,
    pub ceiling: u8,
    pub has_frame: bool,
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Enter(Block),
    Move(Step),
    /// Without a step, only names change.
    Perform(Option<Step>, &'a Action, &'a Form),
    /// The prologue goes here: this many bytes of arguments are gone from the stack, and these registers are in use.
    Start(u16, Cells),
}

/// The registers that the allocator may use.
#[derive(Clone, Copy)]
pub struct File {
    /// Those that instructions can name as bytes.
    pub bytes: Cells,
    /// The index registers that may hold words.
    pub index: Cells,
    pub frame_pointer: Option<Reg>,
    pub has_exx: bool,
}

impl File {
    /// The pairs that instructions can name, by their high cells.
    pub fn pairs(&self) -> Cells {
        (MAIN | self.index) & HIGH_HALVES
    }
}

/// What code costs under the function's goal.
#[derive(Clone, Copy)]
pub struct Prices {
    per_byte: f64,
    per_t_state: f64,
    pub copy: f64,
    pub step: f64,
    pub pop: f64,
    pub memory: f64,
}

impl Prices {
    pub fn new(is_small: bool, file: &File) -> Self {
        let (per_byte, per_t_state) = if is_small { (6.0, 0.1) } else { (0.25, 1.0) };
        let of = |bytes, time| per_byte * bytes + per_t_state * time;
        let memory = if file.frame_pointer.is_some() { of(3.0, 19.0) } else { of(9.0, 70.0) };
        Self { per_byte, per_t_state, copy: of(1.0, 4.0), step: of(1.0, 6.0), pop: of(1.0, 10.0), memory }
    }

    pub fn of(&self, (bytes, time): (u32, u32)) -> f64 {
        self.per_byte * f64::from(bytes) + self.per_t_state * f64::from(time)
    }
}

pub struct Search<'a> {
    pub program: &'a Program,
    pub file: File,
    pub prices: Prices,
    /// How often the current block runs.
    pub weight: f64,
    /// The flags that moves must keep.
    pub flags: Units,
    /// A state that costs more is not followed.
    pub limit: f64,
    /// How many more ways to do the current thing are wanted.
    pub patience: usize,
    /// How many events have been noted: a measure of time that is the same on every run.
    pub work: usize,
    /// Each event with the one before it.
    pub trace: Vec<(u32, Event<'a>)>,
}

pub fn register(cell: usize) -> Reg {
    Reg(cell as u8)
}

impl<'a> Search<'a> {
    /// Starts to look for ways to do something.
    pub fn begin(&mut self, patience: usize) {
        (self.limit, self.patience) = (f64::INFINITY, patience);
    }

    /// Once there is a way, much dearer ones are not followed, and nor are any after enough.
    pub fn found(&mut self, s: &State) {
        self.patience = self.patience.saturating_sub(1);
        let bound =
            if self.patience == 0 { f64::NEG_INFINITY } else { s.cost + self.weight * 1.7 * self.prices.memory };
        self.limit = self.limit.min(bound);
    }

    pub fn note(&mut self, s: &mut State, event: Event<'a>) {
        self.work += 1;
        self.trace.push((s.trace, event));
        s.trace = self.trace.len() as u32 - 1;
    }

    pub fn charge(&self, s: &mut State, step: &Step) {
        let mut price = self.prices.of(step.cost());
        if step.key != Key::Lea && step.args[..2].iter().any(|arg| matches!(arg, Operand::Frame(..))) {
            price += self.prices.memory - self.prices.of((3, 19));
            if !std::mem::replace(&mut s.has_frame, true) {
                s.cost += self.prices.of((10, 70));
            }
        }
        s.cost += self.weight * price;
    }

    pub fn emit(&mut self, s: &mut State, step: Step) {
        self.charge(s, &step);
        self.note(s, Event::Move(step));
    }

    /// The registers that are empty, or hold only a constant.
    pub fn vacant(&self, s: &State) -> Cells {
        (GENERAL | self.file.index) & !s.contents.computed() & !s.locked & !s.contents.skewed()
    }

    /// Of the pairs in `set`, those with both halves there.
    pub fn whole(set: Cells) -> Cells {
        set & set >> 1 & HIGH_HALVES
    }

    /// Steps a pair until it is `skew` from the word that it names.
    pub fn adjust(&mut self, s: &mut State, cell: usize, skew: i16) {
        let (pair, distance) = (pair_of(cell), skew.wrapping_sub(s.contents.skew[cell / 2]));
        s.contents.skew[cell / 2] = skew;
        let spare = each(Self::whole(self.vacant(s) & cells(&[BC, DE]))).next();
        match spare.filter(|_| distance.unsigned_abs() > 3 && pair.0 >= HL.0 && self.flags.without(ZF).is_empty()) {
            Some(spare) => {
                self.emit(s, Step::new(Key::LdWord, &[pair_of(spare)], &[Operand::Constant(distance.into())]));
                self.emit(s, Step::new(Key::AddHl, &[pair], &[pair.into(), pair_of(spare).into()]));
                s.contents.clear(both(spare));
            }
            None => {
                let step = Step::on(if distance > 0 { Key::IncWord } else { Key::DecWord }, pair);
                (0..distance.unsigned_abs()).for_each(|_| self.emit(s, step));
            }
        }
    }

    /// Makes the cells of `set` hold just what they name.
    pub fn settle(&mut self, s: &mut State, set: Cells) {
        for pair in each(s.contents.skewed() & (set | set >> 1) & HIGH_HALVES) {
            match both(pair) & (s.contents.computed() | s.locked) {
                0 => s.contents.clear(both(pair)),
                _ => self.adjust(s, pair, 0),
            }
        }
    }

    /// Pushes a pair of either set, and tells the contents nothing.
    pub fn push_unseen(&mut self, s: &mut State, pair: usize) {
        let exx = (pair >= ALTERNATE).then(|| Step::bare(Key::Exx));
        let steps = [exx, Some(Step::push(pair_of(pair % ALTERNATE))), exx];
        steps.into_iter().flatten().for_each(|step| self.emit(s, step));
    }

    pub fn push(&mut self, s: &mut State, pair: usize) {
        self.settle(s, both(pair));
        self.push_unseen(s, pair);
        s.contents.depth += 1;
        let (top, before) = (STACK + 2 * usize::from(s.contents.depth - 1), s.contents);
        s.contents.copy_pair(top, &before, pair);
        s.contents.clear(both(top) & !s.contents.computed());
    }

    /// Into a pair that holds nothing precious.
    pub fn pop(&mut self, s: &mut State, pair: usize) {
        let (top, before) = (s.contents.top().expect("there is a word to pop"), s.contents);
        self.emit(s, Step::pop(pair_of(pair)));
        s.contents.copy_pair(pair, &before, top);
        s.contents.skew[pair / 2] = 0;
        s.contents.clear(both(top) | cell(F));
        s.contents.depth -= 1;
    }

    /// Raises the stack pointer over bytes that nothing needs.
    pub fn drop_bytes(&mut self, s: &mut State, count: u16) {
        let af = if self.flags.is_empty() { cell(F) } else { 0 };
        let spare = each(Self::whole(self.vacant(s) & GENERAL | af)).last();
        let pops = spare.map_or(0, |_| count / 2);
        if let Some(spare) = spare.filter(|_| pops > 0) {
            (0..pops).for_each(|_| self.emit(s, Step::pop(pair_of(spare))));
            s.contents.clear(both(spare));
        }
        (2 * pops..count).for_each(|_| self.emit(s, Step::bare(Key::IncSp)));
    }

    pub fn drop_top(&mut self, s: &mut State) {
        let top = s.contents.top().expect("there is a word to drop");
        s.contents.clear(both(top));
        s.contents.depth -= 1;
        self.drop_bytes(s, 2);
    }

    pub fn home(&self, byte: Byte) -> Operand {
        Operand::Frame(Area::Home(self.program.class(byte)), 0)
    }

    /// Where in memory a byte is, if it is.
    pub fn in_memory(&self, s: &State, byte: Byte) -> Option<Operand> {
        let below =
            |cell: usize| 2 * (i16::from(s.contents.depth) - 1 - (cell - STACK) as i16 / 2) + 1 - cell as i16 % 2;
        match each(s.contents.holding(byte) & STACKED).last() {
            _ if !byte.is_computed() => None,
            _ if s.contents.is_at_home(byte) => Some(self.home(byte)),
            cell => cell.map(|cell| Operand::Frame(Area::Top, s.extra + below(cell))),
        }
    }

    /// Runs `work` with a pair that is vacant, or else pushed for the while, and that has no last copy of `sources`.
    fn borrow(
        &mut self,
        s: &mut State,
        among: Cells,
        sources: &[Byte],
        work: impl FnOnce(&mut Self, &mut State, usize),
    ) {
        let locked = s.locked;
        if let Some(pair) = each(Self::whole(self.vacant(s) & among)).last() {
            s.locked |= both(pair);
            s.contents.clear(both(pair));
            work(self, s, pair);
            s.contents.clear(both(pair));
        } else {
            let has_source =
                |pair| each(s.contents.precious(both(pair), &[])).any(|at| sources.contains(&s.contents.cells[at]));
            let rank =
                |&pair: &usize| (has_source(pair), s.contents.word(pair).iter().any(|byte| sources.contains(byte)));
            let pair = each(Self::whole(among)).min_by_key(rank).expect("there is a pair to borrow");
            let before = s.contents;
            self.push_unseen(s, pair);
            (s.extra, s.locked) = (s.extra + 2, locked | both(pair));
            s.contents.clear(both(pair));
            work(self, s, pair);
            self.emit(s, Step::pop(pair_of(pair)));
            s.extra -= 2;
            s.contents.copy_pair(pair, &before, pair);
            s.contents.skew[pair / 2] = before.skew[pair / 2];
        }
        s.locked = locked;
    }

    /// Writes a byte to a register or to memory. The caller tells the contents.
    pub fn write(&mut self, s: &mut State, to: Operand, byte: Byte) {
        let (held, skewed) = (s.contents.holding(byte), s.contents.skewed());
        let readable = held & self.file.bytes & if byte.is_constant() { !skewed } else { !0 };
        let nearest = [GENERAL & !skewed, !skewed, !0].into_iter().find_map(|set| each(readable & set).next());
        let step = match (nearest, byte.as_number(), self.program.half_of_address(byte)) {
            (Some(cell), None, None) | (Some(cell @ (0..6 | 10)), ..) => {
                self.settle(s, 1 << cell);
                Step::copy(to, register(cell).into())
            }
            (_, Some(number), _) => Step::copy(to, Operand::Constant(number.into())),
            (.., Some(((symbol, offset), is_high))) => match to.reg() {
                Some(reg) => Step::new(
                    if is_high { Key::LdHigh } else { Key::LdLow },
                    &[reg],
                    &[Operand::Static(symbol, offset)],
                ),
                None => return self.write_through_spare(s, to, byte),
            },
            _ if let Some(memory) = self.in_memory(s, byte) => Step::copy(to, memory),
            _ => {
                let sealed = held.trailing_zeros() as usize;
                self.settle(s, held);
                let among = MAIN & !(to.cells() | to.cells() << 1 & !HIGH_HALVES | to.cells() >> 1 & HIGH_HALVES);
                let among = if to.cells() & INDEX != 0 { among & !cell(HL) } else { among };
                return self.borrow(s, among, &[], |this, s, pair| {
                    this.push_unseen(s, sealed & !1);
                    this.emit(s, Step::pop(pair_of(pair)));
                    this.emit(s, Step::copy(to, register(pair + sealed % 2).into()));
                });
            }
        };
        match step.is_possible() && !(to.is_memory() && step.args[0].is_memory()) {
            true if step.args[0] == to => {}
            true => self.emit(s, step),
            false => self.write_through_spare(s, to, byte),
        }
    }

    fn write_through_spare(&mut self, s: &mut State, to: Operand, byte: Byte) {
        let neutral = cells(&[BC, DE, A]);
        let among = if to.is_memory() && s.contents.holding(byte) & INDEX == 0 { GENERAL } else { neutral };
        let work = |this: &mut Self, s: &mut State, spare: usize| {
            this.write(s, register(spare).into(), byte);
            this.emit(s, Step::copy(to, register(spare).into()));
        };
        match each(self.vacant(s) & among).last() {
            Some(spare) => {
                s.contents.clear(1 << spare);
                s.locked ^= 1 << spare;
                work(self, s, spare);
                s.locked ^= 1 << spare;
            }
            None => self.borrow(s, cells(&[BC, DE]), &[byte], work),
        }
    }

    /// Into a register that holds nothing precious.
    pub fn copy(&mut self, s: &mut State, cell: usize, byte: Byte) {
        self.settle(s, 1 << cell);
        if s.contents.cells[cell] != byte {
            let (locked, is_clean) = (s.locked, s.contents.is_at_home(byte));
            s.locked |= 1 << cell;
            self.write(s, register(cell).into(), byte);
            s.locked = locked;
            s.contents.set(cell, byte, is_clean);
        }
    }

    pub fn store(&mut self, s: &mut State, byte: Byte) {
        if !s.contents.is_at_home(byte) {
            self.write(s, self.home(byte), byte);
            s.contents.clean |= s.contents.holding(byte);
        }
    }

    /// Into a pair that holds nothing precious.
    pub fn copy_word(&mut self, s: &mut State, pair: usize, word: Word) {
        s.contents.clear(both(pair));
        s.contents.skew[pair / 2] = 0;
        let (reg, held) = (pair_of(pair), s.contents.holding_word(word));
        let [is_low_near, is_high_near] =
            word.map(|byte| byte.is_constant() || s.contents.holding(byte) & GENERAL != 0);
        let is_near = is_low_near && is_high_near;
        let pushable = each(held & !STACKED & !cell(AF)).next().filter(|_| is_index(reg) || !is_near);
        let locked = s.locked;
        s.locked |= both(pair);
        if let Some(number) = word_number(word) {
            self.emit(s, Step::new(Key::LdWord, &[reg], &[Operand::Constant(number.into())]));
        } else if let Some((symbol, offset)) = self.program.whole_address(word) {
            self.emit(s, Step::new(Key::LdAddress, &[reg], &[Operand::Static(symbol, offset)]));
        } else if let Some(source) =
            pushable.filter(|&source| both(pair) & self.file.bytes == 0 || source > 3 || !is_index(reg))
        {
            self.settle(s, both(source));
            self.push_unseen(s, source);
            self.emit(s, Step::pop(reg));
        } else if s.contents.top().is_some_and(|top| held >> top & 1 != 0)
            && s.extra == 0
            && (is_index(reg) || !is_near)
        {
            self.emit(s, Step::pop(reg));
            self.emit(s, Step::push(reg));
        } else if both(pair) & self.file.bytes == 0 {
            self.borrow(s, MAIN, &word, |this, s, spare| {
                this.copy_word(s, spare, word);
                this.push_unseen(s, spare);
                this.emit(s, Step::pop(reg));
            });
        } else {
            self.copy(s, pair + 1, word[0]);
            self.copy(s, pair, word[1]);
        }
        s.locked = locked;
        s.contents.set_copy(pair + 1, word[0]);
        s.contents.set_copy(pair, word[1]);
    }

    pub fn exchange(&mut self, s: &mut State) {
        self.emit(s, Step::exchange());
        s.contents.swap_pairs(D.index(), H.index());
    }

    pub fn exchange_sets(&mut self, s: &mut State) {
        self.settle(s, MAIN);
        self.emit(s, Step::bare(Key::Exx));
        [0, 2, 4].into_iter().for_each(|pair| s.contents.swap_pairs(pair, pair + ALTERNATE));
    }
}
