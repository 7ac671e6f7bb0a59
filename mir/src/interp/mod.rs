//! Runs portable MIR directly. This is the oracle that every pass and target is checked against.

mod memory;

use cranelift_entity::{EntityRef, SecondaryMap};
use smallvec::SmallVec;

pub use memory::Memory;

use crate::eval::{Bits, evaluate};
use crate::{
    Block, Def, Error, Function, InstData, Module, Op, Phase, Result, Role, Symbol, Type, Value, bail, ensure, vector,
};

/// Runs an imported function, given its name and arguments.
pub type Host<'a> = Box<dyn FnMut(&str, &[Bits], &mut Memory) -> Result<Vec<Bits>> + 'a>;

pub struct Interpreter<'a> {
    module: &'a Module,
    pointer_bits: u16,
    /// In rising order, like the symbols.
    addresses: Vec<u64>,
    bodies: SecondaryMap<Symbol, Option<&'a Function>>,
    pub memory: Memory,
    pub host: Host<'a>,
    /// How many more instructions may run.
    pub fuel: u64,
}

/// One call in progress.
struct Activation<'a> {
    f: &'a Function,
    values: Vec<Bits>,
    slots: Vec<u64>,
    block: Block,
    position: usize,
    regions_before: usize,
}

impl<'a> Interpreter<'a> {
    const MAX_CALL_DEPTH: usize = 100_000;

    /// Lays out the data of a verified module.
    pub fn new(module: &'a Module) -> Result<Self> {
        ensure!(module.phase == Phase::Portable, "only the portable phase can be interpreted");
        let pointer_bits = module.pointer_width();
        let mut memory = Memory::new(pointer_bits);
        let mut addresses = Vec::new();
        for (_, symbol) in module.symbols.iter() {
            let (size, align) = symbol.data.as_ref().map_or((0, 1), |data| (data.size(pointer_bits), data.align));
            addresses.push(memory.allocate(vec![0; size as usize], align)?);
        }
        for ((_, symbol), &address) in module.symbols.iter().zip(&addresses) {
            let Some(data) = &symbol.data else { continue };
            let bytes = data.to_bytes(pointer_bits, |_, to, addend| addresses[to.index()].wrapping_add_signed(addend));
            memory.bytes_mut(address, bytes.len() as u64)?.copy_from_slice(&bytes);
            if !data.writable {
                memory.protect(address);
            }
        }
        let mut bodies = SecondaryMap::new();
        module.functions.iter().for_each(|f| bodies[f.symbol] = Some(f));
        let host = Box::new(|name: &str, _: &[Bits], _: &mut Memory| bail!("the interpreter cannot call `{name}`"));
        Ok(Self { module, pointer_bits, addresses, bodies, memory, host, fuel: u64::MAX })
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.addresses[self.module.symbols.find(name)?.index()])
    }

    /// Calls a function. What the program leaves undefined is an error.
    pub fn call(&mut self, name: &str, args: &[Bits]) -> Result<Vec<Bits>> {
        let Some(f) = self.module.function(name) else { bail!("there is no function `{name}`") };
        ensure!(args.len() == f.signature.params.len(), "`{name}` takes {} argument(s)", f.signature.params.len());
        let mut stack = vec![self.enter(f, args)?];
        loop {
            let top = stack.last_mut().expect("the last return leaves the loop");
            let (f, data) = (top.f, &top.f[top.f[top.block].insts[top.position]]);
            let outcome = self.step(&mut stack, data);
            if let Some(results) =
                outcome.map_err(|error| error.at(data.place).in_function(self.module.symbols[f.symbol].name()))?
            {
                return Ok(results);
            }
        }
    }

    fn enter(&mut self, f: &'a Function, args: &[Bits]) -> Result<Activation<'a>> {
        let regions_before = self.memory.region_count();
        let mut values = vec![Bits::default(); f.value_count()];
        for ((param, value), arg) in f.signature.params.iter().zip(&f[f.entry()].params).zip(args) {
            values[value.index()] = match param.role {
                Role::ByVal { size, align } => {
                    let copy = self.memory.bytes(arg.low() as u64, size.into())?.to_vec();
                    self.memory.allocate(copy, align)?.into()
                }
                _ if param.ty.bits(self.pointer_bits) <= 128 => {
                    Bits::from_signed(arg.low() as i128, param.ty.bits(self.pointer_bits))
                }
                _ => arg.clone(),
            };
        }
        let slots = f.slots.values().map(|slot| self.memory.allocate(vec![0; slot.size as usize], slot.align));
        Ok(Activation {
            f,
            values,
            slots: slots.collect::<Result<_>>()?,
            block: f.entry(),
            position: 0,
            regions_before,
        })
    }

    fn read(&self, call: &Activation, value: Value) -> Bits {
        let (f, value) = (call.f, call.f.resolve(value));
        match f.def(value) {
            Def::Const(_) if f.ty(value).is_vector() => {
                vector::join(std::iter::repeat(f.signed(value).unwrap_or(0) as u64), f.ty(value))
            }
            Def::Const(_) => Bits::from_signed(f.signed(value).unwrap_or(0), f.ty(value).bits(self.pointer_bits)),
            Def::Symbol(symbol) => self.addresses[symbol.index()].into(),
            Def::Slot(slot) => call.slots[slot.index()].into(),
            _ => call.values[value.index()].clone(),
        }
    }

    /// Runs one instruction, and gives the results if the outermost call has returned.
    fn step(&mut self, stack: &mut Vec<Activation<'a>>, data: &InstData) -> Result<Option<Vec<Bits>>> {
        ensure!(self.fuel > 0, "the interpreter is out of fuel");
        self.fuel -= 1;
        let depth = stack.len();
        let call = &mut stack[depth - 1];
        let args: SmallVec<[Bits; 3]> = data.args.iter().map(|&arg| self.read(call, arg)).collect();
        match data.op {
            Op::Jump => self.follow(call, 0),
            Op::Branch => self.follow(call, usize::from(args[0].low() == 0)),
            Op::Switch => {
                self.follow(call, args[1..].iter().position(|case| *case == args[0]).map_or(0, |case| case + 1))
            }
            Op::Trap => bail!("the program traps"),
            Op::Return => {
                self.memory.truncate(call.regions_before);
                stack.pop();
                let Some(caller) = stack.last_mut() else { return Ok(Some(args.into_vec())) };
                caller.complete(args);
            }
            Op::Call(signature) => {
                let Ok(index) = self.addresses.binary_search(&(args[0].low() as u64)) else {
                    bail!("the callee is no function")
                };
                let name = self.module.symbols[Symbol::new(index)].name();
                match self.bodies[Symbol::new(index)] {
                    Some(callee) => {
                        ensure!(
                            callee.signature.has_types_of(&call.f[signature]),
                            "`{name}` is called with other types"
                        );
                        ensure!(depth < Self::MAX_CALL_DEPTH, "calls nest too deeply");
                        stack.push(self.enter(callee, &args[1..])?);
                    }
                    None => call.complete((self.host)(name, &args[1..], &mut self.memory)?),
                }
            }
            _ => {
                let results = self.compute(call.f, data, args)?;
                call.complete(results);
            }
        }
        Ok(None)
    }

    fn follow(&self, call: &mut Activation, edge: usize) {
        let edge = &call.f[call.block].edges[edge];
        let args: SmallVec<[Bits; 8]> = edge.args.iter().map(|&arg| self.read(call, arg)).collect();
        call.f[edge.to].params.iter().zip(args).for_each(|(param, arg)| call.values[param.index()] = arg);
        (call.block, call.position) = (edge.to, 0);
    }

    fn compute(&mut self, f: &Function, data: &InstData, mut args: SmallVec<[Bits; 3]>) -> Result<SmallVec<[Bits; 2]>> {
        let pointer_bits = self.pointer_bits;
        let word = |bits: &Bits| bits.low() as u64 & u64::MAX >> (64 - pointer_bits);
        let address = |bits: &Bits| word(&bits.low().wrapping_add_signed(data.offset.into()).into());
        let arg_type = |index: usize| f.ty(f.resolve(data.args[index]));
        match data.op {
            Op::Load => {
                let ty = f.ty(data.results[0]);
                let bytes = self.memory.bytes(address(&args[0]), ty.bytes(pointer_bits).into())?;
                return Ok(smallvec::smallvec![Bits::from_bytes(bytes, ty.bits(pointer_bits))]);
            }
            Op::Store => {
                args[0].write_bytes(self.memory.bytes_mut(address(&args[1]), arg_type(0).bytes(pointer_bits).into())?)
            }
            Op::MaskedLoad | Op::MaskedStore => {
                let (is_store, at) = (data.op == Op::MaskedStore, args.len() - 2);
                let ty = if is_store { arg_type(0) } else { f.ty(data.results[0]) };
                let mut lanes = vector::split(&if is_store { args[0].clone() } else { Bits::default() }, ty);
                let size = u64::from(ty.lane().bytes(0));
                for (number, lane) in (0..).zip(&mut lanes).filter(|(number, _)| args[at].low() >> number & 1 == 1) {
                    let place = word(&address(&args[at + 1]).wrapping_add(number * size).into());
                    if is_store {
                        Bits::from(*lane).write_bytes(self.memory.bytes_mut(place, size)?);
                    } else {
                        *lane = Bits::from_bytes(self.memory.bytes(place, size)?, 64).low() as u64;
                    }
                }
                return Ok((!is_store).then(|| vector::join(lanes, ty)).into_iter().collect());
            }
            Op::MemCopy | Op::MemMove | Op::MemSet if word(&args[2]) == 0 => {}
            Op::MemSet => self.memory.bytes_mut(word(&args[0]), word(&args[2]))?.fill(args[1].low() as u8),
            Op::MemCopy | Op::MemMove => {
                let (to, from, length) = (word(&args[0]), word(&args[1]), word(&args[2]));
                ensure!(data.op == Op::MemMove || to == from || to.abs_diff(from) >= length, "the ranges overlap");
                let bytes = self.memory.bytes(from, length)?.to_vec();
                self.memory.bytes_mut(to, length)?.copy_from_slice(&bytes);
            }
            Op::Barrier => {}
            op => {
                if let (Op::PtrAdd, Some(Type::Int(bits))) = (op, data.args.get(1).map(|_| arg_type(1))) {
                    args[1] = Bits::from_signed(args[1].to_signed(bits.min(128)).unwrap_or(0), pointer_bits);
                }
                let results = evaluate(op, arg_type(0), f.ty(data.results[0]), pointer_bits, &args);
                return results.ok_or_else(|| Error::new(format!("`{}` is undefined for these operands", op.name())));
            }
        }
        Ok(SmallVec::new())
    }
}

impl Activation<'_> {
    /// Gives the current instruction its results, and moves on.
    fn complete(&mut self, results: impl IntoIterator<Item = Bits>) {
        let inst = self.f[self.block].insts[self.position];
        self.f[inst].results.iter().zip(results).for_each(|(result, bits)| self.values[result.index()] = bits);
        self.position += 1;
    }
}
