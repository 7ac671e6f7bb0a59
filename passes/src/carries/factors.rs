//! In straight-line products, a factor that comes back in each row would hold a register all the while. Where a multiplier
//! takes an operand from memory for nothing, each row loads it again.

use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::{Effects, Emit, Function, Inst, Op, Result, Sequence, Value, ValueMap};
use rustc_hash::FxHashMap;

use crate::Context;

/// With fewer products than this, there are registers enough.
const LEAST_PRODUCTS: usize = 12;
/// How many loads are remembered at once.
const WINDOW: usize = 64;

pub fn reload_factors(f: &mut Function, cx: &mut Context) -> Result<()> {
    if !cx.target.multiplies_from_memory() {
        return Ok(());
    }
    let mut aliases = None;
    for block in f.layout.clone() {
        if f[block].insts.iter().filter(|&&inst| f[inst].op == Op::UMulW).count() < LEAST_PRODUCTS {
            continue;
        }
        let aliases = aliases.get_or_insert_with(|| Aliases::new(f, &cx.flow(f), cx.traits().pointer_bits));
        // The loads that would still read the same, and the number of the last product that each value was a factor of.
        let (mut current, mut last_use) = (Vec::<Inst>::new(), FxHashMap::<Value, usize>::default());
        let (mut number, mut map) = (0, ValueMap::default());
        Sequence::rebuild(f, block, |out, inst| {
            match (out.f[inst].op, out.f[inst].effects(None)) {
                (Op::Load, Effects::Reads) => {
                    current.drain(..usize::from(current.len() == WINDOW));
                    current.push(inst);
                }
                (_, Effects::Writes | Effects::Unknown) => current.retain(|&load| {
                    aliases.read_by(out.f, load).is_some_and(|read| !aliases.may_write(out.f, inst, &read))
                }),
                (Op::UMulW, _) => {
                    number += 1;
                    let factors: [Value; 2] = out.f.args(inst);
                    let since = factors.map(|factor| last_use.insert(factor, number).map_or(0, |last| number - last));
                    let side = usize::from(since[1] > since[0]);
                    let load = out.f.producer(factors[side]).filter(|load| since[side] > 1 && current.contains(load));
                    if let Some(copy) = load.map(|load| out.f.copy_inst(load, &mut map)) {
                        out.append(copy);
                        out.f[inst].args[side] = out.f.result(copy);
                    }
                }
                _ => {}
            }
            out.append(inst);
        });
    }
    Ok(())
}
