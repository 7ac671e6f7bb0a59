//! Random loops over arrays, at any overlap: up and down, with carries, values that wait a round, and loads that repeat.

use std::collections::BTreeSet;

use flagmir::{Compiler, Phase, Timing};
use flagmir_testkit::limbs::Limbs;
use flagmir_testkit::random::{Dice, ENTRY, interpret, seeds};

use crate::compilers;

/// The buffer starts with the length, three offsets, two operands, and two results.
const HEAD: usize = 64;
const LONGEST: usize = 70;
const BYTES: usize = HEAD + 4 * 8 * (LONGEST + 24);

struct Body<'a> {
    dice: &'a mut Dice,
    ty: &'static str,
    size: i32,
    text: String,
    words: Vec<String>,
    count: usize,
}

impl Body<'_> {
    fn define(&mut self, operation: &str) -> String {
        self.count += 1;
        self.text += &format!("%v{} = {}\n", self.count, operation.replace('T', self.ty));
        format!("%v{}", self.count)
    }

    fn word(&mut self) -> String {
        let back = self.dice.below(self.words.len().min(4) as u32) as usize;
        self.words[self.words.len() - 1 - back].clone()
    }

    fn place(&mut self, arrays: &[&str]) -> String {
        format!("[%{}_at + {}]", self.dice.pick(arrays), self.size * self.dice.pick(&[1, 1, 1, 1, 0, 2]))
    }

    fn plain_step(&mut self) {
        let (x, y, op) = (self.word(), self.word(), self.dice.pick(&["add", "sub", "xor", "or", "and"]));
        let operation = match self.dice.below(9) {
            0 => format!("{} T {x}, %m", self.dice.pick(&["shl", "lshr", "ashr"])),
            1 => format!("{} T {x}, {}", self.dice.pick(&["shl", "lshr"]), self.dice.pick(&[1, 8 * self.size - 1])),
            2 => format!("select T %flag, {x}, {}", self.dice.pick(&["0", &y])),
            3 | 4 => format!("{op} T {x}, %waited"),
            5 => format!("xor T {x}, -1"),
            _ => format!("{op} T {x}, {y}"),
        };
        let word = self.define(&operation);
        self.words.push(word);
    }

    /// Stores a sum with the carried word in it, and gives the next carried word.
    fn carry_step(&mut self) -> String {
        let (from, to, other) = (self.place(&["a"]), self.place(&["r"]), self.word());
        let (mut first, mut high) = (self.define(&format!("load T {from}")), "0".to_owned());
        let multiplies = self.dice.percent(30);
        if multiplies {
            let factor = if self.dice.percent(50) { self.define("load T [%b + 8]") } else { "%m".to_owned() };
            self.text += &format!("%low, %high = umulw {} {first}, {factor}\n", self.ty);
            (first, high) = ("%low".to_owned(), "%high".to_owned());
        }
        let subtracts = !multiplies && self.dice.percent(40);
        let op = if subtracts { "sub" } else { "add" };
        for (number, term) in [other, "%carried".to_owned()].iter().enumerate().skip(self.dice.below(4) as usize / 3) {
            let sum = self.define(&format!("{op} T {first}, {term}"));
            if number == 0 && !multiplies && self.dice.percent(40) {
                self.text += &format!("store {} {sum}, {to}\n", self.ty);
                first = self.define(&format!("load T {from}"));
            } else if number == 0 && self.dice.percent(30) {
                self.text += &format!("store {} {sum}, {to}\n", self.ty);
                let between = self.place(&["b", "r"]);
                let word = self.define(&format!("load T {between}"));
                self.words.push(word);
            }
            let wrapped = self.define(&format!("icmp {} T {sum}, {first}", if subtracts { "ugt" } else { "ult" }));
            let bit = self.define(&format!("zext i1 {wrapped} to T"));
            (first, high) = (sum, self.define(&format!("add T {high}, {bit}")));
        }
        self.text += &format!("store {} {first}, {to}\n", self.ty);
        self.words.insert(self.words.len() - self.dice.below(2) as usize, first);
        high
    }
}

fn program(dice: &mut Dice) -> (String, usize) {
    let (has_carry, falls) = (dice.percent(50), dice.percent(40));
    let (ty, size) = if has_carry { ("i64", 8) } else { dice.pick(&[("i64", 8), ("i32", 4), ("i16", 2), ("i8", 1)]) };
    let mut body = Body { dice, ty, size, text: String::new(), words: Vec::new(), count: 0 };
    for _ in 0..body.dice.between(1, 3) {
        let place = body.place(&["a", "b", "b", "r"]);
        let word = body.define(&format!("load T {place}"));
        body.words.push(word);
    }
    if body.dice.percent(15) {
        let index = body.define(if size == 8 { "add T %i, 0" } else { "trunc i64 %i to T" });
        body.words.push(index);
    }
    let early = body.word();
    (0..body.dice.below(4)).for_each(|_| body.plain_step());
    let carried = if has_carry { body.carry_step() } else { "0".to_owned() };
    for _ in usize::from(has_carry)..body.dice.pick(&[1, 1, 2, 2]) {
        let (word, place) = (body.word(), body.place(&["r", "r", "b"]));
        body.text += &format!("store {ty} {word}, {place}\n");
    }
    let waiting = if body.dice.percent(80) { early } else { body.word() };
    let (start, step, end) = if falls && !has_carry { ("%last", -1, "-1") } else { ("0", 1, "%n") };
    let pointer =
        |(name, at)| format!("%{name}_offset = load i64 [%p + {at}]\n%{name} = ptradd %p, i64 %{name}_offset\n");
    let (pointers, carry_in) = ([("r", 8), ("a", 16), ("b", 24)].map(pointer).concat(), body.dice.pick(&["0", "%x"]));
    let text = format!(
        "public func @{ENTRY}(ptr %p) {{
            %n = load i64 [%p]
            %last = add i64 %n, -1
            {pointers}
            %m = load {ty} [%p + 32]
            %x = load {ty} [%p + 40]
            %flag = trunc {ty} %x to i1
            jump again({start}, %x, {carry_in})
        again(i64 %i, {ty} %waited, {ty} %carried):
            %bytes = mul i64 %i, {size}
            %r_at = ptradd %r, i64 %bytes
            %a_at = ptradd %a, i64 %bytes
            %b_at = ptradd %b, i64 %bytes
            {}
            %next = add i64 %i, {step}
            %more = icmp ne i64 %next, {end}
            branch %more, again(%next, {waiting}, {carried}), done
        done:
            store {ty} {}, [%p + 48]
            store {ty} {carried}, [%p + 56]
            return
        }}",
        body.text,
        body.dice.pick(&["0", &waiting]),
    );
    (text, size as usize)
}

fn input(dice: &mut Dice, size: usize) -> Vec<u8> {
    let mut limbs = Limbs::new(dice.below(1000).into()).of_kind(dice.pick(&[0, 0, 1, 2, 2]), BYTES / 8);
    limbs[0] = dice.between(1, (LONGEST * 8 / size).min(300) as u32).into();
    let (shared, apart) = (HEAD + 8 * (LONGEST + 24), 8 * (LONGEST + 24));
    for (at, own) in [(1, shared), (2, HEAD), (3, shared + 2 * apart)] {
        let reach = dice.pick(&[0, 2 * size, 9 * size, 280]) as u32;
        let near = shared + dice.between(0, 2 * reach) as usize / dice.pick(&[1, size]) - reach as usize / 2;
        limbs[at] = if at > 1 && dice.percent(35) { near } else { own } as u64;
    }
    limbs.iter().flat_map(|limb| limb.to_le_bytes()).collect()
}

#[test]
fn agree_with_the_interpreter_at_any_overlap() {
    let mut said = BTreeSet::new();
    // Any host can check the portable passes for AVX-512.
    let mut portable = Compiler::new("x86_64", Some("avx512")).unwrap();
    portable.pipeline.stop_in(Phase::Portable);
    portable.settings.remarks = true;
    let mut native = compilers();
    for seed in seeds(400) {
        let mut dice = Dice(seed);
        let (text, size) = program(&mut dice);
        let (module, timing) = (flagmir::parse(&text).unwrap(), dice.pick(&[Timing::Constant, Timing::Variable]));
        native.iter_mut().chain([&mut portable]).for_each(|compiler| compiler.settings.timing = Some(timing));
        let jits: Vec<_> = native.iter().map(|compiler| compiler.jit(module.clone()).unwrap()).collect();
        let mut changed = module.clone();
        said.extend(portable.run(&mut changed).unwrap().remarks.into_iter().map(|remark| remark.message));
        for _ in 0..10 {
            let before = input(&mut dice, size);
            let (mut expected, mut actual) = (before.clone(), before.clone());
            interpret(&module, &mut expected).and_then(|_| interpret(&changed, &mut actual)).unwrap();
            assert!(actual == expected, "seed {seed}\n{text}");
            for jit in &jits {
                let mut actual = before.clone();
                // SAFETY: the interpreter has stayed within the buffer.
                unsafe { jit.function::<fn(*mut u8)>(ENTRY).unwrap().call(actual.as_mut_ptr()) };
                assert!(actual == expected, "seed {seed}\n{text}");
            }
        }
    }
    for wanted in ["carries run in vector lanes", "downwards", "loads nothing twice", "2 carry bit"] {
        assert!(said.iter().any(|message| message.contains(wanted)), "no loop says `{wanted}`");
    }
}
