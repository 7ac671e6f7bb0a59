//! Checks machine instructions against their rows.

use super::Checker;
use crate::target::{Class, Constraint, Machine, Opcode, Operand, Row, Units};
use crate::{Def, InstData, Phase, Result, Type, Value, ensure};

impl Checker<'_> {
    fn machine(&self) -> &dyn Machine {
        self.module.machine().expect("the module's phase was checked")
    }

    pub(super) fn machine_inst(&self, opcode: Opcode, data: &InstData, edges: usize) -> Result<()> {
        let row = self.machine().row(opcode);
        let checked = (|| {
            ensure!(self.machine().has(opcode), "the chosen CPU does not have it");
            ensure!(row.edges.is_none_or(|wanted| usize::from(wanted) == edges), "it has the wrong number of edges");
            self.machine_args(row, data)?;
            self.machine_results(row, data)?;
            self.machine().check(self.f, &self.module.symbols, data)
        })();
        checked.map_err(|error| crate::Error::new(format!("`{}`: {}", row.name.concat(), error.message())))
    }

    fn machine_args(&self, row: &Row, data: &InstData) -> Result<()> {
        let f = self.f;
        ensure!(data.args.len() == row.value_args() + row.flags.reads.len(), "it has the wrong number of operands");
        for (at, operand) in row.placed_args() {
            let arg = data.args[at];
            match operand {
                Operand::Reg(class, constraint) => self.in_register(arg, class, constraint)?,
                Operand::Imm { min, max } => {
                    let fits = f.signed(arg).is_some_and(|value| (min.into()..=max.into()).contains(&value));
                    ensure!(fits, "it needs a constant from {min} to {max}");
                }
                Operand::Symbol => ensure!(matches!(f.def(arg), Def::Symbol(_)), "it needs a symbol"),
                Operand::Mem(class) => {
                    if !matches!(f.def(arg), Def::Symbol(_) | Def::Slot(_)) {
                        self.in_register(arg, class, Constraint::Any)?;
                    }
                    if !f.is_zero(data.args[at + 1]) {
                        self.in_register(data.args[at + 1], class, Constraint::Any)?;
                    }
                    ensure!(self.machine().table().scales.contains(&data.scale), "{} is not a scale", data.scale);
                }
            }
        }
        for (unit, &flag) in row.flags.reads.iter().zip(&data.args[row.value_args()..]) {
            ensure!(
                self.ty(flag) == Type::Flag(unit),
                "it needs a value in `{}`",
                self.machine().table().units[unit.index()]
            );
        }
        Ok(())
    }

    fn machine_results(&self, row: &Row, data: &InstData) -> Result<()> {
        let f = self.f;
        ensure!(data.results.len() >= row.results.len(), "it has {} result(s) besides flags", row.results.len());
        for (&result, operand) in data.results.iter().zip(&row.results) {
            let &Operand::Reg(class, constraint) = operand else { unreachable!("a row's results are registers") };
            self.in_register(result, class, constraint)?;
            if let (Constraint::Tied(at), Some(reg)) = (constraint, f.reg(result)) {
                ensure!(f.reg(data.args[usize::from(at)]) == Some(reg), "its result must be in its operand's register");
            }
        }
        let mut named = Units::NONE;
        for &result in &data.results[row.results.len()..] {
            let unit = f.ty(result).unit().filter(|&unit| (row.flags.results() - named).contains(unit));
            let Some(unit) = unit else { crate::bail!("a further result must be a flag that it defines, named once") };
            named = named.with(unit);
        }
        Ok(())
    }

    fn in_register(&self, value: Value, class: Class, constraint: Constraint) -> Result<()> {
        let table = self.machine().table();
        if self.module.phase == Phase::Machine {
            ensure!(
                self.machine().class_of(self.ty(value)) == Some(class),
                "{} is the wrong type here",
                self.ty(value)
            );
            return Ok(());
        }
        let reg = self.f.reg(value).filter(|reg| table.registers[reg.index()].class == class);
        ensure!(reg.is_some(), "it needs a register of another kind");
        if let Constraint::Fixed(fixed) | Constraint::FixedEarly(fixed) = constraint {
            ensure!(reg == Some(fixed), "it needs `{}`", table.registers[fixed.index()].name);
        }
        Ok(())
    }
}
