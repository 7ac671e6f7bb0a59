//! The rows of the vector instructions, and which portable operations they cover.
//!
//! Every instruction works on a whole register. A shorter vector lies in the low part of one, whose other bits are
//! unspecified. A mask fills its register, each lane all ones or all zeros.

use flagmir_mir::{Lane, Op, Type, VectorOp};

use super::fields::Field::{self, *};
use super::fields::View;
use super::rows::{Rows, rd, rn};
use super::table::Size::{B16, D2, S4, W, X};
use super::table::{Form, Mn, Size};

pub(super) const BITS: u16 = 128;

/// A type that fills a register.
pub(super) const WHOLE: Type = Type::Vector(Lane::I64, 2);

pub(super) fn holds(ty: Type) -> bool {
    if ty.is_mask() { ty.lanes() <= 16 } else { (32..=BITS).contains(&ty.bits(0)) }
}

pub(super) fn supports(VectorOp { op, from, to, .. }: VectorOp) -> bool {
    use Op::*;
    let (is_full, lane_bits) = (|ty: Type| ty.bits(0) == BITS, from.lane().bits(0));
    [from, to].into_iter().all(|ty| !ty.is_vector() || holds(ty))
        && match op {
            Load | Store | Opaque | Splat | And | Or | Xor => true,
            Select => to.is_mask() || is_full(to),
            ZExt | SExt => !from.is_mask() || is_full(to),
            _ if from.is_mask() => false,
            ICmp(_) | FCmp(_) | Shuffle => is_full(from),
            _ if to.is_mask() => false,
            Mul | Clz => lane_bits < 64,
            // Through a double, a 64-bit integer would be rounded twice.
            SIToF | UIToF => lane_bits <= to.lane().bits(0),
            Add | Sub | Shl | LShr | AShr | Popcnt | Trunc | Bitcast | Extract | Insert => true,
            FAdd | FSub | FMul | FDiv | FNeg | FAbs | FSqrt | Fma | FConvert | FToSI | FToUI => true,
            _ => false,
        }
}

/// The bit that most instructions have for their unsigned form.
const U: u32 = 1 << 29;
/// The bit that tells apart float instructions with the same opcode.
const OTHER: u32 = 1 << 23;
const FULL: u32 = 1 << 30;

fn lanes(size: Size) -> View {
    View::Lanes(&size.suffix()[1..])
}

fn low_half(size: Size) -> View {
    View::Lanes(["8b", "4h", "2s"][size.bytes().ilog2() as usize])
}

fn three(t: &mut Rows, mn: Mn, size: Size, bits: u32, opcode: u32) -> &mut Rows {
    let view = lanes(size);
    let result: Field = if matches!(mn, Mn::Bsl | Mn::Bit | Mn::Fmla) { Tied(view) } else { Out(view, 0) };
    t.add(mn.key(size, Form::Rr), 0x4e20_0400 | bits | opcode << 11, &[result, In(view, 5), In(view, 16)]).cost(2)
}

fn two(t: &mut Rows, mn: Mn, size: Size, [to, from]: [View; 2], bits: u32, opcode: u32) -> &mut Rows {
    t.add(mn.key(size, Form::R), 0x0e20_0800 | bits | opcode << 12, &[Out(to, 0), In(from, 5)]).cost(2)
}

pub(super) fn add_rows(t: &mut Rows) {
    for size in Size::ARRANGEMENTS {
        integers(t, size);
        moves(t, size);
    }
    for (mn, bits) in [
        (Mn::And, 0),
        (Mn::Bic, 1 << 22),
        (Mn::Orr, 2 << 22),
        (Mn::Eor, U),
        (Mn::Bsl, U | 1 << 22),
        (Mn::Bit, U | 2 << 22),
    ] {
        three(t, mn, B16, bits, 0b00011);
    }
    let bytes = lanes(B16);
    two(t, Mn::Cnt, B16, [bytes; 2], FULL, 0b00101);
    two(t, Mn::Mvn, B16, [bytes; 2], FULL | U, 0b00101);
    t.add(Mn::Ext.key(B16, Form::Ri), 0x6e00_0000, &[Out(bytes, 0), In(bytes, 5), In(bytes, 16), ByteCount]).cost(2);
    t.add(Mn::Tbl.key(B16, Form::Rr), 0x4e00_0000, &[Out(bytes, 0), In(View::List(B16), 5), In(bytes, 16)]).cost(2);
    t.add(Mn::Tbx.key(B16, Form::Rr), 0x4e00_1000, &[Tied(bytes), In(View::List(B16), 5), In(bytes, 16)]).cost(2);
    floats(t, S4);
    floats(t, D2);
    two(t, Mn::Fcvtn, D2, [low_half(S4), lanes(D2)], 1 << 22, 0b10110).cost(3);
    two(t, Mn::Fcvtl, S4, [lanes(D2), low_half(S4)], 1 << 22, 0b10111).cost(3);
}

fn integers(t: &mut Rows, size: Size) {
    let (view, width) = (lanes(size), size.bytes().ilog2() << 22);
    for (mn, bits, opcode) in [
        (Mn::Add, 0, 0b10000),
        (Mn::Sub, U, 0b10000),
        (Mn::Cmeq, U, 0b10001),
        (Mn::Cmgt, 0, 0b00110),
        (Mn::Cmhi, U, 0b00110),
        (Mn::Cmge, 0, 0b00111),
        (Mn::Cmhs, U, 0b00111),
        (Mn::Sshl, 0, 0b01000),
        (Mn::Ushl, U, 0b01000),
    ] {
        three(t, mn, size, width | bits, opcode);
    }
    two(t, Mn::Neg, size, [view; 2], FULL | U | width, 0b01011);
    let (shift, operands) = (0x0f00_0400 | size.bits() << 16, [Out(view, 0), In(view, 5)]);
    t.add(Mn::Shl.key(size, Form::Ri), shift | FULL | 0b01010 << 11, &[operands[0], operands[1], Bit(16)]).cost(2);
    for (mn, bits) in [(Mn::Sshr, 0), (Mn::Ushr, U)] {
        t.add(mn.key(size, Form::Ri), shift | FULL | bits, &[operands[0], operands[1], RightShift]).cost(2);
    }
    // In these names, the size is the narrower one.
    let Some(wider) = size.wider() else { return };
    three(t, Mn::Mul, size, width, 0b10011).cost(4);
    two(t, Mn::Clz, size, [view; 2], FULL | U | width, 0b00100);
    two(t, Mn::Uaddlp, size, [lanes(wider), view], FULL | U | width, 0b00010);
    two(t, Mn::Xtn, size, [low_half(size), lanes(wider)], width, 0b10010);
    for (mn, bits) in [(Mn::Sxtl, 0), (Mn::Uxtl, U)] {
        t.add(mn.key(size, Form::R), shift | bits | 0b10100 << 11, &[Out(lanes(wider), 0), In(low_half(size), 5)])
            .cost(2);
    }
}

fn moves(t: &mut Rows, size: Size) {
    let (view, log, general) = (lanes(size), size.bytes().ilog2(), if size == D2 { X } else { W });
    let (all, marker) = (Out(view, 0), size.bytes() << 16);
    for (mn, opcode) in [(Mn::Uzp1, 1), (Mn::Trn1, 2), (Mn::Zip1, 3), (Mn::Uzp2, 5), (Mn::Trn2, 6), (Mn::Zip2, 7)] {
        t.add(mn.key(size, Form::Rr), 0x4e00_0800 | log << 22 | opcode << 12, &[all, In(view, 5), In(view, 16)])
            .cost(2);
    }
    t.add(Mn::Dup.key(size, Form::R), 0x4e00_0c00 | marker, &[all, rn(general)]).cost(3);
    t.add(Mn::Dup.key(size, Form::Ri), 0x4e00_0400 | marker, &[all, InLane(17)]).cost(2);
    t.add(Mn::Ins.key(size, Form::R), 0x4e00_1c00 | marker, &[TiedLane, rn(general)]).cost(5);
    t.add(Mn::Ins.key(size, Form::Ri), 0x6e00_0400 | marker, &[TiedLane, InLane(11)]).cost(2);
    t.add(
        Mn::Umov.key(size, Form::Ri),
        0x0e00_3c00 | marker | if size == D2 { FULL } else { 0 },
        &[rd(general), InLane(17)],
    );
    t.cost(2)
        .add(Mn::Ld1r.key(size, Form::M), 0x4d40_c000 | log << 10, &[Out(View::List(size), 0), Base])
        .accesses(true);
}

fn floats(t: &mut Rows, size: Size) {
    let (view, width) = (lanes(size), u32::from(size == D2) << 22);
    for (mn, bits, opcode, cost) in [
        (Mn::Fadd, 0, 0b11010, 2),
        (Mn::Fsub, OTHER, 0b11010, 2),
        (Mn::Fmul, U, 0b11011, 3),
        (Mn::Fdiv, U, 0b11111, 14),
        (Mn::Fmla, 0, 0b11001, 4),
        (Mn::Fcmeq, 0, 0b11100, 2),
        (Mn::Fcmge, U, 0b11100, 2),
        (Mn::Fcmgt, U | OTHER, 0b11100, 2),
    ] {
        three(t, mn, size, width | bits, opcode).cost(cost);
    }
    for (mn, bits, opcode, cost) in [
        (Mn::Fabs, OTHER, 0b01111, 2),
        (Mn::Fneg, U | OTHER, 0b01111, 2),
        (Mn::Fsqrt, U | OTHER, 0b11111, 16),
        (Mn::Scvtf, 0, 0b11101, 4),
        (Mn::Ucvtf, U, 0b11101, 4),
        (Mn::Fcvtzs, OTHER, 0b11011, 4),
        (Mn::Fcvtzu, U | OTHER, 0b11011, 4),
    ] {
        two(t, mn, size, [view; 2], FULL | width | bits, opcode).cost(cost);
    }
    // These multiply by a scalar.
    for (mn, result, bits) in [(Mn::Fmul, Out(view, 0), 0x4f80_9000), (Mn::Fmla, Tied(view), 0x4f80_1000)] {
        t.add(mn.key(size, Form::R), bits | width, &[result, In(view, 5), In(View::FirstLane(size), 16)]).cost(4);
    }
}
