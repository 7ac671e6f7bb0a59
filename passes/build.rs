//! Compiles the optimiser's rewrite rules into Rust.

use std::path::PathBuf;
use std::sync::Arc;

use cranelift_isle::ast::Def;
use cranelift_isle::codegen::CodegenOptions;
use cranelift_isle::files::Files;
use cranelift_isle::lexer::Lexer;

const RULES: &str = "src/portable/simplify/rules";
const TOPICS: [&str; 9] =
    ["prelude", "words", "arithmetic", "bits", "shifts", "conversions", "compares", "selects", "carries"];

fn main() {
    println!("cargo::rerun-if-changed={RULES}");
    let files = Files::from_paths(TOPICS.map(|topic| format!("{RULES}/{topic}.isle")), &[]).expect("readable rules");
    let files = Arc::new(files);
    let mut defs = Vec::new();
    for (file, text) in files.file_texts.iter().enumerate() {
        match Lexer::new(file, text).and_then(cranelift_isle::parser::parse) {
            Ok(parsed) => defs.extend(parsed),
            Err(error) => panic!("{:?}", cranelift_isle::error::Errors::new(vec![error], files.clone())),
        }
    }
    // Of two rules that match, the earlier wins, so that none needs a priority written out.
    for (position, def) in defs.iter_mut().enumerate() {
        if let Def::Rule(rule) = def {
            rule.prio = Some(-(position as i64));
        }
    }
    let options = CodegenOptions { exclude_global_allow_pragmas: true, ..Default::default() };
    let code =
        cranelift_isle::compile::compile(files, &defs, &options).unwrap_or_else(|errors| panic!("{:?}", errors.errors));
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    std::fs::write(out.join("rules.rs"), code).expect("a writable OUT_DIR");
}
