//! Says what machine instructions do, in the terms of the shared passes.

use flagmir_mir::target::Meaning;
use flagmir_mir::{Def, Function, Inst, IntCond, Type, Value};

use super::immediates::truncated;
use super::registers::{C, Cc};
use super::table::{Form, Key, Mn};
use crate::lowering::{flag_result, sole_producer};

pub(super) fn of(f: &Function, inst: Inst) -> Meaning {
    Key::of(f, inst).and_then(|key| known(f, inst, key)).unwrap_or(Meaning::Unknown)
}

fn known(f: &Function, inst: Inst, key: Key) -> Option<Meaning> {
    let constant = |index: usize| f.signed(f[inst].args[index]).map(|value| value as i64);
    let step = |by: i64| Some(Meaning::Step { from: f.arg(inst, 0), by, ty: key.size.integer() });
    let tests =
        |cond| Some(Meaning::Branch { cond, a: f.arg(inst, 0), b: None, ty: key.size.integer(), compare: None });
    let restore = |bit: Value, inverted| {
        // A wider parameter may bring bits that a restore, which reads 32, would miss.
        let is_narrow = f.ty(bit) == Type::I1 || matches!(f.def(bit), Def::Result(..));
        Some(Meaning::Restore { bit, flag: flag_result(f, inst, C).filter(|_| is_narrow)?, inverted })
    };
    match (key.mn, key.form) {
        (Mn::Mov, Form::Ri) => Some(Meaning::Constant(truncated(constant(0)?, key.size) as i64)),
        (Mn::Cset, Form::If(cc @ (Cc::Hs | Cc::Lo))) => {
            Some(Meaning::Save { flag: f.arg(inst, 0), inverted: cc == Cc::Lo })
        }
        (Mn::Cmp, Form::Ri) if constant(1)? == 1 => restore(f.arg(inst, 0), false),
        (Mn::Cmp, Form::Rr) if constant(0)? == 0 => restore(f.arg(inst, 1), true),
        (Mn::Add | Mn::Adds, Form::Ri) => step(constant(1)?),
        (Mn::Sub | Mn::Subs, Form::Ri) => step(-constant(1)?),
        (Mn::Cbz, _) => tests(IntCond::Eq),
        (Mn::Cbnz, _) => tests(IntCond::Ne),
        (Mn::Tbz | Mn::Tbnz, _) if constant(1)? + 1 == i64::from(key.size.bits()) => {
            tests(if key.mn == Mn::Tbz { IntCond::Sge } else { IntCond::Slt })
        }
        (Mn::B, Form::If(cc)) => branch(f, inst, cc),
        _ => None,
    }
}

fn branch(f: &Function, inst: Inst, cc: Cc) -> Option<Meaning> {
    let compare = sole_producer(f, inst)?;
    let cond = IntCond::ALL.iter().copied().find(|&cond| Cc::after_compare(cond) == cc)?;
    let key = Key::of(f, compare)?;
    let (a, b) = match (key.mn, key.form) {
        (Mn::Cmp, Form::Rr | Form::Ri) => (f.arg(compare, 0), Some(f.arg(compare, 1))),
        (Mn::Adds | Mn::Subs, _) if matches!(cc, Cc::Eq | Cc::Ne) => (f.result(compare), None),
        _ => return None,
    };
    Some(Meaning::Branch { cond, a, b, ty: key.size.integer(), compare: Some(compare) })
}
