//! The JIT itself, which needs an AArch64 host.

use flagmir::{Compiler, Imports};
use flagmir_testkit::random::{Config, ENTRY, check};

/// Each program's code is likely to be mapped where the last one's was, which shows up a stale instruction cache.
#[test]
#[cfg_attr(not(target_arch = "aarch64"), ignore = "it needs an AArch64 host")]
fn random_programs_run_in_this_process() {
    let compiler = Compiler::new("aarch64", Some("native")).unwrap();
    for (config, cases) in [(Config::carries(), 40), (Config::default(), 10)] {
        check(&config, cases, |module, buffer| {
            let jit = compiler.jit(module)?;
            // SAFETY: a random program is defined for its own buffer.
            unsafe { jit.function::<fn(*mut u8)>(ENTRY)?.call(buffer.as_mut_ptr()) };
            Ok(())
        });
    }
}

#[test]
#[cfg_attr(not(target_arch = "aarch64"), ignore = "it needs an AArch64 host")]
fn the_hosts_functions_and_data_are_in_reach() {
    extern "C" fn twice(x: f64) -> f64 {
        2.0 * x
    }
    static FACTOR: f64 = 10.0;
    let text = "import @twice\nimport @factor\nimport @cos
        func @f(f64 %x) -> f64 {
            %a = call @cos(f64 %x) -> f64
            %b = call @twice(f64 %a) -> f64
            %k = load f64 [@factor]
            %c = fmul f64 %b, %k
            return %c
        }";
    let mut imports = Imports::new();
    imports.define("twice", twice as *const ()).define("factor", (&raw const FACTOR).cast());
    let jit = Compiler::new("aarch64", None).unwrap().jit_with(flagmir::parse(text).unwrap(), &imports).unwrap();
    // SAFETY: the function is defined for all arguments.
    assert_eq!(unsafe { jit.function::<fn(f64) -> f64>("f").unwrap().call(0.0) }, 20.0);
}
