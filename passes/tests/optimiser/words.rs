//! Bytes of memory that are joined into a word become one load, unless something about them is amiss.

use flagmir_testkit::random::{Dice, ENTRY, interpret, seeds};

use crate::support::run;

/// Joins the bytes at these offsets, each shifted by its bits, in a random tree. `between` comes before the last load.
/// Checks the simplified program against the interpreter, and gives its number of loads.
fn loads_left(dice: &mut Dice, parts: &[(usize, usize)], extension: &str, between: &str) -> usize {
    let (mut text, mut terms) = (format!("public func @{ENTRY}(ptr %p) {{\n"), Vec::new());
    for (at, (offset, shift)) in parts.iter().enumerate() {
        text += if at + 1 == parts.len() { between } else { "" };
        text += &format!("\n%b{at} = load i8 [%p + {offset}]\n%w{at} = {extension} i8 %b{at} to i64\n");
        text += &format!("%s{at} = shl i64 %w{at}, {shift}\n");
        terms.push(format!("%s{at}"));
    }
    while terms.len() > 1 {
        let [a, b] = [(); 2].map(|()| terms.swap_remove(dice.below(terms.len() as u32) as usize));
        text += &format!("%t{} = {} i64 {a}, {b}\n", terms.len(), dice.pick(&["or", "add", "xor"]));
        terms.push(format!("%t{}", terms.len()));
    }
    let before = flagmir_mir::text::parse(
        &format!("{text}store i64 {}, [%p + 16]\nreturn\n}}", terms[0]),
        &|_, _| unreachable!(),
    )
    .unwrap();
    let (mut after, mut expected) = (before.clone(), dice.bytes(24));
    let mut actual = expected.clone();
    run(&["simplify"], &mut after).unwrap();
    interpret(&before, &mut expected).and_then(|_| interpret(&after, &mut actual)).unwrap();
    assert!(actual == expected, "{before}{after}differ");
    after.to_string().matches("load").count()
}

#[test]
fn in_either_order_and_any_tree() {
    for seed in seeds(300) {
        let mut dice = Dice(seed);
        let (count, is_rising) = (dice.pick(&[2, 4, 8]), dice.percent(50));
        let (start, lowest) = (dice.below(4) as usize, dice.below(9 - count as u32) as usize);
        let part = |at| (start + if is_rising { at } else { count - 1 - at }, 8 * (lowest + at));
        let mut parts: Vec<_> = (0..count).map(part).collect();
        assert_eq!(loads_left(&mut dice, &parts, "zext", ""), 1);

        assert!(loads_left(&mut dice, &parts, "zext", &format!("store i8 7, [%p + {}]", parts[0].0)) > 1);
        assert!(loads_left(&mut dice, &parts, "zext", "barrier") > 1);
        assert!(loads_left(&mut dice, &parts, "sext", "") > 1);
        let at = dice.below(count as u32) as usize;
        parts[at] = dice.pick(&[(parts[at].0 + 1, parts[at].1), (parts[at].0, parts[at].1 ^ 1), (12, parts[at].1 ^ 8)]);
        loads_left(&mut dice, &parts, "zext", "");
    }
}
