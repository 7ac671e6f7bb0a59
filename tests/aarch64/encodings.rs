//! Every row's encoding is what `llvm-mc` makes of its assembly text.

use flagmir::mir::target::{Constraint, Machine, Opcode, Operand, Reg};
use flagmir::mir::{Effects, Function, InstData, Value};
use flagmir::{Edge, Format, Module, Op, Type};
use flagmir_testkit::outside::run;
use flagmir_testkit::random::{Dice, seeds};
use goblin::elf::Elf;
use tempfile::TempDir;

use crate::tools::llvm_tool;
use crate::{LINUX, compiler};

/// A compiled module, and its one function, which is taken out of it.
fn template() -> (Module, Function) {
    let mut module = flagmir::parse("import @outside\nfunc @f() {\n call @outside()\n return\n}").unwrap();
    compiler(LINUX).run(&mut module).unwrap();
    let f = module.functions.remove(0);
    (module, f)
}

fn assert_llvm_agrees(mut module: Module, f: Function) {
    let ours = module.machine().unwrap().encode(&f).unwrap().bytes;
    module.functions.push(f);
    let text = String::from_utf8(compiler(LINUX).target().emit(&module, Format::Assembly).unwrap()).unwrap();
    // These steps make no frame that could be described.
    let lines: Vec<&str> = text.lines().filter(|line| !line.contains(".cfi_")).collect();
    let folder = TempDir::new().unwrap();
    let (source, object) = (folder.path().join("all.s"), folder.path().join("all.o"));
    std::fs::write(&source, lines.join("\n")).unwrap();
    run(llvm_tool("llvm-mc")
        .args(["-triple", LINUX, "-filetype=obj", "--fatal-warnings", "-o"])
        .args([&object, &source]));
    let bytes = std::fs::read(object).unwrap();
    let elf = Elf::parse(&bytes).unwrap();
    let section = elf.section_headers.iter().find(|section| &elf.shdr_strtab[section.sh_name] == ".text").unwrap();
    let theirs = &bytes[section.file_range().unwrap()];
    let is_word = |line: &&&str| line.starts_with('\t') && (!line.starts_with("\t.") || line.starts_with("\t.long"));
    for ((ours, theirs), line) in ours.chunks(4).zip(theirs.chunks(4)).zip(lines.iter().filter(is_word)) {
        assert_eq!(ours, theirs, "{line}");
    }
    assert!(ours == theirs);
}

/// Each constant that a bitwise instruction of this width can hold: a rotated run of ones, repeated.
fn bit_patterns(width: u32) -> Vec<u64> {
    let runs = (1..=width.ilog2()).flat_map(|power| (1..1 << power).map(move |ones| (1u32 << power, ones)));
    let rotated = runs.flat_map(|(period, ones)| (0..period).map(move |by| (period, ones, by)));
    let pattern = |(period, ones, by)| (0..width).filter(|bit| (bit + by) % period < ones).map(|bit| 1 << bit).sum();
    rotated.map(pattern).collect()
}

fn constant(dice: &mut Dice, min: i64, max: i64) -> i64 {
    let (bits, float) = (dice.bits() as i64, f64::from(dice.below(31) + 1) / 4.0);
    let halves = (0..4).fold(0, |all, _| all << 16 | dice.pick(&[0, 0xffff, bits & 0xffff]));
    let run = ((1u64 << dice.below(31)) << dice.below(32)) as i64 - (1 << dice.below(8));
    let floats = [float.to_bits() as i64, (-float as f32).to_bits().into()];
    let choices =
        [min, max, 0, 1, bits, bits % 5, bits % 64, bits % 4096, bits % 4096 * 4096, bits % 16 * 16, halves, run];
    let chosen = if dice.percent(15) { dice.pick(&floats) } else { dice.pick(&choices) };
    if (min..=max).contains(&chosen) {
        chosen
    } else {
        (min as i128 + (chosen as i128).rem_euclid(max as i128 - min as i128 + 1)) as i64
    }
}

/// The row with any operands of the right kinds, which the target may still refuse.
fn instance(f: &mut Function, machine: &dyn Machine, opcode: Opcode, symbol: Value, dice: &mut Dice) -> InstData {
    let (table, mut data) = (machine.table(), InstData::new(Op::Machine(opcode), &[]));
    let register = |f: &mut Function, dice: &mut Dice, class| {
        let all = (0..).map(Reg).zip(table.registers).filter(|(_, register)| register.class == class);
        let special = all.clone().filter(|(_, register)| matches!(register.name, "sp" | "xzr"));
        let all: Vec<Reg> = all.chain(special.cycle().take(8)).map(|(reg, _)| reg).collect();
        f.register(dice.pick(&all))
    };
    for &operand in &table.row(opcode).args {
        match operand {
            Operand::Reg(class, _) => data.args.push(register(f, dice, class)),
            Operand::Imm { min, max } => data.args.push(f.constant(Type::I64, constant(dice, min, max).into())),
            Operand::Symbol => data.args.push(symbol),
            Operand::Mem(class) => {
                let [base, index] = [(); 2].map(|()| register(f, dice, class));
                data.args.extend([base, if dice.percent(50) { index } else { f.constant(Type::I64, 0) }]);
                data.scale = dice.pick(table.scales);
                data.offset = (dice.bits() as i32 >> dice.pick(&[0, 7, 15, 22, 26, 31])) & dice.pick(&[-1, -8, -16]);
            }
        }
    }
    for &operand in &table.row(opcode).results {
        data.results.push(match operand {
            Operand::Reg(_, Constraint::Tied(at)) => data.args[usize::from(at)],
            Operand::Reg(class, _) => register(f, dice, class),
            _ => unreachable!("results are registers"),
        });
    }
    data
}

#[test]
fn every_row_with_random_operands() {
    for seed in seeds(1) {
        let ((module, mut f), mut dice) = (template(), Dice(seed));
        let (machine, symbol) = (module.machine().unwrap(), f.symbol_address(module.symbols.find("outside").unwrap()));
        for opcode in machine.table().opcodes() {
            let (row, mut count) = (machine.row(opcode), 0);
            for _ in 0..5000 {
                let data = instance(&mut f, machine, opcode, symbol, &mut dice);
                if machine.check(&f, &module.symbols, &data).is_err() {
                    continue;
                }
                let (inst, block) = (f.add_inst(data, &[]), f.add_block());
                f[block].insts.push(inst);
                if row.effects == Effects::Terminates {
                    // Near and far, and now and then the block that is about to follow.
                    let mut edge = |_| {
                        let back = dice.bits() as usize % dice.pick(&[2, 50, f.layout.len()]);
                        Edge::new(f.layout[f.layout.len() - 1 - back], &[])
                    };
                    f[block].edges = (0..row.edges.unwrap_or(5)).map(&mut edge).collect();
                }
                count += 1;
                if count == 24 {
                    break;
                }
            }
            assert_eq!(count, 24, "`{}` is hardly ever accepted", row.name.concat());
        }
        assert_llvm_agrees(module, f);
    }
}

#[test]
fn every_bit_pattern_and_short_float_and_no_near_miss() {
    let (module, mut f) = template();
    let (machine, block) = (module.machine().unwrap(), f.add_block());
    let floats =
        || (16..32).flat_map(|n| (-7..1).flat_map(move |power| [n, -n].map(|n| f64::from(n) * 2f64.powi(power))));
    for (name, register, constants) in [
        ("and32.ri", "x3", bit_patterns(32)),
        ("eor64.ri", "x20", bit_patterns(64)),
        ("fmov.s.ri", "v9", floats().map(|float| (float as f32).to_bits().into()).collect()),
        ("fmov.d.ri", "v30", floats().map(f64::to_bits).collect()),
    ] {
        let opcode = machine.table().opcode_named(name).unwrap();
        let register = f.register(machine.table().register_named(register).unwrap());
        let valid: std::collections::HashSet<u64> = constants.iter().copied().collect();
        let is_narrow = valid.iter().all(|bits| bits >> 32 == 0);
        for (bits, flipped) in constants.into_iter().zip((0..if is_narrow { 32 } else { 64 }).cycle()) {
            for bits in [bits, bits ^ 1 << flipped] {
                let args = [register, f.constant(Type::I64, bits.into())];
                let mut data = InstData::new(Op::Machine(opcode), &args[2 - machine.row(opcode).args.len()..]);
                data.results.push(register);
                assert_eq!(
                    machine.check(&f, &module.symbols, &data).is_ok(),
                    valid.contains(&bits),
                    "{name} {bits:#x}"
                );
                if valid.contains(&bits) {
                    let inst = f.add_inst(data, &[]);
                    f[block].insts.push(inst);
                }
            }
        }
    }
    assert_llvm_agrees(module, f);
}

#[test]
fn what_has_no_encoding_is_refused_with_its_place() {
    for (instruction, reason) in [
        ("x0 = add64.ri x1, 4097", "no encoding"),
        ("x0 = and64.ri x1, 5", "no encoding"),
        ("x0 = ubfx32.ri x1, 30, 3", "no encoding"),
        ("x0 = ldr64.mx [x1 + x2*4]", "no encoding"),
        ("x0 = ldr64.m [x1 + x2]", "no index"),
        ("x0 = add64.ri xzr, 1", "cannot be its operand"),
        ("x0 = add64.rr sp, x1", "cannot be its operand"),
        ("x0 = mov64.r x16", "cannot be its operand"),
        ("sp = mov64.r x0", "cannot be its result"),
        ("x0, x0 = ldp64.m [x1]", "a register each"),
        ("frame.grow32.ri 16", "frame"),
    ] {
        let text = format!("phase physical\ntarget \"{LINUX}\" cpu baseline\nfunc @f() {{\n {instruction}\n ret\n}}");
        let error = flagmir::parse(&text).unwrap_err();
        assert!(error.place().line == 4 && error.message().contains(reason), "{instruction}: {error}");
    }
}
