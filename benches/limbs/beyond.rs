//! What a fixed assembly library cannot do: sizes known in advance, fused loops, a choice of CPU, and tuning.

use std::process::Command;

use flagmir::Binding::{Free, Number};
use flagmir::frontends::llvm::Driver;
use flagmir::{Argument, Compiler, Module, Timing, Type};
use flagmir_testkit::crates;
use flagmir_testkit::gmp::address_in;
use flagmir_testkit::limbs::{Entry, Kernel, Limbs, entry};
use flagmir_testkit::outside::{root, run};
use flagmir_testkit::timing::{best_of, seconds_per_cycle};

use crate::peers::build_library;
use crate::race::{Workspace, race, repeat};
use crate::{avx512, compile, print_lengths, print_ratios};

/// The code stays loaded until the process ends.
pub fn function(compiler: &Compiler, module: Module, name: &str) -> *const u8 {
    Box::leak(Box::new(compiler.jit(module).expect("it compiles"))).address(name).expect("it is public")
}

pub fn read(compiler: &Compiler, path: &std::path::Path) -> Module {
    Driver::new(compiler.target().name(), compiler.target().cpu()).read(path, &[]).expect("the source is valid")
}

/// The second's time over the first's.
fn speed(ours: &mut dyn FnMut(), theirs: &mut dyn FnMut()) -> f64 {
    let times = best_of(200, &mut [ours, theirs]);
    times[1].as_secs_f64() / times[0].as_secs_f64()
}

pub fn fixed_sizes(compiler: &Compiler) {
    let (sizes, mut workspace) = ([2, 3, 4, 5, 6, 7, 8], Workspace::new());
    print_lengths("Products specialised to a size: speed over mpn_mul's", &sizes);
    let ratios = sizes.map(|n| {
        let mut module = flagmir::parse(&Kernel::Mul.text()).expect("it is valid");
        flagmir::specialise(&mut module, "mul", "fixed", &[Free, Free, Number(n as i128), Free, Number(n as i128)])
            .expect("it has five parameters");
        // SAFETY: the function takes three pointers.
        let (ours, all @ [r, a, _, b, _]) =
            (unsafe { entry(function(compiler, module, "fixed")) }, workspace.arguments(Kernel::Mul, n));
        let gmp = Kernel::Mul.gmp();
        speed(&mut || repeat(ours, [r, a, b, 0, 0], 1000), &mut || repeat(gmp, all, 1000))
    });
    print_ratios("mul", &ratios);
}

pub fn fused(adx: &Compiler) {
    let (lengths, mut workspace) = ([8, 16, 32, 64, 101, 255, 1000], Workspace::new());
    let [r, s, a, b] = workspace.pointers().map(|pointer| pointer.expose_provenance() as u64);
    for compiler in [adx].into_iter().chain(&avx512()) {
        print_lengths(
            &format!("Fused loops at --cpu {}: speed over GMP's two calls", compiler.target().cpu()),
            &lengths,
        );
        let module = read(compiler, &root().join("bench-kernels/spellings/pairs.c"));
        for (name, kernels) in
            [("linear", [Kernel::Mul1, Kernel::AddMul1]), ("butterfly", [Kernel::AddN, Kernel::SubN])]
        {
            // SAFETY: each takes at most six integers.
            let ours: unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64 =
                unsafe { std::mem::transmute(function(compiler, module.clone(), name)) };
            let ratios = lengths.map(|n| {
                let (n, calls, [x, y], [first, second]) =
                    (n as u64, 20_000 / n, [0xdead_beef_cafe_f00d, 0x9e37_79b9_7f4a_7c15], kernels.map(Kernel::gmp));
                let [own, one, two] = match name {
                    "linear" => [[r, a, b, n, x], [r, a, n, x, 0], [r, b, n, y, 0]],
                    _ => [[r, s, a, b, n], [r, a, b, n, 0], [s, a, b, n, 0]],
                };
                // SAFETY: the operands are in the live workspace.
                let call = |function: Entry, [p, q, r, s, t]: [u64; 5]| _ = unsafe { function(p, q, r, s, t) };
                // SAFETY: likewise.
                let once = || _ = unsafe { ours(own[0], own[1], own[2], own[3], own[4], y) };
                let mut fused = || (0..calls).for_each(|_| once());
                speed(&mut fused, &mut || {
                    (0..calls).for_each(|_| {
                        [(first, one), (second, two)]
                            .into_iter()
                            .for_each(|(function, arguments)| call(function, arguments))
                    })
                })
            });
            print_ratios(name, &ratios);
        }
    }
}

pub fn variable(_: &Compiler) {
    let Some(mut compiler) = avx512() else { return };
    compiler.settings.timing = Some(Timing::Variable);
    let lengths = [8, 16, 23, 32, 47, 64, 101, 255, 1000];
    print_lengths("--cpu avx512 --timing variable: speed over GMP's", &lengths);
    for kernel in Kernel::ALL.into_iter().take(5) {
        let functions = [compile(&compiler, kernel), kernel.gmp()];
        print_ratios(kernel.name(), &lengths.map(|n| race(kernel, n, &functions)).map(|cycles| cycles[1] / cycles[0]));
    }
}

pub fn dispatch(_: &Compiler) {
    let (lengths, host) = ([16, 17, 23, 32, 64, 255], Compiler::host().expect("the host is a target"));
    print_lengths(&format!("--cpu dispatch: speed over --cpu {}", host.target().cpu()), &lengths);
    for kernel in Kernel::ALL.into_iter().take(5) {
        let functions = [
            compile(&Compiler::new("x86_64", Some("dispatch")).expect("it is built in"), kernel),
            compile(&host, kernel),
        ];
        print_ratios(kernel.name(), &lengths.map(|n| race(kernel, n, &functions)).map(|cycles| cycles[1] / cycles[0]));
    }
}

pub fn p256(compiler: &Compiler) {
    let folder = tempfile::tempdir().expect("there is a place for files");
    let (source, fiat) = (folder.path().join("p256.rs"), crates::source("fiat-crypto", "0.3.0").join("src/p256_64.rs"));
    let element = "p256::fiat_p256_montgomery_domain_field_element";
    let text = format!(
        "#![allow(warnings)]\n#[path = {fiat:?}] mod p256;\n#[unsafe(no_mangle)] pub extern \"C\" fn mul(r: &mut {element}, a: &{element}, b: &{element}) {{ p256::fiat_p256_mul(r, a, b) }}"
    );
    std::fs::write(&source, text).expect("the folder is writable");
    // The crate has no C, so clang gets the same function as unoptimised LLVM IR.
    let unoptimised = folder.path().join("p256.ll");
    let flags = [
        "--edition=2024",
        "--crate-type=cdylib",
        "--emit=llvm-ir",
        "-Copt-level=3",
        "-Cpanic=abort",
        "-Cno-prepopulate-passes",
    ];
    run(Command::new("rustc").args(flags).arg(&source).arg("-o").arg(&unoptimised));
    let ir = std::fs::read_to_string(&unoptimised).expect("rustc wrote it");
    std::fs::write(&unoptimised, for_older_llvm(&ir)).expect("the folder is writable");
    let libraries = [build_library(&source, "rustc"), build_library(&unoptimised, "clang")];

    let (module, mut tuned, mut limbs) = (read(compiler, &source), compiler.clone(), Limbs::new(1));
    let mut element =
        || Argument::Array(Type::I64, limbs.of_kind(0, 4).iter().flat_map(|limb| (limb >> 1).to_le_bytes()).collect());
    // SAFETY: the function is defined for all operands.
    let (tuning, _) =
        unsafe { flagmir::tune::tune(compiler, &module, "mul", &[vec![element(), element(), element()]], |_| ()) }
            .expect("it can be tuned");
    tuned.settings.tuning = tuning;
    let addresses = [
        function(compiler, module.clone(), "mul"),
        function(&tuned, module, "mul"),
        address_in(&libraries[0], "mul"),
        address_in(&libraries[1], "mul"),
    ];
    let mut workspace = Workspace::new();
    let arguments = workspace.arguments(Kernel::AddN, 4);
    // SAFETY: each takes three pointers, and the libraries outlive the runs.
    let mut runs =
        addresses.map(|address| unsafe { entry(address) }).map(|function| move || repeat(function, arguments, 500));
    let times = best_of(300, &mut runs.each_mut().map(|run| run as &mut dyn FnMut()));
    let [plain, tuned, rustc, clang] = std::array::from_fn(|at| times[at].as_secs_f64() / 500.0 / seconds_per_cycle());
    println!(
        "\nfiat-crypto's P-256 multiply, in cycles: flagmir {plain:.1}, tuned {tuned:.1}, rustc {rustc:.1}, clang {clang:.1}"
    );
    println!("tuned, over the faster of those: {:.2}x", rustc.min(clang) / tuned);
}

/// Drops the hints that rustc's LLVM writes and clang's may not yet read.
fn for_older_llvm(ir: &str) -> String {
    let lines = ir.lines().filter(|line| !line.contains("@llvm.lifetime"));
    let without_captures = |line: &str| {
        let mut parts = line.split(" captures(");
        parts
            .next()
            .into_iter()
            .chain(parts.map(|rest| rest.split_once(')').map_or(rest, |(_, after)| after)))
            .collect::<String>()
    };
    let newer = [
        ("getelementptr inbounds nuw", "getelementptr inbounds"),
        ("icmp samesign", "icmp"),
        (" dead_on_return", ""),
        ("nocreateundeforpoison", ""),
    ];
    lines
        .map(|line| newer.iter().fold(without_captures(line), |line, (new, old)| line.replace(new, old)) + "\n")
        .collect()
}
