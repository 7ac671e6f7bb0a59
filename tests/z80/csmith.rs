//! csmith's programs leave the same checksum on the emulator as in the interpreter.

use flagmir::frontends::llvm::Driver;
use flagmir::mir::interp::Interpreter;
use flagmir::{Goal, Module};
use flagmir_testkit::csmith::{Program, include_folder};
use flagmir_testkit::random::{ENTRY, seeds};

use crate::{compiler, random};

const OPTIONS: &str = "--no-bitfields --max-funcs 3 --max-block-depth 3 --max-array-dim 2 --max-array-len-per-dim 4 --max-expr-complexity 6";

/// What csmith's minimal header wants, without a C library.
const LIMITS: &str = "#include <limits.h>\n#include <float.h>\n#define printf(...) ((void)0)\n
float fabsf(float), ldexpf(float, int); double fabs(double), ldexp(double, int);\n";

const CALLER: &str =
    "#define main run\n#include \"program.c\"\n#undef main\nvoid entry(uint64_t *checksum) __asm__(\"main\");
void entry(uint64_t *checksum) { run(); *checksum = crc32_context; }\n";

/// None if the program runs for long, or does something undefined: csmith counts on a wider `int`.
fn interpret(module: &Module) -> Option<Vec<u8>> {
    let mut interpreter = Interpreter::new(module).unwrap();
    interpreter.fuel = 300_000;
    let address = interpreter.memory.allocate(vec![0; 8], 1).unwrap();
    interpreter.call(ENTRY, &[address.into()]).ok()?;
    Some(interpreter.memory.bytes(address, 8).unwrap().to_vec())
}

#[test]
fn agree_with_the_interpreter() {
    let count = 6;
    let mut checked = 0;
    for seed in seeds(count) {
        let program = Program::generate(seed, &OPTIONS.split(' ').collect::<Vec<_>>());
        for (name, text) in
            [("custom_stdint_x86.h", "#include <stdint.h>\n"), ("custom_limits.h", LIMITS), ("caller.c", CALLER)]
        {
            std::fs::write(program.folder().join(name), text).unwrap();
        }
        let includes = vec![include_folder(), program.folder().into()];
        let driver = Driver { includes, defines: vec!["CSMITH_MINIMAL".into()], ..Driver::new("z80", "z80") };
        let module = driver
            .read(&program.folder().join("caller.c"), &[ENTRY.to_owned()])
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let Some(expected) = interpret(&module) else { continue };
        let (mut compiler, mut checksum) = (compiler(["z80", "z80", "z80+halves+exx"][seed as usize % 3]), [0; 8]);
        compiler.settings.goal = [Goal::Speed, Goal::Size][seed as usize % 2];
        random::run(&compiler, module, &mut checksum).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(checksum[..], expected, "seed {seed}");
        checked += 1;
    }
    println!("{checked} programs of seeds {:?} ended, and were checked", seeds(count));
    assert!(checked * 2 >= seeds(count).count(), "too few programs ended");
}
