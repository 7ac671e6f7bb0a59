//! Computes vectors on the operand stack.

use flagmir_mir::{FloatCond, Inst, Op, Type, Value};
use wasm_encoder::Instruction::*;
use wasm_encoder::ValType;

use super::Writer;
use crate::wasm::simd::{self, lane_bytes, lane_integer};

impl Writer<'_> {
    fn on_lanes(&mut self, op: Op, lane: Type) {
        self.emit(simd::on_lanes(op, lane, 0).expect("the function was checked"));
    }

    /// Rearranges the bytes of the top of the stack.
    fn swizzle(&mut self, source: impl Fn(usize) -> usize) {
        let copy = self.scratch(ValType::V128, 0);
        self.emit_all([LocalTee(copy), LocalGet(copy), simd::shuffle(|at| source(at) % 16)]);
    }

    /// Extends or truncates the lanes of the top of the stack, from one number of bytes to another.
    fn resize_lanes(&mut self, from: usize, to: usize, extension: Op) {
        if to < from {
            self.swizzle(|at| at / to * from + at % to);
        }
        (from.ilog2()..to.ilog2()).for_each(|step| self.on_lanes(extension, Type::Int(8 << step)));
    }

    fn shift_lanes(&mut self, op: Op, lane: Type, count: i128) {
        self.constant(Type::I32, count & i128::from(lane.bits(0) - 1));
        self.on_lanes(op, lane);
    }

    /// Pushes a value for a lane of this vector, and gives its type there.
    fn push_lane(&mut self, value: Value, vector: Type) -> Type {
        if !vector.is_mask() {
            self.push(value);
            return vector.lane();
        }
        self.push_extended(value, self.wasm.holder(lane_integer(vector)), true);
        lane_integer(vector)
    }

    /// Pushes the result of an instruction that takes or gives a vector, other than a load.
    pub(super) fn compute_vector(&mut self, inst: Inst) {
        let f = self.f;
        let (op, args, a) = (f[inst].op, &f[inst].args, f.arg(inst, 0));
        let (from, to, last) = (f.ty(a), f.ty(f.result(inst)), f.signed(args[args.len() - 1]).unwrap_or(0));
        match op {
            Op::Splat => {
                if let Some(load) = self.trees.producer(f, a).filter(|&load| f[load].op == Op::Load && !to.is_mask()) {
                    return self.load_splat(load);
                }
                let lane = self.push_lane(a, to);
                return self.on_lanes(op, lane);
            }
            Op::Select => {
                [args[1], args[2], a].into_iter().for_each(|arg| self.push(arg));
                self.resize_lanes(lane_bytes(from), lane_bytes(to), Op::SExt);
                return self.emit(V128Bitselect);
            }
            Op::ICmp(_) | Op::FCmp(_) => {
                self.compare_lanes(op, f.args(inst));
                return self.resize_lanes(lane_bytes(from), lane_bytes(to), Op::SExt);
            }
            _ => self.push(a),
        }
        match op {
            Op::Bitcast if from.is_mask() => self.emit(if from.lanes() == 8 { I16x8Bitmask } else { I8x16Bitmask }),
            Op::Opaque | Op::Bitcast => {}
            Op::Extract if from.is_mask() => {
                self.emit(I8x16ExtractLaneU(last as u8 * lane_bytes(from) as u8));
                self.apply(Op::And, to, 1);
            }
            Op::Extract => self.code.extend(simd::on_lanes(op, to, last as u8)),
            Op::Insert => {
                let lane = self.push_lane(args[1], to);
                self.code.extend(simd::on_lanes(op, lane, last as u8));
            }
            Op::Shuffle => {
                let (lanes, bytes) = (to.lanes(), lane_bytes(to));
                let chosen =
                    |at: usize| args.get(2 + at / bytes).and_then(|&lane| f.unsigned(lane)).unwrap_or(0) as usize;
                self.push(args[1]);
                self.emit(simd::shuffle(|at| chosen(at) / lanes * 16 + chosen(at) % lanes * bytes + at % bytes));
            }
            Op::ZExt | Op::SExt | Op::Trunc => {
                self.resize_lanes(lane_bytes(from), lane_bytes(to), if op == Op::SExt { op } else { Op::ZExt });
                if from.is_mask() && op == Op::ZExt {
                    self.emit_all([simd::constant(to, 1), V128And]);
                } else if to.is_mask() {
                    [Op::Shl, Op::AShr].into_iter().for_each(|op| self.shift_lanes(op, lane_integer(to), -1));
                }
            }
            Op::Shl | Op::LShr | Op::AShr => self.shift_lanes(op, to.lane(), last),
            Op::RotL | Op::RotR => {
                let (left, copy) = (if op == Op::RotL { last } else { -last }, self.scratch(ValType::V128, 0));
                self.emit(LocalTee(copy));
                self.shift_lanes(Op::Shl, to.lane(), left);
                self.emit(LocalGet(copy));
                self.shift_lanes(Op::LShr, to.lane(), -left);
                self.emit(V128Or);
            }
            _ => {
                args[1..].iter().for_each(|&arg| self.push(arg));
                self.code.extend(simd::conversion(op, from, to).or(simd::on_lanes(op, to.lane(), 0)));
            }
        }
    }

    /// Pushes lanes of ones and zeros that are as wide as the operands'.
    fn compare_lanes(&mut self, op: Op, operands: [Value; 2]) {
        let ty = self.f.ty(operands[0]);
        let is_unsigned = matches!(op, Op::ICmp(cond) if !cond.is_signed() && !op.commutes());
        for operand in operands {
            self.push(operand);
            if is_unsigned && ty.lane() == Type::I64 {
                self.emit_all([simd::constant(ty, i64::MIN.into()), V128Xor]);
            }
        }
        let (Op::FCmp(cond), None) = (op, simd::on_lanes(op, ty.lane(), 0)) else {
            return self.on_lanes(op, ty.lane());
        };
        use FloatCond::*;
        let ordered = if matches!(cond, One | Ord) { cond } else { cond.inverse() };
        if matches!(ordered, One | Ord) {
            let [a, b] = [0, 1].map(|number| self.scratch(ValType::V128, number));
            self.emit_all([LocalSet(b), LocalSet(a)]);
            for test in [Olt, if ordered == One { Ogt } else { Oge }] {
                self.emit_all([LocalGet(a), LocalGet(b)]);
                self.on_lanes(Op::FCmp(test), ty.lane());
            }
            self.emit(V128Or);
        } else {
            self.on_lanes(Op::FCmp(ordered), ty.lane());
        }
        self.code.extend((ordered != cond).then_some(V128Not));
    }
}
