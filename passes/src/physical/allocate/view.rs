//! The function as regalloc2 sees it: flat lists, dense numbers, and no flags.

use std::ops::Range;

use cranelift_entity::{EntityRef, SecondaryMap};
use flagmir_mir::analysis::Flow;
use flagmir_mir::target::{Class, Constraint, Conventions, Machine, Operand, Reg, RegSet};
use flagmir_mir::{Block, Function, Inst, Lane, Op, Type, Value};
use regalloc2 as ra;

use super::calls::{Pins, is_direct_call};

/// Spill slots are counted in units of this many bytes.
pub(super) const SPILL_UNIT: u32 = 8;

/// What a move of a float copies in a function that has wider vectors.
pub(super) const NARROW: Type = Type::Vector(Lane::I64, 2);

/// Which of an instruction's values an operand is.
#[derive(Clone, Copy)]
pub(super) enum Position {
    Arg(u32),
    Result(u32),
}

pub(super) struct InstView {
    /// None for the one that defines the function's parameters.
    pub inst: Option<Inst>,
    pub operands: Range<usize>,
    /// An index into [`View::clobbers`].
    clobbers: usize,
    edges: Option<usize>,
}

struct BlockView {
    insts: ra::InstRange,
    successors: Range<usize>,
    predecessors: Range<usize>,
    params: Range<usize>,
    passed: Range<usize>,
}

pub(super) struct View<'a> {
    pub machine: &'a dyn Machine,
    conventions: &'a dyn Conventions,
    /// The first of the upper registers, if this function may use them.
    first_upper: Option<Reg>,
    pub registers: ra::MachineEnv,
    pub insts: Vec<InstView>,
    /// One for each operand.
    pub positions: Vec<Position>,
    /// The widest type in each class, which is what a move or a spill copies.
    pub widest: [Type; 3],
    /// The few sets of registers that instructions destroy, in both forms. The first is empty.
    clobbers: Vec<(RegSet, ra::PRegSet)>,
    blocks: Vec<BlockView>,
    operands: Vec<ra::Operand>,
    block_lists: Vec<ra::Block>,
    value_lists: Vec<ra::VReg>,
    /// Each value's register, once it has been seen.
    numbers: Vec<ra::VReg>,
    count: usize,
}

fn class(class: Class) -> ra::RegClass {
    [ra::RegClass::Int, ra::RegClass::Float, ra::RegClass::Vector][usize::from(class.0)]
}

impl<'a> View<'a> {
    pub fn new(
        f: &Function,
        flow: &Flow,
        machine: &'a dyn Machine,
        conventions: &'a dyn Conventions,
        pins: &Pins,
        [usable, reserved]: [RegSet; 2],
    ) -> Self {
        let size = f.layout.iter().map(|&block| f[block].insts.len()).sum::<usize>() + 1;
        let has_vectors = (0..f.value_count()).any(|index| f.ty(Value::new(index)).is_vector());
        let upper = if has_vectors { conventions.upper_registers() } else { RegSet::NONE };
        let usable = usable | (upper - reserved);
        let mut view = Self {
            first_upper: upper.iter().next(),
            machine,
            conventions,
            registers: ra::MachineEnv {
                preferred_regs_by_class: [ra::PRegSet::empty(); 3],
                non_preferred_regs_by_class: [ra::PRegSet::empty(); 3],
                scratch_by_class: [None; 3],
                fixed_stack_slots: Vec::new(),
            },
            insts: Vec::with_capacity(size),
            positions: Vec::with_capacity(3 * size),
            widest: [Type::I64, if upper.is_empty() { Type::F64 } else { NARROW }, Type::I8],
            clobbers: vec![(RegSet::NONE, ra::PRegSet::empty())],
            blocks: Vec::with_capacity(f.layout.len()),
            operands: Vec::with_capacity(3 * size),
            block_lists: Vec::with_capacity(3 * f.layout.len()),
            value_lists: Vec::with_capacity(8 * f.layout.len()),
            numbers: vec![ra::VReg::invalid(); f.value_count()],
            count: 0,
        };
        // A register that the caller does not count on costs no save.
        let free = conventions.abi(&f.signature).map_or(RegSet::ALL, |abi| abi.clobbers);
        for reg in usable.iter() {
            let (physical, env) = (view.physical(reg), &mut view.registers);
            let sets = if free.contains(reg) {
                &mut env.preferred_regs_by_class
            } else {
                &mut env.non_preferred_regs_by_class
            };
            sets[physical.class() as usize].add(physical);
        }
        let mut numbers = SecondaryMap::<Block, u32>::with_capacity(f.blocks.len());
        f.layout.iter().zip(0..).for_each(|(&block, number)| numbers[block] = number);
        for &block in &f.layout {
            let first = ra::Inst::new(view.insts.len());
            if block == f.entry() {
                for (&param, &reg) in f[block].params.iter().zip(&pins.entry) {
                    let operand = ra::Operand::reg_fixed_def(view.virtual_register(f, param), view.physical(reg));
                    view.add_operand(operand, Position::Result(0));
                }
                view.insts.push(InstView { inst: None, operands: 0..view.operands.len(), clobbers: 0, edges: None });
            }
            for &inst in &f[block].insts {
                let start = view.operands.len();
                // A value that a convention has put in a reserved register may stay there.
                let clobbers = view.add_operands(f, inst, conventions, pins) & (usable | reserved);
                let clobbers = view.intern_clobbers(clobbers);
                let edges = (inst == f.terminator(block)).then_some(f[block].edges.len());
                view.insts.push(InstView { inst: Some(inst), operands: start..view.operands.len(), clobbers, edges });
            }
            let number = |block: Block| ra::Block::new(numbers[block] as usize);
            let block_view = BlockView {
                insts: ra::InstRange::new(first, ra::Inst::new(view.insts.len())),
                successors: view.add_blocks(f[block].edges.iter().map(|edge| number(edge.to))),
                predecessors: view.add_blocks(flow.predecessors(block).iter().map(|from| number(from.block))),
                params: view.add_values(f, if block == f.entry() { &[] } else { &f[block].params }),
                passed: view.add_values(f, f[block].edges.first().map_or(&[], |edge| &edge.args)),
            };
            view.blocks.push(block_view);
        }
        if view.widest[1].is_vector() {
            view.keep_vectors_from_callees(f, usable, pins);
        }
        view
    }

    /// A callee keeps at most the low part of a vector register.
    fn keep_vectors_from_callees(&mut self, f: &Function, usable: RegSet, pins: &Pins) {
        let vectors: RegSet = usable.iter().filter(|&reg| self.physical(reg).class() == ra::RegClass::Float).collect();
        for at in 0..self.insts.len() {
            let seen = &self.insts[at];
            if let Some(site) =
                seen.inst.filter(|&inst| matches!(f[inst].op, Op::Call(_))).and_then(|inst| pins.at(inst))
            {
                self.insts[at].clobbers =
                    self.intern_clobbers(self.clobbers[seen.clobbers].0 | (vectors - RegSet::of(&site.results)));
            }
        }
    }

    fn intern_clobbers(&mut self, set: RegSet) -> usize {
        self.clobbers.iter().position(|known| known.0 == set).unwrap_or_else(|| {
            self.clobbers.push((set, set.iter().fold(ra::PRegSet::empty(), |all, reg| all.with(self.physical(reg)))));
            self.clobbers.len() - 1
        })
    }

    fn physical(&self, reg: Reg) -> ra::PReg {
        ra::PReg::new(reg.index(), class(self.machine.table().registers[reg.index()].class))
    }

    fn virtual_register(&mut self, f: &Function, value: Value) -> ra::VReg {
        if self.numbers[value.index()] == ra::VReg::invalid() {
            let class = class(self.machine.class_of(f.ty(value)).expect("verified values have registers"));
            if f.ty(value).is_vector() {
                let (ty, widest) = (self.conventions.spill_type(f.ty(value)), &mut self.widest[class as usize]);
                *widest = if ty.bits(0) > widest.bits(0) { ty } else { *widest };
            }
            self.numbers[value.index()] = ra::VReg::new(self.count, class);
            self.count += 1;
        }
        self.numbers[value.index()]
    }

    fn add_blocks(&mut self, blocks: impl Iterator<Item = ra::Block>) -> Range<usize> {
        let start = self.block_lists.len();
        self.block_lists.extend(blocks);
        start..self.block_lists.len()
    }

    fn add_values(&mut self, f: &Function, values: &[Value]) -> Range<usize> {
        let start = self.value_lists.len();
        for &value in values.iter().filter(|&&value| f.ty(value).unit().is_none()) {
            let register = self.virtual_register(f, value);
            self.value_lists.push(register);
        }
        start..self.value_lists.len()
    }

    fn add_operand(&mut self, operand: ra::Operand, position: Position) {
        self.operands.push(operand);
        self.positions.push(position);
    }

    /// Gives the registers that the instruction destroys.
    fn add_operands(&mut self, f: &Function, inst: Inst, conventions: &dyn Conventions, pins: &Pins) -> RegSet {
        use ra::{OperandConstraint as Where, OperandKind as Kind, OperandPos as When};
        let (data, start) = (&f[inst], self.operands.len());
        let add = |view: &mut Self, position, constraint, when| {
            let (value, kind) = match position {
                Position::Arg(at) => (data.args[at as usize], Kind::Use),
                Position::Result(at) => (data.results[at as usize], Kind::Def),
            };
            if f.is_computed(value) {
                let register = view.virtual_register(f, value);
                let constraint = match (view.first_upper, data.op, constraint) {
                    (Some(first), Op::Machine(opcode), Where::Reg | Where::Any)
                        if register.class() == ra::RegClass::Float && !conventions.reaches_upper_registers(opcode) =>
                    {
                        Where::Limit(first.index())
                    }
                    _ => constraint,
                };
                view.add_operand(ra::Operand::new(register, constraint, kind, when), position);
            }
        };
        let Op::Machine(opcode) = data.op else {
            let Some(site) = pins.at(inst) else { return RegSet::NONE };
            for (at, &reg) in (0..).zip(&site.args).skip(is_direct_call(f, inst).into()) {
                add(self, Position::Arg(at), Where::FixedReg(self.physical(reg)), When::Early);
            }
            for (at, &reg) in (0..).zip(&site.results) {
                add(self, Position::Result(at), Where::FixedReg(self.physical(reg)), When::Late);
            }
            return site.clobbers - RegSet::of(&site.results);
        };
        let row = self.machine.row(opcode);
        for (at, operand) in row.placed_args() {
            let constraint = match operand {
                Operand::Reg(_, Constraint::Fixed(reg)) => Where::FixedReg(self.physical(reg)),
                Operand::Reg(..) if conventions.memory_form(opcode, at).is_some() => Where::Any,
                _ => Where::Reg,
            };
            add(self, Position::Arg(at as u32), constraint, When::Early);
            if let Operand::Mem(_) = operand {
                add(self, Position::Arg(at as u32 + 1), constraint, When::Early);
            }
        }
        for (at, &operand) in (0..).zip(&row.results) {
            let (constraint, when) = match operand {
                Operand::Reg(_, Constraint::Fixed(reg)) => (Where::FixedReg(self.physical(reg)), When::Late),
                Operand::Reg(_, Constraint::FixedEarly(reg)) => (Where::FixedReg(self.physical(reg)), When::Early),
                Operand::Reg(_, Constraint::Early) => (Where::Reg, When::Early),
                Operand::Reg(_, Constraint::Tied(arg)) => {
                    let is_tied = |position: &Position| matches!(*position, Position::Arg(at) if at == u32::from(arg));
                    (
                        Where::Reuse(self.positions[start..].iter().position(is_tied).expect("its operand is loaded")),
                        When::Late,
                    )
                }
                _ => (Where::Reg, When::Late),
            };
            add(self, Position::Result(at), constraint, when);
        }
        row.clobbers
    }
}

impl ra::Function for View<'_> {
    fn num_insts(&self) -> usize {
        self.insts.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn entry_block(&self) -> ra::Block {
        ra::Block::new(0)
    }

    fn block_insns(&self, block: ra::Block) -> ra::InstRange {
        self.blocks[block.index()].insts
    }

    fn block_succs(&self, block: ra::Block) -> &[ra::Block] {
        &self.block_lists[self.blocks[block.index()].successors.clone()]
    }

    fn block_preds(&self, block: ra::Block) -> &[ra::Block] {
        &self.block_lists[self.blocks[block.index()].predecessors.clone()]
    }

    fn block_params(&self, block: ra::Block) -> &[ra::VReg] {
        &self.value_lists[self.blocks[block.index()].params.clone()]
    }

    fn is_ret(&self, inst: ra::Inst) -> bool {
        self.insts[inst.index()].edges == Some(0)
    }

    fn is_branch(&self, inst: ra::Inst) -> bool {
        self.insts[inst.index()].edges.is_some_and(|edges| edges > 0)
    }

    /// Only a jump passes arguments.
    fn branch_blockparams(&self, block: ra::Block, _: ra::Inst, _: usize) -> &[ra::VReg] {
        &self.value_lists[self.blocks[block.index()].passed.clone()]
    }

    fn inst_operands(&self, inst: ra::Inst) -> &[ra::Operand] {
        &self.operands[self.insts[inst.index()].operands.clone()]
    }

    fn inst_clobbers(&self, inst: ra::Inst) -> ra::PRegSet {
        self.clobbers[self.insts[inst.index()].clobbers].1
    }

    fn num_vregs(&self) -> usize {
        self.count
    }

    fn spillslot_size(&self, class: ra::RegClass) -> usize {
        self.widest[class as usize].bytes(0).div_ceil(SPILL_UNIT) as usize
    }
}
