//! Where values are defined, and how often they are used.

use cranelift_entity::{EntityRef, packed_option::PackedOption};

use crate::{Block, Def, Function, Inst, Value};

pub struct UseCounts(Vec<u32>);

impl UseCounts {
    pub fn new(f: &Function) -> Self {
        let mut counts = vec![0; f.value_count()];
        for &block in &f.layout {
            f.for_each_use(block, |value| counts[f.resolve(value).index()] += 1);
        }
        Self(counts)
    }

    /// A value made after the count has unknown uses, so it reports the most.
    #[inline]
    pub fn of(&self, value: Value) -> u32 {
        self.0.get(value.index()).copied().unwrap_or(u32::MAX)
    }
}

/// The block and position of each instruction.
pub struct Homes(Vec<(PackedOption<Block>, u32)>);

impl Homes {
    pub fn new(f: &Function) -> Self {
        let mut homes = Self(vec![(None.into(), 0); f.insts.len()]);
        f.layout.iter().for_each(|&block| homes.update(f, block));
        homes
    }

    /// Catches up with a block whose instructions have changed.
    pub fn update(&mut self, f: &Function, block: Block) {
        self.0.resize(f.insts.len(), (None.into(), 0));
        for (position, inst) in f[block].insts.iter().enumerate() {
            self.0[inst.index()] = (block.into(), position as u32);
        }
    }

    #[inline]
    pub fn block(&self, inst: Inst) -> Option<Block> {
        self.0.get(inst.index())?.0.expand()
    }

    #[inline]
    pub fn position(&self, inst: Inst) -> usize {
        self.0[inst.index()].1 as usize
    }

    /// The block that defines a value; none for constants and addresses, which are available everywhere.
    #[inline]
    pub fn of(&self, f: &Function, value: Value) -> Option<Block> {
        match f.def(value) {
            Def::Result(inst, _) => self.block(inst),
            Def::Param(block) => Some(block),
            _ => None,
        }
    }
}
