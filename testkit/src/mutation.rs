//! Small random changes to a function, to make near misses of what a pass looks for.

use flagmir_mir::{Def, Function, Inst, Op};

use crate::random::Dice;

/// Changes one operand, offset, operation or condition. The result may be invalid or undefined.
pub fn mutate(f: &mut Function, dice: &mut Dice) {
    let inst: Inst = dice.pick(&f.all_insts().collect::<Vec<_>>());
    let mut values = Vec::new();
    f.layout.iter().for_each(|&block| f.for_each_use(block, |value| values.push(value)));
    // An address made from the wrong symbol could land in another object, which the interpreter would not notice.
    values.retain(|&value| !matches!(f.def(value), Def::Symbol(_)));
    let (block, choice) = (dice.pick(&f.layout), dice.below(60) as usize);
    let mut change = |f: &mut Function, value| match f.signed(value) {
        Some(number) => f.constant(f.ty(value), number + dice.pick(&[-8, -2, -1, 1, 2, 8])),
        None if !f.is_computed(value) => value,
        None => dice.pick(&values.iter().copied().filter(|&other| f.ty(other) == f.ty(value)).collect::<Vec<_>>()),
    };
    match f[inst].op {
        Op::Load | Op::Store if choice % 2 == 0 => f[inst].offset += 8,
        Op::Add if choice % 2 == 0 => f[inst].op = Op::Or,
        Op::ICmp(cond) if choice % 2 == 0 => f[inst].op = Op::ICmp(cond.inverse()),
        Op::Branch | Op::Jump => {
            let Some(edge) = f[block].edges.iter().rposition(|edge| !edge.args.is_empty()) else { return };
            let at = choice % f[block].edges[edge].args.len();
            f[block].edges[edge].args[at] = change(f, f[block].edges[edge].args[at]);
        }
        _ => {
            let Some(at) = choice.checked_rem(f[inst].args.len()) else { return };
            f[inst].args[at] = change(f, f[inst].args[at]);
        }
    }
}
