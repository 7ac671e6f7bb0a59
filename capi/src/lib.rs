//! The C API. `include/flagmir.h` documents it, and what it asks of callers is each function's safety condition: a
//! pointer is null or valid for its type, a string ends in a zero byte, and an object is freed once.

#![allow(clippy::missing_safety_doc, reason = "the header has the conditions")]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use flagmir::mir::{bail, ensure};
use flagmir::{Compiler, Error, Format, Goal, Imports, Module, Place, Result, Timing};

pub struct Failure {
    message: CString,
    place: Place,
}

pub struct Jit {
    code: flagmir::Jit,
    /// Each function's type as it was written, without spaces.
    types: HashMap<String, String>,
}

#[repr(C)]
pub struct Bytes {
    data: *mut u8,
    size: usize,
}

#[repr(C)]
pub struct Import {
    name: *const c_char,
    address: *const c_void,
}

/// Runs the body of a function that can fail. A panic must not unwind into C.
fn attempt(body: impl FnOnce() -> Result<()>) -> Option<Box<Failure>> {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(Error::new("flagmir has a fault")));
    let error = outcome.err()?;
    let context = error.function().map_or(String::new(), |name| format!("in function `{name}`: "));
    let message = CString::new((context + error.message()).replace('\0', "\\00")).unwrap_or_default();
    Some(Box::new(Failure { message, place: error.place() }))
}

fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::new(format!("`{name}` is null")))
}

unsafe fn string<'a>(pointer: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller passes null or a string.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str());
    text.transpose().map_err(|_| Error::new("a string is not UTF-8"))
}

unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    ensure!(count == 0 || !pointer.is_null(), "`{name}` is null");
    // SAFETY: the caller passes that many items.
    Ok(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(pointer, count) } })
}

fn read(language: c_int, text: &[u8]) -> Result<Module> {
    let text = str::from_utf8(text).map_err(|error| Error::new(format!("the text is not UTF-8: {error}")))?;
    match language {
        0 => flagmir::parse(text),
        1 => flagmir::frontends::llvm::read(text, &[]),
        _ => bail!("{language} is not a `flagmir_language`"),
    }
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

/// Where C wants a result, which need not be initialised.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn flagmir_compiler_new(
    target: *const c_char,
    cpu: *const c_char,
    out: Out<Box<Compiler>>,
) -> Option<Box<Failure>> {
    attempt(|| {
        // SAFETY: each is null or a string.
        let (target, cpu) = unsafe { (string(target)?, string(cpu)?) };
        let cpu = cpu.or(target.is_none().then_some("native"));
        required(out, "out")?.write(Box::new(Compiler::new(target.unwrap_or(std::env::consts::ARCH), cpu)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn flagmir_compiler_set(
    compiler: Option<&mut Compiler>,
    option: *const c_char,
    value: *const c_char,
) -> Option<Box<Failure>> {
    attempt(|| {
        let compiler = required(compiler, "compiler")?;
        // SAFETY: each is null or a string.
        let (option, value) = unsafe { (string(option)?, string(value)?) };
        match (required(option, "option")?, required(value, "value")?) {
            ("timing", "constant") => compiler.settings.timing = Some(Timing::Constant),
            ("timing", "variable") => compiler.settings.timing = Some(Timing::Variable),
            ("opt", "speed") => compiler.settings.goal = Goal::Speed,
            ("opt", "size") => compiler.settings.goal = Goal::Size,
            ("disable-pass", pass) => compiler.pipeline.disable(pass)?,
            ("reserve", register) => compiler.settings.reserved_registers.push(register.to_owned()),
            (option, value) => bail!("there is no option `{option}` with a value `{value}`"),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn flagmir_compiler_free(_compiler: Option<Box<Compiler>>) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn flagmir_compile(
    compiler: Option<&Compiler>,
    language: c_int,
    text: *const u8,
    size: usize,
    output: c_int,
    out: Out<Bytes>,
) -> Option<Box<Failure>> {
    attempt(|| {
        let (compiler, out) = (required(compiler, "compiler")?, required(out, "out")?);
        // SAFETY: the text has this size.
        let module = read(language, unsafe { array(text, size, "text") }?)?;
        let mut bytes = match output {
            0 => compiler.emit(module, Format::Object)?,
            1 => compiler.emit(module, Format::Assembly)?,
            2 => flagmir::header::write(&module, &**compiler.target()).into_bytes(),
            _ => bail!("{output} is not a `flagmir_output`"),
        };
        let size = bytes.len();
        bytes.push(0);
        out.write(Bytes { data: Box::into_raw(bytes.into_boxed_slice()).cast(), size });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn flagmir_bytes_free(Bytes { data, size }: Bytes) {
    if !data.is_null() {
        // SAFETY: `flagmir_compile` made this from a box of that many bytes and a zero.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(data, size + 1)) });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn flagmir_jit_new(
    compiler: Option<&Compiler>,
    language: c_int,
    text: *const u8,
    size: usize,
    imports: *const Import,
    import_count: usize,
    out: Out<Box<Jit>>,
) -> Option<Box<Failure>> {
    attempt(|| {
        let (compiler, out, mut known) = (required(compiler, "compiler")?, required(out, "out")?, Imports::new());
        // SAFETY: both have their given lengths.
        let (text, imports) = unsafe { (array(text, size, "text")?, array(imports, import_count, "imports")?) };
        for import in imports {
            // SAFETY: it is null or a string.
            known.define(required(unsafe { string(import.name) }?, "name")?, import.address.cast());
        }
        let module = read(language, text)?;
        let functions = module.functions.iter();
        let types =
            functions.map(|f| (module.symbols[f.symbol].name().into(), without_spaces(&f.signature.to_string())));
        out.write(Box::new(Jit { types: types.collect(), code: compiler.jit_with(module, &known)? }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn flagmir_jit_symbol(
    jit: Option<&Jit>,
    name: *const c_char,
    ty: *const c_char,
    out: Out<*const u8>,
) -> Option<Box<Failure>> {
    attempt(|| {
        // SAFETY: each is null or a string.
        let (name, ty) = unsafe { (required(string(name)?, "name")?, string(ty)?) };
        let jit = required(jit, "jit")?;
        let (address, actual) = (jit.code.address(name)?, jit.types.get(name).map_or("data", String::as_str));
        if let Some(ty) = ty {
            ensure!(without_spaces(ty) == actual, "`{name}` is {actual}, not {ty}");
        }
        required(out, "out")?.write(address);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn flagmir_jit_free(_jit: Option<Box<Jit>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn flagmir_error_message(error: Option<&Failure>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn flagmir_error_line(error: Option<&Failure>) -> u32 {
    error.map_or(0, |error| error.place.line)
}

#[unsafe(no_mangle)]
pub extern "C" fn flagmir_error_column(error: Option<&Failure>) -> u32 {
    error.map_or(0, |error| error.place.column)
}

#[unsafe(no_mangle)]
pub extern "C" fn flagmir_error_free(_error: Option<Box<Failure>>) {}
