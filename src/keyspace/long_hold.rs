//! Shards that will stay locked for long, such as those of a slow script.
//!
//! A thread that serves connections must not wait for such a shard, and no thread may wait for one
//! while it holds others, except in `ShardGuard::extend_to_all`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::key::SHARDS;
use super::shard::ShardSet;

pub struct LongHolds {
    /// The number of long holds on each shard. Readers can share one.
    counts: [AtomicU32; SHARDS],
    /// A bit for each shard that a writer has failed to lock since its long holds began.
    wanted: AtomicU64,
}

impl Default for LongHolds {
    fn default() -> Self {
        Self { counts: [const { AtomicU32::new(0) }; SHARDS], wanted: 0.into() }
    }
}

impl LongHolds {
    pub fn includes(&self, shard: usize) -> bool {
        self.counts[shard].load(Relaxed) > 0
    }

    pub fn note_waiting_writer(&self, shard: usize) {
        self.wanted.fetch_or(1 << shard, Relaxed);
    }

    /// Whether a writer waits for a long hold on any of `shards`.
    #[inline]
    pub fn has_waiting_writer(&self, shards: ShardSet) -> bool {
        ShardSet(shards.0 & self.wanted.load(Relaxed)).indexes().any(|shard| self.includes(shard))
    }

    fn end(&self, shard: usize) {
        if self.counts[shard].fetch_sub(1, Relaxed) == 1 {
            self.wanted.fetch_and(!(1 << shard), Relaxed);
        }
    }
}

/// Announces, until it is dropped, that a guard keeps its shards for long.
pub struct LongHold<'a> {
    holds: &'a LongHolds,
    shards: ShardSet,
}

impl<'a> LongHold<'a> {
    pub fn begin(holds: &'a LongHolds, shards: ShardSet) -> Self {
        shards.indexes().for_each(|shard| _ = holds.counts[shard].fetch_add(1, Relaxed));
        Self { holds, shards }
    }
}

impl Drop for LongHold<'_> {
    fn drop(&mut self) {
        self.shards.indexes().for_each(|shard| self.holds.end(shard));
    }
}
