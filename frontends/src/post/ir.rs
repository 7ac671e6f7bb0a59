//! postpyc's IR, as `export.py` writes it. It is not SSA, and its blocks are in no particular order.

use std::collections::BTreeMap;

use flagmir_mir::{Error, Place};
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Program {
    pub error: Option<Failure>,
    #[serde(default)]
    pub functions: Vec<Function>,
    /// Public names, with their functions' numbers.
    #[serde(default)]
    pub exports: Vec<(String, usize)>,
}

#[derive(Deserialize)]
pub(super) struct Failure {
    pub message: String,
    pub file: String,
    pub place: [u32; 2],
}

/// An error's place is in the main file, whose name here is empty, so one elsewhere goes into the message.
pub(super) fn error_at(message: &str, file: &str, [line, column]: [u32; 2]) -> Error {
    match file {
        "" => Error::new(message).at(Place::new(line, column)),
        _ => Error::new(format!("{file}:{line}:{column}: {message}")),
    }
}

#[derive(Deserialize)]
pub(super) struct Function {
    pub name: String,
    pub doc: Option<String>,
    pub file: String,
    pub place: [u32; 2],
    /// Where each name first occurs in the definition.
    pub mentions: BTreeMap<String, [u32; 2]>,
    /// Those of the source, then one for each core dimension.
    pub params: Vec<Name>,
    pub result: Option<DType>,
    /// The POST functions that it calls. Any other callee is in libm.
    pub callees: BTreeMap<String, usize>,
    pub layout: Option<Layout>,
    pub blocks: Vec<Block>,
}

impl Function {
    /// An error where the definition first has this name, or else at its start.
    pub fn error(&self, name: &str, message: &str) -> Error {
        error_at(message, &self.file, *self.mentions.get(name).unwrap_or(&self.place)).in_function(&self.name)
    }

    pub fn known_place(&self) -> Place {
        if self.file.is_empty() { Place::new(self.place[0], self.place[1]) } else { Place::default() }
    }
}

/// The core dimensions of each operand of a ufunc.
#[derive(Deserialize)]
pub(super) struct Layout {
    pub inputs: Vec<Vec<String>>,
    pub outputs: Vec<Vec<String>>,
    pub dimensions: Vec<String>,
}

/// A type of POST Python.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum DType {
    Bool,
    Int8,
    UInt8,
    Int16,
    UInt16,
    // From here to `Float64`, C's usual conversions take the later of two types.
    Int32,
    UInt32,
    Int64,
    UInt64,
    Float32,
    Float64,
    Complex64,
    Complex128,
    Float16,
    Str,
    Bytes,
}

#[derive(Deserialize)]
pub(super) struct Name {
    pub name: String,
    pub dtype: DType,
    pub is_array: bool,
}

#[derive(Deserialize)]
pub(super) struct Block {
    pub label: String,
    pub instructions: Vec<Instruction>,
    pub terminator: Option<Terminator>,
}

#[derive(Deserialize)]
pub(super) struct Literal {
    pub dtype: DType,
    /// Of each part.
    pub bits: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    #[serde(rename = "FDIV")]
    FloorDiv,
    Mod,
    Pow,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Unary {
    Neg,
    Not,
    Abs,
}

#[derive(Deserialize)]
#[serde(tag = "kind")]
pub(super) enum Instruction {
    Const { result: Name, value: Literal },
    BinOpInstr { result: Name, op: Binary, left: Name, right: Name },
    UnaryOpInstr { result: Name, op: Unary, operand: Name },
    Cast { result: Name, operand: Name },
    Select { result: Name, cond: Name, if_true: Name, if_false: Name },
    AssignValue { target: Name, value: Name },
    Call { result: Option<Name>, func: String, args: Vec<Name> },
    // An index counts bytes.
    ArrayLoad { result: Name, array: Name, index: Name },
    ArrayStore { array: Name, index: Name, value: Name },
    ArrayDim { result: Name, array: Name, axis: u8 },
    ArrayStride { result: Name, array: Name, axis: u8 },
}

#[derive(Deserialize)]
#[serde(tag = "kind")]
pub(super) enum Terminator {
    Return { value: Option<Name> },
    Branch { target: String },
    CondBranch { cond: Name, true_target: String, false_target: String },
}
