//! Operations done in another type: on single bits as logic, on narrow integers in wider ones, on pointers as integers.

use flagmir_mir::{Emit, IntCond, Op, Type, Value, Values};

use super::{Expander, bits_of};

impl Expander<'_> {
    pub(super) fn on_bits(&mut self, op: Op, args: &[Value], ty: Type) -> Option<Value> {
        let (a, b) = (args[0], args[args.len() - 1]);
        Some(match op {
            _ if ty != Type::I1 => return None,
            Op::Add | Op::Sub | Op::ICmp(IntCond::Ne) => self.xor(a, b),
            Op::Mul => self.and(a, b),
            Op::UDiv | Op::SDiv | Op::Popcnt | Op::Shl | Op::LShr | Op::AShr | Op::RotL | Op::RotR => a,
            Op::URem | Op::SRem => self.bool(false),
            Op::Clz | Op::Ctz => self.not(a),
            // Signed, a set bit is the lesser.
            Op::ICmp(IntCond::Ult | IntCond::Sgt) => {
                let is_clear = self.not(a);
                self.and(is_clear, b)
            }
            Op::ICmp(cond @ (IntCond::Ugt | IntCond::Slt)) => {
                return self.on_bits(Op::ICmp(cond.swapped()), &[b, a], ty);
            }
            Op::ICmp(cond) => {
                let opposite = self.on_bits(Op::ICmp(cond.inverse()), args, ty)?;
                self.not(opposite)
            }
            _ => return None,
        })
    }

    /// The operation in a wider type that has it.
    pub(super) fn in_supported_width(&mut self, op: Op, args: &[Value], ty: Type) -> Option<Value> {
        use Op::*;
        if matches!(op, RotL | RotR | ZExt | SExt | Trunc | Bitcast | IntToPtr) {
            return None;
        }
        let wide = self.supported_type(op, bits_of(ty) + 1)?;
        let (bits, extra) = (bits_of(ty), bits_of(wide) - bits_of(ty));
        let signed = matches!(op, SDiv | SRem | AShr) || matches!(op, ICmp(cond) if cond.is_signed());
        let mut args = Values::from_slice(args);
        for arg in &mut args[usize::from(op == Select)..] {
            *arg = self.resize(*arg, wide, signed);
        }
        match op {
            ICmp(_) => return Some(self.op(op, &args, Type::I1)),
            Shl | LShr | AShr => args[1] = self.op_imm(And, args[1], bits - 1),
            Ctz => args[0] = self.op_imm(Or, args[0], 1i128 << bits),
            _ => {}
        }
        let result = self.op(op, &args, wide);
        let result = match op {
            Clz => self.op_imm(Sub, result, extra),
            Bswap => self.op_imm(LShr, result, extra),
            _ => result,
        };
        Some(self.trunc(result, ty))
    }

    pub(super) fn product_in_wider_type(&mut self, op: Op, a: Value, b: Value) -> Option<(Value, Value)> {
        let (ty, bits) = (self.ty(a), self.width(a));
        if ty == Type::I1 {
            return Some((self.and(a, b), self.bool(false)));
        }
        let wide = self.supported_type(Op::Mul, 2 * bits)?;
        let [a, b] = [a, b].map(|value| self.resize(value, wide, op == Op::SMulW));
        let product = self.mul(a, b);
        let high = self.op_imm(Op::LShr, product, bits);
        Some((self.trunc(product, ty), self.trunc(high, ty)))
    }

    pub(super) fn on_addresses(&mut self, op: Op, args: &[Value]) -> Option<Value> {
        let ty = self.target.traits().offset_type();
        if op == Op::PtrToInt {
            return None;
        }
        let as_integer = |&arg| if self.ty(arg) == Type::Ptr { self.op(Op::PtrToInt, &[arg], ty) } else { arg };
        let args: Values = args.iter().map(as_integer).collect();
        let address = match op {
            Op::ICmp(_) => return Some(self.op(op, &args, Type::I1)),
            Op::PtrAdd => self.op(Op::Add, &args, ty),
            _ => self.op(op, &args, ty),
        };
        Some(self.op(Op::IntToPtr, &[address], Type::Ptr))
    }
}
