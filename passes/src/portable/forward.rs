//! Memory often holds what the function has just stored or loaded. Such a load takes that value, and a store goes if it
//! changes nothing, or is overwritten before anything can read it.
//!
//! ```text
//!     store i64 0, [%p]
//!     store i64 %a, [%p]                      store i64 %a, [%p]
//!     store i64 %b, [%p + 8]          =>      store i64 %b, [%p + 8]
//!     %1 = load i64 [%p]                      return %a
//!     return %1
//! ```

use flagmir_mir::analysis::alias::{Access, Aliases};
use flagmir_mir::{Block, Effects, Emit, Function, Inst, Op, Result, Sequence, Value};
use smallvec::SmallVec;

use super::bytes::extract;
use crate::Context;

/// How many accesses are remembered at once, which keeps the pass linear.
const WINDOW: usize = 32;

/// Bytes whose content is known.
#[derive(Clone, Copy, PartialEq)]
struct Content {
    access: Access,
    value: Value,
}

pub fn forward(f: &mut Function, cx: &mut Context) -> Result<()> {
    if f.all_insts().filter(|&inst| matches!(f[inst].op, Op::Load | Op::Store)).nth(1).is_none() {
        return Ok(());
    }
    let (flow, pointer_bits) = (cx.flow(f), cx.traits().pointer_bits);
    let aliases = Aliases::new(f, &flow, pointer_bits);
    // What is known at each block's end, as spans of `contents`.
    let mut contents: Vec<Content> = Vec::new();
    let mut spans = SmallVec::<[std::ops::Range<usize>; 8]>::new();
    let mut walker = Walker { aliases: &aliases, pointer_bits, known: SmallVec::new(), unread: SmallVec::new() };
    for &block in flow.order() {
        // A block that comes later, round a loop, has no span yet: nothing is known then.
        let at_end = |from: Block| spans.get(flow.number(from)).map_or(&[][..], |span| &contents[span.clone()]);
        walker.known.clear();
        if let [first, others @ ..] = flow.predecessors(block)
            && others.len() < WINDOW
        {
            let is_shared = |content: &&Content| others.iter().all(|from| at_end(from.block).contains(content));
            walker.known.extend(at_end(first.block).iter().filter(is_shared).copied());
        }
        walker.visit_block(f, block);
        spans.push(contents.len()..contents.len() + walker.known.len());
        contents.extend_from_slice(&walker.known);
    }
    Ok(())
}

struct Walker<'a> {
    aliases: &'a Aliases,
    pointer_bits: u16,
    known: SmallVec<[Content; 8]>,
    /// This block's stores that nothing can have read yet.
    unread: SmallVec<[(Access, Inst); 4]>,
}

/// How far into `outer` the bytes of `inner` start, if they all lie in it.
fn offset_within(inner: &Access, outer: &Access) -> Option<u32> {
    let offset = u32::try_from(inner.address.distance_from(&outer.address)?).ok()?;
    (offset.checked_add(inner.bytes?)? <= outer.bytes?).then_some(offset)
}

fn push_bounded<A: smallvec::Array>(list: &mut SmallVec<A>, item: A::Item) {
    if list.len() == WINDOW {
        list.remove(0);
    }
    list.push(item);
}

impl Walker<'_> {
    fn visit_block(&mut self, f: &mut Function, block: Block) {
        self.unread.clear();
        let mut dead = Vec::new();
        Sequence::rebuild(f, block, |out, inst| match out.f[inst].effects(None) {
            Effects::Reads if out.f[inst].op == Op::Load => self.load(out, inst),
            Effects::Reads => {
                self.unread.clear();
                out.append(inst)
            }
            Effects::Writes | Effects::Unknown => self.write(out, inst, &mut dead),
            _ => out.append(inst),
        });
        if !dead.is_empty() {
            dead.sort_unstable();
            f[block].insts.retain(|inst| dead.binary_search(inst).is_err());
        }
    }

    /// Whether the value's type has no padding, which a load ignores and a store clears.
    fn is_whole(&self, f: &Function, value: Value) -> bool {
        f.ty(value).bits(self.pointer_bits).is_multiple_of(8)
    }

    fn load(&mut self, out: &mut Sequence, inst: Inst) {
        let (access, result) = (self.aliases.read_by(out.f, inst).expect("a load reads"), out.f.result(inst));
        let ty = out.f.ty(result);
        let source = self.known.iter().rev().find_map(|content| {
            let offset = offset_within(&access, &content.access)?;
            let can_convert =
                self.is_whole(out.f, content.value) && !ty.is_vector() && !out.f.ty(content.value).is_vector();
            (can_convert || out.f.ty(content.value) == ty).then_some((content.value, offset))
        });
        if let Some((value, offset)) = source {
            let value = extract(out, value, offset, ty, self.pointer_bits);
            return out.f.replace(result, value);
        }
        self.unread.retain(|(written, _)| !self.aliases.may_alias(written, &access));
        push_bounded(&mut self.known, Content { access, value: result });
        out.append(inst);
    }

    fn write(&mut self, out: &mut Sequence, inst: Inst, dead: &mut Vec<Inst>) {
        let f = &*out.f;
        if f[inst].op != Op::Store || f[inst].volatile {
            self.known.retain(|content| !self.aliases.may_write(f, inst, &content.access));
            self.unread.clear();
            return out.append(inst);
        }
        let stored =
            Content { access: self.aliases.written_by(f, inst).expect("a store writes"), value: f.arg(inst, 0) };
        if self.is_whole(f, stored.value) && self.known.contains(&stored) {
            return;
        }
        self.known.retain(|content| !self.aliases.may_alias(&stored.access, &content.access));
        let is_overwritten = |earlier: &Access| offset_within(earlier, &stored.access).is_some();
        dead.extend(self.unread.iter().filter(|(earlier, _)| is_overwritten(earlier)).map(|&(_, store)| store));
        self.unread.retain(|(earlier, _)| !is_overwritten(earlier));
        push_bounded(&mut self.known, stored);
        push_bounded(&mut self.unread, (stored.access, inst));
        out.append(inst);
    }
}
