//! The rest of a bignum library, from C, beside GMP and clang.

use flagmir::Compiler;
use flagmir_testkit::gmp::address_in;
use flagmir_testkit::limbs::entry;
use flagmir_testkit::others::OTHERS;
use flagmir_testkit::outside::root;

use crate::beyond::{function, read};
use crate::peers::build_library;
use crate::race::{Workspace, cycles_each};
use crate::{avx512, print_lengths, print_row};

pub fn report(adx: &Compiler) {
    let source = root().join("bench-kernels/spellings/others.c");
    let (library, mut workspace) = (build_library(&source, "clang"), Workspace::new());
    let pointers = workspace.pointers();
    // SAFETY: the pointer is into the live workspace.
    let lowest = unsafe { *pointers[2] } | 1;
    let lengths = [4, 8, 15, 32, 64, 128, 1000];
    for compiler in [adx].into_iter().chain(&avx512()) {
        let title = format!("Other functions at --cpu {}: speed over GMP's, and over clang's", compiler.target().cpu());
        print_lengths(&title, &lengths.repeat(2));
        let module = read(compiler, &source);
        for other in OTHERS {
            let addresses = [function(compiler, module.clone(), other.name), address_in(&library, other.name)];
            // SAFETY: each takes at most five integers, and outlives the runs.
            let [ours, clang] = addresses.map(|address| unsafe { entry(address) });
            let cycles = lengths.map(|n| {
                let (n, work) = if other.is_quadratic { (n.min(256), n.min(256).pow(2)) } else { (n, n) };
                let arguments = other.arguments(pointers, n, 0xdead_beef_cafe_f00d, lowest);
                cycles_each(arguments, work as u64, &[ours, other.gmp(), clang])
            });
            let ratios = [1, 2].into_iter().flat_map(|peer| cycles.iter().map(move |all| all[peer] / all[0]));
            print_row(other.name, ratios, &format!("   {:.2} cycles each", cycles[lengths.len() - 1][0]));
        }
    }
}
