//! Selects operations that work lane by lane.

use flagmir_mir::{Def, Emit, FloatCond, Inst, InstData, IntCond, Item, Op, Result, Type, Value, VectorOp, ensure};

use super::rows::{Masking, Source, V};
use super::support::{by_size, family, supports};
use super::{register_type, with_address};
use crate::x86_64::Level;
use crate::x86_64::select::Selector;
use crate::x86_64::table::{Form, Mn, Size, Write};

/// An instruction whose last source is still to be placed.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub family: V,
    /// Says how wide the instruction is.
    pub width: Type,
    pub result: Type,
    pub masking: Masking,
}

impl Shape {
    pub fn new(family: V, ty: Type) -> Self {
        Self { family, width: ty, result: ty, masking: Masking::None }
    }

    pub fn masked(self, masking: Masking) -> Self {
        Self { masking, ..self }
    }
}

impl Selector<'_, '_> {
    pub(in crate::x86_64) fn select_vector(&mut self, inst: Inst, operation: VectorOp) -> Result<Option<Value>> {
        let VectorOp { op, from, to, by_constant } = operation;
        ensure!(supports(self.x86, operation), "this CPU cannot do `{}` on {from}", op.name());
        let f = self.f();
        let [a, b, c] = [0, 1, 2].map(|index| f.arg(inst, index.min(f[inst].args.len() - 1)));
        let shape = family(self.x86, operation)
            .map(|family| Shape { width: if to.bits(0) > from.bits(0) { to } else { from }, ..Shape::new(family, to) });
        let lane_bits = from.lane().bits(0);
        Ok(Some(match (op, shape) {
            (Op::Load | Op::Store | Op::MaskedLoad | Op::MaskedStore, _) => return Ok(self.access_vector(inst, to)),
            (Op::Bitcast, _) if !to.is_vector() => self.plain(V::Ktobits, from, &[a], to),
            (Op::Bitcast, _) if !from.is_vector() => self.plain(V::Kfrombits, to, &[a], to),
            (Op::Opaque | Op::Bitcast, _) => a,
            (Op::Splat, _) => self.splat(a, to),
            (Op::Extract, _) => self.extract(a, b, from),
            (Op::Insert, _) => self.insert([a, b, c], to),
            (Op::Shuffle, _) => self.shuffle(inst, to),
            (Op::Select, _) => self.choose([a, b, c], to),
            (Op::ZExt | Op::SExt, None) => {
                let ones = self.s.out.int(to, if op == Op::ZExt { 1 } else { -1 });
                self.keep_selected(a, ones, to)
            }
            (_, None) => unreachable!("every other supported operation has a family"),
            (Op::And | Op::Or | Op::Xor, Some(shape)) => self.vector_logic(op, shape, [a, b]),
            (Op::FNeg | Op::FAbs, Some(shape)) => {
                let bits = self.s.out.int(to, (1i128 << (lane_bits - 1)) - i128::from(op == Op::FAbs));
                self.vector(shape, &[a], bits, None)
            }
            (Op::ICmp(cond), Some(shape)) => self.integer_mask(cond, shape, [a, b]),
            (Op::FCmp(cond), Some(shape)) => self.floats_mask(cond, shape, [a, b]),
            (Op::Shl | Op::LShr | Op::AShr, Some(shape)) if by_constant => {
                let count = f.unsigned(b).unwrap_or(0) % u128::from(lane_bits);
                self.with_byte(shape.family, to, &[a], count as usize)
            }
            (Op::Shl | Op::LShr | Op::AShr, Some(shape)) => {
                let counts = self.reduced_counts(b, to);
                self.vector(shape, &[a], counts, None)
            }
            (Op::Permute, Some(shape)) => self.vector(shape, &[b], a, None),
            (Op::Fma, Some(shape)) => self.accumulate(shape, c, [a, b]),
            (Op::MulAdd52Low | Op::MulAdd52High, Some(shape)) => self.accumulate(shape, a, [b, c]),
            (_, Some(shape)) if f[inst].args.len() == 1 => self.vector(shape, &[], a, None),
            (_, Some(shape)) => {
                let [a, b] = if op.commutes() { self.memory_last([a, b]) } else { [a, b] };
                self.vector(shape, &[a], b, None)
            }
        }))
    }

    /// An instruction on registers.
    pub(super) fn plain(&mut self, family: V, width: Type, args: &[Value], ty: Type) -> Value {
        self.s.out.make(self.x86.vector_inst(family, width, args), ty)
    }

    pub(super) fn with_byte(&mut self, family: V, ty: Type, args: &[Value], byte: usize) -> Value {
        let byte = self.s.out.int(Type::I64, byte as u8);
        self.plain(family, ty, &[args, &[byte]].concat(), ty)
    }

    /// The load that can stand for the value in the current instruction, and how.
    fn in_memory(&self, value: Value) -> Option<(Inst, Source)> {
        match self.s.local(value, Op::Splat).filter(|_| self.s.has_one_use(value)) {
            Some([lane]) => Some((self.s.foldable_load(lane)?, Source::Broadcast)),
            None => Some((self.s.foldable_load(value)?, Source::Memory)),
        }
    }

    /// An instruction whose last source comes from memory if it can.
    pub(super) fn vector(&mut self, shape: Shape, first: &[Value], last: Value, byte: Option<usize>) -> Value {
        let Shape { family, width, result, masking } = shape;
        let (byte, ty) = (byte.map(|byte| self.s.out.int(Type::I64, byte as u8)), self.f().ty(last));
        // A short vector's instruction would read beyond it.
        let is_whole = width.bits(0) >= 128 || !ty.is_vector();
        let folded = self.in_memory(last).filter(|_| is_whole).and_then(|(load, source)| {
            let opcode = family.find(self.x86.level, width.bits(0), source, masking)?;
            (source == Source::Memory || family.broadcasts(ty.lane().bits(0))).then_some((load, opcode))
        });
        let data = match folded {
            Some((load, opcode)) => with_address(opcode, first, self.memory_operand(load), byte.as_slice()),
            None => {
                let opcode = self.x86.vector_row(family, width, Source::Register, masking);
                InstData::new(Op::Machine(opcode), &[first, &[last], byte.as_slice()].concat())
            }
        };
        self.s.out.make(data, result)
    }

    fn memory_last(&self, [a, b]: [Value; 2]) -> [Value; 2] {
        let rank =
            |value| (self.in_memory(value).is_some(), !self.f().is_computed(value) || !self.s.has_one_use(value));
        if rank(a) > rank(b) { [b, a] } else { [a, b] }
    }

    fn accumulate(&mut self, shape: Shape, sum: Value, factors: [Value; 2]) -> Value {
        let [a, b] = self.memory_last(factors);
        self.vector(shape, &[sum, a], b, None)
    }

    /// The operands of `op`, if it makes the value in this block for the current instruction alone.
    fn only_use<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.s.local(value, op).filter(|_| self.s.has_one_use(value))
    }

    fn access_vector(&mut self, inst: Inst, ty: Type) -> Option<Value> {
        let (op, first, address) = (self.f()[inst].op, self.f().arg(inst, 0), self.memory_operand(inst));
        let mut data = match op {
            Op::Load => super::load(self.x86, ty, address),
            Op::Store => super::store(self.x86, ty, first, address),
            _ => {
                let mut mask = self.f().arg(inst, usize::from(op == Op::MaskedStore));
                if ty.bits(0) < 128 {
                    // The instruction has more lanes than the mask.
                    mask = self.plain(V::Kmovb, ty.condition(), &[mask], ty.condition());
                }
                if op == Op::MaskedLoad {
                    let family = by_size(ty, [V::Movdqu8, V::Movdqu16, V::Movdqu32, V::Movdqu64]);
                    with_address(
                        self.x86.vector_row(family, ty, Source::Memory, Masking::Zeroes),
                        &[mask],
                        address,
                        &[],
                    )
                } else {
                    let family = by_size(ty, [V::Storedqu8, V::Storedqu16, V::Storedqu32, V::Storedqu64]);
                    let opcode = self.x86.vector_row(family, ty, Source::Register, Masking::Selects);
                    with_address(opcode, &[mask], address, &[first])
                }
            }
        };
        data.volatile = self.f()[inst].volatile;
        if matches!(op, Op::Load | Op::MaskedLoad) {
            return Some(self.s.out.make(data, ty));
        }
        self.s.out.emit(data, &[]);
        None
    }

    /// Shift counts modulo the lanes' width: the instructions give zero beyond it.
    fn reduced_counts(&mut self, counts: Value, ty: Type) -> Value {
        let (f, limit) = (self.f(), ty.lane().bits(0));
        let is_masked = f
            .made_by(counts, Op::And)
            .is_some_and(|[_, mask]| f.unsigned(mask).is_some_and(|mask| mask < limit.into()));
        let table = f.producer(counts).filter(|&load| f[load].op == Op::Load && f[load].offset == 0).and_then(|load| {
            let Def::Symbol(symbol) = f.def(f[load].args[0]) else { return None };
            let symbol = &self.s.symbols[symbol];
            symbol.data.as_ref().filter(|data| !data.writable && symbol.linkage == flagmir_mir::Linkage::Private)
        });
        let is_small = |lane: &[u8]| u16::from(lane[0]) < limit && lane[1..].iter().all(|&byte| byte == 0);
        if is_masked
            || table.is_some_and(|data| matches!(&data.items[..], [Item::Bytes(bytes)] if bytes.chunks(usize::from(limit / 8)).all(is_small)))
        {
            return counts;
        }
        let mask = self.s.out.int(ty, limit - 1);
        self.plain(V::Pand, ty, &[counts, mask], ty)
    }

    /// The operation and the operands of logic that is part of a formula for the current instruction alone.
    fn logic_in(&self, value: Value) -> Option<(Op, [Value; 2])> {
        let op = self.f()[self.s.local_producer(value)?].op;
        let operands = matches!(op, Op::And | Op::Or | Op::Xor).then(|| self.s.local(value, op))??;
        let is_complement = op == Op::Xor && self.f().signed(operands[1]) == Some(-1);
        (self.s.has_one_use(value) || is_complement).then_some((op, operands))
    }

    /// Adds the values that a formula reads, `depth` operations down at most.
    fn find_sources(&self, value: Value, depth: u32, sources: &mut Vec<Value>) {
        match self.logic_in(value).filter(|_| depth > 0) {
            Some((_, operands)) => {
                operands.into_iter().for_each(|operand| self.find_sources(operand, depth - 1, sources))
            }
            None => sources.extend((!sources.contains(&value) && self.f().signed(value) != Some(-1)).then_some(value)),
        }
    }

    /// Each source is its column of the table.
    fn truth_table(&self, op: Op, operands: [Value; 2], sources: &[Value]) -> usize {
        let [x, y] = operands.map(|operand| match sources.iter().position(|&source| source == operand) {
            Some(at) => [0xf0, 0xcc, 0xaa][at],
            None => self.logic_in(operand).map_or(0xff, |(op, operands)| self.truth_table(op, operands, sources)),
        });
        match op {
            Op::And => x & y,
            Op::Or => x | y,
            _ => x ^ y,
        }
    }

    /// The deepest formula of just three sources, as one instruction.
    fn ternary_logic(&mut self, op: Op, operands: [Value; 2], ty: Type) -> Option<Value> {
        let with_depths = |depths: [u32; 2]| {
            let mut sources = Vec::new();
            (0..2).for_each(|side| self.find_sources(operands[side], depths[side], &mut sources));
            (sources.len() == 3).then_some(sources)
        };
        let mut sources = [[3, 3], [2, 2], [1, 1], [1, 0], [0, 1]].into_iter().find_map(with_depths)?;
        // The first is overwritten, so it is best unshared.
        sources.sort_by_key(|&source| {
            (self.in_memory(source).is_some(), !self.f().is_computed(source) || !self.s.has_one_use(source))
        });
        let table = self.truth_table(op, operands, &sources);
        Some(self.vector(Shape::new(V::Pternlog, ty), &sources[..2], sources[2], Some(table)))
    }

    fn vector_logic(&mut self, op: Op, shape: Shape, [a, b]: [Value; 2]) -> Value {
        let (ty, has_masks) = (shape.result, self.x86.has_mask_registers());
        let on_masks = ty.is_mask() && has_masks;
        if let Some(value) = (has_masks && !on_masks).then(|| self.ternary_logic(op, [a, b], ty)).flatten() {
            return value;
        }
        for [inner, other] in [[a, b], [b, a]] {
            let complement = self.s.local(inner, Op::Xor).filter(|&[_, ones]| self.f().signed(ones) == Some(-1));
            if let (Op::And, Some([inverted, _])) = (op, complement) {
                return self.plain(if on_masks { V::Kandn } else { V::Pandn }, ty, &[inverted, other], ty);
            }
            if on_masks && op == Op::Xor && self.f().signed(other) == Some(-1) {
                return self.plain(V::Knot, ty, &[inner], ty);
            }
        }
        let [a, b] = self.memory_last([a, b]);
        self.vector(shape, &[a], b, None)
    }

    fn integer_mask(&mut self, cond: IntCond, shape: Shape, [a, b]: [Value; 2]) -> Value {
        use IntCond::*;
        if self.x86.has_mask_registers() {
            let predicate = [Eq, Ult, Ule, Eq, Ne, Uge, Ugt].iter().position(|&known| known == cond.unsigned());
            return self.vector(shape, &[a], b, predicate);
        }
        let (ty, is_inverted) = (shape.width, matches!(cond.unsigned(), Ne | Ule | Uge));
        let mut operands = if matches!(cond.unsigned(), Ult | Uge) { [b, a] } else { [a, b] };
        if matches!(cond, Ult | Ule | Ugt | Uge) {
            let sign = self.s.out.int(ty, 1i128 << (ty.lane().bits(0) - 1));
            operands = operands.map(|operand| self.plain(V::Pxor, ty, &[operand, sign], ty));
        }
        let mask = self.plain(shape.family, ty, &operands, shape.result);
        let ones = self.s.out.int(shape.result, -1);
        if is_inverted { self.plain(V::Pxor, ty, &[mask, ones], shape.result) } else { mask }
    }

    fn floats_mask(&mut self, cond: FloatCond, shape: Shape, [a, b]: [Value; 2]) -> Value {
        use FloatCond::*;
        const PREDICATES: [(FloatCond, usize); 10] =
            [(Oeq, 0), (Olt, 17), (Ole, 18), (Uno, 3), (Une, 4), (Uge, 21), (Ugt, 22), (Ord, 7), (Ueq, 8), (One, 12)];
        let find = |cond| PREDICATES.iter().find(|known| known.0 == cond).map(|known| known.1);
        let (predicate, a, b) = if find(cond).is_some() { (find(cond), a, b) } else { (find(cond.swapped()), b, a) };
        // SSE has no forms that stay quiet on a NaN.
        let kept = if self.x86.level == Level::Baseline { 7 } else { 31 };
        self.vector(shape, &[a], b, predicate.map(|predicate| predicate & kept))
    }

    /// The lanes that the mask selects, and zero in the others.
    fn keep_selected(&mut self, mask: Value, value: Value, ty: Type) -> Value {
        if !self.x86.has_mask_registers() {
            return self.plain(V::Pand, ty, &[mask, value], ty);
        }
        if let Some([source, indices]) = self.only_use(value, Op::Permute)
            && let Some(family) = family(self.x86, VectorOp::on(Op::Permute, ty))
        {
            return self.vector(Shape::new(family, ty).masked(Masking::Zeroes), &[mask, indices], source, None);
        }
        let family = by_size(ty, [V::Movdqu8, V::Movdqu16, V::Movdqu32, V::Movdqu64]);
        self.vector(Shape::new(family, ty).masked(Masking::Zeroes), &[mask], value, None)
    }

    /// MIN and MAX give their second operand unless the strict comparison holds, just as these selects do.
    fn extreme(&self, [mask, if_true, if_false]: [Value; 3], ty: Type) -> Option<V> {
        let compare = self.s.local_producer(mask)?;
        let Op::FCmp(cond @ (FloatCond::Olt | FloatCond::Ogt)) = self.f()[compare].op else { return None };
        let [a, b] = self.f().args(compare);
        let is_least = (cond == FloatCond::Olt) == (a == if_true);
        let [single, double] = if is_least { [V::Minps, V::Minpd] } else { [V::Maxps, V::Maxpd] };
        ([a, b] == [if_true, if_false] || [b, a] == [if_true, if_false])
            .then(|| by_size(ty, [single, single, single, double]))
    }

    pub(super) fn choose(&mut self, [mask, if_true, if_false]: [Value; 3], ty: Type) -> Value {
        let has_masks = self.x86.has_mask_registers();
        if let Some(family) = self.extreme([mask, if_true, if_false], ty) {
            return self.vector(Shape::new(family, ty), &[if_true], if_false, None);
        }
        if self.f().is_zero(if_false) && !ty.is_mask() {
            return self.keep_selected(mask, if_true, ty);
        }
        if !has_masks || ty.is_mask() {
            return self.choose_bits([mask, if_true, if_false], ty);
        }
        for op in [Op::Add, Op::Sub] {
            if let Some([a, b]) = self.only_use(if_true, op)
                && let Some(family) = family(self.x86, VectorOp::on(op, ty))
            {
                let [a, b] = if op == Op::Add { self.memory_last([a, b]) } else { [a, b] };
                return self.vector(Shape::new(family, ty).masked(Masking::Merges), &[if_false, mask, a], b, None);
            }
        }
        self.blend([mask, if_true, if_false], ty)
    }

    /// By a mask register.
    pub(super) fn blend(&mut self, [mask, if_true, if_false]: [Value; 3], ty: Type) -> Value {
        let family = by_size(ty, [V::Pblendmb, V::Pblendmw, V::Pblendmd, V::Pblendmq]);
        let opcode = self.x86.vector_row(family, ty, Source::Register, Masking::Selects);
        self.s.out.make(InstData::new(Op::Machine(opcode), &[mask, if_false, if_true]), ty)
    }

    /// By a mask that is held as its operands are.
    pub(super) fn choose_bits(&mut self, [mask, if_true, if_false]: [Value; 3], ty: Type) -> Value {
        let [and, and_not, or] = match register_type(self.x86, ty).is_mask() {
            true => [V::Kand, V::Kandn, V::Kor],
            false if self.x86.level == Level::Baseline => [V::Pand, V::Pandn, V::Por],
            false => return self.plain(V::Pblendvb, ty, &[if_false, if_true, mask], ty),
        };
        let (chosen, other) =
            (self.plain(and, ty, &[if_true, mask], ty), self.plain(and_not, ty, &[mask, if_false], ty));
        self.plain(or, ty, &[chosen, other], ty)
    }

    /// All ones if the bit is set, in a general register.
    pub(super) fn spread_bit(&mut self, bit: Value) -> Value {
        let word = self.s.out.make(Mn::Movzx.key(Size::B, Form::R).with(&[bit]), Type::I64);
        self.s.out.make(Mn::Neg.key(Size::Q, Form::R).with(&[word]), Type::I64)
    }
}
