//! `--cpu dispatch`: each function starts by comparing a byte that holds the CPU's level.
//!
//! On the best CPUs that is a branch that is not taken. The byte is 0 until the first call asks the CPU; threads
//! that race to do so all write the same value.

use flagmir_mir::{
    Data, Emit, Frame, Function, Item, Linkage, Module, Result, Sequence, Signature, Symbol, Type, text,
};

use super::registers::{Cc, R11};
use super::table::{Address, Form, Mn, Size, Write};
use crate::System;

pub(super) fn add(module: &mut Module, entries: &[(Symbol, Vec<Symbol>)], system: System) -> Result<()> {
    let level = module.symbols.fresh("flagmir.level");
    module.symbols.define_data(level, Linkage::Private, Data { items: vec![Item::Zeros(1)], align: 1, writable: true });
    let mut detect = text::parse(include_str!("detect.mir"), &crate::find)?.functions.remove(0);
    let detector = module.symbols.fresh("flagmir.detect");
    (detect.symbol, detect.place) = (detector, Default::default());
    module.define(detect, Linkage::Private);

    let mut positions = cranelift_entity::SecondaryMap::<Symbol, usize>::new();
    module.functions.iter().enumerate().for_each(|(at, f)| positions[f.symbol] = at);
    for (symbol, versions) in entries {
        let (baseline, adx) = (versions[0], versions[1]);
        let lesser = module.symbols.fresh(&format!("{}.lesser", module.symbols[*symbol].name()));
        let f = &mut module.functions[positions[*symbol]];
        let (entry, mut out) = (f.entry(), Sequence::new(f, f.place));
        compare_and_leave(&mut out, level, 3, Cc::B, lesser);
        out.f[entry].insts.splice(..0, out.insts);

        let mut f = Function::new(lesser, Signature::default());
        let (entry, mut out) = (f.entry(), Sequence::new(&mut f, Default::default()));
        compare_and_leave(&mut out, level, 2, Cc::E, adx);
        compare_and_leave(&mut out, level, 1, Cc::E, baseline);
        let [callee, byte] = [detector, level].map(|symbol| out.f.symbol_address(symbol));
        out.emit(Mn::Call.key(system == System::Windows, Form::None).with(&[callee]), &[]);
        let store = Address::new(out.f, byte, 0).between(Mn::Mov.key(Size::B, Form::Mr), &[], &[out.f.register(R11)]);
        out.emit(store, &[]);
        let again = out.f.symbol_address(*symbol);
        out.emit(Mn::TailCall.only().with(&[again]), &[]);
        (f[entry].insts, f.frame) = (out.insts, Some(Frame { bytes: 0 }));
        module.define(f, Linkage::Private);
    }
    Ok(())
}

fn compare_and_leave(out: &mut Sequence, level: Symbol, with: u8, cc: Cc, to: Symbol) {
    let (byte, with) = (out.f.symbol_address(level), out.int(Type::I64, with));
    let compare = Address::new(out.f, byte, 0).between(Mn::Cmp.key(Size::B, Form::Mi), &[], &[with]);
    let compare = out.emit(compare, &[]);
    let args: Vec<_> = [out.f.symbol_address(to)].into_iter().chain(out.flags(compare, cc.reads())).collect();
    out.emit(Mn::Leave.key(cc, Form::None).with(&args), &[]);
}
