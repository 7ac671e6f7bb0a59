//! Binds arguments to constants, so that loops over a known length unroll fully and a known modulus folds in.

use flagmir_mir::{Data, Inline, Item, Linkage, Module, Phase, Result, Role, Symbol, Type, bail, ensure};

/// What a parameter is in a specialised function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Binding {
    /// It stays a parameter.
    Free,
    /// An integer, wrapped to the parameter's type, or the bits of a float.
    Number(i128),
    /// A pointer to these bytes, which the function must only read.
    Bytes(Vec<u8>),
}

/// Adds a public copy of a function under a new name, with one binding for each parameter. The copy takes only the
/// free ones.
///
/// ```
/// use flagmir::Binding::{Free, Number};
///
/// let mut module = flagmir::parse("func @scale(i64 %x, i64 %by) -> i64 {\n %y = mul i64 %x, %by\n return %y\n}")?;
/// flagmir::specialise(&mut module, "scale", "triple", &[Free, Number(3)])?;
/// let jit = flagmir::Compiler::host()?.jit(module)?;
/// // SAFETY: the function is defined for all arguments.
/// assert_eq!(unsafe { jit.function::<fn(u64) -> u64>("triple")?.call(5) }, 15);
/// # Ok::<(), flagmir::Error>(())
/// ```
pub fn specialise(module: &mut Module, function: &str, name: &str, bindings: &[Binding]) -> Result<Symbol> {
    ensure!(module.phase == Phase::Portable, "only portable code can be specialised");
    let Some(mut f) = module.function(function).cloned() else { bail!("there is no function `{function}`") };
    ensure!(
        bindings.len() == f.signature.params.len(),
        "`{function}` has {} parameter(s), not {}",
        f.signature.params.len(),
        bindings.len()
    );
    let is_taken = module.symbols.find(name).is_some_and(|symbol| module.symbols[symbol].linkage != Linkage::Import);
    ensure!(!is_taken, "`{name}` is already defined");
    for (number, (binding, param)) in bindings.iter().zip(&f.signature.params).enumerate() {
        let fits = match binding {
            Binding::Free => true,
            Binding::Number(_) => param.ty != Type::Ptr && param.role == Role::Plain,
            Binding::Bytes(_) => param.ty == Type::Ptr && param.role == Role::Plain,
        };
        ensure!(fits, "parameter {number} of `{function}` cannot be bound to that");
    }
    let entry = f.entry();
    let (values, params) = (std::mem::take(&mut f[entry].params), std::mem::take(&mut f.signature.params));
    for ((binding, value), param) in bindings.iter().zip(values).zip(params) {
        let constant = match binding {
            Binding::Free => {
                f[entry].params.push(value);
                f.signature.params.push(param);
                continue;
            }
            Binding::Number(number) => f.constant(param.ty, *number),
            Binding::Bytes(bytes) => {
                let symbol = module.symbols.fresh(name);
                module.symbols.define_data(
                    symbol,
                    Linkage::Private,
                    Data { items: vec![Item::Bytes(bytes.clone())], align: 16, writable: false },
                );
                f.symbol_address(symbol)
            }
        };
        f.replace(value, constant);
    }
    f.apply_replacements();
    let symbol = module.symbols.declare(name);
    (f.symbol, f.inline) = (symbol, Inline::Auto);
    module.define(f, Linkage::Public);
    Ok(symbol)
}
