//! Outside programs and sources. A missing one fails the test that needs it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is in the workspace")
}

/// Runs a command, and gives what it prints.
pub fn run(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?} cannot start ({error}); scripts/test installs it"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A folder under `target/` that `fill` fills once, however many threads and processes ask.
pub fn cached(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let all = std::env::var_os("FLAGMIR_OUTSIDE").map_or_else(|| root().join("target/outside"), PathBuf::from);
    let (folder, done) = (all.join(name), all.join(format!("{name}.done")));
    fs::create_dir_all(&folder).expect("the cache is writable");
    let lock = File::create(all.join(format!("{name}.lock"))).expect("the cache is writable");
    lock.lock().expect("the cache can be locked");
    if !done.exists() {
        fill(&folder);
        File::create(done).expect("the cache is writable");
    }
    folder
}
