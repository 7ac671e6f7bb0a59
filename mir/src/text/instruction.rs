//! Reads a function's blocks and instructions.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lex::{Kind, Token};
use super::parse::{Parser, literal};
use crate::op::Form;
use crate::target::{Opcode, Operand, Table};
use crate::{
    Block, BlockData, Edge, Error, FloatCond, Function, InstData, IntCond, Op, Phase, Place, Result, SlotKind, Type,
    Value, Values, bail, ensure,
};

/// A name, which may be used before its definition.
struct Named<T> {
    entity: T,
    first_use: Place,
    defined: bool,
}

type Types = SmallVec<[Type; 2]>;

pub(super) struct Body<'p, 'a> {
    parser: &'p mut Parser<'a>,
    f: Function,
    block: Block,
    values: FxHashMap<&'a str, Named<Value>>,
    blocks: FxHashMap<&'a str, Named<Block>>,
    slots: FxHashMap<&'a str, Value>,
    /// The type that the text gave each operand, to check once all are defined.
    claims: Vec<(Value, Type, Token<'a>)>,
    /// Constants on edges, which take their types from parameters that may come later: block, edge and position.
    edge_literals: Vec<(Block, usize, usize, Token<'a>)>,
}

fn first_undefined<T>(names: &FxHashMap<&str, Named<T>>) -> Result<()> {
    let undefined = names.iter().filter(|(_, named)| !named.defined);
    match undefined.min_by_key(|(_, named)| (named.first_use.line, named.first_use.column)) {
        Some((name, named)) => bail!(at named.first_use, "`{name}` is not defined"),
        None => Ok(()),
    }
}

impl<'p, 'a> Body<'p, 'a> {
    pub fn read(parser: &'p mut Parser<'a>, f: Function, param_names: &[Token<'a>]) -> Result<Function> {
        let (values, blocks, slots, claims, edge_literals) = Default::default();
        let mut body = Body { parser, block: f.entry(), f, values, blocks, slots, claims, edge_literals };
        for (name, value) in param_names.iter().zip(body.f[body.block].params.clone()) {
            let named = Named { entity: value, first_use: name.place, defined: true };
            ensure!(body.values.insert(name.text, named).is_none(), at name.place, "`{}` is defined twice", name.text);
        }
        while !body.parser.tokens.eat("}") {
            body.line()?;
            body.parser.tokens.end_line()?;
        }
        body.finish()
    }

    fn finish(mut self) -> Result<Function> {
        first_undefined(&self.blocks)?;
        first_undefined(&self.values)?;
        for (value, ty, token) in self.claims {
            let actual = self.f.ty(value);
            ensure!(actual == ty, at token.place, "`{}` has type {actual}, but {ty} is needed here", token.text);
        }
        for (block, edge, position, token) in self.edge_literals {
            // The verifier reports an argument that has no parameter.
            if let Some(&param) = self.f[self.f[block].edges[edge].to].params.get(position) {
                let ty = self.f.ty(param);
                self.f[block].edges[edge].args[position] = self.f.constant(ty, literal(token, ty)?);
            }
        }
        Ok(self.f)
    }

    fn line(&mut self) -> Result<()> {
        let (first, second) = (self.parser.tokens.next, self.parser.tokens.after_next());
        match first.kind {
            Kind::Word if matches!(second.text, ":" | "(") => self.label(),
            Kind::Slot => self.slot(),
            Kind::End => Err(self.parser.tokens.expected("`}`")),
            _ => self.instruction(),
        }
    }

    fn label(&mut self) -> Result<()> {
        let name = self.parser.tokens.advance();
        if self.blocks.is_empty() && self.f[self.block].insts.is_empty() {
            ensure!(self.parser.tokens.next.text == ":", at name.place, "the first block has the function's parameters");
            self.blocks.insert(name.text, Named { entity: self.block, first_use: name.place, defined: true });
        } else {
            ensure!(!self.f[self.block].insts.is_empty(), at name.place, "the block before this one is empty");
            self.block = self.block_named(name);
            let known = self.blocks.get_mut(name.text).is_some_and(|named| std::mem::replace(&mut named.defined, true));
            ensure!(!known, at name.place, "`{}` is defined twice", name.text);
            self.f.layout.push(self.block);
        }
        if self.parser.tokens.next.text == "(" {
            let params = self.parser.list(|parser| Ok((parser.ty()?, parser.tokens.take(Kind::Value, "a name")?)))?;
            for (ty, name) in params {
                let value = self.define(name, ty)?;
                self.f.attach_param(self.block, value);
            }
        }
        self.parser.tokens.expect(":")?;
        self.f[self.block].is_cold = self.parser.tokens.eat("cold");
        self.f[self.block].is_shaped = self.parser.tokens.eat("shaped");
        if self.parser.tokens.eat("align") {
            self.f[self.block].align = self.parser.tokens.number("an alignment")?;
        }
        Ok(())
    }

    /// `$name = slot SIZE align ALIGN`
    fn slot(&mut self) -> Result<()> {
        let tokens = &mut self.parser.tokens;
        let name = tokens.advance();
        tokens.expect("=")?;
        tokens.expect("slot")?;
        let size = tokens.number("a size")?;
        let align = if tokens.eat("align") { tokens.number("an alignment")? } else { 8 };
        let kind = match () {
            _ if tokens.eat("incoming") => SlotKind::Incoming(tokens.number("an offset")?),
            _ if tokens.eat("outgoing") => SlotKind::Outgoing(tokens.number("an offset")?),
            _ => SlotKind::Local,
        };
        let address = self.f.add_slot(size, align, kind);
        ensure!(self.slots.insert(name.text, address).is_none(), at name.place, "`{}` is defined twice", name.text);
        Ok(())
    }

    fn block_named(&mut self, name: Token<'a>) -> Block {
        let new = || Named { entity: self.f.blocks.push(BlockData::default()), first_use: name.place, defined: false };
        self.blocks.entry(name.text).or_insert_with(new).entity
    }

    fn value_named(&mut self, name: Token<'a>) -> &mut Named<Value> {
        let new = || Named { entity: self.f.placeholder(Type::I64), first_use: name.place, defined: false };
        self.values.entry(name.text).or_insert_with(new)
    }

    fn define(&mut self, name: Token<'a>, ty: Type) -> Result<Value> {
        let named = self.value_named(name);
        ensure!(!std::mem::replace(&mut named.defined, true), at name.place, "`{}` is defined twice", name.text);
        let value = named.entity;
        self.f.set_type(value, ty);
        Ok(value)
    }

    fn table(&self) -> Option<&Table> {
        Some(self.parser.module.machine().filter(|_| self.parser.module.phase != Phase::Portable)?.table())
    }

    fn register_named(&mut self, name: &str) -> Option<Value> {
        let reg = self.table().filter(|_| self.parser.module.phase == Phase::Physical)?.register_named(name)?;
        Some(self.f.register(reg))
    }

    /// Any operand; a bare constant gets `literal_type`.
    fn any_operand(&mut self, literal_type: Type) -> Result<Value> {
        let token = self.parser.tokens.next;
        let value = match token.kind {
            Kind::Symbol => return Ok(self.f.symbol_address(self.parser.symbol()?)),
            Kind::Value => self.value_named(token).entity,
            Kind::Number => self.f.constant(literal_type, literal(token, literal_type)?),
            Kind::Slot => match self.slots.get(token.text) {
                Some(&address) => address,
                None => bail!(at token.place, "`{}` is not defined above", token.text),
            },
            _ => self.register_named(token.text).ok_or_else(|| self.parser.tokens.expected("an operand"))?,
        };
        self.parser.tokens.advance();
        Ok(value)
    }

    fn operand(&mut self, ty: Type) -> Result<Value> {
        let (token, value) = (self.parser.tokens.next, self.any_operand(ty)?);
        // Machine code reads a register at whatever width it likes.
        if self.parser.module.phase == Phase::Portable {
            self.claims.push((value, ty, token));
        }
        Ok(value)
    }

    fn operands(&mut self, data: &mut InstData, types: &[Type]) -> Result<()> {
        for &ty in types {
            if !data.args.is_empty() {
                self.parser.tokens.expect(",")?;
            }
            data.args.push(self.operand(ty)?);
        }
        Ok(())
    }

    /// `, TYPE operand`
    fn typed_operand(&mut self, data: &mut InstData) -> Result<()> {
        self.parser.tokens.expect(",")?;
        let ty = self.parser.ty()?;
        data.args.push(self.operand(ty)?);
        Ok(())
    }

    /// `[base + index*scale + offset]`; only machine instructions have an index.
    fn address(&mut self, data: &mut InstData) -> Result<()> {
        self.parser.tokens.expect("[")?;
        data.args.push(self.operand(Type::Ptr)?);
        if let Op::Machine(_) = data.op {
            let mut ahead = self.parser.tokens.clone();
            let has_index = ahead.eat("+") && (ahead.advance().kind != Kind::Number || ahead.next.text == "*");
            if has_index {
                self.parser.tokens.advance();
            }
            data.args.push(if has_index { self.any_operand(Type::I64)? } else { self.f.constant(Type::I64, 0) });
            if has_index && self.parser.tokens.eat("*") {
                data.scale = self.parser.tokens.number("a scale")?;
            }
        }
        data.offset = self.parser.tokens.displacement()?;
        self.parser.tokens.expect("]")
    }

    fn edge(&mut self) -> Result<()> {
        let name = self.parser.tokens.take(Kind::Word, "a block")?;
        let mut edge = Edge::new(self.block_named(name), &[]);
        if self.parser.tokens.eat("(") {
            while !self.parser.tokens.eat(")") {
                if !edge.args.is_empty() {
                    self.parser.tokens.expect(",")?;
                }
                edge.args.push(if self.parser.tokens.next.kind == Kind::Number {
                    let at = self.f[self.block].edges.len();
                    self.edge_literals.push((self.block, at, edge.args.len(), self.parser.tokens.advance()));
                    self.f.constant(Type::I64, 0)
                } else {
                    self.any_operand(Type::I64)?
                });
            }
        }
        self.f[self.block].edges.push(edge);
        Ok(())
    }

    fn instruction(&mut self) -> Result<()> {
        let place = self.parser.tokens.next.place;
        let mut names: SmallVec<[(Token, Option<Type>); 2]> = SmallVec::new();
        if self.parser.tokens.next.kind == Kind::Value || matches!(self.parser.tokens.after_next().text, "," | "=") {
            while names.is_empty() || self.parser.tokens.eat(",") {
                let name = self.parser.tokens.advance();
                names.push((name, if self.parser.tokens.eat(":") { Some(self.parser.ty()?) } else { None }));
            }
            self.parser.tokens.expect("=")?;
        }
        let volatile = self.parser.tokens.eat("volatile");
        let name = self.parser.tokens.take(Kind::Word, "an instruction")?;
        let mut data = InstData { place, volatile, ..InstData::new(Op::Trap, &[]) };
        let types = match self.table().and_then(|table| table.opcode_named(name.text)) {
            Some(opcode) => {
                self.machine_operands(opcode, &mut data)?;
                names.iter().map(|&(_, ty)| ty.unwrap_or(Type::I64)).collect()
            }
            None => self.portable_operands(name, &mut data)?,
        };
        ensure!(types.len() == names.len(), at place, "`{}` has {} result(s), not {}", name.text, types.len(), names.len());
        let mut results = Values::new();
        for ((name, given), ty) in names.into_iter().zip(types) {
            ensure!(given.is_none_or(|given| given == ty), at name.place, "`{}` has type {ty}", name.text);
            results.push(match self.register_named(name.text) {
                Some(register) => register,
                None if name.kind == Kind::Value => self.define(name, ty)?,
                None => bail!(at name.place, "expected a name such as `%x`, found `{}`", name.text),
            });
        }
        let inst = self.f.add_inst(InstData { results, ..data }, &[]);
        self.f[self.block].insts.push(inst);
        Ok(())
    }

    fn machine_operands(&mut self, opcode: Opcode, data: &mut InstData) -> Result<()> {
        data.op = Op::Machine(opcode);
        let row = self.table().expect("the opcode came from it").row(opcode);
        let (operands, flags) = (row.args.clone(), row.flags.reads.len());
        for index in 0..operands.len() + flags {
            if index > 0 {
                self.parser.tokens.expect(",")?;
            }
            if let Some(Operand::Mem(_)) = operands.get(index) {
                self.address(data)?;
            } else {
                let is_typed = self.parser.tokens.after_next().kind == Kind::Number;
                let ty = if is_typed { self.parser.ty()? } else { Type::I64 };
                data.args.push(self.any_operand(ty)?);
            }
        }
        while !self.parser.tokens.at_line_end() {
            if !(data.args.is_empty() && self.f[self.block].edges.is_empty()) {
                self.parser.tokens.expect(",")?;
            }
            self.edge()?;
        }
        Ok(())
    }

    /// Reads what follows an operation's name, and gives its results' types.
    fn portable_operands(&mut self, name: Token, data: &mut InstData) -> Result<Types> {
        data.op = match name.text {
            "call" => return self.call(data),
            "icmp" => Op::ICmp(self.parser.tokens.take_as("a condition such as `ult`", IntCond::named)?),
            "fcmp" => Op::FCmp(self.parser.tokens.take_as("a condition such as `olt`", FloatCond::named)?),
            text => {
                Op::named(text).ok_or_else(|| Error::new(format!("unknown instruction `{text}`")).at(name.place))?
            }
        };
        if data.op.form() == Form::Special {
            return Ok(self.special_operands(data)?.into_iter().collect());
        }
        let ty = self.parser.ty()?;
        let (operands, results): (&[Type], &[Type]) = match data.op.form() {
            Form::Int(1) | Form::Float(1) => (&[ty], &[ty]),
            Form::Int(3) | Form::Float(3) => (&[ty; 3], &[ty]),
            Form::Carry => (&[ty, ty, Type::I1], &[ty, Type::I1]),
            Form::Widening => (&[ty, ty], &[ty, ty]),
            Form::Compare => (&[ty, ty], &[ty.condition()]),
            Form::Convert => {
                self.operands(data, &[ty])?;
                self.parser.tokens.expect("to")?;
                (&[], &[self.parser.ty()?])
            }
            _ => (&[ty, ty], &[ty]),
        };
        self.operands(data, operands)?;
        Ok(Types::from_slice(results))
    }

    fn special_operands(&mut self, data: &mut InstData) -> Result<Option<Type>> {
        let is_typed = matches!(data.op, Op::Select | Op::Opaque | Op::Load | Op::Store | Op::Switch)
            || matches!(data.op, Op::Extract | Op::Insert | Op::Shuffle | Op::MaskedLoad | Op::MaskedStore);
        let ty = if is_typed { self.parser.ty()? } else { Type::Ptr };
        match data.op {
            Op::Select => self.operands(data, &[ty.condition(), ty, ty])?,
            Op::Extract => return self.operands(data, &[ty, Type::I8]).map(|()| Some(ty.lane())),
            Op::Insert => self.operands(data, &[ty, ty.lane(), Type::I8])?,
            Op::Shuffle => self.operands(data, &[&[ty, ty], &[Type::I8; 64][..ty.lanes()]].concat())?,
            Op::Opaque => self.operands(data, &[ty])?,
            Op::Load => self.address(data)?,
            Op::Store | Op::MaskedLoad | Op::MaskedStore => {
                let leading = [ty, ty.condition()];
                self.operands(
                    data,
                    &leading[usize::from(data.op == Op::MaskedLoad)..][..1 + usize::from(data.op == Op::MaskedStore)],
                )?;
                self.parser.tokens.expect(",")?;
                self.address(data)?;
            }
            Op::PtrAdd | Op::MemCopy | Op::MemMove | Op::MemSet => {
                let leading: &[Type] = match data.op {
                    Op::PtrAdd => &[ty],
                    Op::MemSet => &[ty, Type::I8],
                    _ => &[ty, ty],
                };
                self.operands(data, leading)?;
                self.typed_operand(data)?;
            }
            Op::Jump => self.edge()?,
            Op::Branch => {
                self.operands(data, &[Type::I1])?;
                for _ in 0..2 {
                    self.parser.tokens.expect(",")?;
                    self.edge()?;
                }
            }
            Op::Switch => {
                self.operands(data, &[ty])?;
                self.parser.tokens.expect(",")?;
                self.edge()?;
                while !self.parser.tokens.at_line_end() {
                    self.operands(data, &[ty])?;
                    self.parser.tokens.expect(":")?;
                    self.edge()?;
                }
            }
            Op::Return => self.operands(data, &self.f.signature.result_types().collect::<Types>())?,
            _ => {}
        }
        Ok(matches!(
            data.op,
            Op::Select | Op::Opaque | Op::Load | Op::PtrAdd | Op::Insert | Op::Shuffle | Op::MaskedLoad
        )
        .then_some(ty))
    }

    /// `callee(TYPE operand, ..., TYPE operand) -> RESULTS`
    fn call(&mut self, data: &mut InstData) -> Result<Types> {
        self.operands(data, &[Type::Ptr])?;
        self.parser.tokens.expect("(")?;
        let (mut params, mut fixed_params) = (Vec::new(), None);
        while !self.parser.tokens.eat(")") {
            if !params.is_empty() || fixed_params.is_some() {
                self.parser.tokens.expect(",")?;
            }
            if fixed_params.is_none() && self.parser.tokens.eat("...") {
                fixed_params = Some(params.len() as u32);
            } else {
                let param = self.parser.param()?;
                data.args.push(self.operand(param.ty)?);
                params.push(param);
            }
        }
        let signature = crate::Signature { fixed_params, ..self.parser.finish_signature(params)? };
        let types = signature.result_types().collect();
        data.op = Op::Call(self.f.signatures.push(signature));
        Ok(types)
    }
}
