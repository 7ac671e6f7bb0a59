//! Compile time: from the builder to a callable `addmul_1`.

use std::cell::Cell;
use std::time::Duration;

use flagmir::{Builder, Compiler, Emit, IntCond, Jit, Linkage, Module, Op, Signature, Type};
use flagmir_testkit::timing::best_of;

fn addmul_1() -> Module {
    let mut module = Module::new();
    let mut b = Builder::new(
        &mut module,
        "addmul_1",
        Signature::new(&[Type::Ptr, Type::Ptr, Type::I64, Type::I64], &[Type::I64]),
    );
    let [r, a, n, m] = std::array::from_fn(|index| b.params()[index]);
    let (index, carry, [test, body, done]) =
        (b.variable(Type::I64), b.variable(Type::I64), [(); 3].map(|()| b.block()));
    b.jump(test, &[]);

    b.switch_to(test);
    let (i, carried) = (b.get(index), b.get(carry));
    let more = b.icmp(IntCond::Ult, i, n);
    b.branch(more, body, done);

    b.switch_to(body);
    let offset = b.op_imm(Op::Mul, i, 8);
    let (from, to) = (b.ptradd(a, offset), b.ptradd(r, offset));
    let [x, y, old, c] =
        [b.load(Type::I64, from, 0), m, b.load(Type::I64, to, 0), carried].map(|word| b.zext(word, Type::I128));
    let product = b.mul(x, y);
    let partial = b.add(product, old);
    let total = b.add(partial, c);
    let [low, high] = [total, b.op_imm(Op::LShr, total, 64)].map(|wide| b.trunc(wide, Type::I64));
    b.store(low, to, 0);
    let next = b.op_imm(Op::Add, i, 1);
    b.set(carry, high);
    b.set(index, next);
    b.jump(test, &[]);

    b.switch_to(done);
    b.ret(&[carried]);
    b.finish(Linkage::Public).expect("the function is valid");
    module
}

/// Builds, compiles, maps and looks up; dropping the result frees the code.
pub fn build_and_jit(compiler: &Compiler) -> Jit {
    let jit = compiler.jit(addmul_1()).expect("it compiles");
    jit.function::<fn(*mut u64, *const u64, usize, u64) -> u64>("addmul_1").expect("that is its type");
    jit
}

pub fn report(compiler: &Compiler) {
    let kept = Cell::new(None);
    let times = best_of(2000, &mut [&mut || kept.set(Some(build_and_jit(compiler))), &mut || kept.set(None)]);
    let cpu = compiler.target().cpu();
    println!(
        "\nFrom the builder to a callable addmul_1 at --cpu {cpu}: {:.1?}; freeing it: {:.1?}",
        times[0], times[1]
    );
    let mut timed = compiler.clone();
    timed.pipeline.time_passes();
    let mut times: Vec<(&str, Duration)> = timed.run(&mut addmul_1()).expect("it compiles").times;
    for _ in 0..500 {
        let again = timed.run(&mut addmul_1()).expect("it compiles").times;
        times.iter_mut().zip(again).for_each(|((_, best), (_, time))| *best = time.min(*best));
    }
    println!("{}", times.iter().map(|(name, time)| format!("{name} {time:.1?}")).collect::<Vec<_>>().join(", "));
}
