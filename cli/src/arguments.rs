//! The numbers and arrays of `flagmir run`, as text and as bytes.

use flagmir::mir::eval::Bits;
use flagmir::mir::text::parse_constant;
use flagmir::{Argument, Binding, Compiler, Module, Type};

/// The most bytes that an array on the command line can stand for.
const MOST_BYTES: usize = 1 << 30;

fn number(text: &str, ty: Type) -> Result<Bits, String> {
    let value = parse_constant(text.trim(), ty).ok_or_else(|| format!("`{text}` is not a number of type {ty}"))?;
    Ok(Bits::from_signed(value, ty.bits(64)))
}

/// A number, or for a pointer `[1,2,3]` or `[0;8]`, with a type before it if its elements are not `word`s.
pub fn parse_argument(text: &str, ty: Type, word: Type) -> Result<Argument, String> {
    if ty != Type::Ptr {
        return number(text, ty).map(Argument::Number);
    }
    let parts = text.strip_suffix(']').and_then(|text| text.split_once('['));
    let (prefix, inside) =
        parts.ok_or_else(|| format!("`{text}` is not an array such as `[1,2,3]`, `[0;8]` or `f64[1.5]`"))?;
    let known = [Type::I8, Type::I16, Type::I32, Type::I64, Type::F32, Type::F64]
        .into_iter()
        .find(|ty| ty.to_string() == prefix);
    let element =
        known.or(prefix.is_empty().then_some(word)).ok_or_else(|| format!("`{prefix}` is not a type of element"))?;
    let (list, times) = inside.split_once(';').unwrap_or((inside, "1"));
    let mut bytes = Vec::new();
    for item in list.split_terminator(',').filter(|_| !list.trim().is_empty()) {
        let start = bytes.len();
        bytes.resize(start + element.bytes(64) as usize, 0);
        number(item, element)?.write_bytes(&mut bytes[start..]);
    }
    let times = times.trim().parse().ok().filter(|&times: &usize| times.saturating_mul(bytes.len()) <= MOST_BYTES);
    Ok(Argument::Array(
        element,
        bytes.repeat(times.ok_or_else(|| format!("`{text}` has no usable count after its `;`"))?),
    ))
}

/// The type of an array's elements, unless it names another.
pub fn word_type(compiler: &Compiler) -> Type {
    // On a machine that does its arithmetic in bytes, those are the limbs.
    Some(compiler.target().traits().word_bits).filter(|&bits| bits > 16).map_or(Type::I8, Type::Int)
}

/// Carries out `NAME=FUNCTION(ARGUMENTS)`.
pub fn specialise(module: &mut Module, request: &str, word: Type) -> Result<(), String> {
    let parts = request
        .split_once('=')
        .and_then(|(name, call)| Some((name, call.trim_end().strip_suffix(')')?.split_once('(')?)));
    let (name, (function, list)) = parts.ok_or("write it as `NAME=FUNCTION(_,4,[1,2])`")?;
    let mut depth = 0;
    let texts = list.split(|c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth == 0
    });
    let types: Vec<Type> =
        module.function(function.trim()).map(|f| f.signature.param_types().collect()).unwrap_or_default();
    let binding = |(number, text): (usize, &str)| match (text.trim(), types.get(number)) {
        ("_", _) | (_, None) => Ok(Binding::Free),
        (text, Some(&ty)) => parse_argument(text, ty, word).map(|argument| match argument {
            Argument::Number(bits) => Binding::Number(bits.low() as i128),
            Argument::Array(_, bytes) => Binding::Bytes(bytes),
        }),
    };
    let bindings = texts.enumerate().map(binding).collect::<Result<Vec<_>, _>>()?;
    flagmir::specialise(module, function.trim(), name.trim(), &bindings).map(drop).map_err(|error| error.to_string())
}

pub fn show_number(bits: &Bits, ty: Type) -> String {
    match ty {
        Type::F32 => format!("{:?}", f32::from_bits(bits.low() as u32)),
        Type::F64 => format!("{:?}", f64::from_bits(bits.low() as u64)),
        _ => bits.to_big().to_string(),
    }
}

pub fn show_array(bytes: &[u8], element: Type) -> String {
    let items = bytes
        .chunks(element.bytes(64) as usize)
        .map(|item| show_number(&Bits::from_bytes(item, element.bits(64)), element));
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}
