//! Saved tunings: JSON with a version, the target and CPU that they were measured for, and each function's knobs.

use std::collections::BTreeMap;

use flagmir_mir::{Error, Place, Result, bail, ensure};
use flagmir_passes::Tuning;
use serde_json::{Map, Value, json};

use super::KNOBS;
use crate::Compiler;

const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunings {
    /// The first part of the target's name.
    pub architecture: String,
    pub cpu: String,
    pub functions: BTreeMap<String, Tuning>,
}

fn architecture(compiler: &Compiler) -> &str {
    compiler.target().name().split('-').next().unwrap_or_default()
}

impl Tunings {
    /// None yet, for this compiler's target.
    pub fn new(compiler: &Compiler) -> Self {
        Self {
            architecture: architecture(compiler).into(),
            cpu: compiler.target().cpu().into(),
            functions: BTreeMap::new(),
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let file: Value = serde_json::from_str(&crate::mir::text::plain(text)).map_err(|error| {
            Error::new("this is not JSON").at(Place::new(error.line() as u32, error.column() as u32))
        })?;
        let Some(version) = file["flagmir_tuning"].as_u64() else { bail!("this is not a file from `flagmir tune`") };
        ensure!(version == VERSION, "this is tuning version {version}, but only version {VERSION} is known");
        let (Some(architecture), Some(cpu), Some(saved)) =
            (file["architecture"].as_str(), file["cpu"].as_str(), file["functions"].as_object())
        else {
            bail!("a tuning file needs `architecture`, `cpu` and `functions`");
        };
        let mut functions = BTreeMap::<String, Tuning>::new();
        for (function, settings) in saved {
            let Some(settings) = settings.as_object() else { bail!("the tuning of `{function}` is not an object") };
            let tuning = functions.entry(function.clone()).or_default();
            for (name, value) in settings {
                let Some(knob) = KNOBS.iter().find(|knob| knob.name == name) else {
                    bail!("`{name}` is nothing that can be tuned")
                };
                let value =
                    value.as_u64().and_then(|value| u32::try_from(value).ok()).filter(|&value| value <= knob.most);
                ensure!(value.is_some(), "`{name}` of `{function}` must be a number up to {}", knob.most);
                *(knob.field)(tuning) = value;
            }
        }
        Ok(Self { architecture: architecture.into(), cpu: cpu.into(), functions })
    }

    /// Makes a compiler use these, if they were measured for its CPU.
    pub fn apply(&self, compiler: &mut Compiler) -> Result<()> {
        let (own, wanted) =
            ((self.architecture.as_str(), self.cpu.as_str()), (architecture(compiler), compiler.target().cpu()));
        ensure!(
            own == wanted,
            "this was tuned for {} with --cpu {}, not {} with --cpu {}",
            own.0,
            own.1,
            wanted.0,
            wanted.1
        );
        compiler.settings.tunings.extend(self.functions.clone());
        Ok(())
    }
}

/// The knobs that are set.
pub(super) fn settings(tuning: &Tuning) -> Map<String, Value> {
    KNOBS.iter().filter_map(|knob| Some((knob.name.into(), (*(knob.field)(&mut tuning.clone()))?.into()))).collect()
}

impl std::fmt::Display for Tunings {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let functions: Map<_, _> =
            self.functions.iter().map(|(name, tuning)| (name.clone(), settings(tuning).into())).collect();
        writeln!(
            out,
            "{:#}",
            json!({ "flagmir_tuning": VERSION, "architecture": self.architecture, "cpu": self.cpu, "functions": functions })
        )
    }
}
