//! The vectoriser on MIR such as C gives: constant strides, walking pointers, reductions, and arrays that overlap.

use flagmir::{Builder, Compiler, Edge, Emit, FloatCond, IntCond, Linkage, Module, Op, Signature, Type, Value};
use flagmir_testkit::random::{Dice, ENTRY, Program, interpret, seeds};

use crate::compilers;
use crate::operations::run;

/// How far apart arrays are, unless they overlap.
const ARRAY_BYTES: usize = 1 << 13;
/// Where the lengths and the arrays' offsets are.
const SETTINGS: i32 = 4 * ARRAY_BYTES as i32;

struct Writer<'a> {
    b: Builder<'a>,
    dice: Dice,
    ty: Type,
    input: Vec<u8>,
    /// The counters of the loops that are open.
    counters: Vec<Value>,
    arrays: Vec<Value>,
    /// A row's length in bytes.
    row: Value,
    values: Vec<Value>,
}

impl Writer<'_> {
    /// A number that the compiler cannot know.
    fn setting(&mut self, number: u32) -> Value {
        let (buffer, at, current) = (self.b.params()[0], self.input.len() as i32, self.b.current_block());
        self.input.extend(u64::from(number).to_le_bytes());
        // It is read first, where it cannot be taken for what the loops write.
        let entry = self.b.function().entry();
        self.b.switch_to(entry);
        let setting = self.b.load(Type::I64, buffer, at);
        self.b.switch_to(current);
        setting
    }

    fn address(&mut self, is_store: bool) -> (Value, i32) {
        let (size, mut pointer) = (
            i64::from(self.ty.bytes(64)),
            self.arrays[if is_store { 0 } else { self.dice.pick(&[0, 1, 1, 1, 2, 2, 2]) }],
        );
        let mut strides = vec![Some(size), None, Some(0)];
        strides[0] = Some(size * self.dice.pick(&[1, 1, 1, 1, 1, 1, 1, 1, -1, 2]));
        self.dice.shuffle(&mut strides[..if is_store { self.counters.len().min(2) } else { self.counters.len() }]);
        for (counter, stride) in self.counters.clone().into_iter().zip(strides) {
            let stride = stride.map_or(self.row, |stride| self.b.int(Type::I64, stride));
            let offset = self.b.mul(counter, stride);
            pointer = self.b.ptradd(pointer, offset);
        }
        (pointer, self.dice.pick(&[0, 0, 0, 0, 0, 1, -1, 9]) * size as i32)
    }

    fn operand(&mut self) -> Value {
        match self.dice.below(10) {
            0 if self.ty.is_int() && !self.counters.is_empty() => {
                let counter = self.dice.pick(&self.counters);
                self.b.resize(counter, self.ty, false)
            }
            1..=3 => self.dice.pick(&self.values),
            _ => {
                let (pointer, offset) = self.address(false);
                self.b.load(self.ty, pointer, offset)
            }
        }
    }

    fn compare(&mut self, a: Value, b: Value) -> Value {
        if self.ty.is_int() {
            self.b.icmp(self.dice.pick(IntCond::ALL), a, b)
        } else {
            self.b.fcmp(self.dice.pick(FloatCond::ALL), a, b)
        }
    }

    fn combine(&mut self, a: Value) -> Value {
        use Op::*;
        let b = self.operand();
        match self.dice.pick(if self.ty.is_int() {
            &[Add, Add, Sub, Mul, And, Or, Xor, Shl, AShr, Select][..]
        } else {
            &[FAdd, FSub, Select]
        }) {
            Select => {
                let holds = self.compare(a, b);
                if self.dice.percent(50) { self.b.select(holds, a, b) } else { self.b.select(holds, b, a) }
            }
            op => self.b.op(op, &[a, b], self.ty),
        }
    }

    /// Takes a running value, and gives its next.
    fn statement(&mut self, total: Value, depth: u32) -> Value {
        let first = self.operand();
        match self.dice.below(5) {
            0 if depth > 0 => {
                let (second, [then, join]) = (self.operand(), [self.b.block(), self.b.block()]);
                let (holds, merged) = (self.compare(first, second), self.b.block_param(join, self.ty));
                self.b.branch_with(holds, Edge::new(then, &[]), Edge::new(join, &[total]));
                self.b.switch_to(then);
                let next = self.statement(total, depth - 1);
                self.b.jump(join, &[next]);
                self.b.switch_to(join);
                merged
            }
            0..=2 => self.combine(total),
            _ => {
                let (value, (pointer, offset)) = (self.combine(first), self.address(true));
                self.b.store(value, pointer, offset);
                total
            }
        }
    }

    fn counted_loop(&mut self, start: Value, depth: u32) -> Value {
        let length = self.dice.below(if depth == 1 && self.counters.is_empty() { 150 } else { 22 });
        let (limit, [header, done]) = (self.setting(length), [self.b.block(), self.b.block()]);
        let (first, step) = (self.b.int(Type::I64, self.dice.below(2)), self.dice.pick(&[1, 1, 1, 1, 2]));
        let has_work = self.b.icmp(IntCond::Slt, first, limit);
        self.b.branch_with(has_work, Edge::new(header, &[first, start]), Edge::new(done, &[start]));
        self.b.switch_to(header);
        let [counter, mut total, result] =
            [(header, Type::I64), (header, self.ty), (done, self.ty)].map(|(block, ty)| self.b.block_param(block, ty));
        self.counters.push(counter);
        if depth == 1 {
            (0..self.dice.between(1, 2)).for_each(|_| total = self.statement(total, 2));
        } else if self.dice.percent(20) {
            total = self.counted_loop(total, depth - 1);
        } else {
            let inner = self.counted_loop(self.values[0], depth - 1);
            if depth == 2 {
                let (pointer, offset) = self.address(true);
                self.b.store(inner, pointer, offset);
            }
        }
        self.counters.pop();
        let next = self.b.op_imm(Op::Add, counter, step);
        let has_more = self.b.icmp(IntCond::Slt, next, limit);
        self.b.branch_with(has_more, Edge::new(header, &[next, total]), Edge::new(done, &[total]));
        self.b.switch_to(done);
        result
    }
}

fn generate(seed: u64) -> Program {
    let (mut module, mut dice) = (Module::new(), Dice(seed));
    let ty = dice.pick(&[Type::I8, Type::I16, Type::I32, Type::I32, Type::I64, Type::I64, Type::F32, Type::F64]);
    // Floats are small, so that no sum is a NaN.
    let mut element = |_| match (ty, f64::from(dice.below(2000)) / 7.0 - 100.0) {
        (Type::F32, number) => [(number as f32).to_le_bytes(); 2].concat(),
        (Type::F64, number) => number.to_le_bytes().into(),
        _ => dice.bits().to_le_bytes().into(),
    };
    let input: Vec<u8> = (0..SETTINGS / 8).flat_map(&mut element).collect();
    let b = Builder::new(&mut module, ENTRY, Signature::new(&[Type::Ptr], &[]));
    let buffer = b.params()[0];
    let mut writer =
        Writer { b, dice, ty, input, counters: Vec::new(), arrays: Vec::new(), row: buffer, values: Vec::new() };
    let size = ty.bytes(64);
    for array in 0..3 {
        let start = if writer.dice.percent(85) {
            array * ARRAY_BYTES as u32
        } else {
            writer.dice.pick(&[0, 1, 2, 8, 40]) * size
        };
        let offset = writer.setting(2048 + start);
        writer.arrays.push(writer.b.ptradd(buffer, offset));
    }
    let row = writer.dice.pick(&[24, 24, 24, 24, 22, 8, 1, 0]) * size;
    writer.row = if writer.dice.percent(50) { writer.setting(row) } else { writer.b.int(Type::I64, row) };
    writer.values = vec![writer.b.load(ty, buffer, 8), writer.b.int(ty, 3)];
    let (depth, settings) = (writer.dice.between(1, 3), writer.b.current_block());
    let body = writer.b.block();
    writer.b.switch_to(body);
    let total = writer.counted_loop(writer.values[0], depth);
    writer.b.store(total, buffer, 0);
    writer.b.ret(&[]);
    writer.b.switch_to(settings);
    writer.b.jump(body, &[]);
    writer.b.finish(Linkage::Public).unwrap();
    Program { input: writer.input, module }
}

/// What the vectoriser says of each loop.
fn remarks(compiler: &Compiler, mut module: Module) -> (Vec<String>, Module) {
    let mut compiler = compiler.clone();
    compiler.settings.remarks = true;
    compiler.pipeline.stop_after("vectorise").unwrap();
    let report = compiler.run(&mut module).unwrap();
    (
        report.remarks.into_iter().filter(|remark| remark.pass == "vectorise").map(|remark| remark.message).collect(),
        module,
    )
}

#[test]
fn random_nests_agree_with_the_interpreter() {
    let (compilers, mut said) = (compilers(), Vec::new());
    for seed in seeds(600) {
        let (program, compiler) = (generate(seed), &compilers[(seed as usize % 4).min(compilers.len() - 1)]);
        let mut expected = program.input.clone();
        interpret(&program.module, &mut expected).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let (remarks, vectorised) = remarks(compiler, program.module.clone());
        assert!(run(compiler, &program) == expected, "seed {seed} is wrong:\n{}\n{vectorised}", program.module);
        said.extend(remarks);
    }
    for (wanted, least) in [("vectorised as", 60), ("transposing", 3), ("rows of", 1), ("not vectorised", 60)] {
        assert!(said.iter().filter(|remark| remark.contains(wanted)).count() >= least, "too few loops are {wanted}");
    }
}

/// A loop over `%i` below `%n`, in which `%p` and `%q` walk the arrays, and `%s` becomes `%t`.
fn simple_loop(ty: &str, body: &str) -> Module {
    flagmir::parse(&format!(
        "import @other
        func @f(ptr %a, ptr %b, i64 %n, {ty} %start) -> {ty} {{
            %any = icmp sgt i64 %n, 0
            branch %any, round(0, %a, %b, %start), done(%start)
        round(i64 %i, ptr %p, ptr %q, {ty} %s):
            %x = load {ty} [%p]
            {}
            %next = add i64 %i, 1
            %p2 = ptradd %p, i64 8
            %q2 = ptradd %q, i64 8
            %more = icmp slt i64 %next, %n
            branch %more, round(%next, %p2, %q2, %t), done(%t)
        done({ty} %result):
            return %result
        }}",
        body.replace("; ", "\n")
    ))
    .unwrap()
}

#[test]
fn loops_that_must_stay_scalar_do() {
    let compiler = Compiler::new("x86_64", Some("avx512")).unwrap();
    for (ty, body, said) in [
        ("i64", "%t = add i64 %s, %x", "vectorised as 4 x 8 lanes"),
        ("i64", "%t = add i64 %s, %x; store i64 %x, [%p - 8]", "vectorised as"),
        ("i64", "%y = add i64 %x, 1; %t = add i64 %s, %x; store i64 %y, [%p + 16]", "a nearby round writes"),
        ("i64", "%t = add i64 %s, %x; store i64 %t, [%q]", "passes from round to round"),
        ("i64", "%u = add i64 %s, %x; %t = xor i64 %u, 5", "passes from round to round"),
        ("i64", "%t = sub i64 %x, %s", "passes from round to round"),
        ("i64", "%t = add i64 %s, %x; volatile store i64 %x, [%q]", "special access"),
        ("i64", "%r = ptradd %b, i64 %x; %y = load i64 [%r]; %t = add i64 %s, %y", "even steps"),
        ("i64", "%t, %c = addc i64 %s, %x, 0; %w = zext i1 %c to i64; store i64 %w, [%q]", "carries"),
        ("f64", "%t = fadd f64 %s, %x", "would change the result"),
        ("f64", "%y = call @other(f64 %x) -> f64; %t = fadd f64 %s, %y", "a call"),
    ] {
        let (remarks, _) = remarks(&compiler, simple_loop(ty, body));
        assert!(remarks.len() == 1 && remarks[0].contains(said), "{body}: {remarks:?}");
    }
}

#[test]
fn fast_math_reorders_sums_and_fuses_products() {
    for mut compiler in compilers() {
        compiler.settings.fast_math = true;
        let module = simple_loop("f64", "%y = load f64 [%q]; %z = fmul f64 %x, %y; %t = fadd f64 %s, %z");
        let (remarks, vectorised) = remarks(&compiler, module.clone());
        assert!(remarks[0].starts_with("vectorised"), "{remarks:?}");
        assert_eq!(vectorised.to_string().contains("fma"), compiler.target().cpu() != "baseline");
        let jit = compiler.jit(module).unwrap();
        let dot = jit.function::<fn(*const f64, *const f64, i64, f64) -> f64>("f").unwrap();
        // Sums of small whole numbers are exact in any order.
        let numbers: Vec<f64> = (0..150).map(|n| f64::from(n * 37 % 101 - 50)).collect();
        for n in 0..149 {
            let expected: f64 = (0..n).map(|i| numbers[i] * numbers[i + 1]).sum();
            // SAFETY: both arrays have `n` elements.
            assert_eq!(unsafe { dot.call(numbers.as_ptr(), numbers[1..].as_ptr(), n as i64, 0.5) }, expected + 0.5);
        }
    }
}
