//! The options that `compile` and `run` share: the input, the target and the passes.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use flagmir::frontends::llvm::{self, Driver, Language};
use flagmir::frontends::post;
use flagmir::mir::target::Target;
use flagmir::tune::Tunings;
use flagmir::{Compiler, Goal, Module, Timing};

use crate::arguments::{specialise, word_type};
use crate::input::{Failure, Outcome, Source, extension, print};

#[derive(Clone, Copy, ValueEnum)]
enum TimingName {
    /// No pass makes a branch, an address or a division depend on a value that steered none.
    Constant,
    Variable,
}

#[derive(Clone, Copy, ValueEnum)]
enum GoalName {
    Speed,
    Size,
}

#[derive(Args)]
pub struct Options {
    /// C (.c), Rust (.rs), LLVM IR (.ll), POST Python (.py), or else MIR text; `-` is MIR text on standard input.
    input: PathBuf,
    /// From C, Rust or LLVM IR, take just this function and what it needs.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// A folder in which to look for included files, or for imported POST modules.
    #[arg(short = 'I', value_name = "FOLDER")]
    include: Vec<PathBuf>,
    /// A macro for C, or a `cfg` for Rust.
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// Add a copy of a function with some arguments bound, as in `mul_4=mul(_,_,4,_,4)`; `_` leaves one free.
    #[arg(long, value_name = "NAME=FUNCTION(ARGUMENTS)")]
    specialise: Vec<String>,
    /// An architecture such as x86_64, or a full triple [default: the input's, else the host's].
    #[arg(long)]
    target: Option<String>,
    /// For x86_64: baseline, adx, avx512, dispatch or native [default: the input's, else baseline for `compile` and native for `run`].
    #[arg(long)]
    cpu: Option<String>,
    /// [default: the target's]
    #[arg(long)]
    timing: Option<TimingName>,
    #[arg(long, default_value = "speed")]
    opt: GoalName,
    /// Let vectorised loops reorder float sums and fuse multiplications into them, which changes results.
    #[arg(long)]
    fast_math: bool,
    /// Registers that the allocator must not choose.
    #[arg(long, value_name = "REGISTER", value_delimiter = ',')]
    reserve: Vec<String>,
    /// Use what `flagmir tune` has saved.
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// Say for each loop what was done, or why not.
    #[arg(long)]
    remarks: bool,
    /// Turn an optimisation off.
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    disable_pass: Vec<String>,
    /// Print each function to standard error after a pass.
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    print_after: Vec<String>,
    /// Print the time that each pass takes to standard error.
    #[arg(long)]
    time_passes: bool,
    /// How many threads may work on a large input; the output is the same [default: one for each core].
    #[arg(long, value_name = "COUNT")]
    threads: Option<NonZero<usize>>,
    /// Verify the code after each pass.
    #[arg(long)]
    verify_each: bool,
}

/// An input, and the compiler that the options make for it.
pub struct Job {
    pub source: Source,
    pub module: Module,
    pub compiler: Compiler,
}

impl Options {
    pub fn load(&self, default_cpu: Option<&str>) -> Outcome<Job> {
        flagmir::mir::parallel::set_threads(self.threads.map_or(0, usize::from));
        let (source, extension) = (Source::read(&self.input)?, extension(&self.input));
        let (compiler, mut module) = if Language::of(&self.input).is_some() {
            let compiler = self.compiler(None, default_cpu)?;
            let plain = Driver::new(compiler.target().name(), compiler.target().cpu());
            // At `-O2` clang unrolls and duplicates, which no later pass undoes.
            let is_small = compiler.settings.goal == Goal::Size && Language::of(&self.input) == Some(Language::C);
            let arguments = is_small.then(|| "-Os".into()).into_iter().collect();
            let driver = Driver { includes: self.include.clone(), defines: self.define.clone(), arguments, ..plain };
            (compiler, driver.read(&self.input, &self.only).map_err(|error| source.explain(error))?)
        } else if extension == "py" && self.only.is_empty() {
            let compiler = self.compiler(None, default_cpu)?;
            let program = post::read(&self.input, &self.include, &**compiler.target());
            (compiler, program.map_err(|error| source.explain(error))?.module)
        } else {
            let module = match extension == "ll" {
                true => llvm::read(&source.text, &self.only),
                false if self.only.is_empty() => flagmir::parse(&source.text),
                false => return Err(Failure("error: `--only` needs C, Rust or LLVM IR".into())),
            };
            let module = module.map_err(|error| source.explain(error))?;
            (self.compiler(module.target.as_deref(), default_cpu)?, module)
        };
        for request in &self.specialise {
            specialise(&mut module, request, word_type(&compiler))
                .map_err(|error| Failure(format!("error: --specialise {request}: {error}")))?;
        }
        Ok(Job { source, module, compiler })
    }

    /// `own` is the target that the input names.
    fn compiler(&self, own: Option<&dyn Target>, default_cpu: Option<&str>) -> Outcome<Compiler> {
        let target = self.target.as_deref().or(own.map(Target::name)).unwrap_or(std::env::consts::ARCH);
        let is_for = |name: &str| name.split('-').next() == target.split('-').next();
        let own_cpu = own.filter(|own| is_for(own.name())).map(Target::cpu);
        let cpu = self.cpu.as_deref().or(own_cpu).or(default_cpu.filter(|_| is_for(std::env::consts::ARCH)));
        let mut compiler = Compiler::new(target, cpu)?;
        self.configure(&mut compiler)?;
        Ok(compiler)
    }

    fn configure(&self, compiler: &mut Compiler) -> Outcome {
        let settings = &mut compiler.settings;
        settings.timing = self.timing.map(|name| [Timing::Constant, Timing::Variable][name as usize]);
        settings.goal = [Goal::Speed, Goal::Size][self.opt as usize];
        settings.fast_math = self.fast_math;
        settings.reserved_registers = self.reserve.clone();
        (settings.remarks, settings.verify_each) = (self.remarks, self.verify_each);
        if let Some(path) = &self.tuning {
            let source = Source::read(path)?;
            Tunings::parse(&source.text)
                .and_then(|tunings| tunings.apply(compiler))
                .map_err(|error| source.explain(error))?;
        }
        self.print_after.iter().try_for_each(|name| compiler.pipeline.print_after(name))?;
        self.disable_pass.iter().try_for_each(|name| compiler.pipeline.disable(name))?;
        if self.time_passes {
            compiler.pipeline.time_passes();
        }
        Ok(())
    }
}

impl Job {
    /// Runs the pipeline, and prints what the options asked to see of it.
    pub fn run_passes(&mut self) -> Outcome {
        let report = self.compiler.run(&mut self.module).map_err(|error| self.source.explain(error))?;
        eprint!("{}", report.listings);
        for remark in &report.remarks {
            eprintln!(
                "{}: {}: {}: {}",
                self.source.name_of(remark.place),
                remark.function,
                remark.pass,
                remark.message
            );
        }
        for (name, time) in &report.times {
            eprintln!("{:>12.1} us  {name}", time.as_secs_f64() * 1e6);
        }
        Ok(())
    }
}

pub fn list_passes() -> Outcome {
    let lines = flagmir::standard_pipeline().passes().iter().fold(String::new(), |lines, pass| {
        lines
            + &format!(
                "{:9} {}{}\n",
                pass.phase().name(),
                pass.name(),
                if pass.is_required() { " (required)" } else { "" }
            )
    });
    print(lines.as_bytes())
}
