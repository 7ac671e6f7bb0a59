//! POST programs give the bytes that they give natively, with their arrays in linear memory.

#[path = "../post/calls.rs"]
#[allow(dead_code, reason = "the native tests use the rest")]
mod calls;

use std::path::{Path, PathBuf};
use std::process::Command;

use flagmir::Compiler;
use flagmir::frontends::post::{self, Ufunc};
use flagmir_testkit::outside::{root, run};
use flagmir_testkit::random::Dice;

use self::calls::{Call, InnerLoop, Layout, Numbers, core_dimensions};
use crate::engine::Instance;
use crate::{TARGETS, compiler, instantiate};

fn natively(code: *const u8, call: &Call) -> Vec<u8> {
    let mut memory = call.memory.clone();
    let args = call.args(memory.as_mut_ptr());
    // SAFETY: the code is an inner loop, and the call's strides and dimensions stay inside its memory.
    unsafe {
        let inner_loop = std::mem::transmute::<*const u8, InnerLoop>(code);
        inner_loop(args.as_ptr(), call.dimensions.as_ptr(), call.steps.as_ptr(), std::ptr::null());
    }
    call.with_one_nan(memory)
}

fn in_wasm(instance: &mut Instance, pointer_bytes: usize, ufunc: &Ufunc, call: &Call) -> Vec<u8> {
    let memory = instance.allocate(&call.memory);
    let pointers: Vec<i64> = call.origins.iter().map(|origin| memory as i64 + origin).collect();
    let [args, dimensions, steps] = [&pointers, &call.dimensions, &call.steps].map(|list| {
        instance.allocate(
            &list.iter().flat_map(|word| word.to_le_bytes().into_iter().take(pointer_bytes)).collect::<Vec<_>>(),
        )
    });
    instance
        .call(&ufunc.symbol, &[args, dimensions, steps, 0])
        .unwrap_or_else(|error| panic!("{}: {error}", ufunc.name));
    call.with_one_nan(instance.read(memory, call.memory.len()))
}

/// Checks each ufunc of a program, and says how many it has.
fn check(source: &Path, number: fn(&mut Dice) -> f64) -> usize {
    let (host, mut dice) = (Compiler::host().unwrap(), Dice(7));
    let program = post::read(source, &[], &**host.target()).unwrap();
    let jit = host.jit(program.module).unwrap();
    for (compiler, pointer_bytes) in TARGETS.map(compiler).into_iter().zip([8, 4]) {
        let module = post::read(source, &[], &**compiler.target()).unwrap().module;
        let mut instance = instantiate(&compiler, module).unwrap();
        for ufunc in &program.ufuncs {
            use Layout::*;
            for layout in [Contiguous, Contiguous, Reversed, Fortran, Broadcast, InPlace, Mixed] {
                let count = core_dimensions(ufunc).1;
                let mut dimensions: Vec<i64> = (0..=count).map(|_| dice.pick(&[1, 3, 8, 19, 37])).collect();
                dimensions[0] = if count > 1 { 2 } else { dimensions[0] };
                let call = Call::new(ufunc, &dimensions, layout, &mut dice, Numbers::Tame(number));
                let wanted = natively(jit.address(&ufunc.symbol).unwrap(), &call);
                let agrees = in_wasm(&mut instance, pointer_bytes, ufunc, &call) == wanted;
                assert!(agrees, "`{}` differs on {}: {layout:?}, {dimensions:?}", ufunc.name, compiler.target().name());
            }
        }
    }
    program.ufuncs.len()
}

fn positive(dice: &mut Dice) -> f64 {
    f64::from(dice.between(1, 1 << 30)) / dice.pick(&[3e7, 1.1e9])
}

fn either_sign(dice: &mut Dice) -> f64 {
    positive(dice) * dice.pick(&[1.0, 1.0, -1.0])
}

#[test]
fn benchmark_kernels() {
    for file in ["kernels.py", "variants.py"] {
        assert!(check(&root().join("bench-kernels/post").join(file), either_sign) >= 6);
    }
}

#[test]
fn upstream_examples() {
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    let sources = flagmir_testkit::outside::cached("postpyc-0.3.0", |folder| {
        let download = "-m pip download --no-deps --no-binary postpyc postpyc==0.3.0".split(' ');
        run(Command::new("python3").current_dir(folder).args(download));
        run(Command::new("tar").current_dir(folder).args(["xf", "postpyc-0.3.0.tar.gz", "--strip-components=1"]));
    });
    for name in "gaussian guvectorize_dot guvectorize_matmul guvectorize_norm ufuncs_binary ufuncs_ternary ufuncs_unary"
        .split(' ')
    {
        let (text, copy) = (
            std::fs::read_to_string(sources.join(format!("examples/{name}.py"))).unwrap(),
            folder.path().join(format!("{name}.py")),
        );
        // postpyc refuses a `__main__` block and `normalize`, and one example never ends for a negative number.
        let definitions = text.split("\nif __name__").next().unwrap().split("\n@");
        let kept: Vec<_> = definitions.filter(|part| !part.contains("def normalize(")).collect();
        std::fs::write(&copy, kept.join("\n@")).unwrap();
        count += check(&copy, if name == "ufuncs_ternary" { positive } else { either_sign });
    }
    assert!(count >= 40, "{count}");
}

#[test]
fn ppspecial() {
    let script = "import importlib.util as u; print(u.find_spec('ppspecial').origin, end='')";
    assert!(check(&PathBuf::from(run(Command::new("python3").args(["-c", script]))), either_sign) >= 25);
}
