//! C declarations of what a module exports.

use flagmir_mir::target::Target;
use flagmir_mir::{Extension, Linkage, Module, Param, Role, Signature, Type};
use flagmir_targets::System;

/// The words of C and C++ that cannot name a function.
const KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept \
    const constexpr continue decltype default delete do double else enum explicit export extern false float for friend \
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public \
    register requires restrict return short signed sizeof static static_assert struct switch template this thread_local \
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile while xor xor_eq";

/// A header for C and C++, made from a module that has not been compiled yet.
///
/// MIR knows no types of what pointers point to, so those are `void *`. An integer is unsigned unless it is `signext`.
/// Where C has no declaration that would be called correctly, a comment says why.
pub fn write(module: &Module, target: &dyn Target) -> String {
    let mut declarations = String::new();
    let is_exported = |linkage| !matches!(linkage, Linkage::Import | Linkage::Private);
    let functions = module.functions.iter().map(|f| (&module.symbols[f.symbol], Some(&f.signature)));
    let globals = module.symbols.iter().filter(|(_, symbol)| symbol.data.is_some()).map(|(_, symbol)| (symbol, None));
    let mut guard = None;
    for (symbol, signature) in functions.chain(globals).filter(|(symbol, _)| is_exported(symbol.linkage)) {
        let name = symbol.name();
        let declaration = match (signature, &symbol.data) {
            _ if !is_identifier(name) => Err("its name is not an identifier"),
            (Some(signature), _) => prototype(name, signature, target),
            (None, data) => {
                let size = data.as_ref().map_or(0, |data| data.size(target.traits().pointer_bits));
                let qualifier = if data.as_ref().is_some_and(|data| data.writable) { "" } else { "const " };
                Ok(format!(
                    "extern {qualifier}unsigned char {name}[{}];",
                    if size == 0 { String::new() } else { size.to_string() }
                ))
            }
        };
        guard = guard.or(declaration.is_ok().then_some(name));
        let comment = |why| format!("/* {} is not declared: {why}. */", format!("{name:?}").replace('/', "\\x2f"));
        declarations += &(declaration.unwrap_or_else(comment) + "\n");
    }
    // No two objects of a program export the same name.
    let guard = format!("FLAGMIR_{}_H", guard.unwrap_or_default());
    format!(
        "/* Written by flagmir for {}. */\n#ifndef {guard}\n#define {guard}\n\n#include <stdbool.h>\n#include <stdint.h>\n\n\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{declarations}\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n",
        target.name().replace('/', "_")
    )
}

fn is_identifier(name: &str) -> bool {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_word && !name.starts_with(|first: char| first.is_ascii_digit()) && !KEYWORDS.split(' ').any(|word| word == name)
}

fn prototype(name: &str, signature: &Signature, target: &dyn Target) -> Result<String, &'static str> {
    let system = target.name().split_once('-').and_then(|(_, rest)| System::named(rest).ok());
    let (attribute, is_windows) = match signature.convention.as_deref() {
        None => ("", system == Some(System::Windows)),
        Some("win64") => ("__attribute__((ms_abi)) ", true),
        Some("sysv") => ("__attribute__((sysv_abi)) ", false),
        Some(_) => return Err("C has no portable name for its calling convention"),
    };
    // Only then does C pass a pair of words, or an integer of two, as MIR does.
    let has_pairs = target.machine().is_some() && target.traits().pointer_bits == 64 && !is_windows;
    let spell = |param: &Param| c_type(param, has_pairs);
    let params = signature.params.iter().map(spell).collect::<Result<Vec<_>, _>>()?;
    let params = if params.is_empty() { "void".to_owned() } else { params.join(", ") };
    let is_word = |param: &Param| matches!(param.ty, Type::I64 | Type::Ptr);
    let (definition, result) = match &signature.results[..] {
        [] => (String::new(), "void".to_owned()),
        [result] => (String::new(), spell(result)?),
        [a, b] if has_pairs && (is_word(a) && is_word(b) || [a.ty, b.ty] == [Type::F64; 2]) => {
            let definition = format!("struct {name}_results {{ {} first; {} second; }};\n", spell(a)?, spell(b)?);
            (definition, format!("struct {name}_results"))
        }
        _ => return Err("C would return its results in another way"),
    };
    Ok(format!("{definition}{attribute}{result} {name}({params});").replace("* ", "*"))
}

fn c_type(param: &Param, has_pairs: bool) -> Result<String, &'static str> {
    let sign = if param.extension == Extension::Sign { "" } else { "u" };
    Ok(match param.ty {
        _ if matches!(param.role, Role::ByVal { .. } | Role::StructReturn) => {
            return Err("it passes a struct whose fields are not known");
        }
        _ if param.role != Role::Plain => return Err("it passes an integer in pieces"),
        Type::I1 => "bool".to_owned(),
        Type::Int(bits @ (8 | 16 | 32 | 64)) => format!("{sign}int{bits}_t"),
        Type::I128 if has_pairs => format!("__{sign}int128_t"),
        Type::F32 => "float".to_owned(),
        Type::F64 => "double".to_owned(),

        Type::Ptr => "void *".to_owned(),
        _ => return Err("C has no integer of that width here"),
    })
}
