//! LLVM's intrinsic functions, by name. Names here lack the leading `llvm.`.

use flagmir_mir::{Def, Emit, Error, FloatCond, InstData, IntCond, Op, Result, SlotKind, Type, Value, Values, ensure};
use smallvec::SmallVec;

use super::expand;
use super::reader::{Operand, Reader};
use super::types::Ty;

/// The name without the types that it is made for: `umax.v2i32` is `umax`.
fn stem(mut name: &str) -> &str {
    let is_type = |part: &str| matches!(part.as_bytes(), [b'i' | b'f' | b'p' | b'v', b'0'..=b'9', ..]);
    while let Some((start, _)) = name.rsplit_once('.').filter(|(_, last)| is_type(last)) {
        name = start;
    }
    name
}

/// Whether a call has no effect, and any result will do, so that its arguments need not be read.
pub(super) fn is_hint(name: &str) -> bool {
    matches!(
        name.split('.').next(),
        Some("lifetime" | "dbg" | "assume" | "prefetch" | "invariant" | "donothing" | "sideeffect" | "pseudoprobe" | "fake" | "var")
            // We refuse the dynamic allocations that these would free.
            | Some("stacksave" | "stackrestore")
    ) || name == "experimental.noalias.scope.decl"
}

impl Reader<'_> {
    pub fn intrinsic(&mut self, name: &str, ty: Ty, args: &[Operand]) -> Result<Operand> {
        let stem = stem(name);
        let parts = match self.whole_intrinsic(stem, args)? {
            Some(parts) => Some(parts),
            None => self.intrinsic_on_lanes(stem, ty, args)?,
        };
        let parts = parts.ok_or_else(|| Error::new(format!("the intrinsic `llvm.{name}` is not supported")))?;
        let fits = parts.iter().map(|&part| self.f.ty(part)).eq(self.types.leaves(ty).iter().map(|leaf| leaf.0));
        ensure!(fits, "`llvm.{name}` gives another type");
        Ok(Operand { ty, parts })
    }

    /// The intrinsics that do not work lane by lane.
    fn whole_intrinsic(&mut self, stem: &str, args: &[Operand]) -> Result<Option<Values>> {
        let args: SmallVec<[&[Value]; 4]> = args.iter().map(|arg| &arg.parts[..]).collect();
        let mut results = Values::new();
        match (stem, &args[..]) {
            (
                "memcpy" | "memcpy.inline" | "memmove" | "memset" | "memset.inline",
                &[&[to], &[from], &[bytes], &[volatile]],
            ) => {
                let op = if stem == "memmove" {
                    Op::MemMove
                } else if stem.starts_with("memset") {
                    Op::MemSet
                } else {
                    Op::MemCopy
                };
                self.emit(
                    InstData { volatile: !self.f.is_zero(volatile), ..InstData::new(op, &[to, from, bytes]) },
                    &[],
                );
            }
            ("trap" | "debugtrap" | "ubsantrap", _) => self.trap_here()?,
            ("x86.sse2.pause", []) => self.barrier(),
            ("vector.reverse", [lanes]) => results.extend(lanes.iter().rev().copied()),
            ("load.relative", &[&[table], &[offset]]) => results.extend(self.load_relative(table, offset)),
            // Before LLVM 22, an alignment came between the pointer and the mask.
            ("masked.load" | "masked.gather", &[pointers, .., mask, otherwise]) if mask.len() == otherwise.len() => {
                for (lane, (&enabled, &otherwise)) in mask.iter().zip(otherwise).enumerate() {
                    let ty = self.f.ty(otherwise);
                    let Some(address) = self.masked_address(pointers, lane, ty, enabled) else { return Ok(None) };
                    let loaded = self.load(ty, address, 0);
                    results.push(self.select(enabled, loaded, otherwise));
                }
            }
            ("masked.store" | "masked.scatter", &[values, pointers, .., mask]) if mask.len() == values.len() => {
                for (lane, (&enabled, &value)) in mask.iter().zip(values).enumerate() {
                    let Some(address) = self.masked_address(pointers, lane, self.f.ty(value), enabled) else {
                        return Ok(None);
                    };
                    self.store(value, address, 0);
                }
            }
            _ if let Some(operation) = stem.strip_prefix("vector.reduce.") => {
                // The start value of a float reduction is its first lane.
                let lanes = args.concat();
                let Some((&(mut total), rest)) = lanes.split_first() else { return Ok(None) };
                for &lane in rest {
                    let Some(next) = self.reduction_step(operation, total, lane)? else { return Ok(None) };
                    total = next;
                }
                results.push(total);
            }
            _ => return Ok(None),
        }
        Ok(Some(results))
    }

    /// A lane's address, or harmless memory if the lane is off.
    fn masked_address(&mut self, pointers: &[Value], lane: usize, ty: Type, enabled: Value) -> Option<Value> {
        let bits = Some(self.types.bits(ty)).filter(|&bits| bits % 8 == 0 && bits <= 64)?;
        let address = match *pointers {
            [first] => {
                let offset = self.int(self.offset_type(), lane as u64 * bits / 8);
                self.ptradd(first, offset)
            }
            _ => *pointers.get(lane)?,
        };
        let sink = self.sink();
        Some(self.select(enabled, address, sink))
    }

    /// The table's entries have become whole pointers; see [`Reader::read_variable`].
    fn load_relative(&mut self, table: Value, offset: Value) -> Option<Value> {
        let Def::Symbol(symbol) = self.f.def(table) else { return None };
        let id = *self.index.by_name.get(self.module.symbols[symbol].name())?;
        let exposures = &mut self.index.globals[id].exposures;
        *exposures = exposures.saturating_sub(1);
        self.relative_reads.push((id, self.place));
        let index = self.op_imm(Op::AShr, offset, 2);
        let offset = self.op_imm(Op::Mul, index, self.types[Ty::PTR].size);
        let entry = self.ptradd(table, offset);
        Some(self.load(Type::Ptr, entry, 0))
    }

    fn reduction_step(&mut self, operation: &str, a: Value, b: Value) -> Result<Option<Value>> {
        let ty = self.f.ty(a);
        let op = match operation {
            "add" => Op::Add,
            "mul" => Op::Mul,
            "and" => Op::And,
            "or" => Op::Or,
            "xor" => Op::Xor,
            "fadd" => Op::FAdd,
            "fmul" => Op::FMul,
            "fmin" => return self.single_result("minnum", &[a, b], ty),
            "fmax" => return self.single_result("maxnum", &[a, b], ty),
            _ => return self.single_result(operation.trim_start_matches('f'), &[a, b], ty),
        };
        Ok(Some(self.op(op, &[a, b], ty)))
    }

    /// A scalar argument serves every lane. A pair of vectors comes back as all first results, then all second ones.
    fn intrinsic_on_lanes(&mut self, stem: &str, ty: Ty, args: &[Operand]) -> Result<Option<Values>> {
        let (count, leaves) = (args.first().map_or(0, |first| first.parts.len()), self.types.leaves(ty));
        let Some(&(last_type, _)) = leaves.last() else { return Ok(None) };
        if count == 0 || args.iter().any(|arg| arg.parts.len() != 1 && arg.parts.len() != count) {
            return Ok(None);
        }
        let (mut firsts, mut seconds) = (Values::new(), Values::new());
        for lane in 0..count {
            let args: Values = args.iter().map(|arg| arg.parts[lane % arg.parts.len()]).collect();
            if leaves.len() == count {
                let Some(result) = self.single_result(stem, &args, last_type)? else { return Ok(None) };
                firsts.push(result);
            } else {
                let Some((first, second)) = self.two_results(stem, &args, last_type)? else { return Ok(None) };
                firsts.push(first);
                seconds.push(second);
            }
        }
        firsts.extend(seconds);
        Ok(Some(firsts))
    }

    fn two_results(&mut self, stem: &str, args: &[Value], second: Type) -> Result<Option<(Value, Value)>> {
        Ok(Some(match (stem, args) {
            (_, &[a, b]) if let Some((op, signed)) = stem.strip_suffix(".with.overflow").and_then(signed_operation) => {
                expand::with_overflow(self, op, signed, a, b)
            }
            ("x86.addcarry.32" | "x86.addcarry.64" | "x86.subborrow.32" | "x86.subborrow.64", &[carry, a, b]) => {
                let carry = match self.f.made_by(carry, Op::ZExt) {
                    Some([bit]) if self.f.ty(bit) == Type::I1 => bit,
                    _ => self.icmp_imm(IntCond::Ne, carry, 0),
                };
                let (result, carry) =
                    if stem.contains("add") { self.addc(a, b, carry) } else { self.subb(a, b, carry) };
                (self.zext(carry, Type::I8), result)
            }
            ("frexp" | "modf", &[a]) => {
                let slot = self.f.add_slot(8, 8, SlotKind::Local);
                (self.call_maths(stem, &[a, slot], None)?, self.load(second, slot, 0))
            }
            ("sincos", &[a]) => (self.call_maths("sin", &[a], None)?, self.call_maths("cos", &[a], None)?),
            _ => return Ok(None),
        }))
    }

    fn single_result(&mut self, stem: &str, args: &[Value], ty: Type) -> Result<Option<Value>> {
        let from = self.f.ty(args[0]);
        Ok(match (stem, args) {
            ("expect" | "expect.with.probability" | "ssa.copy" | "annotation" | "ptr.annotation", _)
            | ("launder.invariant.group" | "strip.invariant.group" | "arithmetic.fence", _) => Some(args[0]),
            ("is.constant", _) => Some(self.bool(false)),
            ("objectsize", &[_, wants_least, ..]) => {
                Some(self.int(ty, if self.f.is_zero(wants_least) { -1 } else { 0 }))
            }
            ("ptrmask", &[pointer, mask]) => {
                // An offset from the pointer still reaches what it reaches.
                let address = self.op(Op::PtrToInt, &[pointer], self.f.ty(mask));
                let masked = self.and(address, mask);
                let offset = self.sub(masked, address);
                Some(self.ptradd(pointer, offset))
            }
            _ if from.is_int() => self.integer_intrinsic(stem, args, ty),
            _ if from.is_float() => self.float_intrinsic(stem, args, ty)?,
            _ => None,
        })
    }

    fn integer_intrinsic(&mut self, stem: &str, args: &[Value], ty: Type) -> Option<Value> {
        Some(match (stem, args) {
            ("ctlz", &[a, _]) => self.clz(a),
            ("cttz", &[a, _]) => self.ctz(a),
            ("ctpop", &[a]) => self.popcnt(a),
            ("bswap", &[a]) => self.bswap(a),
            ("bitreverse", &[a]) => expand::reverse_bits(self, a),
            ("abs", &[a, _]) => expand::abs(self, a),
            ("umin", &[a, b]) => expand::choose(self, IntCond::Ult, a, b),
            ("umax", &[a, b]) => expand::choose(self, IntCond::Ugt, a, b),
            ("smin", &[a, b]) => expand::choose(self, IntCond::Slt, a, b),
            ("smax", &[a, b]) => expand::choose(self, IntCond::Sgt, a, b),
            ("ucmp", &[a, b]) => expand::three_way(self, IntCond::Ult, a, b, ty),
            ("scmp", &[a, b]) => expand::three_way(self, IntCond::Slt, a, b, ty),
            ("fshl" | "fshr", &[high, low, count]) => expand::funnel_shift(self, stem == "fshl", high, low, count),
            ("x86.bmi.bzhi.32" | "x86.bmi.bzhi.64", &[a, count]) => expand::low_bits(self, a, count),
            ("x86.bmi.bextr.32" | "x86.bmi.bextr.64", &[a, control]) => expand::bit_field(self, a, control),
            ("x86.bmi.pext.32" | "x86.bmi.pext.64" | "pext", &[a, mask]) => expand::move_by_mask(self, true, a, mask),
            ("x86.bmi.pdep.32" | "x86.bmi.pdep.64" | "pdep", &[a, mask]) => expand::move_by_mask(self, false, a, mask),
            (_, &[a, b]) => {
                let (op, signed) = signed_operation(stem.strip_suffix(".sat")?).filter(|&(op, _)| op != Op::Mul)?;
                expand::saturating(self, op, signed, a, b)
            }
            _ => return None,
        })
    }

    fn float_intrinsic(&mut self, stem: &str, args: &[Value], ty: Type) -> Result<Option<Value>> {
        Ok(Some(match (stem, args) {
            ("fabs", &[a]) => self.fabs(a),
            ("sqrt", &[a]) => self.fsqrt(a),
            ("copysign", &[a, b]) => expand::copy_sign(self, a, b),
            ("fmuladd", &[a, b, c]) => {
                let product = self.fmul(a, b);
                self.fadd(product, c)
            }
            ("minnum" | "minimumnum" | "minimum", &[a, b]) => {
                expand::float_extreme(self, FloatCond::Olt, stem == "minimum", a, b)
            }
            ("maxnum" | "maximumnum" | "maximum", &[a, b]) => {
                expand::float_extreme(self, FloatCond::Ogt, stem == "maximum", a, b)
            }
            ("fptosi.sat" | "fptoui.sat", &[a]) => expand::saturating_to_int(self, stem == "fptosi.sat", a, ty),
            ("is.fpclass", &[a, classes]) if let Some(classes) = self.f.unsigned(classes) => {
                expand::is_in_classes(self, a, classes)
            }
            ("powi", [_, _]) => self.call_maths("__powidf2", args, None)?,
            // Not every C library has `roundeven`, and the rounding mode is always the default.
            ("roundeven", [_]) => self.call_maths("rint", args, None)?,
            ("lround" | "llround" | "lrint" | "llrint", [_]) => self.call_maths(stem, args, Some(ty))?,
            (
                "floor" | "ceil" | "trunc" | "round" | "rint" | "nearbyint" | "sin" | "cos" | "tan" | "asin" | "acos"
                | "atan" | "sinh" | "cosh" | "tanh" | "exp" | "exp2" | "exp10" | "log" | "log2" | "log10",
                [_],
            )
            | ("pow" | "atan2" | "ldexp", [_, _])
            | ("fma", [_, _, _]) => self.call_maths(stem, args, None)?,
            _ => return Ok(None),
        }))
    }
}

/// The meaning of a name like `sadd` or `umul`.
fn signed_operation(name: &str) -> Option<(Op, bool)> {
    let op = match name.strip_prefix(['s', 'u'])? {
        "add" => Op::Add,
        "sub" => Op::Sub,
        "mul" => Op::Mul,
        "shl" => Op::Shl,
        _ => return None,
    };
    Some((op, name.starts_with('s')))
}
