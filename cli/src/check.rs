//! `flagmir check`

use clap::{ArgGroup, Args};
use flagmir::passes::secrets::{self, Secrets};
use flagmir::{Error, Linkage};

use crate::input::{Failure, Outcome, print};
use crate::options::Options;

/// The rest are only counted.
const MOST_SHOWN: usize = 20;

#[derive(Args)]
#[command(group = ArgGroup::new("secrets").required(true).multiple(true))]
pub struct Check {
    #[command(flatten)]
    options: Options,
    function: String,
    /// Arguments whose values are secret, counted from 0.
    #[arg(long, value_name = "NUMBER", value_delimiter = ',', group = "secrets")]
    secret: Vec<usize>,
    /// Pointer arguments that point to secrets.
    #[arg(long, value_name = "NUMBER", value_delimiter = ',', group = "secrets")]
    secret_memory: Vec<usize>,
    /// Globals that hold secrets.
    #[arg(long, value_name = "NAME", value_delimiter = ',', group = "secrets")]
    secret_global: Vec<String>,
}

impl Check {
    pub fn execute(self) -> Outcome {
        let (mut job, name) = (self.options.load(None)?, &self.function);
        let Some((symbol, declared)) = job.module.function(name).map(|f| (f.symbol, f.signature.clone())) else {
            return Err(job.source.explain(Error::new(format!("there is no function `{name}`"))));
        };
        // Otherwise it might only be inlined.
        job.module.symbols[symbol].linkage = Linkage::Public;
        job.run_passes()?;
        let secrets = Secrets { arguments: self.secret, memory: self.secret_memory, globals: self.secret_global };
        let leaks =
            secrets::check(&job.module, name, &declared, &secrets).map_err(|error| job.source.explain(error))?;
        let target = job.compiler.target();
        if leaks.is_empty() {
            let verdict = format!("`{name}` runs in constant time on {} ({})\n", target.name(), target.cpu());
            return print(verdict.as_bytes());
        }
        // Copies of a loop's body share their places.
        let mut seen = std::collections::HashSet::new();
        let distinct: Vec<_> =
            leaks.iter().filter(|leak| seen.insert((leak.place, leak.kind, &leak.function))).collect();
        let explain = |leak: &&secrets::Leak| {
            job.source.explain(Error::new(leak.to_string()).at(leak.place).in_function(&leak.function)).0 + "\n"
        };
        let shown: String = distinct.iter().take(MOST_SHOWN).map(explain).collect();
        Err(Failure(format!("{shown}error: `{name}` may leak its secrets in {} place(s)", distinct.len())))
    }
}
