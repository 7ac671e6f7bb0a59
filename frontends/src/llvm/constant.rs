//! Operands: local names and constants. A constant expression becomes instructions where it is used.

use flagmir_mir::{Emit, Op, Result, Type, Value, Values};
use num_bigint::{BigInt, Sign};
use smallvec::smallvec;

use super::cursor::{Cursor, unescape};
use super::reader::{Operand, Reader};
use super::types::{Kind, Member, Ty};

/// A number as it is written.
pub(super) enum Literal {
    Small(i128),
    /// The little-endian bytes of an integer whose type has over 128 bits.
    Wide(Vec<u8>),
}

impl Literal {
    /// Reads a literal of this type, if one is next.
    #[inline]
    pub fn parse(cursor: &mut Cursor, ty: Type) -> Option<Literal> {
        if ty.is_int()
            && let Some(number) = cursor.small_number()
        {
            return Some(Literal::Small(number.into()));
        }
        let word = cursor.peek_word();
        if ty.is_float() {
            return float_bits(cursor, ty).map(|bits| Literal::Small(bits.into()));
        }
        let literal = match (word, ty) {
            ("null", Type::Ptr) | ("false", Type::I1) => Literal::Small(0),
            ("true", Type::I1) => Literal::Small(1),
            (_, Type::Int(_)) if let Ok(number) = word.parse::<i64>() => Literal::Small(number.into()),
            (_, Type::Int(_)) if let Ok(number) = word.parse() => Literal::Small(number),
            (_, Type::Int(..=128)) => Literal::Small(word.parse::<u128>().ok()? as i128),
            (_, Type::Int(bits)) if word.len() <= usize::from(bits) => {
                let number: BigInt = word.parse().ok()?;
                let mut bytes = number.to_signed_bytes_le();
                bytes.resize(bits.div_ceil(8).into(), if number.sign() == Sign::Minus { 0xff } else { 0 });
                Literal::Wide(bytes)
            }
            _ => return None,
        };
        cursor.pass(word);
        Some(literal)
    }
}

fn float_bits(cursor: &mut Cursor, ty: Type) -> Option<u64> {
    const INFINITY: u64 = f64::INFINITY.to_bits();
    const QUIET: u64 = 1 << 51;
    let mut after = *cursor;
    let word = after.word();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let sign = u64::from(word.starts_with('-')) << 63;
    // All forms but the first spell a double, even for a `float`.
    let double = match word.trim_start_matches(['+', '-']) {
        exact if let Some(digits) = exact.strip_prefix("f0x") => {
            *cursor = after;
            return hex(digits);
        }
        double if let Some(digits) = double.strip_prefix("0x") => hex(digits)?,
        "qnan" => sign | INFINITY | QUIET,
        kind @ ("nan" | "snan") if after.eat(b'(') => {
            let payload = hex(after.word().strip_prefix("0x")?)? << if ty == Type::F32 { 29 } else { 0 };
            after.expect(b')').ok()?;
            sign | INFINITY | payload | if kind == "nan" { QUIET } else { 0 }
        }
        _ if ty == Type::F32 => f64::from(word.parse::<f32>().ok()?).to_bits(),
        _ => word.parse::<f64>().ok()?.to_bits(),
    };
    *cursor = after;
    Some(match ty {
        // A cast need not keep a NaN's payload.
        Type::F32 if f64::from_bits(double).is_nan() => double >> 63 << 31 | 0xff << 23 | double >> 29 & 0x7f_ffff,
        Type::F32 => (f64::from_bits(double) as f32).to_bits().into(),
        _ => double,
    })
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn value_type(&mut self) -> Result<Ty> {
        self.types.parse_value_type(&mut self.cursor)
    }

    /// A type, and a value of it.
    #[inline]
    pub fn typed(&mut self) -> Result<Operand> {
        let ty = self.value_type()?;
        Ok(Operand { ty, parts: self.value(ty)? })
    }

    pub fn typed_scalar(&mut self) -> Result<Value> {
        let start = self.cursor;
        let operand = self.typed()?;
        match self.types[operand.ty].kind {
            Kind::Scalar(_) => Ok(operand.parts[0]),
            _ => Err(start.expected("a scalar type")),
        }
    }

    pub fn value(&mut self, ty: Ty) -> Result<Values> {
        let start = self.cursor;
        match (start.peek(), &self.types[ty].kind) {
            (b'%', _) => return self.local(ty),
            (b'@', Kind::Scalar(Type::Ptr)) => {
                let id = self.global()?;
                return Ok(smallvec![self.address_of(id)?]);
            }
            (_, &Kind::Scalar(scalar)) => match Literal::parse(&mut self.cursor, scalar) {
                Some(Literal::Small(number)) => return Ok(smallvec![self.int(scalar, number)]),
                Some(Literal::Wide(bytes)) => return Ok(smallvec![self.wide_constant(scalar, &bytes)]),
                None => {}
            },
            (b'[' | b'{' | b'<', _) => {
                let mut parts = Values::new();
                self.members(ty, |reader, member| reader.value(member.ty).map(|value| parts.extend(value)))?;
                return Ok(parts);
            }
            _ => {}
        }
        if self.eat_zeros() {
            return Ok(self.zeros(ty));
        }
        if let Some(bytes) = self.byte_string(ty)? {
            return Ok(bytes.iter().map(|&byte| self.int(Type::I8, byte)).collect());
        }
        let result = match self.cursor.word() {
            "splat" if self.types.is_vector(ty) => {
                self.cursor.expect(b'(')?;
                let lane = self.nested(Self::typed_scalar)?;
                self.cursor.expect(b')')?;
                let fits = self.types.lane(ty) == Some(self.f.ty(lane));
                Operand { ty: if fits { ty } else { Ty::VOID }, parts: smallvec![lane; self.types[ty].parts as usize] }
            }
            "dso_local_equivalent" | "no_cfi" => Operand { ty, parts: self.nested(|reader| reader.value(ty))? },
            word => match self.nested(|reader| reader.operation(word))? {
                Some(result) => result,
                None if word.starts_with(char::is_alphabetic) => {
                    return Err(start.unsupported(format!("`{word}` here")));
                }
                None => return Err(start.expected("a value of the type before it")),
            },
        };
        if result.ty == ty { Ok(result.parts) } else { Err(start.error("this constant has another type")) }
    }

    /// Takes a constant that is all zeros, or that may as well be.
    pub fn eat_zeros(&mut self) -> bool {
        ["zeroinitializer", "undef", "poison"].iter().any(|word| self.cursor.eat_word(word))
    }

    pub fn zeros(&mut self, ty: Ty) -> Values {
        self.types.leaves(ty).iter().map(|leaf| self.int(leaf.0, 0)).collect()
    }

    /// Reads `c"..."`, if that is next.
    pub fn byte_string(&mut self, ty: Ty) -> Result<Option<std::borrow::Cow<'a, [u8]>>> {
        let start = self.cursor;
        if !self.cursor.eat_word("c") {
            return Ok(None);
        }
        let bytes = unescape(self.cursor.string()?);
        let byte = self.types.intern(Kind::Scalar(Type::I8));
        if self.types[ty].kind != Kind::Array(bytes.len() as u64, byte) {
            return Err(start.error(format!("this string has type `[{} x i8]`", bytes.len())));
        }
        Ok(Some(bytes))
    }

    /// Reads the brackets and the members' types of a constant aggregate; `read` takes each member's value.
    pub fn members(&mut self, ty: Ty, mut read: impl FnMut(&mut Self, Member) -> Result<()>) -> Result<()> {
        let (open, close): (&[u8], &[u8]) = match self.types[ty].kind {
            Kind::Array(..) => (b"[", b"]"),
            Kind::Vector(..) => (b"<", b">"),
            Kind::Struct { packed: true, .. } => (b"<{", b"}>"),
            Kind::Struct { .. } => (b"{", b"}"),
            _ => return Err(self.cursor.expected("a scalar")),
        };
        open.iter().try_for_each(|&byte| self.cursor.expect(byte))?;
        for index in 0.. {
            let Some(member) = self.types.member(ty, index) else { break };
            if index > 0 {
                self.cursor.expect(b',')?;
            }
            let start = self.cursor;
            if self.types.parse(&mut self.cursor)? != member.ty {
                return Err(start.error("this member has another type"));
            }
            self.nested(|reader| read(reader, member))?;
        }
        close.iter().try_for_each(|&byte| self.cursor.expect(byte))
    }

    /// MIR's constants have 128 bits, so a wider one is put together from pieces.
    fn wide_constant(&mut self, ty: Type, bytes: &[u8]) -> Value {
        let mut whole = None;
        for (index, piece) in bytes.chunks(8).enumerate() {
            let number = piece.iter().rfold(0u64, |high, &byte| high << 8 | u64::from(byte));
            if number != 0 {
                let piece = self.int(ty, number);
                let placed = if index == 0 { piece } else { self.op_imm(Op::Shl, piece, index as u32 * 64) };
                whole = Some(whole.map_or(placed, |lower| self.or(lower, placed)));
            }
        }
        whole.unwrap_or_else(|| self.int(ty, 0))
    }
}
