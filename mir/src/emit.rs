//! Writing instructions: one set of methods for the builder, frontends and passes.

use smallvec::SmallVec;

use crate::{FloatCond, Function, Inst, InstData, IntCond, Op, Place, Signature, Type, Value, Values};

macro_rules! same_type_operations {
    ($($name:ident $op:ident($first:ident $(, $rest:ident)*);)*) => {$(
        #[doc = concat!("See [`Op::", stringify!($op), "`].")]
        fn $name(&mut self, $first: Value $(, $rest: Value)*) -> Value {
            let ty = self.ty($first);
            self.op(Op::$op, &[$first $(, $rest)*], ty)
        }
    )*};
}

/// Somewhere that instructions can be appended.
pub trait Emit {
    fn function(&mut self) -> &mut Function;

    /// Appends an instruction that is in no block.
    fn append(&mut self, inst: Inst);

    /// The place that new instructions get.
    fn place(&self) -> Place;

    /// The type that results take from this operand.
    fn ty(&mut self, value: Value) -> Type {
        self.function().ty(value)
    }

    fn emit(&mut self, mut data: InstData, result_types: &[Type]) -> Inst {
        data.place = self.place();
        let inst = self.function().add_inst(data, result_types);
        self.append(inst);
        inst
    }

    /// Any operation with one result.
    fn op(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        let inst = self.emit(InstData::new(op, args), &[ty]);
        self.function().result(inst)
    }

    /// Any operation with two results.
    fn op_pair(&mut self, op: Op, args: &[Value], types: [Type; 2]) -> (Value, Value) {
        let inst = self.emit(InstData::new(op, args), &types);
        let results = &self.function()[inst].results;
        (results[0], results[1])
    }

    /// An integer constant, wrapped to its type.
    fn int(&mut self, ty: Type, value: impl Into<i128>) -> Value {
        self.function().constant(ty, value.into())
    }

    /// A constant of `other`'s type.
    fn int_like(&mut self, other: Value, value: impl Into<i128>) -> Value {
        let ty = self.ty(other);
        self.int(ty, value)
    }

    fn bool(&mut self, value: bool) -> Value {
        self.int(Type::I1, value)
    }

    fn f32(&mut self, value: f32) -> Value {
        self.int(Type::F32, value.to_bits())
    }

    fn f64(&mut self, value: f64) -> Value {
        self.int(Type::F64, value.to_bits())
    }

    same_type_operations! {
        add Add(a, b); sub Sub(a, b); mul Mul(a, b);
        udiv UDiv(a, b); sdiv SDiv(a, b); urem URem(a, b); srem SRem(a, b);
        and And(a, b); or Or(a, b); xor Xor(a, b);
        shl Shl(a, count); lshr LShr(a, count); ashr AShr(a, count); rotl RotL(a, count); rotr RotR(a, count);
        clz Clz(a); ctz Ctz(a); popcnt Popcnt(a); bswap Bswap(a);
        fadd FAdd(a, b); fsub FSub(a, b); fmul FMul(a, b); fdiv FDiv(a, b);
        fneg FNeg(a); fabs FAbs(a); fsqrt FSqrt(a);
        ptradd PtrAdd(pointer, bytes); opaque Opaque(a);
        permute Permute(vector, indices); fma Fma(a, b, c);
        muladd52lo MulAdd52Low(sum, a, b); muladd52hi MulAdd52High(sum, a, b);
    }

    /// A two-operand integer operation whose second operand is a constant.
    fn op_imm(&mut self, op: Op, a: Value, constant: impl Into<i128>) -> Value {
        let (ty, b) = (self.ty(a), self.int_like(a, constant));
        self.op(op, &[a, b], ty)
    }

    fn not(&mut self, a: Value) -> Value {
        self.op_imm(Op::Xor, a, -1)
    }

    fn neg(&mut self, a: Value) -> Value {
        let zero = self.int_like(a, 0);
        self.sub(zero, a)
    }

    /// The sum and the carry out.
    fn addc(&mut self, a: Value, b: Value, carry: Value) -> (Value, Value) {
        let ty = self.ty(a);
        self.op_pair(Op::AddC, &[a, b, carry], [ty, Type::I1])
    }

    /// The difference and the borrow out.
    fn subb(&mut self, a: Value, b: Value, borrow: Value) -> (Value, Value) {
        let ty = self.ty(a);
        self.op_pair(Op::SubB, &[a, b, borrow], [ty, Type::I1])
    }

    /// The low and the high half of the unsigned product.
    fn umulw(&mut self, a: Value, b: Value) -> (Value, Value) {
        let ty = self.ty(a);
        self.op_pair(Op::UMulW, &[a, b], [ty, ty])
    }

    /// The low and the high half of the signed product.
    fn smulw(&mut self, a: Value, b: Value) -> (Value, Value) {
        let ty = self.ty(a);
        self.op_pair(Op::SMulW, &[a, b], [ty, ty])
    }

    fn icmp(&mut self, cond: IntCond, a: Value, b: Value) -> Value {
        let ty = self.ty(a).condition();
        self.op(Op::ICmp(cond), &[a, b], ty)
    }

    fn icmp_imm(&mut self, cond: IntCond, a: Value, constant: impl Into<i128>) -> Value {
        let b = self.int_like(a, constant);
        self.icmp(cond, a, b)
    }

    fn fcmp(&mut self, cond: FloatCond, a: Value, b: Value) -> Value {
        let ty = self.ty(a).condition();
        self.op(Op::FCmp(cond), &[a, b], ty)
    }

    fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        let ty = self.ty(if_true);
        self.op(Op::Select, &[condition, if_true, if_false], ty)
    }

    fn zext(&mut self, a: Value, to: Type) -> Value {
        self.op(Op::ZExt, &[a], to)
    }

    fn sext(&mut self, a: Value, to: Type) -> Value {
        self.op(Op::SExt, &[a], to)
    }

    fn trunc(&mut self, a: Value, to: Type) -> Value {
        self.op(Op::Trunc, &[a], to)
    }

    /// Extends an integer, truncates it or leaves it, as its width requires.
    fn resize(&mut self, a: Value, to: Type, signed: bool) -> Value {
        match self.ty(a).int_bits().cmp(&to.int_bits()) {
            std::cmp::Ordering::Equal => a,
            std::cmp::Ordering::Greater => self.trunc(a, to),
            std::cmp::Ordering::Less => self.op(if signed { Op::SExt } else { Op::ZExt }, &[a], to),
        }
    }

    fn load(&mut self, ty: Type, pointer: Value, offset: i32) -> Value {
        let inst = self.emit(InstData::new(Op::Load, &[pointer]).with_offset(offset), &[ty]);
        self.function().result(inst)
    }

    fn store(&mut self, value: Value, pointer: Value, offset: i32) {
        self.emit(InstData::new(Op::Store, &[value, pointer]).with_offset(offset), &[]);
    }

    /// The vector of type `ty` with this value in every lane.
    fn splat(&mut self, value: Value, ty: Type) -> Value {
        // The builder reports a value of another function later.
        let is_own = (value.as_u32() as usize) < self.function().value_count();
        match is_own.then(|| self.function().signed(value)).flatten() {
            Some(constant) => self.int(ty, constant),
            None => self.op(Op::Splat, &[value], ty),
        }
    }

    fn extract(&mut self, vector: Value, lane: usize) -> Value {
        let (ty, lane) = (self.ty(vector), self.int(Type::I8, lane as u8));
        self.op(Op::Extract, &[vector, lane], ty.lane())
    }

    fn insert(&mut self, vector: Value, value: Value, lane: usize) -> Value {
        let (ty, lane) = (self.ty(vector), self.int(Type::I8, lane as u8));
        self.op(Op::Insert, &[vector, value, lane], ty)
    }

    /// `source` says, for each lane of the result, which of the lanes of `a` and then `b` it takes.
    fn shuffle(&mut self, a: Value, b: Value, source: impl Fn(usize) -> usize) -> Value {
        let (ty, mut args) = (self.ty(a), Values::from_slice(&[a, b]));
        args.extend((0..ty.lanes()).map(|lane| self.int(Type::I8, source(lane) as u8)));
        self.op(Op::Shuffle, &args, ty)
    }

    fn masked_load(&mut self, ty: Type, mask: Value, pointer: Value, offset: i32) -> Value {
        let inst = self.emit(InstData::new(Op::MaskedLoad, &[mask, pointer]).with_offset(offset), &[ty]);
        self.function().result(inst)
    }

    fn masked_store(&mut self, vector: Value, mask: Value, pointer: Value, offset: i32) {
        self.emit(InstData::new(Op::MaskedStore, &[vector, mask, pointer]).with_offset(offset), &[]);
    }

    /// Calls a symbol's address or any other pointer.
    fn call(&mut self, callee: Value, signature: Signature, args: &[Value]) -> Values {
        let types: SmallVec<[Type; 2]> = signature.result_types().collect();
        let mut data = InstData::new(Op::Call(self.function().signatures.push(signature)), &[callee]);
        data.args.extend_from_slice(args);
        let inst = self.emit(data, &types);
        self.function()[inst].results.clone()
    }
}

/// A list of instructions under construction, for a pass to put in a block.
pub struct Sequence<'a> {
    pub f: &'a mut Function,
    pub insts: Vec<Inst>,
    pub place: Place,
}

impl<'a> Sequence<'a> {
    pub fn new(f: &'a mut Function, place: Place) -> Self {
        Self { f, insts: Vec::new(), place }
    }

    /// Runs `write`, and puts what it emits before the block's terminator.
    pub fn at_end<T>(f: &mut Function, block: crate::Block, write: impl FnOnce(&mut Sequence) -> T) -> T {
        let terminator = f.terminator(block);
        let mut insts = std::mem::take(&mut f[block].insts);
        insts.pop();
        let mut out = Sequence { place: f[terminator].place, f, insts };
        let result = write(&mut out);
        out.insts.push(terminator);
        out.f[block].insts = out.insts;
        result
    }

    /// Rebuilds a block. `visit` gets each instruction in turn, and appends it, something else, or nothing.
    pub fn rebuild(f: &mut Function, block: crate::Block, mut visit: impl FnMut(&mut Sequence, Inst)) {
        let old = std::mem::take(&mut f[block].insts);
        let mut out = Sequence { f, insts: Vec::with_capacity(old.len() + 4), place: Place::default() };
        for inst in old {
            out.place = out.f[inst].place;
            visit(&mut out, inst);
        }
        out.f[block].insts = out.insts;
    }
}

impl Emit for Sequence<'_> {
    #[inline]
    fn function(&mut self) -> &mut Function {
        self.f
    }

    #[inline]
    fn append(&mut self, inst: Inst) {
        self.insts.push(inst);
    }

    #[inline]
    fn place(&self) -> Place {
        self.place
    }
}
