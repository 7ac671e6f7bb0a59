//! An instruction with its registers chosen: the allocator's output, and a handy view of the physical phase.

use flagmir_mir::target::{Operand as Slot, Reg};
use flagmir_mir::{Def, Function, Inst, InstData, Op, Symbol, Type, Value, Values};

use super::registers::*;
use super::table::{ISA, Key, Shape};

/// Memory in the frame, before that is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// The home of a class of bytes.
    Home(u32),
    Local(flagmir_mir::Slot),
    /// From the stack pointer as it is at the instruction.
    Top,
    /// From the first stack argument.
    Incoming,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operand {
    #[default]
    None,
    Reg(Reg),
    Constant(i32),
    /// The memory that a pair points to.
    At(Reg, i16),
    /// The memory at a symbol.
    Static(Symbol, i16),
    Frame(Area, i16),
}

impl Operand {
    pub fn is_memory(self) -> bool {
        matches!(self, Operand::At(..) | Operand::Static(..) | Operand::Frame(..))
    }

    pub fn reg(self) -> Option<Reg> {
        if let Operand::Reg(reg) = self { Some(reg) } else { None }
    }

    /// The registers that it is in, or that point to it.
    pub fn cells(self) -> Cells {
        if let Operand::Reg(reg) | Operand::At(reg, _) = self { cell(reg) } else { 0 }
    }
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Operand::Reg(reg)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub key: Key,
    pub results: [Option<Reg>; 2],
    pub args: [Operand; 4],
}

/// The key and shape of a machine instruction.
pub fn key_of(f: &Function, inst: Inst) -> Option<(Key, Shape)> {
    if let Op::Machine(opcode) = f[inst].op { Some(Key::of(opcode)) } else { None }
}

impl Step {
    #[inline]
    pub fn new(key: Key, results: &[Reg], args: &[Operand]) -> Self {
        let args = std::array::from_fn(|at| args.get(at).copied().unwrap_or_default());
        Self { key, results: [results.first().copied(), results.get(1).copied()], args }
    }

    pub fn bare(key: Key) -> Self {
        Self::new(key, &[], &[])
    }

    /// An instruction that changes its one operand.
    pub fn on(key: Key, reg: Reg) -> Self {
        Self::new(key, &[reg], &[reg.into()])
    }

    /// A byte's move to a register or to memory.
    pub fn copy(to: Operand, from: Operand) -> Self {
        match to {
            Operand::Reg(to) => Self::new(Key::Ld, &[to], &[from]),
            _ => Self::new(Key::Store, &[], &[from, to]),
        }
    }

    pub fn push(pair: Reg) -> Self {
        Self::new(Key::Push, &[], &[pair.into()])
    }

    pub fn pop(pair: Reg) -> Self {
        if pair == AF { Self::new(Key::PopAf, &[A], &[]) } else { Self::new(Key::Pop, &[pair], &[]) }
    }

    pub fn exchange() -> Self {
        Self::new(Key::Ex, &[DE, HL], &[DE.into(), HL.into()])
    }

    pub fn shape(&self) -> Shape {
        match self.key.facts().flexible.map(|at| self.args[at]) {
            None | Some(Operand::Reg(_)) => Shape::Register,
            Some(Operand::Constant(_)) => Shape::Constant,
            _ => Shape::Memory,
        }
    }

    /// Whether it only renames: a copy of a register to itself, or a step that single steps have already made.
    pub fn is_silent(&self) -> bool {
        self.key == Key::Step || (self.key == Key::Ld && self.args[0].reg() == self.results[0])
    }

    /// The byte registers that it changes.
    pub fn written(&self) -> Cells {
        let facts = self.key.facts();
        let first = if facts.destroys_first { self.args[0].cells() } else { 0 };
        self.results.iter().flatten().fold(facts.clobbers | first, |all, &reg| all | cell(reg))
    }

    /// Whether its operands go together. An index prefix changes the meaning of every H, L and HL that follows.
    pub fn is_possible(&self) -> bool {
        let registers = self.args.iter().filter_map(|arg| arg.reg()).chain(self.results.into_iter().flatten());
        let used = registers.fold(0, |all, reg| all | cell(reg));
        let families = [HL, IX, IY].iter().filter(|&&pair| used & cell(pair) != 0).count();
        let (first, second) = (self.args[0].cells(), self.args[1].cells());
        let memory = self.args.iter().find(|arg| arg.is_memory());
        match (self.key, memory) {
            (Key::LdLow | Key::LdHigh | Key::LdAddress | Key::LoadWord | Key::StoreWord | Key::Lea, _) => true,
            (Key::MulAdd | Key::MulByte, _) => first != second,
            (Key::ShlBy | Key::SrlBy | Key::SraBy | Key::SrlWordBy | Key::SraWordBy, _) => first & second == 0,
            (key, Some(Operand::At(BC | DE, _) | Operand::Static(..))) => {
                matches!(key, Key::Ld | Key::Store) && used & !cell(A) == 0
            }
            (_, Some(_)) => used & INDEX == 0,
            (_, None) => families < 2,
        }
    }

    /// Bytes and T-states, where the frame is reached through an index register.
    #[inline]
    pub fn cost(&self) -> (u32, u32) {
        use Key::*;
        let facts = self.key.facts();
        let registers = self.args.iter().filter_map(|arg| arg.reg()).chain(self.results.into_iter().flatten());
        let used = registers.fold(0, |all, reg| all | cell(reg));
        let prefixes = match self.key {
            LoadWord | StoreWord => u32::from(used != cell(HL)),
            FromSp | FromSpKeep | Lea | Test => 2 * u32::from(used & INDEX != 0),
            _ => u32::from(used & INDEX != 0),
        };
        let (mut bytes, mut time) = (u32::from(facts.bytes) + prefixes, u32::from(facts.time) + 4 * prefixes);
        let Some(flexible) = facts.flexible else { return (bytes, time) };
        let has_constant = matches!(self.args[flexible], Operand::Constant(_));
        if has_constant {
            (bytes, time) = (bytes + 1, time + 3);
        }
        let Some(&memory) = self.args.iter().find(|arg| arg.is_memory()) else { return (bytes, time) };
        time += match self.key {
            Bit => 4,
            _ if facts.works_in_place() => 7,
            _ => 3,
        };
        match memory {
            Operand::At(BC | DE | HL, _) => (bytes, time),
            Operand::Static(..) => (bytes + 2, time + 6),
            _ if has_constant => (bytes + 2, time + 9),
            _ => (bytes + 2, time + if facts.bytes == 2 { 8 } else { 12 }),
        }
    }

    /// The view of a machine instruction of the physical phase.
    pub fn of(f: &Function, inst: Inst) -> Option<Self> {
        let Op::Machine(opcode) = f[inst].op else { return None };
        Some(Self::read(f, Key::of(opcode), &f[inst]))
    }

    pub fn read(f: &Function, (key, shape): (Key, Shape), data: &InstData) -> Self {
        let mut step = Self::bare(key);
        for (result, &value) in step.results.iter_mut().zip(&data.results) {
            *result = f.reg(value);
        }
        let offset = data.offset as i16;
        for (arg, (at, slot)) in step.args.iter_mut().zip(ISA.table.row(key.opcode(shape)).placed_args()) {
            *arg = match (f.def(data.args[at]), slot) {
                (Def::Symbol(symbol), _) => Operand::Static(symbol, offset),
                (Def::Reg(reg), Slot::Mem(_)) => Operand::At(reg, offset),
                (Def::Reg(reg), _) => Operand::Reg(reg),
                _ => f.signed(data.args[at]).map_or(Operand::None, |value| Operand::Constant(value as i32)),
            };
        }
        step
    }

    /// The instruction, without its flags. It has no operand in an [`Area`].
    pub fn write(&self, f: &mut Function) -> InstData {
        let opcode = self.key.opcode(self.shape());
        let (row, mut data) = (ISA.table.row(opcode), InstData::new(Op::Machine(opcode), &[]));
        for (&arg, slot) in self.args.iter().zip(&row.args) {
            let (value, offset): (Value, _) = match arg {
                Operand::Reg(reg) => (f.register(reg), None),
                Operand::Constant(value) => (f.constant(Type::I64, value.into()), None),
                Operand::At(reg, offset) => (f.register(reg), Some(offset)),
                Operand::Static(symbol, offset) => (f.symbol_address(symbol), Some(offset)),
                Operand::None | Operand::Frame(..) => unreachable!("{self:?} has all its operands placed"),
            };
            data.args.push(value);
            if let (Slot::Mem(_), Some(offset)) = (slot, offset) {
                data.args.push(f.constant(Type::I64, 0));
                data.offset = offset.into();
            }
        }
        let results = self.results.iter().flatten().take(row.results.len());
        InstData { results: results.map(|&reg| f.register(reg)).collect::<Values>(), ..data }
    }
}
