//! The routine's entry. A factor of a few limbs does not pay for conversions, so its running total stays in registers
//! while the other factor's limbs go by.

use flagmir_mir::{Builder, Edge, Emit, Inline, IntCond, Linkage, Module, Op, Result, Symbol, Type, Value};

use super::routine::signature;

pub(super) const LEAST_LIMBS: i32 = 3;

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

/// Defines `@product`, which leaves wider factors to `@any_length`.
pub(super) fn define_entry(module: &mut Module) -> Result<Symbol> {
    (LEAST_LIMBS..=MOST_LIMBS).try_for_each(|width| define_rows(module, width))?;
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
    let any_length = b.address_of("any_length");
    b.call(any_length, signature(), &args);
    b.ret(&[]);

    b.switch_to(dispatch);
    // Tests in turn are quicker than a table for the narrowest, where a cycle counts most.
    for limbs in LEAST_LIMBS..=MOST_LIMBS {
        let (found, wider) = (b.block(), (limbs < MOST_LIMBS).then(|| b.block()));
        let is_it = b.icmp_imm(IntCond::Eq, width, limbs);
        b.branch(is_it, found, wider.unwrap_or(found));
        b.switch_to(found);
        let callee = b.address_of(&format!("rows{limbs}"));
        b.call(callee, signature(), &[r, held, width, passing, rows, addend]);
        b.ret(&[]);
        wider.into_iter().for_each(|wider| b.switch_to(wider));
    }
    b.finish(Linkage::Public)
}

/// Each width has a function of its own, so that it saves only the registers that it needs.
fn define_rows(module: &mut Module, width: i32) -> Result<()> {
    let mut b = Builder::new(module, &format!("rows{width}"), signature());
    let [r, held, _, passing, rows, addend] = b.params().try_into().expect("the signature has six");
    b.function().inline = Inline::Never;
    write_rows(&mut b, width, &Operands { r, held, passing, rows, addend });
    b.finish(Linkage::Private).map(drop)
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
