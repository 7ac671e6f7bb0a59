//! Which instructions may run where the program would not have run them.

use flagmir_mir::analysis::alias::Address;
use flagmir_mir::{Def, Effects, Function, Inst, Linkage, Op};

use crate::Context;

/// Whether an instruction has no effect and cannot fail, whatever its variable operands hold.
pub(super) fn can_run_anywhere(f: &Function, cx: &Context, inst: Inst) -> bool {
    match f[inst].effects(None) {
        Effects::Pure => true,
        Effects::Partial => {
            let is_signed = matches!(f[inst].op, Op::SDiv | Op::SRem);
            f.signed(f[inst].args[1]).is_some_and(|divisor| divisor != 0 && !(is_signed && divisor == -1))
        }
        Effects::Reads => is_in_bounds(f, cx, inst),
        _ => false,
    }
}

fn is_in_bounds(f: &Function, cx: &Context, load: Inst) -> bool {
    let pointer_bits = cx.traits().pointer_bits;
    let address = Address::of(f, f.arg(load, 0), f[load].offset);
    let size = match f.def(address.base) {
        Def::Slot(slot) => f[slot].size.into(),
        Def::Symbol(symbol) if cx.symbols[symbol].linkage != Linkage::Weak => {
            cx.symbols[symbol].data.as_ref().map_or(0, |data| data.size(pointer_bits))
        }
        _ => 0,
    };
    let bytes = u64::from(f.ty(f.result(load)).bytes(pointer_bits));
    address.index.is_none() && u64::try_from(address.offset).is_ok_and(|offset| offset + bytes <= size)
}
