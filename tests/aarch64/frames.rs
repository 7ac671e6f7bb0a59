//! Far branches, large frames, and what the target refuses.

use flagmir::mir::target::Patch;
use flagmir::{Compiler, Format};
use flagmir_testkit::random::Dice;

use crate::emulator::Emulator;
use crate::{LINUX, assembly, compiler};

/// `tbnz` reaches 32 KiB, and `cbnz` and `b.lo` 1 MiB. Each store here is five instructions.
#[test]
fn branches_reach_past_their_range_in_both_directions() {
    let (emulator, mut compiler) = (&mut Emulator::new(), compiler(LINUX));
    compiler.settings.verify_each = false;
    let filler: String =
        (0..53_000u64).map(|n| format!(" volatile store i64 {}, [%p + 64]\n", 0x1111_2222_3333_0001 + n)).collect();
    let text = format!(
        "func @main(ptr %p) {{
            %n = load i64 [%p]
            jump again(%n)
        again(i64 %k):
            %bit = and i64 %k, 4
            %is_set = icmp ne i64 %bit, 0
            branch %is_set, out(1), second
        second:
            %is_large = icmp ugt i64 %k, 7
            branch %is_large, out(2), body
        body:
            {filler}
            %next = volatile load i64 [%p + 8]
            %less = sub i64 %k, %next
            %goes_on = icmp ne i64 %less, 0
            branch %goes_on, again(%less), out(3)
        out(i64 %way):
            store i64 %way, [%p + 16]
            return
        }}"
    );
    emulator.load(&compiler, flagmir::parse(&text).unwrap()).unwrap();
    for (n, way) in [(4, 1), (8, 2), (3, 3)] {
        let mut data = [n, 1, 0].map(u64::to_le_bytes).concat();
        emulator.call("main", &[crate::emulator::DATA], &mut data).unwrap();
        assert_eq!(data[16], way);
    }
}

/// Each size is beyond what one more kind of instruction can hold.
#[test]
fn frames_of_any_size_and_alignment() {
    let emulator = &mut Emulator::new();
    for (size, align) in [(40, 8), (600, 64), (4104, 8), (33_000, 4096), (70_001, 16), (3_000_003, 256)] {
        let text = format!(
            "private func @callee(ptr %p, ptr %a, ptr %b, i64 %3, i64 %4, i64 %5, i64 %6, i64 %7, i8 %byte, i64 %word) noinline {{
                $own = slot {size} align {align}
                volatile store i64 %word, [$own + {last}]
                volatile store i8 %byte, [$own + {last}]
                %mixed = volatile load i64 [$own + {last}]
                %first = load i64 [%a]
                %sum = add i64 %mixed, %first
                store i64 %sum, [%b + {last}]
                %address = ptrtoint ptr $own to i64
                %hidden = opaque i64 %address
                %low = urem i64 %hidden, {align}
                store i64 %low, [%p + 32]
                return
            }}
            func @main(ptr %p) {{
                $a = slot 1000 align 8
                $b = slot {small} align 8
                %x = load i64 [%p]
                %y = load i8 [%p + 8]
                store i64 %x, [$a]
                %b = ptradd $b, i64 {shift}
                call @callee(ptr %p, ptr $a, ptr %b, i64 %x, i64 %x, i64 %x, i64 %x, i64 %x, i8 %y, i64 %x)
                %z = load i64 [$b + {small_last}]
                store i64 %z, [%p + 16]
                return
            }}",
            last = size - 8,
            small = size + 1,
            small_last = size - 7,
            shift = 1,
        );
        let mut compiler = compiler(LINUX);
        compiler.pipeline.disable("inline").unwrap();
        emulator.check(&compiler, &flagmir::parse(&text).unwrap(), &Dice(size).bytes(64));
    }
}

#[test]
fn a_large_frame_is_touched_from_the_top_down() {
    let frame =
        |size| format!("func @f(i8 %x) {{\n $s = slot {size} align 1\n volatile store i8 %x, [$s]\n return\n}}");
    assert!(!assembly(&compiler(LINUX), &frame(1000)).contains("xzr, [x16]"));
    let text = assembly(&compiler(LINUX), &frame(100_000));
    assert!(text.contains("mov     w17, #49") && text.contains("x16, x16, #2048\n\tldr     xzr, [x16]"), "{text}");
}

#[test]
fn patches_refuse_what_is_out_of_reach() {
    let apply =
        |patch: Patch, distance: i64| patch.apply(&mut [0; 4], 1 << 40, (1u64 << 40).wrapping_add_signed(distance));
    for (patch, limit, step) in [(Patch::Call26, 1 << 27, 4), (Patch::Page21, 1 << 32, 1), (Patch::Call32, 1 << 31, 1)]
    {
        let reaches = [-limit - step, -limit, limit - step, limit].map(|distance| apply(patch, distance).is_some());
        assert_eq!(reaches, [false, true, true, false], "{patch:?}");
    }
    assert_eq!([apply(Patch::Call26, 2), apply(Patch::IndirectLow12, 4)], [None; 2]);
}

#[test]
fn what_the_target_lacks_is_refused() {
    let refusal = |target, cpu| Compiler::new(target, cpu).err().unwrap().to_string();
    assert!(refusal("aarch64-pc-windows-msvc", None).contains("Windows"));
    assert!(refusal("arm64", Some("adx")).contains("it has: baseline"));
    let module = |text: &str| flagmir::parse(text).unwrap();
    let (plain, mut compiler) = (module("func @f() {\n return\n}"), compiler(LINUX));
    assert_eq!(compiler.jit(plain.clone()).is_ok(), cfg!(target_arch = "aarch64"));
    assert!(compiler.emit(plain.clone(), Format::Com).is_err());
    let foreign = module("import @g\nfunc @f() {\n call @g() convention win64\n return\n}");
    let error = compiler.emit(foreign, Format::Object).unwrap_err();
    assert!(error.place().line == 3 && error.message().contains("`win64`"), "{error}");
    compiler.settings.reserved_registers = vec!["x16".into()];
    assert!(compiler.emit(plain, Format::Object).unwrap_err().message().contains("cannot be reserved"));
}
