//! Finds a double-width product that is made of four half-word products, in whatever order their parts are added.
//!
//! With `B` for the modulus and `H` for its square root, the product is `x3·B + (x1 + x2)·H + x0`. Each term of a sum is
//! expanded into an exact linear form over those four, and over remainders modulo `H`. Terms whose total times `B` is the
//! product less a remainder below `B` are its high word. Terms whose total is the product modulo `B` are its low word.

use flagmir_mir::analysis::{Flow, Homes, UseCounts};
use flagmir_mir::{Def, Emit, Function, Inst, Op, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::sums::{self, Term, Terms, most};
use super::{Insertions, word_width};

/// A product of halves: of which two words, and which of the halves are high ones.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Partial {
    words: [Value; 2],
    highs: [bool; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Atom {
    Product([bool; 2]),
    /// The value modulo `H`.
    Remainder(Value),
    Flag(Inst),
}

#[derive(Clone, Default)]
struct Linear(SmallVec<[(Atom, i128); 8]>);

impl Linear {
    fn add(&mut self, atom: Atom, times: i128) {
        match self.0.iter_mut().find(|(known, _)| *known == atom) {
            Some((_, total)) => *total += times,
            None => self.0.push((atom, times)),
        }
    }
}

struct Expander<'a> {
    f: &'a Function,
    flow: &'a Flow,
    words: [Value; 2],
    half: u32,
    /// Whether only the value modulo `B` matters.
    is_modular: bool,
    budget: u32,
}

fn low_half_of(f: &Function, value: Value) -> Option<Value> {
    let [word, mask] = f.made_by(value, Op::And)?;
    (f.unsigned(mask) == Some((1 << (word_width(f, word)? / 2)) - 1)).then_some(word)
}

fn shifted_by_half(f: &Function, value: Value, op: Op) -> Option<Value> {
    let [word, count] = f.made_by(value, op)?;
    (f.unsigned(count) == Some((word_width(f, word)? / 2).into())).then_some(word)
}

fn partial(f: &Function, value: Value) -> Option<Partial> {
    let half = |factor| {
        low_half_of(f, factor)
            .map(|word| (word, false))
            .or(shifted_by_half(f, factor, Op::LShr).map(|word| (word, true)))
    };
    let [x, y] = f.made_by(value, Op::Mul)?;
    let mut halves = [half(x)?, half(y)?];
    halves.sort_unstable();
    Some(Partial { words: halves.map(|(word, _)| word), highs: halves.map(|(_, high)| high) })
}

pub(super) fn recognise(f: &mut Function, flow: &Flow) -> bool {
    let top = |inst: Inst| {
        (f[inst].op == Op::Mul).then(|| partial(f, f.result(inst)))?.filter(|partial| partial.highs == [true; 2])
    };
    if !f.all_insts().any(|inst| top(inst).is_some()) {
        return false;
    }
    f.remove_dead_code(None);
    let (uses, homes, mut insertions) = (UseCounts::new(f), Homes::new(f), Insertions::default());
    let is_disjoint_or = |inst: Inst| {
        f[inst].op == Op::Or && f.args::<2>(inst).iter().any(|&arg| shifted_by_half(f, arg, Op::Shl).is_some())
    };
    let mut roots = sums::roots(f, &uses);
    roots.extend(f.all_insts().filter(|&inst| is_disjoint_or(inst)));
    roots.sort_by_key(|&root| (homes.block(root).map(|block| flow.number(block)), homes.position(root)));
    let mut made = FxHashMap::default();
    for root in roots {
        let value = f.result(root);
        let mut terms = sums::terms(f, value, |inner| uses.of(inner) == 1);
        let Some(words) = terms.iter().find_map(|term| words_below(f, term.value, 6)) else { continue };
        let half = word_width(f, value).expect("it holds a product") / 2;
        for (word, is_modular) in [(1, false), (0, true)] {
            let mut expander = Expander { f, flow, words, half, is_modular, budget: 256 };
            let Some((rest, negative)) = [false, true]
                .into_iter()
                .find_map(|negative| Some((expander.without_word(&terms, negative)?, negative)))
            else {
                continue;
            };
            terms = rest;
            let total = insertions.before(f, root, |out| {
                let product = *made
                    .entry((homes.block(root), words))
                    .or_insert_with(|| <[Value; 2]>::from(out.umulw(words[0], words[1])));
                terms.insert(0, Term { value: product[word], negative });
                sums::emit(out, Type::Int(2 * half as u16), terms.iter().copied())
            });
            f.replace(value, total);
            break;
        }
    }
    insertions.commit(f)
}

/// The words of the first product of halves that a value is made from.
fn words_below(f: &Function, value: Value, depth: u32) -> Option<[Value; 2]> {
    let inst = f.producer(value).filter(|_| depth > 0)?;
    match f[inst].op {
        Op::Mul => Some(partial(f, value)?.words),
        Op::Add | Op::Or | Op::AddC | Op::Shl | Op::LShr | Op::And => {
            f.args::<2>(inst).into_iter().find_map(|arg| words_below(f, arg, depth - 1))
        }
        _ => None,
    }
}

impl Expander<'_> {
    /// The terms that are left when those that make up the product's word, with this sign, are taken out.
    fn without_word(&mut self, terms: &Terms, negative: bool) -> Option<Terms> {
        let (h, b) = (1i128 << self.half, 1i128 << (2 * self.half));
        let (mut total, mut rest) = (Linear::default(), Terms::new());
        for &term in terms {
            let mut with_term = total.clone();
            match (term.negative == negative)
                .then(|| self.expand(term.value, if self.is_modular { 1 } else { b }, &mut with_term))
                .flatten()
            {
                Some(()) => total = with_term,
                None => rest.push(term),
            }
        }
        // For a square, the two middle products are the same.
        let middle = if self.words[0] == self.words[1] { [false, true] } else { [true, false] };
        for (highs, weight) in [([true, true], b), ([false, true], h), (middle, h), ([false, false], 1)] {
            total.add(Atom::Product(highs), -weight);
        }
        let is_word = if self.is_modular {
            total.0.iter().all(|&(_, times)| times % b == 0)
        } else {
            let remainder = total.0.iter().try_fold(0i128, |most, &(atom, times)| match atom {
                Atom::Remainder(_) if times <= 0 => most.checked_sub(times.checked_mul(h - 1)?),
                _ => (times == 0).then_some(most),
            });
            remainder.is_some_and(|most| most < b)
        };
        is_word.then_some(rest)
    }

    /// Adds `times × value`.
    fn expand(&mut self, value: Value, times: i128, total: &mut Linear) -> Option<()> {
        let (f, h) = (self.f, 1i128 << self.half);
        self.budget = self.budget.checked_sub(1).filter(|_| times.unsigned_abs() < 1 << 100)?;
        let Def::Result(inst, index) = f.def(value) else { return None };
        let operand = |at| f.arg(inst, at);
        let fits = |most: u128| self.is_modular || most >> (2 * self.half) == 0;
        match f[inst].op {
            Op::Mul => {
                total.add(Atom::Product(partial(f, value).filter(|partial| partial.words == self.words)?.highs), times)
            }
            Op::ZExt => return self.expand(operand(0), times, total),
            Op::And if self.is_modular && times % h == 0 => return self.expand(low_half_of(f, value)?, times, total),
            Op::And => {
                let word = low_half_of(f, value)?;
                self.expand(word, 0, total)?;
                total.add(Atom::Remainder(word), times);
            }
            Op::Shl if fits(most(f, self.flow, operand(0)) << self.half) => {
                return self.expand(shifted_by_half(f, value, Op::Shl)?, times.checked_mul(h)?, total);
            }
            Op::LShr if times % h == 0 => {
                let word = shifted_by_half(f, value, Op::LShr)?;
                // What is shifted must be exact, even where the result need not be.
                let was_modular = std::mem::replace(&mut self.is_modular, false);
                let exact = self.expand(word, times / h, total);
                self.is_modular = was_modular;
                exact?;
                total.add(Atom::Remainder(word), -times / h);
            }
            Op::AddC if f.is_zero(operand(2)) => {
                let (own, flag) = if index == 0 { (times, times.checked_mul(-h * h)?) } else { (0, times) };
                (0..2).try_for_each(|at| self.expand(operand(at), own, total))?;
                total.add(Atom::Flag(inst), flag);
            }
            Op::Add if fits(most(f, self.flow, operand(0)) + most(f, self.flow, operand(1))) => {
                (0..2).try_for_each(|at| self.expand(operand(at), times, total))?
            }
            Op::Or
                if (0..2).any(|at| {
                    shifted_by_half(f, operand(at), Op::Shl).is_some()
                        && most(f, self.flow, operand(1 - at)) >> self.half == 0
                }) =>
            {
                (0..2).try_for_each(|at| self.expand(operand(at), times, total))?
            }
            _ => return None,
        }
        Some(())
    }
}
