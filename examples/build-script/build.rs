//! Compiles `kernels/limbs.rs` to assembly text, which `src/lib.rs` includes.

use std::env;
use std::error::Error;
use std::path::Path;

use flagmir::frontends::llvm::Driver;
use flagmir::{Compiler, Format};

const KERNELS: &str = "kernels/limbs.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={KERNELS}");
    // Use only what the crate itself may use. `-C target-cpu=native` turns these on.
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    let has = |wanted: &&str| features.split(',').any(|feature| feature == *wanted);
    let cpu = ["adx", "avx2", "bmi1", "bmi2", "fma", "lzcnt", "popcnt"].iter().all(has).then_some("adx");

    let compiler = Compiler::new(&env::var("TARGET")?, cpu)?;
    let driver = Driver::new(compiler.target().name(), compiler.target().cpu());
    let module = driver.read(Path::new(KERNELS), &[]).map_err(|error| format!("{KERNELS}:{error}"))?;
    std::fs::write(Path::new(&env::var("OUT_DIR")?).join("limbs.s"), compiler.emit(module, Format::Assembly)?)?;
    Ok(())
}
