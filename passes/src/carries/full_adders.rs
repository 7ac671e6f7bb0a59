//! Finds the carry of `a + b + c` and the borrow of `a - b - c`, where `c` is a bit, however they are spelled.
//!
//! No spelling is listed. A formula is taken apart down to its comparisons, flags and top bits; [`super::model`] says
//! which outcomes those can have together; and the formula is the carry if it follows the carry in every outcome.

use flagmir_mir::analysis::{Flow, Homes};
use flagmir_mir::eval::Bits;
use flagmir_mir::{Def, Emit, Function, Inst, IntCond, Op, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::bits::{self, Bit};
use super::model::{self, Domain, Form, MOST_QUESTIONS, Question, Questions};
use super::{Insertions, params, plain_sum, take_over, word_width};

#[derive(Clone, Copy)]
struct Adder {
    sum: Value,
    a: Value,
    b: Value,
    /// `b` is a constant, and the adder takes its negation: subtracting a constant is spelled as adding one.
    negates_b: bool,
    c: Bit,
    subtracts: bool,
}

impl Adder {
    fn constant_b(self, f: &Function) -> Option<i128> {
        f.signed(self.b).map(|constant| if self.negates_b { -constant } else { constant })
    }

    fn domain(self, f: &Function) -> Domain {
        match f.signed(self.b) {
            Some(constant) if constant != 0 => Domain::BIsNotZero,
            _ if f.is_zero(self.a) => Domain::AIsZero,
            _ => Domain::Any,
        }
    }
}

/// A formula that is `when_set` (1 or -1) if the adder's carry is set and 0 if not, or the other way round.
struct Match {
    adder: Adder,
    when_set: i8,
    inverted: bool,
}

/// Sums of three terms, under each value that a formula for their carry might mention.
struct Candidates(FxHashMap<Value, SmallVec<[Value; 2]>>);

pub(super) fn recognise(f: &mut Function, flow: &Flow) -> bool {
    let candidates = Candidates::new(f);
    let is_carry = |f: &Function, assumed: Bit, value| {
        candidates
            .find(f, flow, Some(assumed), value)
            .is_some_and(|found| !found.inverted && found.when_set == assumed.when_set)
    };
    let narrowed = params::narrow(f, flow, is_carry);
    if candidates.0.is_empty() {
        return narrowed;
    }
    let (homes, mut insertions) = (Homes::new(f), Insertions::default());
    for formula in f.all_insts().filter(|&inst| could_be_carry(f, inst)).collect::<Vec<_>>() {
        let value = f.result(formula);
        let Some(Match { adder, when_set, inverted }) = candidates.find(f, flow, None, value) else { continue };
        let old = f.producer(adder.sum).expect("a sum is a result");
        let is_before = |a: Inst, b: Inst| match homes.block(a).zip(homes.block(b)) {
            Some((above, below)) if above == below => homes.position(a) < homes.position(b),
            blocks => blocks.is_some_and(|(above, below)| flow.dominates(above, below)),
        };
        let carry = if matches!(f[old].op, Op::AddC | Op::SubB) && !f.is_zero(f[old].args[2]) && is_before(old, formula)
        {
            f[old].results[1]
        } else {
            // The formula depends on all three operands, so they are there even if the sum comes later or elsewhere.
            let anchor = if is_before(old, formula) { old } else { formula };
            let op = if adder.subtracts { Op::SubB } else { Op::AddC };
            let (sum, carry) = insertions.before(f, anchor, |out| {
                let (c, ty) = (adder.c.emit_i1(out), out.f.ty(adder.sum));
                let b = adder.constant_b(out.f).map_or(adder.b, |constant| out.int(ty, constant));
                out.op_pair(op, &[adder.a, b, c], [ty, Type::I1])
            });
            if anchor == old || is_before(formula, old) {
                take_over(f, adder.sum, sum);
            }
            carry
        };
        let spelled = insertions.before(f, formula, |out| {
            let (bit, ty) = (if inverted { out.not(carry) } else { carry }, out.f.ty(value));
            out.resize(bit, ty, when_set < 0)
        });
        f.replace(value, spelled);
    }
    insertions.commit(f) | narrowed
}

fn could_be_carry(f: &Function, inst: Inst) -> bool {
    let is_small = |arg: &Value| {
        f.producer(*arg).is_some_and(|inst| {
            matches!(f[inst].op, Op::ZExt | Op::SExt | Op::LShr | Op::AShr | Op::Sub | Op::Add | Op::Select)
        })
    };
    bits::is_foldable(f, inst)
        && match f[inst].op {
            Op::ZExt | Op::SExt | Op::Shl => false,
            Op::Select | Op::LShr | Op::AShr | Op::Trunc => true,
            Op::ICmp(_) => f.signed(f[inst].args[1]).is_some_and(|constant| constant.unsigned_abs() <= 1),
            _ => {
                f.ty(f.result(inst)) == Type::I1 || f[inst].args.iter().all(|arg| is_small(arg) || !f.is_computed(*arg))
            }
        }
}

/// The ways to read a sum as three terms: the inner sum's two, then the other, each with whether it is subtracted.
fn three_terms(f: &Function, sum: Value) -> impl Iterator<Item = (Value, [(Value, bool); 3])> {
    let sides = plain_sum(f, sum).map(|(x, y, subtracts)| [(x, false, y, subtracts), (y, subtracts, x, false)]);
    sides.into_iter().flatten().filter_map(|(inner, negative, other, other_negative)| {
        let (x, y, subtracts) = plain_sum(f, inner)?;
        Some((inner, [(x, negative), (y, negative != subtracts), (other, other_negative)]))
    })
}

/// For `select c, with, without`, where both are sums: `c`, `without`, its operands, and whether it subtracts.
fn chosen_sum(f: &Function, sum: Value) -> Option<(Value, Value, Value, Value, bool)> {
    let [c, with, without] = f.made_by(sum, Op::Select).filter(|_| word_width(f, sum).is_some())?;
    let (a, b, subtracts) = plain_sum(f, with).and(plain_sum(f, without))?;
    (a != b && f.is_computed(a) && f.is_computed(b)).then_some((c, without, a, b, subtracts))
}

impl Candidates {
    fn new(f: &Function) -> Self {
        let mut under = FxHashMap::<Value, SmallVec<[Value; 2]>>::default();
        let is_data = |value: Value| {
            f.producer(value).map_or(!f.is_computed(value), |inst| {
                matches!(
                    f[inst].op,
                    Op::Load | Op::Mul | Op::UMulW | Op::AddC | Op::SubB | Op::Call(_) | Op::RotL | Op::RotR | Op::Shl
                )
            })
        };
        for inst in f.all_insts().filter(|&inst| matches!(f[inst].op, Op::Add | Op::Sub | Op::AddC | Op::SubB)) {
            let sum = f.result(inst);
            for (inner, terms) in three_terms(f, sum).filter(|(_, terms)| !terms.iter().all(|term| is_data(term.0))) {
                for key in terms.map(|(term, _)| term).into_iter().chain([inner, sum]).filter(|&key| f.is_computed(key))
                {
                    let sums = under.entry(key).or_default();
                    sums.extend(
                        (sums.len() < 4 && !sums.contains(&sum) && word_width(f, sum).is_some()).then_some(sum),
                    );
                }
            }
        }
        for sum in f.all_insts().filter(|&inst| f[inst].op == Op::Select).map(|inst| f.result(inst)) {
            for key in chosen_sum(f, sum).into_iter().flat_map(|(_, without, a, b, _)| [without, a, b]) {
                let sums = under.entry(key).or_default();
                sums.extend((sums.len() < 4).then_some(sum));
            }
        }
        Self(under)
    }

    fn find(&self, f: &Function, flow: &Flow, assumed: Option<Bit>, formula: Value) -> Option<Match> {
        const MOST_VISITED: usize = 24;
        // Each value that the formula mentions, and whether a test lies between the two.
        let mut mentioned: SmallVec<[(Value, bool); MOST_VISITED + 8]> =
            smallvec::smallvec![(f.resolve(formula), false)];
        let (mut tried, mut next) = (SmallVec::<[Value; 8]>::new(), 0);
        while let Some(&(value, is_tested)) = mentioned.get(next).filter(|_| next < MOST_VISITED) {
            next += 1;
            for &sum in self.0.get(&value).into_iter().flatten().filter(|_| is_tested) {
                if !tried.contains(&sum) && tried.len() < 6 {
                    tried.push(sum);
                    let found =
                        adders(f, flow, assumed, sum).find_map(|adder| follows_carry(f, flow, assumed, adder, formula));
                    if found.is_some() {
                        return found;
                    }
                }
            }
            match f.def(value) {
                Def::Result(inst, 1) if matches!(f[inst].op, Op::AddC | Op::SubB) => {
                    mentioned.extend([f.result(inst), f.arg(inst, 0), f.arg(inst, 1)].map(|word| (word, true)))
                }
                Def::Result(inst, _)
                    if bits::is_foldable(f, inst)
                        && !(is_tested && matches!(f[inst].op, Op::Add | Op::Sub) && self.0.contains_key(&value)) =>
                {
                    let tests = is_tested || matches!(f[inst].op, Op::ICmp(_)) || top_bit_of(f, inst).is_some();
                    mentioned.extend(
                        f[inst].args.iter().map(|&arg| (f.resolve(arg), tests)).filter(|&(arg, _)| f.is_computed(arg)),
                    );
                }
                _ => {}
            }
        }
        None
    }
}

/// The full adders that a sum is.
fn adders(f: &Function, flow: &Flow, assumed: Option<Bit>, sum: Value) -> impl Iterator<Item = Adder> {
    let existing =
        f.producer(sum).filter(|&inst| matches!(f[inst].op, Op::AddC | Op::SubB) && f.is_computed(f[inst].args[2]));
    let existing = existing.and_then(|inst| {
        let ([a, b, c], subtracts) = (f.args(inst), f[inst].op == Op::SubB);
        Some(Adder { sum, a, b, negates_b: false, c: bits::source(f, flow, assumed, c)?.0, subtracts })
    });
    let spelled = three_terms(f, sum).flat_map(|(_, terms)| (0..3).rev().map(move |at| (terms, at))).filter_map(
        move |(terms, at)| {
            let (mut a, mut b, (c, c_negative)) = (terms[(at + 1) % 3], terms[(at + 2) % 3], terms[at]);
            if a.1 || (!b.1 && (at + 1) % 3 > (at + 2) % 3) {
                (a, b) = (b, a);
            }
            if !f.is_computed(a.0) && !b.1 {
                (a, b) = (b, a);
            }
            let has_constant = f.signed(b.0).is_some_and(|constant| constant != 0) && f.is_computed(a.0) && !b.1;
            let has_variable = f.is_computed(b.0) && (f.is_computed(a.0) || (f.is_zero(a.0) && b.1));
            let (c, when_set) =
                (!a.1 && a.0 != b.0 && (has_constant || has_variable)).then(|| bits::source(f, flow, assumed, c))??;
            let subtracts = c_negative != (when_set < 0);
            (b.1 == subtracts || has_constant).then_some(Adder {
                sum,
                a: a.0,
                b: b.0,
                negates_b: b.1 != subtracts,
                c,
                subtracts,
            })
        },
    );
    let chosen = chosen_sum(f, sum).and_then(|(c, _, a, b, subtracts)| {
        Some(Adder { sum, a, b, negates_b: false, c: bits::source(f, flow, assumed, c)?.0, subtracts })
    });
    existing.into_iter().chain(spelled).chain(chosen)
}

/// The word whose top bit alone decides the instruction's result.
fn top_bit_of(f: &Function, inst: Inst) -> Option<Value> {
    let (word, constant) = (*f[inst].args.first()?, f.signed(*f[inst].args.get(1)?)?);
    let top = i128::from(word_width(f, word)?) - 1;
    match (f[inst].op, constant) {
        (Op::LShr | Op::AShr, _) if constant == top => Some(f.resolve(word)),
        (Op::ICmp(IntCond::Slt), 0) | (Op::ICmp(IntCond::Sgt), -1) => Some(f.resolve(word)),
        _ => None,
    }
}

/// A formula taken apart: each value comes after its operands.
struct Parts<'a> {
    f: &'a Function,
    flow: &'a Flow,
    assumed: Option<Bit>,
    adder: Adder,
    questions: Questions,
    values: SmallVec<[(Value, bool, Option<Answer>); 16]>,
    budget: u32,
}

/// The number of a question, and the value when the answer is yes.
type Answer = (usize, Bits);

fn follows_carry(f: &Function, flow: &Flow, assumed: Option<Bit>, adder: Adder, formula: Value) -> Option<Match> {
    let carry = Question::Overflows { subtracts: adder.subtracts, forms: [Form::A, Form::B, Form::C] };
    let mut parts =
        Parts { f, flow, assumed, adder, questions: smallvec::smallvec![carry], values: SmallVec::new(), budget: 96 };
    let sign = if adder.subtracts { -1 } else { 1 };
    parts.form(adder.sum).filter(|&form| form == Form([1, sign, sign, 0]) || adder.domain(f) == Domain::AIsZero)?;
    parts.add(f.resolve(formula), false)?;
    let (mut when, width) = ([None; 2], f.ty(formula).bits(64));
    for outcome in model::outcomes(adder.domain(f), &parts.questions) {
        let value = parts.evaluate(outcome)?.to_signed(width)?;
        if *when[usize::from(outcome & 1)].get_or_insert(value) != value {
            return None;
        }
    }
    let [clear, set] = [when[0]?, when[1]?];
    let when_set = clear.checked_add(set).filter(|sum| sum.unsigned_abs() == 1 && (clear == 0 || set == 0))?;
    Some(Match { adder, when_set: when_set as i8, inverted: set == 0 })
}

impl Parts<'_> {
    fn form(&mut self, value: Value) -> Option<Form> {
        let (f, value) = (self.f, self.f.resolve(value));
        self.budget = self.budget.checked_sub(1).filter(|_| f.ty(value) == f.ty(self.adder.sum))?;
        let b = self.adder.constant_b(f).filter(|&b| b != 0);
        match f.signed(value) {
            // One that is within 1 of a constant `b`, or of its negation, stands for that.
            Some(constant)
                if let Some(b) =
                    b.filter(|b| constant.unsigned_abs() > 1 || constant.unsigned_abs() == b.unsigned_abs()) =>
            {
                let near = |sign: i8| {
                    i8::try_from(constant - i128::from(sign) * b)
                        .ok()
                        .filter(|by| by.unsigned_abs() <= 1)
                        .map(|by| Form([0, sign, 0, by]))
                };
                return near(if (constant < 0) == (b < 0) { 1 } else { -1 });
            }
            Some(constant) => {
                return Form::default()
                    .plus(i8::try_from(constant).ok().filter(|constant| constant.unsigned_abs() <= 1)?, Form::ONE);
            }
            None if value == self.adder.a => return Some(Form::A),
            None if value == self.adder.b => return Some(Form::B),
            None => {}
        }
        let sum = f.producer(value).filter(|&inst| f.result(inst) == value).and_then(|inst| match f[inst].op {
            Op::Xor if f.signed(f[inst].args[1]) == Some(-1) => {
                Form([0, 0, 0, -1]).plus(-1, self.form(f[inst].args[0])?)
            }
            Op::Select if self.carry_in(f[inst].args[0]) == Some(Form::C) => {
                let without = self.form(f[inst].args[2])?;
                let Form([0, 0, 0, step]) = self.form(f[inst].args[1])?.plus(-1, without)? else { return None };
                without.plus(step, Form::C)
            }
            op @ (Op::Add | Op::Sub | Op::AddC | Op::SubB) => {
                let ([x, y, z], sign) = (self.operands(inst)?, if matches!(op, Op::Sub | Op::SubB) { -1 } else { 1 });
                x.plus(sign, y)?.plus(sign, z)
            }
            _ => None,
        });
        sum.or_else(|| self.carry_in(value))
    }

    /// Zero, or the adder's own carry in under any disguise.
    fn carry_in(&self, value: Value) -> Option<Form> {
        if self.f.is_zero(value) {
            return Some(Form::default());
        }
        let (_, when_set) =
            bits::source(self.f, self.flow, self.assumed, value).filter(|&(bit, _)| bit == self.adder.c)?;
        Form::default().plus(when_set, Form::C)
    }

    fn operands(&mut self, inst: Inst) -> Option<[Form; 3]> {
        let args = &self.f[inst].args;
        Some([
            self.form(args[0])?,
            self.form(args[1])?,
            args.get(2).map_or(Some(Form::default()), |&bit| self.carry_in(bit))?,
        ])
    }

    /// The question that decides a value, with the value when the answer is yes.
    fn question(&mut self, value: Value, only_top_bit: bool) -> Option<(Question, Bits)> {
        let f = self.f;
        if value == self.adder.c.value {
            return Some((Question::Compare(IntCond::Ne, Form::C, Form::default()), self.adder.c.bits(f, true)));
        }
        if only_top_bit {
            let top = 1u64 << (word_width(f, value)? - 1);
            return Some((Question::Compare(IntCond::Slt, self.form(value)?, Form::default()), top.into()));
        }
        let question = match (f.def(value), f.producer(value).map(|inst| f[inst].op)?) {
            (Def::Result(inst, 1), op @ (Op::AddC | Op::SubB)) => {
                Question::Overflows { subtracts: op == Op::SubB, forms: self.operands(inst)? }
            }
            (Def::Result(inst, _), Op::ICmp(cond)) => {
                Question::Compare(cond, self.form(f[inst].args[0])?, self.form(f[inst].args[1])?)
            }
            _ => return None,
        };
        question.is_decidable().then_some((question, 1u64.into()))
    }

    /// With `only_top_bit`, the value's other bits do not matter, and may come out wrong.
    fn add(&mut self, value: Value, only_top_bit: bool) -> Option<()> {
        let f = self.f;
        if f.signed(value).is_some() {
            return Some(());
        }
        if let Some(known) = self.values.iter().find(|known| known.0 == value) {
            return (known.1 == only_top_bit).then_some(());
        }
        self.budget = self.budget.checked_sub(1)?;
        if let Some((question, yes)) = self.question(value, only_top_bit) {
            let number = self.questions.iter().position(|&asked| asked == question).unwrap_or(self.questions.len());
            self.questions.extend((number == self.questions.len()).then_some(question));
            self.values.push((value, only_top_bit, Some((number, yes))));
            return (number < MOST_QUESTIONS).then_some(());
        }
        let inst = f.producer(value).filter(|&inst| bits::is_foldable(f, inst))?;
        let is_bitwise = matches!(f[inst].op, Op::And | Op::Or | Op::Xor);
        let below = (only_top_bit && is_bitwise) || top_bit_of(f, inst).is_some();
        f[inst].args.iter().try_for_each(|&arg| self.add(f.resolve(arg), below))?;
        self.values.push((value, only_top_bit, None));
        Some(())
    }

    fn evaluate(&self, outcome: u8) -> Option<Bits> {
        let mut results = SmallVec::<[Bits; 16]>::new();
        for (value, _, answer) in &self.values {
            let operand = |arg| {
                self.values.iter().position(|known| known.0 == arg).map(|at| results[at].clone()).unwrap_or_default()
            };
            results.push(match answer {
                Some((number, yes)) if outcome >> number & 1 == 1 => yes.clone(),
                Some(_) => Bits::default(),
                None => bits::fold(self.f, self.f.producer(*value)?, operand)?,
            });
        }
        results.pop()
    }
}
