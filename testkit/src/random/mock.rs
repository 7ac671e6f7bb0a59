//! A target for testing portable passes.

use std::sync::Arc;

use flagmir_mir::target::{Format, Machine, Target, Timing, Traits};
use flagmir_mir::{Module, Op, Result, Type, bail};

/// A target that emits nothing. By default it has 64-bit words and pointers, and supports every operation.
pub struct MockTarget {
    pub traits: Traits,
    pub supports: Box<dyn Fn(Op, Type) -> bool + Send + Sync>,
}

impl Default for MockTarget {
    fn default() -> Self {
        let traits = Traits {
            pointer_bits: 64,
            word_bits: 64,
            max_results: 2,
            default_timing: Timing::Constant,
            chains_beside_multiply: 2,
            vector_bits: 0,
            max_unroll: 8,
        };
        Self { traits, supports: Box::new(|_, _| true) }
    }
}

impl MockTarget {
    pub fn with_traits(mut self, change: impl FnOnce(&mut Traits)) -> Self {
        change(&mut self.traits);
        self
    }

    pub fn supporting(self, supports: impl Fn(Op, Type) -> bool + Send + Sync + 'static) -> Self {
        Self { supports: Box::new(supports), ..self }
    }

    pub fn shared(self) -> Arc<dyn Target> {
        Arc::new(self)
    }
}

impl Target for MockTarget {
    fn name(&self) -> &str {
        "mock"
    }

    fn cpu(&self) -> &str {
        "mock"
    }

    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn supports(&self, op: Op, ty: Type) -> bool {
        (self.supports)(op, ty)
    }

    fn machine(&self) -> Option<&dyn Machine> {
        None
    }

    fn emit(&self, _: &Module, _: Format) -> Result<Vec<u8>> {
        bail!("the mock target emits nothing")
    }

    fn check_host(&self) -> Result<()> {
        bail!("the mock target runs nowhere")
    }
}
