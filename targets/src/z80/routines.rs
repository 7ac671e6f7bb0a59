//! The runtime routines. A module gets each one that it uses, once; the table gives their registers.

use super::table::eight_times;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Routine(u8);

/// Each routine's name, its text for speed, and its text for size if that differs.
const ROUTINES: &[(&str, &str, Option<&str>)] = &[
    ("call_hl", "jp (hl)", None),
    ("call_bc", "push bc; ret", None),
    // HL = BC × DE. The factor with a zero high byte, if there is one, goes in BC. Else the high byte's product comes
    // first, of which only a byte matters.
    (
        "mul16",
        concat!(
            "ld a,b; or a,a; ld a,c; jp z,@mul16x8; ld a,d; or a,a; jr nz,2f; ld a,e; ld d,b; ld e,c; jp @mul16x8;",
            "2: xor a,a;",
            eight_times!("add a,a; rl b; jr nc,1f; add a,e; 1:;"),
            "ld b,a; ld a,c; call @mul16x8; ld a,h; add a,b; ld h,a; ret"
        ),
        Some("ld a,b; ld b,16; 2: add hl,hl; rl c; rla; jr nc,1f; add hl,de; 1: djnz 2b; ret"),
    ),
    // HL = A × DE. Leading zeros are skipped four at a time.
    (
        "mul16x8",
        "ld hl,0; cp a,16; jr nc,2f; add a,a; add a,a; add a,a; add a,a; jp 3f;\
         2: add a,a; jr nc,1f; ld h,d; ld l,e; 1: add hl,hl;\
         add a,a; jr nc,1f; add hl,de; 1: add hl,hl; add a,a; jr nc,1f; add hl,de; 1: add hl,hl;\
         add a,a; jr nc,1f; add hl,de; 1: add hl,hl;\
         3: add a,a; jr nc,1f; add hl,de; 1: add hl,hl; add a,a; jr nc,1f; add hl,de; 1: add hl,hl;\
         add a,a; jr nc,1f; add hl,de; 1: add hl,hl; add a,a; ret nc; add hl,de; ret",
        Some("push bc; ld c,a; ld b,0; call @mul16; pop bc; ret"),
    ),
    // DE:HL = BC × DE, from two products of a byte and a word.
    (
        "mul32",
        "ld a,c; ld c,0; call @mul24; push hl; ld l,a; ld a,b; ld b,l; or a,a; jr z,2f; call @mul24;\
         pop de; ld c,a; ld a,d; add a,l; ld l,e; ld d,c; ld c,a; ld a,b; adc a,h; ld e,a; ld h,c; ret nc; inc d; ret;\
         2: pop hl; ld d,a; ld e,b; ret",
        Some(
            "ld hl,0; ld a,16; 2: add hl,hl; rl e; rl d; jr nc,1f; add hl,bc; jr nc,1f; inc de;\
             1: dec a; jr nz,2b; ret",
        ),
    ),
    // A:HL = A × DE, where C is zero.
    (
        "mul24",
        "ld h,c; ld l,c; add a,a; jr nc,1f; ld h,d; ld l,e; 1:;\
         add hl,hl; rla; jr nc,1f; add hl,de; adc a,c; 1: add hl,hl; rla; jr nc,1f; add hl,de; adc a,c; 1:;\
         add hl,hl; rla; jr nc,1f; add hl,de; adc a,c; 1: add hl,hl; rla; jr nc,1f; add hl,de; adc a,c; 1:;\
         add hl,hl; rla; jr nc,1f; add hl,de; adc a,c; 1: add hl,hl; rla; jr nc,1f; add hl,de; adc a,c; 1:;\
         add hl,hl; rla; ret nc; add hl,de; adc a,c; ret",
        None,
    ),
    // D = D / E, and A the remainder. That never has more bits than have been shifted in, so it cannot overflow.
    (
        "div8",
        concat!("xor a,a;", eight_times!("sla d; rla; cp a,e; jr c,1f; sub a,e; inc d; 1:;"), "ret"),
        Some("xor a,a; ld b,8; 2: sla d; rla; cp a,e; jr c,1f; sub a,e; inc d; 1: djnz 2b; ret"),
    ),
    // BC = BC / DE, and HL the remainder. A divisor below 128 needs only a byte for the remainder; one from 256 leaves
    // only a byte of quotient.
    (
        "div16",
        concat!(
            "ld a,d; or a,a; jp nz,3f; ld h,b; ld l,c; bit 7,e; jp nz,4f; cp a,h; jr nz,2f; ld h,l; ld l,a; jp 5f; 2:;",
            eight_times!("add hl,hl; rla; cp a,e; jr c,1f; sub a,e; inc l; 1:;"),
            "5:;",
            eight_times!("add hl,hl; rla; cp a,e; jr c,1f; sub a,e; inc l; 1:;"),
            "ld b,h; ld c,l; ld h,d; ld l,a; ret;",
            "4: ld b,16; 2: add hl,hl; rla; jr c,6f; cp a,e; jr c,1f; 6: sub a,e; inc l; 1: djnz 2b;",
            "ld b,h; ld c,l; ld h,d; ld l,a; ret;",
            "3: ld l,b; ld h,0; ld b,h; ld a,c;",
            eight_times!("rla; adc hl,hl; sbc hl,de; jr nc,1f; add hl,de; 1:;"),
            "rla; cpl; ld c,a; ret"
        ),
        Some(
            "ld hl,0; ld a,b; ld b,16; 2: sla c; rla; adc hl,hl; inc c; sbc hl,de; jr nc,1f; add hl,de; dec c;\
             1: djnz 2b; ld b,a; ret",
        ),
    ),
    // HL = L × E + H. Each bit of L becomes a mask for E.
    ("steady_mul", concat!("rr l;", eight_times!("sbc a,a; and a,e; add a,h; rra; ld h,a; rr l;"), "ret"), None),
    // As `div16`. A borrow becomes a mask for the divisor that is added back.
    (
        "steady_div",
        "ld hl,0; ld a,16; 1: rl c; rl b; adc hl,hl; sbc hl,de; push de; push af; sbc a,a; and a,e; ld e,a; pop af;\
         push af; sbc a,a; and a,d; ld d,a; add hl,de; pop af; pop de; ccf; dec a; jr nz,1b; rl c; rl b; ret",
        None,
    ),
    // As LDIR, which takes 21 T-states a byte where LDI takes 16. The odd bytes go first.
    (
        "copy",
        concat!(
            "ld a,c; and a,7; jr z,2f; 1: ldi; ret po; dec a; jr nz,1b; 2:;",
            eight_times!("ldi;"),
            "jp pe,2b; ret"
        ),
        Some("ldir; ret"),
    ),
    // BC bytes from HL to DE, downwards if the destination is the higher.
    (
        "move",
        "ld a,b; or a,c; ret z; sbc hl,de; add hl,de; jp nc,@copy;\
         add hl,bc; ex de,hl; add hl,bc; ex de,hl; dec hl; dec de; lddr; ret",
        None,
    ),
    // BC copies of E from HL on.
    (
        "fill",
        concat!(
            "ld a,c; and a,7; jr z,2f; 1: ld (hl),e; inc hl; dec a; jr nz,1b;",
            "2: ld a,c; srl b; rra; srl b; rra; srl b; rra; ld c,b; ld b,a; or a,c; ret z; dec b; inc b; jr z,3f; inc c; 3:;",
            eight_times!("ld (hl),e; inc hl;"),
            "djnz 3b; dec c; jr nz,3b; ret"
        ),
        Some("1: ld a,b; or a,c; ret z; ld (hl),e; inc hl; dec bc; jr 1b"),
    ),
];

impl Routine {
    pub fn named(name: &str) -> Self {
        Self(ROUTINES.iter().position(|routine| routine.0 == name).expect("the table names a routine") as u8)
    }

    #[cfg(test)]
    pub fn all() -> impl Iterator<Item = Self> {
        (0..ROUTINES.len() as u8).map(Self)
    }

    pub fn name(self) -> &'static str {
        ROUTINES[usize::from(self.0)].0
    }

    pub fn text(self, is_small: bool) -> &'static str {
        let (_, fast, small) = ROUTINES[usize::from(self.0)];
        small.filter(|_| is_small).unwrap_or(fast)
    }
}
