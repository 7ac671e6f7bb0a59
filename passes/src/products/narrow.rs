//! The routine's entry. A factor of a few limbs does not pay for conversions, so its running total stays in registers
//! while the other factor's limbs go by.

use flagmir_mir::{Block, Builder, Edge, Emit, IntCond, Linkage, Module, Op, Result, Symbol, Type, Value};

use super::routine::{LEAST_LIMBS, signature};

/// The running total, the pointers and the multiplier's operands then just fit in sixteen registers.
pub(super) const MOST_LIMBS: i32 = 8;

/// The factor that is held, and the one that goes by.
struct Operands {
    r: Value,
    held: Value,
    passing: Value,
    rows: Value,
    addend: Value,
}

/// Defines `@product`, which leaves wider factors to `@in_digits`.
pub(super) fn define_entry(module: &mut Module) -> Result<Symbol> {
    let mut b = Builder::new(module, "product", signature());
    let args: [Value; 6] = b.params().try_into().expect("the signature has six");
    let [r, first, n, second, k, addend] = args;
    let (dispatch, other, swapped, wide) = (b.block(), b.block(), b.block(), b.block());
    let [held, width, passing, rows] =
        [Type::Ptr, Type::I64, Type::Ptr, Type::I64].map(|ty| b.block_param(dispatch, ty));
    let is_narrow = b.icmp_imm(IntCond::Ule, n, MOST_LIMBS);
    b.branch_with(is_narrow, Edge::new(dispatch, &[first, n, second, k]), Edge::new(other, &[]));

    // An addend is as long as the first factor, and must start as the running total.
    b.switch_to(other);
    let is_narrow = b.icmp_imm(IntCond::Ule, k, MOST_LIMBS);
    b.branch(is_narrow, swapped, wide);
    b.switch_to(swapped);
    let only_stores = b.icmp_imm(IntCond::Eq, addend, 0);
    b.branch_with(only_stores, Edge::new(dispatch, &[second, k, first, n]), Edge::new(wide, &[]));

    b.switch_to(wide);
    let in_digits = b.address_of("in_digits");
    b.call(in_digits, signature(), &args);
    b.ret(&[]);

    b.switch_to(dispatch);
    let widths: Vec<(i32, Block)> = (LEAST_LIMBS..=MOST_LIMBS).map(|width| (width, b.block())).collect();
    let cases = widths[1..].iter().map(|&(width, block)| (width.into(), Edge::new(block, &[])));
    b.switch(width, cases, Edge::new(widths[0].1, &[]));
    for (width, block) in widths {
        b.switch_to(block);
        write_rows(&mut b, width, &Operands { r, held, passing, rows, addend });
    }
    b.finish(Linkage::Public)
}

fn write_rows(b: &mut Builder, width: i32, operands: &Operands) {
    let (preload, row, done) = (b.block(), b.block(), b.block());
    let (zero, no_carry) = (b.int(Type::I64, 0), b.bool(false));
    let bytes = b.op_imm(Op::Shl, operands.rows, 3);
    let end = b.ptradd(operands.r, bytes);
    let start = |total: Vec<Value>| Edge::new(row, &[&[operands.r, operands.passing], &total[..]].concat());
    let adds = b.icmp_imm(IntCond::Ne, operands.addend, 0);
    b.branch_with(adds, Edge::new(preload, &[]), start(vec![zero; width as usize]));
    b.switch_to(preload);
    let addend = start((0..width).map(|limb| b.load(Type::I64, operands.r, 8 * limb)).collect());
    b.jump(row, &addend.args);

    // Low halves take one carry chain, and the old total the other. The lowest limb is then final.
    b.switch_to(row);
    let [to, from] = [(); 2].map(|()| b.block_param(row, Type::Ptr));
    let total: Vec<Value> = (0..width).map(|_| b.block_param(row, Type::I64)).collect();
    let multiplier = b.load(Type::I64, from, 0);
    let (mut above, mut low_carry, mut total_carry, mut next) = (total[0], no_carry, no_carry, Vec::new());
    for limb in 0..width {
        if limb > 0 {
            (above, total_carry) = b.addc(above, total[limb as usize], total_carry);
        }
        let factor = b.load(Type::I64, operands.held, 8 * limb);
        let (low, high) = b.umulw(multiplier, factor);
        let (sum, carry) = b.addc(above, low, low_carry);
        if limb == 0 {
            b.store(sum, to, 0)
        } else {
            next.push(sum)
        }
        (above, low_carry) = (high, carry);
    }
    next.push([total_carry, low_carry].into_iter().fold(above, |top, carry| b.addc(top, zero, carry).0));
    let step = b.int(Type::I64, 8);
    let (next_to, next_from) = (b.ptradd(to, step), b.ptradd(from, step));
    let has_more = b.icmp(IntCond::Ne, next_to, end);
    b.branch_with(has_more, Edge::new(row, &[&[next_to, next_from], &next[..]].concat()), Edge::new(done, &[]));

    b.switch_to(done);
    (0..).step_by(8).zip(next).for_each(|(offset, limb)| b.store(limb, end, offset));
    b.ret(&[]);
}
