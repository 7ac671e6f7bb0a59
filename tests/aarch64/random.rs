//! Random programs agree between the interpreter and the emulator.

use flagmir::{Compiler, Goal, Timing};
use flagmir_testkit::random::{Config, check};

use crate::emulator::Emulator;
use crate::stages::reread_after;
use crate::{APPLE, LINUX, compiler};

fn agrees(emulator: &mut Emulator, compiler: &Compiler, config: &Config, cases: u32) {
    check(config, cases, |module, buffer| emulator.run(compiler, module, buffer));
}

#[test]
fn on_each_system() {
    let emulator = &mut Emulator::new();
    agrees(emulator, &compiler(LINUX), &Config::native(), 120);
    agrees(emulator, &compiler(LINUX), &Config { results: 10, ..Config::default() }, 40);
    agrees(emulator, &compiler(APPLE), &Config::default(), 20);
}

#[test]
fn full_of_carries() {
    agrees(&mut Emulator::new(), &compiler(LINUX), &Config::carries(), 600);
}

#[test]
fn with_other_settings() {
    let (emulator, mut compiler) = (&mut Emulator::new(), compiler(LINUX));
    compiler.settings.timing = Some(Timing::Variable);
    agrees(emulator, &compiler, &Config::carries(), 100);
    compiler.settings.goal = Goal::Size;
    agrees(emulator, &compiler, &Config::native(), 20);
}

#[test]
fn with_each_optimisation_off_and_with_none() {
    let (emulator, mut plain) = (&mut Emulator::new(), compiler(LINUX));
    let passes = plain.pipeline.clone();
    let is_required = |name| passes.passes().iter().any(|pass| pass.name() == name && pass.is_required());
    for name in passes.names().into_iter().filter(|&name| !is_required(name)) {
        let mut compiler = compiler(LINUX);
        compiler.pipeline.disable(name).unwrap();
        plain.pipeline.disable(name).unwrap();
        agrees(emulator, &compiler, &Config::carries(), 20);
    }
    agrees(emulator, &plain, &Config::carries(), 60);
    agrees(emulator, &plain, &Config::native(), 60);
}

#[test]
fn with_most_registers_taken_away() {
    let (emulator, mut compiler) = (&mut Emulator::new(), compiler(LINUX));
    let general = (3..29).filter(|number| ![16, 17, 19].contains(number)).map(|number| format!("x{number}"));
    compiler.settings.reserved_registers = general.chain((3..32).map(|number| format!("v{number}"))).collect();
    agrees(emulator, &compiler, &Config::carries(), 150);
    agrees(emulator, &compiler, &Config::native(), 30);
}

#[test]
fn through_the_text_of_every_stage() {
    let (emulator, whole) = (&mut Emulator::new(), compiler(LINUX));
    let (names, mut stage) = (whole.pipeline.names(), 0);
    let names = &names[names.iter().position(|&name| name == "select").unwrap()..];
    for (config, cases) in [(Config::carries(), 60), (Config::native(), 30)] {
        check(&config, cases, |module, buffer| {
            stage += 1;
            let again = reread_after(&whole, names[stage % names.len()], module)?;
            emulator.run(&whole, again, buffer)
        });
    }
}
