//! What the target promises of particular code: each test looks at the assembly, and runs it.

use flagmir::jit::z80::Emulator;
use flagmir::targets::z80::Image;
use flagmir::{Compiler, Format, Goal, Timing};

use crate::compiler;
use crate::kernels::{ORIGIN, kernels, read_hex};

struct Compiled {
    assembly: String,
    image: Image,
}

fn compile_with(compiler: &Compiler, text: &str) -> Compiled {
    let mut module = flagmir::parse(text).unwrap();
    compiler.run(&mut module).unwrap();
    let assembly = String::from_utf8(compiler.target().emit(&module, Format::Assembly).unwrap()).unwrap();
    Compiled { assembly: assembly.replace('\t', " "), image: Image::link(&module, ORIGIN.into(), &|_| None).unwrap() }
}

fn compile(text: &str) -> Compiled {
    compile_with(&compiler("z80"), text)
}

fn error_of(compiler: &Compiler, text: &str, format: Format) -> String {
    compiler.emit(flagmir::parse(text).unwrap(), format).unwrap_err().to_string()
}

impl Compiled {
    /// Calls `f` with A, HL and DE, and memory from 0x8000 on counting upwards.
    fn call(&self, a: u8, hl: u16, de: u16) -> Emulator {
        let mut emulator = Emulator::new();
        emulator.load(ORIGIN, &self.image.bytes).unwrap();
        emulator.memory()[0x8000..0xf000].iter_mut().zip(0u16..).for_each(|(byte, at)| *byte = at as u8);
        let registers = emulator.registers();
        let _ = (registers.set_af(u16::from(a) << 8 | 0xff), registers.set_hl(hl), registers.set_de(de));
        emulator.limit = 100_000_000;
        emulator.call(self.image.address("f").unwrap()).unwrap();
        emulator
    }

    fn word(&self, a: u8, hl: u16, de: u16) -> u16 {
        self.call(a, hl, de).registers().get_de()
    }

    fn count(&self, text: &str) -> usize {
        self.assembly.matches(text).count()
    }
}

/// A loop that runs `body`, and gives its trips times three.
fn counted(ty: &str, limit: &str, body: &str) -> String {
    format!(
        "public data @seen align 1 = (zeros 2)
        public func @f({ty} %n) -> i16 {{
            jump loop(0, 0)
        loop({ty} %i, i16 %sum):
            %more = add i16 %sum, 3
            volatile store i16 %more, [@seen]
            {body}
            %next = add {ty} %i, 1
            %again = icmp ne {ty} %next, {limit}
            branch %again, loop(%next, %more), done
        done:
            return %more
        }}"
    )
}

#[test]
fn djnz_closes_loops_of_any_count() {
    let (narrow, wide) = (compile(&counted("i8", "%n", "")), compile(&counted("i16", "%n", "")));
    assert_eq!([narrow.count("djnz"), wide.count("djnz")], [1, 1], "{}{}", narrow.assembly, wide.assembly);
    for count in [1, 2, 255, 256u16] {
        assert_eq!(narrow.word(count as u8, 0, 0), 3 * count);
    }
    for count in [1, 255, 256, 257, 511, 512, 513, 0xff00, 0xffff, 0u16] {
        assert_eq!(wide.word(0, count, 0), count.wrapping_mul(3));
    }
    for count in [200, 256, 257, 1000] {
        let fixed = compile(&counted("i16", &count.to_string(), ""));
        assert_eq!((fixed.count("djnz"), fixed.word(0, 0, 0)), (1, 3 * count));
    }
}

#[test]
fn a_loop_at_the_edge_of_reach_is_right_in_either_form() {
    let forms = (26..44).map(|stores| {
        let code = compile(&counted("i8", "%n", &"volatile store i16 %more, [@seen]\n".repeat(stores)));
        assert_eq!(code.word(7, 0, 0), 21);
        code.count("djnz")
    });
    let forms: Vec<usize> = forms.collect();
    assert_eq!((forms[0], forms[17]), (1, 0));
}

#[test]
fn machine_text_gets_its_carry_kept_round_djnz() {
    let code = compile(
        "phase machine
        target z80 cpu z80
        public func @f(ptr %x, i16 %n) -> i8 {
            jump loop(%x, 0, 0)
        loop(ptr %p, i16 %i, i8 %saved):
            %carry:cf = restore %saved
            %limb:i8 = ld.m [%p]
            %sum:i8, %out:cf = adc.i %limb, 128, %carry
            %bit:i8 = save %out
            st %sum, [%p]
            %q:ptr = add.w %p, i16 1
            %next:i16 = step %i, 1
            %at_end:zf = equal.w %next, %n
            jnz %at_end, loop(%q, %next, %bit), done
        done:
            return %bit
        }",
    );
    let lines: Vec<&str> = code.assembly.lines().collect();
    let end = lines.iter().position(|line| line.contains("djnz")).unwrap();
    let start = lines[..end].iter().rposition(|line| line.ends_with(':')).unwrap();
    assert_eq!(end - start, 5, "{}", code.assembly);
    let mut emulator = code.call(0, 0x807f, 4);
    assert_eq!(
        (emulator.memory()[0x807f..0x8084].to_vec(), emulator.registers().get_acc()),
        (vec![255, 0, 2, 3, 0x83], 1)
    );
}

#[test]
fn limb_loops_take_their_promised_time() {
    for (name, most) in [("add_n", 68.0), ("sub_n", 68.0), ("mul_1", 260.0), ("addmul_1", 290.0)] {
        let kernel = kernels("tuned").into_iter().find(|kernel| kernel.name == name).unwrap();
        let (build, signature, _) = kernel.build(&compiler("z80"));
        assert!(kernel.time_for_each_byte(&build, &signature) <= most, "{name}");
    }
}

fn copy_loop(step: i32) -> String {
    format!(
        "public func @f(ptr %from, ptr %to) {{
            jump loop(%from, %to, 300)
        loop(ptr %p, ptr %q, i16 %left):
            %byte = load i8 [%p]
            store i8 %byte, [%q]
            %p2 = ptradd %p, i16 1
            %q2 = ptradd %q, i16 {step}
            %next = add i16 %left, -1
            %again = icmp ne i16 %next, 0
            branch %again, loop(%p2, %q2, %next), done
        done:
            return
        }}"
    )
}

#[test]
fn a_copy_loop_is_a_block_move_even_if_it_overlaps() {
    for goal in [Goal::Speed, Goal::Size] {
        let mut compiler = compiler("z80");
        compiler.settings.goal = goal;
        let code = compile_with(&compiler, &copy_loop(1));
        assert!(code.count(" ldi") > 0, "{}", code.assembly);
        let mut emulator = code.call(0, 0x8000, 0x8002);
        assert_eq!(emulator.memory()[0x8000 + 298..][..5], [0, 1, 0, 1, 46]);
        assert_eq!(compile_with(&compiler, &copy_loop(2)).count(" ldi"), 0);
    }
}

const CALLER: &str = "private func @g(i16 %a, i16 %b, i16 %c) -> i16 noinline {
        %sum = add i16 %a, %b
        %rest = sub i16 %sum, %c
        return %rest
    }
    public func @f(i16 %x, i16 %y) -> i16 {
        %z = call @g(i16 %y, i16 %x, i16 7) -> i16
        return %z
    }";

#[test]
fn a_private_function_has_its_own_registers_unless_its_address_is_taken() {
    let (own, standard) = (compile(CALLER), compile(&format!("{CALLER}\npublic const @table align 1 = (@g)")));
    assert_eq!(own.count("push"), 0, "{}", own.assembly);
    assert!(standard.count("push") > 0);
    assert_eq!([own.word(0, 100, 20), standard.word(0, 100, 20)], [113, 113]);
}

#[test]
fn a_last_call_is_a_jump_unless_the_callee_can_see_the_frame() {
    let callee = "public func @g(ptr %p) -> i16 noinline {\n%x = load i16 [%p]\nreturn %x\n}\n";
    let tail =
        compile(&format!("{callee}public func @f(ptr %p) -> i16 {{\n%x = call @g(ptr %p) -> i16\nreturn %x\n}}"));
    assert_eq!((tail.count("jp _g"), tail.word(0, 0x8001, 0)), (1, 0x0201));
    let body = "$0 = slot 2 align 1\nstore i16 %v, [$0]\n%x = call @g(ptr $0) -> i16\nreturn %x";
    let framed = compile(&format!("{callee}public func @f(i16 %v) -> i16 {{\n{body}\n}}"));
    assert_eq!((framed.count("call _g"), framed.word(0, 77, 0)), (1, 77));
}

fn binary(op: &str) -> String {
    format!("public func @f(i16 %a, i16 %b) -> i16 {{\n%x = {op} i16 %a, %b\n%y = {op} i16 %x, %b\nreturn %y\n}}")
}

#[test]
fn a_routine_is_emitted_once_and_only_if_used() {
    let code = compile(&binary("udiv"));
    assert_eq!((code.count("div16:"), code.count("mul16"), code.word(0, 1000, 7)), (1, 0, 20));
}

#[test]
fn a_small_remainder_needs_no_division() {
    let text = |mask| {
        format!("public func @f(i16 %a) -> i16 {{\n%x = and i16 %a, {mask}\n%y = urem i16 %x, 100\nreturn %y\n}}")
    };
    let (small, large) = (compile(&text(511)), compile(&text(32767)));
    assert_eq!([small.count("div16:"), large.count("div16:")], [0, 1]);
    (0..1024)
        .step_by(25)
        .for_each(|x| assert_eq!([small.word(0, x, 0), large.word(0, x, 0)], [x % 512 % 100, x % 100]));
}

#[test]
fn a_limit_that_is_a_byte_gets_a_byte_counter_only_if_it_cannot_be_zero() {
    let text = |guard: &str| {
        let start = format!("%limit = zext i8 %n to i16\n%some = icmp ne i8 %n, 0\n{guard}\nnone:\nreturn 9\nloop(");
        counted("i16", "%limit", "").replace("@f(i16", "@f(i8").replace("jump loop(0, 0)\n        loop(", &start)
    };
    let (guarded, bare) = (compile(&text("branch %some, loop(0, 0), none")), compile(&text("jump loop(0, 0)")));
    assert_eq!([guarded.count("jp nz"), bare.count("jp nz")], [0, 1], "{}{}", guarded.assembly, bare.assembly);
    assert_eq!(
        [guarded.word(0, 0, 0), guarded.word(255, 0, 0), bare.word(5, 0, 0), bare.word(0, 0, 0)],
        [9, 765, 15, 0]
    );
}

#[test]
fn a_select_is_a_branch_unless_time_must_be_constant() {
    let text =
        "public func @f(i16 %a, i16 %b) -> i16 {\n%c = icmp ult i16 %a, %b\n%x = select i16 %c, %a, %b\nreturn %x\n}";
    let mut constant = compiler("z80");
    constant.settings.timing = Some(Timing::Constant);
    let (branching, masked) = (compile(text), compile_with(&constant, text));
    let branches = |code: &Compiled| ["jr", "jp", "ret c", "ret nc"].iter().map(|jump| code.count(jump)).sum::<usize>();
    assert!(branches(&branching) > 0 && branches(&masked) == 0, "{}", masked.assembly);
    assert_eq!([branching.word(0, 5, 9), branching.word(0, 9, 5), masked.word(0, 5, 9), masked.word(0, 9, 5)], [5; 4]);
}

#[test]
fn images_agree_and_a_cpm_program_runs() {
    let text = "public data @count align 1 = (zeros 1)\npublic func @main() {\nstore i8 42, [@count]\nreturn\n}";
    let emit = |format| compiler("z80").emit(flagmir::parse(text).unwrap(), format).unwrap();
    let (origin, as_text) = (ORIGIN.into(), |bytes| String::from_utf8(bytes).unwrap());
    let bytes = emit(Format::Binary { origin });
    assert_eq!(read_hex(&as_text(emit(Format::IntelHex { origin }))), bytes);
    assert_eq!(as_text(emit(Format::SymbolMap { origin })), format!("0200 main\n{:04X} count\n", 0x1ff + bytes.len()));

    let (program, mut emulator) = (emit(Format::Com), Emulator::new());
    // A warm boot halts, and the BDOS is at 0xe000.
    emulator.load(0, &[0x76, 0, 0, 0, 0, 0xc3, 0x00, 0xe0]).unwrap();
    emulator.load(0x100, &program).unwrap();
    assert!(emulator.call(0x100).unwrap_err().message().contains("0x000"));
    assert_eq!((emulator.memory()[0xff + program.len()], emulator.registers().get_sp()), (42, 0xdffe));
}

#[test]
fn what_cannot_be_done_is_an_error() {
    let (plain, image) = (compiler("z80"), Format::Binary { origin: 0x8000 });
    let float = "public func @f(ptr %p) {\n%x = load f32 [%p]\n%y = fadd f32 %x, %x\nstore f32 %y, [%p]\nreturn\n}";
    for (text, format, expected) in [
        (float, Format::Assembly, "f32"),
        ("public func @f(f32 %x) -> f32 {\nreturn %x\n}", Format::Assembly, "floating point"),
        ("public data @big align 1 = (zeros 40000)", image, "64 KiB"),
        ("public data @big align 1 = (zeros 70000)", Format::Assembly, "64 KiB"),
        ("import @elsewhere\npublic func @f() {\ncall @elsewhere()\nreturn\n}", image, "`elsewhere` is not defined"),
        ("public func @f() {\nreturn\n}", Format::Com, "`main`"),
        ("public func @f() {\nreturn\n}", Format::Object, "sdasz80"),
        ("phase physical\ntarget z80 cpu z80\npublic func @f() {\nixl = ld a\nret\n}", image, "+halves"),
    ] {
        let message = flagmir::parse(text).and_then(|module| plain.emit(module, format)).unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
    let mut reserving = compiler("z80");
    reserving.settings.reserved_registers = vec!["hl".into()];
    assert!(error_of(&reserving, &binary("add"), image).contains("can reserve `ix` and `iy`"));
    assert!(Compiler::new("z80", Some("z80+mul")).is_err());
}
