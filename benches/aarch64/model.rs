//! Cycles a limb of AArch64 loops, as `llvm-mca` models them.

use std::process::Command;

use flagmir::frontends::llvm::Driver;
use flagmir::{Compiler, Format};
use flagmir_testkit::crates;
use flagmir_testkit::limbs::Kernel;
use flagmir_testkit::outside::{root, run};
use tempfile::NamedTempFile;

pub const CORES: [&str; 2] = ["neoverse-n1", "neoverse-v2"];

/// Each kernel, and the file of GMP's that has it.
pub const KERNELS: [(Kernel, &str); 5] = [
    (Kernel::AddN, "aors_n"),
    (Kernel::SubN, "aors_n"),
    (Kernel::Mul1, "mul_1"),
    (Kernel::AddMul1, "aorsmul_1"),
    (Kernel::SubMul1, "aorsmul_1"),
];

const TRIPLE: &str = "aarch64-unknown-linux-gnu";
const TRIPS: u32 = 400;

fn file_of(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

/// The instructions from a label to a branch back to it, with no other branch among them.
pub struct Loop(pub Vec<String>);

impl Loop {
    /// Every such loop in assembly text.
    pub fn all_in(assembly: &str) -> Vec<Loop> {
        let (mut loops, mut labels, mut run) = (Vec::new(), Vec::new(), Vec::new());
        for line in assembly.lines().map(|line| line.split("//").next().unwrap_or_default().trim()) {
            let (label, line) =
                line.split_once(':').filter(|(label, _)| !label.contains([' ', '\t'])).unwrap_or(("", line));
            labels.push((label, run.len()));
            let Some(mnemonic) = line.split_whitespace().next().filter(|word| !word.starts_with('.')) else { continue };
            run.push(line.trim().to_owned());
            if matches!(mnemonic.split('.').next(), Some("b" | "br" | "ret" | "cbz" | "cbnz" | "tbz" | "tbnz")) {
                let start = labels.iter().find(|(label, _)| Some(*label) == line.split_whitespace().last());
                loops.extend(start.map(|&(_, start)| Loop(run[start..].to_vec())));
                (labels, run) = Default::default();
            }
        }
        loops
    }

    /// The loop that stores the most each time round.
    pub fn main_in(assembly: &str) -> Option<Loop> {
        Self::all_in(assembly).into_iter().max_by_key(Loop::words_stored)
    }

    pub fn count(&self, mnemonic: &str) -> usize {
        self.0.iter().filter(|line| line.split_whitespace().next() == Some(mnemonic)).count()
    }

    /// Spills aside.
    pub fn words_stored(&self) -> usize {
        let words = |line: &String| {
            let registers = match line.split_once(char::is_whitespace) {
                Some(("str" | "stur", rest)) => Some((1, rest)),
                Some(("stp", rest)) => Some((2, rest)),
                _ => None,
            };
            registers.map_or(0, |(count, rest)| if rest.trim().starts_with('q') { 2 * count } else { count })
        };
        self.0.iter().filter(|line| !line.contains("[sp")).map(words).sum()
    }

    /// Cycles each time round.
    pub fn cycles(&self, core: &str) -> f64 {
        let mca = run(Command::new(Driver::find_clang().unwrap()).arg("-print-prog-name=llvm-mca"));
        let (file, mut command) = (file_of(&self.0.join("\n")), Command::new(mca.trim()));
        command.args(["-mtriple", TRIPLE, "-mcpu", core, "-iterations", &TRIPS.to_string()]).arg(file.path());
        let report = run(&mut command);
        let total = report.lines().find_map(|line| line.strip_prefix("Total Cycles:")).expect("it reports a total");
        total.trim().parse::<f64>().unwrap() / f64::from(TRIPS)
    }

    pub fn cycles_a_limb(&self, core: &str) -> f64 {
        self.cycles(core) / self.words_stored() as f64
    }
}

/// The main loop of the portable kernel.
pub fn ours(kernel: Kernel) -> Loop {
    let module = flagmir::parse(&kernel.text()).unwrap();
    let assembly = Compiler::new(TRIPLE, None).unwrap().emit(module, Format::Assembly).unwrap();
    Loop::main_in(&String::from_utf8(assembly).unwrap()).expect("the kernel has a loop")
}

/// GMP's main loop, expanded with just enough of the macros that its build defines.
pub fn gmp(kernel: Kernel, file: &str) -> Loop {
    let source = std::fs::read_to_string(crates::gmp().join(format!("mpn/arm64/{file}.asm"))).unwrap();
    let (_, body) = source.split_once("include(`../config.m4')").expect("the file starts like GMP's others");
    let macros = format!("define(`C', `//')define(`L', `L$1')define(`OPERATION_{}')", kernel.name());
    Loop::main_in(&run(Command::new("m4").arg(file_of(&(macros + body)).path()))).expect("the function has a loop")
}

/// The fewest cycles a limb in any loop that `clang -O3`, tuning for the core, makes of any C spelling of each kernel.
pub fn clang(core: &str) -> [f64; 5] {
    let mut clang = Command::new(std::env::var_os("PEER_CLANG").unwrap_or(Driver::find_clang().unwrap().into()));
    clang.args(["-S", "-O3", "-o-", "-ffreestanding", "-target", TRIPLE, &format!("-mcpu={core}")]);
    let assembly = run(clang.arg(root().join("bench-kernels/spellings/spellings.c")));
    KERNELS.map(|(kernel, _)| {
        let spells = |function: &&str| function.split_whitespace().next().and_then(Kernel::spelled_by) == Some(kernel);
        let loops = assembly.split(".globl").filter(spells).filter_map(Loop::main_in);
        loops.filter(|found| found.words_stored() > 0).map(|found| found.cycles_a_limb(core)).fold(f64::NAN, f64::min)
    })
}
