//! The allocator's view of a function: actions on single bytes.
//!
//! H and L alias HL, so values are tracked a byte at a time, and a word is two bytes that an operand wants in one pair.

use cranelift_entity::SecondaryMap;
use flagmir_mir::target::Units;
use flagmir_mir::{Block, Place, Symbol, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::z80::registers::Cells;
use crate::z80::step::Area;
use crate::z80::table::Key;

/// A byte that the function computes, or a constant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Byte(pub u32);

impl Byte {
    pub const NONE: Byte = Byte(0);
    /// The numbers come first, and then the halves of [`Program::addresses`].
    const CONSTANTS: u32 = 1 << 31;

    pub fn number(value: u8) -> Self {
        Self(Self::CONSTANTS + u32::from(value))
    }

    pub fn is_constant(self) -> bool {
        self.0 >= Self::CONSTANTS
    }

    #[inline]
    pub fn is_computed(self) -> bool {
        self.0.wrapping_sub(1) < Self::CONSTANTS - 1
    }

    pub fn as_number(self) -> Option<u8> {
        u8::try_from(self.0.checked_sub(Self::CONSTANTS)?).ok()
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The low byte and the high byte.
pub type Word = [Byte; 2];

pub fn word_number(word: Word) -> Option<u16> {
    Some(u16::from_le_bytes([word[0].as_number()?, word[1].as_number()?]))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Byte(Byte),
    Word(Word),
    Number(i32),
    /// The memory at a pointer plus a constant.
    At(Word, i16),
    Static(Symbol, i16),
    Frame(Area, i16),
}

impl Arg {
    pub fn bytes(&self) -> &[Byte] {
        match self {
            Arg::Byte(byte) => std::slice::from_ref(byte),
            Arg::Word(word) | Arg::At(word, _) => word,
            _ => &[],
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [Byte] {
        match self {
            Arg::Byte(byte) => std::slice::from_mut(byte),
            Arg::Word(word) | Arg::At(word, _) => word,
            _ => &mut [],
        }
    }

    pub fn is_memory(&self) -> bool {
        matches!(self, Arg::At(..) | Arg::Static(..) | Arg::Frame(..))
    }
}

/// What a form is besides an instruction of the table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    /// No memory access moves across it.
    Barrier,
    /// The result is the argument under a new name, with a home of its own.
    Rename,
    /// Moves whatever outlives the coming call out of these registers.
    Shelter(Cells),
    /// Pushes an argument of one byte or two.
    Argument,
    /// Drops this many bytes of arguments.
    Drop(u16),
    /// A call or a return, with a register for each byte of the arguments and of the results.
    Fixed(Box<Fixed>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fixed {
    pub args: Vec<usize>,
    pub results: Vec<usize>,
    pub callee: Option<Symbol>,
    pub clobbers: Cells,
    /// How many bytes the callee takes off the stack.
    pub popped: u16,
}

#[derive(Clone, Debug)]
pub struct Form {
    pub key: Key,
    pub role: Role,
    pub results: SmallVec<[Arg; 2]>,
    pub args: SmallVec<[Arg; 3]>,
    /// What is not needed afterwards, unless it is a result that is.
    pub dying: SmallVec<[Byte; 4]>,
    /// The flags that moves before it must keep.
    pub live_flags: Units,
}

impl Form {
    pub fn new(key: Key, results: &[Arg], args: &[Arg]) -> Self {
        let (dying, live_flags) = Default::default();
        Self { key, role: Role::Plain, results: results.into(), args: args.into(), dying, live_flags }
    }

    pub fn with_role(role: Role, key: Key, results: &[Arg], args: &[Arg]) -> Self {
        Self { role, ..Self::new(key, results, args) }
    }

    pub fn reads(&self) -> impl Iterator<Item = Byte> + '_ {
        self.args.iter().flat_map(Arg::bytes).copied().filter(|byte| byte.is_computed())
    }

    pub fn defines(&self) -> impl Iterator<Item = Byte> + '_ {
        self.results.iter().flat_map(Arg::bytes).copied().filter(|byte| byte.is_computed())
    }

    pub fn is(&self, key: Key) -> bool {
        self.key == key && self.role == Role::Plain
    }

    pub fn is_load(&self) -> bool {
        self.is(Key::Ld) && self.args[0].is_memory()
    }

    pub fn flags_written(&self) -> Units {
        if matches!(self.role, Role::Plain | Role::Fixed(_)) { self.key.facts().flags.writes() } else { Units::NONE }
    }
}

/// Where a coming instruction wants a byte or a word.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    /// A byte has no high half.
    pub word: Word,
    pub cells: Cells,
    pub offset: i16,
    /// Memory will do too.
    pub is_flexible: bool,
    pub weight: f32,
}

#[derive(Clone, Debug)]
pub struct Action {
    pub form: Form,
    /// Loads that only this action needs, which its recipes may place or fold.
    pub loads: Vec<Form>,
    pub flag_in: Option<Value>,
    pub flags_out: SmallVec<[Value; 2]>,
    /// The flags that are live both before and after it.
    pub passing_flags: Units,
    pub volatile: bool,
    pub place: Place,
    /// The ways to do it, in instructions that exist.
    pub recipes: Vec<Vec<Form>>,
}

impl Action {
    pub fn new(form: Form, place: Place) -> Self {
        let (loads, flags_out, passing_flags, recipes) = Default::default();
        Self { form, loads, flag_in: None, flags_out, passing_flags, volatile: false, place, recipes }
    }

    pub fn reads(&self) -> impl Iterator<Item = Byte> + '_ {
        let is_loaded = |byte| self.loads.iter().any(|load| load.results[0] == Arg::Byte(byte));
        self.form.reads().filter(move |&byte| !is_loaded(byte)).chain(self.loads.iter().flat_map(Form::reads))
    }
}

#[derive(Clone, Debug, Default)]
pub struct BlockCode {
    pub params: Vec<Byte>,
    /// A jump is no action.
    pub actions: Vec<Action>,
    /// What its jump passes.
    pub args: Vec<Byte>,
    /// Sorted, and with the parameters.
    pub live_in: Vec<Byte>,
    /// The flags that are live at its start and at its end.
    pub live_flags: [Units; 2],
    /// How often it runs, if that matters.
    pub weight: f64,
}

impl BlockCode {
    pub fn is_live(&self, byte: Byte) -> bool {
        self.live_in.binary_search(&byte).is_ok()
    }
}

#[derive(Default)]
pub struct Program {
    /// Each loop's blocks are together, and each block comes after its dominators.
    pub order: Vec<Block>,
    pub blocks: SecondaryMap<Block, BlockCode>,
    pub addresses: Vec<(Symbol, i16)>,
    address_numbers: FxHashMap<(Symbol, i16), u32>,
    /// For each byte, the one whose home in the frame it shares.
    pub classes: Vec<u32>,
    /// The bytes of each parameter.
    pub params: Vec<SmallVec<[Byte; 2]>>,
}

impl Program {
    pub fn fresh(&mut self) -> Byte {
        let number = self.classes.len().max(1) as u32;
        self.classes.resize(number as usize + 1, number);
        Byte(number)
    }

    /// A constant is its own.
    #[inline]
    pub fn class(&self, byte: Byte) -> u32 {
        if byte.is_computed() { self.classes[byte.index()] } else { byte.0 }
    }

    pub fn address(&mut self, symbol: Symbol, offset: i16) -> Word {
        self.address_numbers.entry((symbol, offset)).or_insert_with(|| {
            self.addresses.push((symbol, offset));
            self.addresses.len() as u32 - 1
        });
        self.find_address(symbol, offset).expect("it has just been numbered")
    }

    pub fn find_address(&self, symbol: Symbol, offset: i16) -> Option<Word> {
        let number = self.address_numbers.get(&(symbol, offset))?;
        Some([0, 1].map(|half| Byte(Byte::CONSTANTS + 256 + 2 * number + half)))
    }

    /// The address that a byte is half of, and whether it is the high half.
    pub fn half_of_address(&self, byte: Byte) -> Option<((Symbol, i16), bool)> {
        let number = byte.0.checked_sub(Byte::CONSTANTS + 256)?;
        Some((self.addresses[number as usize / 2], number % 2 == 1))
    }

    pub fn whole_address(&self, [low, high]: Word) -> Option<(Symbol, i16)> {
        self.half_of_address(low).filter(|&(_, is_high)| !is_high && high.0 == low.0 + 1).map(|(address, _)| address)
    }
}
