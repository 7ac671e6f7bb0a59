//! Register allocation.
//!
//! Almost every instruction wants A or HL, so a value seldom stays in one register, and which instructions are best
//! depends on where their operands happen to be. So the allocator searches: it follows the few best states of the machine
//! through the code, and tries each recipe for each instruction, with each way to bring its operands and to save what it
//! overwrites. A live range is split wherever that is cheaper. From empty registers any instruction can be done, so the
//! search always ends with an allocation.
//!
//! Loops go first, from the inside out, and the code round a loop conforms to it. Callees go before their callers, who
//! then know which registers survive a call.

mod block_moves;
mod chains;
mod check;
mod edges;
mod entry;
mod frame;
mod headers;
mod liveness;
mod lower;
mod moves;
mod perform;
mod program;
mod recipes;
mod state;
mod tidy;
mod walk;
mod wishes;

use cranelift_entity::{EntitySet, SecondaryMap};
use flagmir_mir::analysis::Flow;
use flagmir_mir::target::{Reg, RegSet};
use flagmir_mir::{Block, Def, Function, Item, Linkage, Op, Result, Signature, Symbol, Symbols, ensure};
use rustc_hash::FxHashMap;

use self::edges::Plan;
use self::headers::{Demands, Problem};
use self::program::{Byte, Program, Role, Wish};
use self::state::{ALTERNATES, Contents, DEEPEST, Event, File, Prices, STACK, Search, State};
use self::walk::{LAST_WIDE_WORK, NARROW, Outcome, Region, Setting, Walk};
use super::Z80;
use super::abi::{Contract, Place, is_word};
use super::registers::*;
use super::table::Key;

/// The beam's width times the number of actions, for the code that is kept.
const FINAL_EFFORT: usize = 1200;
/// The work that a small function's loops may share, in trying headers. Larger functions get less, so that time stays
/// about linear.
const TRIAL_WORK: usize = 90_000;

/// What is known of the module's functions as callees.
struct Callees<'a> {
    z80: &'a Z80,
    /// The signatures of the private functions that are only ever called directly.
    private: FxHashMap<Symbol, Signature>,
    contracts: FxHashMap<Symbol, Contract>,
    clobbers: FxHashMap<Symbol, Cells>,
}

impl<'a> Callees<'a> {
    fn new(z80: &'a Z80, functions: &[Function], symbols: &Symbols) -> Self {
        let is_plain = |f: &Function| {
            f.signature.params.iter().all(|param| !matches!(param.role, flagmir_mir::Role::ByVal { .. }))
        };
        let own = functions.iter().filter(|f| {
            symbols[f.symbol].linkage == Linkage::Private && f.signature.convention.is_none() && is_plain(f)
        });
        let mut private: FxHashMap<Symbol, Signature> = own.map(|f| (f.symbol, f.signature.clone())).collect();
        for item in symbols.iter().flat_map(|(_, entry)| &entry.data).flat_map(|data| &data.items) {
            if let Item::Address(symbol, _) = item {
                private.remove(symbol);
            }
        }
        for f in functions {
            let on_edges =
                f.layout.iter().flat_map(|&block| &f[block].edges).flat_map(|edge| &edge.args).map(|&arg| (arg, None));
            let in_code = f.all_insts().flat_map(|inst| {
                let signature = if let Op::Call(signature) = f[inst].op { Some(&f[signature]) } else { None };
                f[inst].args.iter().enumerate().map(move |(at, &arg)| (arg, signature.filter(|_| at == 0)))
            });
            for (value, call) in in_code.chain(on_edges) {
                let Def::Symbol(symbol) = f.def(value) else { continue };
                if !call.zip(private.get(&symbol)).is_some_and(|(call, own)| call.has_types_of(own)) {
                    private.remove(&symbol);
                }
            }
        }
        Self { z80, private, contracts: FxHashMap::default(), clobbers: FxHashMap::default() }
    }

    /// Asking for a private function's contract fixes it.
    fn contract(&mut self, callee: Option<Symbol>, signature: &Signature) -> Result<Contract> {
        let mut contract = Contract::standard(signature, self.z80.convention)?;
        if let Some(symbol) = callee.filter(|symbol| self.private.contains_key(symbol)) {
            let proposed = Self::in_registers(signature, &contract)?;
            contract = self.contracts.entry(symbol).or_insert(proposed).clone();
        }
        contract.clobbers =
            callee.and_then(|symbol| self.clobbers.get(&symbol).copied()).unwrap_or(contract.clobbers | ALTERNATES);
        Ok(contract)
    }

    /// As many parameters in registers as fit.
    fn in_registers(signature: &Signature, standard: &Contract) -> Result<Contract> {
        let mut taken = 0;
        let place = |ty| {
            let candidates: &[Reg] = if is_word(ty) { &[HL, DE, BC] } else { &[A, C, B, E, D, L, H] };
            candidates.iter().copied().find(|&reg| cell(reg) & taken == 0).inspect(|&reg| taken |= cell(reg))
        };
        let registers: Vec<Option<Reg>> = signature.param_types().map(place).collect();
        let results = match signature.results[..] {
            [only] => vec![if is_word(only.ty) { HL } else { A }],
            _ => standard.results.clone(),
        };
        Contract::new(signature, &registers, results, signature.results.len() < 2)
    }
}

/// The positions of the functions, each after those that it calls unless they call it too.
fn callees_first(functions: &[Function]) -> Vec<usize> {
    let positions: FxHashMap<Symbol, usize> = functions.iter().enumerate().map(|(at, f)| (f.symbol, at)).collect();
    let (mut order, mut is_seen) = (Vec::new(), vec![false; functions.len()]);
    let mut pending: Vec<(usize, bool)> = (0..functions.len()).rev().map(|at| (at, false)).collect();
    while let Some((at, is_done)) = pending.pop() {
        if is_done {
            order.push(at);
        } else if !std::mem::replace(&mut is_seen[at], true) {
            let f = &functions[at];
            let callees =
                f.all_insts().filter(|&inst| matches!(f[inst].op, Op::Call(_))).map(|inst| f.def(f[inst].args[0]));
            let known =
                callees.filter_map(|def| if let Def::Symbol(symbol) = def { positions.get(&symbol) } else { None });
            pending.extend([(at, true)].into_iter().chain(known.map(|&callee| (callee, false))));
        }
    }
    order
}

pub(super) fn allocate(z80: &Z80, functions: &mut [Function], symbols: &Symbols, reserved: RegSet) -> Result<()> {
    let free = reserved.iter().try_fold(INDEX, |free, reg| {
        ensure!(is_index(reg), "z80 can reserve `ix` and `iy`, but not `{}`", REGISTERS[reg.index()].name);
        Ok(free & !state::both(cell(reg).trailing_zeros() as usize))
    })?;
    let mut callees = Callees::new(z80, functions, symbols);
    for at in callees_first(functions) {
        let (f, entry) = (&mut functions[at], |symbol| &symbols[symbol]);
        let clobbers = allocate_function(f, &mut callees, free)
            .map_err(|error| error.at(f.place).in_function(entry(f.symbol).name()))?;
        if entry(f.symbol).linkage != Linkage::Weak {
            callees.clobbers.insert(f.symbol, clobbers);
        }
    }
    Ok(())
}

/// Gives the registers that the function changes. `free` has the index registers that are not reserved.
fn allocate_function(f: &mut Function, callees: &mut Callees, free: Cells) -> Result<Cells> {
    f.split_critical_edges();
    f.lay_out_in_order(&Flow::new(f));
    block_moves::replace_loops(f);
    tidy::join_steps(f);
    let flow = Flow::new(f);
    f.lay_out_in_order(&flow);
    let was_fixed = callees.contracts.contains_key(&f.symbol);
    let mut contract = callees.contract(Some(f.symbol), &f.signature)?;
    let mut is_recursive = false;
    let mut program = lower::lower(f, &flow, &contract, &mut |callee, signature| {
        is_recursive |= callee == Some(f.symbol);
        callees.contract(callee, signature)
    })?;
    let chooses_contract = callees.private.contains_key(&f.symbol) && !was_fixed && !is_recursive;
    tidy::tidy(f, &mut program);
    recipes::write_recipes(f, &mut program)?;
    liveness::analyse(f, &flow, &mut program);
    liveness::weigh_blocks(f, &flow, &mut program);

    // IX must be kept for the caller, so it points to the frame, and IY holds data.
    let frame_pointer = [IX, IY].into_iter().find(|&reg| free & cell(reg) != 0);
    let file = |index: Cells, frame_pointer| File {
        bytes: GENERAL | if callees.z80.has_halves { index } else { 0 },
        index,
        frame_pointer,
        has_exx: callees.z80.has_exx,
    };
    let usual = file(free & !frame_pointer.map_or(0, cell), frame_pointer);
    let mut best = Allocation::search(f, &flow, &program, usual, contract.clone(), chooses_contract);
    if best.has_frame && flow.has_loops() && free != INDEX && free != 0 {
        // The only index register may be of more use for data.
        let other = Allocation::search(f, &flow, &program, file(free, None), contract, chooses_contract);
        best = if other.cost < best.cost { other } else { best };
    }
    contract = best.contract.clone();
    let code = frame::Code::new(f, &flow, &program, best, free)?;
    check::check(f, &flow, &program, &code, &contract)?;
    let clobbers = code.clobbers;
    code.write(f);
    if chooses_contract {
        callees.contracts.insert(f.symbol, contract);
    }
    Ok(clobbers)
}

struct Allocation<'a> {
    blocks: SecondaryMap<Block, Vec<Event<'a>>>,
    contract: Contract,
    file: File,
    cost: f64,
    has_frame: bool,
}

/// The registers that an event may change.
fn written_by(event: &Event) -> Cells {
    let (step, called) = match *event {
        Event::Move(step) => (step, None),
        Event::Perform(Some(step), _, form) => {
            (step, if let Role::Fixed(fixed) = &form.role { Some(fixed) } else { None })
        }
        _ => return 0,
    };
    match called {
        Some(fixed) => fixed.results.iter().fold(fixed.clobbers, |all, cell| all | 1 << cell),
        None => step.written() & !cell(F) | if step.key == Key::Exx { ALTERNATES } else { 0 },
    }
}

impl<'a> Allocation<'a> {
    fn search(
        f: &Function,
        flow: &Flow,
        program: &'a Program,
        file: File,
        contract: Contract,
        chooses_contract: bool,
    ) -> Self {
        let (prices, trace) = (Prices::new(f.is_small, &file), vec![(0, Event::Enter(f.entry()))]);
        let mut search = Search {
            program,
            file,
            prices,
            weight: 1.0,
            flags: Default::default(),
            limit: f64::INFINITY,
            patience: 0,
            work: 0,
            trace,
        };
        let (plans, wishes, last_needed, positions) = Default::default();
        let mut setting = Setting { f, flow, plans, wishes, last_needed, positions };
        let mut regions = SecondaryMap::<Block, Vec<Block>>::new();
        for (at, &block) in program.order.iter().enumerate() {
            setting.positions[block] = at;
            f[block]
                .edges
                .iter()
                .map(|edge| edge.to)
                .chain([block])
                .for_each(|to| setting.last_needed[to] = at + usize::from(to != block));
            let mut owners = std::iter::successors(flow.loop_of(block), |&this| flow[this].parent)
                .map(|this| flow[this].header)
                .chain([f.entry()]);
            let own = owners.next().expect("the entry owns what no loop does");
            [Some(own), owners.next().filter(|_| own == block)]
                .into_iter()
                .flatten()
                .for_each(|owner| regions[owner].push(block));
        }
        let mut this = Self { blocks: SecondaryMap::new(), contract, file, cost: 0.0, has_frame: !f.slots.is_empty() };
        let size =
            |blocks: &[Block]| blocks.iter().map(|&block| program.blocks[block].actions.len() + 1).sum::<usize>();
        let total = size(&program.order);
        let width = (FINAL_EFFORT / total).clamp(2, 32);
        let heat = |header: Block| program.blocks[header].weight.sqrt();
        let total_heat: f64 = flow.loops().map(|this| heat(flow[this].header)).sum();
        let arrival =
            if chooses_contract { FxHashMap::default() } else { entry::register_bytes(program, &this.contract) };
        let arrival: FxHashMap<u32, usize> =
            arrival.into_iter().map(|(byte, cell)| (program.class(byte), cell)).collect();
        for inner in flow.loops() {
            let header = flow[inner].header;
            let region = Region { this: Some(inner), nodes: std::mem::take(&mut regions[header]) };
            let work = (TRIAL_WORK * 120 / total.max(120)) as f64 * heat(header) / total_heat;
            this.plan_loop(&mut search, &mut setting, &region, &arrival, [work as usize, width]);
        }
        let region = Region { this: None, nodes: std::mem::take(&mut regions[f.entry()]) };
        let demands = gather(&mut setting, program, &region);
        if chooses_contract {
            this.choose_contract(program, &prices, &demands);
        }
        let starts = search.entries(f.entry(), &this.contract, this.has_frame);
        let outcome =
            Walk::run(&mut search, &setting, &region, starts, width, f64::INFINITY).expect("there is no bound");
        this.keep(outcome);
        this
    }

    /// Gives the registers that the code changes.
    fn keep(&mut self, outcome: Outcome<'a>) -> Cells {
        let (mut current, mut touched) = (None, 0);
        for event in outcome.events {
            touched |= written_by(&event);
            match event {
                Event::Enter(block) => current = Some(block),
                _ => self.blocks[current.expect("a trace starts with its block")].push(event),
            }
        }
        (self.cost, self.has_frame) = (self.cost + outcome.cost, self.has_frame | outcome.has_frame);
        touched
    }

    fn plan_loop(
        &mut self,
        search: &mut Search<'a>,
        setting: &mut Setting,
        region: &Region,
        arrival: &FxHashMap<u32, usize>,
        [work, width]: [usize; 2],
    ) {
        let (program, prices, header) = (search.program, search.prices, region.nodes[0]);
        let (code, flow) = (&program.blocks[header], setting.flow);
        let mut used = code.params.clone();
        let mut touched = 0;
        for &block in &region.nodes {
            if flow.loop_of(block) == region.this {
                let own = &program.blocks[block];
                used.extend(own.actions.iter().flat_map(|action| action.reads()).chain(own.args.iter().copied()));
            } else {
                used.extend(&setting.plans[block].used);
                touched |= setting.plans[block].touched;
            }
        }
        used.retain(|&byte| code.is_live(byte));
        used.sort_unstable();
        used.dedup();
        let demands = gather(setting, program, region);
        let entries = flow.predecessors(header).iter().filter(|from| flow.number(from.block) < flow.number(header));
        let entered: f64 = entries.map(|from| program.blocks[from.block].weight).sum();
        let entry = |byte: Byte, cell: Option<usize>| {
            entered
                * match (cell, arrival.get(&program.class(byte))) {
                    (None, _) => {
                        if byte.is_constant() {
                            0.0
                        } else {
                            prices.memory
                        }
                    }
                    (Some(STACK..), _) => 0.5 * prices.pop + prices.copy,
                    (Some(cell), _) if 1 << cell & GENERAL == 0 => 1.3 * prices.pop,
                    _ if byte.is_constant() => 1.25 * prices.copy,
                    (Some(cell), Some(&arrives)) if cell == arrives => 0.0,
                    (Some(cell), Some(&arrives)) if cell ^ arrives == 6 => 0.5 * prices.copy,
                    (_, arrives) => {
                        if arrives.is_some() {
                            prices.copy
                        } else {
                            0.2 * prices.copy
                        }
                    }
                }
        };
        let words = headers::group(program, &used, &demands);
        let mut problem =
            Problem::new(program, &prices, &words, &demands, Problem::loop_locations(&self.file), &code.params, &entry);
        problem.restrict_bytes(&self.file);
        let has_frame = self.has_frame;
        let run = |search: &mut Search<'a>, contents: &Contents, width, bound| {
            let held = (0..contents.cells.len()).filter(|&cell| contents.cells[cell] != Byte::NONE);
            let stored = used.iter().filter(|&&byte| contents.is_at_home(byte)).map(|&byte| entry(byte, None));
            let cost = held.map(|cell| entry(contents.cells[cell], Some(cell))).chain(stored).sum();
            search.trace.truncate(1);
            let start = State { contents: *contents, cost, ceiling: DEEPEST, has_frame, ..State::default() };
            Walk::run(search, setting, region, vec![start], width, bound)
        };
        let (start, mut best) = (search.work, None::<Outcome>);
        let size: usize = region.nodes.iter().map(|&block| program.blocks[block].actions.len() + 1).sum();
        let contents = problem.refine((work / (400 * size)).clamp(1, 12), |contents| {
            // The estimates at the exits are below zero, and the bound is on what is paid.
            let bound = best.as_ref().map_or(f64::INFINITY, |best| best.cost + entered * 12.0 * prices.memory);
            let outcome = run(search, contents, NARROW.min(width), bound);
            let better = outcome.filter(|outcome| best.as_ref().is_none_or(|best| outcome.cost < best.cost));
            let is_better = better.is_some();
            best = better.or(best.take());
            (is_better, search.work - start < work)
        });
        let mut outcome = best.expect("the first trial has no bound");
        if width > NARROW && search.work < LAST_WIDE_WORK {
            outcome =
                run(search, &contents, width, f64::INFINITY).filter(|wide| wide.cost < outcome.cost).unwrap_or(outcome);
        }
        let (exits, has_frame) = (std::mem::take(&mut outcome.exits), outcome.has_frame);
        let held = (0..STACK).filter(|&cell| contents.cells[cell] != Byte::NONE).fold(0, |all, cell| all | 1 << cell);
        touched |= self.keep(outcome) | held;
        // An index register is filled whole.
        touched |= ((touched | touched >> 1) & HIGH_HALVES & !self.file.bytes) * 3;
        setting.wishes[header].on_entry = wishes::wishes_for(&contents.cells).into_iter().collect();
        setting.plans[header] = Plan { header: contents, used, touched: touched & !cell(F), exits, has_frame };
    }

    /// Moves a private function's parameters to the registers in which it wants them.
    fn choose_contract(&mut self, program: &Program, prices: &Prices, demands: &Demands) {
        let placed = || {
            program
                .params
                .iter()
                .zip(&self.contract.params)
                .enumerate()
                .filter(|(_, (_, place))| matches!(place, Place::Reg(_)))
        };
        let words: Vec<_> =
            placed().map(|(_, (bytes, _))| [bytes[0], bytes.get(1).copied().unwrap_or_default()]).collect();
        let positions: Vec<usize> = placed().map(|(at, _)| at).collect();
        let problem = Problem::new(program, prices, &words, demands, GENERAL, &[], &|_, cell| {
            if cell.is_none() { 1e9 } else { 0.0 }
        });
        let locations = problem.solve(1).swap_remove(0).locations;
        let Some(cells) = locations.into_iter().collect::<Option<Vec<usize>>>() else { return };
        for (item, cell) in problem.items.iter().zip(cells) {
            let at = positions[words.iter().position(|&word| word == item.word).expect("each item is a parameter")];
            self.contract.params[at] =
                Place::Reg(if item.word[1] == Byte::NONE { state::register(cell) } else { pair_of(cell) });
        }
    }
}

/// Propagates wishes through a region, and collects what its code asks of the registers.
fn gather(setting: &mut Setting, program: &Program, region: &Region) -> Demands {
    let (own, inner): (Vec<Block>, Vec<Block>) =
        region.nodes.iter().partition(|&&block| setting.flow.loop_of(block) == region.this);
    // The second round sees through the back edge.
    (0..=usize::from(region.this.is_some()))
        .for_each(|_| wishes::propagate(setting.f, program, &own, &mut setting.wishes));
    let mut demands = Demands::default();
    for code in own.iter().map(|&block| &program.blocks[block]) {
        for action in &code.actions {
            demands
                .wishes
                .extend(wishes::of_action(action).into_iter().map(|wish| Wish { weight: code.weight as f32, ..wish }));
            let written = |recipe: &Vec<program::Form>| {
                recipe.iter().fold(0, |all, form| match &form.role {
                    Role::Fixed(fixed) => all | fixed.clobbers,
                    Role::Plain => {
                        let fixed = form
                            .key
                            .facts()
                            .results
                            .iter()
                            .filter(|kind| kind.cells.is_power_of_two() || form.key == Key::AddHl);
                        fixed.fold(all | form.key.facts().clobbers, |all, kind| {
                            all | ((kind.cells & GENERAL) * if kind.is_word { 3 } else { 1 })
                        })
                    }
                    _ => all,
                })
            };
            let cells = action.recipes.iter().map(written).fold(!0, |all, cells| all & cells);
            let class = action.form.defines().next().map_or(0, |byte| program.class(byte));
            demands.overwritten.extend((cells != 0).then_some((cells, class, code.weight)));
        }
    }
    let mut seen = EntitySet::<Block>::new();
    for header in inner.into_iter().filter(|&header| seen.insert(header)) {
        let (plan, from) = (&setting.plans[header], setting.flow.predecessors(header)[0].block);
        let (passing, weight) =
            (edges::Passing::new(&program.blocks[from], &program.blocks[header]), program.blocks[from].weight);
        let wishes = wishes::wishes_for(&plan.header.cells.map(|byte| passing.source(byte)));
        demands.wishes.extend(wishes.into_iter().map(|wish| Wish { weight: weight as f32, ..wish }));
        demands.overwritten.push((plan.touched, 0, weight));
    }
    demands.overwritten.sort_by(|a, b| b.2.total_cmp(&a.2));
    demands.overwritten.truncate(256);
    demands
}
