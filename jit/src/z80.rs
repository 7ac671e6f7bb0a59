//! Runs Z80 code on an emulator that counts T-states exactly.

use flagmir_mir::{Result, bail, ensure};
use rustzx_z80::{RegName16, Z80, Z80Bus};

pub use rustzx_z80::Regs as Registers;

const MEMORY: usize = 1 << 16;

struct Bus {
    memory: Vec<u8>,
    t_states: u64,
}

impl Z80Bus for Bus {
    fn read_internal(&mut self, address: u16) -> u8 {
        self.memory[usize::from(address)]
    }

    fn write_internal(&mut self, address: u16, byte: u8) {
        self.memory[usize::from(address)] = byte;
    }

    fn wait_mreq(&mut self, _: u16, t_states: usize) {
        self.t_states += t_states as u64;
    }

    fn wait_no_mreq(&mut self, _: u16, t_states: usize) {
        self.t_states += t_states as u64;
    }

    fn wait_internal(&mut self, t_states: usize) {
        self.t_states += t_states as u64;
    }

    fn read_io(&mut self, _: u16) -> u8 {
        0xff
    }

    fn write_io(&mut self, _: u16, _: u8) {}

    fn read_interrupt(&mut self) -> u8 {
        0xff
    }

    fn reti(&mut self) {}

    fn halt(&mut self, _: bool) {}

    fn int_active(&self) -> bool {
        false
    }

    fn nmi_active(&self) -> bool {
        false
    }

    fn pc_callback(&mut self, _: u16) {}
}

/// A Z80 with 64 KiB of memory, no devices and no interrupts.
pub struct Emulator {
    cpu: Z80,
    bus: Bus,
    /// [`Emulator::call`] gives up after this many T-states.
    pub limit: u64,
    /// The lowest address that the stack may reach.
    pub stack_limit: u16,
}

impl Default for Emulator {
    fn default() -> Self {
        Self::new()
    }
}

impl Emulator {
    /// Memory is zero, and the stack starts at its top.
    pub fn new() -> Self {
        let mut cpu = Z80::default();
        cpu.regs.set_sp(0xfffe);
        Self { cpu, bus: Bus { memory: vec![0; MEMORY], t_states: 0 }, limit: 10_000_000_000, stack_limit: 0 }
    }

    pub fn memory(&mut self) -> &mut [u8] {
        &mut self.bus.memory
    }

    pub fn registers(&mut self) -> &mut Registers {
        &mut self.cpu.regs
    }

    pub fn load(&mut self, address: u16, bytes: &[u8]) -> Result<()> {
        let Some(place) = self.bus.memory[address.into()..].get_mut(..bytes.len()) else {
            bail!("{} bytes at {address:#x} do not fit in 64 KiB", bytes.len());
        };
        place.copy_from_slice(bytes);
        Ok(())
    }

    /// Puts bytes on the stack, the first at the lowest address.
    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes.iter().rev() {
            let address = self.cpu.regs.dec_sp();
            self.bus.write_internal(address, byte);
        }
    }

    /// Runs one instruction, and gives its T-states.
    pub fn step(&mut self) -> u64 {
        let start = self.bus.t_states;
        self.cpu.emulate(&mut self.bus);
        self.bus.t_states - start
    }

    /// Calls a routine, and gives the T-states from its first instruction to its return.
    pub fn call(&mut self, address: u16) -> Result<u64> {
        self.call_and_time(address, address)
    }

    /// Calls a routine, and gives the T-states of its first call of `timed`, from that one's first instruction.
    pub fn call_and_time(&mut self, address: u16, timed: u16) -> Result<u64> {
        /// The last byte of memory, where no routine can start.
        const RETURN: u16 = 0xffff;
        self.push(&RETURN.to_le_bytes());
        self.cpu.regs.set_reg_16(RegName16::PC, address);
        let (mut t_states, mut start, mut end) = (0, None, None);
        while self.cpu.regs.get_pc() != RETURN {
            if start.is_none() && self.cpu.regs.get_pc() == timed {
                let sp = self.cpu.regs.get_sp();
                let back = u16::from_le_bytes([sp, sp.wrapping_add(1)].map(|at| self.bus.read_internal(at)));
                start = Some((t_states, sp, back));
            }
            t_states += self.step();
            let (sp, pc) = (self.cpu.regs.get_sp(), self.cpu.regs.get_pc());
            end = end.or(start
                .filter(|&(_, first_sp, back)| pc == back && sp > first_sp)
                .map(|(start, ..)| t_states - start));
            ensure!(!self.cpu.is_halted(), "the program stopped with a trap at {:#06x}", self.cpu.regs.get_pc());
            ensure!(t_states <= self.limit, "the program has not returned after {} T-states", self.limit);
            ensure!(self.cpu.regs.get_sp() >= self.stack_limit, "the stack has grown into the program's data");
        }
        Ok(end.unwrap_or(0))
    }
}
