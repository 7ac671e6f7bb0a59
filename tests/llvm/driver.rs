//! Running clang and rustc.

use flagmir::frontends::llvm::Driver;
use flagmir::mir::interp::Interpreter;

use crate::tools::Folder;

#[test]
fn includes_defines_and_targets_reach_clang() {
    let (folder, headers) = (Folder::new(), Folder::new());
    headers.write("scale.h", "#include <stdint.h>\n#define SCALE 100");
    let source = "#include <scale.h>
        static int32_t sizes(void) { return sizeof(void *) * SCALE + sizeof(long) * 10 + ((char)-1 < 0) + EXTRA; }
        int32_t (*volatile pointer)(void) = sizes;
        int32_t f(void) { return pointer(); }";
    let source = folder.write("sizes.c", source);
    let targets = [
        ("x86_64", 1881),
        ("x86_64-pc-windows-msvc", 1841),
        ("x86_64-apple-darwin", 1881),
        ("aarch64", 1880),
        ("wasm32", 1441),
        ("wasm64", 1881),
        ("z80", 1240),
    ];
    for (target, expected) in targets {
        let (includes, defines) = (vec![headers.path("")], vec!["EXTRA=1000".to_owned()]);
        let driver =
            Driver { includes, defines, arguments: vec!["-ffreestanding".into()], ..Driver::new(target, "baseline") };
        let module = driver.read(&source, &[]).unwrap_or_else(|error| panic!("{target}: {error}"));
        assert_eq!(Interpreter::new(&module).unwrap().call("f", &[]).unwrap()[0].low(), expected, "{target}");
    }
}

#[test]
fn defines_reach_rustc() {
    let source =
        "#[no_mangle] pub fn f() -> u8 { cfg!(on) as u8 + 2 * cfg!(size = \"4\") as u8 + 4 * cfg!(off) as u8 }";
    let driver = Driver { defines: vec!["on".to_owned(), "size=4".to_owned()], ..Driver::new("x86_64", "baseline") };
    let module = driver.read(&Folder::new().write("two.dots.rs", source), &[]).unwrap();
    assert_eq!(Interpreter::new(&module).unwrap().call("f", &[]).unwrap()[0].low(), 3);
}

#[test]
fn errors_are_placed_in_the_source() {
    let (folder, driver) = (Folder::new(), Driver::new("x86_64", "baseline"));
    let c =
        "static void inner(int *p) { __sync_fetch_and_add(p, 1); }\nvoid outer(int *p) {\n  *p = 1;\n  inner(p);\n}";
    let rust =
        "use std::sync::atomic::*;\n#[no_mangle]\npub fn outer(p: &AtomicU8) {\n  p.swap(1, Ordering::SeqCst);\n}";
    for source in [folder.write("atomic.c", c), folder.write("atomic.rs", rust)] {
        let error = driver.read(&source, &[]).unwrap_err();
        assert!(error.message().contains("`atomicrmw`"), "{error}");
        assert_eq!((error.function(), error.place().line), (Some("outer"), 4));
    }
    let error = driver.read(&folder.write("wrong.c", "int f(void) { return nothing; }"), &[]).unwrap_err();
    assert!(error.message().contains("wrong.c:1:22"), "{error}");
}
