//! The checker accepts what runs in constant time, and nothing else.

use flagmir::Compiler;
use flagmir::frontends::llvm::Driver;
use flagmir::passes::secrets::{self, LeakKind, Secrets};
use flagmir_testkit::limbs::Kernel;
use flagmir_testkit::outside::root;

use crate::{Compiled, compilers, secrets_of};

#[test]
fn the_limb_kernels_keep_their_secrets() {
    for compiler in compilers() {
        for kernel in Kernel::ALL {
            let compiled = Compiled::new(&compiler, flagmir::parse(&kernel.text()).unwrap(), kernel.name());
            assert_eq!(compiled.leaks(&secrets_of(kernel)), [], "{}", compiled.module);
            // Their lengths do steer them.
            let length =
                if kernel == Kernel::CndAddN { 4 } else { 2 + usize::from(secrets_of(kernel).memory.contains(&2)) };
            assert_ne!(compiled.leaks(&Secrets { arguments: vec![length], ..Secrets::default() }), []);
        }
    }
}

/// Some spellings branch on a carry. Those are left to the compiler to straighten, so all must pass.
#[test]
fn each_spelling_in_c_keeps_its_secrets() {
    for compiler in &compilers()[..3] {
        let driver = Driver::new(compiler.target().name(), compiler.target().cpu());
        let source = driver.read(&root().join("bench-kernels/spellings/spellings.c"), &[]).unwrap();
        let mut module = source.clone();
        compiler.run(&mut module).unwrap();
        let mut leaky = Vec::new();
        for f in &source.functions {
            let name = source.symbols[f.symbol].name();
            let leaks = secrets::check(&module, name, &f.signature, &secrets_of(Kernel::spelled_by(name).unwrap()));
            leaky.extend(leaks.unwrap().first().map(|leak| format!("{name}, line {}: {leak}", leak.place.line)));
        }
        assert!(leaky.is_empty() && source.functions.len() > 20, "{}: {leaky:#?}", compiler.target().cpu());
    }
}

/// Bodies of a function of `%p`, which points to secrets, `%q`, which does not, a secret `%s` and a public `%n`.
pub const CASES: &[(&str, Option<LeakKind>)] = &[
    ("%x = load i64 [%p]\n%y = mul i64 %x, %s\nstore i64 %y, [%q]", None),
    ("%c = icmp ult i64 %s, %n\n%x = select i64 %c, 3, %n\nstore i64 %x, [%p]", None),
    ("%x = zext i64 %s to i192\n%y = load i192 [%p]\n%z = lshr i192 %y, %x\nstore i192 %z, [%p]", None),
    ("%x = udiv i64 %s, 10\nstore i64 %x, [%p]", None),
    ("%x = load i64 [%q]\n%y = udiv i64 %x, %n\n%i = and i64 %y, 7\n%a = ptradd %p, i64 %i\nstore i64 %s, [%a]", None),
    (
        "%c = icmp eq i64 %s, 5\nbranch %c, yes, no\nyes:\nvolatile store i8 0, [%q]\njump no\nno:",
        Some(LeakKind::Branch),
    ),
    ("%i = and i64 %s, 7\n%a = ptradd %q, i64 %i\nstore i8 0, [%a]", Some(LeakKind::Address)),
    ("%x = load i64 [%p]\n%y = udiv i64 %x, %n\nstore i64 %y, [%p]", Some(LeakKind::Division)),
    ("%x = load f64 [%p]\n%y = fsqrt f64 %x\nstore f64 %y, [%p]", Some(LeakKind::Division)),
    // Through memory that was public.
    ("volatile store i64 %s, [%q]\n%x = volatile load i64 [%q]\ncall @index(ptr %q, i64 %x)", Some(LeakKind::Address)),
    (
        "volatile store i64 %s, [@cell]\n%x = volatile load i64 [@cell]\ncall @index(ptr %q, i64 %x)",
        Some(LeakKind::Address),
    ),
    (
        "memcpy %q, %p, i64 %n\n%x = volatile load i8 [%q]\n%y = zext i8 %x to i64\ncall @index(ptr %p, i64 %y)",
        Some(LeakKind::Address),
    ),
    ("%i = and i64 %s, 7\nmemset %q, 0, i64 %i", Some(LeakKind::Address)),
    ("memmove %q, %p, i64 %n\ncall @index(ptr %q, i64 %n)", None),
    // Two arrays on the stack, of which one gets a secret.
    ("call @put(ptr $0, i64 %s)\ncall @put(ptr $1, i64 %n)\n%x = load i64 [$1]\ncall @index(ptr %q, i64 %x)", None),
    (
        "call @put(ptr $0, i64 %s)\ncall @put(ptr $1, i64 %n)\n%x = load i64 [$0]\ncall @index(ptr %q, i64 %x)",
        Some(LeakKind::Address),
    ),
    // A cell that is used again.
    (
        "volatile store i64 %s, [$0]\nvolatile store i64 %n, [$0]\n%x = volatile load i64 [$0]\ncall @index(ptr %q, i64 %x)",
        None,
    ),
    (
        "volatile store i64 %s, [$0]\nvolatile store i8 0, [$0 + 1]\n%x = volatile load i64 [$0]\ncall @index(ptr %q, i64 %x)",
        Some(LeakKind::Address),
    ),
    // Arguments on the stack, and a result.
    (
        "%x = call @ninth(i64 %s, i64 %s, i64 %s, i64 %s, i64 %s, i64 %s, i64 %s, i64 %s, i64 %n) -> i64\ncall @index(ptr %q, i64 %x)",
        None,
    ),
    (
        "%x = call @ninth(i64 %n, i64 %n, i64 %n, i64 %n, i64 %n, i64 %n, i64 %n, i64 %n, i64 %s) -> i64\ncall @index(ptr %q, i64 %x)",
        Some(LeakKind::Address),
    ),
    // It takes two rounds for the secret to arrive.
    (
        "jump again(0, 0, %n)\nagain(i64 %a, i64 %b, i64 %k):\ncall @index(ptr %q, i64 %a)\n%j = sub i64 %k, 1
        %c = icmp ne i64 %j, 0\nbranch %c, again(%b, %s, %j), done\ndone:",
        Some(LeakKind::Address),
    ),
];

pub fn module_of(body: &str) -> flagmir::Module {
    let align = if body.contains("$1") { 64 } else { 8 };
    let text = format!(
        "import @outside
        private data @cell align 8 = (zeros 8)
        private func @index(ptr %p, i64 %i) noinline {{
            %low = and i64 %i, 7
            %a = ptradd %p, i64 %low
            volatile store i8 1, [%a + 32]
            return
        }}
        private func @put(ptr %p, i64 %x) noinline {{
            store i64 %x, [%p]
            return
        }}
        private func @ninth(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %g, i64 %h, i64 %i) -> i64 noinline {{
            return %i
        }}
        public func @f(ptr %p, ptr %q, i64 %s, i64 %n) {{
            $0 = slot 8 align 8
            $1 = slot 8 align {align}
        start:
            {body}
            return
        }}"
    );
    flagmir::parse(&text).unwrap_or_else(|error| panic!("{error}\n{body}"))
}

fn kinds(compiler: &Compiler, body: &str) -> Vec<LeakKind> {
    let secrets = Secrets { arguments: vec![2], memory: vec![0], globals: Vec::new() };
    let mut kinds: Vec<_> =
        Compiled::new(compiler, module_of(body), "f").leaks(&secrets).iter().map(|leak| leak.kind).collect();
    kinds.dedup();
    kinds
}

#[test]
fn each_kind_of_leak_is_told_from_its_harmless_twin() {
    for compiler in compilers() {
        for &(body, leak) in CASES {
            assert_eq!(
                kinds(&compiler, body),
                leak.as_slice(),
                "{} {}:\n{body}",
                compiler.target().name(),
                compiler.target().cpu()
            );
        }
    }
}

#[test]
fn code_that_cannot_be_seen_is_not_vouched_for() {
    for compiler in compilers() {
        for body in
            ["call @outside()", "call %q()", "call @f(ptr $0, ptr %q, i64 %s, i64 %n)\nvolatile store i8 0, [%q]"]
        {
            assert_eq!(kinds(&compiler, body), [LeakKind::UncheckedCall], "{body}");
        }
        let fails_unless =
            |value| format!("%c = icmp eq i64 {value}, 0\nbranch %c, ok, bad\nbad:\ncall @outside()\ntrap\nok:");
        assert_eq!(kinds(&compiler, &fails_unless("%n")), []);
        assert_eq!(kinds(&compiler, &fails_unless("%s")), [LeakKind::Branch]);
    }
}

#[test]
fn secrets_are_followed_through_recursion() {
    let recursing = |arguments: &str, afterwards: &str| {
        format!(
            "%c = icmp eq i64 %n, 0\nbranch %c, end, deeper\nend:\nvolatile store i64 %s, [%q]\nreturn\ndeeper:
            %less = add i64 %n, -1\ncall @f({arguments})\n{afterwards}\nvolatile store i8 0, [%p]"
        )
    };
    let (same, steers) =
        ("ptr %p, ptr %q, i64 %s, i64 %less", "%x = load i64 [%q]\n%at = ptradd %q, i64 %x\nstore i8 0, [%at]");
    for compiler in compilers() {
        assert_eq!(kinds(&compiler, &recursing(same, "")), []);
        assert_eq!(kinds(&compiler, &recursing("ptr %p, ptr %q, i64 %less, i64 %s", "")), [LeakKind::Branch]);
        assert_eq!(kinds(&compiler, &recursing(same, steers)), [LeakKind::Address]);
    }
}

#[test]
fn a_secret_mask_may_not_choose_what_is_stored() {
    let compiler = Compiler::new("x86_64", Some("avx512")).unwrap();
    let stored_by =
        |pointer| format!("%v = load v8i64 [{pointer}]\n%m = icmp slt v8i64 %v, 0\nmaskstore v8i64 %v, %m, [%p]");
    assert_eq!(kinds(&compiler, &stored_by("%p")), [LeakKind::Address]);
    assert_eq!(kinds(&compiler, &stored_by("%q")), []);
}

#[test]
fn arguments_keep_their_numbers_when_they_are_split() {
    let text = r#"public data @key align 8 = (zeros 8)
        public func @f(i512 %a, i128 %b, ptr %table) -> i256 {
            %k = load i8 [@key]
            %i = trunc i128 %b to i8
            %both = xor i8 %i, %k
            %p = ptradd %table, i8 %both
            %x = load i256 [%p]
            %low = trunc i512 %a to i256
            %r = add i256 %x, %low
            return %r
        }"#;
    for compiler in compilers() {
        let compiled = Compiled::new(&compiler, flagmir::parse(text).unwrap(), "f");
        let leaks = |arguments: &[usize], memory: &[usize], globals: &[&str]| {
            let globals = globals.iter().map(|&name| name.to_owned()).collect();
            compiled.leaks(&Secrets { arguments: arguments.to_vec(), memory: memory.to_vec(), globals })
        };
        assert_eq!(leaks(&[0], &[2], &[]), []);
        for leaks in [leaks(&[1], &[], &[]), leaks(&[2], &[], &[]), leaks(&[], &[], &["key"])] {
            assert!(
                !leaks.is_empty() && leaks.iter().all(|leak| leak.kind == LeakKind::Address && leak.place.is_known())
            );
        }
        for wrong in
            [Secrets { arguments: vec![3], ..Secrets::default() }, Secrets { memory: vec![0], ..Secrets::default() }]
        {
            assert!(secrets::check(&compiled.module, "f", &compiled.declared, &wrong).is_err());
        }
    }
}
