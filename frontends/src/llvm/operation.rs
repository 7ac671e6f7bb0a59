//! The instructions that only compute, which are also what constant expressions are made of.

use std::ops::Range;

use flagmir_mir::{Emit, FloatCond, IntCond, Op, Result, Type, Value, Values};
use smallvec::smallvec;

use super::expand;
use super::reader::{Operand, Reader};
use super::types::{Kind, Ty};

#[derive(Clone, Copy)]
enum Shape {
    Binary(Op),
    Remainder,
    Negate,
    Compare { of_floats: bool },
    Convert(Op),
    Bitcast,
    Select,
    Address,
    Freeze,
    Element { inserts: bool },
    Member { inserts: bool },
    Shuffle,
}

fn shape_of(opcode: &str) -> Option<Shape> {
    use Shape::*;
    Some(match opcode {
        "getelementptr" => Address,
        "add" => Binary(Op::Add),
        "sub" => Binary(Op::Sub),
        "mul" => Binary(Op::Mul),
        "udiv" => Binary(Op::UDiv),
        "sdiv" => Binary(Op::SDiv),
        "urem" => Binary(Op::URem),
        "srem" => Binary(Op::SRem),
        "and" => Binary(Op::And),
        "or" => Binary(Op::Or),
        "xor" => Binary(Op::Xor),
        "shl" => Binary(Op::Shl),
        "lshr" => Binary(Op::LShr),
        "ashr" => Binary(Op::AShr),
        "fadd" => Binary(Op::FAdd),
        "fsub" => Binary(Op::FSub),
        "fmul" => Binary(Op::FMul),
        "fdiv" => Binary(Op::FDiv),
        "frem" => Remainder,
        "fneg" => Negate,
        "icmp" => Compare { of_floats: false },
        "fcmp" => Compare { of_floats: true },
        "zext" => Convert(Op::ZExt),
        "sext" => Convert(Op::SExt),
        "trunc" => Convert(Op::Trunc),
        "fpext" | "fptrunc" => Convert(Op::FConvert),
        "sitofp" => Convert(Op::SIToF),
        "uitofp" => Convert(Op::UIToF),
        "fptosi" => Convert(Op::FToSI),
        "fptoui" => Convert(Op::FToUI),
        "ptrtoint" | "ptrtoaddr" => Convert(Op::PtrToInt),
        "inttoptr" => Convert(Op::IntToPtr),
        "bitcast" | "addrspacecast" => Bitcast,
        "select" => Select,
        "freeze" => Freeze,
        "extractelement" => Element { inserts: false },
        "insertelement" => Element { inserts: true },
        "extractvalue" => Member { inserts: false },
        "insertvalue" => Member { inserts: true },
        "shufflevector" => Shuffle,
        _ => return None,
    })
}

impl Reader<'_> {
    /// Moves over promises that only make more results poison, and says whether `disjoint` was one.
    pub fn skip_flags(&mut self) -> bool {
        let mut is_disjoint = false;
        loop {
            // Most instructions go straight on to `ptr` or an integer's type.
            if self.cursor.peek() == b'p' || self.cursor.peek() == b'i' && !self.cursor.eat_word("inbounds") {
                return is_disjoint;
            }
            let word = self.cursor.peek_word();
            match word {
                "disjoint" => is_disjoint = true,
                "nuw" | "nsw" | "nusw" | "exact" | "nneg" | "samesign" | "fast" | "nnan" | "ninf" | "nsz" | "arcp"
                | "contract" | "afn" | "reassoc" => {}
                _ => return is_disjoint,
            }
            self.cursor.pass(word);
        }
    }

    /// Reads what follows the opcode, if that names a computation.
    pub fn operation(&mut self, opcode: &str) -> Result<Option<Operand>> {
        let Some(shape) = shape_of(opcode) else { return Ok(None) };
        let is_disjoint = self.skip_flags();
        let predicate = self.cursor;
        if let Shape::Compare { .. } = shape {
            self.cursor.word();
        }
        let is_constant = self.depth > 0;
        if is_constant {
            if self.cursor.eat_word("inrange") {
                self.cursor.skip_parentheses()?;
            }
            self.cursor.expect(b'(')?;
        }
        let start = self.cursor;
        let mistyped = || start.error(format!("`{opcode}` does not work on these types"));
        let result = match shape {
            Shape::Address => Some(self.element_address()?),
            Shape::Binary(op) => {
                let (ty, a, b) = self.operand_pair()?;
                // Addressing modes and induction variables are made of additions.
                let is_sum = is_disjoint && matches!(self.types.lane(ty), Some(Type::Int(2..=64)));
                let op = if is_sum { Op::Add } else { op };
                self.types.lane(ty).map(|lane| Operand { ty, parts: self.each_lane(op, &a, &b, lane) })
            }
            Shape::Remainder => {
                let (ty, a, b) = self.operand_pair()?;
                let lanes = a.iter().zip(&b).map(|(&a, &b)| self.call_maths("fmod", &[a, b], None));
                Some(Operand { ty, parts: lanes.collect::<Result<_>>()? })
            }
            Shape::Negate => {
                let Operand { ty, parts } = self.typed()?;
                Some(Operand { ty, parts: parts.iter().map(|&lane| self.fneg(lane)).collect() })
            }
            Shape::Compare { of_floats } => {
                let (ty, a, b) = self.operand_pair()?;
                let parts = match (predicate.peek_word(), of_floats) {
                    (name, false) if let Some(cond) = IntCond::named(name) => {
                        self.each_lane(Op::ICmp(cond), &a, &b, Type::I1)
                    }
                    (name, true) if let Some(cond) = FloatCond::named(name) => {
                        self.each_lane(Op::FCmp(cond), &a, &b, Type::I1)
                    }
                    (name @ ("true" | "false"), true) => smallvec![self.bool(name == "true"); a.len()],
                    _ => return Err(predicate.expected("a condition")),
                };
                match self.types[ty].kind {
                    Kind::Scalar(_) => Some(Operand { ty: Ty::I1, parts }),
                    Kind::Vector(count, _) => {
                        Some(Operand { ty: self.types.intern(Kind::Vector(count, Type::I1)), parts })
                    }
                    _ => None,
                }
            }
            Shape::Convert(op) => {
                let (from, ty) = self.cast_operands()?;
                let lane = self.types.lane(ty).filter(|_| self.types[ty].parts == from.parts.len() as u64);
                lane.map(|lane| Operand { ty, parts: from.parts.iter().map(|&a| self.op(op, &[a], lane)).collect() })
            }
            Shape::Bitcast => self.bitcast()?,
            Shape::Select => self.read_select()?,
            // Each `undef` and `poison` has already become one definite value.
            Shape::Freeze => Some(self.typed()?),
            Shape::Element { inserts } => self.element(inserts)?,
            Shape::Member { inserts } => self.member(inserts)?,
            Shape::Shuffle => self.shuffle()?,
        };
        if is_constant {
            self.cursor.expect(b')')?;
        }
        result.ok_or_else(mistyped).map(Some)
    }

    #[inline]
    fn each_lane(&mut self, op: Op, a: &[Value], b: &[Value], ty: Type) -> Values {
        match (a, b) {
            (&[a], &[b]) => smallvec![self.op(op, &[a, b], ty)],
            _ => a.iter().zip(b).map(|(&a, &b)| self.op(op, &[a, b], ty)).collect(),
        }
    }

    pub fn next_typed(&mut self) -> Result<Operand> {
        self.cursor.expect(b',')?;
        self.typed()
    }

    #[inline]
    fn operand_pair(&mut self) -> Result<(Ty, Values, Values)> {
        let Operand { ty, parts } = self.typed()?;
        self.cursor.expect(b',')?;
        let start = self.cursor;
        if self.depth > 0 && self.value_type()? != ty {
            return Err(start.error("the operands have different types"));
        }
        Ok((ty, parts, self.value(ty)?))
    }

    fn cast_operands(&mut self) -> Result<(Operand, Ty)> {
        let from = self.typed()?;
        self.cursor.expect_word("to")?;
        Ok((from, self.value_type()?))
    }

    fn bitcast(&mut self) -> Result<Option<Operand>> {
        let (from, ty) = self.cast_operands()?;
        let (Some(from_lane), Some(to_lane)) = (self.types.lane(from.ty), self.types.lane(ty)) else { return Ok(None) };
        let fits =
            self.types.bits(from_lane) * self.types[from.ty].parts == self.types.bits(to_lane) * self.types[ty].parts;
        Ok(match (from_lane, to_lane) {
            _ if !fits => None,
            _ if from_lane == to_lane => Some(Operand { ty, parts: from.parts }),
            (Type::Ptr, _) | (_, Type::Ptr) => None,
            _ => Some(Operand { ty, parts: expand::regroup(self, &from.parts, to_lane) }),
        })
    }

    fn read_select(&mut self) -> Result<Option<Operand>> {
        let (conditions, a, b) = (self.typed()?.parts, self.next_typed()?, self.next_typed()?);
        if a.ty != b.ty || (conditions.len() != 1 && conditions.len() != a.parts.len()) {
            return Ok(None);
        }
        let lanes = a.parts.iter().zip(&b.parts).zip(conditions.iter().cycle());
        Ok(Some(Operand {
            ty: a.ty,
            parts: lanes.map(|((&a, &b), &condition)| self.select(condition, a, b)).collect(),
        }))
    }

    fn element(&mut self, inserts: bool) -> Result<Option<Operand>> {
        let mut vector = self.typed()?;
        let new = if inserts { Some(self.next_typed()?) } else { None };
        self.cursor.expect(b',')?;
        let index = self.typed_scalar()?;
        let Kind::Vector(_, lane) = self.types[vector.ty].kind else { return Ok(None) };
        let ty = self.types.intern(Kind::Scalar(lane));
        // An index out of range gives poison, so any lane will do for it.
        let known = self.f.unsigned(index).map(|index| index as usize % vector.parts.len());
        let index = if known.is_none() { self.resize(index, Type::I32, false) } else { index };
        let Some(new) = new else {
            let mut chosen = vector.parts[known.unwrap_or(0)];
            for (at, &part) in vector.parts.iter().enumerate().skip(1).filter(|_| known.is_none()) {
                let is_here = self.icmp_imm(IntCond::Eq, index, at as u32);
                chosen = self.select(is_here, part, chosen);
            }
            return Ok(Some(Operand { ty, parts: smallvec![chosen] }));
        };
        match known {
            _ if new.ty != ty => return Ok(None),
            Some(at) => vector.parts[at] = new.parts[0],
            None => {
                for (at, part) in vector.parts.iter_mut().enumerate() {
                    let is_here = self.icmp_imm(IntCond::Eq, index, at as u32);
                    *part = self.select(is_here, new.parts[0], *part);
                }
            }
        }
        Ok(Some(vector))
    }

    fn member(&mut self, inserts: bool) -> Result<Option<Operand>> {
        let mut whole = self.typed()?;
        let new = if inserts { Some(self.next_typed()?) } else { None };
        let (ty, range) = self.member_path(whole.ty)?;
        Ok(match new {
            None => Some(Operand { ty, parts: whole.parts[range].into() }),
            Some(new) if new.ty == ty => {
                whole.parts[range].copy_from_slice(&new.parts);
                Some(whole)
            }
            Some(_) => None,
        })
    }

    /// Reads a list of indices, and gives the type and the scalars of the member that they lead to.
    fn member_path(&mut self, mut ty: Ty) -> Result<(Ty, Range<usize>)> {
        let mut first = 0;
        while self.cursor.eat_list_comma() {
            let start = self.cursor;
            let member =
                self.types.member(ty, self.cursor.number()?).ok_or_else(|| start.error("there is no such member"))?;
            (ty, first) = (member.ty, first + member.first_part as usize);
        }
        Ok((ty, first..first + self.types[ty].parts as usize))
    }

    fn shuffle(&mut self) -> Result<Option<Operand>> {
        let (a, b, mask) = (self.typed()?, self.next_typed()?, self.next_typed()?);
        let (Kind::Vector(_, lane), true) = (&self.types[a.ty].kind, a.ty == b.ty) else { return Ok(None) };
        let Kind::Vector(count, _) = self.types[mask.ty].kind else { return Ok(None) };
        let ty = self.types.intern(Kind::Vector(count, *lane));
        let both = [a.parts, b.parts].concat();
        let parts = mask.parts.iter().map(|&index| both.get(self.f.unsigned(index)? as usize).copied());
        Ok(parts.collect::<Option<_>>().map(|parts| Operand { ty, parts }))
    }
}
