//! Limb loops beside GMP configured for this CPU, in core cycles per limb.
//!
//! `cargo bench --bench limbs -- PART` runs one of the parts that `main` lists.

mod beyond;
mod builder;
mod chart;
mod cycles;
mod others;
mod peers;
mod products;
mod race;

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use flagmir::Compiler;
use flagmir_testkit::limbs::{Entry, Kernel, entry};
use flagmir_testkit::timing::geometric_mean;
use race::race;

const LENGTHS: [usize; 23] =
    [4, 5, 6, 7, 8, 9, 11, 13, 15, 16, 17, 23, 24, 31, 32, 47, 64, 101, 255, 500, 1000, 2001, 4000];

/// The code stays loaded until the process ends.
fn compile(compiler: &Compiler, kernel: Kernel) -> Entry {
    let jit =
        Box::leak(Box::new(compiler.jit(flagmir::parse(&kernel.text()).expect("it is valid")).expect("it compiles")));
    // SAFETY: the function has its kernel's type, and its code is never freed.
    unsafe { entry(jit.address(kernel.name()).expect("it is public")) }
}

fn print_row(label: &str, cells: impl IntoIterator<Item = f64>, end: &str) {
    println!("{label:24}{}{end}", cells.into_iter().map(|cell| format!("{cell:5.2}")).collect::<String>());
}

fn print_lengths(title: &str, lengths: &[usize]) {
    println!("\n{title}\n{:24}{}", "limbs", lengths.iter().map(|n| format!("{n:5}")).collect::<String>());
}

fn print_ratios(label: &str, ratios: &[f64]) {
    let least = ratios.iter().copied().fold(f64::MAX, f64::min);
    print_row(label, ratios.iter().copied(), &format!("   least {least:.2}, mean {:.2}", geometric_mean(ratios)));
}

fn against_gmp(compiler: &Compiler) {
    print_lengths(
        &format!("Portable MIR at --cpu {}: cycles per limb, and speed over GMP's", compiler.target().cpu()),
        &LENGTHS,
    );
    for kernel in Kernel::ALL {
        let functions = [compile(compiler, kernel), kernel.gmp()];
        let lengths = LENGTHS.iter().filter(|&&n| kernel != Kernel::Mul || n < 256);
        let cycles: Vec<_> = lengths.map(|&n| race(kernel, n, &functions)).collect();
        print_row(&format!("{} flagmir", kernel.name()), cycles.iter().map(|pair| pair[0]), "");
        print_row(&format!("{} GMP", kernel.name()), cycles.iter().map(|pair| pair[1]), "");
        print_ratios(
            &format!("{} ratio", kernel.name()),
            &cycles.iter().map(|pair| pair[1] / pair[0]).collect::<Vec<_>>(),
        );
    }
}

fn avx512() -> Option<Compiler> {
    let compiler = Compiler::new("x86_64", Some("avx512")).expect("the target is built in");
    compiler.target().check_host().inspect_err(|error| println!("\nSkipped: {error}")).ok().map(|()| compiler)
}

fn in_lanes(_: &Compiler) {
    avx512().inspect(against_gmp);
}

fn spellings(compiler: &Compiler) {
    let lengths = [8, 23, 101, 1000];
    let title = "C and Rust through flagmir: speed over GMP's; then cycles per limb at 1000 for flagmir, GMP and the source's own compiler";
    print_lengths(title, &lengths);
    for spelling in peers::spellings(compiler, "spellings") {
        let cycles =
            lengths.map(|n| race(spelling.kernel, n, &[spelling.ours, spelling.kernel.gmp(), spelling.theirs]));
        let [ours, gmp, theirs] = cycles[lengths.len() - 1][..] else { unreachable!("there were three") };
        let end = format!("   {ours:.2} {gmp:.2} {theirs:.2} {}", spelling.compiler);
        print_row(&format!("{:.23}", spelling.name), cycles.iter().map(|all| all[1] / all[0]), &end);
    }
}

/// With confidence intervals, and the change since the last run.
fn with_criterion(compiler: &Compiler) {
    fn brief<M: criterion::measurement::Measurement>(criterion: Criterion<M>) -> Criterion<M> {
        criterion
            .warm_up_time(Duration::from_millis(100))
            .measurement_time(Duration::from_millis(500))
            .nresamples(10_000)
    }
    let (mut criterion, mut workspace, n) =
        (brief(Criterion::default().with_measurement(cycles::Cycles)), race::Workspace::new(), 1000);
    let spellings = peers::spellings(compiler, "spellings");
    for kernel in Kernel::ALL.into_iter().take(5) {
        let fastest = |name| {
            let theirs: Vec<_> =
                spellings.iter().filter(|it| (it.kernel, it.compiler) == (kernel, name)).map(|it| it.theirs).collect();
            let cycles = race(kernel, n, &theirs);
            (
                name,
                theirs[(0..theirs.len()).min_by(|&a, &b| cycles[a].total_cmp(&cycles[b])).expect("it has a spelling")],
            )
        };
        let (mut group, arguments) = (criterion.benchmark_group(kernel.name()), workspace.arguments(kernel, n));
        group.throughput(Throughput::Elements(n as u64));
        for (name, function) in
            [("flagmir", compile(compiler, kernel)), ("GMP", kernel.gmp()), fastest("clang"), fastest("rustc")]
        {
            group.bench_function(BenchmarkId::new(name, n), |bencher| {
                bencher.iter(|| race::repeat(function, arguments, 1))
            });
        }
    }
    brief(Criterion::default())
        .bench_function("compile addmul_1", |bencher| bencher.iter(|| builder::build_and_jit(compiler)));
}

fn main() {
    let asked: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let adx = Compiler::new("x86_64", Some("adx")).expect("the target is built in");
    type Part = fn(&Compiler);
    let parts: [(&str, Part); _] = [
        ("adx", against_gmp),
        ("avx512", in_lanes),
        ("products", products::report),
        ("spellings", spellings),
        ("others", others::report),
        ("variable", beyond::variable),
        ("fixed", beyond::fixed_sizes),
        ("fused", beyond::fused),
        ("dispatch", beyond::dispatch),
        ("p256", beyond::p256),
        ("compile", builder::report),
        ("chart", chart::draw),
        ("criterion", with_criterion),
    ];
    for (_, part) in parts.into_iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|word| word == name)) {
        part(&adx);
    }
}
