//! The table and the encoder, against the emulator and `sdasz80`.

use std::process::Command;

use flagmir_mir::Symbol;
use flagmir_mir::target::{Reg, Unit};
use rustzx_z80::{RegName16, Z80, Z80Bus};

use super::line::{self, Line, Name};
use super::listing::Listing;
use super::registers::*;
use super::routines::Routine;
use super::step::{Operand, Step};
use super::table::{ISA, Key, Kind, Shape};

const CODE: u16 = 0x100;
const STATIC: u16 = 0x9000;
/// Each unit's bit in F.
const BITS: [u8; 6] = [7, 6, 4, 2, 1, 0];

struct Bus(Vec<u8>, u32);

#[rustfmt::skip]
impl Z80Bus for Bus {
    fn read_internal(&mut self, at: u16) -> u8 { self.0[usize::from(at)] }
    fn write_internal(&mut self, at: u16, byte: u8) { self.0[usize::from(at)] = byte }
    fn wait_mreq(&mut self, _: u16, time: usize) { self.1 += time as u32 }
    fn wait_no_mreq(&mut self, _: u16, time: usize) { self.1 += time as u32 }
    fn wait_internal(&mut self, time: usize) { self.1 += time as u32 }
    fn read_io(&mut self, _: u16) -> u8 { 0 }
    fn write_io(&mut self, _: u16, _: u8) {}
    fn read_interrupt(&mut self) -> u8 { 0 }
    fn reti(&mut self) {}
    fn halt(&mut self, _: bool) {}
    fn int_active(&self) -> bool { false }
    fn nmi_active(&self) -> bool { false }
    fn pc_callback(&mut self, _: u16) {}
}

fn routine_address(routine: Routine) -> u16 {
    0x1000 + 0x200 * Routine::all().position(|known| known == routine).unwrap() as u16
}

fn address(name: Name) -> u16 {
    if let Name::Routine(routine) = name { routine_address(routine) } else { STATIC }
}

fn listing(step: &Step) -> Listing {
    let (mut lines, mut labels) = (Vec::new(), 0);
    line::expand(step.key.facts().text, Some(step), &mut labels, &mut lines);
    Listing::relaxed(lines, labels)
}

impl Bus {
    fn with_routines(is_small: bool) -> Self {
        let mut bus = Bus((0..1 << 16).map(|at: u32| (at.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect(), 0);
        Routine::all()
            .for_each(|routine| drop(bus.place(&Listing::of_routine(routine, is_small), routine_address(routine))));
        bus
    }

    fn place(&mut self, listing: &Listing, at: u16) -> Vec<u8> {
        let mut bytes = Vec::new();
        listing.encode(at, &address, &mut bytes);
        self.0[at.into()..][..bytes.len()].copy_from_slice(&bytes);
        bytes
    }

    /// Runs `size` bytes of code with BC, DE, HL, IX, IY and AF; gives those afterwards, and the T-states.
    fn run(&mut self, size: u32, pairs: [u16; 6]) -> ([u16; 6], u32) {
        use RegName16::*;
        let (mut cpu, names) = (Z80::default(), [BC, DE, HL, IX, IY, AF]);
        for (name, value) in names.into_iter().zip(pairs).chain([(PC, CODE), (SP, 0xff00)]) {
            cpu.regs.set_reg_16(name, value);
        }
        self.1 = 0;
        while cpu.regs.get_pc() != CODE + size as u16 {
            cpu.emulate(self);
            assert!(self.1 < 10_000_000, "the code does not end");
        }
        (names.map(|name| cpu.regs.get_reg_16(name)), self.1)
    }
}

fn operands(kind: Kind, shape: Option<Shape>, key: Key) -> Vec<Operand> {
    let symbol = Operand::Static(Symbol::from_u32(0), 0);
    match (kind.cells, shape) {
        (0, _) if kind.may_be_memory && key != Key::Store => vec![symbol],
        (0, _) | (_, Some(Shape::Memory)) if kind.may_be_memory => [(BC, 0), (DE, 0), (HL, 0), (IX, -5), (IY, 100)]
            .map(|(pair, offset)| Operand::At(pair, offset))
            .into_iter()
            .chain([symbol])
            .collect(),
        (0, _) | (_, Some(Shape::Constant)) => vec![Operand::Constant(5)],
        _ => each(kind.cells).map(|cell| if kind.is_word { pair_of(cell) } else { Reg(cell as u8) }.into()).collect(),
    }
}

/// Every instruction that falls through, with every choice of registers.
fn all_steps() -> Vec<Step> {
    let mut all = Vec::new();
    for (key, shape) in ISA.table.opcodes().map(Key::of) {
        let facts = key.facts();
        if facts.text.is_empty()
            || facts.effects == flagmir_mir::Effects::Terminates
            || matches!(key, Key::Call | Key::CallHl | Key::CallBc)
        {
            continue;
        }
        let mut steps = vec![Step::bare(key)];
        for (at, &kind) in facts.args.iter().enumerate() {
            let choices = operands(kind, Some(shape).filter(|_| facts.flexible == Some(at)), key);
            steps = steps
                .iter()
                .flat_map(|step| {
                    choices.iter().map(move |&arg| Step {
                        args: {
                            let mut args = step.args;
                            args[at] = arg;
                            args
                        },
                        ..*step
                    })
                })
                .collect();
        }
        for (at, &kind) in facts.results.iter().enumerate() {
            let choices = |step: &Step| if kind.is_tied { vec![step.args[0]] } else { operands(kind, None, key) };
            let with = |mut step: Step, result: Operand| (step.results[at] = result.reg(), step).1;
            steps = steps.iter().flat_map(|step| choices(step).into_iter().map(|result| with(*step, result))).collect();
        }
        all.extend(steps.into_iter().filter(|step| {
            step.is_possible()
                && !(key == Key::Store
                    && step.shape() == Shape::Constant
                    && step.args[1].cells() & (cell(HL) | INDEX) == 0)
        }));
    }
    all
}

#[test]
fn flags_registers_sizes_and_times_are_as_the_table_says() {
    let (steps, mut seed) = (all_steps(), 1u32);
    assert!(steps.len() > 500);
    for (number, step) in steps.iter().enumerate() {
        let (facts, listing, mut bus) = (step.key.facts(), listing(step), Bus::with_routines(number % 2 == 0));
        bus.place(&listing, CODE);
        assert_eq!(listing.size, step.cost().0, "the size of {step:?}");
        for _ in 0..8 {
            let mut before = [(); 6]
                .map(|()| (seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223), (seed >> 16) as u16).1);
            if facts.effects == flagmir_mir::Effects::Writes || facts.works_in_place() && step.shape() == Shape::Memory
            {
                before[..5].iter_mut().for_each(|pointer| *pointer = 0x8000 | *pointer & 0x3fff);
                before[0] = if step.key == Key::Store { before[0] } else { before[0] % 50 + 1 };
            }
            let (after, time) = bus.run(listing.size, before);
            let is_straight = !["jr ", "jp ", "call", "ldir", "cpir"].iter().any(|jump| facts.text.contains(jump));
            assert!(!is_straight || time == step.cost().1, "{step:?} takes {time} T-states");
            let byte = |pairs: [u16; 6], cell: usize| pairs[cell / 2].to_be_bytes()[cell % 2];
            each((GENERAL | INDEX) & !step.written())
                .for_each(|cell| assert_eq!(byte(before, cell), byte(after, cell), "{step:?} changes register {cell}"));
            let unread = (0..6)
                .filter(|&unit| !facts.flags.reads.contains(Unit(unit)))
                .fold(0, |all, unit| all | 1 << BITS[usize::from(unit)]);
            let is_repeatable =
                facts.effects.only_reads() && !(facts.works_in_place() && step.shape() == Shape::Memory);
            let again = is_repeatable.then(|| {
                bus.run(listing.size, [before[0], before[1], before[2], before[3], before[4], before[5] ^ unread]).0
            });
            for cell in step.results.iter().flatten().flat_map(|&reg| each(cell(reg))) {
                assert!(
                    again.is_none_or(|again| byte(again, cell) == byte(after, cell)),
                    "{step:?} reads another flag"
                );
            }
            for (unit, bit) in (0..).map(Unit).zip(BITS) {
                let flag = |pairs: [u16; 6]| pairs[5] >> bit & 1 != 0;
                let expected = match facts.flags {
                    flags if !flags.writes().contains(unit) => Some(flag(before)),
                    flags if flags.defines.contains(unit) => again.map(flag),
                    flags => (flags.clears | flags.sets).contains(unit).then_some(flags.sets.contains(unit)),
                };
                assert!(
                    expected.is_none_or(|expected| expected == flag(after)),
                    "{step:?} and {}",
                    UNITS[unit.index()]
                );
            }
        }
    }
}

#[test]
fn sdasz80_makes_the_same_bytes() {
    let routines = [false, true]
        .into_iter()
        .flat_map(|is_small| Routine::all().map(move |routine| Listing::of_routine(routine, is_small)));
    let (mut text, mut expected) = (format!("\t.area\t_ALL (ABS)\n\t.org\t{CODE}\n"), Vec::new());
    for (number, listing) in all_steps().iter().map(listing).chain(routines).enumerate() {
        let spell = |name| if let Name::Label(label) = name { format!("{label}$") } else { address(name).to_string() };
        text += &listing
            .lines
            .iter()
            .fold(format!("part{number}:\n"), |text, line: &Line| text + &line.text(&spell) + "\n");
        listing.encode(CODE + expected.len() as u16, &address, &mut expected);
    }
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("all.s"), text).unwrap();
    for command in ["sdasz80 -o all.rel all.s", "sdldz80 -n -i all.ihx all.rel", "makebin -p all.ihx all.bin"] {
        let words: Vec<&str> = command.split(' ').collect();
        assert!(
            Command::new(words[0])
                .args(&words[1..])
                .current_dir(folder.path())
                .status()
                .expect("sdcc is installed")
                .success()
        );
    }
    assert!(std::fs::read(folder.path().join("all.bin")).unwrap()[CODE.into()..] == expected);
}

#[test]
fn products_and_quotients_are_right() {
    let edges =
        [0, 1, 2, 3, 10, 15, 16, 17, 127, 128, 129, 200, 255, 256, 257, 1000, 0x7fff, 0x8000, 0x8001, 0xff00, 0xffff];
    let values: Vec<u16> = edges.into_iter().chain((1..40u16).map(|at| at.wrapping_mul(40_503) >> (at % 12))).collect();
    for is_small in [false, true] {
        let mut bus = Bus::with_routines(is_small);
        let mut run = |key: Key, args: &[Operand], pairs: [u16; 4]| {
            let listing = listing(&Step::new(key, &[], args));
            bus.place(&listing, CODE);
            bus.run(listing.size, [pairs[0], pairs[1], pairs[2], 0, 0, pairs[3] << 8 | pairs[0] & 1]).0
        };
        for (&a, &b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
            let (x, y, product) = (a & 255, b & 255, u32::from(a) * u32::from(b));
            assert_eq!(run(Key::MulWord, &[], [a, b, 77, 77])[2], product as u16, "{a} * {b}");
            assert_eq!(run(Key::MulWordByte, &[], [77, b, 77, x])[2], x.wrapping_mul(b), "{x} * {b}");
            assert_eq!(
                run(Key::MulWide, &[], [a, b, 77, 77])[1..3],
                [(product >> 16) as u16, product as u16],
                "{a} * {b}"
            );
            assert_eq!(
                run(Key::MulByte, &[C.into(), E.into()], [a, b, 0, 77])[5] >> 8,
                product as u16 & 255,
                "{x} * {y}"
            );
            let after = run(Key::MulAdd, &[C.into(), E.into()], [a, b, 0, a >> 8]);
            assert_eq!(after[5] & 0xff00 | after[0] & 255, x * y + (a >> 8), "{x} * {y}");
            assert_eq!(run(Key::SteadyMulAdd, &[], [77, b, a, 77])[2], x * y + (a >> 8), "{x} * {y}");
            if y != 0 {
                let after = run(Key::DivByte, &[], [77, x << 8 | y, 0, 77]);
                assert_eq!([after[1] >> 8, after[5] >> 8], [x / y, x % y], "{x} / {y}");
            }
            for key in [Key::DivWord, Key::SteadyDiv].into_iter().filter(|_| b != 0) {
                let after = run(key, &[], [a, b, 77, 77]);
                assert_eq!([after[0], after[2]], [a / b, a % b], "{a} / {b}");
            }
        }
    }
}

#[test]
fn block_routines_touch_just_their_bytes() {
    for (is_small, count) in [false, true]
        .into_iter()
        .flat_map(|is_small| [0, 1, 7, 8, 9, 255, 256, 2048, 2051].map(|count| (is_small, count)))
    {
        for (key, to) in [
            (Key::Move, 0x8003),
            (Key::Move, 0x7ffd),
            (Key::MoveUp, 0x7ffd),
            (Key::Copy, 0xa000),
            (Key::Fill, 0x42),
            (Key::FillOn, 0x42),
        ] {
            let (mut bus, listing) = (Bus::with_routines(is_small), listing(&Step::bare(key)));
            if count == 0 && matches!(key, Key::Copy | Key::FillOn) {
                continue;
            }
            bus.place(&listing, CODE);
            let mut expected = bus.0.clone();
            if to == 0x42 {
                expected[0x8000..][..count].fill(0x42)
            } else {
                expected.copy_within(0x8000..0x8000 + count, to)
            }
            let after = bus.run(listing.size, [count as u16, to as u16, 0x8000, 0, 0, 1]).0;
            assert!(bus.0[..0xf000] == expected[..0xf000], "{key:?} of {count} bytes");
            assert!(key.facts().results.is_empty() || after[2] == 0x8000 + count as u16);
        }
    }
}
