//! SIMD128.

use flagmir::Op;
use flagmir::mir::VectorOp;
use flagmir_testkit::random::{Program, interpret, seeds};
use flagmir_testkit::vectors;

use crate::{TARGETS, compiler, run, unoptimised, wat};

#[test]
fn every_operation_agrees_with_the_interpreter() {
    let compilers = [compiler(TARGETS[0]), unoptimised(TARGETS[1])];
    let (target, mut operations, mut count) = (&**compilers[0].target(), vectors::operations(), 0);
    for ty in vectors::types().filter(|ty| ty.lane().is_int()) {
        operations.extend([Op::RotL, Op::RotR].map(|op| VectorOp { by_constant: true, ..VectorOp::on(op, ty) }));
    }
    for (number, operation) in (0..).zip(operations).filter(|&(_, operation)| target.supports_vector(operation)) {
        for seed in seeds(2) {
            let Program { module, input } = vectors::program(target, operation, seed * 4096 + number).unwrap();
            let (mut expected, mut actual) = (input.clone(), input);
            interpret(&module, &mut expected).unwrap();
            let outcome = run(&compilers[seed as usize % 2], module.clone(), &mut actual);
            assert!(outcome.is_ok() && actual == expected, "{outcome:?}\n{module}");
            count += 1;
        }
    }
    assert!(count > 400, "only {count} programs ran");
}

#[test]
fn a_wider_vector_is_refused_with_its_place() {
    let text = "func @f(ptr %p) {\n%v = load v4i64 [%p]\nstore v4i64 %v, [%p + 64]\nreturn\n}";
    let error = wat(&compiler("wasm"), text).unwrap_err();
    assert!(error.place().line == 2 && error.message().contains("`load` on v4i64"), "{error}");
}
