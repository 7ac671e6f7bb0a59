//! Writes a function's code.
//!
//! An `i1` is always 0 or 1. The bits of a local above an `i8` or an `i16` may hold anything, and are set only for the
//! operations that see them.

mod calls;
mod control;
mod memory;
mod values;
mod vectors;

use cranelift_entity::{EntitySet, SecondaryMap};
use flagmir_mir::analysis::Flow;
use flagmir_mir::target::Target;
use flagmir_mir::{Block, Function, Inst, Op, Result, Type, Value, VectorOp, ensure};
use rustc_hash::FxHashMap;
use wasm_encoder::Instruction::*;
use wasm_encoder::ValType;

use super::frame::Frame;
use super::link::Link;
use super::locals::Locals;
use super::opcodes::{self, Opcode};
use super::trees::Trees;
use super::{MAX_LOCALS, Wasm, reducible, simd, structure};

pub(super) struct Written {
    pub code: wasm_encoder::Function,
    pub calls_indirectly: bool,
}

struct Writer<'a> {
    wasm: &'a Wasm,
    link: &'a Link<'a>,
    f: &'a Function,
    flow: &'a Flow,
    frame: &'a Frame,
    trees: &'a Trees,
    locals: Locals,
    /// Narrow values whose locals are known to hold their zero extension.
    clean: EntitySet<Value>,
    /// The locals that hold the frame's address, and the stack pointer that the caller had.
    frame_pointer: u32,
    caller_stack: Option<u32>,
    /// Locals for the few instructions that need an operand twice.
    scratch: FxHashMap<(ValType, u8), u32>,
    /// How many constructs are open, and how many were outside each label that a branch names.
    depth: u32,
    label_depths: SecondaryMap<Block, [Option<u32>; 2]>,
    code: Vec<Opcode>,
}

pub(super) fn write(wasm: &Wasm, link: &Link, f: &Function, frame: &Frame) -> Result<Written> {
    check_legal(wasm, f)?;
    let flow = Flow::new(f);
    let reduced = reducible::reduced(f, &flow);
    let (f, flow) = reduced.as_ref().map_or((f, flow), |reduced| (reduced, Flow::new(reduced)));
    let (steps, trees) = (structure::steps(f, &flow), Trees::new(f, &flow));
    let mut writer = Writer {
        wasm,
        link,
        f,
        flow: &flow,
        frame,
        trees: &trees,
        locals: Locals::new(wasm, f, &steps, &trees),
        clean: values::clean_values(f, &flow),
        frame_pointer: 0,
        caller_stack: None,
        scratch: FxHashMap::default(),
        depth: 0,
        label_depths: SecondaryMap::new(),
        code: Vec::with_capacity(4 * f.insts.len()),
    };
    writer.prologue();
    writer.steps(&steps);
    let Writer { locals, mut code, .. } = writer;
    ensure!(locals.types.len() <= MAX_LOCALS, "a WebAssembly function has at most {MAX_LOCALS} live values");
    // Control never runs off the last construct, but validation does not know that.
    if matches!(code.last(), Some(End)) && !f.signature.results.is_empty() {
        code.push(Unreachable);
    }
    let declared = locals.types[f.signature.params.len()..].iter().copied();
    let mut function = wasm_encoder::Function::new_with_locals_types(declared);
    code.iter().chain([&End]).for_each(|instruction| _ = function.instruction(instruction));
    Ok(Written { code: function, calls_indirectly: code.iter().any(|opcode| matches!(opcode, CallIndirect { .. })) })
}

/// A pipeline may have been cut short, or have a pass of its user's after `expand`.
fn check_legal(wasm: &Wasm, f: &Function) -> Result<()> {
    let is_legal = |&value: &Value| match f.ty(value) {
        Type::Int(bits) => matches!(bits, 1 | 8 | 16 | 32 | 64),
        ty => simd::is_legal(ty),
    };
    let mut params = f.layout.iter().flat_map(|&block| &f[block].params);
    ensure!(params.all(is_legal), "a parameter is wider than any type of WebAssembly's");
    for (inst, data) in f.all_insts().map(|inst| (inst, &f[inst])) {
        let is_offset = |value: Value| f.ty(value) == wasm.traits.offset_type();
        let supports = |value: Value| wasm.supports(data.op, f.ty(value));
        let is_ready = match data.op {
            _ if let Some(operation) = VectorOp::of(f, inst) => simd::supports(operation),
            Op::Call(_) | Op::Barrier | Op::Jump | Op::Branch | Op::Return | Op::Trap => true,
            Op::PtrAdd | Op::IntToPtr => is_offset(data.args[data.args.len() - 1]),
            Op::PtrToInt => is_offset(data.results[0]),
            Op::FToSI | Op::FToUI => supports(data.results[0]),
            Op::Switch if !data.args[1..].iter().zip(0..).all(|(&case, at)| f.unsigned(case) == Some(at)) => false,
            _ => supports(data.args[0]),
        };
        let is_ready = is_ready && data.args.iter().chain(&data.results).all(is_legal);
        ensure!(is_ready, at data.place, "this `{}` must first be split and expanded for WebAssembly", data.op.name());
    }
    Ok(())
}

impl Writer<'_> {
    fn emit(&mut self, opcode: Opcode) {
        match (self.code.last_mut(), opcode) {
            (Some(last @ &mut LocalSet(set)), LocalGet(got)) if set == got => *last = LocalTee(set),
            (_, opcode) => self.code.push(opcode),
        }
    }

    fn emit_all<const N: usize>(&mut self, opcodes: [Opcode; N]) {
        opcodes.into_iter().for_each(|opcode| self.emit(opcode));
    }

    fn holder(&self, value: Value) -> ValType {
        self.wasm.holder(self.f.ty(value))
    }

    fn arithmetic(&mut self, op: Op, ty: Type) {
        self.emit(opcodes::arithmetic(op, self.wasm.holder(ty)).expect("the function was checked"));
    }

    fn constant(&mut self, ty: Type, bits: impl Into<i128>) {
        self.emit(opcodes::constant(self.wasm.holder(ty), bits.into()));
    }

    /// Applies an operation with a constant to the top of the stack.
    fn apply(&mut self, op: Op, ty: Type, constant: impl Into<i128>) {
        self.constant(ty, constant);
        self.arithmetic(op, ty);
    }

    /// One of the locals that hold nothing from one instruction to the next.
    fn scratch(&mut self, ty: ValType, number: u8) -> u32 {
        *self.scratch.entry((ty, number)).or_insert_with(|| self.locals.add(ty))
    }

    fn instructions(&mut self, block: Block) {
        let (f, trees) = (self.f, self.trees);
        f[block].insts.iter().filter(|&&inst| !trees.is_nested(inst)).for_each(|&inst| self.root(inst));
    }

    fn root(&mut self, inst: Inst) {
        let data = &self.f[inst];
        match data.op {
            Op::Jump | Op::Branch | Op::Switch | Op::Barrier => {}
            Op::Trap => self.emit(Unreachable),
            Op::Return => self.leave(inst),
            Op::Store => self.store(inst),
            Op::Call(signature) => self.call(inst, &self.f[signature]),
            Op::AddC | Op::SubB | Op::UMulW | Op::SMulW => self.wide_arithmetic(inst),
            _ => self.compute(inst),
        }
        for &result in data.results.iter().rev() {
            let local = self.locals.of(result);
            if local.is_some() && matches!(data.op, Op::Call(_)) && self.f.ty(result) == Type::I1 {
                self.apply(Op::And, Type::I1, 1);
            }
            self.emit(local.map_or(Drop, LocalSet));
        }
    }
}
