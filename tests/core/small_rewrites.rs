//! Small rewrites, each beside a near miss that it must leave alone. Both are run against the interpreter.

use flagmir_testkit::limbs::Limbs;
use flagmir_testkit::random::{ENTRY, interpret};

use crate::compiler;

/// Checks what the passes make of a function's body, and gives its text and the remarks.
fn after(passes: &[&str], body: &str) -> String {
    let module = flagmir::parse(&format!("public func @{ENTRY}(ptr %p) {{\n{body}\nreturn\n}}")).unwrap();
    let (mut changed, mut compiler) = (module.clone(), compiler("adx"));
    compiler.pipeline.only(passes).unwrap();
    compiler.settings.remarks = true;
    let report = compiler.run(&mut changed).unwrap();
    for case in 0..60 {
        let mut expected: Vec<u8> =
            Limbs::new(case).of_kind(case as usize % 3, 40).iter().flat_map(|limb| limb.to_le_bytes()).collect();
        let mut actual = expected.clone();
        interpret(&module, &mut expected).and_then(|_| interpret(&changed, &mut actual)).unwrap();
        assert!(actual == expected, "{module}\n{changed}");
    }
    report.remarks.iter().fold(changed.to_string(), |text, remark| text + &remark.message)
}

/// The sign of the rewrite shows for the body, and not once the body has been changed.
fn fires_unless(passes: &[&str], sign: &str, body: &str, [from, to]: [&str; 2]) {
    let [hit, miss] = [body, &body.replace(from, to)].map(|body| after(passes, body));
    assert!(hit.contains(sign), "{hit}");
    assert!(!miss.contains(sign), "{miss}");
}

#[test]
fn a_wide_comparison_is_a_carry_only_of_its_own_sum() {
    let body = "%a = load i128 [%p]
        %b = load i128 [%p + 16]
        %other = load i128 [%p + 32]
        %sum = add i128 %a, %b
        %wrapped = icmp ult i128 %sum, %a
        store i1 %wrapped, [%p]";
    fires_unless(&["wide-carries"], "addc", body, ["%sum, %a", "%sum, %other"]);
}

#[test]
fn a_constant_is_subtracted_only_if_nothing_else_reads_the_carry() {
    let body = "%a = load i64 [%p]
        %b = load i64 [%p + 8]
        %low, %carry = addc i64 %a, -5, 0
        %borrow = xor i1 %carry, 1
        %high, %out = subb i64 %b, %a, %borrow
        store i64 %low, [%p]
        store i64 %high, [%p + 8]
        store i1 %out, [%p + 16]";
    fires_unless(&["carries"], ", 5, 0", body, ["store i1 %out", "store i1 %carry"]);
}

#[test]
fn a_parameter_counts_only_if_it_starts_one_step_behind() {
    let body = "jump again(0, 8)
    again(i64 %behind, i64 %ahead):
        %at = ptradd %p, i64 %ahead
        store i64 %behind, [%at]
        %next = add i64 %ahead, 8
        %more = icmp ne i64 %next, 80
        branch %more, again(%ahead, %next), done
    done:";
    fires_unless(&["shape-loops"], "add i64 %1, 8", body, ["again(0, 8)", "again(1, 8)"]);
}

#[test]
fn a_factor_is_loaded_again_only_if_no_store_may_have_changed_it() {
    let product = |at: usize| {
        let factor = ["%x", "%y"][at % 2];
        format!("%m{at} = load i64 [%p + {}]\n%l{at}, %h{at} = umulw i64 {factor}, %m{at}\n", 16 + 8 * at)
            + &format!("store i64 %h{at}, [%p + {}]\n", 160 + 8 * at)
    };
    let body = "%x = load i64 [%p]\n%y = load i64 [%p + 8]\nstore i128 7, [%p + 300]\n".to_owned()
        + &(0..12).map(product).collect::<String>();
    let loads = |body: &str| after(&["reload-factors"], body).matches("load").count();
    assert_eq!([loads(&body), loads(&body.replace("[%p + 300]", "[%p]"))], [24, 14]);
}

#[test]
fn a_wide_index_is_counted_only_from_a_small_start() {
    let body = "%word = load i64 [%p]
        %limit = and i64 %word, 127
        %start = and i64 %word, 8
        jump again(%start, %p)
    again(i64 %i, ptr %at):
        store i64 %i, [%at]
        %further = ptradd %at, i64 8
        %next = add i64 %i, 8
        %more = icmp ult i64 %next, %limit
        branch %more, again(%next, %further), done
    done:";
    fires_unless(&["unroll"], "unrolled by", body, ["and i64 %word, 8", "or i64 %word, -16"]);
}
