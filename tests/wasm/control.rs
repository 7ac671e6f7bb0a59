//! The nesting of control flow.

use flagmir::mir::interp::Interpreter;
use flagmir_testkit::random::property;
use proptest::prelude::*;

use crate::{load, unoptimised, wat};

/// The constructs and branches of the code, in order.
fn outline(text: &str) -> String {
    let is_control = |word: &&str| ["block", "loop", "if", "else", "end", "br", "br_if", "br_table"].contains(word);
    let wat = wat(&unoptimised("wasm"), text).unwrap();
    wat.lines().filter_map(|line| line.split_whitespace().next()).filter(is_control).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_diamond_is_an_if_and_a_loop_has_no_copies() {
    let text = "public func @f(i64 %n, i1 %c) -> i64 {
        b0:
            jump head(0, %n)
        head(i64 %sum, i64 %i):
            branch %c, left, right
        left:
            %a = add i64 %sum, %i
            jump join(%a)
        right:
            %b = mul i64 %sum, %i
            jump join(%b)
        join(i64 %next):
            %j = sub i64 %i, 1
            %more = icmp ne i64 %j, 0
            branch %more, head(%next, %j), done
        done:
            return %next
        }";
    assert_eq!(outline(text), "loop if else end br_if end");
    assert_eq!(load(&unoptimised("wasm"), text).call("f", &[4, 1]).unwrap(), [10]);
}

#[test]
fn only_a_cycle_with_two_ways_in_is_dispatched() {
    let with_entries = |second: &str| {
        outline(&format!(
            "public func @f(i1 %c, i1 %d) {{
            b0:
                branch %c, first, {second}
            first:
                branch %d, second, done
            second:
                jump first
            done:
                return
            }}"
        ))
    };
    assert!(with_entries("second").contains("br_table"));
    assert!(!with_entries("done").contains("br_table"));
}

/// Each block mixes its number into a state, which chooses the way on, until some fuel runs out.
fn graph(successors: &[Vec<usize>]) -> String {
    let mut text =
        "public func @f(i64 %seed) -> i64 {\nstart:\njump b0(%seed, 60)\ndone(i64 %r):\nreturn %r\n".to_owned();
    for (n, successors) in successors.iter().enumerate() {
        let edge = |to: &usize| format!("b{to}(%t{n}, %g{n})");
        let way_on = match &successors[..] {
            [only] => format!("jump {}", edge(only)),
            [first, second] => {
                format!("%c{n} = icmp slt i64 %t{n}, 0\nbranch %c{n}, {}, {}", edge(first), edge(second))
            }
            all => {
                let cases: String =
                    (all[1..].iter().enumerate()).map(|(at, to)| format!(", {at}: {}", edge(to))).collect();
                format!("%k{n} = lshr i64 %t{n}, 61\nswitch i64 %k{n}, {}{cases}", edge(&all[0]))
            }
        };
        text += &format!(
            "b{n}(i64 %s{n}, i32 %f{n}):\n%m{n} = mul i64 %s{n}, 0x5851f42d4c957f2d\n%t{n} = add i64 %m{n}, {n}
            %g{n} = sub i32 %f{n}, 1\n%e{n} = icmp eq i32 %g{n}, 0\nbranch %e{n}, done(%t{n}), on{n}\non{n}:\n{way_on}\n"
        );
    }
    text + "}"
}

#[test]
fn any_graph_runs_as_it_is_interpreted() {
    let successors =
        |blocks| prop_oneof![4 => prop::collection::vec(0..blocks, 1..3), 1 => prop::collection::vec(0..blocks, 7)];
    property(
        150,
        (2..14usize).prop_flat_map(|blocks| prop::collection::vec(successors(blocks), blocks)),
        |successors| {
            let text = graph(&successors);
            let (module, instance) = (flagmir::parse(&text).unwrap(), load(&unoptimised("wasm"), &text));
            for seed in 1..6u64 {
                let wanted = Interpreter::new(&module).unwrap().call("f", &[seed.into()]).unwrap()[0].low() as u64;
                prop_assert_eq!(instance.call("f", &[seed]).unwrap(), [wanted]);
            }
            Ok(())
        },
    );
}

#[test]
fn a_huge_function_needs_no_recursion_and_few_locals() {
    let mut text = "public func @f(i64 %x0) -> i64 {\nb0:\n".to_owned();
    for n in 0..30_000 {
        let next = n + 1;
        text += &format!(
            "%y{n} = lshr i64 %x{n}, 3\n%c{n} = icmp eq i64 %y{n}, {n}\nbranch %c{n}, done(%y{n}), b{next}
            b{next}:\n%x{next} = add i64 %x{n}, %y{n}\n"
        );
    }
    text += "%z0 = add i64 %x30000, 1\n";
    (0..30_000).for_each(|n| text += &format!("%z{} = xor i64 %z{n}, {n}\n", n + 1));
    let wat = wat(&unoptimised("wasm"), &(text + "jump done(%z30000)\ndone(i64 %r):\nreturn %r\n}")).unwrap();
    let locals = wat.lines().find(|line| line.contains("(local ")).unwrap();
    assert!(locals.split_whitespace().count() < 8, "{locals}");
}
