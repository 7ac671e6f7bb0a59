//! Runs the code that flagmir compiles.

mod callable;
mod imports;
mod link;
#[cfg(feature = "z80")]
pub mod z80;

use dynasmrt::mmap::ExecutableBuffer;
use flagmir_mir::{Error, Module, Result, Signature};
use rustc_hash::FxHashMap;

pub use callable::{Argument, Callable, FunctionType, Returned};
pub use imports::Imports;

/// A module's code and data in this process's memory, which is freed when this is dropped. No page of it is ever both
/// writable and executable.
pub struct Jit {
    memory: ExecutableBuffer,
    exports: FxHashMap<String, Export>,
}

struct Export {
    offset: usize,
    /// None for data.
    signature: Option<Signature>,
}

impl Jit {
    /// Loads a module that has been through the whole pipeline. Code that this host cannot run is refused.
    pub fn load(module: &Module, imports: &Imports) -> Result<Self> {
        link::link(module, imports)
    }

    fn export(&self, name: &str) -> Result<&Export> {
        self.exports.get(name).ok_or_else(|| Error::new(format!("the module exports nothing named `{name}`")))
    }

    /// The function of this name, if `F`, such as `fn(*const u64, u64) -> u64`, is its type.
    pub fn function<F: FunctionType>(&self, name: &str) -> Result<Callable<'_, F>> {
        let signature = self.export(name)?.signature.as_ref().ok_or_else(|| Error::new(format!("`{name}` is data")))?;
        Callable::new(self.address(name)?, signature).map_err(|error| error.in_function(name))
    }

    /// The address of any symbol that is not private. It is valid only while `self` lives.
    pub fn address(&self, name: &str) -> Result<*const u8> {
        Ok(self.memory.as_ptr().wrapping_add(self.export(name)?.offset))
    }
}
