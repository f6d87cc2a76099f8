//! Redis's strings, which libraries use as bitmaps, counters, markers and locks.
//!
//! A short string is one block. A longer one is a [`PageTable`], so a bitmap costs only the pages
//! in which bits have been set, and grows without being copied.

mod bitfield;
mod record;
#[cfg(test)]
mod tests;

use std::iter::empty;
use std::ops::Range;

pub use bitfield::{BadBitfield, FieldOperation};
pub use record::{EncodedOffset, StringRecord};

use crate::filter::bloom::count_ones;
use crate::filter::{ApplyError, require};
use crate::memory::{
    MemoryAccount, OutOfMemory, PageTable, SMALL_PAGE_BYTES, allocated_bytes, is_zero,
    prefetch_one_of_many, split_at_multiples,
};

/// 2^32 bits, which is Redis's limit too.
pub const MAX_STRING_BYTES: usize = PageTable::MAX_BYTES;
/// Up to here, a page table would take more memory than it could save.
const MAX_SHORT_BYTES: usize = 16 << 10;
/// How many bits can be on their way into the cache at once.
const PREFETCHED_BITS: usize = 128;

pub enum StringValue {
    Short(Box<[u8]>),
    Paged { length: usize, pages: Box<PageTable> },
}

impl Default for StringValue {
    fn default() -> Self {
        Self::Short(Box::default())
    }
}

impl StringValue {
    /// The caller must have charged [`Self::memory_of`] these bytes, of which there may be at most
    /// [`MAX_STRING_BYTES`].
    pub fn of(bytes: &[u8]) -> Self {
        let mut string = Self::default();
        string.write(0, bytes, &mut ()).expect("this account refuses nothing");
        string
    }

    pub fn memory_of(bytes: &[u8]) -> u64 {
        Self::default().cost_of(bytes.len(), nonzero_pages(0, bytes))
    }

    pub fn memory_of_zeros(length: usize) -> u64 {
        Self::default().cost_of(length, empty())
    }

    /// An upper bound on what a write within a string of `length` bytes adds to its memory.
    pub fn max_write_cost(length: usize, offset: usize, bytes: &[u8]) -> u64 {
        if length <= MAX_SHORT_BYTES {
            0
        } else {
            PageTable::EMPTY.cost_of(nonzero_pages(offset, bytes))
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Short(bytes) => bytes.len(),
            Self::Paged { length, .. } => *length,
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Short(bytes) => allocated_bytes(bytes.len() as u64),
            Self::Paged { pages, .. } => pages.memory(),
        }
    }

    /// The part of [`Self::memory`] that the length alone does not take.
    pub fn page_memory(&self) -> u64 {
        self.memory() - Self::memory_of_zeros(self.len())
    }

    /// All the bytes, if the string is short.
    #[inline]
    pub fn as_short(&self) -> Option<&[u8]> {
        if let Self::Short(bytes) = self { Some(bytes) } else { None }
    }

    /// Splits the part of `range` that the string has at the ends of pages. `None` stands for a
    /// page that has not been written.
    pub fn slices(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Option<&[u8]>)> {
        let end = range.end.min(self.len());
        split_at_multiples(range.start.min(end)..end, SMALL_PAGE_BYTES).map(|part| {
            let bytes = self.rest_of_block(part.start).map(|rest| &rest[..part.len()]);
            (part, bytes)
        })
    }

    /// Visits the part of `range` that the string has, in order.
    pub fn visit_bytes(&self, range: Range<usize>, mut visit: impl FnMut(&[u8])) {
        for (part, bytes) in self.slices(range) {
            visit(bytes.unwrap_or(&[0; SMALL_PAGE_BYTES][..part.len()]));
        }
    }

    /// Visits the records that write `range` into a string of zeros.
    pub fn visit_nonzero(&self, range: Range<usize>, mut visit: impl FnMut(StringRecord<'_>)) {
        for (part, bytes) in self.slices(range) {
            let bytes = bytes.unwrap_or_default();
            let is_set = |&byte: &u8| byte != 0;
            if let (Some(first), Some(last)) =
                (bytes.iter().position(is_set), bytes.iter().rposition(is_set))
            {
                let offset = (part.start + first) as u32;
                visit(StringRecord::Write { offset, bytes: &bytes[first..=last] });
            }
        }
    }

    pub fn equals(&self, other: &[u8]) -> bool {
        self.len() == other.len()
            && self.slices(0..self.len()).all(|(part, bytes)| match bytes {
                Some(bytes) => *bytes == other[part],
                None => is_zero(&other[part]),
            })
    }

    /// A byte beyond the end is 0.
    #[inline]
    pub fn byte(&self, index: usize) -> u8 {
        self.rest_of_block(index).map_or(0, |rest| rest[0])
    }

    #[inline]
    pub fn bit(&self, offset: u32) -> bool {
        self.byte(byte_index(offset)) & bit_mask(offset) != 0
    }

    /// Counts the set bits among these offsets.
    pub fn count_ones(&self, bits: Range<usize>) -> u64 {
        if bits.is_empty() {
            return 0;
        }
        let bytes = bits.start / 8..bits.end.div_ceil(8);
        let before = self.byte(bytes.start) & !(u8::MAX >> (bits.start % 8));
        let after = self.byte(bytes.end - 1) & !(u8::MAX << (bytes.end * 8 - bits.end));
        let slices = self.slices(bytes).filter_map(|(_, bytes)| bytes);
        slices.map(count_ones).sum::<u64>() - u64::from(before.count_ones() + after.count_ones())
    }

    /// Starts to load these bits. The pointers to all their pages come first, so that those cache
    /// misses overlap too.
    #[inline]
    pub fn prefetch(&self, offsets: impl Iterator<Item = u32> + Clone) {
        let indexes = offsets.map(byte_index);
        if let Self::Paged { pages, .. } = self {
            indexes.clone().for_each(|index| pages.prefetch_entry(index / SMALL_PAGE_BYTES));
        }
        for rest in indexes.filter_map(|index| self.rest_of_block(index)) {
            prefetch_one_of_many(rest.as_ptr());
        }
    }

    /// Returns what the bit was before.
    #[inline]
    pub fn set_bit(
        &mut self,
        offset: u32,
        bit: bool,
        account: &mut impl MemoryAccount,
    ) -> Result<bool, OutOfMemory> {
        let (index, mask) = (byte_index(offset), bit_mask(offset));
        let set = if bit { mask } else { 0 };
        let Some([byte, ..]) = self.rest_of_block_mut(index) else {
            return self.write(index, &[set], account).map(|()| false);
        };
        Ok(std::mem::replace(byte, *byte & !mask | set) & mask != 0)
    }

    /// The bytes must end within [`MAX_STRING_BYTES`]. After an error nothing has changed.
    pub fn write(
        &mut self,
        offset: usize,
        bytes: &[u8],
        account: &mut impl MemoryAccount,
    ) -> Result<(), OutOfMemory> {
        let end = offset + bytes.len();
        self.reserve(end, nonzero_pages(offset, bytes), account)?;
        for part in split_at_multiples(offset..end, SMALL_PAGE_BYTES) {
            if let Some(rest) = self.rest_of_block_mut(part.start) {
                rest[..part.len()].copy_from_slice(&bytes[part.start - offset..][..part.len()]);
            }
        }
        Ok(())
    }

    /// Extends the string to at least `length`, and allocates the pages with these strictly
    /// ascending numbers, so that writing to them cannot fail. After an error nothing has changed.
    pub fn reserve(
        &mut self,
        length: usize,
        numbers: impl Iterator<Item = usize> + Clone,
        account: &mut impl MemoryAccount,
    ) -> Result<(), OutOfMemory> {
        let cost = self.cost_of(length, numbers.clone());
        if cost > 0 && !account.try_charge(cost) {
            return Err(OutOfMemory);
        }
        match self {
            Self::Short(bytes) if length <= bytes.len() => {}
            Self::Short(bytes) if length <= MAX_SHORT_BYTES => {
                let mut longer = Vec::from(std::mem::take(bytes));
                longer.reserve_exact(length - longer.len());
                longer.resize(length, 0);
                *bytes = longer.into();
            }
            Self::Short(bytes) => {
                let mut pages = Box::new(PageTable::EMPTY);
                for (number, chunk) in bytes.chunks(SMALL_PAGE_BYTES).enumerate() {
                    pages.allocate(number)[..chunk.len()].copy_from_slice(chunk);
                }
                numbers.for_each(|number| _ = pages.allocate(number));
                *self = Self::Paged { length, pages };
            }
            Self::Paged { length: present, pages } => {
                numbers.for_each(|number| _ = pages.allocate(number));
                *present = length.max(*present);
            }
        }
        Ok(())
    }

    /// Applies a record. It may come from a file or a client, so it is validated.
    pub fn apply(
        &mut self,
        record: StringRecord<'_>,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        let outcome = match record {
            StringRecord::Extend { length } => {
                require(length as usize <= MAX_STRING_BYTES)?;
                self.reserve(length as usize, empty(), account)
            }
            StringRecord::Write { offset, bytes } => {
                require(offset as usize + bytes.len() <= MAX_STRING_BYTES)?;
                self.write(offset as usize, bytes, account)
            }
            StringRecord::Bits { bit, offsets } => {
                offsets.chunks(PREFETCHED_BITS).try_for_each(|offsets| {
                    let mut offsets = offsets.iter().copied().map(u32::from_le_bytes);
                    self.prefetch(offsets.clone());
                    offsets.try_for_each(|offset| self.set_bit(offset, bit, account).map(drop))
                })
            }
            StringRecord::Replace { bytes } => {
                require(bytes.len() <= MAX_SHORT_BYTES)?;
                self.replace(bytes, account)
            }
        };
        outcome.map_err(|OutOfMemory| ApplyError::OutOfMemory)
    }

    /// Charges only the difference, so that a counter goes on counting at `maxmemory`.
    fn replace(
        &mut self,
        bytes: &[u8],
        account: &mut impl MemoryAccount,
    ) -> Result<(), OutOfMemory> {
        let (old, new) = (self.memory(), Self::memory_of(bytes));
        if new > old && !account.try_charge(new - old) {
            return Err(OutOfMemory);
        }
        *self = Self::of(bytes);
        account.release(old.saturating_sub(new));
        Ok(())
    }

    /// By how much [`Self::reserve`] raises the memory.
    pub fn cost_of(&self, length: usize, numbers: impl Iterator<Item = usize>) -> u64 {
        match self {
            Self::Short(_) if length <= MAX_SHORT_BYTES => {
                allocated_bytes(length as u64).saturating_sub(self.memory())
            }
            Self::Short(bytes) => {
                let kept = bytes.len().div_ceil(SMALL_PAGE_BYTES);
                let numbers = (0..kept).chain(numbers.filter(|&number| number >= kept));
                PageTable::EMPTY_MEMORY + PageTable::EMPTY.cost_of(numbers) - self.memory()
            }
            Self::Paged { pages, .. } => pages.cost_of(numbers),
        }
    }

    /// The stored bytes from `index` to the end of their block, if that byte is stored.
    #[inline]
    fn rest_of_block(&self, index: usize) -> Option<&[u8]> {
        match self {
            _ if index >= self.len() => None,
            Self::Short(bytes) => Some(&bytes[index..]),
            Self::Paged { pages, .. } => {
                Some(&pages.page(index / SMALL_PAGE_BYTES)?[index % SMALL_PAGE_BYTES..])
            }
        }
    }

    #[inline]
    fn rest_of_block_mut(&mut self, index: usize) -> Option<&mut [u8]> {
        match self {
            _ if index >= self.len() => None,
            Self::Short(bytes) => Some(&mut bytes[index..]),
            Self::Paged { pages, .. } => {
                Some(&mut pages.page_mut(index / SMALL_PAGE_BYTES)?[index % SMALL_PAGE_BYTES..])
            }
        }
    }
}

/// The numbers of the pages that get anything but zeros if `bytes` are written at `offset`.
fn nonzero_pages(offset: usize, bytes: &[u8]) -> impl Iterator<Item = usize> + Clone {
    split_at_multiples(offset..offset + bytes.len(), SMALL_PAGE_BYTES)
        .filter(move |part| !is_zero(&bytes[part.start - offset..part.end - offset]))
        .map(|part| part.start / SMALL_PAGE_BYTES)
}

/// Returns `number` if it is the offset of a bit within the first `max_length` bytes.
#[inline]
pub fn bit_offset_within(number: i64, max_length: usize) -> Option<u32> {
    u32::try_from(number).ok().filter(|&offset| byte_index(offset) < max_length)
}

#[inline]
fn byte_index(offset: u32) -> usize {
    offset as usize / 8
}

#[inline]
fn bit_mask(offset: u32) -> u8 {
    0x80 >> (offset % 8)
}
