//! Shorter or fewer instructions, where the flags that they change hold nothing.

use flagmir_mir::target::Units;
use flagmir_mir::{Block, Emit, Function, Inst, InstData, Sequence, Type};

use super::registers::{PF, SF, ZF};
use super::table::{Form, Key, Mn, Size};

pub(super) fn improve(f: &mut Function, block: Block, live_after: &[Units]) {
    let mut live_after = live_after.iter();
    Sequence::rebuild(f, block, |out, inst| {
        let live = live_after.next().copied().unwrap_or(Units::ALL);
        let Some(key) = Key::of(out.f, inst) else { return out.append(inst) };
        if live.is_empty()
            && let Some(shorter) = shorter(out.f, inst, key)
        {
            out.f[inst] = InstData { results: out.f[inst].results.clone(), place: out.place, ..shorter };
        }
        if !is_redundant(out, inst, key) {
            out.append(inst);
        }
    });
}

fn shorter(f: &mut Function, inst: Inst, key: Key) -> Option<InstData> {
    match (key.mn, key.form) {
        (Mn::Mov, Form::Ri) if f.is_zero(f[inst].args[0]) => Some(Mn::Zero.only().with(&[])),
        (Mn::Lea, _) => {
            let ([base, index], result, offset) = (f.args(inst), f.result(inst), f[inst].offset);
            let (form, other) = match () {
                _ if f.is_zero(index) && base == result => (Form::Ri, f.constant(Type::I64, offset.into())),
                _ if f.is_zero(index) || offset != 0 || f[inst].scale != 1 => return None,
                _ if base == result => (Form::Rr, index),
                _ if index == result && f.reg(base).is_some() => (Form::Rr, base),
                _ => return None,
            };
            Some(Mn::Add.key(key.size(), form).with(&[result, other]))
        }
        _ => None,
    }
}

fn is_redundant(out: &mut Sequence, inst: Inst, key: Key) -> bool {
    let f = &mut *out.f;
    match (key.mn, key.form) {
        (Mn::Mov, Form::R) => key.size() == Size::Q && f.arg(inst, 0) == f.result(inst),
        // The instruction before has set these flags from the same result.
        (Mn::Test, Form::Rr) if f.arg(inst, 0) == f.arg(inst, 1) => {
            let Some((&previous, made)) = out.insts.last().and_then(|last| Some((last, Key::of(f, *last)?))) else {
                return false;
            };
            let sets_from_result = matches!(made.mn, Mn::Add | Mn::Sub | Mn::And | Mn::Or | Mn::Xor | Mn::Neg)
                || matches!((made.mn, made.form), (Mn::Shl | Mn::Shr | Mn::Sar, Form::Ri));
            let describes_result =
                |&flag| f.ty(flag).unit().is_some_and(|unit| Units::of(&[PF, ZF, SF]).contains(unit));
            let fits = sets_from_result
                && made.size() == key.size()
                && f[previous].results[..] == [f.arg(inst, 0)]
                && f[inst].results.iter().all(describes_result);
            if fits {
                f.set_results(previous, f[previous].results.iter().chain(&f[inst].results).copied().collect());
            }
            fits
        }
        _ => false,
    }
}
