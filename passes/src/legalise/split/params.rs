//! Block parameters. Words that only extend the lower ones on every edge are not passed, so that a double-width
//! carry goes round its loop as one word.

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::Flow;
use flagmir_mir::{Block, Def, Emit, Function, Value, Values};

use super::{Splitter, Widths, bits_of, fold};

/// For each illegal block parameter, how many bits hold it as an unsigned and as a signed number.
pub(super) struct KeptWords(SecondaryMap<Value, [u16; 2]>);

impl KeptWords {
    /// Loops seldom nest deeply enough to need more.
    const MOST_SWEEPS: usize = 6;

    pub fn new(f: &Function, flow: &Flow, widths: Widths) -> Self {
        let mut bits = SecondaryMap::<Value, [u16; 2]>::new();
        for _ in 0..Self::MOST_SWEEPS {
            let mut has_grown = false;
            for &block in &flow.order()[1..] {
                for (index, &param) in f[block].params.iter().enumerate() {
                    if widths.is_legal(f.ty(param)) {
                        continue;
                    }
                    let of = |arg| match f.def(arg) {
                        Def::Param(home) if home != f.entry() => bits[arg],
                        _ => [fold::unsigned_bits(f, arg), fold::signed_bits(f, arg)],
                    };
                    let most =
                        flow.incoming(f, block, index).map(of).fold([1, 1], |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
                    has_grown |= std::mem::replace(&mut bits[param], most) != most;
                }
            }
            if !has_grown {
                return Self(bits);
            }
        }
        Self(SecondaryMap::with_default([u16::MAX; 2]))
    }

    /// How many of the parameter's words are passed, and whether the rest are their sign.
    fn of(&self, f: &Function, param: Value, widths: Widths) -> (usize, bool) {
        let (word, count) = widths.shape(f.ty(param));
        let [unsigned, signed] = self.0[param].map(|bits| usize::from(bits.div_ceil(bits_of(word))).min(count));
        (unsigned.min(signed), signed < unsigned)
    }
}

impl Splitter<'_> {
    /// The block's new parameters, if they differ.
    pub(super) fn split_params(&mut self, block: Block, kept: &KeptWords) -> Option<Values> {
        if self.out.f[block].params.iter().all(|&param| self.is_legal(param)) {
            return None;
        }
        let mut params = Values::new();
        for param in self.out.f[block].params.clone() {
            if self.is_legal(param) {
                params.push(param);
                continue;
            }
            let ty = self.ty(param);
            let ((word, all), (count, signed)) = (self.widths.shape(ty), kept.of(self.out.f, param, self.widths));
            let words: Values = (0..count).map(|_| self.out.f.placeholder(word)).collect();
            params.extend_from_slice(&words);
            let value = if count == all { self.join(ty, &words) } else { self.wrap(ty, words, signed) };
            self.define(param, value);
        }
        Some(params)
    }

    pub(super) fn split_edges(&mut self, block: Block, kept: &KeptWords) {
        for index in 0..self.out.f[block].edges.len() {
            if self.out.f[block].edges[index].args.iter().all(|&arg| self.is_legal(arg)) {
                continue;
            }
            let (edge, mut args) = (self.out.f[block].edges[index].clone(), Values::new());
            for (at, arg) in edge.args.into_iter().enumerate() {
                let param = self.out.f[edge.to].params[at];
                let count = if self.is_legal(arg) { 1 } else { kept.of(self.out.f, param, self.widths).0 };
                args.extend_from_slice(&self.words(arg)[..count]);
            }
            self.out.f[block].edges[index].args = args;
        }
    }
}
