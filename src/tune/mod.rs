//! Finds the fastest variant of a function by timing on this machine. Without a saved result, compilation never depends
//! on timing.

mod file;
mod workload;

pub use file::Tunings;

use flagmir_mir::{Linkage, Module, Result, Role, Type, bail, ensure};
use flagmir_passes::Tuning;

use crate::{Argument, Compiler, Jit};
use workload::{Entry, MOST_ARGUMENTS, Workload};

/// One choice that can be searched and saved.
struct Knob {
    name: &'static str,
    field: fn(&mut Tuning) -> &mut Option<u32>,
    candidates: fn() -> Vec<u32>,
    most: u32,
}

const KNOBS: &[Knob] = &[
    Knob { name: "unroll", field: |it| &mut it.unroll, candidates: || vec![1, 2, 4, 8, 16], most: 32 },
    Knob { name: "remainder_step", field: |it| &mut it.remainder_step, candidates: || vec![1, 2], most: 2 },
    Knob { name: "order", field: |it| &mut it.order, candidates: || (0..400).collect(), most: u32::MAX },
    Knob { name: "alignment", field: |it| &mut it.alignment, candidates: || vec![1, 16, 32, 64], most: 4096 },
    Knob {
        name: "vector_threshold",
        field: |it| &mut it.vector_threshold,
        candidates: || vec![9, 16, 24, 32, 48, 64, 128, u32::MAX],
        most: u32::MAX,
    },
    Knob {
        name: "least_products",
        field: |it| &mut it.least_products,
        candidates: || vec![16, 36, 64, 100, 144, 256],
        most: u32::MAX,
    },
];

/// A variant must gain this much to replace the best so far, so that noise chooses nothing.
const LEAST_GAIN: f64 = 1.005;

/// What the search has just tried.
pub struct Progress<'a> {
    pub done: usize,
    pub total: usize,
    /// The best variant so far, and its speed over the untuned code's.
    pub best: &'a str,
    pub speed: f64,
}

struct Variant {
    tuning: Tuning,
    assembly: Vec<u8>,
    entry: Entry,
    _code: Jit,
}

/// Searches each knob in turn for the least geometric mean of the times of these calls, and gives the best tuning with
/// its speed over the untuned code's. Each variant is first checked against the interpreter. The function must take at
/// most six integers or pointers, and give at most one.
///
/// # Safety
///
/// The function must stay defined when it is called again and again on the arrays that it leaves.
pub unsafe fn tune(
    compiler: &Compiler,
    module: &Module,
    function: &str,
    calls: &[Vec<Argument>],
    mut report: impl FnMut(Progress),
) -> Result<(Tuning, f64)> {
    let Some((symbol, signature)) = module.function(function).map(|f| (f.symbol, &f.signature)) else {
        bail!("there is no function `{function}`")
    };
    let is_word =
        |param: &flagmir_mir::Param| param.role == Role::Plain && matches!(param.ty, Type::Ptr | Type::I32 | Type::I64);
    let fits =
        signature.params.len() <= MOST_ARGUMENTS && signature.results.len() <= 1 && signature.convention.is_none();
    ensure!(
        fits && signature.params.iter().chain(&signature.results).all(is_word),
        "only a function of up to {MOST_ARGUMENTS} words or pointers, with at most one result, can be tuned"
    );
    ensure!(!calls.is_empty(), "there is no call to time");
    let result_bits = signature.result_types().next().filter(|ty| ty.is_int()).map(|ty| ty.bits(64));
    let mut workloads =
        calls.iter().map(|call| Workload::new(module, function, call, result_bits)).collect::<Result<Vec<_>>>()?;
    let mut module = module.clone();
    module.symbols[symbol].linkage = Linkage::Public;
    let build = |tuning: Tuning, workloads: &mut [Workload]| {
        let (mut compiler, mut module) = (compiler.clone(), module.clone());
        compiler.settings.tunings.insert(function.into(), tuning.clone());
        compiler.run(&mut module)?;
        let (code, assembly) =
            (Jit::load(&module, &Default::default())?, compiler.target().emit(&module, crate::Format::Assembly)?);
        // SAFETY: the signature was checked, and the variant keeps its code.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(code.address(function)?) };
        // SAFETY: this is the function.
        let agrees = workloads.iter_mut().all(|workload| unsafe { workload.agrees(entry) });
        ensure!(agrees, "with {}, `{function}` differs from the interpreter", describe(&tuning));
        Ok(Variant { tuning, assembly, entry, _code: code })
    };
    // Short samples in turn, and the best of each: other work on the machine only ever adds time.
    let gain = |old: &Variant, new: &Variant, samples: u32, workloads: &mut [Workload]| {
        let ratios = workloads.iter_mut().map(|workload| {
            // SAFETY: both are the function, and the caller has promised the rest.
            let mut sample = || [old.entry, new.entry].map(|entry| unsafe { workload.time(entry) });
            let [old, new] = (0..samples)
                .map(|_| sample())
                .fold([f64::MAX; 2], |best, now| [best[0].min(now[0]), best[1].min(now[1])]);
            (old / new).ln()
        });
        (ratios.sum::<f64>() / calls.len() as f64).exp()
    };

    let (untuned, mut best) = (build(Tuning::default(), &mut workloads)?, build(Tuning::default(), &mut workloads)?);
    let candidates: Vec<_> =
        KNOBS.iter().flat_map(|knob| (knob.candidates)().into_iter().map(move |value| (knob, value))).collect();
    let (mut seen, mut speed) = (std::collections::HashSet::from([untuned.assembly.clone()]), 1.0);
    for (number, &(knob, value)) in candidates.iter().enumerate() {
        let mut tuning = best.tuning.clone();
        *(knob.field)(&mut tuning) = Some(value);
        let variant = build(tuning, &mut workloads)?;
        let is_new = seen.insert(variant.assembly.clone());
        if is_new && [20, 200].into_iter().all(|samples| gain(&best, &variant, samples, &mut workloads) > LEAST_GAIN) {
            (speed, best) = (gain(&untuned, &variant, 200, &mut workloads), variant);
        }
        report(Progress { done: number + 1, total: candidates.len(), best: &describe(&best.tuning), speed });
    }
    Ok((best.tuning, speed))
}

fn describe(tuning: &Tuning) -> String {
    let settings: Vec<_> = file::settings(tuning).into_iter().map(|(name, value)| format!("{name}={value}")).collect();
    if settings.is_empty() { "the defaults".into() } else { settings.join(" ") }
}
