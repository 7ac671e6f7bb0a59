//! Calls, prologues and returns.

use flagmir_mir::{Def, Extension, Inst, Op, Param, Role, Signature, Type, Value};
use wasm_encoder::Instruction::*;

use super::{Writer, opcodes};
use crate::wasm::frame::{Outgoing, STACK_ALIGN, promoted};
use crate::wasm::link::{Callee, STACK_POINTER};

impl Writer<'_> {
    pub(super) fn prologue(&mut self) {
        let (f, extent, pointer) = (self.f, self.frame.extent, self.wasm.holder(Type::Ptr));
        for &param in f[f.entry()].params.iter().filter(|&&param| f.ty(param) == Type::I1) {
            if let Some(local) = self.locals.of(param) {
                self.emit_all([LocalGet(local), I32Const(1), I32And, LocalSet(local)]);
            }
        }
        if !self.frame.exists() {
            return;
        }
        let realigns = extent.align > STACK_ALIGN;
        self.frame_pointer = self.locals.add(pointer);
        self.caller_stack = (realigns && !self.frame.is_leaf).then(|| self.locals.add(pointer));
        self.emit(GlobalGet(STACK_POINTER));
        self.code.extend(self.caller_stack.map(LocalTee));
        self.apply(Op::Sub, Type::Ptr, extent.bytes);
        if realigns {
            self.apply(Op::And, Type::Ptr, -i128::from(extent.align));
        }
        self.emit(LocalSet(self.frame_pointer));
        // Nothing else runs while a leaf does, so it can use the memory below the stack pointer.
        if !self.frame.is_leaf {
            self.emit_all([LocalGet(self.frame_pointer), GlobalSet(STACK_POINTER)]);
        }
    }

    pub(super) fn leave(&mut self, inst: Inst) {
        let f = self.f;
        f.signature.results.iter().zip(&f[inst].args).for_each(|(result, &value)| self.pass(result, value));
        if self.frame.exists() && !self.frame.is_leaf {
            match self.caller_stack {
                Some(local) => self.emit(LocalGet(local)),
                None => self.push_frame_address(self.frame.extent.bytes),
            }
            self.emit(GlobalSet(STACK_POINTER));
        }
        self.emit(Return);
    }

    /// The host sees all 32 bits of a narrow integer, so one is extended even if its signature does not ask.
    fn pass(&mut self, param: &Param, value: Value) {
        self.push_extended(value, self.holder(value), param.extension == Extension::Sign);
    }

    pub(super) fn call(&mut self, inst: Inst, signature: &Signature) {
        let (f, ty) = (self.f, self.link.type_number(signature));
        let callee = f.arg(inst, 0);
        let known = if let Def::Symbol(symbol) = f.def(callee) { Some(self.link.callee(symbol, ty)) } else { None };
        let writes_memory = matches!(known, Some(Callee::Instruction(MemoryCopy { .. } | MemoryFill(_))));
        let first_argument = writes_memory.then(|| self.scratch(self.wasm.holder(Type::Ptr), 0));
        self.push_arguments(signature, &f[inst].args[1..], first_argument);
        match known {
            Some(Callee::Function(number)) => self.emit(Call(number)),
            Some(Callee::Instruction(opcode)) => self.emit(opcode),
            Some(Callee::Undefined) => self.emit(Unreachable),
            None => {
                self.push(callee);
                self.code.extend(self.wasm.is_memory64().then_some(I32WrapI64));
                self.emit(CallIndirect { type_index: ty, table_index: 0 });
            }
        }
        self.code.extend(first_argument.map(LocalGet));
    }

    /// Leaves a copy of the first argument in `first`, if that is given.
    fn push_arguments(&mut self, signature: &Signature, args: &[Value], mut first: Option<u32>) {
        let outgoing = Outgoing::new(signature, self.wasm.traits.pointer_bits);
        let (fixed, mut copies) = (args.len() - outgoing.extra.len(), outgoing.copies.iter());
        for (index, (param, &arg)) in signature.params.iter().zip(args).enumerate() {
            let in_memory = index.checked_sub(fixed).map(|extra| outgoing.extra[extra]);
            in_memory.into_iter().for_each(|_| self.push_frame_address(0));
            if let Role::ByVal { size, .. } = param.role {
                let &copy = copies.next().expect("each `byval` argument has a place");
                self.push_frame_address(copy);
                self.push(arg);
                self.constant(Type::Ptr, size);
                self.emit(opcodes::MEMORY_COPY);
                self.push_frame_address(copy);
            } else {
                self.pass(param, arg);
            }
            let stored = self.wasm.numeric(promoted(param.ty));
            self.code.extend(in_memory.map(|offset| opcodes::store(stored, self.wasm.holder(stored), offset)));
            self.code.extend(first.take().map(LocalTee));
        }
        match signature.fixed_params {
            Some(_) if outgoing.extra.is_empty() => self.constant(Type::Ptr, 0),
            Some(_) => self.push_frame_address(0),
            None => {}
        }
    }
}
