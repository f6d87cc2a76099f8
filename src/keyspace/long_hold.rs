//! Shards that will stay locked for long, such as those of a slow script.
//!
//! A thread that serves connections must not wait for such a shard, and no thread may wait for one
//! while it holds others.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::key::SHARDS;
use super::shard::ShardSet;

/// The number of long holds on each shard. Readers can share one.
pub struct LongHolds([AtomicU32; SHARDS]);

impl Default for LongHolds {
    fn default() -> Self {
        Self([const { AtomicU32::new(0) }; SHARDS])
    }
}

impl LongHolds {
    pub fn includes(&self, shard: usize) -> bool {
        self.0[shard].load(Relaxed) > 0
    }
}

/// Announces, from [`Self::begin`] until it is dropped, that a guard keeps its shards for long.
pub struct LongHold {
    holds: Arc<LongHolds>,
    shards: ShardSet,
    has_begun: bool,
}

impl LongHold {
    pub(super) fn new(holds: &Arc<LongHolds>, shards: ShardSet) -> Self {
        Self { holds: holds.clone(), shards, has_begun: false }
    }

    pub fn begin(&mut self) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.shards.indexes().for_each(|shard| _ = self.holds.0[shard].fetch_add(1, Relaxed));
        }
    }
}

impl Drop for LongHold {
    fn drop(&mut self) {
        if self.has_begun {
            self.shards.indexes().for_each(|shard| _ = self.holds.0[shard].fetch_sub(1, Relaxed));
        }
    }
}
