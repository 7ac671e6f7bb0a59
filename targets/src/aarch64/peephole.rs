//! Fewer instructions: neighbouring loads and stores become pairs, and moves that move nothing go.

use flagmir_mir::{Block, Emit, Function, Inst, InstData, Sequence};

use super::immediates::fits_pair;
use super::table::{Form, Key, Mn, Size};
use crate::lowering::Address;

pub(super) fn improve(f: &mut Function, block: Block) {
    Sequence::rebuild(f, block, |out, inst| {
        let Some(key) = Key::of(out.f, inst) else { return out.append(inst) };
        let is_whole_move = key.mn == Mn::Mov && key.form == Form::R && key.size != Size::W;
        if is_whole_move && out.f.arg(inst, 0) == out.f.result(inst) {
            return;
        }
        match out.insts.last().and_then(|&previous| Some((previous, paired(out.f, previous, inst, key)?))) {
            Some((previous, pair)) => out.f[previous] = pair,
            None => out.append(inst),
        }
    });
}

/// The instruction that does two of these.
pub(super) fn pair_of(key: Key) -> Option<Key> {
    let mn = match key.mn {
        Mn::Ldr => Mn::Ldp,
        Mn::Str => Mn::Stp,
        _ => return None,
    };
    Some(Key { mn, ..key }).filter(|pair| pair.exists())
}

fn paired(f: &Function, first: Inst, second: Inst, key: Key) -> Option<InstData> {
    let pair = pair_of(key).filter(|_| f[first].op == f[second].op && !f[first].volatile && !f[second].volatile)?;
    let (low, high) =
        if f[first].offset < f[second].offset { (&f[first], &f[second]) } else { (&f[second], &f[first]) };
    let stored = usize::from(key.mn == Mn::Str);
    let address = Address::of(low, stored);
    let are_adjacent = high.args[stored] == address.base
        && f.reg(address.base).is_some()
        && i64::from(high.offset) - i64::from(low.offset) == i64::from(key.size.bytes());
    let are_independent = f[first].results.iter().all(|&result| result != address.base && result != f.result(second));
    (are_adjacent && are_independent && fits_pair(address.offset.into(), key.size)).then(|| InstData {
        results: low.results.iter().chain(&high.results).copied().collect(),
        place: f[first].place,
        ..address.between(pair, &[low.args[0], high.args[0]][..2 * stored], &[])
    })
}
