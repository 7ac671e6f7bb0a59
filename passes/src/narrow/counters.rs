//! C counts in `int`, even where the limit is a byte. A loop that is sure to end within the range of the target's cheapest
//! counter gets one of those.
//!
//! ```text
//!     %n = zext i8 %count to i16              jump loop(0, %count)
//!     jump loop(0)                        loop(i16 %i, i8 %k):
//! loop(i16 %i):                       =>      %k2 = add i8 %k, -1
//!     %i2 = add i16 %i, 1                     %c = icmp ne i8 %k2, 0
//!     %c = icmp ne i16 %i2, %n
//! ```

use flagmir_mir::analysis::induction::{ExitTest, Induction};
use flagmir_mir::analysis::{Flow, Homes, ranges};
use flagmir_mir::{Block, Emit, Function, IntCond, Op, Result, Sequence, Type, Value};

use crate::Context;
use crate::machine::count_down;

pub fn narrow_counters(f: &mut Function, cx: &mut Context) -> Result<()> {
    let Some(bits) =
        cx.target.machine().map(|machine| machine.counter_bits()).filter(|&bits| bits < cx.traits().word_bits)
    else {
        return Ok(());
    };
    let (flow, homes, narrow) = (cx.flow(f), Homes::new(f), Type::Int(bits));
    for this in flow.loops() {
        let Some(induction) = Induction::new(f, &flow, &homes, this, None, cx.traits().pointer_bits) else { continue };
        let Some(test) = induction.exit_test(f).filter(|test| test.counter.ty.int_bits() > Some(bits)) else {
            continue;
        };
        let Some((upper, lower)) = span(f, &test) else { continue };
        let fits = |value| ranges::known(f, &flow, value).is_some_and(|known| known.max >> bits == 0);
        if fits(upper) && fits(lower) && is_above(f, &flow, induction.entry.block, upper, lower) {
            let trips = Sequence::at_end(f, induction.entry.block, |out| {
                let [upper, lower] = [upper, lower].map(|value| out.trunc(value, narrow));
                out.sub(upper, lower)
            });
            count_down(f, &flow, &induction, &test, trips, -1);
        }
    }
    f.remove_dead_code(None);
    Ok(())
}

/// The two values whose difference is the number of trips, provided that the first is the greater.
fn span(f: &mut Function, test: &ExitTest) -> Option<(Value, Value)> {
    let (start, limit) = (test.counter.start, test.limit.unwrap_or_else(|| f.constant(test.counter.ty, 0)));
    match (test.counter.step, test.offset, test.cond.unsigned()) {
        (1, 1, IntCond::Ne | IntCond::Ult) => Some((limit, start)),
        (-1, -1, IntCond::Ne | IntCond::Ugt) => Some((start, limit)),
        _ => None,
    }
}

/// Whether the branches that lead to the block prove `upper > lower`, both of which are small and not negative.
fn is_above(f: &Function, flow: &Flow, block: Block, upper: Value, lower: Value) -> bool {
    let bare = |value| f.made_by(value, Op::ZExt).map_or(value, |[narrow]| narrow);
    let (upper, lower) = (bare(upper), bare(lower));
    let proves = |cond: IntCond, a: Value, b: Value| {
        // A narrow value's sign means nothing for its extension.
        let is_ordered =
            !cond.is_signed() || (f.ty(a) != f.ty(bare(a)) && (f.ty(b) != f.ty(bare(b)) || f.signed(b) >= Some(0)));
        let least = match (cond.unsigned(), f.unsigned(b)) {
            (IntCond::Ne, Some(0)) => Some(1),
            (IntCond::Ugt, bound) => bound.map(|bound| bound + 1),
            (IntCond::Uge, bound) => bound,
            _ => None,
        };
        let exceeds = least.zip(f.unsigned(lower)).is_some_and(|(least, lower)| least > lower);
        is_ordered && bare(a) == upper && (exceeds || (cond.unsigned() == IntCond::Ugt && bare(b) == lower))
    };
    let dominators = std::iter::successors(Some(block), |&block| flow.dominator(block)).take(16);
    let mut edges =
        dominators.filter_map(|block| if let [only] = *flow.predecessors(block) { Some(only) } else { None });
    f.unsigned(upper).zip(f.unsigned(lower)).is_some_and(|(upper, lower)| upper > lower)
        || edges.any(|edge| {
            let branch = f.terminator(edge.block);
            let compare =
                f[branch].args.first().filter(|_| f[branch].op == Op::Branch).and_then(|&bit| f.producer(bit));
            let Some((Op::ICmp(cond), compare)) = compare.map(|inst| (f[inst].op, inst)) else { return false };
            let (cond, [a, b]) = (if edge.edge == 0 { cond } else { cond.inverse() }, f.args(compare));
            proves(cond, a, b) || proves(cond.swapped(), b, a)
        })
}
