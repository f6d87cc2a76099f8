//! One link of the chain, and the loops that probe it.
//!
//! An item touches one line in each region. In a large sub-filter each of those is a cache miss,
//! so the loops take many items at once and ask for lines well before they need them.

use std::ops::Range;

use super::hash::ItemHash;
use super::kernel::{self, Kernel, POSITION_BITS};
use super::sizing::Shape;
use super::storage::Storage;

/// How many lines are on their way from memory while one is probed.
const PREFETCH_DISTANCE: usize = 32;
const POSITIONS: u64 = (1 << POSITION_BITS) - 1;

/// An item of a block, with its word for the region that it is to be tested in next.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub word: u64,
    pub item: usize,
}

pub(crate) struct SubFilter {
    shape: Shape,
    /// Adds that set at least one bit here.
    pub(super) count: u64,
    pub(super) storage: Storage,
}

impl SubFilter {
    pub(super) fn allocate(shape: Shape) -> Option<Self> {
        Some(Self { shape, count: 0, storage: Storage::allocate(shape.lines())? })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Visits the stretches of a range of bytes that are not all zero, each with its offset.
    pub fn visit_bits(&self, range: Range<usize>, visit: impl FnMut(usize, &[u8])) {
        self.storage.visit_nonzero(range, visit);
    }

    pub(super) fn room(&self) -> u64 {
        self.shape.capacity.saturating_sub(self.count)
    }

    #[inline(always)]
    fn line_of(shape: Shape, region: u32, word: u64) -> usize {
        let within = (u128::from(word & !POSITIONS) * u128::from(shape.region_lines)) >> 64;
        region as usize * shape.region_lines as usize + within as usize
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: ItemHash) {
        for region in 0..self.shape.regions {
            kernel::prefetch(
                self.storage.lines(),
                Self::line_of(self.shape, region, hash.word(region)),
            );
        }
    }

    #[inline(always)]
    pub(super) fn holds(&self, kernel: impl Kernel, hash: ItemHash) -> bool {
        let lines = self.storage.lines();
        for region in 0..self.shape.regions {
            let word = hash.word(region);
            let line = Self::line_of(self.shape, region, word);
            if self.storage.is_unwritten(line) || !kernel.holds(&lines[line], word) {
                return false;
            }
        }
        true
    }

    /// Adds an item that this is known not to hold.
    pub(super) fn add(&mut self, hash: ItemHash) {
        for region in 0..self.shape.regions {
            let word = hash.word(region);
            let line = Self::line_of(self.shape, region, word);
            self.storage.prepare_write(line);
            kernel::Portable.set(&mut self.storage.lines_mut()[line], word);
        }
        self.count += 1;
    }

    /// Leaves in `held` those of `probes`, which carry words for region 0, that this holds.
    ///
    /// It goes region by region, because nine strangers in ten fail the first and need no more.
    #[inline(always)]
    pub(super) fn sieve(
        &self,
        kernel: impl Kernel,
        hashes: &[ItemHash],
        probes: &[Probe],
        held: &mut Vec<Probe>,
        passed: &mut Vec<bool>,
    ) {
        held.clear();
        if self.storage.has_unwritten_pages() {
            held.extend(probes.iter().filter(|probe| self.holds(kernel, hashes[probe.item])));
            return;
        }
        self.test_region(kernel, 0, probes, passed);
        held.extend_from_slice(probes);
        keep_passed(held, passed);
        for region in 1..self.shape.regions {
            if held.is_empty() {
                break;
            }
            for probe in held.iter_mut() {
                probe.word = hashes[probe.item].word(region);
            }
            self.test_region(kernel, region, held, passed);
            keep_passed(held, passed);
        }
    }

    #[inline(always)]
    fn test_region(
        &self,
        kernel: impl Kernel,
        region: u32,
        probes: &[Probe],
        passed: &mut Vec<bool>,
    ) {
        let (shape, lines) = (self.shape, self.storage.lines());
        passed.resize(probes.len(), false);
        for probe in probes.iter().take(PREFETCH_DISTANCE) {
            kernel::prefetch(lines, Self::line_of(shape, region, probe.word));
        }
        for (at, (probe, passed)) in probes.iter().zip(passed).enumerate() {
            if let Some(ahead) = probes.get(at + PREFETCH_DISTANCE) {
                kernel::prefetch(lines, Self::line_of(shape, region, ahead.word));
            }
            *passed = kernel.holds(&lines[Self::line_of(shape, region, probe.word)], probe.word);
        }
    }

    /// Sets the bits of `items` in order, and marks in `new` each that had a clear one. Stops
    /// after `room` of those, and returns how many items it took. The count is the caller's job.
    #[inline(always)]
    pub(super) fn set_bits(
        &mut self,
        kernel: impl Kernel,
        items: impl ExactSizeIterator<Item = (usize, ItemHash)> + Clone,
        room: u64,
        slots: &mut Vec<u64>,
        new: &mut [bool],
    ) -> Taken {
        let shape = self.shape;
        let regions = shape.regions as usize;
        // A slot is a word whose upper bits have been replaced by the line that they choose.
        slots.resize(items.len() * regions, 0);
        for ((_, hash), slots) in items.clone().zip(slots.chunks_exact_mut(regions)) {
            for (region, slot) in (0..).zip(slots) {
                let word = hash.word(region);
                *slot =
                    (Self::line_of(shape, region, word) as u64) << POSITION_BITS | word & POSITIONS;
            }
        }
        let line_of = |slot: u64| (slot >> POSITION_BITS) as usize;
        if self.storage.has_unwritten_pages() {
            slots.iter().for_each(|&slot| self.storage.prepare_write(line_of(slot)));
        }
        let lines = self.storage.lines_mut();
        for &slot in slots.iter().take(PREFETCH_DISTANCE) {
            kernel::prefetch(lines, line_of(slot));
        }
        let mut taken = Taken { items: 0, new: 0 };
        for (item, _) in items {
            if taken.new == room {
                break;
            }
            let mut changed = false;
            for at in taken.items * regions..(taken.items + 1) * regions {
                if let Some(&ahead) = slots.get(at + PREFETCH_DISTANCE) {
                    kernel::prefetch(lines, line_of(ahead));
                }
                changed |= kernel.set(&mut lines[line_of(slots[at])], slots[at]);
            }
            new[item] = changed;
            taken.items += 1;
            taken.new += u64::from(changed);
        }
        taken
    }

    #[cfg(test)]
    pub(super) fn bits(&self) -> &[u8] {
        bytemuck::cast_slice(self.storage.lines())
    }
}

pub(super) struct Taken {
    pub items: usize,
    pub new: u64,
}

/// `Vec::retain` without a branch, which would be mispredicted for every other item.
#[inline(always)]
fn keep_passed(probes: &mut Vec<Probe>, passed: &[bool]) {
    let mut kept = 0;
    for (at, &passed) in passed.iter().enumerate() {
        probes[kept] = probes[at];
        kept += usize::from(passed);
    }
    probes.truncate(kept);
}
