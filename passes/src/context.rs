//! What a pass can see besides its function.

use std::collections::BTreeMap;
use std::rc::Rc;

use flagmir_mir::analysis::{Flow, Loop};
use flagmir_mir::target::{Machine, Target, Timing, Traits};
use flagmir_mir::{Function, Place, Symbols};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Goal {
    #[default]
    Speed,
    Size,
}

/// Choices that only measurement can make. None leaves one to the target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// How many copies of its body a carry loop gets.
    pub unroll: Option<u32>,
    /// How many rounds of its remainder are done between tests: 1 or 2.
    pub remainder_step: Option<u32>,
    /// Which of the orders of a column's additions, and of a block's instructions, to take; 0 is the usual one.
    pub order: Option<u32>,
    /// The fewest limbs that a carry loop runs in vector lanes.
    pub vector_threshold: Option<u32>,
    /// The alignment of inner loops, in bytes.
    pub alignment: Option<u32>,
    /// The fewest limb products for which a product calls the product routine.
    pub least_products: Option<u32>,
    /// By how many limbs the shorter factor must exceed half of the longer for a Karatsuba step.
    pub karatsuba_gain: Option<u32>,
}

/// The user's choices that passes follow.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// None for the target's default.
    pub timing: Option<Timing>,
    pub goal: Goal,
    /// Vectorised loops may reorder float sums and products, and fuse multiplications into additions.
    pub fast_math: bool,
    /// Names of registers that the allocator must leave alone.
    pub reserved_registers: Vec<String>,
    /// For functions that have none in `tunings`.
    pub tuning: Tuning,
    /// By function name.
    pub tunings: BTreeMap<String, Tuning>,
    /// Collect [`Remark`]s.
    pub remarks: bool,
    /// Run the verifier after each pass, to find one that is at fault.
    pub verify_each: bool,
}

/// What a pass did to a loop, or why it did nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub pass: &'static str,
    pub function: String,
    pub place: Place,
    pub message: String,
}

pub struct Context<'a> {
    pub target: &'a dyn Target,
    pub symbols: &'a mut Symbols,
    pub settings: &'a Settings,
    pub(crate) pass: &'static str,
    pub(crate) remarks: &'a mut Vec<Remark>,
    pub(crate) flow: &'a mut Option<Rc<Flow>>,
}

impl<'a> Context<'a> {
    pub fn traits(&self) -> &'a Traits {
        self.target.traits()
    }

    /// For passes of the machine and physical phases.
    pub fn machine(&self) -> &'a dyn Machine {
        self.target.machine().expect("the manager runs such passes only for targets that have a machine")
    }

    pub fn timing(&self) -> Timing {
        self.settings.timing.unwrap_or(self.traits().default_timing)
    }

    pub fn tuning(&self, f: &Function) -> &'a Tuning {
        self.settings.tunings.get(self.symbols[f.symbol].name()).unwrap_or(&self.settings.tuning)
    }

    /// The function's control flow. It is computed again only if an edge has changed, so it is never stale.
    pub fn flow(&mut self, f: &Function) -> Rc<Flow> {
        self.flow.take_if(|flow| !flow.is_current(f));
        self.flow.get_or_insert_with(|| Rc::new(Flow::new(f))).clone()
    }

    /// Like [`Context::flow`], and leaves the layout with only reachable blocks, each after its dominators.
    pub fn ordered_flow(&mut self, f: &mut Function) -> Rc<Flow> {
        let flow = self.flow(f);
        f.lay_out_in_order(&flow);
        flow
    }

    pub fn remark(&mut self, f: &Function, place: Place, message: impl FnOnce() -> String) {
        if self.settings.remarks {
            let function = self.symbols[f.symbol].name().to_owned();
            let remark = Remark { pass: self.pass, function, place, message: message() };
            // Copies of a loop share its place.
            if !self.remarks.iter().rev().take(16).any(|earlier| *earlier == remark) {
                self.remarks.push(remark);
            }
        }
    }

    /// A remark placed at the branch that closes a loop.
    pub fn remark_on_loop(&mut self, f: &Function, flow: &Flow, this: Loop, message: impl FnOnce() -> String) {
        if self.settings.remarks {
            let last = flow[this].blocks.last().expect("a loop has a header");
            self.remark(f, f[f.terminator(*last)].place, message);
        }
    }
}
