//! Shuffles, seen as moves of bytes, so that one instruction on wider lanes is found when there is one.

use flagmir_mir::{Emit, Inst, Type, Value};

use super::Selector;
use crate::aarch64::neon::WHOLE;
use crate::aarch64::table::Size::{B16, D2};
use crate::aarch64::table::{Mn, Size};

const BYTES: usize = 16;

/// For each byte of the result, the operand that it comes from and its place there.
type Sources = [(Value, usize); BYTES];

/// For a lane of the result and the number of lanes, the lane that it takes, counting through both operands.
type Pattern = fn(usize, usize) -> usize;

const INTERLEAVINGS: [(Mn, Pattern); 6] = [
    (Mn::Zip1, |lane, count| lane / 2 + lane % 2 * count),
    (Mn::Zip2, |lane, count| lane / 2 + lane % 2 * count + count / 2),
    (Mn::Uzp1, |lane, _| 2 * lane),
    (Mn::Uzp2, |lane, _| 2 * lane + 1),
    (Mn::Trn1, |lane, count| (lane & !1) + lane % 2 * count),
    (Mn::Trn2, |lane, count| (lane | 1) + lane % 2 * count),
];

fn expand(operands: [Value; 2], width: usize, pattern: impl Fn(usize) -> usize) -> Sources {
    std::array::from_fn(|byte| {
        let source = pattern(byte / width) * width + byte % width;
        (operands[source / BYTES], source % BYTES)
    })
}

impl Selector<'_, '_> {
    pub(super) fn shuffle(&mut self, inst: Inst, ty: Type) -> Value {
        let ([a, b], f) = (self.f().args(inst), self.f());
        let lane = |lane: usize| f.unsigned(f[inst].args[2 + lane]).unwrap_or(0) as usize;
        let wanted = expand([a, b], BYTES / ty.lanes(), lane);
        let mut orders = [[a, b], [b, a], [a, a], [b, b]].into_iter();
        orders.find_map(|operands| self.in_one_step(&wanted, operands, ty)).unwrap_or_else(|| self.look_up(&wanted, ty))
    }

    fn in_one_step(&mut self, wanted: &Sources, operands @ [first, _]: [Value; 2], ty: Type) -> Option<Value> {
        let start = wanted[0].1;
        if *wanted == expand(operands, 1, |byte| start + byte) {
            return Some(if start == 0 {
                first
            } else {
                self.with_constants(Mn::Ext, B16, &operands, &[start as i64], ty)
            });
        }
        for size in Size::ARRANGEMENTS.into_iter().rev() {
            let (width, count) = (size.bytes() as usize, BYTES / size.bytes() as usize);
            let is = |pattern: &dyn Fn(usize) -> usize| *wanted == expand(operands, width, pattern);
            if is(&|_| start / width) {
                return Some(self.with_constants(Mn::Dup, size, &[first], &[(start / width) as i64], ty));
            }
            if let Some(&(mn, _)) = INTERLEAVINGS.iter().find(|(_, pattern)| is(&|lane| pattern(lane, count))) {
                return Some(self.lanewise(mn, size, &operands, ty));
            }
            let changed = (0..count).find(|&lane| wanted[lane * width] != (first, lane * width)).unwrap_or(0);
            let source = wanted[changed * width].1 / width;
            if is(&|lane| if lane == changed { count + source } else { lane }) {
                return Some(self.insert(size, (first, changed as i64), (operands[1], Some(source as i64)), ty));
            }
        }
        None
    }

    /// Uses each operand as a table. An index beyond it gives zero in the first, and keeps its byte in the second.
    fn look_up(&mut self, wanted: &Sources, ty: Type) -> Value {
        let first = wanted[0].0;
        let indices = self.indices(wanted, first);
        let part = self.lanewise(Mn::Tbl, B16, &[first, indices], ty);
        let Some(&(second, _)) = wanted.iter().find(|source| source.0 != first) else { return part };
        let indices = self.indices(wanted, second);
        self.lanewise(Mn::Tbx, B16, &[part, second, indices], ty)
    }

    fn indices(&mut self, wanted: &Sources, table: Value) -> Value {
        let bytes = u128::from_le_bytes(wanted.map(|(value, at)| if value == table { at as u8 } else { u8::MAX }));
        let (low, high) = (self.s.out.int(WHOLE, bytes as i64), self.number((bytes >> 64) as i64));
        self.insert(D2, (low, 1), (high, None), WHOLE)
    }
}
