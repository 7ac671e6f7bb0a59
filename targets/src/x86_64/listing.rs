//! Spells a finished function out as real instructions, labels and data: what the encoder and the assembly text share.

use flagmir_mir::target::{FrameStep, Patch, Reg};
use flagmir_mir::{Block, Def, Error, Function, Inst, Op, Result, Symbol, bail, ensure};
use iced_x86::{Code, Instruction, MemoryOperand, OpKind, Register};
use rustc_hash::FxHashMap;

use super::frame::PAGE;
use super::registers::{Cc, RBP};
use super::table::{Detail, Field, Form, ISA, Mn, Size};

/// A place in the function. Blocks have the first numbers.
pub(super) type Label = u32;

/// What an instruction's RIP-relative operand or call refers to. The instruction holds the offset from it.
#[derive(Clone, Copy)]
pub(super) enum Reference {
    Symbol(Symbol, Patch),
    Label(Label),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Jump {
    Always,
    If(Cc),
    /// JECXZ or JRCXZ, which reach only 127 bytes.
    IfCounterZero(Size),
}

pub(super) enum Item {
    Instruction(Instruction, Option<Reference>),
    Jump(Jump, Label),
    Label(Label),
    Align(u32),
    Frame(FrameStep),
    Quad(u64),
    /// 32 bits: the distance from the second label to the first.
    Distance(Label, Label),
}

pub(super) struct Listing {
    pub items: Vec<Item>,
    pub label_count: u32,
    pub align: u32,
}

struct Writer<'a> {
    f: &'a Function,
    listing: Listing,
    /// Constants and jump tables, which follow the code.
    data: Vec<Item>,
    constants: FxHashMap<u64, Label>,
    next_block: Option<Block>,
}

fn register(reg: Reg, size: Size) -> Register {
    let number = u32::from(reg.0);
    match size {
        // iced numbers AH to BH between BL and SPL.
        Size::B => Register::AL + if number < 4 { number } else { number + 4 },
        Size::W => Register::AX + number,
        Size::D => Register::EAX + number,
        Size::Q => Register::RAX + number,
        Size::Xmm => Register::XMM0 + (number - 16),
        Size::Ymm => Register::YMM0 + (number - 16),
        Size::Zmm => Register::ZMM0 + (number - 16),
        Size::Mask => Register::K0 + (number - 48),
    }
}

fn unencodable(error: iced_x86::IcedError) -> Error {
    Error::new(format!("an instruction cannot be encoded: {error}"))
}

impl Listing {
    pub fn new(f: &Function) -> Result<Self> {
        ensure!(f.frame.is_some(), "a function cannot be written before its frame is built");
        let listing = Listing { items: Vec::with_capacity(128), label_count: f.blocks.len() as u32, align: 16 };
        let mut writer = Writer { f, listing, data: Vec::new(), constants: FxHashMap::default(), next_block: None };
        for (at, &block) in f.layout.iter().enumerate() {
            writer.next_block = f.layout.get(at + 1).copied();
            if f[block].align > 1 {
                writer.push(Item::Align(f[block].align.into()));
                writer.listing.align = writer.listing.align.max(f[block].align.into());
            }
            writer.push(Item::Label(block.as_u32()));
            f[block]
                .insts
                .iter()
                .try_for_each(|&inst| writer.write(block, inst).map_err(|error| error.at(f[inst].place)))?;
        }
        writer.listing.items.append(&mut writer.data);
        Ok(writer.listing)
    }
}

impl Writer<'_> {
    fn push(&mut self, item: Item) {
        self.listing.items.push(item);
    }

    fn plain(&mut self, instruction: Result<Instruction, iced_x86::IcedError>) -> Result<()> {
        self.push(Item::Instruction(instruction.map_err(unencodable)?, None));
        Ok(())
    }

    fn label(&mut self) -> Label {
        self.listing.label_count += 1;
        self.listing.label_count - 1
    }

    fn reg(&self, value: flagmir_mir::Value, size: Size) -> Register {
        self.f.reg(value).map_or(Register::None, |reg| register(reg, size))
    }

    fn jump_unless_next(&mut self, to: Block) {
        if self.next_block != Some(to) {
            self.push(Item::Jump(Jump::Always, to.as_u32()));
        }
    }

    fn write(&mut self, block: Block, inst: Inst) -> Result<()> {
        let f = self.f;
        let edge = |index: usize| f[block].edges[index].to;
        let Op::Machine(opcode) = f[inst].op else {
            self.jump_unless_next(edge(0));
            return Ok(());
        };
        let detail = ISA.detail(opcode);
        let constant = || f.signed(f[inst].args[0]).unwrap_or(0) as i32;
        match detail.key.mn {
            Mn::J => {
                let flip = usize::from(self.next_block == Some(edge(0)));
                let cc = if flip == 1 { detail.key.cc().inverse() } else { detail.key.cc() };
                self.push(Item::Jump(Jump::If(cc), edge(flip).as_u32()));
                self.jump_unless_next(edge(1 - flip));
            }
            Mn::Jrcxnz => {
                self.push(Item::Jump(Jump::IfCounterZero(detail.key.size()), edge(1).as_u32()));
                self.jump_unless_next(edge(0));
            }
            Mn::Switch => self.jump_table(block)?,
            Mn::RestoreCf | Mn::RestoreOf | Mn::ClearOf | Mn::SetOf => self.write_one_flag(inst, detail)?,
            Mn::Grow => {
                let code = if constant() < 0 {
                    [Code::Add_rm64_imm32, Code::Add_rm64_imm8]
                } else {
                    [Code::Sub_rm64_imm32, Code::Sub_rm64_imm8]
                };
                let bytes = constant().wrapping_abs();
                self.plain(Instruction::with2(code[usize::from((0..128).contains(&bytes))], Register::RSP, bytes))?;
            }
            Mn::Probe => self.probe(constant())?,
            Mn::SetFrame => self.plain(Instruction::with2(Code::Mov_r64_rm64, Register::RBP, Register::RSP))?,
            Mn::ResetStack => self.plain(Instruction::with2(Code::Mov_r64_rm64, Register::RSP, Register::RBP))?,
            Mn::AlignStack => {
                self.plain(Instruction::with2(Code::And_rm64_imm32, Register::RSP, constant().wrapping_neg()))?
            }
            _ => self.by_fields(inst, detail)?,
        }
        let reg = |value| f.reg(value).unwrap_or(RBP);
        let step = match detail.key.mn {
            Mn::Push => FrameStep::Push(reg(f.arg(inst, 0))),
            Mn::Pop => FrameStep::Pop(reg(f.result(inst))),
            Mn::Grow => FrameStep::Allocate(constant()),
            Mn::SaveVector => FrameStep::Save(reg(f.arg(inst, 2)), f[inst].offset as u32),
            Mn::SetFrame => FrameStep::SetFramePointer(RBP),
            Mn::ResetStack => FrameStep::ResetStackPointer,
            Mn::Ret | Mn::TailCall => FrameStep::Return,
            _ => return Ok(()),
        };
        self.push(Item::Frame(step));
        Ok(())
    }

    fn by_fields(&mut self, inst: Inst, detail: &Detail) -> Result<()> {
        let (f, data) = (self.f, &self.f[inst]);
        let symbol = |at: usize| if let Def::Symbol(symbol) = f.def(data.args[at]) { Some(symbol) } else { None };
        let mut instruction = Instruction::with(Code::Nopd);
        instruction.set_code(detail.code);
        let mut reference = None;
        for (position, &field) in (0..).zip(&detail.fields) {
            match field {
                Field::Result(at, size) => {
                    instruction.set_op_register(position, self.reg(data.results[usize::from(at)], size))
                }
                Field::Arg(at, size) => {
                    instruction.set_op_register(position, self.reg(data.args[usize::from(at)], size))
                }
                Field::Imm(at) => set_immediate(
                    &mut instruction,
                    detail,
                    position,
                    f.signed(data.args[usize::from(at)]).unwrap_or(0) as i64,
                ),
                Field::Mask(at, zeroes) => {
                    instruction.set_op_mask(self.reg(data.args[usize::from(at)], Size::Mask));
                    instruction.set_zeroing_masking(zeroes);
                }
                Field::Mem(at) | Field::Broadcast(at) => {
                    instruction.set_is_broadcast(matches!(field, Field::Broadcast(_)));
                    let at = usize::from(at);
                    reference = symbol(at).map(|symbol| Reference::Symbol(symbol, Patch::Relative32));
                    let index = self.reg(data.args[at + 1], Size::Q);
                    ensure!(reference.is_none() || index == Register::None, "a symbol cannot have an index");
                    let base = if reference.is_some() { Register::RIP } else { self.reg(data.args[at], Size::Q) };
                    set_memory(&mut instruction, position, base, index, data.scale, data.offset);
                }
            }
        }
        match (detail.key.mn, detail.key.form) {
            (mn @ (Mn::Call | Mn::TailCall | Mn::Leave), Form::None) => {
                let code = match mn {
                    Mn::Call => Code::Call_rel32_64,
                    Mn::TailCall => Code::Jmp_rel32_64,
                    _ if detail.key.cc() == Cc::E => Code::Je_rel32_64,
                    _ => Code::Jb_rel32_64,
                };
                instruction = Instruction::with_branch(code, 0).map_err(unencodable)?;
                reference = symbol(0).map(|symbol| Reference::Symbol(symbol, Patch::Call32));
            }
            (Mn::Got, _) => {
                instruction.set_code(Code::Mov_r64_rm64);
                instruction.set_op0_register(self.reg(data.results[0], Size::Q));
                set_memory(&mut instruction, 1, Register::RIP, Register::None, 1, 0);
                reference = symbol(0).map(|symbol| Reference::Symbol(symbol, Patch::Indirect32));
            }
            (Mn::FConst, _) => {
                set_memory(&mut instruction, 1, Register::RIP, Register::None, 1, 0);
                reference = Some(Reference::Label(self.constant(f.signed(data.args[0]).unwrap_or(0) as u64)));
            }
            _ if detail.code == Code::INVALID => bail!("an instruction has no encoding"),
            _ => {}
        }
        self.push(Item::Instruction(instruction, reference));
        Ok(())
    }

    fn constant(&mut self, bits: u64) -> Label {
        if let Some(&label) = self.constants.get(&bits) {
            return label;
        }
        let label = self.label();
        self.constants.insert(bits, label);
        self.data.extend([Item::Align(8), Item::Label(label), Item::Quad(bits)]);
        label
    }

    fn jump_table(&mut self, block: Block) -> Result<()> {
        use Register::{R10, R11, RAX, RIP};
        let (table, edges) = (self.label(), &self.f[block].edges);
        let Some((default, cases)) = edges.split_first() else { bail!("a jump table needs a default edge") };
        self.data.extend([Item::Align(4), Item::Label(table)]);
        self.data.extend(cases.iter().map(|edge| Item::Distance(edge.to.as_u32(), table)));
        self.plain(Instruction::with2(Code::Cmp_RAX_imm32, RAX, cases.len() as i32))?;
        self.push(Item::Jump(Jump::If(Cc::Ae), default.to.as_u32()));
        let find_table =
            Instruction::with2(Code::Lea_r64_m, R11, MemoryOperand::with_base(RIP)).map_err(unencodable)?;
        self.push(Item::Instruction(find_table, Some(Reference::Label(table))));
        self.plain(Instruction::with2(Code::Movsxd_r64_rm32, R10, MemoryOperand::with_base_index_scale(R11, RAX, 4)))?;
        self.plain(Instruction::with2(Code::Add_r64_rm64, R10, R11))?;
        self.plain(Instruction::with1(Code::Jmp_rm64, R10))
    }

    /// ADCX and ADOX write one flag only. `0 + 0` clears it, `-1 + -1` sets it, and `-1 + x` tests x.
    fn write_one_flag(&mut self, inst: Inst, detail: &Detail) -> Result<()> {
        let data = &self.f[inst];
        let add = if detail.key.mn == Mn::RestoreCf { Code::Adcx_r32_rm32 } else { Code::Adox_r32_rm32 };
        let scratch = self.reg(data.results[0], Size::D);
        self.plain(Instruction::with2(Code::Mov_r32_imm32, scratch, -i32::from(detail.key.mn == Mn::SetOf)))?;
        self.plain(Instruction::with2(add, scratch, scratch))?;
        let Some(&bit) = data.args.first() else { return Ok(()) };
        let (extended, inverted) = (self.reg(data.results[1], Size::D), detail.key.variant == 1);
        self.plain(Instruction::with2(Code::Movzx_r32_rm8, extended, self.reg(bit, Size::B)))?;
        if inverted {
            self.plain(Instruction::with1(Code::Not_rm32, extended))?;
        }
        self.plain(Instruction::with2(Code::Mov_r32_imm32, scratch, if inverted { 1 } else { -1 }))?;
        self.plain(Instruction::with2(add, scratch, extended))
    }

    fn probe(&mut self, bytes: i32) -> Result<()> {
        use Register::{R11, R11D, RSP};
        let again = self.label();
        self.plain(Instruction::with2(Code::Xor_r32_rm32, R11D, R11D))?;
        self.push(Item::Label(again));
        self.plain(Instruction::with2(Code::Sub_rm64_imm32, R11, PAGE as i32))?;
        self.plain(Instruction::with2(Code::Test_rm32_r32, MemoryOperand::with_base_index(RSP, R11), R11D))?;
        self.plain(Instruction::with2(Code::Cmp_rm64_imm32, R11, (PAGE as i32).wrapping_sub(bytes)))?;
        self.push(Item::Jump(Jump::If(Cc::Ge), again));
        Ok(())
    }
}

fn set_memory(instruction: &mut Instruction, position: u32, base: Register, index: Register, scale: u8, offset: i32) {
    instruction.set_op_kind(position, OpKind::Memory);
    instruction.set_memory_base(base);
    instruction.set_memory_index(index);
    instruction.set_memory_index_scale(if index == Register::None { 1 } else { scale.into() });
    instruction.set_memory_displacement64(i64::from(offset) as u64);
    instruction.set_memory_displ_size(if base == Register::RIP { 8 } else { (offset != 0).into() });
}

/// Chooses the shortest encoding that holds the constant.
fn set_immediate(instruction: &mut Instruction, detail: &Detail, position: u32, value: i64) {
    let takes_a_byte =
        matches!(detail.key.mn, Mn::Shl | Mn::Shr | Mn::Sar | Mn::Rol | Mn::Ror | Mn::Rorx | Mn::FMask | Mn::Vector);
    let size = if takes_a_byte { Size::B } else { detail.key.size() };
    let value = value << (64 - size.bits()) >> (64 - size.bits());
    let kind = match detail.short_code.filter(|_| i8::try_from(value).is_ok()) {
        Some(code) => {
            instruction.set_code(code);
            [OpKind::Immediate8, OpKind::Immediate8to16, OpKind::Immediate8to32, OpKind::Immediate8to64][size as usize]
        }
        None if detail.code == Code::Mov_r64_imm64 && i32::try_from(value).is_err() => OpKind::Immediate64,
        None => {
            if detail.code == Code::Mov_r64_imm64 {
                instruction.set_code(Code::Mov_rm64_imm32);
            }
            [OpKind::Immediate8, OpKind::Immediate16, OpKind::Immediate32, OpKind::Immediate32to64][size as usize]
        }
    };
    instruction.set_op_kind(position, kind);
    instruction.set_immediate_i64(position, value);
}
