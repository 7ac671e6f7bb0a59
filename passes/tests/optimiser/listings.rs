//! What each pass must do, and must leave alone. A line of a listing here may hold several instructions, split by `|`.

use flagmir_mir::text::parse;
use flagmir_mir::{Module, Op, Type, bail};
use flagmir_passes::{Goal, Settings};
use flagmir_testkit::random::MockTarget;

use crate::support::{run, run_on};

pub fn read(text: &str) -> Module {
    let text = text.replace('|', "\n");
    parse(&text, &|name, _| bail!("there is no target `{name}`")).unwrap_or_else(|error| panic!("{text}\n{error}"))
}

/// A function with this body, and with parameters `%p`, `%q`, `%x`, `%y`, `%c` and `%d`.
fn function(body: &str) -> String {
    format!("public func @f(ptr %p, ptr %q, i64 %x, i64 %y, i1 %c, i1 %d) -> i64 {{|entry:|{body}|}}|")
}

#[track_caller]
fn module_becomes(passes: &[&'static str], before: &str, after: &str) {
    let mut module = read(before);
    run(passes, &mut module).unwrap();
    let [actual, expected] = [module, read(after)].map(|module| Module { target: None, ..module }.to_string());
    assert!(actual == expected, "got\n{actual}\nnot\n{expected}");
}

#[track_caller]
fn becomes(passes: &[&'static str], before: &str, after: &str) {
    module_becomes(passes, &function(before), &function(after));
}

#[track_caller]
fn stays(pass: &'static str, body: &str) {
    becomes(&[pass], body, body);
}

#[track_caller]
fn simplifies(before: &str, after: &str) {
    becomes(&["simplify"], &format!("{before}|return %r"), &format!("{after}|return %r"));
}

#[test]
fn canonical_forms() {
    simplifies("%r = add i64 3, %x", "%r = add i64 %x, 3");
    simplifies("%r = sub i64 %x, 3", "%r = add i64 %x, -3");
    simplifies("%r = mul i64 8, %x", "%r = shl i64 %x, 3");
    simplifies("%t = icmp ugt i64 %x, %y|%r = zext i1 %t to i64", "%t = icmp ult i64 %y, %x|%r = zext i1 %t to i64");
    simplifies(
        "%t = icmp slt i64 %x, %y|%n = xor i1 %t, 1|%r = zext i1 %n to i64",
        "%t = icmp sle i64 %y, %x|%r = zext i1 %t to i64",
    );
    simplifies("%n = xor i1 %c, 1|%r = select i64 %n, %x, %y", "%r = select i64 %c, %y, %x");
    simplifies("%a = ptradd %p, i8 16|%r = load i64 [%a + 8]", "%r = load i64 [%p + 24]");
    simplifies(
        "%a = zext i1 %c to i8|%b = zext i1 %d to i8|%o = or i8 %a, %b|%t = icmp ne i8 %o, 0|%r = select i64 %t, 1, 0",
        "%o = or i1 %c, %d|%r = zext i1 %o to i64",
    );
    simplifies("%r = select i64 %c, -1, 0", "%r = sext i1 %c to i64");
    simplifies(
        "%a = add i64 %x, 4|%r = select i64 %c, %a, %x",
        "%z = zext i1 %c to i64|%s = shl i64 %z, 2|%r = add i64 %x, %s",
    );
    simplifies("%s, %o = addc i64 0, 0, %c|%r = select i64 %o, %x, %s", "%r = zext i1 %c to i64");
    simplifies("%r, %o = subb i64 %x, %y, %c", "%s = sub i64 %x, %y|%z = zext i1 %c to i64|%r = sub i64 %s, %z");
    simplifies("%r, %h = umulw i64 %x, %y", "%r = mul i64 %x, %y");
    let shared = "%l, %h = umulw i64 %x, %y|%r = xor i64 %l, %h";
    simplifies("%u, %h = umulw i64 %x, %y|%l = mul i64 %y, %x|%r = xor i64 %l, %h", shared);
    simplifies("%l = mul i64 %x, %y|%u, %h = umulw i64 %x, %y|%r = xor i64 %l, %h", shared);
}

#[test]
fn wrap_tests_and_barriers_survive() {
    stays(
        "simplify",
        "%n = sub i64 0, %y|%s = add i64 %x, %n|%t = icmp ult i64 %s, %x|%r = zext i1 %t to i64|return %r",
    );
    stays("simplify", "%m = sext i1 %c to i64|%o = opaque i64 %m|%r = and i64 %o, 1|return %r");
    stays("simplify", "%o = opaque i64 0|%r = and i64 %x, %o|return %r");
}

#[test]
fn legal_code_stays_legal() {
    let rotation = function("%l = shl i64 %x, 3|%h = lshr i64 %x, 61|%r = or i64 %l, %h|return %r");
    for has_rotation in [false, true] {
        let target = MockTarget::default().supporting(move |op, _| op != Op::RotL || has_rotation);
        let mut module = read(&rotation);
        run_on(target, Settings::default(), &["simplify"], &mut module).unwrap();
        assert_eq!(module.to_string().contains("rotl"), has_rotation);
    }
}

#[test]
fn decided_branches_go() {
    becomes(
        &["simplify"],
        "%t = icmp ult i64 %x, 5|branch %t, a, out|a:|%u = icmp slt i64 %x, 9|branch %u, b, out|b:|return %x|out:|return 0",
        "%t = icmp ult i64 %x, 5|branch %t, b, out|b:|return %x|out:|return 0",
    );
    stays(
        "simplify",
        "%t = icmp slt i64 %x, 5|branch %t, a, out|a:|%u = icmp ult i64 %x, 9|branch %u, b, out|b:|return %x|out:|return 0",
    );
}

#[test]
fn only_data_that_cannot_change_is_read_early() {
    let (load, data) = (function("%r = load i64 [@t + 1]|return %r"), r#" @t align 1 = ("\00\07", zeros 7)|"#);
    module_becomes(
        &["simplify"],
        &format!("private const{data}{load}"),
        &format!("private const{data}{}", function("return 7")),
    );
    for kind in ["private data", "weak const"] {
        module_becomes(&["simplify"], &format!("{kind}{data}{load}"), &format!("{kind}{data}{load}"));
    }
}

#[test]
fn a_counted_loop_becomes_one_block() {
    let rotated = "%g = icmp ne i64 %x, 0|branch %g, before, out(0)|before:|jump body(0)|body(i64 %i):|store i64 %i, [%p]|\
        %j = add i64 %i, 1|%t = icmp ult i64 %j, %x|branch %t, body(%j), out(%j)|out(i64 %r):|return %r";
    becomes(
        &["shape-loops", "simplify", "shape-loops", "simplify"],
        "jump head(0)|head(i64 %i):|%t = icmp ult i64 %i, %x|branch %t, body, out|body:|store i64 %i, [%p]|\
         %j = add i64 %i, 1|jump head(%j)|out:|return %i",
        rotated,
    );
}

#[test]
fn hoisting_needs_certainty_and_no_writes() {
    let in_loop =
        |before: &str, inside: &str| format!("{before}|jump body|body:|{inside}|branch %c, body, out|out:|return 0");
    let (load, store) = ("%v = load i64 [%p]", "store i64 %v, [%p + 8]");
    becomes(&["hoist"], &in_loop("", &format!("{load}|{store}")), &in_loop(load, store));
    for obstacle in ["store i64 %v, [%p + 7]", "store i64 %v, [%q]", "call %q()", "barrier"] {
        stays("hoist", &in_loop("", &format!("{load}|{obstacle}")));
    }
    stays("hoist", &in_loop("", "branch %d, more, out|more:|%v = load i64 [%p]|%w = udiv i64 %x, %y"));
    let exclusive = |body: String| function(&body).replace("(ptr %p", "(ptr noalias %p");
    let other = "store i64 %v, [%q]";
    module_becomes(&["hoist"], &exclusive(in_loop("", &format!("{load}|{other}"))), &exclusive(in_loop(load, other)));
    let escaped = exclusive(in_loop("store ptr %p, [%q]|%a = load ptr [%q]", &format!("{load}|store i64 1, [%a]")));
    module_becomes(&["hoist"], &escaped, &escaped);
}

#[test]
fn slots_are_promoted_unless_they_escape() {
    let with_slots = |body| function(body).replace("entry:", "$0 = slot 16 align 8|$1 = slot 16 align 8|entry:");
    module_becomes(
        &["promote", "simplify"],
        &with_slots(
            "memset $0, 0, i64 16|store i64 %x, [$0]|memcpy $1, $0, i64 16|memcpy %p, $1, i64 16|%r = load i64 [$1]|return %r",
        ),
        &function("store i64 %x, [%p]|store i64 0, [%p + 8]|return %x"),
    );
    let pinned = with_slots("call %q(ptr $0)|%a = ptradd $1, i64 %x|store i64 1, [%a]|%r = load i64 [$0]|return %r");
    module_becomes(&["promote"], &pinned, &pinned);
}

#[test]
fn stores_are_forwarded_unless_something_may_intervene() {
    becomes(
        &["forward"],
        "store i64 0, [%p]|store i64 %x, [%p]|store i64 %y, [%p + 8]|%r = load i64 [%p]|return %r",
        "store i64 %x, [%p]|store i64 %y, [%p + 8]|return %x",
    );
    stays("forward", "store i64 %x, [%p]|store i8 0, [%q]|%r = load i64 [%p]|store i64 %y, [%p]|return %r");
    stays("forward", "store i64 %x, [%p]|%r = volatile load i64 [%p]|store i64 %y, [%p]|return %r");
    stays("forward", "%b = load i1 [%p]|store i1 %b, [%p]|return 0");
}

#[test]
fn inlining_follows_marks_linkage_and_goal() {
    let calls_left = |linkage: &str, mark: &str, length: usize, goal: Goal| {
        let body = "store i64 %a, [%t]|".repeat(length);
        let callee = format!("{linkage} func @g(i64 %a, ptr %t) -> i64 {mark} {{|entry:|{body}return %a|}}|");
        let mut module = read(&(callee + &function("%r = call @g(i64 %x, ptr %p) -> i64|return %r")));
        run_on(MockTarget::default(), Settings { goal, ..Settings::default() }, &["inline"], &mut module).unwrap();
        (module.to_string().matches("call").count(), module.functions.len())
    };
    assert_eq!(calls_left("public", "", 10, Goal::Speed), (0, 2));
    assert_eq!(calls_left("public", "", 10, Goal::Size), (1, 2));
    assert_eq!(calls_left("public", "", 100, Goal::Speed), (1, 2));
    assert_eq!(calls_left("public", "inline", 100, Goal::Size), (0, 2));
    assert_eq!(calls_left("private", "", 100, Goal::Size), (0, 1));
    assert_eq!(calls_left("private", "noinline", 0, Goal::Speed), (1, 2));
    assert_eq!(calls_left("weak", "inline", 0, Goal::Speed), (1, 2));
}

#[test]
fn an_inlined_callee_changes_only_its_copy_of_a_byval_argument() {
    let callee =
        "private func @g(ptr byval 8 align 8 %t) -> i64 {|entry:|%v = load i64 [%t]|store i64 0, [%t]|return %v|}|";
    module_becomes(
        &["inline", "simplify", "promote"],
        &(callee.to_owned() + &function("%r = call @g(ptr byval 8 align 8 %p) -> i64|return %r")),
        &("import @g|".to_owned() + &function("%r = load i64 [%p]|return %r")),
    );
}

#[test]
fn cheap_arms_become_selects() {
    let diamond =
        |first: &str, second: &str| format!("branch %c, a, b|a:|{first}|jump out|b:|{second}|jump out|out:|return 0");
    becomes(
        &["if-convert"],
        &diamond("%u = load i64 [%q]|%v = add i64 %u, 1|store i64 %v, [%p]", "%w = load i64 [%q]|store i64 %w, [%p]"),
        "%u = load i64 [%q]|%v = add i64 %u, 1|%s = select i64 %c, %v, %u|store i64 %s, [%p]|return 0",
    );
    stays("if-convert", &diamond("store i64 %x, [%p]", "store i64 %x, [%q]"));
    stays("if-convert", &diamond("%u = load i64 [%q]", ""));
    stays("if-convert", &diamond("%u = udiv i64 %x, %y", ""));
}

#[test]
fn a_known_test_is_skipped() {
    let both = |first: &str| {
        format!(
            "branch %c, a, test({first})|a:|call %q()|jump test(%d)|test(i1 %t):|branch %t, yes, no|yes:|return 1|no:|return 0"
        )
    };
    becomes(
        &["thread-jumps"],
        &both("0"),
        "branch %c, a, no|a:|call %q()|branch %d, yes, no|yes:|return 1|no:|return 0",
    );
    stays("thread-jumps", &both("%d"));
}

#[test]
fn division_stays_where_the_target_has_no_high_product() {
    let mut module = read(&function("%r = udiv i64 %x, 7|return %r"));
    let target = MockTarget::default().supporting(|op, ty| (op, ty) != (Op::UMulW, Type::I64));
    run_on(target, Settings::default(), &["divide"], &mut module).unwrap();
    assert!(module.to_string().contains("udiv"));
}

#[test]
fn a_tag_is_threaded_and_not_selected() {
    becomes(
        &["if-convert", "thread-jumps", "simplify"],
        "branch %c, a, test(0, 0)|a:|%n = add i64 %x, 1|jump test(1, %n)|test(i8 %tag, i64 %v):|%t = trunc i8 %tag to i1|\
         branch %t, yes, no|yes:|return %v|no:|trap",
        "branch %c, a, no|a:|%n = add i64 %x, 1|return %n|no:|trap",
    );
}

#[test]
fn the_carried_operand_goes_last_unless_the_partial_sum_is_used() {
    let summing = |sums: &str| {
        format!("jump body(0)|body(i64 %s):|%a = load i64 [%p]|{sums}|branch %c, body(%n), out|out:|return %n")
    };
    let sums = "%t = add i64 %s, %a|%n = add i64 %t, %x";
    becomes(&["reassociate"], &summing(sums), &summing("%t = add i64 %x, %a|%n = add i64 %s, %t"));
    stays("reassociate", &summing(&format!("{sums}|store i64 %t, [%q]")));
}
