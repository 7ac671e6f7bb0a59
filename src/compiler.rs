//! A target, settings and a pipeline, ready to compile any number of modules on any number of threads.

use std::sync::Arc;

use flagmir_mir::target::{Format, Target};
use flagmir_mir::{Module, Phase, Result, ensure, verify};
use flagmir_passes::{Pipeline, Report, Settings};

#[derive(Clone)]
pub struct Compiler {
    target: Arc<dyn Target>,
    pub settings: Settings,
    pub pipeline: Pipeline,
}

impl Compiler {
    /// For a target such as `x86_64` or `x86_64-pc-windows-msvc`. Without a CPU, it is the target's baseline.
    pub fn new(target: &str, cpu: Option<&str>) -> Result<Self> {
        Ok(Self::for_target(crate::find_target(target, cpu)?))
    }

    /// For this machine, with all that its CPU has.
    pub fn host() -> Result<Self> {
        Self::new(std::env::consts::ARCH, Some("native"))
    }

    /// For any target, one of your own included.
    pub fn for_target(target: Arc<dyn Target>) -> Self {
        Self { target, settings: Settings::default(), pipeline: crate::standard_pipeline() }
    }

    pub fn target(&self) -> &Arc<dyn Target> {
        &self.target
    }

    /// Verifies a module and runs the pipeline on it. After an error, the module is of no further use.
    pub fn run(&self, module: &mut Module) -> Result<Report> {
        let (name, pointer_bits) = (self.target.name(), self.target.traits().pointer_bits);
        if let Some(own) = module.target.as_ref().filter(|_| module.phase != Phase::Portable) {
            ensure!(own.name() == name, "this is machine code for `{}`, not `{name}`", own.name());
        }
        let assumed = module.pointer_width();
        let assumes_nothing = module.pointer_bits.is_none() && module.target.is_none();
        ensure!(
            assumes_nothing || assumed == pointer_bits,
            "the code assumes {assumed}-bit pointers, but `{name}` has {pointer_bits}"
        );
        module.target = Some(self.target.clone());
        verify::module(module)?;
        match self.target.lesser_versions() {
            lesser if lesser.is_empty() || module.phase == Phase::Physical => {
                self.pipeline.run(module, &self.target, &self.settings)
            }
            lesser => crate::dispatch::run(self, module, &lesser),
        }
    }

    /// Compiles a module into the contents of a file.
    pub fn emit(&self, mut module: Module, format: Format) -> Result<Vec<u8>> {
        self.run(&mut module)?;
        self.target.emit(&module, format)
    }

    /// Compiles a module into this process.
    #[cfg(feature = "jit")]
    pub fn jit(&self, module: Module) -> Result<crate::Jit> {
        self.jit_with(module, &crate::Imports::new())
    }

    /// Like [`Compiler::jit`], with addresses for the module's imports.
    #[cfg(feature = "jit")]
    pub fn jit_with(&self, mut module: Module, imports: &crate::Imports) -> Result<crate::Jit> {
        self.target.check_host()?;
        self.run(&mut module)?;
        crate::Jit::load(&module, imports)
    }
}
