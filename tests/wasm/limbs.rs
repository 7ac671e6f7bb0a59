//! The bignum kernels agree with the interpreter.

use flagmir::Module;
use flagmir::mir::eval::Bits;
use flagmir::mir::interp::Interpreter;
use flagmir_testkit::random::Dice;

use crate::engine::Instance;
use crate::{compilers, instantiate};

#[derive(Clone, Copy)]
enum Argument {
    /// One of three arrays. The first is the result's.
    Array(usize),
    Length,
    Limb,
}

use Argument::*;

const KERNELS: [(&str, &[Argument]); 9] = [
    ("add_n", &[Array(0), Array(1), Array(2), Length]),
    ("sub_n", &[Array(0), Array(0), Array(2), Length]),
    ("addlsh1_n", &[Array(0), Array(1), Array(2), Length]),
    ("cnd_add_n", &[Limb, Array(0), Array(1), Array(0), Length]),
    ("neg", &[Array(0), Array(1), Length]),
    ("mul_1", &[Array(0), Array(0), Length, Limb]),
    ("addmul_1", &[Array(0), Array(1), Length, Limb]),
    ("submul_1", &[Array(0), Array(1), Length, Limb]),
    ("mul", &[Array(0), Array(1), Length, Array(2), Length]),
];

const MOST_LIMBS: u64 = 19;
const ARRAY_BYTES: usize = 16 * MOST_LIMBS as usize;

fn compare(name: &str, arguments: &[Argument], module: &Module, instance: &mut Instance, length: u64, bytes: &[u8]) {
    let limb = u64::from_le_bytes(bytes[..8].try_into().unwrap());
    let values = |start: u64| {
        arguments.iter().map(move |argument| match *argument {
            Array(index) => start + (index * ARRAY_BYTES) as u64,
            Length => length,
            Limb => limb,
        })
    };
    let mut interpreter = Interpreter::new(module).unwrap();
    let (theirs, ours) = (interpreter.memory.allocate(bytes.to_vec(), 8).unwrap(), instance.allocate(bytes));
    let wanted = interpreter.call(name, &values(theirs).map(Bits::from).collect::<Vec<_>>()).unwrap()[0].low() as u64;
    assert_eq!(instance.call(name, &values(ours).collect::<Vec<_>>()).unwrap(), [wanted], "{name}, {length} limbs");
    let wanted = interpreter.memory.bytes(theirs, bytes.len() as u64).unwrap();
    assert_eq!(instance.read(ours, bytes.len()), wanted, "{name}, {length} limbs");
}

#[test]
fn at_each_length() {
    for (name, arguments) in KERNELS {
        let path = format!("{}/bench-kernels/limbs/{name}.mir", env!("CARGO_MANIFEST_DIR"));
        let module = flagmir::parse(&std::fs::read_to_string(path).unwrap()).unwrap();
        for compiler in compilers() {
            let mut instance = instantiate(&compiler, module.clone()).unwrap();
            for length in u64::from(name == "mul")..=MOST_LIMBS {
                for bytes in [Dice(length).bytes(3 * ARRAY_BYTES), vec![0xff; 3 * ARRAY_BYTES]] {
                    compare(name, arguments, &module, &mut instance, length, &bytes);
                }
            }
        }
    }
}
