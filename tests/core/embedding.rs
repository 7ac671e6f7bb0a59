//! The library from a user's crate: the builder, the JIT, and a pass of one's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flagmir::{Builder, Compiler, Emit, Imports, Linkage, Module, Op, Pass, Phase, Signature, Type};

fn host() -> Compiler {
    Compiler::host().unwrap()
}

const COUNTER: &str = "import @twice\nimport @labs\ndata @calls = (i64 0)
func @f(i64 %x) -> i64 {
    %calls = load i64 [@calls]
    %more = add i64 %calls, 1
    store i64 %more, [@calls]
    %size = call @labs(i64 %x) -> i64
    %y = call @twice(i64 %size) -> i64
    return %y
}";

extern "C" fn twice(x: i64) -> i64 {
    2 * x
}

fn counter() -> flagmir::Jit {
    host().jit_with(flagmir::parse(COUNTER).unwrap(), Imports::new().define("twice", twice as *const ())).unwrap()
}

/// The permissions of the mapping that holds an address.
fn permissions(address: *const u8) -> Option<String> {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().find_map(|line| {
        let (start, rest) = line.split_once('-')?;
        let [start, end] = [start, rest.split(' ').next()?].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        (start..end).contains(&address.addr()).then(|| line.split(' ').nth(1).unwrap()[..3].to_owned())
    })
}

#[test]
fn code_calls_the_host_and_is_never_writable() {
    let jit = counter();
    // SAFETY: the function is defined for this argument, and `calls` is an aligned `i64`.
    unsafe {
        assert_eq!(jit.function::<fn(i64) -> i64>("f").unwrap().call(-21), 42);
        assert_eq!(*jit.address("calls").unwrap().cast::<i64>(), 1);
    }
    assert_eq!(permissions(jit.address("f").unwrap()).unwrap(), "r-x");
    assert_eq!(permissions(jit.address("calls").unwrap()).unwrap(), "rw-");
}

#[test]
fn look_up_checks_names_and_signatures() {
    let jit = counter();
    let message = |error: Option<flagmir::Error>| error.unwrap().message().to_owned();
    assert_eq!(message(jit.function::<fn(i32) -> i64>("f").err()), "its type is (i64) -> (i64), not (i32) -> (i64)");
    assert!(jit.function::<fn(i64)>("f").is_err() && jit.function::<fn(f64) -> i64>("f").is_err());
    assert_eq!(message(jit.function::<fn()>("calls").err()), "`calls` is data");
    assert_eq!(message(jit.function::<fn()>("g").err()), "the module exports nothing named `g`");
    assert_eq!(message(host().jit(flagmir::parse(COUNTER).unwrap()).err()), "the host has no symbol `twice`");
}

#[test]
fn code_for_another_machine_is_refused() {
    for target in ["aarch64", "x86_64-pc-windows-msvc", "wasm32"] {
        assert!(Compiler::new(target, None).unwrap().jit(Module::new()).is_err(), "{target}");
    }
}

#[test]
fn a_users_pass_runs_in_its_place() {
    let (mut compiler, seen) = (host(), Arc::new(AtomicUsize::new(0)));
    let count = seen.clone();
    let pass = Pass::function("subtract-instead", Phase::Portable, move |f, _| {
        for inst in f.all_insts().filter(|&inst| f[inst].op == Op::Add).collect::<Vec<_>>() {
            f[inst].op = Op::Sub;
            count.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    });
    assert!(compiler.pipeline.insert_after("select", pass.clone()).is_err());
    compiler.pipeline.insert_after("simplify", pass).unwrap();
    let jit = compiler
        .jit(flagmir::parse("func @f(i64 %a, i64 %b) -> i64 {\n%c = add i64 %a, %b\nreturn %c\n}").unwrap())
        .unwrap();
    // SAFETY: the function is defined for all arguments.
    assert_eq!(unsafe { jit.function::<fn(i64, i64) -> i64>("f").unwrap().call(5, 3) }, 2);
    assert_eq!(seen.load(Ordering::Relaxed), 1);
}

#[test]
fn the_builder_makes_ssa_from_variables() {
    let mut module = Module::new();
    let mut b = Builder::new(&mut module, "gcd", Signature::new(&[Type::I32, Type::I32], &[Type::I32]));
    let ([x, y], [test, step, done]) = ([(); 2].map(|()| b.variable(Type::I32)), [(); 3].map(|()| b.block()));
    b.set(x, b.params()[0]);
    b.set(y, b.params()[1]);
    b.jump(test, &[]);
    b.switch_to(done);
    let result = b.get(x);
    b.ret(&[result]);
    b.switch_to(step);
    let (a, divisor) = (b.get(x), b.get(y));
    let rest = b.urem(a, divisor);
    b.set(x, divisor);
    b.set(y, rest);
    b.jump(test, &[]);
    b.switch_to(test);
    let divisor = b.get(y);
    let is_done = b.icmp_imm(flagmir::IntCond::Eq, divisor, 0);
    b.branch(is_done, done, step);
    b.finish(Linkage::Public).unwrap();
    let jit = host().jit(module).unwrap();
    // SAFETY: the function is defined for all arguments.
    assert_eq!(unsafe { jit.function::<fn(u32, u32) -> u32>("gcd").unwrap().call(1071, 462) }, 21);
}
