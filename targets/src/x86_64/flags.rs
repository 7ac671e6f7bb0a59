//! Moving carries between registers and flags, and doing other work without touching the flags.

use flagmir_mir::target::{Meaning, Unit, Units};
use flagmir_mir::{Emit, Function, Inst, InstData, Op, Sequence, Type, Value};

use super::meaning;
use super::registers::{CF, Cc, OF, ZF};
use super::table::{Address, Form, ISA, Key, Mn, Size, Write, lea};
use super::{Level, X86};
use crate::lowering::flag_result;

pub(super) fn save(out: &mut Sequence, flag: Value, inverted: bool) -> Value {
    let cc = if out.f.ty(flag) == Type::Flag(CF) { Cc::B } else { Cc::O };
    out.make(Mn::Set.key(if inverted { cc.inverse() } else { cc }, Form::None).with(&[flag]), Type::I1)
}

pub(super) fn restore(out: &mut Sequence, bit: Value, unit: Unit, inverted: bool, keep: Units) -> Value {
    let is_free = keep.is_empty();
    let (data, registers) = match out.f.signed(bit).map(|bit| (bit as u8 != 0) != inverted) {
        Some(false) if let Some(earlier) = clears_already(out, unit) => return out.flag(earlier, unit),
        Some(false) if is_free => (Mn::Zero.only().with(&[]), 1),
        Some(set) if unit == CF => (if set { Mn::Stc } else { Mn::Clc }.only().with(&[]), 0),
        Some(set) => (if set { Mn::SetOf } else { Mn::ClearOf }.only().with(&[]), 1),
        None if unit == CF && is_free && inverted => {
            (Mn::Cmp.key(Size::B, Form::Ri).with(&[bit, out.int(Type::I64, 1)]), 0)
        }
        None if unit == CF && is_free => (Mn::Add.key(Size::B, Form::Ri).with(&[bit, out.int(Type::I64, -1)]), 1),
        None => (if unit == CF { Mn::RestoreCf } else { Mn::RestoreOf }.key(inverted, Form::None).with(&[bit]), 2),
    };
    let inst = out.emit(data, &[Type::I64; 2][..registers]);
    out.flag(inst, unit)
}

/// The latest instruction that writes the unit, if it is a nearby one that clears it.
fn clears_already(out: &Sequence, unit: Unit) -> Option<Inst> {
    let writes = |inst: &&Inst| ISA.table.units_written(out.f[**inst].op).contains(unit);
    let &latest = out.insts.iter().rev().take(8).find(writes)?;
    let Op::Machine(opcode) = out.f[latest].op else { return None };
    (Key::of(out.f, latest)?.mn == Mn::Zero
        && ISA.table.row(opcode).flags.clears.contains(unit)
        && flag_result(out.f, latest, unit).is_none())
    .then_some(latest)
}

/// How to get an instruction's result without changing a flag.
pub(super) enum Flagless {
    Constant(i64),
    Step(i32),
    Add,
    /// `a + !b + 1`
    Subtract,
    Negate,
    Shift(Mn),
    Rotate(i64),
    Multiply,
}

pub(super) fn flagless_form(x86: &X86, f: &Function, inst: Inst) -> Option<Flagless> {
    let key = Key::of(f, inst)?;
    // Narrow instructions keep the rest of their register, which their flagless forms would not.
    let is_wide = || key.size() >= Size::D;
    let has_bmi = x86.level >= Level::Adx;
    let constant = || f.signed(f[inst].args[1]).map(|value| value as i64);
    let wrapped = |value: i64| if key.size() == Size::D { Some(value as i32) } else { i32::try_from(value).ok() };
    Some(match (key.mn, key.form) {
        (Mn::Zero, _) => Flagless::Constant(0),
        (Mn::Add, Form::Ri) if is_wide() => Flagless::Step(wrapped(constant()?)?),
        (Mn::Sub, Form::Ri) if is_wide() => Flagless::Step(wrapped(-constant()?)?),
        (Mn::Inc, _) if is_wide() => Flagless::Step(1),
        (Mn::Dec, _) if is_wide() => Flagless::Step(-1),
        (Mn::Add, Form::Rr | Form::Rm) if is_wide() => Flagless::Add,
        (Mn::Sub, Form::Rr | Form::Rm) if is_wide() => Flagless::Subtract,
        (Mn::Neg, _) if is_wide() => Flagless::Negate,
        (Mn::Shl, _) if is_wide() && has_bmi => Flagless::Shift(Mn::Shlx),
        (Mn::Shr, _) if is_wide() && has_bmi => Flagless::Shift(Mn::Shrx),
        (Mn::Sar, _) if is_wide() && has_bmi => Flagless::Shift(Mn::Sarx),
        (Mn::Ror, Form::Ri) if is_wide() && has_bmi => Flagless::Rotate(constant()?),
        (Mn::Rol, Form::Ri) if is_wide() && has_bmi => Flagless::Rotate(i64::from(key.size().bits()) - constant()?),
        (Mn::Imul, _) if has_bmi => Flagless::Multiply,
        _ => return None,
    })
}

/// The second operand of a two-operand instruction, in a register.
fn second_operand(out: &mut Sequence, inst: Inst, key: Key) -> Value {
    if key.form != Form::Rm {
        return out.f.arg(inst, 1);
    }
    let load = Address::of(&out.f[inst], 1).between(Mn::Mov.key(key.size(), Form::M), &[], &[]);
    out.make(InstData { volatile: out.f[inst].volatile, ..load }, key.size().ty())
}

pub(super) fn write_flagless_form(x86: &X86, out: &mut Sequence, inst: Inst) {
    let form = flagless_form(x86, out.f, inst).expect("the caller asked first");
    let (key, old) = (Key::of(out.f, inst).expect("it has a form"), out.f.result(inst));
    let (ty, size) = (out.f.ty(old), key.size());
    let a = out.f[inst].args.first().copied().unwrap_or(old);
    let sum = |out: &mut Sequence, base, index, offset| lea(out, size, Address { base, index, scale: 1, offset }, ty);
    let no_index = out.int(Type::I64, 0);
    let new = match form {
        Flagless::Constant(value) => out.int(ty, value),
        Flagless::Step(by) => sum(out, a, no_index, by),
        Flagless::Negate => {
            let complement = out.make(Mn::Not.key(size, Form::R).with(&[a]), ty);
            sum(out, complement, no_index, 1)
        }
        Flagless::Rotate(count) => {
            let count = out.int(Type::I64, count);
            out.make(Mn::Rorx.key(size, Form::Ri).with(&[a, count]), ty)
        }
        _ => {
            let b = second_operand(out, inst, key);
            match form {
                Flagless::Subtract => {
                    let complement = out.make(Mn::Not.key(size, Form::R).with(&[b]), ty);
                    sum(out, a, complement, 1)
                }
                Flagless::Shift(mn) => out.make(mn.key(size, Form::Rr).with(&[a, b]), ty),
                Flagless::Multiply => {
                    out.op_pair(Op::Machine(Mn::Mulx.key(size, Form::Rr).opcode()), &[a, b], [ty, ty]).0
                }
                _ => sum(out, a, b, 0),
            }
        }
    };
    out.f.replace(old, new);
}

pub(super) fn branch_unless_zero(x86: &X86, out: &mut Sequence, value: Value, ty: Type, keep: Units) {
    let size = Size::of(ty);
    if let Some(zero) = keep.without(CF).is_empty().then(|| count_at_end(x86, out, value, size)).flatten() {
        out.emit(Mn::J.key(Cc::Ne, Form::None).with(&[zero]), &[]);
        return;
    }
    let value = if size < Size::D { out.make(Mn::Movzx.key(size, Form::R).with(&[value]), Type::I32) } else { value };
    out.emit(Mn::Jrcxnz.key(size.at_least_32(), Form::None).with(&[value]), &[]);
}

/// If `value` is a step of one that can wait until the end of the block, does it there by DEC or INC and gives ZF.
fn count_at_end(x86: &X86, out: &mut Sequence, value: Value, size: Size) -> Option<Value> {
    let step = out.f.producer(value).filter(|&step| out.f[step].results.len() == 1)?;
    let Meaning::Step { from, by: by @ (1 | -1), ty } = meaning::of(x86, out.f, step) else { return None };
    let at = out.insts.iter().rposition(|&inst| inst == step).filter(|_| Size::of(ty) == size)?;
    if out.insts[at..].iter().any(|&later| out.f[later].args.iter().any(|&arg| out.f.resolve(arg) == value)) {
        return None;
    }
    out.insts.remove(at);
    let mut data = if by == 1 { Mn::Inc } else { Mn::Dec }.key(size, Form::R).with(&[from]);
    data.results.push(value);
    let counter = out.emit(data, &[]);
    Some(out.flag(counter, ZF))
}

/// There is no ADOX that subtracts, so `a - b - borrow` becomes `a + !b + !borrow`.
pub(super) fn add_in_unit(out: &mut Sequence, inst: Inst, carry_in: Value) -> Value {
    let (key, old) = (Key::of(out.f, inst).expect("it is an adder"), out.f.result(inst));
    let (ty, size, a) = (out.f.ty(old), key.size(), out.f.arg(inst, 0));
    let (mn, unit) = if out.f.ty(carry_in) == Type::Flag(CF) { (Mn::Adcx, CF) } else { (Mn::Adox, OF) };
    let data = if matches!(key.mn, Mn::Sub | Mn::Sbb) {
        let b = second_operand(out, inst, key);
        let complement = match out.f.signed(b) {
            Some(constant) => out.int(size.ty(), !constant),
            None => out.make(Mn::Not.key(size, Form::R).with(&[b]), ty),
        };
        match take_load(out, a, size) {
            Some(address) => address.between(mn.key(size, Form::Rm), &[complement], &[carry_in]),
            None => mn.key(size, Form::Rr).with(&[complement, a, carry_in]),
        }
    } else if key.form == Form::Rm {
        let data = Address::of(&out.f[inst], 1).between(mn.key(size, Form::Rm), &[a], &[carry_in]);
        InstData { volatile: out.f[inst].volatile, ..data }
    } else {
        mn.key(size, Form::Rr).with(&[a, out.f.arg(inst, 1), carry_in])
    };
    let adder = out.emit(data, &[ty]);
    out.f.replace(old, out.f.result(adder));
    out.flag(adder, unit)
}

/// The address that `value` was just loaded from, if it still holds that value.
fn take_load(out: &Sequence, value: Value, size: Size) -> Option<Address> {
    let load = out.f.producer(value).filter(|&load| Key::of(out.f, load) == Some(Mn::Mov.key(size, Form::M)))?;
    let only_reads = |inst: &&Inst| match out.f[**inst].op {
        Op::Machine(opcode) => !out.f[**inst].volatile && ISA.table.row(opcode).effects.only_reads(),
        _ => false,
    };
    out.insts
        .iter()
        .rev()
        .take(24)
        .take_while(only_reads)
        .any(|&inst| inst == load)
        .then(|| Address::of(&out.f[load], 0))
}
