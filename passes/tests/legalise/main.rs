//! `split_wide` and `expand`, against the interpreter and against the listings that later passes rely on.

mod expand;
mod operations;
mod split;

use flagmir_mir::{Module, Phase, Result, text, verify};
use flagmir_passes::{Pass, Pipeline, Settings, legalise};
use flagmir_testkit::random::MockTarget;

fn split_wide() -> Pass {
    Pass::module("split-wide", Phase::Portable, legalise::split_wide)
}

fn expand() -> Pass {
    Pass::function("expand", Phase::Portable, legalise::expand)
}

fn run(module: &mut Module, target: MockTarget, passes: impl IntoIterator<Item = Pass>) -> Result<()> {
    Pipeline::from_iter(passes).run(module, &target.shared(), &Settings::default())?;
    verify::module(module)
}

fn parse(text: &str) -> Module {
    text::parse(text, &|_, _| Ok(MockTarget::default().shared())).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn with_words(word_bits: u16, pointer_bits: u16) -> MockTarget {
    MockTarget::default().with_traits(|traits| (traits.word_bits, traits.pointer_bits) = (word_bits, pointer_bits))
}

/// The instructions of the first function, one a line.
fn body(module: &Module) -> Vec<String> {
    let text = text::FunctionText::new(module, &module.functions[0]).to_string();
    text.lines().skip(2).filter(|&line| line != "}").map(|line| line.trim().to_owned()).collect()
}

/// The operations of the first function, but for its terminators.
fn operations(module: &Module) -> String {
    let f = &module.functions[0];
    let insts = f.layout.iter().flat_map(|&block| f[block].insts.split_last().unwrap().1);
    insts.map(|&inst| f[inst].op.name()).collect::<Vec<_>>().join(" ")
}
