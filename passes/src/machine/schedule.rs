//! Orders a block so that carry chains stay in their flag, and so that loads and stores can pair.
//!
//! ```text
//! x0 = load [p]                    x0 = load [p]
//! t0, c1 = adc l0, h, c0           x1 = load [p + 8]
//! s0, d1 = adc t0, x0, d0    =>    t0, c1 = adc l0, h, c0
//! x1 = load [p + 8]                t1, c2 = adc l1, h0, c1
//! t1, c2 = adc l1, h0, c1          s0, d1 = adc t0, x0, d0
//! s1, d2 = adc t1, x1, d1          s1, d2 = adc t1, x1, d1
//! ```
//!
//! Each adder above stands between its own restore and save, which the next pass removes wherever nothing in between
//! overwrites the unit. What moves here is a bundle: a run of instructions with no live flag at either end. So no order
//! can harm a flag. A few orders are tried, and the old one stays unless another costs less in round trips, unpaired
//! accesses and registers.

mod order;
mod pressure;
mod window;

use flagmir_mir::analysis::{LiveUnits, UseCounts};
use flagmir_mir::{Effects, Function, Inst, Op, Result};

use super::Meanings;
use super::keep_flags::Obstacles;
use crate::Context;
use order::Strategy;
use pressure::Budget;
use window::{Dependences, Window};

pub fn schedule(f: &mut Function, cx: &mut Context) -> Result<()> {
    let machine = cx.machine();
    // A target with an allocator of its own has too few registers to hold anything back in.
    let Some(conventions) = machine.conventions() else { return Ok(()) };
    let meanings = Meanings::if_any_save(f, machine);
    let can_pair = |&inst: &Inst| matches!(f[inst].op, Op::Machine(opcode) if machine.can_pair(opcode));
    if meanings.is_none() && f.all_insts().filter(can_pair).nth(1).is_none() {
        return Ok(());
    }
    let flow = cx.flow(f);
    let obstacles = Obstacles { machine, meanings: meanings.unwrap_or(Meanings(Vec::new())), uses: UseCounts::new(f) };
    let (live, mut live_after) = (LiveUnits::new(f, &flow), Vec::new());
    let (mut window, mut budget) = (Window::default(), None);
    for &block in flow.order() {
        if f[block].insts.len() < 4 {
            continue;
        }
        live.after_each(f, &flow, block, &mut live_after);
        let has_flag_parameter = f[block].params.iter().any(|&param| f.ty(param).unit().is_some());
        let (mut start, mut is_pinned) = (0, has_flag_parameter || !live.on_entry(&flow, block).is_empty());
        for (end, live) in (1..).zip(&live_after) {
            // Nothing crosses a call, a barrier or a volatile access.
            let effects = f[f[block].insts[end - 1]].effects(Some(machine));
            is_pinned |= matches!(effects, Effects::Unknown | Effects::Terminates);
            if !live.is_empty() && end < live_after.len() {
                continue;
            }
            if !is_pinned {
                window.push(f, &obstacles, block, start..end);
            }
            if std::mem::take(&mut is_pinned) || window.is_full() {
                window.find_partners();
                let cost = window.cost(0..window.len());
                if cost > 0 {
                    let budget = budget.get_or_insert_with(|| Budget::new(f, cx, conventions));
                    improve(f, &obstacles, &window, budget, cost);
                }
                window.clear();
            }
            start = end;
        }
    }
    Ok(())
}

fn improve(f: &mut Function, obstacles: &Obstacles, window: &Window, budget: &Budget, old_cost: u32) {
    let dependences = Dependences::new(f, obstacles, window);
    let (mut best, mut least) = (None, old_cost + budget.cost(&dependences, 0..window.len()));
    for strategy in Strategy::ALL {
        let order = strategy.order(window, &dependences);
        let for_registers = budget.cost(&dependences, order.iter().copied());
        let cost = window.cost(order.iter().copied()) + for_registers;
        if cost < least {
            (best, least) = (Some(order), cost);
        }
        // Each strategy differs from the one before only in asking for fewer registers.
        if for_registers == 0 {
            break;
        }
    }
    if let Some(order) = best {
        window.reorder(f, &order);
    }
}
