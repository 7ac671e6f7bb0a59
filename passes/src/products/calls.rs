//! Looks into rows that have stayed calls, because their functions are large or marked `noinline`.

use flagmir_mir::{Block, Def, Function, Inst, Linkage, Op, Result, Role, Symbol};
use rustc_hash::FxHashMap;

use super::multiplies;
use crate::Context;
use crate::portable::{inline_call, simplify};

const LARGEST_ROW: usize = 150;
const MOST_CALLS: usize = 4;
const LARGEST_CALLER: usize = 1000;

/// Copies of the small functions that multiply in a loop, and call nothing unless they trap.
pub(super) struct RowFunctions(FxHashMap<Symbol, Function>);

fn is_call(f: &Function, inst: Inst) -> bool {
    matches!(f[inst].op, Op::Call(_))
}

/// Only the way to a trap, such as a panic, may make a call.
fn is_leaf_block(f: &Function, block: Block) -> bool {
    f[f.terminator(block)].op == Op::Trap || !f[block].insts.iter().any(|&inst| is_call(f, inst))
}

impl RowFunctions {
    pub fn new(functions: &[Function], cx: &mut Context) -> Self {
        let mut is_row = |f: &Function| {
            let is_plain = cx.symbols[f.symbol].linkage != Linkage::Weak
                && f.slots.is_empty()
                && f.signature.params.iter().all(|param| param.role == Role::Plain)
                && f.all_insts().nth(LARGEST_ROW).is_none()
                && f.all_insts().any(|inst| f[inst].op == Op::UMulW)
                && f.layout.iter().all(|&block| is_leaf_block(f, block));
            is_plain && {
                let flow = cx.flow(f);
                flow.loops().next().is_some() && flow.loops().all(|this| multiplies(f, &flow, this))
            }
        };
        let candidates = if functions.len() > 1 { functions } else { &[] };
        Self(candidates.iter().filter(|f| is_row(f)).map(|f| (f.symbol, f.clone())).collect())
    }

    fn callee(&self, f: &Function, inst: Inst) -> Option<&Function> {
        let Op::Call(signature) = f[inst].op else { return None };
        let Def::Symbol(symbol) = f.def(f[inst].args[0]) else { return None };
        let is_plain = f[signature].params.iter().all(|param| param.role == Role::Plain);
        self.0.get(&symbol).filter(|row| is_plain && f[signature].has_types_of(&row.signature))
    }

    /// A copy of the function with its rows inlined, if it has a loop that calls one, and nothing else.
    pub fn inlined_into(&self, f: &Function, cx: &mut Context) -> Result<Option<Function>> {
        let is_row = |inst: Inst| self.callee(f, inst).is_some();
        if self.0.is_empty() || !f.all_insts().any(is_row) || f.all_insts().nth(LARGEST_CALLER).is_some() {
            return Ok(None);
        }
        let flow = cx.flow(f);
        let calls_one_row = |this| {
            let mut calls =
                flow[this].blocks.iter().flat_map(|&block| &f[block].insts).filter(|&&inst| is_call(f, inst));
            flow[this].is_innermost && calls.next().is_some_and(|&call| is_row(call)) && calls.next().is_none()
        };
        if !flow.loops().any(calls_one_row) || f.all_insts().filter(|&inst| is_row(inst)).nth(MOST_CALLS).is_some() {
            return Ok(None);
        }
        let mut opened = f.clone();
        for &block in flow.order() {
            // Last first, so that splitting the block leaves the earlier positions as they are.
            for (position, &inst) in f[block].insts.iter().enumerate().rev() {
                self.callee(f, inst).inspect(|row| inline_call(&mut opened, block, position, row, cx));
            }
        }
        simplify(&mut opened, cx)?;
        Ok(Some(opened))
    }
}
