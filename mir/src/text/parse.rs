//! Reads a module's header, data, and function outlines.

use std::sync::Arc;

use super::VERSION;
use super::instruction::Body;
use super::lex::{Kind, Token, Tokens, parse_integer};
use crate::target::Target;
use crate::{
    Data, Error, Extension, Frame, Function, Inline, Item, Linkage, Module, Param, Phase, Result, Role, Signature,
    Symbol, Type, bail, ensure, verify,
};

/// Finds a target from its name and, if one is given, its CPU.
pub type FindTarget<'a> = &'a dyn Fn(&str, Option<&str>) -> Result<Arc<dyn Target>>;

/// Reads and verifies a module.
pub fn parse(text: &str, find_target: FindTarget) -> Result<Module> {
    let text = super::plain(text);
    let mut parser = Parser { tokens: Tokens::new(&text), module: Module::new() };
    parser.header(find_target)?;
    let mut declared = cranelift_entity::EntitySet::new();
    while parser.tokens.next.kind != Kind::End {
        declared.insert(parser.definition()?);
        parser.tokens.end_line()?;
    }
    if let Some((_, missing)) = parser.module.symbols.iter().find(|&(symbol, _)| !declared.contains(symbol)) {
        bail!(at missing.place, "`@{0}` is not defined; declare an outside symbol with `import @{0}`", missing.name());
    }
    verify::module(&parser.module)?;
    Ok(parser.module)
}

pub(super) struct Parser<'a> {
    pub tokens: Tokens<'a>,
    pub module: Module,
}

/// The bits of a constant of this type, as text spells it.
pub fn parse_constant(text: &str, ty: Type) -> Option<i128> {
    let ty = ty.lane();
    let is_bits = text.starts_with("0x");
    match ty {
        Type::F32 if !is_bits => text.parse::<f32>().ok().map(|value| value.to_bits().into()),
        Type::F64 if !is_bits => text.parse::<f64>().ok().map(|value| value.to_bits().into()),
        Type::Flag(_) => None,
        _ => parse_integer(text).and_then(|(negative, magnitude)| {
            let bits = ty.bits(64).min(128);
            let limit =
                if negative { 1 << (bits - 1) } else { u128::MAX >> (128 - bits) >> u8::from(ty.bits(64) > 128) };
            (magnitude <= limit).then_some(if negative { magnitude.wrapping_neg() } else { magnitude } as i128)
        }),
    }
}

pub(super) fn literal(token: Token, ty: Type) -> Result<i128> {
    let mismatch = || Error::new(format!("`{}` is not a constant of type {ty}", token.text)).at(token.place);
    parse_constant(token.text, ty).ok_or_else(mismatch)
}

impl<'a> Parser<'a> {
    fn header(&mut self, find_target: FindTarget) -> Result<()> {
        self.tokens.skip_newlines();
        let start = self.tokens.next.place;
        loop {
            let place = self.tokens.next.place;
            if self.tokens.eat("version") {
                let version: u32 = self.tokens.number("a version")?;
                ensure!(version == VERSION, at place, "this is MIR version {version}, but only version {VERSION} is known");
            } else if self.tokens.eat("phase") {
                let named = |name| Phase::ALL.into_iter().find(|phase| phase.name() == name);
                self.module.phase = self.tokens.take_as("`portable`, `machine` or `physical`", named)?;
            } else if self.tokens.eat("target") {
                let name = self.word_or_string("a target")?;
                let cpu = if self.tokens.eat("cpu") { Some(self.word_or_string("a CPU")?) } else { None };
                self.module.target = Some(find_target(&name, cpu.as_deref()).map_err(|error| error.at(place))?);
            } else if self.tokens.eat("pointer") {
                let width = |text: &str| text.parse().ok().filter(|bits| [16, 32, 64].contains(bits));
                self.module.pointer_bits = Some(self.tokens.take_as("16, 32 or 64", width)?);
            } else {
                let fits = self.module.phase == Phase::Portable || self.module.machine().is_some();
                ensure!(fits, at start, "the {} phase needs a `target` that has one", self.module.phase.name());
                return Ok(());
            }
            self.tokens.end_line()?;
        }
    }

    fn word_or_string(&mut self, what: &str) -> Result<String> {
        match self.tokens.next.kind {
            Kind::String => Ok(self.tokens.advance().name()?.into_owned()),
            _ => Ok(self.tokens.take(Kind::Word, what)?.text.to_owned()),
        }
    }

    pub fn symbol(&mut self) -> Result<Symbol> {
        let token = self.tokens.take(Kind::Symbol, "a symbol such as `@name`")?;
        let symbol = self.module.symbols.declare(&token.name()?);
        if !self.module.symbols[symbol].place.is_known() {
            self.module.symbols[symbol].place = token.place;
        }
        Ok(symbol)
    }

    fn definition(&mut self) -> Result<Symbol> {
        let linkage =
            Linkage::ALL.into_iter().find(|linkage| self.tokens.eat(linkage.name())).unwrap_or(Linkage::Public);
        if linkage == Linkage::Import {
            return self.symbol();
        }
        let keyword = |text| ["func", "data", "const"].contains(&text).then_some(text);
        let keyword = self.tokens.take_as("`func`, `data`, `const` or `import`", keyword)?;
        let (place, symbol) = (self.tokens.next.place, self.symbol()?);
        let known = &mut self.module.symbols[symbol];
        ensure!(known.linkage == Linkage::Import, at place, "`@{}` is defined twice", known.name());
        known.place = place;
        if keyword == "func" {
            let mut function = self.function(symbol)?;
            function.place = place;
            self.module.define(function, linkage);
        } else {
            let data = self.data(keyword == "data")?;
            self.module.symbols.define_data(symbol, linkage, data);
        }
        Ok(symbol)
    }

    fn data(&mut self, writable: bool) -> Result<Data> {
        let align = if self.tokens.eat("align") { self.tokens.number("an alignment")? } else { 8 };
        self.tokens.expect("=")?;
        let items = self.list(|parser| {
            let kind = parser.tokens.next.kind;
 Ok(match kind {
                Kind::String => Item::Bytes(parser.tokens.advance().bytes()?),
                Kind::Symbol => Item::Address(parser.symbol()?, parser.tokens.displacement()?),
                _ if parser.tokens.eat("zeros") => Item::Zeros(parser.tokens.number("a count of bytes")?),
                _ => {
                    let (place, ty) = (parser.tokens.next.place, parser.ty()?);
                    ensure!(ty != Type::Ptr && !ty.is_vector() && ty.bits(64) <= 128, at place, "data cannot hold a constant of type {ty}");
                    let bits = literal(parser.tokens.advance(), ty)? as u128 & (u128::MAX >> (128 - ty.bits(64)));
                    Item::Bytes(bits.to_le_bytes()[..ty.bytes(64) as usize].to_vec())
                }
            })
        })?;
        Ok(Data { items, align, writable })
    }

    /// `(item, item, ...)`
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.tokens.expect("(")?;
        let mut items = Vec::new();
        while self.tokens.next.text != ")" {
            items.push(item(self)?);
            self.tokens.skip_newlines();
            if !self.tokens.eat(",") {
                break;
            }
        }
        self.tokens.expect(")")?;
        Ok(items)
    }

    pub fn type_named(&self, name: &str) -> Option<Type> {
        match name {
            "f32" => Some(Type::F32),
            "f64" => Some(Type::F64),
            "ptr" => Some(Type::Ptr),
            _ if let Some(rest) = name.strip_prefix('v')
                && let Some((lanes, lane)) = rest.find(['i', 'f']).map(|at| rest.split_at(at)) =>
            {
                self.type_named(lane)?.times(lanes.parse().ok()?)
            }
            _ => match name.strip_prefix('i').and_then(|bits| bits.parse().ok()) {
                Some(bits @ 1..=Type::MAX_INT_BITS) => Some(Type::Int(bits)),
                _ if self.module.phase == Phase::Portable => None,
                _ => self.module.machine()?.table().unit_named(name).map(Type::Flag),
            },
        }
    }

    pub fn ty(&mut self) -> Result<Type> {
        let ty = self.type_named(self.tokens.next.text);
        let text = self.tokens.next.text;
        let too_wide =
            text.len() > 4 && text.strip_prefix('i').is_some_and(|bits| bits.bytes().all(|b| b.is_ascii_digit()));
        ensure!(ty.is_some() || !too_wide, at self.tokens.next.place, "integers have at most {} bits", Type::MAX_INT_BITS);
        self.tokens.take_as("a type", |_| ty)
    }

    /// A type with its attributes.
    pub fn param(&mut self) -> Result<Param> {
        let mut param = Param::from(self.ty()?);
        loop {
            if self.tokens.eat("zeroext") {
                param.extension = Extension::Zero;
            } else if self.tokens.eat("signext") {
                param.extension = Extension::Sign;
            } else if self.tokens.eat("noalias") {
                param.noalias = true;
            } else if self.tokens.eat("sret") {
                param.role = Role::StructReturn;
            } else if self.tokens.eat("group") {
                param.role = Role::Group { count: self.tokens.number("a count")? };
            } else if self.tokens.eat("wide") {
                param.role = Role::Wide { words: self.tokens.number("a count of words")? };
            } else if self.tokens.eat("byval") {
                let size = self.tokens.number("a size")?;
                self.tokens.expect("align")?;
                param.role = Role::ByVal { size, align: self.tokens.number("an alignment")? };
            } else {
                return Ok(param);
            }
        }
    }

    /// What follows the parameters of a function or a call: the results and the convention.
    pub fn finish_signature(&mut self, params: Vec<Param>) -> Result<Signature> {
        let results = match self.tokens.eat("->") {
            false => Vec::new(),
            true if self.tokens.next.text == "(" => self.list(Self::param)?,
            true => vec![self.param()?],
        };
        let convention =
            if self.tokens.eat("convention") { Some(self.word_or_string("a convention")?.into()) } else { None };
        Ok(Signature { params, results, fixed_params: None, convention })
    }

    fn function(&mut self, symbol: Symbol) -> Result<Function> {
        let named = self.module.phase != Phase::Physical;
        let mut names = Vec::new();
        let params = self.list(|parser| {
            let param = parser.param()?;
            if named {
                names.push(parser.tokens.take(Kind::Value, "a name such as `%x`")?);
            }
            Ok(param)
        })?;
        let mut f = Function::new(symbol, self.finish_signature(params)?);
        if self.tokens.eat("inline") {
            f.inline = Inline::Always;
        } else if self.tokens.eat("noinline") {
            f.inline = Inline::Never;
        }
        f.is_small = self.tokens.eat("small");
        if !named {
            let entry = f.entry();
            f[entry].params.clear();
            if self.tokens.eat("frame") {
                f.frame = Some(Frame { bytes: self.tokens.number("a size")? });
            }
        }
        self.tokens.skip_newlines();
        self.tokens.expect("{")?;
        self.tokens.end_line()?;
        Body::read(self, f, &names)
    }
}
