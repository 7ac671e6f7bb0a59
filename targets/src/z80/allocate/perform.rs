//! Every way to do one instruction from a state: where its operands go, and what is saved before it is overwritten.

use smallvec::SmallVec;

use super::moves::Then;
use super::program::{Action, Arg, Byte, Fixed, Form, Role, Word};
use super::state::{ALTERNATE, ALTERNATES, Event, Search, State, both, register};
use crate::z80::registers::*;
use crate::z80::step::{Operand, Step};
use crate::z80::table::{Key, Kind};

/// One form of one action, and the order in which its operands are placed.
struct Task<'a> {
    action: &'a Action,
    form: &'a Form,
    order: SmallVec<[usize; 4]>,
}

impl<'a> Search<'a> {
    pub fn perform(&mut self, s: &State, action: &'a Action, form: &'a Form, then: Then<'_, 'a>) {
        self.flags = form.live_flags;
        let mut finish = |this: &mut Self, mut s: State, step: Option<Step>| {
            this.note(&mut s, Event::Perform(step, action, form));
            s.locked = 0;
            then(this, &s)
        };
        let mut s = *s;
        match &form.role {
            Role::Barrier => finish(self, s, None),
            Role::Rename => {
                let (old, new) = (form.args[0].bytes()[0], form.results[0].bytes()[0]);
                let held = s.contents.holding(old);
                if held == 0 {
                    self.write(&mut s, self.home(new), old);
                }
                each(held).for_each(|cell| s.contents.set(cell, new, false));
                finish(self, s, None)
            }
            &Role::Shelter(clobbers) => {
                self.vacate(&s, self.with_alternates(clobbers), &form.dying, &mut |this, s| finish(this, *s, None))
            }
            Role::Argument => self.push_argument(&s, form, &mut finish),
            &Role::Drop(count) => {
                self.drop_bytes(&mut s, count);
                s.extra = 0;
                finish(self, s, None)
            }
            Role::Fixed(fixed) => self.call_or_return(&s, form, fixed, &mut finish),
            Role::Plain => {
                let kinds = &form.key.facts().args;
                let mut order: SmallVec<[usize; 4]> = (0..form.args.len()).collect();
                order.sort_by_key(|&at| (!kinds[at].cells.is_power_of_two(), matches!(form.args[at], Arg::Byte(_))));
                self.place_args(&s, &Task { action, form, order }, Step::bare(form.key), 0, then)
            }
        }
    }

    /// A callee that may change the main set may also have exchanged it.
    fn with_alternates(&self, clobbers: Cells) -> Cells {
        clobbers & (GENERAL | self.file.index | if self.file.has_exx { ALTERNATES } else { 0 })
    }

    fn push_argument(&mut self, s: &State, form: &Form, finish: &mut dyn FnMut(&mut Self, State, Option<Step>)) {
        let bytes = form.args[0].bytes();
        let mut push = |this: &mut Self, s: &State, pair: usize| {
            let (mut s, step) = (*s, Step::push(pair_of(pair)));
            s.locked |= both(pair);
            this.settle(&mut s, both(pair));
            this.charge(&mut s, &step);
            s.extra += bytes.len() as i16;
            s.contents.retain(|byte| !form.dying.contains(&byte));
            if bytes.len() == 1 {
                s.cost += this.weight * this.prices.step;
            }
            finish(this, s, Some(step))
        };
        match *bytes {
            [low, high] => self.fetch_word(s, [low, high], !0, false, &mut push),
            _ => self.fetch(s, bytes[0], GENERAL & HIGH_HALVES, false, &mut push),
        }
    }

    fn call_or_return(
        &mut self,
        s: &State,
        form: &Form,
        fixed: &Fixed,
        finish: &mut dyn FnMut(&mut Self, State, Option<Step>),
    ) {
        let mut wanted = [Byte::NONE; ALTERNATE];
        fixed.args.iter().zip(&form.args).for_each(|(&cell, arg)| wanted[cell] = arg.bytes()[0]);
        let callee = fixed
            .callee
            .map_or(if form.key == Key::CallHl { HL } else { BC }.into(), |symbol| Operand::Static(symbol, 0));
        let step = Step::new(form.key, &[], &[callee][..usize::from(form.key != Key::Ret)]);
        let clobbers = fixed.results.iter().fold(self.with_alternates(fixed.clobbers), |all, cell| all | 1 << cell);
        for s in self.arrange(s, &wanted) {
            self.vacate(&s, clobbers, &form.dying, &mut |this, s| {
                let mut s = *s;
                while form.key == Key::Ret && s.contents.depth > 0 {
                    this.drop_top(&mut s);
                }
                s.contents.retain(|byte| !form.dying.contains(&byte));
                this.settle_survivors(&mut s, clobbers);
                this.charge(&mut s, &step);
                s.contents.clear(clobbers);
                s.extra -= fixed.popped as i16;
                for (&cell, result) in
                    fixed.results.iter().zip(form.defines()).filter(|(_, byte)| !form.dying.contains(byte))
                {
                    s.contents.set(cell, result, false);
                }
                finish(this, s, Some(step))
            });
        }
    }

    /// Settles each pair of which one half is about to be overwritten, and the other not.
    fn settle_survivors(&mut self, s: &mut State, written: Cells) {
        let halved = (written ^ written >> 1) & HIGH_HALVES;
        self.settle(s, halved);
    }

    /// The cells of `set` that can be this operand, beside those that the step has.
    fn possible(step: &Step, set: Cells, with: impl Fn(&mut Step, usize)) -> Cells {
        let fits = |&cell: &usize| {
            let mut trial = *step;
            with(&mut trial, cell);
            trial.is_possible()
        };
        each(set).filter(fits).fold(0, |all, cell| all | 1 << cell)
    }

    fn place_args(&mut self, s: &State, task: &Task<'a>, step: Step, done: usize, then: Then<'_, 'a>) {
        let Some(&at) = task.order.get(done) else { return self.place_results(s, task, step, then) };
        let (form, facts) = (task.form, task.form.key.facts());
        let mut next = |this: &mut Self, s: &State, operand: Operand| {
            let mut step = step;
            step.args[at] = operand;
            this.place_args(&State { locked: s.locked | operand.cells(), ..*s }, task, step, done + 1, then)
        };
        let is_overwritten =
            at == 0 && (facts.destroys_first || facts.results.first().is_some_and(|result| result.is_tied));
        let wants_copy =
            is_overwritten && form.args[at].bytes().iter().any(|byte| byte.is_computed() && !form.dying.contains(byte));
        let (kind, is_plain) =
            (facts.args[at], step.args.iter().all(|arg| matches!(arg, Operand::None | Operand::Reg(A))));
        match form.args[at] {
            Arg::Number(number) => next(self, s, Operand::Constant(number)),
            Arg::Static(symbol, offset) => next(self, s, Operand::Static(symbol, offset)),
            Arg::Frame(area, offset) => next(self, s, Operand::Frame(area, offset)),
            Arg::At(pointer, offset) => {
                let pairs = if matches!(form.key, Key::Ld | Key::Store) { !0 } else { cell(HL) | INDEX };
                self.fetch_word(s, pointer, pairs, false, &mut |this, s, pair| {
                    next(this, s, Operand::At(pair_of(pair), offset))
                })
            }
            Arg::Word(word) => {
                let mut pairs = kind.cells & self.file.pairs();
                if !is_plain {
                    pairs = Self::possible(&step, pairs, |step, pair| step.args[at] = pair_of(pair).into());
                }
                self.fetch_word(s, word, pairs, wants_copy, &mut |this, s, pair| {
                    let mut s = State { locked: s.locked | both(pair), ..*s };
                    this.settle(&mut s, if form.key == Key::Step { 0 } else { both(pair) });
                    next(this, &s, pair_of(pair).into())
                })
            }
            Arg::Byte(byte) => {
                let mut set = kind.cells & self.file.bytes;
                if !is_plain {
                    set = Self::possible(&step, set, |step, cell| step.args[at] = register(cell).into());
                    // A pointer that is stepped to reach its memory no longer holds its own bytes.
                    let stepped = step.args.iter().filter(|arg| matches!(arg, Operand::At(_, offset) if *offset != 0));
                    set &= !stepped.fold(0, |all, arg| all | arg.cells());
                }
                let is_at_hand = s.contents.holding(byte) & set & GENERAL & !s.contents.skewed() != 0;
                let takes_constant = kind.may_be_constant && (form.key != Key::Store || set != cell(A));
                if let Some(number) = byte.as_number().filter(|_| takes_constant && !is_at_hand) {
                    return next(self, s, Operand::Constant(number.into()));
                }
                if let Some(memory) =
                    self.as_memory_operand(s, form, kind, byte).filter(|_| !is_at_hand && done + 1 == task.order.len())
                {
                    next(self, s, memory);
                }
                self.fetch(s, byte, set, wants_copy, &mut |this, s, cell| next(this, s, register(cell).into()))
            }
        }
    }

    /// Where the form can read a byte in the frame, or change it in its home.
    fn as_memory_operand(&self, s: &State, form: &Form, kind: Kind, byte: Byte) -> Option<Operand> {
        let memory = self.in_memory(s, byte).filter(|_| kind.may_be_memory)?;
        let stays_home = || form.dying.contains(&byte) && form.defines().all(|result| self.home(result) == memory);
        // What is pushed moves against the stack pointer if more is pushed before the instruction.
        (memory == self.home(byte) && (!form.key.facts().works_in_place() || stays_home())).then_some(memory)
    }

    fn place_results(&mut self, s: &State, task: &Task<'a>, mut step: Step, then: Then<'_, 'a>) {
        let (form, facts) = (task.form, task.form.key.facts());
        let as_register = |kind: &Kind, cell| if kind.is_word { pair_of(cell) } else { register(cell) };
        let mut open = None;
        for (at, kind) in facts.results.iter().enumerate().take(form.results.len()) {
            match kind.cells {
                _ if kind.is_tied => step.results[at] = step.args[0].reg(),
                only if only.is_power_of_two() => {
                    step.results[at] = Some(as_register(kind, only.trailing_zeros() as usize))
                }
                _ => open = Some(kind),
            }
        }
        let Some(kind) = open else { return self.overwrite(s, task, step, then) };
        let usable = kind.cells & if kind.is_word { self.file.pairs() } else { self.file.bytes };
        let usable = Self::possible(&step, usable, |step, cell| step.results[0] = Some(as_register(kind, cell)));
        let width = |cell| if kind.is_word { both(cell) } else { 1 << cell };
        let free = each(usable)
            .filter(|&cell| s.contents.precious(width(cell), &form.dying) == 0)
            .fold(0, |all, cell| all | 1 << cell);
        // A and HL are where most results are wanted, so they are worth making room in.
        let favourites = if kind.is_word { cell(HL) } else { cell(A) };
        for cell in each(if free & GENERAL == 0 { usable } else { free | usable & favourites }) {
            step.results[0] = Some(as_register(kind, cell));
            self.overwrite(s, task, step, then);
        }
    }

    fn overwrite(&mut self, s: &State, task: &Task<'a>, step: Step, then: Then<'_, 'a>) {
        let (form, mut s) = (task.form, *s);
        let changes_nothing = form.key == Key::Or && form.results[..] == form.args[..1];
        let mut written = if changes_nothing { 0 } else { step.written() };
        let pointer = step
            .args
            .iter()
            .find_map(|&arg| if let Operand::At(pair, offset) = arg { Some((pair, offset)) } else { None });
        let stepped =
            pointer.filter(|&(pair, offset)| offset != 0 && !is_index(pair)).map_or(0, |(pair, _)| cell(pair));
        written |= if written & stepped != 0 { stepped } else { 0 };
        let halved = (written ^ written >> 1) & HIGH_HALVES;
        s.locked |= (halved * 3) & s.contents.computed();
        self.settle(&mut s, halved);
        s.locked = step.args.iter().fold(0, |all, arg| all | arg.cells());
        self.vacate(&s, written, &form.dying, &mut |this, s| {
            let (mut s, mut step) = (State { locked: s.locked | written, ..*s }, step);
            this.settle(&mut s, if pointer.is_some_and(|(pair, _)| cell(pair) & halved != 0) { 0 } else { halved });
            if let Some((pair, offset)) = pointer {
                let (half, skew) = (high(pair).index(), s.contents.skew_of(high(pair).index()));
                let reaches = is_index(pair) && i8::try_from(offset.wrapping_sub(skew)).is_ok();
                this.adjust(&mut s, half, if reaches { skew } else { offset });
                let left = Operand::At(pair, offset.wrapping_sub(s.contents.skew_of(half)));
                step.args.iter_mut().filter(|arg| arg.is_memory()).for_each(|arg| *arg = left);
            }
            match (form.key, step.args) {
                (Key::Step, [Operand::Reg(pair), Operand::Constant(by), ..]) => {
                    this.adjust(&mut s, high(pair).index(), by as i16);
                }
                (Key::Lea, _) if !this.flags.without(ZF).is_empty() => step.args[1] = Operand::Constant(1),
                // DJNZ is a little quicker and much shorter.
                (Key::Dec, [Operand::Reg(B), ..]) if !task.action.flags_out.is_empty() => {
                    s.cost -= this.weight * this.prices.of((1, 1))
                }
                _ => {}
            }
            if !step.is_silent() {
                this.charge(&mut s, &step);
            }
            s.contents.clear(written);
            this.name_results(&mut s, form, &step, changes_nothing);
            this.note(&mut s, Event::Perform(Some(step), task.action, form));
            s.locked = 0;
            then(this, &s)
        });
    }

    fn name_results(&self, s: &mut State, form: &Form, step: &Step, changes_nothing: bool) {
        let c = &mut s.contents;
        for (result, reg) in form.results.iter().zip(step.results).filter(|_| !changes_nothing) {
            let Some(reg) = reg else { continue };
            let cells: Word =
                if is_pair(reg) { [low(reg), high(reg)] } else { [reg; 2] }.map(|half| Byte(half.0.into()));
            result.bytes().iter().zip(cells).for_each(|(&byte, cell)| c.set(cell.index(), byte, false));
        }
        form.dying.iter().for_each(|&byte| c.clear(c.holding(byte)));
    }
}
