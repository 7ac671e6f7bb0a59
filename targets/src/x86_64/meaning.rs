//! Says what machine instructions do, in the terms of the shared passes.

use flagmir_mir::target::Meaning;
use flagmir_mir::{Function, Inst, IntCond};

use super::registers::{CF, Cc, OF};
use super::table::{Form, Key, Mn, Size};
use super::{Level, X86};
use crate::lowering::{flag_result, sole_producer};

pub(super) fn of(x86: &X86, f: &Function, inst: Inst) -> Meaning {
    Key::of(f, inst).and_then(|key| known(x86, f, inst, key)).unwrap_or(Meaning::Unknown)
}

fn known(x86: &X86, f: &Function, inst: Inst, key: Key) -> Option<Meaning> {
    let constant = |index: usize| f.signed(f[inst].args[index]).map(|value| value as i64);
    let step = |by: i64| Some(Meaning::Step { from: f.arg(inst, 0), by, ty: key.size().ty() });
    let restore =
        |unit, inverted| Some(Meaning::Restore { bit: f.arg(inst, 0), flag: flag_result(f, inst, unit)?, inverted });
    let carry_out = || flag_result(f, inst, CF);
    let is_byte = key.variant == Size::B as u8;
    match (key.mn, key.form) {
        (Mn::Zero, _) => Some(Meaning::Constant(0)),
        (Mn::Mov, Form::Ri) => {
            Some(Meaning::Constant(if key.size() == Size::D { constant(0)? & 0xffff_ffff } else { constant(0)? }))
        }
        (Mn::Add, Form::Ri) if is_byte && constant(1)? as i8 == -1 && carry_out().is_some() => restore(CF, false),
        (Mn::Neg, _) if is_byte => restore(CF, false),
        (Mn::Cmp, Form::Ri) if is_byte && constant(1)? == 1 => restore(CF, true),
        (Mn::RestoreCf, _) => restore(CF, key.variant == 1),
        (Mn::RestoreOf, _) => restore(OF, key.variant == 1),
        (Mn::Set, _) if matches!(key.cc(), Cc::B | Cc::Ae | Cc::O | Cc::No) => {
            Some(Meaning::Save { flag: f.arg(inst, 0), inverted: matches!(key.cc(), Cc::Ae | Cc::No) })
        }
        (Mn::Add, Form::Ri) if carry_out().is_none() => step(constant(1)?),
        (Mn::Sub, Form::Ri) if carry_out().is_none() => step(-constant(1)?),
        (Mn::Inc, _) => step(1),
        (Mn::Dec, _) => step(-1),
        (Mn::Lea, _) if f.is_zero(f[inst].args[1]) => step(f[inst].offset.into()),
        (Mn::Add | Mn::Adc | Mn::Sub | Mn::Sbb, Form::Rr | Form::Rm | Form::Ri) => {
            let carry_in = matches!(key.mn, Mn::Adc | Mn::Sbb).then(|| f.arg(inst, f[inst].args.len() - 1));
            let names_only_carry = f[inst].results.len() == 1 + usize::from(carry_out().is_some());
            let is_chained = carry_in.is_some() || carry_out().is_some();
            let adder =
                Meaning::Adder { carry_in, carry_out: carry_out(), subtracts: matches!(key.mn, Mn::Sub | Mn::Sbb) };
            (x86.level >= Level::Adx && key.size() >= Size::D && names_only_carry && is_chained).then_some(adder)
        }
        (Mn::J, _) => branch(f, inst, key.cc()),
        _ => None,
    }
}

fn branch(f: &Function, inst: Inst, cc: Cc) -> Option<Meaning> {
    let compare = sole_producer(f, inst)?;
    let cond = IntCond::ALL.iter().copied().find(|&cond| Cc::after_compare(cond) == cc)?;
    let key = Key::of(f, compare)?;
    let (a, b) = match (key.mn, key.form) {
        (Mn::Cmp, Form::Rr | Form::Ri) => (f.arg(compare, 0), Some(f.arg(compare, 1))),
        (Mn::Test, Form::Rr) if f.arg(compare, 0) == f.arg(compare, 1) => (f.arg(compare, 0), None),
        (Mn::Add | Mn::Sub | Mn::Inc | Mn::Dec, Form::R | Form::Ri) if matches!(cc, Cc::E | Cc::Ne) => {
            (f.result(compare), None)
        }
        _ => return None,
    };
    Some(Meaning::Branch { cond, a, b, ty: key.size().ty(), compare: Some(compare) })
}
