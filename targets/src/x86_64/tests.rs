//! The table against iced-x86's: a second opinion on what each row does to flags and registers.

use flagmir_mir::target::{Constraint, Opcode, Operand, Reg, Units};
use flagmir_mir::{Edge, Effects, Frame, Function, InstData, Module, Op, Signature, Type};
use iced_x86::{Decoder, FlowControl, Instruction, InstructionInfoFactory, OpAccess, RflagsBits};

use super::encode::encode;
use super::listing::Listing;
use super::registers::{AF, CF, OF, PF, REGISTERS, RSP, SF, ZF};
use super::table::{ISA, Mn};

/// A function of just this row, on registers that are distinct unless it ties them.
fn only(opcode: Opcode) -> Function {
    let (row, mut module) = (ISA.table.row(opcode), Module::new());
    let mut f = Function::new(module.symbols.declare("f"), Signature::default());
    let mut free: Vec<u8> = (0..REGISTERS.len() as u8).filter(|&reg| reg > 5 && reg != 48).collect();
    let mut choose = |class, constraint| match constraint {
        Constraint::Fixed(reg) | Constraint::FixedEarly(reg) => reg,
        _ => Reg(free.remove(free.iter().position(|&reg| REGISTERS[usize::from(reg)].class == class).unwrap())),
    };
    let mut data = InstData::new(Op::Machine(opcode), &[]);
    for &operand in &row.args {
        match operand {
            Operand::Reg(class, constraint) => data.args.push(f.register(choose(class, constraint))),
            Operand::Mem(class) => data.args.extend([(); 2].map(|()| f.register(choose(class, Constraint::Any)))),
            Operand::Imm { min, max } => data.args.push(f.constant(Type::I64, 3.clamp(min, max).into())),
            Operand::Symbol => data.args.push(f.symbol_address(f.symbol)),
        }
    }
    for &operand in &row.results {
        data.results.push(match operand {
            Operand::Reg(_, Constraint::Tied(at)) => data.args[usize::from(at)],
            Operand::Reg(class, constraint) => f.register(choose(class, constraint)),
            _ => unreachable!(),
        });
    }
    let (entry, inst) = (f.entry(), f.add_inst(data, &[]));
    let edges: Vec<_> = (0..row.edges.unwrap_or(1)).map(|_| Edge::new(f.add_block(), &[])).collect();
    f[entry].insts.push(inst);
    f[entry].edges = edges.into();
    f.frame = Some(Frame { bytes: 0 });
    f
}

fn decoded(f: &Function) -> Vec<Instruction> {
    let code = encode(&Listing::new(f).unwrap()).unwrap();
    let all = Decoder::new(64, &code.bytes, 0).into_iter();
    // Constants follow the code.
    let is_constant =
        matches!(f[f.terminator(f.entry())].op, Op::Machine(opcode) if ISA.detail(opcode).key.mn == Mn::FConst);
    all.take(if is_constant { 1 } else { usize::MAX }).collect()
}

fn units(bits: u32) -> Units {
    let all = [
        (RflagsBits::CF, CF),
        (RflagsBits::PF, PF),
        (RflagsBits::AF, AF),
        (RflagsBits::ZF, ZF),
        (RflagsBits::SF, SF),
        (RflagsBits::OF, OF),
    ];
    all.into_iter().filter(|&(bit, _)| bits & bit != 0).map(|(_, unit)| unit).collect()
}

#[test]
fn each_row_has_the_flag_effects_that_iced_gives_its_encoding() {
    let mut compared = 0;
    for opcode in ISA.table.opcodes() {
        let (row, instructions) = (ISA.table.row(opcode), decoded(&only(opcode)));
        let (name, ours) = (row.name.concat(), row.flags);
        assert!(!instructions.is_empty() && instructions.iter().all(|instruction| !instruction.is_invalid()), "{name}");
        let modified =
            instructions.iter().fold(Units::NONE, |all, instruction| all | units(instruction.rflags_modified()));
        match (ISA.detail(opcode).key.mn, &instructions[..]) {
            // What a callee does is not in the encoding.
            (Mn::Call | Mn::TailCall, _) => assert_eq!(ours.writes().len(), 6, "{name}"),
            // iced says that a shift by CL always writes.
            _ if !ours.conditional.is_empty() => {
                assert_eq!((ours.conditional, ours.results()), (modified, Units::NONE), "{name}")
            }
            (_, [one]) => {
                let theirs = [
                    one.rflags_read(),
                    one.rflags_written(),
                    one.rflags_cleared(),
                    one.rflags_set(),
                    one.rflags_undefined(),
                ];
                assert_eq!(
                    [ours.reads, ours.defines, ours.clears, ours.sets, ours.undefined],
                    theirs.map(units),
                    "{name}"
                );
                compared += 1;
            }
            _ => assert_eq!(ours.writes(), modified, "{name}"),
        }
    }
    assert!(compared > 500);
}

#[test]
fn each_row_names_all_that_its_encoding_writes() {
    let mut factory = InstructionInfoFactory::new();
    for opcode in ISA.table.opcodes().filter(|&opcode| ISA.table.row(opcode).effects != Effects::Unknown) {
        let (row, f) = (ISA.table.row(opcode), only(opcode));
        let results = f[f.terminator(f.entry())].results.iter().filter_map(|&result| f.reg(result));
        let named: Vec<_> =
            results.chain(row.clobbers.iter()).chain([RSP]).map(|reg| REGISTERS[reg.index()].name).collect();
        for instruction in decoded(&f).iter().filter(|instruction| instruction.flow_control() == FlowControl::Next) {
            let (info, name) = (factory.info(instruction), row.name.concat());
            let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
            for used in info.used_registers().iter().filter(|used| writes(used.access())) {
                let register = format!("{:?}", used.register().full_register()).to_lowercase().replace("zmm", "xmm");
                assert!(named.contains(&register.as_str()), "{name} writes {register}");
            }
            let stores = info.used_memory().iter().any(|used| writes(used.access()));
            assert_eq!(stores, row.effects == Effects::Writes, "{name}");
        }
    }
}
