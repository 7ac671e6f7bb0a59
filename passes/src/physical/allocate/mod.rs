//! Register allocation: by the target's own allocator if it has one, else by regalloc2.
//!
//! Flags already have their units, so regalloc2 never sees them. Every instruction added here leaves them alone.

mod calls;
mod constants;
mod pinned;
mod rewrite;
mod view;

use std::cell::RefCell;

use flagmir_mir::target::{Conventions, RegSet};
use flagmir_mir::{Error, Function, Result};
use regalloc2::checker::Checker;

use crate::Context;

thread_local! {
    /// Kept for its buffers.
    static ALLOCATOR: RefCell<regalloc2::Ctx> = RefCell::default();
}

pub fn allocate(functions: &mut Vec<Function>, cx: &mut Context) -> Result<()> {
    let machine = cx.machine();
    let find = |name: &String| {
        machine
            .table()
            .register_named(name)
            .ok_or_else(|| Error::new(format!("there is no register `{name}` to reserve")))
    };
    let reserved: RegSet = cx.settings.reserved_registers.iter().map(find).collect::<Result<_>>()?;
    let Some(conventions) = machine.conventions() else { return machine.allocate(functions, cx.symbols, reserved) };
    functions.iter_mut().try_for_each(|f| {
        let outcome = allocate_function(f, cx, conventions, reserved);
        outcome.map_err(|error| error.at(f.place).in_function(cx.symbols[f.symbol].name()))
    })
}

fn allocate_function(
    f: &mut Function,
    cx: &mut Context,
    conventions: &dyn Conventions,
    reserved: RegSet,
) -> Result<()> {
    let machine = cx.machine();
    f.split_critical_edges();
    let flow = cx.ordered_flow(f);
    f.layout = flow.nested_order();
    let pins = calls::lower(f, conventions, cx.symbols, cx.traits())?;
    constants::load(f, &flow, machine, conventions, cx.symbols);
    pinned::separate(f, &flow, machine, conventions, &pins);
    let view =
        view::View::new(f, &flow, machine, conventions, &pins, [conventions.allocatable(f, reserved)?, reserved]);
    ALLOCATOR.with_borrow_mut(|allocator| {
        let options = regalloc2::RegallocOptions { validate_ssa: cx.settings.verify_each, ..Default::default() };
        let output = regalloc2::run_with_ctx(&view, &view.registers, &options, allocator)
            .map_err(|error| Error::new(format!("registers cannot be allocated: {error}")))?;
        if cx.settings.verify_each {
            let mut checker = Checker::new(&view, &view.registers);
            checker.prepare(output);
            checker.run().map_err(|errors| Error::new(format!("the allocation is wrong: {errors:?}")))?;
        }
        rewrite::apply(f, &view, output, conventions);
        Ok(())
    })
}
