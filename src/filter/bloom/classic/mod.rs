//! The classic layouts: RedisBloom's and Guava's filters, bit for bit.
//!
//! Items cannot be recovered from bits, so an imported filter keeps its own hashing. Both are plain
//! bit arrays, in which probe `i` of an item with hashes `a` and `b` is bit `a + i·b`, modulo the
//! size. `size` and `layout` have each library's rules, and this file has the filter.

mod layout;
mod size;

use bitvec::order::Lsb0;
use bitvec::view::BitView;

pub use layout::{ClassicLayout, Funnel};
pub use size::ClassicSize;

use super::batch::{BatchBuffers, GrowthFailure};
use super::observer::FilterObserver;
use super::record::{FilterRecord, require, write_within};
use super::sub_filter_info::{SubFilterId, SubFilterSize};
use crate::filter::error::{ApplyError, Error};
use crate::filter::hash::ItemHash;
use crate::memory::{LINE_BYTES, MemoryAccount, OutOfMemory, Storage, prefetch_one_of_many};

const LINE_BITS: usize = LINE_BYTES * 8;
/// How many items have their bits prefetched before the first of them is probed.
const BLOCK_ITEMS: usize = 32;
/// A sub-filter up to this size is likely to be in the cache, and is not prefetched.
const CACHED_BYTES: u64 = 256 << 10;
/// Half of a full sub-filter's bits are set, so a non-member seldom passes this many probes.
const PROBES_OF_A_NON_MEMBER: usize = 3;

/// The memory of the boxed filter, plus the allocator's overhead for the box and for the list of
/// sub-filters.
pub const CLASSIC_OVERHEAD: u64 = size_of::<ClassicFilter>() as u64 + 32;

pub struct ClassicSubFilter {
    pub size: ClassicSize,
    pub count: u64,
    pub storage: Storage,
}

impl ClassicSubFilter {
    #[inline]
    fn contains(&self, layout: ClassicLayout, hash: ItemHash) -> bool {
        let bits = self.storage.bytes().view_bits::<Lsb0>();
        let mut probes = layout
            .positions(self.size, hash)
            .map(|position| !self.storage.is_unwritten(position / LINE_BITS) && bits[position]);
        // The first probes do not branch, because for a non-member each outcome is unpredictable.
        probes.by_ref().take(PROBES_OF_A_NON_MEMBER).fold(true, |all, is_set| all & is_set)
            && probes.all(|is_set| is_set)
    }

    fn set(&mut self, layout: ClassicLayout, hash: ItemHash) {
        for position in layout.positions(self.size, hash) {
            self.storage.prepare_write(position / LINE_BITS);
            self.storage.bytes_mut().view_bits_mut::<Lsb0>().set(position, true);
        }
    }
}

pub struct ClassicFilter {
    pub layout: ClassicLayout,
    /// Oldest first, and never empty.
    pub sub_filters: Vec<ClassicSubFilter>,
}

impl ClassicFilter {
    pub(super) fn new(layout: ClassicLayout, size: ClassicSize) -> Result<Self, Error> {
        let mut filter = Self { layout, sub_filters: Vec::new() };
        filter.append(size, &mut ())?;
        Ok(filter)
    }

    /// Fails with the funnel if that is numeric and any of `items` is not a number of its type.
    pub(super) fn validate_items<'a>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), Funnel> {
        let ClassicLayout::Guava(funnel @ (Funnel::Long | Funnel::Int)) = self.layout else {
            return Ok(());
        };
        if items.all(|item| funnel.hash(item).is_some()) { Ok(()) } else { Err(funnel) }
    }

    pub(super) fn check_batch<'a>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
        found: &mut [bool],
        buffers: &mut BatchBuffers,
    ) {
        for found in found.chunks_mut(BLOCK_ITEMS) {
            self.start_block(items.by_ref().take(found.len()), &mut buffers.hashes);
            found
                .iter_mut()
                .zip(&buffers.hashes)
                .for_each(|(found, &hash)| *found = self.contains(hash));
        }
    }

    pub(super) fn add_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Option<GrowthFailure> {
        let hashes = &mut buffers.hashes;
        let mut failure = None;
        for (block, new) in new.chunks_mut(BLOCK_ITEMS).enumerate() {
            self.start_block(items.by_ref().take(new.len()), hashes);
            let mut reported = 0;
            for (item, &hash) in hashes.iter().enumerate() {
                new[item] = !self.contains(hash);
                if !new[item] || failure.is_some() {
                    continue;
                }
                if self.is_full() {
                    self.report_added(&hashes[reported..item], &new[reported..item], observer);
                    reported = item;
                    if let Err(error) = self.grow(observer) {
                        failure =
                            Some(GrowthFailure { first_failed: block * BLOCK_ITEMS + item, error });
                        continue;
                    }
                }
                let newest = self.sub_filters.last_mut().expect("there is always a sub-filter");
                newest.set(self.layout, hash);
                newest.count = newest.count.saturating_add(1);
            }
            if failure.is_none() {
                self.report_added(&hashes[reported..], &new[reported..], observer);
            }
        }
        failure
    }

    /// Hashes an item and prefetches its first bits. Returns `None` if the item is not valid.
    pub(super) fn prepare(&self, item: &[u8]) -> Option<ItemHash> {
        self.validate_items(std::iter::once(item)).ok()?;
        let hash = self.layout.hash(item);
        let newest = self.newest();
        for position in self.layout.positions(newest.size, hash).take(PROBES_OF_A_NON_MEMBER) {
            prefetch_one_of_many(newest.storage.bytes().as_ptr().wrapping_add(position / 8));
        }
        Some(hash)
    }

    /// Returns whether the item was absent.
    pub(super) fn add_one(
        &mut self,
        hash: ItemHash,
        observer: &mut impl FilterObserver,
    ) -> Result<bool, Error> {
        if self.contains(hash) {
            return Ok(false);
        }
        if self.is_full() {
            self.grow(observer)?;
        }
        let newest = self.sub_filters.last_mut().expect("there is always a sub-filter");
        newest.set(self.layout, hash);
        newest.count = newest.count.saturating_add(1);
        self.report_added(&[hash], &[true], observer);
        Ok(true)
    }

    pub(super) fn apply(
        &mut self,
        record: FilterRecord<'_>,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        match record {
            FilterRecord::Grow {
                id: SubFilterId { index, .. },
                size: SubFilterSize::Classic(size),
            } => {
                if let Some(existing) = self.sub_filters.get(index) {
                    return require(existing.size == size);
                }
                require(index == self.sub_filters.len() && self.layout.allows(index, size))?;
                Ok(self.append(size, account)?)
            }
            FilterRecord::Add { id, count, hashes } => {
                let sub_filter = self.sub_filters.get_mut(id.index).ok_or(ApplyError::Mismatch)?;
                hashes.iter().for_each(|&hash| sub_filter.set(self.layout, hash));
                sub_filter.count = sub_filter.count.max(count);
                Ok(())
            }
            FilterRecord::Bits { id, offset, bytes } => {
                let sub_filter = self.sub_filters.get_mut(id.index).ok_or(ApplyError::Mismatch)?;
                write_within(&mut sub_filter.storage, sub_filter.size.bytes, offset, bytes)
            }
            _ => Err(ApplyError::Mismatch),
        }
    }

    fn append(&mut self, size: ClassicSize, account: &mut impl MemoryAccount) -> Result<(), Error> {
        let storage =
            Storage::allocate_for(account, size.lines(), SubFilterSize::Classic(size).charge())
                .map_err(|OutOfMemory| Error::OutOfMemory)?;
        self.sub_filters.reserve_exact(1);
        self.sub_filters.push(ClassicSubFilter { size, count: 0, storage });
        Ok(())
    }

    fn newest(&self) -> &ClassicSubFilter {
        &self.sub_filters[self.sub_filters.len() - 1]
    }

    pub(super) fn contains(&self, hash: ItemHash) -> bool {
        self.sub_filters.iter().rev().any(|sub_filter| sub_filter.contains(self.layout, hash))
    }

    /// Whether the next new item needs another sub-filter. A Guava filter is never full: it takes
    /// items beyond its capacity.
    fn is_full(&self) -> bool {
        let newest = self.newest();
        newest.count >= newest.size.capacity && !matches!(self.layout, ClassicLayout::Guava(_))
    }

    fn grow(&mut self, observer: &mut impl FilterObserver) -> Result<(), Error> {
        let index = self.sub_filters.len();
        let size = self.layout.next_size(index, self.newest().size)?;
        self.append(size, observer)?;
        observer.changed(FilterRecord::Grow {
            id: SubFilterId::of(index),
            size: SubFilterSize::Classic(size),
        });
        Ok(())
    }

    /// Tells `observer` of the new items among `hashes`, which all went into the newest sub-filter.
    fn report_added(&self, hashes: &[ItemHash], new: &[bool], observer: &mut impl FilterObserver) {
        if new.contains(&true) {
            observer.added(
                SubFilterId::of(self.sub_filters.len() - 1),
                self.newest().count,
                hashes,
                new,
            );
        }
    }

    /// Hashes `items` and prefetches their bits: all in the newest sub-filter, and only the first
    /// few in older ones.
    fn start_block<'a>(&self, items: impl Iterator<Item = &'a [u8]>, hashes: &mut Vec<ItemHash>) {
        hashes.clear();
        hashes.extend(items.map(|item| self.layout.hash(item)));
        let mut probes = usize::MAX;
        for sub_filter in self
            .sub_filters
            .iter()
            .rev()
            .take_while(|sub_filter| sub_filter.size.bytes > CACHED_BYTES)
        {
            let first_byte = sub_filter.storage.bytes().as_ptr();
            for &hash in hashes.iter() {
                for position in self.layout.positions(sub_filter.size, hash).take(probes) {
                    prefetch_one_of_many(first_byte.wrapping_add(position / 8));
                }
            }
            probes = PROBES_OF_A_NON_MEMBER;
        }
    }
}
