//! The five basic limb loops on AArch64, beside GMP's assembly and clang's code. The figures are modelled, not measured,
//! so this runs on any host. `PEER_CLANG` names another clang to compare with.

#[allow(dead_code, reason = "the tests share this module")]
mod model;

use model::{CORES, KERNELS};

fn main() {
    println!("| Core | Kernel | flagmir | GMP 6.3 | clang -O3 |\n|---|---|---|---|---|");
    for core in CORES {
        for ((kernel, file), clang) in KERNELS.into_iter().zip(model::clang(core)) {
            let [ours, gmp] = [model::ours(kernel), model::gmp(kernel, file)].map(|found| found.cycles_a_limb(core));
            println!("| {core} | {} | {ours:.2} | {gmp:.2} | {clang:.2} |", kernel.name());
        }
    }
}
