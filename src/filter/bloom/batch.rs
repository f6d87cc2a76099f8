//! Checks and adds across the whole chain, for one item or for many.
//!
//! A batch gives exactly the answers and the bits of its items taken one by one.

use super::chain::Filter;
use super::kernel::{self, Kernel, KernelJob};
use super::observer::FilterObserver;
use super::record::SubFilterId;
use super::sub_filter::{FillCount, Probe, SubFilter};
use crate::filter::error::Error;
use crate::filter::hash::{ItemHash, ToHash};

/// Items hashed and probed together: enough to keep memory busy, few enough to stay in the cache.
pub const BLOCK: usize = 1_024;

/// Working memory for batches, kept so that a batch allocates nothing.
#[derive(Default)]
pub struct BatchBuffers {
    pub(super) hashes: Vec<ItemHash>,
    /// The block's items that no sub-filter has claimed yet, in order.
    open: Vec<Probe>,
    passed: Vec<Probe>,
}

/// The filter could not grow: from item `from` on, those marked as new were not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GrowthFailure {
    pub from: usize,
    pub error: Error,
}

impl Filter {
    /// Says in `found` which of `items` the filter may hold.
    pub(crate) fn check_batch(
        &self,
        mut items: impl Iterator<Item = impl ToHash>,
        found: &mut [bool],
        buffers: &mut BatchBuffers,
    ) {
        if let [found] = found {
            *found = items.next().is_some_and(|item| self.check_one(self.hash(item)));
            return;
        }
        for found in found.chunks_mut(BLOCK) {
            buffers.start_block(self, &mut items, found.len());
            found.fill(false);
            kernel::run(MarkHeld {
                sub_filters: &self.chain,
                buffers,
                answers: found,
                if_held: true,
            });
        }
    }

    /// Adds `items` in order, and says in `new` which the filter did not hold.
    pub(crate) fn add_batch(
        &mut self,
        mut items: impl Iterator<Item = impl ToHash>,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Option<GrowthFailure> {
        if let [new] = new {
            let outcome = self.add_one(self.hash(items.next()?), observer);
            *new = outcome.unwrap_or(true);
            return outcome.err().map(|error| GrowthFailure { from: 0, error });
        }
        let mut failure = None;
        for (block, new) in new.chunks_mut(BLOCK).enumerate() {
            buffers.start_block(self, &mut items, new.len());
            new.fill(true);
            if failure.is_some() {
                kernel::run(MarkHeld {
                    sub_filters: &self.chain,
                    buffers,
                    answers: new,
                    if_held: false,
                });
            } else if let Err(GrowthFailure { from, error }) =
                self.add_block(new, buffers, observer)
            {
                failure = Some(GrowthFailure { from: block * BLOCK + from, error });
            }
        }
        failure
    }

    /// Starts to load the lines of an item that will be asked for shortly.
    pub(crate) fn prefetch(&self, item: &[u8]) {
        self.newest().prefetch(self.hash(item));
    }

    fn add_block(
        &mut self,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Result<(), GrowthFailure> {
        let mut screened = 0;
        loop {
            // Full sub-filters no longer change, so all items can be tested against them at once.
            let newest = self.chain.len() - 1;
            let room = self.chain[newest].room();
            let full = newest + usize::from(room == 0);
            let sub_filters = &self.chain[screened..full];
            kernel::run(MarkHeld { sub_filters, buffers, answers: new, if_held: false });
            screened = full;
            let Some(&Probe { item: from, .. }) = buffers.open.first() else {
                return Ok(());
            };
            if room == 0 {
                self.grow(observer).map_err(|error| GrowthFailure { from, error })?;
                continue;
            }
            let sub_filter = &mut self.chain[newest];
            let taken = kernel::run(Fill { sub_filter, buffers, room, new });
            let range = from..=buffers.open[taken.items - 1].item;
            if taken.new > 0 {
                sub_filter.count += taken.new;
                let hashes = &buffers.hashes[range.clone()];
                observer.added(SubFilterId::of(newest), sub_filter.count, hashes, &new[range]);
            }
            buffers.open.drain(..taken.items);
        }
    }

    pub(super) fn check_one(&self, hash: ItemHash) -> bool {
        self.newest().prefetch(hash);
        self.chain.iter().rev().any(|sub_filter| sub_filter.holds(kernel::Portable, hash))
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

impl BatchBuffers {
    pub fn memory(&self) -> usize {
        self.hashes.capacity() * size_of::<ItemHash>()
            + (self.open.capacity() + self.passed.capacity()) * size_of::<Probe>()
    }

    /// Sets the bits of all `hashes`, whatever the sub-filter holds already.
    pub(super) fn set_all(&mut self, sub_filter: &mut SubFilter, hashes: &[ItemHash]) {
        let mut new = [false; BLOCK];
        for hashes in hashes.chunks(BLOCK) {
            hashes.clone_into(&mut self.hashes);
            self.open_all();
            kernel::run(Fill { sub_filter, buffers: self, room: u64::MAX, new: &mut new });
        }
    }

    /// Hashes the next `count` items, and opens them all.
    #[inline(always)]
    fn start_block(
        &mut self,
        filter: &Filter,
        items: &mut impl Iterator<Item = impl ToHash>,
        count: usize,
    ) {
        self.hashes.resize(count, ItemHash::default());
        self.hashes.iter_mut().zip(items).for_each(|(hash, item)| *hash = filter.hash(item));
        self.open_all();
    }

    #[inline(always)]
    fn open_all(&mut self) {
        self.open.clear();
        self.open.extend(
            self.hashes.iter().enumerate().map(|(item, hash)| Probe { word: hash.word(0), item }),
        );
    }
}

/// Answers `if_held` for each open item that one of `sub_filters` holds, and closes it.
struct MarkHeld<'a> {
    sub_filters: &'a [SubFilter],
    buffers: &'a mut BatchBuffers,
    answers: &'a mut [bool],
    if_held: bool,
}

impl KernelJob for MarkHeld<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, kernel: impl Kernel) {
        let BatchBuffers { hashes, open, passed, .. } = self.buffers;
        // The newest is the largest, and the likeliest to hold an item.
        for (index, sub_filter) in self.sub_filters.iter().enumerate().rev() {
            let held = sub_filter.sieve(kernel, hashes, open, passed);
            for probe in held {
                self.answers[probe.item] = self.if_held;
            }
            if held.len() == open.len() {
                return open.clear();
            }
            // A check may probe a few claimed items again, which is cheaper than taking them out.
            let must_close = if self.if_held {
                index > 0 && held.len() > open.len() / 16
            } else {
                !held.is_empty()
            };
            if must_close {
                open.retain(|probe| self.answers[probe.item] != self.if_held);
            }
        }
    }
}

/// Sets the bits of open items, until `room` of them have been new.
struct Fill<'a> {
    sub_filter: &'a mut SubFilter,
    buffers: &'a mut BatchBuffers,
    room: u64,
    new: &'a mut [bool],
}

impl KernelJob for Fill<'_> {
    type Output = FillCount;

    #[inline(always)]
    fn run(self, kernel: impl Kernel) -> FillCount {
        let BatchBuffers { hashes, open, .. } = self.buffers;
        self.sub_filter.set_bits(kernel, hashes, open, self.room, self.new)
    }
}
