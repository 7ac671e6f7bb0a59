//! Makes an order. Bundles keep their old one, except that a bundle pulls up whatever should follow it.
//!
//! A bundle is placed only after all of its ancestors, so the order is valid whatever is pulled, and whenever.

use super::window::{Dependences, Set, Window, members};

#[derive(Clone, Copy)]
pub(super) struct Strategy {
    /// Whether a load waits until something needs it.
    delays_loads: bool,
    /// How many flag writers may go ahead of a chain at once. Their results wait in registers.
    most_overtaking: u32,
}

impl Strategy {
    /// From the most registers to the fewest.
    pub const ALL: [Strategy; 5] = [
        Strategy { delays_loads: false, most_overtaking: 16 },
        Strategy { delays_loads: true, most_overtaking: 16 },
        Strategy { delays_loads: true, most_overtaking: 8 },
        Strategy { delays_loads: true, most_overtaking: 4 },
        Strategy { delays_loads: true, most_overtaking: 2 },
    ];

    pub fn order(self, window: &Window, dependences: &Dependences) -> Vec<usize> {
        let order = Vec::with_capacity(window.len());
        let mut placer = Placer { strategy: self, window, dependences, order, placed: 0, planned: 0, guarded: 0 };
        let is_due = |&at: &usize| !(self.delays_loads && window.bundles[at].is_load);
        (0..window.len()).filter(is_due).chain(0..window.len()).for_each(|at| placer.place(at));
        placer.order
    }
}

struct Placer<'a> {
    strategy: Strategy,
    window: &'a Window,
    dependences: &'a Dependences,
    order: Vec<usize>,
    placed: Set,
    /// The bundles that have had their one chance to lead others, or that follow one that has.
    planned: Set,
    /// The bundles that would break a chain that is being placed.
    guarded: Set,
}

/// What goes with a bundle.
#[derive(Default)]
struct Plan {
    before: Set,
    after: Set,
    /// What must not come between the bundle and those after it.
    guarded: Set,
}

impl Placer<'_> {
    fn missing(&self, at: usize) -> Set {
        self.dependences.ancestors[at] & !self.placed
    }

    fn place_all(&mut self, set: Set) {
        members(set & !self.placed).for_each(|at| self.place(at));
    }

    /// Recurses no deeper than a few times the window's size: each step is to an ancestor, or uses up a plan.
    fn place(&mut self, at: usize) {
        if self.placed >> at & 1 != 0 {
            return;
        }
        // Operands first, so that a store waits for other loads no longer than it must.
        self.place_all(self.dependences.operands[at]);
        self.place_all(self.missing(at));
        let mut plan = Plan::default();
        if (self.planned | self.placed) >> at & 1 == 0 {
            plan = self.plan_chain(at).or_else(|| self.plan_pair(at)).unwrap_or_default();
            self.planned |= 1 << at | plan.after;
            self.place_all(plan.before);
        }
        if self.placed >> at & 1 == 0 {
            self.placed |= 1 << at;
            self.order.push(at);
        }
        let guarded = self.guarded;
        self.guarded |= plan.guarded;
        self.place_all(plan.after);
        self.guarded = guarded;
    }

    /// As much of the chain as can follow its head, once the flag writers that it needs have gone ahead.
    fn plan_chain(&self, head: usize) -> Option<Plan> {
        let unit = self.window.bundles[head].link?.1;
        let (mut plan, mut last) = (Plan { guarded: self.window.writers[unit.index()], ..Plan::default() }, head);
        while let Some((next, _)) = self.window.bundles[last].link.filter(|link| link.1 == unit) {
            let run = plan.after | 1 << head;
            let needed = self.missing(next) & plan.guarded & !run;
            // Those that it does not need fall behind it, while their operands wait.
            let passed = plan.guarded & !self.placed & !run & !(Set::MAX << next);
            if members(needed).any(|writer| self.missing(writer) & run != 0)
                || passed.count_ones() >= self.strategy.most_overtaking
                || (self.planned | self.placed) >> next & 1 != 0
            {
                break;
            }
            (plan.before, plan.after, last) = (plan.before | needed, plan.after | 1 << next, next);
        }
        Some(plan)
    }

    fn plan_pair(&self, first: usize) -> Option<Plan> {
        let second = self.window.bundles[first].partner?;
        let before = self.missing(second) & !(1 << first);
        let is_free = before & self.guarded == 0 && members(before).all(|other| self.missing(other) >> first & 1 == 0);
        is_free.then_some(Plan { before, after: 1 << second, guarded: 0 })
    }
}
