//! Running passes by name.

use flagmir_mir::{Module, Phase, Result};
use flagmir_passes::{Pass, Pipeline, Settings, portable};
use flagmir_testkit::random::MockTarget;

fn pass(name: &'static str) -> Pass {
    let run = match name {
        "simplify" => portable::simplify,
        "shape-loops" => portable::shape_loops,
        "hoist" => portable::hoist,
        _ => panic!("there is no pass `{name}`"),
    };
    Pass::function(name, Phase::Portable, run)
}

pub fn run_on(target: MockTarget, settings: Settings, passes: &[&'static str], module: &mut Module) -> Result<()> {
    let pipeline: Pipeline = passes.iter().copied().map(pass).collect();
    pipeline.run(module, &target.shared(), &Settings { verify_each: true, ..settings }).map(drop)
}

pub fn run(passes: &[&'static str], module: &mut Module) -> Result<()> {
    let target = MockTarget::default().with_traits(|traits| traits.pointer_bits = module.pointer_width());
    run_on(target, Settings::default(), passes, module)
}
