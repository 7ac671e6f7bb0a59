//! Byte counters, which often wrap, behave the same once those that cannot are widened.

use flagmir_mir::interp::Interpreter;
use flagmir_mir::{IntCond, Module};
use flagmir_testkit::random::{Dice, seeds};

use crate::listings::read;
use crate::support::run;

const EDGES: [i64; 9] = [-128, -127, -2, -1, 0, 1, 5, 126, 127];

/// A loop that hashes its extended counter.
fn counted_loop(dice: &mut Dice) -> Module {
    let mut operand = |name: &str| if dice.percent(60) { name.to_owned() } else { dice.pick(&EDGES).to_string() };
    let (start, limit) = (operand("%a"), operand("%b"));
    let (test, other) = (dice.pick(IntCond::ALL), dice.pick(IntCond::ALL));
    let (guard, test) = (dice.pick(&[test, other]).name(), test.name());
    let (step, offset, extend) =
        (dice.pick(&[1, 1, -1, -1, 2]), dice.pick(&[-2, -1, 0, 0, 1, 2]), dice.pick(&["sext", "zext"]));
    let tested = dice.pick(&["%j", "%j", "%i"]);
    read(&format!(
        "public func @f(i8 %a, i8 %b) -> i64 {{|entry:|%g = icmp {guard} i8 {start}, {limit}|branch %g, body({start}, 0), out(0)|\
         body(i8 %i, i64 %h):|%k = add i8 %i, {offset}|%w = {extend} i8 %k to i64|%m = mul i64 %h, 31|%n = add i64 %m, %w|\
         %j = add i8 %i, {step}|%t = icmp {test} i8 {tested}, {limit}|branch %t, body(%j, %n), out(%n)|out(i64 %r):|return %r|}}"
    ))
}

fn result(module: &Module, args: [i64; 2]) -> Option<u128> {
    let mut interpreter = Interpreter::new(module).unwrap();
    interpreter.fuel = 4000;
    Some(interpreter.call("f", &args.map(|arg| (arg as u64).into())).ok()?[0].low())
}

#[test]
fn only_counters_that_cannot_wrap_are_widened() {
    let mut widened = 0;
    for seed in seeds(10_000) {
        let mut dice = Dice(seed);
        let mut before = counted_loop(&mut dice);
        run(&["shape-loops", "simplify"], &mut before).unwrap();
        let mut after = before.clone();
        run(&["widen-counters"], &mut after).unwrap();
        if after.to_string() != before.to_string() {
            widened += 1;
            for args in (0..16).map(|_| [dice.pick(&EDGES), dice.pick(&EDGES)]) {
                assert_eq!(result(&after, args), result(&before, args), "{before}{after}{args:?}");
            }
        }
    }
    assert!(widened > 0);
}
