//! The container for code in every phase: arenas of values, instructions and blocks behind dense indices.
//!
//! There are no use lists. A pass rebuilds a block's instruction list, and calls [`Function::replace`] to redirect a
//! value's uses; accessors see through such replacements, and the pass manager applies them after each pass.

use std::ops::{Index, IndexMut};

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::target::{Machine, Reg, SlotUse};
use crate::{Effects, Op, Place, Signature, Symbol, Type};

macro_rules! entities {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);
        entity_impl!($name, $prefix);
    )*};
}

entities! {
    /// Anything that can be an operand.
    Value "v";
    Inst "inst";
    Block "block";
    /// Memory in the function's frame.
    Slot "slot";
    /// The signature of a call.
    SigRef "sig";
}

pub type Values = SmallVec<[Value; 4]>;

/// Where a value comes from. All kinds but results and parameters are interned: equal ones are the same [`Value`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Def {
    /// The instruction's result of this index.
    Result(Inst, u32),
    Param(Block),
    /// See [`Function::signed`] and [`Function::unsigned`].
    Const(u32),
    /// The symbol's address.
    Symbol(Symbol),
    /// The slot's address.
    Slot(Slot),
    /// A register, in the physical phase.
    Reg(Reg),
    /// Replaced by another value; [`Function::def`] never returns this.
    Replaced(Value),
}

#[derive(Clone, Copy, Debug)]
struct ValueData {
    ty: Type,
    def: Def,
}

#[derive(Clone, Debug)]
pub struct InstData {
    pub op: Op,
    pub args: Values,
    pub results: Values,
    /// Added to the address of a memory operand.
    pub offset: i32,
    /// Multiplies the index of a machine instruction's memory operand.
    pub scale: u8,
    /// The access happens exactly as written.
    pub volatile: bool,
    pub place: Place,
}

impl InstData {
    pub fn new(op: Op, args: &[Value]) -> Self {
        let args = Values::from_slice(args);
        Self { op, args, results: Values::new(), offset: 0, scale: 1, volatile: false, place: Place::default() }
    }

    pub fn with_offset(self, offset: i32) -> Self {
        Self { offset, ..self }
    }

    /// `machine` is needed to see into machine instructions.
    #[inline]
    pub fn effects(&self, machine: Option<&dyn Machine>) -> Effects {
        match (self.op, machine) {
            _ if self.volatile => Effects::Unknown,
            (Op::Machine(opcode), Some(machine)) => machine.row(opcode).effects,
            (op, _) => op.effects(),
        }
    }

    /// Whether the instruction can go when nothing uses its results.
    pub fn is_removable(&self, machine: Option<&dyn Machine>) -> bool {
        self.effects(machine).only_reads()
    }
}

/// A way out of a block, with the values for its destination's parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub to: Block,
    pub args: Values,
}

impl Edge {
    pub fn new(to: Block, args: &[Value]) -> Self {
        Self { to, args: Values::from_slice(args) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub params: Values,
    /// The last one is the terminator, which chooses among `edges`.
    pub insts: Vec<Inst>,
    pub edges: SmallVec<[Edge; 2]>,
    /// The alignment of the block's code in bytes, or 0.
    pub align: u16,
    /// It seldom runs.
    pub is_cold: bool,
    /// It ends a loop that vectorising has made or left over, which gains nothing from more of that or from unrolling.
    pub is_shaped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotData {
    pub size: u32,
    pub align: u32,
    pub kind: SlotKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotKind {
    Local,
    /// At this offset among the arguments that the caller put on the stack.
    Incoming(u32),
    /// At this offset among the stack arguments of a call that this function makes.
    Outgoing(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inline {
    #[default]
    Auto,
    Always,
    Never,
}

/// Marks a function whose prologue and epilogues are written out, and whose slots have become addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// How far the prologue moves the stack pointer.
    pub bytes: u32,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub symbol: Symbol,
    pub signature: Signature,
    pub inline: Inline,
    /// Asks the target for few bytes, and not for few cycles. Selection sets it when that is the goal.
    pub is_small: bool,
    pub place: Place,
    /// The blocks in use, in the order of their code. The first is the entry: its parameters are the function's, and no
    /// edge leads to it.
    pub layout: Vec<Block>,
    pub blocks: PrimaryMap<Block, BlockData>,
    pub insts: PrimaryMap<Inst, InstData>,
    pub slots: PrimaryMap<Slot, SlotData>,
    pub signatures: PrimaryMap<SigRef, Signature>,
    pub frame: Option<Frame>,
    /// Once the frame is built, where its slots went. Text does not keep this, and it only sharpens an analysis.
    pub slot_uses: Vec<SlotUse>,
    values: PrimaryMap<Value, ValueData>,
    constants: Vec<i128>,
    constant_values: FxHashMap<(Type, i128), Value>,
    named_values: FxHashMap<Def, Value>,
    register_values: Vec<Option<Value>>,
    has_replacements: bool,
}

impl Function {
    /// The most instructions and block parameters in portable code, both before and after wide integers are split.
    pub const MAX_SIZE: usize = 1_000_000;

    /// A function with an empty entry block.
    pub fn new(symbol: Symbol, signature: Signature) -> Self {
        let mut f = Self {
            symbol,
            signature,
            inline: Inline::Auto,
            is_small: false,
            place: Place::default(),
            layout: Vec::new(),
            blocks: PrimaryMap::with_capacity(16),
            insts: PrimaryMap::with_capacity(64),
            slots: PrimaryMap::new(),
            signatures: PrimaryMap::new(),
            frame: None,
            slot_uses: Vec::new(),
            values: PrimaryMap::with_capacity(128),
            constants: Vec::new(),
            constant_values: FxHashMap::default(),
            named_values: FxHashMap::default(),
            register_values: Vec::new(),
            has_replacements: false,
        };
        let entry = f.add_block();
        for index in 0..f.signature.params.len() {
            f.add_param(entry, f.signature.params[index].ty);
        }
        f
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.blocks.shrink_to_fit();
        self.insts.shrink_to_fit();
        self.values.shrink_to_fit();
    }

    pub fn entry(&self) -> Block {
        self.layout[0]
    }

    /// A new block at the end of the layout.
    pub fn add_block(&mut self) -> Block {
        let block = self.blocks.push(BlockData::default());
        self.layout.push(block);
        block
    }

    pub fn add_param(&mut self, block: Block, ty: Type) -> Value {
        let value = self.values.push(ValueData { ty, def: Def::Param(block) });
        self.blocks[block].params.push(value);
        value
    }

    /// Makes an existing value the block's next parameter.
    pub fn attach_param(&mut self, block: Block, value: Value) {
        self.values[value].def = Def::Param(block);
        self.blocks[block].params.push(value);
    }

    /// A new instruction, in no block yet. It takes over the values in `data.results`, and gets a new one for each of
    /// `result_types` after them.
    pub fn add_inst(&mut self, mut data: InstData, result_types: &[Type]) -> Inst {
        let inst = self.insts.next_key();
        self.claim_results(inst, &data.results);
        for &ty in result_types {
            data.results.push(self.values.push(ValueData { ty, def: Def::Result(inst, data.results.len() as u32) }));
        }
        self.insts.push(data)
    }

    pub fn add_result(&mut self, inst: Inst, ty: Type) -> Value {
        let value = self.values.push(ValueData { ty, def: Def::Result(inst, self.insts[inst].results.len() as u32) });
        self.insts[inst].results.push(value);
        value
    }

    /// Makes existing values the instruction's results.
    pub fn set_results(&mut self, inst: Inst, results: Values) {
        self.claim_results(inst, &results);
        self.insts[inst].results = results;
    }

    fn claim_results(&mut self, inst: Inst, results: &[Value]) {
        for (index, &result) in results.iter().enumerate() {
            if !matches!(self.values[result].def, Def::Reg(_)) {
                self.values[result].def = Def::Result(inst, index as u32);
            }
        }
    }

    /// A value that is used before it is made. It must later be attached, made a result, or replaced.
    pub fn placeholder(&mut self, ty: Type) -> Value {
        self.values.push(ValueData { ty, def: Def::Param(self.entry()) })
    }

    pub fn add_slot(&mut self, size: u32, align: u32, kind: SlotKind) -> Value {
        let slot = self.slots.push(SlotData { size, align, kind });
        self.slot_address(slot)
    }

    /// A constant: an integer wrapped to its type (or sign-extended, beyond 128 bits), or the bits of a float.
    /// A vector has it in every lane.
    pub fn constant(&mut self, ty: Type, value: i128) -> Value {
        let unused = 128 - ty.lane().bits(64).clamp(1, 128);
        let value = value << unused >> unused;
        *self.constant_values.entry((ty, value)).or_insert_with(|| {
            self.constants.push(value);
            self.values.push(ValueData { ty, def: Def::Const(self.constants.len() as u32 - 1) })
        })
    }

    pub fn symbol_address(&mut self, symbol: Symbol) -> Value {
        self.intern(Def::Symbol(symbol))
    }

    /// Moves the function to a table in which its symbols have other numbers.
    pub fn renumber_symbols(&mut self, renumber: impl Fn(Symbol) -> Symbol) {
        for (mut def, value) in std::mem::take(&mut self.named_values) {
            if let Def::Symbol(symbol) = def {
                def = Def::Symbol(renumber(symbol));
                self.values[value].def = def;
            }
            self.named_values.insert(def, value);
        }
    }

    fn slot_address(&mut self, slot: Slot) -> Value {
        self.intern(Def::Slot(slot))
    }

    fn intern(&mut self, def: Def) -> Value {
        *self.named_values.entry(def).or_insert_with(|| self.values.push(ValueData { ty: Type::Ptr, def }))
    }

    /// The register as an operand. Its type means nothing.
    pub fn register(&mut self, reg: Reg) -> Value {
        if self.register_values.len() <= reg.index() {
            self.register_values.resize(reg.index() + 1, None);
        }
        *self.register_values[reg.index()]
            .get_or_insert_with(|| self.values.push(ValueData { ty: Type::I64, def: Def::Reg(reg) }))
    }

    /// One more than the highest value index.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn resolve(&self, mut value: Value) -> Value {
        while let Def::Replaced(by) = self.values[value].def {
            value = by;
        }
        value
    }

    #[inline]
    pub fn def(&self, value: Value) -> Def {
        self.values[self.resolve(value)].def
    }

    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    pub(crate) fn set_type(&mut self, value: Value, ty: Type) {
        self.values[value].ty = ty;
    }

    /// Whether an instruction or a block defines the value, so that it is available only in some places.
    #[inline]
    pub fn is_computed(&self, value: Value) -> bool {
        matches!(self.def(value), Def::Result(..) | Def::Param(_))
    }

    /// A constant's value, sign-extended: an `i1` is 0 or -1.
    #[inline]
    pub fn signed(&self, value: Value) -> Option<i128> {
        if let Def::Const(index) = self.def(value) { Some(self.constants[index as usize]) } else { None }
    }

    /// A constant's bits, if they fit.
    #[inline]
    pub fn unsigned(&self, value: Value) -> Option<u128> {
        let (signed, bits) = (self.signed(value)?, self.ty(self.resolve(value)).lane().bits(64));
        (bits <= 128 || signed >= 0).then(|| signed as u128 & (u128::MAX >> (128 - bits.clamp(1, 128))))
    }

    #[inline]
    pub fn is_zero(&self, value: Value) -> bool {
        self.signed(value) == Some(0)
    }

    pub fn reg(&self, value: Value) -> Option<Reg> {
        if let Def::Reg(reg) = self.def(value) { Some(reg) } else { None }
    }

    /// The instruction that has the value among its results.
    #[inline]
    pub fn producer(&self, value: Value) -> Option<Inst> {
        if let Def::Result(inst, _) = self.def(value) { Some(inst) } else { None }
    }

    /// The operands of `op`, if the value is its result number `index`.
    #[inline]
    pub fn result_of<const N: usize>(&self, value: Value, op: Op, index: u32) -> Option<[Value; N]> {
        match self.def(value) {
            Def::Result(inst, at) if at == index && self.insts[inst].op == op => Some(self.args(inst)),
            _ => None,
        }
    }

    /// The operands of `op`, if the value is its first result.
    #[inline]
    pub fn made_by<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.result_of(value, op, 0)
    }

    #[inline]
    pub fn arg(&self, inst: Inst, index: usize) -> Value {
        self.resolve(self.insts[inst].args[index])
    }

    /// The first `N` operands.
    #[inline]
    pub fn args<const N: usize>(&self, inst: Inst) -> [Value; N] {
        std::array::from_fn(|index| self.arg(inst, index))
    }

    #[inline]
    pub fn result(&self, inst: Inst) -> Value {
        self.insts[inst].results[0]
    }

    pub fn terminator(&self, block: Block) -> Inst {
        *self.blocks[block].insts.last().expect("a verified block has a terminator")
    }

    /// Every instruction, in layout order.
    pub fn all_insts(&self) -> impl Iterator<Item = Inst> + '_ {
        self.layout.iter().flat_map(|&block| &self.blocks[block].insts).copied()
    }

    /// Makes every use of `old`, past and future, a use of `new`. The caller removes what defined `old`, or leaves it
    /// to dead-code removal if all of its results are then unused.
    pub fn replace(&mut self, old: Value, new: Value) {
        let new = self.resolve(new);
        if old != new {
            if let Def::Result(inst, index) = self.values[old].def {
                // The instruction may live on for another result, so it needs a value of its own here.
                let spare = self.values.push(self.values[old]);
                self.insts[inst].results[index as usize] = spare;
            }
            self.values[old].def = Def::Replaced(new);
            self.has_replacements = true;
        }
    }

    /// Rewrites every operand to what has replaced it.
    pub fn apply_replacements(&mut self) {
        if !std::mem::take(&mut self.has_replacements) {
            return;
        }
        let values = &self.values;
        let resolve = |value: &mut Value| {
            while let Def::Replaced(by) = values[*value].def {
                *value = by;
            }
        };
        for &block in &self.layout {
            let block = &mut self.blocks[block];
            block.insts.iter().for_each(|&inst| self.insts[inst].args.iter_mut().for_each(resolve));
            block.edges.iter_mut().for_each(|edge| edge.args.iter_mut().for_each(resolve));
        }
    }
}

macro_rules! index_by {
    ($($key:ident => $field:ident: $output:ident;)*) => {$(
        impl Index<$key> for Function {
            type Output = $output;

            #[inline]
            fn index(&self, key: $key) -> &$output {
                &self.$field[key]
            }
        }

        impl IndexMut<$key> for Function {
            #[inline]
            fn index_mut(&mut self, key: $key) -> &mut $output {
                &mut self.$field[key]
            }
        }
    )*};
}

index_by! {
    Inst => insts: InstData;
    Block => blocks: BlockData;
    Slot => slots: SlotData;
    SigRef => signatures: Signature;
}
