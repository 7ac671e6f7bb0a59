//! Small programs that between them use each vector operation that a target has, on each type, with operands from
//! registers, memory and constants. They are run like the programs of [`crate::random`].

use flagmir_mir::target::Target;
use flagmir_mir::{
    Builder, Emit, FloatCond, IntCond, Lane, Linkage, Module, Op, Signature, Type, Value, Values, VectorOp,
};

use crate::random::{BUFFER_BYTES, Dice, ENTRY, Program};

/// Every vector type.
pub fn types() -> impl Iterator<Item = Type> {
    Lane::ALL.into_iter().flat_map(|lane| (1..=6).filter_map(move |power| lane.ty().times(1 << power)))
}

/// Every operation that the verifier accepts on vectors, but plain loads and stores, which all programs have.
pub fn operations() -> Vec<VectorOp> {
    use Op::*;
    let mut all = Vec::new();
    for ty in types() {
        let mut ops = vec![Select, Opaque, Splat, Extract, Insert, Shuffle];
        ops.extend([MaskedLoad, MaskedStore].iter().filter(|_| !ty.is_mask()));
        ops.extend([MulAdd52Low, MulAdd52High].iter().filter(|_| ty.lane() == Type::I64));
        if ty.lane().is_float() {
            ops.extend([FAdd, FSub, FMul, FDiv, FNeg, FAbs, FSqrt, Fma]);
            ops.extend(FloatCond::ALL.iter().copied().map(FCmp));
        } else {
            ops.extend([Add, Sub, Mul, And, Or, Xor, Shl, LShr, AShr, RotL, RotR, Clz, Ctz, Popcnt, Permute]);
            ops.extend(IntCond::ALL.iter().copied().map(ICmp));
            all.extend([Shl, LShr, AShr].map(|op| VectorOp { by_constant: true, ..VectorOp::on(op, ty) }));
        }
        all.extend(ops.into_iter().map(|op| VectorOp::on(op, ty)));
        let mut convert = |op, from, to| all.push(VectorOp { op, from, to, by_constant: false });
        if ty.is_mask() && ty.lanes() >= 8 {
            convert(Bitcast, ty, Type::Int(ty.bits(0)));
            convert(Bitcast, Type::Int(ty.bits(0)), ty);
        }
        for to in types().filter(|&to| to != ty) {
            let ops: &[Op] = match (ty.lane().is_float(), to.lane().is_float()) {
                _ if to.lanes() != ty.lanes() => &[],
                (true, true) => &[FConvert],
                (true, false) => &[FToSI, FToUI],
                (false, true) => &[SIToF, UIToF],
                _ if ty.bits(0) < to.bits(0) => &[ZExt, SExt],
                _ => &[Trunc],
            };
            let bitcast = (ty.bits(0) == to.bits(0) && !ty.is_mask() && !to.is_mask()).then_some(Bitcast);
            ops.iter().copied().chain(bitcast).for_each(|op| convert(op, ty, to));
        }
    }
    all
}

/// A program that uses the operation several times. None if the target has no way to make the masks that it needs.
pub fn program(target: &dyn Target, operation: VectorOp, seed: u64) -> Option<Program> {
    let mut module = Module::new();
    let b = Builder::new(&mut module, ENTRY, Signature::new(&[Type::Ptr], &[]));
    let (buffer, mut dice) = (b.params()[0], Dice(seed));
    let input = dice.bytes(BUFFER_BYTES);
    let mut writer = Writer { b, target, buffer, dice, input, operation, next_input: 0 };
    for round in 0..3 {
        writer.apply(BUFFER_BYTES as i32 - 64 * (round + 1))?;
    }
    writer.b.ret(&[]);
    writer.b.finish(Linkage::Public).expect("the program is valid");
    Some(Program { input: writer.input, module })
}

struct Writer<'a> {
    b: Builder<'a>,
    target: &'a dyn Target,
    buffer: Value,
    dice: Dice,
    input: Vec<u8>,
    operation: VectorOp,
    next_input: usize,
}

impl Writer<'_> {
    fn has(&self, op: Op, ty: Type) -> bool {
        self.target.supports_vector(VectorOp::on(op, ty))
    }

    /// A lane's bits. Floats are such that the operation gives no NaN, and no integer out of range.
    fn number(&mut self, ty: Type) -> i128 {
        let float = match self.operation.op {
            Op::FCmp(_) | Op::Select => self.dice.pick(&[0.0, -0.0, 1.0, 2.5, -2.5, f64::INFINITY, f64::NAN]),
            Op::FSqrt | Op::FToUI => f64::from(self.dice.below(1000)) / 7.9,
            _ => (f64::from(self.dice.below(1000)) - 500.5) / 3.97,
        };
        match ty.lane() {
            Type::F32 => (float as f32).to_bits().into(),
            Type::F64 => float.to_bits().into(),
            _ => self.dice.integer(ty.lane().bits(0)),
        }
    }

    fn loaded(&mut self, ty: Type) -> Value {
        let (at, size) = (self.next_input % 13 * 64, ty.lane().bytes(0) as usize);
        self.next_input += 1;
        // An input that is used again keeps what it has.
        for lane in (0..ty.lanes()).take_while(|_| self.next_input <= 13).collect::<Vec<_>>() {
            let bytes = self.number(ty).to_le_bytes();
            self.input[at + lane * size..][..size].copy_from_slice(&bytes[..size]);
        }
        self.b.load(ty, self.buffer, at as i32)
    }

    /// A vector whose comparison gives this mask.
    fn compared_type(&self, mask: Type) -> Option<Type> {
        let compares = |&ty: &Type| {
            self.has(if ty.lane().is_float() { Op::FCmp(FloatCond::Olt) } else { Op::ICmp(IntCond::Slt) }, ty)
        };
        types().filter(|ty| ty.lanes() == mask.lanes() && !ty.is_mask() && self.has(Op::Select, *ty)).find(compares)
    }

    fn operand(&mut self, ty: Type) -> Option<Value> {
        Some(match self.dice.below(8) {
            0 => {
                let number = self.number(ty);
                self.b.int(ty, number)
            }
            1 if ty.is_vector() && self.has(Op::Splat, ty) => {
                let lane = self.loaded(ty.lane());
                self.b.splat(lane, ty)
            }
            _ if ty.is_mask() => {
                let compared = self.compared_type(ty)?;
                let [a, b] = [self.loaded(compared), self.loaded(compared)];
                if compared.lane().is_float() {
                    self.b.fcmp(FloatCond::Olt, a, b)
                } else {
                    self.b.icmp(IntCond::Slt, a, b)
                }
            }
            2 => {
                let value = self.loaded(ty);
                self.b.opaque(value)
            }
            _ => self.loaded(ty),
        })
    }

    /// An operand that is itself often an operation, of the kinds that targets fuse with their users.
    fn compound(&mut self, ty: Type) -> Option<Value> {
        let (op, first) =
            (self.dice.pick(&[Op::And, Op::Or, Op::Xor, Op::Add, Op::Sub, Op::Permute]), self.operand(ty)?);
        if ty.lane().is_float() || !self.has(op, ty) {
            return Some(first);
        }
        let second = if self.dice.percent(25) { self.b.int(ty, -1) } else { self.operand(ty)? };
        Some(self.b.op(op, &[first, second], ty))
    }

    fn shuffled_lanes(&mut self, count: usize) -> Vec<usize> {
        let (start, group) = (self.dice.below(2 * count as u32) as usize, 1 << self.dice.below(count.ilog2()));
        let (kind, choices) =
            (self.dice.below(5), self.dice.bytes(count).iter().map(|_| self.dice.bits() as usize).collect::<Vec<_>>());
        let source = |lane: usize| match kind {
            0 => start + lane,
            1 => lane + choices[lane] % 2 * count,
            2 => choices[lane / group] % count * group + lane % group,
            3 => (lane & !group) + start % 2 * group + if lane & group == 0 { 0 } else { count },
            _ => choices[lane],
        };
        (0..count).map(|lane| source(lane) % (2 * count)).collect()
    }

    fn apply(&mut self, output: i32) -> Option<()> {
        use Op::*;
        let VectorOp { op, from, to, by_constant } = self.operation;
        let lane = self.dice.below(from.lanes() as u32) as usize;
        let first = if matches!(op, And | Or | Xor | Select) { self.compound(from)? } else { self.operand(from)? };
        let mut result = match op {
            Extract => self.b.extract(first, lane),
            Insert => {
                let value = self.operand(from.lane())?;
                self.b.insert(first, value, lane)
            }
            Shuffle => {
                let (second, lanes) = (self.operand(from)?, self.shuffled_lanes(from.lanes()));
                self.b.shuffle(first, second, |lane| lanes[lane])
            }
            Select => {
                let other = if self.dice.percent(30) { self.b.int(to, 0) } else { self.operand(to)? };
                let cond = self.dice.pick(&[FloatCond::Olt, FloatCond::Ogt, FloatCond::Ole]);
                let mask = match to.lane().is_float() && self.dice.percent(60) && self.has(FCmp(cond), to) {
                    true if self.dice.percent(50) => self.b.fcmp(cond, first, other),
                    true => self.b.fcmp(cond, other, first),
                    false => self.operand(to.condition())?,
                };
                self.b.select(mask, first, other)
            }
            MaskedLoad => {
                let mask = self.operand(to.condition())?;
                self.b.masked_load(to, mask, self.buffer, 3)
            }
            MaskedStore => {
                let mask = self.operand(to.condition())?;
                self.b.masked_store(first, mask, self.buffer, output);
                return Some(());
            }
            _ => {
                let count = match op {
                    Fma | MulAdd52Low | MulAdd52High => 3,
                    ICmp(_) | FCmp(_) => 2,
                    FNeg | FAbs | FSqrt | Opaque | Clz | Ctz | Popcnt => 1,
                    _ => 1 + usize::from(from == to),
                };
                let mut args = Values::from_slice(&[first]);
                for _ in 1..count {
                    let count = self.dice.below(80);
                    let arg = if by_constant { self.b.int(from, count) } else { self.operand(from)? };
                    let is_shift = matches!(op, Shl | LShr | AShr | RotL | RotR) && !from.is_mask();
                    args.push(if is_shift && !by_constant && self.b.function().signed(arg).is_some() {
                        self.loaded(from)
                    } else {
                        arg
                    });
                }
                self.b.op(op, &args, to)
            }
        };
        if to.is_mask() {
            let shown = self.compared_type(to)?;
            let [yes, no] = [1, 2].map(|number| self.b.int(shown, number));
            result = self.b.select(result, yes, no);
        }
        self.b.store(result, self.buffer, output);
        Some(())
    }
}
