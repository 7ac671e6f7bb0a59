//! Large modules are compiled in batches, on any number of threads.

use std::fmt::Write;

use flagmir::frontends::llvm;
use flagmir::mir::{Data, Item, parallel};
use flagmir::{Compiler, Emit, Format, Linkage, Pass, Phase, Type};

#[test]
fn what_passes_add_to_the_symbols_is_merged_whatever_the_threads() {
    let mut text = String::new();
    for number in 0..300 {
        write!(
            text,
            "define void @f{number}(ptr %p, i64 %n) {{\ncall void @llvm.memset(ptr %p, i8 1, i64 %n, i1 false)\n"
        )
        .unwrap();
        (0..10).for_each(|step| writeln!(text, "store volatile i8 {step}, ptr %p").unwrap());
        text += "ret void\n}\n";
    }
    // Each function gets a constant of its own, under a name that other batches choose too, and stores what it holds.
    let add_constant = Pass::function("add-constant", Phase::Portable, |f, cx| {
        let number: u64 = cx.symbols[f.symbol].name()[1..].parse().unwrap();
        let symbol = cx.symbols.fresh("number");
        let data = Data { items: vec![Item::Bytes(number.to_le_bytes().into())], align: 8, writable: false };
        cx.symbols.define_data(symbol, Linkage::Private, data);
        let (address, pointer, entry) = (f.symbol_address(symbol), f[f.entry()].params[0], f.entry());
        flagmir::mir::Sequence::at_end(f, entry, |out| {
            let hidden = out.opaque(address);
            let number = out.load(Type::I64, hidden, 0);
            out.store(number, pointer, 8)
        });
        Ok(())
    });
    let (module, mut compiler) = (llvm::read(&text, &[]).unwrap(), Compiler::host().unwrap());
    compiler.pipeline.insert_after("forward", add_constant).unwrap();
    let objects = [1, 3].map(|threads| {
        parallel::set_threads(threads);
        compiler.emit(module.clone(), Format::Object).unwrap()
    });
    assert!(objects[0] == objects[1]);

    let jit = compiler.jit(module).unwrap();
    for number in 0..300 {
        let mut words = [0u64; 2];
        // SAFETY: the function writes two words.
        unsafe { jit.function::<fn(*mut u64, u64)>(&format!("f{number}")).unwrap().call(words.as_mut_ptr(), 3) };
        assert_eq!(words, [0x01_0109, number]);
    }
}
