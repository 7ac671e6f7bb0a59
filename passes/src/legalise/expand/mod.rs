//! Rewrites each operation that the target does not support in terms of simpler ones, until it supports them all.
//!
//! ```text
//!                               %x = zext i8 %a to i32
//! %q = udiv i8 %a, %b     =>    %y = zext i8 %b to i32
//!                               %z = udiv i32 %x, %y
//!                               %q = trunc i32 %z to i8
//! ```
//!
//! It needs the types that `split_wide` leaves. No expansion branches on a value, or divides one, unless the original
//! did. The target is asked about an operation with the type of its first operand; for a `select`, a `load` or a
//! conversion from a float, with that of its result. It is not asked about calls, barriers, and terminators other than
//! `switch`. A `switch` that remains has the cases 0, 1, 2 and so on, in order.

mod floats;
mod integers;
mod memory;
mod narrow;
mod switch;

use flagmir_mir::target::{Target, Timing};
use flagmir_mir::{Emit, Error, Function, Inst, Op, Place, Result, Sequence, Symbols, Type, Value, Values, VectorOp};

use super::{bits_of, fold, has_odd_offset, resize_offset, widest_bits};
use crate::{Context, Goal};

/// No expansion nests this deeply unless it is going round in a circle.
const MAX_DEPTH: u32 = 12;

pub fn expand(f: &mut Function, cx: &mut Context) -> Result<()> {
    let (target, offset_type) = (cx.target, cx.traits().offset_type());
    let needs_work = |f: &Function, inst: Inst| {
        f[inst].op == Op::Switch || !is_supported(f, inst, target) || has_odd_offset(f, inst, offset_type)
    };
    if !f.all_insts().any(|inst| needs_work(f, inst)) {
        return Ok(());
    }
    let (out, goal, timing) = (Sequence::new(f, Place::default()), cx.settings.goal, cx.timing());
    let mut expander = Expander { out, target, symbols: cx.symbols, goal, timing, depth: 0, failure: None };
    for at in 0..expander.out.f.layout.len() {
        let block = expander.out.f.layout[at];
        for inst in std::mem::take(&mut expander.out.f[block].insts) {
            let f = &*expander.out.f;
            expander.out.place = f[inst].place;
            match f[inst].op {
                Op::Switch => expander.switch(inst, block),
                _ if needs_work(f, inst) => expander.instruction(inst),
                _ => expander.append(inst),
            }
        }
        // A switch has filled its own blocks.
        expander.out.f[block].insts.append(&mut expander.out.insts);
    }
    expander.failure.map_or(Ok(()), Err)?;
    // A switch may have lost edges, and an expansion may have a result that nothing wants.
    cx.ordered_flow(f);
    f.remove_dead_code(None);
    Ok(())
}

/// The type with which the target is asked about an operation.
fn subject(op: Op, first_operand: Type, result: Type) -> Type {
    match op {
        Op::Select | Op::Load | Op::FToSI | Op::FToUI | Op::FConvert => result,
        Op::Bitcast if first_operand.is_float() => result,
        _ => first_operand,
    }
}

#[inline]
fn is_supported(f: &Function, inst: Inst, target: &dyn Target) -> bool {
    let data = &f[inst];
    if matches!(data.op, Op::Call(_) | Op::Barrier | Op::Jump | Op::Branch | Op::Return | Op::Trap) {
        return true;
    }
    if let Some(operation) = VectorOp::of(f, inst) {
        return target.supports_vector(operation);
    }
    let first = f.ty(data.args[0]);
    target.supports(data.op, subject(data.op, first, data.results.first().map_or(first, |&result| f.ty(result))))
}

/// Emits any operation: one that is not supported is expanded at once, so expansions can use each other.
struct Expander<'a> {
    out: Sequence<'a>,
    target: &'a dyn Target,
    symbols: &'a mut Symbols,
    goal: Goal,
    timing: Timing,
    depth: u32,
    failure: Option<Error>,
}

impl Emit for Expander<'_> {
    fn function(&mut self) -> &mut Function {
        self.out.f
    }

    fn append(&mut self, inst: Inst) {
        self.out.append(inst);
    }

    fn place(&self) -> Place {
        self.out.place
    }

    fn op(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        if let Some(value) = fold::known(self.out.f, op, args, ty) {
            return value;
        }
        let subject = subject(op, self.ty(args[0]), ty);
        if self.supports(op, subject) {
            return self.out.op(op, args, ty);
        }
        let expansion = |this: &mut Self| match op {
            Op::SIToF | Op::UIToF => this.int_to_float(op, args[0], ty),
            Op::FToSI | Op::FToUI => this.float_to_int(op, args[0], ty),
            _ if subject.is_float() => this.float_formula(op, args, subject),
            _ if subject == Type::Ptr => this.on_addresses(op, args),
            _ => this
                .on_bits(op, args, subject)
                .or_else(|| this.in_supported_width(op, args, subject))
                .or_else(|| this.integer_formula(op, args, ty)),
        };
        self.attempt(op, subject, expansion).unwrap_or_else(|| self.int(ty, 0))
    }

    fn op_pair(&mut self, op: Op, args: &[Value], types: [Type; 2]) -> (Value, Value) {
        if self.supports(op, types[0]) {
            return self.out.op_pair(op, args, types);
        }
        let expansion = |this: &mut Self| match op {
            Op::AddC | Op::SubB => Some(this.carry_by_compares(op, args[0], args[1], args[2])),
            _ => {
                this.product_in_wider_type(op, args[0], args[1]).or_else(|| this.product_formula(op, args[0], args[1]))
            }
        };
        self.attempt(op, types[0], expansion).unwrap_or_else(|| types.map(|ty| self.int(ty, 0)).into())
    }
}

impl Expander<'_> {
    fn supports(&self, op: Op, ty: Type) -> bool {
        self.target.supports(op, ty)
    }

    /// Runs an expansion, and notes a failure if there is none. The outermost operation gets the blame.
    fn attempt<T>(&mut self, op: Op, ty: Type, expansion: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.failure.is_some() {
            return None;
        }
        self.depth += 1;
        let result = if self.depth < MAX_DEPTH { expansion(self) } else { None };
        self.depth -= 1;
        if result.is_none() || self.failure.is_some() {
            let message = format!("the target `{}` cannot do `{}` on {ty}", self.target.name(), op.name());
            self.failure = Some(Error::new(message).at(self.place()));
        }
        result
    }

    fn instruction(&mut self, inst: Inst) {
        if let Some(VectorOp { op, from, to, .. }) = VectorOp::of(self.out.f, inst) {
            self.attempt(op, if from.is_vector() { from } else { to }, |_| None::<()>);
            return;
        }
        let offset_type = self.target.traits().offset_type();
        if has_odd_offset(self.out.f, inst, offset_type) {
            if let Some(value) = resize_offset(self, inst, offset_type) {
                return self.out.f.replace(self.out.f.result(inst), value);
            }
            if is_supported(self.out.f, inst, self.target) {
                return self.append(inst);
            }
        }
        let f = &*self.out.f;
        let (op, args): (Op, Values) = (f[inst].op, f[inst].args.iter().map(|&arg| f.resolve(arg)).collect());
        match (op, &f[inst].results[..]) {
            (Op::Load | Op::Store, _) => self.access(inst),
            (_, []) => self.bulk_memory(inst),
            (_, &[result]) => {
                let value = self.op(op, &args, f.ty(result));
                self.out.f.replace(result, value);
            }
            (_, results) => {
                let results = [results[0], results[1]];
                let (first, second) = self.op_pair(op, &args, results.map(|result| f.ty(result)));
                self.out.f.replace(results[0], first);
                self.out.f.replace(results[1], second);
            }
        }
    }

    /// The narrowest legal integer of at least `bits` bits for which the target has the operation.
    fn supported_type(&self, op: Op, bits: u16) -> Option<Type> {
        let widths = std::iter::successors(Some(bits.next_power_of_two().max(8)), |bits| bits.checked_mul(2));
        let legal = widths.take_while(|&bits| bits <= widest_bits(self.target.traits()));
        legal.map(Type::Int).find(|&ty| self.supports(op, ty) || op == Op::Mul && self.supports(Op::UMulW, ty))
    }

    fn width(&self, value: Value) -> u16 {
        bits_of(self.out.f.ty(value))
    }
}
