//! Proves that each read of a flag sees the definition that it names, on every path.
//!
//! Liveness cannot do this, because a clobber looks like a fresh definition. So a forward dataflow follows which value
//! each unit holds. This runs on all final code, in every build.

use cranelift_entity::packed_option::PackedOption;

use crate::analysis::Flow;
use crate::target::{Table, Unit};
use crate::{Error, Function, Place, Result, Value};

type Contents = [PackedOption<Value>; Unit::LIMIT];

pub fn check_flags(f: &Function, flow: &Flow, table: &Table) -> Result<()> {
    let require = |contents: &Contents, value: Value, place: Place| match f.ty(value).unit() {
        Some(unit) if contents[unit.index()] != f.resolve(value).into() => {
            let name = table.units[unit.index()];
            Err(Error::new(format!("`{name}` is overwritten between its definition and this use")).at(place))
        }
        _ => Ok(()),
    };
    // Knowledge only shrinks, so a failure on any sweep is a failure of the last.
    let mut on_entry: Vec<Option<Contents>> = vec![None; flow.order().len()];
    on_entry[0] = Some(Contents::default());
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (number, &block) in flow.order().iter().enumerate() {
            let mut contents = on_entry[number].expect("a predecessor comes earlier in the order");
            for &inst in &f[block].insts {
                let data = &f[inst];
                data.args.iter().try_for_each(|&arg| require(&contents, arg, data.place))?;
                table.units_written(data.op).iter().for_each(|unit| contents[unit.index()] = None.into());
                for &result in &data.results {
                    f.ty(result).unit().inspect(|unit| contents[unit.index()] = result.into());
                }
            }
            for edge in &f[block].edges {
                let mut passed = contents;
                for (&arg, &param) in edge.args.iter().zip(&f[edge.to].params) {
                    require(&contents, arg, f[f.terminator(block)].place)?;
                    if let Some(unit) = f.ty(param).unit() {
                        if passed[unit.index()] != contents[unit.index()] && passed[unit.index()] != param.into() {
                            return Err(
                                Error::new("a block has two parameters in one flag").at(f[f.terminator(block)].place)
                            );
                        }
                        passed[unit.index()] = param.into();
                    }
                }
                let to = flow.number(edge.to);
                for (known, passed) in on_entry[to].get_or_insert(passed).iter_mut().zip(passed) {
                    if known.is_some() && *known != passed {
                        *known = None.into();
                        changed |= to <= number;
                    }
                }
            }
        }
    }
    Ok(())
}
