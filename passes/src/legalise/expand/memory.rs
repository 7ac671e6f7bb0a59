//! `memcpy`, `memmove` and `memset` as a few loads and stores or as calls, and accesses in another type.

use flagmir_mir::{Emit, Error, Inst, InstData, Linkage, Op, Signature, Type, Value, Values};
use smallvec::SmallVec;

use super::{Expander, bits_of};
use crate::Goal;

impl Expander<'_> {
    /// A load or store of a bit as one of a byte, and of a float or a pointer as one of an integer.
    pub(super) fn access(&mut self, inst: Inst) {
        let data = self.out.f[inst].clone();
        let value = self.out.f.resolve(if data.op == Op::Load { data.results[0] } else { data.args[0] });
        let ty = self.ty(value);
        let (stored, into, back) = match ty {
            Type::Ptr => (self.target.traits().offset_type(), Op::PtrToInt, Op::IntToPtr),
            Type::I1 => (Type::I8, Op::ZExt, Op::Trunc),
            _ => (Type::Int(bits_of(ty)), Op::Bitcast, Op::Bitcast),
        };
        self.attempt(data.op, ty, |this| {
            this.supported_type(data.op, bits_of(stored)).filter(|&supported| supported == stored)?;
            if data.op == Op::Load {
                let load = this.emit(InstData { results: Values::new(), ..data }, &[stored]);
                let loaded = this.op(back, &[this.out.f.result(load)], ty);
                this.out.f.replace(value, loaded);
            } else {
                this.out.f[inst].args[0] = this.op(into, &[value], stored);
                this.append(inst);
            }
            Some(())
        });
    }

    pub(super) fn bulk_memory(&mut self, inst: Inst) {
        let f = &*self.out.f;
        let (op, [to, source, length]) = (f[inst].op, f.args(inst));
        let word_bytes = u128::from(self.target.traits().word_bits / 8);
        let most_words = if self.goal == Goal::Size { 2 } else { 8 };
        match f.unsigned(length).filter(|&bytes| bytes <= most_words * word_bytes && !f[inst].volatile) {
            Some(0) => {}
            Some(bytes) => self.by_words(op, to, source, bytes as i32, 1 << bytes.min(word_bytes).ilog2()),
            None => self.call_library(op, to, source, length),
        }
    }

    /// Covers the bytes with accesses of one size; the last may overlap the one before.
    fn by_words(&mut self, op: Op, to: Value, source: Value, bytes: i32, size: i32) {
        let ty = Type::Int(8 * size as u16);
        let offsets = (0..bytes).step_by(size as usize).map(|offset| offset.min(bytes - size));
        let pattern = (op == Op::MemSet).then(|| self.repeated(source, ty));
        let mut held = SmallVec::<[(Value, i32); 8]>::new();
        for offset in offsets {
            let value = pattern.unwrap_or_else(|| self.load(ty, source, offset));
            if op == Op::MemMove { held.push((value, offset)) } else { self.store(value, to, offset) }
        }
        held.into_iter().for_each(|(value, offset)| self.store(value, to, offset));
    }

    /// An integer with this byte in each of its places.
    fn repeated(&mut self, byte: Value, ty: Type) -> Value {
        let wide = self.resize(byte, ty, false);
        if bits_of(ty) > 16 && self.supports(Op::Mul, ty) {
            return self.op_imm(Op::Mul, wide, (u128::MAX / 255) as i128);
        }
        (3..bits_of(ty).ilog2()).fold(wide, |pattern, step| {
            let raised = self.op_imm(Op::Shl, pattern, 1 << step);
            self.or(pattern, raised)
        })
    }

    fn call_library(&mut self, op: Op, to: Value, mut source: Value, length: Value) {
        let (name, traits) = (op.name(), self.target.traits());
        let symbol = self.symbols.declare(name);
        if self.symbols[symbol].linkage == Linkage::Private || self.symbols[symbol].data.is_some() {
            let message = format!("this needs the C function `{name}`, but the module has its own `@{name}`");
            self.failure.get_or_insert(Error::new(message).at(self.out.place));
        }
        if op == Op::MemSet {
            // C's `int`.
            source = self.zext(source, Type::Int(traits.pointer_bits.min(32)));
        }
        let signature = Signature::new(&[Type::Ptr, self.ty(source), traits.offset_type()], &[Type::Ptr]);
        let callee = self.out.f.symbol_address(symbol);
        self.call(callee, signature, &[to, source, length]);
    }
}
