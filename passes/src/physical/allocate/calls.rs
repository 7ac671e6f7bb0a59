//! Applies the calling convention to the entry, to calls and to returns. What is left of each is a list of values, and
//! the register that each must be in.

use flagmir_mir::analysis::UseCounts;
use flagmir_mir::target::{Conventions, Location, Reg, RegSet, Traits};
use flagmir_mir::{
    Def, Emit, Extension, Function, Inst, InstData, Op, Param, Result, Role, Sequence, SigRef, Signature, SlotKind,
    Symbols, Type, Value, Values,
};
use smallvec::SmallVec;

pub(super) type Regs = SmallVec<[Reg; 8]>;

#[derive(Default)]
pub(super) struct Site {
    /// One for each argument. A direct call's first argument is its symbol, which ignores its register.
    pub args: Regs,
    pub results: Regs,
    pub clobbers: RegSet,
}

#[derive(Default)]
pub(super) struct Pins {
    /// One for each of the entry block's remaining parameters.
    pub entry: Regs,
    /// In rising order of instruction.
    sites: Vec<(Inst, Site)>,
}

impl Pins {
    pub fn at(&self, inst: Inst) -> Option<&Site> {
        self.sites.binary_search_by_key(&inst, |&(inst, _)| inst).ok().map(|at| &self.sites[at].1)
    }
}

struct Lowering<'a> {
    conventions: &'a dyn Conventions,
    symbols: &'a mut Symbols,
    traits: &'a Traits,
    pins: Pins,
}

pub(super) fn lower(
    f: &mut Function,
    conventions: &dyn Conventions,
    symbols: &mut Symbols,
    traits: &Traits,
) -> Result<Pins> {
    let (abi, entry) = (conventions.abi(&f.signature)?, f.entry());
    let mut lowering = Lowering { conventions, symbols, traits, pins: Pins::default() };
    let uses = abi.params.iter().any(|location| matches!(location, Location::Stack(_))).then(|| UseCounts::new(f));
    let params = std::mem::take(&mut f[entry].params);
    let hidden_result =
        f.signature.params.iter().position(|param| param.role == Role::StructReturn).map(|at| params[at]);
    let mut out = Sequence::new(f, f.place);
    for (index, (&value, location)) in params.iter().zip(&abi.params).enumerate() {
        let param = out.f.signature.params[index];
        let arrived = match (*location, param.role) {
            (Location::Reg(reg) | Location::Both(reg, _), _) => {
                let received = lowering.receive(&mut out, value);
                out.f[entry].params.push(received);
                lowering.pins.entry.push(reg);
                continue;
            }
            (_, Role::Plain | Role::Wide { .. }) if uses.as_ref().is_some_and(|uses| uses.of(value) == 0) => continue,
            (Location::Stack(offset), Role::ByVal { size, .. }) => out.f.add_slot(size, 1, SlotKind::Incoming(offset)),
            (Location::Stack(offset), _) => {
                let slot = out.f.add_slot(param.ty.bytes(traits.pointer_bits), 1, SlotKind::Incoming(offset));
                lowering.load(&mut out, param.ty, slot, 0)
            }
        };
        out.f.replace(value, arrived);
    }
    out.f[entry].insts.splice(..0, out.insts);
    f.apply_replacements();

    let mut outcome = Ok(());
    for at in 0..f.layout.len() {
        let block = f.layout[at];
        if f[block].insts.iter().all(|&inst| matches!(f[inst].op, Op::Machine(_) | Op::Jump)) {
            continue;
        }
        Sequence::rebuild(f, block, |out, inst| match out.f[inst].op {
            Op::Barrier => {}
            Op::Call(signature) if outcome.is_ok() => {
                outcome = lowering.call(out, inst, signature).map_err(|error| error.at(out.place))
            }
            Op::Return => {
                for at in 0..out.f[inst].args.len() {
                    out.f[inst].args[at] = extended(out.f, out.f[inst].args[at], out.f.signature.results[at]);
                }
                let mut site = Site { args: abi.results.iter().copied().collect(), ..Site::default() };
                if let Some((reg, pointer)) = abi.returned_pointer.zip(hidden_result) {
                    let pointer = out.f.resolve(pointer);
                    out.f[inst].args.push(pointer);
                    site.args.push(reg);
                }
                lowering.pins.sites.push((inst, site));
                out.append(inst);
            }
            _ => out.append(inst),
        });
    }
    lowering.pins.sites.sort_unstable_by_key(|&(inst, _)| inst);
    outcome.map(|()| lowering.pins)
}

impl Lowering<'_> {
    /// Larger `byval` arguments are copied by `memcpy`.
    const MOST_INLINE_BYTES: u32 = 256;

    fn load(&self, out: &mut Sequence, ty: Type, base: Value, offset: u32) -> Value {
        let load = self.conventions.load(out.f, ty, base, offset as i32);
        let inst = out.emit(load, &[ty]);
        out.f.result(inst)
    }

    fn store(&self, out: &mut Sequence, ty: Type, value: Value, base: Value, offset: u32) {
        let store = self.conventions.store(out.f, ty, value, base, offset as i32);
        out.emit(store, &[]);
    }

    fn call(&mut self, out: &mut Sequence, inst: Inst, signature: SigRef) -> Result<()> {
        let abi = self.conventions.abi(&out.f[signature])?;
        let (params, given) = (out.f[signature].params.clone(), std::mem::take(&mut out.f[inst].args));
        let outgoing = (abi.stack_bytes > 0).then(|| out.f.add_slot(abi.stack_bytes, 1, SlotKind::Outgoing(0)));
        let mut args = Values::from_slice(&given[..1]);
        let mut site = Site {
            args: smallvec::smallvec![abi.callee],
            results: abi.results.iter().copied().collect(),
            clobbers: abi.clobbers,
        };
        let mut in_register = |value, reg| {
            args.push(value);
            site.args.push(reg);
        };
        for ((param, &value), location) in params.iter().zip(&given[1..]).zip(&abi.params) {
            let value = extended(out.f, value, *param);
            match (*location, param.role, outgoing) {
                (Location::Reg(reg), ..) => in_register(value, reg),
                (Location::Both(reg, copy_reg), ..) => {
                    let bits = Type::Int(param.ty.bits(self.traits.pointer_bits));
                    let copy = out.emit(self.conventions.copy(value, param.ty, bits), &[bits]);
                    in_register(value, reg);
                    in_register(out.f.result(copy), copy_reg);
                }
                (Location::Stack(offset), Role::ByVal { size, .. }, _) => self.copy_bytes(out, value, offset, size)?,
                (Location::Stack(offset), _, Some(area)) => self.store(out, param.ty, value, area, offset),
                (Location::Stack(_), _, None) => unreachable!("a stack argument takes room"),
            }
        }
        abi.hidden_argument.inspect(|&(reg, constant)| in_register(out.int(Type::I32, constant), reg));
        out.f[inst].args = args;
        self.pins.sites.push((inst, site));
        out.append(inst);
        let received = out.f[inst].results.clone().into_iter().map(|result| self.receive(out, result)).collect();
        out.f.set_results(inst, received);
        Ok(())
    }

    /// Gives what arrives in a register: `value` itself, or a new value from which `value` is now made.
    fn receive(&self, out: &mut Sequence, value: Value) -> Value {
        let Some(mut clean) = self.conventions.clean_received(out.f, value) else { return value };
        let raw = out.f.placeholder(out.f.ty(value));
        clean.args[0] = raw;
        clean.results.push(value);
        out.emit(clean, &[]);
        raw
    }

    fn copy_bytes(&mut self, out: &mut Sequence, from: Value, offset: u32, size: u32) -> Result<()> {
        let to = out.f.add_slot(size, 1, SlotKind::Outgoing(offset));
        if size > Self::MOST_INLINE_BYTES {
            // `memcpy` has no stack arguments of its own to overwrite these with.
            let signature =
                out.f.signatures.push(Signature::new(&[Type::Ptr, Type::Ptr, self.traits.offset_type()], &[]));
            let args = [
                out.f.symbol_address(self.symbols.declare("memcpy")),
                to,
                from,
                out.int(self.traits.offset_type(), size),
            ];
            let call = out.f.add_inst(InstData { place: out.place, ..InstData::new(Op::Call(signature), &args) }, &[]);
            return self.call(out, call, signature);
        }
        let mut done = 0;
        while done < size {
            let bytes = 1 << (size - done).min(u32::from(self.traits.word_bits) / 8).ilog2();
            let word = self.load(out, Type::Int(8 * bytes as u16), from, done);
            self.store(out, Type::Int(8 * bytes as u16), word, to, done);
            done += bytes;
        }
        Ok(())
    }
}

/// A narrow constant is loaded with zeros above it, so one that the convention extends by its sign is widened here.
fn extended(f: &mut Function, value: Value, param: Param) -> Value {
    match (f.signed(value), f.ty(value)) {
        (Some(constant), Type::I8 | Type::I16) if param.extension == Extension::Sign => f.constant(Type::I32, constant),
        _ => value,
    }
}

/// Whether an instruction is a call whose first argument names its callee.
pub(super) fn is_direct_call(f: &Function, inst: Inst) -> bool {
    matches!(f[inst].op, Op::Call(_)) && matches!(f.def(f[inst].args[0]), Def::Symbol(_))
}
