//! Loads from constant data.

use flagmir_mir::eval::Bits;
use flagmir_mir::{Def, Function, Inst, Item, Linkage, Op, Symbols, Type, Value};

/// How many items of the data are searched.
const MAX_ITEMS: usize = 1024;

/// What the instruction gives, if it is a load from a constant place in constant data.
pub(super) fn constant_load(f: &mut Function, symbols: &Symbols, pointer_bits: u16, inst: Inst) -> Option<Value> {
    let (Op::Load, Def::Symbol(symbol), false) = (f[inst].op, f.def(f[inst].args[0]), f[inst].volatile) else {
        return None;
    };
    let data =
        symbols[symbol].data.as_ref().filter(|data| !data.writable && symbols[symbol].linkage != Linkage::Weak)?;
    let (ty, start) = (Some(f.ty(f.result(inst))).filter(|ty| !ty.is_vector())?, u64::try_from(f[inst].offset).ok()?);
    let end = start + u64::from(ty.bytes(pointer_bits));
    let mut bytes = Vec::new();
    for (at, item) in data.placed_items(pointer_bits).take(MAX_ITEMS).take_while(|&(at, _)| at < end) {
        let wanted = start.saturating_sub(at) as usize..item.size(pointer_bits).min(end - at) as usize;
        match *item {
            _ if wanted.is_empty() => {}
            Item::Bytes(ref given) => bytes.extend_from_slice(&given[wanted]),
            Item::Zeros(_) => bytes.resize(bytes.len() + wanted.len(), 0),
            Item::Address(to, addend) => {
                return (at == start && ty == Type::Ptr && addend == 0).then(|| f.symbol_address(to));
            }
        }
    }
    let bits = ty.bits(pointer_bits);
    let number = (bytes.len() as u64 == end - start).then(|| Bits::from_bytes(&bytes, bits))?.to_signed(bits)?;
    Some(f.constant(ty, number))
}
