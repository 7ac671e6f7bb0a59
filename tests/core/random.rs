//! Random programs agree between the interpreter and the JIT.

use flagmir::{Compiler, Goal, Module, Result, Timing};
use flagmir_testkit::random::{Config, Dice, ENTRY, check, interpret};

use crate::stages::reread_after;
use crate::{compiler, compilers};

fn run(compiler: &Compiler, module: Module, buffer: &mut [u8]) -> Result<()> {
    let jit = compiler.jit(module)?;
    // SAFETY: a random program is defined for its own buffer.
    unsafe { jit.function::<fn(*mut u8)>(ENTRY)?.call(buffer.as_mut_ptr()) };
    Ok(())
}

fn agrees(compiler: &Compiler, config: &Config, cases: u32) {
    check(config, cases, |module, buffer| run(compiler, module, buffer));
}

#[test]
fn at_each_cpu_level() {
    for compiler in compilers() {
        agrees(&compiler, &Config::native(), 100);
        agrees(&compiler, &Config::default(), 40);
    }
}

#[test]
fn full_of_carries() {
    for compiler in compilers() {
        agrees(&compiler, &Config::carries(), 600);
    }
}

#[test]
fn with_other_settings() {
    let mut compiler = compiler("adx");
    compiler.settings.timing = Some(Timing::Variable);
    agrees(&compiler, &Config::carries(), 200);
    compiler.settings.goal = Goal::Size;
    agrees(&compiler, &Config::native(), 50);
}

fn optimisations(compiler: &Compiler) -> Vec<&'static str> {
    let is_required = |name| compiler.pipeline.passes().iter().any(|pass| pass.name() == name && pass.is_required());
    compiler.pipeline.names().into_iter().filter(|&name| !is_required(name)).collect()
}

#[test]
fn with_each_optimisation_off() {
    for name in optimisations(&compiler("adx")) {
        let mut compiler = compiler("adx");
        compiler.pipeline.disable(name).unwrap();
        agrees(&compiler, &Config::carries(), 60);
        agrees(&compiler, &Config::native(), 5);
    }
}

#[test]
fn with_each_optimisation_alone_and_with_none() {
    let all = optimisations(&compiler("adx"));
    for only in all.iter().chain(&["none"]) {
        let mut compiler = compiler("adx");
        all.iter().filter(|&name| name != only).for_each(|name| compiler.pipeline.disable(name).unwrap());
        agrees(&compiler, &Config::carries(), 40);
        agrees(&compiler, &Config::native(), if *only == "none" { 100 } else { 5 });
    }
}

#[test]
fn with_most_registers_taken_away() {
    for mut compiler in compilers() {
        let general =
            ["rbx".to_owned(), "rbp".to_owned()].into_iter().chain((8..16).map(|number| format!("r{number}")));
        compiler.settings.reserved_registers = general.chain((3..16).map(|number| format!("xmm{number}"))).collect();
        agrees(&compiler, &Config::carries(), 150);
        agrees(&compiler, &Config::native(), 30);
    }
}

#[test]
fn through_the_text_of_every_stage() {
    let whole = compiler("adx");
    let (names, mut stage) = (whole.pipeline.names(), 0);
    for (config, cases) in [(Config::carries(), 150), (Config::native(), 50)] {
        check(&config, cases, |module, buffer| {
            stage += 1;
            let again = reread_after(&whole, names[stage % names.len()], module)?;
            run(&whole, again, buffer)
        });
    }
}

#[test]
fn an_update_in_place_reads_its_overlapping_operand_first() {
    for (op, distance) in ["add", "sub", "xor"].into_iter().flat_map(|op| (-24..=24).map(move |at| (op, at))) {
        let text = format!(
            "public func @{ENTRY}(ptr %p) {{
                %y = load i192 [%p + {}]
                %x = load i192 [%p + 24]
                %z = {op} i192 %x, %y
                store i192 %z, [%p + 24]
                return
            }}",
            24 + distance
        );
        for compiler in compilers() {
            let (module, mut expected) = (flagmir::parse(&text).unwrap(), Dice(1).bytes(72));
            let mut actual = expected.clone();
            interpret(&module, &mut expected).and_then(|_| run(&compiler, module, &mut actual)).unwrap();
            assert_eq!(actual, expected, "{text}");
        }
    }
}
