//! How compile time and memory grow with the input, from MIR text to an object. Arguments choose targets and shapes.

#[path = "../../tests/trust/heap.rs"]
mod heap;
#[path = "../../tests/trust/shapes.rs"]
mod shapes;

use std::time::{Duration, Instant};

use flagmir::{Compiler, Format, Result};

/// A size is skipped if the one before it took this long.
const PATIENCE: Duration = Duration::from_millis(500);

/// The time, the peak bytes, and the slowest step.
fn measure(compiler: &Compiler, text: &str) -> Result<(Duration, usize, (&'static str, Duration))> {
    let (start, mut steps) = (Instant::now(), Vec::new());
    let mut outcome = Ok(());
    let (_, peak) = heap::kept_and_peak(|| {
        let mut module = flagmir::parse(text).unwrap();
        steps.push(("reading", start.elapsed()));
        steps.extend(compiler.run(&mut module).unwrap().times);
        let emitting = Instant::now();
        outcome = compiler.target().emit(&module, Format::Object).map(drop);
        steps.push(("emitting", emitting.elapsed()));
    });
    outcome.map(|()| (start.elapsed(), peak, steps.into_iter().max_by_key(|&(_, time)| time).unwrap()))
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let is_chosen = |name: &str, all: &[&str]| {
        words.iter().any(|word| word == name) || !words.iter().any(|word| all.contains(&word.as_str()))
    };
    let (targets, names) = (["x86_64", "aarch64", "wasm"], shapes::SHAPES.map(|(name, _)| name));
    for target in targets.into_iter().filter(|target| is_chosen(target, &targets)) {
        let mut compiler = Compiler::new(target, (target == "x86_64").then_some("adx")).unwrap();
        compiler.pipeline.time_passes();
        println!("{target:16} ms at 1,000     10,000    100,000   peak MB   slowest step");
        for (name, shape) in shapes::SHAPES.into_iter().filter(|(name, _)| is_chosen(name, &names)) {
            let (mut row, mut last) = (format!("{name:17}"), (Duration::ZERO, 0, ("", Duration::ZERO)));
            for size in [1000, 10_000, 100_000] {
                let cell = match (last.0 < PATIENCE).then(|| measure(&compiler, &shape(size))) {
                    Some(Ok(measured)) => {
                        last = measured;
                        format!("{:.1}", last.0.as_secs_f64() * 1e3)
                    }
                    Some(Err(error)) => {
                        eprintln!("{name}: {error}");
                        "refused".to_owned()
                    }
                    None => "skipped".to_owned(),
                };
                row += &format!("{cell:>11}");
            }
            let (_, peak, (step, time)) = last;
            println!("{row}{:10}   {step}: {} ms", peak >> 20, time.as_millis());
        }
    }
}
