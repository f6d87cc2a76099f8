//! One link of the chain, and the loops that probe it.
//!
//! An item touches one line in each region. In a large sub-filter each of those is a cache miss,
//! so the loops take many items at once and ask for lines well before they need them.

use std::ops::Range;

use super::hash::ItemHash;
use super::kernel::{self, Kernel, POSITION_BITS};
use super::sizing::Shape;
use super::storage::Storage;

/// How many lines are asked for before the first of them is probed.
///
/// They are asked for in a loop that does nothing else. A prefetch that misses the TLB stays in
/// the CPU's window until its page is found, so the fewer instructions lie between two, the more
/// of those searches overlap.
const PREFETCHED_LINES: usize = 256;
/// Up to this size, a region is in the cache anyway.
const CACHED_LINES: u32 = 2_048;
const POSITIONS: u64 = (1 << POSITION_BITS) - 1;

/// An item of a block, with its word for the region that it is to be tested in next.
#[derive(Clone, Copy, Default)]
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
        let first_line = self.storage.lines().as_ptr();
        for region in 0..self.shape.regions {
            kernel::prefetch(first_line.wrapping_add(Self::line_of(
                self.shape,
                region,
                hash.word(region),
            )));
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

    /// Returns those of `probes`, which carry words for region 0, that this holds.
    ///
    /// It goes region by region, because nine strangers in ten fail the first and need no more.
    #[inline(always)]
    pub(super) fn sieve<'a>(
        &self,
        kernel: impl Kernel,
        hashes: &[ItemHash],
        probes: &[Probe],
        [passed, spare]: &'a mut [Vec<Probe>; 2],
    ) -> &'a [Probe] {
        if self.storage.has_unwritten_pages() {
            passed.clear();
            passed.extend(probes.iter().filter(|probe| self.holds(kernel, hashes[probe.item])));
            return passed;
        }
        let mut count = self.test_region(kernel, 0, probes, passed);
        for region in 1..self.shape.regions {
            if count == 0 {
                break;
            }
            std::mem::swap(passed, spare);
            for probe in &mut spare[..count] {
                probe.word = hashes[probe.item].word(region);
            }
            count = self.test_region(kernel, region, &spare[..count], passed);
        }
        &passed[..count]
    }

    /// Copies the probes that pass to the front of `passed`, and counts them.
    #[inline(always)]
    fn test_region(
        &self,
        kernel: impl Kernel,
        region: u32,
        probes: &[Probe],
        passed: &mut Vec<Probe>,
    ) -> usize {
        let (shape, lines) = (self.shape, self.storage.lines());
        passed.resize(passed.len().max(probes.len()), Probe::default());
        let passed = &mut passed[..];
        let mut count = 0;
        for probes in probes.chunks(PREFETCHED_LINES) {
            if shape.region_lines > CACHED_LINES {
                for probe in probes {
                    kernel::prefetch(
                        lines.as_ptr().wrapping_add(Self::line_of(shape, region, probe.word)),
                    );
                }
            }
            for &probe in probes {
                // No branch, which would be mispredicted whenever members and strangers are mixed.
                passed[count] = probe;
                count += usize::from(
                    kernel.holds(&lines[Self::line_of(shape, region, probe.word)], probe.word),
                );
            }
        }
        count
    }

    /// Sets the bits of `probes` in order, and marks in `new` each item that had a clear one. Stops
    /// after `room` of those. The count is the caller's job.
    #[inline(always)]
    pub(super) fn set_bits(
        &mut self,
        kernel: impl Kernel,
        hashes: &[ItemHash],
        probes: &[Probe],
        room: u64,
        slots: &mut Vec<u64>,
        new: &mut [bool],
    ) -> Taken {
        let shape = self.shape;
        let regions = shape.regions as usize;
        // A slot is a word whose upper bits have been replaced by the line that they choose.
        let slot_of = |region, word| {
            (Self::line_of(shape, region, word) as u64) << POSITION_BITS | word & POSITIONS
        };
        let line_of = |slot: u64| (slot >> POSITION_BITS) as usize;
        let mut taken = Taken { items: 0, new: 0 };
        for probes in probes.chunks(PREFETCHED_LINES / regions) {
            slots.clear();
            slots.extend(probes.iter().map(|probe| slot_of(0, probe.word)));
            for region in 1..shape.regions {
                slots.extend(
                    probes.iter().map(|probe| slot_of(region, hashes[probe.item].word(region))),
                );
            }
            if self.storage.has_unwritten_pages() {
                slots.iter().for_each(|&slot| self.storage.prepare_write(line_of(slot)));
            }
            let lines = self.storage.lines_mut();
            slots
                .iter()
                .for_each(|&slot| kernel::prefetch(lines.as_ptr().wrapping_add(line_of(slot))));
            for (index, probe) in probes.iter().enumerate() {
                if taken.new == room {
                    return taken;
                }
                let (mut changed, mut at) = (false, index);
                while let Some(&slot) = slots.get(at) {
                    changed |= kernel.set(&mut lines[line_of(slot)], slot);
                    at += probes.len();
                }
                new[probe.item] = changed;
                taken.items += 1;
                taken.new += u64::from(changed);
            }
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
