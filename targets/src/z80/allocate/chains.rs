//! Takes a bit from the shift that pushes it out of its byte, in place of fetching it again.
//!
//! Each word of a wide shift is selected alone, and starts by rotating its neighbour's edge bit into the carry. So does a
//! branch on the bit that a shift loses.
//!
//! ```text
//! rrc b2; rr b1; rr b0; srl b3; rr b2     =>      srl b3; rr b2; rr b1; rr b0
//! ```

use flagmir_mir::{Function, Type};

use super::program::{Action, Arg, Byte, Role};
use crate::z80::registers::CF;
use crate::z80::table::Key;

const WINDOW: usize = 32;

/// The byte whose edge bit the action leaves in the carry, and whether that is its top bit.
fn shifted_out(action: &Action) -> Option<(Byte, bool)> {
    let form = &action.form;
    let is_left = match form.key {
        _ if form.role != Role::Plain || form.args.iter().any(Arg::is_memory) => return None,
        Key::Srl | Key::Sra | Key::Rr => false,
        Key::Sla | Key::Rl => true,
        Key::AddWord | Key::AdcWord | Key::Add | Key::Adc if form.args[0] == form.args[1] => true,
        _ => return None,
    };
    Some((*form.args[0].bytes().last()?, is_left)).filter(|_| action.flags_out.is_empty())
}

/// The end of the actions from `start` on that hand the carry to each other, and the start of those up to it.
fn chain_round(actions: &[Action], at: usize) -> (usize, usize) {
    let is_linked = |next: usize| actions[next].flag_in.is_some_and(|flag| actions[next - 1].flags_out[..] == [flag]);
    let start = (1..=at).rev().find(|&next| !is_linked(next)).unwrap_or(0);
    (start, (at + 1..actions.len()).find(|&next| !is_linked(next)).unwrap_or(actions.len()))
}

/// Whether only rotations that are done for their carries need the action's result, and too few to bring a bit round.
fn serves_only_carries(actions: &[Action], mut at: usize, uses: &[u32]) -> bool {
    for _ in 0..7 {
        let form = &actions[at].form;
        match uses[form.results[0].bytes()[0].index()] {
            0 => return true,
            1 if let Some(next) = (at + 1..actions.len())
                .take(WINDOW)
                .find(|&next| actions[next].form.is(form.key) && actions[next].form.args[..] == form.results[..]) =>
            {
                at = next
            }
            _ => return false,
        }
    }
    false
}

pub fn join_shifts(actions: &mut Vec<Action>, uses: &mut [u32]) {
    let mut at = 0;
    while at < actions.len() {
        if join_at(actions, at, uses).is_none() {
            at += 1;
        }
    }
}

fn join_at(actions: &mut Vec<Action>, at: usize, uses: &mut [u32]) -> Option<()> {
    let form = &actions[at].form;
    let (&[Arg::Byte(byte)], &[Arg::Byte(rotated)], true) =
        (&form.args[..], &form.results[..], form.is(Key::Rrc) || form.is(Key::Rlc))
    else {
        return None;
    };
    let (wanted, (_, own_end)) = (Some((byte, form.key == Key::Rlc)), chain_round(actions, at));
    let near = at.saturating_sub(WINDOW)..actions.len().min(at + WINDOW);
    let last =
        near.into_iter().find(|&other| !(at..own_end).contains(&other) && shifted_out(&actions[other]) == wanted)?;
    let start = chain_round(actions, last).0;
    // The later chain moves up to the earlier one.
    let (to, moved) = if last < at { (last + 1, at..own_end) } else { (at, start..last + 1) };
    let is_made_between =
        |byte| actions[to..moved.start].iter().any(|action| action.form.defines().any(|made| made == byte));
    let is_free = |action: &Action| {
        action.form.role == Role::Plain
            && action.form.key.facts().effects.only_reads()
            && !action.form.args.iter().any(Arg::is_memory)
            && !action.form.reads().any(is_made_between)
    };
    // A carry that is read again after the chain would have to outlive all that the chain moves over.
    let stands_alone = |first: usize, end: usize| {
        let last = &actions[end - 1];
        actions[first].flag_in.is_none() && last.flags_out.is_empty() && last.passing_flags.is_empty()
    };
    let can_move = actions[moved.clone()].iter().all(is_free)
        && stands_alone(moved.start, moved.end)
        && actions[at].passing_flags.is_empty()
        && actions[last].passing_flags.is_empty();
    (can_move && own_end > at + 1 && actions[at].flags_out.len() == 1 && serves_only_carries(actions, at, uses))
        .then_some(())?;
    let shifted = *actions[last].form.results[0].bytes().last()?;
    actions[last].flags_out = std::mem::take(&mut actions[at].flags_out);
    // The next rotation's edge bit is the same in the shifted byte.
    let later = actions[at + 1..].iter_mut().take(WINDOW).flat_map(|action| &mut action.form.args);
    later.filter(|arg| **arg == Arg::Byte(rotated)).for_each(|arg| *arg = Arg::Byte(shifted));
    uses[shifted.index()] += uses[rotated.index()];
    actions[to..moved.end].rotate_right(moved.len());
    actions.remove(if last < at { to } else { to + moved.len() });
    Some(())
}

/// A branch on a byte's top or bottom bit needs no test if a shift has just left that in the carry.
pub fn branch_on_carry(f: &mut Function, actions: &mut Vec<Action>, is_private: impl Fn(flagmir_mir::Value) -> bool) {
    let [earlier @ .., test, branch] = &mut actions[..] else { return };
    let &[Arg::Byte(byte), Arg::Number(bit @ (0 | 7))] = &test.form.args[..] else { return };
    let is_alone = matches!(test.flags_out[..], [flag] if branch.flag_in == Some(flag) && is_private(flag));
    let shift = earlier.iter_mut().rev().take(WINDOW).find(|action| action.form.flags_written().contains(CF));
    if let Some(shift) =
        shift.filter(|shift| test.form.is(Key::Bit) && is_alone && shifted_out(shift) == Some((byte, bit == 7)))
    {
        let carry = f.placeholder(Type::Flag(CF));
        shift.flags_out.push(carry);
        (branch.flag_in, branch.form.key) = (Some(carry), if branch.form.key == Key::Jz { Key::Jnc } else { Key::Jc });
        actions.remove(actions.len() - 2);
    }
}
