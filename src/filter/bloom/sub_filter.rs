//! One bit array in the native layout, and the loops that probe it.
//!
//! A sub-filter is divided into equal *regions* of 64-byte cache *lines*. For each region, an
//! item's hash yields a 64-bit *word*. The word's high bits pick a line of the region, and its low
//! bits pick four bits in that line. The sub-filter contains the item if those bits are set in
//! every region.
//!
//! In a large sub-filter each line is a cache miss, so the loops take many items at once and
//! prefetch lines well before they need them.

use super::kernel::{self, Kernel, POSITION_BITS};
use super::pass::{self, PREFETCH_DISTANCE, Probe};
use super::sizing::NativeSize;
use crate::filter::hash::ItemHash;
use crate::memory::{Line, Storage, prefetch, prefetch_one_of_many};

/// A region of up to this many lines is likely to be in the cache.
pub const CACHED_LINES: u32 = 2_048;
const POSITION_MASK: u64 = (1 << POSITION_BITS) - 1;

/// A sub-filter's memory beyond its bits: its entry in the chain, and the allocator's overhead.
pub const SUB_FILTER_OVERHEAD: u64 = size_of::<SubFilter>() as u64 + 24;

pub struct SubFilter {
    size: NativeSize,
    /// The number of adds that set at least one bit here.
    pub(super) count: u64,
    pub(super) storage: Storage,
}

impl SubFilter {
    pub(super) fn new(size: NativeSize, storage: Storage) -> Self {
        Self { size, count: 0, storage }
    }

    pub fn size(&self) -> NativeSize {
        self.size
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many more new items fit.
    pub(super) fn room(&self) -> u64 {
        self.size.capacity.saturating_sub(self.count)
    }

    /// Returns the index of the line that `word` picks in `region`.
    #[inline(always)]
    pub(super) fn line_of(size: NativeSize, region: u32, word: u64) -> usize {
        let region_lines = size.region_lines as usize;
        region as usize * region_lines + Self::line_among(region_lines, word)
    }

    /// Multiplying and shifting maps the word's high bits onto the lines without a division.
    #[inline(always)]
    pub(super) fn line_among(lines: usize, word: u64) -> usize {
        ((u128::from(word & !POSITION_MASK) * lines as u128) >> 64) as usize
    }

    #[inline(always)]
    pub(super) fn region(&self, region: usize) -> &[Line] {
        let region_lines = self.size.region_lines as usize;
        &self.storage.lines()[region * region_lines..][..region_lines]
    }

    /// Like [`Self::contains`], but skips the regions before `first`. No page may be unwritten.
    #[inline(always)]
    pub(super) fn contains_from(&self, kernel: impl Kernel, first: u32, hash: ItemHash) -> bool {
        let lines = self.storage.lines();
        for region in first..self.size.regions {
            let word = hash.word(region);
            if !kernel.contains(&lines[Self::line_of(self.size, region, word)], word) {
                return false;
            }
        }
        true
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: ItemHash) {
        let first_line = self.storage.lines().as_ptr();
        for region in 0..self.size.regions {
            prefetch(first_line.wrapping_add(Self::line_of(self.size, region, hash.word(region))));
        }
    }

    #[inline(always)]
    pub(super) fn contains(&self, kernel: impl Kernel, hash: ItemHash) -> bool {
        let lines = self.storage.lines();
        for region in 0..self.size.regions {
            let word = hash.word(region);
            let line = Self::line_of(self.size, region, word);
            if self.storage.is_unwritten(line) || !kernel.contains(&lines[line], word) {
                return false;
            }
        }
        true
    }

    /// Adds an item that is known to be absent.
    pub(super) fn add(&mut self, hash: ItemHash) {
        for region in 0..self.size.regions {
            let word = hash.word(region);
            self.set(Self::line_of(self.size, region, word), word);
        }
        self.count += 1;
    }

    #[inline]
    pub(super) fn set(&mut self, line: usize, word: u64) {
        self.storage.prepare_write(line);
        kernel::Portable.set(&mut self.storage.lines_mut()[line], word);
    }

    /// Returns those of `probes` that this sub-filter contains, using `matches` as the buffer. The
    /// probes must carry their words for region 0.
    ///
    /// The search goes region by region, because nine non-members in ten fail in the first region
    /// and need no further line.
    #[inline(always)]
    pub(super) fn find_present<'a>(
        &self,
        kernel: impl Kernel,
        hashes: &[ItemHash],
        probes: &[Probe],
        matches: &'a mut Vec<Probe>,
    ) -> &'a [Probe] {
        if self.storage.has_unwritten_pages() {
            matches.clear();
            matches.extend(probes.iter().filter(|probe| self.contains(kernel, hashes[probe.item])));
            return matches;
        }
        let line = |lines: &[Line], probe: &Probe| Self::line_among(lines.len(), probe.word);
        let prefetch = |lines: &[Line], probe: &Probe| {
            prefetch_one_of_many(lines.as_ptr().wrapping_add(line(lines, probe)));
        };
        matches.resize(matches.len().max(probes.len()), Probe::default());
        let lines = self.region(0);
        let is_large = self.size.region_lines > CACHED_LINES;
        let mut count = pass::select(
            probes,
            matches,
            is_large.then_some(|probe: &Probe| prefetch(lines, probe)),
            #[inline(always)]
            |probe| kernel.contains(&lines[line(lines, probe)], probe.word),
        );
        for region in 1..self.size.regions {
            let lines = self.region(region as usize);
            let prepare = |probe: &mut Probe| {
                probe.word = hashes[probe.item].word(region);
                prefetch(lines, probe);
            };
            count = pass::retain(
                &mut matches[..count],
                prepare,
                #[inline(always)]
                |probe| kernel.contains(&lines[line(lines, probe)], probe.word),
            );
        }
        &matches[..count]
    }

    /// Sets the bits of `probes`, and marks in `new` each item that had a clear bit. Stops after
    /// `room` new items. Regions share no bits, so going region by region changes no answer. The
    /// caller must update `count`.
    #[inline(always)]
    pub(super) fn set_bits(
        &mut self,
        kernel: impl Kernel,
        hashes: &[ItemHash],
        probes: &[Probe],
        room: u64,
        new: &mut [bool],
    ) -> FillCount {
        let mut filled = FillCount { processed: 0, added: 0 };
        while filled.processed < probes.len() && filled.added < room {
            // An item is new at most once, so this many cannot overfill the sub-filter.
            let length =
                ((probes.len() - filled.processed) as u64).min(room - filled.added) as usize;
            let probes = &probes[filled.processed..][..length];
            probes.iter().for_each(|probe| new[probe.item] = false);
            for region in 0..self.size.regions {
                self.set_region(kernel, region, hashes, probes, new);
            }
            filled.processed += length;
            filled.added += probes.iter().filter(|probe| new[probe.item]).count() as u64;
        }
        filled
    }

    #[inline(always)]
    fn set_region(
        &mut self,
        kernel: impl Kernel,
        region: u32,
        hashes: &[ItemHash],
        probes: &[Probe],
        new: &mut [bool],
    ) {
        let size = self.size;
        let word_of =
            |probe: &Probe| if region == 0 { probe.word } else { hashes[probe.item].word(region) };
        if self.storage.has_unwritten_pages() {
            for probe in probes {
                self.storage.prepare_write(Self::line_of(size, region, word_of(probe)));
            }
        }
        let lines = self.storage.lines_mut();
        let first_line = lines.as_ptr();
        let prepare = |probe| {
            let word = word_of(probe);
            prefetch_one_of_many(first_line.wrapping_add(Self::line_of(size, region, word)));
            word
        };
        let mut words = [0; PREFETCH_DISTANCE];
        words.iter_mut().zip(probes).for_each(|(word, probe)| *word = prepare(probe));
        for (index, probe) in probes.iter().enumerate() {
            let word = words[index % PREFETCH_DISTANCE];
            if let Some(upcoming) = probes.get(index + PREFETCH_DISTANCE) {
                words[index % PREFETCH_DISTANCE] = prepare(upcoming);
            }
            new[probe.item] |= kernel.set(&mut lines[Self::line_of(size, region, word)], word);
        }
    }

    #[cfg(test)]
    pub(super) fn bits(&self) -> &[u8] {
        bytemuck::cast_slice(self.storage.lines())
    }
}

/// How far [`SubFilter::set_bits`] got.
pub struct FillCount {
    /// How many probes, from the front, have had their bits set.
    pub processed: usize,
    /// How many of the processed items were new.
    pub added: u64,
}
