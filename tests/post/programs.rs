//! Random POST programs over every type, which do nothing that C leaves undefined.

use flagmir_testkit::random::Dice;

const TYPES: [&str; 13] = [
    "Bool",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "Float32",
    "Float64",
    "Complex64",
    "Complex128",
];

/// In the order in which they absorb each other.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kind {
    Integer,
    Float,
    Complex,
}

fn kind(dtype: &str) -> Kind {
    match dtype.as_bytes()[0] {
        b'F' => Kind::Float,
        b'C' => Kind::Complex,
        _ => Kind::Integer,
    }
}

struct Writer {
    dice: Dice,
    /// What an expression may read, with its type.
    names: Vec<(String, &'static str)>,
    /// The types of this kernel. Few of them make it likelier to be vectorised.
    types: Vec<&'static str>,
    /// No calls and no divisions of integers.
    is_plain: bool,
}

impl Writer {
    fn name(&mut self, most: Kind) -> (String, Kind) {
        match self.dice.pick(&self.names) {
            (name, dtype) if kind(dtype) > most => (self.convert((name, kind(dtype)), "Int32"), Kind::Integer),
            (name, dtype) => (name, kind(dtype)),
        }
    }

    /// A cast, of a value that is first brought into range if it must be.
    fn convert(&mut self, (text, from): (String, Kind), dtype: &str) -> String {
        let real = if from == Kind::Complex { format!("Float64({text})") } else { text.clone() };
        match kind(dtype) {
            Kind::Integer if from > Kind::Integer && dtype != "Bool" => format!("{dtype}(_tame({real}))"),
            _ => format!("{dtype}({text})"),
        }
    }

    fn condition(&mut self, depth: u32) -> String {
        let ((a, _), (b, _)) = (self.expression(depth, Kind::Float), self.expression(depth, Kind::Float));
        match self.dice.below(8) {
            0 => format!("({a} {} {b})", self.dice.pick(&["and", "or"])),
            1 => format!("(not {a})"),
            2 => format!("({} {} {a})", self.name(Kind::Complex).0, self.dice.pick(&["==", "!="])),
            _ => format!("({a} {} {b})", self.dice.pick(&["<", "<=", ">", ">=", "==", "!="])),
        }
    }

    fn expression(&mut self, depth: u32, most: Kind) -> (String, Kind) {
        if depth == 0 {
            return match self.dice.below(10) {
                0 => (self.dice.pick(&["1", "3", "200", "70000", "5000000000"]).into(), Kind::Integer),
                1 if most > Kind::Integer => (self.dice.pick(&["0.5", "0.1", "2.0", "1e10"]).into(), Kind::Float),
                _ => self.name(most),
            };
        }
        let (shallower, real) = (self.dice.below(depth), if most > Kind::Float { Kind::Float } else { most });
        let ((a, first), (b, second)) = (self.expression(depth - 1, most), self.expression(shallower, most));
        let both = if first > second { first } else { second };
        match self.dice.below(if self.is_plain { 10 } else { 16 }) {
            0 => (format!("({a} if {} else {b})", self.condition(shallower)), both),
            1 => (self.condition(shallower), Kind::Integer),
            2 if first != Kind::Complex || !self.is_plain => {
                (format!("abs({a})"), if first == Kind::Integer { first } else { Kind::Float })
            }
            3 => (format!("(-{a})"), first),
            4 => {
                let dtype = Some(self.dice.pick(&self.types)).filter(|dtype| kind(dtype) <= most).unwrap_or("Int16");
                (self.convert((a, first), dtype), kind(dtype))
            }
            // The C compiler's own shortcuts for a complex division by a constant differ from its runtime's.
            5 if most > Kind::Integer => {
                let (divisor, kind) = self.name(most);
                (
                    format!("({a} / {divisor})"),
                    [first, kind, Kind::Float].into_iter().reduce(|a, b| if a > b { a } else { b }).unwrap(),
                )
            }
            10 | 11 if both == Kind::Integer => {
                let name = self.name(Kind::Integer).0;
                (
                    format!(
                        "({a} {} ({name} if {name} != 0 and Int8({name}) != -1 else Int8(7)))",
                        self.dice.pick(&["//", "%"])
                    ),
                    both,
                )
            }
            10 | 11 if both == Kind::Float => (format!("({a} {} {b})", self.dice.pick(&["//", "%"])), both),
            12 => {
                let ((base, kind), exponent) = (self.name(real), self.dice.pick(&["2", "3", "0", "-1"]));
                (format!("({base} ** {exponent})"), kind)
            }
            13 => {
                let ((base, first), (exponent, second)) = (self.name(most), self.name(real));
                (format!("({base} ** Int8({}))", self.convert((exponent, second), "Int32")), first)
            }
            14 | 15 if most > Kind::Integer => {
                let (name, _) = self.name(Kind::Float);
                let function = self
                    .dice
                    .pick(&["sqrt", "exp", "sin", "floor", "ceil", "fabs", "isnan", "isinf", "isfinite", "round"]);
                (format!("{function}({}({name}))", self.dice.pick(&["Float32", "Float64"])), Kind::Float)
            }
            _ => (format!("({a} {} {b})", self.dice.pick(&["+", "-", "*"])), both),
        }
    }

    fn value(&mut self, dtype: &str) -> String {
        let most = if self.is_plain { kind(dtype) } else { Kind::Complex };
        let depth = self.dice.between(1, if self.is_plain { 2 } else { 3 });
        let expression = self.expression(depth, most);
        self.convert(expression, dtype)
    }

    /// Assigns to `target`, perhaps under a condition.
    fn update(&mut self, indent: &str, target: &str, dtype: &str) -> String {
        let assign = |this: &mut Self, indent: &str| format!("{indent}{target} = {}\n", this.value(dtype));
        let inner = format!("{indent}    ");
        match self.dice.below(6) {
            0 => format!("{indent}if {}:\n{}", self.condition(0), assign(self, &inner)),
            1 => format!(
                "{indent}if {}:\n{}{indent}else:\n{}",
                self.condition(0),
                assign(self, &inner),
                assign(self, &inner)
            ),
            2 | 3 => format!("{indent}{target} = {dtype}({target} + {})\n", self.value(dtype)),
            _ => assign(self, indent),
        }
    }

    fn scalar_kernel(&mut self, name: &str, [a, b, result]: [&'static str; 3]) -> String {
        self.names = vec![("a".into(), a), ("b".into(), b)];
        let mut text =
            format!("@vectorize\ndef {name}(a: {a}, b: {b}) -> {result}:\n    t: {result} = {}\n", self.value(result));
        self.names.push(("t".into(), result));
        text += &self.update("    ", "a", a);
        if self.dice.percent(30) {
            text += &format!("    if {}:\n        return {}\n", self.condition(1), self.value(result));
        }
        if self.dice.percent(25) {
            text += &format!("    for k in range(1, {}, 2):\n", self.dice.pick(&["6", "40", "Int64(b != 0) + 3"]));
            self.names.push(("k".into(), "Int64"));
            text += &self.update("        ", "t", result);
            self.names.pop();
        }
        text + &format!("    return {}\n", self.value(result))
    }

    fn array_kernel(&mut self, name: &str, [a, b, result]: [&'static str; 3]) -> String {
        // The layout, the loops round the innermost, that, what it reads, and what is written.
        let (layout, outer, inner, elements, target): (_, &[&str], _, _, _) = self.dice.pick(&[
            ("(n),(n)->()", &[][..], "len(a)", ["a[k]", "b[k]"], "out[0]"),
            ("(n),(n)->(n)", &[], "len(a)", ["a[k]", "b[len(b) - 1 - k]"], "out[k]"),
            ("(n),()->(n)", &[], "1, len(a)", ["a[k - 1]", "b[0]"], "out[k]"),
            ("(m,n),(n)->(m)", &["i in range(len(a))"], "len(b)", ["a[i][k]", "b[k]"], "out[i]"),
            ("(m,n),(m)->(n)", &["i in range(len(out))"], "len(b)", ["a[k][i]", "b[k]"], "out[i]"),
            ("(m,m),(m)->(m)", &["i in range(len(a))"], "i", ["a[i][k]", "b[k]"], "out[i]"),
            (
                "(m,p),(p,n)->(m,n)",
                &["i in range(len(a))", "j in range(len(b[0]))"],
                "len(b)",
                ["a[i][k]", "b[k][j]"],
                "out[i][j]",
            ),
            (
                "(m,p),(n,p)->(m,n)",
                &["i in range(len(a))", "j in range(len(b))"],
                "len(b[0])",
                ["a[i][k]", "b[j][k]"],
                "out[i][j]",
            ),
        ]);
        let mut text = format!(
            "@guvectorize([], \"{layout}\")\ndef {name}(a: Array[{a}], b: Array[{b}], out: Array[{result}]) -> None:\n"
        );
        let mut indent = String::from("    ");
        self.names = vec![("k".into(), "Int64")];
        for header in outer {
            text += &format!("{indent}for {header}:\n");
            indent += "    ";
            self.names.push((header[..1].into(), "Int64"));
        }
        let total = if self.dice.percent(30) { target } else { "t" };
        self.names
            .extend((0..3).flat_map(|_| [(elements[0].into(), a), (elements[1].into(), b), (total.into(), result)]));
        text += &format!("{indent}t: {result} = {result}(1)\n{indent}for k in range({inner}):\n");
        text += &self.update(&format!("{indent}    "), total, result);
        let inside = if target == "out[k]" { "    " } else { "" };
        if total == "t" { text + &format!("{indent}{inside}{target} = t\n") } else { text }
    }
}

pub fn generate(seed: u64, kernels: usize) -> String {
    let mut text = format!(
        "from postpyc import guvectorize, vectorize\n\
         from postpyc.math import ceil, exp, fabs, floor, isfinite, isinf, isnan, sin, sqrt\n\
         from postyp import Array, {}\n\n\n\
         def _tame(x: Float64) -> Float64:\n    return abs(x) if abs(x) < 127.0 else 5.0\n",
        TYPES.join(", ")
    );
    let mut writer = Writer { dice: Dice(seed), names: Vec::new(), types: Vec::new(), is_plain: false };
    for number in 0..kernels {
        writer.is_plain = number % 4 < 2;
        let count = if writer.is_plain { writer.dice.between(1, 2) } else { 6 };
        writer.types = (0..count).map(|_| writer.dice.pick(&TYPES[..if writer.is_plain { 11 } else { 13 }])).collect();
        let (name, types) = (format!("kernel{number}"), [(); 3].map(|()| writer.dice.pick(&writer.types)));
        text += "\n\n";
        text += &if number % 2 == 0 { writer.scalar_kernel(&name, types) } else { writer.array_kernel(&name, types) };
    }
    text
}
