//! Buffers beside pages that fault when touched.

use memmap2::MmapMut;

/// Memory with a guard page at each end.
pub struct Guarded {
    map: MmapMut,
    bytes: usize,
}

impl Guarded {
    pub fn new(bytes: usize) -> Self {
        let page = region::page::size();
        let bytes = bytes.max(1).next_multiple_of(page);
        let map = MmapMut::map_anon(bytes + 2 * page).expect("there is memory");
        for offset in [0, page + bytes] {
            // SAFETY: the page is part of the mapping, and no slice over it is ever made.
            unsafe { region::protect(map.as_ptr().add(offset), page, region::Protection::NONE) }
                .expect("a page can be protected");
        }
        Self { map, bytes }
    }

    /// Copies limbs so that they start at the first guard, or end at the last, and gives their address.
    pub fn place(&mut self, limbs: &[u64], at_end: bool) -> *mut u64 {
        assert!(size_of_val(limbs) <= self.bytes);
        let offset = region::page::size() + if at_end { self.bytes - size_of_val(limbs) } else { 0 };
        let start = self.map.as_mut_ptr().wrapping_add(offset).cast::<u64>();
        // SAFETY: the range lies between the guards, and is aligned since pages and limbs are.
        unsafe { start.copy_from_nonoverlapping(limbs.as_ptr(), limbs.len()) };
        start
    }
}
