//! Takes a [`State`] through the code, and notes each leak.

use std::collections::BTreeSet;
use std::rc::Rc;

use flagmir_mir::analysis::Flow;
use flagmir_mir::target::{Action, Conduct, Conventions, Location, Machine, Operand, Reg, RegSet, Row, SlotUse};
use flagmir_mir::{
    Block, Def, Effects, Function, Inst, Module, Op, Result, Role, Signature, Symbol, Type, Value, ensure,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::state::{Reach, Regions, State, Taint};
use super::{Leak, LeakKind};

/// A callee is walked again for each call, so these bound the time, and the recursion.
const MOST_STEPS: u64 = 100_000_000;
const MOST_NESTED_CALLS: usize = 100;

/// What is worked out once for a function.
struct Outline {
    flow: Flow,
    slot_uses: FxHashMap<Inst, SlotUse>,
}

/// A function that is being walked. If it calls itself, that is assumed to start and end as it does, until it is so.
struct Running {
    symbol: Symbol,
    entry: State,
    returned: Option<State>,
    calls_itself: bool,
    has_widened: bool,
}

pub(super) struct Walk<'a> {
    module: &'a Module,
    machine: &'a dyn Machine,
    conduct: &'a dyn Conduct,
    conventions: &'a dyn Conventions,
    functions: FxHashMap<Symbol, &'a Function>,
    outlines: FxHashMap<Symbol, Rc<Outline>>,
    running: Vec<Running>,
    steps: u64,
    pub regions: Regions<'a>,
    pub leaks: Vec<Leak>,
    reported: FxHashSet<(Symbol, Inst, LeakKind)>,
}

/// An instruction, and what it reads besides memory.
struct Step<'a> {
    f: &'a Function,
    inst: Inst,
    row: &'a Row,
    /// Each operand that is not memory.
    operands: SmallVec<[Taint; 4]>,
    /// The memory operand's address, with its position if that is known.
    address: Option<Taint>,
}

impl Step<'_> {
    /// The field of this number at the memory operand.
    fn field(&self, number: usize, bytes: u32) -> Option<Reach> {
        self.address.map(|address| field(address, number, bytes))
    }
}

fn field(address: Taint, number: usize, bytes: u32) -> Reach {
    let start = address.position.map(|position| position + number as i64 * i64::from(bytes));
    start.map_or(Reach::Through(address), |start| Reach::Exactly(start..start + i64::from(bytes)))
}

impl<'a> Walk<'a> {
    pub fn new(
        module: &'a Module,
        machine: &'a dyn Machine,
        conduct: &'a dyn Conduct,
        conventions: &'a dyn Conventions,
    ) -> Self {
        let (functions, regions) = (module.functions.iter().map(|f| (f.symbol, f)).collect(), Regions::new(module));
        let (outlines, running, leaks, reported) = Default::default();
        Self { module, machine, conduct, conventions, functions, outlines, running, steps: 0, regions, leaks, reported }
    }

    pub fn start(&self) -> State {
        let mut state = State::new(self.machine.table().registers.len());
        state.registers[self.conduct.stack_pointer().index()] = Taint::on_stack(Some(0));
        state
    }

    /// The state in which the function returns, if it does.
    pub fn function(&mut self, f: &'a Function, state: State) -> Result<Option<State>> {
        ensure!(self.running.len() < MOST_NESTED_CALLS, "calls nest more than {MOST_NESTED_CALLS} deep");
        self.running.push(Running {
            symbol: f.symbol,
            entry: state,
            returned: None,
            calls_itself: false,
            has_widened: false,
        });
        loop {
            let returned = self.body(f, self.running[self.running.len() - 1].entry.clone())?;
            let mut this = self.running.pop().expect("it was pushed");
            let has_grown = returned.is_some_and(|returned| merge(&mut this.returned, &returned));
            if !(this.calls_itself && (has_grown || this.has_widened)) {
                return Ok(this.returned);
            }
            self.running.push(Running { has_widened: false, ..this });
        }
    }

    fn body(&mut self, f: &'a Function, state: State) -> Result<Option<State>> {
        let outline = self.outlines.entry(f.symbol).or_insert_with(|| {
            let slot_uses = f.slot_uses.iter().map(|&used| (used.inst, used)).collect();
            Rc::new(Outline { flow: Flow::new(f), slot_uses })
        });
        let (outline, mut pending, mut returned) = (outline.clone(), BTreeSet::from([0]), None);
        let mut on_entry: Vec<Option<State>> = vec![None; outline.flow.order().len()];
        on_entry[0] = Some(state);
        while let Some(number) = pending.pop_first() {
            let (block, state) = (outline.flow.order()[number], on_entry[number].clone());
            let Some(state) = self.block(f, &outline, block, state.expect("a pending block was reached"))? else {
                continue;
            };
            if self.returns(f, block) {
                merge(&mut returned, &state);
            }
            let successors = f[block].edges.iter().map(|edge| outline.flow.number(edge.to));
            pending.extend(successors.filter(|&successor| merge(&mut on_entry[successor], &state)));
        }
        Ok(returned)
    }

    fn returns(&self, f: &Function, block: Block) -> bool {
        matches!(self.conduct.action(f, f.terminator(block)), Action::Return | Action::TailCall)
    }

    fn block(&mut self, f: &'a Function, outline: &Outline, block: Block, mut state: State) -> Result<Option<State>> {
        self.steps += f[block].insts.len() as u64 + 16;
        ensure!(self.steps < MOST_STEPS, "the function has too many paths of calls to check");
        let last = f.terminator(block);
        let ends_program = f[block].edges.is_empty() && !self.returns(f, block);
        for (at, &inst) in f[block].insts.iter().enumerate() {
            let Op::Machine(opcode) = f[inst].op else { continue };
            let step = self.read_operands(f, outline, inst, self.machine.row(opcode), &state);
            let is_secret =
                step.row.flags.reads.meets(state.secret_flags) || step.operands.iter().any(|operand| operand.is_secret);
            if is_secret && (step.row.effects == Effects::Terminates || self.machine.hides_a_branch(opcode)) {
                self.report(&step, LeakKind::Branch);
            }
            if step.row.effects != Effects::Pure && step.address.is_some_and(|address| address.is_secret) {
                self.report(&step, LeakKind::Address);
            }
            match self.conduct.action(f, inst) {
                Action::Call if self.call(&step, &mut state, ends_program && f[block].insts[at + 1] == last)? => {}
                Action::TailCall if self.call(&step, &mut state, false)? => {}
                Action::Call | Action::TailCall => return Ok(None),
                action => self.apply(&step, action, &mut state),
            }
        }
        Ok(Some(state))
    }

    fn report(&mut self, step: &Step, kind: LeakKind) {
        if self.reported.insert((step.f.symbol, step.inst, kind)) {
            let function = self.module.symbols[step.f.symbol].name().to_owned();
            self.leaks.push(Leak {
                kind,
                function,
                place: step.f[step.inst].place,
                instruction: step.row.name.concat(),
            });
        }
    }

    fn value(&mut self, f: &Function, value: Value, state: &State) -> Taint {
        match f.def(value) {
            Def::Reg(reg) => state.registers[reg.index()],
            Def::Symbol(symbol) => self.regions.symbol(symbol),
            _ => Taint::default(),
        }
    }

    fn read_operands(
        &mut self,
        f: &'a Function,
        outline: &Outline,
        inst: Inst,
        row: &'a Row,
        state: &State,
    ) -> Step<'a> {
        let (data, mut step) = (&f[inst], Step { f, inst, row, operands: SmallVec::new(), address: None });
        for (at, operand) in row.placed_args() {
            let mut base = self.value(f, data.args[at], state);
            if !matches!(operand, Operand::Mem(_)) {
                step.operands.push(base);
                continue;
            }
            let (index, position) = (data.args[at + 1], base.position);
            let is_exact = f.is_zero(index) && row.effects != Effects::Pure;
            if let (Some(position), Some(slot), false) = (position, outline.slot_uses.get(&inst), is_exact) {
                let start = position + i64::from(slot.offset);
                base = self.regions.slot(start..start + i64::from(slot.size));
            }
            let mut address = base | self.value(f, index, state);
            address.position = position.filter(|_| is_exact).map(|position| position + i64::from(data.offset));
            step.address = Some(address);
        }
        step
    }

    fn store(&self, state: &mut State, reach: Reach, taint: Taint) {
        match reach {
            Reach::Exactly(bytes) => state.stack.replace(bytes, taint),
            _ => self.regions.write(state, reach, taint),
        }
    }

    /// Loads the instruction's results from consecutive fields.
    fn load_results(&self, step: &Step, address: Taint, each: u32, state: &mut State) {
        for (number, reg) in step.f[step.inst].results.iter().filter_map(|&result| step.f.reg(result)).enumerate() {
            let mut loaded = self.regions.read(state, field(address, number, each));
            loaded.is_secret |= address.is_secret;
            state.registers[reg.index()] = loaded;
        }
    }

    fn move_stack(&self, state: &mut State, by: i64) -> Taint {
        let pointer = &mut state.registers[self.conduct.stack_pointer().index()];
        pointer.position = pointer.position.map(|position| position + by);
        *pointer
    }

    fn apply(&mut self, step: &Step, action: Action, state: &mut State) {
        let (row, stack_pointer) = (step.row, self.conduct.stack_pointer().index());
        let flags = Taint::secret_if(row.flags.reads.meets(state.secret_flags));
        let mut read = step.operands.iter().fold(flags, |all, &operand| all | operand);
        match (action, step.address) {
            (Action::Load { each }, Some(address)) => self.load_results(step, address, each, state),
            (Action::Store { each }, Some(address)) => (0..)
                .zip(&step.operands)
                .for_each(|(number, &taint)| self.store(state, field(address, number, each), taint)),
            (Action::Stack { by, each }, _) => {
                self.load_results(step, state.registers[stack_pointer], each, state);
                let top = self.move_stack(state, by.into());
                let pushed = step.operands.iter().zip(&row.args).filter(|(_, kind)| matches!(kind, Operand::Reg(..)));
                pushed.enumerate().for_each(|(number, (&taint, _))| self.store(state, field(top, number, each), taint));
            }
            (Action::Link(reg), _) => state.registers[reg.index()] = state.registers[stack_pointer],
            (Action::Reset(reg), _) => state.registers[stack_pointer] = state.registers[reg.index()],
            (Action::Compute { bytes } | Action::Divide { bytes } | Action::Masked { bytes }, address) => {
                match step.field(0, bytes) {
                    Some(reach) if row.effects != Effects::Pure => {
                        read = read | self.regions.read(state, reach.clone());
                        read.is_secret |= address.is_some_and(|address| address.is_secret);
                        if row.effects != Effects::Reads {
                            self.regions.write(state, reach, read);
                        }
                    }
                    _ => read = read | address.unwrap_or_default(),
                }
                match action {
                    Action::Divide { .. } if read.is_secret => self.report(step, LeakKind::Division),
                    Action::Masked { .. } if step.operands[0].is_secret => self.report(step, LeakKind::Address),
                    _ => {}
                }
                let results = step.f[step.inst].results.iter().filter_map(|&result| step.f.reg(result));
                results.for_each(|reg| state.registers[reg.index()] = read);
            }
            _ => {}
        }
        self.clobber(row, read, state);
    }

    /// A register or a flag that is left undefined may hold what it did, or anything that was read.
    fn clobber(&self, row: &Row, read: Taint, state: &mut State) {
        row.clobbers.iter().for_each(|reg| state.registers[reg.index()] = state.registers[reg.index()] | read);
        state.secret_flags = state.secret_flags - row.flags.results();
        if read.is_secret {
            state.secret_flags = state.secret_flags | (row.flags.writes() - row.flags.clears - row.flags.sets);
        }
    }

    /// Says whether the call may return.
    fn call(&mut self, step: &Step, state: &mut State, is_last_act: bool) -> Result<bool> {
        if step.operands[0].is_secret {
            self.report(step, LeakKind::Branch);
        }
        let named = if let Def::Symbol(symbol) = step.f.def(step.f[step.inst].args[0]) { Some(symbol) } else { None };
        let defined = named.and_then(|symbol| self.functions.get(&symbol).copied());
        match (defined, named.map(|symbol| self.module.symbols[symbol].name())) {
            (Some(callee), _) if self.running.iter().all(|running| running.symbol != callee.symbol) => {
                let mut inside = state.clone();
                if self.conduct.action(step.f, step.inst) == Action::Call {
                    self.move_stack(&mut inside, -i64::from(self.conduct.return_address_bytes()));
                }
                let Some(mut after) = self.function(callee, inside)? else { return Ok(false) };
                let kept =
                    (RegSet::ALL - step.row.clobbers).iter().take_while(|reg| reg.index() < state.registers.len());
                kept.for_each(|reg| after.registers[reg.index()] = state.registers[reg.index()]);
                self.move_stack(&mut after, 0).position.into_iter().for_each(|top| after.stack.cut_below(top));
                *state = after;
            }
            (Some(callee), _) if let Some(outside) = self.outside_own_frame(step, callee, state)? => {
                let this = self.running.last_mut().expect("it is running");
                this.has_widened |= this.entry.join(&outside);
                this.calls_itself = true;
                let Some(mut after) = this.returned.clone() else { return Ok(false) };
                let kept = (0..after.registers.len()).filter(|&at| !step.row.clobbers.contains(Reg(at as u8)));
                kept.for_each(|at| after.registers[at] = state.registers[at]);
                after.stack.cut_below(self.entry_position().expect("its frame was found"));
                state.registers.clone_from(&after.registers);
                state.join(&after);
            }
            (None, Some(name @ ("memcpy" | "memmove" | "memset"))) => self.block_move(step, name == "memset", state)?,
            // Such a call reports a failure, and only public values can have led to it.
            (None, Some(_)) if is_last_act => return Ok(false),
            _ => {
                self.report(step, LeakKind::UncheckedCall);
                step.row.clobbers.iter().for_each(|reg| state.registers[reg.index()] = Taint::default());
            }
        }
        Ok(true)
    }

    fn entry_position(&self) -> Option<i64> {
        self.running.last()?.entry.registers[self.conduct.stack_pointer().index()].position
    }

    /// For a function's call of itself: the state as if it were the first call's. None unless the callee can reach nothing
    /// of the frame, whose place its own then takes.
    fn outside_own_frame(&self, step: &Step, callee: &Function, state: &State) -> Result<Option<State>> {
        let is_direct = callee.symbol == step.f.symbol
            && callee.signature.params.iter().all(|param| !matches!(param.role, Role::ByVal { .. }));
        let bottom = state.registers[self.conduct.stack_pointer().index()].position;
        let Some((top, bottom)) = self.entry_position().zip(bottom).filter(|_| is_direct) else { return Ok(None) };
        let (mut outside, entry) = (state.clone(), &self.running[self.running.len() - 1].entry);
        outside.stack.cut_below(top);
        for (location, param) in self.conventions.abi(&callee.signature)?.params.iter().zip(&callee.signature.params) {
            let &Location::Stack(offset) = location else { continue };
            let bytes = |start: i64| start + i64::from(offset)..start + i64::from(offset + param.ty.bytes(64));
            let passed = self.regions.read(state, Reach::Exactly(bytes(bottom)));
            outside.stack.replace(bytes(top + i64::from(self.conduct.return_address_bytes())), passed);
        }
        // The callee only saves and restores the stack and frame pointers.
        let is_kept = |at: usize| !step.row.clobbers.contains(Reg(at as u8));
        let pointers = (0..state.registers.len()).filter(|&at| is_kept(at) && state.registers[at].position.is_some());
        pointers.for_each(|at| outside.registers[at] = entry.registers[at]);
        Ok((!self.regions.reaches_below(&outside, top)).then_some(outside))
    }

    /// The C library's copies and fills take a time that depends only on their addresses and length.
    fn block_move(&mut self, step: &Step, fills: bool, state: &mut State) -> Result<()> {
        let abi = self.conventions.abi(&Signature::new(&[Type::Ptr; 3], &[Type::Ptr]))?;
        let (&[Location::Reg(to), Location::Reg(source), Location::Reg(length)], true) =
            (&abi.params[..], abi.clobbers == step.row.clobbers)
        else {
            self.report(step, LeakKind::UncheckedCall);
            return Ok(());
        };
        let [to, source, length] = [to, source, length].map(|reg| state.registers[reg.index()]);
        if to.is_secret || length.is_secret || source.is_secret && !fills {
            self.report(step, LeakKind::Address);
        }
        let moved = if fills { source } else { self.regions.read(state, Reach::Through(source)) };
        self.regions.write(state, Reach::Through(to), moved);
        self.clobber(step.row, moved, state);
        state.registers[abi.results[0].index()] = to;
        Ok(())
    }
}

/// Says whether what is known changes.
fn merge(known: &mut Option<State>, state: &State) -> bool {
    match known {
        Some(known) => known.join(state),
        None => known.replace(state.clone()).is_none(),
    }
}
