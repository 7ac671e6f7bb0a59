//! One record for each instruction: where its operands may be, its flags, its size and time, and its assembly.
//!
//! Operands are written `results=arguments!clobbers`:
//!
//! | Spelling | Means |
//! |---|---|
//! | a register's name | that register |
//! | `r`, `g`, `n` | any byte register; any but an index half; any of those but A |
//! | `w`, `p`, `x`, `q` | any pair; BC, DE or HL; HL, IX or IY; any pair or AF |
//! | `0` | the register of argument 0 |
//! | `v`, `u`, `k` | `r`, a constant or memory; `r` or memory; `r` or a constant |
//! | `o` | `g` or memory |
//! | `i`, `m`, `s` | a constant, memory, a symbol |
//!
//! Flags are in the order S, Z, H, P/V, N, C: `*` defined, `-` kept, `?` undefined, or a constant. A letter after them
//! is a flag that is read. In assembly, `%0` is a result and `$0` an argument, with `h` or `l` after it for a half; `#0`,
//! `<0` and `>0` are an argument's address and its halves. A record without assembly has only a machine phase: the
//! allocator picks one of several recipes for it. Bytes and T-states are those of the plainest operands, and the average
//! over data; [`super::step::Step::cost`] adds the rest.

use std::sync::LazyLock;

use flagmir_mir::Effects;
use flagmir_mir::target::{Constraint, FlagEffects, Opcode, Operand, Reg, Row, Table, Unit, Units};
use smallvec::SmallVec;

use super::registers::*;

macro_rules! instructions {
    ($($(#[$doc:meta])* $key:ident $name:literal $operands:literal $flags:literal $bytes:literal $time:literal $text:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key { $($(#[$doc])* $key,)* }

        const RECORDS: &[(Key, [&str; 4], u8, u16)] = &[$((Key::$key, [$name, $operands, $flags, $text], $bytes, $time),)*];
    };
}

/// The text once for each bit of a byte.
macro_rules! eight_times {
    ($text:literal) => {
        concat!($text, $text, $text, $text, $text, $text, $text, $text)
    };
}
pub(super) use eight_times;

instructions! {
    Ld "ld" "r=v" "------" 1 4 "ld %0,$0";
    LdLow "ld.low" "r=m" "------" 2 7 "ld %0,<0";
    LdHigh "ld.high" "r=m" "------" 2 7 "ld %0,>0";
    Store "st" "=k,m" "------" 1 4 "ld $1,$0";
    LdWord "ld.w" "w=i" "------" 3 10 "ld %0,$0";
    LdAddress "ld.address" "w=m" "------" 3 10 "ld %0,#0";
    LoadWord "load.w" "w=m" "------" 3 16 "ld %0,$0";
    StoreWord "st.w" "=w,m" "------" 3 16 "ld $1,$0";
    Add "add" "a=a,v" "****0*" 1 4 "add a,$1";
    Adc "adc" "a=a,v" "****0*c" 1 4 "adc a,$1";
    Sub "sub" "a=a,v" "****1*" 1 4 "sub a,$1";
    Sbc "sbc" "a=a,v" "****1*c" 1 4 "sbc a,$1";
    And "and" "a=a,v" "**1*00" 1 4 "and a,$1";
    Xor "xor" "a=a,v" "**0*00" 1 4 "xor a,$1";
    Or "or" "a=a,v" "**0*00" 1 4 "or a,$1";
    Cp "cp" "=a,v" "****1*" 1 4 "cp a,$1";
    Inc "inc" "0=u" "****0-" 1 4 "inc $0";
    Dec "dec" "0=u" "****1-" 1 4 "dec $0";
    Rlc "rlc" "0=o" "**0*0*" 2 8 "rlc $0";
    Rrc "rrc" "0=o" "**0*0*" 2 8 "rrc $0";
    Rl "rl" "0=o" "**0*0*c" 2 8 "rl $0";
    Rr "rr" "0=o" "**0*0*c" 2 8 "rr $0";
    Sla "sla" "0=o" "**0*0*" 2 8 "sla $0";
    Sra "sra" "0=o" "**0*0*" 2 8 "sra $0";
    Srl "srl" "0=o" "0*0*0*" 2 8 "srl $0";
    Bit "bit" "=o,i" "?*1?0-" 2 8 "bit $1,$0";
    Set "set" "0=o,i" "------" 2 8 "set $1,$0";
    Res "res" "0=o,i" "------" 2 8 "res $1,$0";
    Rlca "rlca" "a=a" "--0-0*" 1 4 "rlca";
    Rrca "rrca" "a=a" "--0-0*" 1 4 "rrca";
    Rla "rla" "a=a" "--0-0*c" 1 4 "rla";
    Rra "rra" "a=a" "--0-0*c" 1 4 "rra";
    Cpl "cpl" "a=a" "--1-1-" 1 4 "cpl";
    Neg "neg" "a=a" "****1*" 2 8 "neg";
    Zero "zero" "a=" "010100" 1 4 "xor a,a";
    /// 255 if C is set, else 0.
    Mask "mask" "a=" "**??1*c" 1 4 "sbc a,a";
    Scf "scf" "=" "--0-01" 1 4 "scf";
    Ccf "ccf" "=" "--?-0*c" 1 4 "ccf";
    Clc "clc" "=" "??0?00" 1 4 "or a,a";
    AddHl "add.hl" "0=x,w" "--*-0*" 1 11 "add $0,$1";
    AdcHl "adc.hl" "hl=hl,p" "****0*c" 2 15 "adc hl,$1";
    SbcHl "sbc.hl" "hl=hl,p" "****1*c" 2 15 "sbc hl,$1";
    IncWord "inc.w" "0=w" "------" 1 6 "inc $0";
    DecWord "dec.w" "0=w" "------" 1 6 "dec $0";
    Push "push" "=q" "------" 1 11 "push $0";
    Pop "pop" "w=" "------" 1 10 "pop %0";
    PopAf "pop.af" "a=" "??????" 1 10 "pop af";
    Ex "ex" "de,hl=de,hl" "------" 1 4 "ex de,hl";
    ExTop "ex.top" "0=x" "------" 1 19 "ex (sp),$0";
    Exx "exx" "=!bc,de,hl" "------" 1 4 "exx";
    IncSp "inc.sp" "=" "------" 1 6 "inc sp";
    DecSp "dec.sp" "=" "------" 1 6 "dec sp";
    SetSp "ld.sp" "=x" "------" 1 6 "ld sp,$0";
    /// SP plus a constant. The second form keeps the flags on the stack, so its SP is two lower.
    FromSp "from.sp" "x=i" "--?-0?" 4 21 "ld %0,$0; add %0,sp";
    FromSpKeep "from.sp.keep" "x=i" "------" 6 42 "push af; ld %0,$0; add %0,sp; pop af";
    Call "call.direct" "=s!af,bc,de,hl,iy" "??????" 3 17 "call $0";
    CallHl "call.hl" "=hl!af,bc,de,hl,iy" "??????" 3 21 "call @call_hl";
    CallBc "call.bc" "=bc!af,bc,de,hl,iy" "??????" 3 38 "call @call_bc";
    Ret "ret" "=" "------" 1 10 "ret";
    JpHl "jp.hl" "=x" "------" 1 4 "jp ($0)";
    TailCall "jp" "=s" "------" 3 10 "jp $0";
    Trap "halt" "=" "------" 4 8 "di; 1: halt; jr 1b";
    Jz "jz" "=" "------z" 2 10 "z";
    Jnz "jnz" "=" "------z" 2 10 "nz";
    Jc "jc" "=" "------c" 2 10 "c";
    Jnc "jnc" "=" "------c" 2 10 "nc";

    // Sequences that the allocator must not come between.
    Save "save" "n=" "------c" 6 36 "push af; ld a,0; rla; ld %0,a; pop af";
    SaveNot "save.not" "n=" "------c" 5 33 "push af; sbc a,a; inc a; ld %0,a; pop af";
    /// Z if the byte is zero.
    Test "test" "=r" "**???-" 2 8 "inc $0; dec $0";
    TestWord "test.w" "=p" "?*???-" 6 20 "inc $0l; dec $0l; jr nz,1f; inc $0h; dec $0h; 1:";
    EqualBytes "equal.bytes" "=a,n,n,n!a" "?*????" 5 17 "cp a,$1; jr nz,1f; ld a,$2; cp a,$3; 1:";
    /// After a subtraction, C if the first was the less as a signed number.
    SignedLess "signed.less" "=a!a" "?????*p" 5 14 "jp po,1f; cpl; 1: rla";
    ShlBy "shl.by" "0=g,b!b" "??????" 7 90 "inc b; jr 2f; 1: sla $0; 2: djnz 1b";
    SrlBy "srl.by" "0=g,b!b" "??????" 7 90 "inc b; jr 2f; 1: srl $0; 2: djnz 1b";
    SraBy "sra.by" "0=g,b!b" "??????" 7 90 "inc b; jr 2f; 1: sra $0; 2: djnz 1b";
    ShlWordBy "shl.w.by" "hl=hl,b!b" "??????" 6 180 "inc b; jr 2f; 1: add hl,hl; 2: djnz 1b";
    SrlWordBy "srl.w.by" "0=p,b!b" "??????" 9 220 "inc b; jr 2f; 1: srl $0h; rr $0l; 2: djnz 1b";
    SraWordBy "sra.w.by" "0=p,b!b" "??????" 9 220 "inc b; jr 2f; 1: sra $0h; rr $0l; 2: djnz 1b";
    /// The low and the high byte of `$0 × $1 + $2`. A bit that is clear leaves C clear for the shift.
    MulAdd "muladd" "0,a=n,n,a" "??????" 50 196 concat!("rr $0;", eight_times!("jr nc,1f; add a,$1; 1: rra; rr $0;"));
    MulByte "mul" "a=n,n!0" "??????" 49 186 concat!("xor a,a;", eight_times!("add a,a; rl $0; jr nc,1f; add a,$1; 1:;"));
    MulWord "mul.w" "hl=bc,de!a,bc,de" "??????" 3 500 "call @mul16";
    MulWordByte "mul.wb" "hl=a,de!a" "??????" 3 260 "call @mul16x8";
    MulWide "mulw.w" "hl,de=bc,de!a,bc" "??????" 3 700 "call @mul32";
    /// The quotient, then the remainder.
    DivByte "div" "d,a=d,e!b" "??????" 3 300 "call @div8";
    DivWord "div.w" "bc,hl=bc,de!a" "??????" 3 800 "call @div16";
    /// As `MulAdd` and `DivWord`, in a time that does not depend on the operands.
    SteadyMulAdd "muladd.steady" "l,h=l,e,h!a" "??????" 3 259 "call @steady_mul";
    SteadyDiv "div.steady" "bc,hl=bc,de!a" "??????" 3 2900 "call @steady_div";
    /// Gives the address after the first byte that equals A, or else after the last. A count of zero stands for 65,536.
    Cpir "cpir" "hl=hl,a,bc!bc" "????1-" 2 200 "cpir";
    /// The count is not zero.
    Ldir "ldir" "hl,de=hl,de,bc!bc" "--0?0-" 2 200 "ldir";
    /// Copies upwards, a byte at a time. The count is not zero.
    Copy "copy" "hl,de=hl,de,bc!a,bc" "??????" 3 200 "call @copy";
    Move "move" "=hl,de,bc!a,bc,de,hl" "??????" 3 200 "call @move";
    MoveUp "move.up" "=hl,de,bc!a,bc,de,hl" "??????" 6 200 "ld a,b; or a,c; jr z,1f; ldir; 1:";
    Fill "fill" "=hl,e,bc!a,bc,de,hl" "??????" 3 200 "call @fill";
    /// Gives the end. A count of zero stands for 65,536.
    FillOn "fill.on" "hl=hl,e,bc!a,bc" "??????" 6 200 "ld (hl),e; inc hl; dec bc; call @fill";

    // The machine phase alone.
    Low "low" "r=w" "------" 0 0 "";
    High "high" "r=w" "------" 0 0 "";
    /// From the low byte and the high byte.
    Pair "pair" "w=r,r" "------" 0 0 "";
    /// A slot's address.
    Lea "lea" "x=m" "------" 4 21 "";
    Step "step" "0=w,i" "------" 1 6 "";
    AddWord "add.w" "w=w,w" "?????*" 1 11 "";
    AdcWord "adc.w" "w=w,w" "?????*c" 2 15 "";
    SubWord "sub.w" "w=w,w" "?????*" 3 19 "";
    SbcWord "sbc.w" "w=w,w" "?????*c" 2 15 "";
    /// C if the first is the less.
    Less "less.w" "=w,w" "?????*" 4 16 "";
    LessSigned "less.signed" "=r,r" "?????*" 7 22 "";
    LessSignedWord "less.signed.w" "=w,w" "?????*" 10 30 "";
    Equal "equal.w" "=w,w" "?*????" 3 19 "";
    Restore "restore" "=r" "?????*" 2 7 "";
    RestoreNot "restore.not" "=r" "?????*" 2 7 "";
}

/// What an operand may be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kind {
    /// Its location set.
    pub cells: Cells,
    pub is_word: bool,
    pub may_be_constant: bool,
    pub may_be_memory: bool,
    /// For a result, that it takes the register of argument 0.
    pub is_tied: bool,
}

/// What the one operand is that can be of several kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Register,
    Constant,
    Memory,
}

pub struct Facts {
    pub results: SmallVec<[Kind; 2]>,
    pub args: SmallVec<[Kind; 4]>,
    /// The position of the argument that can be of several kinds.
    pub flexible: Option<usize>,
    pub clobbers: Cells,
    pub destroys_first: bool,
    pub flags: FlagEffects,
    pub effects: Effects,
    pub bytes: u8,
    pub time: u16,
    pub text: &'static str,
    opcodes: [Option<Opcode>; 3],
}

pub struct Isa {
    pub table: Table,
    facts: Vec<Facts>,
    keys: Vec<(Key, Shape)>,
}

pub static ISA: LazyLock<Isa> = LazyLock::new(Isa::new);

pub fn register_named(name: &str) -> Option<Reg> {
    REGISTERS.iter().position(|register| register.name == name).map(|index| Reg(index as u8))
}

fn kind(spelling: &str) -> Kind {
    let byte = |cells| Kind { cells, ..Kind::default() };
    let word = |cells| Kind { cells: cells & HIGH_HALVES, is_word: true, ..Kind::default() };
    let any = byte(GENERAL | INDEX);
    match spelling {
        "r" => any,
        "g" => byte(GENERAL),
        "n" => byte(MAIN),
        "w" => word(MAIN | INDEX),
        "p" => word(MAIN),
        "x" => word(cell(HL) | INDEX),
        "q" => word(GENERAL | INDEX),
        "0" => Kind { is_tied: true, ..Kind::default() },
        "v" => Kind { may_be_constant: true, may_be_memory: true, ..any },
        "u" => Kind { may_be_memory: true, ..any },
        "k" => Kind { may_be_constant: true, ..any },
        "o" => Kind { may_be_memory: true, ..byte(GENERAL) },
        "i" => Kind { may_be_constant: true, ..Kind::default() },
        "m" => Kind { may_be_memory: true, ..Kind::default() },
        "s" => Kind::default(),
        name => {
            let reg = register_named(name).expect("the table names a register");
            if is_pair(reg) { word(cell(reg)) } else { byte(cell(reg)) }
        }
    }
}

fn flag_effects(spelling: &str) -> FlagEffects {
    let (written, read) = spelling.split_at(UNITS.len());
    let with = |mark| (0..).zip(written.chars()).filter(|&(_, found)| found == mark).map(|(at, _)| Unit(at)).collect();
    let reads = (0..).zip(UNITS).filter(|(_, name)| read.contains(&name[..1])).map(|(at, _)| Unit(at)).collect();
    let conditional = Units::NONE;
    FlagEffects { reads, defines: with('*'), clears: with('0'), sets: with('1'), undefined: with('?'), conditional }
}

fn effects(key: Key) -> Effects {
    use Key::*;
    match key {
        Ret | JpHl | TailCall | Trap | Jz | Jnz | Jc | Jnc => Effects::Terminates,
        Call | CallHl | CallBc | Push | Pop | PopAf | ExTop | Exx | IncSp | DecSp | SetSp => Effects::Unknown,
        Store | StoreWord | Ldir | Copy | Move | MoveUp | Fill | FillOn => Effects::Writes,
        LoadWord | Cpir => Effects::Reads,
        _ => Effects::Pure,
    }
}

impl Kind {
    fn operand(self, shape: Shape) -> Operand {
        let class = if self.is_word { WORD } else { BYTE };
        match (self.cells, shape) {
            (0, _) | (_, Shape::Memory) if self.may_be_memory => Operand::Mem(WORD),
            (0, _) | (_, Shape::Constant) if self.may_be_constant => Operand::Imm { min: -0x8000, max: 0xffff },
            (0, _) => Operand::Symbol,
            _ if self.is_tied => Operand::Reg(class, Constraint::Tied(0)),
            (only, _) if only.is_power_of_two() => {
                let half = only.trailing_zeros() as usize;
                Operand::Reg(class, Constraint::Fixed(if self.is_word { pair_of(half) } else { Reg(half as u8) }))
            }
            _ => Operand::Reg(class, Constraint::Any),
        }
    }
}

impl Facts {
    fn new(&(key, [_, operands, flags, text], bytes, time): &(Key, [&'static str; 4], u8, u16)) -> Self {
        let (operands, clobbers) = operands.split_once('!').unwrap_or((operands, ""));
        let (results, args) = operands.split_once('=').expect("operands have an equals sign");
        let args: SmallVec<[Kind; 4]> = args.split_terminator(',').map(kind).collect();
        let like_first = |result: Kind| Kind { cells: args[0].cells, is_word: args[0].is_word, ..result };
        let results = results.split_terminator(',').map(kind);
        Self {
            results: results.map(|result| if result.is_tied { like_first(result) } else { result }).collect(),
            flexible: args.iter().position(|arg| arg.cells != 0 && (arg.may_be_constant || arg.may_be_memory)),
            args,
            clobbers: clobbers.split(',').filter_map(register_named).fold(0, |all, reg| all | cell(reg)),
            destroys_first: clobbers == "0",
            flags: flag_effects(flags),
            effects: effects(key),
            bytes,
            time,
            text,
            opcodes: [None; 3],
        }
    }

    /// Whether the result goes back to memory when the argument comes from there.
    pub fn works_in_place(&self) -> bool {
        self.flexible == Some(0) && self.results.first().is_some_and(|result| result.is_tied)
    }

    fn row(&self, name: &'static str, shape: Shape) -> Row {
        let is_in_place = shape == Shape::Memory && self.works_in_place();
        let results = self.results.iter().filter(|_| !is_in_place).map(|result| result.operand(Shape::Register));
        let branches = self.effects == Effects::Terminates && !self.flags.reads.is_empty();
        Row {
            name: [name, ["", ".i", ".m"][shape as usize], ""],
            results: results.collect(),
            args: self.args.iter().map(|arg| arg.operand(shape)).collect(),
            flags: self.flags,
            effects: match shape {
                _ if is_in_place => Effects::Writes,
                Shape::Memory => Effects::Reads,
                _ => self.effects,
            },
            edges: Some(if branches { 2 } else { 0 }),
            clobbers: overlapping(self.clobbers),
            cost: self.time.min(255) as u8,
        }
    }
}

impl Isa {
    fn new() -> Self {
        let (mut facts, mut rows, mut keys) = (Vec::from_iter(RECORDS.iter().map(Facts::new)), Vec::new(), Vec::new());
        for (facts, &(key, [name, ..], ..)) in facts.iter_mut().zip(RECORDS) {
            let flexible = facts.flexible.map(|at| facts.args[at]).unwrap_or_default();
            let shapes = [Shape::Register, Shape::Constant, Shape::Memory];
            for (shape, exists) in shapes.into_iter().zip([true, flexible.may_be_constant, flexible.may_be_memory]) {
                if exists {
                    facts.opcodes[shape as usize] = Some(Opcode(rows.len() as u16));
                    rows.push(facts.row(name, shape));
                    keys.push((key, shape));
                }
            }
        }
        Self { table: Table::new(REGISTERS, UNITS, &[1], rows), facts, keys }
    }
}

impl Key {
    #[inline]
    pub fn facts(self) -> &'static Facts {
        &ISA.facts[self as usize]
    }

    pub fn opcode(self, shape: Shape) -> Opcode {
        self.facts().opcodes[shape as usize].expect("the instruction has this shape")
    }

    pub fn of(opcode: Opcode) -> (Key, Shape) {
        ISA.keys[usize::from(opcode.0)]
    }

    pub fn commutes(self) -> bool {
        use Key::*;
        matches!(self, Add | Adc | And | Or | Xor | AddWord | AdcWord | Equal | MulAdd | MulByte | MulWord | MulWide)
    }
}
