//! `flagmir run` for the Z80: the call is made on the emulator.

use flagmir::jit::z80::Emulator;
use flagmir::mir::eval::Bits;
use flagmir::mir::{Error, ensure};
use flagmir::targets::z80::Image;
use flagmir::{Builder, Compiler, Emit, Linkage, Module, Result, Signature, Type};

use flagmir::Argument;

const ORIGIN: u32 = 0x100;
/// Arrays may not take the last of memory.
const LEAST_STACK: usize = 256;

/// Gives the results, and lines that report the function's T-states and the module's bytes.
pub fn call(
    module: &Module,
    compiler: &Compiler,
    name: &str,
    signature: &Signature,
    arguments: &mut [Argument],
) -> Result<(Vec<Bits>, String)> {
    let image = Image::link(module, ORIGIN, &|_| None)?;
    let entry = image.address(name).ok_or_else(|| Error::new(format!("there is no function `{name}`")))?;
    let mut memory = [&[0; ORIGIN as usize][..], &image.bytes].concat();
    let mut place = |bytes: &[u8]| {
        ensure!(memory.len() + bytes.len() + LEAST_STACK <= 1 << 16, "the code and its arguments do not fit in 64 KiB");
        memory.extend(bytes);
        Ok(memory.len() - bytes.len())
    };
    let bytes_of = |ty: Type| ty.bytes(16) as usize;
    let mut inputs = Vec::new();
    for (argument, ty) in arguments.iter().zip(signature.param_types()) {
        let bits = match argument {
            Argument::Number(bits) => bits.clone(),
            Argument::Array(_, bytes) => Bits::from(place(bytes)? as u64),
        };
        let mut bytes = vec![0; bytes_of(ty)];
        bits.write_bytes(&mut bytes);
        inputs.push((place(&bytes)?, bits.low() as usize));
    }
    let outputs = signature.result_types().map(|ty| place(&vec![0; bytes_of(ty)])).collect::<Result<Vec<_>>>()?;

    // A compiled caller takes the arguments from memory and leaves the results there, so that any signature works.
    let mut caller = Module::new();
    let mut b = Builder::new(&mut caller, "call", Signature::new(&[], &[]));
    let at = |b: &mut Builder, address: usize| b.int(Type::Ptr, address as u16);
    let mut args = Vec::new();
    for (ty, &(address, _)) in signature.param_types().zip(&inputs) {
        let address = at(&mut b, address);
        args.push(b.load(ty, address, 0));
    }
    let callee = at(&mut b, entry.into());
    for (result, &address) in b.call(callee, signature.clone(), &args).into_iter().zip(&outputs) {
        let address = at(&mut b, address);
        b.store(result, address, 0);
    }
    b.ret(&[]);
    b.finish(Linkage::Public)?;
    Compiler::for_target(compiler.target().clone()).run(&mut caller)?;
    let caller = Image::link(&caller, memory.len() as u32, &|_| None)?;
    memory.extend(&caller.bytes);

    let mut emulator = Emulator::new();
    emulator.load(0, &memory)?;
    emulator.stack_limit = memory.len().min(0xffff) as u16;
    let t_states = emulator.call_and_time(caller.address("call").expect("it is public"), entry)?;
    for (argument, &(_, address)) in arguments.iter_mut().zip(&inputs) {
        if let Argument::Array(_, bytes) = argument {
            *bytes = emulator.memory()[address..][..bytes.len()].to_vec();
        }
    }
    let result =
        |(ty, address): (Type, usize)| Bits::from_bytes(&emulator.memory()[address..][..bytes_of(ty)], ty.bits(16));
    let results = signature.result_types().zip(outputs).map(result).collect();
    Ok((results, format!("T-states = {t_states}\nbytes = {}\n", image.code_size)))
}
