//! Large inputs compile in little memory and on a small stack, and those beyond a limit are refused.

use flagmir::{Builder, Compiler, Emit, Format, Linkage, Module, Result, Signature, Type};

use crate::heap::kept_and_peak;
use crate::shapes::SHAPES;

fn compile(target: &str, text: &str) -> Result<Vec<u8>> {
    Compiler::new(target, None)?.emit(flagmir::parse(text)?, Format::Object)
}

#[test]
fn memory_and_stack_stay_small() {
    // A tenth of the size and of the memory that the manual promises.
    let measure = || {
        for ((name, shape), target) in
            SHAPES.into_iter().flat_map(|shape| ["x86_64", "aarch64", "wasm"].map(|target| (shape, target)))
        {
            let text = shape(10_000);
            let (_, peak) = kept_and_peak(|| drop(compile(target, &text).unwrap()));
            assert!(peak < 50 << 20, "`{name}` takes {} MB for {target}", peak >> 20);
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(measure).unwrap().join().unwrap();
}

fn nest(depth: usize) -> String {
    let heads: String = (0..depth).map(|level| format!("jump h{level}\nh{level}:\n")).collect();
    let latches: String = (0..depth).rev().map(|level| format!("branch %c, h{level}, e{level}\ne{level}:\n")).collect();
    format!("func @f(i1 %c) {{\nstart:\n{heads}{latches}return\n}}")
}

#[test]
fn what_is_beyond_a_limit_is_refused() {
    assert!(compile("x86_64", &nest(1000)).is_ok());
    let products: String = (0..100).map(|n| format!("%x{} = mul i8192 %x{n}, %x0\n", n + 1)).collect();
    let cases = [
        (nest(1001), "at most 1000 deep"),
        (nest(30_000), "at most 1000 deep"),
        ("func @f(i8193 %x) {\nreturn\n}".to_owned(), "8192"),
        (format!("func @f(i8192 %x0) -> i8192 {{\n{products}return %x100\n}}"), "over 1000000 instructions"),
        ("func @f() {\n$0 = slot 2000000000 align 8\nstart:\nreturn\n}".to_owned(), "at most 1073741824 bytes"),
        ("data @d align 8 = (zeros 99999999999)".to_owned(), "at most 1073741824 bytes"),
        ("data @d align 8192 = (zeros 1)".to_owned(), "up to 4096"),
    ];
    for (text, words) in cases {
        let (_, peak) = kept_and_peak(|| {
            let error = compile("x86_64", &text).unwrap_err();
            assert!(error.message().contains(words) && error.place().is_known(), "{error}");
        });
        assert!(peak < 500 << 20, "refusing with `{words}` takes {} MB", peak >> 20);
    }
}

#[test]
fn a_function_of_over_a_million_instructions_is_refused() {
    let mut module = Module::new();
    let mut b = Builder::new(&mut module, "f", Signature::new(&[Type::I64], &[Type::I64]));
    let last = (0..1_000_000).fold(b.params()[0], |value, _| b.mul(value, value));
    b.ret(&[last]);
    assert!(b.finish(Linkage::Public).unwrap_err().message().contains("at most 1000000 instructions"));
}
