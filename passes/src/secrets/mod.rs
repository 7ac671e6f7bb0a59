//! Proves that final machine code runs in constant time: that no branch, address or division depends on a secret.
//!
//! A forward dataflow follows the secrets through registers, flags, the stack and other memory, and into each function
//! that is called. It trusts no earlier pass: it reads only the final instructions, their rows, and the target's
//! [`Conduct`](flagmir_mir::target::Conduct).
//!
//! ```text
//! rax = mov64.m [rsi]            ; rsi points to secret memory
//! mov64.mr [rsp + 8], rax
//! rcx = mov64.m [rsp + 8]
//! rdx = mov64.m [rdi + rcx*8]    ; a leak: the address depends on a secret
//! ```

mod state;
mod walk;

use std::fmt;

use flagmir_mir::target::Location;
use flagmir_mir::{Module, Phase, Place, Result, Role, Signature, Type, bail, ensure};

use self::state::Taint;
use self::walk::Walk;

/// What is secret when a function is called. Arguments count from 0.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// Arguments whose values are secret.
    pub arguments: Vec<usize>,
    /// Pointer arguments that point to secret memory.
    pub memory: Vec<usize>,
    /// Globals whose contents are secret.
    pub globals: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LeakKind {
    Branch,
    Address,
    Division,
    /// A call of code that the checker cannot see, or of a function that is already running.
    UncheckedCall,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leak {
    pub kind: LeakKind,
    pub function: String,
    pub place: Place,
    /// The name of the machine instruction.
    pub instruction: String,
}

impl fmt::Display for Leak {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.kind {
            LeakKind::Branch => "a branch depends on a secret",
            LeakKind::Address => "an address depends on a secret",
            LeakKind::Division => "a division or a square root depends on a secret",
            LeakKind::UncheckedCall => "an imported, indirect or recursive call cannot be checked",
        };
        write!(out, "{what} (`{}`)", self.instruction)
    }
}

/// The leaks of a function and of all that it calls, in a module that has been through the whole pipeline. `declared`
/// is the signature that the function had before, by which arguments are numbered.
pub fn check(module: &Module, name: &str, declared: &Signature, secrets: &Secrets) -> Result<Vec<Leak>> {
    let Some(f) = module.function(name) else { bail!("there is no function `{name}`") };
    let target = module.target.as_deref().map_or("", |target| target.name());
    let parts = module.machine().and_then(|machine| Some((machine, machine.conduct()?, machine.conventions()?)));
    let Some((machine, conduct, conventions)) = parts else { bail!("code for `{target}` cannot be checked for leaks") };
    let is_final = module.phase == Phase::Physical && module.functions.iter().all(|f| f.frame.is_some());
    ensure!(is_final, "only final code can be checked for leaks");
    for &number in secrets.arguments.iter().chain(&secrets.memory) {
        ensure!(number < declared.params.len(), "`{name}` has type {declared}, so it has no argument {number}");
        let is_pointer = declared.params[number].ty == Type::Ptr;
        ensure!(is_pointer || !secrets.memory.contains(&number), "argument {number} of `{name}` is not a pointer");
    }
    let mut walk = Walk::new(module, machine, conduct, conventions);
    let mut state = walk.start();
    for global in &secrets.globals {
        let Some(symbol) = module.symbols.find(global) else { bail!("there is no global `{global}`") };
        walk.regions.keep_secret(symbol, &mut state);
    }
    let locations = conventions.abi(&f.signature)?.params;
    for ((param, location), origin) in
        f.signature.params.iter().zip(locations).zip(origins(module, declared, &f.signature)?)
    {
        let is_among = |numbers: &[usize]| origin.is_some_and(|origin| numbers.contains(&origin));
        let (mut value, mut bytes) =
            (Taint::secret_if(is_among(&secrets.arguments)), param.ty.bytes(module.pointer_width()));
        match (param.role, location) {
            (Role::ByVal { size, .. }, Location::Stack(_)) => {
                (value, bytes) = (value | walk.regions.argument(&mut state, false), size);
                value.is_secret |= is_among(&secrets.memory);
            }
            _ if param.ty == Type::Ptr => value = value | walk.regions.argument(&mut state, is_among(&secrets.memory)),
            _ => {}
        }
        match location {
            Location::Reg(reg) | Location::Both(reg, _) => state.registers[reg.index()] = value,
            Location::Stack(offset) => {
                let start = i64::from(conduct.return_address_bytes()) + i64::from(offset);
                state.stack.replace(start..start + i64::from(bytes), value);
            }
        }
    }
    walk.function(f, state)?;
    Ok(walk.leaks)
}

/// The declared argument that each final parameter is a word of. A pointer to the results is of none.
fn origins(module: &Module, declared: &Signature, last: &Signature) -> Result<Vec<Option<usize>>> {
    let word_bits = module.target.as_deref().map_or(64, |target| target.traits().word_bits);
    let hidden = (last.results.is_empty() && !declared.results.is_empty()).then_some(None);
    let words = |(number, ty): (usize, Type)| {
        std::iter::repeat_n(Some(number), ty.int_bits().map_or(1, |bits| bits.div_ceil(word_bits).into()))
    };
    let origins: Vec<_> = hidden.into_iter().chain(declared.param_types().enumerate().flat_map(words)).collect();
    ensure!(origins.len() == last.params.len(), "{declared} is not the signature that the function had");
    Ok(origins)
}
