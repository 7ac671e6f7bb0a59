//! Vector lanes, fusion, specialisation, dispatch and tuning.

use std::process::Command;

use flagmir::Binding::{Bytes, Free, Number};
use flagmir::Timing::{Constant, Variable};
use flagmir::frontends::llvm::Driver;
use flagmir::tune::{Tunings, tune};
use flagmir::{Argument, Compiler, Format, Module, Phase, Type, interpret};
use flagmir_testkit::limbs::{Kernel, Limbs, entry};
use flagmir_testkit::others::OTHERS;
use flagmir_testkit::outside::{root, run};
use flagmir_testkit::random::{Config, ENTRY, check, check_transformation};

use crate::{compiler, compilers};

fn array(limbs: &[u64]) -> Argument {
    Argument::Array(Type::I64, limbs.iter().flat_map(|limb| limb.to_le_bytes()).collect())
}

fn number(value: u64) -> Argument {
    Argument::Number(value.into())
}

/// The portable passes for AVX-512, which any host can check on the interpreter.
fn for_lanes() -> Compiler {
    let mut compiler = Compiler::new("x86_64", Some("avx512")).unwrap();
    compiler.pipeline.stop_in(Phase::Portable);
    (compiler.settings.tuning.vector_threshold, compiler.settings.remarks) = (Some(9), true);
    compiler
}

#[test]
fn vector_chains_mean_what_their_loops_do() {
    for kernel in Kernel::ALL.into_iter().filter(|&kernel| kernel != Kernel::Mul) {
        let plain = flagmir::parse(&kernel.text()).unwrap();
        let mut widened = plain.clone();
        let remarks = for_lanes().run(&mut widened).unwrap().remarks;
        assert!(remarks.iter().any(|remark| remark.message.contains("carries run in vector lanes")), "{remarks:?}");
        for (n, kind) in (8..=34).flat_map(|n| (0..3).map(move |kind| (n, kind))) {
            let mut random = Limbs::new(n as u64);
            let ([r, a, b], length, m) = (
                [(); 3].map(|()| array(&random.of_kind(kind, n))),
                number(n as u64),
                number(random.of_kind(kind, 1)[0]),
            );
            let mut expected = match kernel {
                Kernel::AddN | Kernel::SubN | Kernel::AddLsh1N => vec![r, a, b, length],
                Kernel::CndAddN => vec![m, r, a, b, length],
                Kernel::Neg => vec![r, a, length],
                _ => vec![r, a, length, m],
            };
            let mut actual = expected.clone();
            assert_eq!(
                interpret(&widened, kernel.name(), &mut actual),
                interpret(&plain, kernel.name(), &mut expected)
            );
            assert_eq!(actual, expected, "{kernel:?} at {n} limbs");
        }
    }
}

#[test]
fn random_loops_survive_lanes_and_other_orders() {
    let mut compiler = for_lanes();
    check_transformation(&Config::carries(), 500, |module| {
        compiler.settings.tuning.order = Some(module.functions[0].insts.len() as u32);
        compiler.run(module).map(drop)
    });
}

#[test]
fn fused_loops_agree_with_the_source_at_any_overlap() {
    for mut compiler in compilers() {
        compiler.settings.remarks = true;
        let source = Driver::new("x86_64", compiler.target().cpu())
            .read(&root().join("bench-kernels/spellings/pairs.c"), &[])
            .unwrap();
        let fused = compiler
            .run(&mut source.clone())
            .unwrap()
            .remarks
            .iter()
            .filter(|remark| remark.message.contains("it is fused"))
            .count();
        assert_eq!(fused, usize::from(compiler.target().cpu() != "baseline"));
        let (jit, mut random) = (compiler.jit(source.clone()).unwrap(), Limbs::new(5));
        for case in 0..600 {
            let (name, n) = (["linear", "butterfly"][case % 2], [3, 16, 17, 43, 50][case % 5]);
            let mut offset =
                |far: u64| [far, far, far, 8, 8, 16, 0, 9, 8 * n, 8 * n + 8, 72][random.any() as usize % 11];
            let (offsets, mut limbs) =
                ([offset(0), offset(512), offset(1024), offset(1536)], random.of_kind(case % 3, 256));
            let (x, y) = (random.any(), random.any());
            let arguments = |base: u64| match (name, offsets.map(|offset| base + offset)) {
                ("linear", [r, a, b, _]) => vec![r, a, b, n, x, y],
                (_, [s, d, a, b]) => vec![s, d, a, b, n],
            };
            let mut interpreter = flagmir::mir::interp::Interpreter::new(&source).unwrap();
            let base =
                interpreter.memory.allocate(limbs.iter().flat_map(|limb| limb.to_le_bytes()).collect(), 8).unwrap();
            let expected =
                interpreter.call(name, &arguments(base).into_iter().map(Into::into).collect::<Vec<_>>()).unwrap();
            let words = arguments(limbs.as_mut_ptr().expose_provenance() as u64);
            // SAFETY: the function takes at most six words, and the interpreter has stayed within the buffer.
            let actual = unsafe {
                let function: unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64 =
                    std::mem::transmute(jit.address(name).unwrap());
                function(words[0], words[1], words[2], words[3], words[4], y)
            };
            assert_eq!(actual, expected[0].low() as u64, "{name} at {offsets:?}");
            assert_eq!(
                array(&limbs),
                Argument::Array(Type::I64, interpreter.memory.bytes(base, 2048).unwrap().to_vec())
            );
        }
    }
}

#[test]
fn the_rest_of_a_library_agrees_with_gmp() {
    for (mut compiler, timing) in compilers().into_iter().flat_map(|it| [(it.clone(), Constant), (it, Variable)]) {
        compiler.settings.timing = Some(timing);
        let source = root().join("bench-kernels/spellings/others.c");
        let jit = compiler.jit(Driver::new("x86_64", compiler.target().cpu()).read(&source, &[]).unwrap()).unwrap();
        for other in OTHERS {
            // SAFETY: the function takes at most five integers, and `jit` outlives the check.
            other.check(unsafe { entry(jit.address(other.name).unwrap()) }, (1..=50).chain([64, 129, 300, 513, 600]));
        }
    }
}

#[test]
fn specialised_products_have_no_loops_and_agree_with_gmp() {
    for (compiler, n) in compilers().iter().flat_map(|compiler| (1..=8).map(move |n| (compiler, n))) {
        let (mut module, mut random) = (flagmir::parse(&Kernel::Mul.text()).unwrap(), Limbs::new(n as u64));
        let b = random.of_kind(2, n);
        let Argument::Array(_, bytes) = array(&b) else { unreachable!() };
        flagmir::specialise(&mut module, "mul", "sized", &[Free, Free, Number(n as i128), Free, Number(n as i128)])
            .unwrap();
        flagmir::specialise(&mut module, "sized", "by_constant", &[Free, Free, Bytes(bytes)]).unwrap();
        compiler.run(&mut module).unwrap();
        assert!(!flagmir::mir::analysis::Flow::new(module.function("sized").unwrap()).has_loops(), "{n}");
        let jit = flagmir::Jit::load(&module, &Default::default()).unwrap();
        for (kind, name) in (0..9).flat_map(|kind| ["sized", "by_constant"].map(|name| (kind % 3, name))) {
            let (a, mut actual, mut expected) = (random.of_kind(kind, n), vec![0; 2 * n], vec![0; 2 * n]);
            let [r, e, a, b] = [actual.as_mut_ptr(), expected.as_mut_ptr(), a.as_ptr(), b.as_ptr()]
                .map(|pointer| pointer.expose_provenance() as u64);
            // SAFETY: the operands have the lengths that the functions were made for.
            unsafe {
                assert_eq!(
                    entry(jit.address(name).unwrap())(r, a, b, 0, 0),
                    Kernel::Mul.gmp()(e, a, n as u64, b, n as u64)
                )
            };
            assert_eq!(actual, expected, "{name} at {n}");
        }
    }
}

#[test]
fn wrong_bindings_are_refused() {
    let mut module = flagmir::parse(&Kernel::Neg.text()).unwrap();
    let wrong: [(_, _, &[_]); 4] = [
        ("nag", "f", &[]),
        ("neg", "f", &[Free]),
        ("neg", "neg", &[Free, Free, Free]),
        ("neg", "f", &[Number(0), Free, Free]),
    ];
    wrong.into_iter().for_each(|(function, name, bindings)| {
        assert!(flagmir::specialise(&mut module, function, name, bindings).is_err())
    });
}

fn dispatching() -> Compiler {
    Compiler::new("x86_64", Some("dispatch")).unwrap()
}

#[test]
fn dispatch_picks_a_version_that_each_cpu_can_run() {
    let folder = tempfile::tempdir().unwrap();
    let module = || flagmir::parse(&(Kernel::AddMul1.text() + &Kernel::AddN.text())).unwrap();
    let main = "#include <stdio.h>\ntypedef unsigned long L; L addmul_1(L *, L *, L, L), add_n(L *, L *, L *, L);
        int main(void) { L r[99], a[99]; for (int i = 0; i < 99; i++) r[i] = a[i] = -1;
        L high = addmul_1(r, a, 99, -1); L carry = add_n(r, r, a, 99); printf(\"%lx %lx %lx %lx\", high, carry, r[0], r[98]); }";
    std::fs::write(folder.path().join("main.c"), main).unwrap();
    for (file, format) in [("kernels.o", Format::Object), ("kernels.s", Format::Assembly)] {
        std::fs::write(folder.path().join(file), dispatching().emit(module(), format).unwrap()).unwrap();
        run(Command::new("cc").args(["main.c", file, "-o", "main"]).current_dir(folder.path()));
        let expected = "ffffffffffffffff 1 ffffffffffffffff ffffffffffffffff";
        assert_eq!(run(&mut Command::new(folder.path().join("main"))), expected);
        for (cpu, has_adx) in [("Nehalem", false), ("Haswell", false), ("Broadwell", true)] {
            let emulated = run(Command::new("qemu-x86_64")
                .args(["-cpu", cpu, "-d", "in_asm", "-D", "trace", "./main"])
                .current_dir(folder.path()));
            let trace = std::fs::read_to_string(folder.path().join("trace")).unwrap();
            assert_eq!(
                (emulated.as_str(), trace.contains("addmul_1.adx"), trace.contains("addmul_1.baseline")),
                (expected, has_adx, !has_adx),
                "{cpu}"
            );
        }
    }
}

#[test]
fn every_version_of_a_dispatching_module_is_whole() {
    let mut level = 0;
    check(&Config::default(), 45, |mut module: Module, buffer| {
        dispatching().run(&mut module)?;
        // Stands in for what the first call finds, so that the lesser versions run here too.
        let (byte, _) = module.symbols.iter().find(|(_, symbol)| symbol.name().starts_with("flagmir.level")).unwrap();
        level += 1;
        module.symbols[byte].data.as_mut().unwrap().items = vec![flagmir::mir::Item::Bytes(vec![level % 3])];
        // SAFETY: a random program is defined for its own buffer.
        unsafe {
            flagmir::Jit::load(&module, &Default::default())?.function::<fn(*mut u8)>(ENTRY)?.call(buffer.as_mut_ptr())
        };
        Ok(())
    });
}

#[test]
fn a_tuning_is_checked_saved_and_used() {
    let (mut compiler, module, mut reports) = (compiler("adx"), flagmir::parse(&Kernel::Mul1.text()).unwrap(), 0);
    compiler.settings.verify_each = false;
    let call = vec![array(&[0; 21]), array(&[u64::MAX; 21]), number(21), number(u64::MAX)];
    // SAFETY: the kernel is defined for any limbs.
    let (tuning, speed) =
        unsafe { tune(&compiler, &module, "mul_1", std::slice::from_ref(&call), |_| reports += 1) }.unwrap();
    assert!(reports > 10 && speed > 0.0);
    let mut tunings = Tunings::new(&compiler);
    tunings.functions.insert("mul_1".into(), flagmir::passes::Tuning { unroll: Some(2), ..tuning });
    assert_eq!(Tunings::parse(&format!("\u{feff}{}", tunings.to_string().replace('\n', "\r\n"))).unwrap(), tunings);
    let untuned = compiler.emit(module.clone(), Format::Object).unwrap();
    tunings.apply(&mut compiler).unwrap();
    assert_ne!(compiler.emit(module.clone(), Format::Object).unwrap(), untuned);
    assert!(tunings.apply(&mut crate::compiler("baseline")).is_err());

    let wrong = flagmir::Pass::function("wrong", Phase::Portable, |f, _| {
        f.all_insts().collect::<Vec<_>>().into_iter().for_each(|inst| f[inst].offset = 0);
        Ok(())
    });
    compiler.pipeline.insert_after("unroll", wrong).unwrap();
    // SAFETY: the faulty code still stays within its operands.
    let outcome = unsafe { tune(&compiler, &module, "mul_1", &[call], |_| ()) };
    assert!(outcome.unwrap_err().message().contains("differs from the interpreter"));
}

#[test]
fn version_1_of_the_tuning_file_opens_and_others_are_refused() {
    let file = r#"{"flagmir_tuning": 1, "architecture": "x86_64", "cpu": "adx", "functions":
        {"f": {"unroll": 4, "remainder_step": 2, "order": 7, "alignment": 32, "vector_threshold": 48}}}"#;
    let tuning = &Tunings::parse(file).unwrap().functions["f"];
    assert_eq!(
        [tuning.unroll, tuning.remainder_step, tuning.order, tuning.alignment, tuning.vector_threshold],
        [4, 2, 7, 32, 48].map(Some)
    );
    for (from, to) in [(": 1,", ": 2,"), ("unroll", "unrol"), (": 4,", ": 4000,"), (": 4,", ": -1,"), ("}}}", "}}")] {
        assert!(Tunings::parse(&file.replace(from, to)).is_err(), "{to}");
    }
}
