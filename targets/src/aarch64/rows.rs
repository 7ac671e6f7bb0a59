//! Every AArch64 instruction that flagmir knows: its fields, its encoding, its effect on each flag, and its latency.

use flagmir_mir::Effects;
use flagmir_mir::target::{FlagEffects, RegSet, Row, Units};
use smallvec::SmallVec;

use super::abi::CALLER_SAVED;
use super::fields::Field::{self, *};
use super::fields::View;
use super::registers::{C, Cc, N, SECOND_SCRATCH, V, Z};
use super::table::Size::{B, D, H, Q, S, W, X};
use super::table::{Detail, Form, Key, Mn, Size};

const ALL: Units = Units::of(&[N, Z, C, V]);
const NONE: Units = Units::NONE;
const KEEPS: FlagEffects =
    FlagEffects { reads: NONE, defines: NONE, clears: NONE, sets: NONE, undefined: NONE, conditional: NONE };
const SETS: FlagEffects = FlagEffects { defines: ALL, ..KEEPS };
const TESTS: FlagEffects = FlagEffects { defines: Units::of(&[N, Z]), clears: Units::of(&[C, V]), ..KEEPS };
const DESTROYS: FlagEffects = FlagEffects { undefined: ALL, ..KEEPS };

/// Marks a row that the listing spells as other instructions.
const PSEUDO: u32 = 0;

/// Register 31 as the destination, or as the first source.
const NO_RESULT: u32 = 31;
const FROM_ZERO: u32 = 31 << 5;

pub(super) fn rd(size: Size) -> Field {
    Out(View::Whole(size), 0)
}

pub(super) fn rn(size: Size) -> Field {
    In(View::Whole(size), 5)
}

fn rm(size: Size) -> Field {
    In(View::Whole(size), 16)
}

/// The bit that makes an integer instruction 64 bits wide, or a float one double.
fn wide(size: Size) -> u32 {
    match size {
        X => 1 << 31,
        D => 1 << 22,
        _ => 0,
    }
}

/// The table under construction. Methods after [`Rows::add`] describe the latest row.
pub(super) struct Rows {
    rows: Vec<Row>,
    details: Vec<Detail>,
    /// The instructions that have no row.
    hidden: Vec<Detail>,
}

impl Rows {
    /// A pure instruction of one cycle that keeps the flags.
    pub fn add(&mut self, key: Key, bits: u32, fields: &[Field]) -> &mut Self {
        let (mut results, mut args) = (SmallVec::new(), SmallVec::new());
        fields.iter().for_each(|field| field.declare(key.size, &mut results, &mut args));
        self.rows.push(Row {
            name: [key.mn.name(), key.size.suffix(), key.form.suffix()],
            results,
            args,
            flags: KEEPS,
            effects: Effects::Pure,
            edges: Some(0),
            clobbers: RegSet::NONE,
            cost: 1,
        });
        self.details.push(Detail { key, mnemonic: key.mn.name(), bits, fields: fields.into() });
        self
    }

    /// An instruction that only the listing uses.
    fn hide(&mut self, key: Key, mnemonic: &'static str, bits: u32, fields: &[Field]) {
        self.hidden.push(Detail { key, mnemonic, bits, fields: fields.into() });
    }

    fn row(&mut self) -> &mut Row {
        self.rows.last_mut().expect("a row was added")
    }

    pub fn spelled(&mut self, mnemonic: &'static str) -> &mut Self {
        self.details.last_mut().expect("a row was added").mnemonic = mnemonic;
        self
    }

    fn flags(&mut self, flags: FlagEffects) -> &mut Self {
        self.row().flags = flags;
        self
    }

    fn reads(&mut self, units: Units) -> &mut Self {
        self.row().flags.reads = units;
        self
    }

    pub fn cost(&mut self, cycles: u8) -> &mut Self {
        self.row().cost = cycles;
        self
    }

    fn effects(&mut self, effects: Effects) -> &mut Self {
        self.row().effects = effects;
        self
    }

    pub fn accesses(&mut self, loads: bool) -> &mut Self {
        if loads { self.effects(Effects::Reads).cost(4) } else { self.effects(Effects::Writes) }
    }

    fn ends_block(&mut self, edges: Option<u8>) -> &mut Self {
        self.row().edges = edges;
        self.effects(Effects::Terminates)
    }
}

pub(super) fn all() -> (Vec<Row>, Vec<Detail>) {
    let mut t = Rows { rows: Vec::with_capacity(704), details: Vec::with_capacity(704), hidden: Vec::new() };
    for size in [W, X] {
        arithmetic(&mut t, size);
        logic(&mut t, size);
        shifts(&mut t, size);
        products(&mut t, size);
        conditions(&mut t, size);
    }
    moves(&mut t);
    memory(&mut t);
    control(&mut t);
    frames(&mut t);
    floats(&mut t);
    super::neon::add_rows(&mut t);
    t.details.append(&mut t.hidden);
    (t.rows, t.details)
}

const SHIFTS: [Form; 4] = [Form::Lsl, Form::Lsr, Form::Asr, Form::Ror];

/// The rows whose last source is a register, plain or shifted in one of the first `shifts` ways.
fn shifted(t: &mut Rows, (mn, size): (Mn, Size), bits: u32, result: &[Field], flags: FlagEffects, shifts: usize) {
    t.add(mn.key(size, Form::Rr), bits, &[result, &[rn(size), rm(size)]].concat()).flags(flags);
    for (number, &form) in (0..).zip(&SHIFTS[..shifts]) {
        let fields = [result, &[rn(size), rm(size), Modifier]].concat();
        t.add(mn.key(size, form), bits | number << 22, &fields).flags(flags).cost(2);
    }
}

fn arithmetic(t: &mut Rows, size: Size) {
    const SUBTRACTS: u32 = 1 << 30;
    const SETS_FLAGS: u32 = 1 << 29;
    let flags = |bits: u32| if bits & SETS_FLAGS == 0 { KEEPS } else { SETS };
    for (mn, operation) in [
        (Mn::Add, 0),
        (Mn::Adds, SETS_FLAGS),
        (Mn::Cmn, SETS_FLAGS | NO_RESULT),
        (Mn::Sub, SUBTRACTS),
        (Mn::Subs, SUBTRACTS | SETS_FLAGS),
        (Mn::Cmp, SUBTRACTS | SETS_FLAGS | NO_RESULT),
    ] {
        let result = if operation & NO_RESULT == 0 { &[rd(size)][..] } else { &[] };
        let (bits, first) = (wide(size) | operation, InNotZero(View::Whole(size), 5));
        shifted(t, (mn, size), bits | 0x0b00_0000, result, flags(bits), 3);
        t.add(mn.key(size, Form::Ri), bits | 0x1100_0000, &[result, &[first, Arithmetic]].concat()).flags(flags(bits));
        for (form, option) in [(Form::Uxtw, 2), (Form::Sxtw, 6)].into_iter().filter(|_| size == X) {
            let fields = [result, &[first, rm(W), Modifier]].concat();
            t.add(mn.key(size, form), bits | 0x0b20_0000 | option << 13, &fields).flags(flags(bits)).cost(2);
        }
    }
    for (mn, bits) in [(Mn::Adc, 0), (Mn::Adcs, SETS_FLAGS), (Mn::Sbc, SUBTRACTS), (Mn::Sbcs, SUBTRACTS | SETS_FLAGS)] {
        t.add(mn.key(size, Form::Rr), wide(size) | bits | 0x1a00_0000, &[rd(size), rn(size), rm(size)]);
        t.flags(flags(bits)).reads(Units::of(&[C]));
    }
}

fn logic(t: &mut Rows, size: Size) {
    for (operation, (mn, complementing)) in (0..).zip([(Mn::And, Mn::Bic), (Mn::Orr, Mn::Orn), (Mn::Eor, Mn::Eon)]) {
        let bits = wide(size) | operation << 29;
        shifted(t, (mn, size), bits | 0x0a00_0000, &[rd(size)], KEEPS, 4);
        shifted(t, (complementing, size), bits | 0x0a20_0000, &[rd(size)], KEEPS, 4);
        t.add(mn.key(size, Form::Ri), bits | 0x1200_0000, &[rd(size), rn(size), Logical]);
    }
    shifted(t, (Mn::Tst, size), wide(size) | 0x6a00_0000 | NO_RESULT, &[], TESTS, 4);
    t.add(Mn::Tst.key(size, Form::Ri), wide(size) | 0x7200_0000 | NO_RESULT, &[rn(size), Logical]).flags(TESTS);
    for (mn, operation) in [(Mn::Rbit, 0), (Mn::Rev, if size == X { 3 } else { 2 }), (Mn::Clz, 4)] {
        t.add(mn.key(size, Form::R), wide(size) | 0x5ac0_0000 | operation << 10, &[rd(size), rn(size)]);
    }
}

fn shifts(t: &mut Rows, size: Size) {
    let (d, n, both) = (rd(size), rn(size), if size == X { 0x8040_0000 } else { 0 });
    let (signed, unsigned, to_top) = (both | 0x1300_0000, both | 0x5300_0000, (size.bits() - 1) << 10);
    for (number, mn) in (0..).zip([Mn::Lsl, Mn::Lsr, Mn::Asr, Mn::Ror]) {
        t.add(mn.key(size, Form::Rr), wide(size) | 0x1ac0_2000 | number << 10, &[d, n, rm(size)]);
    }
    t.add(Mn::Lsl.key(size, Form::Ri), unsigned, &[d, n, LeftShift]);
    t.add(Mn::Lsr.key(size, Form::Ri), unsigned | to_top, &[d, n, Bit(16)]);
    t.add(Mn::Asr.key(size, Form::Ri), signed | to_top, &[d, n, Bit(16)]);
    t.add(Mn::Ror.key(size, Form::Ri), both | 0x1380_0000, &[d, InTwice(View::Whole(size)), Bit(10)]);
    t.add(Mn::Extr.key(size, Form::Ri), both | 0x1380_0000, &[d, n, rm(size), Bit(10)]).cost(3);
    for (mn, bits, moves_up) in
        [(Mn::Ubfx, unsigned, false), (Mn::Sbfx, signed, false), (Mn::Ubfiz, unsigned, true), (Mn::Sbfiz, signed, true)]
    {
        t.add(mn.key(size, Form::Ri), bits, &[d, n, Bits { moves_up }]);
    }
}

fn products(t: &mut Rows, size: Size) {
    let (three, addend) = ([rd(size), rn(size), rm(size)], In(View::Whole(size), 10));
    t.add(Mn::Mul.key(size, Form::Rr), wide(size) | 0x1b00_7c00, &three).cost(3);
    for (mn, bits) in [(Mn::Madd, 0x1b00_0000), (Mn::Msub, 0x1b00_8000)] {
        t.add(mn.key(size, Form::Rr), wide(size) | bits, &[three[0], three[1], three[2], addend]).cost(3);
    }
    for (mn, bits) in [(Mn::Udiv, 0x1ac0_0800), (Mn::Sdiv, 0x1ac0_0c00)] {
        t.add(mn.key(size, Form::Rr), wide(size) | bits, &three).cost(12);
    }
    let widening = if size == X {
        [(Mn::Umulh, 0x9bc0_7c00), (Mn::Smulh, 0x9b40_7c00)]
    } else {
        [(Mn::Umull, 0x9ba0_7c00), (Mn::Smull, 0x9b20_7c00)]
    };
    for (mn, bits) in widening {
        t.add(mn.key(size, Form::Rr), bits, &[rd(X), rn(size), rm(size)]).cost(4);
    }
}

fn conditions(t: &mut Rows, size: Size) {
    let float = if size == X { D } else { S };
    for cc in Cc::ALL {
        let (form, code, name) = (Form::If(cc), (cc as u32) << 12, Text(cc.name()));
        for (mn, size, bits) in [
            (Mn::Csel, size, 0x1a80_0000),
            (Mn::Csinc, size, 0x1a80_0400),
            (Mn::Csinv, size, 0x5a80_0000),
            (Mn::Csneg, size, 0x5a80_0400),
            (Mn::Fcsel, float, 0x1e20_0c00),
        ] {
            t.add(mn.key(size, form), wide(size) | bits | code, &[rd(size), rn(size), rm(size), name])
                .reads(cc.reads());
        }
        if size == W {
            let bits = 0x1a9f_07e0 | (cc.inverse() as u32) << 12;
            t.add(Mn::Cset.key(Size::None, form), bits, &[rd(W), name]).reads(cc.reads());
            t.add(Mn::B.key(Size::None, form), 0x5400_0000 | cc as u32, &[Distance(19)]).spelled(cc.branch_name());
            t.reads(cc.reads()).ends_block(Some(2));
        }
    }
}

fn moves(t: &mut Rows) {
    for size in [W, X] {
        t.add(Mn::Mov.key(size, Form::R), wide(size) | 0x2a00_0000 | FROM_ZERO, &[rd(size), rm(size)]);
        t.add(Mn::Mov.key(size, Form::Ri), PSEUDO, &[rd(size), Constant]);
        t.hide(Mn::Movz.key(size, Form::Ri), "mov", wide(size) | 0x5280_0000, &[rd(size), Moved { inverted: false }]);
        t.hide(Mn::Movn.key(size, Form::Ri), "mov", wide(size) | 0x1280_0000, &[rd(size), Moved { inverted: true }]);
        t.hide(Mn::Movk.key(size, Form::Ri), "movk", wide(size) | 0x7280_0000, &[rd(size), Inserted]);
    }
    // The size in these names is the source's; the result fills its register.
    for (size, mnemonic) in [(B, "sxtb"), (H, "sxth"), (W, "sxtw")] {
        t.add(Mn::Sxt.key(size, Form::R), 0x9340_0000 | (size.bits() - 1) << 10, &[rd(X), rn(W)]).spelled(mnemonic);
    }
    t.add(Mn::Lea.key(X, Form::M), PSEUDO, &[rd(X), Memory]);
    t.add(Mn::Near.only(), PSEUDO, &[rd(X), Symbol]).cost(2);
    t.add(Mn::Got.only(), PSEUDO, &[rd(X), Symbol]).cost(5);
    t.hide(Mn::Adr.only(), "adr", 0x1000_0000, &[rd(X), Distance(19)]);
    t.hide(Mn::Adrp.only(), "adrp", 0x9000_0000, &[rd(X), Symbol]);
    t.hide(Mn::Near.key(X, Form::Ri), "add", 0x9100_0000, &[rd(X), rn(X), Symbol]);
    t.hide(Mn::Got.key(X, Form::Ri), "ldr", 0xf940_0000, &[rd(X), SymbolFrom]);
    // The form of `add` that can read the stack pointer.
    t.hide(Mn::Lea.key(X, Form::Rr), "add", 0x8b20_6000, &[rd(X), rn(X), rm(X), Text("uxtx")]);
}

/// The bits that say what one register's load or store moves.
fn single_access(size: Size, loads: bool) -> u32 {
    let width = if size == Q { 1 << 23 } else { size.bytes().ilog2() << 30 };
    0x3800_0000 | width | u32::from(size.is_vector()) << 26 | u32::from(loads) << 22
}

fn pair_access(size: Size, loads: bool) -> u32 {
    let width = if size == X { 2 } else { size.bytes().ilog2() - 2 };
    0x2800_0000 | width << 30 | u32::from(size.is_vector()) << 26 | u32::from(loads) << 22
}

/// The one or two registers that an access moves.
fn moved(size: Size, loads: bool) -> [Field; 2] {
    [0, 10].map(|at| if loads { Out(View::Whole(size), at) } else { In(View::Whole(size), at) })
}

fn memory(t: &mut Rows) {
    let mut single = |mn: Mn, size: Size, mnemonic, bits: u32, register: Field| {
        t.add(mn.key(size, Form::M), bits, &[register, Memory]).spelled(mnemonic).accesses(mn != Mn::Str);
        for (form, option) in [(Form::Mx, 3), (Form::Mu, 2), (Form::Ms, 6)] {
            t.add(mn.key(size, form), bits | 0x20_0800 | option << 13, &[register, Indexed]);
            t.spelled(mnemonic).accesses(mn != Mn::Str);
        }
    };
    for size in [B, H, W, X, S, D, Q] {
        let [load, store] = match size {
            B => ["ldrb", "strb"],
            H => ["ldrh", "strh"],
            _ => ["ldr", "str"],
        };
        single(Mn::Ldr, size, load, single_access(size, true), moved(size, true)[0]);
        single(Mn::Str, size, store, single_access(size, false), moved(size, false)[0]);
    }
    for (size, mnemonic) in [(B, "ldrsb"), (H, "ldrsh"), (W, "ldrsw")] {
        single(Mn::Ldrs, size, mnemonic, single_access(size, false) | 1 << 23, rd(X));
    }
    for (size, (mn, loads)) in
        [W, X, S, D, Q].into_iter().flat_map(|size| [(size, (Mn::Ldp, true)), (size, (Mn::Stp, false))])
    {
        let [first, second] = moved(size, loads);
        t.add(mn.key(size, Form::M), pair_access(size, loads) | 1 << 24, &[first, second, Pair]).accesses(loads);
    }
}

fn control(t: &mut Rows) {
    for size in [W, X] {
        let tested = In(View::Whole(size), 0);
        for (mn, bits) in [(Mn::Cbz, 0x3400_0000), (Mn::Cbnz, 0x3500_0000)] {
            t.add(mn.key(size, Form::R), wide(size) | bits, &[tested, Distance(19)]).ends_block(Some(2));
        }
        for (mn, bits) in [(Mn::Tbz, 0x3600_0000), (Mn::Tbnz, 0x3700_0000)] {
            t.add(mn.key(size, Form::Ri), bits, &[tested, TestedBit, Distance(14)]).ends_block(Some(2));
        }
    }
    t.add(Mn::Switch.only(), PSEUDO, &[InNotZero(View::Whole(X), 5)]).flags(DESTROYS).cost(8).ends_block(None);
    t.row().clobbers = RegSet::of(&[SECOND_SCRATCH]);
    for (mn, bits, callee) in [(Mn::Bl, 0x9400_0000, Symbol), (Mn::Blr, 0xd63f_0000, rn(X))] {
        t.add(mn.only(), bits, &[callee]).flags(DESTROYS).effects(Effects::Unknown).cost(4);
        t.row().clobbers = CALLER_SAVED;
    }
    t.add(Mn::Ret.only(), 0xd65f_03c0, &[]).ends_block(Some(0));
    t.add(Mn::Brk.only(), 0xd420_0020, &[Text("#1")]).ends_block(Some(0));
    t.hide(Mn::B.only(), "b", 0x1400_0000, &[Distance(26)]);
    t.hide(Mn::Br.only(), "br", 0xd61f_0000, &[rn(X)]);
}

/// What an unwinder must be told of has rows of its own.
fn frames(t: &mut Rows) {
    let first = t.rows.len();
    for size in [X, D] {
        let ([a, b], [c, d]) = (moved(size, false), moved(size, true));
        let (push, pop) = (Stack { before: true }, Stack { before: false });
        t.add(Mn::Push.key(size, Form::R), single_access(size, false) | 0xc00, &[a, push]).spelled("str");
        t.add(Mn::Push.key(size, Form::Rr), pair_access(size, false) | 3 << 23, &[a, b, push]).spelled("stp");
        t.add(Mn::Save.key(size, Form::R), single_access(size, false), &[a, Memory]).spelled("str");
        t.add(Mn::Save.key(size, Form::Rr), pair_access(size, false) | 1 << 24, &[a, b, Pair]).spelled("stp");
        t.add(Mn::Pop.key(size, Form::R), single_access(size, true) | 0x400, &[c, pop]).spelled("ldr");
        t.add(Mn::Pop.key(size, Form::Rr), pair_access(size, true) | 1 << 23, &[c, d, pop]).spelled("ldp");
    }
    t.add(Mn::Grow.key(W, Form::Ri), PSEUDO, &[Constant]);
    t.add(Mn::Probe.key(W, Form::Ri), PSEUDO, &[Constant]).row().clobbers = RegSet::of(&[SECOND_SCRATCH]);
    t.add(Mn::Align.key(W, Form::Ri), PSEUDO, &[Bit(0)]);
    t.add(Mn::Link.only(), 0x9100_03fd, &[Text("x29, sp")]).spelled("mov");
    t.add(Mn::Reset.only(), 0x9100_03bf, &[Text("sp, x29")]).spelled("mov");
    // In place of a reset, where the stack pointer has not moved.
    t.add(Mn::Unlink.only(), PSEUDO, &[]);
    t.rows[first..].iter_mut().for_each(|row| row.effects = Effects::Unknown);
}

fn floats(t: &mut Rows) {
    for (size, other, integer) in [(S, D, W), (D, S, X)] {
        let (d, n, base) = (rd(size), rn(size), wide(size) | 0x1e20_0000);
        for (number, (mn, cost)) in (0..).zip([(Mn::Fmul, 3), (Mn::Fdiv, 12), (Mn::Fadd, 2), (Mn::Fsub, 2)]) {
            t.add(mn.key(size, Form::Rr), base | 0x800 | number << 12, &[d, n, rm(size)]).cost(cost);
        }
        for (number, (mn, cost)) in (1..).zip([(Mn::Fabs, 2), (Mn::Fneg, 2), (Mn::Fsqrt, 15)]) {
            t.add(mn.key(size, Form::R), base | 0x4000 | number << 15, &[d, n]).cost(cost);
        }
        // The size in this name is the source's.
        t.add(Mn::Fcvt.key(size, Form::R), base | 0x2_4000 | u32::from(size == S) << 15, &[rd(other), n]).cost(3);
        t.add(Mn::Fcmp.key(size, Form::Rr), base | 0x2000, &[n, rm(size)]).flags(SETS).cost(2);
        t.add(Mn::Fcmp.key(size, Form::R), base | 0x2008, &[n, Text("#0.0")]).flags(SETS).cost(2);
        t.add(Mn::Fmov.key(size, Form::Ri), base | 0x1000, &[d, Float]).cost(2);
        t.add(Mn::ToBits.key(size, Form::R), base | wide(integer) | 6 << 16, &[rd(integer), n]).spelled("fmov").cost(2);
        t.add(Mn::FromBits.key(size, Form::R), base | wide(integer) | 7 << 16, &[d, rn(integer)])
            .spelled("fmov")
            .cost(3);
        for (form, integer) in [(Form::Int32, W), (Form::Int64, X)] {
            for (number, (from, to)) in (0..).zip([(Mn::Scvtf, Mn::Fcvtzs), (Mn::Ucvtf, Mn::Fcvtzu)]) {
                let bits = base | wide(integer) | number << 16;
                t.add(from.key(size, form), bits | 2 << 16, &[d, rn(integer)]).cost(5);
                t.add(to.key(size, form), bits | 3 << 19, &[rd(integer), n]).cost(4);
            }
        }
    }
    let (all, low) = (View::Lanes("16b"), View::Lanes("8b"));
    t.add(Mn::Mov.key(Q, Form::R), 0x4ea0_1c00, &[Out(all, 0), InTwice(all)]);
    t.add(Mn::Movi.key(Q, Form::None), 0x6f00_e400, &[Out(View::Lanes("2d"), 0), Text("#0")]);
    t.add(Mn::Cnt.key(D, Form::R), 0x0e20_5800, &[Out(low, 0), In(low, 5)]).cost(2);
    t.add(Mn::Addv.key(D, Form::R), 0x0e31_b800, &[Out(View::Byte, 0), In(low, 5)]).cost(4);
}
