//! Writes a module as text. Values and blocks are numbered in order, so equal code prints equally.

use std::fmt::{self, Display, Formatter, Write, from_fn};

use cranelift_entity::SecondaryMap;

use super::VERSION;
use super::lex::is_name_byte;
use crate::op::Form;
use crate::target::{Opcode, Operand, Table};
use crate::{
    Block, Data, Def, Edge, Extension, Function, Inline, Inst, InstData, Item, Linkage, Module, Op, Param, Phase, Role,
    Signature, SlotKind, Symbol, Type, Value,
};

fn separated<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    from_fn(move |out| {
        let mut items = items.clone().into_iter().enumerate();
        items.try_for_each(|(index, item)| write!(out, "{}{item}", if index == 0 { "" } else { ", " }))
    })
}

fn quoted(bytes: &[u8]) -> impl Display {
    from_fn(move |out| {
        out.write_char('"')?;
        for &byte in bytes {
            match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => out.write_char(byte.into())?,
                _ => write!(out, "\\{byte:02x}")?,
            }
        }
        out.write_char('"')
    })
}

/// A name, in quotes unless it is one word.
fn word(name: &str) -> impl Display {
    let is_plain = name.bytes().all(is_name_byte) && name.starts_with(|first: char| !first.is_ascii_digit());
    from_fn(move |out| if is_plain { out.write_str(name) } else { quoted(name.as_bytes()).fmt(out) })
}

fn symbol(module: &Module, symbol: Symbol) -> impl Display {
    from_fn(move |out| write!(out, "@{}", word(module.symbols[symbol].name())))
}

fn displacement(offset: i64) -> impl Display {
    from_fn(move |out| match offset {
        0 => Ok(()),
        _ => write!(out, " {} {}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs()),
    })
}

fn param(param: &Param) -> impl Display {
    from_fn(move |out| {
        param.ty.fmt(out)?;
        match param.extension {
            Extension::None => {}
            Extension::Zero => out.write_str(" zeroext")?,
            Extension::Sign => out.write_str(" signext")?,
        }
        match param.role {
            Role::Plain => {}
            Role::ByVal { size, align } => write!(out, " byval {size} align {align}")?,
            Role::StructReturn => out.write_str(" sret")?,
            Role::Group { count } => write!(out, " group {count}")?,
            Role::Wide { words } => write!(out, " wide {words}")?,
        }
        out.write_str(if param.noalias { " noalias" } else { "" })
    })
}

fn signature_tail(signature: &Signature) -> impl Display {
    from_fn(move |out| {
        match signature.results.as_slice() {
            [] => {}
            [only] => write!(out, " -> {}", param(only))?,
            several => write!(out, " -> ({})", separated(several.iter().map(param)))?,
        }
        signature.convention.iter().try_for_each(|convention| write!(out, " convention {}", word(convention)))
    })
}

fn write_data(out: &mut Formatter, module: &Module, name: Symbol, data: &Data) -> fmt::Result {
    let items = data.items.iter().map(|item| {
        from_fn(move |out| match *item {
            Item::Bytes(ref bytes) => quoted(bytes).fmt(out),
            Item::Zeros(count) => write!(out, "zeros {count}"),
            Item::Address(to, offset) => write!(out, "{}{}", symbol(module, to), displacement(offset)),
        })
    });
    let (linkage, keyword) = (module.symbols[name].linkage.name(), if data.writable { "data" } else { "const" });
    writeln!(out, "{linkage} {keyword} {} align {} = ({})", symbol(module, name), data.align, separated(items))
}

impl Display for Module {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "version {VERSION}\nphase {}", self.phase.name())?;
        if let Some(target) = &self.target {
            writeln!(out, "target {} cpu {}", word(target.name()), word(target.cpu()))?;
        }
        if let Some(bits) = self.pointer_bits {
            writeln!(out, "pointer {bits}")?;
        }
        // By name, because reading numbers the symbols by first mention.
        let mut symbols: Vec<_> = self.symbols.iter().collect();
        symbols.sort_by_key(|(_, data)| data.name());
        for (name, definition) in symbols {
            match &definition.data {
                Some(data) => write_data(out, self, name, data)?,
                None if definition.linkage == Linkage::Import => writeln!(out, "import {}", symbol(self, name))?,
                None => {}
            }
        }
        self.functions.iter().try_for_each(|f| write!(out, "\n{}", FunctionText::new(self, f)))
    }
}

/// One function of a module, for display.
pub struct FunctionText<'a> {
    module: &'a Module,
    f: &'a Function,
    value_numbers: SecondaryMap<Value, u32>,
    block_numbers: SecondaryMap<Block, u32>,
}

impl<'a> FunctionText<'a> {
    pub fn new(module: &'a Module, f: &'a Function) -> Self {
        let mut value_numbers = SecondaryMap::with_default(u32::MAX);
        let mut block_numbers = SecondaryMap::with_default(u32::MAX);
        let mut next = 0..;
        for (number, &block) in f.layout.iter().enumerate() {
            block_numbers[block] = number as u32;
            let results = f[block].insts.iter().flat_map(|&inst| &f[inst].results);
            let named = f[block].params.iter().chain(results).filter(|&&value| f.reg(value).is_none());
            named.zip(&mut next).for_each(|(&value, number)| value_numbers[value] = number);
        }
        Self { module, f, value_numbers, block_numbers }
    }

    fn table(&self) -> &Table {
        self.module.machine().expect("machine code has a target").table()
    }

    fn ty(&self, value: Value) -> impl Display {
        from_fn(move |out| match self.f.ty(self.f.resolve(value)) {
            Type::Flag(unit) => out.write_str(self.table().units[unit.index()]),
            ty => ty.fmt(out),
        })
    }

    fn value(&self, value: Value) -> impl Display {
        let value = self.f.resolve(value);
        from_fn(move |out| match self.f.def(value) {
            Def::Const(_) => self.write_constant(out, value),
            Def::Symbol(name) => symbol(self.module, name).fmt(out),
            Def::Slot(slot) => write!(out, "${}", slot.as_u32()),
            Def::Reg(reg) => out.write_str(self.table().registers[reg.index()].name),
            _ => write!(out, "%{}", self.value_numbers[value]),
        })
    }

    fn write_constant(&self, out: &mut Formatter, value: Value) -> fmt::Result {
        let (signed, bits) = (self.f.signed(value).unwrap_or(0), self.f.unsigned(value).unwrap_or(0));
        let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits as u64));
        match self.f.ty(value).lane() {
            Type::F32 if single.is_finite() => write!(out, "{single:?}"),
            Type::F64 if double.is_finite() => write!(out, "{double:?}"),
            Type::F32 | Type::F64 => write!(out, "{bits:#x}"),
            Type::I1 => bits.fmt(out),
            _ if signed > 0xffff => write!(out, "{signed:#x}"),
            _ => signed.fmt(out),
        }
    }

    fn values(&self, values: &[Value]) -> impl Display {
        separated(values.iter().map(|&value| self.value(value)))
    }

    fn typed(&self, value: Value) -> impl Display {
        from_fn(move |out| write!(out, "{} {}", self.ty(value), self.value(value)))
    }

    fn edge(&self, edge: &Edge) -> impl Display {
        from_fn(move |out| {
            write!(out, "b{}", self.block_numbers[edge.to])?;
            if edge.args.is_empty() { Ok(()) } else { write!(out, "({})", self.values(&edge.args)) }
        })
    }

    fn address(&self, data: &InstData, base: Value, index: Option<Value>) -> impl Display {
        from_fn(move |out| {
            write!(out, "[{}", self.value(base))?;
            if let Some(index) = index.filter(|&index| !self.f.is_zero(index)) {
                write!(out, " + {}*{}", self.value(index), data.scale)?;
            }
            write!(out, "{}]", displacement(data.offset.into()))
        })
    }

    fn write_inst(&self, out: &mut Formatter, inst: Inst, edges: &[Edge]) -> fmt::Result {
        let data = &self.f[inst];
        let results = data.results.iter().map(|&result| {
            let is_typed = matches!(data.op, Op::Machine(_)) && self.f.ty(result) != Type::I64;
            from_fn(move |out| match is_typed {
                true => write!(out, "{}:{}", self.value(result), self.ty(result)),
                false => self.value(result).fmt(out),
            })
        });
        let (equals, volatile) =
            (if data.results.is_empty() { "" } else { " = " }, if data.volatile { "volatile " } else { "" });
        write!(out, "    {}{equals}{volatile}", separated(results))?;
        match data.op {
            Op::Machine(opcode) => self.write_machine(out, opcode, data, edges)?,
            _ => self.write_portable(out, data, edges)?,
        }
        out.write_char('\n')
    }

    fn write_machine(&self, out: &mut Formatter, opcode: Opcode, data: &InstData, edges: &[Edge]) -> fmt::Result {
        let row = self.table().row(opcode);
        row.name.iter().try_for_each(|part| out.write_str(part))?;
        let mut separator = " ";
        let mut item = |item: &dyn Display| write!(out, "{}{item}", std::mem::replace(&mut separator, ", "));
        for (at, operand) in row.placed_args() {
            let arg = self.f.resolve(data.args[at]);
            match operand {
                Operand::Mem(_) => item(&self.address(data, arg, Some(data.args[at + 1])))?,
                _ if self.f.signed(arg).is_some() && self.f.ty(arg) != Type::I64 => item(&self.typed(arg))?,
                _ => item(&self.value(arg))?,
            }
        }
        data.args[row.value_args()..].iter().try_for_each(|&flag| item(&self.value(flag)))?;
        edges.iter().try_for_each(|edge| item(&self.edge(edge)))
    }

    fn write_portable(&self, out: &mut Formatter, data: &InstData, edges: &[Edge]) -> fmt::Result {
        let args = data.args.as_slice();
        out.write_str(data.op.name())?;
        match data.op {
            Op::ICmp(cond) => write!(out, " {} {} {}", cond.name(), self.ty(args[0]), self.values(args)),
            Op::FCmp(cond) => write!(out, " {} {} {}", cond.name(), self.ty(args[0]), self.values(args)),
            op if op.form() == Form::Convert => write!(out, " {} to {}", self.typed(args[0]), self.ty(data.results[0])),
            Op::Select => write!(out, " {} {}", self.ty(args[1]), self.values(args)),
            Op::Load => write!(out, " {} {}", self.ty(data.results[0]), self.address(data, args[0], None)),
            Op::Store => write!(out, " {}, {}", self.typed(args[0]), self.address(data, args[1], None)),
            Op::MaskedLoad | Op::MaskedStore => {
                let (ty, at) = (self.ty(*data.results.first().unwrap_or(&args[0])), args.len() - 1);
                write!(out, " {ty} {}, {}", self.values(&args[..at]), self.address(data, args[at], None))
            }
            Op::PtrAdd | Op::MemCopy | Op::MemMove | Op::MemSet => {
                write!(out, " {}, {}", self.values(&args[..args.len() - 1]), self.typed(args[args.len() - 1]))
            }
            Op::Call(signature) => {
                let signature = &self.f[signature];
                let spell = |(kind, &arg)| format!("{} {}", param(kind), self.value(arg));
                let mut items: Vec<String> = signature.params.iter().zip(&args[1..]).map(spell).collect();
                signature.fixed_params.iter().for_each(|&fixed| items.insert(fixed as usize, "...".into()));
                write!(out, " {}({}){}", self.value(args[0]), items.join(", "), signature_tail(signature))
            }
            Op::Jump => write!(out, " {}", self.edge(&edges[0])),
            Op::Branch => write!(out, " {}, {}, {}", self.value(args[0]), self.edge(&edges[0]), self.edge(&edges[1])),
            Op::Switch => {
                write!(out, " {}, {}", self.typed(args[0]), self.edge(&edges[0]))?;
                let mut cases = args[1..].iter().zip(&edges[1..]);
                cases.try_for_each(|(&case, edge)| write!(out, ",\n        {}: {}", self.value(case), self.edge(edge)))
            }
            _ if args.is_empty() => Ok(()),
            Op::Return => write!(out, " {}", self.values(args)),
            _ => write!(out, " {} {}", self.ty(args[0]), self.values(args)),
        }
    }

    fn write_head(&self, out: &mut Formatter) -> fmt::Result {
        let f = self.f;
        let params = f.signature.params.iter().enumerate().map(|(index, kind)| {
            from_fn(move |out| match self.module.phase {
                Phase::Physical => param(kind).fmt(out),
                _ => write!(out, "{} {}", param(kind), self.value(f[f.entry()].params[index])),
            })
        });
        let (linkage, name) = (self.module.symbols[f.symbol].linkage.name(), symbol(self.module, f.symbol));
        write!(out, "{linkage} func {name}({}){}", separated(params), signature_tail(&f.signature))?;
        match f.inline {
            Inline::Auto => {}
            Inline::Always => out.write_str(" inline")?,
            Inline::Never => out.write_str(" noinline")?,
        }
        out.write_str(if f.is_small { " small" } else { "" })?;
        f.frame.iter().try_for_each(|frame| write!(out, " frame {}", frame.bytes))?;
        out.write_str(" {\n")?;
        for (slot, data) in &f.slots {
            write!(out, "    ${} = slot {} align {}", slot.as_u32(), data.size, data.align)?;
            match data.kind {
                SlotKind::Local => writeln!(out)?,
                SlotKind::Incoming(offset) => writeln!(out, " incoming {offset}")?,
                SlotKind::Outgoing(offset) => writeln!(out, " outgoing {offset}")?,
            }
        }
        Ok(())
    }
}

impl Display for FunctionText<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.write_head(out)?;
        for (number, &block) in self.f.layout.iter().enumerate() {
            let data = &self.f[block];
            write!(out, "b{number}")?;
            if number > 0 && !data.params.is_empty() {
                write!(out, "({})", separated(data.params.iter().map(|&param| self.typed(param))))?;
            }
            out.write_str(if data.is_cold { ": cold" } else { ":" })?;
            out.write_str(if data.is_shaped { " shaped" } else { "" })?;
            if data.align == 0 { writeln!(out) } else { writeln!(out, " align {}", data.align) }?;
            for (at, &inst) in data.insts.iter().enumerate() {
                self.write_inst(out, inst, if at + 1 == data.insts.len() { &data.edges } else { &[] })?;
            }
        }
        out.write_str("}\n")
    }
}
