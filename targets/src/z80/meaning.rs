//! Says what machine instructions do in the terms of the shared passes, and writes the forms that they ask for.

use flagmir_mir::target::{Meaning, Unit};
use flagmir_mir::{Emit, Function, Inst, InstData, IntCond, Op, Sequence, Type, Value};

use super::registers::{CF, ZF};
use super::step::key_of;
use super::table::{Key, Shape};

/// The furthest that a word is moved by single steps, to keep the carry.
const LONGEST_STEP: i64 = 16;

pub fn instruction(key: Key, args: &[Value]) -> InstData {
    InstData::new(Op::Machine(key.opcode(Shape::Register)), args)
}

/// Emits an instruction with one result.
pub fn make(out: &mut Sequence, key: Key, args: &[Value]) -> Value {
    let inst = out.emit(instruction(key, args), &[if key.facts().results[0].is_word { Type::I16 } else { Type::I8 }]);
    out.f.result(inst)
}

/// Emits an instruction that gives only a flag.
pub fn make_flag(out: &mut Sequence, key: Key, args: &[Value], unit: Unit) -> Value {
    let inst = out.emit(instruction(key, args), &[Type::Flag(unit)]);
    out.f.result(inst)
}

pub fn flag_result(f: &Function, inst: Inst, unit: Unit) -> Option<Value> {
    f[inst].results.iter().copied().find(|&result| f.ty(result) == Type::Flag(unit))
}

pub fn of(f: &Function, inst: Inst) -> Option<Meaning> {
    let (key, shape) = key_of(f, inst).filter(|&(_, shape)| shape != Shape::Memory)?;
    let constant = |index: usize| f.signed(f[inst].args[index]).map(|value| value as i64);
    let carry = flag_result(f, inst, CF);
    let step = |by, ty| carry.is_none().then(|| Meaning::Step { from: f.arg(inst, 0), by, ty });
    match key {
        Key::Ld if shape == Shape::Constant => Some(Meaning::Constant(constant(0)? & 255)),
        Key::Inc => step(1, Type::I8),
        Key::Dec => step(-1, Type::I8),
        Key::Add => step((constant(1)? as i8).into(), Type::I8),
        Key::Step | Key::AddWord => step((constant(1)? as i16).into(), Type::I16),
        Key::Save | Key::SaveNot => Some(Meaning::Save { flag: f.arg(inst, 0), inverted: key == Key::SaveNot }),
        Key::Restore | Key::RestoreNot => {
            Some(Meaning::Restore { bit: f.arg(inst, 0), flag: carry?, inverted: key == Key::RestoreNot })
        }
        Key::Jz | Key::Jnz | Key::Jc | Key::Jnc => branch(f, f.producer(f[inst].args[0])?, key),
        _ => None,
    }
}

fn branch(f: &Function, compare: Inst, jump: Key) -> Option<Meaning> {
    let (key, _) = key_of(f, compare).filter(|&(_, shape)| shape != Shape::Memory)?;
    let pair = |cond, ty| (cond, f.arg(compare, 0), Some(f.arg(compare, 1)), ty);
    let (cond, a, b, ty) = match (key, matches!(jump, Key::Jz | Key::Jnz)) {
        (Key::Test, true) => (IntCond::Eq, f.arg(compare, 0), None, Type::I8),
        (Key::TestWord, true) => (IntCond::Eq, f.arg(compare, 0), None, Type::I16),
        (Key::Inc | Key::Dec, true) => (IntCond::Eq, f.result(compare), None, Type::I8),
        (Key::Cp, true) => pair(IntCond::Eq, Type::I8),
        (Key::Equal, true) => pair(IntCond::Eq, Type::I16),
        (Key::Cp, false) => pair(IntCond::Ult, Type::I8),
        (Key::Less, false) => pair(IntCond::Ult, Type::I16),
        (Key::LessSigned, false) => pair(IntCond::Slt, Type::I8),
        (Key::LessSignedWord, false) => pair(IntCond::Slt, Type::I16),
        _ => return None,
    };
    let cond = if matches!(jump, Key::Jz | Key::Jc) { cond } else { cond.inverse() };
    Some(Meaning::Branch { cond, a, b, ty, compare: Some(compare) })
}

pub fn save(out: &mut Sequence, flag: Value, inverted: bool) -> Value {
    let inst = out.emit(instruction(if inverted { Key::SaveNot } else { Key::Save }, &[flag]), &[Type::I1]);
    out.f.result(inst)
}

pub fn restore(out: &mut Sequence, bit: Value, inverted: bool) -> Value {
    match out.f.unsigned(bit).map(|bit| (bit as u8 != 0) != inverted) {
        Some(is_set) => make_flag(out, if is_set { Key::Scf } else { Key::Clc }, &[], CF),
        None => make_flag(out, if inverted { Key::RestoreNot } else { Key::Restore }, &[bit], CF),
    }
}

/// The operand and the distance of an addition that single steps can do.
pub fn as_steps(f: &Function, inst: Inst) -> Option<(Value, i64)> {
    match of(f, inst)? {
        Meaning::Step { from, by, ty: Type::I16 } if by.abs() <= LONGEST_STEP => Some((from, by)),
        _ => None,
    }
}

pub fn branch_unless_zero(out: &mut Sequence, value: Value, ty: Type) {
    let is_zero = make_flag(out, if ty.bits(16) > 8 { Key::TestWord } else { Key::Test }, &[value], ZF);
    out.emit(instruction(Key::Jnz, &[is_zero]), &[]);
}
