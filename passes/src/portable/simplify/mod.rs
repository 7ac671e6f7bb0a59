//! Frontends and other passes leave code that computes what is known, or computes it twice. One sweep folds constants,
//! applies the rules in `rules/`, shares equal values and follows decided branches; dead code and needless blocks go.
//!
//! ```text
//! b0:                                        b0:
//!     %1 = mul i64 8, %i                         %1 = shl i64 %i, 3
//!     %2 = ptradd %p, i64 %1                     %2 = ptradd %p, i64 %1
//!     %3 = ptradd %2, i64 16           =>        %4 = load i64 [%2 + 16]
//!     branch 1, b1(%3), b2                       return %4
//! b1(ptr %q):
//!     %4 = load i64 [%q]
//!     return %4
//! ```
//!
//! The pass adds no branch, and never looks through `opaque`. Legal code stays legal.

mod blocks;
mod constant_data;
mod rewrite;
mod sweep;
mod terms;
mod words;

use flagmir_mir::analysis::UseCounts;
use flagmir_mir::target::Target;
use flagmir_mir::{Emit, Function, Inst, Op, Result, Sequence};

pub(super) use self::blocks::tidy_blocks;
use crate::Context;

/// One round nearly always does; a change that flows round a back edge needs another.
const MAX_ROUNDS: usize = 4;

pub fn simplify(f: &mut Function, cx: &mut Context) -> Result<()> {
    for _ in 0..MAX_ROUNDS {
        let flow = cx.ordered_flow(f);
        let swept = sweep::run(f, &flow, cx);
        let mut again = swept.cut_edges && flow.has_loops();
        let flow = cx.ordered_flow(f);
        f.remove_dead_code(None);
        again |= flow.has_loops() && f.remove_redundant_params(&flow);
        again |= swept.has_pairs && drop_unused_halves(f, cx.target);
        again |= tidy_blocks(f, cx);
        if !again {
            break;
        }
    }
    Ok(())
}

/// Replaces each operation whose carry or high half is unused with plain arithmetic.
fn drop_unused_halves(f: &mut Function, target: &dyn Target) -> bool {
    let uses = UseCounts::new(f);
    let plain_form = |f: &Function, inst: Inst| {
        let op = match f[inst].op {
            Op::AddC => Op::Add,
            Op::SubB => Op::Sub,
            Op::UMulW | Op::SMulW => Op::Mul,
            _ => return None,
        };
        let ty = f.ty(f.result(inst));
        (uses.of(f[inst].results[1]) == 0 && (target.supports(op, ty) || !target.supports(f[inst].op, ty)))
            .then_some(op)
    };
    let mut changed = false;
    for at in 0..f.layout.len() {
        let block = f.layout[at];
        if f[block].insts.iter().all(|&inst| plain_form(f, inst).is_none()) {
            continue;
        }
        changed = true;
        Sequence::rebuild(f, block, |out, inst| {
            let Some(op) = plain_form(out.f, inst) else { return out.append(inst) };
            let (result, operands) = (out.f.result(inst), out.f.args::<2>(inst));
            let ty = out.ty(result);
            let mut value = out.op(op, &operands, ty);
            if op != Op::Mul {
                let carry = out.resize(out.f.arg(inst, 2), ty, false);
                value = out.op(op, &[value, carry], ty);
            }
            out.f.replace(result, value);
        });
    }
    changed
}
