use std::collections::HashSet;

use flagmir_mir::eval::{Bits, evaluate};
use flagmir_mir::{FloatCond, IntCond, Op, Type, ensure, text};
use proptest::prelude::*;

use super::*;

#[test]
fn text_round_trips() {
    for config in [Config::default(), Config::carries(), Config::small_machine()] {
        check_transformation(&config, 200, |module| {
            let printed = module.to_string();
            *module = text::parse(&printed, &|_, _| Ok(MockTarget::default().shared()))?;
            ensure!(module.to_string() == printed, "the text changes when it is read back");
            Ok(())
        });
    }
}

#[test]
fn results_depend_on_no_address() {
    check_transformation(&Config::default(), 200, |module| {
        // Each symbol takes room in the interpreter, which moves the buffer and the slots.
        (0..37).for_each(|_| _ = module.symbols.fresh("padding"));
        Ok(())
    });
}

#[test]
fn every_operation_occurs() {
    let mut seen = HashSet::new();
    for seed in 0..300 {
        for f in &generate(seed, &Config::default()).module.functions {
            seen.extend(f.all_insts().map(|inst| f[inst].op));
        }
    }
    assert!(IntCond::ALL.iter().all(|&cond| seen.contains(&Op::ICmp(cond))));
    assert!(FloatCond::ALL.iter().all(|&cond| seen.contains(&Op::FCmp(cond))));
    let names: HashSet<&str> = seen.iter().map(|op| op.name()).collect();
    let all = "add sub mul udiv sdiv urem srem and or xor shl lshr ashr rotl rotr clz ctz popcnt bswap addc subb umulw \
        smulw fadd fsub fmul fdiv fneg fabs fsqrt zext sext trunc fconvert sitof uitof ftosi ftoui bitcast ptrtoint \
        inttoptr ptradd select opaque load store memcpy memmove memset barrier jump branch switch return trap call";
    all.split(' ').for_each(|name| assert!(names.contains(name), "no program has `{name}`"));
}

#[test]
fn a_fault_is_found_and_shrunk() {
    let failure = std::panic::catch_unwind(|| {
        check_transformation(&Config::default(), 100, |module| {
            let all = module.functions.iter_mut().flat_map(|f| f.insts.values_mut());
            all.filter(|data| data.op == Op::RotL).for_each(|data| data.op = Op::RotR);
            Ok(())
        })
    });
    let report = failure.expect_err("rotating the wrong way is a fault").downcast::<String>().unwrap();
    assert!(report.contains("rotl") && report.contains("FLAGMIR_SEED=") && report.lines().count() < 120, "{report}");
}

fn edgy() -> impl Strategy<Value = u128> {
    let near_power = (0..128u32, -2..3i128).prop_map(|(bit, nudge)| (1u128 << bit).wrapping_add_signed(nudge));
    prop_oneof![any::<u128>(), near_power, (-3..4i128).prop_map(|small| small as u128)]
}

fn evaluated(op: Op, from: Type, to: Type, args: &[u128]) -> Option<Vec<u128>> {
    let args: Vec<Bits> = args.iter().map(|&arg| arg.into()).collect();
    Some(evaluate(op, from, to, 64, &args)?.iter().map(Bits::low).collect())
}

macro_rules! integers_agree_with_rust {
    ($($name:ident $unsigned:ident $signed:ident;)*) => {$(
        #[test]
        fn $name() {
            property(2000, (edgy(), edgy(), any::<bool>()), |(a, b, carry)| {
                let (a, b, ty) = (a as $unsigned, b as $unsigned, Type::Int($unsigned::BITS as u16));
                let (x, y, count) = (a as $signed, b as $signed, b as u32);
                let on = |op, to| evaluated(op, ty, to, &[a.into(), b.into(), carry.into()]);
                let signed = |result: Option<$signed>| result.map(|result| result as $unsigned);
                let plain = [
                    (Op::Add, Some(a.wrapping_add(b))),
                    (Op::Sub, Some(a.wrapping_sub(b))),
                    (Op::Mul, Some(a.wrapping_mul(b))),
                    (Op::UDiv, a.checked_div(b)),
                    (Op::URem, a.checked_rem(b)),
                    (Op::SDiv, signed(x.checked_div(y))),
                    (Op::SRem, signed(x.checked_rem(y))),
                    (Op::And, Some(a & b)),
                    (Op::Or, Some(a | b)),
                    (Op::Xor, Some(a ^ b)),
                    (Op::Shl, Some(a.wrapping_shl(count))),
                    (Op::LShr, Some(a.wrapping_shr(count))),
                    (Op::AShr, signed(Some(x.wrapping_shr(count)))),
                    (Op::RotL, Some(a.rotate_left(count))),
                    (Op::RotR, Some(a.rotate_right(count))),
                    (Op::Clz, Some(a.leading_zeros() as $unsigned)),
                    (Op::Ctz, Some(a.trailing_zeros() as $unsigned)),
                    (Op::Popcnt, Some(a.count_ones() as $unsigned)),
                    (Op::Bswap, Some(a.swap_bytes())),
                ];
                for (op, result) in plain {
                    prop_assert_eq!(on(op, ty), result.map(|result| vec![result.into()]), "{:?}", op);
                }
                let (low, high) = a.carrying_mul(b, 0);
                let signed_high = high.wrapping_sub(if x < 0 { b } else { 0 }).wrapping_sub(if y < 0 { a } else { 0 });
                for (op, (result, bit)) in [(Op::AddC, a.carrying_add(b, carry)), (Op::SubB, a.borrowing_sub(b, carry))] {
                    prop_assert_eq!(on(op, ty), Some(vec![result.into(), bit.into()]), "{:?}", op);
                }
                prop_assert_eq!(on(Op::UMulW, ty), Some(vec![low.into(), high.into()]));
                prop_assert_eq!(on(Op::SMulW, ty), Some(vec![low.into(), signed_high.into()]));
                let holds = [a == b, a != b, a < b, a <= b, a > b, a >= b, x < y, x <= y, x > y, x >= y];
                for (&cond, holds) in IntCond::ALL.iter().zip(holds) {
                    prop_assert_eq!(on(Op::ICmp(cond), Type::I1), Some(vec![holds.into()]), "{:?}", cond);
                }
                let conversions = [
                    (Op::SExt, Type::I128, x as u128),
                    (Op::Trunc, Type::Int(5), u128::from(a) & 31),
                    (Op::UIToF, Type::F32, (a as f32).to_bits().into()),
                    (Op::SIToF, Type::F32, (x as f32).to_bits().into()),
                    (Op::UIToF, Type::F64, (a as f64).to_bits().into()),
                    (Op::SIToF, Type::F64, (x as f64).to_bits().into()),
                ];
                for (op, to, result) in conversions {
                    prop_assert_eq!(on(op, to), Some(vec![result]), "{:?} to {}", op, to);
                }
                Ok(())
            });
        }
    )*};
}

integers_agree_with_rust! {
    i8_agrees_with_rust u8 i8;
    i16_agrees_with_rust u16 i16;
    i32_agrees_with_rust u32 i32;
    i64_agrees_with_rust u64 i64;
    i128_agrees_with_rust u128 i128;
}

macro_rules! floats_agree_with_rust {
    ($($name:ident $float:ident $ty:ident $other:ident $other_ty:ident;)*) => {$(
        #[test]
        fn $name() {
            let float = || prop_oneof![proptest::num::$float::ANY, edgy().prop_map(|bits| bits as i64 as $float / 4.0)];
            property(5000, (float(), float()), |(a, b)| {
                let on = |op, to| evaluated(op, Type::$ty, to, &[a.to_bits().into(), b.to_bits().into()]).unwrap()[0];
                use Op::*;
                let plain =
                    [(FAdd, a + b), (FSub, a - b), (FMul, a * b), (FDiv, a / b), (FNeg, -a), (FAbs, a.abs()), (FSqrt, a.sqrt())];
                for (op, wanted) in plain {
                    let result = $float::from_bits(on(op, Type::$ty) as _);
                    prop_assert!(result.to_bits() == wanted.to_bits() || result.is_nan() && wanted.is_nan(), "{:?}", op);
                }
                prop_assert!(a.is_nan() || on(FConvert, Type::$other_ty) == (a as $other).to_bits().into());
                let ordered = [a == b, a.partial_cmp(&b).is_some_and(|order| order.is_ne()), a < b, a <= b, a > b, a >= b];
                let unordered = a.is_nan() || b.is_nan();
                let holds = ordered.into_iter().chain([!unordered]).chain(ordered.map(|holds| holds || unordered));
                for (&cond, holds) in FloatCond::ALL.iter().zip(holds.chain([unordered])) {
                    prop_assert_eq!(on(FCmp(cond), Type::I1), holds.into(), "{:?}", cond);
                }
                if a.abs() < 1e38 {
                    prop_assert_eq!(on(FToSI, Type::I128), a as i128 as u128);
                    prop_assert!(a <= -1.0 || on(FToUI, Type::I128) == a as u128);
                }
                Ok(())
            });
        }
    )*};
}

floats_agree_with_rust! {
    f32_agrees_with_rust f32 F32 f64 F64;
    f64_agrees_with_rust f64 F64 f32 F32;
}
