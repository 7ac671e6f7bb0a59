//! Lowers one POST function. Each of its names becomes a variable, and the builder makes SSA form of those.

use flagmir_mir::{Block, Builder, Emit, Error, Inline, Linkage, Module, Result, Type, Value, Variable, bail, ensure};
use rustc_hash::FxHashMap;

use super::abi::{Abi, SHAPE_AT};
use super::arithmetic::Arithmetic;
use super::ir::{DType, Function, Instruction, Name, Program, Terminator};
use super::number::Number;

/// What a function reads from an array's view.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Field {
    Origin,
    Length(u8),
    Stride(u8),
}

struct Body<'a> {
    b: Builder<'a>,
    abi: Abi,
    program: &'a Program,
    function: &'a Function,
    /// By name and part.
    variables: FxHashMap<(&'a str, usize), Variable>,
    blocks: FxHashMap<&'a str, Block>,
    /// A view never changes, so its fields are read once, in this block. None if an array's name is assigned to.
    preamble: Option<Block>,
    fields: FxHashMap<(&'a str, Field), Value>,
}

/// The private symbol of the function that has this number.
pub(super) fn symbol(function: &Function, number: usize) -> String {
    format!("{}.{number}", function.name)
}

pub(super) fn lower(
    module: &mut Module,
    abi: Abi,
    program: &Program,
    function: &Function,
    name: &str,
    inline: Inline,
) -> Result<()> {
    let mut b = Builder::new(module, name, abi.internal().signature_of(function));
    (b.function().inline, b.function().place) = (inline, function.known_place());
    b.set_place(function.known_place());
    let blocks = function.blocks.iter().map(|block| (block.label.as_str(), b.block())).collect();
    let assigns_array = |step: &Instruction| matches!(step, Instruction::AssignValue { target, .. } if target.is_array);
    let preamble =
        (!function.blocks.iter().flat_map(|block| &block.instructions).any(assigns_array)).then(|| b.current_block());
    let (variables, fields) = Default::default();
    let mut body = Body { b, abi, program, function, variables, blocks, preamble, fields };
    let lowered = body.all().and_then(|()| body.b.finish(Linkage::Private));
    lowered.map(drop).map_err(|error| match error.function() == Some(&function.name) {
        true => error,
        false => function.error("", error.message()),
    })
}

impl<'a> Body<'a> {
    fn all(&mut self) -> Result<()> {
        let (entry, mut params) = (self.b.current_block(), self.b.params().to_vec().into_iter());
        self.function.result.map_or(Ok(()), |dtype| self.check(dtype))?;
        for param in &self.function.params {
            if param.is_array {
                let variable = self.variable(param, 0)?;
                self.b.set(variable, params.next().expect("the signature has it"));
            } else {
                let number = self.abi.internal().receive(&mut self.b, param.dtype, &mut params);
                self.set(param, number)?;
            }
        }
        for block in &self.function.blocks {
            self.b.switch_to(self.block(&block.label)?);
            block.instructions.iter().try_for_each(|instruction| self.instruction(instruction))?;
            self.terminator(block.terminator.as_ref())?;
        }
        let first = self.block(self.function.blocks.first().map_or("", |block| &block.label))?;
        self.b.switch_to(entry);
        self.b.jump(first, &[]);
        Ok(())
    }

    fn check(&self, dtype: DType) -> Result<()> {
        let refusal = || self.function.error(&format!("{dtype:?}"), &format!("the type {dtype:?} is not supported"));
        if dtype.is_supported() { Ok(()) } else { Err(refusal()) }
    }

    fn block(&self, label: &str) -> Result<Block> {
        self.blocks.get(label).copied().ok_or_else(|| Error::new(format!("there is no block `{label}`")))
    }

    fn variable(&mut self, name: &'a Name, part: usize) -> Result<Variable> {
        self.check(name.dtype)?;
        let ty = if name.is_array { Type::Ptr } else { name.dtype.ty() };
        Ok(*self.variables.entry((&name.name, part)).or_insert_with(|| self.b.variable(ty)))
    }

    fn read(&mut self, name: &'a Name, part: usize) -> Result<Value> {
        let variable = self.variable(name, part)?;
        let (value, wanted) = (self.b.get(variable), if name.is_array { Type::Ptr } else { name.dtype.ty() });
        ensure!(self.b.ty(value) == wanted, "`{}` has two types", name.name);
        Ok(value)
    }

    fn get(&mut self, name: &'a Name) -> Result<Number> {
        if name.is_array {
            return Err(self.function.error(&name.name, &format!("the array `{}` is used as a number", name.name)));
        }
        let imaginary = name.dtype.is_complex().then(|| self.read(name, 1)).transpose()?;
        Ok(Number { dtype: name.dtype, value: self.read(name, 0)?, imaginary })
    }

    fn get_as(&mut self, name: &'a Name, dtype: DType) -> Result<Number> {
        self.check(dtype)?;
        Ok(self.get(name)?.to(&mut self.b, dtype))
    }

    fn set(&mut self, name: &'a Name, number: Number) -> Result<()> {
        for (part, value) in number.to(&mut self.b, name.dtype).parts().enumerate() {
            let variable = self.variable(name, part)?;
            self.b.set(variable, value);
        }
        Ok(())
    }

    fn view(&mut self, array: &'a Name) -> Result<Value> {
        if !array.is_array {
            return Err(self.function.error(&array.name, &format!("`{}` is not an array", array.name)));
        }
        self.read(array, 0)
    }

    fn field(&mut self, array: &'a Name, field: Field) -> Result<Value> {
        if let Some(&known) = self.fields.get(&(&array.name, field)) {
            return Ok(known);
        }
        let current = self.b.current_block();
        self.b.switch_to(self.preamble.unwrap_or(current));
        let (view, b) = (self.view(array)?, &mut self.b);
        let value = match field {
            Field::Origin => {
                let (data, offset) = (b.load(Type::Ptr, view, 0), b.load(Type::I64, view, self.abi.offset_at()));
                b.ptradd(data, offset)
            }
            Field::Length(axis) | Field::Stride(axis) => {
                let list = b.load(
                    Type::Ptr,
                    view,
                    if field == Field::Length(axis) { SHAPE_AT } else { self.abi.strides_at() },
                );
                b.load(Type::I64, list, 8 * i32::from(axis))
            }
        };
        b.switch_to(current);
        self.fields.extend(self.preamble.map(|_| ((array.name.as_str(), field), value)));
        Ok(value)
    }

    fn element(&mut self, array: &'a Name, index: &'a Name) -> Result<Value> {
        let (origin, bytes) = (self.field(array, Field::Origin)?, self.get_as(index, DType::Int64)?);
        Ok(self.b.ptradd(origin, bytes.value))
    }

    fn arithmetic(&mut self) -> Arithmetic<'_, 'a> {
        Arithmetic { b: &mut self.b, abi: self.abi }
    }

    fn instruction(&mut self, instruction: &'a Instruction) -> Result<()> {
        use Instruction::*;
        let whole = |value| Number::new(DType::Int64, value);
        let (result, number) = match instruction {
            Const { result, value } => {
                let part = |part| self.b.int(value.dtype.ty(), value.bits.get(part).copied().unwrap_or(0u64));
                (result, Number::from_parts(value.dtype, part))
            }
            BinOpInstr { result, op, left, right } => {
                let operands = [self.get(left)?, self.get(right)?];
                self.check(result.dtype)?;
                (result, self.arithmetic().binary(*op, operands, result.dtype)?)
            }
            UnaryOpInstr { result, op, operand } => {
                let operand = self.get(operand)?;
                (result, self.arithmetic().unary(*op, operand)?)
            }
            AssignValue { target, value } if target.is_array => {
                ensure!(target.dtype == value.dtype, "`{}` is assigned an array of another type", target.name);
                let (variable, view) = (self.variable(target, 0)?, self.view(value)?);
                self.b.set(variable, view);
                return Ok(());
            }
            Cast { result, operand } | AssignValue { target: result, value: operand } => (result, self.get(operand)?),
            Select { result, cond, if_true, if_false } => {
                let dtype =
                    if if_true.dtype == if_false.dtype { if_true.dtype } else { if_true.dtype.common(if_false.dtype) };
                let condition = self.get_as(cond, DType::Bool)?.value;
                let pairs: Vec<_> =
                    self.get_as(if_true, dtype)?.parts().zip(self.get_as(if_false, dtype)?.parts()).collect();
                (result, Number::from_parts(dtype, |part| self.b.select(condition, pairs[part].0, pairs[part].1)))
            }
            Call { result, func, args } => match (result, self.call(func, args)?) {
                (Some(result), Some(number)) => (result, number),
                _ => return Ok(()),
            },
            ArrayLoad { result, array, index } => {
                let pointer = self.element(array, index)?;
                (result, Number::load(&mut self.b, array.dtype, pointer))
            }
            ArrayStore { array, index, value } => {
                let pointer = self.element(array, index)?;
                self.get_as(value, array.dtype)?.store(&mut self.b, pointer);
                return Ok(());
            }
            ArrayDim { result, array, axis } => (result, whole(self.field(array, Field::Length(*axis))?)),
            ArrayStride { result, array, axis } => (result, whole(self.field(array, Field::Stride(*axis))?)),
        };
        self.set(result, number)
    }

    fn call(&mut self, name: &str, args: &'a [Name]) -> Result<Option<Number>> {
        if let ("__pp_len__", [array]) = (name, args) {
            return Ok(Some(Number::new(DType::Int64, self.field(array, Field::Length(0))?)));
        }
        let Some(&number) = self.function.callees.get(name) else {
            let args = args.iter().map(|arg| self.get(arg)).collect::<Result<Vec<_>>>()?;
            let answer = self.arithmetic().libm(name, &args);
            return answer.map(Some).map_err(|error| self.function.error(name, error.message()));
        };
        let Some(callee) = self.program.functions.get(number) else { bail!("there is no function number {number}") };
        let function = self.function;
        let mistake = |what: &str| Err(function.error(name, &format!("`{name}` is called with {what}")));
        if args.len() != callee.params.len() {
            return mistake("the wrong number of arguments");
        }
        let mut values = Vec::new();
        for (arg, param) in args.iter().zip(&callee.params) {
            match param.is_array {
                true if arg.dtype != param.dtype => return mistake("an array of another type"),
                true => values.push(self.view(arg)?),
                false => values.extend(self.get_as(arg, param.dtype)?.parts()),
            }
        }
        let (abi, address) = (self.abi.internal(), self.b.address_of(&symbol(callee, number)));
        let results = self.b.call(address, abi.signature_of(callee), &values);
        Ok(callee.result.map(|dtype| abi.receive(&mut self.b, dtype, &mut results.into_iter())))
    }

    fn terminator(&mut self, terminator: Option<&'a Terminator>) -> Result<()> {
        match (terminator, self.function.result) {
            (Some(Terminator::Branch { target }), _) => self.b.jump(self.block(target)?, &[]),
            (Some(Terminator::CondBranch { cond, true_target, false_target }), _) => {
                let condition = self.get_as(cond, DType::Bool)?.value;
                self.b.branch(condition, self.block(true_target)?, self.block(false_target)?);
            }
            (Some(Terminator::Return { value: Some(value) }), Some(dtype)) => {
                let parts: Vec<Value> = self.get_as(value, dtype)?.parts().collect();
                self.b.ret(&parts);
            }
            (_, None) => self.b.ret(&[]),
            // The function ends without its result.
            (_, Some(_)) => self.b.trap(),
        }
        Ok(())
    }
}
