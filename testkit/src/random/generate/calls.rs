//! Functions and calls.

use flagmir_mir::{Emit, Extension, Inline, IntCond, Op, Param, Role, Signature, Type, Value};

use super::memory::{Area, Base, WINDOW};
use super::{Dice, Writer};
use crate::random::{Config, ENTRY};

/// The plan of a function.
pub(super) struct Callee {
    pub name: String,
    /// Another function with the same signature, for an indirect call to choose.
    pub twin: String,
    pub signature: Signature,
    pub inline: Inline,
    pub buffer_param: usize,
    /// The parameter that says how much deeper it recurses.
    depth_param: Option<usize>,
    /// How many of the program's functions it may call.
    reach: usize,
    pub size: u32,
    pub seed: u64,
}

impl Callee {
    pub fn entry(name: &str, signature: Signature, reach: usize, size: u32, seed: u64) -> Self {
        let (name, twin, inline) = (name.to_owned(), format!("{name}_twin"), Inline::Auto);
        Self { name, twin, signature, inline, buffer_param: 0, depth_param: None, reach, size, seed: seed >> 1 }
    }

    pub fn new(number: u32, config: &Config, types: &[Type], dice: &mut Dice) -> Self {
        let value = |dice: &mut Dice| {
            let ty = if dice.percent(12) { Type::Ptr } else { dice.pick(types) };
            let is_narrow = ty.int_bits().is_some_and(|bits| bits < 64);
            let extensions = [Extension::None, Extension::Zero, Extension::Sign];
            Param { extension: if is_narrow { dice.pick(&extensions) } else { Extension::None }, ..ty.into() }
        };
        let most = dice.pick(&[2, 5, 5, 20]);
        let mut params: Vec<Param> = (0..dice.between(0, most)).map(|_| value(dice)).collect();
        let results: Vec<Param> = (0..dice.between(0, config.results)).map(|_| value(dice)).collect();
        for param in params.iter_mut().filter(|param| param.ty == Type::Ptr && config.slots) {
            match dice.below(3) {
                0 => param.role = Role::ByVal { size: dice.between(1, 70), align: dice.pick(&[1, 4, 8, 16]) },
                1 => param.noalias = true,
                _ => {}
            }
        }
        let mut buffer_param = dice.between(0, params.len() as u32) as usize;
        params.insert(buffer_param, Type::Ptr.into());
        if results.is_empty() && config.slots && dice.percent(40) {
            params.insert(0, Param { role: Role::StructReturn, ..Type::Ptr.into() });
            buffer_param += 1;
        }
        let depth_param = (config.control_flow && dice.percent(25)).then_some(params.len());
        params.extend(depth_param.map(|_| Param::from(Type::I8)));
        let signature = Signature { params, results, ..Signature::default() };
        // Only the first two are called by other callees, which bounds the depth of calls.
        let (reach, size) = (number.min(2) as usize, dice.between(0, config.size.div_ceil(5)));
        let inline = dice.pick(&[Inline::Auto, Inline::Auto, Inline::Never, Inline::Never, Inline::Always]);
        let plain = Self::entry(&format!("callee{number}"), signature, reach, size, dice.bits());
        Self { inline, buffer_param, depth_param, ..plain }
    }

    pub fn is_entry(&self) -> bool {
        self.name == ENTRY
    }
}

impl Writer<'_> {
    pub(super) fn take_params(&mut self) {
        let values = self.b.params().to_vec();
        for (index, (param, value)) in self.this.signature.params.iter().zip(values).enumerate() {
            match param.role {
                _ if index == self.this.buffer_param => {}
                Role::ByVal { size, .. } => self.areas.push(Area { base: Base::Value(value), size, writable: true }),
                _ => {
                    let local = self.add_local(param.ty);
                    self.assign(local, value);
                }
            }
        }
        let passed = self.areas[2 + self.plan.globals.len()..].to_vec();
        self.observe_areas(&passed);
    }

    pub(super) fn leave(&mut self) {
        let types = self.this.signature.result_types();
        let result = |ty| if ty == Type::Ptr { self.lasting_pointer() } else { self.expression(ty, 1) };
        let results: Vec<Value> = types.map(result).collect();
        self.b.ret(&results);
    }

    pub(super) fn may_call(&self) -> bool {
        self.this.reach > 0 && self.repeats <= if self.this.is_entry() { 16 } else { 1 }
    }

    pub(super) fn call_earlier(&mut self) {
        let callee = &self.plan.callees[self.dice.below(self.this.reach as u32) as usize];
        let depth = self.masked(Type::I8, if self.this.is_entry() { 3 } else { 1 });
        let address = match self.dice.below(10) {
            0 => {
                let [first, second] = [&callee.name, &callee.twin].map(|name| self.b.address_of(name));
                let condition = self.condition();
                self.select(condition, first, second)
            }
            1 if self.config.globals => {
                let table = self.address_table(&[(&callee.name, 0), (&callee.twin, 0)]);
                let index = self.masked(self.offset_type(), 1);
                let offset = self.scaled(index, self.bytes(Type::Ptr).into());
                let entry = self.ptradd(table, offset);
                self.load(Type::Ptr, entry, 0)
            }
            _ => self.b.address_of(&callee.name),
        };
        self.call_with_depth(callee, address, depth, false);
    }

    /// In a recursive function, calls it again unless it is deep enough.
    pub(super) fn recurse(&mut self) {
        let Some(index) = self.this.depth_param else { return };
        let depth = self.b.params()[index];
        self.part(|w| {
            let goes_on = w.icmp_imm(IntCond::Ne, depth, 0);
            w.when(goes_on, |w| {
                let (symbol, is_tail) = (w.function().symbol, w.dice.percent(30));
                let (address, depth) = (w.function().symbol_address(symbol), w.op_imm(Op::Sub, depth, 1));
                w.call_with_depth(w.this, address, depth, is_tail);
            });
        });
    }

    fn call_with_depth(&mut self, callee: &Callee, address: Value, depth: Value, is_tail: bool) {
        let mut lent = Vec::new();
        let argument = |(index, param): (usize, &Param)| match param.role {
            _ if index == callee.buffer_param => self.buffer,
            _ if Some(index) == callee.depth_param => depth,
            Role::ByVal { size, .. } => self.pointer_to(size.max(WINDOW), false),
            _ if param.noalias || param.role == Role::StructReturn => self.lend_slot(&mut lent),
            _ => self.expression(param.ty, 1),
        };
        let args: Vec<Value> = callee.signature.params.iter().enumerate().map(argument).collect();
        let results = self.call(address, callee.signature.clone(), &args);
        if is_tail {
            self.b.ret(&results);
            return self.go_on_unreachably();
        }
        results.into_iter().for_each(|result| self.keep(result));
        self.observe_areas(&lent);
    }
}
