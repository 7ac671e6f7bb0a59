//! The kernels in `bench-kernels/z80`, built by flagmir and by SDCC, and run on the emulator. The benchmark uses this too.
//!
//! Each file starts with the calls to make, one a line. An argument is a number, or a kind of buffer and its length.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use flagmir::frontends::llvm::Driver;
use flagmir::jit::z80::Emulator;
use flagmir::targets::z80::Image;
use flagmir::{Compiler, Goal, Module, Signature};

pub const ORIGIN: u16 = 0x200;
const BUFFERS: usize = 0xa000;

pub struct Kernel {
    pub name: String,
    pub path: PathBuf,
    pub calls: Vec<Vec<String>>,
}

/// Code in memory from [`ORIGIN`].
pub struct Build {
    pub bytes: Vec<u8>,
    pub entry: u16,
    /// The size of the code, with the routines that it needs.
    pub code_size: usize,
}

/// What a kernel's calls return and leave in their buffers.
pub type Effects = Vec<(u32, Vec<u8>)>;

pub fn kernels(group: &str) -> Vec<Kernel> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("bench-kernels/z80").join(group);
    let mut paths: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let kernel = |path: PathBuf| {
        let (name, text) =
            (path.file_stem().unwrap().to_str().unwrap().to_owned(), std::fs::read_to_string(&path).unwrap());
        let calls = text.lines().map_while(|line| line.strip_prefix(&format!("// {name}("))?.strip_suffix(')'));
        let calls = calls.map(|call| call.split_terminator(", ").map(str::to_owned).collect()).collect();
        Kernel { name, path, calls }
    };
    paths.into_iter().map(kernel).collect()
}

pub fn run_tool(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?} cannot run: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

/// The bytes of Intel HEX text, from [`ORIGIN`] on.
pub fn read_hex(text: &str) -> Vec<u8> {
    let mut memory = Vec::new();
    for line in text.lines() {
        let record: Vec<u8> =
            (1..line.len()).step_by(2).map(|at| u8::from_str_radix(&line[at..at + 2], 16).unwrap()).collect();
        assert_eq!(record.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte)), 0, "the checksum of {line}");
        if let [count, high, low, 0, ..] = record[..] {
            let (start, count) = (usize::from(u16::from_be_bytes([high, low]) - ORIGIN), usize::from(count));
            memory.resize(memory.len().max(start + count), 0);
            memory[start..start + count].copy_from_slice(&record[4..4 + count]);
        }
    }
    memory
}

/// Has SDCC compile and link these files, with its library and without start-up code, unless `out.ihx` is there.
pub fn link_with_sdcc(folder: &Path, files: &[&Path], options: &[&str], entry: &str) -> Build {
    if !folder.join("out.ihx").exists() {
        let places = ["-mz80", "--no-std-crt0", "--code-loc", "0x200", "--data-loc", "0x9000", "-o", "out.ihx"];
        run_tool(Command::new("sdcc").current_dir(folder).args(places).args(options).args(files));
    }
    let bytes = read_hex(&std::fs::read_to_string(folder.join("out.ihx")).unwrap());
    let map = std::fs::read_to_string(folder.join("out.map")).unwrap();
    let value = |name: &str| {
        let words = map.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        words.filter(|words| words.get(1) == Some(&name)).find_map(|words| u16::from_str_radix(words[0], 16).ok())
    };
    let code_size = ["l__CODE", "l__HOME"].into_iter().filter_map(value).map(usize::from).sum();
    Build { bytes, entry: value(&format!("_{entry}")).expect("the map has the entry"), code_size }
}

fn buffer(kind: &str, length: usize, position: usize) -> Vec<u8> {
    let mut state = 0x9e37_79b9u32.wrapping_mul(if kind == "same" { 1 } else { position as u32 + 1 });
    let mut next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    match kind {
        "zeros" => vec![0; length],
        "bytes" => (0..length).map(|_| next()).collect(),
        "text" | "same" => {
            (0..length).map(|_| b"etaoin shrdlu, Quick BROWN fox 12"[usize::from(next()) % 33]).chain([0]).collect()
        }
        "sorted" => (0..length / 2).flat_map(|at| ((at * 131_000 / length) as u16).to_le_bytes()).collect(),
        _ => panic!("there is no kind of buffer `{kind}`"),
    }
}

impl Kernel {
    /// As the command reads it.
    pub fn read(&self, compiler: &Compiler) -> Module {
        let arguments = (compiler.settings.goal == Goal::Size).then(|| "-Os".into()).into_iter().collect();
        Driver { arguments, ..Driver::new("z80", "z80") }.read(&self.path, &[]).unwrap()
    }

    /// For a loop over 64 bytes, the T-states that each further byte takes.
    pub fn time_for_each_byte(&self, build: &Build, signature: &Signature) -> f64 {
        let longer = self.calls.iter().map(|call| call.iter().map(|argument| argument.replace("64", "256")).collect());
        let longer = Kernel { calls: longer.collect(), name: self.name.clone(), path: self.path.clone() };
        (longer.run(build, signature).0 - self.run(build, signature).0) as f64 / 192.0
    }

    /// Also gives its C signature, and the time that flagmir itself took.
    pub fn build(&self, compiler: &Compiler) -> (Build, Signature, Duration) {
        let mut module = self.read(compiler);
        let (signature, start) = (module.function(&self.name).unwrap().signature.clone(), Instant::now());
        compiler.run(&mut module).unwrap_or_else(|error| panic!("{}: {error}", self.name));
        let image = Image::link(&module, ORIGIN.into(), &|_| None).unwrap();
        let entry = image.address(&self.name).unwrap();
        (Build { entry, code_size: image.code_size, bytes: image.bytes }, signature, start.elapsed())
    }

    /// SDCC is slow at its best, so its output is kept under `target`.
    pub fn build_with_sdcc(&self, options: &[&str]) -> Build {
        let mut hasher = DefaultHasher::new();
        let text = std::fs::read_to_string(&self.path).unwrap();
        (text.lines().skip(self.calls.len()).collect::<Vec<_>>(), options).hash(&mut hasher);
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("sdcc/{}-{:x}", self.name, hasher.finish()));
        std::fs::create_dir_all(&folder).unwrap();
        link_with_sdcc(&folder, &[&self.path], options, &self.name)
    }

    /// Makes the calls by `sdcccall(1)`, and gives their T-states.
    pub fn run(&self, build: &Build, signature: &Signature) -> (u64, Effects) {
        let (mut total, mut effects) = (0, Effects::new());
        for call in &self.calls {
            let (mut emulator, mut end, mut stack) = (Emulator::new(), BUFFERS, Vec::new());
            emulator.limit = 100_000_000;
            emulator.load(ORIGIN, &build.bytes).unwrap();
            let sizes: Vec<u32> = signature.param_types().map(|ty| ty.bytes(16)).collect();
            for (position, argument) in call.iter().enumerate() {
                let value: u32 = argument.parse().unwrap_or_else(|_| {
                    let (kind, length) = argument.split_once(' ').unwrap();
                    let bytes = buffer(kind, length.parse().unwrap(), position);
                    emulator.load(end as u16, &bytes).unwrap();
                    let start = end;
                    end += bytes.len() + 3;
                    start as u32
                });
                let registers = emulator.registers();
                match (position, sizes[0], sizes[position]) {
                    (0, _, 1) => drop(registers.set_acc(value as u8)),
                    (0, _, 2) | (1, 1, 1) => drop(registers.set_hl(value as u16)),
                    (0, _, 4) => drop((registers.set_hl((value >> 16) as u16), registers.set_de(value as u16))),
                    (1, 1 | 2, 2) => drop(registers.set_de(value as u16)),
                    (.., size) => stack.extend(&value.to_le_bytes()[..size as usize]),
                }
            }
            emulator.push(&stack);
            total += emulator.call(build.entry).unwrap_or_else(|error| panic!("{}: {error}", self.name));
            let registers = emulator.registers();
            let result = match signature.results.first().map(|result| result.ty.bytes(16)) {
                None => 0,
                Some(1) => registers.get_acc().into(),
                Some(2) => registers.get_de().into(),
                _ => u32::from(registers.get_hl()) << 16 | u32::from(registers.get_de()),
            };
            effects.push((result, emulator.memory()[BUFFERS..end].to_vec()));
        }
        (total, effects)
    }
}
