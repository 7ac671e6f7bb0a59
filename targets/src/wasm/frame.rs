//! A function's memory on the stack: its slots, and what its calls pass in memory, as in C's ABI for WebAssembly.

use cranelift_entity::SecondaryMap;
use flagmir_mir::{Def, Function, Op, Param, Role, Signature, Slot, Type};

/// The stack pointer is always a multiple of this.
pub(super) const STACK_ALIGN: u64 = 16;

/// Memory being laid out.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub bytes: u64,
    pub align: u64,
}

impl Extent {
    pub fn place(&mut self, size: impl Into<u64>, align: impl Into<u64>) -> u64 {
        let align = align.into();
        let offset = self.bytes.next_multiple_of(align);
        (self.bytes, self.align) = (offset + size.into(), self.align.max(align));
        offset
    }
}

/// Where a call's arguments go, at the bottom of the caller's frame.
pub(super) struct Outgoing {
    /// The offset of each argument that a variadic callee does not declare. It gets the address of the first.
    pub extra: Vec<u64>,
    /// The offset of each `byval` argument's copy.
    pub copies: Vec<u64>,
    extent: Extent,
}

/// Narrow integers are passed as C's `int`.
pub(super) fn promoted(ty: Type) -> Type {
    if matches!(ty, Type::Int(..32)) { Type::I32 } else { ty }
}

impl Outgoing {
    pub fn new(signature: &Signature, pointer_bits: u16) -> Self {
        let (mut extent, mut copies) = (Extent::default(), Vec::new());
        let fixed = signature.fixed_params.map_or(signature.params.len(), |fixed| fixed as usize);
        let place = |param: &Param| {
            let bytes = promoted(param.ty).bytes(pointer_bits);
            extent.place(bytes, if matches!(param.role, Role::Wide { .. }) { STACK_ALIGN } else { bytes.into() })
        };
        let extra = signature.params[fixed..].iter().map(place).collect();
        for param in &signature.params {
            if let Role::ByVal { size, align } = param.role {
                copies.push(extent.place(size, align));
            }
        }
        Self { extra, copies, extent }
    }
}

pub(super) struct Frame {
    /// Its alignment is zero if the function needs no frame.
    pub extent: Extent,
    pub offsets: SecondaryMap<Slot, u64>,
    pub is_leaf: bool,
}

impl Frame {
    pub fn new(f: &Function, pointer_bits: u16) -> Self {
        let mut frame = Self { extent: Extent::default(), offsets: SecondaryMap::new(), is_leaf: true };
        for inst in f.all_insts() {
            if let Op::Call(signature) = f[inst].op {
                let (needed, so_far) = (Outgoing::new(&f[signature], pointer_bits).extent, frame.extent);
                frame.extent = Extent { bytes: so_far.bytes.max(needed.bytes), align: so_far.align.max(needed.align) };
                frame.is_leaf = false;
            }
        }
        let mut used = Vec::new();
        for &block in f.layout.iter().filter(|_| !f.slots.is_empty()) {
            f.for_each_use(block, |value| {
                used.extend(if let Def::Slot(slot) = f.def(value) { Some(slot) } else { None })
            });
        }
        // Small slots first, where their offsets are short.
        used.sort_unstable_by_key(|&slot| (f[slot].size, slot));
        used.dedup();
        used.into_iter().for_each(|slot| frame.offsets[slot] = frame.extent.place(f[slot].size.max(1), f[slot].align));
        frame.extent.bytes = frame.extent.bytes.next_multiple_of(STACK_ALIGN);
        frame
    }

    pub fn exists(&self) -> bool {
        self.extent.align != 0
    }
}
