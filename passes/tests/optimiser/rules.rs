//! Builds programs from the left side of every rewrite rule, with random types and constants, and checks them against
//! the interpreter. Many just miss the rule's pattern or its conditions, so that it must not fire.

use std::collections::HashMap;

use cranelift_isle::ast::{Def, Pattern};
use cranelift_isle::lexer::Lexer;
use flagmir_mir::{Builder, Emit, IntCond, Linkage, Module, Op, Signature, Type, Value};
use flagmir_testkit::random::{Dice, ENTRY, interpret, seeds};

use crate::support::run;

/// Each leaf of a pattern is loaded from a cell of this size, and results are stored to the first two.
const CELL: usize = 32;
const CELLS: usize = 12;

const SAME_TYPE: &[Op] = &[
    Op::Add,
    Op::Sub,
    Op::Mul,
    Op::UDiv,
    Op::SDiv,
    Op::URem,
    Op::SRem,
    Op::And,
    Op::Or,
    Op::Xor,
    Op::Shl,
    Op::LShr,
    Op::AShr,
    Op::RotL,
    Op::RotR,
    Op::Bswap,
    Op::FNeg,
];

struct Instance<'a> {
    b: Builder<'a>,
    dice: &'a mut Dice,
    /// The few types of this instance, so that they often agree.
    types: [Type; 3],
    bound: HashMap<String, Value>,
    cells: usize,
    last_count: i128,
}

fn term(pattern: &Pattern) -> Option<(&str, &[Pattern])> {
    match pattern {
        Pattern::Term { sym, args, .. } => Some((&sym.0, args)),
        Pattern::BindPattern { subpat, .. } => term(subpat),
        _ => None,
    }
}

impl Instance<'_> {
    fn constant(&mut self, ty: Type) -> Value {
        let number = self.dice.integer(ty.bits(64));
        self.b.int(ty, number)
    }

    /// A variable, often with some of its bits known.
    fn leaf(&mut self, ty: Type) -> Value {
        self.cells += 1;
        let value = self.b.load(ty, self.b.params()[0], (CELL * (self.cells % CELLS)) as i32);
        if !ty.is_int() || self.dice.percent(40) {
            return value;
        }
        let (op, constant) =
            (self.dice.pick(&[Op::And, Op::And, Op::LShr, Op::LShr, Op::Shl, Op::Or]), self.constant(ty));
        self.b.op(op, &[value, constant], ty)
    }

    fn build(&mut self, pattern: &Pattern, ty: Type) -> Value {
        match pattern {
            Pattern::Var { var, .. } | Pattern::BindPattern { var, .. } => {
                let value = match (self.bound.get(&var.0), pattern) {
                    (Some(&value), _) if self.dice.percent(90) => value,
                    (_, Pattern::BindPattern { subpat, .. }) => self.build(subpat, ty),
                    _ if var.0 == "k" || self.dice.percent(10) => self.constant(ty),
                    _ => self.leaf(ty),
                };
                *self.bound.entry(var.0.clone()).or_insert(value) = value;
                value
            }
            Pattern::Term { sym, args, .. } => self.operation(&sym.0, args, ty)[0],
            _ => self.leaf(ty),
        }
    }

    /// The type for operands that the result does not fix.
    fn free_type(&mut self, operand: &Pattern) -> Type {
        match term(operand) {
            Some(("bit", _)) if self.dice.percent(85) => Type::I1,
            Some(("ptradd" | "inttoptr", _)) => Type::Ptr,
            _ => self.dice.pick(&self.types),
        }
    }

    fn operation(&mut self, name: &str, args: &[Pattern], ty: Type) -> Vec<Value> {
        let width = i128::from(ty.bits(64));
        let plain = name.strip_prefix('b').filter(|rest| ["and", "or", "xor"].contains(rest)).unwrap_or(name);
        let same_type = SAME_TYPE.iter().copied().find(|op| op.name() == plain);
        let converts = [Op::ZExt, Op::SExt, Op::Trunc, Op::PtrToInt, Op::IntToPtr, Op::Bitcast]
            .into_iter()
            .find(|op| op.name() == name);
        let value = match (name, args) {
            ("is", [Pattern::ConstInt { val, .. }]) if self.dice.percent(90) => self.b.int(ty, *val),
            ("const" | "narrow_const" | "is" | "int", _) => self.constant(ty),
            ("power_of_two", _) => self.b.int(ty, 1i128 << self.dice.below(width.min(128) as u32)),
            ("count", _) => {
                let any = i128::from(self.dice.below(width as u32));
                self.last_count = self.dice.pick(&[any, any, width - 1, width - self.last_count]);
                self.b.int(ty, self.last_count)
            }
            ("bit" | "typed" | "variable", _) => self.leaf(ty),
            ("bnot", [x]) => {
                let x = self.build(x, ty);
                self.b.not(x)
            }
            ("neg", [x]) => {
                let x = self.build(x, ty);
                self.b.neg(x)
            }
            ("binary", [kind, operands @ ..]) => {
                let is_shift = term(kind).unwrap().0 == "shift";
                let op = self.dice.pick(if is_shift { &SAME_TYPE[10..15] } else { &SAME_TYPE[7..10] });
                return self.operation(op.name(), operands, ty);
            }
            ("icmp", [_, operands @ ..]) => {
                let (equality, any) = (self.dice.pick(&IntCond::ALL[..2]), self.dice.pick(IntCond::ALL));
                let cond = self.dice.pick(&[equality, any]);
                return self.operation(cond.name(), operands, ty);
            }
            (_, [x, y]) if let Some(cond) = IntCond::named(name) => {
                let ty = self.free_type(if term(x).is_some() { x } else { y });
                let [x, y] = [x, y].map(|operand| self.build(operand, ty));
                self.b.icmp(cond, x, y)
            }
            ("select", [c, x, y]) => {
                let [c, x, y] = [self.build(c, Type::I1), self.build(x, ty), self.build(y, ty)];
                self.b.select(c, x, y)
            }
            ("ptradd", [p, x]) => {
                let offset_type = self.dice.pick(&[Type::I64, Type::I64, self.types[0]]);
                let [p, x] = [self.build(p, Type::Ptr), self.build(x, offset_type)];
                self.b.ptradd(p, x)
            }
            ("addc" | "subb" | "umulw" | "smulw", _) => {
                let operands: Vec<_> =
                    args.iter().zip([ty, ty, Type::I1]).map(|(operand, ty)| self.build(operand, ty)).collect();
                let op = [Op::AddC, Op::SubB, Op::UMulW, Op::SMulW].into_iter().find(|op| op.name() == name).unwrap();
                return <[Value; 2]>::from(self.b.op_pair(
                    op,
                    &operands,
                    [ty, if args.len() == 3 { Type::I1 } else { ty }],
                ))
                .into();
            }
            (_, [_, x]) if let Some(op) = converts => {
                let from = match op {
                    Op::PtrToInt => Type::Ptr,
                    Op::Bitcast => {
                        if ty.is_int() {
                            Type::F64
                        } else {
                            Type::I64
                        }
                    }
                    _ => self.free_type(x),
                };
                let x = self.build(x, from);
                self.b.op(op, &[x], ty)
            }
            _ => {
                let op = same_type.unwrap_or_else(|| panic!("this test must be taught `{name}`"));
                let operands = &args[usize::from(matches!(op, Op::Bswap | Op::FNeg))..];
                let operands: Vec<_> = operands.iter().map(|operand| self.build(operand, ty)).collect();
                self.b.op(op, &operands, ty)
            }
        };
        vec![value]
    }
}

/// A program that computes the pattern, if the random types fit it.
fn instantiate(root: &Pattern, dice: &mut Dice) -> Option<Module> {
    let types = [(); 3].map(|()| Type::Int(dice.pick(&[1, 2, 3, 4, 8, 8, 16, 32, 64, 64, 64, 127, 128, 129, 192])));
    let ty = dice.pick(&[types[0], types[0], types[0], Type::I1, Type::Ptr, Type::F64]);
    let mut module = Module::new();
    let b = Builder::new(&mut module, ENTRY, Signature::new(&[Type::Ptr], &[]));
    let mut instance = Instance { b, dice, types, bound: HashMap::new(), cells: 0, last_count: 1 };
    let (name, args) = term(root).unwrap();
    for (cell, result) in instance.operation(name, args, ty).into_iter().enumerate() {
        instance.b.store(result, instance.b.params()[0], (CELL * cell) as i32);
    }
    instance.b.ret(&[]);
    instance.b.finish(Linkage::Public).ok()?;
    Some(module)
}

fn check(before: &Module, dice: &mut Dice) {
    let mut after = before.clone();
    run(&["simplify"], &mut after).unwrap_or_else(|error| panic!("{before}{error}"));
    for _ in 0..8 {
        let width = dice.pick(&[4, 8, 64, 128]);
        let cell = |_| {
            let number = dice.integer(width);
            [number.to_le_bytes(), (number >> 127).to_le_bytes()].concat()
        };
        let mut expected: Vec<u8> = (0..CELLS).flat_map(cell).collect();
        let mut actual = expected.clone();
        if interpret(before, &mut expected).is_ok() {
            assert!(interpret(&after, &mut actual).is_ok() && actual == expected, "{before}{after}differ");
        }
    }
}

#[test]
fn each_rule_and_its_near_misses_keep_their_meaning() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/portable/simplify/rules");
    let mut rules = 0;
    for file in std::fs::read_dir(folder).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for def in cranelift_isle::parser::parse(Lexer::new(0, &text).unwrap()).unwrap() {
            let Def::Rule(rule) = def else { continue };
            let Some(("simplify" | "simplify_pair", [_, root])) = term(&rule.pattern) else { continue };
            for seed in seeds(200) {
                let mut dice = Dice(seed << 20 | rule.pos.offset as u64);
                let program = (0..100_000).find_map(|_| instantiate(root, &mut dice));
                check(&program.unwrap_or_else(|| panic!("no types fit {root:?}")), &mut dice);
            }
            rules += 1;
        }
    }
    assert!(rules > 100);
}
