//! Products at `--cpu avx512`, beside `mpn_mul` and `mpn_sqr`.

use flagmir::Compiler;
use flagmir_testkit::limbs::{Kernel, entry, public_functions};
use flagmir_testkit::others::OTHERS;
use flagmir_testkit::outside::root;

use crate::beyond::{function, read};
use crate::race::{Workspace, cycles_each, race};
use crate::{avx512, compile, peers, print_lengths, print_ratios, print_row};

const LENGTHS: [usize; 23] =
    [3, 4, 5, 6, 7, 8, 9, 11, 13, 14, 16, 20, 27, 32, 33, 47, 64, 101, 128, 200, 256, 512, 1024];

pub fn report(_: &Compiler) {
    let Some(compiler) = avx512() else { return };
    print_lengths("Products at --cpu avx512: cycles per limb product, and speed over mpn_mul's", &LENGTHS);
    let (gmp, ours) = (Kernel::Mul.gmp(), compile(&compiler, Kernel::Mul));
    let cycles = LENGTHS.map(|n| race(Kernel::Mul, n, &[ours, gmp]));
    print_row("mul flagmir", cycles.iter().map(|pair| pair[0]), "");
    print_row("mul GMP", cycles.iter().map(|pair| pair[1]), "");
    print_ratios("mul ratio", &cycles.map(|pair| pair[1] / pair[0]));
    let (square, module) = (
        OTHERS.iter().find(|other| other.name == "sqr").expect("it is one"),
        read(&compiler, &root().join("bench-kernels/spellings/squares.c")),
    );
    let mut workspace = Workspace::new();
    for name in public_functions(&module) {
        // SAFETY: the function has mpn_sqr's type.
        let functions = [unsafe { entry(function(&compiler, module.clone(), &name)) }, square.gmp()];
        let cycles =
            LENGTHS.map(|n| cycles_each(square.arguments(workspace.pointers(), n, 0, 1), (n * n) as u64, &functions));
        print_ratios(&name, &cycles.map(|pair| pair[1] / pair[0]));
    }
    for spelling in peers::spellings(&compiler, "products") {
        let cycles = LENGTHS.map(|n| race(Kernel::Mul, n, &[spelling.ours, gmp]));
        print_ratios(&spelling.name, &cycles.map(|pair| pair[1] / pair[0]));
    }
}
