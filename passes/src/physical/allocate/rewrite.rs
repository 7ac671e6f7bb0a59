//! Writes regalloc2's answer into the function.

use flagmir_mir::target::{Conventions, Reg};
use flagmir_mir::{Emit, Function, Inst, InstData, Op, Sequence, SlotKind, Type, Value};
use regalloc2::{self as ra, Function as _};
use rustc_hash::FxHashSet;

use super::view::{NARROW, Position, SPILL_UNIT, View};

struct Rewriter<'a> {
    view: &'a View<'a>,
    conventions: &'a dyn Conventions,
    spill_area: Option<Value>,
    wide: WidePlaces,
}

/// The registers and spill slots that hold a vector wider than [`NARROW`]. A move does not say which value it carries,
/// and moving every float as a whole register would be slow.
#[derive(Clone, Default)]
struct WidePlaces(FxHashSet<ra::Allocation>);

impl WidePlaces {
    fn set(&mut self, place: ra::Allocation, is_wide: bool) {
        _ = if is_wide { self.0.insert(place) } else { !self.0.is_empty() && self.0.remove(&place) };
    }
}

pub(super) fn apply(f: &mut Function, view: &View, output: &ra::Output, conventions: &dyn Conventions) {
    let spill_bytes = output.num_spillslots as u32 * SPILL_UNIT;
    let spill_area = (spill_bytes > 0).then(|| f.add_slot(spill_bytes, SPILL_UNIT, SlotKind::Local));
    let mut rewriter = Rewriter { view, conventions, spill_area, wide: WidePlaces::default() };
    let (has_wide, mut wide_at_end) = (view.widest[1].bits(0) > NARROW.bits(0), Vec::<WidePlaces>::new());
    for number in 0..f.layout.len() {
        let block = f.layout[number];
        // A live place holds the same kind of value by every way in.
        if let Some(known) =
            view.block_preds(ra::Block::new(number)).iter().find_map(|from| wide_at_end.get(from.index()))
        {
            rewriter.wide = known.clone();
        }
        let mut insts = std::mem::take(&mut f[block].insts);
        let place = f[insts[0]].place;
        insts.clear();
        let mut out = Sequence { f, insts, place };
        for item in output.block_insts_and_edits(view, ra::Block::new(number)) {
            match item {
                ra::InstOrEdit::Edit(&ra::Edit::Move { from, to }) => rewriter.write_move(&mut out, from, to),
                ra::InstOrEdit::Inst(at) => {
                    let seen = &view.insts[at.index()];
                    let Some(inst) = seen.inst else { continue };
                    let places = view.positions[seen.operands.clone()].iter().zip(output.inst_allocs(at));
                    for (&position, &place) in places.filter(|_| has_wide) {
                        if let Position::Result(result) = position {
                            let ty = out.f.ty(out.f[inst].results[result as usize]);
                            rewriter
                                .wide
                                .set(place, ty.is_vector() && conventions.spill_type(ty).bits(0) > NARROW.bits(0));
                        }
                    }
                    rewriter.assign(out.f, inst, &view.positions[seen.operands.clone()], output.inst_allocs(at));
                    out.place = out.f[inst].place;
                    out.append(inst);
                }
            }
        }
        f[block].insts = out.insts;
        wide_at_end.extend(has_wide.then(|| rewriter.wide.clone()));
    }
    let entry = f.entry();
    f[entry].params.clear();
    let is_flag: Vec<bool> =
        (0..f.value_count() as u32).map(|value| f.ty(Value::from_u32(value)).unit().is_some()).collect();
    f.retain_params(|param| is_flag[param.as_u32() as usize]);
}

fn register(f: &mut Function, reg: ra::PReg) -> Value {
    f.register(Reg(reg.hw_enc() as u8))
}

impl Rewriter<'_> {
    fn spill_place(&self, allocation: ra::Allocation) -> (Value, i32) {
        let (area, slot) = self.spill_area.zip(allocation.as_stack()).expect("what is in no register is spilled");
        (area, slot.index() as i32 * SPILL_UNIT as i32)
    }

    fn write_move(&mut self, out: &mut Sequence, from: ra::Allocation, to: ra::Allocation) {
        let ty = self.view.widest[from.as_reg().or(to.as_reg()).expect("a move has a register").class() as usize];
        let is_wide = self.wide.0.contains(&from);
        self.wide.set(to, is_wide);
        let ty = if ty.bits(0) > NARROW.bits(0) && !is_wide { NARROW } else { ty };
        let [source, result] = [from, to].map(|allocation| allocation.as_reg().map(|reg| register(out.f, reg)));
        let data = match (source, result) {
            (Some(source), Some(_)) => self.conventions.copy(source, ty, ty),
            (Some(source), None) => {
                self.conventions.store(out.f, ty, source, self.spill_place(to).0, self.spill_place(to).1)
            }
            (None, _) => self.conventions.load(out.f, ty, self.spill_place(from).0, self.spill_place(from).1),
        };
        out.emit(InstData { results: result.into_iter().collect(), ..data }, &[]);
    }

    fn assign(&self, f: &mut Function, inst: Inst, positions: &[Position], allocations: &[ra::Allocation]) {
        let mut spilled = None;
        for (&position, &allocation) in positions.iter().zip(allocations) {
            match (position, allocation.as_reg().map(|reg| register(f, reg))) {
                (Position::Arg(at), Some(reg)) => f[inst].args[at as usize] = reg,
                (Position::Result(at), Some(reg)) => f[inst].results[at as usize] = reg,
                (Position::Arg(at) | Position::Result(at), None) => {
                    spilled = Some((at as usize, self.spill_place(allocation)))
                }
            }
        }
        let place = f[inst].place;
        match (f[inst].op, spilled) {
            (Op::Call(signature), _) => {
                f[inst] = InstData { place, ..self.conventions.call(f, f[inst].args[0], &f[signature]) }
            }
            (Op::Return, _) => f[inst] = InstData { place, ..self.conventions.ret() },
            (Op::Machine(opcode), Some((at, (area, offset)))) => {
                let no_index = f.constant(Type::I64, 0);
                let data = &mut f[inst];
                data.op =
                    Op::Machine(self.conventions.memory_form(opcode, at).expect("only such an operand may be spilled"));
                (data.args[at], data.offset) = (area, offset);
                data.args.insert(at + 1, no_index);
            }
            _ => {}
        }
    }
}
