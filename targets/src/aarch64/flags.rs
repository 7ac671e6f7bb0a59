//! Moving carries between registers and C, and doing other work without touching the flags.
//!
//! A subtraction leaves C set when it does not borrow. So a borrow is a bit that is saved and restored `inverted`, and
//! nothing else knows of the difference.

use flagmir_mir::{Emit, Function, Inst, Sequence, Type, Value};

use super::registers::{C, Cc};
use super::table::{Form, Key, Mn, Size};
use crate::lowering::Write;

pub(super) fn save(out: &mut Sequence, flag: Value, inverted: bool) -> Value {
    out.make(Mn::Cset.key(Size::None, Form::If(Cc::of_carry(inverted))).with(&[flag]), Type::I1)
}

pub(super) fn restore(out: &mut Sequence, bit: Value, inverted: bool) -> Value {
    let [zero, one] = [0, 1].map(|constant| out.int(Type::I64, constant));
    let data = match out.f.signed(bit).map(|bit| (bit != 0) != inverted) {
        Some(set) => if set { Mn::Cmp } else { Mn::Cmn }.key(Size::W, Form::Rr).with(&[zero, zero]),
        None if inverted => Mn::Cmp.key(Size::W, Form::Rr).with(&[zero, bit]),
        None => Mn::Cmp.key(Size::W, Form::Ri).with(&[bit, one]),
    };
    let inst = out.emit(data, &[]);
    out.flag(inst, C)
}

pub(super) fn flagless_form(f: &Function, inst: Inst) -> Option<Key> {
    let key = Key::of(f, inst)?;
    let mn = match key.mn {
        Mn::Adds => Mn::Add,
        Mn::Subs => Mn::Sub,
        Mn::Adcs => Mn::Adc,
        Mn::Sbcs => Mn::Sbc,
        _ => return None,
    };
    Some(Key { mn, ..key })
}

pub(super) fn write_flagless_form(out: &mut Sequence, inst: Inst) {
    let (key, result) = (flagless_form(out.f, inst).expect("the caller asked first"), out.f.result(inst));
    out.f[inst].op = key.into();
    out.f[inst].results = [result][..].into();
    out.append(inst);
}

pub(super) fn branch_unless_zero(out: &mut Sequence, value: Value, ty: Type) {
    out.emit(Mn::Cbnz.key(Size::of(ty), Form::R).with(&[value]), &[]);
}
