//! Calls, and how LLVM's parameters and results become MIR's.

use flagmir_mir::{Emit, Error, Param, Result, Role, Signature, Type, Value, Values};
use smallvec::SmallVec;

use super::attributes::{self, Convention, FunctionAttributes};
use super::expand;
use super::index::GlobalKind;
use super::reader::{Operand, Reader};
use super::types::{Kind, Ty, Types};

pub(super) type Arguments = SmallVec<[Operand; 4]>;

/// A signature under construction.
pub(super) struct Interface {
    pub signature: Signature,
    /// Something that we pass differently from LLVM, which matters unless both sides are ours.
    deviation: Option<String>,
}

/// Whether the type is a vector that travels exactly as a `double` does. C's structs of two floats become these.
fn is_passed_as_double(types: &Types, ty: Ty) -> bool {
    types[ty].kind == Kind::Vector(2, Type::F32)
}

/// Calls `visit` with each scalar and vector in a type.
fn for_each_piece(types: &Types, ty: Ty, visit: &mut impl FnMut(Ty)) {
    match types[ty].kind {
        _ if types[ty].parts == 0 => {}
        Kind::Array(count, element) => (0..count).for_each(|_| for_each_piece(types, element, visit)),
        Kind::Struct { ref fields, .. } => fields.iter().for_each(|&field| for_each_piece(types, field, visit)),
        _ => visit(ty),
    }
}

impl Interface {
    pub fn new(convention: Convention) -> Self {
        let mut interface = Self { signature: Signature::default(), deviation: None };
        match convention {
            Convention::Default => {}
            Convention::Named(name) => interface.signature.convention = Some(name.into()),
            Convention::Internal(name) => interface.deviation = Some(format!("the calling convention `{name}`")),
        }
        interface
    }

    fn flatten(types: &Types, ty: Ty, param: Param, list: &mut Vec<Param>, deviation: &mut Option<String>) {
        for_each_piece(types, ty, &mut |piece| match types[piece].kind {
            Kind::Scalar(scalar) => list.push(Param { ty: scalar, ..param }),
            _ if is_passed_as_double(types, piece) => list.push(Type::F64.into()),
            _ => {
                *deviation = Some("a vector parameter or result".to_owned());
                list.extend(types.leaves(piece).iter().map(|leaf| Param::from(leaf.0)));
            }
        });
    }

    pub fn set_result(&mut self, types: &Types, ty: Ty, param: Param) {
        // On a result, `noalias` says something else: that the memory is new.
        let param = Param { noalias: false, ..param };
        Self::flatten(types, ty, param, &mut self.signature.results, &mut self.deviation);
    }

    pub fn add_param(&mut self, types: &Types, ty: Ty, param: Param, triple: &str) {
        let (first, params) = (self.signature.params.len(), &mut self.signature.params);
        Self::flatten(types, ty, param, params, &mut self.deviation);
        // Arm's convention moves a whole array to the stack if its end finds no register.
        if let (Kind::Array(..), [head, rest @ ..]) = (&types[ty].kind, &mut params[first..])
            && (triple.starts_with("aarch64") || triple.starts_with("arm64"))
            && !rest.is_empty()
        {
            let is_word = head.ty.is_float() || matches!(head.ty, Type::I64 | Type::Ptr);
            match u16::try_from(rest.len() + 1) {
                Ok(count) if is_word && rest.iter().all(|other| other.ty == head.ty) => {
                    head.role = Role::Group { count }
                }
                _ => self.deviation = Some("an array parameter of other than floats or words".to_owned()),
            }
        }
    }

    /// The error to give if another module can call the function, or be called.
    pub fn refusal(&self) -> Option<Error> {
        let what = self.deviation.as_ref()?;
        Some(Error::new(format!("{what} is supported only in direct calls to internal functions")))
    }
}

enum Callee<'a> {
    Direct(usize),
    Indirect(Value),
    Intrinsic(&'a str),
    Assembly { constraints: &'a str },
}

impl<'a> Reader<'a> {
    /// A value as the scalars that a call passes.
    pub fn pass_value(&mut self, value: Operand) -> Values {
        self.convert_pairs(value.ty, value.parts, 2, Type::F64)
    }

    pub fn receive_value(&mut self, ty: Ty, passed: Values) -> Operand {
        Operand { ty, parts: self.convert_pairs(ty, passed, 1, Type::F32) }
    }

    /// Regroups the `count` scalars of each pair of floats in a value as `to`.
    fn convert_pairs(&mut self, ty: Ty, parts: Values, count: usize, to: Type) -> Values {
        if let Kind::Scalar(_) | Kind::Void = self.types[ty].kind {
            return parts;
        }
        let (mut pieces, mut rest, mut converted) = (SmallVec::<[Ty; 4]>::new(), &parts[..], Values::new());
        for_each_piece(&self.types, ty, &mut |piece| pieces.push(piece));
        for piece in pieces {
            let is_pair = is_passed_as_double(&self.types, piece);
            let own;
            (own, rest) = rest.split_at(if is_pair { count } else { self.types[piece].parts as usize });
            converted.extend(if is_pair { expand::regroup(self, own, to) } else { own.into() });
        }
        converted
    }

    /// What follows `call` or `invoke`, up to its metadata or labels.
    pub fn read_call(&mut self) -> Result<Operand> {
        self.skip_flags();
        let mut interface = Interface::new(Convention::parse(&mut self.cursor)?);
        let result = attributes::parse_param(&mut self.cursor, &mut self.types)?;
        self.types.skip_address_space(&mut self.cursor)?;
        let ty = self.value_type()?;
        let fixed_count = self.fixed_parameter_count()?;
        let start = self.cursor;
        let callee = self.callee()?;
        if let Callee::Intrinsic(name) = callee
            && super::intrinsics::is_hint(name)
        {
            self.cursor.skip_statement();
            return Ok(Operand { ty, parts: self.zeros(ty) });
        }
        let is_real = matches!(callee, Callee::Direct(_) | Callee::Indirect(_));
        let mut args = Arguments::new();
        self.cursor.expect(b'(')?;
        loop {
            if fixed_count == Some(args.len()) {
                interface.signature.fixed_params = Some(interface.signature.params.len() as u32);
            }
            if self.cursor.eat(b')') {
                break;
            }
            if !args.is_empty() {
                self.cursor.expect(b',')?;
            }
            if let (Callee::Intrinsic(name), "metadata" | "token") = (&callee, self.cursor.peek_word()) {
                return Err(start.unsupported(format!("the intrinsic `llvm.{name}`")));
            }
            let ty = self.value_type()?;
            let param = attributes::parse_param(&mut self.cursor, &mut self.types)?;
            if is_real {
                interface.add_param(&self.types, ty, param, self.index.triple);
            }
            args.push(Operand { ty, parts: self.value(ty)? });
        }
        FunctionAttributes::parse_supported(&mut self.cursor, &self.index.groups)?;
        if self.cursor.peek() == b'[' {
            return Err(self.cursor.unsupported("an operand bundle"));
        }

        interface.set_result(&self.types, ty, result);
        let address = match (callee, interface.refusal()) {
            (Callee::Intrinsic(name), _) => {
                return self.intrinsic(name, ty, &args).map_err(|error| error.at(start.place()));
            }
            (Callee::Assembly { constraints }, _) => {
                return self.empty_assembly(constraints, ty, &args).map_err(|error| error.at(start.place()));
            }
            (Callee::Indirect(_), Some(error)) => return Err(error),
            (Callee::Indirect(address), None) => address,
            (Callee::Direct(id), refusal) => {
                let name = self.module.symbols[self.f.symbol].name();
                self.must_stay_internal.extend(refusal.map(|error| (id, error.at(self.place).in_function(name))));
                let symbol = self.need(id)?;
                self.f.symbol_address(symbol)
            }
        };
        let passed: SmallVec<[Value; 8]> = args.into_iter().flat_map(|arg| self.pass_value(arg)).collect();
        let results = self.call(address, interface.signature, &passed);
        Ok(self.receive_value(ty, results))
    }

    /// Reads the parameters of a function's type, if they are given. Only a variadic one's count matters.
    fn fixed_parameter_count(&mut self) -> Result<Option<usize>> {
        if !self.cursor.eat(b'(') {
            return Ok(None);
        }
        let mut count = 0;
        while !self.cursor.eat(b')') {
            if count > 0 {
                self.cursor.expect(b',')?;
            }
            if self.cursor.eat_word("...") {
                return self.cursor.expect(b')').map(|()| Some(count));
            }
            self.value_type()?;
            count += 1;
        }
        Ok(None)
    }

    fn callee(&mut self) -> Result<Callee<'a>> {
        let start = self.cursor;
        if self.cursor.eat_word("asm") {
            while !self.cursor.word().is_empty() {}
            if !super::asm::is_blank(self.cursor.string()?) {
                return Err(start.unsupported("inline assembly (`asm`) that is not empty"));
            }
            self.cursor.expect(b',')?;
            return Ok(Callee::Assembly { constraints: self.cursor.string()? });
        }
        if start.peek() == b'@' {
            if let Some(name) = self.cursor.name(b'@')?.strip_prefix("llvm.") {
                return Ok(Callee::Intrinsic(name));
            }
            self.cursor = start;
            let id = self.global()?;
            let is_function = self.index.globals[id].kind == GlobalKind::Function;
            return Ok(if is_function { Callee::Direct(id) } else { Callee::Indirect(self.address_of(id)?) });
        }
        Ok(Callee::Indirect(self.value(Ty::PTR)?[0]))
    }

    /// Calls the C library's function for the first argument's type. By default, that is also the result's.
    pub fn call_maths(&mut self, name: &str, args: &[Value], result: Option<Type>) -> Result<Value> {
        let types: SmallVec<[Type; 3]> = args.iter().map(|&arg| self.f.ty(arg)).collect();
        let callee = match types[0] {
            Type::F32 if name == "__powidf2" => self.library_function("__powisf2"),
            Type::F32 => self.library_function(&format!("{name}f")),
            Type::F64 => self.library_function(name),
            other => flagmir_mir::bail!("`{name}` does not work on {other}"),
        }?;
        Ok(self.call(callee, Signature::new(&types, &[result.unwrap_or(types[0])]), args)[0])
    }
}
