//! The typing rules of portable operations.

use rustc_hash::FxHashSet;

use super::{Checker, MAX_FRAME_BYTES, check_alignment};
use crate::op::Form;
use crate::{Extension, InstData, Op, Result, Role, Signature, Type, bail, ensure};

pub(super) fn check_signature(signature: &Signature) -> Result<()> {
    for list in [&signature.params, &signature.results] {
        for (index, param) in list.iter().enumerate() {
            ensure!(param.ty.unit().is_none(), "a flag cannot be passed or returned");
            ensure!(!param.ty.is_vector(), "a vector cannot be passed or returned; pass its address");
            ensure!(param.extension == Extension::None || param.ty.is_int(), "only an integer can be extended");
            let needs_pointer = param.noalias || matches!(param.role, Role::ByVal { .. } | Role::StructReturn);
            ensure!(param.ty == Type::Ptr || !needs_pointer, "`noalias`, `byval` and `sret` need a pointer");
            match param.role {
                Role::ByVal { size, align } => {
                    ensure!(
                        u64::from(size) * (list.len() as u64) <= MAX_FRAME_BYTES,
                        "a `byval` argument is too large"
                    );
                    check_alignment(align)?
                }
                Role::Group { count } => {
                    let rest = list.get(index + 1..index + usize::from(count));
                    let is_alike = |other: &crate::Param| (other.ty, other.role) == (param.ty, Role::Plain);
                    let is_word = param.ty.is_float() || matches!(param.ty, Type::I64 | Type::Ptr);
                    ensure!(
                        is_word && rest.is_some_and(|rest| rest.iter().all(is_alike)),
                        "`group` needs that many of one type: a float, `i64` or `ptr`"
                    );
                }
                Role::Wide { words } => {
                    let all = list.get(index..index + usize::from(words)).filter(|all| !all.is_empty());
                    ensure!(
                        all.is_some_and(|all| all.iter().all(|word| word.ty.is_int())),
                        "`wide` needs that many integers"
                    );
                }
                _ => {}
            }
        }
    }
    let is_for_params = |role| matches!(role, Role::ByVal { .. } | Role::StructReturn);
    ensure!(!signature.results.iter().any(|result| is_for_params(result.role)), "a result cannot be `byval` or `sret`");
    ensure!(signature.fixed_params.unwrap_or(0) as usize <= signature.params.len(), "a call lacks fixed arguments");
    Ok(())
}

fn converts(op: Op, from: Type, to: Type) -> bool {
    let is_mask_of = |mask: Type, bits: Type| mask.is_mask() && mask.lanes() >= 8 && bits == Type::Int(mask.bits(0));
    match op {
        Op::Splat => return to.is_vector() && to.lane() == from,
        _ if !from.is_vector() && !to.is_vector() => {}
        Op::Bitcast => {
            let are_plain = [from, to].iter().all(|ty| ty.is_vector() && !ty.is_mask());
            return (are_plain && from.bits(0) == to.bits(0)) || is_mask_of(from, to) || is_mask_of(to, from);
        }
        _ => return from.lanes() == to.lanes() && converts(op, from.lane(), to.lane()),
    }
    let both_ints = from.is_int() && to.is_int();
    match op {
        Op::ZExt | Op::SExt => both_ints && from.int_bits() < to.int_bits(),
        Op::Trunc => both_ints && from.int_bits() > to.int_bits(),
        Op::FConvert => from.is_float() && to.is_float() && from != to,
        Op::SIToF | Op::UIToF => from.is_int() && to.is_float(),
        Op::FToSI | Op::FToUI => from.is_float() && to.is_int(),
        Op::PtrToInt => from == Type::Ptr && to.is_int(),
        Op::IntToPtr => from.is_int() && to == Type::Ptr,
        _ => from.is_float() != to.is_float() && from.is_int() != to.is_int() && from.bits(0) == to.bits(0),
    }
}

impl Checker<'_> {
    pub(super) fn portable_inst(&self, data: &InstData, edges: usize) -> Result<()> {
        let (f, op, name) = (self.f, data.op, data.op.name());
        let arg = |index: usize| data.args.get(index).map_or(Type::I64, |&arg| self.ty(arg));
        let (ty, result) = (arg(0), data.results.first().map_or(Type::I64, |&result| f.ty(result)));
        let typed =
            |args: &[Type], results: &[Type]| self.check_types(data, args.iter().copied(), results.iter().copied());

        let accepts = match (op, op.form()) {
            (Op::Permute | Op::Fma | Op::Extract | Op::Insert | Op::Shuffle, _) if !ty.is_vector() => false,
            (Op::MulAdd52Low | Op::MulAdd52High, _) => ty.is_vector() && ty.lane() == Type::I64,
            (Op::Bswap, _) => ty.lane().int_bits().is_some_and(|bits| bits % 8 == 0),
            (Op::ICmp(_), _) => ty.lane().is_int() || ty == Type::Ptr,
            (Op::FCmp(_), _) | (_, Form::Float(_)) => ty.lane().is_float(),
            (_, Form::Int(_)) => ty.lane().is_int(),
            (Op::Switch, _) | (_, Form::Carry | Form::Widening) => ty.is_int(),
            _ => true,
        };
        ensure!(accepts, "`{name}` does not work on {ty}");
        let wanted_edges = match op {
            Op::Jump => 1,
            Op::Branch => 2,
            Op::Switch => data.args.len(),
            _ => 0,
        };
        ensure!(edges == wanted_edges, "`{name}` needs {wanted_edges} edge(s)");
        let touches_memory = matches!(op, Op::Load | Op::Store | Op::MemCopy | Op::MemMove | Op::MemSet);
        ensure!(touches_memory || !data.volatile, "`{name}` cannot be volatile");

        match (op, op.form()) {
            (_, Form::Int(count) | Form::Float(count)) => typed(&[ty; 3][..count.into()], &[ty]),
            (_, Form::Carry) => typed(&[ty, ty, Type::I1], &[ty, Type::I1]),
            (_, Form::Widening) => typed(&[ty, ty], &[ty, ty]),
            (_, Form::Compare) => typed(&[ty, ty], &[ty.condition()]),
            (_, Form::Convert) => {
                ensure!(converts(op, ty, result), "`{name}` cannot convert {ty} to {result}");
                typed(&[ty], &[result])
            }
            (Op::PtrAdd, _) => {
                ensure!(arg(1).is_int(), "an offset must be an integer");
                typed(&[Type::Ptr, arg(1)], &[Type::Ptr])
            }
            (Op::MemCopy | Op::MemMove | Op::MemSet, _) => {
                ensure!(arg(2).is_int(), "a length must be an integer");
                typed(&[Type::Ptr, if op == Op::MemSet { Type::I8 } else { Type::Ptr }, arg(2)], &[])
            }
            (Op::Select, _) => typed(&[result.condition(), result, result], &[result]),
            (Op::Extract | Op::Insert | Op::Shuffle, _) => {
                let (leading, count, limit, result) = match op {
                    Op::Extract => (&[ty][..], 1, ty.lanes(), ty.lane()),
                    Op::Insert => (&[ty, ty.lane()][..], 1, ty.lanes(), ty),
                    _ => (&[ty, ty][..], ty.lanes(), 2 * ty.lanes(), ty),
                };
                let is_lane = |&lane| f.unsigned(lane).is_some_and(|lane| lane < limit as u128);
                ensure!(data.args.iter().skip(leading.len()).all(is_lane), "a lane must be a constant below {limit}");
                let args = leading.iter().copied().chain(std::iter::repeat_n(Type::I8, count));
                self.check_types(data, args, std::iter::once(result))
            }
            (Op::Load | Op::MaskedLoad, _) if result.is_mask() => bail!("a mask cannot be loaded"),
            (Op::Store | Op::MaskedStore, _) if ty.is_mask() => bail!("a mask cannot be stored"),
            (Op::MaskedLoad, _) if result.is_vector() => typed(&[result.condition(), Type::Ptr], &[result]),
            (Op::MaskedStore, _) if ty.is_vector() => typed(&[ty, ty.condition(), Type::Ptr], &[]),
            (Op::MaskedLoad | Op::MaskedStore, _) => bail!("`{name}` needs a vector"),
            (Op::Opaque, _) => typed(&[ty], &[ty]),
            (Op::Load, _) => typed(&[Type::Ptr], &[result]),
            (Op::Store, _) => typed(&[ty, Type::Ptr], &[]),
            (Op::Branch, _) => typed(&[Type::I1], &[]),
            (Op::Switch, _) => {
                let mut seen = FxHashSet::default();
                let is_new_constant = |&case| f.signed(case).is_some_and(|case| seen.insert(case));
                ensure!(data.args.iter().skip(1).all(is_new_constant), "cases must be distinct constants");
                self.check_types(data, std::iter::repeat_n(ty, data.args.len()), std::iter::empty())
            }
            (Op::Return, _) => self.check_types(data, f.signature.result_types(), std::iter::empty()),
            (Op::Call(signature), _) => {
                ensure!(f.signatures.is_valid(signature), "a signature of another function is used");
                check_signature(&f[signature])?;
                self.check_types(
                    data,
                    std::iter::once(Type::Ptr).chain(f[signature].param_types()),
                    f[signature].result_types(),
                )
            }
            _ => typed(&[], &[]),
        }
    }

    fn check_types(
        &self,
        data: &InstData,
        args: impl Iterator<Item = Type>,
        results: impl Iterator<Item = Type>,
    ) -> Result<()> {
        let (name, wanted) = (data.op.name(), args.size_hint().0);
        ensure!(data.args.len() == wanted, "`{name}` needs {wanted} operand(s), not {}", data.args.len());
        data.args.iter().zip(args).try_for_each(|(&arg, ty)| self.passes_as(arg, ty))?;
        ensure!(data.results.iter().map(|&result| self.f.ty(result)).eq(results), "`{name}` has the wrong results");
        Ok(())
    }
}
