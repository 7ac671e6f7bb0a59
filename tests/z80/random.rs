//! Random programs agree between the interpreter and the emulator.

use flagmir::jit::z80::Emulator;
use flagmir::targets::z80::Image;
use flagmir::{Compiler, Goal, Module, Result, Timing};
use flagmir_testkit::random::{Config, ENTRY, Program, check, generate, interpret};

use crate::compiler;
use crate::stages::reread_after;

const BUFFER: u16 = 0x100;
const ORIGIN: u16 = 0x800;

/// Also checks what a caller relies on: the stack pointer, IX, and whatever is reserved or not opted into.
pub fn run(compiler: &Compiler, mut module: Module, buffer: &mut [u8]) -> Result<()> {
    compiler.run(&mut module)?;
    let image = Image::link(&module, ORIGIN.into(), &|_| None)?;
    let mut emulator = Emulator::new();
    emulator.load(BUFFER, buffer)?;
    emulator.load(ORIGIN, &image.bytes)?;
    (emulator.limit, emulator.stack_limit) = (400_000_000, ORIGIN + image.bytes.len() as u16);
    let is_old = compiler.target().cpu().contains("sdcccall0");
    if is_old {
        emulator.push(&BUFFER.to_le_bytes());
    }
    let registers = emulator.registers();
    let stack = registers.get_sp();
    let _ = (registers.set_hl(BUFFER), registers.set_ix(0x1234), registers.set_iy(0x5678), registers.set_af(0x9aff));
    emulator.call(image.address(ENTRY).expect("it is public"))?;
    let registers = emulator.registers();
    assert_eq!((registers.get_sp(), registers.get_ix()), (stack, 0x1234));
    assert!(registers.get_iy() == 0x5678 || !compiler.settings.reserved_registers.contains(&"iy".to_owned()));
    registers.exx();
    assert!(registers.get_hl() == 0 || compiler.target().cpu().contains("exx"));
    buffer.copy_from_slice(&emulator.memory()[BUFFER.into()..][..buffer.len()]);
    Ok(())
}

fn agrees(compiler: &Compiler, config: &Config, cases: u32) {
    check(config, cases, |module, buffer| run(compiler, module, buffer));
}

/// Functions that are small enough to get the allocator's full effort.
fn tiny() -> Config {
    Config { widths: vec![1, 8, 8, 16, 16, 32], size: 3, variables: 3, functions: 1, ..Config::small_machine() }
}

#[test]
fn by_default() {
    agrees(&compiler("z80"), &tiny(), 40);
    agrees(&compiler("z80"), &Config::small_machine(), 8);
}

#[test]
fn full_of_carries() {
    agrees(&compiler("z80"), &Config { carries: 75, ..tiny() }, 20);
}

#[test]
fn for_size() {
    let mut compiler = compiler("z80");
    compiler.settings.goal = Goal::Size;
    agrees(&compiler, &tiny(), 20);
}

#[test]
fn in_constant_time() {
    let mut compiler = compiler("z80");
    compiler.settings.timing = Some(Timing::Constant);
    agrees(&compiler, &tiny(), 25);
}

#[test]
fn with_each_feature() {
    for cpu in ["z80+halves", "z80+exx", "z80+sdcccall0", "z80+halves+exx"] {
        agrees(&compiler(cpu), &tiny(), 8);
    }
}

#[test]
fn with_index_registers_reserved() {
    for reserved in [&["ix"][..], &["iy"], &["ix", "iy"]] {
        let mut compiler = compiler("z80");
        compiler.settings.reserved_registers = reserved.iter().map(|&name| name.to_owned()).collect();
        agrees(&compiler, &tiny(), 8);
    }
}

#[test]
fn with_no_optimisation() {
    let mut compiler = compiler("z80");
    for name in compiler.pipeline.names() {
        // Those that are required refuse.
        let _ = compiler.pipeline.disable(name);
    }
    agrees(&compiler, &tiny(), 15);
}

#[test]
fn through_the_text_of_every_stage() {
    let whole = compiler("z80");
    let (names, mut stage) = (whole.pipeline.names(), 0);
    check(&tiny(), 12, |module, buffer| {
        stage += 1;
        let again = reread_after(&whole, names[names.len() - 1 - stage % 10], module)?;
        run(&whole, again, buffer)
    });
}

fn one_agrees(compiler: &Compiler, seed: u64, config: &Config) {
    let Program { module, input } = generate(seed, config);
    let (mut expected, mut actual) = (input.clone(), input);
    interpret(&module, &mut expected).unwrap();
    run(compiler, module, &mut actual).unwrap();
    assert_eq!(actual, expected, "seed {seed}");
}

/// Each of these has a byte that a pop into AF would lose.
#[test]
fn where_a_pop_into_af_tempts() {
    one_agrees(&compiler("z80"), 8060, &Config { carries: 75, ..tiny() });
    one_agrees(&compiler("z80"), 100_024, &tiny());
}

#[test]
fn arguments_are_not_popped_into_the_callers_ix() {
    let mut compiler = compiler("z80");
    compiler.settings.reserved_registers = vec!["iy".to_owned()];
    one_agrees(&compiler, 391, &tiny());
}

#[test]
fn a_rotation_whose_carry_is_read_twice_stays_in_place() {
    let mut compiler = compiler("z80");
    compiler.settings.goal = Goal::Size;
    one_agrees(&compiler, 684, &tiny());
}

/// Its functions have frames, and call one another.
#[test]
fn a_call_keeps_its_text_and_its_callers_frame_pointer() {
    let Program { module, input } = generate(18, &tiny());
    let (mut expected, mut actual) = (input.clone(), input);
    interpret(&module, &mut expected).unwrap();
    let mut whole = compiler("z80");
    whole.settings.reserved_registers = vec!["ix".to_owned()];
    run(&whole, reread_after(&whole, "select", module).unwrap(), &mut actual).unwrap();
    assert_eq!(actual, expected);
}
