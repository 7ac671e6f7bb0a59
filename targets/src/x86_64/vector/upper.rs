//! SSE code runs slowly while the upper halves of the vector registers are in use, so they are cleared before control
//! leaves the function. No convention keeps them across a call.

use cranelift_entity::EntitySet;
use flagmir_mir::{Block, Emit, Function, Inst, Op, Sequence};

use crate::x86_64::table::{Field, ISA, Key, Mn, Size};

/// Whether the upper halves are in use after the instruction, given whether they were before.
fn is_dirty_after(f: &Function, inst: Inst, before: bool) -> bool {
    let Op::Machine(opcode) = f[inst].op else { return before };
    let is_wide =
        |field: &Field| matches!(field, Field::Result(_, Size::Ymm | Size::Zmm) | Field::Arg(_, Size::Ymm | Size::Zmm));
    match ISA.detail(opcode).key.mn {
        Mn::Vector => before || ISA.detail(opcode).fields.iter().any(is_wide),
        Mn::Call | Mn::ZeroUpper => false,
        _ => before,
    }
}

pub(in crate::x86_64) fn clear_upper_halves(f: &mut Function) {
    if !f.all_insts().any(|inst| is_dirty_after(f, inst, false)) {
        return;
    }
    let (mut dirty_at_start, mut pending) = (EntitySet::<Block>::new(), f.layout.clone());
    while let Some(block) = pending.pop() {
        if f[block].insts.iter().fold(dirty_at_start.contains(block), |dirty, &inst| is_dirty_after(f, inst, dirty)) {
            pending.extend(f[block].edges.iter().map(|edge| edge.to).filter(|&to| dirty_at_start.insert(to)));
        }
    }
    for block in f.layout.clone() {
        let mut is_dirty = dirty_at_start.contains(block);
        Sequence::rebuild(f, block, |out, inst| {
            if is_dirty && Key::of(out.f, inst).is_some_and(|key| matches!(key.mn, Mn::Call | Mn::TailCall | Mn::Ret)) {
                out.emit(Mn::ZeroUpper.only().with(&[]), &[]);
            }
            is_dirty = is_dirty_after(out.f, inst, is_dirty);
            out.append(inst);
        });
    }
}
