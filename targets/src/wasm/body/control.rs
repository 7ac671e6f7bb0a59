//! Constructs, branches, and the copies on edges.

use flagmir_mir::analysis::Entry;
use flagmir_mir::{Block, Edge, IntCond, Op, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wasm_encoder::Instruction::{
    Br, BrIf, BrTable, Else, End, I32WrapI64, If, LocalGet, LocalSet, LocalTee, Loop, Select,
};
use wasm_encoder::{BlockType, Instruction, ValType};

use super::Writer;
use crate::wasm::structure::{Label, Step, label};

/// Values, and the locals that they go to.
type Copies = SmallVec<[(Value, u32); 4]>;

impl<'a> Writer<'a> {
    pub(super) fn steps(&mut self, steps: &[Step]) {
        for &step in steps {
            match step {
                Step::Go(_, Some(label)) | Step::GoIf(_, label) => *self.label_depth(label) = Some(0),
                Step::Table(block) => {
                    self.entries(block).for_each(|entry| *self.label_depth(label(self.f, self.flow, entry)) = Some(0))
                }
                _ => {}
            }
        }
        for &step in steps {
            match step {
                Step::Open(label) | Step::End(Some(label)) if self.label_depth(label).is_none() => {}
                Step::Open(label) => {
                    *self.label_depth(label) = Some(self.depth);
                    self.open(if matches!(label, Label::Again(_)) { Loop } else { Instruction::Block });
                }
                Step::If(entry) => {
                    self.test(entry);
                    self.open(If);
                }
                Step::Else => self.emit(Else),
                Step::End(_) => self.close(),
                Step::Code(block) => self.instructions(block),
                Step::Go(entry, label) => self.go(&self.copies(entry), label),
                Step::GoIf(entry, label) => self.go_if(entry, label),
                Step::Table(block) => self.table(block),
            }
        }
    }

    fn entries(&self, block: Block) -> impl Iterator<Item = Entry> + use<> {
        (0..self.f[block].edges.len() as u32).map(move |edge| Entry { block, edge })
    }

    fn edge(&self, entry: Entry) -> &'a Edge {
        &self.f[entry.block].edges[entry.edge as usize]
    }

    fn label_depth(&mut self, label: Label) -> &mut Option<u32> {
        match label {
            Label::Before(block) => &mut self.label_depths[block][0],
            Label::Again(block) => &mut self.label_depths[block][1],
        }
    }

    /// The operand of a branch to the label.
    fn distance(&mut self, label: Label) -> u32 {
        self.depth - 1 - self.label_depth(label).expect("a label that is named is written")
    }

    fn open(&mut self, construct: fn(BlockType) -> Instruction<'static>) {
        self.emit(construct(BlockType::Empty));
        self.depth += 1;
    }

    fn close(&mut self) {
        self.code.pop_if(|last| matches!(last, Else));
        self.emit(End);
        self.depth -= 1;
    }

    /// Pushes whether a branch takes this edge.
    fn test(&mut self, entry: Entry) {
        self.condition(self.f.arg(self.f.terminator(entry.block), 0), entry.edge == 0);
    }

    fn copies(&self, entry: Entry) -> Copies {
        let edge = self.edge(entry);
        let copy = |(&arg, &param)| Some((self.f.resolve(arg), self.locals.of(param)?));
        let all = edge.args.iter().zip(&self.f[edge.to].params).filter_map(copy);
        all.filter(|&(arg, local)| self.locals.of(arg) != Some(local)).collect()
    }

    /// The copies go by the operand stack, so that all are read before any is written.
    fn go(&mut self, copies: &Copies, label: Option<Label>) {
        copies.iter().for_each(|&(arg, _)| self.push(arg));
        copies.iter().rev().for_each(|&(_, local)| self.emit(LocalSet(local)));
        if let Some(label) = label {
            let distance = self.distance(label);
            self.emit(Br(distance));
        }
    }

    fn go_if(&mut self, entry: Entry, label: Label) {
        let copies = self.copies(entry);
        self.test(entry);
        if copies.is_empty() {
            let distance = self.distance(label);
            return self.emit(BrIf(distance));
        }
        self.open(If);
        self.go(&copies, Some(label));
        self.close();
    }

    /// A `br_table`. Each distinct edge that has copies gets a `block` to make them after.
    fn table(&mut self, block: Block) {
        let mut stubs: Vec<(Copies, Label)> = Vec::new();
        let mut known = FxHashMap::default();
        let mut target = |entry: Entry| {
            let (copies, label, edge) = (self.copies(entry), label(self.f, self.flow, entry), self.edge(entry));
            if copies.is_empty() {
                return Err(label);
            }
            Ok(*known.entry((edge.to, &edge.args)).or_insert_with(|| {
                stubs.push((copies, label));
                stubs.len() as u32 - 1
            }))
        };
        let targets: Vec<Result<u32, Label>> = self.entries(block).map(&mut target).collect();
        stubs.iter().for_each(|_| self.open(Instruction::Block));
        let mut distances: Vec<u32> =
            targets.iter().map(|target| target.unwrap_or_else(|label| self.distance(label))).collect();
        let (default, value) = (distances.remove(0), self.f.arg(self.f.terminator(block), 0));
        if self.f.ty(value) == Type::I64 {
            let (whole, cases) = (self.scratch(ValType::I64, 0), distances.len() as u32);
            self.push(value);
            self.emit_all([LocalTee(whole), I32WrapI64]);
            self.constant(Type::I32, cases);
            self.emit(LocalGet(whole));
            self.apply(Op::ICmp(IntCond::Ult), Type::I64, cases);
            self.emit(Select);
        } else {
            self.push(value);
        }
        self.emit(BrTable(distances.into(), default));
        for (copies, label) in stubs {
            self.close();
            self.go(&copies, Some(label));
        }
    }
}
