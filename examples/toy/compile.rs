//! Parses the toy language and calls the builder, in one pass.
//!
//! ```text
//! program   = { "fn" name "(" names ")" block }
//! block     = "{" { statement } "}"
//! statement = "while" expression block | "if" expression block | "return" expression ";"
//!           | name [ "[" expression "]" ] "=" expression ";" | expression ";"
//! ```

use std::collections::HashMap;

use flagmir::mir::{Variable, bail, ensure};
use flagmir::{Builder, Emit, IntCond, Linkage, Module, Op, Place, Result, Signature, Type, Value};

const WORD: Type = Type::I64;
/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 5] = [&["<", "=="], &["&", "|", "^"], &["<<", ">>"], &["+", "-"], &["*", "**"]];
const MAX_NESTING: u32 = 200;

/// The tokens that are left, last first.
struct Tokens<'a>(Vec<(&'a str, Place)>);

impl<'a> Tokens<'a> {
    fn new(source: &'a str) -> Self {
        let mut tokens = Vec::new();
        for (number, line) in (1..).zip(source.lines()) {
            let code = line.split('#').next().unwrap_or_default();
            let mut rest = code.trim_start();
            while let Some(first) = rest.chars().next() {
                let length = match rest.find(|next: char| !next.is_ascii_alphanumeric() && next != '_') {
                    Some(0) if ["==", "<<", ">>", "**"].iter().any(|pair| rest.starts_with(pair)) => 2,
                    Some(0) => first.len_utf8(),
                    end => end.unwrap_or(rest.len()),
                };
                tokens.push((&rest[..length], Place::new(number, (code.len() - rest.len()) as u32 + 1)));
                rest = rest[length..].trim_start();
            }
        }
        tokens.reverse();
        Self(tokens)
    }

    fn peek(&self) -> (&'a str, Place) {
        self.0.last().copied().unwrap_or_default()
    }

    fn eat(&mut self, wanted: &str) -> bool {
        self.0.pop_if(|(token, _)| *token == wanted).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        ensure!(self.eat(wanted), at self.peek().1, "expected `{wanted}`");
        Ok(())
    }

    fn name(&mut self) -> Result<&'a str> {
        let (name, place) = self.0.pop().unwrap_or_default();
        ensure!(name.starts_with(char::is_alphabetic), at place, "expected a name");
        Ok(name)
    }

    /// Whether a list in parentheses, of which `count` items have been read, has another.
    fn list_continues(&mut self, count: usize) -> Result<bool> {
        if self.eat(")") {
            Ok(false)
        } else if count == 0 {
            Ok(true)
        } else {
            self.expect(",").map(|()| true)
        }
    }
}

pub fn program(source: &str) -> Result<Module> {
    let (mut tokens, mut module) = (Tokens::new(source), Module::new());
    while !tokens.0.is_empty() {
        tokens.expect("fn")?;
        let (name, mut params) = (tokens.name()?, Vec::new());
        tokens.expect("(")?;
        while tokens.list_continues(params.len())? {
            params.push(tokens.name()?);
        }
        let b = Builder::new(&mut module, name, signature(params.len()));
        let mut function = Function { b, tokens: &mut tokens, variables: HashMap::new(), nesting: 0 };
        for (index, param) in params.into_iter().enumerate() {
            function.assign(param, function.b.params()[index]);
        }
        function.block()?;
        let zero = function.b.int(WORD, 0);
        function.b.ret(&[zero]);
        function.b.finish(Linkage::Public)?;
    }
    Ok(module)
}

fn signature(params: usize) -> Signature {
    Signature::new(&vec![WORD; params], &[WORD])
}

struct Function<'a, 'b> {
    b: Builder<'b>,
    tokens: &'b mut Tokens<'a>,
    variables: HashMap<&'a str, Variable>,
    nesting: u32,
}

impl<'a> Function<'a, '_> {
    /// The builder turns variables into SSA form.
    fn assign(&mut self, name: &'a str, value: Value) {
        let variable = *self.variables.entry(name).or_insert_with(|| self.b.variable(WORD));
        self.b.set(variable, value);
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(self.nesting < MAX_NESTING, at self.tokens.peek().1, "this is nested too deeply");
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    fn block(&mut self) -> Result<()> {
        self.tokens.expect("{")?;
        while !self.tokens.eat("}") {
            self.b.set_place(self.tokens.peek().1);
            self.nested(Self::statement)?;
        }
        Ok(())
    }

    fn statement(&mut self) -> Result<()> {
        let is_loop = self.tokens.eat("while");
        if is_loop || self.tokens.eat("if") {
            let (test, body, after) = (self.b.block(), self.b.block(), self.b.block());
            self.b.jump(test, &[]);
            self.b.switch_to(test);
            let value = self.expression()?;
            let holds = self.b.icmp_imm(IntCond::Ne, value, 0);
            self.b.branch(holds, body, after);
            self.b.switch_to(body);
            self.block()?;
            self.b.jump(if is_loop { test } else { after }, &[]);
            self.b.switch_to(after);
            return Ok(());
        }
        if self.tokens.eat("return") {
            let (value, unreachable) = (self.expression()?, self.b.block());
            self.b.ret(&[value]);
            self.b.switch_to(unreachable);
        } else if self.tokens.0.iter().rev().nth(1).is_some_and(|second| second.0 == "(") {
            self.expression()?;
        } else {
            let (place, name) = (self.tokens.peek().1, self.tokens.name()?);
            let address = if self.tokens.eat("[") { Some(self.element(name, place)?) } else { None };
            self.tokens.expect("=")?;
            let value = self.expression()?;
            match address {
                Some(address) => self.b.store(value, address, 0),
                None => self.assign(name, value),
            }
        }
        self.tokens.expect(";")
    }

    fn expression(&mut self) -> Result<Value> {
        self.nested(|this| this.operation(0))
    }

    fn operation(&mut self, level: usize) -> Result<Value> {
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        let mut a = self.operation(level + 1)?;
        while let Some(&operator) = operators.iter().find(|operator| self.tokens.eat(operator)) {
            let b = self.operation(level + 1)?;
            a = match operator {
                "+" => self.b.add(a, b),
                "-" => self.b.sub(a, b),
                "*" => self.b.mul(a, b),
                "**" => self.b.umulw(a, b).1,
                "&" => self.b.and(a, b),
                "|" => self.b.or(a, b),
                "^" => self.b.xor(a, b),
                "<<" => self.b.shl(a, b),
                ">>" => self.b.lshr(a, b),
                _ => {
                    let holds = self.b.icmp(if operator == "<" { IntCond::Ult } else { IntCond::Eq }, a, b);
                    self.b.zext(holds, WORD)
                }
            };
        }
        Ok(a)
    }

    fn operand(&mut self) -> Result<Value> {
        let (token, place) = self.tokens.peek();
        if let Ok(number) = token.parse::<u64>() {
            self.tokens.eat(token);
            return Ok(self.b.int(WORD, number));
        }
        if self.tokens.eat("(") {
            let value = self.expression()?;
            return self.tokens.expect(")").map(|()| value);
        }
        let name = self.tokens.name()?;
        if self.tokens.eat("[") {
            let address = self.element(name, place)?;
            return Ok(self.b.load(WORD, address, 0));
        }
        if !self.tokens.eat("(") {
            return self.variable(name, place);
        }
        let mut args = Vec::new();
        while self.tokens.list_continues(args.len())? {
            args.push(self.expression()?);
        }
        let callee = self.b.address_of(name);
        Ok(self.b.call(callee, signature(args.len()), &args)[0])
    }

    fn variable(&mut self, name: &str, place: Place) -> Result<Value> {
        let Some(&variable) = self.variables.get(name) else { bail!(at place, "`{name}` has no value") };
        Ok(self.b.get(variable))
    }

    /// The address of `name[index]`, after its opening bracket.
    fn element(&mut self, name: &str, place: Place) -> Result<Value> {
        let (array, index) = (self.variable(name, place)?, self.expression()?);
        self.tokens.expect("]")?;
        let (start, offset) = (self.b.op(Op::IntToPtr, &[array], Type::Ptr), self.b.op_imm(Op::Mul, index, 8));
        Ok(self.b.ptradd(start, offset))
    }
}
