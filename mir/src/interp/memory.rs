//! The interpreter's address space: separate regions, so that any access outside one is caught.

use crate::{Error, Result, ensure};

struct Region {
    start: u64,
    bytes: Vec<u8>,
    writable: bool,
}

pub struct Memory {
    /// In rising order of address.
    regions: Vec<Region>,
    limit: u64,
}

impl Memory {
    /// Small addresses stay invalid, so that null pointers are caught.
    const FIRST_ADDRESS: u64 = 256;
    const MOST_BYTES: u64 = 1 << 32;

    pub fn new(pointer_bits: u16) -> Self {
        Self { regions: Vec::new(), limit: (u64::MAX >> (64 - pointer_bits)).min(Self::MOST_BYTES) }
    }

    /// Adds a writable region and gives its address.
    pub fn allocate(&mut self, bytes: Vec<u8>, align: u32) -> Result<u64> {
        let free = self.regions.last().map_or(Self::FIRST_ADDRESS, |last| last.start + last.bytes.len() as u64 + 8);
        let start = free.next_multiple_of(align.into());
        ensure!(start + bytes.len() as u64 <= self.limit, "the interpreter is out of addresses");
        self.regions.push(Region { start, bytes, writable: true });
        Ok(start)
    }

    pub(super) fn protect(&mut self, address: u64) {
        self.find(address, 0).ok().inspect(|&(region, _)| self.regions[region].writable = false);
    }

    pub(super) fn region_count(&self) -> usize {
        self.regions.len()
    }

    /// Frees all regions but the first `count`.
    pub(super) fn truncate(&mut self, count: usize) {
        self.regions.truncate(count);
    }

    fn find(&self, address: u64, length: u64) -> Result<(usize, std::ops::Range<usize>)> {
        let inside = self.regions.partition_point(|region| region.start <= address).checked_sub(1).and_then(|index| {
            let start = address - self.regions[index].start;
            let end = start.checked_add(length).filter(|&end| end <= self.regions[index].bytes.len() as u64)?;
            Some((index, start as usize..end as usize))
        });
        inside.ok_or_else(|| Error::new(format!("an access of {length} byte(s) at {address:#x} is out of bounds")))
    }

    pub fn bytes(&self, address: u64, length: u64) -> Result<&[u8]> {
        let (region, range) = self.find(address, length)?;
        Ok(&self.regions[region].bytes[range])
    }

    pub fn bytes_mut(&mut self, address: u64, length: u64) -> Result<&mut [u8]> {
        let (region, range) = self.find(address, length)?;
        ensure!(self.regions[region].writable, "a constant at {address:#x} is written");
        Ok(&mut self.regions[region].bytes[range])
    }
}
