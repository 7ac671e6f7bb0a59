//! LLVM's types, interned, each with its layout and the scalars that a value of it becomes.

use std::ops::Index;
use std::rc::Rc;

use flagmir_mir::{Result, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cursor::Cursor;
use super::layout::Layout;

/// How deeply types and constants may nest, which bounds the reader's recursion.
pub(super) const MAX_DEPTH: u32 = 128;
/// The most scalars that one value may become.
const MAX_PARTS: u64 = 1 << 16;
const MAX_BYTES: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ty(u32);

impl Ty {
    pub const VOID: Ty = Ty(0);
    pub const PTR: Ty = Ty(1);
    pub const I1: Ty = Ty(2);
}

/// The types that every table starts with after `void`, by their spelling.
const COMMON: [(&str, Type); 6] = [
    ("ptr", Type::Ptr),
    ("i1", Type::I1),
    ("i64", Type::I64),
    ("i32", Type::I32),
    ("i8", Type::I8),
    ("i16", Type::I16),
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Kind<'a> {
    Void,
    Scalar(Type),
    /// A type of this name and width that memory can hold, but MIR cannot.
    Foreign(&'a str, u64),
    Array(u64, Ty),
    Vector(u64, Type),
    Struct {
        fields: Rc<[Ty]>,
        packed: bool,
    },
}

pub(super) struct TypeData<'a> {
    pub kind: Kind<'a>,
    /// The distance between the elements of an array of these.
    pub size: u64,
    pub align: u64,
    /// How many scalars a value has.
    pub parts: u64,
    /// For each field of a struct, the bytes and the scalars before it.
    starts: Vec<(u64, u64)>,
    /// The name of a foreign type within.
    foreign: Option<&'a str>,
    depth: u32,
}

/// One field of a struct, or element of an array or vector.
pub(super) struct Member {
    pub ty: Ty,
    pub offset: u64,
    pub first_part: u64,
}

/// The type and the offset of each scalar of a value.
pub(super) type Leaves = SmallVec<[(Type, u64); 4]>;

#[derive(Clone, Copy)]
pub(super) enum Named<'a> {
    Unread(Cursor<'a>),
    Read(Ty),
}

pub(super) struct Types<'a> {
    pub layout: Layout,
    table: Vec<TypeData<'a>>,
    by_kind: FxHashMap<Kind<'a>, Ty>,
    named: FxHashMap<&'a str, Named<'a>>,
}

impl<'a> Index<Ty> for Types<'a> {
    type Output = TypeData<'a>;

    #[inline]
    fn index(&self, ty: Ty) -> &TypeData<'a> {
        &self.table[ty.0 as usize]
    }
}

impl<'a> Types<'a> {
    pub fn new(layout: Layout, named: FxHashMap<&'a str, Named<'a>>) -> Self {
        let mut types = Self { layout, table: Vec::with_capacity(32), by_kind: FxHashMap::default(), named };
        types.intern(Kind::Void);
        for (_, ty) in COMMON {
            types.intern(Kind::Scalar(ty));
        }
        types
    }

    pub fn intern(&mut self, kind: Kind<'a>) -> Ty {
        if let Some(&ty) = self.by_kind.get(&kind) {
            return ty;
        }
        let ty = Ty(self.table.len() as u32);
        self.table.push(self.lay_out(kind.clone()));
        self.by_kind.insert(kind, ty);
        ty
    }

    pub fn bits(&self, ty: Type) -> u64 {
        ty.bits(self.layout.pointer_bits).into()
    }

    /// Sizes saturate, and [`Types::parse`] refuses large ones.
    fn lay_out(&self, kind: Kind<'a>) -> TypeData<'a> {
        let layout = &self.layout;
        let round = |bytes: u64, align: u64| bytes.min(MAX_BYTES).next_multiple_of(align);
        let mut data = TypeData { kind, size: 0, align: 1, parts: 1, starts: Vec::new(), foreign: None, depth: 0 };
        (data.size, data.align) = match data.kind {
            Kind::Void => {
                data.parts = 0;
                (0, 1)
            }
            Kind::Scalar(Type::Ptr) => (self.bits(Type::Ptr) / 8, layout.pointer_align),
            Kind::Scalar(Type::Int(bits)) => (bits.div_ceil(8).into(), layout.integer_align(bits.into())),
            Kind::Scalar(float) => (self.bits(float) / 8, layout.float_align(self.bits(float))),
            Kind::Foreign(name, bits) => {
                data.foreign = Some(name);
                (
                    bits.div_ceil(8),
                    if name.starts_with('i') { layout.integer_align(bits) } else { layout.float_align(bits) },
                )
            }
            Kind::Array(count, element) => {
                let element = &self[element];
                (data.parts, data.foreign) = (element.parts.saturating_mul(count), element.foreign);
                data.depth = element.depth + 1;
                (element.size.saturating_mul(count), element.align)
            }
            Kind::Vector(count, lane) => {
                data.parts = count;
                ((count * self.bits(lane)).div_ceil(8), layout.vector_align(count * self.bits(lane)))
            }
            Kind::Struct { ref fields, packed } => {
                let (mut end, mut align, mut parts) = (0, if packed { 1 } else { layout.least_struct_align }, 0u64);
                for field in fields.iter().map(|&field| &self[field]) {
                    let field_align = if packed { 1 } else { field.align };
                    let offset = round(end, field_align);
                    data.starts.push((offset, parts));
                    (end, align) = (offset + field.size, align.max(field_align));
                    parts = parts.saturating_add(field.parts);
                    (data.foreign, data.depth) = (data.foreign.or(field.foreign), data.depth.max(field.depth + 1));
                }
                data.parts = parts;
                (end, align)
            }
        };
        data.size = round(data.size, data.align);
        data
    }

    /// The type of a scalar, or of each lane of a vector.
    #[inline]
    pub fn lane(&self, ty: Ty) -> Option<Type> {
        if let Kind::Scalar(lane) | Kind::Vector(_, lane) = self[ty].kind { Some(lane) } else { None }
    }

    #[inline]
    pub fn is_vector(&self, ty: Ty) -> bool {
        matches!(self[ty].kind, Kind::Vector(..))
    }

    pub fn member_count(&self, ty: Ty) -> u64 {
        match &self[ty].kind {
            Kind::Array(count, _) | Kind::Vector(count, _) => *count,
            Kind::Struct { fields, .. } => fields.len() as u64,
            _ => 0,
        }
    }

    pub fn member(&mut self, ty: Ty, index: u64) -> Option<Member> {
        if index >= self.member_count(ty) {
            return None;
        }
        let (ty, (offset, first_part)) = match self[ty].kind {
            Kind::Array(_, of) => (of, (index * self[of].size, index.saturating_mul(self[of].parts))),
            Kind::Vector(_, lane) => (self.intern(Kind::Scalar(lane)), (index * self.bits(lane) / 8, index)),
            Kind::Struct { ref fields, .. } => (fields[index as usize], self[ty].starts[index as usize]),
            _ => return None,
        };
        Some(Member { ty, offset, first_part })
    }

    /// The scalars of a type that [`Types::parse_value_type`] has given.
    pub fn leaves(&self, ty: Ty) -> Leaves {
        let mut leaves = Leaves::new();
        self.collect_leaves(ty, 0, &mut leaves);
        leaves
    }

    fn collect_leaves(&self, ty: Ty, offset: u64, leaves: &mut Leaves) {
        match self[ty].kind {
            Kind::Scalar(scalar) => leaves.push((scalar, offset)),
            _ if self[ty].parts == 0 => {}
            Kind::Void | Kind::Foreign(..) => {}
            Kind::Vector(count, lane) => leaves.extend((0..count).map(|at| (lane, offset + at * self.bits(lane) / 8))),
            Kind::Array(count, of) => {
                (0..count).for_each(|index| self.collect_leaves(of, offset + index * self[of].size, leaves))
            }
            Kind::Struct { ref fields, .. } => {
                for (&field, start) in fields.iter().zip(&self[ty].starts) {
                    self.collect_leaves(field, offset + start.0, leaves);
                }
            }
        }
    }

    /// Whether the type holds a vector whose lanes share bytes.
    pub fn has_packed_lanes(&self, ty: Ty) -> bool {
        match self[ty].kind {
            _ if self[ty].parts == 0 => false,
            Kind::Vector(_, lane) => !self.bits(lane).is_multiple_of(8),
            Kind::Array(_, of) => self.has_packed_lanes(of),
            Kind::Struct { ref fields, .. } => fields.iter().any(|&field| self.has_packed_lanes(field)),
            _ => false,
        }
    }

    /// A type that an instruction can take or give.
    #[inline]
    pub fn parse_value_type(&mut self, cursor: &mut Cursor<'a>) -> Result<Ty> {
        let start = *cursor;
        let ty = self.parse(cursor)?;
        match self[ty] {
            TypeData { foreign: Some(name), .. } => Err(start.unsupported(format!("a value of type `{name}`"))),
            TypeData { parts, .. } if parts > MAX_PARTS => {
                Err(start.unsupported(format!("a value of more than {MAX_PARTS} scalars")))
            }
            _ => Ok(ty),
        }
    }

    #[inline]
    pub fn parse(&mut self, cursor: &mut Cursor<'a>) -> Result<Ty> {
        self.parse_within(cursor, 0)
    }

    fn parse_within(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Result<Ty> {
        let word = cursor.peek_word();
        let ty = match COMMON.iter().position(|common| common.0 == word) {
            Some(index) => {
                cursor.pass(word);
                Ty(index as u32 + 1)
            }
            None => self.parse_uncommon(cursor, depth)?,
        };
        match cursor.peek() {
            b'*' => return Err(typed_pointer(cursor)),
            b'a' if ty == Ty::PTR => self.skip_address_space(cursor)?,
            _ => {}
        }
        Ok(ty)
    }

    pub fn skip_address_space(&self, cursor: &mut Cursor) -> Result<()> {
        let start = *cursor;
        if !cursor.eat_word("addrspace") {
            return Ok(());
        }
        cursor.expect(b'(')?;
        let space: u32 = cursor.number()?;
        if space != 0 && space != self.layout.program_space {
            return Err(start.unsupported(format!("`addrspace({space})`")));
        }
        cursor.expect(b')')
    }

    fn parse_uncommon(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Result<Ty> {
        let start = *cursor;
        let too_deep = || start.unsupported(format!("a type nested more than {MAX_DEPTH} deep"));
        if depth > 2 * MAX_DEPTH {
            return Err(too_deep());
        }
        let kind = if cursor.peek() == b'%' {
            return self.parse_named(cursor, depth);
        } else if cursor.eat(b'[') {
            let count = cursor.number()?;
            cursor.expect_word("x")?;
            let element = self.parse_within(cursor, depth + 1)?;
            cursor.expect(b']')?;
            Kind::Array(count, element)
        } else if cursor.peek() == b'{' {
            Kind::Struct { fields: self.parse_fields(cursor, depth)?, packed: false }
        } else if cursor.eat(b'<') {
            let kind = match cursor.peek() {
                b'{' => Kind::Struct { fields: self.parse_fields(cursor, depth)?, packed: true },
                _ => self.parse_lanes(cursor, depth)?,
            };
            cursor.expect(b'>')?;
            kind
        } else {
            match cursor.word() {
                "void" => Kind::Void,
                "float" => Kind::Scalar(Type::F32),
                "double" => Kind::Scalar(Type::F64),
                name @ ("half" | "bfloat") => Kind::Foreign(name, 16),
                name @ "x86_fp80" => Kind::Foreign(name, 80),
                name @ ("fp128" | "ppc_fp128") => Kind::Foreign(name, 128),
                name @ ("metadata" | "token" | "target" | "x86_mmx" | "x86_amx") => {
                    return Err(start.unsupported(format!("the type `{name}`")));
                }
                name => match name.strip_prefix('i').and_then(|bits| bits.parse::<u32>().ok()) {
                    None | Some(0) => return Err(start.expected("a type")),
                    Some(bits) if bits <= Type::MAX_INT_BITS.into() => Kind::Scalar(Type::Int(bits as u16)),
                    Some(bits) => Kind::Foreign(name, bits.into()),
                },
            }
        };
        let ty = self.intern(kind);
        match self[ty] {
            TypeData { size: MAX_BYTES.., .. } => Err(start.error("this type is too large")),
            TypeData { depth, .. } if depth > MAX_DEPTH => Err(too_deep()),
            _ => Ok(ty),
        }
    }

    fn parse_lanes(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Result<Kind<'a>> {
        if cursor.peek_word() == "vscale" {
            return Err(cursor.unsupported("a scalable vector (`vscale`)"));
        }
        let count = cursor.number::<std::num::NonZeroU32>()?.get();
        cursor.expect_word("x")?;
        let start = *cursor;
        let lane = self.parse_within(cursor, depth + 1)?;
        match self[lane].kind {
            Kind::Scalar(lane) => Ok(Kind::Vector(count.into(), lane)),
            _ => Err(start.unsupported(format!("a vector of `{}`", start.peek_word()))),
        }
    }

    fn parse_fields(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Result<Rc<[Ty]>> {
        let mut fields = SmallVec::<[Ty; 8]>::new();
        cursor.expect(b'{')?;
        while !cursor.eat(b'}') {
            if !fields.is_empty() {
                cursor.expect(b',')?;
            }
            fields.push(self.parse_within(cursor, depth + 1)?);
        }
        Ok(fields.as_slice().into())
    }

    fn parse_named(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Result<Ty> {
        let start = *cursor;
        let name = cursor.name(b'%')?;
        match self.named.get(name).copied() {
            _ if cursor.peek() == b'*' => Err(typed_pointer(cursor)),
            None => Err(start.error(format!("the type `%{name}` is not defined"))),
            Some(Named::Read(ty)) => Ok(ty),
            Some(Named::Unread(definition)) if definition.peek_word() == "opaque" => {
                Err(start.error(format!("the type `%{name}` is opaque, so it has no size")))
            }
            Some(Named::Unread(mut definition)) => {
                let ty = self.parse_within(&mut definition, depth + 1)?;
                self.named.insert(name, Named::Read(ty));
                Ok(ty)
            }
        }
    }
}

fn typed_pointer(cursor: &Cursor) -> flagmir_mir::Error {
    cursor.error("a typed pointer is not supported: this needs the `ptr` of LLVM 15 and later")
}
