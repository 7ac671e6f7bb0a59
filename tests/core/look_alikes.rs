//! Loops that only look like carry chains stay right, as do real ones whatever the overlap of their operands.

use flagmir::{Compiler, Module, Timing};
use flagmir_testkit::limbs::{Kernel, Limbs};
use flagmir_testkit::look_alikes::{buffers, near_misses, with_caller};
use flagmir_testkit::random::interpret;

use crate::compilers;

fn agrees(compiler: &Compiler, module: &Module, lengths: &[u64], distances: &[i64]) {
    let (jit, mut random) = (compiler.jit(module.clone()).unwrap(), Limbs::new(3));
    for (&n, &distance) in lengths.iter().flat_map(|n| distances.iter().map(move |distance| (n, distance))) {
        for mut actual in buffers(n, distance, &mut random) {
            let mut expected = actual.clone();
            interpret(module, &mut expected).unwrap();
            // SAFETY: the interpreter has stayed within the buffer.
            unsafe { jit.function::<fn(*mut u8)>("main").unwrap().call(actual.as_mut_ptr()) };
            assert!(actual == expected, "{n} limbs, {distance} bytes apart, at {}:\n{module}", compiler.target().cpu());
        }
    }
}

#[test]
fn any_overlap_gives_what_the_source_says() {
    let distances =
        [-520, -64, -9, -8, -1, 0, 1, 7, 8, 16, 24, 31, 32, 56, 63, 64, 120, 127, 128, 248, 255, 256, 504, 512];
    for mut compiler in compilers() {
        for kernel in Kernel::ALL.into_iter().filter(|&kernel| kernel != Kernel::Mul) {
            let module = with_caller(kernel, &kernel.text());
            agrees(&compiler, &module, &[3, 21, 150], &distances);
            compiler.settings.timing = Some(Timing::Variable);
            agrees(&compiler, &module, &[150], &[0, 8, 256]);
            compiler.settings.timing = None;
        }
    }
}

#[test]
fn near_misses_stay_right() {
    for module in near_misses() {
        compilers().iter().for_each(|compiler| agrees(compiler, &module, &[0, 1, 2, 5, 8, 11, 19, 150], &[-720, 0]));
    }
}
