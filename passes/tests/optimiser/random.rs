//! Random programs behave the same after each pass, and after all of them.

use flagmir_testkit::random::{Config, check_transformation};

use crate::support::run;

fn check(passes: &[&'static str]) {
    let narrow_pointers = Config { pointer_bits: 32, ..Config::native() };
    for config in [Config::default(), narrow_pointers, Config::carries(), Config::small_machine()] {
        check_transformation(&config, 100, |module| run(passes, module));
    }
}

#[test]
fn simplify() {
    check(&["simplify"]);
}
