//! The limb kernels through flagmir and through Cranelift: the time to a callable function, and its speed.
//!
//! `cargo run --release --manifest-path benches/cranelift/Cargo.toml`

use std::collections::HashMap;

use cranelift_codegen::ir::{self, InstBuilder, condcodes::IntCC, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module as _};
use flagmir::mir::Function;
use flagmir::{Compiler, Edge, IntCond, Op, Type, Value};
use flagmir_testkit::outside::root;
use flagmir_testkit::timing::{best_of, seconds_per_cycle};

const LIMBS: usize = 1000;

/// Each kernel takes four words.
type Kernel = unsafe extern "C" fn(*mut u64, *const u64, u64, u64) -> u64;

fn their_type(ty: Type) -> ir::Type {
    ir::Type::int(ty.bits(64).max(8)).expect("the kernels use no odd width")
}

/// Writes the same instructions with Cranelift's builder.
fn translate(f: &Function, b: &mut FunctionBuilder) {
    let blocks: HashMap<_, _> = f.layout.iter().map(|&block| (block, b.create_block())).collect();
    let mut values = HashMap::new();
    for &block in &f.layout {
        values.extend(
            f[block].params.iter().map(|&param| (param, b.append_block_param(blocks[&block], their_type(f.ty(param))))),
        );
    }
    for &block in &f.layout {
        b.switch_to_block(blocks[&block]);
        for data in f[block].insts.iter().map(|&inst| &f[inst]) {
            // Only a shift's count is ever a wide constant, and a count may have any width.
            let mut operand = |value: Value| {
                f.signed(value).map_or_else(|| values[&value], |number| b.ins().iconst(types::I64, number as i64))
            };
            let args: Vec<_> = data.args.iter().map(|&arg| operand(arg)).collect();
            let edge = |edge: &Edge| {
                (blocks[&edge.to], edge.args.iter().map(|&arg| operand(arg).into()).collect::<Vec<ir::BlockArg>>())
            };
            let edges: Vec<_> =
                f[block].edges.iter().filter(|_| matches!(data.op, Op::Jump | Op::Branch)).map(edge).collect();
            let (ty, flags) = (
                data.results.first().map_or(types::I64, |&result| their_type(f.ty(result))),
                ir::MemFlagsData::trusted(),
            );
            let result = match data.op {
                Op::Add | Op::PtrAdd => b.ins().iadd(args[0], args[1]),
                Op::Sub => b.ins().isub(args[0], args[1]),
                Op::Mul => b.ins().imul(args[0], args[1]),
                Op::Or => b.ins().bor(args[0], args[1]),
                Op::LShr => b.ins().ushr(args[0], args[1]),
                Op::ICmp(IntCond::Ult) => b.ins().icmp(IntCC::UnsignedLessThan, args[0], args[1]),
                Op::ZExt => b.ins().uextend(ty, args[0]),
                Op::Trunc => b.ins().ireduce(ty, args[0]),
                Op::Load => b.ins().load(ty, flags, args[0], data.offset),
                effect => {
                    match effect {
                        Op::Store => b.ins().store(flags, args[0], args[1], data.offset),
                        Op::Jump => b.ins().jump(edges[0].0, &edges[0].1),
                        Op::Branch => b.ins().brif(args[0], edges[0].0, &edges[0].1, edges[1].0, &edges[1].1),
                        Op::Return => b.ins().return_(&args),
                        other => panic!("`{}` is not translated", other.name()),
                    };
                    continue;
                }
            };
            values.insert(data.results[0], result);
        }
    }
    b.seal_all_blocks();
}

/// With the contexts that a compiler would keep from one function to the next.
struct Cranelift(OwnedTargetIsa, cranelift_codegen::Context, FunctionBuilderContext);

impl Cranelift {
    fn new() -> Self {
        let mut flags = settings::builder();
        for (name, value) in [("opt_level", "speed"), ("enable_verifier", "false")] {
            flags.set(name, value).unwrap();
        }
        let isa = cranelift_native::builder().unwrap().finish(settings::Flags::new(flags)).unwrap();
        Self(isa, cranelift_codegen::Context::new(), FunctionBuilderContext::new())
    }

    fn jit(&mut self, f: &Function) -> (JITModule, *const u8) {
        let Self(isa, context, builder_context) = self;
        let mut module = JITModule::new(JITBuilder::with_isa(isa.clone(), cranelift_module::default_libcall_names()));
        module.clear_context(context);
        context.func.signature.params = vec![ir::AbiParam::new(types::I64); 4];
        context.func.signature.returns = vec![ir::AbiParam::new(types::I64)];
        let mut builder = FunctionBuilder::new(&mut context.func, builder_context);
        translate(f, &mut builder);
        builder.finalize(isa.frontend_config());
        let id = module.declare_function("kernel", Linkage::Export, &context.func.signature).unwrap();
        module.define_function(id, context).unwrap();
        module.finalize_definitions().unwrap();
        let address = module.get_finalized_function(id);
        (module, address)
    }
}

fn main() {
    let (compiler, mut cranelift) = (Compiler::new("x86_64", Some("adx")).unwrap(), Cranelift::new());
    println!(
        "{:10}{:>28}{:>28}\n{:10}{}",
        "",
        "microseconds to compile",
        "cycles a limb",
        "",
        "       flagmir     Cranelift".repeat(2)
    );
    for name in ["add_n", "sub_n", "mul_1", "addmul_1", "submul_1"] {
        let text = std::fs::read_to_string(root().join(format!("bench-kernels/limbs/{name}.mir"))).unwrap();
        let module = flagmir::parse(&text).unwrap();
        let f = &module.functions[0];
        // SAFETY: nothing has called the code.
        let mut theirs = || unsafe { cranelift.jit(f).0.free_memory() };
        let compile = best_of(2000, &mut [&mut || drop(compiler.jit(module.clone()).unwrap()), &mut theirs]);

        let (ours, theirs) = (compiler.jit(module.clone()).unwrap(), cranelift.jit(f));
        let limbs: Vec<u64> =
            (1..=2 * LIMBS as u64).map(|at| at.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23)).collect();
        let last = if name.ends_with("_n") {
            [limbs[LIMBS..].as_ptr().expose_provenance() as u64, LIMBS as u64]
        } else {
            [LIMBS as u64, limbs[7]]
        };
        let call = |address: *const u8, result: &mut [u64; LIMBS]| {
            // SAFETY: the code is still loaded, and each array has that many limbs.
            (0..50).for_each(|_| {
                _ = unsafe {
                    std::mem::transmute::<*const u8, Kernel>(address)(
                        result.as_mut_ptr(),
                        limbs.as_ptr(),
                        last[0],
                        last[1],
                    )
                }
            });
        };
        let (address, [mut a, mut b]) = (ours.address(name).unwrap(), [[0; LIMBS]; 2]);
        let run = best_of(2000, &mut [&mut || call(address, &mut a), &mut || call(theirs.1, &mut b)]);
        assert!(a == b, "the two `{name}` disagree");
        let cells = compile.iter().map(|time| format!("{:14.0}", time.as_secs_f64() * 1e6));
        let cycles =
            run.iter().map(|time| format!("{:14.2}", time.as_secs_f64() / seconds_per_cycle() / (50 * LIMBS) as f64));
        println!("{name:10}{}", cells.chain(cycles).collect::<String>());
    }
}
