//! Which bytes are live where, which of them share a home in the frame, and how often each block runs.

use flagmir_mir::analysis::Flow;
use flagmir_mir::{Block, Function};
use rustc_hash::FxHashMap;

use super::program::{Action, Arg, Byte, Form, Program, Role};
use crate::z80::table::Key;

/// How often a loop is taken to go round.
const TRIPS: f64 = 10.0;
/// The most bytes that share a home.
const LARGEST_CLASS: usize = 24;

pub fn weigh_blocks(f: &Function, flow: &Flow, program: &mut Program) {
    program.blocks[f.entry()].weight = 1.0;
    for &block in flow.order() {
        let mut weight = program.blocks[block].weight;
        let this = flow.loop_of(block);
        let trips = |this| {
            // The outer half of a counter that was split in two seldom goes round.
            let header = flow[this].header;
            let is_bare = program.blocks[header].actions.is_empty() && f[header].edges.len() == 1;
            let own = flow[this].blocks.iter().filter(|&&block| flow.loop_of(block) == Some(this));
            if is_bare && own.take(8).map(|&block| program.blocks[block].actions.len()).sum::<usize>() <= 3 {
                1.2
            } else {
                TRIPS
            }
        };
        let stays = |to| this.is_none_or(|this| flow.contains(this, to));
        let leaves = f[block].edges.iter().any(|edge| !stays(edge.to));
        let trips = this.filter(|&this| leaves || flow[this].header == block).map_or(1.0, trips);
        if this.is_some_and(|this| flow[this].header == block) {
            weight *= trips;
        }
        weight = if f.is_small { 1.0 } else { weight.clamp(0.05, 1e7) };
        program.blocks[block].weight = weight;
        let enters = |to: Block| {
            flow.depth(to) > flow.depth(block) || f[to].edges.iter().any(|edge| flow.depth(edge.to) > flow.depth(block))
        };
        let odds = |to| {
            if !stays(to) {
                1.0 / (trips - 1.0)
            } else if enters(to) {
                4.0
            } else {
                1.0
            }
        };
        let odds: Vec<f64> = f[block].edges.iter().map(|edge| odds(edge.to)).collect();
        for (edge, share) in
            f[block].edges.iter().zip(&odds).filter(|(edge, _)| flow.number(edge.to) > flow.number(block))
        {
            program.blocks[edge.to].weight += weight * share / odds.iter().sum::<f64>();
        }
    }
}

/// Where a byte is defined: position 0 is among the parameters, and an action's is one more than its index.
type Site = (Block, usize);

struct Ranges {
    defined: Vec<Option<Site>>,
    last_use: FxHashMap<(Block, Byte), usize>,
}

impl Ranges {
    /// Also fills each block's `live_in`.
    fn new(flow: &Flow, program: &mut Program) -> Self {
        let (mut defined, mut last_use) = (vec![None; program.classes.len()], FxHashMap::default());
        let mut users: Vec<(Byte, Block)> = Vec::new();
        for &block in &program.order {
            let code = &program.blocks[block];
            code.params.iter().for_each(|param| defined[param.index()] = Some((block, 0)));
            for (at, action) in code.actions.iter().enumerate() {
                last_use.extend(action.reads().map(|byte| ((block, byte), at + 1)));
                action.form.defines().for_each(|byte| defined[byte.index()] = Some((block, at + 1)));
            }
            last_use.extend(code.args.iter().filter(|arg| arg.is_computed()).map(|&arg| ((block, arg), usize::MAX)));
        }
        users.extend(last_use.keys().map(|&(block, byte)| (byte, block)));
        let params = program
            .order
            .iter()
            .flat_map(|&block| program.blocks[block].params.iter().map(move |&param| (param, block)));
        users.extend(params);
        // In the order of the bytes, so that each list is sorted and its last entry tells whether it has been reached.
        users.sort_unstable();
        program.order.iter().for_each(|&block| program.blocks[block].live_in.clear());
        for (byte, block) in users {
            let (home, position) = defined[byte.index()].expect("what is used is defined");
            let mut pending = vec![block];
            while let Some(block) = pending.pop() {
                let live_in = &mut program.blocks[block].live_in;
                if live_in.last() != Some(&byte) && (block != home || position == 0) {
                    live_in.push(byte);
                    for from in flow.predecessors(block).iter().filter(|_| block != home) {
                        last_use.insert((from.block, byte), usize::MAX);
                        pending.push(from.block);
                    }
                }
            }
        }
        Self { defined, last_use }
    }

    /// Whether `earlier` is still needed once `later` has a value.
    fn outlives(&self, program: &Program, earlier: Byte, later: Byte) -> bool {
        let (Some((block, position)), Some((home, start))) =
            (self.defined[later.index()], self.defined[earlier.index()])
        else {
            return true;
        };
        let code = &program.blocks[block];
        let last = self.last_use.get(&(block, earlier)).copied().unwrap_or(0);
        let is_read_after = |recipe: &Vec<Form>| {
            let rest = recipe.iter().skip_while(|form| form.defines().all(|byte| byte != later)).skip(1);
            rest.flat_map(Form::reads).any(|byte| byte == earlier)
        };
        match (home == block, code.is_live(earlier)) {
            (true, _) if start == position => true,
            (true, _) if start > position => false,
            (false, false) => false,
            _ => {
                last > position
                    || (position > 0
                        && last == position
                        && code.actions[position - 1].recipes.iter().any(is_read_after))
            }
        }
    }
}

/// Finds what is live, and lets parameters share the homes of their arguments where no two are live together.
pub fn analyse(f: &Function, flow: &Flow, program: &mut Program) {
    let mut ranges = Ranges::new(flow, program);
    let mut jumps: Vec<Block> =
        program.order.iter().copied().filter(|&block| !program.blocks[block].args.is_empty()).collect();
    jumps.sort_by_key(|&block| std::cmp::Reverse(flow.depth(block)));
    let mut members = FxHashMap::<u32, Vec<Byte>>::default();
    for &block in &jumps {
        let params = program.blocks[f[block].edges[0].to].params.clone();
        for (param, arg) in
            params.into_iter().zip(program.blocks[block].args.clone()).filter(|(_, arg)| arg.is_computed())
        {
            let classes = [param, arg].map(|byte| program.class(byte));
            let [first, second] = classes.map(|class| members.get(&class).cloned().unwrap_or(vec![Byte(class)]));
            let meet =
                |&a: &Byte| second.iter().any(|&b| ranges.outlives(program, a, b) || ranges.outlives(program, b, a));
            if classes[0] != classes[1] && first.len() + second.len() <= LARGEST_CLASS && !first.iter().any(meet) {
                second.iter().for_each(|byte| program.classes[byte.index()] = classes[0]);
                members.insert(classes[0], [first, second].concat());
            }
        }
    }
    if jumps.into_iter().filter(|&block| rename_endangered(f, program, block)).count() > 0 {
        ranges = Ranges::new(flow, program);
    }
    for &block in &program.order {
        mark_dying(&mut program.blocks[block].actions, |byte| {
            ranges.last_use.get(&(block, byte)).copied().unwrap_or(0)
        });
    }
}

/// An argument whose home is that of another parameter could be overwritten before it is read, so it gets a new one.
fn rename_endangered(f: &Function, program: &mut Program, block: Block) -> bool {
    let (params, args) = (&program.blocks[f[block].edges[0].to].params, program.blocks[block].args.clone());
    let owners: FxHashMap<u32, Byte> =
        params.iter().zip(&args).map(|(&param, &arg)| (program.class(param), arg)).collect();
    let mut renamed = FxHashMap::<Byte, Byte>::default();
    for (at, &arg) in args.iter().enumerate() {
        if owners.get(&program.class(arg)).is_some_and(|&owner| owner != arg) {
            program.blocks[block].args[at] = *renamed.entry(arg).or_insert_with(|| {
                let new = program.fresh();
                let code = &mut program.blocks[block];
                let mut form = Form::with_role(Role::Rename, Key::Ld, &[Arg::Byte(new)], &[Arg::Byte(arg)]);
                form.live_flags = code.live_flags[1];
                code.actions.push(Action {
                    recipes: vec![vec![form.clone()]],
                    ..Action::new(form, f[f.terminator(block)].place)
                });
                new
            });
        }
    }
    !renamed.is_empty()
}

fn mark_dying(actions: &mut [Action], last_use: impl Fn(Byte) -> usize) {
    // What dies between here and the end of the coming call.
    let mut passed: Vec<Byte> = Vec::new();
    for (at, action) in actions.iter_mut().enumerate().rev() {
        let reads: Vec<Byte> = action.reads().collect();
        for recipe in &mut action.recipes {
            for index in 0..recipe.len() {
                let (form, rest) = recipe[index..].split_first_mut().expect("the index is in range");
                let is_needed = |byte: Byte| {
                    let next =
                        rest.iter().find(|later| later.reads().chain(later.defines()).any(|other| other == byte));
                    next.map_or(last_use(byte) > at + 1, |next| next.reads().any(|other| other == byte))
                };
                form.dying = form.reads().chain(form.defines()).filter(|&byte| !is_needed(byte)).collect();
            }
            // A recipe need not read every operand.
            let unread = |byte: &&Byte| {
                last_use(**byte) <= at + 1 && !recipe.iter().flat_map(Form::reads).any(|read| read == **byte)
            };
            let unread: Vec<Byte> = reads.iter().filter(unread).copied().collect();
            recipe[0].dying.extend(unread);
        }
        match action.form.role {
            Role::Fixed(_) => passed = action.recipes[0][0].dying.to_vec(),
            Role::Shelter(_) => action.recipes[0][0].dying = std::mem::take(&mut passed).into(),
            _ if passed.len() < 64 => passed.extend(reads.into_iter().filter(|&byte| last_use(byte) == at + 1)),
            _ => {}
        }
    }
}
