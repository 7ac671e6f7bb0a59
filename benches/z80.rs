//! T-states and bytes of ordinary C kernels, beside SDCC at its best. Arguments choose groups or kernels by name, and one
//! that starts with `z80` names the CPU.

#[path = "../tests/z80/kernels.rs"]
mod kernels;

use flagmir::{Compiler, Goal};
use kernels::{Kernel, kernels};

/// The loops whose time for each further byte is reported.
const LIMB_LOOPS: [&str; 4] = ["add_n", "sub_n", "mul_1", "addmul_1"];

fn mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}

fn main() {
    let (cpus, chosen): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).partition(|word| word.starts_with("z80"));
    let [fast, small] = [Goal::Speed, Goal::Size].map(|goal| {
        let mut compiler = Compiler::new("z80", cpus.first().map(String::as_str)).unwrap();
        compiler.settings.goal = goal;
        compiler
    });
    println!(
        "{:16} {:>9} {:>9} {:>6}   {:>5} {:>5} {:>6}   {:>5}",
        "kernel", "T-states", "SDCC", "faster", "bytes", "SDCC", "size", "ms"
    );
    let mut all = [Vec::new(), Vec::new()];
    for group in ["tuned", "unseen"] {
        let is_chosen =
            |kernel: &Kernel| chosen.is_empty() || chosen.iter().any(|word| word == group || *word == kernel.name);
        let (mut speeds, mut sizes) = (Vec::new(), Vec::new());
        for kernel in kernels(group).into_iter().filter(is_chosen) {
            let ((quick, signature, time), (short, _, other_time)) = (kernel.build(&fast), kernel.build(&small));
            let theirs = ["--opt-code-speed", "--opt-code-size"]
                .map(|goal| kernel.build_with_sdcc(&["--max-allocs-per-node", "200000", goal]));
            let [ours, our_small, first, second] =
                [&quick, &short, &theirs[0], &theirs[1]].map(|build| kernel.run(build, &signature));
            assert!(ours.1 == first.1 && our_small.1 == first.1, "{} disagrees with SDCC", kernel.name);
            let (best, least) = (first.0.min(second.0), theirs[0].code_size.min(theirs[1].code_size));
            let (speed, size) = (best as f64 / ours.0 as f64, short.code_size as f64 / least as f64);
            let milliseconds = time.max(other_time).as_secs_f64() * 1e3;
            print!(
                "{:16} {:9} {best:9} {speed:6.2}   {:5} {least:5} {size:6.2}   {milliseconds:5.1}",
                kernel.name, ours.0, short.code_size
            );
            if LIMB_LOOPS.contains(&kernel.name.as_str()) {
                print!("   {:.1} T a byte", kernel.time_for_each_byte(&quick, &signature));
            }
            println!();
            speeds.push(speed);
            sizes.push(size);
        }
        if !speeds.is_empty() {
            println!("{:36} {:6.2} {:20.2}\n", format!("geometric mean, {group}"), mean(&speeds), mean(&sizes));
        }
        all[0].extend(speeds);
        all[1].extend(sizes);
    }
    println!("{:36} {:6.2} {:20.2}", "geometric mean", mean(&all[0]), mean(&all[1]));
}
