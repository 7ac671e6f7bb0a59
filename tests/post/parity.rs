//! POST programs give the bytes that postpyc's C backend gives, through NumPy's inner-loop ABI.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use flagmir::frontends::post::{self, Ufunc};
use flagmir::{Compiler, Format};
use flagmir_testkit::guarded::Guarded;
use flagmir_testkit::outside::{cached, root, run};
use flagmir_testkit::random::{Dice, seeds};

use crate::calls::{Call, InnerLoop, Layout, Numbers, build_with_c, core_dimensions};
use crate::{compilers, programs};

/// Lengths on both sides of each stage of a vectorised loop.
const LENGTHS: [i64; 14] = [0, 1, 2, 3, 4, 5, 7, 8, 9, 16, 19, 33, 47, 70];

fn calls(ufunc: &Ufunc, dice: &mut Dice, numbers: Numbers) -> Vec<Call> {
    use Layout::*;
    let layouts = [
        Contiguous,
        Contiguous,
        Contiguous,
        Reversed,
        Fortran,
        Fortran,
        Broadcast,
        InPlace,
        Overlapping,
        Overlapping,
        Mixed,
        Mixed,
    ];
    let call = |(index, &layout): (usize, &Layout)| {
        let mut dimensions: Vec<i64> =
            (0..=core_dimensions(ufunc).1).map(|_| dice.pick(&LENGTHS[usize::from(index > 0)..])).collect();
        match dimensions.len() {
            _ if index == 0 => dimensions[0] = 0,
            1 => dimensions[0] += dice.pick(&[0, 0, 100, 290]),
            2 => {}
            _ => dimensions[0] = dice.pick(&[1, 1, 2, 5]),
        }
        Call::new(ufunc, &dimensions, layout, dice, numbers)
    };
    // Overlap feeds results back in, and those are not tame.
    let is_wanted = |layout: &&Layout| **layout != Overlapping || matches!(numbers, Numbers::Any);
    layouts.iter().filter(is_wanted).cycle().take(25).enumerate().map(call).collect()
}

/// Makes a call with its memory against one guard page or the other.
pub fn make(code: *const u8, call: &Call, at_end: bool) -> Vec<u8> {
    let words: Vec<u64> = call.memory.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let mut guarded = Guarded::new(call.memory.len());
    let memory = guarded.place(&words, at_end).cast::<u8>();
    // SAFETY: the code is an inner loop, and the call's strides and dimensions stay inside its memory.
    unsafe {
        std::mem::transmute::<*const u8, InnerLoop>(code)(
            call.args(memory).as_ptr(),
            call.dimensions.as_ptr(),
            call.steps.as_ptr(),
            std::ptr::null(),
        );
        call.with_one_nan(std::slice::from_raw_parts(memory, call.memory.len()).to_vec())
    }
}

fn compare(source: &Path, cpu: &str, ufunc: &Ufunc, call: &Call, ours: &[u8], theirs: &[u8]) {
    if let Some(at) = ours.iter().zip(theirs).position(|(a, b)| a != b) {
        let (Call { origins, dimensions, steps, .. }, near) = (call, at / 8 * 8..at / 8 * 8 + 8);
        let text = fs::read_to_string(source).unwrap();
        let definition =
            text.split("\n\n\n").find(|part| part.contains(&format!("def {}(", ufunc.name))).unwrap_or(&ufunc.name);
        panic!(
            "on {cpu}, byte {at} is in {:02x?}, not {:02x?}, for origins {origins:?}, dimensions {dimensions:?}, steps {steps:?}:\n{definition}",
            &ours[near.clone()],
            &theirs[near]
        );
    }
}

/// Checks every ufunc on each x86-64 CPU and on AArch64, and says how many there are.
fn check(source: &Path, seed: u64, numbers: Numbers) -> usize {
    let (folder, compilers) = (tempfile::tempdir().unwrap(), compilers());
    let program = post::read(source, &[], &**compilers[0].target())
        .unwrap_or_else(|error| panic!("{}: {error}", source.display()));
    let mut dice = Dice(seed);
    let cases: Vec<_> = program
        .ufuncs
        .iter()
        .flat_map(|ufunc| calls(ufunc, &mut dice, numbers).into_iter().map(move |call| (ufunc, call)))
        .collect();
    // SAFETY: the library has no initialisers.
    let library = unsafe {
        libloading::Library::new(build_with_c(source, "cc", &["-fno-strict-aliasing"], folder.path().join("c.so")))
    }
    .unwrap();
    let jits: Vec<_> = compilers.iter().map(|compiler| compiler.jit(program.module.clone()).unwrap()).collect();
    for (index, (ufunc, call)) in cases.iter().enumerate() {
        let theirs = make(flagmir_testkit::gmp::address_in(&library, &ufunc.symbol), call, false);
        for (jit, compiler) in jits.iter().zip(&compilers) {
            let ours = make(jit.address(&ufunc.symbol).unwrap(), call, index % 2 == 0);
            compare(source, compiler.target().cpu(), ufunc, call, &ours, &theirs);
        }
    }
    check_on_aarch64(source, folder.path(), &cases);
    program.ufuncs.len()
}

fn check_on_aarch64(source: &Path, folder: &Path, cases: &[(&Ufunc, Call)]) {
    const CC: &str = "aarch64-linux-gnu-gcc";
    let mut compiler = Compiler::new("aarch64-unknown-linux-gnu", None).unwrap();
    compiler.settings.verify_each = true;
    let module = post::read(source, &[], &**compiler.target()).unwrap().module;
    fs::write(folder.join("ours.o"), compiler.emit(module, Format::Object).unwrap()).unwrap();
    run(Command::new(CC).current_dir(folder).args(["-shared", "ours.o", "-o", "ours.so", "-lm"]));
    run(Command::new(CC).arg(root().join("tests/post/driver.c")).arg("-o").arg(folder.join("driver")));
    build_with_c(source, CC, &["-fno-strict-aliasing"], folder.join("theirs.so"));
    let mut input = Vec::new();
    for (ufunc, call) in cases {
        input.extend(ufunc.symbol.bytes().chain(std::iter::repeat(0)).take(64));
        for list in [&call.origins, &call.dimensions, &call.steps] {
            input.extend([list.len() as i64].iter().chain(list).flat_map(|word| word.to_le_bytes()));
        }
        input.extend((call.memory.len() as i64 / 8).to_le_bytes().iter().chain(&call.memory));
    }
    fs::write(folder.join("calls"), input).unwrap();
    let mut outputs = ["./ours.so", "./theirs.so"].map(|library| {
        run(Command::new("qemu-aarch64").current_dir(folder).args([
            "-L",
            "/usr/aarch64-linux-gnu",
            "driver",
            library,
            "calls",
            "output",
        ]));
        fs::read(folder.join("output")).unwrap().into_iter()
    });
    for (ufunc, call) in cases {
        let [ours, theirs] =
            outputs.each_mut().map(|output| call.with_one_nan(output.take(call.memory.len()).collect()));
        assert_eq!(ours.len(), call.memory.len());
        compare(source, "aarch64", ufunc, call, &ours, &theirs);
    }
}

/// Floats on which real kernels end soon, and convert to integers within range.
fn moderate(dice: &mut Dice) -> f64 {
    let size = match dice.below(4) {
        0 => f64::from(dice.between(1, 24)) / 2.0,
        1 => f64::from(dice.between(1, 1 << 20)) / 1048573.0,
        _ => f64::from(dice.between(1, 1 << 30)) / 3e7,
    };
    if dice.percent(30) { -size } else { size }
}

#[test]
fn benchmark_kernels() {
    for file in ["kernels.py", "variants.py"] {
        seeds(1)
            .for_each(|seed| assert!(check(&root().join("bench-kernels/post").join(file), seed, Numbers::Any) >= 6));
    }
}

/// A copy of a program without what postpyc itself refuses: a `__main__` block, and the kernel that makes a list.
fn without_main(source: &Path, folder: &Path) -> PathBuf {
    let text = fs::read_to_string(source).unwrap();
    let text = text.split("\nif __name__").next().unwrap();
    let text = text.split("\n@").filter(|part| !part.contains("def normalize(")).collect::<Vec<_>>().join("\n@");
    let copy = folder.join(source.file_name().unwrap());
    fs::write(&copy, text).unwrap();
    copy
}

#[test]
fn upstream_examples() {
    let sources = cached("postpyc-0.3.0", |folder| {
        run(Command::new("python3")
            .current_dir(folder)
            .args("-m pip download --no-deps --no-binary postpyc postpyc==0.3.0".split(' ')));
        run(Command::new("tar").current_dir(folder).args(["xf", "postpyc-0.3.0.tar.gz", "--strip-components=1"]));
    });
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    for name in "gaussian guvectorize_dot guvectorize_matmul guvectorize_norm ufuncs_binary ufuncs_ternary ufuncs_unary"
        .split(' ')
    {
        // `frexp` never ends for a negative number, so it gets only positive ones.
        let number = if name == "ufuncs_ternary" { |dice: &mut Dice| moderate(dice).abs() } else { moderate };
        count +=
            check(&without_main(&sources.join(format!("examples/{name}.py")), folder.path()), 1, Numbers::Tame(number));
    }
    assert!(count >= 40, "{count}");
}

#[test]
fn ppspecial() {
    let script = "import importlib.util as u; print(u.find_spec('ppspecial').origin, end='')";
    let source = PathBuf::from(run(Command::new("python3").args(["-c", script])));
    seeds(1).for_each(|seed| assert!(check(&source, seed, Numbers::Tame(moderate)) >= 25));
}

#[test]
fn each_row_has_its_own_condition_for_a_shared_load() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("sparse.py");
    let text = r#"from postpyc import guvectorize
from postyp import Array, Int32
@guvectorize([], "(m,p),(p,n)->(m,n)")
def sparse(a: Array[Int32], b: Array[Int32], out: Array[Int32]) -> None:
    for i in range(len(a)):
        for j in range(len(b[0])):
            total: Int32 = 0
            for k in range(len(b)):
                if a[i][k] > total:
                    total += b[k][j]
            out[i][j] = total
"#;
    fs::write(&source, text).unwrap();
    assert_eq!(check(&source, 1, Numbers::Any), 1);
}

#[test]
fn random_programs() {
    let folder = tempfile::tempdir().unwrap();
    for seed in seeds(2) {
        let source = folder.path().join(format!("random{seed}.py"));
        fs::write(&source, programs::generate(seed, 40)).unwrap();
        assert_eq!(check(&source, seed, Numbers::Any), 40);
    }
}
