//! The example in the manual runs as it is written.

use std::process::Command;

use flagmir::Format;
use flagmir::frontends::llvm::Driver;

use crate::compiler;

fn listing(language: &str) -> &'static str {
    let after = include_str!("../../docs/wasm.md").split_once(&format!("```{language}\n")).unwrap().1;
    after.split_once("```").unwrap().0
}

#[test]
fn a_kernel_runs_from_node() {
    let folder = tempfile::TempDir::new().unwrap();
    let write = |name: &str, contents: &[u8]| std::fs::write(folder.path().join(name), contents).unwrap();
    write("sum.c", listing("c").as_bytes());
    write("sum.mjs", listing("js").as_bytes());
    let module = Driver::new("wasm32", "baseline").read(&folder.path().join("sum.c"), &[]).unwrap();
    write("sum.wasm", &compiler("wasm32").emit(module, Format::Object).unwrap());
    let output = Command::new("node").arg("sum.mjs").current_dir(folder.path()).output().expect("Node.js is installed");
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert_eq!(Some(printed.trim()), listing("console").lines().last(), "{errors}");
}
