//! Writes a random program as a tree of parts: statements, and the expressions in them.
//!
//! Each part has its own seed, and changes nothing that later choices depend on. So any part can be left out while the
//! rest stay as they were, which is how programs shrink.

mod calls;
mod carries;
mod control;
mod memory;
mod values;

use std::collections::HashSet;

use flagmir_mir::{
    Block, Builder, Emit, Function, Inst, Linkage, Module, Place, Signature, Type, Value, Variable, verify,
};

use self::calls::Callee;
use self::memory::{Area, Global};
use super::{BUFFER_BYTES, Config, Dice, ENTRY, Program};

/// The program of this seed.
pub fn generate(seed: u64, config: &Config) -> Program {
    generate_without(seed, config, &HashSet::new()).0
}

/// The program without some parts, and the parts that it has, outermost first.
pub(super) fn generate_without(seed: u64, config: &Config, omitted: &HashSet<u64>) -> (Program, Vec<u64>) {
    let mut dice = Dice(seed);
    let input = dice.bytes(BUFFER_BYTES);
    let mut types: Vec<Type> = config.widths.iter().map(|&bits| Type::Int(bits)).collect();
    if config.floats {
        types.extend([Type::F32, Type::F64].repeat(types.len().div_ceil(12)));
    }
    // With few types, values meet more often.
    let types: Vec<Type> = (0..dice.between(2, 7)).map(|_| dice.pick(&types)).collect();
    let globals = (0..if config.globals { dice.below(4) } else { 0 }).map(|at| Global::new(at, &mut dice)).collect();
    let callees = (0..dice.between(0, config.functions)).map(|at| Callee::new(at, config, &types, &mut dice)).collect();
    let plan = Plan { config, omitted, types, globals, callees };

    let mut module = Module { pointer_bits: Some(config.pointer_bits), ..Module::new() };
    let mut parts = Vec::new();
    let size = dice.between(config.size.div_ceil(4), config.size);
    let main = Callee::entry(ENTRY, Signature::new(&[Type::Ptr], &[]), plan.callees.len(), size, dice.bits());
    // A function calls only earlier ones and itself, so whether it is used is known when its turn comes.
    for callee in plan.callees.iter().chain([&main]).rev() {
        for name in [&callee.name, &callee.twin] {
            if name == ENTRY || module.symbols.find(name).is_some() {
                Writer::new(&mut module, &plan, callee, name, &mut parts).write_function();
            }
        }
    }
    plan.globals.iter().for_each(|global| global.define_if_used(&mut module));
    verify::module(&module).unwrap_or_else(|error| panic!("seed {seed} gives an invalid module: {error}"));
    (Program { module, input }, parts)
}

/// What all functions of a program share.
struct Plan<'a> {
    config: &'a Config,
    omitted: &'a HashSet<u64>,
    types: Vec<Type>,
    globals: Vec<Global>,
    callees: Vec<Callee>,
}

/// Where a variable lives.
#[derive(Clone, Copy)]
enum Home {
    Register(Variable),
    Slot(Value),
}

#[derive(Clone, Copy)]
struct Local {
    ty: Type,
    home: Home,
}

/// Writes one function.
struct Writer<'a> {
    b: Builder<'a>,
    plan: &'a Plan<'a>,
    config: &'a Config,
    this: &'a Callee,
    dice: Dice,
    parts: &'a mut Vec<u64>,
    buffer: Value,
    locals: Vec<Local>,
    /// Counters of the enclosing loops, which statements only read.
    counters: Vec<Local>,
    areas: Vec<Area>,
    /// Where a `break` or a `continue` may go.
    escapes: Vec<Block>,
    /// The most times that the code being written can run in one call.
    repeats: u32,
    /// Seeds that expressions share, so that equal ones recur.
    common_seed: u64,
}

impl<'a> Writer<'a> {
    fn new(module: &'a mut Module, plan: &'a Plan, this: &'a Callee, name: &str, parts: &'a mut Vec<u64>) -> Self {
        let b = Builder::new(module, name, this.signature.clone());
        let mut dice = Dice(this.seed + u64::from(name == this.twin));
        Self {
            buffer: b.params()[this.buffer_param],
            b,
            plan,
            config: plan.config,
            this,
            common_seed: dice.bits() >> 1,
            dice,
            parts,
            locals: Vec::new(),
            counters: Vec::new(),
            areas: Vec::new(),
            escapes: Vec::new(),
            repeats: 1,
        }
    }

    fn write_function(mut self) {
        self.add_shared_areas();
        let most = if self.this.is_entry() { self.config.variables } else { self.config.variables / 3 };
        for index in 0..self.dice.between(2, most) as usize {
            let ty = if self.dice.percent(8) { Type::Ptr } else { self.plan.types[index % self.plan.types.len()] };
            let local = self.add_local(ty);
            if ty != Type::Ptr {
                self.part(|w| {
                    let value = w.input(ty);
                    w.assign(local, value);
                });
            }
        }
        self.take_params();
        self.statements(self.this.size / 2);
        self.recurse();
        self.statements(self.this.size.div_ceil(2));
        for local in self.locals.clone() {
            self.part(|w| {
                let value = w.read(local);
                w.observe(value);
            });
        }
        self.leave();
        self.b.function().inline = self.this.inline;
        let linkage = if self.this.is_entry() || self.dice.percent(20) { Linkage::Public } else { Linkage::Private };
        self.b.finish(linkage).unwrap_or_else(|error| panic!("the generator wrote an invalid function: {error}"));
    }

    /// Writes something that may be left out.
    fn part<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let seed = self.dice.bits();
        self.seeded_part(seed, write)
    }

    fn seeded_part<T>(&mut self, seed: u64, write: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.plan.omitted.contains(&seed) {
            return None;
        }
        self.parts.push(seed);
        let outer = std::mem::replace(&mut self.dice, Dice(seed));
        let result = write(self);
        self.dice = outer;
        Some(result)
    }

    fn add_local(&mut self, ty: Type) -> Local {
        let in_slot = self.config.slots && self.dice.percent(10);
        let home = match in_slot {
            true => Home::Slot(self.b.stack_slot(self.bytes(ty), self.dice.pick(&[1, 8, 8, 16]))),
            false => Home::Register(self.b.variable(ty)),
        };
        let (local, first) = (Local { ty, home }, if ty == Type::Ptr { self.buffer } else { self.int(ty, 0) });
        self.assign(local, first);
        self.locals.push(local);
        local
    }

    fn read(&mut self, local: Local) -> Value {
        match local.home {
            Home::Register(variable) => self.b.get(variable),
            Home::Slot(slot) => self.load(local.ty, slot, 0),
        }
    }

    fn assign(&mut self, local: Local, value: Value) {
        match local.home {
            Home::Register(variable) => self.b.set(variable, value),
            Home::Slot(slot) => self.store(value, slot, 0),
        }
    }

    fn variable_from(&mut self, first: Value) -> Variable {
        let ty = self.ty(first);
        let variable = self.b.variable(ty);
        self.b.set(variable, first);
        variable
    }

    /// Makes a value matter: assigns it to a variable, or observes it.
    fn keep(&mut self, value: Value) {
        let ty = self.ty(value);
        let fitting: Vec<Local> = self.locals.iter().copied().filter(|local| local.ty == ty).collect();
        self.part(|w| match fitting.is_empty() || w.dice.percent(50) {
            true => w.observe(value),
            false => {
                let local = w.dice.pick(&fitting);
                w.assign(local, value)
            }
        });
    }

    /// Writes statements whose sizes add up to `size`.
    fn statements(&mut self, mut size: u32) {
        while size > 0 {
            let share = if self.dice.percent(40) { self.dice.between(1, size) } else { 1 };
            self.part(|w| w.statement(share));
            size -= share;
        }
    }

    fn statement(&mut self, size: u32) {
        let config = self.config;
        if size > 1 {
            return match self.dice.below(12) {
                0 if config.slots => self.with_slot(size),
                1 if config.control_flow && config.switches => self.switch(size - 1),
                2 if config.control_flow && config.irreducible && self.may_loop() => self.tangle(size - 1),
                3..=7 if config.control_flow && self.may_loop() => self.counted_loop(size - 1),
                _ if config.control_flow => self.conditional(size - 1),
                _ => (0..size).for_each(|_| self.statements(1)),
            };
        }
        if self.dice.percent(config.carries) {
            let loops = config.control_flow && self.may_loop() && self.dice.percent(55);
            return if loops { self.carry_loop() } else { self.carry_chains() };
        }
        match self.dice.below(24) {
            0..=2 => self.write_memory(),
            3 if config.bulk_memory => self.bulk_memory(),
            4..=7 if self.may_call() => self.call_earlier(),
            8 | 9 if config.control_flow => self.escape(),
            10 if config.control_flow && self.may_loop() => self.array_loop(),
            11 => self.permute(),
            12..=15 => {
                let ty = self.any_type();
                let value = self.expression(ty, 3);
                self.observe(value);
            }
            _ => {
                let local = self.dice.pick(&self.locals);
                let value = self.expression(local.ty, 3);
                self.assign(local, value);
            }
        }
    }

    /// Rotates the variables of one type, which makes cycles among block arguments.
    fn permute(&mut self) {
        let ty = self.dice.pick(&self.locals).ty;
        let mut locals: Vec<Local> = self.locals.iter().copied().filter(|local| local.ty == ty).collect();
        let values: Vec<Value> = locals.iter().map(|&local| self.read(local)).collect();
        self.dice.shuffle(&mut locals);
        locals.into_iter().zip(values).for_each(|(local, value)| self.assign(local, value));
    }

    fn any_type(&mut self) -> Type {
        self.dice.pick(&self.plan.types)
    }

    fn int_type(&mut self) -> Type {
        Some(self.any_type()).filter(|ty| ty.is_int()).unwrap_or_else(|| Type::Int(self.dice.pick(&self.config.widths)))
    }

    fn offset_type(&self) -> Type {
        Type::Int(self.config.pointer_bits)
    }

    fn bits(&self, ty: Type) -> u16 {
        ty.bits(self.config.pointer_bits)
    }

    fn bytes(&self, ty: Type) -> u32 {
        ty.bytes(self.config.pointer_bits)
    }
}

impl Emit for Writer<'_> {
    fn function(&mut self) -> &mut Function {
        self.b.function()
    }

    fn append(&mut self, inst: Inst) {
        self.b.append(inst);
    }

    fn place(&self) -> Place {
        Place::default()
    }
}
