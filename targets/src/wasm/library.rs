//! What the target knows of the C library.

use wasm_encoder::Instruction::*;
use wasm_encoder::{FuncType, ValType};

use super::opcodes::{MEMORY_COPY, Opcode};

/// The functions of `math.h` on doubles; each has a twin on floats whose name ends in `f`.
const LIBM: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1 \
    fabs fdim floor fma fmax fmin fmod frexp hypot ilogb j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb \
    lrint lround modf nan nearbyint nextafter pow remainder remquo rint round roundeven scalbln scalbn sin sincos sinh \
    sqrt tan tanh tgamma trunc y0 y1 yn";

/// The module that a function is imported from.
pub(super) fn home(name: &str) -> &'static str {
    let is_math = LIBM.split(' ').any(|known| matches!(name.strip_prefix(known), Some("" | "f")));
    if is_math { "libm" } else { "env" }
}

/// The instruction that does exactly what the imported function does, if that has its usual type. One that copies or
/// fills memory does not give the function's result, which is its first argument.
pub(super) fn instruction(name: &str, ty: &FuncType, pointer: ValType) -> Option<Opcode> {
    let takes = |params: &[ValType]| ty.params() == params && ty.results() == &params[..1];
    let (stem, is_single) = name.strip_suffix('f').map_or((name, false), |stem| (stem, true));
    let (single, double, operands) = match stem {
        "memcpy" | "memmove" if !is_single => return takes(&[pointer; 3]).then_some(MEMORY_COPY),
        "memset" if !is_single => return takes(&[pointer, ValType::I32, pointer]).then_some(MemoryFill(0)),
        "ceil" => (F32Ceil, F64Ceil, 1),
        "floor" => (F32Floor, F64Floor, 1),
        "trunc" => (F32Trunc, F64Trunc, 1),
        "rint" | "nearbyint" | "roundeven" => (F32Nearest, F64Nearest, 1),
        "fabs" => (F32Abs, F64Abs, 1),
        "sqrt" => (F32Sqrt, F64Sqrt, 1),
        "copysign" => (F32Copysign, F64Copysign, 2),
        _ => return None,
    };
    let (opcode, float) = if is_single { (single, ValType::F32) } else { (double, ValType::F64) };
    takes(&[float; 2][..operands]).then_some(opcode)
}
