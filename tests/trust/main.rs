//! What a cryptography library or another compiler depends on: constant time, limits, and robustness.

mod builder;
mod constant_time;
mod heap;
mod limits;
mod planted;
mod shapes;
mod sharing;
mod t_states;
mod valgrind;

use flagmir::passes::secrets::{self, Leak, Secrets};
use flagmir::{Compiler, Module, Signature};
use flagmir_testkit::limbs::Kernel;

/// Each target and CPU whose code can be checked.
fn compilers() -> [Compiler; 5] {
    let x86 = |cpu| ("x86_64-unknown-linux-gnu", cpu);
    [x86("baseline"), x86("adx"), x86("avx512"), ("x86_64-pc-windows-msvc", "adx"), ("aarch64", "baseline")]
        .map(|(target, cpu)| Compiler::new(target, Some(cpu)).unwrap())
}

/// A function's final code, and the signature that it had.
#[derive(Clone)]
struct Compiled {
    module: Module,
    name: String,
    declared: Signature,
}

impl Compiled {
    fn new(compiler: &Compiler, mut module: Module, name: &str) -> Self {
        let declared = module.function(name).unwrap().signature.clone();
        compiler.run(&mut module).unwrap();
        Self { module, name: name.to_owned(), declared }
    }

    fn leaks(&self, secrets: &Secrets) -> Vec<Leak> {
        secrets::check(&self.module, &self.name, &self.declared, secrets).unwrap()
    }
}

/// All of a kernel's operands but its lengths.
fn secrets_of(kernel: Kernel) -> Secrets {
    let (arguments, memory): (&[usize], &[usize]) = match kernel {
        Kernel::AddN | Kernel::SubN | Kernel::AddLsh1N => (&[], &[0, 1, 2]),
        Kernel::Mul1 | Kernel::AddMul1 | Kernel::SubMul1 => (&[3], &[0, 1]),
        Kernel::Neg => (&[], &[0, 1]),
        Kernel::CndAddN => (&[0], &[1, 2, 3]),
        Kernel::Mul => (&[], &[0, 1, 3]),
    };
    Secrets { arguments: arguments.to_vec(), memory: memory.to_vec(), globals: Vec::new() }
}
