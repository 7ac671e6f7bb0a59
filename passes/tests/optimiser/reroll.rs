//! Rerolling, on what clang and rustc really write, and on random mutations of that which must not fool it.

use std::path::Path;
use std::process::Command;

use flagmir_frontends::llvm::{self, Driver};
use flagmir_mir::interp::Interpreter;
use flagmir_mir::{Module, verify};
use flagmir_testkit::mutation::mutate;
use flagmir_testkit::random::{Dice, seeds};

use crate::support::{remarks, run};

const LIMBS: usize = 32;

/// Each function of the two source files, in a module of its own.
fn kernels() -> Vec<Module> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/optimiser/unrolled");
    let mut clang = Command::new(Driver::find_clang().unwrap());
    clang.args(["--target=x86_64-linux-gnu", "-O2", "-fno-vectorize", "-fno-slp-vectorize", "-S", "-emit-llvm", "-o-"]);
    let mut rustc = Command::new("rustc");
    rustc.args(["-O", "--crate-type=lib", "--edition=2021", "-Cpanic=abort", "--emit=llvm-ir=-"]);
    // rustc writes files there, which two runs must not share.
    let scratch = tempfile::tempdir().unwrap();
    rustc.arg("--out-dir").arg(scratch.path());
    let mut kernels = Vec::new();
    for command in [clang.arg(folder.join("kernels.c")), rustc.arg(folder.join("kernels.rs"))] {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut module = llvm::read(str::from_utf8(&output.stdout).unwrap(), &[]).unwrap();
        run(&["simplify", "shape-loops", "simplify"], &mut module).unwrap();
        for at in 0..module.functions.len() {
            let mut alone = module.clone();
            alone.functions.swap(0, at);
            kernels.push(alone);
        }
    }
    kernels
}

fn name(module: &Module) -> &str {
    module.symbols[module.functions[0].symbol].name()
}

/// Often one that makes a carry ripple.
fn limb(dice: &mut Dice) -> u64 {
    let any = dice.bits();
    dice.pick(&[0, 1, u64::MAX, u64::MAX, any, any, any])
}

/// The result and the memory after a call, unless it is undefined. The operands lie in one region, and may overlap.
fn outcome(module: &Module, n: u64, seed: u64) -> Option<(u128, Vec<u8>)> {
    let mut dice = Dice(seed);
    let bytes: Vec<u8> = (0..4 * LIMBS).flat_map(|_| limb(&mut dice).to_le_bytes()).collect();
    let mut interpreter = Interpreter::new(module).unwrap();
    interpreter.fuel = 10_000;
    let start = interpreter.memory.allocate(bytes, 8).unwrap();
    let array = |index: usize| start + 8 * index as u64;
    let r = array(dice.pick(&[4, LIMBS + 3, LIMBS + 4, LIMBS + 5]));
    let args = [r, array(LIMBS + 4), array(2 * LIMBS + 4), n, limb(&mut dice)];
    let result = interpreter.call(name(module), &args.map(Into::into)).ok()?;
    Some((result[0].low(), interpreter.memory.bytes(start, 32 * LIMBS as u64).unwrap().to_vec()))
}

/// Rerolls, checks the behaviour, and gives the remarks.
fn reroll(before: &Module) -> Vec<String> {
    let mut after = before.clone();
    let said = remarks("reroll", &mut after, name(before));
    for n in (-9..20).map(|n: i64| n as u64).chain([1 << 31, i64::MAX as u64, 1 << 63]).filter(|_| !said.is_empty()) {
        if let Some(expected) = outcome(before, n, n) {
            assert!(outcome(&after, n, n) == Some(expected), "{before}\n{after}\n{} differs at {n}", name(before));
        }
    }
    said
}

#[test]
fn unrolled_kernels_and_their_remainders_become_one_loop() {
    let mut missed = Vec::new();
    for module in kernels() {
        assert!(outcome(&module, 19, 0).is_some());
        let said = reroll(&module);
        if !said.iter().any(|remark| remark.contains("their remainder")) {
            missed.push(format!(
                "{}{}: {said:?}",
                flagmir_mir::text::FunctionText::new(&module, &module.functions[0]),
                name(&module)
            ));
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn near_misses_keep_their_behaviour() {
    let (kernels, mut rerolled, mut refused) = (kernels(), 0, 0);
    for seed in seeds(3000) {
        let mut dice = Dice(seed);
        let mut module = dice.pick(&kernels.iter().collect::<Vec<_>>()).clone();
        mutate(&mut module.functions[0], &mut dice);
        if verify::module(&module).is_ok() {
            *if reroll(&module).is_empty() { &mut refused } else { &mut rerolled } += 1;
        }
    }
    assert!(rerolled > 0 && refused > 0);
}
