//! Register allocation: by the target's own allocator if it has one, else by regalloc2.
//!
//! Flags already have their units, so regalloc2 never sees them. Every instruction added here leaves them alone.

mod calls;
mod constants;
mod pinned;
mod rewrite;
mod view;

use std::cell::RefCell;

use flagmir_mir::target::{RegSet, Target};
use flagmir_mir::{Error, Function, Result};
use regalloc2::checker::Checker;

use crate::Context;

thread_local! {
    /// Kept for its buffers.
    static ALLOCATOR: RefCell<regalloc2::Ctx> = RefCell::default();
}

/// Whether the target leaves allocation to regalloc2, which needs to see only one function at a time.
pub fn uses_shared_allocator(target: &dyn Target) -> bool {
    target.machine().is_some_and(|machine| machine.conventions().is_some())
}

fn reserved_registers(cx: &Context) -> Result<RegSet> {
    let find = |name: &String| {
        let register = cx.machine().table().register_named(name);
        register.ok_or_else(|| Error::new(format!("there is no register `{name}` to reserve")))
    };
    cx.settings.reserved_registers.iter().map(find).collect()
}

/// Runs the target's own allocator, which may fit callers and callees to each other.
pub fn allocate_by_target(functions: &mut [Function], cx: &mut Context) -> Result<()> {
    let reserved = reserved_registers(cx)?;
    cx.machine().allocate(functions, cx.symbols, reserved)
}

pub fn allocate(f: &mut Function, cx: &mut Context) -> Result<()> {
    let (machine, reserved) = (cx.machine(), reserved_registers(cx)?);
    let conventions = machine.conventions().expect("the target uses the shared allocator");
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
