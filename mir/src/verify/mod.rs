//! Checks that code keeps the rules of its phase. Passes rely on those rules, so all input comes through here.

mod flags;
mod machine;
mod portable;

use cranelift_entity::{EntityRef, EntitySet};

pub use flags::check_flags;

use crate::analysis::{Flow, Homes};
use crate::{
    Block, Data, Def, Effects, Function, Inst, Item, Linkage, Module, Op, Phase, Place, Result, SlotKind, Type, Value,
    ensure,
};

const MAX_LOOP_DEPTH: u32 = 1000;
const MAX_ALIGN: u32 = 4096;
const MAX_FRAME_BYTES: u64 = 1 << 30;

fn check_alignment(align: u32) -> Result<()> {
    ensure!(align.is_power_of_two() && align <= MAX_ALIGN, "an alignment must be a power of two up to {MAX_ALIGN}");
    Ok(())
}

pub fn module(module: &Module) -> Result<()> {
    ensure!(module.phase == Phase::Portable || module.machine().is_some(), "machine code needs its target");
    let mut functions = EntitySet::new();
    for f in &module.functions {
        let Some(symbol) = module.symbols.get(f.symbol) else { crate::bail!("a function belongs to another module") };
        let is_new = functions.insert(f.symbol) && symbol.data.is_none();
        ensure!(is_new, at f.place, "`@{}` is defined twice", symbol.name());
    }
    crate::parallel::map_functions(&module.functions, |f| {
        function(f, module).map_err(|error| error.at(f.place).in_function(module.symbols[f.symbol].name()))
    })?;
    for (symbol, data) in module.symbols.iter() {
        let is_usable = !data.name().is_empty() && !data.name().contains('\0');
        ensure!(is_usable, at data.place, "a symbol's name cannot be empty or hold a zero byte");
        let is_defined = functions.contains(symbol) || data.data.is_some();
        let agrees = is_defined != (data.linkage == Linkage::Import);
        ensure!(agrees, at data.place, "`@{}` must be either defined or an import", data.name());
        data.data.iter().try_for_each(|contents| check_data(contents, module)).map_err(|error| error.at(data.place))?;
    }
    Ok(())
}

fn check_data(data: &Data, module: &Module) -> Result<()> {
    ensure!(data.size(module.pointer_width()) <= Data::MAX_BYTES, "data has at most {} bytes", Data::MAX_BYTES);
    let is_foreign = |item: &Item| matches!(item, Item::Address(to, _) if module.symbols.get(*to).is_none());
    ensure!(!data.items.iter().any(is_foreign), "data points to a symbol of another module");
    check_alignment(data.align)
}

pub fn function(f: &Function, module: &Module) -> Result<()> {
    shape(f, module)?;
    portable::check_signature(&f.signature)?;
    ensure!(f.signature.fixed_params.is_none(), "a variadic function can be called, but not defined");
    let mut frame_bytes = 0;
    for slot in f.slots.values() {
        check_alignment(slot.align)?;
        ensure!(
            slot.kind == SlotKind::Local || module.phase != Phase::Portable,
            "a portable slot cannot be an argument"
        );
        let start = if let SlotKind::Incoming(offset) | SlotKind::Outgoing(offset) = slot.kind { offset } else { 0 };
        frame_bytes += u64::from(start) + u64::from(slot.size) + u64::from(slot.align);
    }
    ensure!(frame_bytes <= MAX_FRAME_BYTES, "a function's slots have at most {MAX_FRAME_BYTES} bytes");
    let (flow, homes) = (Flow::without_loop_blocks(f), Homes::new(f));
    if module.phase == Phase::Portable {
        let size: usize = f.layout.iter().map(|&block| f[block].insts.len() + f[block].params.len()).sum();
        ensure!(
            size <= Function::MAX_SIZE,
            "a function has at most {} instructions and parameters",
            Function::MAX_SIZE
        );
    }
    if let Some(deep) = flow.loops().find(|&this| flow[this].depth > MAX_LOOP_DEPTH) {
        crate::bail!(at f[f.terminator(flow[deep].header)].place, "loops nest at most {MAX_LOOP_DEPTH} deep");
    }
    let checker = Checker { f, module, flow: &flow, homes: &homes };
    f.layout.iter().try_for_each(|&block| checker.block(block))?;
    match module.machine() {
        Some(machine) if module.phase != Phase::Portable => check_flags(f, &flow, machine.table()),
        _ => Ok(()),
    }
}

/// What must hold before anything can walk the function: indices are in range, and blocks end properly.
pub(crate) fn shape(f: &Function, module: &Module) -> Result<()> {
    let mut in_layout = EntitySet::<Block>::new();
    let is_sound =
        !f.layout.is_empty() && f.layout.iter().all(|&block| f.blocks.is_valid(block) && in_layout.insert(block));
    ensure!(is_sound, "the layout must list each block once");
    let machine = module.machine().filter(|_| module.phase != Phase::Portable);
    let ends_block = |inst: Inst| match (f[inst].op, machine) {
        (Op::Machine(opcode), Some(machine)) => machine.row(opcode).effects == Effects::Terminates,
        (op, _) => op.effects() == Effects::Terminates,
    };
    for &block in &f.layout {
        let Some((&last, body)) = f[block].insts.split_last() else { crate::bail!("a block is empty") };
        let place = f[last].place;
        if let Some(at) = body.iter().position(|&inst| ends_block(inst)) {
            crate::bail!(at f[f[block].insts[at + 1]].place, "this comes after the end of its block");
        }
        ensure!(ends_block(last), at place, "a block must end with a jump, a branch, a return or a trap");
        let mut in_range = true;
        f.for_each_use(block, |value| in_range &= value.index() < f.value_count());
        ensure!(in_range, at place, "a value of another function is used");
        for edge in &f[block].edges {
            ensure!(in_layout.contains(edge.to), at place, "an edge leads to a block that has no code");
            ensure!(edge.to != f.entry(), at place, "no edge may lead to the first block");
            let (given, wanted) = (edge.args.len(), f[edge.to].params.len());
            ensure!(given == wanted, at place, "an edge passes {given} argument(s) for {wanted} parameter(s)");
        }
    }
    Ok(())
}

struct Checker<'a> {
    f: &'a Function,
    module: &'a Module,
    flow: &'a Flow,
    homes: &'a Homes,
}

impl Checker<'_> {
    fn ty(&self, value: Value) -> Type {
        self.f.ty(self.f.resolve(value))
    }

    fn block(&self, block: Block) -> Result<()> {
        let f = self.f;
        let place: Place = f[f[block].insts[0]].place;
        self.block_head(block).map_err(|error| error.at(place))?;
        for (position, &inst) in f[block].insts.iter().enumerate() {
            self.inst(block, position, inst).map_err(|error| error.at(f[inst].place))?;
        }
        for edge in &f[block].edges {
            for (&arg, &param) in edge.args.iter().zip(&f[edge.to].params) {
                let checked = self.available(arg, block, usize::MAX).and_then(|()| self.passes_as(arg, f.ty(param)));
                checked.map_err(|error| error.at(f[f.terminator(block)].place))?;
            }
        }
        Ok(())
    }

    fn block_head(&self, block: Block) -> Result<()> {
        let (f, data) = (self.f, &self.f[block]);
        check_alignment(data.align.max(1).into())?;
        for &param in &data.params {
            ensure!(f.def(param) == Def::Param(block), "a parameter belongs to another block");
            self.check_type(f.ty(param))?;
        }
        if block == f.entry() && self.module.phase != Phase::Physical {
            let types = data.params.iter().map(|&param| f.ty(param));
            ensure!(types.eq(f.signature.param_types()), "the first block's parameters must be the function's");
        }
        Ok(())
    }

    fn check_type(&self, ty: Type) -> Result<()> {
        let is_well_formed = !ty.is_vector() || ty.lane().times(ty.lanes()).is_some();
        ensure!(is_well_formed, "a vector has a power of two from 2 to 64 of lanes, and at most 512 bits");
        match (ty, self.module.phase, self.module.machine()) {
            (Type::Int(bits), Phase::Portable, _) => {
                ensure!((1..=Type::MAX_INT_BITS).contains(&bits), "integers have from 1 to {} bits", Type::MAX_INT_BITS)
            }
            (Type::Flag(_), Phase::Portable, _) => crate::bail!("the portable phase has no flags"),
            (Type::Flag(_), ..) | (_, Phase::Portable, _) => {}
            (_, Phase::Physical, _) => crate::bail!("in the physical phase, all values but flags are registers"),
            (_, _, machine) => {
                ensure!(
                    machine.is_some_and(|machine| machine.class_of(ty).is_some()),
                    "no register holds a value of type {ty}"
                )
            }
        }
        Ok(())
    }

    fn inst(&self, block: Block, position: usize, inst: Inst) -> Result<()> {
        let (f, data) = (self.f, &self.f[inst]);
        ensure!(
            self.homes.block(inst) == Some(block) && self.homes.position(inst) == position,
            "an instruction is listed twice"
        );
        data.args.iter().try_for_each(|&arg| self.available(arg, block, position))?;
        for (index, &result) in data.results.iter().enumerate().filter(|&(_, &result)| f.reg(result).is_none()) {
            ensure!(f.def(result) == Def::Result(inst, index as u32), "a result belongs to another instruction");
            self.check_type(f.ty(result))?;
        }
        let edges = if position + 1 == f[block].insts.len() { f[block].edges.len() } else { 0 };
        match (data.op, self.module.phase) {
            (Op::Machine(_), Phase::Portable) => crate::bail!("the portable phase has no machine instructions"),
            (Op::Machine(opcode), _) => self.machine_inst(opcode, data, edges),
            (_, Phase::Portable) | (Op::Jump, _) | (Op::Call(_) | Op::Return | Op::Barrier, Phase::Machine) => {
                self.portable_inst(data, edges)
            }
            (op, phase) => crate::bail!("`{}` does not belong in the {} phase", op.name(), phase.name()),
        }
    }

    /// Whether the value's definition comes before this position on every path.
    fn available(&self, value: Value, block: Block, position: usize) -> Result<()> {
        let (f, value) = (self.f, self.f.resolve(value));
        let is_defined_above = |home: Block| !self.flow.is_reachable(block) || self.flow.dominates(home, block);
        let holds = match f.def(value) {
            Def::Result(inst, index) if f[inst].results.get(index as usize) == Some(&value) => {
                match self.homes.block(inst) {
                    Some(home) if home == block => self.homes.position(inst) < position,
                    home => home.is_some_and(is_defined_above),
                }
            }
            Def::Param(home) => {
                is_defined_above(home) && (f[home].params.len() > 64 || f[home].params.contains(&value))
            }
            Def::Const(_) if self.module.phase == Phase::Portable => return self.check_type(f.ty(value)),
            Def::Const(_) => f.ty(value).unit().is_none(),
            Def::Symbol(symbol) => self.module.symbols.get(symbol).is_some(),
            Def::Slot(slot) => f.slots.is_valid(slot) && f.frame.is_none(),
            Def::Reg(_) => self.module.phase == Phase::Physical,
            Def::Result(..) | Def::Replaced(_) => false,
        };
        ensure!(holds, "an operand is not defined on every path to here");
        Ok(())
    }

    /// Machine code needs only the right kind of register.
    fn passes_as(&self, value: Value, wanted: Type) -> Result<()> {
        let given = self.ty(value);
        let shares_class = || {
            let machine = self.module.machine().filter(|_| self.module.phase == Phase::Machine)?;
            Some(machine.class_of(given)? == machine.class_of(wanted)?)
        };
        ensure!(given == wanted || shares_class() == Some(true), "an operand has type {given}, but {wanted} is needed");
        Ok(())
    }
}
