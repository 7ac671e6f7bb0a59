//! Each instruction and intrinsic at many types, against clang's build of the same IR.

use std::fmt::Write;

use flagmir::frontends::llvm;

use crate::differential::{Built, buffers, compare_everywhere};
use crate::tools::{Folder, clang, run};

const INTEGERS: &[&str] = &["i1", "i8", "i13", "i32", "i64", "i65", "i128", "i256", "<4 x i16>", "<2 x i64>"];
const WORDS: &[&str] = &["i32", "i64"];
const FLOATS: &[&str] = &["float", "double", "<2 x double>"];
const VECTORS: &[&str] = &["<8 x i8>", "<4 x i32>", "<3 x i64>", "<8 x i1>"];

/// A module of functions that load `%a`, `%b` and `%c`, and store `%r`.
#[derive(Default)]
struct Cases {
    text: String,
    declarations: Vec<String>,
    names: Vec<String>,
}

impl Cases {
    /// In `result` and `body`, `$T` is the type, `$S` its spelling in an intrinsic's name, `$L` its lane's type, `$B`
    /// the type of its comparisons, and `;` ends a line.
    fn add(&mut self, types: &[&str], result: &str, body: &str) {
        for ty in types {
            let vector = ty.strip_prefix('<').and_then(|ty| ty.strip_suffix('>')?.split_once(" x "));
            let lane = vector.map_or(*ty, |(_, lane)| lane);
            let short = lane.replace("float", "f32").replace("double", "f64");
            let suffix = vector.map_or(short.clone(), |(count, _)| format!("v{count}{short}"));
            let bools = vector.map_or("i1".to_owned(), |(count, _)| format!("<{count} x i1>"));
            let fill =
                |text: &str| text.replace("$T", ty).replace("$S", &suffix).replace("$L", lane).replace("$B", &bools);
            let (result, body, name) =
                (fill(result), fill(body), format!("{} {}", self.names.len(), fill(body).replace('@', "")));
            writeln!(self.text, "define void @\"{name}\"(ptr %p) #0 {{").unwrap();
            for (index, input) in ["a", "b", "c"].iter().enumerate() {
                writeln!(self.text, "  %{input}.at = getelementptr [64 x i8], ptr %p, i32 {index}").unwrap();
                self.load(input, ty);
            }
            for line in body.split("; ") {
                writeln!(self.text, "  {line}").unwrap();
                self.declare_callee(line);
            }
            self.store_result(&result);
            self.names.push(name);
        }
    }

    /// LLVM promises nothing for a load of an odd width from bytes that were stored otherwise.
    fn load(&mut self, name: &str, ty: &str) {
        match ty {
            "i1" | "i13" | "i65" => writeln!(
                self.text,
                "  %{name}.wide = load i128, ptr %{name}.at\n  %{name} = trunc i128 %{name}.wide to {ty}"
            ),
            _ => writeln!(self.text, "  %{name} = load {ty}, ptr %{name}.at"),
        }
        .unwrap();
    }

    fn store_result(&mut self, ty: &str) {
        let stored = if let Some(count) = ty.strip_suffix("x i1>") {
            format!("%s = zext {ty} %r to {count}x i8>\n  store {count}x i8> %s")
        } else if matches!(ty, "i1" | "i13" | "i65") {
            format!("%s = zext {ty} %r to i128\n  store i128 %s")
        } else if ty.contains("float") || ty.contains("double") {
            // A NaN's sign and payload are unspecified.
            let bools = ty.replace("float", "i1").replace("double", "i1");
            let one = if ty.starts_with('<') { "zeroinitializer" } else { "1234.0" };
            format!("%nan = fcmp uno {ty} %r, %r\n  %s = select {bools} %nan, {ty} {one}, {ty} %r\n  store {ty} %s")
        } else {
            format!("store {ty} %r")
        };
        writeln!(self.text, "  %out = getelementptr i8, ptr %p, i64 256\n  {stored}, ptr %out\n  ret void\n}}")
            .unwrap();
    }

    fn declare_callee(&mut self, line: &str) {
        let Some((head, args)) = line.split_once("call ").and_then(|(_, call)| call.split_once('(')) else { return };
        if head.contains("@llvm") {
            let types: Vec<&str> = args.split(", ").map(|arg| arg.rsplit_once(' ').unwrap().0).collect();
            let declaration = format!("declare {head}({})\n", types.join(", "));
            if !self.declarations.contains(&declaration) {
                self.declarations.push(declaration);
            }
        }
    }

    fn intrinsics(&mut self, types: &[&str], names: &[&str], args: &str) {
        names.iter().for_each(|name| self.add(types, "$T", &format!("%r = call $T @llvm.{name}.$S({args})")));
    }

    fn check(self) {
        let attributes = "attributes #0 = { \"target-features\"=\"+bmi,+bmi2\" }\n";
        let (text, folder) = (self.text + &self.declarations.concat() + attributes, Folder::new());
        let library = folder.path("reference.so");
        run(clang()
            .args(["-shared", "-fPIC", "-O1"])
            .arg(folder.write("cases.ll", &text))
            .args(["-lm", "-o"])
            .arg(&library));
        let (module, reference) = (llvm::read(&text, &[]).unwrap(), Built::open(&library));
        compare_everywhere("IR", &module, &self.names, &buffers(200), &reference);
    }
}

#[test]
fn integer_instructions() {
    let mut cases = Cases::default();
    for op in ["add", "sub", "mul", "and", "or", "xor"] {
        cases.add(INTEGERS, "$T", &format!("%r = {op} $T %a, %b"));
    }
    for op in ["udiv", "sdiv", "urem", "srem"] {
        cases.add(
            &["i8", "i13", "i64", "i128"],
            "$T",
            &format!("%h = and $T %b, -4; %d = or $T %h, 1; %r = {op} $T %a, %d"),
        );
    }
    for op in ["shl", "lshr", "ashr"] {
        cases.add(&["i8", "i13", "i64", "i192"], "$T", &format!("%n = and $T %b, 7; %r = {op} $T %a, %n"));
    }
    for cond in ["eq", "ne", "ult", "uge", "slt", "sge"] {
        cases.add(INTEGERS, "$T", &format!("%t = icmp {cond} $T %a, %b; %r = select $B %t, $T %a, $T %c"));
    }
    cases.add(INTEGERS, "$T", "%x = xor $T %a, %b; %y = and $T %x, %b; %z = or disjoint $T %a, %y; %r = freeze $T %z");
    for constant in ["340282366920938463463374607431768211455", "-340282366920938463463374607431768211457", "-5"] {
        cases.add(&["i192", "i256"], "$T", &format!("%r = add $T %a, {constant}"));
    }
    cases.check();
}

#[test]
fn integer_intrinsics() {
    let mut cases = Cases::default();
    cases.intrinsics(INTEGERS, &["ctpop", "bitreverse"], "$T %a");
    cases.intrinsics(&["i16", "i48", "i64", "i128", "<2 x i32>"], &["bswap"], "$T %a");
    cases.intrinsics(INTEGERS, &["ctlz", "cttz", "abs"], "$T %a, i1 false");
    let pairs = ["umin", "umax", "smin", "smax", "uadd.sat", "sadd.sat", "usub.sat", "ssub.sat"];
    cases.intrinsics(INTEGERS, &pairs, "$T %a, $T %b");
    cases.intrinsics(INTEGERS, &["fshl", "fshr"], "$T %a, $T %b, $T %c");
    cases.intrinsics(INTEGERS, &["fshl", "fshr"], "$T %a, $T %a, $T %c");
    for count in ["0", "5", "64", "-1"] {
        cases.intrinsics(&["i8", "i13", "i64", "i128"], &["fshl", "fshr"], &format!("$T %a, $T %b, $T {count}"));
    }
    for name in ["ushl.sat", "sshl.sat"] {
        cases.add(&["i8", "i64"], "$T", &format!("%n = and $T %b, 7; %r = call $T @llvm.{name}.$S($T %a, $T %n)"));
    }
    for name in ["uadd", "sadd", "usub", "ssub", "umul", "smul"] {
        let call = format!("%pair = call {{$T,$B}} @llvm.{name}.with.overflow.$S($T %a, $T %b)");
        // LLVM cannot itself compile this check on wider products.
        let types = if name == "smul" { &["i8", "i13", "i64", "i128", "<4 x i16>"] } else { &INTEGERS[1..] };
        cases.add(types, "$T", &format!("{call}; %r = extractvalue {{$T,$B}} %pair, 0"));
        cases.add(types, "$B", &format!("{call}; %r = extractvalue {{$T,$B}} %pair, 1"));
    }
    for name in ["ucmp", "scmp"] {
        cases.add(&INTEGERS[1..8], "i8", &format!("%r = call i8 @llvm.{name}.i8.$S($T %a, $T %b)"));
    }
    for ty in WORDS {
        let bits = &ty[1..];
        for name in ["addcarry", "subborrow"] {
            let call =
                format!("%in = trunc $T %c to i8; %r = call {{i8,$T}} @llvm.x86.{name}.{bits}(i8 %in, $T %a, $T %b)");
            cases.add(&[ty], "{i8,$T}", &call);
        }
        for name in ["bzhi", "bextr", "pext", "pdep"] {
            cases.add(&[ty], "$T", &format!("%r = call $T @llvm.x86.bmi.{name}.{bits}($T %a, $T %b)"));
        }
    }
    cases.add(&["i64"], "i8", "%q = getelementptr i8, ptr %p, i64 45; %m = call ptr @llvm.ptrmask.p0.i64(ptr %q, i64 -8); %r = load i8, ptr %m");
    cases.check();
}

#[test]
fn floats() {
    let mut cases = Cases::default();
    for op in ["fadd", "fsub", "fmul", "fdiv", "frem"] {
        cases.add(FLOATS, "$T", &format!("%r = {op} $T %a, %b"));
    }
    cases.add(FLOATS, "$T", "%r = fneg $T %a");
    for cond in ["oeq", "one", "olt", "oge", "ord", "ueq", "une", "ult", "uge", "uno", "true", "false"] {
        cases.add(FLOATS, "$B", &format!("%r = fcmp {cond} $T %a, %b"));
    }
    for constant in ["1.500000e+00", "-0.0", "0x36A0000000000000", "0xFFF0000000000000", "0x7FF8000020000000"] {
        cases.add(&["float"], "i32", &format!("%r = bitcast float {constant} to i32"));
        cases.add(&["double"], "i64", &format!("%r = bitcast double {constant} to i64"));
    }
    cases.intrinsics(FLOATS, &["fabs", "sqrt", "floor", "ceil", "trunc", "round", "rint"], "$T %a");
    cases.intrinsics(FLOATS, &["copysign", "minimum", "maximum"], "$T %a, $T %b");
    for name in ["minnum", "maxnum"] {
        // LLVM leaves open both the sign of a zero and what a signalling NaN does.
        let quiet = "%x = fadd $T %a, zeroinitializer; %y = fadd $T %b, zeroinitializer";
        cases.add(FLOATS, "$T", &format!("{quiet}; %r = call $T @llvm.{name}.$S($T %x, $T %y)"));
    }
    for to in ["i8", "i32", "i64", "i128"] {
        for name in ["fptosi", "fptoui"] {
            cases.add(&FLOATS[..2], to, &format!("%r = call {to} @llvm.{name}.sat.{to}.$S($T %a)"));
        }
        for (op, float) in [("sitofp", "float"), ("uitofp", "float"), ("sitofp", "double"), ("uitofp", "double")] {
            cases.add(&[to], float, &format!("%r = {op} $T %a to {float}"));
        }
    }
    for classes in (0..10).map(|bit| 1 << bit).chain([0, 3, 96, 264, 504, 516, 1023]) {
        cases.add(&FLOATS[..2], "i1", &format!("%r = call i1 @llvm.is.fpclass.$S($T %a, i32 {classes})"));
    }
    cases.check();
}

#[test]
fn vectors_and_aggregates() {
    let mut cases = Cases::default();
    for name in ["add", "mul", "and", "or", "xor", "smin", "umax"] {
        cases.add(VECTORS, "$L", &format!("%r = call $L @llvm.vector.reduce.{name}.$S($T %a)"));
    }
    for name in ["fadd", "fmul"] {
        cases.add(&["<4 x float>"], "$L", &format!("%r = call $L @llvm.vector.reduce.{name}.$S(float 2.0, $T %a)"));
    }
    let index = "%w = load i8, ptr %c.at; %i = urem i8 %w, 3";
    cases.add(VECTORS, "$L", &format!("{index}; %r = extractelement $T %a, i8 %i"));
    cases.add(
        VECTORS,
        "$T",
        &format!("{index}; %e = extractelement $T %b, i64 2; %r = insertelement $T %a, $L %e, i8 %i"),
    );
    cases.add(VECTORS, "<4 x $L>", "%r = shufflevector $T %a, $T %b, <4 x i32> <i32 5, i32 0, i32 2, i32 2>");
    for to in ["i96", "<2 x i48>", "<12 x i8>", "<3 x float>", "<4 x i24>"] {
        cases.add(
            &["<3 x i32>", "<6 x i16>"],
            "i96",
            &format!("%v = bitcast $T %a to {to}; %r = bitcast {to} %v to i96"),
        );
    }
    cases.add(&["<16 x i8>"], "i16", "%m = icmp slt $T %a, %b; %r = bitcast $B %m to i16");
    cases.add(&["<16 x i8>"], "i16", "%m = icmp slt $T %a, %b; store $B %m, ptr %c.at; %r = load i16, ptr %c.at");
    let mask = "%m = icmp slt $T %a, %b";
    let table = "%n = and $T %c, <i32 15, i32 15, i32 15, i32 15>; %q = getelementptr i32, ptr %b.at, $T %n";
    let vector = &["<4 x i32>"];
    cases.add(vector, "$T", &format!("{mask}; %r = call $T @llvm.masked.load.$S.p0(ptr %c.at, i32 4, $B %m, $T %a)"));
    cases.add(
        vector,
        "$T",
        &format!("{mask}; call void @llvm.masked.store.$S.p0($T %a, ptr %c.at, i32 4, $B %m); %r = freeze $T %a"),
    );
    cases.add(
        vector,
        "$T",
        &format!("{mask}; {table}; %r = call $T @llvm.masked.gather.$S.v4p0(<4 x ptr> %q, i32 4, $B %m, $T %a)"),
    );
    let nested = &["{ i8, [2 x { i16, i64 }], <2 x i8> }", "<{ i8, [2 x <{ i16, i64 }>], <2 x i8> }>"];
    cases.add(nested, "$T", "%e = extractvalue $T %b, 1, 0, 1; %r = insertvalue $T %a, i64 %e, 1, 1, 1");
    cases.add(nested, "i64", "%w = load i8, ptr %p; %i = and i8 %w, 1; %q = getelementptr $T, ptr %b.at, i64 -1, i32 1, i8 %i, i32 1; %r = load i64, ptr %q, align 1");
    cases.check();
}
