//! The native half of the Python package: compiles POST IR, and registers its inner loops with NumPy.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Arc;

use flagmir::frontends::post::{self, DType, Ufunc};
use flagmir::{Compiler, Jit};
use numpy::npyffi::{NPY_TYPES, PY_UFUNC_API, PyUFuncGenericFunction, PyUFuncObject, npy_intp};
use pyo3::prelude::*;
use pyo3::types::PyDict;

pyo3::create_exception!(flagmir, CompileError, pyo3::exceptions::PyException, "A program cannot be compiled.");

type InnerLoop = unsafe extern "C" fn(*mut *mut c_char, *mut npy_intp, *mut npy_intp, *mut c_void);

/// NumPy's `PyUFunc_None`.
const NO_IDENTITY: c_int = -1;

/// `<fenv.h>`'s exceptions but the inexact result.
const FLOAT_ERRORS: c_int = match () {
    _ if cfg!(windows) => 0x1e,
    _ if cfg!(target_arch = "x86_64") => 0x1d,
    _ => 0x0f,
};

unsafe extern "C" {
    safe fn fetestexcept(exceptions: c_int) -> c_int;
    safe fn feclearexcept(exceptions: c_int) -> c_int;
}

/// Runs the inner loop in `code`. Vector lanes compute both arms of a branch, so NumPy must not warn of what they raise.
unsafe extern "C" fn quietly(
    args: *mut *mut c_char,
    dimensions: *mut npy_intp,
    steps: *mut npy_intp,
    code: *mut c_void,
) {
    // SAFETY: `register` passes an inner loop, which the calling ufunc keeps alive, and NumPy passes operands of its types.
    unsafe { std::mem::transmute::<*mut c_void, InnerLoop>(code)(args, dimensions, steps, std::ptr::null_mut()) };
    if fetestexcept(FLOAT_ERRORS) != 0 {
        feclearexcept(FLOAT_ERRORS);
    }
}

/// What a ufunc points to. NumPy copies none of it.
#[pyclass(frozen)]
struct Parts {
    _code: Arc<Jit>,
    functions: [PyUFuncGenericFunction; 1],
    data: [usize; 1],
    types: Vec<c_char>,
    name: CString,
    doc: CString,
}

fn type_number(dtype: &DType) -> c_char {
    use NPY_TYPES::*;
    let [int64, uint64] = if cfg!(windows) { [NPY_LONGLONG, NPY_ULONGLONG] } else { [NPY_LONG, NPY_ULONG] };
    (match dtype {
        DType::Bool => NPY_BOOL,
        DType::Int8 => NPY_BYTE,
        DType::UInt8 => NPY_UBYTE,
        DType::Int16 => NPY_SHORT,
        DType::UInt16 => NPY_USHORT,
        DType::Int32 => NPY_INT,
        DType::UInt32 => NPY_UINT,
        DType::Int64 => int64,
        DType::UInt64 => uint64,
        DType::Float32 => NPY_FLOAT,
        DType::Float64 => NPY_DOUBLE,
        DType::Complex64 => NPY_CFLOAT,
        DType::Complex128 => NPY_CDOUBLE,
        DType::Float16 | DType::Str | DType::Bytes => unreachable!("the frontend refuses these"),
    }) as c_char
}

fn register<'py>(py: Python<'py>, code: &Arc<Jit>, address: *const u8, ufunc: &Ufunc) -> PyResult<Bound<'py, PyAny>> {
    let signature = ufunc.signature.as_deref().map(CString::new).transpose()?;
    let parts = Parts {
        _code: code.clone(),
        functions: [Some(quietly)],
        data: [address.expose_provenance()],
        types: ufunc.inputs.iter().chain(&ufunc.outputs).map(type_number).collect(),
        name: CString::new(ufunc.name.as_str())?,
        doc: CString::new(ufunc.doc.as_deref().unwrap_or_default().replace('\0', ""))?,
    };
    let owner = Bound::new(py, parts)?;
    let parts = owner.get();
    // SAFETY: the lists are as long as the counts say. They lie in `owner`, which the ufunc releases when it goes.
    unsafe {
        let object = PY_UFUNC_API.PyUFunc_FromFuncAndDataAndSignature(
            py,
            parts.functions.as_ptr().cast_mut(),
            parts.data.as_ptr().cast_mut().cast(),
            parts.types.as_ptr().cast_mut(),
            1,
            ufunc.inputs.len() as c_int,
            ufunc.outputs.len() as c_int,
            NO_IDENTITY,
            parts.name.as_ptr(),
            parts.doc.as_ptr(),
            0,
            signature.as_ref().map_or(std::ptr::null(), |signature| signature.as_ptr()),
        );
        let object = Bound::from_owned_ptr_or_err(py, object)?;
        (*object.as_ptr().cast::<PyUFuncObject>()).fields.obj = owner.into_ptr();
        Ok(object)
    }
}

/// Compiles the exporter's output for the file at `path`, and gives its ufuncs by name.
#[pyfunction]
fn ufuncs<'py>(py: Python<'py>, ir: &str, path: &str, cpu: &str, fast_math: bool) -> PyResult<Bound<'py, PyDict>> {
    let failure = |error: flagmir::Error| {
        CompileError::new_err(format!("{path}:{}{error}", if error.place().is_known() { "" } else { " " }))
    };
    let compile = || {
        let mut compiler = Compiler::new(std::env::consts::ARCH, Some(cpu))?;
        compiler.settings.fast_math = fast_math;
        let program = post::lower(ir, &**compiler.target())?;
        Ok((Arc::new(compiler.jit(program.module)?), program.ufuncs))
    };
    let ((code, described), all) = (py.detach(compile).map_err(failure)?, PyDict::new(py));
    for ufunc in &described {
        all.set_item(&ufunc.name, register(py, &code, code.address(&ufunc.symbol).map_err(failure)?, ufunc)?)?;
    }
    Ok(all)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.py().import("numpy")?;
    module.add("EXPORTER", post::EXPORTER)?;
    module.add("CompileError", module.py().get_type::<CompileError>())?;
    module.add_function(wrap_pyfunction!(ufuncs, module)?)
}
