//! One call of the function that is being tuned: its arguments, and what the interpreter says that it must leave.

use std::time::{Duration, Instant};

use flagmir_mir::eval::Bits;
use flagmir_mir::{Module, Result};

use crate::{Argument, interpret};

pub(super) const MOST_ARGUMENTS: usize = 6;

/// A function ignores integer arguments beyond its own.
pub(super) type Entry = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u8; 64]);

pub(super) struct Workload {
    before: Vec<Argument>,
    after: Vec<Argument>,
    result: Option<(Bits, u16)>,
    /// Each array, on cache lines of its own.
    arrays: Vec<Vec<Line>>,
    /// How many calls take long enough to time.
    calls: u32,
}

impl Workload {
    pub fn new(module: &Module, function: &str, before: &[Argument], result_bits: Option<u16>) -> Result<Self> {
        let mut after = before.to_vec();
        let result = interpret(module, function, &mut after)?.pop().zip(result_bits);
        let lines =
            |argument: &Argument| if let Argument::Array(_, bytes) = argument { bytes.len().div_ceil(64) } else { 0 };
        Ok(Self {
            arrays: before.iter().map(|argument| vec![Line([0; 64]); lines(argument)]).collect(),
            before: before.to_vec(),
            after,
            result,
            calls: 1,
        })
    }

    /// Puts the arrays as they were, and gives the arguments.
    fn reset(&mut self) -> [u64; MOST_ARGUMENTS] {
        let mut words = [0; MOST_ARGUMENTS];
        for ((argument, lines), word) in self.before.iter().zip(&mut self.arrays).zip(&mut words) {
            *word = match argument {
                Argument::Number(bits) => bits.low() as u64,
                Argument::Array(_, bytes) => {
                    lines
                        .iter_mut()
                        .zip(bytes.chunks(64))
                        .for_each(|(line, part)| line.0[..part.len()].copy_from_slice(part));
                    lines.as_mut_ptr().expose_provenance() as u64
                }
            };
        }
        words
    }

    /// # Safety
    ///
    /// `entry` must be the function, compiled.
    pub unsafe fn agrees(&mut self, entry: Entry) -> bool {
        let [a, b, c, d, e, f] = self.reset();
        // SAFETY: the interpreter has run the function on these arguments, and found it defined.
        let result = unsafe { entry(a, b, c, d, e, f) };
        let holds = |(argument, lines): (&Argument, &Vec<Line>)| match argument {
            Argument::Array(_, bytes) => lines.iter().flat_map(|line| &line.0).take(bytes.len()).eq(bytes),
            Argument::Number(_) => true,
        };
        self.result.as_ref().is_none_or(|(bits, width)| *bits == Bits::from_signed(result.into(), *width))
            && self.after.iter().zip(&self.arrays).all(holds)
    }

    /// The seconds that a call takes.
    ///
    /// # Safety
    ///
    /// As for [`Workload::agrees`], and the function must stay defined when it is called again on what it has left.
    pub unsafe fn time(&mut self, entry: Entry) -> f64 {
        const LONG_ENOUGH: Duration = Duration::from_micros(10);
        loop {
            let ([a, b, c, d, e, f], start) = (self.reset(), Instant::now());
            // SAFETY: by the caller's promise.
            (0..self.calls).for_each(|_| _ = unsafe { entry(a, b, c, d, e, f) });
            if start.elapsed() >= LONG_ENOUGH {
                return start.elapsed().as_secs_f64() / f64::from(self.calls);
            }
            self.calls *= 2;
        }
    }
}
