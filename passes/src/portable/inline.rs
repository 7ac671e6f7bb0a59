//! A call costs time and hides its callee from every other pass. Small callees, and private ones with a single use, are
//! copied into their callers, callees first. Private functions and data that nothing uses any more are dropped.
//!
//! ```text
//! private func @twice(i64 %x) -> i64 {
//!     %1 = add i64 %x, %x                 =>      %2 = add i64 %a, %a
//!     ...
//!     %2 = call @twice(i64 %a) -> i64
//! ```
//!
//! A callee's `noalias` holds only during the call, so the copy forgets it. A `byval` argument is copied to a new slot.

use cranelift_entity::SecondaryMap;
use flagmir_mir::{
    Block, Def, Edge, Emit, Function, Inline, Inst, InstData, Item, Linkage, Op, Result, Role, Sequence, SlotKind,
    Symbol, Symbols, Value, Values,
};

use super::{promote, simplify};
use crate::{Context, Goal};

/// Sizes, in instructions, of the largest callee that is inlined for each reason.
const SMALL: usize = 16;
const SMALL_IN_LOOP: usize = 48;
const PER_CONSTANT_ARGUMENT: usize = 12;
const ONLY_USE: usize = 2_000;
/// A caller grows no further than this, or ten times this for callees marked `inline`.
const LARGEST_CALLER: usize = 20_000;
/// The same for its slots, in bytes, since it may be recursive.
const LARGEST_FRAME: u64 = 8 << 10;

const MAX_ROUNDS: usize = 3;
/// Along a chain of single uses, each link copies all before it.
const MAX_GENERATIONS: u32 = 8;

/// A function that has had its own calls inlined.
#[derive(Clone, Copy)]
struct Finished {
    index: usize,
    size: usize,
    frame_bytes: u64,
    /// It calls other functions, and not itself.
    has_calls: bool,
    /// The longest chain of callees that has been copied into it.
    generations: u32,
}

pub fn inline(functions: &mut Vec<Function>, cx: &mut Context) -> Result<()> {
    if functions.len() > 1 {
        inline_calls(functions, cx)?;
    }
    drop_unused(functions, cx.symbols);
    Ok(())
}

fn for_each_symbol(f: &Function, mut visit: impl FnMut(Symbol)) {
    for &block in &f.layout {
        f.for_each_use(block, |value| {
            if let Def::Symbol(symbol) = f.def(value) {
                visit(symbol);
            }
        });
    }
}

fn pointers_in(symbols: &Symbols, symbol: Symbol) -> impl Iterator<Item = Symbol> {
    let items = symbols[symbol].data.iter().flat_map(|data| &data.items);
    items.filter_map(|item| if let Item::Address(to, _) = *item { Some(to) } else { None })
}

/// Which symbols the module's visible ones lead to.
struct References {
    index_of: SecondaryMap<Symbol, Option<usize>>,
    /// Zero for a symbol that nothing reaches; a visible one has a use outside.
    uses: SecondaryMap<Symbol, u32>,
    /// Each reachable function after those that it names, cycles aside.
    callees_first: Vec<usize>,
}

impl References {
    fn new(functions: &[Function], symbols: &Symbols) -> Self {
        let mut this = Self { index_of: SecondaryMap::new(), uses: SecondaryMap::new(), callees_first: Vec::new() };
        functions.iter().enumerate().for_each(|(index, f)| this.index_of[f.symbol] = Some(index));
        let is_visible = |symbol: &Symbol| !matches!(symbols[*symbol].linkage, Linkage::Private | Linkage::Import);
        let mut stack: Vec<_> =
            symbols.iter().map(|(symbol, _)| symbol).filter(is_visible).map(|root| (root, false)).collect();
        while let Some((symbol, is_done)) = stack.pop() {
            if is_done {
                this.callees_first.extend(this.index_of[symbol]);
                continue;
            }
            this.uses[symbol] += 1;
            if this.uses[symbol] == 1 {
                stack.push((symbol, true));
                stack.extend(pointers_in(symbols, symbol).map(|to| (to, false)));
                this.index_of[symbol]
                    .inspect(|&index| for_each_symbol(&functions[index], |to| stack.push((to, false))));
            }
        }
        this
    }
}

fn drop_unused(functions: &mut Vec<Function>, symbols: &mut Symbols) {
    let private: Vec<Symbol> =
        symbols.iter().filter(|(_, data)| data.linkage == Linkage::Private).map(|(symbol, _)| symbol).collect();
    if private.is_empty() {
        return;
    }
    let uses = References::new(functions, symbols).uses;
    functions.retain(|f| uses[f.symbol] > 0);
    for symbol in private.into_iter().filter(|&symbol| uses[symbol] == 0) {
        (symbols[symbol].linkage, symbols[symbol].data) = (Linkage::Import, None);
    }
}

fn frame_bytes(f: &Function) -> u64 {
    let by_value = f.signature.params.iter().map(|param| match param.role {
        Role::ByVal { size, align } => size + align,
        _ => 0,
    });
    f.slots.values().map(|slot| slot.size + slot.align).chain(by_value).map(u64::from).sum()
}

fn inline_calls(functions: &mut [Function], cx: &mut Context) -> Result<()> {
    let references = References::new(functions, cx.symbols);
    let mut finished = SecondaryMap::<Symbol, Option<Finished>>::new();
    for &index in &references.callees_first {
        let mut generations = 0;
        // The calls that an inlined wrapper brings along are judged again, in their new place.
        for _ in 0..MAX_ROUNDS {
            let calls = choose_calls(functions, index, &finished, &references, cx);
            // Last first, so that splitting a block leaves the earlier positions as they are.
            for &(block, position, callee) in calls.iter().rev() {
                let [caller, callee] =
                    functions.get_disjoint_mut([index, callee.index]).expect("a caller is not finished");
                inline_call(caller, block, position, callee, cx);
            }
            generations = calls.iter().map(|(.., callee)| callee.generations + 1).fold(generations, u32::max);
            if !calls.iter().any(|(.., callee)| callee.has_calls) {
                break;
            }
        }
        let f = &mut functions[index];
        if references.uses[f.symbol] == u32::from(cx.symbols[f.symbol].linkage != Linkage::Private) {
            continue;
        }
        // Its callers judge it by its size, so that must be the real one.
        if generations > 0 && (!f.slots.is_empty() || f.insts.len() <= 3 * SMALL_IN_LOOP) {
            simplify(f, cx)?;
            if !f.slots.is_empty() {
                promote(f, cx)?;
                simplify(f, cx)?;
            }
        }
        cx.ordered_flow(f);
        if f.inline != Inline::Never && cx.symbols[f.symbol].linkage != Linkage::Weak {
            let is_recursive = |inst: Inst| matches!(f.def(f[inst].args[0]), Def::Symbol(callee) if callee == f.symbol);
            let calls = || f.all_insts().filter(|&inst| matches!(f[inst].op, Op::Call(_)));
            let has_calls = calls().next().is_some() && !calls().any(is_recursive);
            finished[f.symbol] = Some(Finished {
                index,
                size: f.all_insts().count(),
                frame_bytes: frame_bytes(f),
                has_calls,
                generations,
            });
        }
    }
    Ok(())
}

/// The block, the position and the callee of each call to inline.
fn choose_calls(
    functions: &[Function],
    caller: usize,
    finished: &SecondaryMap<Symbol, Option<Finished>>,
    references: &References,
    cx: &mut Context,
) -> Vec<(Block, usize, Finished)> {
    let f = &functions[caller];
    let flow = cx.flow(f);
    let (mut size, mut frame) = (f.all_insts().count(), frame_bytes(f));
    let mut calls = Vec::new();
    for &block in flow.order() {
        for (position, &inst) in f[block].insts.iter().enumerate() {
            let Op::Call(signature) = f[inst].op else { continue };
            let Def::Symbol(symbol) = f.def(f[inst].args[0]) else { continue };
            let Some(callee) = finished[symbol] else { continue };
            let (given, wanted) = (&f[signature], &functions[callee.index].signature);
            let roles_agree = given.params.iter().zip(&wanted.params).all(|(a, b)| a.role == b.role);
            let is_forced = functions[callee.index].inline == Inline::Always;
            let arguments = &f[inst].args[1..];
            let largest = if is_forced {
                usize::MAX
            } else if cx.symbols[symbol].linkage == Linkage::Private
                && references.uses[symbol] == 1
                && callee.generations < MAX_GENERATIONS
            {
                ONLY_USE
            } else if cx.settings.goal == Goal::Size || f[f.terminator(block)].op == Op::Trap {
                arguments.len() + 3
            } else {
                let constants = arguments.iter().filter(|&&arg| !f.is_computed(arg)).count();
                arguments.len()
                    + PER_CONSTANT_ARGUMENT * constants
                    + if flow.depth(block) > 0 { SMALL_IN_LOOP } else { SMALL }
            };
            let room: u8 = if is_forced { 10 } else { 1 };
            let fits = size + callee.size <= LARGEST_CALLER * usize::from(room)
                && (callee.frame_bytes == 0 || frame + callee.frame_bytes <= LARGEST_FRAME * u64::from(room));
            if given.has_types_of(wanted) && roles_agree && callee.size <= largest && fits {
                (size, frame) = (size + callee.size, frame + callee.frame_bytes);
                calls.push((block, position, callee));
            }
        }
    }
    calls
}

pub(crate) fn inline_call(f: &mut Function, block: Block, position: usize, callee: &Function, cx: &Context) {
    let rest = f.add_block();
    f[rest].insts = f[block].insts.split_off(position + 1);
    f[rest].edges = std::mem::take(&mut f[block].edges);
    let call = f[block].insts.pop().expect("the call is now last");
    std::mem::take(&mut f[call].results).into_iter().for_each(|result| f.attach_param(rest, result));

    let mut args = Values::from_slice(&f[call].args[1..]);
    let mut out = Sequence::new(f, f[call].place);
    for (arg, param) in args.iter_mut().zip(&callee.signature.params) {
        if let Role::ByVal { size, align } = param.role {
            let (copy, bytes) =
                (out.f.add_slot(size, align, SlotKind::Local), out.int(cx.traits().offset_type(), size));
            out.emit(InstData::new(Op::MemCopy, &[copy, std::mem::replace(arg, copy), bytes]), &[]);
        }
    }
    let copies = out.insts;
    f[block].insts.extend(copies);
    let to = Body { callee, values: SecondaryMap::new() }.copy_into(f, rest);
    f.terminate(block, Op::Jump, &[], [Edge { to, args }]);
}

/// A callee on its way into a caller.
struct Body<'a> {
    callee: &'a Function,
    values: SecondaryMap<Value, Option<Value>>,
}

impl Body<'_> {
    /// Gives the copy of the entry block. Returns become jumps to `rest`.
    fn copy_into(mut self, f: &mut Function, rest: Block) -> Block {
        let callee = self.callee;
        let mut blocks = SecondaryMap::with_default(rest);
        callee.layout.iter().for_each(|&block| blocks[block] = f.add_block());
        for &block in &callee.layout {
            let copy = blocks[block];
            callee[block]
                .params
                .iter()
                .for_each(|&param| self.values[param] = Some(f.add_param(copy, callee.ty(param))));
            f[copy].insts = callee[block].insts.iter().map(|&inst| self.copy_inst(f, inst)).collect();
            let edges =
                callee[block].edges.iter().map(|edge| Edge { to: blocks[edge.to], args: self.operands(f, &edge.args) });
            f[copy].edges = edges.collect();
            let terminator = f.terminator(copy);
            if f[terminator].op == Op::Return {
                let args = std::mem::take(&mut f[terminator].args);
                f.set_jump(copy, Edge { to: rest, args });
            }
        }
        blocks[callee.entry()]
    }

    fn copy_inst(&mut self, f: &mut Function, inst: Inst) -> Inst {
        let data = &self.callee[inst];
        let op = if let Op::Call(signature) = data.op {
            Op::Call(f.signatures.push(self.callee[signature].clone()))
        } else {
            data.op
        };
        let args = self.operands(f, &data.args);
        let copy = f.add_inst(InstData { op, args, results: Values::new(), ..*data }, &[]);
        data.results.iter().for_each(|&result| self.values[result] = Some(f.add_result(copy, self.callee.ty(result))));
        copy
    }

    fn operands(&mut self, f: &mut Function, operands: &[Value]) -> Values {
        let callee = self.callee;
        let copy = |value: Value| {
            *self.values[value].get_or_insert_with(|| match (callee.def(value), callee.signed(value)) {
                (_, Some(number)) => f.constant(callee.ty(value), number),
                (Def::Symbol(symbol), _) => f.symbol_address(symbol),
                (Def::Slot(slot), _) => f.add_slot(callee[slot].size, callee[slot].align, SlotKind::Local),
                _ => unreachable!("the callee's layout has each definition before its uses"),
            })
        };
        operands.iter().map(|&operand| callee.resolve(operand)).map(copy).collect()
    }
}
