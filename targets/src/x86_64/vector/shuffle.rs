//! Selects operations that move values between lanes, and between vectors and scalars.

use flagmir_mir::target::Conventions;
use flagmir_mir::{Inst, Lane, Type, Value};

use super::rows::{Masking, V};
use super::select::Shape;
use super::support::by_size;
use super::{load, pooled, register_type};
use crate::x86_64::Level;
use crate::x86_64::select::Selector;
use crate::x86_64::table::Write;

const XMM: Type = Type::Vector(Lane::I64, 2);
const BROADCASTS: [V; 4] = [V::Pbroadcastb, V::Pbroadcastw, V::Pbroadcastd, V::Pbroadcastq];

/// The same shuffle in lanes `factor` times as wide, if it moves only whole ones.
fn in_groups(lanes: &[usize], factor: usize) -> Option<Vec<usize>> {
    let is_whole =
        |group: &[usize]| group[0].is_multiple_of(factor) && group.iter().copied().eq(group[0]..group[0] + factor);
    lanes.chunks(factor).map(|group| is_whole(group).then_some(group[0] / factor)).collect()
}

/// Fields of `bits` bits, the first lowest.
fn pack(fields: impl DoubleEndedIterator<Item = usize>, bits: usize) -> usize {
    fields.rev().fold(0, |packed, field| (packed << bits) | (field % (1 << bits)))
}

impl Selector<'_, '_> {
    fn constant_bytes(&mut self, bytes: Vec<u8>, ty: Type) -> Value {
        let address = pooled(self.s.out.f, self.s.symbols, bytes);
        self.s.out.make(load(self.x86, register_type(self.x86, ty), address), ty)
    }

    fn constant_lanes(&mut self, lanes: impl Iterator<Item = usize>, ty: Type) -> Value {
        let size = ty.lane().bytes(0) as usize;
        let mut bytes: Vec<u8> = lanes.flat_map(|lane| (lane as u64).to_le_bytes().into_iter().take(size)).collect();
        bytes.resize(bytes.len().max(16), 0);
        self.constant_bytes(bytes, ty)
    }

    /// With AVX-512, the family that takes this scalar to every lane.
    fn filler(&self, scalar: Value, ty: Type) -> V {
        let is_in_general = !ty.lane().is_float() && self.s.foldable_load(scalar).is_none();
        by_size(ty, if is_in_general { [V::Pfillb, V::Pfillw, V::Pfilld, V::Pfillq] } else { BROADCASTS })
    }

    pub(super) fn splat(&mut self, mut scalar: Value, ty: Type) -> Value {
        let mut held = ty;
        if ty.is_mask() {
            (scalar, held) = (self.spread_bit(scalar), register_type(self.x86, ty));
            if held.is_mask() {
                return self.plain(V::Kfrombits, ty, &[scalar], ty);
            }
        } else if self.x86.has_mask_registers() {
            return self.vector(Shape::new(self.filler(scalar, ty), ty), &[], scalar, None);
        } else if self.x86.level > Level::Baseline && self.s.foldable_load(scalar).is_some() {
            return self.vector(Shape::new(by_size(ty, BROADCASTS), ty), &[], scalar, None);
        }
        if !held.lane().is_float() {
            scalar = self.s.out.make(self.x86.copy(scalar, Type::I64, Type::F64), Type::F64);
        }
        if self.x86.level > Level::Baseline {
            return self.plain(by_size(held, BROADCASTS), held, &[scalar], ty);
        }
        for &family in by_size(held, [&[V::Punpcklbw, V::Punpcklwd][..], &[V::Punpcklwd], &[], &[]]) {
            scalar = self.plain(family, XMM, &[scalar, scalar], XMM);
        }
        self.with_byte(V::Pshufd, ty, &[scalar], by_size(held, [0, 0, 0, 0x44]))
    }

    pub(super) fn extract(&mut self, mut vector: Value, lane: Value, ty: Type) -> Value {
        let byte = self.f().unsigned(lane).unwrap_or(0) as usize * ty.lane().bytes(0) as usize;
        if byte >= 16 {
            vector = self.with_byte(V::Extracti128, ty, &[vector], byte / 16);
        }
        if !byte.is_multiple_of(16) {
            vector = self.with_byte(V::Psrldq, XMM, &[vector], byte % 16);
        }
        // The result needs a value of its own type: how much of a register is moved depends on that.
        self.s.out.make(self.x86.copy(vector, Type::F64, ty.lane()), ty.lane())
    }

    fn constant_mask(&mut self, bits: u64, ty: Type) -> Value {
        self.constant_bytes(bits.to_le_bytes().into(), ty.condition())
    }

    pub(super) fn insert(&mut self, [vector, scalar, lane]: [Value; 3], ty: Type) -> Value {
        let bit = 1 << self.f().unsigned(lane).unwrap_or(0);
        if self.x86.has_mask_registers() {
            let mask = self.constant_mask(bit, ty);
            let shape = Shape::new(self.filler(scalar, ty), ty).masked(Masking::Merges);
            return self.vector(shape, &[vector, mask], scalar, None);
        }
        let everywhere = self.splat(scalar, ty);
        self.blend_lanes([vector, everywhere], bit, ty)
    }

    /// Takes from `b` the lanes whose bits are set.
    fn blend_lanes(&mut self, [a, b]: [Value; 2], bits: u64, ty: Type) -> Value {
        let (words, bit) = (ty.lane().bytes(0) as usize / 4, |lane: usize| (bits >> lane) as usize & 1);
        if self.x86.level > Level::Baseline && words > 0 && ty.bits(0) <= 256 {
            return self.with_byte(V::Pblendd, ty, &[a, b], pack((0..8).map(|word| bit(word / words)), 1));
        }
        if self.x86.has_mask_registers() {
            let mask = self.constant_mask(bits, ty);
            return self.blend([mask, b, a], ty);
        }
        if ty.lanes() == 2 && words == 2 && bit(0) != bit(1) {
            return self.with_byte(V::Shufpd, ty, &[[a, b][bit(0)], [a, b][bit(1)]], 2);
        }
        let mask = self.constant_lanes((0..ty.lanes()).map(|lane| bit(lane).wrapping_neg()), ty);
        self.choose_bits([mask, b, a], ty)
    }

    pub(super) fn shuffle(&mut self, inst: Inst, ty: Type) -> Value {
        let (f, count) = (self.f(), ty.lanes());
        let sources: [Value; 2] = f.args(inst);
        let lanes: Vec<usize> = f[inst].args[2..].iter().map(|&lane| f.unsigned(lane).unwrap_or(0) as usize).collect();
        let from_second = pack(lanes.iter().map(|lane| lane / count), 1) as u64;
        if lanes.iter().enumerate().all(|(at, lane)| lane % count == at) {
            return self.blend_lanes(sources, from_second, ty);
        }
        if let Some(value) = self.shuffle_by_byte(sources, &lanes, ty) {
            return value;
        }
        if self.x86.has_mask_registers() {
            let indices = self.constant_lanes(lanes.into_iter(), ty);
            let family = by_size(ty, [V::Permt2b, V::Permt2w, V::Permt2d, V::Permt2q]);
            return self.plain(family, ty, &[sources[0], indices, sources[1]], ty);
        }
        let each = ty.lane().bytes(0) as usize / 4;
        let words = lanes.iter().flat_map(|lane| lane % count * each..(lane % count + 1) * each);
        let indices = (ty.bits(0) == 256).then(|| self.constant_lanes(words.clone(), Type::Vector(Lane::I32, 8)));
        let mut permute = |source| match indices {
            Some(indices) => self.plain(V::Permd, ty, &[indices, source], ty),
            None => self.with_byte(V::Pshufd, ty, &[source], pack(words.clone(), 2)),
        };
        if sources[0] == sources[1] || from_second == 0 {
            return permute(sources[0]);
        }
        let permuted = sources.map(permute);
        self.blend_lanes(permuted, from_second, ty)
    }

    /// The shuffles that one instruction does with no vector of indices.
    fn shuffle_by_byte(&mut self, sources: [Value; 2], lanes: &[usize], ty: Type) -> Option<Value> {
        let (count, lane_bits) = (lanes.len(), usize::from(ty.lane().bits(0)));
        if let Some(quads) = in_groups(lanes, 64 / lane_bits) {
            let source_of = |at: usize| quads[at] / quads.len();
            if (0..quads.len()).all(|at| quads[at] % quads.len() / 2 == at / 2 && source_of(at) == source_of(at % 2)) {
                let byte = pack(quads.iter().copied(), 1);
                return Some(self.with_byte(V::Shufpd, ty, &[sources[source_of(0)], sources[source_of(1)]], byte));
            }
        }
        match in_groups(lanes, 128 / lane_bits).as_deref() {
            Some(&[low, high]) => return Some(self.with_byte(V::Perm2i128, ty, &sources, low | high << 4)),
            Some(parts @ &[a, b, c, d]) if a / 4 == b / 4 && c / 4 == d / 4 => {
                let byte = pack(parts.iter().copied(), 2);
                return Some(self.with_byte(V::Shufi64x2, ty, &[sources[a / 4], sources[c / 4]], byte));
            }
            _ => {}
        }
        let slides = lanes[0] < count && lanes.iter().copied().eq(lanes[0]..lanes[0] + count);
        let family = by_size(ty, [None, None, Some(V::Alignd), Some(V::Alignq)]);
        let family = family.filter(|_| slides && self.x86.has_mask_registers())?;
        Some(self.with_byte(family, ty, &[sources[1], sources[0]], lanes[0]))
    }
}
