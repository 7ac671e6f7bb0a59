//! Functions: their local names, blocks, phis and terminators.

use flagmir_mir::analysis::Flow;
use flagmir_mir::{Block, Edge, Emit, Function, Inst, InstData, Op, Place, Result, Symbol, Value, Values, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attributes::{self, Convention, FunctionAttributes};
use super::call::Interface;
use super::cursor::Cursor;
use super::reader::{Operand, Reader, blank_function};
use super::types::Ty;

#[derive(Clone, Copy, Default)]
enum Meaning {
    #[default]
    Unseen,
    /// Its scalars start here in [`Locals::parts`].
    Value(Ty, u32),
    Label(Block),
}

#[derive(Clone, Copy, Default)]
struct Local {
    meaning: Meaning,
    is_defined: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name<'a> {
    Number(usize),
    Text(&'a str),
}

impl<'a> Name<'a> {
    #[inline]
    fn parse(cursor: &mut Cursor<'a>) -> Result<Self> {
        match cursor.small_number() {
            Some(number) => Ok(Name::Number(number as usize)),
            None => cursor.bare_name().map(Name::Text),
        }
    }
}

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Name::Number(number) => write!(out, "`%{number}`"),
            Name::Text(text) => write!(out, "`%{text}`"),
        }
    }
}

#[derive(Default)]
pub(super) struct Locals<'a> {
    numbered: Vec<Local>,
    named: FxHashMap<Name<'a>, Local>,
    parts: Vec<Value>,
    /// What a value or block without a name is called.
    next_number: usize,
    /// Names that were used before their definition.
    early_uses: Vec<(Name<'a>, Cursor<'a>)>,
    /// What the phis of the second block take from the first.
    incoming: FxHashMap<(Block, Block), Values>,
    /// Constant expressions among those, which the first block must compute.
    for_predecessors: Vec<(Block, Inst)>,
    /// Each label's block, and the block that has its terminator.
    spans: Vec<(Block, Block)>,
    /// Where each `invoke` unwinds to, and the landing pads that do more than abort.
    unwinds: Vec<(Block, Place)>,
    handlers: FxHashSet<Block>,
    /// Memory that is written and never read.
    pub sink: Option<Value>,
    may_have_dead_blocks: bool,
}

impl<'a> Locals<'a> {
    /// Higher numbers go in the map, so that a few bytes of text cannot ask for a huge table.
    const DENSE_NUMBERS: usize = 1 << 20;

    #[inline]
    fn entry(&mut self, name: Name<'a>) -> &mut Local {
        match name {
            Name::Number(number @ ..Self::DENSE_NUMBERS) => {
                if number >= self.numbered.len() {
                    self.numbered.resize(number + 64, Local::default());
                }
                &mut self.numbered[number]
            }
            _ => self.named.entry(name).or_default(),
        }
    }

    /// Marks a name, or else the next number, as defined, and gives what it was taken to mean until now.
    #[inline]
    fn define(&mut self, name: Option<Name<'a>>, meaning: Meaning, at: &Cursor) -> Result<Meaning> {
        let name = name.unwrap_or(Name::Number(self.next_number));
        if let Name::Number(number) = name {
            self.next_number = number + 1;
        }
        let earlier = std::mem::replace(self.entry(name), Local { meaning, is_defined: true });
        match (earlier.meaning, meaning) {
            _ if earlier.is_defined => Err(at.error(format!("{name} is defined twice"))),
            (Meaning::Unseen, _) | (Meaning::Label(_), Meaning::Label(_)) => Ok(earlier.meaning),
            (Meaning::Value(used, _), Meaning::Value(ty, _)) if used == ty => Ok(earlier.meaning),
            _ => Err(at.error(format!("{name} was used earlier with another type"))),
        }
    }
}

impl<'a> Reader<'a> {
    /// Reads the function `body` as the definition of the global `id`.
    pub fn read_function(&mut self, id: usize, body: usize, symbol: Symbol) -> Result<Function> {
        self.cursor = self.index.globals[body].definition;
        self.locals = Locals::default();
        let mut interface = Interface::new(Convention::parse(&mut self.cursor)?);
        let result = attributes::parse_param(&mut self.cursor, &mut self.types)?;
        let result_type = self.value_type()?;
        interface.set_result(&self.types, result_type, result);
        self.cursor.name(b'@')?;
        self.cursor.expect(b'(')?;
        let mut params = Vec::new();
        while !self.cursor.eat(b')') {
            if !params.is_empty() {
                self.cursor.expect(b',')?;
            }
            let start = self.cursor;
            if self.cursor.eat_word("...") {
                return Err(start.unsupported("defining a variadic function"));
            }
            let ty = self.value_type()?;
            let param = attributes::parse_param(&mut self.cursor, &mut self.types)?;
            let first = interface.signature.params.len();
            interface.add_param(&self.types, ty, param, self.index.triple);
            let name = if self.cursor.eat(b'%') { Some(Name::parse(&mut self.cursor)?) } else { None };
            params.push((name, ty, first..interface.signature.params.len(), start));
        }
        let attributes = FunctionAttributes::parse_supported(&mut self.cursor, &self.index.groups)?;
        self.cursor.expect(b'{')?;
        if let Some(error) = interface.refusal() {
            self.must_stay_internal.push((id, error.at(self.place).in_function(self.module.symbols[symbol].name())));
        }

        self.f = Function::new(symbol, interface.signature);
        (self.f.inline, self.f.place, self.block) = (attributes.inline(), self.place, self.f.entry());
        for (name, ty, range, start) in params {
            let passed = Values::from_slice(&self.f[self.block].params[range]);
            let operand = self.receive_value(ty, passed);
            self.define_value(name, operand, &start)?;
        }
        self.read_blocks(result_type)?;
        self.connect_blocks()?;
        let f = std::mem::replace(&mut self.f, blank_function());
        self.block = self.f.entry();
        Ok(f)
    }

    fn read_blocks(&mut self, result_type: Ty) -> Result<()> {
        let mut layout = Vec::new();
        while layout.is_empty() || !self.cursor.eat(b'}') {
            let label = self.open_block(layout.is_empty())?;
            (self.block, _) = (label, layout.push(label));
            while !self.instruction(label, result_type)? {
                if layout.last() != Some(&self.block) {
                    layout.push(self.block);
                }
            }
            self.locals.spans.push((label, self.block));
        }
        self.f.layout = layout;
        Ok(())
    }

    /// Reads a block's label, if it has one.
    fn open_block(&mut self, is_entry: bool) -> Result<Block> {
        let (start, mut after) = (self.cursor, self.cursor);
        let name = if start.peek() == b'%' { None } else { Name::parse(&mut after).ok().filter(|_| after.eat(b':')) };
        if name.is_some() {
            self.cursor = after;
        }
        let name = name.unwrap_or(Name::Number(self.locals.next_number));
        let block = match self.locals.entry(name).meaning {
            _ if is_entry => self.f.entry(),
            Meaning::Label(block) => block,
            _ => {
                self.locals.may_have_dead_blocks = true;
                self.f.add_block()
            }
        };
        self.locals.define(Some(name), Meaning::Label(block), &start)?;
        Ok(block)
    }

    /// Reads one instruction, and says whether it ended the block.
    fn instruction(&mut self, label: Block, result_type: Ty) -> Result<bool> {
        let start = self.cursor;
        if start.peek() == b'#' {
            // A debug record.
            self.cursor.skip_statement();
            return Ok(false);
        }
        match &self.source {
            None => self.place = start.place(),
            Some(source) if self.f.place.is_known() => {
                self.place = source.instruction_place(start.rest_of_line()).unwrap_or(self.place)
            }
            Some(_) => {}
        }
        let mut name = None;
        if self.cursor.eat(b'%') {
            name = Some(Name::parse(&mut self.cursor)?);
            self.cursor.expect(b'=')?;
        }
        let at = self.cursor;
        let opcode = self.cursor.word();
        let result = match opcode {
            "phi" => Some(self.phi(label)?),
            "load" => Some(self.read_load()?),
            "store" => self.read_store().map(|()| None)?,
            "call" => Some(self.read_call()?),
            "tail" | "notail" => self.cursor.expect_word("call").and_then(|()| self.read_call()).map(Some)?,
            "br" => self.branch().map(|()| None)?,
            "switch" => self.switch().map(|()| None)?,
            "ret" => self.ret(result_type).map(|()| None)?,
            "unreachable" => self.terminate(Op::Trap, &[], []).map(|()| None)?,
            // Only a landing pad leads here.
            "resume" => self.typed().and_then(|_| self.terminate(Op::Trap, &[], [])).map(|()| None)?,
            "alloca" => Some(self.alloca()?),
            "fence" => self.fence(&at).map(|()| None)?,
            "invoke" => Some(self.invoke()?),
            "landingpad" => Some(self.landing_pad()?),
            "" => return Err(at.expected("an instruction")),
            _ if self.cursor.peek() == b':' => return Err(at.error("the block before this label has no terminator")),
            _ => match self.operation(opcode)? {
                None => return Err(at.unsupported(format!("the instruction `{opcode}`"))),
                result => result,
            },
        };
        match (result.filter(|result| result.ty != Ty::VOID), name) {
            (Some(result), _) => self.define_value(name, result, &start)?,
            (None, Some(name)) => return Err(start.error(format!("{name} names an instruction that gives no value"))),
            (None, None) => {}
        }
        if self.cursor.eat(b',') {
            if self.cursor.peek() != b'!' && !self.cursor.eat_word("align") {
                return Err(self.cursor.expected("metadata"));
            }
            if opcode == "br"
                && let Some((_, rest)) = self.cursor.rest_of_line().split_once("!llvm.loop ")
            {
                let node = rest.split([',', ' ']).next().unwrap_or(rest);
                self.f[self.block].is_shaped = self.index.vectorised_loops.contains(node);
            }
            self.cursor.skip_statement();
        }
        Ok(matches!(opcode, "br" | "switch" | "ret" | "unreachable" | "invoke" | "resume"))
    }

    fn define_value(&mut self, name: Option<Name<'a>>, value: Operand, at: &Cursor) -> Result<()> {
        let meaning = Meaning::Value(value.ty, self.locals.parts.len() as u32);
        if let Meaning::Value(_, first) = self.locals.define(name, meaning, at)? {
            for (&placeholder, &part) in self.locals.parts[first as usize..].iter().zip(&value.parts) {
                self.f.replace(placeholder, part);
            }
        }
        self.locals.parts.extend_from_slice(&value.parts);
        Ok(())
    }

    /// Reads `%name`, which must be a value of this type.
    #[inline]
    pub fn local(&mut self, ty: Ty) -> Result<Values> {
        let start = self.cursor;
        self.cursor.expect(b'%')?;
        let name = Name::parse(&mut self.cursor)?;
        let first = match self.locals.entry(name).meaning {
            _ if self.depth > 0 => return Err(start.expected("a constant")),
            Meaning::Value(own, first) if own == ty => first as usize,
            Meaning::Unseen => {
                let first = self.locals.parts.len();
                self.locals.parts.extend(self.types.leaves(ty).iter().map(|leaf| self.f.placeholder(leaf.0)));
                self.locals.entry(name).meaning = Meaning::Value(ty, first as u32);
                self.locals.early_uses.push((name, start));
                first
            }
            _ => return Err(start.error(format!("{name} has another type"))),
        };
        Ok(Values::from_slice(&self.locals.parts[first..][..self.types[ty].parts as usize]))
    }

    fn label(&mut self) -> Result<Block> {
        let start = self.cursor;
        self.cursor.expect(b'%')?;
        let name = Name::parse(&mut self.cursor)?;
        match self.locals.entry(name).meaning {
            Meaning::Label(block) => Ok(block),
            Meaning::Value(..) => Err(start.error(format!("{name} is no label"))),
            Meaning::Unseen => {
                let block = self.f.add_block();
                self.locals.entry(name).meaning = Meaning::Label(block);
                self.locals.early_uses.push((name, start));
                Ok(block)
            }
        }
    }

    fn edge(&mut self) -> Result<Edge> {
        self.cursor.expect_word("label")?;
        Ok(Edge::new(self.label()?, &[]))
    }

    fn phi(&mut self, block: Block) -> Result<Operand> {
        if block == self.f.entry() || !self.f[block].insts.is_empty() {
            return Err(self.cursor.error("a `phi` must be at the start of a block other than the first"));
        }
        self.skip_flags();
        let (ty, first) = (self.value_type()?, self.f[block].params.len());
        let parts = self.types.leaves(ty).iter().map(|leaf| self.f.add_param(block, leaf.0)).collect();
        loop {
            self.cursor.expect(b'[')?;
            let value = self.value(ty)?;
            self.cursor.expect(b',')?;
            let from = self.label()?;
            self.cursor.expect(b']')?;
            self.locals.for_predecessors.extend(self.f[block].insts.drain(..).map(|inst| (from, inst)));
            // A block with several edges to here is listed once for each.
            let args = self.locals.incoming.entry((from, block)).or_default();
            if args.len() == first {
                args.extend_from_slice(&value);
            }
            if !self.cursor.eat_list_comma() {
                return Ok(Operand { ty, parts });
            }
        }
    }

    fn terminate(&mut self, op: Op, args: &[Value], edges: impl IntoIterator<Item = Edge>) -> Result<()> {
        self.emit(InstData::new(op, args), &[]);
        self.f[self.block].edges.extend(edges);
        Ok(())
    }

    /// Stops the program in the middle of a block, whose rest is then dead.
    pub fn trap_here(&mut self) -> Result<()> {
        self.terminate(Op::Trap, &[], [])?;
        (self.block, self.locals.may_have_dead_blocks) = (self.f.add_block(), true);
        Ok(())
    }

    fn branch(&mut self) -> Result<()> {
        if self.cursor.peek() == b'l' {
            let edge = self.edge()?;
            return self.terminate(Op::Jump, &[], [edge]);
        }
        let condition = self.typed_scalar()?;
        self.cursor.expect(b',')?;
        let if_true = self.edge()?;
        self.cursor.expect(b',')?;
        let if_false = self.edge()?;
        self.terminate(Op::Branch, &[condition], [if_true, if_false])
    }

    fn switch(&mut self) -> Result<()> {
        let mut args = vec![self.typed_scalar()?];
        self.cursor.expect(b',')?;
        let mut edges = vec![self.edge()?];
        self.cursor.expect(b'[')?;
        while !self.cursor.eat(b']') {
            args.push(self.typed_scalar()?);
            self.cursor.expect(b',')?;
            edges.push(self.edge()?);
        }
        self.terminate(Op::Switch, &args, edges)
    }

    fn ret(&mut self, result_type: Ty) -> Result<()> {
        let start = self.cursor;
        let result =
            if self.cursor.eat_word("void") { Operand { ty: Ty::VOID, parts: Values::new() } } else { self.typed()? };
        if result.ty != result_type {
            return Err(start.error("the function returns another type"));
        }
        let passed = self.pass_value(result);
        self.terminate(Op::Return, &passed, [])
    }

    /// A plain call, since we accept no handler that a program can go on from.
    fn invoke(&mut self) -> Result<Operand> {
        let result = self.read_call()?;
        self.cursor.expect_word("to")?;
        let edge = self.edge()?;
        self.cursor.expect_word("unwind")?;
        let pad = self.edge()?.to;
        self.locals.unwinds.push((pad, self.place));
        self.locals.may_have_dead_blocks = true;
        self.terminate(Op::Jump, &[], [edge])?;
        Ok(result)
    }

    /// An empty filter only promises that nothing unwinds through here.
    fn landing_pad(&mut self) -> Result<Operand> {
        let ty = self.value_type()?;
        while let clause @ ("cleanup" | "catch" | "filter") = self.cursor.peek_word() {
            self.cursor.pass(clause);
            if clause == "cleanup" || !self.typed()?.parts.is_empty() {
                self.locals.handlers.insert(self.block);
            }
        }
        Ok(Operand { ty, parts: self.zeros(ty) })
    }

    /// Turns the phis into arguments of edges.
    fn connect_blocks(&mut self) -> Result<()> {
        let (f, locals) = (&mut self.f, &mut self.locals);
        for (name, at) in std::mem::take(&mut locals.early_uses) {
            if !locals.entry(name).is_defined {
                return Err(at.error(format!("{name} is not defined")));
            }
        }
        if let Some(&(_, place)) = locals.unwinds.iter().find(|(pad, _)| locals.handlers.contains(pad)) {
            let advice = "use `-C panic=abort` or `-fno-exceptions`";
            bail!(at place, "an `invoke` whose `landingpad` cleans up or catches is not supported: {advice}");
        }
        for &(from, inst) in &locals.for_predecessors {
            f.insert_before_terminator(from, [inst]);
        }
        for &(label, last) in &locals.spans {
            for index in 0..f[last].edges.len() {
                let to = f[last].edges[index].to;
                if !f[to].params.is_empty() {
                    let args = locals.incoming.get(&(label, to)).filter(|args| args.len() == f[to].params.len());
                    let place = f[f.terminator(last)].place;
                    let Some(args) = args else { bail!(at place, "a `phi` has no value for this edge") };
                    f[last].edges[index].args = args.clone();
                }
            }
        }
        f.apply_replacements();
        if locals.may_have_dead_blocks {
            f.lay_out_in_order(&Flow::without_loop_blocks(f));
        }
        Ok(())
    }
}
