//! Unrolling and loop closing keep trip counts exact: any test, step, start and limit, and wrap-around.

use flagmir::IntCond;
use flagmir::mir::interp::Interpreter;

use crate::compiler;

/// Counts its rounds in the low word, with a carry that goes round the loop too.
fn text(bits: u32, cond: IntCond, step: i64, tests_first: bool, tests_next: bool) -> String {
    let (ty, cond, tested) = (format!("i{bits}"), cond.name(), if tests_next { "%next" } else { "%i" });
    let enter = match tests_first {
        true => {
            format!("%enter = icmp {cond} {ty} %start, %limit\n branch %enter, loop(%start, 0, 0), done(0, %start)")
        }
        false => "jump loop(%start, 0, 0)".to_owned(),
    };
    format!(
        "func @f(i64 %wide_start, i64 %wide_limit) -> i64 {{
            %start = {0} i64 %wide_start {1}
            %limit = {0} i64 %wide_limit {1}
            {enter}
        loop({ty} %i, i64 %sum, i1 %carry):
            %sum2, %carry2 = addc i64 %sum, 0x9000000000000001, %carry
            %next = add {ty} %i, {step}
            %more = icmp {cond} {ty} {tested}, %limit
            branch %more, loop(%next, %sum2, %carry2), done(%sum2, %i)
        done(i64 %total, {ty} %last):
            %wide = {2} {ty} %last {3}
            %result = xor i64 %total, %wide
            return %result
        }}",
        if bits == 64 { "opaque" } else { "trunc" },
        if bits == 64 { String::new() } else { format!("to {ty}") },
        if bits == 64 { "opaque" } else { "zext" },
        if bits == 64 { "" } else { "to i64" },
    )
}

#[test]
fn counted_loops_agree_with_the_interpreter() {
    let mut compilers = [compiler("adx"), compiler("adx"), compiler("adx")];
    compilers[1].pipeline.disable("unroll").unwrap();
    compilers[2].settings.tuning.remainder_step = Some(2);
    let mut ran = 0;
    for (number, (bits, step)) in
        [8, 32, 64].into_iter().flat_map(|bits| [1, -1, 2, 3, -4].map(|step| (bits, step))).enumerate()
    {
        for (&cond, form) in IntCond::ALL.iter().flat_map(|cond| (0..3).map(move |form| (cond, form))) {
            let module = flagmir::parse(&text(bits, cond, step, form == 0, form < 2)).unwrap();
            let jits = [&compilers[0], &compilers[1 + (number + form) % 2]]
                .map(|compiler| compiler.jit(module.clone()).unwrap());
            let top = 1u64 << (bits - 1);
            let starts = [0, 5, top - 3, top + 2, top.wrapping_mul(2).wrapping_sub(4)];
            for (start, distance) in starts
                .into_iter()
                .flat_map(|start| [-17, -8, -3, -1, 0, 1, 2, 7, 8, 9, 12, 23].map(|distance| (start, distance)))
            {
                let (limit, mut interpreter) =
                    (start.wrapping_add_signed(distance), Interpreter::new(&module).unwrap());
                interpreter.fuel = if bits == 8 { 1100 } else { 150 };
                let Ok(expected) = interpreter.call("f", &[start.into(), limit.into()]) else { continue };
                for jit in &jits {
                    // SAFETY: the function touches no memory, and ends for these arguments.
                    let actual = unsafe { jit.function::<fn(u64, u64) -> u64>("f").unwrap().call(start, limit) };
                    assert_eq!(actual, expected[0].low() as u64, "from {start} to {limit}:\n{module}");
                }
                ran += 1;
            }
        }
    }
    assert!(ran > 15_000, "{ran}");
}
