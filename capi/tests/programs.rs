//! Builds C programs against the header and the libraries, and runs them.

use std::path::Path;
use std::process::Command;

use flagmir_testkit::outside::run;
use tempfile::TempDir;

/// Leaves `program` in a new folder.
fn build(compiler: &[&str], source: &str, library: &str) -> TempDir {
    let (folder, own) = (TempDir::new().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let library = std::env::current_exe().unwrap().with_file_name(library);
    let mut command = Command::new(compiler[0]);
    command.args(["-Wall", "-Wextra", "-Werror", "-o", "program", "-I"]).arg(own.join("include")).args(&compiler[1..]);
    run(command.arg(own.join(source)).args(["-x", "none"]).arg(library).arg("-lm").current_dir(&folder));
    folder
}

#[test]
fn the_example_runs_from_c_and_cpp_with_either_library() {
    for (compiler, library) in [(&["cc", "-std=c99"], "libflagmir_c.a"), (&["c++", "-xc++"], "libflagmir_c.so")] {
        let folder = build(compiler, "examples/average.c", library);
        assert_eq!(run(Command::new(folder.path().join("program")).current_dir(&folder)), "fffffffffffffffe\n");
        assert!(run(Command::new("nm").arg("average.o").current_dir(&folder)).contains("T average"));
    }
}

#[test]
fn every_function_works_fails_cleanly_and_leaks_nothing() {
    let folder = build(&["cc"], "tests/everything.c", "libflagmir_c.so");
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["-q", "--error-exitcode=1", "--leak-check=full", "--errors-for-leak-kinds=definite"]);
    run(valgrind.arg(folder.path().join("program")));
}
