//! Calls through NumPy's inner-loop ABI, and the C backend as a peer. The benchmark uses these too.

use std::path::{Path, PathBuf};
use std::process::Command;

use flagmir::frontends::post::{DType, Ufunc};
use flagmir_testkit::outside::run;
use flagmir_testkit::random::Dice;

pub type InnerLoop = unsafe extern "C" fn(*const *mut u8, *const i64, *const i64, *const u8);

/// Builds a program with postpyc's own backend. Its results then depend on no choice of the C compiler's.
pub fn build_with_c(source: &Path, compiler: &str, flags: &[&str], output: PathBuf) -> PathBuf {
    const SCRIPT: &str = "import pathlib, sys; from postpyc.build import build_file; \
        build_file(sys.argv[1], output=pathlib.Path(sys.argv[2]), cc=sys.argv[3], cflags=sys.argv[4:])";
    let mut command = Command::new("python3");
    run(command
        .args(["-c", SCRIPT])
        .args([source, &output])
        .args([compiler, "-ffp-contract=off", "-fwrapv", "-Wl,--no-as-needed"])
        .args(flags));
    output
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Contiguous,
    Reversed,
    Fortran,
    /// Some inputs have one element along the outer loop.
    Broadcast,
    /// The first output starts where an input of its type does.
    InPlace,
    /// The same, but a few elements away.
    Overlapping,
    /// Each axis has its own direction and gaps, and some have no stride.
    Mixed,
}

/// What the operands hold.
#[derive(Clone, Copy)]
pub enum Numbers {
    Any,
    /// Floats from this function, and small integers, on which kernels that loop end soon.
    Tame(fn(&mut Dice) -> f64),
}

/// The operands of one call, in one piece of memory.
#[derive(Clone)]
pub struct Call {
    pub memory: Vec<u8>,
    /// Where each operand's first element is.
    pub origins: Vec<i64>,
    pub dimensions: Vec<i64>,
    pub steps: Vec<i64>,
    /// Each array's bytes, with the size of its floats if it has any.
    arrays: Vec<(std::ops::Range<usize>, Option<usize>)>,
}

/// The size of an element, and of the floats in it.
fn sizes(dtype: DType) -> (usize, Option<usize>) {
    use DType::*;
    match dtype {
        Bool | Int8 | UInt8 => (1, None),
        Int16 | UInt16 => (2, None),
        Int32 | UInt32 => (4, None),
        Float32 => (4, Some(4)),
        Float64 => (8, Some(8)),
        Complex64 => (8, Some(4)),
        Complex128 => (16, Some(8)),
        _ => (8, None),
    }
}

/// Each operand's core dimensions, by their numbers, and how many there are.
pub fn core_dimensions(ufunc: &Ufunc) -> (Vec<Vec<usize>>, usize) {
    let mut names = Vec::new();
    let mut number = |name| {
        names.extend((!names.contains(&name)).then_some(name));
        names.iter().position(|&known| known == name).unwrap()
    };
    let groups =
        ufunc.signature.as_deref().unwrap_or_default().split('(').skip(1).map(|rest| rest.split(')').next().unwrap());
    let mut operands: Vec<Vec<usize>> =
        groups.map(|group| group.split_terminator(',').map(&mut number).collect()).collect();
    operands.resize(ufunc.inputs.len() + ufunc.outputs.len(), Vec::new());
    (operands, names.len())
}

impl Call {
    /// `dimensions` has the outer loop's length first.
    pub fn new(ufunc: &Ufunc, dimensions: &[i64], layout: Layout, dice: &mut Dice, numbers: Numbers) -> Self {
        let number = if let Numbers::Tame(float) = numbers { float } else { Dice::float };
        let (memory, origins, steps, arrays) = Default::default();
        let mut call = Self { memory, origins, dimensions: dimensions.to_vec(), steps, arrays };
        let (mut core_steps, types) = (Vec::new(), [&ufunc.inputs[..], &ufunc.outputs].concat());
        for (operand, (&dtype, core)) in types.iter().zip(core_dimensions(ufunc).0).enumerate() {
            let shape: Vec<i64> =
                std::iter::once(0).chain(core.iter().map(|axis| axis + 1)).map(|axis| dimensions[axis]).collect();
            let ((size, float), mut order) = (sizes(dtype), (0..shape.len()).rev().collect::<Vec<_>>());
            match layout {
                Layout::Fortran => order.reverse(),
                Layout::Mixed if dice.percent(50) => dice.shuffle(&mut order),
                _ => {}
            }
            let (mut strides, mut origin, mut bytes) = (vec![0; shape.len()], 0, size as i64);
            for axis in order {
                strides[axis] = bytes
                    * match layout {
                        Layout::Reversed => -1,
                        Layout::Broadcast if axis == 0 && (1..ufunc.inputs.len()).contains(&operand) => 0,
                        Layout::Mixed => dice.pick(&[1, 1, 1, 1, 1, 1, -1, 2, 0]),
                        _ => 1,
                    };
                origin -= strides[axis].min(0) * (shape[axis] - 1).max(0);
                bytes = bytes.max(strides[axis].abs() * shape[axis]);
            }
            // Arrays start as malloc's do, and have room to overlap.
            let start = call.memory.len().next_multiple_of(64) + if operand == 0 { 0 } else { 16 };
            let end = start + bytes as usize + if layout == Layout::Overlapping { 64 * size } else { 0 };
            call.memory.resize(start, 0);
            while call.memory.len() < end {
                let bits = match float {
                    Some(4) => (number(dice) as f32).to_bits().into(),
                    Some(_) => number(dice).to_bits(),
                    None if dtype == DType::Bool => dice.below(2).into(),
                    None if matches!(numbers, Numbers::Tame(_)) => dice.below(6).into(),
                    None => dice.integer(8 * size as u16) as u64,
                };
                call.memory.extend(&bits.to_le_bytes()[..float.unwrap_or(size)]);
            }
            let has_room = |&input: &usize| types[input] == dtype && call.arrays[input].0.len() >= end - start;
            let shared = (0..ufunc.inputs.len()).filter(|_| operand == ufunc.inputs.len()).find(has_room);
            let origin = match (layout, shared) {
                (Layout::InPlace, Some(input)) => call.origins[input],
                (Layout::Overlapping, Some(input)) => {
                    let first = call.origins[input];
                    call.origins[input] += dice.pick(&[0, 1, 7, 33]) * size as i64;
                    first + dice.pick(&[0, 1, 3, 8, 32, 40]) * size as i64
                }
                _ => start as i64 + origin,
            };
            call.origins.push(origin);
            call.arrays.push((start..end, float));
            call.steps.push(strides[0]);
            core_steps.extend(&strides[1..]);
        }
        call.steps.append(&mut core_steps);
        call.memory.resize(call.memory.len().next_multiple_of(8), 0);
        call
    }

    /// The `args` of a call on a copy of the memory.
    pub fn args(&self, memory: *mut u8) -> Vec<*mut u8> {
        self.origins.iter().map(|&origin| memory.wrapping_add(origin as usize)).collect()
    }

    /// Makes all NaNs in a copy of the memory alike: which one an operation gives is up to the compiler.
    pub fn with_one_nan(&self, mut memory: Vec<u8>) -> Vec<u8> {
        for (bytes, size) in self.arrays.iter().filter_map(|(bytes, size)| Some((bytes.clone(), (*size)?))) {
            for float in memory[bytes].chunks_exact_mut(size) {
                let is_nan = <[u8; 4]>::try_from(&*float).map(|bytes| f32::from_le_bytes(bytes).is_nan());
                if is_nan.unwrap_or_else(|_| f64::from_le_bytes((&*float).try_into().unwrap()).is_nan()) {
                    float.fill(0xff);
                }
            }
        }
        memory
    }
}
