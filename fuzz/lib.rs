//! What the readers' fuzz targets share.

mod mutate;

use std::sync::LazyLock;

use flagmir::{Compiler, Format, Module};

pub use mutate::mutate;

const TARGETS: [(&str, &str); 8] = [
    ("x86_64-unknown-linux-gnu", "baseline"),
    ("x86_64-unknown-linux-gnu", "avx512"),
    ("x86_64-pc-windows-msvc", "adx"),
    ("aarch64-unknown-linux-gnu", "baseline"),
    ("aarch64-apple-darwin", "baseline"),
    ("wasm", "baseline"),
    ("wasm32", "wide-arithmetic"),
    ("z80", "baseline"),
];

static COMPILERS: LazyLock<Vec<Compiler>> =
    LazyLock::new(|| TARGETS.iter().flat_map(|&(target, cpu)| Compiler::new(target, Some(cpu))).collect());

/// Writing out more data than this would only be slow.
const MOST_DATA_BYTES: u64 = 1 << 20;

/// Checks that a module which a reader has accepted reads back from its text, and compiles or is refused cleanly.
/// `choice` picks the target, unless the module names one.
pub fn exercise(mut module: Module, choice: usize) {
    let text = module.to_string();
    match flagmir::parse(&text) {
        Ok(again) => assert_eq!(again.to_string(), text),
        Err(error) => panic!("{error}\n{text}"),
    }
    let mut compiler = module.target.clone().map_or(COMPILERS[choice % COMPILERS.len()].clone(), Compiler::for_target);
    compiler.settings.verify_each = module.phase == flagmir::Phase::Portable;
    flagmir::header::write(&module, &**compiler.target());
    let sizes = module.symbols.iter().flat_map(|(_, symbol)| &symbol.data).map(|data| data.size(64));
    let is_small = sizes.sum::<u64>() <= MOST_DATA_BYTES;
    match compiler.run(&mut module) {
        Err(error) => assert!(!error.message().contains("left invalid code"), "{error}\n{text}"),
        Ok(_) if is_small => [Format::Object, Format::Assembly]
            .into_iter()
            .for_each(|format| _ = compiler.target().emit(&module, format)),
        Ok(_) => {}
    }
}
