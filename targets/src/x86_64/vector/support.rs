//! Which family does each portable operation, and so which operations a CPU has.

use flagmir_mir::{FloatCond, IntCond, Op, Type, VectorOp};

use super::class_of;
use super::rows::V::{self, *};
use super::rows::{Masking, Source};
use crate::x86_64::{Level, X86};

/// The item for lanes of 8, 16, 32 or 64 bits.
pub(super) fn by_size<T: Copy>(ty: Type, items: [T; 4]) -> T {
    items[(ty.lane().bits(0) / 8).max(1).ilog2() as usize]
}

/// The family that does the whole operation, or its main step.
pub(super) fn family(x86: &X86, VectorOp { op, from, to, by_constant }: VectorOp) -> Option<V> {
    let sized = |families| Some(by_size(from, families));
    let from_16 = |[w, d, q]: [V; 3]| by_size(from, [None, Some(w), Some(d), Some(q)]);
    let from_32 = |[d, q]: [V; 2]| by_size(from, [None, None, Some(d), Some(q)]);
    let between_32_and_64 =
        |[[dd, dq], [qd, qq]]: [[V; 2]; 2]| by_size(to, [None, None, from_32([dd, qd]), from_32([dq, qq])]);
    let resized = |narrow: Type, wide: Type, [bw, bd, bq, wd, wq, dq]: [V; 6]| {
        by_size(narrow, [by_size(wide, [bw, bw, bd, bq]), by_size(wide, [wd, wd, wd, wq]), dq, dq])
    };
    let has_masks = x86.has_mask_registers();
    match op {
        Op::And if from.is_mask() && has_masks => Some(Kand),
        Op::Or if from.is_mask() && has_masks => Some(Kor),
        Op::Xor if from.is_mask() && has_masks => Some(Kxor),
        Op::And | Op::FAbs => Some(Pand),
        Op::Or => Some(Por),
        Op::Xor | Op::FNeg => Some(Pxor),
        _ if from.is_mask() => None,
        Op::ICmp(cond) if has_masks && cond.is_signed() => sized([Pcmpb, Pcmpw, Pcmpd, Pcmpq]),
        Op::ICmp(_) if has_masks => sized([Pcmpub, Pcmpuw, Pcmpud, Pcmpuq]),
        Op::ICmp(IntCond::Eq | IntCond::Ne) => sized([Pcmpeqb, Pcmpeqw, Pcmpeqd, Pcmpeqq]),
        Op::ICmp(_) => sized([Pcmpgtb, Pcmpgtw, Pcmpgtd, Pcmpgtq]),
        Op::FCmp(_) if has_masks => from_32([Kcmpps, Kcmppd]),
        Op::FCmp(FloatCond::One | FloatCond::Ueq) if x86.level == Level::Baseline => None,
        Op::FCmp(_) => from_32([Cmpps, Cmppd]),
        _ if to.is_mask() => None,
        Op::Add => sized([Paddb, Paddw, Paddd, Paddq]),
        Op::Sub => sized([Psubb, Psubw, Psubd, Psubq]),
        Op::Mul => from_16([Pmullw, Pmulld, Pmullq]),
        Op::MulAdd52Low => Some(Pmadd52luq),
        Op::MulAdd52High => Some(Pmadd52huq),
        Op::Shl if by_constant => from_16([Psllw, Pslld, Psllq]),
        Op::LShr if by_constant => from_16([Psrlw, Psrld, Psrlq]),
        Op::AShr if by_constant => from_16([Psraw, Psrad, Psraq]),
        Op::Shl => from_16([Psllvw, Psllvd, Psllvq]),
        Op::LShr => from_16([Psrlvw, Psrlvd, Psrlvq]),
        Op::AShr => from_16([Psravw, Psravd, Psravq]),
        Op::RotL => from_32([Prolvd, Prolvq]),
        Op::RotR => from_32([Prorvd, Prorvq]),
        Op::FAdd => from_32([Addps, Addpd]),
        Op::FSub => from_32([Subps, Subpd]),
        Op::FMul => from_32([Mulps, Mulpd]),
        Op::FDiv => from_32([Divps, Divpd]),
        Op::FSqrt => from_32([Sqrtps, Sqrtpd]),
        Op::Fma => from_32([Fmaddps, Fmaddpd]),
        Op::Permute if from.bits(0) >= 128 => sized([Permb, Permw, Permd, Permq]),
        Op::ZExt => Some(resized(from, to, [Pmovzxbw, Pmovzxbd, Pmovzxbq, Pmovzxwd, Pmovzxwq, Pmovzxdq])),
        Op::SExt => Some(resized(from, to, [Pmovsxbw, Pmovsxbd, Pmovsxbq, Pmovsxwd, Pmovsxwq, Pmovsxdq])),
        Op::Trunc => Some(resized(to, from, [Pmovwb, Pmovdb, Pmovqb, Pmovdw, Pmovqw, Pmovqd])),
        Op::FConvert => from_32([Cvtps2pd, Cvtpd2ps]),
        Op::SIToF => between_32_and_64([[Cvtdq2ps, Cvtdq2pd], [Cvtqq2ps, Cvtqq2pd]]),
        Op::UIToF => between_32_and_64([[Cvtudq2ps, Cvtudq2pd], [Cvtuqq2ps, Cvtuqq2pd]]),
        Op::FToSI => between_32_and_64([[Cvttps2dq, Cvttps2qq], [Cvttpd2dq, Cvttpd2qq]]),
        Op::FToUI => between_32_and_64([[Cvttps2udq, Cvttps2uqq], [Cvttpd2udq, Cvttpd2uqq]]),
        _ => None,
    }
}

pub(in crate::x86_64) fn supports(x86: &X86, operation: VectorOp) -> bool {
    let VectorOp { op, from, to, .. } = operation;
    let is_held = |ty: Type| !ty.is_vector() || (class_of(x86, ty).is_some() && (ty.is_mask() || ty.bits(0) >= 32));
    let has_masks = x86.has_mask_registers();
    let meets_masks = |ty: Type| has_masks || ty.bits(0) == x86.traits.vector_bits;
    is_held(from)
        && is_held(to)
        && match op {
            Op::Load | Op::Store | Op::Opaque | Op::Splat => true,
            Op::Bitcast => has_masks || !(from.is_mask() || to.is_mask()),
            Op::Extract | Op::Insert => !from.is_mask(),
            Op::Select => to.is_mask() || meets_masks(to),
            Op::ZExt | Op::SExt if from.is_mask() => meets_masks(to),
            Op::MaskedLoad | Op::MaskedStore => has_masks && (to.bits(0) >= 128 || to.lanes() == 8),
            Op::Shuffle => !to.is_mask() && to.bits(0) >= 128 && (has_masks || to.lane().bits(0) >= 32),
            Op::ICmp(_) | Op::FCmp(_) if !meets_masks(from) => false,
            _ => family(x86, operation).is_some_and(|family| {
                let bits = if from.is_mask() { 128 } else { from.bits(0).max(to.bits(0)) };
                family.find(x86.level, bits, Source::Register, Masking::None).is_some()
            }),
        }
}
