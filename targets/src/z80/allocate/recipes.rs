//! The ways to do each action. The search tries them all, so which one wins depends on where the operands are.

use flagmir_mir::target::Units;
use flagmir_mir::{Function, Result, ensure};

use super::lower::further;
use super::program::{Action, Arg, Byte, Form, Program, Role, word_number};
use crate::z80::registers::{CF, SF, ZF};
use crate::z80::table::Key;

type Recipe = Vec<Form>;

pub fn write_recipes(f: &Function, program: &mut Program) -> Result<()> {
    for block in program.order.clone() {
        let mut actions = std::mem::take(&mut program.blocks[block].actions);
        for action in &mut actions {
            let wanted: Units = action.flags_out.iter().filter_map(|&flag| f.ty(flag).unit()).collect();
            let incoming = action.flag_in.and_then(|flag| f.ty(flag).unit()).into_iter().collect();
            let is_usual = (wanted - Units::of(&[CF, ZF, SF])).is_empty();
            let mut recipes = Writer { program, wanted }.all(&action.form, is_usual);
            recipes.retain_mut(|recipe| mark_flags(recipe, action.passing_flags, incoming, wanted));
            ensure!(!recipes.is_empty(), at action.place, "no instructions give these flags and keep the others");
            recipes = recipes.into_iter().flat_map(|recipe| with_loads(recipe, action)).collect();
            action.recipes = recipes.into_iter().flat_map(|recipe| reach_statics(program, recipe)).collect();
        }
        program.blocks[block].actions = actions;
    }
    Ok(())
}

/// Notes the flags that are live before each form. False if the recipe harms one that passes, or lacks one that is wanted.
fn mark_flags(recipe: &mut Recipe, passing: Units, incoming: Units, wanted: Units) -> bool {
    let mut live = wanted;
    for form in recipe.iter_mut().rev() {
        let (flags, written) = (form.key.facts().flags, form.flags_written());
        if written.meets(passing) || (written - flags.results()).meets(live) {
            return false;
        }
        live = (live - written) | if form.role == Role::Plain { flags.reads } else { Units::NONE };
        form.live_flags = live | passing;
    }
    (live - incoming).is_empty() && recipe.iter().fold(wanted, |left, form| left - form.flags_written()).is_empty()
}

/// The recipe with each load just before its use, and again with loads folded into their users.
fn with_loads(recipe: Recipe, action: &Action) -> Vec<Recipe> {
    let place = |folds: bool| {
        let (mut placed, mut left, mut has_folded) = (Vec::new(), action.loads.clone(), false);
        for form in &recipe {
            let mut form = form.clone();
            let facts = form.key.facts();
            for load in
                left.extract_if(.., |load| load.defines().any(|byte| recipe_reads(&form, byte))).collect::<Vec<_>>()
            {
                let uses =
                    recipe.iter().flat_map(Form::reads).filter(|&byte| Arg::Byte(byte) == load.results[0]).count();
                let foldable =
                    facts.flexible.filter(|&at| facts.args[at].may_be_memory && form.args[at] == load.results[0]);
                match foldable.filter(|_| folds && uses == 1 && !facts.works_in_place()) {
                    Some(at) => (form.args[at], has_folded) = (load.args[0], true),
                    None => placed.push(Form { live_flags: form.live_flags, ..load }),
                }
            }
            placed.push(form);
        }
        (folds == has_folded).then_some(placed)
    };
    if action.loads.is_empty() { vec![recipe] } else { [true, false].into_iter().filter_map(place).collect() }
}

fn recipe_reads(form: &Form, byte: Byte) -> bool {
    form.reads().any(|read| read == byte)
}

/// Only A and pairs can reach a symbol directly; all else needs its address in a register.
fn reach_statics(program: &mut Program, recipe: Recipe) -> Vec<Recipe> {
    let is_indirect = |form: &Form| !matches!(form.key, Key::LoadWord | Key::StoreWord) && form.role == Role::Plain;
    let has_static = |form: &Form| is_indirect(form) && form.args.iter().any(|arg| matches!(arg, Arg::Static(..)));
    if !recipe.iter().any(has_static) {
        return vec![recipe];
    }
    let mut through_pointers = recipe.clone();
    // One address serves neighbouring bytes.
    let mut first: Option<(flagmir_mir::Symbol, i16)> = None;
    for arg in through_pointers.iter_mut().filter(|form| is_indirect(form)).flat_map(|form| &mut form.args) {
        if let Arg::Static(symbol, offset) = *arg {
            first = first
                .filter(|&(known, start)| known == symbol && start.abs_diff(offset) < 2)
                .or(Some((symbol, offset)));
            let start = first.map_or(offset, |(_, start)| start);
            *arg = Arg::At(program.address(symbol, start), offset - start);
        }
    }
    let is_direct = recipe.iter().all(|form| !has_static(form) || matches!(form.key, Key::Ld | Key::Store));
    is_direct.then_some(recipe).into_iter().chain([through_pointers]).collect()
}

struct Writer<'a> {
    program: &'a mut Program,
    wanted: Units,
}

fn number(value: u8) -> Arg {
    Arg::Byte(Byte::number(value))
}

fn value_of(arg: Arg) -> Option<u8> {
    if let Arg::Byte(byte) = arg { byte.as_number() } else { None }
}

fn halves(word: Arg) -> [Arg; 2] {
    [0, 1].map(|half| Arg::Byte(word.bytes()[half]))
}

impl Writer<'_> {
    fn byte(&mut self) -> Arg {
        Arg::Byte(self.program.fresh())
    }

    fn word(&mut self) -> Arg {
        Arg::Word([self.program.fresh(), self.program.fresh()])
    }

    fn all(&mut self, form: &Form, may_vary: bool) -> Vec<Recipe> {
        let has_memory = form.args.iter().any(Arg::is_memory) && form.key != Key::StoreWord;
        if form.role != Role::Plain || has_memory || !may_vary {
            return vec![vec![form.clone()]];
        }
        let is_constant = |arg: &Arg| arg.bytes().iter().all(|byte| byte.is_constant());
        let mut orders = vec![form.clone()];
        let commutes = form.key.commutes() || (form.key == Key::Cp && self.wanted == Units::of(&[ZF]));
        if commutes && form.args[0] != form.args[1] {
            let mut swapped = form.clone();
            swapped.args.swap(0, 1);
            orders.push(swapped);
            if matches!(form.args[0], Arg::Byte(_)) && form.key != Key::MulAdd && !is_constant(&form.args[0]) {
                orders.retain(|form| !is_constant(&form.args[0]));
            }
        }
        let mut recipes = Vec::new();
        for form in orders {
            recipes.extend(self.others(&form));
            let is_real = !form.key.facts().text.is_empty() || matches!(form.key, Key::Step | Key::Lea);
            if is_real && (form.key != Key::StoreWord || matches!(form.args[1], Arg::Static(..))) {
                recipes.push(vec![form]);
            }
        }
        recipes
    }

    /// The ways besides the form itself. Those with the wrong flags are dropped later.
    fn others(&mut self, form: &Form) -> Vec<Recipe> {
        use Key::*;
        let (results, args) = (&form.results[..], &form.args[..]);
        let one = |key, args: &[Arg]| vec![Form::new(key, results, args)];
        let (Some(&a), Some(&b)) = (args.first(), args.last()) else {
            return match form.key {
                Save => vec![one(Rla, &[number(0)])],
                SaveNot => {
                    let mask = self.byte();
                    vec![vec![Form::new(Mask, &[mask], &[]), Form::new(Inc, results, &[mask])]]
                }
                _ => Vec::new(),
            }
            .into_iter()
            .filter(|_| self.wanted.is_empty())
            .collect();
        };
        match (form.key, value_of(b)) {
            (Add, Some(by @ (1 | 255))) => vec![one(if by == 1 { Inc } else { Dec }, &[a])],
            (Add, Some(by @ (2 | 254))) => {
                let (key, between) = (if by == 2 { Inc } else { Dec }, self.byte());
                vec![vec![Form::new(key, &[between], &[a]), Form::new(key, results, &[between])]]
            }
            (Add, _) if a == b => vec![one(Sla, &[a])],
            (Adc, _) if a == b => vec![one(Rl, &[a])],
            (Sbc, _) if a == b => vec![one(Mask, &[])],
            (Sub, _) if value_of(a) == Some(0) => vec![one(Neg, &[b])],
            (And, Some(mask)) if (!mask).is_power_of_two() => vec![one(Res, &[a, Arg::Number((!mask).ilog2() as i32)])],
            (Or, Some(mask)) if mask.is_power_of_two() => vec![one(Set, &[a, Arg::Number(mask.ilog2() as i32)])],
            (Xor, Some(255)) => vec![one(Cpl, &[a])],
            (Cp, Some(limit @ (1 | 255))) => {
                vec![vec![Form::new(if limit == 1 { Dec } else { Inc }, &[self.byte()], &[a])]]
            }
            (Sla, _) => vec![one(Add, &[a, a])],
            (Rl, _) => vec![one(Adc, &[a, a])],
            (Rr, _) => vec![one(Rra, &[a])],
            (Rlc, _) => vec![one(Rlca, &[a])],
            (Rrc, _) => vec![one(Rrca, &[a])],
            (Test, _) => vec![vec![Form::new(Or, &[a], &[a, a])]],
            (Restore, _) => vec![vec![Form::new(Add, &[self.byte()], &[a, number(255)])]],
            (RestoreNot, _) => vec![vec![Form::new(Cp, &[], &[a, number(1)])]],
            (LessSigned, Some(limit)) => {
                let flipped = self.byte();
                vec![vec![
                    Form::new(Xor, &[flipped], &[a, number(0x80)]),
                    Form::new(Cp, &[], &[flipped, number(limit ^ 0x80)]),
                ]]
            }
            (LessSigned, None) => {
                let difference = self.byte();
                vec![vec![Form::new(Sub, &[difference], &[a, b]), Form::new(SignedLess, &[], &[difference])]]
            }
            (StoreWord, _) => {
                let [low, high] = [0, 1].map(|half| Form::new(Store, &[], &[halves(a)[half], further(b, half as i16)]));
                vec![vec![low.clone(), high.clone()], vec![high, low]]
            }
            (AddWord | AdcWord | SubWord | SbcWord, _) => self.word_sums(form.key, results[0], a, b),
            (TestWord | Equal | Less | LessSignedWord, _) => self.word_comparisons(form.key, a, b),
            _ => Vec::new(),
        }
    }

    fn word_sums(&mut self, key: Key, result: Arg, a: Arg, b: Arg) -> Vec<Recipe> {
        use Key::*;
        let ([low, high], [a_low, a_high], [b_low, b_high]) = (halves(result), halves(a), halves(b));
        let bytewise = |first, second| {
            vec![Form::new(first, &[low], &[a_low, b_low]), Form::new(second, &[high], &[a_high, b_high])]
        };
        let shifted = |first| vec![Form::new(first, &[low], &[a_low]), Form::new(Rl, &[high], &[a_high])];
        let whole = |key| vec![Form::new(key, &[result], &[a, b])];
        let high_only = |key| vec![Form::new(Ld, &[low], &[a_low]), Form::new(key, &[high], &[a_high, b_high])];
        let distance =
            word_number([b.bytes()[0], b.bytes()[1]]).map(|by| by as i16).filter(|by| by.unsigned_abs() <= 8);
        match key {
            AddWord if a == b => vec![whole(AddHl), shifted(Sla)],
            AdcWord if a == b => vec![whole(AdcHl), shifted(Rl)],
            AddWord if value_of(b_low) == Some(0) => vec![high_only(Add)],
            SubWord if value_of(b_low) == Some(0) => vec![high_only(Sub)],
            AddWord if let Some(by) = distance => {
                vec![whole(AddHl), bytewise(Add, Adc), vec![Form::new(Step, &[result], &[a, Arg::Number(by.into())])]]
            }
            AddWord => vec![whole(AddHl), bytewise(Add, Adc)],
            AdcWord => vec![whole(AdcHl), bytewise(Adc, Adc)],
            SubWord => vec![[vec![Form::new(Clc, &[], &[])], whole(SbcHl)].concat(), bytewise(Sub, Sbc)],
            _ => vec![whole(SbcHl), bytewise(Sbc, Sbc)],
        }
    }

    fn word_comparisons(&mut self, key: Key, a: Arg, b: Arg) -> Vec<Recipe> {
        use Key::*;
        let ([a_low, a_high], [b_low, b_high]) = (halves(a), halves(b));
        let (x, y, z, difference) = (self.byte(), self.byte(), self.byte(), self.word());
        let subtracted = vec![Form::new(Clc, &[], &[]), Form::new(SbcHl, &[difference], &[a, b])];
        // Adding it back keeps Z, and carries just if the subtraction borrowed.
        let restored = [subtracted.clone(), vec![Form::new(AddHl, &[a], &[difference, b])]].concat();
        let low_first = Form::new(Cp, &[], &[a_low, b_low]);
        let borrowing = |high, limit| vec![low_first.clone(), Form::new(Sbc, &[y], &[high, limit])];
        let differs = |result, a, b| Form::new(Xor, &[result], &[a, b]);
        let either = |a, b| Form::new(Or, &[z], &[a, b]);
        match (key, value_of(b_low), value_of(b_high)) {
            (TestWord, ..) => vec![vec![either(a_high, a_low)], vec![either(a_low, a_high)]],
            (Equal, _, Some(0)) => vec![vec![differs(x, a_low, b_low), either(x, a_high)], subtracted],
            (Equal, Some(0), _) => vec![vec![differs(x, a_high, b_high), either(x, a_low)], subtracted],
            (Equal, Some(255), Some(255)) => {
                vec![vec![Form::new(And, &[x], &[a_low, a_high]), Form::new(Inc, &[y], &[x])]]
            }
            (Equal, ..) => vec![
                vec![Form::new(EqualBytes, &[], &[a_low, b_low, a_high, b_high])],
                vec![differs(x, a_low, b_low), differs(y, a_high, b_high), either(y, x)],
                subtracted,
                restored,
            ],
            (Less, Some(0), _) => vec![vec![Form::new(Cp, &[], &[a_high, b_high])]],
            (Less, ..) => vec![borrowing(a_high, b_high), subtracted, restored],
            (_, low, Some(limit)) => {
                let (flip, limit) = (differs(x, a_high, number(0x80)), number(limit ^ 0x80));
                if low == Some(0) {
                    return vec![vec![flip, Form::new(Cp, &[], &[x, limit])]];
                }
                // These flip the sign and keep the carry.
                let flips = [Form::new(Rla, &[z], &[a_high]), Form::new(Ccf, &[], &[]), Form::new(Rra, &[x], &[z])];
                let [first, second] = [0, 1].map(|at| borrowing(x, limit).swap_remove(at));
                vec![[&[first.clone()][..], &flips, std::slice::from_ref(&second)].concat(), vec![flip, first, second]]
            }
            _ => vec![[borrowing(a_high, b_high), vec![Form::new(SignedLess, &[], &[y])]].concat()],
        }
    }
}
