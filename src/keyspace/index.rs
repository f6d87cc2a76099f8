//! A hash table of positions in an array, by linear probing.
//!
//! A cell is four bytes. Its low bits are a position plus one, and the bits that no position needs
//! repeat part of the hash. So a lookup reads one cache line here, which can be prefetched, and
//! seldom looks at a wrong element of the array.

use crate::memory::prefetch;

const MIN_CELLS: usize = 8;
const EMPTY: u32 = 0;

#[derive(Default)]
pub struct Index {
    /// Their number is a power of two, or 0.
    cells: Box<[u32]>,
}

impl Index {
    /// Indexes the positions from 0 on, which have these hashes, with room for at least one more.
    pub fn of(hashes: impl ExactSizeIterator<Item = u64>) -> Self {
        let length = (2 * hashes.len()).next_power_of_two().max(MIN_CELLS);
        assert!(length <= 1 << 31, "no machine holds that many keys in one shard");
        let mut index = Self { cells: vec![EMPTY; length].into() };
        hashes.enumerate().for_each(|(position, hash)| index.insert(hash, position));
        index
    }

    /// How many positions fit before searches get long.
    pub fn capacity(&self) -> usize {
        self.cells.len() / 4 * 3
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(self.cells.as_ptr().wrapping_add(hash as usize & self.mask()));
    }

    /// Returns the first position that may have this hash, and that `is_match` accepts.
    #[inline(always)]
    pub fn find(&self, hash: u64, is_match: impl Fn(usize) -> bool) -> Option<usize> {
        self.find_cell(hash, is_match).map(|cell| self.position_in(cell))
    }

    /// There must be room, and the position must be below the capacity.
    #[inline]
    pub fn insert(&mut self, hash: u64, position: usize) {
        let mut cell = hash as usize & self.mask();
        while self.cells[cell] != EMPTY {
            cell = (cell + 1) & self.mask();
        }
        self.cells[cell] = self.tag(hash) | (position as u32 + 1);
    }

    /// `hash_at` gives the hash at each position that is indexed.
    pub fn remove(&mut self, position: usize, hash_at: impl Fn(usize) -> u64) {
        let found = self.find_cell(hash_at(position), |other| other == position);
        let mut hole = found.expect("every position is indexed");
        let mask = self.mask();
        let mut cell = (hole + 1) & mask;
        // A search ends at an empty cell, so later cells move up unless that puts them before
        // where their search begins.
        while self.cells[cell] != EMPTY {
            let home = hash_at(self.position_in(cell)) as usize;
            if cell.wrapping_sub(home) & mask >= cell.wrapping_sub(hole) & mask {
                self.cells[hole] = self.cells[cell];
                hole = cell;
            }
            cell = (cell + 1) & mask;
        }
        self.cells[hole] = EMPTY;
    }

    /// Notes that what has this hash has moved.
    pub fn relocate(&mut self, hash: u64, from: usize, to: usize) {
        let cell = self.find_cell(hash, |other| other == from).expect("every position is indexed");
        self.cells[cell] = self.tag(hash) | (to as u32 + 1);
    }

    #[inline(always)]
    fn find_cell(&self, hash: u64, is_match: impl Fn(usize) -> bool) -> Option<usize> {
        let mut cell = hash as usize & self.mask();
        loop {
            let bits = *self.cells.get(cell).filter(|&&bits| bits != EMPTY)?;
            if bits & !(self.mask() as u32) == self.tag(hash) && is_match(self.position_in(cell)) {
                return Some(cell);
            }
            cell = (cell + 1) & self.mask();
        }
    }

    #[inline(always)]
    fn position_in(&self, cell: usize) -> usize {
        (self.cells[cell] as usize & self.mask()) - 1
    }

    #[inline(always)]
    fn tag(&self, hash: u64) -> u32 {
        (hash >> u32::BITS) as u32 & !(self.mask() as u32)
    }

    #[inline(always)]
    fn mask(&self) -> usize {
        self.cells.len().wrapping_sub(1)
    }
}
