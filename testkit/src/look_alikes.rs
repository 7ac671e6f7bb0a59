//! Loops that only look like carry chains, as programs that run like those of [`crate::random`].

use flagmir_mir::{Module, bail, text};

use crate::limbs::{Kernel, Limbs};

/// The kernel, called on parts of one buffer that its first words choose.
pub fn with_caller(kernel: Kernel, text: &str) -> Module {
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
    text::parse(&format!("{text}\n{caller}"), &|_, _| bail!("a kernel is portable")).unwrap()
}

/// Buffers for such a caller: `n` limbs of each kind, with the result this many bytes after one operand.
pub fn buffers(n: u64, distance: i64, random: &mut Limbs) -> [Vec<u8>; 3] {
    std::array::from_fn(|kind| {
        let mut words = random.of_kind(kind, 4 * n as usize + 200);
        let (a, far) = (800, 800 + 16 * n + 400);
        let [a, b] = if random.any().is_multiple_of(2) { [a, far] } else { [far, a] };
        words[..4].copy_from_slice(&[800u64.wrapping_add_signed(distance), a, b, n]);
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    })
}

/// Kernels with one small change each, and their callers.
pub fn near_misses() -> impl Iterator<Item = Module> {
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
    changes.into_iter().map(|(kernel, from, to)| {
        assert!(kernel.text().contains(from), "{from}");
        with_caller(kernel, &kernel.text().replace(from, to))
    })
}
