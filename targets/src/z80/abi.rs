//! SDCC's calling conventions, and the contracts that functions of one module make with each other.

use flagmir_mir::target::Reg;
use flagmir_mir::{Param, Result, Role, Signature, Type, bail, ensure};

use super::registers::*;

/// Where a parameter is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Reg(Reg),
    /// At this offset among the stack arguments.
    Stack(u32),
}

#[derive(Clone, Debug)]
pub struct Contract {
    pub params: Vec<Place>,
    pub results: Vec<Reg>,
    pub stack_bytes: u32,
    pub callee_pops: bool,
    /// The registers that a call may change.
    pub clobbers: Cells,
}

pub fn is_word(ty: Type) -> bool {
    ty.bits(16) > 8
}

pub fn stack_size(param: &Param) -> u32 {
    if let Role::ByVal { size, .. } = param.role { size } else { param.ty.bytes(16) }
}

impl Contract {
    /// The contract of a convention: `sdcccall1` or `sdcccall0`.
    pub fn standard(signature: &Signature, default: &str) -> Result<Self> {
        let is_old = match signature.convention.as_deref().unwrap_or(default) {
            "sdcccall1" => false,
            "sdcccall0" => true,
            other => bail!("z80 has no calling convention `{other}`; it has: sdcccall1, sdcccall0"),
        };
        let is_held = |ty: Type| matches!(ty, Type::Int(1 | 8 | 16) | Type::Ptr);
        ensure!(signature.param_types().chain(signature.result_types()).all(is_held), "z80 has no floating point");
        ensure!(signature.results.len() <= 2, "z80 has registers for two results");
        let (params, mut registers) = (&signature.params, vec![None; signature.params.len()]);
        let returns_in_memory = params.iter().any(|param| param.role == Role::StructReturn);
        if !is_old && signature.fixed_params.is_none() {
            // The size of each of C's parameters that can go in registers.
            let size = |at: usize| match params.get(at).map(|param| (param.role, param.ty.bytes(16))) {
                Some((Role::Plain, bytes)) => bytes,
                Some((Role::Wide { words }, _)) => 2 * u32::from(words),
                _ => 0,
            };
            let first = usize::from(params.first().is_some_and(|param| param.role == Role::StructReturn));
            let chosen: &[Reg] = match (size(first), size(first + 1)) {
                (1, 1) => &[A, L],
                (1, 2) => &[A, DE],
                (1, _) => &[A],
                (2, 2) => &[HL, DE],
                (2, _) => &[HL],
                (4, _) => &[DE, HL],
                _ => &[],
            };
            registers[first..].iter_mut().zip(chosen).for_each(|(place, &reg)| *place = Some(reg));
        }
        let [first, second] = if is_old { [HL, DE] } else { [DE, HL] };
        let byte = if is_old { L } else { A };
        let results = signature.result_types().zip([(first, byte), (second, low(second))]);
        let results: Vec<Reg> = results.map(|(ty, (word, byte))| if is_word(ty) { word } else { byte }).collect();
        let callee_pops = !is_old && signature.fixed_params.is_none() && results.len() < 2 && !returns_in_memory;
        Self::new(signature, &registers, results, callee_pops)
    }

    /// A contract with these registers for parameters, and the rest on the stack.
    pub fn new(signature: &Signature, registers: &[Option<Reg>], results: Vec<Reg>, callee_pops: bool) -> Result<Self> {
        let mut stack_bytes = 0u32;
        let on_stack =
            |param, end: &mut u32| Place::Stack(std::mem::replace(end, end.saturating_add(stack_size(param))));
        let places = signature.params.iter().zip(registers);
        let params =
            places.map(|(param, reg)| reg.map_or_else(|| on_stack(param, &mut stack_bytes), Place::Reg)).collect();
        ensure!(stack_bytes < 0x4000, "the arguments of a call take more than 16 KiB of stack");
        Ok(Self { params, results, stack_bytes, callee_pops, clobbers: GENERAL | cell(IY) })
    }

    pub fn param_cells(&self) -> Cells {
        self.params.iter().fold(0, |all, place| if let Place::Reg(reg) = place { all | cell(*reg) } else { all })
    }
}
