//! Stack frames.
//!
//! From the top down: saved registers, the frame record, slots, and outgoing arguments. A function has a record, which
//! X29 points to, if it makes a call or realigns its stack.

use flagmir_mir::target::{Reg, RegSet};
use flagmir_mir::{Emit, Frame, Function, InstData, Sequence, Type, Value, Values};

use super::abi::CALLER_SAVED;
use super::registers::{ALL_VECTORS, FRAME_POINTER, LINK, SP};
use super::table::{Form, ISA, Key, Mn, Size};
use crate::lowering::{Address, SlotArea, written_registers};

const STACK_ALIGN: u32 = 16;

/// A function leaves at most this much of its frame untouched, so that its callee cannot step over a guard page.
const MOST_UNPROBED: u32 = 1024;
pub(super) const PROBE_STEP: u32 = 2048;

/// One or two registers of a class, and where they are saved.
struct Saved {
    registers: Values,
    size: Size,
    offset: i32,
}

struct Layout {
    /// The first is at the bottom.
    saved: Vec<Saved>,
    saved_bytes: u32,
    has_record: bool,
    /// The room below the saved registers.
    room: u32,
    /// The alignment that the prologue forces, if the stack's own is too small.
    realign: Option<u32>,
}

pub(super) fn build(f: &mut Function) {
    let (slots, sp) = (SlotArea::new(f), f.register(SP));
    let layout = Layout::new(f, slots.bytes.next_multiple_of(STACK_ALIGN));
    let incoming = match layout.realign {
        Some(_) => (f.register(FRAME_POINTER), layout.saved_bytes),
        None => (sp, layout.room + layout.saved_bytes),
    };
    let entry = f.entry();
    for at in 0..if f.slots.is_empty() && layout.saved.is_empty() { 0 } else { f.layout.len() } {
        let block = f.layout[at];
        Sequence::rebuild(f, block, |out, inst| {
            if block == entry && out.insts.is_empty() {
                layout.write_prologue(out);
            }
            slots.address(out.f, inst, sp, incoming);
            if Key::of(out.f, inst) == Some(Mn::Ret.only()) {
                layout.write_epilogue(out);
            }
            out.append(inst);
        });
    }
    f.slots.clear();
    f.frame = Some(Frame { bytes: layout.room + layout.saved_bytes });
}

impl Layout {
    fn new(f: &mut Function, room: u32) -> Self {
        let (written, record) = (written_registers(f, &ISA.table), RegSet::of(&[FRAME_POINTER, LINK]));
        let realign = f.slots.values().map(|slot| slot.align).max().filter(|&align| align > STACK_ALIGN);
        let has_record = realign.is_some() || written.meets(record);
        let kept = written - CALLER_SAVED - record;
        let (mut saved, mut end) = (Vec::new(), 0);
        let classes = [(record, Size::X), (kept - ALL_VECTORS, Size::X), (kept & ALL_VECTORS, Size::D)];
        for (set, size) in classes.into_iter().skip(usize::from(!has_record)) {
            let registers: Vec<Value> = set.iter().map(|reg: Reg| f.register(reg)).collect();
            for pair in registers.chunks(2) {
                saved.push(Saved { registers: pair.into(), size, offset: end as i32 });
                end += 8 * pair.len() as u32;
            }
        }
        Self { saved, saved_bytes: end.next_multiple_of(STACK_ALIGN), has_record, room, realign }
    }

    fn step(out: &mut Sequence, mn: Mn, constant: i64) {
        let constant = out.int(Type::I64, constant);
        out.emit(mn.key(Size::W, Form::Ri).with(&[constant]), &[]);
    }

    fn write_prologue(&self, out: &mut Sequence) {
        for saved in &self.saved {
            let data = if saved.offset == 0 {
                let mut push = saved.key(Mn::Push).with(&saved.registers);
                push.args.push(out.int(Type::I64, -i64::from(self.saved_bytes)));
                push
            } else {
                saved.address(out).between(saved.key(Mn::Save), &saved.registers, &[])
            };
            out.emit(data, &[]);
        }
        if self.has_record {
            out.emit(Mn::Link.only().with(&[]), &[]);
        }
        let reach = self.room + self.realign.unwrap_or(0);
        if reach > MOST_UNPROBED {
            Self::step(out, Mn::Probe, reach.into());
        }
        if self.room > 0 {
            Self::step(out, Mn::Grow, self.room.into());
        }
        self.realign.inspect(|align| Self::step(out, Mn::Align, align.ilog2().into()));
    }

    fn write_epilogue(&self, out: &mut Sequence) {
        if self.has_record {
            let mn = if self.room > 0 || self.realign.is_some() { Mn::Reset } else { Mn::Unlink };
            out.emit(mn.only().with(&[]), &[]);
        } else if self.room > 0 {
            Self::step(out, Mn::Grow, -i64::from(self.room));
        }
        for saved in self.saved.iter().rev() {
            let data = if saved.offset == 0 {
                saved.key(Mn::Pop).with(&[out.int(Type::I64, self.saved_bytes)])
            } else {
                let mn = if saved.registers.len() == 2 { Mn::Ldp } else { Mn::Ldr };
                saved.address(out).between(mn.key(saved.size, Form::M), &[], &[])
            };
            out.emit(InstData { results: saved.registers.clone(), ..data }, &[]);
        }
    }
}

impl Saved {
    fn key(&self, mn: Mn) -> Key {
        mn.key(self.size, if self.registers.len() == 2 { Form::Rr } else { Form::R })
    }

    fn address(&self, out: &mut Sequence) -> Address {
        let sp = out.f.register(SP);
        Address::new(out.f, sp, self.offset)
    }
}
