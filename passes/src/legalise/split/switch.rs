//! A switch on a legal key. A case that fits a key is its own; each other case gets one that is left over.

use flagmir_mir::{Emit, Inst, IntCond, Op, Result, Type, Values, bail};

use super::{Splitter, bits_of};

impl Splitter<'_> {
    pub(super) fn switch(&mut self, inst: Inst) -> Result<()> {
        let args: Values = self.out.f[inst].args.iter().map(|&arg| self.out.f.resolve(arg)).collect();
        let (value, ty) = (args[0], self.out.f.ty(args[0]));
        let is_wide = bits_of(ty) > self.widths.widest;
        let key_type = if is_wide { Type::Int(self.widths.widest) } else { self.widths.shape(ty).0 };
        let mut keys: Values = args.iter().map(|&arg| self.resize(arg, key_type, false)).collect();
        if is_wide {
            let key_bits = bits_of(key_type);
            let (near, far): (Vec<usize>, _) =
                (1..args.len()).partition(|&at| self.unsigned_bits(args[at]) <= key_bits);
            let taken = near.iter().filter_map(|&at| self.out.f.unsigned(keys[at]));
            let Some(no_case) = free_run(taken, far.len() as u128 + 1, key_bits) else {
                bail!(at self.place(), "this switch has too many cases for the target")
            };
            let high = self.op_imm(Op::LShr, value, key_bits);
            let mut is_own_key = self.icmp_imm(IntCond::Eq, high, 0);
            if !far.is_empty() {
                let distance = self.op_imm(Op::Sub, keys[0], no_case);
                let is_not_lent = self.icmp_imm(IntCond::Ugt, distance, far.len() as i128);
                is_own_key = self.and(is_own_key, is_not_lent);
            }
            let default = self.int(key_type, no_case);
            keys[0] = self.select(is_own_key, keys[0], default);
            for (at, key) in far.into_iter().zip(no_case + 1..) {
                keys[at] = self.int(key_type, key);
                let is_this = self.icmp(IntCond::Eq, value, args[at]);
                keys[0] = self.select(is_this, keys[at], keys[0]);
            }
        }
        self.out.f[inst].args = keys;
        self.append(inst);
        Ok(())
    }
}

/// The first of `length` consecutive keys that are not taken.
fn free_run(taken: impl Iterator<Item = u128>, length: u128, key_bits: u16) -> Option<i128> {
    let mut ends: Vec<u128> = taken.chain([1 << key_bits]).collect();
    ends.sort_unstable();
    let starts = std::iter::once(0).chain(ends.iter().map(|end| end + 1));
    starts.zip(&ends).find(|&(start, &end)| end - start >= length).map(|(start, _)| start as i128)
}
