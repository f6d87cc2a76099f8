//! The scalable filter in the native layout: a chain of sub-filters, and how it grows.
//!
//! An item is a member if any sub-filter contains it. A new item goes into the newest sub-filter.
//! When that has reached its capacity, another is appended with a smaller share of the error rate,
//! and the older ones take no more items.

use std::fmt;

use smallvec::SmallVec;

use super::batch::{BLOCK_ITEMS, BatchBuffers, GrowthFailure, Operation};
use super::kernel;
use super::observer::FilterObserver;
use super::parameters::ChainParameters;
use super::pass::Probe;
use super::record::{FilterRecord, write_within};
use super::sizing::NativeSize;
use super::sub_filter::{SUB_FILTER_OVERHEAD, SubFilter};
use super::sub_filter_info::{SubFilterId, SubFilterSize};
use crate::filter::error::{ApplyError, Error, MAX_SUB_FILTERS, require};
use crate::filter::hash::{ItemHash, ToHash};
use crate::filter::options::Options;
use crate::memory::{MemoryAccount, OutOfMemory, Storage};

/// A scalable Bloom filter: a set that has false positives at a chosen rate, and no false
/// negatives.
pub struct Filter {
    pub(super) parameters: ChainParameters,
    /// Oldest first, and never empty. Most filters never grow, so the first is stored inline.
    pub(super) chain: SmallVec<[SubFilter; 1]>,
}

impl Filter {
    /// A filter that has room for `capacity` items, and doubles whenever it is full.
    pub fn new(error_rate: f64, capacity: u64) -> Result<Self, Error> {
        Self::with_options(Options::new(error_rate, capacity))
    }

    /// A filter with an expansion factor or a seed of its own.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        let (parameters, size) = ChainParameters::resolve(options)?;
        Self::with_first_size(parameters, size, &mut ())
    }

    /// Adds an item. `true` means that it is certainly new; `false` that it was added before, or
    /// is a false positive. After an error the filter is unchanged.
    pub fn insert(&mut self, item: impl AsRef<[u8]>) -> Result<bool, Error> {
        self.add_one(self.hash(item.as_ref()), &mut ())
    }

    /// `false` means that the item was certainly never added.
    pub fn contains(&self, item: impl AsRef<[u8]>) -> bool {
        self.check_one(self.hash(item.as_ref()))
    }

    /// Like [`insert`](Self::insert) for each item in turn, but several times faster on a filter
    /// that is larger than the CPU's cache.
    pub fn insert_many(&mut self, items: &[impl AsRef<[u8]>]) -> Vec<Result<bool, Error>> {
        let mut new = vec![false; items.len()];
        let items = items.iter().map(AsRef::<[u8]>::as_ref);
        let failure = self.add_batch(items, &mut new, &mut BatchBuffers::default(), &mut ());
        let outcome = |(index, new)| match failure {
            Some(failure) if new && index >= failure.first_failed => Err(failure.error),
            _ => Ok(new),
        };
        new.into_iter().enumerate().map(outcome).collect()
    }

    /// Like [`contains`](Self::contains) for each item, but several times faster on a filter that
    /// is larger than the CPU's cache.
    ///
    /// ```
    /// let mut fruit = mayhold::filter::Filter::new(0.001, 100)?;
    /// assert_eq!(fruit.insert_many(&["fig", "fig"]), [Ok(true), Ok(false)]);
    /// assert_eq!(fruit.contains_many(&["fig", "leek"]), [true, false]);
    /// # Ok::<(), mayhold::filter::Error>(())
    /// ```
    pub fn contains_many(&self, items: &[impl AsRef<[u8]>]) -> Vec<bool> {
        let mut found = vec![false; items.len()];
        let items = items.iter().map(AsRef::<[u8]>::as_ref);
        self.check_batch(items, &mut found, &mut BatchBuffers::default());
        found
    }

    /// How many adds found their item new.
    pub fn len(&self) -> u64 {
        self.chain.iter().map(SubFilter::count).fold(0, u64::saturating_add)
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many items the present sub-filters hold when they are full.
    pub fn capacity(&self) -> u64 {
        self.chain.iter().map(|sub_filter| sub_filter.size().capacity).fold(0, u64::saturating_add)
    }

    /// The rate of false positives that the filter stays within, however far it grows.
    pub fn error_rate(&self) -> f64 {
        self.parameters.error_rate
    }

    /// The bytes that the sub-filters take.
    pub fn memory(&self) -> u64 {
        self.chain.iter().map(|sub_filter| sub_filter.size().bytes() + SUB_FILTER_OVERHEAD).sum()
    }

    /// What a server's budget is charged for the sub-filters.
    pub(super) fn charge(&self) -> u64 {
        self.chain.iter().map(|sub_filter| SubFilterSize::Native(sub_filter.size()).charge()).sum()
    }

    pub(super) fn with_first_size(
        parameters: ChainParameters,
        size: NativeSize,
        account: &mut impl MemoryAccount,
    ) -> Result<Self, Error> {
        let mut filter = Self { parameters, chain: SmallVec::new() };
        filter.append(size, account)?;
        Ok(filter)
    }

    #[cfg(test)]
    pub(super) fn chain(&self) -> &[SubFilter] {
        &self.chain
    }

    #[inline(always)]
    pub(super) fn hash(&self, item: impl ToHash) -> ItemHash {
        item.hash(self.parameters.seed)
    }

    /// Sets `found[i]` to whether item `i` may be in the filter.
    pub(super) fn check_batch(
        &self,
        mut items: impl Iterator<Item = impl ToHash>,
        found: &mut [bool],
        buffers: &mut BatchBuffers,
    ) {
        if let [found] = found {
            *found = items.next().is_some_and(|item| self.check_one(self.hash(item)));
            return;
        }
        for found in found.chunks_mut(BLOCK_ITEMS) {
            buffers.start_block(self.parameters.seed, &mut items, found.len());
            found.fill(false);
            buffers.mark_present(&self.chain, found, Operation::Check);
        }
    }

    /// Adds `items` in order, and sets `new[i]` to whether item `i` was absent.
    pub(super) fn add_batch(
        &mut self,
        mut items: impl Iterator<Item = impl ToHash>,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Option<GrowthFailure> {
        if let [new] = new {
            let outcome = self.add_one(self.hash(items.next()?), observer);
            *new = outcome.unwrap_or(true);
            return outcome.err().map(|error| GrowthFailure { first_failed: 0, error });
        }
        let mut failure = None;
        for (block, new) in new.chunks_mut(BLOCK_ITEMS).enumerate() {
            buffers.start_block(self.parameters.seed, &mut items, new.len());
            new.fill(true);
            if failure.is_some() {
                buffers.mark_present(&self.chain, new, Operation::Add);
            } else if let Err(in_block) = self.add_block(new, buffers, observer) {
                failure = Some(in_block.after(block * BLOCK_ITEMS));
            }
        }
        failure
    }

    /// Prefetches the newest sub-filter's cache lines for an item that is about to be used.
    #[inline]
    pub(super) fn prefetch(&self, hash: ItemHash) {
        self.newest().prefetch(hash);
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
                size: SubFilterSize::Native(size),
            } => {
                if let Some(existing) = self.chain.get(index) {
                    return require(existing.size() == size);
                }
                let may_grow = self.parameters.expansion > 0 && index < MAX_SUB_FILTERS;
                require(may_grow && index == self.chain.len())?;
                Ok(self.append(size, account)?)
            }
            FilterRecord::Add { id, count, hashes } => {
                let sub_filter = self.chain.get_mut(id.index).ok_or(ApplyError::Mismatch)?;
                require(count <= sub_filter.size().capacity)?;
                buffers.set_all(sub_filter, hashes);
                sub_filter.count = sub_filter.count.max(count);
                Ok(())
            }
            FilterRecord::Bits { id, offset, bytes } => {
                let sub_filter = self.chain.get_mut(id.index).ok_or(ApplyError::Mismatch)?;
                let length = sub_filter.size().bytes();
                write_within(&mut sub_filter.storage, length, offset, bytes)
            }
            FilterRecord::SparseBits { id, entries } => {
                let sub_filter = self.chain.get_mut(id.index).ok_or(ApplyError::Mismatch)?;
                let lines = sub_filter.size().lines();
                require(entries.iter().all(|entry| (entry.line() as u64) < lines))?;
                entries.iter().for_each(|entry| sub_filter.set(entry.line(), entry.word()));
                Ok(())
            }
            _ => Err(ApplyError::Mismatch),
        }
    }

    #[inline(always)]
    fn newest(&self) -> &SubFilter {
        &self.chain[self.chain.len() - 1]
    }

    fn grow(&mut self, observer: &mut impl FilterObserver) -> Result<(), Error> {
        let index = self.chain.len();
        let size = self.parameters.next_size(index, self.newest().size())?;
        self.append(size, observer)?;
        observer.changed(FilterRecord::Grow {
            id: SubFilterId::of(index),
            size: SubFilterSize::Native(size),
        });
        Ok(())
    }

    fn append(&mut self, size: NativeSize, account: &mut impl MemoryAccount) -> Result<(), Error> {
        let storage =
            Storage::allocate_for(account, size.lines(), SubFilterSize::Native(size).charge())
                .map_err(|OutOfMemory| Error::OutOfMemory)?;
        self.chain.reserve_exact(1);
        self.chain.push(SubFilter::new(size, storage));
        Ok(())
    }

    /// Adds the pending items of one block, and grows the chain whenever the newest sub-filter is
    /// full.
    fn add_block(
        &mut self,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Result<(), GrowthFailure> {
        let mut checked = 0;
        loop {
            // Full sub-filters no longer change, so all items can be looked up in them at once.
            // Those before `checked` were searched in an earlier iteration.
            let newest = self.chain.len() - 1;
            let room = self.chain[newest].room();
            let full_end = newest + usize::from(room == 0);
            buffers.mark_present(&self.chain[checked..full_end], new, Operation::Add);
            checked = full_end;
            let Some(&Probe { item: first, .. }) = buffers.pending.first() else {
                return Ok(());
            };
            if room == 0 {
                self.grow(observer)
                    .map_err(|error| GrowthFailure { first_failed: first, error })?;
                continue;
            }
            let sub_filter = &mut self.chain[newest];
            let filled = buffers.fill(sub_filter, room, new);
            let range = first..=buffers.pending[filled.processed - 1].item;
            if filled.added > 0 {
                sub_filter.count += filled.added;
                let hashes = &buffers.hashes[range.clone()];
                observer.added(SubFilterId::of(newest), sub_filter.count, hashes, &new[range]);
            }
            buffers.pending.drain(..filled.processed);
        }
    }

    pub(super) fn check_one(&self, hash: ItemHash) -> bool {
        self.newest().prefetch(hash);
        self.chain.iter().rev().any(|sub_filter| sub_filter.contains(kernel::Portable, hash))
    }

    pub(super) fn add_one(
        &mut self,
        hash: ItemHash,
        observer: &mut impl FilterObserver,
    ) -> Result<bool, Error> {
        if self.check_one(hash) {
            return Ok(false);
        }
        if self.newest().room() == 0 {
            self.grow(observer)?;
        }
        let newest = self.chain.len() - 1;
        self.chain[newest].add(hash);
        observer.added(SubFilterId::of(newest), self.chain[newest].count, &[hash], &[true]);
        Ok(true)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Filter")
            .field("error_rate", &self.error_rate())
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}
