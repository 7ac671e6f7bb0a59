//! What the machine and physical phases ask of a target.

use smallvec::SmallVec;

use super::{Class, Code, Conduct, Opcode, Reg, RegSet, Row, Selection, Table, Unit, Units};
use crate::analysis::Flow;
use crate::{Block, Function, Inst, InstData, IntCond, Result, Sequence, Signature, Symbols, Type, Value};

/// What a machine instruction does, as far as shared passes care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Unknown,
    /// Its first result is this constant.
    Constant(i64),
    /// Its first result is `from + by`, in `ty`.
    Step {
        from: Value,
        by: i64,
        ty: Type,
    },
    /// It takes its first edge if `a cond b` in `ty`, where no `b` means zero. `compare` is the instruction that set its flags, if one did.
    Branch {
        cond: IntCond,
        a: Value,
        b: Option<Value>,
        ty: Type,
        compare: Option<Inst>,
    },
    /// Its result is a bit, 0 or 1: the flag, or the flag's complement.
    Save {
        flag: Value,
        inverted: bool,
    },
    /// `flag` becomes whether `bit` is other than 0, or the complement of that. It reads as much of the register as a
    /// save writes.
    Restore {
        bit: Value,
        flag: Value,
        inverted: bool,
    },
    /// An addition or subtraction that [`Machine::add_in_unit`] can put on another unit.
    Adder {
        carry_in: Option<Value>,
        carry_out: Option<Value>,
        subtracts: bool,
    },
}

/// Where an argument goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Reg(Reg),
    /// In the first register, and with the same bits in the second, of another class.
    Both(Reg, Reg),
    /// At this offset among the stack arguments. For `byval`, the bytes themselves are there.
    Stack(u32),
}

/// A calling convention, applied to a signature.
#[derive(Clone, Debug)]
pub struct Abi {
    pub params: SmallVec<[Location; 8]>,
    pub results: SmallVec<[Reg; 2]>,
    /// How much of the stack a caller sets aside.
    pub stack_bytes: u32,
    /// The registers that the callee need not keep.
    pub clobbers: RegSet,
    /// A constant that the caller puts in a register.
    pub hidden_argument: Option<(Reg, i64)>,
    /// Where the callee leaves its `sret` pointer, if it must.
    pub returned_pointer: Option<Reg>,
    /// Holds the address in an indirect call.
    pub callee: Reg,
}

/// A target with registers and flags. Methods that write or return instructions leave every flag as it is, unless they
/// say otherwise.
pub trait Machine: Send + Sync {
    fn table(&self) -> &Table;

    fn row(&self, opcode: Opcode) -> &Row {
        self.table().row(opcode)
    }

    /// The registers that hold values of this type, if any do.
    fn class_of(&self, ty: Type) -> Option<Class>;

    /// Whether the chosen CPU has the instruction.
    fn has(&self, opcode: Opcode) -> bool;

    /// Checks what the instruction's row cannot say.
    fn check(&self, f: &Function, symbols: &Symbols, data: &InstData) -> Result<()>;

    /// Writes machine code for one portable instruction. It may change any flag, and leaves no value in one: a carry
    /// is restored just before its use and saved just after its definition. Calls and returns stay portable.
    fn select(&self, selection: &mut Selection, inst: Inst) -> Result<()>;

    fn meaning(&self, f: &Function, inst: Inst) -> Meaning;

    /// Whether the instruction hides a branch on its operands, so that constant time rules it out.
    fn hides_a_branch(&self, _opcode: Opcode) -> bool {
        false
    }

    /// Has single instructions do the work of whole loops, and says whether any did. It may write portable code.
    fn replace_loops(&self, _f: &mut Function, _flow: &Flow) -> bool {
        false
    }

    // Flags.

    /// The units that an adder can take its carry from and leave it in; the usual one first.
    fn carry_units(&self) -> &[Unit];

    /// See [`Meaning::Save`].
    fn save(&self, out: &mut Sequence, flag: Value, inverted: bool) -> Value;

    /// See [`Meaning::Restore`]; `bit` may be a constant. It may change any unit but the carry units in `keep`.
    fn restore(&self, out: &mut Sequence, bit: Value, unit: Unit, inverted: bool, keep: Units) -> Value;

    /// Whether the instruction has a form that gives the same registers and changes no flag.
    fn has_flagless_form(&self, f: &Function, inst: Inst) -> bool;

    /// Writes that form, with the instruction's results. None of its flags is in use.
    fn write_flagless_form(&self, out: &mut Sequence, inst: Inst);

    /// Ends a block with a branch that takes its first edge unless `value`, in `ty`, is zero, and that changes no unit
    /// in `keep`. `out` holds the rest of the block, so the branch may absorb the step of a counter.
    fn branch_unless_zero(&self, out: &mut Sequence, value: Value, ty: Type, keep: Units);

    /// Writes a [`Meaning::Adder`] again, with its carry in `carry_in`'s unit and no other unit changed, and gives the
    /// carry out. A subtraction's carries are then the complements of its borrows.
    fn add_in_unit(&self, _out: &mut Sequence, _inst: Inst, _carry_in: Value) -> Value {
        unreachable!("a target with one carry unit has no `Meaning::Adder`")
    }

    /// Whether a loop that keeps no carry is still best closed by a counter that falls to zero.
    fn prefers_counting_down(&self) -> bool {
        false
    }

    // Memory.

    /// How many bytes the instruction touches at its memory operand, if the target says.
    fn access_bytes(&self, _opcode: Opcode) -> Option<u32> {
        None
    }

    /// Whether two of these in a row, at adjacent offsets from one base, become one instruction.
    fn can_pair(&self, _opcode: Opcode) -> bool {
        false
    }

    /// The widest counter that one instruction can count down and test. A wider one is best split in two.
    fn counter_bits(&self) -> u16 {
        64
    }

    // Registers.

    /// The target's own allocator, if it has one: it takes a module's functions into the physical phase together, so
    /// that they can agree on registers. Otherwise the shared allocator does, with [`Machine::conventions`].
    fn allocate(&self, _functions: &mut [Function], _symbols: &Symbols, _reserved: RegSet) -> Result<()> {
        unreachable!("a target without an allocator of its own has `conventions`")
    }

    fn conventions(&self) -> Option<&dyn Conventions>;

    // Final code.

    /// Writes the prologue and epilogues, turns slots into addresses, and sets [`Function::frame`].
    fn build_frame(&self, f: &mut Function) -> Result<()>;

    /// Improves a block. `live_after` has the units that hold a value after each of its instructions.
    fn peephole(&self, f: &mut Function, block: Block, live_after: &[Units]);

    /// For a branch whose second edge is always the one taken, and is cheap only so far: how many instructions that is.
    fn short_reach(&self, _f: &Function, _branch: Inst) -> Option<usize> {
        None
    }

    /// The alignment that pays for an innermost loop of this many instructions, or 0.
    fn loop_alignment(&self, instructions: usize) -> u16;

    /// What the constant-time checker needs, if the target has it.
    fn conduct(&self) -> Option<&dyn Conduct> {
        None
    }

    /// Encodes a function whose frame is built.
    fn encode(&self, f: &Function) -> Result<Code>;

    /// Code that jumps to an address at any distance.
    fn far_jump(&self, address: u64) -> Vec<u8>;
}

/// What the shared register allocator needs. The instructions returned have no results yet.
pub trait Conventions {
    fn abi(&self, signature: &Signature) -> Result<Abi>;

    /// The registers that the allocator may choose in this function, or why `reserved` leaves too few.
    fn allocatable(&self, f: &Function, reserved: RegSet) -> Result<RegSet>;

    /// Puts a constant or an address in a register.
    fn load_constant(&self, out: &mut Sequence, symbols: &mut Symbols, value: Value) -> Value;

    /// Whether [`Conventions::load_constant`] costs enough to keep the result in a register round a loop.
    fn is_worth_hoisting(&self, f: &Function, value: Value) -> bool;

    /// A register that always reads as zero, if one may be the instruction's argument at this position.
    fn zero_register(&self, _opcode: Opcode, _position: usize) -> Option<Reg> {
        None
    }

    /// Clears the bits that the convention leaves unspecified in a parameter or a call's result, if selected code counts
    /// on them. `value` is its first argument.
    fn clean_received(&self, _f: &mut Function, _value: Value) -> Option<InstData> {
        None
    }

    /// Whether the slot or symbol can stay as the base of this instruction's memory operand.
    fn can_address(&self, f: &Function, symbols: &Symbols, inst: Inst, base: Value) -> bool;

    /// The same instruction with a memory operand in place of its argument at this position, so that a spilled value
    /// needs no reload.
    fn memory_form(&self, opcode: Opcode, position: usize) -> Option<Opcode>;

    /// The type that moves and spills must copy to keep a value of this type.
    fn spill_type(&self, ty: Type) -> Type {
        ty
    }

    /// More registers for a function that has vectors. Moves of vectors reach them, but not every instruction does.
    fn upper_registers(&self) -> RegSet {
        RegSet::NONE
    }

    /// Whether the instruction can use [`Conventions::upper_registers`], the first of which has a power of two for its
    /// number.
    fn reaches_upper_registers(&self, _opcode: Opcode) -> bool {
        true
    }

    /// Copies the bits of a register that holds a `from` into one that holds a `to`.
    fn copy(&self, value: Value, from: Type, to: Type) -> InstData;

    fn load(&self, f: &mut Function, ty: Type, base: Value, offset: i32) -> InstData;

    fn store(&self, f: &mut Function, ty: Type, value: Value, base: Value, offset: i32) -> InstData;

    /// Calls a symbol or a register. This changes flags.
    fn call(&self, f: &Function, callee: Value, signature: &Signature) -> InstData;

    fn ret(&self) -> InstData;
}
