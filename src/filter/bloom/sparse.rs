//! The sparse form of a native sub-filter's bits: a sorted list of what has been set in each line.
//!
//! An entry stands for one bit in each of a line's four sectors. The line is the union of its
//! entries, so an item can be found in bits that several others have set. Every answer is therefore
//! the one that the dense form gives, false positives included. A list of items would not do: an add
//! that meets a false positive is acknowledged, but never logged.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::kernel::{Kernel, POSITION_BITS, Portable, SECTOR_BITS, SECTORS};
use crate::memory::{LINE_BYTES, Line, SMALL_PAGE_BYTES};

const PAGE_LINES: usize = SMALL_PAGE_BYTES / LINE_BYTES;
const SECTOR_BYTES: usize = LINE_BYTES / SECTORS as usize;
const BITS_PER_POSITION: u32 = SECTOR_BITS.ilog2();

/// A line's index, above the 28 bits of a word that choose its positions. It is stored in
/// little-endian order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct SparseEntry([u8; 8]);

impl SparseEntry {
    #[inline(always)]
    pub(super) fn new(line: usize, word: u64) -> Self {
        Self((((line as u64) << POSITION_BITS) | (word % (1 << POSITION_BITS))).to_le_bytes())
    }

    #[inline(always)]
    pub(super) fn line(self) -> usize {
        (self.word() >> POSITION_BITS) as usize
    }

    /// A word that picks this entry's bits.
    #[inline(always)]
    pub(super) fn word(self) -> u64 {
        u64::from_le_bytes(self.0)
    }

    /// A flag for each sector in which both entries have the same position.
    #[inline(always)]
    fn shared_sectors(self, other: Self) -> u32 {
        let difference = self.word() ^ other.word();
        let is_shared = |sector: u32| {
            (difference >> (sector * BITS_PER_POSITION)).is_multiple_of(SECTOR_BITS.into())
        };
        (0..SECTORS).fold(0, |flags, sector| flags | u32::from(is_shared(sector)) << sector)
    }
}

/// Returns the index of the first entry for `line`, or of where it would be.
#[inline(always)]
fn start_of(entries: &[SparseEntry], line: usize) -> usize {
    entries.partition_point(|entry| entry.line() < line)
}

/// Returns the indexes of the entries for `lines`.
pub fn range_of(entries: &[SparseEntry], lines: Range<usize>) -> Range<usize> {
    start_of(entries, lines.start)..start_of(entries, lines.end)
}

/// Whether all four bits of `wanted` are set.
#[inline(always)]
pub fn contains(entries: &[SparseEntry], wanted: SparseEntry) -> bool {
    let rest = entries[start_of(entries, wanted.line())..].iter();
    let in_line = rest.take_while(|entry| entry.line() == wanted.line());
    in_line.fold(0, |flags, entry| flags | entry.shared_sectors(wanted)) == (1 << SECTORS) - 1
}

/// Inserts `entry` among the first `length` of `slots`, which must have room for it.
#[inline]
pub fn insert(slots: &mut [SparseEntry], length: usize, entry: SparseEntry) {
    let index = start_of(&slots[..length], entry.line() + 1);
    slots.copy_within(index..length, index + 1);
    slots[index] = entry;
}

/// Visits each run of small pages in `range` that are not all zero, with its offset.
pub fn visit_nonzero(
    entries: &[SparseEntry],
    range: Range<usize>,
    mut visit: impl FnMut(usize, &[u8]),
) {
    let page_of = |entry: &SparseEntry| entry.line() / PAGE_LINES;
    let entries =
        &entries[range_of(entries, range.start / LINE_BYTES..range.end.div_ceil(LINE_BYTES))];
    let mut lines = Vec::new();
    for run in entries.chunk_by(|left, right| page_of(right) - page_of(left) <= 1) {
        let first_line = page_of(&run[0]) * PAGE_LINES;
        let end = range.end.min((page_of(&run[run.len() - 1]) + 1) * SMALL_PAGE_BYTES);
        lines.clear();
        lines.resize(end.div_ceil(LINE_BYTES) - first_line, Line::zeroed());
        run.iter().for_each(|entry| {
            _ = Portable.set(&mut lines[entry.line() - first_line], entry.word())
        });
        let first = first_line * LINE_BYTES;
        let start = range.start.max(first);
        visit(start, &bytemuck::cast_slice(&lines)[start - first..end - first]);
    }
}

/// Returns the fewest entries that stand for `bytes`, which begin at `offset` of a sub-filter.
/// Returns `None` if that takes more than `max_entries`, or no entries stand for exactly these bits.
pub fn from_bytes(offset: usize, bytes: &[u8], max_entries: usize) -> Option<Vec<SparseEntry>> {
    let (lines, []) = bytes.as_chunks::<LINE_BYTES>() else { return None };
    let first_line = offset.is_multiple_of(LINE_BYTES).then_some(offset / LINE_BYTES)?;
    let mut entries = Vec::new();
    for (index, line) in (first_line..).zip(lines).filter(|(_, line)| **line != [0; LINE_BYTES]) {
        let sectors: [[u8; SECTOR_BYTES]; SECTORS as usize] = bytemuck::cast(*line);
        let mut sectors = sectors.map(u128::from_le_bytes);
        let count = sectors.iter().map(|bits| bits.count_ones() as usize).fold(0, usize::max);
        if sectors.contains(&0) || entries.len() + count > max_entries {
            return None;
        }
        for _ in 0..count {
            let mut word = 0;
            for (sector, bits) in (0..).zip(&mut sectors) {
                word |= u64::from(bits.trailing_zeros()) << (sector * BITS_PER_POSITION);
                // A sector with fewer bits than the others repeats its last one.
                if !bits.is_power_of_two() {
                    *bits &= *bits - 1;
                }
            }
            entries.push(SparseEntry::new(index, word));
        }
    }
    Some(entries)
}
