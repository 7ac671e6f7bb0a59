//! Loops that only look like carry chains stay right, as do real ones whatever the overlap of their operands.

use flagmir::{Compiler, Module, Timing};
use flagmir_testkit::limbs::{Kernel, Limbs};
use flagmir_testkit::random::interpret;

use crate::compilers;

/// The kernel, called on parts of one buffer that its first words choose.
fn with_caller(kernel: Kernel, text: &str) -> Module {
    let arguments = match kernel {
        Kernel::AddN | Kernel::SubN | Kernel::AddLsh1N => "ptr %r, ptr %a, ptr %b, i64 %n",
        Kernel::CndAddN => "i64 %m, ptr %r, ptr %a, ptr %b, i64 %n",
        Kernel::Neg => "ptr %r, ptr %a, i64 %n",
        _ => "ptr %r, ptr %a, i64 %n, i64 %m",
    };
    let loads = ["ro", "ao", "bo", "n", "m"]
        .iter()
        .enumerate()
        .map(|(at, name)| format!("%{name} = load i64 [%p + {}]\n", 8 * at));
    let (loads, name) = (loads.collect::<String>(), kernel.name());
    let caller = format!(
        "func @main(ptr %p) {{\n{loads}%r = ptradd %p, i64 %ro\n%a = ptradd %p, i64 %ao\n%b = ptradd %p, i64 %bo
        %result = call @{name}({arguments}) -> i64\nstore i64 %result, [%p]\nreturn\n}}"
    );
    flagmir::parse(&format!("{text}\n{caller}")).unwrap()
}

fn agrees(compiler: &Compiler, module: &Module, lengths: &[u64], distances: &[i64]) {
    let (jit, mut random) = (compiler.jit(module.clone()).unwrap(), Limbs::new(3));
    for (&n, &distance) in lengths.iter().flat_map(|n| distances.iter().map(move |distance| (n, distance))) {
        for kind in 0..3 {
            let mut words = random.of_kind(kind, 4 * n as usize + 200);
            let (a, far) = (800, 800 + 16 * n + 400);
            let [a, b] = if random.any() % 2 == 0 { [a, far] } else { [far, a] };
            words[..4].copy_from_slice(&[800u64.wrapping_add_signed(distance), a, b, n]);
            let mut actual: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            let mut expected = actual.clone();
            interpret(module, &mut expected).unwrap();
            // SAFETY: the interpreter has stayed within the buffer.
            unsafe { jit.function::<fn(*mut u8)>("main").unwrap().call(actual.as_mut_ptr()) };
            assert!(actual == expected, "{n} limbs, {distance} bytes apart, at {}:\n{module}", compiler.target().cpu());
        }
    }
}

#[test]
fn any_overlap_gives_what_the_source_says() {
    let distances =
        [-520, -64, -9, -8, -1, 0, 1, 7, 8, 16, 24, 31, 32, 56, 63, 64, 120, 127, 128, 248, 255, 256, 504, 512];
    for mut compiler in compilers() {
        for kernel in Kernel::ALL.into_iter().filter(|&kernel| kernel != Kernel::Mul) {
            let module = with_caller(kernel, &kernel.text());
            agrees(&compiler, &module, &[3, 21, 150], &distances);
            compiler.settings.timing = Some(Timing::Variable);
            agrees(&compiler, &module, &[150], &[0, 8, 256]);
            compiler.settings.timing = None;
        }
    }
}

#[test]
fn near_misses_stay_right() {
    use Kernel::*;
    let changes = [
        // A carry in above 1.
        (AddN, "jump test(0, 0)", "jump test(0, 2)"),
        (SubN, "jump test(0, 0)", "jump test(0, -1)"),
        (AddN, "jump test(0, 0)", "%first = load i64 [%b]\n jump test(0, %first)"),
        // A dropped bit, or one that is not quite the carry.
        (AddN, "or i1 %wrapped, %wrapped_again", "or i1 %wrapped, 0"),
        (AddN, "or i1 %wrapped, %wrapped_again", "and i1 %wrapped, %wrapped_again"),
        (AddN, "ult i64 %sum, %partial", "ult i64 %sum, %x"),
        (AddN, "ult i64 %sum, %partial", "ule i64 %sum, %partial"),
        (SubN, "ult i64 %partial, %carry", "ult i64 %sum, %carry"),
        (Neg, "ne i64 %x, 0", "ne i64 %x, 1"),
        // A signed compare.
        (AddN, "ult i64 %partial, %x", "slt i64 %partial, %x"),
        (SubN, "ult i64 %x, %y", "slt i64 %x, %y"),
        (SubMul1, "ult i64 %old, %low", "slt i64 %old, %low"),
        // An observed bit.
        (AddN, "store i64 %sum, [%pr]", "store i64 %sum, [%pr]\n store i1 %wrapped, [%pr]"),
        (SubMul1, "store i64 %sum, [%pr]", "store i64 %sum, [%pr]\n store i1 %wrapped, [%pr + 1]"),
        (AddMul1, "store i64 %sum, [%pr]", "%seen = xor i64 %sum, %carry\n store i64 %seen, [%pr]"),
        // A high word that can wrap.
        (
            AddMul1,
            "%whole = add i128 %total, %wide_old",
            "%more_yet = add i128 %total, %wide_old\n %whole = add i128 %more_yet, %wide_x",
        ),
        (Mul1, "%next = trunc i128 %shifted to i64", "%high = trunc i128 %shifted to i64\n %next = add i64 %high, %m"),
        (SubMul1, "%next = add i64 %high, %borrow", "%next = sub i64 %high, %borrow"),
        (
            SubMul1,
            "%next = add i64 %high, %borrow",
            "%twice = add i64 %borrow, %borrow\n %next = add i64 %high, %twice",
        ),
        (Mul1, "zext i64 %x to i128", "sext i64 %x to i128"),
    ];
    for (kernel, from, to) in changes {
        assert!(kernel.text().contains(from), "{from}");
        let module = with_caller(kernel, &kernel.text().replace(from, to));
        compilers().iter().for_each(|compiler| agrees(compiler, &module, &[0, 1, 2, 5, 8, 11, 19, 150], &[-720, 0]));
    }
}
