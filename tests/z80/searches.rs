//! Loops that look for a byte use CPIR, and loops that only look like them do not.

use flagmir::Format;
use flagmir_testkit::random::{Dice, ENTRY, interpret, seeds};

use crate::compiler;
use crate::random::run;

/// The buffer starts with the operands and the results, and the text follows.
const TEXT: usize = 16;
const LENGTH: usize = 600;

struct Search {
    /// The counter's type, its step, and the test that goes on with the next value; none if only the byte ends the loop.
    counter: (&'static str, i32, Option<&'static str>),
    wanted: &'static str,
    offset: i32,
    /// What spoils it: the step through memory, the condition that leaves, the load's prefix and more code.
    stride: i32,
    leaves: &'static str,
    prefix: &'static str,
    extra: &'static str,
}

impl Search {
    fn text(&self) -> String {
        let Self { counter: (ty, step, goes_on), wanted, offset, stride, leaves, prefix, extra } = self;
        let first = if *step < 0 { "%n" } else { "0" };
        let latch = goes_on.map_or("jump look(%q, %j)".to_owned(), |test| {
            format!("%more = icmp {}\nbranch %more, look(%q, %j), done(%q, %j, 0)", test.replace('T', ty))
        });
        format!(
            "public func @{ENTRY}(ptr %b) {{
                %n = load {ty} [%b]
                %x = load i8 [%b + 2]
                %start = ptradd %b, i16 {TEXT}
                jump look(%start, {first})
            look(ptr %p, {ty} %i):
                %byte = {prefix} load i8 [%p + {offset}]
                {extra}
                %hit = icmp {leaves} i8 %byte, {wanted}
                branch %hit, done(%p, %i, 1), next
            next:
                %q = ptradd %p, i16 {stride}
                %j = add {ty} %i, {step}
                {latch}
            done(ptr %end, {ty} %k, i8 %found):
                store {ty} %k, [%b + 4]
                store i8 %found, [%b + 6]
                store i8 %found, [%end]
                return
            }}"
        )
    }

    /// Checks it against the interpreter, and says whether it uses CPIR.
    fn uses_cpir(&self) -> bool {
        let (text, compiler) = (self.text(), compiler("z80"));
        let module = flagmir::parse(&text).unwrap();
        for seed in seeds(12) {
            let mut dice = Dice(seed);
            let wanted = self.wanted.parse().unwrap_or(dice.pick(&[0, 7, 255]));
            let mut expected = vec![wanted; TEXT + 2 * LENGTH + 8];
            let run_length = dice.pick(&[0, 1, 2, 9, 255, 256, 257, LENGTH]);
            expected[TEXT..][..run_length].fill(100);
            let limit: u16 = dice.pick(&[1, 2, 3, 9, 10, 255, 256, 257, 258, 513]);
            expected[..2].copy_from_slice(&limit.to_le_bytes());
            let mut actual = expected.clone();
            if interpret(&module, &mut expected).is_ok() {
                run(&compiler, module.clone(), &mut actual).unwrap();
                assert!(actual == expected, "{text}\n{run_length} bytes before it, and a limit of {limit}");
            }
        }
        String::from_utf8(compiler.emit(module, Format::Assembly).unwrap()).unwrap().contains("cpir")
    }
}

const PLAIN: Search = Search {
    counter: ("i16", 1, Some("ne T %j, %n")),
    wanted: "%x",
    offset: 0,
    stride: 1,
    leaves: "eq",
    prefix: "",
    extra: "",
};

#[test]
fn searches_use_cpir() {
    let tests = [(1, None), (3, None), (1, Some("ne T %j, %n")), (-1, Some("ne T %j, 0")), (1, Some("ult T %j, %n"))];
    for (ty, (step, goes_on)) in ["i8", "i16"].into_iter().flat_map(|ty| tests.map(|test| (ty, test))) {
        for (wanted, offset) in [("%x", 0), ("0", 1), ("10", 3)] {
            let search = Search { counter: (ty, step, goes_on), wanted, offset, ..PLAIN };
            assert!(search.uses_cpir(), "{}", search.text());
        }
    }
}

#[test]
fn look_alikes_stay_loops() {
    for search in [
        Search { stride: 2, ..PLAIN },
        Search { leaves: "ne", ..PLAIN },
        Search { leaves: "ult", ..PLAIN },
        Search { prefix: "volatile", ..PLAIN },
        Search { extra: "store i8 100, [%p + 1]", ..PLAIN },
        Search { extra: "%other = load i8 [%p + 1]", wanted: "%other", ..PLAIN },
        Search { extra: "%moving = trunc i16 %i to i8", wanted: "%moving", ..PLAIN },
    ] {
        assert!(!search.uses_cpir(), "{}", search.text());
    }
}
