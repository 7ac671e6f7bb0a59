//! Addresses, stack memory, loads and stores.

use flagmir_mir::{Emit, InstData, Op, Result, SlotKind, Type, Value, Values};
use smallvec::smallvec;

use super::attributes::narrow;
use super::cursor::Cursor;
use super::expand;
use super::reader::{Operand, Reader};
use super::types::{Kind, Leaves, Ty};

impl Reader<'_> {
    /// The operands of `getelementptr`.
    pub fn element_address(&mut self) -> Result<Operand> {
        let mut ty = self.types.parse(&mut self.cursor)?;
        self.cursor.expect(b',')?;
        let start = self.cursor;
        let mut address = self.typed()?;
        if self.types.lane(address.ty) != Some(Type::Ptr) {
            return Err(start.expected("a pointer"));
        }
        let (mut constant, mut is_first) = (0i128, true);
        while self.cursor.eat_list_comma() {
            if self.depth > 0 {
                self.cursor.eat_word("inrange");
            }
            let start = self.cursor;
            let index = self.typed()?;
            let widens = self.types.is_vector(index.ty) && !self.types.is_vector(address.ty);
            if widens {
                address.ty = self.types.intern(Kind::Vector(index.parts.len() as u64, Type::Ptr));
                address.parts = smallvec![address.parts[0]; index.parts.len()];
            }
            let fits = index.parts.len() == 1 || index.parts.len() == address.parts.len();
            if !fits || !self.types.lane(index.ty).is_some_and(Type::is_int) {
                return Err(start.expected("an index"));
            }
            let known =
                self.f.signed(index.parts[0]).filter(|_| index.parts.iter().all(|&lane| lane == index.parts[0]));
            ty = match self.types[ty].kind {
                _ if std::mem::take(&mut is_first) => ty,
                Kind::Array(_, element) => element,
                Kind::Vector(_, lane) => self.types.intern(Kind::Scalar(lane)),
                _ => {
                    let field = known.and_then(|known| self.types.member(ty, known.try_into().ok()?));
                    let field = field.ok_or_else(|| start.error("there is no such member"))?;
                    (ty, constant) = (field.ty, constant.wrapping_add(field.offset.into()));
                    continue;
                }
            };
            let stride = self.types[ty].size;
            if let Some(known) = known {
                constant = constant.wrapping_add(known.wrapping_mul(stride.into()));
                continue;
            }
            for (pointer, &index) in address.parts.iter_mut().zip(index.parts.iter().cycle()) {
                let index = self.resize(index, self.offset_type(), true);
                let bytes = match stride {
                    1 => index,
                    _ if stride.is_power_of_two() && stride.ilog2() < self.types.layout.pointer_bits.into() => {
                        self.op_imm(Op::Shl, index, stride.ilog2())
                    }
                    _ => self.op_imm(Op::Mul, index, stride),
                };
                *pointer = self.displace(*pointer, bytes);
            }
        }
        if constant != 0 {
            let bytes = self.int(self.offset_type(), constant);
            address.parts.iter_mut().for_each(|pointer| *pointer = self.displace(*pointer, bytes));
        }
        Ok(address)
    }

    fn displace(&mut self, pointer: Value, bytes: Value) -> Value {
        // An offset from null is how some code turns an integer into a pointer.
        if self.f.is_zero(pointer) { self.op(Op::IntToPtr, &[bytes], Type::Ptr) } else { self.ptradd(pointer, bytes) }
    }

    pub fn alloca(&mut self) -> Result<Operand> {
        let start = self.cursor;
        let ty = self.types.parse(&mut self.cursor)?;
        let (mut count, mut align) = (Some(1), self.types[ty].align);
        while self.cursor.eat_list_comma() {
            match self.cursor.peek_word() {
                "align" => align = self.cursor.expect_word("align").and_then(|()| self.cursor.number())?,
                "addrspace" => self.types.skip_address_space(&mut self.cursor)?,
                _ => count = self.typed_scalar().map(|count| self.f.unsigned(count))?,
            }
        }
        let Some(count) = count.filter(|_| self.block == self.f.entry()) else {
            return Err(start.unsupported("a dynamic `alloca`, as for an array of variable length,"));
        };
        let size = self.types[ty].size.saturating_mul(count.try_into().unwrap_or(u64::MAX));
        Ok(Operand {
            ty: Ty::PTR,
            parts: smallvec![self.f.add_slot(narrow(size.max(1)), narrow(align), SlotKind::Local)],
        })
    }

    pub fn read_load(&mut self) -> Result<Operand> {
        let start = self.cursor;
        let (is_atomic, is_volatile) = (self.cursor.eat_word("atomic"), self.cursor.eat_word("volatile"));
        let ty = self.value_type()?;
        let (pointer, is_ordered) = self.access_pointer(ty, is_atomic, false, &start)?;
        let load = |reader: &mut Self, (ty, offset): (Type, u64)| {
            let data = InstData { volatile: is_atomic || is_volatile, ..InstData::new(Op::Load, &[pointer]) };
            let inst = reader.emit(data.with_offset(offset as i32), &[ty]);
            reader.f.result(inst)
        };
        if let Kind::Scalar(scalar) = self.types[ty].kind {
            let value = load(self, (scalar, 0));
            if is_ordered {
                self.barrier();
            }
            return Ok(Operand { ty, parts: smallvec![value] });
        }
        let mut parts: Values = self.stored_form(ty, &start)?.into_iter().map(|leaf| load(self, leaf)).collect();
        if let Some(lane) = self.types.lane(ty).filter(|_| self.types.has_packed_lanes(ty)) {
            parts = expand::regroup(self, &parts, lane);
        }
        Ok(Operand { ty, parts })
    }

    pub fn read_store(&mut self) -> Result<()> {
        let start = self.cursor;
        let (is_atomic, is_volatile) = (self.cursor.eat_word("atomic"), self.cursor.eat_word("volatile"));
        let Operand { ty, mut parts } = self.typed()?;
        let (pointer, is_ordered) = self.access_pointer(ty, is_atomic, true, &start)?;
        if is_ordered {
            self.barrier();
        }
        let leaves = self.stored_form(ty, &start)?;
        if self.types.has_packed_lanes(ty) {
            parts = expand::regroup(self, &parts, leaves[0].0);
        }
        for (&part, (_, offset)) in parts.iter().zip(leaves) {
            let data = InstData { volatile: is_atomic || is_volatile, ..InstData::new(Op::Store, &[part, pointer]) };
            self.emit(data.with_offset(offset as i32), &[]);
        }
        Ok(())
    }

    /// Reads the address of an access, and says whether other accesses must stay on their side of it.
    ///
    /// An atomic access to one word is a volatile one, if it is relaxed or if the CPU keeps that order by itself.
    fn access_pointer(&mut self, ty: Ty, is_atomic: bool, stores: bool, start: &Cursor) -> Result<(Value, bool)> {
        self.cursor.expect(b',')?;
        let pointer = self.typed_scalar()?;
        if !is_atomic {
            return Ok((pointer, false));
        }
        if !matches!(self.types[ty].kind, Kind::Scalar(_)) || self.types[ty].size > self.types[Ty::PTR].size {
            return Err(start.unsupported("an `atomic` access to more than a word"));
        }
        match (self.cursor.word(), stores) {
            ("unordered" | "monotonic", _) => Ok((pointer, false)),
            ("acquire" | "seq_cst", false) | ("release", true) if self.index.triple.starts_with("x86_64") => {
                Ok((pointer, true))
            }
            (ordering, _) => Err(start.unsupported(format!("an `atomic` access that is `{ordering}`"))),
        }
    }

    pub fn barrier(&mut self) {
        self.emit(InstData::new(Op::Barrier, &[]), &[]);
    }

    /// The scalars in which memory holds a value. Lanes that share bytes are one integer there.
    #[inline]
    fn stored_form(&self, ty: Ty, start: &Cursor) -> Result<Leaves> {
        match self.types[ty].kind {
            Kind::Scalar(scalar) => Ok(smallvec![(scalar, 0)]),
            _ if !self.types.has_packed_lanes(ty) && self.types[ty].size <= i32::MAX as u64 => {
                Ok(self.types.leaves(ty))
            }
            Kind::Vector(count, Type::Int(bits)) if count * u64::from(bits) <= Type::MAX_INT_BITS.into() => {
                Ok(smallvec![(Type::Int(count as u16 * bits), 0)])
            }
            _ => Err(start.unsupported("a load or store of this type")),
        }
    }

    /// Only a fence against signal handlers needs no instruction.
    pub fn fence(&mut self, start: &Cursor) -> Result<()> {
        if !(self.cursor.eat_word("syncscope") && self.cursor.eat(b'(') && self.cursor.string()? == "singlethread") {
            return Err(start.unsupported("a `fence` between threads"));
        }
        self.cursor.expect(b')')?;
        self.cursor.word();
        self.barrier();
        Ok(())
    }

    /// Memory for one scalar, whose content nothing depends on.
    pub fn sink(&mut self) -> Value {
        *self.locals.sink.get_or_insert_with(|| self.f.add_slot(8, 8, SlotKind::Local))
    }
}
