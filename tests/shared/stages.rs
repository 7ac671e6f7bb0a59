//! Takes a module through its text, part of the way down the pipeline.

use flagmir::{Compiler, Module, Result};

/// The module as it reads back from its text after `pass`. It must print as the same text again.
pub fn reread_after(whole: &Compiler, pass: &str, mut module: Module) -> Result<Module> {
    let mut partial = whole.clone();
    partial.pipeline.stop_after(pass)?;
    partial.run(&mut module)?;
    let text = module.to_string();
    let again = flagmir::parse(&text)?;
    assert_eq!(again.to_string(), text);
    Ok(again)
}
