//! Reads the values and the conditions on a path as sums, noting what must hold for that to be exact.

use flagmir_mir::{Def, IntCond, Op, Type, Value};

use super::{BUDGET, Path, Scope, Visit};
use crate::products::linear::{Atom, Linear};

impl Path<'_> {
    /// A value as a sum over loops' parameters. With a scope, it may look through operations that need requirements.
    pub(super) fn raw(&mut self, value: Value, scope: Option<Scope>) -> Option<Linear> {
        let (f, value) = (self.f, self.source(value));
        let bits = Some(f.ty(value).bits(64))
            .filter(|&bits| bits <= 64 && !f.ty(value).is_float() && !f.ty(value).is_vector())?;
        if let Some(constant) = f.signed(value).filter(|_| f.ty(value).is_int()) {
            return Some((constant as i64).into());
        }
        self.budget = self.budget.checked_sub(1)?;
        let is_given = self.homes.of(f, value).is_none_or(|home| self.flow.dominates(home, self.guard));
        let given = is_given.then(|| Atom::Given(value).into());
        let inst = match f.def(value) {
            Def::Result(inst, 0) if !is_given || (bits == 64 && self.budget > BUDGET / 2) => inst,
            Def::Param(_) if !is_given => return Some(Atom::Param(value).into()),
            _ => return given,
        };
        let (a, b) = (f.arg(inst, 0), f.arg(inst, f[inst].args.len().min(2) - 1));
        match (f[inst].op, f.signed(b), scope) {
            (Op::Add | Op::PtrAdd, ..) if f.ty(b).bits(64) == bits => {
                Some(self.raw(a, scope)?.plus(&self.raw(b, scope)?, 1))
            }
            (op @ (Op::AddC | Op::SubB), ..) if f.is_zero(f[inst].args[2]) => {
                Some(self.raw(a, scope)?.plus(&self.raw(b, scope)?, if op == Op::AddC { 1 } else { -1 }))
            }
            (Op::Sub, ..) => Some(self.raw(a, scope)?.minus(&self.raw(b, scope)?)),
            (Op::Xor, Some(-1), _) => Some(self.raw(a, scope)?.times(-1).offset(-1)),
            (Op::Mul, Some(factor), _) => Some(self.raw(a, scope)?.times(factor as i64)),
            (Op::Shl, Some(count), _) if (0..bits.into()).contains(&count) => {
                Some(self.raw(a, scope)?.times(1 << count))
            }
            (Op::PtrToInt, ..) if bits == 64 => self.raw(a, scope),
            _ if is_given => given,
            (Op::Load, _, Some(scope)) if f.ty(value) == Type::Ptr => {
                let address = self.sum(a, scope)?.offset(f[inst].offset.into());
                (address.is_fixed() && !address.needs_a_load()).then_some(())?;
                let known = self.cells.iter().find(|cell| cell.1 == address).map(|cell| cell.0);
                self.cells.extend(known.is_none().then_some((value, address)));
                Some(Atom::Loaded(known.unwrap_or(value)).into())
            }
            (Op::Trunc, ..) => self.raw(a, scope),
            (Op::ZExt | Op::SExt, _, Some(scope)) => {
                self.sum(a, scope).map(|narrow| self.at_most(narrow, i64::MAX >> (64 - f.ty(a).bits(64))))
            }
            (Op::And, Some(mask), Some(scope)) if (1..1 << 60).contains(&mask) && mask & (mask + 1) == 0 => {
                self.sum(a, scope).map(|whole| self.at_most(whole, mask as i64))
            }
            // An extension that has been spelled as two shifts.
            (Op::AShr | Op::LShr, Some(count @ 4..60), Some(scope)) if bits == 64 => {
                self.sum(a, scope)?.divided(1 << count).map(|quotient| self.at_most(quotient, i64::MAX >> count))
            }
            // The lesser of a length and what is left of a slice: the length, if the nest is a product.
            (Op::Select, _, Some(scope)) => {
                let first = self.sum(b, scope).filter(Linear::is_fixed);
                let chosen = self.comparison(a, first.is_some(), scope)?;
                self.pending.extend(chosen);
                first.or_else(|| self.sum(f.arg(inst, 2), scope))
            }
            _ => None,
        }
    }

    /// Requires the sum to lie in `0..=most` in every round.
    fn at_most(&mut self, sum: Linear, most: i64) -> Linear {
        self.pending.extend([Linear::from(most).minus(&sum), sum.clone()]);
        sum
    }

    /// A value as a sum over rounds. It is right modulo the value's own width.
    pub fn sum(&mut self, value: Value, scope: Scope) -> Option<Linear> {
        let mut sum = self.raw(value, Some(scope))?;
        while let Some(&(atom @ Atom::Param(param), _)) = sum.terms.iter().find(|term| matches!(term.0, Atom::Param(_)))
        {
            let holder =
                |(number, visit): (usize, &Visit)| Some((number, *visit.params.iter().find(|known| known.0 == param)?));
            let (number, (_, start, step)) = self.loops.iter().enumerate().find_map(holder)?;
            // After its loop, a counter is as it was in the last round.
            let trips = Some(&self.loops[number].trips).filter(|trips| **trips != Linear::default());
            let round = if scope.contains(&number) { Atom::Round(number).into() } else { trips?.offset(-1) };
            sum = sum.with(atom, &self.raw(start, Some(scope))?.plus(&round, step?));
        }
        Some(sum)
    }

    /// A value after the nest. It may be secret, so it must need no requirement, which would branch on it.
    pub fn final_sum(&mut self, value: Value) -> Option<Linear> {
        let before = self.pending.len();
        self.sum(value, &[]).filter(|sum| sum.is_fixed() && self.pending.len() == before)
    }

    /// What the outer loop's parameters are in the round that is left to it.
    pub fn resumed_params(&mut self) -> Option<Vec<Linear>> {
        let (params, done) = (self.loops[0].params.clone(), self.loops[0].trips.clone());
        let resumed = |(_, start, step): (Value, Value, Option<i64>)| Some(self.final_sum(start)?.plus(&done, step?));
        params.into_iter().map(resumed).collect()
    }

    /// Sums that, if none is negative, give the condition this value. The last is the gap between what it compares.
    pub(super) fn comparison(&mut self, condition: Value, holds: bool, scope: Scope) -> Option<Vec<Linear>> {
        let (f, condition) = (self.f, self.source(condition));
        let Some((inst, Op::ICmp(cond))) = f.producer(condition).map(|inst| (inst, f[inst].op)) else {
            if let Some(parts) = f.made_by::<2>(condition, if holds { Op::And } else { Op::Or }) {
                self.budget = self.budget.checked_sub(1)?;
                return Some(
                    [self.comparison(parts[0], holds, scope)?, self.comparison(parts[1], holds, scope)?].concat(),
                );
            }
            // A checked sum or difference that does not overflow.
            let checked = |op| {
                f.result_of(condition, op, 1).filter(|&[a, _, bit]| !holds && f.is_zero(bit) && f.ty(a) == Type::I64)
            };
            if let Some([a, b, _]) = checked(Op::AddC).or(checked(Op::SubB)) {
                let (x, y) = (self.sum(a, scope)?, self.sum(b, scope)?);
                return Some(vec![if checked(Op::AddC).is_some() { x } else { x.minus(&y) }, y]);
            }
            // Sign-extended, a true bit is -1.
            let bit = self.sum(condition, scope).filter(|bit| *bit == Atom::Given(condition).into())?;
            return Some(vec![if holds { bit.times(-1).offset(-1) } else { bit }]);
        };
        let (cond, [a, b]) = (if holds { cond } else { cond.inverse() }.unsigned(), f.args(inst));
        let (x, y, bits) = (self.sum(a, scope)?, self.sum(b, scope)?, f.ty(a).bits(64));
        let difference = x.minus(&y);
        // What differs is taken to be on its way to meeting the other, or else to be greater than a constant.
        let drift = difference.terms.iter().rev().find(|term| matches!(term.0, Atom::Round(_))).map(|term| term.1);
        let is_less = drift.map_or(y.as_constant().is_none(), |drift| drift > 0);
        let (low, high, strictness) = match cond {
            IntCond::Eq => return Some(vec![difference.times(-1), difference]),
            IntCond::Ult | IntCond::Ule => (x, y, cond == IntCond::Ult),
            IntCond::Ne if is_less => (x, y, true),
            _ => (y, x, cond != IntCond::Uge),
        };
        let gap = high.minus(&low).offset(-i64::from(strictness));
        let most = Linear::from(i64::MAX >> (64 - bits));
        Some(match (cond, bits) {
            (IntCond::Ne, 64) => vec![gap],
            (IntCond::Ne, _) => vec![most.minus(&gap), gap],
            (_, 64) => vec![low, gap],
            _ => vec![most.minus(&high), low, gap],
        })
    }
}
