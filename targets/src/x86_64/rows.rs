//! Every x86-64 instruction that flagmir knows: operands, constraints, effect on each flag, encoding and cost.

use flagmir_mir::Effects;
use flagmir_mir::target::{Constraint, FlagEffects, Operand, Reg, RegSet, Row, Unit, Units};
use iced_x86::Code;
use pastey::paste;
use smallvec::SmallVec;

use super::Level;
use super::registers::{AF, CF, Cc, GENERAL, OF, PF, R10, R11, RAX, RBX, RCX, RDX, SF, VECTOR, ZF};
use super::table::Field::{Arg, Imm, Mem, Result as Res};
use super::table::Size::{B, D, Q, W, Xmm};
use super::table::{Detail, Field, Form, Key, Mn, Scalar, Size};

pub(super) const R: Operand = Operand::Reg(GENERAL, Constraint::Any);
pub(super) const X: Operand = Operand::Reg(VECTOR, Constraint::Any);
pub(super) const M: Operand = Operand::Mem(GENERAL);
const TIED: Operand = Operand::Reg(GENERAL, Constraint::Tied(0));
const SCRATCH: Operand = Operand::Reg(GENERAL, Constraint::Early);
const ANY_CONSTANT: Operand = Operand::Imm { min: i64::MIN, max: i64::MAX };

const fn pinned(reg: Reg) -> Operand {
    Operand::Reg(GENERAL, Constraint::Fixed(reg))
}

const fn imm(size: Size) -> Operand {
    match size {
        B => Operand::Imm { min: -0x80, max: 0xff },
        W => Operand::Imm { min: -0x8000, max: 0xffff },
        D => Operand::Imm { min: -0x8000_0000, max: 0xffff_ffff },
        _ => Operand::Imm { min: -0x8000_0000, max: 0x7fff_ffff },
    }
}

const ALL: Units = Units::of(&[CF, PF, AF, ZF, SF, OF]);
pub(super) const KEEPS: FlagEffects = writes(&[], &[], &[]);
const ARITHMETIC: FlagEffects = FlagEffects { defines: ALL, ..KEEPS };
const WITH_CARRY: FlagEffects = FlagEffects { reads: Units::of(&[CF]), ..ARITHMETIC };
const LOGIC: FlagEffects = writes(&[PF, ZF, SF], &[CF, OF], &[AF]);
const COUNTS: FlagEffects = writes(&[PF, AF, ZF, SF, OF], &[], &[]);
const MULTIPLIES: FlagEffects = writes(&[CF, OF], &[], &[PF, AF, ZF, SF]);
const SHIFTS: FlagEffects = writes(&[CF, PF, ZF, SF], &[], &[AF, OF]);
const ROTATES: FlagEffects = writes(&[CF], &[], &[OF]);
const DESTROYS: FlagEffects = FlagEffects { undefined: ALL, ..KEEPS };

const fn writes(defines: &[Unit], clears: &[Unit], undefined: &[Unit]) -> FlagEffects {
    let none = Units::NONE;
    let (defines, clears, undefined) = (Units::of(defines), Units::of(clears), Units::of(undefined));
    FlagEffects { reads: none, defines, clears, sets: none, undefined, conditional: none }
}

/// The table under construction. Methods after [`Rows::add`] describe the latest row.
pub(super) struct Rows {
    rows: Vec<Row>,
    details: Vec<Detail>,
    /// What the next rows get.
    pub name: &'static str,
    pub level: Level,
    pub flags: FlagEffects,
    pub cost: u8,
}

impl Rows {
    pub fn family(&mut self, name: &'static str, level: Level, flags: FlagEffects, cost: u8) -> &mut Self {
        (self.name, self.level, self.flags, self.cost) = (name, level, flags, cost);
        self
    }

    /// A row that reads memory if it has a memory operand, and is otherwise pure.
    pub fn add(&mut self, key: Key, variant: &'static str, results: &[Operand], args: &[Operand]) -> &mut Self {
        let loads = args.contains(&M);
        self.rows.push(Row {
            name: [self.name, variant, key.form.suffix()],
            results: SmallVec::from_slice(results),
            args: SmallVec::from_slice(args),
            flags: self.flags,
            effects: if loads { Effects::Reads } else { Effects::Pure },
            edges: Some(0),
            clobbers: RegSet::NONE,
            cost: self.cost + if loads { 4 } else { 0 },
        });
        self.details.push(Detail {
            key,
            level: self.level,
            code: Code::INVALID,
            short_code: None,
            fields: SmallVec::new(),
        });
        self
    }

    fn sized(&mut self, mn: Mn, size: Size, form: Form, results: &[Operand], args: &[Operand]) -> &mut Self {
        self.add(mn.key(size, form), ["8", "16", "32", "64"][size as usize], results, args)
    }

    /// How many rows there are so far.
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn row(&mut self) -> &mut Row {
        self.rows.last_mut().expect("a row was added")
    }

    fn detail(&mut self) -> &mut Detail {
        self.details.last_mut().expect("a row was added")
    }

    pub fn encoded(&mut self, code: Code, fields: &[Field]) -> &mut Self {
        (self.detail().code, self.detail().fields) = (code, SmallVec::from_slice(fields));
        self
    }

    fn or_short(&mut self, code: Option<Code>) -> &mut Self {
        self.detail().short_code = code;
        self
    }

    pub fn effects(&mut self, effects: Effects) -> &mut Self {
        self.row().effects = effects;
        self
    }

    fn ends_block(&mut self, edges: Option<u8>) -> &mut Self {
        self.row().edges = edges;
        self.effects(Effects::Terminates)
    }

    /// Two rows: one whose last operand is a register of `size`, and one where it is memory.
    fn register_or_memory(
        &mut self,
        key: Key,
        size: Size,
        results: &[Operand],
        first: &[Operand],
        code: Code,
        fields: &[Field],
    ) {
        let at = first.len() as u8;
        let memory_form = if key.form == Form::R { Form::M } else { Form::Rm };
        for (form, operand, field) in [(key.form, R, Arg(at, size)), (memory_form, M, Mem(at))] {
            self.sized(key.mn, key.size(), form, results, first).encoded(code, fields);
            self.push_operand(operand, field);
        }
    }

    fn push_operand(&mut self, operand: Operand, field: Field) {
        self.row().args.push(operand);
        self.detail().fields.push(field);
        if operand == M {
            self.effects(Effects::Reads).row().cost += 4;
        }
    }
}

/// The codes of an instruction at 8, 16, 32 and 64 bits.
macro_rules! sizes {
    ($name:ident rm) => { paste!([Code::[<$name _rm8>], Code::[<$name _rm16>], Code::[<$name _rm32>], Code::[<$name _rm64>]]) };
    ($name:ident r rm) => { paste!([Code::[<$name _r8_rm8>], Code::[<$name _r16_rm16>], Code::[<$name _r32_rm32>], Code::[<$name _r64_rm64>]]) };
    ($name:ident rm r) => { paste!([Code::[<$name _rm8_r8>], Code::[<$name _rm16_r16>], Code::[<$name _rm32_r32>], Code::[<$name _rm64_r64>]]) };
    ($name:ident rm imm) => { paste!([Code::[<$name _rm8_imm8>], Code::[<$name _rm16_imm16>], Code::[<$name _rm32_imm32>], Code::[<$name _rm64_imm32>]]) };
    ($name:ident rm $last:ident) => { paste!([Code::[<$name _rm8_ $last>], Code::[<$name _rm16_ $last>], Code::[<$name _rm32_ $last>], Code::[<$name _rm64_ $last>]]) };
}

macro_rules! conditions {
    ($name:ident $operands:ident) => { conditions!($name $operands o no b ae e ne be a s ns p np l ge le g) };
    ($name:ident $operands:ident $($cc:ident)*) => { paste!([$(Code::[<$name $cc _ $operands>]),*]) };
}

pub(super) fn all() -> (Vec<Row>, Vec<Detail>) {
    let (rows, details) = (Vec::with_capacity(4096), Vec::with_capacity(4096));
    let mut t = Rows { rows, details, name: "", level: Level::Baseline, flags: KEEPS, cost: 1 };
    arithmetic(&mut t);
    shifts(&mut t);
    products(&mut t);
    moves(&mut t);
    flags(&mut t);
    control(&mut t);
    floats(&mut t);
    super::vector::add_rows(&mut t);
    (t.rows, t.details)
}

fn arithmetic(t: &mut Rows) {
    macro_rules! families {
        ($($mn:ident $name:literal $flags:ident;)*) => {
            [$((Mn::$mn, $name, $flags, [sizes!($mn r rm), sizes!($mn rm r), sizes!($mn rm imm), sizes!($mn rm imm8)])),*]
        };
    }
    let families = families! {
        Add "add" ARITHMETIC; Adc "adc" WITH_CARRY; Sub "sub" ARITHMETIC; Sbb "sbb" WITH_CARRY;
        And "and" LOGIC; Or "or" LOGIC; Xor "xor" LOGIC; Cmp "cmp" ARITHMETIC;
    };
    for size in Size::INTEGERS {
        let at = size as usize;
        for (mn, name, flags, [from_memory, to_memory, constant, short]) in &families {
            let (mn, short) = (*mn, Some(short[at]));
            let (result, stores): (&[_], _) =
                if mn == Mn::Cmp { (&[], Effects::Reads) } else { (&[TIED], Effects::Writes) };
            t.family(name, Level::Baseline, *flags, 1);
            t.register_or_memory(mn.key(size, Form::Rr), size, result, &[R], from_memory[at], &[Arg(0, size)]);
            t.sized(mn, size, Form::Ri, result, &[R, imm(size)])
                .encoded(constant[at], &[Arg(0, size), Imm(1)])
                .or_short(short);
            t.sized(mn, size, Form::Mr, &[], &[M, R]).encoded(to_memory[at], &[Mem(0), Arg(2, size)]).effects(stores);
            t.sized(mn, size, Form::Mi, &[], &[M, imm(size)])
                .encoded(constant[at], &[Mem(0), Imm(2)])
                .or_short(short)
                .effects(stores);
        }
        t.family("test", Level::Baseline, LOGIC, 1);
        t.sized(Mn::Test, size, Form::Rr, &[], &[R, R]).encoded(sizes!(Test rm r)[at], &[Arg(0, size), Arg(1, size)]);
        t.sized(Mn::Test, size, Form::Ri, &[], &[R, imm(size)])
            .encoded(sizes!(Test rm imm)[at], &[Arg(0, size), Imm(1)]);
        for (mn, name, flags, codes) in [
            (Mn::Inc, "inc", COUNTS, sizes!(Inc rm)),
            (Mn::Dec, "dec", COUNTS, sizes!(Dec rm)),
            (Mn::Neg, "neg", ARITHMETIC, sizes!(Neg rm)),
            (Mn::Not, "not", KEEPS, sizes!(Not rm)),
        ] {
            t.family(name, Level::Baseline, flags, 1)
                .sized(mn, size, Form::R, &[TIED], &[R])
                .encoded(codes[at], &[Arg(0, size)]);
        }
    }
    for (at, size) in [D, Q].into_iter().enumerate() {
        for (mn, name, unit, codes) in [
            (Mn::Adcx, "adcx", CF, [Code::Adcx_r32_rm32, Code::Adcx_r64_rm64]),
            (Mn::Adox, "adox", OF, [Code::Adox_r32_rm32, Code::Adox_r64_rm64]),
        ] {
            t.family(name, Level::Adx, FlagEffects { reads: Units::of(&[unit]), ..writes(&[unit], &[], &[]) }, 1);
            t.register_or_memory(mn.key(size, Form::Rr), size, &[TIED], &[R], codes[at], &[Arg(0, size)]);
        }
        let counts_zeros = writes(&[CF, ZF], &[], &[PF, AF, SF, OF]);
        for (mn, name, flags, codes) in [
            (Mn::Lzcnt, "lzcnt", counts_zeros, [Code::Lzcnt_r32_rm32, Code::Lzcnt_r64_rm64]),
            (Mn::Tzcnt, "tzcnt", counts_zeros, [Code::Tzcnt_r32_rm32, Code::Tzcnt_r64_rm64]),
            (
                Mn::Popcnt,
                "popcnt",
                writes(&[ZF], &[CF, PF, AF, SF, OF], &[]),
                [Code::Popcnt_r32_rm32, Code::Popcnt_r64_rm64],
            ),
        ] {
            t.family(name, Level::Adx, flags, 3).register_or_memory(
                mn.key(size, Form::R),
                size,
                &[R],
                &[],
                codes[at],
                &[Res(0, size)],
            );
        }
        let code = [Code::VEX_Andn_r32_r32_rm32, Code::VEX_Andn_r64_r64_rm64][at];
        t.family("andn", Level::Adx, writes(&[ZF, SF], &[CF, OF], &[PF, AF]), 1);
        t.register_or_memory(Mn::Andn.key(size, Form::Rr), size, &[R], &[R], code, &[Res(0, size), Arg(0, size)]);
        t.family("bswap", Level::Baseline, KEEPS, 1).sized(Mn::Bswap, size, Form::R, &[TIED], &[R]);
        t.encoded([Code::Bswap_r32, Code::Bswap_r64][at], &[Arg(0, size)]);
    }
}

fn shifts(t: &mut Rows) {
    macro_rules! families {
        ($($mn:ident $name:literal $flags:ident;)*) => { [$((Mn::$mn, $name, $flags, sizes!($mn rm imm8), sizes!($mn rm CL))),*] };
    }
    let count = |size: Size| Operand::Imm { min: 1, max: i64::from(size.bits()) - 1 };
    for (mn, name, flags, constant, variable) in
        families!(Shl "shl" SHIFTS; Shr "shr" SHIFTS; Sar "sar" SHIFTS; Rol "rol" ROTATES; Ror "ror" ROTATES;)
    {
        for size in Size::INTEGERS {
            t.family(name, Level::Baseline, flags, 1).sized(mn, size, Form::Ri, &[TIED], &[R, count(size)]);
            t.encoded(constant[size as usize], &[Arg(0, size), Imm(1)]);
            // A count of zero keeps the flags.
            t.flags = FlagEffects { conditional: flags.writes(), ..KEEPS };
            t.sized(mn, size, Form::Rr, &[TIED], &[R, pinned(RCX)])
                .encoded(variable[size as usize], &[Arg(0, size), Arg(1, B)]);
        }
    }
    for (at, size) in [D, Q].into_iter().enumerate() {
        for (mn, name, codes) in [
            (Mn::Shlx, "shlx", [Code::VEX_Shlx_r32_rm32_r32, Code::VEX_Shlx_r64_rm64_r64]),
            (Mn::Shrx, "shrx", [Code::VEX_Shrx_r32_rm32_r32, Code::VEX_Shrx_r64_rm64_r64]),
            (Mn::Sarx, "sarx", [Code::VEX_Sarx_r32_rm32_r32, Code::VEX_Sarx_r64_rm64_r64]),
        ] {
            t.family(name, Level::Adx, KEEPS, 1).sized(mn, size, Form::Rr, &[R], &[R, R]);
            t.encoded(codes[at], &[Res(0, size), Arg(0, size), Arg(1, size)]);
        }
        t.family("rorx", Level::Adx, KEEPS, 1).sized(Mn::Rorx, size, Form::Ri, &[R], &[R, count(size)]);
        t.encoded(
            [Code::VEX_Rorx_r32_rm32_imm8, Code::VEX_Rorx_r64_rm64_imm8][at],
            &[Res(0, size), Arg(0, size), Imm(1)],
        );
    }
}

fn products(t: &mut Rows) {
    let pair = [pinned(RAX), pinned(RDX)];
    for (at, size) in [D, Q].into_iter().enumerate() {
        t.family("imul", Level::Baseline, MULTIPLIES, 3);
        let code = [Code::Imul_r32_rm32, Code::Imul_r64_rm64][at];
        t.register_or_memory(Mn::Imul.key(size, Form::Rr), size, &[TIED], &[R], code, &[Arg(0, size)]);
        t.sized(Mn::Imul, size, Form::Ri, &[R], &[R, imm(size)]);
        t.encoded([Code::Imul_r32_rm32_imm32, Code::Imul_r64_rm64_imm32][at], &[Res(0, size), Arg(0, size), Imm(1)]);
        t.or_short(Some([Code::Imul_r32_rm32_imm8, Code::Imul_r64_rm64_imm8][at]));
        for (mn, name, codes) in [(Mn::MulWide, "mulw", sizes!(Mul rm)), (Mn::ImulWide, "imulw", sizes!(Imul rm))] {
            t.family(name, Level::Baseline, MULTIPLIES, 3);
            t.register_or_memory(mn.key(size, Form::Rr), size, &pair, &pair[..1], codes[size as usize], &[]);
        }
        let code = [Code::VEX_Mulx_r32_r32_rm32, Code::VEX_Mulx_r64_r64_rm64][at];
        t.family("mulx", Level::Adx, KEEPS, 3);
        t.register_or_memory(
            Mn::Mulx.key(size, Form::Rr),
            size,
            &[R, R],
            &pair[1..],
            code,
            &[Res(1, size), Res(0, size)],
        );
        for (mn, name, codes) in [(Mn::Div, "div", sizes!(Div rm)), (Mn::Idiv, "idiv", sizes!(Idiv rm))] {
            t.family(name, Level::Baseline, DESTROYS, 18).sized(mn, size, Form::R, &pair, &[pair[0], pair[1], R]);
            t.encoded(codes[size as usize], &[Arg(2, size)]).effects(Effects::Partial);
        }
        t.family("signfill", Level::Baseline, KEEPS, 1).sized(Mn::SignFill, size, Form::R, &pair[1..], &pair[..1]);
        t.encoded([Code::Cdq, Code::Cqo][at], &[]);
    }
}

fn moves(t: &mut Rows) {
    for size in Size::INTEGERS {
        let at = size as usize;
        t.family("mov", Level::Baseline, KEEPS, 1);
        t.sized(Mn::Mov, size, Form::Mr, &[], &[M, R])
            .encoded(sizes!(Mov rm r)[at], &[Mem(0), Arg(2, size)])
            .effects(Effects::Writes);
        t.sized(Mn::Mov, size, Form::Mi, &[], &[M, imm(size)])
            .encoded(sizes!(Mov rm imm)[at], &[Mem(0), Imm(2)])
            .effects(Effects::Writes);
        if size >= D {
            t.register_or_memory(Mn::Mov.key(size, Form::R), size, &[R], &[], sizes!(Mov r rm)[at], &[Res(0, size)]);
            t.sized(Mn::Mov, size, Form::Ri, &[R], &[if size == Q { ANY_CONSTANT } else { imm(D) }]);
            t.encoded([Code::Mov_r32_imm32, Code::Mov_r64_imm64][at - 2], &[Res(0, size), Imm(0)]);
            t.family("lea", Level::Baseline, KEEPS, 1).sized(Mn::Lea, size, Form::M, &[R], &[M]).effects(Effects::Pure);
            t.encoded([Code::Lea_r32_m, Code::Lea_r64_m][at - 2], &[Res(0, size), Mem(0)]).row().cost = 1;
        }
    }
    // The size in these names is the source's; the result fills its register.
    for (mn, name, from, to, code) in [
        (Mn::Movzx, "movzx", B, D, Code::Movzx_r32_rm8),
        (Mn::Movzx, "movzx", W, D, Code::Movzx_r32_rm16),
        (Mn::Movsx, "movsx", B, Q, Code::Movsx_r64_rm8),
        (Mn::Movsx, "movsx", W, Q, Code::Movsx_r64_rm16),
        (Mn::Movsx, "movsx", D, Q, Code::Movsxd_r64_rm32),
    ] {
        t.family(name, Level::Baseline, KEEPS, 1).register_or_memory(
            mn.key(from, Form::R),
            from,
            &[R],
            &[],
            code,
            &[Res(0, to)],
        );
    }
    t.family("got", Level::Baseline, KEEPS, 4).add(Mn::Got.only(), "", &[R], &[Operand::Symbol]);
    t.family(
        "zero",
        Level::Baseline,
        FlagEffects { sets: Units::of(&[PF, ZF]), ..writes(&[], &[CF, SF, OF], &[AF]) },
        0,
    );
    t.add(Mn::Zero.only(), "", &[R], &[]).encoded(Code::Xor_r32_rm32, &[Res(0, D), Res(0, D)]);
}

fn flags(t: &mut Rows) {
    for cc in Cc::ALL {
        let (at, reads) = (cc as usize, FlagEffects { reads: cc.reads(), ..KEEPS });
        t.family("set", Level::Baseline, reads, 1).add(Mn::Set.key(cc, Form::None), cc.name(), &[R], &[]);
        t.encoded(conditions!(Set rm8)[at], &[Res(0, B)]);
        for (mn, name, size, codes) in [
            (Mn::Cmov32, "cmov32", D, conditions!(Cmov r32_rm32)),
            (Mn::Cmov64, "cmov64", Q, conditions!(Cmov r64_rm64)),
        ] {
            t.family(name, Level::Baseline, reads, 1).add(mn.key(cc, Form::None), cc.name(), &[TIED], &[R, R]);
            t.encoded(codes[at], &[Arg(0, size), Arg(1, size)]);
        }
        t.family("j", Level::Baseline, reads, 1)
            .add(Mn::J.key(cc, Form::None), cc.name(), &[], &[])
            .ends_block(Some(2));
    }
    t.family("borrowmask", Level::Baseline, WITH_CARRY, 1).add(Mn::BorrowMask.only(), "", &[R], &[]);
    t.encoded(Code::Sbb_r64_rm64, &[Res(0, Q), Res(0, Q)]);
    let sets = |unit| FlagEffects { sets: Units::of(&[unit]), ..KEEPS };
    t.family("clc", Level::Baseline, writes(&[], &[CF], &[]), 1)
        .add(Mn::Clc.only(), "", &[], &[])
        .encoded(Code::Clc, &[]);
    t.family("stc", Level::Baseline, sets(CF), 1).add(Mn::Stc.only(), "", &[], &[]).encoded(Code::Stc, &[]);
    // These write one unit through ADCX or ADOX, so they keep all the others.
    t.family("clear.of", Level::Adx, writes(&[], &[OF], &[]), 1).add(Mn::ClearOf.only(), "", &[R], &[]);
    t.family("set.of", Level::Adx, sets(OF), 1).add(Mn::SetOf.only(), "", &[R], &[]);
    for (mn, name, unit) in [(Mn::RestoreCf, "restore.cf", CF), (Mn::RestoreOf, "restore.of", OF)] {
        t.family(name, Level::Adx, writes(&[unit], &[], &[]), 3);
        t.add(mn.key(false, Form::None), "", &[SCRATCH, SCRATCH], &[R]);
        t.add(mn.key(true, Form::None), ".not", &[SCRATCH, SCRATCH], &[R]);
    }
}

fn control(t: &mut Rows) {
    t.family("jcxnz", Level::Baseline, KEEPS, 1);
    t.sized(Mn::Jrcxnz, D, Form::None, &[], &[pinned(RCX)]).ends_block(Some(2));
    t.sized(Mn::Jrcxnz, Q, Form::None, &[], &[pinned(RCX)]).ends_block(Some(2));
    t.family("jumptable", Level::Baseline, DESTROYS, 8)
        .add(Mn::Switch.only(), "", &[], &[pinned(RAX)])
        .ends_block(None);
    t.row().clobbers = RegSet::of(&[R10, R11]);
    for (is_win64, name) in [(false, ".sysv"), (true, ".win64")] {
        for (form, callee) in [(Form::None, Operand::Symbol), (Form::R, R)] {
            t.family("call", Level::Baseline, DESTROYS, 4).add(Mn::Call.key(is_win64, form), name, &[], &[callee]);
            t.effects(Effects::Unknown).row().clobbers = super::abi::caller_saved(is_win64);
        }
        t.encoded(Code::Call_rm64, &[Arg(0, Q)]);
    }
    t.family("ret", Level::Baseline, KEEPS, 1)
        .add(Mn::Ret.only(), "", &[], &[])
        .encoded(Code::Retnq, &[])
        .ends_block(Some(0));
    t.family("call.tail", Level::Baseline, DESTROYS, 1).add(Mn::TailCall.only(), "", &[], &[Operand::Symbol]);
    t.ends_block(Some(0));
    t.row().clobbers = super::abi::caller_saved(false);
    t.family("ud2", Level::Baseline, KEEPS, 1)
        .add(Mn::Ud2.only(), "", &[], &[])
        .encoded(Code::Ud2, &[])
        .ends_block(Some(0));

    // Goes on in another function, before this one has a frame.
    for cc in [Cc::E, Cc::B] {
        t.family("leave", Level::Baseline, FlagEffects { reads: cc.reads(), ..KEEPS }, 1);
        t.add(Mn::Leave.key(cc, Form::None), cc.name(), &[], &[Operand::Symbol]).effects(Effects::Unknown);
    }
    let [a, b, c, d] = [RAX, RBX, RCX, RDX].map(pinned);
    t.family("cpuid", Level::Baseline, KEEPS, 100)
        .add(Mn::Cpuid.only(), "", &[a, b, c, d], &[a, c])
        .encoded(Code::Cpuid, &[]);
    t.family("xgetbv", Level::Baseline, KEEPS, 10).add(Mn::Xgetbv.only(), "", &[a, d], &[c]).encoded(Code::Xgetbv, &[]);
    t.effects(Effects::Partial);

    let mut frame_step = |mn: Mn, name, flags, results: &[Operand], args: &[Operand], code, fields: &[Field]| {
        t.family(name, Level::Baseline, flags, 1)
            .add(mn.only(), "", results, args)
            .encoded(code, fields)
            .effects(Effects::Unknown);
    };
    frame_step(Mn::Push, "push", KEEPS, &[], &[R], Code::Push_r64, &[Arg(0, Q)]);
    frame_step(Mn::Pop, "pop", KEEPS, &[R], &[], Code::Pop_r64, &[Res(0, Q)]);
    frame_step(Mn::SaveVector, "frame.save", KEEPS, &[], &[M, X], Code::Movups_xmmm128_xmm, &[Mem(0), Arg(2, Xmm)]);
    frame_step(Mn::Grow, "frame.grow", ARITHMETIC, &[], &[imm(Q)], Code::INVALID, &[]);
    frame_step(Mn::Probe, "frame.probe", DESTROYS, &[pinned(R11)], &[imm(Q)], Code::INVALID, &[]);
    frame_step(Mn::SetFrame, "frame.mark", KEEPS, &[], &[], Code::INVALID, &[]);
    frame_step(Mn::AlignStack, "frame.align", LOGIC, &[], &[imm(Q)], Code::INVALID, &[]);
    frame_step(Mn::ResetStack, "frame.reset", KEEPS, &[], &[], Code::INVALID, &[]);
}

fn floats(t: &mut Rows) {
    /// The codes of a two-operand instruction, for each [`Scalar`].
    macro_rules! scalar {
        ($legacy:ident $vex:ident) => { paste!([
            Code::[<$legacy ss_xmm_xmmm32>], Code::[<$legacy sd_xmm_xmmm64>],
            Code::[<VEX_ $vex ss_xmm_xmm_xmmm32>], Code::[<VEX_ $vex sd_xmm_xmm_xmmm64>]
        ]) };
    }
    macro_rules! packed {
        ($legacy:ident $vex:ident) => { paste!([Code::[<$legacy ps_xmm_xmmm128>], Code::[<VEX_ $vex ps_xmm_xmm_xmmm128>]]) };
    }
    let x = |index| Arg(index, Xmm);
    for kind in [Scalar::Single, Scalar::Double, Scalar::VexSingle, Scalar::VexDouble] {
        let (at, precision, vex) = (kind as usize, kind as usize % 2, kind as usize / 2);
        let (level, suffix) = ([Level::Baseline, Level::Adx][vex], ["ss", "sd", "ss.v", "sd.v"][at]);
        let merged = [[Operand::Reg(VECTOR, Constraint::Tied(0))], [X]][vex];
        let first: &[Field] = if vex == 1 { &[Res(0, Xmm), x(0)] } else { &[x(0)] };
        // The result is the first operand with its low lane replaced.
        let mut merging = |mn: Mn, name, cost, code, form, last: &[(Operand, Field)]| {
            t.family(name, level, KEEPS, cost).add(mn.key(kind, form), suffix, &merged, &[X]).encoded(code, first);
            last.iter().for_each(|&(operand, field)| t.push_operand(operand, field));
        };
        let converts = [
            Code::Cvtss2sd_xmm_xmmm32,
            Code::Cvtsd2ss_xmm_xmmm64,
            Code::VEX_Vcvtss2sd_xmm_xmm_xmmm32,
            Code::VEX_Vcvtsd2ss_xmm_xmm_xmmm64,
        ];
        for (mn, name, cost, codes) in [
            (Mn::FAdd, "add", 3, scalar!(Add Vadd)),
            (Mn::FSub, "sub", 3, scalar!(Sub Vsub)),
            (Mn::FMul, "mul", 4, scalar!(Mul Vmul)),
            (Mn::FDiv, "div", 13, scalar!(Div Vdiv)),
            (Mn::FSqrt, "sqrt", 18, scalar!(Sqrt Vsqrt)),
            (Mn::FMin, "min", 2, scalar!(Min Vmin)),
            (Mn::FMax, "max", 2, scalar!(Max Vmax)),
            (Mn::FConvert, "cvt", 4, converts),
        ] {
            merging(mn, name, cost, codes[at], Form::Rr, &[(X, x(1))]);
            merging(mn, name, cost, codes[at], Form::Rm, &[(M, Mem(1))]);
        }
        for (mn, name, codes) in [
            (Mn::FAnd, "and", packed!(And Vand)),
            (Mn::FAndn, "andn", packed!(Andn Vandn)),
            (Mn::FOr, "or", packed!(Or Vor)),
            (Mn::FXor, "xor", packed!(Xor Vxor)),
        ] {
            merging(mn, name, 1, codes[vex], Form::Rr, &[(X, x(1))]);
        }
        let code = [
            Code::Cmpss_xmm_xmmm32_imm8,
            Code::Cmpsd_xmm_xmmm64_imm8,
            Code::VEX_Vcmpss_xmm_xmm_xmmm32_imm8,
            Code::VEX_Vcmpsd_xmm_xmm_xmmm64_imm8,
        ][at];
        merging(Mn::FMask, "cmp", 2, code, Form::Rri, &[(X, x(1)), (Operand::Imm { min: 0, max: 7 }, Imm(2))]);
        let code = [
            Code::Cvtsi2ss_xmm_rm32,
            Code::Cvtsi2sd_xmm_rm32,
            Code::VEX_Vcvtsi2ss_xmm_xmm_rm32,
            Code::VEX_Vcvtsi2sd_xmm_xmm_rm32,
        ][at];
        merging(Mn::FromInt32, "from32", 5, code, Form::Rr, &[(R, Arg(1, D))]);
        let code = [
            Code::Cvtsi2ss_xmm_rm64,
            Code::Cvtsi2sd_xmm_rm64,
            Code::VEX_Vcvtsi2ss_xmm_xmm_rm64,
            Code::VEX_Vcvtsi2sd_xmm_xmm_rm64,
        ][at];
        merging(Mn::FromInt64, "from64", 5, code, Form::Rr, &[(R, Arg(1, Q))]);

        let word = [D, Q][precision];
        let mut plain = |mn: Mn, name, form, result: Operand, args: &[Operand], codes: [Code; 4], fields: &[Field]| {
            t.family(name, level, KEEPS, 3).add(mn.key(kind, form), suffix, &[result], args).encoded(codes[at], fields);
        };
        let codes = [
            Code::Cvttss2si_r32_xmmm32,
            Code::Cvttsd2si_r32_xmmm64,
            Code::VEX_Vcvttss2si_r32_xmmm32,
            Code::VEX_Vcvttsd2si_r32_xmmm64,
        ];
        plain(Mn::ToInt32, "to32", Form::R, R, &[X], codes, &[Res(0, D), x(0)]);
        let codes = [
            Code::Cvttss2si_r64_xmmm32,
            Code::Cvttsd2si_r64_xmmm64,
            Code::VEX_Vcvttss2si_r64_xmmm32,
            Code::VEX_Vcvttsd2si_r64_xmmm64,
        ];
        plain(Mn::ToInt64, "to64", Form::R, R, &[X], codes, &[Res(0, Q), x(0)]);
        let codes = [Code::Movd_xmm_rm32, Code::Movq_xmm_rm64, Code::VEX_Vmovd_xmm_rm32, Code::VEX_Vmovq_xmm_rm64];
        plain(Mn::FromBits, "frombits", Form::R, X, &[R], codes, &[Res(0, Xmm), Arg(0, word)]);
        let codes = [Code::Movd_rm32_xmm, Code::Movq_rm64_xmm, Code::VEX_Vmovd_rm32_xmm, Code::VEX_Vmovq_rm64_xmm];
        plain(Mn::ToBits, "tobits", Form::R, R, &[X], codes, &[Res(0, word), x(0)]);
        let codes = [
            Code::Movaps_xmm_xmmm128,
            Code::Movaps_xmm_xmmm128,
            Code::VEX_Vmovaps_xmm_xmmm128,
            Code::VEX_Vmovaps_xmm_xmmm128,
        ];
        plain(Mn::FMov, "mov", Form::R, X, &[X], codes, &[Res(0, Xmm), x(0)]);
        let codes =
            [Code::Movss_xmm_xmmm32, Code::Movsd_xmm_xmmm64, Code::VEX_Vmovss_xmm_m32, Code::VEX_Vmovsd_xmm_m64];
        plain(Mn::FMov, "mov", Form::M, X, &[M], codes, &[Res(0, Xmm), Mem(0)]);
        // The listing puts the constant after the function, and adds its address as the last operand.
        plain(Mn::FConst, "const", Form::None, X, &[ANY_CONSTANT], codes, &[Res(0, Xmm)]);
        plain(Mn::FZero, "zero", Form::None, X, &[], [packed!(Xor Vxor)[vex]; 4], &[Res(0, Xmm); 3][..2 + vex]);

        let code =
            [Code::Movss_xmmm32_xmm, Code::Movsd_xmmm64_xmm, Code::VEX_Vmovss_m32_xmm, Code::VEX_Vmovsd_m64_xmm][at];
        t.family("mov", level, KEEPS, 1).add(Mn::FMov.key(kind, Form::Mr), suffix, &[], &[M, X]);
        t.encoded(code, &[Mem(0), x(2)]).effects(Effects::Writes);
        let code = [
            Code::Ucomiss_xmm_xmmm32,
            Code::Ucomisd_xmm_xmmm64,
            Code::VEX_Vucomiss_xmm_xmmm32,
            Code::VEX_Vucomisd_xmm_xmmm64,
        ][at];
        t.family("ucomi", level, writes(&[CF, PF, ZF], &[AF, SF, OF], &[]), 3);
        t.add(Mn::FCompare.key(kind, Form::Rr), suffix, &[], &[X, X]).encoded(code, &[x(0), x(1)]);
    }
    t.family("frame.restore", Level::Baseline, KEEPS, 1).add(Mn::RestoreVector.only(), "", &[X], &[M]);
    t.encoded(Code::Movups_xmm_xmmm128, &[Res(0, Xmm), Mem(0)]);
}
