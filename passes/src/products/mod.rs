//! A schoolbook product makes one 64-bit multiplication at a time, while a vector unit can make eight of 52 bits. A nest
//! that is proved to be such a product gets a guard, and for long enough operands that do not overlap the result, calls a
//! routine that works in radix 2^52, or for a factor of a few limbs in registers. The nest stays for all other cases.
//! Without such a vector unit, the routine still gains on long operands, by Karatsuba's method.
//!
//! ```text
//!                                                 if n and k are long enough, and r overlaps neither a nor b:
//! r[n] = mul_1(r, a, n, b[0])                         call @product(r, a, n, b, k, 0)
//! for j in 1..k:                          =>      else:
//!     r[n + j] = addmul_1(r + j, a, n, b[j])          the nest, as it was
//! ```

mod calls;
mod guard;
mod linear;
mod narrow;
mod nest;
mod path;
mod routine;
mod row;

use flagmir_mir::analysis::{Flow, Homes, Loop};
use flagmir_mir::{Block, Edge, Emit, Function, Linkage, Op, Result, Sequence};

use self::calls::RowFunctions;
use self::guard::Plan;
use self::nest::{MOST_BLOCKS_ABOVE, NOT_CLEARED, Product, Start};
use self::path::Survey;
use self::routine::{Method, Wanted};
use crate::{Context, Goal};

/// Each rewrite takes time for the whole function.
const MOST_IN_A_FUNCTION: usize = 16;

pub fn products(functions: &mut Vec<Function>, cx: &mut Context) -> Result<()> {
    let Some(method) = Method::of(cx.target).filter(|_| cx.settings.goal != Goal::Size) else { return Ok(()) };
    let mut routine = Wanted::new(method);
    let mut originals = Vec::new();
    let rows = RowFunctions::new(functions, cx);
    for f in functions.iter_mut() {
        let Some(mut opened) = rows.inlined_into(f, cx)? else {
            rewrite(f, None, &mut routine, &mut originals, cx);
            continue;
        };
        if rewrite(&mut opened, Some(f), &mut routine, &mut originals, cx) {
            *f = opened;
        }
    }
    functions.append(&mut originals);
    routine::define(functions, routine, cx)
}

/// Says whether the function had a product. `plain` is another form of it, which it may start over in.
fn rewrite(
    f: &mut Function,
    plain: Option<&Function>,
    routine: &mut Wanted,
    originals: &mut Vec<Function>,
    cx: &mut Context,
) -> bool {
    if !f.all_insts().any(|inst| f[inst].op == Op::UMulW) {
        return false;
    }
    let (flow, mut has_product) = (cx.flow(f), false);
    let rows = flow.loops().filter(|&this| flow[this].parent.is_some() && multiplies(f, &flow, this));
    let headers: Vec<_> = rows.map(|this| flow[this].header).take(MOST_IN_A_FUNCTION).collect();
    let outer = |&header: &Block| flow.loop_of(header).and_then(|row| flow[row].parent);
    let is_one_nest = headers.iter().all(|header| outer(header) == outer(&headers[0]));
    for &header in &headers {
        let Some(plan) = plan(f, header, routine.method, cx) else { continue };
        let entry = routine.entry(plan.is_triangle(), f, cx);
        let starts_over = is_one_nest && !has_product && plan.can_start_over(f, &cx.flow(f));
        let original = starts_over.then(|| plain.unwrap_or(f).clone());
        let nest = plan.apply(f, entry, cx);
        has_product = true;
        if let Some(original) = original {
            originals.push(start_over(f, nest, original, cx));
            break;
        }
    }
    has_product
}

fn multiplies(f: &Function, flow: &Flow, this: Loop) -> bool {
    flow[this].is_innermost
        && flow[this].blocks.iter().flat_map(|&block| &f[block].insts).any(|&inst| f[inst].op == Op::UMulW)
}

/// `header` is that of the inner loop.
fn plan(f: &mut Function, header: Block, method: Method, cx: &mut Context) -> Option<Plan> {
    let loops_in = |flow: &Flow| {
        let inner = flow.loop_of(header).expect("a rewrite keeps every loop");
        (inner, flow[inner].parent.expect("a row is in another loop"))
    };
    let plan_from = |f: &Function, flow: &Flow, start, cx: &Context| {
        Plan::new(Product::find(Survey { f, flow, homes: &Homes::new(f) }, start, loops_in(flow).0)?, method, cx)
    };
    let flow = cx.ordered_flow(f);
    let outer = loops_in(&flow).1;
    let plain = plan_from(f, &flow, Start::Nest, cx);
    // Only a fill can make a product of a nest that is none by itself.
    let may_start_earlier = plain.as_ref().map_or_else(|&reason| reason == NOT_CLEARED, |plain| !plain.is_triangle());
    let with_row = row_before(f, &flow, outer)
        .filter(|_| may_start_earlier)
        .and_then(|first| plan_from(f, &flow, Start::FirstRow(first), cx).ok());
    let plan = with_row.map(Ok).unwrap_or_else(|| {
        let preheader = flow.preheader(outer).filter(|_| may_start_earlier);
        let Some(before) = preheader.and_then(|block| split_at_fill(f, &flow, block)) else { return plain };
        // The split has moved code, so the plain plan must be made again too.
        let flow = cx.ordered_flow(f);
        plan_from(f, &flow, Start::Fill(before), cx).or_else(|_| plan_from(f, &flow, Start::Nest, cx))
    });
    let flow = cx.flow(f);
    cx.remark_on_loop(f, &flow, loops_in(&flow).1, || match &plan {
        Err(reason) => format!("this is not taken for a product: {reason}"),
        Ok(plan) if plan.is_triangle() => "this triangle of a square calls the product routine".into(),
        Ok(plan) if plan.adds() => "this product calls the product routine, and adds to what the result held".into(),
        Ok(_) => "this product calls the product routine".into(),
    });
    plan.ok()
}

/// In place of the nest, calls a copy of the function as it was. The way to the routine then saves no registers for the
/// nest's sake.
fn start_over(f: &mut Function, nest: Block, mut original: Function, cx: &mut Context) -> Function {
    original.symbol = cx.symbols.fresh(&format!("{}.plain", cx.symbols[f.symbol].name()));
    cx.symbols[original.symbol].linkage = Linkage::Private;
    let (args, signature) = (f[f.entry()].params.clone(), f.signature.clone());
    let results = Sequence::at_end(f, nest, |out| {
        let callee = out.f.symbol_address(original.symbol);
        out.call(callee, signature, &args)
    });
    f[nest].insts.pop();
    f.terminate(nest, Op::Return, &results, []);
    cx.ordered_flow(f);
    original
}

/// The last loop that multiplies before this one.
fn row_before(f: &Function, flow: &Flow, nest: Loop) -> Option<Loop> {
    let start = |&this: &Loop| flow.number(flow[this].header);
    let is_before = |this: &Loop| flow[*this].parent == flow[nest].parent && start(this) < start(&nest);
    flow.loops().filter(is_before).filter(|&this| multiplies(f, flow, this)).max_by_key(start)
}

/// Finds a fill shortly before a preheader's end, makes it start a block, and gives the block before.
fn split_at_fill(f: &mut Function, flow: &Flow, preheader: Block) -> Option<Block> {
    let nearby = flow.order()[..=flow.number(preheader)].iter().rev().take(MOST_BLOCKS_ABOVE);
    let fill_in = |&block: &Block| Some((block, f[block].insts.iter().rposition(|&inst| f[inst].op == Op::MemSet)?));
    let (block, position) =
        nearby.filter(|&&block| flow.loop_of(block) == flow.loop_of(preheader)).find_map(fill_in)?;
    let rest = f.add_block();
    (f[rest].insts, f[rest].edges) = (f[block].insts.split_off(position), std::mem::take(&mut f[block].edges));
    f.terminate(block, Op::Jump, &[], [Edge::new(rest, &[])]);
    Some(block)
}
