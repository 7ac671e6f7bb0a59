//! Builds portable functions. Mistakes do not panic: they come back from [`Builder::finish`].

use cranelift_entity::EntityRef;

use crate::ssa::{Variable, Variables};
use crate::{
    Block, Edge, Emit, Error, Function, Inst, InstData, Linkage, Module, Op, Phase, Place, Result, Signature, SlotKind,
    Symbol, Type, Value, verify,
};

/// Writes one function into a module. [`Emit`] has the operations.
///
/// ```
/// use flagmir_mir::{Builder, Emit, IntCond, Linkage, Module, Op, Signature, Type};
///
/// let mut module = Module::new();
/// let mut b = Builder::new(&mut module, "triangle", Signature::new(&[Type::I64], &[Type::I64]));
/// let (n, sum) = (b.variable(Type::I64), b.variable(Type::I64));
/// let (body, done) = (b.block(), b.block());
/// b.set(n, b.params()[0]);
/// b.jump(body, &[]);
///
/// b.switch_to(body);
/// let (count, so_far) = (b.get(n), b.get(sum));
/// let (total, next) = (b.add(so_far, count), b.op_imm(Op::Sub, count, 1));
/// b.set(sum, total);
/// b.set(n, next);
/// let more = b.icmp_imm(IntCond::Sgt, next, 0);
/// b.branch(more, body, done);
///
/// b.switch_to(done);
/// b.ret(&[total]);
/// b.finish(Linkage::Public)?;
/// # Ok::<(), flagmir_mir::Error>(())
/// ```
pub struct Builder<'m> {
    module: &'m mut Module,
    f: Function,
    block: Block,
    place: Place,
    variables: Variables,
    mistake: Option<Error>,
}

impl<'m> Builder<'m> {
    /// Starts a function, in its entry block.
    pub fn new(module: &'m mut Module, name: &str, signature: Signature) -> Self {
        let f = Function::new(module.symbols.declare(name), signature);
        Self { module, block: f.entry(), f, place: Place::default(), variables: Variables::default(), mistake: None }
    }

    pub fn module(&mut self) -> &mut Module {
        self.module
    }

    pub fn params(&self) -> &[Value] {
        &self.f[self.f.entry()].params
    }

    /// Says where in your source the next instructions come from, for errors and remarks.
    pub fn set_place(&mut self, place: Place) {
        self.place = place;
    }

    pub fn block(&mut self) -> Block {
        self.f.add_block()
    }

    pub fn block_param(&mut self, block: Block, ty: Type) -> Value {
        if self.owns(block) { self.f.add_param(block, ty) } else { self.f.constant(ty, 0) }
    }

    pub fn current_block(&self) -> Block {
        self.block
    }

    /// Later instructions go to the end of this block.
    pub fn switch_to(&mut self, block: Block) {
        if self.owns(block) {
            self.block = block;
        }
    }

    /// A variable that can be assigned anywhere. It is zero until then.
    pub fn variable(&mut self, ty: Type) -> Variable {
        self.variables.declare(ty)
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        let given = self.ty(value);
        match self.variables.ty(variable) {
            Some(ty) if ty == given => self.variables.write(self.block, variable, value),
            Some(ty) => self.note(format!("a variable of type {ty} is assigned a value of type {given}")),
            None => self.note("a variable of another function is assigned"),
        }
    }

    pub fn get(&mut self, variable: Variable) -> Value {
        if self.variables.ty(variable).is_none() {
            self.note("a variable of another function is read");
            return self.bool(false);
        }
        self.variables.read(&mut self.f, self.block, variable)
    }

    /// The address of new memory in the function's frame.
    pub fn stack_slot(&mut self, size: u32, align: u32) -> Value {
        self.f.add_slot(size, align, SlotKind::Local)
    }

    /// The address of a function or global of this module, or else of an import.
    pub fn address_of(&mut self, name: &str) -> Value {
        let symbol = self.module.symbols.declare(name);
        self.f.symbol_address(symbol)
    }

    pub fn jump(&mut self, to: Block, args: &[Value]) {
        self.terminate(Op::Jump, &[], [Edge::new(to, args)]);
    }

    /// A branch to blocks that take no arguments.
    pub fn branch(&mut self, condition: Value, if_true: Block, if_false: Block) {
        self.branch_with(condition, Edge::new(if_true, &[]), Edge::new(if_false, &[]));
    }

    pub fn branch_with(&mut self, condition: Value, if_true: Edge, if_false: Edge) {
        self.terminate(Op::Branch, &[condition], [if_true, if_false]);
    }

    pub fn switch(&mut self, value: Value, cases: impl IntoIterator<Item = (i128, Edge)>, default: Edge) {
        let (mut args, mut edges) = (vec![value], vec![default]);
        for (case, edge) in cases {
            args.push(self.int_like(value, case));
            edges.push(edge);
        }
        self.terminate(Op::Switch, &args, edges);
    }

    pub fn ret(&mut self, results: &[Value]) {
        self.terminate(Op::Return, results, []);
    }

    pub fn trap(&mut self) {
        self.terminate(Op::Trap, &[], []);
    }

    /// Checks the function and adds it to the module.
    pub fn finish(self, linkage: Linkage) -> Result<Symbol> {
        let Self { module, mut f, variables, mistake, .. } = self;
        let symbol = f.symbol;
        let complete = || {
            mistake.map_or(Ok(()), Err)?;
            crate::ensure!(module.phase == Phase::Portable, "the module is no longer portable");
            crate::ensure!(linkage != Linkage::Import, "a definition cannot be an import");
            crate::ensure!(module.symbols[symbol].linkage == Linkage::Import, "the name is already defined");
            // A block that was never filled is no mistake unless an edge leads to it.
            let entry = f.entry();
            f.layout.retain(|&block| block == entry || !f.blocks[block].insts.is_empty());
            verify::shape(&f, module)?;
            variables.finish(&mut f);
            verify::function(&f, module)
        };
        complete().map_err(|error| error.in_function(module.symbols[symbol].name()))?;
        module.define(f, linkage);
        Ok(symbol)
    }

    fn terminate(&mut self, op: Op, args: &[Value], edges: impl IntoIterator<Item = Edge>) {
        self.emit(InstData::new(op, args), &[]);
        self.f[self.block].edges = edges.into_iter().collect();
    }

    fn owns(&mut self, block: Block) -> bool {
        if !self.f.blocks.is_valid(block) {
            self.note("a block of another function is used");
        }
        self.f.blocks.is_valid(block)
    }

    fn note(&mut self, mistake: impl Into<String>) {
        self.mistake.get_or_insert_with(|| Error::new(mistake).at(self.place));
    }
}

impl Emit for Builder<'_> {
    fn function(&mut self) -> &mut Function {
        &mut self.f
    }

    fn append(&mut self, inst: Inst) {
        self.f[self.block].insts.push(inst);
    }

    fn place(&self) -> Place {
        self.place
    }

    fn ty(&mut self, value: Value) -> Type {
        if value.index() < self.f.value_count() {
            return self.f.ty(value);
        }
        self.note("a value of another function is used");
        Type::I64
    }
}
