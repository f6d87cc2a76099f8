//! Checks and adds across the whole chain, for one item or for many.
//!
//! A batch gives exactly the answers and the bits of its items taken one by one.

use super::kernel::{self, Kernel, KernelJob};
use super::sub_filter::{FillCount, Probe, SubFilter};
use crate::filter::error::Error;
use crate::filter::hash::{ItemHash, ToHash};

/// Items hashed and probed together: enough to keep memory busy, few enough to stay in the cache.
pub const BLOCK_ITEMS: usize = 1_024;

/// Working memory for batches, kept so that a batch allocates nothing.
#[derive(Default)]
pub struct BatchBuffers {
    pub(super) hashes: Vec<ItemHash>,
    /// The block's items that no sub-filter has claimed yet, in order.
    pub(super) pending: Vec<Probe>,
    matches: Vec<Probe>,
}

/// The filter could not grow: from item `from` on, those marked as new were not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GrowthFailure {
    pub first_failed: usize,
    pub error: Error,
}

/// What a batch does, which decides the answer for an item that is already present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    /// The answer is "found", so `true`.
    Check,
    /// The answer is "not new", so `false`.
    Add,
}

impl BatchBuffers {
    pub fn memory(&self) -> usize {
        self.hashes.capacity() * size_of::<ItemHash>()
            + (self.pending.capacity() + self.matches.capacity()) * size_of::<Probe>()
    }

    /// Sets the bits of all `hashes`, whatever the sub-filter holds already.
    pub(super) fn set_all(&mut self, sub_filter: &mut SubFilter, hashes: &[ItemHash]) {
        let mut new = [false; BLOCK_ITEMS];
        for hashes in hashes.chunks(BLOCK_ITEMS) {
            hashes.clone_into(&mut self.hashes);
            self.reset_pending();
            self.fill(sub_filter, u64::MAX, &mut new);
        }
    }

    /// Hashes the next `count` items, and opens them all.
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

    /// See [`MarkHeld`].
    #[inline(always)]
    pub(super) fn mark_present(
        &mut self,
        sub_filters: &[SubFilter],
        answers: &mut [bool],
        operation: Operation,
    ) {
        kernel::run(MarkPresent { sub_filters, buffers: self, answers, operation });
    }

    /// See [`Fill`].
    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        sub_filter: &mut SubFilter,
        room: u64,
        new: &mut [bool],
    ) -> FillCount {
        kernel::run(Fill { sub_filter, buffers: self, room, new })
    }

    #[inline(always)]
    fn reset_pending(&mut self) {
        self.pending.clear();
        self.pending.extend(
            self.hashes.iter().enumerate().map(|(item, hash)| Probe { word: hash.word(0), item }),
        );
    }
}

/// Answers `if_held` for each open item that one of `sub_filters` holds, and closes it.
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
        let BatchBuffers { hashes, pending, matches, .. } = self.buffers;
        let if_present = self.operation == Operation::Check;
        // The newest is the largest, and the likeliest to hold an item.
        for (index, sub_filter) in self.sub_filters.iter().enumerate().rev() {
            let present = sub_filter.find_present(kernel, hashes, pending, matches);
            for probe in present {
                self.answers[probe.item] = if_present;
            }
            if present.len() == pending.len() {
                return pending.clear();
            }
            // A check may probe a few claimed items again, which is cheaper than taking them out.
            let must_remove = if self.operation == Operation::Check {
                index > 0 && present.len() > pending.len() / 16
            } else {
                !present.is_empty()
            };
            if must_remove {
                pending.retain(|probe| self.answers[probe.item] != if_present);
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
        let BatchBuffers { hashes, pending, .. } = self.buffers;
        self.sub_filter.set_bits(kernel, hashes, pending, self.room, self.new)
    }
}
