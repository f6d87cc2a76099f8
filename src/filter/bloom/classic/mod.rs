//! The classic layouts: RedisBloom's and Guava's filters, bit for bit.
//!
//! Items cannot be recovered from bits, so an imported filter keeps its own hashing. Both are plain
//! bit arrays, in which probe `i` of an item with hashes `a` and `b` is bit `a + i·b`, modulo the
//! size. `size` and `layout` have each library's rules, `sub_filter` has one array, and this file
//! has the filter.

mod layout;
mod size;
mod sub_filter;

pub use layout::{ClassicLayout, Funnel};
pub use size::ClassicSize;

use std::ops::Range;

use super::batch::{BLOCK_ITEMS, BatchBuffers, GrowthFailure, Operation};
use super::observer::FilterObserver;
use super::record::{FilterRecord, write_within};
use super::sub_filter_info::{SubFilterId, SubFilterSize};
use crate::filter::error::{ApplyError, Error, require};
use crate::filter::hash::ItemHash;
use crate::memory::{MemoryAccount, OutOfMemory, Storage};
use sub_filter::ClassicSubFilter;

/// The memory of the boxed filter, plus the allocator's overhead for the box and for the list of
/// sub-filters.
pub const CLASSIC_OVERHEAD: u64 = size_of::<ClassicFilter>() as u64 + 32;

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
        if let [found] = found {
            *found = items
                .next()
                .and_then(|item| self.prepare(item))
                .is_some_and(|hash| self.contains(hash));
            return;
        }
        for found in found.chunks_mut(BLOCK_ITEMS) {
            self.start_block(items.by_ref().take(found.len()), buffers);
            found.fill(false);
            self.mark_present(0..self.sub_filters.len(), found, Operation::Check, buffers);
        }
    }

    pub(super) fn add_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Option<GrowthFailure> {
        let mut failure = None;
        for (block, new) in new.chunks_mut(BLOCK_ITEMS).enumerate() {
            self.start_block(items.by_ref().take(new.len()), buffers);
            new.fill(true);
            if failure.is_some() {
                self.mark_present(0..self.sub_filters.len(), new, Operation::Add, buffers);
            } else if let Err(in_block) = self.add_block(new, buffers, observer) {
                failure = Some(in_block.after(block * BLOCK_ITEMS));
            }
        }
        failure
    }

    /// Hashes an item and prefetches its bits. Returns `None` if the item is not valid.
    pub(super) fn prepare(&self, item: &[u8]) -> Option<ItemHash> {
        self.validate_items(std::iter::once(item)).ok()?;
        let hash = self.layout.hash(item);
        self.newest().prefetch(self.layout, hash);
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
        if self.room() == 0 {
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
        buffers: &mut BatchBuffers,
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
                for hashes in hashes.chunks(BLOCK_ITEMS) {
                    hashes.clone_into(&mut buffers.hashes);
                    buffers.make_all_pending();
                    let BatchBuffers { hashes, pending, positions, .. } = buffers;
                    let new = &mut [false; BLOCK_ITEMS];
                    sub_filter.set_bits(self.layout, hashes, pending, u64::MAX, new, positions);
                }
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

    /// How many more new items the newest sub-filter takes. A Guava filter takes items beyond its
    /// capacity.
    fn room(&self) -> u64 {
        match self.layout {
            ClassicLayout::Guava(_) => u64::MAX,
            ClassicLayout::RedisBloom { .. } => {
                self.newest().size.capacity.saturating_sub(self.newest().count)
            }
        }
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

    fn start_block<'a>(&self, items: impl Iterator<Item = &'a [u8]>, buffers: &mut BatchBuffers) {
        buffers.hashes.clear();
        buffers.hashes.extend(items.map(|item| self.layout.hash(item)));
        buffers.make_all_pending();
    }

    fn mark_present(
        &self,
        sub_filters: Range<usize>,
        answers: &mut [bool],
        operation: Operation,
        buffers: &mut BatchBuffers,
    ) {
        for index in sub_filters.clone().rev() {
            let BatchBuffers { hashes, pending, matches, .. } = buffers;
            let present =
                self.sub_filters[index].find_present(self.layout, hashes, pending, matches);
            operation.answer(present, pending, answers, index == sub_filters.start);
            if pending.is_empty() {
                return;
            }
        }
    }

    /// Adds the pending items of one block, and grows the filter whenever it is full.
    fn add_block(
        &mut self,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Result<(), GrowthFailure> {
        let mut searched = 0;
        loop {
            let (newest, room) = (self.sub_filters.len() - 1, self.room());
            let full_end = newest + usize::from(room == 0);
            self.mark_present(searched..full_end, new, Operation::Add, buffers);
            searched = full_end;
            let BatchBuffers { hashes, pending, positions, .. } = buffers;
            let Some(first) = pending.first().map(|probe| probe.item) else { return Ok(()) };
            if room == 0 {
                self.grow(observer)
                    .map_err(|error| GrowthFailure { first_failed: first, error })?;
                continue;
            }
            let sub_filter = &mut self.sub_filters[newest];
            let filled = sub_filter.set_bits(self.layout, hashes, pending, room, new, positions);
            sub_filter.count = sub_filter.count.saturating_add(filled.added);
            let range = first..=pending[filled.processed - 1].item;
            self.report_added(&hashes[range.clone()], &new[range], observer);
            pending.drain(..filled.processed);
        }
    }
}
