//! Running passes by name.

use flagmir_mir::{Module, Phase, Result};
use flagmir_passes::{Pass, Pipeline, Report, Settings, portable};
use flagmir_testkit::random::MockTarget;

/// Every pass, in a sensible order.
pub const ALL: &[&str] = &[
    "simplify",
    "promote",
    "inline",
    "simplify",
    "promote",
    "forward",
    "if-convert",
    "thread-jumps",
    "shape-loops",
    "simplify",
    "reroll",
    "widen-counters",
    "hoist",
    "reassociate",
    "divide",
    "simplify",
];

fn pass(name: &'static str) -> Pass {
    let run = match name {
        "simplify" => portable::simplify,
        "shape-loops" => portable::shape_loops,
        "hoist" => portable::hoist,
        "promote" => portable::promote,
        "forward" => portable::forward,
        "divide" => portable::divide,
        "if-convert" => portable::if_convert,
        "thread-jumps" => portable::thread_jumps,
        "widen-counters" => portable::widen_counters,
        "reassociate" => portable::reassociate,
        "reroll" => portable::reroll,
        "inline" => return Pass::module(name, Phase::Portable, portable::inline),
        _ => panic!("there is no pass `{name}`"),
    };
    Pass::function(name, Phase::Portable, run)
}

pub fn run_on(target: MockTarget, settings: Settings, passes: &[&'static str], module: &mut Module) -> Result<Report> {
    let pipeline: Pipeline = passes.iter().copied().map(pass).collect();
    pipeline.run(module, &target.shared(), &Settings { verify_each: true, ..settings })
}

pub fn run(passes: &[&'static str], module: &mut Module) -> Result<()> {
    let target = MockTarget::default().with_traits(|traits| traits.pointer_bits = module.pointer_width());
    run_on(target, Settings::default(), passes, module).map(drop)
}

/// Runs a pass, and gives what it says of one function.
pub fn remarks(pass: &'static str, module: &mut Module, function: &str) -> Vec<String> {
    let settings = Settings { remarks: true, ..Settings::default() };
    let all = run_on(MockTarget::default(), settings, &[pass], module).unwrap().remarks;
    all.into_iter().filter(|remark| remark.function == function).map(|remark| remark.message).collect()
}
