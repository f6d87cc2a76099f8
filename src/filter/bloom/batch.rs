//! Checking and adding many items at once in the native layout.
//!
//! A large filter is slow because each probe misses the cache. A batch overlaps those misses by
//! taking its items in *blocks*, and making one pass over a block for each sub-filter:
//!
//! - [`BatchBuffers::start_block`] hashes the items. They are all *pending*: their answer is not
//!   known yet.
//! - [`BatchBuffers::mark_present`] looks the pending items up in some sub-filters, and answers
//!   those that it finds. That completes a check.
//! - For an add, [`BatchBuffers::fill`] then sets the bits of the items that are still pending in
//!   the newest sub-filter, until that is full.
//!
//! A batch produces exactly the answers and the bits that its items would produce one by one.

use super::kernel::{self, Kernel, KernelJob};
use super::pass::Probe;
use super::sub_filter::{FillCount, SubFilter};
use super::sweep::{self, Candidate, SWEEP_WIDTH};
use crate::filter::error::Error;
use crate::filter::hash::{ItemHash, ToHash};

/// How many items are hashed and probed together: enough to overlap many cache misses, and few
/// enough for the buffers to stay in the cache.
pub const BLOCK_ITEMS: usize = 1_024;

/// Working memory for batches, kept so that a batch allocates nothing.
#[derive(Default)]
pub struct BatchBuffers {
    /// The hash of each item of the current block.
    pub(super) hashes: Vec<ItemHash>,
    /// The block's items that have not been found or added yet, in order.
    pub(super) pending: Vec<Probe>,
    /// Working space for the pending items that one sub-filter contains.
    pub(super) matches: Vec<Probe>,
    candidates: Vec<Candidate>,
    /// Working space for the bits that items are about to set in a classic layout.
    pub(super) positions: Vec<u64>,
}

/// The filter could not grow during a batch. From `first_failed` on, the items that are marked as
/// new were not added; the others were already present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GrowthFailure {
    /// The index in the batch of the first item that could not be added.
    pub first_failed: usize,
    pub error: Error,
}

impl GrowthFailure {
    /// The same failure, in a batch that has `items` more before this part.
    pub(super) fn after(self, items: usize) -> Self {
        Self { first_failed: items + self.first_failed, ..self }
    }
}

/// What a batch does, which decides the answer for an item that is already present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    /// The answer is "found", so `true`.
    Check,
    /// The answer is "not new", so `false`.
    Add,
}

impl Operation {
    /// Answers the items that a sub-filter contains, and takes them out of `pending` where needed.
    #[inline(always)]
    pub(super) fn answer(
        self,
        present: &[Probe],
        pending: &mut Vec<Probe>,
        answers: &mut [bool],
        is_last: bool,
    ) {
        let if_present = self == Self::Check;
        for probe in present {
            answers[probe.item] = if_present;
        }
        // An add must not insert an item that was found. A check may probe a few found items again,
        // which is cheaper than removing them.
        let must_remove = match self {
            Self::Check => !is_last && present.len() > pending.len() / 16,
            Self::Add => !present.is_empty(),
        };
        if present.len() == pending.len() {
            pending.clear();
        } else if must_remove {
            pending.retain(|probe| answers[probe.item] != if_present);
        }
    }
}

impl BatchBuffers {
    pub fn memory(&self) -> usize {
        self.hashes.capacity() * size_of::<ItemHash>()
            + (self.pending.capacity() + self.matches.capacity()) * size_of::<Probe>()
            + self.candidates.capacity() * size_of::<Candidate>()
            + self.positions.capacity() * size_of::<u64>()
    }

    /// Sets the bits of all `hashes`, regardless of the sub-filter's capacity. Leaves its count
    /// alone.
    pub(super) fn set_all(&mut self, sub_filter: &mut SubFilter, hashes: &[ItemHash]) {
        let mut new = [false; BLOCK_ITEMS];
        for hashes in hashes.chunks(BLOCK_ITEMS) {
            hashes.clone_into(&mut self.hashes);
            self.reset_pending();
            self.fill(sub_filter, u64::MAX, &mut new);
        }
    }

    /// Hashes the next `count` items, and makes them all pending.
    #[inline(always)]
    pub(super) fn start_block(
        &mut self,
        seed: u64,
        items: &mut impl Iterator<Item = impl ToHash>,
        count: usize,
    ) {
        self.hashes.resize(count, ItemHash::default());
        self.hashes.iter_mut().zip(items).for_each(|(hash, item)| *hash = item.hash(seed));
        self.reset_pending();
    }

    /// Writes the answer of each pending item that one of `sub_filters` contains. The other answers
    /// are left alone, and must have been set to the opposite value.
    ///
    /// After an add's pass, exactly the items that were not found are pending. After a check's
    /// pass, some found items may be pending too.
    #[inline(always)]
    pub(super) fn mark_present(
        &mut self,
        sub_filters: &[SubFilter],
        answers: &mut [bool],
        operation: Operation,
    ) {
        kernel::run(MarkPresent { sub_filters, buffers: self, answers, operation });
    }

    /// Sets the bits of the pending items in order, until `room` of them have been new. The caller
    /// must update the sub-filter's count and remove the processed items from `pending`.
    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        sub_filter: &mut SubFilter,
        room: u64,
        new: &mut [bool],
    ) -> FillCount {
        kernel::run(Fill { sub_filter, buffers: self, room, new })
    }

    /// Like [`Self::reset_pending`], for a classic layout, which has no regions.
    pub(super) fn make_all_pending(&mut self) {
        self.pending.clear();
        self.pending.extend((0..self.hashes.len()).map(|item| Probe { word: 0, item }));
    }

    #[inline(always)]
    fn reset_pending(&mut self) {
        self.pending.clear();
        self.pending.extend(
            self.hashes.iter().enumerate().map(|(item, hash)| Probe { word: hash.word(0), item }),
        );
    }
}

/// The loop of [`BatchBuffers::mark_present`].
struct MarkPresent<'a> {
    sub_filters: &'a [SubFilter],
    buffers: &'a mut BatchBuffers,
    answers: &'a mut [bool],
    operation: Operation,
}

impl KernelJob for MarkPresent<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, kernel: impl Kernel) {
        let BatchBuffers { hashes, pending, matches, candidates, .. } = self.buffers;
        let mut rest = self.sub_filters;
        let mut width = 1;
        // The newest sub-filter is usually the largest, and so the likeliest to contain an item.
        while !rest.is_empty() && !pending.is_empty() {
            let is_written = |sub_filter: &&SubFilter| !sub_filter.storage.has_unwritten_pages();
            let count = rest.iter().rev().take(width).take_while(is_written).count().max(1);
            let newest;
            (rest, newest) = rest.split_at(rest.len() - count);
            let present = match newest {
                [only] => only.find_present(kernel, hashes, pending, matches),
                _ => sweep::find_present(kernel, newest, hashes, pending, candidates, matches),
            };
            // While many items are found, removing them after each sub-filter beats a sweep.
            width = if present.len() <= pending.len() / 16 { SWEEP_WIDTH } else { 1 };
            self.operation.answer(present, pending, self.answers, rest.is_empty());
        }
    }
}

/// The loop of [`BatchBuffers::fill`].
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
        let BatchBuffers { hashes, pending, .. } = self.buffers;
        self.sub_filter.set_bits(kernel, hashes, pending, self.room, self.new)
    }
}
