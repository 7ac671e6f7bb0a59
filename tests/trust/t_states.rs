//! On the Z80, time is exact: with constant timing, it must not depend on the operands.

use std::collections::BTreeSet;

use flagmir::jit::z80::Emulator;
use flagmir::targets::z80::Image;
use flagmir::{Compiler, Timing};
use flagmir_testkit::random::Dice;

const OPERANDS: u16 = 0x100;
const ORIGIN: u16 = 0x800;

/// The T-states that `@f(ptr)` takes for various contents of its buffer.
fn times(text: &str, timing: Timing) -> BTreeSet<u64> {
    let (mut compiler, mut module) = (Compiler::new("z80", None).unwrap(), flagmir::parse(text).unwrap());
    compiler.settings.timing = Some(timing);
    compiler.run(&mut module).unwrap();
    let image = Image::link(&module, ORIGIN.into(), &|_| None).unwrap();
    let time = |bytes: Vec<u8>| {
        let mut emulator = Emulator::new();
        emulator.load(OPERANDS, &bytes).and_then(|()| emulator.load(ORIGIN, &image.bytes)).unwrap();
        emulator.registers().set_hl(OPERANDS);
        emulator.call(image.address("f").unwrap()).unwrap()
    };
    (0..40).map(|seed| Dice(seed).bytes(64)).chain([vec![0; 64], vec![255; 64]]).map(time).collect()
}

/// Each makes `%r` of type `T` from `%a` and `%b`.
const OPERATIONS: [&str; 22] = [
    "%r = add T %a, %b",
    "%r = sub T %a, %b",
    "%r = mul T %a, %b",
    "%r = mul T %a, 45",
    "%l, %r = umulw T %a, %b",
    "%d = or T %b, 1\n%r = udiv T %a, %d",
    "%d = and T %b, 127\n%e = or T %d, 2\n%r = srem T %a, %e",
    "%r = udiv T %a, 10",
    "%r = urem T %a, 7",
    "%r = lshr T %a, %b",
    "%r = ctz T %a",
    "%r = shl T %a, %b",
    "%r = ashr T %a, %b",
    "%r = rotr T %a, %b",
    "%r = clz T %a",
    "%r = popcnt T %a",
    "%c = icmp eq T %a, %b\n%r = zext i1 %c to T",
    "%c = icmp eq T %a, 0\n%r = sext i1 %c to T",
    "%c = icmp ult T %a, %b\n%r = zext i1 %c to T",
    "%c = icmp sle T %a, %b\n%r = select T %c, %a, %b",
    "%c = trunc T %a to i1\n%r = select T %c, %b, 7",
    "%s, %c = addc T %a, %b, 0\n%t, %d = subb T %s, %a, 1\n%r, %e = addc T %t, %s, %c",
];

/// A loop over 16 limbs of a byte.
fn over_limbs(step: &str) -> String {
    format!(
        "func @f(ptr %p) {{
        start:
            %m = load i8 [%p + 40]
            jump again(0, 0)
        again(i16 %i, i16 %carry):
            %q = ptradd %p, i16 %i
            %x = load i8 [%q]
            %y = load i8 [%q + 16]
            %a = zext i8 %x to i16
            %b = zext i8 %y to i16
            %factor = zext i8 %m to i16
            {step}
            %total = add i16 %t, %carry
            %low = trunc i16 %total to i8
            store i8 %low, [%q]
            %high = lshr i16 %total, 8
            %j = add i16 %i, 1
            %more = icmp ne i16 %j, 16
            branch %more, again(%j, %high), done
        done:
            store i16 %high, [%p + 48]
            return
        }}"
    )
}

#[test]
fn do_not_depend_on_secrets() {
    let alone = |ty: &'static str| {
        OPERATIONS.map(|operation| {
            format!(
                "func @f(ptr %p) {{\n%a = load T [%p]\n%b = load T [%p + 8]\n{operation}\nstore T %r, [%p]\nreturn\n}}"
            )
            .replace('T', ty)
        })
    };
    let loops = ["%t = add i16 %a, %b", "%t = mul i16 %a, %factor", "%u = mul i16 %a, %factor\n%t = add i16 %u, %b"]
        .map(over_limbs);
    let texts: Vec<String> = ["i8", "i16", "i32", "i64"].into_iter().flat_map(alone).chain(loops).collect();
    let varying = |timing| texts.iter().filter(|text| times(text, timing).len() > 1).cloned().collect::<Vec<_>>();
    assert_eq!(varying(Timing::Constant).join("\n"), "");
    assert!(!varying(Timing::Variable).is_empty(), "the emulator must be able to tell");
}
