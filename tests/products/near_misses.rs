//! In the interpreter, so on any host: products, and random mutations of them that must not be mistaken for one, on
//! operands that may overlap.

use flagmir::mir::interp::Interpreter;
use flagmir::mir::{Function, verify};
use flagmir::{Compiler, Module};
use flagmir_testkit::limbs::{Limbs, public_functions};
use flagmir_testkit::mutation::mutate;
use flagmir_testkit::random::{Dice, seeds};

use crate::{compiler, remarks, sources, squares};

/// Each product just before the pass, as the first function of its module.
fn nests() -> Vec<(Module, String)> {
    nests_of(sources())
}

fn nests_of(sources: Vec<(Module, Vec<String>)>) -> Vec<(Module, String)> {
    let mut before = compiler();
    before.pipeline.disable("products").unwrap();
    before.pipeline.stop_after("carries").unwrap();
    let mut nests = Vec::new();
    for (mut module, names) in sources {
        before.run(&mut module).unwrap();
        only(&["simplify"], None).run(&mut module).unwrap();
        for name in &names {
            let (mut alone, name_of) = (module.clone(), |f: &Function| module.symbols[f.symbol].name().to_owned());
            let is_other = |f: &Function| name_of(f) != *name && names.contains(&name_of(f));
            alone.functions.retain(|f| !is_other(f));
            alone.functions.sort_by_key(|f| name_of(f) != *name);
            let others = module.functions.iter().filter(|f| is_other(f));
            others.for_each(|f| alone.symbols[f.symbol].linkage = flagmir::Linkage::Import);
            // Operands overlap here.
            alone.functions[0].signature.params.iter_mut().for_each(|param| param.noalias = false);
            nests.push((alone, name.clone()));
        }
    }
    nests
}

fn only(passes: &[&str], karatsuba_gain: Option<u32>) -> Compiler {
    let mut compiler = compiler();
    compiler.settings.tuning.karatsuba_gain = karatsuba_gain;
    compiler.pipeline.only(passes).unwrap();
    compiler
}

/// The result and the memory after a call, unless it is undefined.
fn outcome(module: &Module, name: &str, [n, k]: [u64; 2], seed: u64) -> Option<(u128, Vec<u8>)> {
    let (mut dice, room) = (Dice(seed), n + k + 2);
    let mut limbs = Limbs::new(seed).of_kind(dice.pick(&[0, 0, 1, 2]), 5 * room as usize);
    if dice.percent(30) {
        limbs.iter_mut().for_each(|limb| *limb *= u64::from(dice.percent(70)));
    }
    let mut interpreter = Interpreter::new(module).unwrap();
    interpreter.fuel = 100_000 + 100 * n * k;
    let start = interpreter.memory.allocate(limbs.iter().flat_map(|limb| limb.to_le_bytes()).collect(), 8).unwrap();
    // The operands lie apart from the result, touch it, or overlap it by a byte or more.
    let r = start + 16 * room;
    let mut place = |length: u64, apart: u64| {
        let (below, above) = (r - 8 * length, r + 8 * (n + k));
        let near = dice.pick(&[below, below + 1, below + 8, r, above - 8, above - 1, above]);
        if dice.percent(25) { near } else { apart }
    };
    let args = [r, place(n, start + 8), n, place(k, start + 32 * room), k];
    // A squaring takes the first three, and gives no result.
    let count = module.function(name).unwrap().signature.params.len();
    let result = interpreter.call(name, &args.map(Into::into)[..count]).ok()?;
    Some((result.first().map_or(0, |bits| bits.low()), interpreter.memory.bytes(start, 40 * room).unwrap().to_vec()))
}

/// Says whether the source is defined for these operands.
fn compare(before: &Module, after: &Module, name: &str, lengths: [u64; 2], seed: u64) -> bool {
    let Some(expected) = outcome(before, name, lengths, seed) else { return false };
    assert!(
        outcome(after, name, lengths, seed) == Some(expected),
        "{before}{name} differs at {lengths:?}, seed {seed}"
    );
    true
}

#[test]
fn products_agree_with_their_source_whatever_the_overlap() {
    for (before, name) in nests() {
        let mut after = before.clone();
        only(&["products", "simplify"], Some(4)).run(&mut after).unwrap();
        let lengths =
            |dice: &mut Dice| [(); 2].map(|()| dice.pick(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 14, 20, 27, 33]));
        assert!(
            seeds(150).filter(|&seed| compare(&before, &after, &name, lengths(&mut Dice(!seed)), seed)).count() > 0
        );
    }
}

#[test]
fn products_longer_than_a_tile_agree_with_their_source() {
    let (before, name) = nests().pop().unwrap();
    let mut after = before.clone();
    only(&["products"], None).run(&mut after).unwrap();
    for (seed, lengths) in (0..).zip([[513, 9], [10, 520], [140, 131], [1030, 11]].repeat(2)) {
        assert!(compare(&before, &after, &name, lengths, seed));
    }
}

#[test]
fn an_operand_that_no_row_reads_may_be_null() {
    for (mut module, name) in nests().into_iter().filter(|(_, name)| name.contains("zero") && name != "mul_zeroed") {
        only(&["products"], None).run(&mut module).unwrap();
        let mut interpreter = Interpreter::new(&module).unwrap();
        let [r, b] = [1, 0].map(|byte| interpreter.memory.allocate(vec![byte; 160], 8).unwrap());
        interpreter.call(&name, &[r, 0, 10, b, 10].map(Into::into)).unwrap();
        assert_eq!(interpreter.memory.bytes(r, 160).unwrap(), [0; 160]);
    }
}

#[test]
fn a_pointer_that_each_row_loads_may_lie_in_the_result() {
    let text = "public func @f(ptr %r, ptr %field, ptr %b, i64 %n) {
            jump row(0)
        row(i64 %j):
            %a = load ptr [%field]
            %multiplier_at = ptradd %b, i64 %j
            %m = load i64 [%multiplier_at]
            %start = ptradd %r, i64 %j
            jump limb(%start, %a, %n, 0)
        limb(ptr %to, ptr %from, i64 %left, i64 %carry):
            %x = load i64 [%from]
            %old = load i64 [%to]
            %low, %high = umulw i64 %x, %m
            %part, %c = addc i64 %low, %old, 0
            %sum, %d = addc i64 %part, %carry, 0
            %upper, %unused = addc i64 %high, 0, %c
            %next, %never = addc i64 %upper, 0, %d
            store i64 %sum, [%to]
            %to_next = ptradd %to, i64 8
            %from_next = ptradd %from, i64 8
            %fewer = add i64 %left, -1
            %more = icmp ne i64 %fewer, 0
            branch %more, limb(%to_next, %from_next, %fewer, %next), top
        top:
            store i64 %next, [%to_next]
            %j_next = add i64 %j, 8
            %again = icmp ne i64 %j_next, 80
            branch %again, row(%j_next), done
        done:
            return
        }";
    let mut before = flagmir::parse(text).unwrap();
    only(&["simplify"], None).run(&mut before).unwrap();
    let mut after = before.clone();
    assert!(remarks(&only(&["products"], None).run(&mut after).unwrap(), "f").contains("calls the product routine"));
    for field in 0..22 {
        // The limbs are small multiples of 8, so that the pointer stays among them as they are added to it.
        let memory = |module| {
            let mut interpreter = Interpreter::new(module).unwrap();
            let mut place = |limbs: Vec<u64>| {
                interpreter.memory.allocate(limbs.iter().flat_map(|limb| limb.to_le_bytes()).collect(), 8).unwrap()
            };
            let (a, b) = (place((0..80).map(|at| at % 3 * 8).collect()), place(vec![1; 10]));
            let r = place((0..22).map(|at| if at == field { a } else { 0 }).collect());
            interpreter.call("f", &[r, r + 8 * field, b, 10].map(Into::into)).ok()?;
            let limb = |at| u64::from_le_bytes(interpreter.memory.bytes(r + 8 * at, 8).unwrap().try_into().unwrap());
            Some(
                (0..22)
                    .map(|at| limb(at).wrapping_sub(if at == field && !(10..20).contains(&at) { a } else { 0 }))
                    .collect::<Vec<_>>(),
            )
        };
        let expected = memory(&before);
        assert!(expected.is_some() || (10..19).contains(&field));
        assert!(expected.is_none() || memory(&after) == expected, "{field}");
    }
}

#[test]
fn mutated_products_keep_their_behaviour() {
    mutants_agree(&nests(), 4000, &[[4, 3], [5, 5], [3, 6], [10, 9]]);
}

#[test]
fn triangles_and_their_mutations_keep_their_behaviour() {
    let nests = nests_of(vec![(squares(), public_functions(&squares()))]);
    for (before, name) in &nests {
        let mut after = before.clone();
        only(&["products"], Some(4)).run(&mut after).unwrap();
        assert!((0..60).filter(|&seed| compare(before, &after, name, [15 + seed % 30; 2], seed)).count() > 30);
    }
    mutants_agree(&nests, 500, &[[18, 18], [21, 21]]);
}

fn mutants_agree(nests: &[(Module, String)], count: u32, lengths: &[[u64; 2]]) {
    let (pass, mut taken, mut refused) = (only(&["products"], None), 0, 0);
    for seed in seeds(count) {
        let mut dice = Dice(seed);
        let (mut before, name) = dice.pick(nests);
        mutate(&mut before.functions[0], &mut dice);
        if verify::module(&before).is_err() {
            continue;
        }
        let mut after = before.clone();
        let report = pass.run(&mut after).unwrap_or_else(|error| panic!("{before}{error}"));
        if remarks(&report, &name).contains("calls the product routine") {
            taken += 1;
            lengths.iter().for_each(|&lengths| _ = compare(&before, &after, &name, lengths, dice.bits()));
        } else {
            refused += 1;
        }
    }
    assert!(taken > 0 && refused > 0);
}
