//! Lays out the frame, writes the prologue and epilogues, and turns an allocation into physical code.
//!
//! ```text
//! stack arguments, return address, the caller's IX      <- the frame pointer, if there is one
//! homes of bytes, small slots, large slots              <- SP, while nothing is pushed
//! ```

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::Flow;
use flagmir_mir::target::{Reg, Unit};
use flagmir_mir::{Block, Frame, Function, Inst, InstData, Op, Result, Slot, Type, Value, ensure};
use rustc_hash::FxHashMap;

use super::entry::stack_bytes;
use super::program::{Action, Form, Program, Role};
use super::state::Event;
use super::{Allocation, written_by};
use crate::z80::registers::*;
use crate::z80::step::{Area, Operand, Step};
use crate::z80::table::Key;

const LARGEST_FRAME: u64 = 0x7000;

/// An instruction, if one is needed, and the form that it does, unless it only moves things.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub step: Option<Step>,
    pub form: Option<(&'a Action, &'a Form)>,
}

/// A function with every operand placed.
pub struct Code<'a> {
    pub blocks: SecondaryMap<Block, Vec<Line<'a>>>,
    /// Where each slot is, from SP at the function's entry.
    pub slots: SecondaryMap<Slot, i32>,
    pub clobbers: Cells,
    size: i32,
}

/// Addresses here are from SP after the prologue.
struct Layout {
    size: i32,
    homes: FxHashMap<u32, i32>,
    slots: SecondaryMap<Slot, i32>,
    /// The first stack argument's, were it still there.
    incoming: i32,
    /// The frame pointer, and its address.
    pointer: Option<(Reg, i32)>,
    saves_ix: bool,
}

fn step_of(event: &Event) -> Option<Step> {
    match *event {
        Event::Move(step) | Event::Perform(Some(step), ..) => Some(step),
        _ => None,
    }
}

/// Gives each class that is stored a byte, shared with others that are not needed at the same time.
fn colour(
    f: &Function,
    flow: &Flow,
    program: &Program,
    allocation: &Allocation,
    is_placed: impl Fn(u32) -> bool,
) -> (FxHashMap<u32, i32>, i32) {
    let (mut spans, mut bounds, mut at) =
        (FxHashMap::<u32, [usize; 2]>::default(), SecondaryMap::<Block, [usize; 2]>::new(), 0);
    for &block in &program.order {
        bounds[block] = [at, at + allocation.blocks[block].len()];
        for arg in allocation.blocks[block].iter().map(|event| step_of(event).map(|step| step.args).unwrap_or_default())
        {
            for class in arg
                .into_iter()
                .filter_map(|arg| if let Operand::Frame(Area::Home(class), _) = arg { Some(class) } else { None })
            {
                spans.entry(class).or_insert([at; 2])[1] = at;
            }
            at += 1;
        }
        at += 1;
    }
    let goes_back = |&block: &Block| {
        f[block]
            .edges
            .iter()
            .filter(move |edge| flow.number(edge.to) <= flow.number(block))
            .map(move |edge| (edge.to, block))
    };
    let mut cycles: Vec<[usize; 2]> =
        program.order.iter().flat_map(goes_back).map(|(to, from)| [bounds[to][0], bounds[from][1]]).collect();
    cycles.sort_unstable();
    let mut spans: Vec<([usize; 2], u32)> =
        spans.into_iter().filter(|&(class, _)| !is_placed(class)).map(|(class, span)| (span, class)).collect();
    spans.sort_unstable();
    let (mut ends, mut colours) = (Vec::<usize>::new(), FxHashMap::default());
    for ([start, mut end], class) in spans {
        // What is stored before a cycle and read in it is needed all the way round.
        for cycle in &cycles[cycles.partition_point(|cycle| cycle[0] <= start)..] {
            if cycle[0] > end {
                break;
            }
            end = end.max(cycle[1]);
        }
        let colour =
            ends.iter().position(|&free_after| free_after < start).unwrap_or_else(|| (ends.push(0), ends.len() - 1).1);
        ends[colour] = end;
        colours.insert(class, colour as i32);
    }
    (colours, ends.len() as i32)
}

impl<'a> Code<'a> {
    pub fn new(f: &Function, flow: &Flow, program: &Program, allocation: Allocation<'a>, free: Cells) -> Result<Self> {
        let events = || program.order.iter().flat_map(|&block| &allocation.blocks[block]);
        let written = events().fold(0, |all, event| all | written_by(event));
        let popped = events()
            .find_map(|event| if let Event::Start(popped, _) = event { Some(*popped) } else { None })
            .unwrap_or(0);
        let left = stack_bytes(program, &allocation.contract)
            .into_iter()
            .filter(|&(byte, offset)| offset >= popped && program.blocks[f.entry()].is_live(byte));
        let incoming: FxHashMap<u32, u16> = left.map(|(byte, offset)| (program.class(byte), offset)).collect();
        let (colours, count) = colour(f, flow, program, &allocation, |class| incoming.contains_key(&class));

        let mut slots: Vec<(u64, Slot)> =
            f.slots.iter().map(|(slot, data)| (u64::from(data.size) + u64::from(data.align) - 1, slot)).collect();
        let is_used = |slot| {
            events().filter_map(step_of).any(|step| {
                step.args.iter().any(|arg| matches!(arg, Operand::Frame(Area::Local(own), _) if *own == slot))
            })
        };
        slots.retain(|&(_, slot)| f.slots.len() > 16 || is_used(slot));
        slots.sort_by(|a, b| b.cmp(a));
        let total = slots.iter().map(|slot| slot.0).sum::<u64>() + count as u64;
        ensure!(total <= LARGEST_FRAME, "its frame of {total} bytes is more than the {LARGEST_FRAME} that z80 allows");
        let reaches_frame = events()
            .filter_map(step_of)
            .any(|step| step.key != Key::Lea && step.args.iter().any(|arg| matches!(arg, Operand::Frame(..))));
        // IY need not be saved, so it is the better frame pointer if nothing else wants it.
        let pointer = allocation
            .file
            .frame_pointer
            .filter(|_| reaches_frame)
            .map(|usual| if free & !written & cell(IY) == cell(IY) { IY } else { usual });
        let (size, saves_ix) = (total as i32, pointer == Some(IX) || written & cell(IX) != 0);
        let first_argument = size + 2 + 2 * i32::from(saves_ix) - i32::from(popped);
        let homes = colours.into_iter().map(|(class, colour)| (class, size - 1 - colour));
        let mut layout = Layout {
            size,
            homes: homes
                .chain(incoming.into_iter().map(|(class, offset)| (class, first_argument + i32::from(offset))))
                .collect(),
            slots: SecondaryMap::new(),
            incoming: first_argument,
            pointer: pointer.map(|reg| (reg, size)),
            saves_ix,
        };
        slots.iter().fold(0, |start, &(size, slot)| (layout.slots[slot] = start, start + size as i32).1);

        let clobbers = written | pointer.map_or(0, cell);
        let mut code = Code { blocks: SecondaryMap::new(), slots: SecondaryMap::new(), clobbers, size };
        slots.iter().for_each(|&(_, slot)| code.slots[slot] = layout.slots[slot] - first_argument + 2);
        let contract = &allocation.contract;
        let unpopped = if contract.callee_pops { contract.stack_bytes as i32 - i32::from(popped) } else { 0 };
        let mut depths = SecondaryMap::<Block, i32>::new();
        for &block in &program.order {
            let mut writer =
                Writer { layout: &mut layout, lines: Vec::new(), depth: depths[block], spare: 0, is_small: f.is_small };
            for event in &allocation.blocks[block] {
                match *event {
                    Event::Start(_, in_use) => writer.prologue(GENERAL & !in_use),
                    Event::Perform(Some(Step { key: Key::Ret, .. }), action, form) => {
                        writer.epilogue(unpopped, action, form)
                    }
                    Event::Perform(step, action, form) => writer.perform(step, action, form),
                    Event::Move(step) => writer.place(step, None),
                    Event::Enter(_) => {}
                }
            }
            f[block].edges.iter().for_each(|edge| depths[edge.to] = writer.depth);
            code.clobbers |= writer.spare;
            code.blocks[block] = writer.lines;
        }
        code.clobbers &= !cell(IX) & !cell(F);
        Ok(code)
    }

    /// Makes it the function's code. A flag that one of a recipe's instructions gives to the next gets a value of its own.
    pub fn write(self, f: &mut Function) {
        for block in f.layout.clone() {
            let (jump, mut insts) = (f.terminator(block), Vec::new());
            let mut writers: [Option<Inst>; Unit::LIMIT] = Default::default();
            for line in &self.blocks[block] {
                let place = line.form.map_or(f[jump].place, |(action, _)| action.place);
                let Some(step) = line.step.filter(|step| !step.is_silent()) else { continue };
                let mut data = InstData { place, ..step.write(f) };
                let Some((action, form)) = line.form else {
                    insts.push(f.add_inst(data, &[]));
                    continue;
                };
                let recipe =
                    action.recipes.iter().find(|recipe| recipe.as_ptr_range().contains(&std::ptr::from_ref(form)));
                let recipe = recipe.expect("a form is in one of its action's recipes");
                let position = recipe.iter().position(|own| std::ptr::eq(own, form)).expect("it is in the recipe");
                let writes = |forms: &[Form], unit| forms.iter().any(|other| other.flags_written().contains(unit));
                for unit in step.key.facts().flags.reads.iter() {
                    let inner = writers[unit.index()].filter(|_| writes(&recipe[..position], unit));
                    let flag = inner.map(|writer| f.add_result(writer, Type::Flag(unit))).or(action.flag_in);
                    data.args.push(flag.expect("a flag that is read comes from the recipe or from before it"));
                }
                let is_last_writer = |flag: &&Value| {
                    f.ty(**flag).unit().is_some_and(|unit| {
                        form.flags_written().contains(unit) && !writes(&recipe[position + 1..], unit)
                    })
                };
                data.results.extend(action.flags_out.iter().filter(is_last_writer).copied().collect::<Vec<_>>());
                data.volatile = action.volatile;
                insts.push(f.add_inst(data, &[]));
                form.flags_written().iter().for_each(|unit| writers[unit.index()] = insts.last().copied());
            }
            insts.extend((f[jump].op == Op::Jump).then_some(jump));
            f[block].insts = insts;
        }
        let is_flag: Vec<bool> =
            (0..f.value_count()).map(|index| f.ty(Value::from_u32(index as u32)).unit().is_some()).collect();
        f.retain_params(|param| is_flag[param.as_u32() as usize]);
        let entry = f.entry();
        f[entry].params.clear();
        f.slots.clear();
        f.frame = Some(Frame { bytes: self.size as u32 });
    }
}

struct Writer<'w, 'a> {
    layout: &'w mut Layout,
    lines: Vec<Line<'a>>,
    /// How far SP is below its place after the prologue.
    depth: i32,
    /// The registers that the prologue and epilogue have used.
    spare: Cells,
    is_small: bool,
}

fn from_sp(key: Key, reg: Reg, offset: i32) -> Step {
    Step::new(key, &[reg], &[Operand::Constant((offset as i16).into())])
}

impl<'a> Writer<'_, 'a> {
    fn add(&mut self, step: Step) {
        self.spare |= step.written();
        self.lines.push(Line { step: Some(step), form: None });
    }

    fn perform(&mut self, step: Option<Step>, action: &'a Action, form: &'a Form) {
        let Some(step) = step else { return self.lines.push(Line { step, form: Some((action, form)) }) };
        self.place(step, Some((action, form)));
        match &form.role {
            Role::Argument if form.args[0].bytes().len() == 1 => self.place(Step::bare(Key::IncSp), None),
            Role::Fixed(fixed) => {
                self.depth -= i32::from(fixed.popped);
                // With IX reserved, the frame pointer is IY, which a callee need not keep.
                if let Some((reg, base)) = self.layout.pointer.filter(|&(reg, _)| fixed.clobbers & cell(reg) != 0) {
                    self.add(from_sp(Key::FromSpKeep, reg, base + self.depth + 2));
                }
            }
            _ => {}
        }
    }

    /// Gives an operand in the frame its address. Beyond the frame pointer's reach, HL is borrowed.
    fn place(&mut self, mut step: Step, form: Option<(&'a Action, &'a Form)>) {
        let in_frame = step.args.iter().enumerate().find_map(|(at, &arg)| {
            if let Operand::Frame(area, offset) = arg { Some((at, area, offset)) } else { None }
        });
        let mut after = Vec::new();
        if let Some((at, area, offset)) = in_frame {
            let address = i32::from(offset)
                + match area {
                    Area::Home(class) => self.layout.homes[&class],
                    Area::Local(slot) => self.layout.slots[slot],
                    Area::Top => -self.depth,
                    Area::Incoming => self.layout.incoming,
                };
            match self.layout.pointer.and_then(|(reg, base)| Some((reg, i8::try_from(address - base).ok()?))) {
                _ if let (Key::Lea, Some(result)) = (step.key, step.results[0]) => {
                    let (key, pushed) =
                        if step.args[1] == Operand::None { (Key::FromSp, 0) } else { (Key::FromSpKeep, 2) };
                    step = from_sp(key, result, address + self.depth + pushed);
                }
                Some((reg, distance)) => step.args[at] = Operand::At(reg, distance.into()),
                None => {
                    if step.args.iter().fold(step.written(), |all, arg| all | arg.cells()) & cell(HL) != 0 {
                        let renamed = |reg: Reg| if cell(reg) & cell(HL) != 0 { Reg(reg.0 - 2) } else { reg };
                        step.results = step.results.map(|result| result.map(renamed));
                        step.args = step.args.map(|arg| arg.reg().map_or(arg, |reg| renamed(reg).into()));
                        self.lines.push(Line { step: Some(Step::exchange()), form: None });
                        after.push(Step::exchange());
                    }
                    let steps = [Step::push(HL), from_sp(Key::FromSpKeep, HL, address + self.depth + 4)];
                    self.lines.extend(steps.map(|step| Line { step: Some(step), form: None }));
                    step.args[at] = Operand::At(HL, 0);
                    after.insert(0, Step::pop(HL));
                }
            }
        }
        self.depth += match step.key {
            Key::Push => 2,
            Key::Pop | Key::PopAf => -2,
            Key::DecSp => 1,
            Key::IncSp => -1,
            _ => 0,
        };
        self.lines.push(Line { step: Some(step), form });
        self.lines.extend(after.into_iter().map(|step| Line { step: Some(step), form: None }));
    }

    /// Raises SP, or lowers it. `free` has the registers that may change, and so may the flags.
    fn move_stack(&mut self, by: i32, free: Cells) {
        let scratch = [HL, IY, IX].into_iter().find(|&reg| cell(reg) & !free == 0);
        match scratch.filter(|_| by.abs() > if self.is_small { 10 } else { 5 }) {
            Some(reg) => [from_sp(Key::FromSp, reg, by), Step::new(Key::SetSp, &[], &[reg.into()])]
                .into_iter()
                .for_each(|step| self.add(step)),
            None => {
                let sink = [AF, BC, DE, HL].into_iter().find(|&reg| cell(reg) & !free & !cell(F) == 0);
                let word = if by < 0 { Some(Step::push(AF)) } else { sink.map(Step::pop) };
                let words = word.map_or(0, |_| by.abs() / 2);
                word.into_iter().cycle().take(words as usize).for_each(|step| self.add(step));
                (2 * words..by.abs()).for_each(|_| self.add(Step::bare(if by < 0 { Key::DecSp } else { Key::IncSp })));
            }
        }
    }

    fn prologue(&mut self, free: Cells) {
        if self.layout.saves_ix {
            self.add(Step::push(IX));
        }
        let (size, pointer) = (self.layout.size, self.layout.pointer.map(|(reg, _)| reg));
        self.move_stack(-size, free | pointer.map_or(0, cell));
        if let Some(reg) = pointer {
            let is_set = self
                .lines
                .last()
                .and_then(|line| line.step)
                .is_some_and(|step| step.args[0].reg() == Some(reg) && step.key == Key::SetSp);
            match is_set && self.layout.incoming < 100 {
                true => self.layout.pointer = Some((reg, 0)),
                false => self.add(from_sp(Key::FromSp, reg, size)),
            }
        }
        self.depth = 0;
    }

    fn epilogue(&mut self, unpopped: i32, action: &'a Action, form: &'a Form) {
        let Role::Fixed(fixed) = &form.role else { unreachable!("a return has fixed registers") };
        let free = fixed.args.iter().fold(GENERAL, |free, cell| free & !(1 << cell));
        let is_bare = self.layout.size == 0 && unpopped == 0 && !self.layout.saves_ix;
        // A call with no arguments on the stack, straight before the return, can return for us.
        if let Some(Line { step: Some(call @ Step { key: Key::Call, .. }), form: Some((_, called)) }) =
            self.lines.last_mut()
            && matches!(&called.role, Role::Fixed(callee) if is_bare && callee.popped == 0)
        {
            call.key = Key::TailCall;
            return self.lines.push(Line { step: None, form: Some((action, form)) });
        }
        match self.layout.pointer {
            Some((reg, base)) if base == self.layout.size && base > 2 => {
                self.add(Step::new(Key::SetSp, &[], &[reg.into()]))
            }
            pointer => self.move_stack(self.layout.size, free | pointer.map_or(0, |(reg, _)| cell(reg))),
        }
        if self.layout.saves_ix {
            self.add(Step::pop(IX));
        }
        let mut last = Step::bare(Key::Ret);
        if unpopped > 0 {
            let holder = [HL, BC].into_iter().find(|&reg| cell(reg) & !free == 0).expect("no result is in BC");
            self.add(Step::pop(holder));
            self.move_stack(unpopped, free & !cell(holder));
            match holder {
                HL => last = Step::new(Key::JpHl, &[], &[HL.into()]),
                _ => self.add(Step::push(holder)),
            }
        }
        self.lines.push(Line { step: Some(last), form: Some((action, form)) });
    }
}
