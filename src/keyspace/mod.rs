//! The named filters: shards, expiry, the memory budget, and the record of every change.
//!
//! Locks are taken in this order: shards ascending, then filters, then the journal's buffer.
//! A command locks the shards of its keys, and a writer holds them until its record is appended.
//! Each filter has a lock of its own besides, so that a snapshot can read it without its shard.

mod clock;
mod database;
mod dumps;
mod encode;
mod expiry;
mod guard;
mod key;
mod key_snapshot;
mod prefetch;
mod reader;
mod replay;
mod shard;
mod stored_value;
mod watch;
mod watchers;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use clock::Clock;
pub use database::Entry;
pub use encode::encode_metadata;
pub use expiry::remove_expired;
pub use guard::{LockMode, ShardGuard, WriteEffects};
pub use key_snapshot::{SnapshotKeys, begin_key_snapshot, next_snapshot_keys};
pub use prefetch::{PREFETCH_WINDOW, lock_and_prefetch_items, prefetch_items};
pub use reader::DatabaseReader;
pub use replay::{Replay, ReplayError};
pub use shard::ShardSet;
pub use watch::Watch;
pub use writer::{DatabaseWriter, ValueAccess};

use crate::config::DATABASES;
use crate::filter::Error;
use crate::memory::{Budget, TemporaryCharge};
use dumps::DumpRegistry;
use key::{HashedKey, SHARDS};
use shard::Shard;

const MAX_VISITED_PER_LOCK: usize = 1_024;

/// Where changes go, in the order in which they were made.
pub trait RecordLog: Send + Sync {
    /// Changes only while all shards are held.
    fn is_recording(&self) -> bool;
    /// Appends `records`, which may be none, as one atomic unit. Returns the journal's end.
    fn append(&self, records: &[u8]) -> u64;
}

pub struct Keyspace {
    shards: Box<[Shard]>,
    budget: Arc<Budget>,
    log: Arc<dyn RecordLog>,
    clock: Clock,
    dumps: DumpRegistry,
    /// A replica only hides what has expired, and removes it when its primary has.
    is_replica: AtomicBool,
}

impl Keyspace {
    pub fn new(log: Arc<dyn RecordLog>, clock: Clock) -> Self {
        let shards = (0..SHARDS).map(|_| Shard::default()).collect();
        Self {
            shards,
            budget: Arc::default(),
            log,
            clock,
            dumps: DumpRegistry::default(),
            is_replica: false.into(),
        }
    }

    /// An empty keyspace whose contents can later take the place of this one's.
    pub fn new_staging(&self) -> Self {
        let staging = Self::new(self.log.clone(), self.clock.clone());
        Self { budget: self.budget.clone(), ..staging }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Working memory for as long as the loan is kept.
    pub fn charge_temporarily(&self, bytes: u64) -> Result<TemporaryCharge, Error> {
        TemporaryCharge::take(&self.budget, bytes).ok_or(Error::OutOfMemory)
    }

    pub fn dumps(&self) -> &DumpRegistry {
        &self.dumps
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline]
    pub fn shard_of(&self, key: &[u8]) -> ShardSet {
        ShardSet(1 << HashedKey::new(key).shard())
    }

    /// How many changes have been made since the start.
    pub fn changes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.data.read().changes).sum()
    }

    /// Call while all shards are held.
    pub fn set_replica(&self, is_replica: bool) {
        self.is_replica.store(is_replica, Relaxed);
    }

    /// Visits every filter, a few under each hold. Keys that move meanwhile may be missed.
    pub fn for_each_entry(&self, mut visit: impl FnMut(&Entry)) {
        for (shard, db) in
            self.shards.iter().flat_map(|shard| (0..DATABASES).map(move |db| (shard, db)))
        {
            for first in (0..).step_by(MAX_VISITED_PER_LOCK) {
                let data = shard.data.read();
                let rest = data.databases[db].table().get_range(first..);
                let Some(rest) = rest.filter(|rest| !rest.is_empty()) else { break };
                rest.values().take(MAX_VISITED_PER_LOCK).for_each(&mut visit);
            }
        }
    }
}
