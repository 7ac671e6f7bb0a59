//! Says how final instructions move data.

use flagmir_mir::target::{Action, Conduct, Operand, Reg};
use flagmir_mir::{Effects, Function, Inst, Op};

use super::X86;
use super::registers::{MASK, RBP, RSP};
use super::table::{Field, ISA, Mn};

impl Conduct for X86 {
    fn stack_pointer(&self) -> Reg {
        RSP
    }

    fn return_address_bytes(&self) -> u32 {
        8
    }

    fn action(&self, f: &Function, inst: Inst) -> Action {
        let Op::Machine(opcode) = f[inst].op else { return Action::Compute { bytes: 0 } };
        let (row, detail) = (ISA.table.row(opcode), ISA.detail(opcode));
        let mut encoded = iced_x86::Instruction::default();
        encoded.set_code(detail.code);
        encoded.set_is_broadcast(detail.fields.iter().any(|field| matches!(field, Field::Broadcast(_))));
        let bytes = encoded.memory_size().size() as u32;
        let is_masked = matches!(row.args[..], [Operand::Reg(MASK, _), Operand::Mem(_), ..]);
        match detail.key.mn {
            Mn::Push => Action::Stack { by: -8, each: 8 },
            Mn::Pop => Action::Stack { by: 8, each: 8 },
            Mn::Grow => Action::Stack { by: (f.signed(f[inst].args[0]).unwrap_or(0) as i32).wrapping_neg(), each: 0 },
            Mn::SetFrame => Action::Link(RBP),
            Mn::ResetStack => Action::Reset(RBP),
            Mn::Call => Action::Call,
            Mn::TailCall => Action::TailCall,
            Mn::Ret => Action::Return,
            Mn::Div | Mn::Idiv | Mn::FDiv | Mn::FSqrt => Action::Divide { bytes },
            Mn::Vector if row.name[0].starts_with("div") || row.name[0].starts_with("sqrt") => Action::Divide { bytes },
            Mn::Vector if is_masked => Action::Masked { bytes },
            Mn::SaveVector => Action::Store { each: bytes },
            Mn::Mov | Mn::FMov | Mn::Vector if row.effects == Effects::Writes => Action::Store { each: bytes },
            _ => Action::Compute { bytes },
        }
    }
}
