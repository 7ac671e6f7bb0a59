//! Prepares a [`Program`]'s actions: drops the bytes that nothing needs, reuses flags, and moves loads and steps down to
//! where they are wanted, so that fewer bytes are live.

use cranelift_entity::EntitySet;
use flagmir_mir::analysis::UseCounts;
use flagmir_mir::target::Units;
use flagmir_mir::{Effects, Function, Type, Value};
use rustc_hash::FxHashMap;

use super::chains;
use super::program::{Action, Arg, Byte, Form, Program, Role};
use crate::z80::registers::{CF, ZF};
use crate::z80::step::key_of;
use crate::z80::table::Key;

/// How far a search for a neighbour looks.
const WINDOW: usize = 48;

pub fn tidy(f: &mut Function, program: &mut Program) {
    share_results(program);
    drop_dead_bytes(f, program);
    let mut uses = vec![0u32; program.classes.len()];
    for code in program.order.iter().map(|&block| &program.blocks[block]) {
        let read = code.actions.iter().flat_map(|action| action.form.reads());
        read.chain(code.args.iter().copied().filter(|arg| arg.is_computed())).for_each(|byte| uses[byte.index()] += 1);
    }
    let flag_uses = UseCounts::new(f);
    for &block in &program.order {
        let code = &mut program.blocks[block];
        chains::join_shifts(&mut code.actions, &mut uses);
        chains::branch_on_carry(f, &mut code.actions, |flag| flag_uses.of(flag) == 1);
        sink(&mut code.actions, f[block].edges.len() != 1);
        reuse_zero_flags(f, &mut code.actions);
        update_in_memory(&mut code.actions, &uses);
        attach_loads(&mut code.actions, &uses);
        raise_steps(&mut code.actions);
        let mut live = code.live_flags[1];
        let units = |flags: &[Value]| flags.iter().filter_map(|&flag| f.ty(flag).unit()).collect::<Units>();
        for action in code.actions.iter_mut().rev() {
            action.passing_flags = live - units(&action.flags_out);
            live = action.passing_flags | units(action.flag_in.as_slice());
        }
        code.live_flags[0] = live;
    }
}

/// A step from a step that nothing else uses starts where that one did.
pub fn join_steps(f: &mut Function) {
    let uses = UseCounts::new(f);
    let is_step = |f: &Function, inst| key_of(f, inst).is_some_and(|(key, _)| key == Key::Step);
    for block in f.layout.clone() {
        for inst in f[block].insts.clone().into_iter().filter(|&inst| is_step(f, inst)).collect::<Vec<_>>() {
            let [between, second] = f.args(inst);
            let Some(earlier) = f.producer(between).filter(|&earlier| is_step(f, earlier)) else { continue };
            let [from, first] = f.args(earlier);
            let [first, second] = [first, second].map(|by| f.signed(by).unwrap_or(0) as i16 as i128);
            if uses.of(between) == 1 && first * second < 0 {
                f[inst].args = [from, f.constant(Type::I16, first + second)][..].into();
            }
        }
    }
}

/// Whether the action may change memory, or must stay on its side of every access.
fn writes_memory(action: &Action) -> bool {
    let in_place = action.form.key.facts().works_in_place() && action.form.args.first().is_some_and(Arg::is_memory);
    match action.form.role {
        Role::Plain => {
            action.volatile || in_place || action.form.key == Key::Cpir || !action.form.key.facts().effects.only_reads()
        }
        _ => true,
    }
}

/// A quotient and a remainder of the same operands come from one division.
fn share_results(program: &mut Program) {
    let mut same = FxHashMap::<Byte, Byte>::default();
    for &block in &program.order {
        let code = &mut program.blocks[block];
        let mut divisions: Vec<Form> = Vec::new();
        for action in &mut code.actions {
            for byte in action.form.args.iter_mut().flat_map(Arg::bytes_mut).filter(|_| !same.is_empty()) {
                *byte = same.get(byte).copied().unwrap_or(*byte);
            }
            let form = &action.form;
            if [Key::DivByte, Key::DivWord, Key::SteadyDiv].into_iter().any(|key| form.is(key)) {
                match divisions.iter().rev().take(WINDOW).find(|earlier| earlier.args == form.args) {
                    Some(earlier) => same.extend(form.defines().zip(earlier.defines())),
                    None => divisions.push(form.clone()),
                }
            }
        }
        code.args.iter_mut().for_each(|arg| *arg = same.get(arg).copied().unwrap_or(*arg));
    }
}

/// The action on low bytes alone, if that gives the low byte of its result.
fn on_low_bytes(action: &Action) -> Option<Form> {
    let form = &action.form;
    let low = |arg: &Arg| arg.bytes().first().map(|&byte| Arg::Byte(byte));
    let key = match (form.key, form.args.get(1)) {
        _ if form.role != Role::Plain => return None,
        (Key::AddWord, _) => Key::Add,
        (Key::AdcWord, _) => Key::Adc,
        (Key::SubWord, _) => Key::Sub,
        (Key::SbcWord, _) => Key::Sbc,
        (Key::Step, Some(&Arg::Number(by))) => {
            let (result, from) = (low(&form.results[0])?, low(&form.args[0])?);
            return match by {
                1 | -1 if action.passing_flags.without(CF).is_empty() => {
                    Some(Form::new(if by == 1 { Key::Inc } else { Key::Dec }, &[result], &[from]))
                }
                _ if action.passing_flags.is_empty() => {
                    Some(Form::new(Key::Add, &[result], &[from, Arg::Byte(Byte::number(by as u8))]))
                }
                _ => None,
            };
        }
        (Key::LoadWord, _) if !action.volatile => {
            return Some(Form::new(Key::Ld, &[low(&form.results[0])?], &form.args));
        }
        _ => return None,
    };
    Some(Form::new(key, &[low(&form.results[0])?], &[low(&form.args[0])?, low(&form.args[1])?]))
}

fn drop_dead_bytes(f: &Function, program: &mut Program) {
    let mut actions: Vec<&Action> = Vec::new();
    let (mut maker, mut flag_maker) = (vec![None; program.classes.len()], FxHashMap::default());
    let mut passed = FxHashMap::<Byte, Vec<Byte>>::default();
    let (mut needed_flags, mut pending_flags) = (EntitySet::<Value>::new(), Vec::new());
    let mut whole: Vec<usize> = Vec::new();
    for &block in &program.order {
        for action in &program.blocks[block].actions {
            action.form.defines().for_each(|byte| maker[byte.index()] = Some(actions.len()));
            flag_maker.extend(action.flags_out.iter().map(|&flag| (flag, actions.len())));
            whole.extend(writes_memory(action).then_some(actions.len()));
            actions.push(action);
        }
        for edge in &f[block].edges {
            pending_flags.extend(edge.args.iter().filter(|&&arg| f.ty(arg).unit().is_some()));
            for (&param, &arg) in program.blocks[edge.to].params.iter().zip(&program.blocks[block].args) {
                passed.entry(param).or_default().push(arg);
            }
        }
    }
    let (mut needed, mut pending) = (vec![false; maker.len()], Vec::<Byte>::new());
    let mut is_whole = vec![false; actions.len()];
    loop {
        if let Some(at) = whole.pop() {
            if !std::mem::replace(&mut is_whole[at], true) {
                pending.extend(actions[at].form.reads());
                pending_flags.extend(actions[at].flag_in);
            }
        } else if let Some(flag) = pending_flags.pop() {
            whole.extend(flag_maker.get(&flag).filter(|_| needed_flags.insert(flag)));
        } else if let Some(byte) = pending.pop() {
            if !byte.is_computed() || std::mem::replace(&mut needed[byte.index()], true) {
                continue;
            }
            pending.extend(passed.get(&byte).into_iter().flatten());
            let Some(at) = maker[byte.index()] else { continue };
            match on_low_bytes(actions[at]).filter(|low| low.results[0] == Arg::Byte(byte)) {
                Some(low) => {
                    pending.extend(low.reads());
                    pending_flags.extend(actions[at].flag_in);
                }
                None => whole.push(at),
            }
        } else {
            break;
        }
    }
    let mut is_whole = is_whole.into_iter();
    for &block in &program.order {
        if let [edge] = &f[block].edges[..] {
            let mut params = program.blocks[edge.to].params.clone().into_iter();
            program.blocks[block].args.retain(|_| params.next().is_some_and(|param| needed[param.index()]));
        }
        program.blocks[block].actions.retain_mut(|action| {
            action.flags_out.retain(|flag| needed_flags.contains(*flag));
            let is_needed = action.form.defines().any(|byte| needed[byte.index()]);
            let is_whole = is_whole.next().expect("there is one for each action");
            if is_needed && !is_whole {
                action.form = on_low_bytes(action).expect("only its low byte was marked");
            }
            is_needed || is_whole
        });
    }
    program.order.iter().for_each(|&block| program.blocks[block].params.retain(|param| needed[param.index()]));
}

/// Moves loads and addresses down to their first use, and then steps down past the uses of what they step from.
fn sink(actions: &mut [Action], has_terminator: bool) {
    let end = actions.len() - usize::from(has_terminator);
    for is_step in [false, true] {
        for at in (0..end).rev() {
            let form = &actions[at].form;
            let is_load = (form.is_load() || form.is(Key::LoadWord)) && !actions[at].volatile;
            if if is_step { !form.is(Key::Step) } else { !is_load && !form.is(Key::Lea) } {
                continue;
            }
            let stops = |later: &Action| {
                let is_in_call = !matches!(later.form.role, Role::Plain | Role::Barrier);
                later.form.reads().any(|byte| form.defines().any(|own| own == byte))
                    || is_in_call
                    || (is_load && writes_memory(later))
            };
            let later = &actions[at + 1..end.min(at + 1 + WINDOW)];
            let stop = later.iter().position(stops);
            let later = &later[..stop.unwrap_or(later.len())];
            let shares_source = |later: &Action| later.form.reads().any(|byte| form.reads().any(|own| own == byte));
            let distance = match (is_step, stop) {
                (true, _) => later.iter().rposition(shares_source).map_or(0, |last| last + 1),
                // Loads that reach the same place keep their order.
                (false, Some(_)) => later.iter().rposition(|later| !later.form.is_load()).map_or(0, |last| last + 1),
                (false, None) => 0,
            };
            actions[at..=at + distance].rotate_left(1);
        }
    }
}

/// Moves a pointer's step up to its last access, which may have gone part of the way.
fn raise_steps(actions: &mut [Action]) {
    for at in 0..actions.len() {
        let Some(&Arg::Word(pointer)) = actions[at].form.args.first().filter(|_| actions[at].form.is(Key::Step)) else {
            continue;
        };
        let uses_it = |action: &Action| action.reads().chain(action.form.defines()).any(|byte| pointer.contains(&byte));
        let last = (at.saturating_sub(WINDOW)..at).rfind(|&earlier| uses_it(&actions[earlier]));
        if let Some(last) = last.filter(|&last| {
            actions[last]
                .loads
                .iter()
                .chain([&actions[last].form])
                .flat_map(|form| &form.args)
                .any(|arg| matches!(arg, Arg::At(_, 1..)))
        }) {
            actions[last + 1..=at].rotate_right(1);
        }
    }
}

/// Takes Z from the instruction that made a byte, in place of testing it.
fn reuse_zero_flags(f: &Function, actions: &mut Vec<Action>) {
    let mut at = 0;
    while at < actions.len() {
        let test = &actions[at];
        at += 1;
        if !test.form.is(Key::Test) || !test.flags_out.iter().all(|&flag| f.ty(flag).unit() == Some(ZF)) {
            continue;
        }
        let (tested, start) = (test.form.args[0], at.saturating_sub(WINDOW));
        let Some(maker) = (start..at).rfind(|&maker| actions[maker].form.results[..] == [tested]) else { continue };
        let (key, between) = (actions[maker].form.key, &actions[maker + 1..at - 1]);
        use Key::*;
        let sets_zero =
            matches!(key, Add | Adc | Sub | Sbc | And | Or | Xor | Inc | Dec | Neg | Sla | Srl | Sra | Rl | Rr);
        if !sets_zero
            || actions[maker].form.role != Role::Plain
            || actions[maker].flags_out.iter().any(|&flag| f.ty(flag).unit() != Some(CF))
        {
            continue;
        }
        let is_unused = || between.iter().all(|action| action.form.reads().all(|byte| Arg::Byte(byte) != tested));
        if between.iter().all(|action| !action.form.flags_written().contains(ZF)) {
            let test = actions.remove(at - 1);
            actions[maker].flags_out.extend(test.flags_out);
        } else if matches!(key, Inc | Dec) && is_unused() {
            actions[at - 1].form = actions[maker].form.clone();
            actions.remove(maker);
        } else {
            continue;
        }
        at -= 1;
    }
}

/// A load, a change and a store back become one instruction.
fn update_in_memory(actions: &mut Vec<Action>, uses: &[u32]) {
    for at in (2..actions.len()).rev() {
        let [load, change, store] = &actions.get(at - 2..=at).unwrap_or(&[]) else { continue };
        let is_private = |arg: &Arg| matches!(arg, Arg::Byte(byte) if uses[byte.index()] == 1);
        let facts = change.form.key.facts();
        if load.form.is_load()
            && store.form.is(Key::Store)
            && change.form.role == Role::Plain
            && facts.works_in_place()
            && !(load.volatile || store.volatile)
            && (load.form.args[0], load.form.results[0]) == (store.form.args[1], change.form.args[0])
            && change.form.results[..] == [store.form.args[0]]
            && [&load.form.results[0], &store.form.args[0]].into_iter().all(is_private)
            && facts.effects == Effects::Pure
        {
            let memory = load.form.args[0];
            actions.remove(at);
            actions.remove(at - 2);
            actions[at - 2].form.results.clear();
            actions[at - 2].form.args[0] = memory;
        }
    }
}

/// Gives each action the loads just before it that nothing else uses.
fn attach_loads(actions: &mut Vec<Action>, uses: &[u32]) {
    let mut kept: Vec<Action> = Vec::with_capacity(actions.len());
    for mut action in actions.drain(..) {
        let is_own = |load: &mut Action, action: &Action| {
            let is_private = |byte: Byte| uses[byte.index()] == 1 && action.form.reads().any(|read| read == byte);
            load.form.is_load() && !load.volatile && load.loads.is_empty() && load.form.defines().all(is_private)
        };
        let can_take =
            action.form.role == Role::Plain && !writes_memory(&action) && !action.form.args.iter().any(Arg::is_memory);
        while let Some(load) = kept.pop_if(|load| can_take && is_own(load, &action)) {
            action.loads.insert(0, load.form);
        }
        kept.push(action);
    }
    *actions = kept;
}
