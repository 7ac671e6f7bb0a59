//! Inline assembly without instructions, which code uses to hide values and memory from the optimiser.

use flagmir_mir::{Emit, InstData, Op, Result, Type, Value, Values, bail, ensure};

use super::cursor::unescape;
use super::reader::{Operand, Reader};
use super::types::Ty;

/// Whether a template has only spaces and comments.
pub(super) fn is_blank(template: &str) -> bool {
    let bytes = unescape(template);
    let Ok(mut rest) = str::from_utf8(&bytes).map(str::trim_start) else { return false };
    while !rest.is_empty() {
        let after = match rest.strip_prefix("/*") {
            Some(comment) => comment.split_once("*/").map(|halves| halves.1),
            None if rest.starts_with('#') || rest.starts_with("//") => {
                Some(rest.split_once('\n').map_or("", |halves| halves.1))
            }
            None => None,
        };
        let Some(after) = after else { return false };
        rest = after.trim_start();
    }
    true
}

#[derive(Clone, Copy)]
enum Output {
    /// The result's scalar of this index.
    Returned(usize),
    Stored(Value),
}

impl Reader<'_> {
    pub fn empty_assembly(&mut self, constraints: &str, ty: Ty, args: &[Operand]) -> Result<Operand> {
        let leaves = self.types.leaves(ty);
        let (mut outputs, mut returned) = (Vec::new(), Vec::new());
        let (mut args, mut pointers, mut touches_memory) = (args.iter(), Values::new(), false);
        for constraint in constraints.split(',').filter(|constraint| !constraint.is_empty()) {
            let is_indirect = constraint.contains('*');
            touches_memory |= is_indirect || constraint == "~{memory}";
            if constraint.starts_with('~') {
                continue;
            }
            if constraint.starts_with('=') && !is_indirect {
                outputs.push(Output::Returned(returned.len()));
                returned.push(None);
                continue;
            }
            let Some(&[arg]) = args.next().map(|arg| &arg.parts[..]) else {
                bail!("each operand of inline assembly must be one scalar")
            };
            if self.f.ty(arg) == Type::Ptr {
                pointers.push(arg);
            }
            if constraint.starts_with('=') {
                outputs.push(Output::Stored(arg));
            } else if let Some(tied) = constraint.split('|').find_map(|choice| choice.parse::<usize>().ok()) {
                let hidden = self.opaque(arg);
                match outputs.get(tied) {
                    Some(&Output::Returned(index)) => returned[index] = Some(hidden),
                    Some(&Output::Stored(pointer)) => self.store(hidden, pointer, 0),
                    None => bail!("inline assembly has no output {tied}"),
                }
            }
        }
        if touches_memory {
            // The assembly could reach what its operands point to, so they must escape.
            for pointer in pointers {
                let store = InstData::new(Op::Store, &[pointer, self.sink()]);
                self.emit(InstData { volatile: true, ..store }, &[]);
            }
        }
        if touches_memory || outputs.is_empty() {
            self.barrier();
        }
        ensure!(returned.len() == leaves.len(), "each output of inline assembly must be one scalar");
        let mut parts = Values::new();
        for (output, (ty, _)) in returned.into_iter().zip(leaves) {
            let part = output.unwrap_or_else(|| self.int(ty, 0));
            ensure!(self.f.ty(part) == ty, "inline assembly that changes an operand's type is not supported");
            parts.push(part);
        }
        Ok(Operand { ty, parts })
    }
}
