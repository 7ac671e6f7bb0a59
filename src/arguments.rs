//! Numbers and arrays to call a function with.

use flagmir_mir::eval::Bits;
use flagmir_mir::interp::Interpreter;
use flagmir_mir::{Module, Result, Type};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    Number(Bits),
    /// What a pointer points to: the elements' type, and their bytes.
    Array(Type, Vec<u8>),
}

/// Calls a portable function on the interpreter, and gives its results. The arrays are left as it leaves them.
pub fn interpret(module: &Module, name: &str, arguments: &mut [Argument]) -> Result<Vec<Bits>> {
    let mut interpreter = Interpreter::new(module)?;
    let passed = arguments.iter().map(|argument| match argument {
        Argument::Number(bits) => Ok(bits.clone()),
        Argument::Array(_, bytes) => interpreter.memory.allocate(bytes.clone(), 16).map(Bits::from),
    });
    let passed = passed.collect::<Result<Vec<_>>>()?;
    let results = interpreter.call(name, &passed)?;
    for (argument, address) in arguments.iter_mut().zip(passed) {
        if let Argument::Array(_, bytes) = argument {
            *bytes = interpreter.memory.bytes(address.low() as u64, bytes.len() as u64)?.to_vec();
        }
    }
    Ok(results)
}
