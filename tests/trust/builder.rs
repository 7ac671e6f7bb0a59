//! Any calls of the builder end in an error or in a function that compiles, never in a panic.

use flagmir::mir::{Block, InstData, Variable};
use flagmir::{Builder, Edge, Emit, FloatCond, Format, IntCond, Linkage, Module, Op, Signature, Type, Value};
use flagmir_testkit::random::{Dice, seeds};

use crate::compilers;

#[derive(Clone, Default)]
struct Handles {
    values: Vec<Value>,
    blocks: Vec<Block>,
    variables: Vec<Variable>,
}

fn any_type(dice: &mut Dice) -> Type {
    let vectors = [Type::I64.times(2).unwrap(), Type::I1.times(2).unwrap(), Type::Vector(flagmir::mir::Lane::I8, 3)];
    let odd = [Type::Int(0), Type::Int(u16::MAX), Type::Int(7), Type::I128, Type::Flag(flagmir::mir::target::Unit(9))];
    match dice.below(12) {
        0 => dice.pick(&odd),
        1 => dice.pick(&vectors),
        _ => dice.pick(&[Type::I1, Type::I8, Type::I64, Type::I64, Type::I64, Type::F64, Type::Ptr]),
    }
}

/// One call, with any handles.
fn call(b: &mut Builder, dice: &mut Dice, own: &mut Handles, foreign: &Handles) {
    use Op::*;
    let from = if dice.percent(8) && !foreign.values.is_empty() { foreign } else { &*own };
    let [x, y, z] = [(); 3].map(|()| dice.pick(&from.values));
    let ([block, other], variable, ty) =
        ([(); 2].map(|()| dice.pick(&from.blocks)), dice.pick(&from.variables), any_type(dice));
    let some = &[x, y, z][..dice.below(4) as usize];
    let op = dice
        .pick(&[Add, UDiv, Shl, Bswap, AddC, UMulW, FAdd, ZExt, Bitcast, FToUI, PtrAdd, Select, Load, Store, MemCopy]);
    let op = dice.pick(&[
        op,
        op,
        op,
        Splat,
        Extract,
        Shuffle,
        Jump,
        Branch,
        Switch,
        Return,
        Machine(flagmir::mir::target::Opcode(60_000)),
    ]);
    match dice.below(24) {
        0 => own.blocks.push(b.block()),
        1 => own.values.push(b.block_param(block, ty)),
        2 => b.switch_to(block),
        3 => own.variables.push(b.variable(ty)),
        4 => b.set(variable, x),
        5 => own.values.push(b.get(variable)),
        6 => own.values.push(b.stack_slot(dice.integer(32) as u32, dice.pick(&[0, 1, 3, 8, 1 << 31]))),
        7 => own.values.push(b.address_of(dice.pick(&["", "f", "g", "a\0b"]))),
        8 => b.jump(block, some),
        9 => b.branch_with(x, Edge::new(block, some), Edge::new(other, &[])),
        10 => b.switch(
            x,
            (0..dice.below(4)).map(|case| ((case / 2).into(), Edge::new(block, &[]))),
            Edge::new(other, &[]),
        ),
        11 => b.ret(some),
        12 => own.values.push(b.int(ty, dice.integer(128))),
        13 => own.values.push(b.op(op, some, ty)),
        14 => _ = b.emit(InstData::new(op, some), &[ty, Type::I1][..dice.below(3) as usize]),
        15 => own.values.push(b.resize(x, ty, dice.percent(50))),
        16 => own.values.push(b.icmp_imm(IntCond::Ult, x, dice.integer(64))),
        17 => own.values.push(b.fcmp(FloatCond::One, x, y)),
        18 => own.values.push(b.load(ty, x, dice.integer(32) as i32)),
        19 => b.store(x, y, dice.integer(32) as i32),
        20 => own.values.extend(b.call(x, Signature::new(&[ty], &[any_type(dice)]), some)),
        21 => own.values.push(b.addc(x, y, z).1),
        22 => own.values.extend([
            b.splat(x, ty),
            b.extract(y, dice.below(300) as usize),
            b.shuffle(y, z, |lane| 3 * lane),
        ]),
        _ => own.values.extend([b.neg(x), b.select(z, x, y)]),
    }
}

#[test]
fn misuse_is_an_error() {
    let (compilers, mut foreign, mut accepted) = (compilers(), Handles::default(), 0);
    for seed in seeds(30_000) {
        let (mut dice, mut module) = (Dice(seed), Module::new());
        let signature = Signature::new(&[Type::I64, Type::Ptr, any_type(&mut dice)], &[]);
        let mut b = Builder::new(&mut module, "f", signature);
        let (values, blocks) = (b.params().to_vec(), vec![b.current_block()]);
        let mut own = Handles { values, blocks, variables: vec![b.variable(Type::I64)] };
        let calls = dice.pick(&[1, 2, 3, 5, 40]);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (0..calls).for_each(|_| call(&mut b, &mut dice, &mut own, &foreign));
            b.ret(&[]);
            b.finish(Linkage::Public).is_ok()
        }));
        if outcome.unwrap_or_else(|_| panic!("seed {seed}, in a run from {}", seeds(1).start)) {
            accepted += 1;
            _ = compilers[seed as usize % compilers.len()].emit(module, Format::Object);
        }
        foreign = if calls == 40 { own } else { foreign };
    }
    assert!(accepted * 20 > seeds(30_000).count() && accepted * 2 < seeds(30_000).count(), "{accepted} were accepted");
}
