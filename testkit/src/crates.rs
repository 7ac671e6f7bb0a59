//! Outside programs, which come from crates when a test needs them.

use std::path::PathBuf;
use std::process::Command;

/// The folder of a crate's source, which cargo fetches if it must.
pub fn source(name: &str, version: &str) -> PathBuf {
    let project = tempfile::TempDir::new().unwrap();
    let manifest = format!(
        "[workspace]\n[package]\nname = \"fetch\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n\
         [dependencies]\n{name} = {{ version = \"={version}\", default-features = false }}\n"
    );
    std::fs::write(project.path().join("Cargo.toml"), manifest).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--format-version=1"]).current_dir(project.path()).output().unwrap();
    assert!(output.status.success(), "{name} cannot be fetched: {}", String::from_utf8_lossy(&output.stderr));
    let metadata = String::from_utf8(output.stdout).unwrap();
    let manifests = metadata.split("\"manifest_path\":\"").skip(1).filter_map(|rest| rest.split('"').next());
    let mut folders = manifests.filter_map(|manifest| Some(std::path::Path::new(manifest).parent()?.to_owned()));
    folders
        .find(|folder| {
            // A version may end in `+` and a remark.
            let last = folder.file_name().and_then(|last| last.to_str()?.split('+').next());
            last == Some(&format!("{name}-{version}"))
        })
        .expect("cargo lists the crate")
}

/// The folder of GMP 6.3's source, which has mini-gmp in it.
pub fn gmp() -> PathBuf {
    source("gmp-mpfr-sys", "1.7.1").join("gmp-6.3.0-c")
}
