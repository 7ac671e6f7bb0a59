//! What the POST frontend accepts and refuses, and the functions that it exports to C.

use std::fs;
use std::process::Command;

use flagmir::frontends::post::{self, Program};
use flagmir::{Compiler, Format, Result};
use flagmir_testkit::outside::{root, run};

const IMPORTS: &str =
    "from postyp import Array, Bool, Complex64, Complex128, Float16, Float32, Float64, Int8, Int64, Str\n";

/// Reads the first file. The others are in a folder of their own, on the search path.
fn read(files: &[(&str, &str)]) -> Result<Program> {
    let (main, library) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for (number, (name, text)) in files.iter().enumerate() {
        fs::write(if number == 0 { &main } else { &library }.path().join(name), text).unwrap();
    }
    post::read(&main.path().join(files[0].0), &[library.path().into()], &**Compiler::host()?.target())
}

#[repr(C)]
struct View(*mut u8, i64, *const i64, *const i64, i64);

impl View {
    fn of<T>(items: &mut [T], length: &i64) -> Self {
        Self(items.as_mut_ptr().cast(), 1, length, std::ptr::null(), 0)
    }
}

#[test]
fn errors_have_their_place() {
    for (body, line, column, said) in [
        ("def f(n: Int64,\n      x: Float16) -> Int64:\n    return n\n", 3, 10, "Float16 is not supported"),
        ("def f(s: Str) -> Int64:\n    return 1\n", 2, 10, "Str is not supported"),
        ("def f(x: Int64) -> Int64:\n    return g(x)\n", 3, 12, "unknown function"),
        ("def f(a: Complex64, b: Complex64) -> Bool:\n    return a < b\n", 2, 1, "no order"),
        ("def f(a: Array[Int64]) -> Int64:\n    return Int64(a)\n", 3, 18, "used as a number"),
        (
            "from postpyc.math import sincos_sin\ndef f(x: Float64) -> Float64:\n    return sincos_sin(x)\n",
            4,
            12,
            "libm has no",
        ),
    ] {
        let error = read(&[("bad.py", &format!("{IMPORTS}{body}"))]).err().expect(body);
        assert!(error.message().contains(said), "{error}");
        assert_eq!((error.place().line, error.place().column), (line, column), "{error}");
    }
    assert!(read(&[("bad.py", "def f(:\n")]).err().unwrap().place().is_known());
    let helper = format!("{IMPORTS}def g(x: Float16) -> Int64:\n    return 1\n");
    let error = read(&[("main.py", "from helper import g\n"), ("helper.py", &helper)]).err().unwrap();
    assert!(error.message().contains("helper.py:2:10: ") && !error.place().is_known(), "{error}");
}

#[test]
fn other_json_is_refused() {
    let target = Compiler::host().unwrap().target().clone();
    for (json, said) in [
        ("{\"version\": 2}", "version 2"),
        ("\u{feff}{\"version\": 2}\r\n", "version 2"),
        ("[", "not POST IR"),
        ("{\"version\": 1, \"exports\": [[\"f\", 3]]}", "no function"),
    ] {
        assert!(post::lower(json, &*target).err().unwrap().message().contains(said));
    }
}

#[test]
fn a_missing_postpyc_gets_advice() {
    // `-S` hides the installed packages.
    let json = run(Command::new("python3").args(["-S", "-E", "-c", post::EXPORTER, "any.py"]));
    let error = post::lower(&json, &**Compiler::host().unwrap().target()).err().unwrap();
    assert!(error.message().contains("pip install postpyc"), "{error}");
}

#[test]
fn line_ends_and_byte_order_marks_change_nothing() {
    let clean = format!("{IMPORTS}def f(x: Int64) -> Int64:\n    return x + 1\n");
    let untidy = format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n").replace("    ", "\t"));
    let [clean, untidy] = [clean, untidy].map(|text| read(&[("f.py", &text)]).unwrap().module.to_string());
    assert_eq!(clean, untidy);
}

#[test]
fn upstream_faults_are_not_copied() {
    let main = format!(
        "{IMPORTS}from helper import cbrt\n\
         def double(a: Array[Float32]) -> None:\n    for i in range(len(a)):\n        a[i] = a[i] * 2.0\n\
         def own(x: Float64) -> Float64:\n    return cbrt(x) + _part(x)\n\
         def _part(x: Float64) -> Float64:\n    return 100.0\n"
    );
    let helper = format!(
        "{IMPORTS}def _part(x: Float64) -> Float64:\n    return x\ndef cbrt(x: Float64) -> Float64:\n    return _part(x) + 1.0\n"
    );
    let jit =
        Compiler::host().unwrap().jit(read(&[("main.py", &main), ("helper.py", &helper)]).unwrap().module).unwrap();
    let mut numbers = [1.5f32, 2.0, 7.0];
    // SAFETY: the view has two elements, and `own` is defined everywhere.
    unsafe {
        jit.function::<fn(*const View)>("pp_double").unwrap().call(&View::of(&mut numbers, &2));
        assert_eq!(jit.function::<fn(f64) -> f64>("pp_own").unwrap().call(8.0), 109.0);
    }
    assert_eq!(numbers, [3.0, 4.0, 7.0]);
    assert!(jit.address("pp__part").is_err());
}

#[test]
fn c_passes_complex_and_narrow_values() {
    let (folder, compiler) = (tempfile::tempdir().unwrap(), Compiler::host().unwrap());
    let source = format!(
        "{IMPORTS}def blend(a: Complex64, n: Int8, b: Complex128, keep: Bool) -> Complex64:\n    return Complex64(a * n + b if keep else a)\n"
    );
    fs::write(
        folder.path().join("blend.o"),
        compiler.emit(read(&[("blend.py", &source)]).unwrap().module, Format::Object).unwrap(),
    )
    .unwrap();
    let main = "#include <complex.h>\nfloat complex pp_blend(float complex, signed char, double complex, _Bool);\n\
        int main(void) { return pp_blend(1 + 2 * I, -3, 10 + 20 * I, 1) != 7 + 14 * I; }";
    fs::write(folder.path().join("main.c"), main).unwrap();
    run(Command::new("cc").current_dir(&folder).args(["main.c", "blend.o", "-o", "main"]));
    run(&mut Command::new(folder.path().join("main")));
}

#[test]
fn limb_kernels_become_carry_loops() {
    let compiler = Compiler::new("x86_64", Some("adx")).unwrap();
    let module = post::read(&root().join("bench-kernels/post/limbs.py"), &[], &**compiler.target()).unwrap().module;
    let text = String::from_utf8(compiler.emit(module.clone(), Format::Assembly).unwrap()).unwrap();
    let (add_n, mul_1) = text.split_once("pp_mul_1:").unwrap();
    let has_chain = |code: &str| code.matches("adc").count() + code.matches("adox").count() >= 4;
    assert!(has_chain(add_n) && has_chain(mul_1) && mul_1.contains("mulx") && !text.contains("imul"), "{text}");
    let jit = compiler.jit(module).unwrap();
    for n in 0..20 {
        let (mut ones, mut result) = (vec![u64::MAX; 20], vec![7; 20]);
        let (a, r) = (View::of(&mut ones, &n), View::of(&mut result, &n));
        let expected = |rest, first| {
            (0..20)
                .map(|at| {
                    if at >= n {
                        7
                    } else if at == 0 {
                        first
                    } else {
                        rest
                    }
                })
                .collect::<Vec<u64>>()
        };
        // SAFETY: the views have `n` elements.
        let carry = unsafe {
            jit.function::<fn(*const View, *const View, *const View, i64) -> u64>("pp_add_n")
                .unwrap()
                .call(&r, &a, &a, n)
        };
        assert_eq!((carry, &result), (u64::from(n > 0), &expected(u64::MAX, u64::MAX - 1)));
        // SAFETY: as above.
        let carry = unsafe {
            jit.function::<fn(*const View, *const View, i64, u64) -> u64>("pp_mul_1").unwrap().call(&r, &a, n, u64::MAX)
        };
        assert_eq!((carry, &result), (if n > 0 { u64::MAX - 1 } else { 0 }, &expected(u64::MAX, 1)));
    }
}

#[test]
fn the_extension_shim_links_to_an_object() {
    let (folder, source) = (tempfile::tempdir().unwrap(), root().join("bench-kernels/post/kernels.py"));
    let (compiler, object) = (Compiler::host().unwrap(), folder.path().join("kernels.o"));
    let program = post::read(&source, &[], &**compiler.target()).unwrap();
    fs::write(&object, compiler.emit(program.module, Format::Object).unwrap()).unwrap();
    run(Command::new("python3").arg(root().join("tests/post/shim.py")).args([source, object]));
}
