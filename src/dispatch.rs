//! Compiles a module once for each version of a target that chooses at run time, and joins the results.
//!
//! The best version keeps the functions' names, and the target makes it pass calls on where the CPU cannot run it. All
//! versions share the data, and an address is always the best version's. Calls stay within a version.

use std::sync::Arc;

use flagmir_mir::target::Target;
use flagmir_mir::{Def, Effects, Item, Linkage, Module, Op, Phase, Result, Symbol, ensure};
use flagmir_passes::Report;

use crate::Compiler;

pub(crate) fn run(compiler: &Compiler, module: &mut Module, lesser: &[Arc<dyn Target>]) -> Result<Report> {
    let (pipeline, settings) = (&compiler.pipeline, &compiler.settings);
    ensure!(module.phase == Phase::Portable, "machine code is for one CPU, so it cannot have versions");
    if pipeline.passes().last().is_none_or(|pass| pass.phase() != Phase::Physical) {
        // Code that is printed half-way can only be one version's.
        return pipeline.run(module, &lesser[0], settings);
    }
    // What the versions share must outlive the optimisation of each.
    let shared = shared_private_symbols(module);
    shared.iter().for_each(|&symbol| module.symbols[symbol].linkage = Linkage::Hidden);
    let is_entry = |symbol: &Symbol| module.symbols[*symbol].linkage != Linkage::Private;
    let mut entries: Vec<(Symbol, Vec<Symbol>)> =
        module.functions.iter().map(|f| f.symbol).filter(is_entry).map(|symbol| (symbol, Vec::new())).collect();
    let portable = module.clone();
    let mut report = pipeline.run(module, compiler.target(), settings)?;
    for target in lesser {
        let mut version = portable.clone();
        let more = pipeline.run(&mut version, target, settings)?;
        report.listings += &more.listings;
        let own = absorb(module, version, target.cpu());
        entries.iter_mut().for_each(|(symbol, versions)| versions.push(own[symbol.as_u32() as usize]));
    }
    compiler.target().add_dispatch(module, &entries)?;
    shared.iter().for_each(|&symbol| module.symbols[symbol].linkage = Linkage::Private);
    Ok(report)
}

/// The private data, and the private functions whose address is taken.
fn shared_private_symbols(module: &Module) -> Vec<Symbol> {
    let mut shared = Vec::new();
    for (symbol, data) in
        module.symbols.iter().filter_map(|(symbol, definition)| Some((symbol, definition.data.as_ref()?)))
    {
        shared.push(symbol);
        shared.extend(
            data.items.iter().filter_map(|item| if let Item::Address(to, _) = item { Some(*to) } else { None }),
        );
    }
    for f in &module.functions {
        let operands = f.all_insts().flat_map(|inst| &f[inst].args[usize::from(matches!(f[inst].op, Op::Call(_)))..]);
        let passed = f.layout.iter().flat_map(|&block| &f[block].edges).flat_map(|edge| &edge.args);
        shared.extend(
            operands
                .chain(passed)
                .filter_map(|&value| if let Def::Symbol(symbol) = f.def(value) { Some(symbol) } else { None }),
        );
    }
    shared.retain(|&symbol| module.symbols[symbol].linkage == Linkage::Private);
    shared
}

/// Moves a version's code into the module. Gives, for each of its symbols, the one that now names its own definition.
fn absorb(module: &mut Module, version: Module, cpu: &str) -> Vec<Symbol> {
    let (mut own, mut public) = (Vec::new(), Vec::new());
    for (_, definition) in version.symbols.iter() {
        let (name, is_private) = (definition.name(), definition.linkage == Linkage::Private);
        let is_own = is_private || (definition.linkage != Linkage::Import && definition.data.is_none());
        let renamed = is_own.then(|| module.symbols.fresh(&format!("{name}.{cpu}")));
        if let Some((symbol, data)) = renamed.zip(definition.data.clone()) {
            module.symbols.define_data(symbol, Linkage::Private, data);
        }
        public.push(renamed.filter(|_| is_private).unwrap_or_else(|| module.symbols.declare(name)));
        own.push(renamed.unwrap_or(public[public.len() - 1]));
    }
    let machine = version.machine().expect("it is machine code");
    for mut f in version.functions.iter().cloned() {
        for inst in f.all_insts().collect::<Vec<_>>() {
            let is_call = matches!(f[inst].op, Op::Machine(opcode) if machine.row(opcode).effects == Effects::Unknown);
            for at in 0..f[inst].args.len() {
                let Def::Symbol(old) = f.def(f[inst].args[at]) else { continue };
                let stays_within = is_call && version.symbols[old].linkage != Linkage::Weak;
                f[inst].args[at] = f.symbol_address(if stays_within { &own } else { &public }[old.as_u32() as usize]);
            }
        }
        f.symbol = own[f.symbol.as_u32() as usize];
        module.define(f, Linkage::Private);
    }
    own
}
