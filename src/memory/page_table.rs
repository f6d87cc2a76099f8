//! A large array of bytes that takes memory only for the pages that have been written.
//!
//! The kernel would do the same for an anonymous map, but could not tell the budget, and allows too
//! few maps for one to each key.

use super::allocator::allocated_bytes;
use super::pages::SMALL_PAGE_BYTES;
use super::prefetch::prefetch_one_of_many;

const PAGES_PER_LEAF: usize = 512;
const LEAVES: usize = 256;

/// jemalloc keeps this much metadata for each block of a whole page.
const BLOCK_METADATA_BYTES: u64 = 136;
const PAGE_COST: u64 = size_of::<Page>() as u64 + BLOCK_METADATA_BYTES;
const LEAF_COST: u64 = size_of::<Leaf>() as u64 + BLOCK_METADATA_BYTES;

type Page = [u8; SMALL_PAGE_BYTES];
type Leaf = [Option<Box<Page>>; PAGES_PER_LEAF];

/// A table of two levels. A page that it lacks stands for zeros.
pub struct PageTable {
    leaves: [Option<Box<Leaf>>; LEAVES],
    memory: u64,
}

impl PageTable {
    pub const MAX_BYTES: usize = LEAVES * PAGES_PER_LEAF * SMALL_PAGE_BYTES;
    /// The memory of an empty table in a box.
    pub const EMPTY_MEMORY: u64 = allocated_bytes(size_of::<Self>() as u64);
    pub const EMPTY: Self = Self { leaves: [const { None }; LEAVES], memory: Self::EMPTY_MEMORY };

    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// By how much allocating the pages with these numbers raises [`Self::memory`]. The numbers
    /// must be strictly ascending.
    pub fn cost_of(&self, numbers: impl Iterator<Item = usize>) -> u64 {
        let mut last_leaf = None;
        let cost = |number: usize| {
            let leaf = number / PAGES_PER_LEAF;
            let is_new_leaf = last_leaf.replace(leaf) != Some(leaf) && self.leaves[leaf].is_none();
            PAGE_COST + u64::from(is_new_leaf) * LEAF_COST
        };
        numbers.filter(|&number| self.page(number).is_none()).map(cost).sum()
    }

    #[inline]
    pub fn page(&self, number: usize) -> Option<&Page> {
        self.entry(number)?.as_deref()
    }

    #[inline]
    pub fn page_mut(&mut self, number: usize) -> Option<&mut Page> {
        let leaf = self.leaves.get_mut(number / PAGES_PER_LEAF)?.as_mut()?;
        leaf[number % PAGES_PER_LEAF].as_deref_mut()
    }

    /// Gives the table this page, if it lacks it. The caller must have charged for that.
    pub fn allocate(&mut self, number: usize) -> &mut Page {
        let leaf = self.leaves[number / PAGES_PER_LEAF].get_or_insert_with(|| {
            self.memory += LEAF_COST;
            Box::new([const { None }; PAGES_PER_LEAF])
        });
        leaf[number % PAGES_PER_LEAF].get_or_insert_with(|| {
            self.memory += PAGE_COST;
            bytemuck::zeroed_box()
        })
    }

    /// Starts to load the pointer to a page.
    #[inline]
    pub fn prefetch_entry(&self, number: usize) {
        if let Some(entry) = self.entry(number) {
            prefetch_one_of_many(entry);
        }
    }

    #[inline]
    fn entry(&self, number: usize) -> Option<&Option<Box<Page>>> {
        Some(&self.leaves.get(number / PAGES_PER_LEAF)?.as_ref()?[number % PAGES_PER_LEAF])
    }
}
