//! Traces each byte of a value back to memory, for the rules in `rules/words.isle`.

use flagmir_mir::{Function, Inst, Op, Type, Value};
use smallvec::SmallVec;

/// How many loads are remembered.
const WINDOW: usize = 64;
/// How many definitions one question may look through.
const SEARCH_LIMIT: u32 = 48;
/// The widest value that is traced.
const MOST_BYTES: usize = 16;

/// A byte of memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Source {
    pub base: Value,
    pub offset: i32,
}

#[derive(Clone, Copy)]
pub enum Word {
    Rising(Source, Type, i128),
    Falling(Source, Type, i128),
}

/// Lowest first; None is a zero.
type Bytes = [Option<Source>; MOST_BYTES];

/// Narrow loads of the current block that would still read the same.
#[derive(Default)]
pub struct RecentLoads(SmallVec<[Inst; 8]>);

fn size_of(f: &Function, value: Value) -> Option<usize> {
    let bits = usize::from(f.ty(value).int_bits()?);
    (bits.is_multiple_of(8) && bits <= 8 * MOST_BYTES).then_some(bits / 8)
}

impl RecentLoads {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes note of the block's next instruction with effects.
    pub fn pass(&mut self, f: &Function, inst: Inst) {
        if !f[inst].effects(None).only_reads() {
            self.clear();
        } else if f[inst].op == Op::Load && matches!(f.ty(f.result(inst)), Type::Int(8 | 16 | 32)) {
            if self.0.len() == WINDOW {
                self.0.remove(0);
            }
            self.0.push(inst);
        }
    }

    pub fn word_of(&self, f: &Function, x: Value, y: Value) -> Option<Word> {
        if self.0.len() < 2 {
            return None;
        }
        let bytes = self.joined(f, [x, y], &mut { SEARCH_LIMIT })?;
        let (low, high) = (bytes.iter().position(Option::is_some)?, bytes.iter().rposition(Option::is_some)?);
        let (run, count) = (&bytes[low..=high], high + 1 - low);
        let steps_by = |step| {
            let follows = |[a, b]: &[Option<Source>; 2]| {
                a.zip(*b).is_some_and(|(a, b)| a.base == b.base && a.offset.checked_add(step) == Some(b.offset))
            };
            run.array_windows().all(follows)
        };
        let (ty, shift) = (Type::Int(8 * count as u16), 8 * low as i128);
        match count {
            2 | 4 | 8 if steps_by(1) => Some(Word::Rising(bytes[low]?, ty, shift)),
            2 | 4 | 8 if steps_by(-1) => Some(Word::Falling(bytes[high]?, ty, shift)),
            _ => None,
        }
    }

    fn joined(&self, f: &Function, [x, y]: [Value; 2], budget: &mut u32) -> Option<Bytes> {
        let mut bytes = self.trace(f, x, budget)?;
        for (byte, other) in bytes.iter_mut().zip(self.trace(f, y, budget)?) {
            *byte = if other.is_some() { Some(byte.xor(other)?) } else { *byte };
        }
        Some(bytes)
    }

    fn trace(&self, f: &Function, value: Value, budget: &mut u32) -> Option<Bytes> {
        *budget = budget.checked_sub(1)?;
        let (inst, size, mut bytes) = (f.producer(value)?, size_of(f, value)?, Bytes::default());
        match f[inst].op {
            Op::Load if self.0.contains(&inst) => {
                for (at, byte) in (0..).zip(&mut bytes[..size]) {
                    *byte = Some(Source { base: f.arg(inst, 0), offset: f[inst].offset.checked_add(at)? });
                }
            }
            Op::Add | Op::Or | Op::Xor => bytes = self.joined(f, f.args(inst), budget)?,
            Op::ZExt => bytes = self.trace(f, f.arg(inst, 0), budget)?,
            Op::Bswap => {
                bytes = self.trace(f, f.arg(inst, 0), budget)?;
                bytes[..size].reverse();
            }
            Op::Shl => {
                let count = f.unsigned(f.arg(inst, 1)).filter(|&count| count % 8 == 0 && count / 8 < size as u128)?;
                let by = count as usize / 8;
                bytes[by..size].copy_from_slice(&self.trace(f, f.arg(inst, 0), budget)?[..size - by]);
            }
            _ => return None,
        }
        Some(bytes)
    }
}
