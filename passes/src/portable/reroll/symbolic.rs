//! Runs straight-line code on symbols. Equal [`Form`]s are equal values, however the sums in them were associated.

use cranelift_entity::{PrimaryMap, entity_impl};
use flagmir_mir::analysis::Flow;
use flagmir_mir::analysis::ranges::{Known, Ranges};
use flagmir_mir::eval::{Bits, evaluate};
use flagmir_mir::{Def, Effects, Function, Inst, IntCond, Op, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// How deeply the definitions of values from outside the code being run are followed.
const OUTSIDE_DEPTH: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Form(u32);
entity_impl!(Form);

type Terms = SmallVec<[(Form, i128); 3]>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Shape {
    Given(Value),
    /// Equal to nothing else.
    Unusable,
    /// The number that [`Length`] describes, modulo its type.
    Index,
    /// Sorted terms with their factors, and a constant.
    Sum(Terms, i128),
    /// A result of a pure operation.
    Applied(Op, SmallVec<[Form; 3]>, usize),
    /// The access of this number in its run. Only runs that make the same accesses are compared.
    Loaded(usize),
}

/// An address, and what is stored there or loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    pub address: Form,
    value: Form,
    is_store: bool,
}

/// The state of one execution.
#[derive(Clone, Default)]
pub(super) struct Run {
    pub values: FxHashMap<Value, Form>,
    pub accesses: Vec<Access>,
}

/// A value from outside that is known to be a natural number, the index, plus `beyond`. It is not negative as a signed number.
#[derive(Clone, Copy)]
pub(super) struct Length {
    pub value: Value,
    pub beyond: i128,
    /// The index is a multiple of 2 to this power.
    pub zeros: u32,
}

pub(super) struct Forms<'a> {
    pub f: &'a Function,
    flow: &'a Flow,
    pointer_bits: u16,
    shapes: PrimaryMap<Form, (Type, Shape)>,
    numbers: FxHashMap<(Type, Shape), Form>,
    facts: FxHashMap<Form, Known>,
    ranges: Ranges,
    pub length: Option<Length>,
}

impl<'a> Forms<'a> {
    pub fn new(f: &'a Function, flow: &'a Flow, pointer_bits: u16) -> Self {
        Self {
            f,
            flow,
            pointer_bits,
            shapes: PrimaryMap::new(),
            numbers: FxHashMap::default(),
            facts: FxHashMap::default(),
            ranges: Ranges::default(),
            length: None,
        }
    }

    fn intern(&mut self, ty: Type, shape: Shape) -> Form {
        *self.numbers.entry((ty, shape)).or_insert_with_key(|key| self.shapes.push(key.clone()))
    }

    pub fn ty(&self, form: Form) -> Type {
        self.shapes[form].0
    }

    fn bits(&self, ty: Type) -> u32 {
        ty.bits(self.pointer_bits).into()
    }

    pub fn unusable(&mut self, ty: Type) -> Form {
        self.intern(ty, Shape::Unusable)
    }

    pub fn constant(&mut self, ty: Type, number: i128) -> Form {
        self.sum(ty, &[], number)
    }

    pub fn as_constant(&self, form: Form) -> Option<i128> {
        match &self.shapes[form].1 {
            Shape::Sum(terms, number) if terms.is_empty() => Some(*number),
            _ => None,
        }
    }

    pub fn index_plus(&mut self, ty: Type, number: i128) -> Form {
        let (index, zeros) = (self.intern(ty, Shape::Index), self.length.map_or(0, |length| length.zeros));
        self.sum(ty, &[(index, (self.bits(ty) > zeros).into())], number)
    }

    /// What the form adds to the index, if that is all it is.
    fn beyond_index(&self, form: Form) -> Option<i128> {
        match &self.shapes[form].1 {
            Shape::Index => Some(0),
            Shape::Sum(terms, number) if let [(term, 1)] = terms[..] => self.beyond_index(term).map(|_| *number),
            _ => None,
        }
    }

    /// The same, if the form lies between the index and the length, so that it has not wrapped.
    fn within_length(&self, form: Form) -> Option<i128> {
        let length = self.length.filter(|length| self.bits(self.ty(form)) >= self.bits(self.f.ty(length.value)))?;
        self.beyond_index(form).filter(|number| (0..=length.beyond).contains(number))
    }

    /// From now on, whatever would have had this form is the constant.
    pub fn assume(&mut self, form: Form, number: i128) {
        let constant = self.constant(self.ty(form), number);
        self.numbers.insert(self.shapes[form].clone(), constant);
    }

    /// For at most 128 bits, unless there are no parts.
    pub fn sum(&mut self, ty: Type, parts: &[(Form, i128)], mut constant: i128) -> Form {
        let unused = 128u32.saturating_sub(self.bits(ty));
        let wrap = |number: i128| number << unused >> unused;
        let mut terms = Terms::new();
        for &(part, factor) in parts {
            let alone = [(part, 1)];
            let (inner, number) = if let Shape::Sum(inner, number) = &self.shapes[part].1 {
                (&inner[..], *number)
            } else {
                (&alone[..], 0)
            };
            constant = constant.wrapping_add(number.wrapping_mul(factor));
            for &(term, times) in inner {
                match terms.binary_search_by_key(&term, |known| known.0) {
                    Ok(at) => terms[at].1 = wrap(terms[at].1.wrapping_add(times.wrapping_mul(factor))),
                    Err(at) => terms.insert(at, (term, wrap(times.wrapping_mul(factor)))),
                }
            }
        }
        terms.retain(|term| term.1 != 0);
        match (terms.as_slice(), wrap(constant)) {
            (&[(only, 1)], 0) if self.ty(only) == ty => only,
            (_, constant) => self.intern(ty, Shape::Sum(terms, constant)),
        }
    }

    fn operand_of(&self, form: Form, op: Op) -> Option<&[Form]> {
        if let Shape::Applied(found, args, 0) = &self.shapes[form].1 { (*found == op).then_some(args) } else { None }
    }

    /// The bits that may be set, of an integer of at most 128.
    fn possible(&self, form: Form) -> u128 {
        let inner = self.operand_of(form, Op::ZExt).map_or(form, |args| args[0]);
        let possible = |form| self.facts.get(&form).unwrap_or(&Known::anything(self.bits(self.ty(form)))).possible;
        possible(form) & possible(inner)
    }

    /// Zero-extends or truncates an integer.
    pub fn resize(&mut self, form: Form, to: Type) -> Form {
        let from = self.ty(form);
        let narrowed = self.beyond_index(form).filter(|_| self.bits(to) <= self.bits(from));
        if let Some(number) = narrowed.or(self.within_length(form).filter(|_| self.bits(to) <= 128)) {
            return self.index_plus(to, number);
        }
        if let Some(&[inner]) = self.operand_of(form, Op::ZExt) {
            return self.resize(inner, to);
        }
        if let Some(&[inner]) = self.operand_of(form, Op::Trunc)
            && (self.bits(to) < self.bits(from)
                || self.bits(self.ty(inner)) <= 128 && self.possible(inner).unbounded_shr(self.bits(from)) == 0)
        {
            return self.resize(inner, to);
        }
        if let Some((operands, count)) = self.shift_of(form, Op::AShr)
            && count + self.bits(to) <= self.bits(from)
            && to != from
        {
            let logical = self.plain(Op::LShr, from, operands[..].into(), 0);
            return self.resize(logical, to);
        }
        match self.bits(to).cmp(&self.bits(from)) {
            std::cmp::Ordering::Equal => form,
            std::cmp::Ordering::Less => self.plain(Op::Trunc, to, smallvec![form], 0),
            std::cmp::Ordering::Greater => self.plain(Op::ZExt, to, smallvec![form], 0),
        }
    }

    fn plain(&mut self, op: Op, ty: Type, args: SmallVec<[Form; 3]>, index: usize) -> Form {
        let bits = |&arg: &Form| Some(Bits::from_signed(self.as_constant(arg)?, self.bits(self.ty(arg)) as u16));
        let folded =
            args.iter().map(bits).collect::<Option<SmallVec<[Bits; 3]>>>().filter(|_| index == 0 && op != Op::Opaque);
        let folded = folded.and_then(|bits| evaluate(op, self.ty(args[0]), ty, self.pointer_bits, &bits));
        match folded.and_then(|results| results[0].to_signed(self.bits(ty) as u16)) {
            Some(number) => self.constant(ty, number),
            None => self.intern(ty, Shape::Applied(op, args, index)),
        }
    }

    fn apply(&mut self, op: Op, ty: Type, mut args: SmallVec<[Form; 3]>, index: usize) -> Form {
        if op.commutes() {
            args[..2].sort_by_key(|&arg| (self.as_constant(arg).is_some(), arg));
        }
        let (a, b) = (args[0], args[args.len() - 1]);
        let (width, number) = (self.bits(ty), self.as_constant(b));
        let operand_mask = Known::anything(self.bits(self.ty(a))).mask();
        match (op, number) {
            (Op::ZExt | Op::Trunc, _) => self.resize(a, ty),
            _ if width > 128 || self.bits(self.ty(a)) > 128 => self.plain(op, ty, args, index),
            (Op::SExt, _) if self.within_length(a).is_some() => self.resize(a, ty),
            (Op::ICmp(cond), _) if let [Some(x), Some(y)] = [a, b].map(|side| self.within_length(side)) => {
                self.constant(ty, cond.holds(x.cmp(&y)).into())
            }
            (Op::ICmp(cond), Some(bound @ 0..)) if self.within_length(a).is_some_and(|least| least > bound) => {
                self.constant(ty, cond.holds(std::cmp::Ordering::Greater).into())
            }
            (Op::Add, _) => self.sum(ty, &[(a, 1), (b, 1)], 0),
            (Op::PtrAdd, _) if self.bits(self.ty(b)) == width => self.sum(ty, &[(a, 1), (b, 1)], 0),
            (Op::Sub, _) => self.sum(ty, &[(a, 1), (b, -1)], 0),
            (Op::Mul, Some(factor)) => self.sum(ty, &[(a, factor)], 0),
            (Op::Shl, Some(count)) if (0..width.into()).contains(&count) => self.sum(ty, &[(a, 1 << count)], 0),
            (Op::Or, Some(bits)) if self.possible(a) & bits as u128 == 0 => self.sum(ty, &[(a, 1)], bits),
            (Op::And, Some(mask)) if mask > 0 && (mask as u128 + 1).is_power_of_two() => {
                let low = self.resize(a, Type::Int(mask.count_ones() as u16));
                self.resize(low, ty)
            }
            (Op::ICmp(IntCond::Ne), Some(0)) if self.ty(a).is_int() && self.possible(a) & operand_mask <= 1 => {
                self.resize(a, ty)
            }
            (Op::SExt, _) if self.ty(a) == Type::I1 => {
                let bit = self.resize(a, ty);
                self.sum(ty, &[(bit, -1)], 0)
            }
            (Op::SExt, _)
                if let Some(&[whole]) = self.operand_of(a, Op::Trunc)
                    && let Some((operands, count)) = self.shift_of(whole, Op::LShr)
                    && self.ty(whole) == ty
                    && count + self.bits(self.ty(a)) == width =>
            {
                self.plain(Op::AShr, ty, operands[..].into(), 0)
            }
            _ => self.plain(op, ty, args, index),
        }
    }

    /// The operand and the count of a constant shift right.
    fn shift_of(&self, form: Form, op: Op) -> Option<([Form; 2], u32)> {
        let &[x, count] = self.operand_of(form, op)? else { return None };
        Some(([x, count], self.as_constant(count)?.try_into().ok().filter(|&count| count < self.bits(self.ty(x)))?))
    }

    pub fn value(&mut self, run: &Run, value: Value) -> Form {
        self.value_to_depth(run, value, OUTSIDE_DEPTH)
    }

    fn value_to_depth(&mut self, run: &Run, value: Value, depth: u32) -> Form {
        let (f, value) = (self.f, self.f.resolve(value));
        match (run.values.get(&value), f.signed(value), f.def(value)) {
            (Some(&form), ..) => form,
            (_, Some(number), _) => self.constant(f.ty(value), number),
            _ if let Some(length) = self.length.filter(|length| length.value == value) => {
                self.index_plus(f.ty(value), length.beyond)
            }
            (.., Def::Result(inst, index))
                if depth > 0 && f[inst].effects(None) == Effects::Pure && f[inst].op != Op::Opaque =>
            {
                // Its operands are as they were when it ran, so no later value of theirs may be used.
                let args =
                    f[inst].args.iter().map(|&arg| self.value_to_depth(&Run::default(), arg, depth - 1)).collect();
                self.apply(f[inst].op, f.ty(value), args, index as usize)
            }
            _ => self.intern(f.ty(value), Shape::Given(value)),
        }
    }

    /// Notes what is known of a value for its form. Only for runs that follow the function as it is.
    pub fn learn(&mut self, run: &Run, value: Value) {
        if let Some(known) = self.ranges.known(self.f, self.flow, value).filter(|known| known.possible != known.mask())
        {
            let form = self.value(run, value);
            self.facts.insert(form, known);
        }
    }

    pub fn forget_facts(&mut self) {
        self.facts.clear();
    }

    /// Runs a pure instruction, a plain load or a plain store; fails on any other.
    pub fn execute(&mut self, run: &mut Run, inst: Inst) -> Option<()> {
        let (f, data) = (self.f, &self.f[inst]);
        let is_access = matches!(data.op, Op::Load | Op::Store) && !data.volatile;
        (is_access || data.effects(None) == Effects::Pure).then_some(())?;
        let args: SmallVec<[Form; 3]> = data.args.iter().map(|&arg| self.value(run, arg)).collect();
        for (index, &result) in data.results.iter().enumerate() {
            let form = match data.op {
                Op::Load => self.intern(f.ty(result), Shape::Loaded(run.accesses.len())),
                op => self.apply(op, f.ty(result), args.clone(), index),
            };
            run.values.insert(result, form);
        }
        if is_access {
            let address = self.sum(Type::Ptr, &[(args[args.len() - 1], 1)], data.offset.into());
            let value = data.results.first().map_or(args[0], |result| run.values[result]);
            run.accesses.push(Access { address, value, is_store: data.op == Op::Store });
        }
        Some(())
    }
}
