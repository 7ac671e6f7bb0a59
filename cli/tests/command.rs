//! The `flagmir` command, as people run it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

struct Outcome {
    status: i32,
    out: String,
    err: String,
}

fn flagmir(folder: &Path, line: &str) -> Outcome {
    let output =
        Command::new(env!("CARGO_BIN_EXE_flagmir")).args(line.split_whitespace()).current_dir(folder).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().unwrap(), out, err }
}

fn succeeds(folder: &Path, line: &str) -> String {
    let outcome = flagmir(folder, line);
    assert_eq!(outcome.status, 0, "{line}: {}", outcome.err);
    outcome.out
}

fn kernels() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../bench-kernels/limbs")
}

/// Each `; flagmir ARGUMENTS` line of a file in files/ is run on it. What they print must be the `.out` file beside it,
/// which `FLAGMIR_BLESS=1` writes. Each must succeed, unless it starts `; refused: flagmir`.
#[test]
fn files_give_their_expected_output() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files");
    let mut ran = 0;
    for path in fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "mir")
    {
        let (name, mut actual) = (path.file_name().unwrap().to_str().unwrap(), String::new());
        for comment in fs::read_to_string(&path).unwrap().lines() {
            let refused = comment.strip_prefix("; refused: flagmir ");
            let Some(line) = refused.or(comment.strip_prefix("; flagmir ")) else { continue };
            let Outcome { status, out, err } = flagmir(&folder, &line.replace("FILE", name));
            assert_eq!(status, refused.is_some().into(), "{name}: {err}");
            actual += &format!("$ flagmir {line}\n{err}{out}exit {status}\n\n");
            ran += 1;
        }
        if std::env::var_os("FLAGMIR_BLESS").is_some() {
            fs::write(path.with_extension("out"), &actual).unwrap();
        }
        assert_eq!(actual, fs::read_to_string(path.with_extension("out")).unwrap(), "{name}");
    }
    assert!(ran >= 10);
}

#[test]
fn run_takes_numbers_and_arrays() {
    let expected = "result = 1\narg0 = [0, 0, 0]\narg1 = [18446744073709551615, 18446744073709551615, 18446744073709551615]\narg2 = [1, 0, 0]\n";
    for option in ["", "--interpret", "--cpu baseline", "--timing variable"] {
        assert_eq!(succeeds(&kernels(), &format!("run add_n.mir add_n [7;3] [-1;3] [0x1,0,0] 3 {option}")), expected);
    }
    for wrong in
        ["add_n [0] [0] [0]", "add_m", "add_n [0] [0] 5 1", "add_n [0] [0] [x] 1", "add_n [0] [0] [0] 2 --interpret"]
    {
        assert_eq!(flagmir(&kernels(), &format!("run add_n.mir {wrong}")).status, 1, "{wrong}");
    }
}

#[test]
fn whatever_mir_is_printed_compiles_again() {
    let scratch = tempfile::tempdir().unwrap();
    let call = "addmul_1 [-1;11] [-1;11] 11 -1";
    let expected = succeeds(&kernels(), &format!("run addmul_1.mir {call} --interpret"));
    let passes = succeeds(&kernels(), "passes");
    for option in passes
        .lines()
        .map(|line| format!("--stop-after {}", line.split_whitespace().nth(1).unwrap()))
        .chain([String::new()])
    {
        let text = succeeds(&kernels(), &format!("compile addmul_1.mir --cpu adx --emit mir {option}"));
        assert!(!option.is_empty() || text.contains("phase portable"));
        fs::write(scratch.path().join("again.mir"), text).unwrap();
        assert_eq!(succeeds(scratch.path(), &format!("run again.mir {call}")), expected, "{option}");
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_same_code() {
    let (scratch, text) = (tempfile::tempdir().unwrap(), fs::read_to_string(kernels().join("mul_1.mir")).unwrap());
    for line_end in [" \r\n", "\r"] {
        let saved = format!("\u{feff}{}", text.trim_end().replace('\n', line_end).replace("    ", "\t"));
        fs::write(scratch.path().join("mul_1.mir"), saved).unwrap();
        assert_eq!(succeeds(scratch.path(), "compile mul_1.mir"), succeeds(&kernels(), "compile mul_1.mir"));
    }
}

#[test]
fn bad_input_is_placed_and_leaves_the_output_alone() {
    let scratch = tempfile::tempdir().unwrap();
    let cases: [(&[u8], &str); 5] = [
        (b"func @f() {\n    retrun\n}", "bad.mir:2:5"),
        (b"func @f(i8 %x) -> i8 {\n  %y = add i8 %x, 256\n  return %y\n}", "bad.mir:2:19"),
        (b"func @f(i8 %x) -> i8 {\n  return %z\n}", "bad.mir:2:10"),
        (b"func @f() {\n  return\n", "bad.mir:3:1"),
        (b"; caf\xe9\n", "bad.mir:1:6"),
    ];
    fs::write(scratch.path().join("out.s"), "old").unwrap();
    for (text, place) in cases {
        fs::write(scratch.path().join("bad.mir"), text).unwrap();
        let outcome = flagmir(scratch.path(), "compile bad.mir -o out.s");
        assert!(outcome.status == 1 && outcome.err.contains(place), "{}", outcome.err);
    }
    for options in
        ["--cpu 486", "--target vax", "--disable-pass select", "--run-pass nothing", "--reserve rax", "--emit doc"]
    {
        let line = format!("compile {} -o out.s {options}", kernels().join("neg.mir").display());
        assert_eq!(flagmir(scratch.path(), &line).status, 1, "{options}");
    }
    assert_eq!(fs::read_to_string(scratch.path().join("out.s")).unwrap(), "old");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 2);
}

#[test]
fn extensions_may_be_in_capitals() {
    let scratch = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("F.LL", "target datalayout = \"e-p:16:8\"\ndefine void @f() {\n  ret void\n}\n"),
        ("F.C", "void f(void) { int class; }\n"),
    ] {
        fs::write(scratch.path().join(name), text).unwrap();
        succeeds(scratch.path(), &format!("compile {name} --target z80 -o F.BIN"));
        assert_eq!(fs::read(scratch.path().join("F.BIN")).unwrap(), [0xc9]);
    }
}

#[test]
fn freestanding_c_compiles_for_other_systems() {
    for system in ["apple-darwin", "pc-windows-msvc"] {
        let line = format!("compile ../spellings/spellings.c --only add_n_intrinsic --target x86_64-{system}");
        assert!(succeeds(&kernels(), &line).contains("adc"));
    }
}
