//! A column: adders that add up one word, and whose flags are only ever added together.
//!
//! Such adders may be regrouped at will. The word and the total of the flags depend only on the operands.

use flagmir_mir::analysis::UseCounts;
use flagmir_mir::{Emit, Function, Inst, Op, Sequence, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::sums::Term;

/// For a flag whose only use is as a term of a sum: that sum, and whether the flag is subtracted.
pub(super) type Destinations = FxHashMap<Value, (Value, bool)>;

pub(super) struct Column {
    /// In order; the last gives the word.
    pub adders: SmallVec<[Inst; 3]>,
    /// What the others are subtracted from, if they are subtracted.
    pub minuend: Option<Value>,
    pub words: SmallVec<[Value; 4]>,
    pub bits: SmallVec<[Value; 2]>,
}

const MOST_ADDERS: usize = 4;

pub(super) fn is_adder(f: &Function, inst: Inst) -> bool {
    matches!(f[inst].op, Op::AddC | Op::SubB) && super::word_width(f, f.result(inst)).is_some()
}

impl Column {
    /// The column that ends in this adder. It takes in an adder that feeds it if `is_near` that.
    pub fn ending_in(
        f: &Function,
        uses: &UseCounts,
        destinations: &Destinations,
        last: Inst,
        is_near: impl Fn(Inst) -> bool,
    ) -> Self {
        let subtracts = f[last].op == Op::SubB;
        let mut column = Self { adders: SmallVec::new(), minuend: None, words: SmallVec::new(), bits: SmallVec::new() };
        let destination = destinations.get(&f[last].results[1]);
        // The minuend's side holds only subtractions and the other only additions, so that all flags count alike.
        let mut pending: SmallVec<[Term; 8]> =
            smallvec::smallvec![Term { value: f.result(last), negative: !subtracts }];
        while let Some(Term { value, negative: is_added }) = pending.pop() {
            let belongs = |&inst: &Inst| {
                f[inst].op == if is_added { Op::AddC } else { Op::SubB }
                    && uses.of(value) == 1
                    && destination.is_some()
                    && destinations.get(&f[inst].results[1]) == destination
                    && is_near(inst)
                    && column.adders.len() < MOST_ADDERS
            };
            match f.producer(value).filter(|inst| *inst == last || belongs(inst)) {
                Some(inst) => {
                    let [a, b, bit] = f.args(inst);
                    column.adders.insert(0, inst);
                    column.bits.extend(Some(bit).filter(|&bit| !f.is_zero(bit)));
                    pending.extend([Term { value: b, negative: true }, Term { value: a, negative: is_added }]);
                }
                None if is_added => column.words.push(value),
                None => column.minuend = Some(value),
            }
        }
        column.bits.reverse();
        column
    }

    /// How many carries in the column could take, were it to have this many words.
    pub fn room(&self, words: usize) -> usize {
        (words + usize::from(self.minuend.is_some())).saturating_sub(1)
    }

    /// Like [`Column::rebuild`], with the first word and the only bit left to the last adder. The flags of the others then
    /// do not depend on them.
    pub fn rebuild_with_late_carry(&self, out: &mut Sequence) {
        let (old, no_carry) = (out.f.result(self.adders[self.adders.len() - 1]), out.bool(false));
        let mut words = self.minuend.iter().chain(&self.words[1..]).chain(&self.words[..1]).copied();
        let (mut total, ty) = (words.next().expect("there is a word"), out.f.ty(old));
        for (number, (&adder, word)) in self.adders.iter().zip(words).enumerate() {
            let (bit, flag) =
                (if number + 1 == self.adders.len() { self.bits[0] } else { no_carry }, out.f[adder].results[1]);
            let (sum, new_flag) = out.op_pair(
                if self.minuend.is_some() { Op::SubB } else { Op::AddC },
                &[total, word, bit],
                [ty, Type::I1],
            );
            out.f.replace(flag, new_flag);
            total = sum;
        }
        out.f.replace(old, total);
    }

    /// Adds the words in order, then subtracts. Each bit has its own adder, so the old ones are enough for them.
    pub fn rebuild(&self, out: &mut Sequence) {
        let last = *self.adders.last().expect("a column has an adder");
        let (old, no_carry) = (out.f.result(last), out.bool(false));
        let (ty, count) = (out.f.ty(old), self.room(self.words.len()).max(self.bits.len()).max(1));
        let zero = out.int(ty, 0);
        let (mut words, mut bits) = (self.words.iter().copied(), self.bits.iter().copied());
        let mut total = words.next().unwrap_or(zero);
        for (number, &adder) in self.adders.iter().enumerate() {
            let (mut flag, bit) = (no_carry, bits.next().unwrap_or(no_carry));
            if number < count {
                (total, flag) = match self.minuend.filter(|_| number + 1 == count) {
                    Some(minuend) => out.subb(minuend, total, bit),
                    None => out.op_pair(Op::AddC, &[total, words.next().unwrap_or(zero), bit], [ty, Type::I1]),
                };
            }
            out.f.replace(out.f[adder].results[1], flag);
        }
        out.f.replace(old, total);
    }
}
