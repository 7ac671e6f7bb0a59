//! Spells a finished function out as real instructions, labels and data: what the encoder and the assembly text share.

use flagmir_mir::target::{FrameStep, Patch, Reg};
use flagmir_mir::{Block, Def, Error, Function, Inst, InstData, Op, Result, Symbol, bail, ensure};
use smallvec::SmallVec;

use super::fields::{Field, Instruction};
use super::frame::PROBE_STEP;
use super::immediates::{self, truncated};
use super::registers::{Cc, FRAME_POINTER, SCRATCH, SECOND_SCRATCH, SP, ZERO};
use super::table::Size::{W, X};
use super::table::{Detail, Form, ISA, Key, Mn, Size};
use crate::relax::{Padding, Piece, relax};

/// A place in the function. Blocks have the first numbers.
pub(super) type Label = u32;

pub(super) enum Item {
    Instruction(Instruction),
    Relocated(Instruction, Symbol, Patch),
    /// An instruction with the distance to a label.
    Reaching(Instruction, Label),
    Label(Label),
    Align(u32),
    Frame(FrameStep),
    /// 32 bits: the distance from the second label to the first.
    Distance(Label, Label),
}

pub(super) struct Listing {
    pub items: Vec<Item>,
    pub label_count: u32,
    pub align: u32,
}

/// How many bits of distance an instruction has.
pub(super) fn distance_bits(instruction: &Instruction) -> u8 {
    if let Some(&Field::Distance(bits)) = instruction.key.detail().fields.last() { bits } else { 0 }
}

/// The branch that is taken exactly when this one is not.
fn inverse(branch: Instruction) -> Option<Instruction> {
    let (mn, form) = match (branch.key.mn, branch.key.form) {
        (Mn::B, Form::If(cc)) => (Mn::B, Form::If(cc.inverse())),
        (Mn::Cbz, form) => (Mn::Cbnz, form),
        (Mn::Cbnz, form) => (Mn::Cbz, form),
        (Mn::Tbz, form) => (Mn::Tbnz, form),
        (Mn::Tbnz, form) => (Mn::Tbz, form),
        _ => return None,
    };
    Some(Instruction { key: mn.key(branch.key.size, form), ..branch })
}

fn number(reg: Reg) -> i64 {
    reg.0.into()
}

/// A machine instruction's operands, in the order of its fields. What is in no register counts as the zero register.
pub(super) fn operands(f: &Function, data: &InstData, detail: &Detail) -> Instruction {
    let (mut results, mut args) = (data.results.iter().copied(), data.args.iter().copied());
    let register = |value: Option<_>| number(value.and_then(|value| f.reg(value)).unwrap_or(ZERO));
    let constant = |value: Option<_>| value.and_then(|value| f.signed(value)).unwrap_or(0) as i64;
    let mut operands = SmallVec::<[i64; 4]>::new();
    for &field in &detail.fields {
        match field {
            Field::Out(..) => operands.push(register(results.next())),
            Field::In(..) | Field::InNotZero(..) | Field::InTwice(_) | Field::Tied(_) => {
                operands.push(register(args.next()))
            }
            Field::TiedLane | Field::InLane(_) => operands.extend([register(args.next()), constant(args.next())]),
            Field::Indexed => operands.extend([register(args.next()), register(args.next()), data.scale.into()]),
            Field::Memory | Field::Pair | Field::Base => operands.extend([register(args.next()), data.offset.into()]),
            _ => operands.extend(args.by_ref().take(field.operands()).map(|arg| constant(Some(arg)))),
        }
    }
    Instruction::new(detail.key, &operands)
}

impl Listing {
    /// The listing, in which every branch reaches its label, and the labels' addresses.
    pub fn new(f: &Function) -> Result<(Self, Vec<u32>)> {
        ensure!(f.frame.is_some(), "a function cannot be written before its frame is built");
        let listing = Listing { items: Vec::with_capacity(128), label_count: f.blocks.len() as u32, align: 16 };
        let mut writer = Writer { f, listing, next_block: None };
        for (at, &block) in f.layout.iter().enumerate() {
            writer.next_block = f.layout.get(at + 1).copied();
            if f[block].align > 4 {
                writer.listing.items.extend((at > 0).then(|| Item::Align(f[block].align.into())));
                writer.listing.align = writer.listing.align.max(f[block].align.into());
            }
            writer.push(Item::Label(block.as_u32()));
            for &inst in &f[block].insts {
                writer.write(block, inst).map_err(|error| error.at(f[inst].place))?;
            }
        }
        let addresses = writer.listing.lengthen_branches()?;
        Ok((writer.listing, addresses))
    }

    fn label(&mut self) -> Label {
        self.label_count += 1;
        self.label_count - 1
    }

    /// A branch that does not reach becomes its inverse, which hops over a `b`. Gives the labels' addresses.
    fn lengthen_branches(&mut self) -> Result<Vec<u32>> {
        let piece = |item: &Item| match *item {
            Item::Reaching(branch, to) if inverse(branch).is_some() => {
                let limit = 2 << distance_bits(&branch);
                Piece::Branch { to, short: 4, long: 8, reach: -limit..=limit - 4, is_long: false }
            }
            Item::Label(label) => Piece::Label(label),
            Item::Align(to) => Piece::Align(to),
            Item::Frame(_) => Piece::Bytes(0),
            _ => Piece::Bytes(4),
        };
        let mut pieces: Vec<Piece> = self.items.iter().map(piece).collect();
        let mut addresses = relax(&mut pieces, self.label_count as usize, Padding::Exact);
        ensure!(addresses.iter().all(|&address| address < 1 << 27), "a function's code has at most 128 MiB");
        if pieces.iter().any(|piece| matches!(piece, Piece::Branch { is_long: true, .. })) {
            for (item, piece) in std::mem::take(&mut self.items).into_iter().zip(pieces) {
                match (item, piece) {
                    (Item::Reaching(branch, to), Piece::Branch { is_long: true, .. }) => {
                        let (after, jump) = (self.label(), Instruction::new(Mn::B.only(), &[]));
                        self.items.extend(inverse(branch).map(|hop| Item::Reaching(hop, after)));
                        self.items.extend([Item::Reaching(jump, to), Item::Label(after)]);
                    }
                    (item, _) => self.items.push(item),
                }
            }
            // The sizes are the same, so this only finds the new labels.
            addresses = self.lengthen_branches()?;
        }
        Ok(addresses)
    }
}

struct Writer<'a> {
    f: &'a Function,
    listing: Listing,
    next_block: Option<Block>,
}

impl Writer<'_> {
    fn push(&mut self, item: Item) {
        self.listing.items.push(item);
    }

    fn plain(&mut self, key: Key, operands: &[i64]) {
        self.push(Item::Instruction(Instruction::new(key, operands)));
    }

    fn reach(&mut self, key: Key, operands: &[i64], label: Label) {
        self.push(Item::Reaching(Instruction::new(key, operands), label));
    }

    fn jump_unless_next(&mut self, to: Block) {
        if self.next_block != Some(to) {
            self.reach(Mn::B.only(), &[], to.as_u32());
        }
    }

    fn write(&mut self, block: Block, inst: Inst) -> Result<()> {
        let (f, data) = (self.f, &self.f[inst]);
        let edge = |index: usize| f[block].edges[index].to;
        let Op::Machine(opcode) = data.op else {
            self.jump_unless_next(edge(0));
            return Ok(());
        };
        let (detail, scratch, sp) = (ISA.detail(opcode), number(SCRATCH), number(SP));
        let instruction @ Instruction { key, operands: [a, b, c, _] } = operands(f, data, detail);
        let symbol = || match f.def(data.args[0]) {
            Def::Symbol(symbol) => Ok(symbol),
            _ => Err(Error::new("an instruction needs a symbol")),
        };
        match (key.mn, key.form) {
            _ if let Some(opposite) = inverse(instruction) => {
                let flip = usize::from(self.next_block == Some(edge(0)));
                self.push(Item::Reaching([instruction, opposite][flip], edge(flip).as_u32()));
                self.jump_unless_next(edge(1 - flip));
            }
            (Mn::Switch, _) => self.jump_table(block, a)?,
            (Mn::Bl, _) => self.push(Item::Relocated(instruction, symbol()?, Patch::Call26)),
            (Mn::Near | Mn::Got, _) => {
                let [page, low] = match key.mn {
                    Mn::Near => [Patch::Page21, Patch::Low12],
                    _ => [Patch::IndirectPage21, Patch::IndirectLow12],
                };
                self.push(Item::Relocated(Instruction::new(Mn::Adrp.only(), &[a]), symbol()?, page));
                self.push(Item::Relocated(Instruction::new(key.mn.key(X, Form::Ri), &[a, a]), symbol()?, low));
            }
            (Mn::Mov, Form::Ri) => self.constant(a, truncated(b, key.size)),
            (Mn::Grow, _) => self.add_constant(sp, sp, -i64::from(a as i32)),
            (Mn::Unlink, _) => {}
            (Mn::Probe, _) => self.probe(a as u32),
            (Mn::Align, _) => {
                self.add_constant(scratch, sp, 0);
                self.plain(Mn::And.key(X, Form::Ri), &[sp, scratch, -1 << a.max(4)]);
            }
            _ if let Some(at) = ISA.table.row(opcode).memory() => {
                ensure!(f.reg(data.args[at]).is_some(), "a memory operand's base must be a register");
                if key.mn == Mn::Lea { self.add_constant(a, b, c) } else { self.access(instruction, data.offset) }
            }
            _ => self.push(Item::Instruction(without_negative_constant(instruction))),
        }
        self.describe_frame(instruction);
        Ok(())
    }

    fn describe_frame(&mut self, Instruction { key, operands }: Instruction) {
        let (registers, rest) = operands.split_at(if key.form == Form::Rr { 2 } else { 1 });
        let saves = |offset: i64| {
            let places = registers.iter().zip((offset as u32..).step_by(8));
            places.map(|(&reg, offset)| FrameStep::Save(Reg(reg as u8), offset))
        };
        let steps: SmallVec<[FrameStep; 3]> = match key.mn {
            Mn::Push => [FrameStep::Allocate(-rest[0] as i32)].into_iter().chain(saves(0)).collect(),
            Mn::Save => saves(rest[1]).collect(),
            Mn::Pop => [FrameStep::Allocate(-rest[0] as i32)][..].into(),
            Mn::Grow => [FrameStep::Allocate(operands[0] as i32)][..].into(),
            Mn::Link => [FrameStep::SetFramePointer(FRAME_POINTER)][..].into(),
            Mn::Reset | Mn::Unlink => [FrameStep::ResetStackPointer][..].into(),
            Mn::Ret => [FrameStep::Return][..].into(),
            _ => return,
        };
        self.listing.items.extend(steps.into_iter().map(Item::Frame));
    }

    /// Writes a load or a store. The scratch register takes an offset that the instruction has no room for.
    fn access(&mut self, mut instruction: Instruction, offset: i32) {
        let fields = &instruction.key.detail().fields;
        let (base, offset) = (fields.len() - 1, i64::from(offset));
        let fits = match fields[base] {
            Field::Indexed => offset == 0,
            _ => instruction.encode().is_some(),
        };
        if !fits {
            let mut near = instruction;
            near.operands[base + 1] = offset & 0xfff;
            let keeps_low_bits = fields[base] != Field::Indexed && near.encode().is_some();
            let rest = if keeps_low_bits { offset & 0xfff } else { 0 };
            self.add_constant(number(SCRATCH), instruction.operands[base], offset - rest);
            instruction.operands[base] = number(SCRATCH);
            if fields[base] != Field::Indexed {
                instruction.operands[base + 1] = rest;
            }
        }
        self.push(Item::Instruction(instruction));
    }

    /// `to = from + constant`, where either may be the stack pointer. `to` changes only once.
    fn add_constant(&mut self, to: i64, from: i64, constant: i64) {
        let scratch = number(SCRATCH);
        let mut step = |to, from, by| {
            let add = Instruction::new(Mn::Add.key(X, Form::Ri), &[to, from, by]);
            self.push(Item::Instruction(without_negative_constant(add)));
        };
        if immediates::fits_arithmetic(constant) {
            step(to, from, constant);
        } else if constant.abs() < 1 << 24 {
            step(scratch, from, constant - constant % 0x1000);
            step(to, scratch, constant % 0x1000);
        } else {
            self.constant(scratch, constant as u64);
            self.plain(Mn::Lea.key(X, Form::Rr), &[to, from, scratch]);
        }
    }

    /// Starts from zeros or from ones, whichever leaves fewer halfwords to insert.
    fn constant(&mut self, to: i64, value: u64) {
        let size = if value >> 32 == 0 { W } else { X };
        let halves = (0..i64::from(size.bits())).step_by(16).map(|at| (at, value as i64 >> at & 0xffff));
        let others = |filler: i64| halves.clone().filter(move |&(_, half)| half != filler);
        let (mn, filler) = if others(0xffff).count() < others(0).count() { (Mn::Movn, 0xffff) } else { (Mn::Movz, 0) };
        if others(filler).count() > 1 && immediates::logical(value as i64, size).is_some() {
            return self.plain(Mn::Orr.key(size, Form::Ri), &[to, number(ZERO), value as i64]);
        }
        let mut rest = others(filler);
        let (at, half) = rest.next().unwrap_or((0, filler));
        let first = (half ^ filler) << at;
        self.plain(mn.key(size, Form::Ri), &[to, if mn == Mn::Movn { !first } else { first }]);
        rest.for_each(|(at, half)| self.plain(Mn::Movk.key(size, Form::Ri), &[to, half, at]));
    }

    /// The table follows its jump, where `adr` always reaches it.
    fn jump_table(&mut self, block: Block, index: i64) -> Result<()> {
        let (table, start, entry) = (self.listing.label(), number(SCRATCH), number(SECOND_SCRATCH));
        let Some((default, cases)) = self.f[block].edges.split_first() else {
            bail!("a jump table needs a default edge")
        };
        if immediates::fits_arithmetic(cases.len() as i64) {
            self.plain(Mn::Cmp.key(X, Form::Ri), &[index, cases.len() as i64]);
        } else {
            self.constant(start, cases.len() as u64);
            self.plain(Mn::Cmp.key(X, Form::Rr), &[index, start]);
        }
        self.reach(Mn::B.key(Size::None, Form::If(Cc::Hs)), &[], default.to.as_u32());
        self.reach(Mn::Adr.only(), &[start], table);
        self.plain(Mn::Ldrs.key(W, Form::Mx), &[entry, start, index, 4]);
        self.plain(Mn::Add.key(X, Form::Rr), &[start, start, entry]);
        self.plain(Mn::Br.only(), &[start]);
        self.push(Item::Label(table));
        self.listing.items.extend(cases.iter().map(|edge| Item::Distance(edge.to.as_u32(), table)));
        Ok(())
    }

    fn probe(&mut self, bytes: u32) {
        let (again, address, count) = (self.listing.label(), number(SCRATCH), number(SECOND_SCRATCH));
        self.add_constant(address, number(SP), 0);
        self.constant(count, bytes.div_ceil(PROBE_STEP).max(1).into());
        self.push(Item::Label(again));
        self.add_constant(address, address, -i64::from(PROBE_STEP));
        self.plain(Mn::Ldr.key(X, Form::M), &[number(ZERO), address, 0]);
        self.add_constant(count, count, -1);
        self.reach(Mn::Cbnz.key(X, Form::R), &[count], again);
    }
}

/// Adding a negative constant sets the same flags as subtracting its magnitude.
fn without_negative_constant(mut instruction: Instruction) -> Instruction {
    let opposites = [[Mn::Add, Mn::Sub], [Mn::Adds, Mn::Subs], [Mn::Cmn, Mn::Cmp]];
    let Key { mn, form, .. } = instruction.key;
    if let Some(pair) = opposites.iter().find(|pair| form == Form::Ri && pair.contains(&mn)) {
        let constant = &mut instruction.operands[instruction.key.detail().fields.len() - 1];
        if *constant < 0 {
            (*constant, instruction.key.mn) = (-*constant, pair[usize::from(pair[0] == mn)]);
        }
    }
    instruction
}
