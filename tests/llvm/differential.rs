//! Compares flagmir with LLVM on functions that take a buffer, read their inputs from it and write their results to it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use flagmir::Format;
use flagmir::mir::interp::{Interpreter, Memory};
use flagmir::mir::{Module, Result, bail, eval::Bits};
use libloading::Library;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::tools::{Folder, clang, compilers, run, rustc};

#[derive(Clone, PartialEq)]
#[repr(C, align(64))]
pub struct Buffer(pub [u64; 64]);

/// Buffers in which the ends of the ranges of integers and floats are common.
pub fn buffers(count: usize) -> Vec<Buffer> {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let floats = [
        0.0,
        -0.0,
        0.5,
        -1.0,
        2.5,
        127.5,
        -128.5,
        256.0,
        2147483648.0,
        -1e19,
        1e-40,
        1e-310,
        f64::INFINITY,
        -f64::INFINITY,
        f64::NAN,
    ];
    let mut word = || {
        let (bits, choice) = (random.next_u64(), random.next_u32() as usize);
        let (power, float) =
            (1u64 << [0, 7, 8, 15, 31, 32, 63, 63][choice / 16 % 8], floats[choice / 16 % floats.len()]);
        match choice % 16 {
            0 | 1 => 0,
            2 | 3 => u64::MAX,
            4 => power,
            5 => power - 1,
            6 => power.wrapping_neg(),
            7 | 8 => bits % 130,
            9 | 10 => float.to_bits(),
            11 | 12 => u64::from((float as f32).to_bits()) | bits << 32,
            _ => bits,
        }
    };
    (0..count).map(|_| Buffer(std::array::from_fn(|_| word()))).collect()
}

/// A shared library of such functions.
pub struct Built(Library);

impl Built {
    pub fn open(path: &Path) -> Self {
        // SAFETY: the tests' own libraries have no initialisers of note.
        Self(unsafe { Library::new(path) }.unwrap())
    }

    /// Links an object, which may call Rust's standard library.
    pub fn link(object: &Path) -> Self {
        static STANDARD_LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
            let files = std::fs::read_dir(run(rustc().arg("--print=target-libdir")).trim()).unwrap();
            let mut paths = files.map(|file| file.unwrap().path());
            paths
                .find(|path| path.to_str().is_some_and(|path| path.contains("/libstd-") && path.ends_with(".so")))
                .unwrap()
        });
        let library = object.with_extension("so");
        let mut linker = clang();
        linker
            .args(["-shared", "-fuse-ld=lld", "-Wl,--as-needed,-rpath"])
            .arg("-Xlinker")
            .arg(STANDARD_LIBRARY.parent().unwrap());
        run(linker.arg(object).arg("-lm").arg(&*STANDARD_LIBRARY).arg("-o").arg(&library));
        Self::open(&library)
    }

    pub fn run(&self, name: &str, mut buffer: Buffer) -> Buffer {
        // SAFETY: each function that a test names has this type, and stays inside its buffer.
        unsafe { self.0.get::<unsafe extern "C" fn(*mut Buffer)>(name.as_bytes()).unwrap()(&mut buffer) };
        buffer
    }
}

/// Checks each function on each buffer. `what` says which build this is.
pub fn compare(
    what: &str,
    names: &[String],
    inputs: &[Buffer],
    reference: &Built,
    mut run: impl FnMut(&str, Buffer) -> Buffer,
) {
    for name in names {
        for input in inputs {
            let (expected, actual) = (reference.run(name, input.clone()), run(name, input.clone()));
            if let Some(at) = (0..64).find(|&at| expected.0[at] != actual.0[at]) {
                let (expected, actual) = (expected.0[at], actual.0[at]);
                panic!(
                    "{what}: `{name}` leaves {actual:#x} in word {at}, not {expected:#x}, for {:x?}",
                    &input.0[..24]
                );
            }
        }
    }
}

/// Checks the module on the interpreter, and as a shared library at each CPU level.
pub fn compare_everywhere(what: &str, module: &Module, names: &[String], inputs: &[Buffer], reference: &Built) {
    compare_interpreted(what, module, names, inputs, reference);
    compare_compiled(what, module, names, inputs, reference);
}

pub fn compare_compiled(what: &str, module: &Module, names: &[String], inputs: &[Buffer], reference: &Built) {
    for compiler in compilers() {
        let what = format!("{what}, {}", compiler.target().cpu());
        let object = compiler.emit(module.clone(), Format::Object).unwrap_or_else(|error| panic!("{what}: {error}"));
        let built = Built::link(&Folder::new().write("code.o", object));
        compare(&what, names, inputs, reference, |name, buffer| built.run(name, buffer));
    }
}

fn compare_interpreted(what: &str, module: &Module, names: &[String], inputs: &[Buffer], reference: &Built) {
    let mut interpreter = Interpreter::new(module).unwrap();
    interpreter.host = Box::new(host);
    let address = interpreter.memory.allocate(vec![0; size_of::<Buffer>()], 64).unwrap();
    compare(what, names, inputs, reference, |name, mut buffer| {
        let bytes: Vec<u8> = buffer.0.iter().flat_map(|word| word.to_le_bytes()).collect();
        interpreter.memory.bytes_mut(address, 512).unwrap().copy_from_slice(&bytes);
        interpreter.call(name, &[address.into()]).unwrap_or_else(|error| panic!("{what}: {error}"));
        let (words, _) = interpreter.memory.bytes(address, 512).unwrap().as_chunks();
        buffer.0 = std::array::from_fn(|at| u64::from_le_bytes(words[at]));
        buffer
    });
}

/// The few library functions that the programs call.
fn host(name: &str, args: &[Bits], memory: &mut Memory) -> Result<Vec<Bits>> {
    let word = |index: usize| args.get(index).map_or(0, |arg| arg.low() as u64);
    let is_single = name.ends_with('f');
    let float = |index| if is_single { f32::from_bits(word(index) as u32).into() } else { f64::from_bits(word(index)) };
    let result = match name.trim_end_matches('f') {
        "memcmp" | "bcmp" if word(2) == 0 => return Ok(vec![Bits::default()]),
        "memcmp" | "bcmp" => {
            let order = memory.bytes(word(0), word(2))?.cmp(memory.bytes(word(1), word(2))?);
            return Ok(vec![Bits::from_signed(order as i128, 32)]);
        }
        "fmod" => float(0) % float(1),
        "floor" => float(0).floor(),
        "ceil" => float(0).ceil(),
        "trunc" => float(0).trunc(),
        "round" => float(0).round(),
        "rint" => float(0).round_ties_even(),
        _ => bail!("`{name}` is called"),
    };
    Ok(vec![if is_single { u64::from((result as f32).to_bits()) } else { result.to_bits() }.into()])
}
