//! Turns machine-phase code into a [`Program`].

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::{Flow, LiveUnits};
use flagmir_mir::target::{Operand, Reg, Units};
use flagmir_mir::{
    Def, Effects, Function, Inst, Op, Place, Result, Signature, Slot, Symbol, Type, Value, bail, ensure,
};
use smallvec::{SmallVec, smallvec};

use super::program::{Action, Arg, Byte, Fixed, Form, Program, Role, Word, word_number};
use crate::z80::abi::{self, Contract, is_word, stack_size};
use crate::z80::registers::*;
use crate::z80::step::Area;
use crate::z80::table::{ISA, Key};

/// The contract of a call, given its callee if that is known.
pub type Contracts<'a> = &'a mut dyn FnMut(Option<Symbol>, &Signature) -> Result<Contract>;

type Bytes = SmallVec<[Byte; 2]>;

struct Lowering<'a> {
    f: &'a Function,
    program: Program,
    bytes: SecondaryMap<Value, Bytes>,
    /// The addresses of the slots that must be aligned, which the stack is not.
    aligned: SecondaryMap<Slot, Option<Word>>,
    actions: Vec<Action>,
    place: Place,
}

/// The registers of a byte or a word, lowest first.
pub fn halves(reg: Reg) -> SmallVec<[usize; 2]> {
    if is_pair(reg) { smallvec![low(reg).index(), high(reg).index()] } else { smallvec![reg.index()] }
}

pub fn lower(f: &Function, flow: &Flow, own: &Contract, contracts: Contracts) -> Result<Program> {
    let mut program = Program::default();
    program.order = flow.nested_order();
    let (bytes, aligned, actions) = Default::default();
    let mut this = Lowering { f, program, bytes, aligned, actions, place: f.place };
    for &block in flow.order() {
        for &param in f[block].params.iter().filter(|&&param| f.ty(param).unit().is_none()) {
            let bytes = this.define(param);
            this.program.blocks[block].params.extend_from_slice(bytes.bytes());
        }
    }
    this.receive(own);
    let (live, mut live_after) = (LiveUnits::new(f, flow), Vec::new());
    for &block in flow.order() {
        live.after_each(f, flow, block, &mut live_after);
        for (&inst, &live) in f[block].insts.iter().zip(&live_after) {
            this.place = f[inst].place;
            match f[inst].op {
                Op::Jump => {
                    for &arg in f[block].edges[0].args.iter().filter(|&&arg| f.ty(arg).unit().is_none()) {
                        let bytes = this.operand(arg);
                        this.program.blocks[block].args.extend_from_slice(bytes.bytes());
                    }
                }
                Op::Barrier => this.add(Form::with_role(Role::Barrier, Key::Ld, &[], &[])),
                Op::Return => {
                    let args: Vec<Byte> =
                        f[inst].args.iter().flat_map(|&arg| this.operand(arg).bytes().to_vec()).collect();
                    let fixed =
                        Fixed { args: own.results.iter().flat_map(|&reg| halves(reg)).collect(), ..Fixed::default() };
                    this.add_fixed(Key::Ret, fixed, &[], &args);
                }
                Op::Call(signature) => {
                    let callee = if let Def::Symbol(symbol) = f.def(f[inst].args[0]) { Some(symbol) } else { None };
                    let contract = contracts(callee, &f[signature]).map_err(|error| error.at(this.place))?;
                    this.call(inst, &f[signature], callee, &contract)
                }
                _ => this.instruction(inst, live).map_err(|error| error.at(this.place))?,
            }
        }
        let code = &mut this.program.blocks[block];
        code.actions = std::mem::take(&mut this.actions);
        code.live_flags[1] = *live_after.last().expect("a block has a terminator");
    }
    Ok(this.program)
}

impl Lowering<'_> {
    fn add(&mut self, form: Form) {
        self.actions.push(Action::new(form, self.place));
    }

    fn add_fixed(&mut self, key: Key, fixed: Fixed, results: &[Byte], args: &[Byte]) {
        let [results, args] = [results, args].map(|bytes| bytes.iter().copied().map(Arg::Byte).collect::<Vec<_>>());
        self.add(Form::with_role(Role::Fixed(Box::new(fixed)), key, &results, &args));
    }

    fn fresh_word(&mut self) -> Word {
        [self.program.fresh(), self.program.fresh()]
    }

    fn define(&mut self, value: Value) -> Arg {
        let arg =
            if is_word(self.f.ty(value)) { Arg::Word(self.fresh_word()) } else { Arg::Byte(self.program.fresh()) };
        self.bytes[value] = arg.bytes().into();
        arg
    }

    fn receive(&mut self, own: &Contract) {
        let f = self.f;
        for ((&value, param), &place) in f[f.entry()].params.iter().zip(&f.signature.params).zip(&own.params) {
            let bytes = self.bytes[value].clone();
            if let (flagmir_mir::Role::ByVal { .. }, abi::Place::Stack(offset)) = (param.role, place) {
                self.program.blocks[f.entry()].params.retain(|byte| !bytes.contains(byte));
                self.add(Form::new(
                    Key::Lea,
                    &[Arg::Word([bytes[0], bytes[1]])],
                    &[Arg::Frame(Area::Incoming, offset as i16)],
                ));
                self.program.params.push(Bytes::new());
            } else {
                self.program.params.push(bytes);
            }
        }
        for (slot, data) in f.slots.iter().filter(|(_, data)| data.align > 1) {
            let (raised, mut rounded) = (self.fresh_word(), [Byte::NONE; 2]);
            self.add(Form::new(
                Key::Lea,
                &[Arg::Word(raised)],
                &[Arg::Frame(Area::Local(slot), data.align as i16 - 1)],
            ));
            for (half, mask) in (data.align as u16).wrapping_neg().to_le_bytes().into_iter().enumerate() {
                rounded[half] = if mask == 255 { raised[half] } else { self.program.fresh() };
                if mask != 255 {
                    self.add(Form::new(
                        Key::And,
                        &[Arg::Byte(rounded[half])],
                        &[raised[half], Byte::number(mask)].map(Arg::Byte),
                    ));
                }
            }
            self.aligned[slot] = Some(rounded);
        }
    }

    /// The value in registers. A slot's address is computed anew for each use.
    fn operand(&mut self, value: Value) -> Arg {
        let f = self.f;
        match f.def(value) {
            Def::Symbol(_) | Def::Slot(_) => {
                let memory = self.memory(value, 0);
                Arg::Word(self.address_of(memory))
            }
            Def::Const(_) => {
                let word = (f.unsigned(value).unwrap_or(0) as u16).to_le_bytes().map(Byte::number);
                if is_word(f.ty(value)) { Arg::Word(word) } else { Arg::Byte(word[0]) }
            }
            _ => match self.bytes[value][..] {
                [low, high] => Arg::Word([low, high]),
                ref bytes => Arg::Byte(bytes[0]),
            },
        }
    }

    fn address_of(&mut self, memory: Arg) -> Word {
        let (key, args) = match memory {
            Arg::Static(symbol, offset) => return self.program.address(symbol, offset),
            Arg::At(pointer, 0) => return pointer,
            Arg::At(pointer, offset) => (Key::Step, vec![Arg::Word(pointer), Arg::Number(offset.into())]),
            _ => (Key::Lea, vec![memory]),
        };
        let address = self.fresh_word();
        self.add(Form::new(key, &[Arg::Word(address)], &args));
        address
    }

    fn memory(&mut self, base: Value, offset: i16) -> Arg {
        let pointer = match self.f.def(base) {
            Def::Symbol(symbol) => return Arg::Static(symbol, offset),
            Def::Slot(slot) if let Some(address) = self.aligned[slot] => address,
            Def::Slot(slot) => return Arg::Frame(Area::Local(slot), offset),
            _ => self.operand(base).bytes().try_into().expect("the verifier has seen that it is a word"),
        };
        match (self.program.whole_address(pointer), word_number(pointer)) {
            (Some((symbol, start)), _) => Arg::Static(symbol, start.wrapping_add(offset)),
            (_, Some(number)) => Arg::At(number.wrapping_add_signed(offset).to_le_bytes().map(Byte::number), 0),
            _ => Arg::At(pointer, offset),
        }
    }

    fn instruction(&mut self, inst: Inst, live_after: Units) -> Result<()> {
        let (f, Op::Machine(opcode)) = (self.f, self.f[inst].op) else { unreachable!("the verifier allows no other") };
        let (data, row, mut key) = (&f[inst], ISA.table.row(opcode), Key::of(opcode).0);
        use Key::*;
        let is_low_level = matches!(key, Ex | FromSp | FromSpKeep | Ret | JpHl | TailCall | LdLow | LdHigh);
        if is_low_level || row.effects == Effects::Unknown {
            bail!("`{}` belongs to the physical phase", row.name.concat());
        }
        let mut args: SmallVec<[Arg; 3]> = SmallVec::new();
        for ((at, operand), kind) in row.placed_args().zip(&key.facts().args) {
            let number = f.signed(data.args[at]).unwrap_or(0);
            args.push(match operand {
                Operand::Mem(_) => self.memory(data.args[at], data.offset as i16),
                Operand::Imm { .. } if kind.cells == 0 => Arg::Number((number as i16).into()),
                Operand::Imm { .. } => Arg::Byte(Byte::number(number as u8)),
                _ => self.operand(data.args[at]),
            });
        }
        let same: Option<Bytes> = match (key, &args[..]) {
            (Low, [word]) => Some(word.bytes()[..1].into()),
            (High, [word]) => Some(word.bytes()[1..].into()),
            (Pair, [low, high]) => Some(smallvec![low.bytes()[0], high.bytes()[0]]),
            (Ld, [Arg::Byte(byte)]) => Some(smallvec![*byte]),
            (LdWord, [Arg::Number(number)]) => Some((*number as u16).to_le_bytes().map(Byte::number).into()),
            (LdAddress | Lea, &[memory]) => Some(self.address_of(memory).into()),
            (Bit | Set | Res, [_, Arg::Number(bit)]) => {
                ensure!((0..8).contains(bit), "a byte has no bit {bit}");
                None
            }
            _ => None,
        };
        if let Some(bytes) = same {
            self.bytes[data.results[0]] = bytes;
            return Ok(());
        }
        let is_bit = |value| f.ty(value) == Type::I1;
        if key == Restore && is_bit(data.args[0]) {
            key = Rrc;
        }
        let mut results: SmallVec<[Arg; 2]> =
            data.results[..row.results.len()].iter().map(|&value| self.define(value)).collect();
        if key == Rrc && results.is_empty() && !args[0].is_memory() {
            results.push(Arg::Byte(self.program.fresh()));
        }
        let first = self.actions.len();
        match (key, &results[..], &args[..]) {
            (LoadWord, [word], &[memory]) if !matches!(memory, Arg::Static(..)) => {
                for (offset, &byte) in (0..).zip(word.bytes()) {
                    self.add(Form::new(Ld, &[Arg::Byte(byte)], &[further(memory, offset)]));
                }
            }
            _ => self.add(Form::new(key, &results, &args)),
        }
        for action in &mut self.actions[first..] {
            action.flag_in = data.args.get(row.value_args()).copied();
            action.flags_out = data.results[row.results.len()..].into();
            action.volatile = data.volatile;
            action.passing_flags = live_after - action.flags_out.iter().filter_map(|&flag| f.ty(flag).unit()).collect();
        }
        Ok(())
    }

    fn call(&mut self, inst: Inst, signature: &Signature, callee: Option<Symbol>, contract: &Contract) {
        let data = &self.f[inst];
        let passed = || data.args[1..].iter().zip(&signature.params).zip(&contract.params);
        self.add(Form::with_role(Role::Shelter(contract.clobbers), Key::Ld, &[], &[]));
        // A byte waits for the one below it, so that the two can share a push.
        let mut waiting: Option<Byte> = None;
        let push = |this: &mut Self, arg| this.add(Form::with_role(Role::Argument, Key::Push, &[], &[arg]));
        let push_byte = |this: &mut Self, waiting: &mut Option<Byte>, byte| match waiting.take() {
            Some(high) => push(this, Arg::Word([byte, high])),
            None => *waiting = Some(byte),
        };
        for ((&value, param), _) in passed().rev().filter(|(_, place)| matches!(place, abi::Place::Stack(_))) {
            if matches!(param.role, flagmir_mir::Role::ByVal { .. }) {
                for offset in (0..stack_size(param)).rev() {
                    let (byte, memory) = (self.program.fresh(), self.memory(value, offset as i16));
                    self.add(Form::new(Key::Ld, &[Arg::Byte(byte)], &[memory]));
                    push_byte(self, &mut waiting, byte);
                }
                continue;
            }
            match self.operand(value) {
                Arg::Byte(byte) => push_byte(self, &mut waiting, byte),
                word => waiting.take().map(Arg::Byte).into_iter().chain([word]).for_each(|arg| push(self, arg)),
            }
        }
        waiting.into_iter().for_each(|byte| push(self, Arg::Byte(byte)));
        let (key, pointer) = match callee {
            Some(_) => (Key::Call, None),
            None if contract.param_cells() & cell(HL) == 0 => (Key::CallHl, Some((data.args[0], HL))),
            None => (Key::CallBc, Some((data.args[0], BC))),
        };
        let in_registers = passed().filter_map(|((&value, _), &place)| match place {
            abi::Place::Reg(reg) => Some((value, reg)),
            abi::Place::Stack(_) => None,
        });
        let (mut fixed, mut args) = (Fixed { callee, clobbers: contract.clobbers, ..Fixed::default() }, Vec::new());
        for (value, reg) in in_registers.chain(pointer) {
            args.extend_from_slice(self.operand(value).bytes());
            fixed.args.extend(halves(reg));
        }
        fixed.results = contract.results.iter().flat_map(|&reg| halves(reg)).collect();
        fixed.popped = if contract.callee_pops { contract.stack_bytes as u16 } else { 0 };
        let left = contract.stack_bytes as u16 - fixed.popped;
        let results: Vec<Byte> = data.results.iter().flat_map(|&value| self.define(value).bytes().to_vec()).collect();
        self.add_fixed(key, fixed, &results, &args);
        if left > 0 {
            self.add(Form::with_role(Role::Drop(left), Key::Pop, &[], &[]));
        }
    }
}

/// The memory `by` bytes on.
pub fn further(memory: Arg, by: i16) -> Arg {
    match memory {
        Arg::At(pointer, offset) => Arg::At(pointer, offset.wrapping_add(by)),
        Arg::Static(symbol, offset) => Arg::Static(symbol, offset.wrapping_add(by)),
        Arg::Frame(area, offset) => Arg::Frame(area, offset.wrapping_add(by)),
        other => other,
    }
}
