//! flagmir's targets. Each is a Cargo feature.

#![forbid(unsafe_code)]

#[cfg(feature = "aarch64")]
mod aarch64;
#[cfg(any(feature = "x86_64", feature = "aarch64"))]
mod lowering;
#[cfg(any(feature = "x86_64", feature = "aarch64"))]
mod object;
#[cfg(any(feature = "x86_64", feature = "aarch64", feature = "z80"))]
#[cfg_attr(not(feature = "x86_64"), expect(dead_code, reason = "only x86-64 needs all of it"))]
mod relax;
mod system;
#[cfg(feature = "wasm")]
mod wasm;
#[cfg(feature = "x86_64")]
mod x86_64;
#[cfg(feature = "z80")]
pub mod z80;

use std::sync::Arc;

use flagmir_mir::target::Target;
use flagmir_mir::{Result, bail};

pub use system::System;

/// Makes a target from the rest of its triple and a CPU's name.
type Constructor = fn(&str, Option<&str>) -> Result<Arc<dyn Target>>;

/// Each architecture that is built in, by the first part of a triple.
const ARCHITECTURES: &[(&str, Constructor)] = &[
    #[cfg(feature = "x86_64")]
    ("x86_64", x86_64::new),
    #[cfg(feature = "aarch64")]
    ("aarch64", aarch64::new),
    #[cfg(feature = "aarch64")]
    ("arm64", aarch64::new),
    #[cfg(feature = "z80")]
    ("z80", z80::new),
    #[cfg(feature = "wasm")]
    ("wasm", wasm::memory64),
    #[cfg(feature = "wasm")]
    ("wasm64", wasm::memory64),
    #[cfg(feature = "wasm")]
    ("wasm32", wasm::memory32),
];

/// The target of this name: an architecture such as `x86_64`, which means the host's system, or a full triple. Without
/// a CPU, it is the architecture's baseline.
pub fn find(name: &str, cpu: Option<&str>) -> Result<Arc<dyn Target>> {
    let (architecture, rest) = name.split_once('-').unwrap_or((name, ""));
    let Some((_, new)) = ARCHITECTURES.iter().find(|(known, _)| *known == architecture) else {
        let known: Vec<&str> = ARCHITECTURES.iter().map(|&(known, _)| known).collect();
        bail!("there is no target `{name}`; the targets are: {}", known.join(", "));
    };
    new(rest, cpu)
}
