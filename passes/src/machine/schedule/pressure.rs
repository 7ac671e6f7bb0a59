//! What an order costs in registers.

use flagmir_mir::Function;
use flagmir_mir::target::{Class, Conventions, RegSet};

use super::window::{Dependences, Set, members};
use crate::Context;

/// In instructions: a register that the function must save for its caller, and a value that finds none. The allocator
/// seldom makes do with one store and one load for that.
const SAVE_COST: u32 = 1;
const SPILL_COST: u32 = 6;

/// For each class: how many registers are free to use, and how many there are.
pub(super) struct Budget(Vec<(Class, i32, i32)>);

impl Budget {
    /// A fault in the settings or the signature leaves no registers here, and is the allocator's to report.
    pub fn new(f: &Function, cx: &Context, conventions: &dyn Conventions) -> Self {
        let table = cx.machine().table();
        let reserved = cx.settings.reserved_registers.iter().filter_map(|name| table.register_named(name)).collect();
        let usable = conventions.allocatable(f, reserved).unwrap_or_default();
        let free = conventions.abi(&f.signature).map_or(RegSet::NONE, |abi| abi.clobbers);
        let mut classes: Vec<(Class, i32, i32)> = Vec::new();
        for reg in usable.iter() {
            let class = table.registers[reg.index()].class;
            let at = classes.iter().position(|known| known.0 == class).unwrap_or_else(|| {
                classes.push((class, 0, 0));
                classes.len() - 1
            });
            classes[at].1 += i32::from(free.contains(reg));
            classes[at].2 += 1;
        }
        Self(classes)
    }

    pub fn cost(&self, dependences: &Dependences, order: impl Iterator<Item = usize>) -> u32 {
        const END: usize = Set::BITS as usize + 1;
        let mut times = [0; END];
        order.zip(1..).for_each(|(bundle, time)| times[bundle] = time);
        let for_class = |&(class, free, all): &(Class, i32, i32)| {
            let mut changes = [0; END + 1];
            for life in dependences.lives.iter().filter(|life| life.class == class) {
                let born = life.maker.map_or(0, |maker| times[maker]);
                let last_use = members(life.users).map(|user| times[user]).max();
                changes[born] += 1;
                changes[if life.outlives { END } else { last_use.unwrap_or(born) }] -= 1;
            }
            let peak = changes.iter().fold((0, 0), |(live, peak), change| (live + change, peak.max(live + change))).1;
            SAVE_COST * (peak.min(all) - free).max(0) as u32 + SPILL_COST * (peak - all).max(0) as u32
        };
        self.0.iter().map(for_class).sum()
    }
}
