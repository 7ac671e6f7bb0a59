//! Global variables and their initialisers.

use flagmir_mir::eval::{Bits, evaluate};
use flagmir_mir::{Data, Def, Item, Op, Result, Symbol, Type, Value};

use super::attributes::{check_section, narrow};
use super::constant::Literal;
use super::reader::Reader;
use super::types::{Kind, MAX_DEPTH, Ty};

/// Items in rising order of offset.
#[derive(Default)]
struct Contents {
    items: Vec<Item>,
    end: u64,
    /// The entries of a table of offsets from its own start.
    relative: Vec<Item>,
}

impl Contents {
    fn pad_to(&mut self, offset: u64) {
        let gap = offset - std::mem::replace(&mut self.end, offset);
        match self.items.last_mut() {
            _ if gap == 0 => {}
            Some(Item::Bytes(bytes)) if gap <= 32 => bytes.resize(bytes.len() + gap as usize, 0),
            _ => self.items.push(Item::Zeros(gap)),
        }
    }

    fn write(&mut self, offset: u64, given: &[u8]) {
        if given.iter().all(|&byte| byte == 0) {
            return;
        }
        self.pad_to(offset);
        match self.items.last_mut() {
            Some(Item::Bytes(bytes)) => bytes.extend_from_slice(given),
            _ => self.items.push(Item::Bytes(given.to_vec())),
        }
        self.end += given.len() as u64;
    }
}

/// What a constant expression comes to: `plus - minus + number`.
#[derive(Clone, Copy, Default)]
struct Sum {
    plus: Option<Symbol>,
    minus: Option<Symbol>,
    number: i128,
}

impl Sum {
    fn add(self, other: Sum) -> Option<Sum> {
        let either = |a: Option<Symbol>, b: Option<Symbol>| (a.is_none() || b.is_none()).then_some(a.or(b));
        let (plus, minus) = (either(self.plus, other.plus)?, either(self.minus, other.minus)?);
        let number = self.number.wrapping_add(other.number);
        Some(if plus == minus { Sum { number, ..Sum::default() } } else { Sum { plus, minus, number } })
    }

    fn is_number(&self) -> bool {
        self.plus.is_none() && self.minus.is_none()
    }
}

impl Reader<'_> {
    pub fn read_variable(&mut self, id: usize, symbol: Symbol) -> Result<()> {
        self.cursor = self.index.globals[id].definition;
        self.types.skip_address_space(&mut self.cursor)?;
        self.cursor.eat_word("externally_initialized");
        let start = self.cursor;
        let writable = match self.cursor.word() {
            "global" => true,
            "constant" => false,
            "ifunc" => return Err(start.unsupported("`ifunc`")),
            _ => return Err(start.expected("`global` or `constant`")),
        };
        let ty = self.types.parse(&mut self.cursor)?;
        let (size, mut align) = (self.types[ty].size, self.types[ty].align);
        if size > Data::MAX_BYTES {
            return Err(start.unsupported(format!("a global of more than {} bytes", Data::MAX_BYTES)));
        }
        let mut contents = Contents::default();
        self.nested(|reader| reader.initialiser(ty, 0, symbol, &mut contents))?;
        while self.cursor.eat_list_comma() {
            match self.cursor.word() {
                "align" => align = self.cursor.number()?,
                "section" => check_section(&mut self.cursor)?,
                "partition" | "code_model" => self.cursor.skip_token()?,
                _ => self.cursor.skip_parentheses()?,
            }
        }
        if contents.relative.is_empty() {
            contents.pad_to(size);
        } else {
            // LLVM makes these from tables of pointers, for `llvm.load.relative` alone. We turn them back.
            let refusal = self.relocate(start.unsupported("the distance between two symbols as data"));
            if writable || contents.relative.len() as u64 * 4 != size {
                return Err(refusal);
            }
            // Each entry names the table itself.
            let exposures = &mut self.index.globals[id].exposures;
            *exposures = exposures.saturating_sub(contents.relative.len() as u32);
            self.must_stay_internal.push((id, refusal));
            self.relative_tables.push(id);
            (contents.items, align) = (contents.relative, self.types.layout.pointer_align);
        }
        let data = Data { items: contents.items, align: narrow(align), writable };
        self.module.symbols.define_data(symbol, self.index.globals[id].binding.linkage, data);
        Ok(())
    }

    fn initialiser(&mut self, ty: Ty, offset: u64, own: Symbol, contents: &mut Contents) -> Result<()> {
        let start = self.cursor;
        if !start.peek().is_ascii_digit() && self.eat_zeros() {
            return Ok(());
        }
        match self.types[ty].kind {
            Kind::Scalar(scalar) => match Literal::parse(&mut self.cursor, scalar) {
                Some(literal) => self.write_literal(scalar, literal, offset, contents),
                None => return self.write_value(ty, offset, own, contents),
            },
            Kind::Foreign(name, _) => return Err(start.unsupported(format!("a value of type `{name}`"))),
            Kind::Vector(count, _) if self.types.has_packed_lanes(ty) || count > u16::MAX.into() => {
                return Err(start.unsupported("a global vector of this type"));
            }
            Kind::Vector(..) => return self.write_value(ty, offset, own, contents),
            _ => match self.byte_string(ty)? {
                Some(bytes) => contents.write(offset, &bytes),
                None => self.members(ty, |reader, it| reader.initialiser(it.ty, offset + it.offset, own, contents))?,
            },
        }
        Ok(())
    }

    fn write_literal(&self, ty: Type, literal: Literal, offset: u64, contents: &mut Contents) {
        let bits = self.types.bits(ty) as u16;
        let mut bytes = smallvec::SmallVec::<[u8; 16]>::from_elem(0, bits.div_ceil(8).into());
        match literal {
            Literal::Small(number) => Bits::from_signed(number, bits).write_bytes(&mut bytes),
            Literal::Wide(given) => Bits::from_bytes(&given, bits).write_bytes(&mut bytes),
        }
        contents.write(offset, &bytes);
    }

    /// Reads a scalar or a vector as an instruction's operand is read, and then works out what that comes to.
    fn write_value(&mut self, ty: Ty, offset: u64, own: Symbol, contents: &mut Contents) -> Result<()> {
        let (start, pointer_bits) = (self.cursor, self.types.layout.pointer_bits);
        for (part, (ty, within)) in self.value(ty)?.into_iter().zip(self.types.leaves(ty)) {
            match self.sum_of(part, 0) {
                Some(sum) if sum.is_number() => {
                    self.write_literal(ty, Literal::Small(sum.number), offset + within, contents)
                }
                Some(Sum { plus: Some(to), minus: None, number }) if ty.bits(pointer_bits) == pointer_bits => {
                    contents.pad_to(offset + within);
                    contents.items.push(Item::Address(to, number as i64));
                    contents.end += u64::from(pointer_bits / 8);
                }
                Some(Sum { plus: Some(to), minus, number }) if minus == Some(own) && ty == Type::I32 => {
                    contents.relative.push(Item::Address(to, number as i64))
                }
                _ => return Err(start.unsupported("a constant that is neither a number nor an address plus a number")),
            }
        }
        Ok(())
    }

    fn sum_of(&self, value: Value, depth: u32) -> Option<Sum> {
        let (f, pointer_bits) = (&self.f, self.types.layout.pointer_bits);
        let inst = match f.def(value) {
            Def::Const(_) => return Some(Sum { number: f.signed(value)?, ..Sum::default() }),
            Def::Symbol(symbol) => return Some(Sum { plus: Some(symbol), ..Sum::default() }),
            Def::Result(inst, 0) if depth < MAX_DEPTH => &f[inst],
            _ => return None,
        };
        let args: Vec<Sum> = inst.args.iter().map(|&arg| self.sum_of(arg, depth + 1)).collect::<Option<_>>()?;
        let (from, to) = (f.ty(*inst.args.first()?), f.ty(value));
        let width = |ty: Type| ty.bits(pointer_bits);
        match (inst.op, &args[..]) {
            _ if args.iter().all(Sum::is_number) => {
                let bits =
                    args.iter().zip(&inst.args).map(|(sum, &arg)| Bits::from_signed(sum.number, width(f.ty(arg))));
                let results = evaluate(inst.op, from, to, pointer_bits, &bits.collect::<Vec<_>>())?;
                Some(Sum { number: results[0].to_signed(width(to))?, ..Sum::default() })
            }
            (Op::Add | Op::PtrAdd, &[a, b]) => a.add(b),
            (Op::Sub, &[a, b]) => a.add(Sum { plus: b.minus, minus: b.plus, number: b.number.wrapping_neg() }),
            (Op::PtrToInt | Op::IntToPtr, &[a]) if width(from) == width(to) => Some(a),
            (Op::Trunc, &[a]) if a.plus.is_some() && a.minus.is_some() => Some(a),
            _ => None,
        }
    }
}
