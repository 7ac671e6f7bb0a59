//! The vector instructions. Each family has a row for every encoding, width, kind of last source and kind of masking.

use std::sync::OnceLock;

use flagmir_mir::Effects;
use flagmir_mir::target::{Class, Constraint, Opcode, Operand};
use iced_x86::Code;
use pastey::paste;
use smallvec::SmallVec;

use crate::x86_64::Level;
use crate::x86_64::registers::{GENERAL, MASK, VECTOR};
use crate::x86_64::rows::{KEEPS, M, Rows};
use crate::x86_64::table::{Field, ISA, Mn, Size};

/// The kind of register in an operand.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A vector of the instruction's width, halved this many times.
    Part(u8),
    Exactly(Size),
}

const FULL: Kind = Kind::Part(0);
const K: Kind = Kind::Exactly(Size::Mask);

/// An operand, in the order of the encoding.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Out(Kind),
    /// The first argument, which the result overwrites.
    InOut,
    In(Kind),
    /// A register or memory.
    Last(Kind),
    Written,
    /// The result's register again.
    Again,
    Byte,
}

use Role::*;

const BINARY: &[Role] = &[Out(FULL), In(FULL), Last(FULL)];
const BINARY_BYTE: &[Role] = &[Out(FULL), In(FULL), Last(FULL), Byte];
const UNARY: &[Role] = &[Out(FULL), Last(FULL)];
const SHIFT: &[Role] = &[Out(FULL), In(FULL), Byte];
const TERNARY: &[Role] = &[InOut, In(FULL), Last(FULL)];
const COMPARE: &[Role] = &[Out(K), In(FULL), Last(FULL), Byte];
const STORE: &[Role] = &[Written, In(FULL)];
const ON_MASKS: &[Role] = &[Out(K), In(K), In(K)];
const DOUBLES: &[Role] = &[Out(FULL), Last(Kind::Part(1))];
const QUADRUPLES: &[Role] = &[Out(FULL), Last(Kind::Part(2))];
const FROM_XMM: &[Role] = &[Out(FULL), Last(Kind::Exactly(Size::Xmm))];
const FROM_32: &[Role] = &[Out(FULL), In(Kind::Exactly(Size::D))];
const FROM_64: &[Role] = &[Out(FULL), In(Kind::Exactly(Size::Q))];
const HALVES: &[Role] = &[Out(Kind::Part(1)), In(FULL)];
const TO_XMM: &[Role] = &[Out(Kind::Exactly(Size::Xmm)), In(FULL)];
const EXTRACTS: &[Role] = &[Out(Kind::Exactly(Size::Xmm)), In(FULL), Byte];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Encoding {
    Sse,
    Vex128,
    Vex256,
    Evex128,
    Evex256,
    Evex512,
}

use Encoding::*;

/// Where the last source is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Register,
    Memory,
    /// One lane in memory.
    Broadcast,
}

/// A masked row takes its mask first; one that merges takes the old lanes before that.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Masking {
    None,
    Merges,
    Zeroes,
    /// The mask chooses between two sources, or says what is stored.
    Selects,
}

/// Runs of codes, each with its first and last encoding: iced numbers an instruction's encodings consecutively.
type Codes = &'static [(Code, Encoding, Encoding)];

macro_rules! codes {
    (all $code:ident) => { &[(Code::$code, Sse, Evex512)] };
    (old $code:ident) => { &[(Code::$code, Sse, Vex256)] };
    (sse $code:ident) => { &[(Code::$code, Sse, Sse)] };
    (xmm $code:ident) => { &[(Code::$code, Sse, Vex128)] };
    (avx $code:ident) => { &[(Code::$code, Vex128, Evex512)] };
    (vex $code:ident) => { &[(Code::$code, Vex128, Vex256)] };
    (ymm $code:ident) => { &[(Code::$code, Vex256, Vex256)] };
    (one $code:ident) => { &[(Code::$code, Vex128, Vex128)] };
    (evex $code:ident) => { &[(Code::$code, Evex128, Evex512)] };
    (wide $code:ident) => { &[(Code::$code, Evex256, Evex512)] };
    ($first:ident $a:ident $second:ident $b:ident) => { &[codes!($first $a)[0], codes!($second $b)[0]] };
}

struct Family {
    name: &'static str,
    roles: &'static [Role],
    cost: u8,
    /// The size of the lane that can be broadcast from memory, or 0.
    lane_bits: u16,
    maskings: &'static [Masking],
    codes: Codes,
}

macro_rules! families {
    ($($name:ident $roles:expr, $cost:literal $lane_bits:literal [$($masking:ident)*] $($code:ident)+;)*) => {
        /// A family of rows.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum V { $($name,)* }

        const FAMILIES: &[Family] = &[$(Family {
            name: paste!(stringify!([<$name:lower>])),
            roles: $roles,
            cost: $cost,
            lane_bits: $lane_bits,
            maskings: &[Masking::None, $(Masking::$masking),*],
            codes: codes!($($code)+),
        },)*];
    };
}

families! {
    Movups UNARY, 1 0 [] all Movups_xmm_xmmm128;
    Storeups STORE, 1 0 [] all Movups_xmmm128_xmm;
    Loadd UNARY, 1 0 [] sse Movss_xmm_xmmm32 one VEX_Vmovss_xmm_m32;
    Loadq UNARY, 1 0 [] xmm Movq_xmm_xmmm64;
    Stored STORE, 1 0 [] sse Movss_xmmm32_xmm one VEX_Vmovss_m32_xmm;
    Storeq STORE, 1 0 [] xmm Movq_xmmm64_xmm;
    Movdqu8 UNARY, 1 0 [Zeroes] evex EVEX_Vmovdqu8_xmm_k1z_xmmm128;
    Movdqu16 UNARY, 1 0 [Zeroes] evex EVEX_Vmovdqu16_xmm_k1z_xmmm128;
    Movdqu32 UNARY, 1 0 [Zeroes] evex EVEX_Vmovdqu32_xmm_k1z_xmmm128;
    Movdqu64 UNARY, 1 0 [Zeroes] evex EVEX_Vmovdqu64_xmm_k1z_xmmm128;
    Storedqu8 STORE, 1 0 [Selects] evex EVEX_Vmovdqu8_xmmm128_k1z_xmm;
    Storedqu16 STORE, 1 0 [Selects] evex EVEX_Vmovdqu16_xmmm128_k1z_xmm;
    Storedqu32 STORE, 1 0 [Selects] evex EVEX_Vmovdqu32_xmmm128_k1z_xmm;
    Storedqu64 STORE, 1 0 [Selects] evex EVEX_Vmovdqu64_xmmm128_k1z_xmm;
    Pzero &[Out(FULL), Again, Again], 0 0 [] xmm Pxor_xmm_xmmm128 evex EVEX_Vpxorq_xmm_k1z_xmm_xmmm128b64;

    Paddb BINARY, 1 0 [Merges] all Paddb_xmm_xmmm128;
    Paddw BINARY, 1 0 [Merges] all Paddw_xmm_xmmm128;
    Paddd BINARY, 1 32 [Merges] all Paddd_xmm_xmmm128;
    Paddq BINARY, 1 64 [Merges] all Paddq_xmm_xmmm128;
    Psubb BINARY, 1 0 [Merges] all Psubb_xmm_xmmm128;
    Psubw BINARY, 1 0 [Merges] all Psubw_xmm_xmmm128;
    Psubd BINARY, 1 32 [Merges] all Psubd_xmm_xmmm128;
    Psubq BINARY, 1 64 [Merges] all Psubq_xmm_xmmm128;
    Pmullw BINARY, 3 0 [] all Pmullw_xmm_xmmm128;
    Pmulld BINARY, 4 32 [] avx VEX_Vpmulld_xmm_xmm_xmmm128;
    Pmullq BINARY, 4 64 [] evex EVEX_Vpmullq_xmm_k1z_xmm_xmmm128b64;
    Pmadd52luq TERNARY, 4 64 [] evex EVEX_Vpmadd52luq_xmm_k1z_xmm_xmmm128b64;
    Pmadd52huq TERNARY, 4 64 [] evex EVEX_Vpmadd52huq_xmm_k1z_xmm_xmmm128b64;
    Pand BINARY, 1 64 [] old Pand_xmm_xmmm128 evex EVEX_Vpandq_xmm_k1z_xmm_xmmm128b64;
    Pandn BINARY, 1 64 [] old Pandn_xmm_xmmm128 evex EVEX_Vpandnq_xmm_k1z_xmm_xmmm128b64;
    Por BINARY, 1 64 [] old Por_xmm_xmmm128 evex EVEX_Vporq_xmm_k1z_xmm_xmmm128b64;
    Pxor BINARY, 1 64 [] old Pxor_xmm_xmmm128 evex EVEX_Vpxorq_xmm_k1z_xmm_xmmm128b64;
    Pternlog &[InOut, In(FULL), Last(FULL), Byte], 1 64 [] evex EVEX_Vpternlogq_xmm_k1z_xmm_xmmm128b64_imm8;

    Psllw SHIFT, 1 0 [] all Psllw_xmm_imm8;
    Pslld SHIFT, 1 0 [] all Pslld_xmm_imm8;
    Psllq SHIFT, 1 0 [] all Psllq_xmm_imm8;
    Psrlw SHIFT, 1 0 [] all Psrlw_xmm_imm8;
    Psrld SHIFT, 1 0 [] all Psrld_xmm_imm8;
    Psrlq SHIFT, 1 0 [] all Psrlq_xmm_imm8;
    Psraw SHIFT, 1 0 [] all Psraw_xmm_imm8;
    Psrad SHIFT, 1 0 [] all Psrad_xmm_imm8;
    Psraq SHIFT, 1 0 [] evex EVEX_Vpsraq_xmm_k1z_xmmm128b64_imm8;
    Psrldq SHIFT, 1 0 [] xmm Psrldq_xmm_imm8;
    Psllvw BINARY, 1 0 [] evex EVEX_Vpsllvw_xmm_k1z_xmm_xmmm128;
    Psllvd BINARY, 1 32 [] vex VEX_Vpsllvd_xmm_xmm_xmmm128 evex EVEX_Vpsllvd_xmm_k1z_xmm_xmmm128b32;
    Psllvq BINARY, 1 64 [] vex VEX_Vpsllvq_xmm_xmm_xmmm128 evex EVEX_Vpsllvq_xmm_k1z_xmm_xmmm128b64;
    Psrlvw BINARY, 1 0 [] evex EVEX_Vpsrlvw_xmm_k1z_xmm_xmmm128;
    Psrlvd BINARY, 1 32 [] vex VEX_Vpsrlvd_xmm_xmm_xmmm128 evex EVEX_Vpsrlvd_xmm_k1z_xmm_xmmm128b32;
    Psrlvq BINARY, 1 64 [] vex VEX_Vpsrlvq_xmm_xmm_xmmm128 evex EVEX_Vpsrlvq_xmm_k1z_xmm_xmmm128b64;
    Psravw BINARY, 1 0 [] evex EVEX_Vpsravw_xmm_k1z_xmm_xmmm128;
    Psravd BINARY, 1 32 [] avx VEX_Vpsravd_xmm_xmm_xmmm128;
    Psravq BINARY, 1 64 [] evex EVEX_Vpsravq_xmm_k1z_xmm_xmmm128b64;
    Prolvd BINARY, 1 32 [] evex EVEX_Vprolvd_xmm_k1z_xmm_xmmm128b32;
    Prolvq BINARY, 1 64 [] evex EVEX_Vprolvq_xmm_k1z_xmm_xmmm128b64;
    Prorvd BINARY, 1 32 [] evex EVEX_Vprorvd_xmm_k1z_xmm_xmmm128b32;
    Prorvq BINARY, 1 64 [] evex EVEX_Vprorvq_xmm_k1z_xmm_xmmm128b64;

    Addps BINARY, 3 32 [] all Addps_xmm_xmmm128;
    Addpd BINARY, 3 64 [] all Addpd_xmm_xmmm128;
    Subps BINARY, 3 32 [] all Subps_xmm_xmmm128;
    Subpd BINARY, 3 64 [] all Subpd_xmm_xmmm128;
    Mulps BINARY, 4 32 [] all Mulps_xmm_xmmm128;
    Mulpd BINARY, 4 64 [] all Mulpd_xmm_xmmm128;
    Divps BINARY, 11 32 [] all Divps_xmm_xmmm128;
    Divpd BINARY, 13 64 [] all Divpd_xmm_xmmm128;
    Minps BINARY, 2 32 [] all Minps_xmm_xmmm128;
    Minpd BINARY, 2 64 [] all Minpd_xmm_xmmm128;
    Maxps BINARY, 2 32 [] all Maxps_xmm_xmmm128;
    Maxpd BINARY, 2 64 [] all Maxpd_xmm_xmmm128;
    Sqrtps UNARY, 15 32 [] all Sqrtps_xmm_xmmm128;
    Sqrtpd UNARY, 20 64 [] all Sqrtpd_xmm_xmmm128;
    Fmaddps TERNARY, 4 32 [] vex VEX_Vfmadd231ps_xmm_xmm_xmmm128 evex EVEX_Vfmadd231ps_xmm_k1z_xmm_xmmm128b32;
    Fmaddpd TERNARY, 4 64 [] vex VEX_Vfmadd231pd_xmm_xmm_xmmm128 evex EVEX_Vfmadd231pd_xmm_k1z_xmm_xmmm128b64;

    Pcmpeqb BINARY, 1 0 [] old Pcmpeqb_xmm_xmmm128;
    Pcmpeqw BINARY, 1 0 [] old Pcmpeqw_xmm_xmmm128;
    Pcmpeqd BINARY, 1 0 [] old Pcmpeqd_xmm_xmmm128;
    Pcmpeqq BINARY, 1 0 [] vex VEX_Vpcmpeqq_xmm_xmm_xmmm128;
    Pcmpgtb BINARY, 1 0 [] old Pcmpgtb_xmm_xmmm128;
    Pcmpgtw BINARY, 1 0 [] old Pcmpgtw_xmm_xmmm128;
    Pcmpgtd BINARY, 1 0 [] old Pcmpgtd_xmm_xmmm128;
    Pcmpgtq BINARY, 1 0 [] vex VEX_Vpcmpgtq_xmm_xmm_xmmm128;
    Cmpps BINARY_BYTE, 2 0 [] old Cmpps_xmm_xmmm128_imm8;
    Cmppd BINARY_BYTE, 2 0 [] old Cmppd_xmm_xmmm128_imm8;
    Kcmpps COMPARE, 4 32 [] evex EVEX_Vcmpps_kr_k1_xmm_xmmm128b32_imm8;
    Kcmppd COMPARE, 4 64 [] evex EVEX_Vcmppd_kr_k1_xmm_xmmm128b64_imm8;
    Pcmpb COMPARE, 3 0 [] evex EVEX_Vpcmpb_kr_k1_xmm_xmmm128_imm8;
    Pcmpw COMPARE, 3 0 [] evex EVEX_Vpcmpw_kr_k1_xmm_xmmm128_imm8;
    Pcmpd COMPARE, 3 32 [] evex EVEX_Vpcmpd_kr_k1_xmm_xmmm128b32_imm8;
    Pcmpq COMPARE, 3 64 [] evex EVEX_Vpcmpq_kr_k1_xmm_xmmm128b64_imm8;
    Pcmpub COMPARE, 3 0 [] evex EVEX_Vpcmpub_kr_k1_xmm_xmmm128_imm8;
    Pcmpuw COMPARE, 3 0 [] evex EVEX_Vpcmpuw_kr_k1_xmm_xmmm128_imm8;
    Pcmpud COMPARE, 3 32 [] evex EVEX_Vpcmpud_kr_k1_xmm_xmmm128b32_imm8;
    Pcmpuq COMPARE, 3 64 [] evex EVEX_Vpcmpuq_kr_k1_xmm_xmmm128b64_imm8;
    Pblendvb &[Out(FULL), In(FULL), In(FULL), In(FULL)], 2 0 [] vex VEX_Vpblendvb_xmm_xmm_xmmm128_xmm;
    Pblendd BINARY_BYTE, 1 0 [] vex VEX_Vpblendd_xmm_xmm_xmmm128_imm8;
    Pblendmb BINARY, 1 0 [Selects] evex EVEX_Vpblendmb_xmm_k1z_xmm_xmmm128;
    Pblendmw BINARY, 1 0 [Selects] evex EVEX_Vpblendmw_xmm_k1z_xmm_xmmm128;
    Pblendmd BINARY, 1 32 [Selects] evex EVEX_Vpblendmd_xmm_k1z_xmm_xmmm128b32;
    Pblendmq BINARY, 1 64 [Selects] evex EVEX_Vpblendmq_xmm_k1z_xmm_xmmm128b64;

    Kand ON_MASKS, 1 0 [] one VEX_Kandq_kr_kr_kr;
    Kandn ON_MASKS, 1 0 [] one VEX_Kandnq_kr_kr_kr;
    Kor ON_MASKS, 1 0 [] one VEX_Korq_kr_kr_kr;
    Kxor ON_MASKS, 1 0 [] one VEX_Kxorq_kr_kr_kr;
    Knot &[Out(K), In(K)], 1 0 [] one VEX_Knotq_kr_kr;
    Kmovq &[Out(K), Last(K)], 1 0 [] one VEX_Kmovq_kr_km64;
    Kmovb &[Out(K), In(K)], 1 0 [] one VEX_Kmovb_kr_km8;
    Kstore &[Written, In(K)], 1 0 [] one VEX_Kmovq_m64_kr;
    Kfrombits &[Out(K), In(Kind::Exactly(Size::Q))], 3 0 [] one VEX_Kmovq_kr_r64;
    Ktobits &[Out(Kind::Exactly(Size::Q)), In(K)], 3 0 [] one VEX_Kmovq_r64_kr;

    Pmovzxbw DOUBLES, 3 0 [] avx VEX_Vpmovzxbw_xmm_xmmm64;
    Pmovzxwd DOUBLES, 3 0 [] avx VEX_Vpmovzxwd_xmm_xmmm64;
    Pmovzxdq DOUBLES, 3 0 [] avx VEX_Vpmovzxdq_xmm_xmmm64;
    Pmovzxbd QUADRUPLES, 3 0 [] avx VEX_Vpmovzxbd_xmm_xmmm32;
    Pmovzxwq QUADRUPLES, 3 0 [] avx VEX_Vpmovzxwq_xmm_xmmm32;
    Pmovzxbq FROM_XMM, 3 0 [] avx VEX_Vpmovzxbq_xmm_xmmm16;
    Pmovsxbw DOUBLES, 3 0 [] avx VEX_Vpmovsxbw_xmm_xmmm64;
    Pmovsxwd DOUBLES, 3 0 [] avx VEX_Vpmovsxwd_xmm_xmmm64;
    Pmovsxdq DOUBLES, 3 0 [] avx VEX_Vpmovsxdq_xmm_xmmm64;
    Pmovsxbd QUADRUPLES, 3 0 [] avx VEX_Vpmovsxbd_xmm_xmmm32;
    Pmovsxwq QUADRUPLES, 3 0 [] avx VEX_Vpmovsxwq_xmm_xmmm32;
    Pmovsxbq FROM_XMM, 3 0 [] avx VEX_Vpmovsxbq_xmm_xmmm16;
    Pmovwb HALVES, 3 0 [] evex EVEX_Vpmovwb_xmmm64_k1z_xmm;
    Pmovdw HALVES, 3 0 [] evex EVEX_Vpmovdw_xmmm64_k1z_xmm;
    Pmovqd HALVES, 3 0 [] evex EVEX_Vpmovqd_xmmm64_k1z_xmm;
    Pmovdb TO_XMM, 3 0 [] evex EVEX_Vpmovdb_xmmm32_k1z_xmm;
    Pmovqw TO_XMM, 3 0 [] evex EVEX_Vpmovqw_xmmm32_k1z_xmm;
    Pmovqb TO_XMM, 3 0 [] evex EVEX_Vpmovqb_xmmm16_k1z_xmm;
    Cvtps2pd DOUBLES, 4 0 [] all Cvtps2pd_xmm_xmmm64;
    Cvtpd2ps HALVES, 4 0 [] all Cvtpd2ps_xmm_xmmm128;
    Cvtdq2ps UNARY, 4 0 [] all Cvtdq2ps_xmm_xmmm128;
    Cvtdq2pd DOUBLES, 4 0 [] all Cvtdq2pd_xmm_xmmm64;
    Cvtqq2ps HALVES, 4 0 [] evex EVEX_Vcvtqq2ps_xmm_k1z_xmmm128b64;
    Cvtqq2pd UNARY, 4 0 [] evex EVEX_Vcvtqq2pd_xmm_k1z_xmmm128b64;
    Cvtudq2ps UNARY, 4 0 [] evex EVEX_Vcvtudq2ps_xmm_k1z_xmmm128b32;
    Cvtudq2pd DOUBLES, 4 0 [] evex EVEX_Vcvtudq2pd_xmm_k1z_xmmm64b32;
    Cvtuqq2ps HALVES, 4 0 [] evex EVEX_Vcvtuqq2ps_xmm_k1z_xmmm128b64;
    Cvtuqq2pd UNARY, 4 0 [] evex EVEX_Vcvtuqq2pd_xmm_k1z_xmmm128b64;
    Cvttps2dq UNARY, 4 0 [] all Cvttps2dq_xmm_xmmm128;
    Cvttpd2dq HALVES, 4 0 [] all Cvttpd2dq_xmm_xmmm128;
    Cvttps2qq DOUBLES, 4 0 [] evex EVEX_Vcvttps2qq_xmm_k1z_xmmm64b32;
    Cvttpd2qq UNARY, 4 0 [] evex EVEX_Vcvttpd2qq_xmm_k1z_xmmm128b64;
    Cvttps2udq UNARY, 4 0 [] evex EVEX_Vcvttps2udq_xmm_k1z_xmmm128b32;
    Cvttpd2udq HALVES, 4 0 [] evex EVEX_Vcvttpd2udq_xmm_k1z_xmmm128b64;
    Cvttps2uqq DOUBLES, 4 0 [] evex EVEX_Vcvttps2uqq_xmm_k1z_xmmm64b32;
    Cvttpd2uqq UNARY, 4 0 [] evex EVEX_Vcvttpd2uqq_xmm_k1z_xmmm128b64;

    Pbroadcastb FROM_XMM, 2 0 [Merges] avx VEX_Vpbroadcastb_xmm_xmmm8;
    Pbroadcastw FROM_XMM, 2 0 [Merges] avx VEX_Vpbroadcastw_xmm_xmmm16;
    Pbroadcastd FROM_XMM, 2 0 [Merges] avx VEX_Vpbroadcastd_xmm_xmmm32;
    Pbroadcastq FROM_XMM, 2 0 [Merges] vex VEX_Vpbroadcastq_xmm_xmmm64 evex EVEX_Vpbroadcastq_xmm_k1z_xmmm64;
    Pfillb FROM_32, 4 0 [Merges] evex EVEX_Vpbroadcastb_xmm_k1z_r32;
    Pfillw FROM_32, 4 0 [Merges] evex EVEX_Vpbroadcastw_xmm_k1z_r32;
    Pfilld FROM_32, 4 0 [Merges] evex EVEX_Vpbroadcastd_xmm_k1z_r32;
    Pfillq FROM_64, 4 0 [Merges] evex EVEX_Vpbroadcastq_xmm_k1z_r64;
    Punpcklbw BINARY, 1 0 [] xmm Punpcklbw_xmm_xmmm128;
    Punpcklwd BINARY, 1 0 [] xmm Punpcklwd_xmm_xmmm128;
    Pshufd &[Out(FULL), In(FULL), Byte], 1 0 [] xmm Pshufd_xmm_xmmm128_imm8;
    Shufpd BINARY_BYTE, 1 0 [] all Shufpd_xmm_xmmm128_imm8;
    Perm2i128 BINARY_BYTE, 3 0 [] ymm VEX_Vperm2i128_ymm_ymm_ymmm256_imm8;
    Shufi64x2 BINARY_BYTE, 3 0 [] wide EVEX_Vshufi64x2_ymm_k1z_ymm_ymmm256b64_imm8;
    Alignd BINARY_BYTE, 3 0 [] evex EVEX_Valignd_xmm_k1z_xmm_xmmm128b32_imm8;
    Alignq BINARY_BYTE, 3 0 [] evex EVEX_Valignq_xmm_k1z_xmm_xmmm128b64_imm8;
    Permb BINARY, 4 0 [Zeroes] evex EVEX_Vpermb_xmm_k1z_xmm_xmmm128;
    Permw BINARY, 4 0 [Zeroes] evex EVEX_Vpermw_xmm_k1z_xmm_xmmm128;
    Permd BINARY, 4 0 [Zeroes] ymm VEX_Vpermd_ymm_ymm_ymmm256 wide EVEX_Vpermd_ymm_k1z_ymm_ymmm256b32;
    Permq BINARY, 4 0 [Zeroes] wide EVEX_Vpermq_ymm_k1z_ymm_ymmm256b64;
    Permt2b TERNARY, 4 0 [] evex EVEX_Vpermt2b_xmm_k1z_xmm_xmmm128;
    Permt2w TERNARY, 4 0 [] evex EVEX_Vpermt2w_xmm_k1z_xmm_xmmm128;
    Permt2d TERNARY, 4 0 [] evex EVEX_Vpermt2d_xmm_k1z_xmm_xmmm128b32;
    Permt2q TERNARY, 4 0 [] evex EVEX_Vpermt2q_xmm_k1z_xmm_xmmm128b64;
    Extracti128 EXTRACTS, 3 0 [] ymm VEX_Vextracti128_xmmm128_ymm_imm8 wide EVEX_Vextracti32x4_xmmm128_k1z_ymm_imm8;
}

/// Opcodes by family, encoding, source and masking; 0 where there is no row.
static OPCODES: OnceLock<Vec<[[[u16; 4]; 3]; 6]>> = OnceLock::new();

impl V {
    /// The row for vectors of `bits` bits, in the newest encoding that the level has.
    pub fn find(self, level: Level, bits: u16, source: Source, masking: Masking) -> Option<Opcode> {
        std::sync::LazyLock::force(&ISA);
        let encodings: &[Encoding] = match (level, bits) {
            (Level::Baseline, ..=128) => &[Sse],
            (Level::Adx, ..=128) => &[Vex128],
            (Level::Adx, 256) => &[Vex256],
            (Level::Avx512, ..=128) => &[Evex128, Vex128],
            (Level::Avx512, 256) => &[Evex256, Vex256],
            (Level::Avx512, _) => &[Evex512],
            _ => &[],
        };
        let rows = &OPCODES.get()?[self as usize];
        let numbers = encodings.iter().map(|&encoding| rows[encoding as usize][source as usize][masking as usize]);
        numbers.filter(|&number| number != 0).map(Opcode).next()
    }

    /// Whether the last source can be one lane of this size in memory.
    pub fn broadcasts(self, lane_bits: u16) -> bool {
        FAMILIES[self as usize].lane_bits == lane_bits
    }
}

const WIDTHS: [&str; 6] = [".sse", ".x", ".y", ".ex", ".ey", ".z"];

pub(in crate::x86_64) fn is_evex(opcode: Opcode) -> bool {
    WIDTHS[Evex128 as usize..].contains(&ISA.table.row(opcode).name[1])
}

pub(in crate::x86_64) fn add_rows(t: &mut Rows) {
    t.family("vzeroupper", Level::Adx, KEEPS, 1).add(Mn::ZeroUpper.only(), "", &[], &[]);
    t.encoded(Code::VEX_Vzeroupper, &[]).effects(Effects::Unknown);
    let mut opcodes = vec![[[[0; 4]; 3]; 6]; FAMILIES.len()];
    for (family, opcodes) in FAMILIES.iter().zip(&mut opcodes) {
        let reads_memory = family.roles.iter().any(|role| matches!(role, Last(_)));
        for &(first_code, first, last) in family.codes {
            let encodings = &[Sse, Vex128, Vex256, Evex128, Evex256, Evex512][first as usize..=last as usize];
            for (number, &encoding) in (first_code as usize..).zip(encodings) {
                let code = Code::try_from(number).expect("the codes of a run exist");
                // Only SSE's moves take memory at any alignment.
                let is_move = family.name == "movups" || family.name.starts_with("load");
                let sources = [
                    (Source::Register, !family.name.starts_with("load")),
                    (Source::Memory, reads_memory && (encoding != Sse || is_move)),
                    (Source::Broadcast, family.lane_bits != 0 && encoding >= Evex128),
                ];
                for (source, _) in sources.into_iter().filter(|&(_, exists)| exists) {
                    for &masking in &family.maskings[..if encoding >= Evex128 { family.maskings.len() } else { 1 }] {
                        opcodes[encoding as usize][source as usize][masking as usize] = t.count() as u16;
                        family.add_row(t, code, encoding, source, masking);
                    }
                }
            }
        }
    }
    OPCODES.get_or_init(|| opcodes);
}

impl Family {
    fn add_row(&self, t: &mut Rows, code: Code, encoding: Encoding, source: Source, masking: Masking) {
        let size = |kind| match kind {
            Kind::Exactly(size) => size,
            Kind::Part(halvings) => {
                let doublings = [0u8, 0, 1, 0, 1, 2][encoding as usize].saturating_sub(halvings);
                [Size::Xmm, Size::Ymm, Size::Zmm][usize::from(doublings)]
            }
        };
        let class = |kind| -> Class {
            match size(kind) {
                Size::D | Size::Q => GENERAL,
                Size::Mask => MASK,
                _ => VECTOR,
            }
        };
        let register = |kind| Operand::Reg(class(kind), Constraint::Any);
        // SSE has no separate destination, except in instructions that only move lanes or have one source.
        let overwrites = encoding == Sse
            && self.name != "pshufd"
            && matches!(self.roles, [Out(FULL), In(FULL), Last(_) | Byte, ..] | [Out(_), Again, _]);
        let is_tied = masking == Masking::Merges || self.roles[0] == InOut || (overwrites && self.roles[1] != Again);
        let (mut results, mut args) = (SmallVec::<[Operand; 1]>::new(), SmallVec::<[Operand; 5]>::new());
        let mut fields = SmallVec::<[Field; 5]>::new();
        args.extend((masking == Masking::Merges).then_some(register(FULL)));
        let mask = (masking != Masking::None).then(|| Field::Mask(args.len() as u8, masking == Masking::Zeroes));
        args.extend(mask.map(|_| register(K)));
        for &role in self.roles {
            let at = (args.len() + usize::from(args.contains(&M))) as u8;
            let (arg, field) = match (role, source) {
                (Out(kind), _) => {
                    results
                        .push(Operand::Reg(class(kind), if is_tied { Constraint::Tied(0) } else { Constraint::Any }));
                    fields.extend((!overwrites).then_some(Field::Result(0, size(kind))));
                    continue;
                }
                (InOut, _) => {
                    results.push(Operand::Reg(VECTOR, Constraint::Tied(0)));
                    (Some(register(FULL)), Field::Arg(at, size(FULL)))
                }
                (Again, _) => (None, Field::Result(0, size(FULL))),
                (Written, _) | (Last(_), Source::Memory) => (Some(M), Field::Mem(at)),
                (Last(_), Source::Broadcast) => (Some(M), Field::Broadcast(at)),
                (In(kind) | Last(kind), _) => (Some(register(kind)), Field::Arg(at, size(kind))),
                (Byte, _) => (Some(Operand::Imm { min: 0, max: 255 }), Field::Imm(at)),
            };
            args.extend(arg);
            fields.push(field);
        }
        fields.extend(mask);
        let level = match encoding {
            Sse => Level::Baseline,
            Vex128 | Vex256 if !self.name.starts_with('k') => Level::Adx,
            _ => Level::Avx512,
        };
        let width = WIDTHS[encoding as usize];
        t.family(self.name, level, KEEPS, self.cost)
            .add(Mn::Vector.only(), width, &results, &args)
            .encoded(code, &fields);
        t.row().name[2] = [
            ["", ".merge", ".zero", ".k"],
            [".m", ".m.merge", ".m.zero", ".m.k"],
            [".b", ".b.merge", ".b.zero", ".b.k"],
        ][source as usize][masking as usize];
        if self.roles[0] == Written {
            t.effects(Effects::Writes);
        }
    }
}
