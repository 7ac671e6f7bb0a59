//! The System V and Win64 calling conventions.

use flagmir_mir::target::{Abi, Location, Reg, RegSet};
use flagmir_mir::{Result, Role, Signature, bail, ensure};

use super::X86;
use super::registers::{R8, R9, R11, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP, span, xmm};
use crate::System;

/// The registers that a call may destroy.
pub(super) fn caller_saved(is_win64: bool) -> RegSet {
    let system_v = span(RAX, Reg(55)) - RegSet::of(&[RBX, RSP, RBP]) - span(Reg(12), Reg(15));
    if is_win64 { system_v - RegSet::of(&[RSI, RDI]) - span(xmm(6), xmm(15)) } else { system_v }
}

impl X86 {
    pub(super) fn is_win64(&self, signature: &Signature) -> Result<bool> {
        Ok(match signature.convention.as_deref() {
            None => self.system == System::Windows,
            Some("sysv") => false,
            Some("win64") => true,
            Some(other) => bail!("x86-64 has no calling convention `{other}`; it has `sysv` and `win64`"),
        })
    }

    pub(super) fn apply_convention(&self, signature: &Signature) -> Result<Abi> {
        let has_hidden_result = signature.params.iter().any(|param| param.role == Role::StructReturn);
        let mut abi = Abi {
            params: Default::default(),
            results: Default::default(),
            stack_bytes: 0,
            clobbers: caller_saved(self.is_win64(signature)?),
            hidden_argument: None,
            returned_pointer: (has_hidden_result && signature.results.is_empty()).then_some(RAX),
            callee: R11,
        };
        let (mut integers, mut floats) = ([RAX, RDX].into_iter(), (0..2).map(xmm));
        for result in &signature.results {
            let Some(reg) = (if result.ty.is_float() { floats.next() } else { integers.next() }) else {
                bail!("x86-64 returns at most two integers and two floats in registers");
            };
            abi.results.push(reg);
        }
        if self.is_win64(signature)? { place_win64(signature, &mut abi) } else { place_system_v(signature, &mut abi) }?;
        Ok(abi)
    }
}

fn place_system_v(signature: &Signature, abi: &mut Abi) -> Result<()> {
    let (mut integers, mut floats) = ([RDI, RSI, RDX, RCX, R8, R9].into_iter(), 0..8);
    // How many more words of a wide integer go on the stack, because not all of it fitted in registers.
    let mut stacked_words = 0;
    for param in &signature.params {
        let (mut size, mut align) = (8, 8);
        match param.role {
            Role::ByVal { size: bytes, align: wanted } => {
                ensure!(wanted <= 16, "a `byval` argument can be aligned to at most 16 bytes");
                (size, align, stacked_words) = (bytes.next_multiple_of(8), wanted.max(8), 1);
            }
            Role::Wide { words } if usize::from(words) > integers.len() => (align, stacked_words) = (16, words),
            _ => {}
        }
        let reg = match () {
            _ if stacked_words > 0 => None,
            _ if param.ty.is_float() => floats.next().map(xmm),
            _ => integers.next(),
        };
        stacked_words = stacked_words.saturating_sub(1);
        abi.params.push(reg.map(Location::Reg).unwrap_or_else(|| {
            let offset = abi.stack_bytes.next_multiple_of(align);
            abi.stack_bytes = offset + size;
            Location::Stack(offset)
        }));
    }
    abi.hidden_argument = signature.fixed_params.map(|_| (RAX, floats.start.into()));
    Ok(())
}

/// Every argument has a stack slot, the four in registers too.
fn place_win64(signature: &Signature, abi: &mut Abi) -> Result<()> {
    for (index, param) in signature.params.iter().enumerate() {
        ensure!(!matches!(param.role, Role::ByVal { .. }), "Win64 has no `byval` arguments; pass a pointer to a copy");
        abi.params.push(match [RCX, RDX, R8, R9].get(index) {
            None => Location::Stack(8 * index as u32),
            Some(&reg) if !param.ty.is_float() => Location::Reg(reg),
            Some(&reg) if signature.fixed_params.is_some() => Location::Both(xmm(index as u8), reg),
            Some(_) => Location::Reg(xmm(index as u8)),
        });
    }
    abi.stack_bytes = 8 * signature.params.len().max(4) as u32;
    Ok(())
}
