//! A word plus a constant multiple of itself, and chains that only look like that.

use flagmir::Phase;
use flagmir_testkit::limbs::Limbs;
use flagmir_testkit::random::{Dice, ENTRY, interpret, seeds};

use crate::compiler;

/// Adds `t[0] × constant` to `t`, a word at a time.
fn reduction(constant: &[u64]) -> String {
    let mut text = format!("public func @{ENTRY}(ptr %p) {{\n%x = load i64 [%p]\n%other = load i64 [%p + 48]\n");
    let (mut high, mut row_carry, mut carry) = ("0".to_owned(), "0".to_owned(), "0".to_owned());
    for (at, word) in constant.iter().chain(&[0]).enumerate() {
        let addend = if at == 0 { "%x".to_owned() } else { format!("%t{at}") };
        text += &format!(
            "%t{at} = load i64 [%p + {offset}]
            %l{at}, %h{at} = umulw i64 %x, {word}
            %w{at}, %c{at} = addc i64 {high}, %l{at}, {row_carry}
            %s{at}, %d{at} = addc i64 {addend}, %w{at}, {carry}
            store i64 %s{at}, [%p + {offset}]\n",
            offset = 8 * at
        );
        (high, row_carry, carry) = (format!("%h{at}"), format!("%c{at}"), format!("%d{at}"));
    }
    text + &format!("store i1 {carry}, [%p + 56]\nreturn\n}}")
}

/// Checks the optimised program against the interpreter, and counts its products.
fn products_left(text: &str) -> usize {
    let (module, mut compiler) = (flagmir::parse(text).unwrap(), compiler("adx"));
    let mut changed = module.clone();
    compiler.pipeline.stop_in(Phase::Portable);
    compiler.run(&mut changed).unwrap();
    for case in 0..30 {
        let mut expected: Vec<u8> =
            Limbs::new(case).of_kind(case as usize % 3, 8).iter().flat_map(|limb| limb.to_le_bytes()).collect();
        let mut actual = expected.clone();
        interpret(&module, &mut expected).and_then(|_| interpret(&changed, &mut actual)).unwrap();
        assert!(actual == expected, "{text}\n{changed}");
    }
    changed.to_string().matches("umulw").count()
}

#[test]
fn low_words_of_all_ones_need_no_products() {
    assert_eq!(products_left(&reduction(&[u64::MAX, 0xffff_ffff, 0, 0xffff_ffff_0000_0001])), 1);
    assert_eq!(products_left(&reduction(&[u64::MAX, u64::MAX, u64::MAX, 0x1ff])), 0);
    assert_eq!(products_left(&reduction(&[u64::MAX, u64::MAX])), 0);
}

#[test]
fn any_constant_and_any_near_miss_keeps_its_meaning() {
    let misses = [
        ("", ""),
        ("addc i64 %x, %w0", "addc i64 %other, %w0"),
        ("%h1 = umulw i64 %x", "%h1 = umulw i64 %other"),
        ("%w0, 0", "%w0, 1"),
        ("%l1, %c0", "%l1, 1"),
        ("%l2, %c1", "%l2, 0"),
        ("%l2, %c1", "%l2, %d1"),
        ("addc i64 %h1, %l2", "addc i64 %h0, %l2"),
        ("return", "store i1 %d0, [%p + 57]\nreturn"),
        ("return", "store i1 %d1, [%p + 57]\nreturn"),
        ("return", "store i64 %w1, [%p + 48]\nreturn"),
    ];
    for seed in seeds(200) {
        let mut dice = Dice(seed);
        let word = |_| dice.pick(&[u64::MAX, u64::MAX, 0, 0xffff_ffff, u64::MAX - 1, 12_345, 1 << 63]);
        let mut constant: Vec<u64> = (0..4).map(word).collect();
        constant[0] = dice.pick(&[u64::MAX, u64::MAX, u64::MAX, constant[0]]);
        let (from, to) = dice.pick(&misses);
        products_left(&reduction(&constant[..dice.between(2, 4) as usize]).replacen(from, to, 1));
    }
}
