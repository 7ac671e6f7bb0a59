//! Work on a large module's functions, spread over threads. Results never depend on how many there are.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Function, Result};

static THREADS: AtomicUsize = AtomicUsize::new(1);

/// Sets how many threads each compilation in this process may use. It starts as 1; 0 means one for each core.
pub fn set_threads(count: usize) {
    THREADS.store(count, Ordering::Relaxed);
}

fn threads() -> usize {
    if THREADS.load(Ordering::Relaxed) == 0 {
        // Counting the cores reads several files, so it is done late, and once.
        set_threads(std::thread::available_parallelism().map_or(1, usize::from));
    }
    THREADS.load(Ordering::Relaxed)
}

/// Cuts functions into a few runs, each with enough instructions to be worth a thread.
pub fn batches(functions: &[Function]) -> Vec<Range<usize>> {
    const MOST_BATCHES: usize = 32;
    const FEWEST_INSTRUCTIONS: usize = 150;
    let total: usize = functions.iter().map(|f| f.insts.len()).sum();
    let (mut batches, mut start, mut size) = (Vec::new(), 0, 0);
    for (at, f) in functions.iter().enumerate() {
        size += f.insts.len();
        if size >= FEWEST_INSTRUCTIONS.max(total / MOST_BATCHES) || at + 1 == functions.len() {
            batches.push(start..at + 1);
            (start, size) = (at + 1, 0);
        }
    }
    batches
}

/// The result of `work` for each job, in order. Each job comes with its size, so that large ones can start first.
pub fn map<T: Send, R: Send>(jobs: Vec<(usize, T)>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let count = if jobs.len() > 1 { threads().min(jobs.len()) } else { 1 };
    let mut results: Vec<Option<R>> = jobs.iter().map(|_| None).collect();
    let mut waiting: Vec<_> = jobs.into_iter().zip(&mut results).collect();
    waiting.sort_by_key(|((size, _), _)| *size);
    let waiting = Mutex::new(waiting);
    let next = || waiting.lock().expect("nothing panics with the lock").pop();
    let drain = || std::iter::from_fn(next).for_each(|((_, job), result)| *result = Some(work(job)));
    std::thread::scope(|scope| {
        // If a thread cannot start, the others do its share.
        (1..count).for_each(|_| drop(std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, drain)));
        drain();
    });
    results.into_iter().flatten().collect()
}

/// The result of light work on each function, or the first function's error.
pub fn map_functions<R: Send>(functions: &[Function], work: impl Fn(&Function) -> Result<R> + Sync) -> Result<Vec<R>> {
    const FEWEST_INSTRUCTIONS: usize = 3000;
    if functions.iter().map(|f| f.insts.len()).sum::<usize>() < FEWEST_INSTRUCTIONS {
        return functions.iter().map(work).collect();
    }
    map(functions.iter().map(|f| (f.insts.len(), f)).collect(), work).into_iter().collect()
}
