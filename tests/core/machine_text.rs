//! Code that enters in the machine or the physical phase: carry loops with the round trip written out, and clobbers.

use flagmir::{Compiler, Format, Jit};
use flagmir_testkit::limbs::Limbs;

use crate::compiler;

const HEADER: &str = "phase machine\ntarget x86_64 cpu adx\n";

#[derive(Clone, Copy, Debug)]
struct Shape {
    adder: &'static str,
    step: i64,
    /// The condition on `counter, limit` under which the loop goes on.
    goes_on: &'static str,
    bits: u32,
    /// The loop has a second block, and leaves early at a limb of zero.
    leaves_early: bool,
}

/// `x op= y`, a limb a round, while a counter of its own runs from `start` to `limit`. Returns the carry.
fn text(Shape { adder, step, goes_on, bits, leaves_early }: Shape) -> String {
    let early = if leaves_early { "%z:zf = test64.rr %b, %b\n je %z, done(%saved), latch\n latch:" } else { "" };
    let (flags, reads) = match goes_on {
        "ne" => ("%f:zf", "%f"),
        "b" => ("%f:cf", "%f"),
        "l" => ("%f:sf, %g:of", "%f, %g"),
        _ => ("%e:zf, %f:sf, %g:of", "%e, %f, %g"),
    };
    format!(
        "{HEADER}func @f(ptr %x0, ptr %y0, i64 %start, i64 %limit, i8 %c0) -> i64 {{
            jump loop(%x0, %y0, %start, %c0)
        loop(ptr %x, ptr %y, i64 %i, i8 %c):
            %b = mov64.m [%y]
            %dead:i8, %in:cf = add8.ri %c, -1
            %out:cf = {adder}64.mr [%x], %b, %in
            %saved:i8 = setb %out
            {early}
            %x2:ptr = add64.ri %x, 8
            %y2:ptr = add64.ri %y, 8
            %i2 = add{bits}.ri %i, {step}
            {flags} = cmp{bits}.rr %i2, %limit
            j{goes_on} {reads}, loop(%x2, %y2, %i2, %saved), done(%saved)
        done(i8 %last):
            %result = movzx8.r %last
            return %result
        }}"
    )
}

/// What the text means, if it ends within the operands.
fn model(shape: Shape, x: &mut [u64], y: &[u64], [mut i, limit]: [i64; 2], carry: u8) -> Option<u64> {
    let (mut carry, unused) = (carry != 0, 64 - shape.bits);
    for (x, &y) in x.iter_mut().zip(y) {
        (*x, carry) = if shape.adder == "adc" { x.carrying_add(y, carry) } else { x.borrowing_sub(y, carry) };
        i = i.wrapping_add(shape.step);
        let (i, limit) = (i << unused, limit << unused);
        let goes_on = match shape.goes_on {
            "ne" => i != limit,
            "b" => (i as u64) < limit as u64,
            "l" => i < limit,
            _ => i > limit,
        };
        if !goes_on || (shape.leaves_early && y == 0) {
            return Some(carry.into());
        }
    }
    None
}

fn check(shape: Shape, jit: &Jit) {
    let function = jit.function::<fn(*mut u64, *const u64, i64, i64, u8) -> u64>("f").unwrap();
    let (mut random, mut ran, top) = (Limbs::new(7), 0, 1i64 << (shape.bits - 1));
    for start in [0, 1, -5, top.wrapping_sub(4), top, top.wrapping_add(3)] {
        for distance in -20..=20 {
            let (limit, carry) = (start.wrapping_add(distance), [0, 1, 2, 128][(random.any() % 4) as usize]);
            let (mut x, y) = (random.of_kind(2, 24), random.of_kind(2, 24));
            let mut expected = x.clone();
            let Some(result) = model(shape, &mut expected, &y, [start, limit], carry) else { continue };
            // SAFETY: the model has stayed within the operands.
            assert_eq!(unsafe { function.call(x.as_mut_ptr(), y.as_ptr(), start, limit, carry) }, result, "{shape:?}");
            assert_eq!(x, expected, "{shape:?} from {start} to {limit}");
            ran += 1;
        }
    }
    assert!(ran > 10, "{shape:?}");
}

/// The instructions from the aligned label to the last jump back to it.
fn inner_loop(compiler: &Compiler, text: &str) -> String {
    let assembly = String::from_utf8(compiler.emit(flagmir::parse(text).unwrap(), Format::Assembly).unwrap()).unwrap();
    let rest = &assembly[assembly.rfind(".balign").unwrap()..];
    let label = rest.lines().nth(1).unwrap().trim_end_matches(':');
    rest[..rest.rfind(label).unwrap()].to_owned()
}

#[test]
fn the_round_trip_goes_and_trip_counts_stay_exact() {
    let mut plain = compiler("adx");
    plain.pipeline.disable("carry-loops").unwrap();
    let counters =
        [(1, "ne"), (-1, "ne"), (3, "ne"), (4, "ne"), (-6, "ne"), (1, "b"), (1, "l"), (-1, "g"), (4, "b"), (3, "l")];
    for (adder, bits, leaves_early) in [("adc", 64, false), ("sbb", 64, true), ("adc", 32, true), ("sbb", 32, false)] {
        for (step, goes_on) in counters {
            let shape = Shape { adder, step, goes_on, bits, leaves_early };
            for compiler in [&compiler("adx"), &plain] {
                check(shape, &compiler.jit(flagmir::parse(&text(shape)).unwrap()).unwrap());
            }
            // A longer step towards an unknown limit may wrap past it, so that compare has to stay.
            let must_stay = goes_on != "ne" && step.abs() > 1;
            assert_eq!(inner_loop(&compiler("adx"), &text(shape)).contains("setb"), must_stay, "{shape:?}");
            assert!(inner_loop(&plain, &text(shape)).contains("setb"), "{shape:?}");
        }
    }
}

fn physical(body: &str) -> flagmir::Result<flagmir::Module> {
    flagmir::parse(&format!(
        "phase physical\ntarget x86_64 cpu adx\nimport @g\nfunc @f(i64, i64) -> i64 {{\n{body}\n}}"
    ))
}

#[test]
fn a_clobber_between_a_flag_and_its_use_is_refused() {
    let with = |between: &str| physical(&format!("rdi, %c:cf = add64.rr rdi, rsi\n{between}\nrax = setb %c\nret"));
    for harmless in [
        "rax = mov32.ri 0",
        "rsi = dec64.r rsi",
        "rsi = lea64.m [rsi + 1]",
        "rsi = shlx64.rr rsi, rcx",
        "rsi = clear.of",
    ] {
        with(harmless).unwrap();
    }
    let clobbers = [
        "rax = zero",
        "rsi = add64.ri rsi, 1",
        "rsi = shl64.rr rsi, rcx",
        "rsi = imul64.rr rsi, rsi",
        "clc",
        "call.sysv @g",
        "rsi, %d:cf = sub64.rr rsi, rdi",
    ];
    for clobber in clobbers {
        let error = with(clobber).unwrap_err();
        assert_eq!(
            (error.message(), error.place().line),
            ("`cf` is overwritten between its definition and this use", 7),
            "{clobber}"
        );
    }
}

#[test]
fn a_clobber_on_one_path_or_on_the_back_edge_is_refused() {
    let diamond = |side: &str| {
        physical(&format!(
            "rdi, %c:cf, %z:zf = add64.rr rdi, rsi\nje %z, a, b\na:\n{side}\njump b\nb:\nrax = setb %c\nret"
        ))
    };
    diamond("rsi = not64.r rsi").unwrap();
    diamond("rsi = neg64.r rsi").unwrap_err();
    let two_chains = |counter: &str| {
        physical(&format!(
            "rax, %c0:cf, %o0:of = zero\njump loop(%c0, %o0)\nloop(cf %c, of %o):\nrax, %c1:cf = adcx64.rr rax, rdi, %c\n\
             rax, %o1:of = adox64.rr rax, rsi, %o\n{counter}\njcxnz64 rcx, loop(%c1, %o1), done\ndone:\nret"
        ))
    };
    two_chains("rcx = lea64.m [rcx - 1]").unwrap();
    assert!(two_chains("rcx = dec64.r rcx").unwrap_err().message().starts_with("`of` is overwritten"));
    // ADOX does not set ZF.
    physical("rax, %o:of = zero\nrax, %z:zf = adox64.rr rax, rsi, %o\nret").unwrap_err();
}

#[test]
fn the_checker_catches_a_pass_that_plants_a_clobber_anywhere_in_a_chain() {
    use flagmir::mir::{InstData, Op, Phase};
    let mut caught = 0;
    for position in 1..24 {
        let mut compiler = Compiler::new("x86_64", Some("adx")).unwrap();
        let plant = flagmir::Pass::function("plant", Phase::Physical, move |f, cx| {
            let longest = *f.layout.iter().max_by_key(|&&block| f[block].insts.len()).unwrap();
            let clobber =
                f.add_inst(InstData::new(Op::Machine(cx.machine().table().opcode_named("stc").unwrap()), &[]), &[]);
            f[longest].insts.insert(position, clobber);
            Ok(())
        });
        compiler.pipeline.insert_after("layout", plant).unwrap();
        let error =
            compiler.jit(flagmir::parse(&flagmir_testkit::limbs::Kernel::AddMul1.text()).unwrap()).err().unwrap();
        caught += usize::from(error.message().contains("`cf` is overwritten"));
    }
    assert_eq!(caught, 23);
}

#[test]
fn no_row_hides_a_portable_operation_that_machine_code_keeps() {
    for (name, cpu) in [("x86_64", "avx512"), ("aarch64", "baseline"), ("z80", "z80")] {
        let target = flagmir::find_target(name, Some(cpu)).unwrap();
        for kept in ["call", "return", "jump", "barrier", "trap", "branch", "switch"] {
            assert!(target.machine().unwrap().table().opcode_named(kept).is_none(), "{name} has a row `{kept}`");
        }
    }
}
