//! Local improvements of allocated code.

use flagmir_mir::target::Units;
use flagmir_mir::{Block, Function, Inst, InstData};

use super::registers::*;
use super::step::{Operand, Step};
use super::table::Key;

pub fn improve(f: &mut Function, block: Block, live_after: &[Units]) {
    let mut kept: Vec<Inst> = Vec::with_capacity(live_after.len());
    for (inst, live) in std::mem::take(&mut f[block].insts).into_iter().zip(live_after) {
        let step = Step::of(f, inst);
        let before = kept.last().and_then(|&last| Step::of(f, last));
        match (before, step) {
            (_, Some(step)) if step == Step::copy(A.into(), Operand::Constant(0)) && live.is_empty() => {
                rewrite(f, inst, Step::new(Key::Zero, &[A], &[]))
            }
            (Some(before), Some(step)) if undoes(before, step) => {
                kept.pop();
                continue;
            }
            (Some(before), Some(step)) if let Some(both) = as_word_load(before, step) => {
                kept.pop();
                rewrite(f, inst, both);
            }
            _ => {}
        }
        kept.push(inst);
    }
    sink_counter(f, &mut kept);
    f[block].insts = kept;
}

/// For instructions that name no flags.
fn rewrite(f: &mut Function, inst: Inst, step: Step) {
    f[inst] = InstData { place: f[inst].place, ..step.write(f) };
}

/// Two loads of constants that fill a pair.
fn as_word_load(first: Step, second: Step) -> Option<Step> {
    let (Key::Ld, Key::Ld, Some(one), Some(other)) = (first.key, second.key, first.results[0], second.results[0])
    else {
        return None;
    };
    let Operand::Constant(value) = first.args[0] else { return None };
    let next = match second.args[0] {
        Operand::Constant(next) => next,
        from => (from == one.into()).then_some(value)?,
    };
    let [low, high] = if one > other { [value, next] } else { [next, value] };
    let word = Operand::Constant(low & 255 | (high & 255) << 8);
    (one.0 ^ other.0 == 1 && cell(one) & MAIN != 0).then(|| Step::new(Key::LdWord, &[pair_of(one.index())], &[word]))
}

fn undoes(first: Step, second: Step) -> bool {
    match (first.key, second.key) {
        (Key::Ex, Key::Ex) | (Key::Exx, Key::Exx) | (Key::DecSp, Key::IncSp) => true,
        (Key::IncWord, Key::DecWord) | (Key::DecWord, Key::IncWord) => first.args == second.args,
        (Key::Push, Key::Pop) => first.args[0].reg() == second.results[0],
        _ => false,
    }
}

/// Moves `dec b` down to the block's branch, where the two can become DJNZ.
fn sink_counter(f: &Function, insts: &mut [Inst]) {
    let body = insts.len() - 1;
    let is_in_the_way = |step: Step| {
        let flags = step.key.facts().flags;
        let used = step.args.iter().fold(step.written(), |all, arg| all | arg.cells());
        used & cell(B) != 0 || !(flags.reads | flags.writes()).is_empty() || step.args[0] == Operand::Reg(AF)
    };
    if let Some(at) = insts[..body].iter().rposition(|&inst| Step::of(f, inst).is_none_or(is_in_the_way))
        && Step::of(f, insts[at]) == Some(Step::on(Key::Dec, B))
    {
        insts[at..body].rotate_left(1);
    }
}
