//! Random programs behave the same after each pass, and after all of them.

use flagmir_mir::ValueMap;
use flagmir_mir::analysis::{Flow, UseCounts};
use flagmir_passes::portable::{clone_blocks, close_loop};
use flagmir_testkit::random::{Config, check_transformation};

use crate::support::{ALL, run};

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

#[test]
fn shape_loops() {
    check(&["shape-loops"]);
}

#[test]
fn hoist() {
    check(&["shape-loops", "hoist"]);
}

#[test]
fn promote() {
    check(&["promote"]);
}

#[test]
fn inline() {
    check(&["inline"]);
}

#[test]
fn forward() {
    check(&["forward"]);
}

#[test]
fn divide() {
    check(&["divide"]);
}

#[test]
fn if_convert() {
    check(&["if-convert"]);
}

#[test]
fn thread_jumps() {
    check(&["thread-jumps"]);
}

#[test]
fn reassociate() {
    check(&["shape-loops", "reassociate"]);
}

#[test]
fn everything() {
    check(ALL);
}

#[test]
fn a_closed_loop_can_be_replaced_by_its_copy() {
    let mut copied = 0;
    check_transformation(&Config::native(), 200, |module| {
        run(&["simplify", "shape-loops"], module)?;
        for f in &mut module.functions {
            let (flow, uses) = (Flow::new(f), UseCounts::new(f));
            let Some(this) = flow.loops().next() else { continue };
            if close_loop(f, &flow, &uses, this).is_some() {
                let copies = clone_blocks(f, &flow[this].blocks, &mut ValueMap::default());
                f[flow.preheader(this).unwrap()].edges[0].to = copies[0];
                copied += 1;
            }
        }
        Ok(())
    });
    assert!(copied > 0);
}
