//! The public symbols: `pp_<name>` for C, and `<name>_ufunc_loop` for NumPy.

use flagmir_mir::{Builder, Edge, Emit, IntCond, Linkage, Module, Result, Signature, Type, Value, ensure};

use super::abi::{Abi, RANK_AT, SHAPE_AT};
use super::ir::{Function, Layout};
use super::number::Number;

fn begin<'m>(module: &'m mut Module, function: &Function, name: &str, signature: Signature) -> Builder<'m> {
    let mut b = Builder::new(module, name, signature);
    b.function().place = function.known_place();
    b.set_place(function.known_place());
    b
}

fn call_kernel(b: &mut Builder, abi: Abi, function: &Function, kernel: &str, args: &[Value]) -> Option<Number> {
    let callee = b.address_of(kernel);
    let results = b.call(callee, abi.internal().signature_of(function), args);
    function.result.map(|dtype| abi.internal().receive(b, dtype, &mut results.into_iter()))
}

pub(super) fn export(module: &mut Module, abi: Abi, function: &Function, name: &str, kernel: &str) -> Result<()> {
    abi.check(function.params.iter().filter(|param| !param.is_array).map(|param| param.dtype), function.result)?;
    let mut b = begin(module, function, name, abi.signature_of(function));
    let (mut given, mut args, mut results) = (b.params().to_vec().into_iter(), Vec::new(), Vec::new());
    for param in &function.params {
        match param.is_array {
            true => args.extend(given.next()),
            false => args.extend(abi.receive(&mut b, param.dtype, &mut given).parts()),
        }
    }
    if let Some(result) = call_kernel(&mut b, abi, function, kernel, &args) {
        abi.pass(&mut b, result, &mut results);
    }
    b.ret(&results);
    b.finish(Linkage::Public).map(drop)
}

/// `(args, dimensions, steps, data)`. `dimensions` has the loop's length, then each core dimension. `steps` has each
/// operand's step, then the strides of each operand's core dimensions.
pub(super) fn ufunc_loop(
    module: &mut Module,
    abi: Abi,
    function: &Function,
    layout: &Layout,
    name: &str,
    kernel: &str,
) -> Result<()> {
    let operands: Vec<&Vec<String>> = layout.inputs.iter().chain(&layout.outputs).collect();
    let passed = operands.len() - usize::from(function.result.is_some() && !operands.is_empty());
    ensure!(
        function.params.len() == passed + layout.dimensions.len(),
        "the parameters do not fit the layout signature"
    );
    let mut b = begin(module, function, name, Signature::new(&[Type::Ptr; 4], &[]));
    let [addresses, dimensions, steps] = [0, 1, 2].map(|index| b.params()[index]);
    let mut read_list = |list, count: usize| -> Vec<Value> {
        let read = |index| {
            let word = b.load(Type::Int(8 * abi.pointer_bytes as u16), list, index * abi.pointer_bytes);
            b.resize(word, Type::I64, true)
        };
        (0..count as i32).map(read).collect()
    };
    let lengths = read_list(dimensions, 1 + layout.dimensions.len());
    let steps = read_list(steps, operands.iter().map(|core| 1 + core.len()).sum());
    let firsts: Vec<Value> =
        (0..operands.len() as i32).map(|index| b.load(Type::Ptr, addresses, index * abi.pointer_bytes)).collect();

    let (round, done, zero) = (b.block(), b.block(), b.int(Type::I64, 0));
    let has_work = b.icmp(IntCond::Sgt, lengths[0], zero);
    b.branch_with(has_work, Edge::new(round, &[zero]), Edge::new(done, &[]));
    b.switch_to(round);
    let (index, mut strides, mut args) = (b.block_param(round, Type::I64), &steps[operands.len()..], Vec::new());
    let element = |b: &mut Builder, operand: usize| {
        let offset = b.mul(index, steps[operand]);
        b.ptradd(firsts[operand], offset)
    };
    for (operand, (param, core)) in function.params.iter().zip(&operands).take(passed).enumerate() {
        let pointer = element(&mut b, operand);
        if param.is_array {
            let length = |name| lengths[1 + layout.dimensions.iter().position(|known| known == name).unwrap_or(0)];
            let shape: Vec<Value> = core.iter().map(length).collect();
            args.push(view(&mut b, abi, pointer, &shape, strides.split_off(..core.len()).unwrap_or_default()));
        } else {
            ensure!(core.is_empty(), "`{}` has core dimensions, so it must be an array", param.name);
            args.extend(Number::load(&mut b, param.dtype, pointer).parts());
        }
    }
    args.extend(&lengths[1..]);
    if let Some(result) = call_kernel(&mut b, abi, function, kernel, &args) {
        let pointer = element(&mut b, passed);
        result.store(&mut b, pointer);
    }
    let one = b.int(Type::I64, 1);
    let next = b.add(index, one);
    let has_more = b.icmp(IntCond::Slt, next, lengths[0]);
    b.branch_with(has_more, Edge::new(round, &[next]), Edge::new(done, &[]));
    b.switch_to(done);
    b.ret(&[]);
    b.finish(Linkage::Public).map(drop)
}

fn view(b: &mut Builder, abi: Abi, data: Value, shape: &[Value], strides: &[Value]) -> Value {
    let (zero, rank) = (b.int(Type::I64, 0), b.int(Type::I64, shape.len() as i64));
    let view = b.stack_slot(abi.offset_at() as u32 + 8, 8);
    for (at, items) in [(SHAPE_AT, shape), (abi.strides_at(), strides)] {
        // An operand without core dimensions is still indexed by 0.
        let items = if items.is_empty() { &[zero] } else { items };
        let list = b.stack_slot(8 * items.len() as u32, 8);
        (0..).step_by(8).zip(items).for_each(|(offset, &item)| b.store(item, list, offset));
        b.store(list, view, at);
    }
    [(data, 0), (rank, RANK_AT), (zero, abi.offset_at())].into_iter().for_each(|(value, at)| b.store(value, view, at));
    view
}
