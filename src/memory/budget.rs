//! The memory that filters and keys may take. It is charged before it is allocated.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use super::allocator::{fragmented_bytes, release_free_pages};

/// Fragmentation up to this many bytes, plus a share of the limit, is not counted against the
/// limit.
const TOLERATED_FRAGMENTATION_BYTES: u64 = 8 << 20;
const TOLERATED_FRAGMENTATION_DIVISOR: u64 = 32;
/// After this much has been released, the next charge first gives those pages back to the system.
const RECLAIM_AFTER_BYTES: u64 = 4 << 20;

/// How far temporary charges may exceed the limit, so that large batches still work on a full
/// server.
const TEMPORARY_HEADROOM_BYTES: u64 = 24 << 20;

/// What the process needs beside filters, client buffers and temporary charges.
const PROCESS_BYTES: u64 = 16 << 20;
/// Client buffers and temporary charges get this much even on a machine that filters have filled.
const MIN_WORKING_BYTES: u64 = 8 << 20;

/// A value this large takes long enough to free that other clients would notice, so it is freed
/// after unlocking.
pub const MIN_DEFERRED_FREE_BYTES: u64 = 1 << 20;

/// Removed values, which stay charged until they are dropped. Freeing much memory is slow, so it is
/// normally done after the locks are released.
pub type Garbage = Vec<Box<dyn Send>>;

/// Counts the bytes in use against a limit.
pub struct Budget {
    used: AtomicU64,
    /// The sum of all live [`TemporaryCharge`]s, which is not part of `used`.
    temporary: AtomicU64,
    /// Memory that deleted values have left between live ones, beyond what is tolerated. It stays
    /// resident, so it counts against the limit until new values of the same size have filled it.
    fragmentation: AtomicU64,
    released_since_reclaim: AtomicU64,
    peak: AtomicU64,
    limit: AtomicU64,
    /// Whether new values are charged for what they hold, instead of for what they reserve.
    overcommits: AtomicBool,
    /// The memory of the machine or container.
    machine: AtomicU64,
    /// The sum of all clients' charges. It has a limit of its own, but shares the machine.
    pub clients: AtomicUsize,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            used: 0.into(),
            temporary: 0.into(),
            fragmentation: 0.into(),
            released_since_reclaim: 0.into(),
            peak: 0.into(),
            limit: u64::MAX.into(),
            overcommits: false.into(),
            machine: u64::MAX.into(),
            clients: 0.into(),
        }
    }
}

impl Budget {
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.used(), Relaxed);
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// A limit below what is in use only stops growth. Nothing is evicted.
    pub fn set_limit(&self, bytes: u64) {
        self.limit.store(bytes, Relaxed);
    }

    pub fn overcommits(&self) -> bool {
        self.overcommits.load(Relaxed)
    }

    /// Existing values stay charged as they are.
    pub fn set_overcommits(&self, overcommits: bool) {
        self.overcommits.store(overcommits, Relaxed);
    }

    pub fn set_machine_memory(&self, bytes: u64) {
        self.machine.store(bytes, Relaxed);
    }

    /// What filters leave of the machine's memory, for client buffers and temporary charges. In a
    /// small container that is less than their limits.
    pub fn room_beside_filters(&self) -> u64 {
        let machine = self.machine.load(Relaxed);
        // More than the machine has is meant for swap, or for filters whose pages stay unwritten.
        if self.limit().max(self.used()) > machine {
            return u64::MAX;
        }
        let taken = PROCESS_BYTES + self.used() + self.fragmentation();
        machine.saturating_sub(taken).max(MIN_WORKING_BYTES)
    }

    /// The most that the machine's memory leaves for all client buffers.
    pub fn room_for_clients(&self) -> u64 {
        let left = self.room_beside_filters().saturating_sub(self.temporary.load(Relaxed));
        left.max(MIN_WORKING_BYTES / 2)
    }

    /// How many more bytes of temporary memory the machine can take now.
    pub fn machine_free(&self) -> u64 {
        let taken = self.temporary.load(Relaxed) + self.clients.load(Relaxed) as u64;
        self.room_beside_filters().saturating_sub(taken)
    }

    /// How many more bytes can be charged now.
    pub fn free(&self) -> u64 {
        self.usable().saturating_sub(self.used())
    }

    pub fn fragmentation(&self) -> u64 {
        self.fragmentation.load(Relaxed)
    }

    /// Gives free pages back to the system, and measures the fragmentation that is left. Call
    /// several times a second.
    pub fn reclaim(&self) {
        // jemalloc skips a purge while another thread's is under way, instead of waiting for it.
        static RECLAIMING: Mutex<()> = Mutex::new(());
        let _only_one = RECLAIMING.lock();
        let released = self.released_since_reclaim.load(Relaxed);
        release_free_pages();
        let tolerated =
            TOLERATED_FRAGMENTATION_BYTES + self.limit() / TOLERATED_FRAGMENTATION_DIVISOR;
        self.fragmentation.store(fragmented_bytes().saturating_sub(tolerated), Relaxed);
        self.released_since_reclaim.fetch_sub(released, Relaxed);
    }

    /// Charges `bytes` if they fit within the limit. A charge of zero bytes always succeeds.
    #[must_use]
    pub fn try_charge(&self, bytes: u64) -> bool {
        let total = self.used().saturating_add(bytes);
        // New values may have filled the gaps since they were measured.
        let may_fit_in_gaps =
            total > self.usable() && total <= self.usable().saturating_add(self.fragmentation());
        if may_fit_in_gaps || self.released_since_reclaim.load(Relaxed) > RECLAIM_AFTER_BYTES {
            self.reclaim();
        }
        let add_if_fits =
            |used: u64| used.checked_add(bytes).filter(|&total| total <= self.usable());
        bytes == 0
            || self
                .used
                .fetch_update(Relaxed, Relaxed, add_if_fits)
                .map(|used| self.peak.fetch_max(used + bytes, Relaxed))
                .is_ok()
    }

    /// Like [`Self::try_charge`], but drops `garbage` first if the bytes do not fit otherwise.
    /// That may stall other clients, which is better than a transaction that deletes a filter and
    /// then cannot create its replacement.
    #[must_use]
    pub fn try_charge_freeing(&self, bytes: u64, garbage: &mut Garbage) -> bool {
        self.try_charge(bytes) || {
            garbage.clear();
            self.try_charge(bytes)
        }
    }

    /// Charges beyond the limit, as long as these bytes alone are within it, and the machine has
    /// room for all.
    #[must_use]
    pub fn try_overdraw(&self, bytes: u64) -> bool {
        let total = self.used().saturating_add(bytes).saturating_add(PROCESS_BYTES);
        let fits = bytes <= self.limit() && total < self.machine.load(Relaxed);
        if fits {
            self.charge(bytes);
        }
        fits
    }

    /// Charges regardless of the limit: for stored data, or where the caller has made room.
    pub fn charge(&self, bytes: u64) {
        self.peak.fetch_max(self.used.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    pub fn release(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
        self.released_since_reclaim.fetch_add(bytes, Relaxed);
    }

    /// Frees `allocation` and releases its `bytes`. If it is large, both happen when `garbage` is
    /// dropped.
    pub fn free_later(
        self: &Arc<Self>,
        bytes: u64,
        allocation: impl Send + 'static,
        garbage: &mut Garbage,
    ) {
        // A tuple drops its fields in order.
        let charged = (allocation, PendingRelease { budget: self.clone(), bytes });
        if bytes >= MIN_DEFERRED_FREE_BYTES {
            garbage.push(Box::new(charged));
        }
    }

    /// How far `used` may rise now. Temporary charges beyond their headroom borrow from the limit.
    fn usable(&self) -> u64 {
        let borrowed = self.temporary.load(Relaxed).saturating_sub(TEMPORARY_HEADROOM_BYTES);
        self.limit().saturating_sub(self.fragmentation() + borrowed)
    }
}

/// Releases its bytes when it is dropped.
struct PendingRelease {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Drop for PendingRelease {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}

/// A charge for working memory that a command needs in proportion to a filter's size. Dropping it
/// releases the charge.
pub struct TemporaryCharge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl TemporaryCharge {
    /// Returns `None` if all temporary charges together would exceed the free memory plus the
    /// headroom.
    pub fn take(budget: &Arc<Budget>, bytes: u64) -> Option<Self> {
        let free = budget
            .limit()
            .saturating_sub(budget.used() + budget.fragmentation())
            .saturating_add(TEMPORARY_HEADROOM_BYTES);
        let add_if_fits =
            |temporary: u64| temporary.checked_add(bytes).filter(|&total| total <= free);
        budget.temporary.fetch_update(Relaxed, Relaxed, add_if_fits).ok()?;
        Some(Self { budget: budget.clone(), bytes })
    }
}

impl Drop for TemporaryCharge {
    fn drop(&mut self) {
        self.budget.temporary.fetch_sub(self.bytes, Relaxed);
    }
}
