//! Vectors: their lanes, the typing rules of the operations that only they have, and their meaning.
//!
//! A vector's bits are its lanes' bits, lane 0 lowest. A constant of vector type has its number in every lane.

use smallvec::SmallVec;

use crate::eval::{Bits, evaluate};
use crate::{Function, Inst, Op, Type};

/// The type of a vector's elements. A vector of `I1` is a mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    I1,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl Lane {
    pub const ALL: [Lane; 7] = [Lane::I1, Lane::I8, Lane::I16, Lane::I32, Lane::I64, Lane::F32, Lane::F64];

    pub const fn ty(self) -> Type {
        [Type::I1, Type::I8, Type::I16, Type::I32, Type::I64, Type::F32, Type::F64][self as usize]
    }
}

impl Type {
    const MAX_VECTOR_BITS: u16 = 512;

    /// `lanes` values of this type, if that is a vector: a power of two from 2 to 64 of them, in at most 512 bits.
    pub fn times(self, lanes: usize) -> Option<Type> {
        let lane = Lane::ALL.into_iter().find(|lane| lane.ty() == self)?;
        let fits = (2..=64).contains(&lanes) && lanes * usize::from(self.bits(0)) <= Self::MAX_VECTOR_BITS.into();
        (fits && lanes.is_power_of_two()).then_some(Type::Vector(lane, lanes as u8))
    }

    #[inline]
    pub fn is_vector(self) -> bool {
        matches!(self, Type::Vector(..))
    }

    pub fn is_mask(self) -> bool {
        matches!(self, Type::Vector(Lane::I1, _))
    }

    /// The type of a vector's lanes, or any other type itself.
    #[inline]
    pub fn lane(self) -> Type {
        if let Type::Vector(lane, _) = self { lane.ty() } else { self }
    }

    /// 1 for what is no vector.
    pub fn lanes(self) -> usize {
        if let Type::Vector(_, lanes) = self { lanes.into() } else { 1 }
    }

    /// What comparing two values of this type gives: a mask, or `i1`.
    pub fn condition(self) -> Type {
        if let Type::Vector(_, lanes) = self { Type::Vector(Lane::I1, lanes) } else { Type::I1 }
    }
}

/// What a target is asked about an operation on vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VectorOp {
    pub op: Op,
    /// The type of the first operand; for a `select` or a load, that of the result.
    pub from: Type,
    /// The type of the result, or of the value that is stored.
    pub to: Type,
    /// Whether the last operand is a constant, which matters to shifts and rotations.
    pub by_constant: bool,
}

impl VectorOp {
    /// An operation that is no conversion.
    pub fn on(op: Op, ty: Type) -> Self {
        let to = match op {
            Op::ICmp(_) | Op::FCmp(_) => ty.condition(),
            Op::Extract => ty.lane(),
            _ => ty,
        };
        Self { op, from: if op == Op::Splat { ty.lane() } else { ty }, to, by_constant: false }
    }

    /// None for a portable instruction that has nothing to do with vectors.
    #[inline]
    pub fn of(f: &Function, inst: Inst) -> Option<Self> {
        let data = &f[inst];
        let first = f.ty(*data.args.first()?);
        let to = data.results.first().map_or(first, |&result| f.ty(result));
        (first.is_vector() || to.is_vector()).then(|| {
            let from = if matches!(data.op, Op::Select | Op::Load | Op::MaskedLoad) { to } else { first };
            Self { op: data.op, from, to, by_constant: f.signed(data.args[data.args.len() - 1]).is_some() }
        })
    }
}

pub(crate) type Lanes = SmallVec<[u64; 16]>;

pub(crate) fn split(bits: &Bits, ty: Type) -> Lanes {
    let (mut bytes, width) = ([0; 72], usize::from(ty.lane().bits(0)));
    bits.write_bytes(&mut bytes);
    let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| bytes[at / 8 + byte])) >> (at % 8);
    (0..ty.lanes()).map(|lane| word(lane * width) & u64::MAX >> (64 - width)).collect()
}

pub(crate) fn join(lanes: impl IntoIterator<Item = u64>, ty: Type) -> Bits {
    let (mut words, width) = ([0u64; 8], usize::from(ty.lane().bits(0)));
    for (at, lane) in (0..).step_by(width).zip(lanes).take(ty.lanes()) {
        words[at / 64] |= (lane & u64::MAX >> (64 - width)) << (at % 64);
    }
    Bits::from_bytes(&words.map(u64::to_le_bytes).as_flattened()[..ty.bytes(0) as usize], ty.bits(0))
}

/// Like [`evaluate`], where `from` or `to` is a vector.
pub(crate) fn evaluate_lanes(op: Op, from: Type, to: Type, args: &[Bits]) -> Option<Bits> {
    let number = |index: usize| args[index].low() as u64;
    match op {
        Op::Splat => return Some(join(std::iter::repeat(number(0)), to)),
        Op::Extract => return Some(split(&args[0], from)[number(1) as usize].into()),
        Op::Insert => {
            let mut lanes = split(&args[0], from);
            lanes[number(2) as usize] = number(1);
            return Some(join(lanes, to));
        }
        Op::Shuffle => {
            let both: Lanes = args[..2].iter().flat_map(|source| split(source, from)).collect();
            return Some(join((2..args.len()).map(|index| both[number(index) as usize]), to));
        }
        _ => {}
    }
    let type_of = |index: usize| if op == Op::Select && index > 0 { to } else { from };
    let args: SmallVec<[Lanes; 3]> = args.iter().enumerate().map(|(index, arg)| split(arg, type_of(index))).collect();
    let lane = |at: usize| {
        let arg = |index: usize| args[index][at];
        let low_52 = |bits: u128| bits & ((1 << 52) - 1);
        let product = || low_52(arg(1).into()) * low_52(arg(2).into());
        let (single, double) = (|index| f32::from_bits(arg(index) as u32), |index| f64::from_bits(arg(index)));
        Some(match op {
            Op::Permute => args[0][(arg(1) % from.lanes() as u64) as usize],
            Op::MulAdd52Low => arg(0).wrapping_add(low_52(product()) as u64),
            Op::MulAdd52High => arg(0).wrapping_add((product() >> 52) as u64),
            Op::Fma if from.lane() == Type::F32 => single(0).mul_add(single(1), single(2)).to_bits().into(),
            Op::Fma => double(0).mul_add(double(1), double(2)).to_bits(),
            _ => {
                let scalars: SmallVec<[Bits; 3]> = args.iter().map(|lanes| lanes[at].into()).collect();
                evaluate(op, from.lane(), to.lane(), 64, &scalars)?[0].low() as u64
            }
        })
    };
    Some(join((0..to.lanes()).map(lane).collect::<Option<Lanes>>()?, to))
}
