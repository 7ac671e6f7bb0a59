//! The kernels and spellings in bench-kernels/ agree with the interpreter, and their loops have the right shape.

use flagmir::frontends::llvm::Driver;
use flagmir::mir::eval::Bits;
use flagmir::mir::interp::Interpreter;
use flagmir::{Format, Linkage, Module};
use flagmir_testkit::limbs::{Kernel, Limbs, Operands};
use flagmir_testkit::look_alikes;
use flagmir_testkit::outside::root;
use flagmir_testkit::random::{ENTRY, interpret};

use crate::emulator::{DATA, Emulator, PAGE};
use crate::model::{self, CORES, KERNELS, Loop};
use crate::{LINUX, compiler};

const WORDS: usize = PAGE / 8;

/// Where the result and the two operands start, in words: apart and against the guard pages, in place, and overlapping
/// by every small distance in both directions.
fn placements(kernel: Kernel, n: usize) -> Vec<[usize; 3]> {
    let mut all =
        vec![[0, WORDS - n, 200], [WORDS - n * if kernel == Kernel::Mul { 2 } else { 1 }, 200, 0], [200, 0, WORDS - n]];
    if kernel != Kernel::Mul {
        all.extend([[100, 100, 300], [100, 300, 100]]);
        let distances = (90..=110).filter(|_| n == 19);
        all.extend(distances.flat_map(|start| [[100, start, 300], [100, 300, start]]));
    }
    all
}

fn check(emulator: &mut Emulator, module: &Module, name: &str, lengths: impl IntoIterator<Item = usize>) {
    let kernel = Kernel::spelled_by(name).unwrap();
    let mut interpreter = Interpreter::new(module).unwrap();
    for n in lengths.into_iter().filter(|&n| n > 0 || kernel != Kernel::Mul) {
        for (case, starts) in placements(kernel, n).into_iter().enumerate() {
            let mut random = Limbs::new((100 * n + case) as u64);
            let mut page: Vec<u8> =
                random.of_kind((n + case) % 3, WORDS).into_iter().flat_map(u64::to_le_bytes).collect();
            let (m, k) = (random.of_kind((n + case) % 3, 1)[0], n.min(1 + case));
            let arguments = |base: u64| {
                let [r, a, b] = starts.map(|start| std::ptr::without_provenance_mut::<u64>(base as usize + 8 * start));
                kernel.arguments(Operands { r, a, b, n, k, m })
            };
            let base = interpreter.memory.allocate(page.clone(), 8).unwrap();
            let count = module.function(name).unwrap().signature.params.len();
            let expected = interpreter.call(name, &arguments(base).map(Bits::from)[..count]).unwrap()[0].low() as u64;
            assert_eq!(
                emulator.call(name, &arguments(DATA), &mut page),
                Ok(expected),
                "{name} at {n} limbs, {starts:?}"
            );
            assert!(page == interpreter.memory.bytes(base, PAGE as u64).unwrap(), "{name} at {n} limbs, {starts:?}");
        }
    }
}

#[test]
fn portable_kernels_agree_with_the_interpreter_however_they_overlap() {
    let emulator = &mut Emulator::new();
    for kernel in Kernel::ALL {
        let module = flagmir::parse(&kernel.text()).unwrap();
        emulator.load(&compiler(LINUX), module.clone()).unwrap();
        check(emulator, &module, kernel.name(), 0..=70);
    }
}

#[test]
fn near_misses_stay_right() {
    let (emulator, mut random) = (&mut Emulator::new(), Limbs::new(3));
    for module in look_alikes::near_misses() {
        emulator.load(&compiler(LINUX), module.clone()).unwrap();
        for (n, distance) in [0, 1, 2, 5, 8, 11, 19, 70].into_iter().flat_map(|n| [(n, -720), (n, 0), (n, 9)]) {
            for mut actual in look_alikes::buffers(n, distance, &mut random) {
                let mut expected = actual.clone();
                interpret(&module, &mut expected).unwrap();
                emulator.call(ENTRY, &[DATA], &mut actual).unwrap();
                assert!(actual == expected, "{n} limbs, {distance} bytes apart:\n{module}");
            }
        }
    }
}

/// Whether the loop moves its carry to or from a register no more often than its chains must take turns.
fn keeps_its_carries(kernel: Kernel, main: &Loop) -> bool {
    let chains = if matches!(kernel, Kernel::AddMul1 | Kernel::SubMul1) { 2 } else { 1 };
    let count = |mnemonics: &[&str]| mnemonics.iter().map(|mnemonic| main.count(mnemonic)).sum::<usize>();
    main.words_stored() >= 4
        && count(&["adcs", "sbcs"]) > chains * (main.words_stored() - 1)
        && count(&["cset", "cmp", "csinc", "csel"]) <= 4 * (chains - 1)
        && count(&["ldr", "str"]) == 0
        && main.count("cbnz") == 1
}

/// Rust has no library for AArch64 here, and x86-64 has intrinsics of its own, so most are read as for that.
#[test]
fn every_spelling_is_right_and_keeps_its_carries_in_the_flag() {
    let (emulator, mut missed) = (&mut Emulator::new(), Vec::new());
    for (target, file) in [(LINUX, "spellings.c"), ("x86_64", "spellings.c"), ("x86_64", "spellings.rs")] {
        let module =
            Driver::new(target, "baseline").read(&root().join("bench-kernels/spellings").join(file), &[]).unwrap();
        let text = String::from_utf8(compiler(LINUX).emit(module.clone(), Format::Assembly).unwrap()).unwrap();
        emulator.load(&compiler(LINUX), module.clone()).unwrap();
        let symbols = module.functions.iter().map(|f| &module.symbols[f.symbol]);
        let names: Vec<&str> =
            symbols.filter(|symbol| symbol.linkage == Linkage::Public).map(|symbol| symbol.name()).collect();
        assert!(names.len() >= 9);
        for name in names {
            check(emulator, &module, name, [0, 1, 2, 7, 8, 9, 16, 19, 30]);
            let function = text.split(".globl").find(|function| function.split_whitespace().next() == Some(name));
            let main = Loop::main_in(function.unwrap());
            if !main.is_some_and(|main| keeps_its_carries(Kernel::spelled_by(name).unwrap(), &main)) {
                missed.push(format!("{name} in {file} for {target}"));
            }
        }
    }
    assert_eq!(missed, Vec::<String>::new());
}

#[test]
fn the_model_puts_each_loop_within_five_percent_of_gmp() {
    for (kernel, file) in KERNELS {
        let (ours, theirs) = (model::ours(kernel), model::gmp(kernel, file));
        assert!(keeps_its_carries(kernel, &ours), "{}", ours.0.join("\n"));
        for core in CORES {
            let [ours, theirs] = [&ours, &theirs].map(|main| main.cycles_a_limb(core));
            assert!(ours <= 1.05 * theirs, "{} on {core}: {ours} cycles a limb, and GMP's {theirs}", kernel.name());
        }
    }
}
