//! The named filters: shards, expiry, the memory budget, and the record of every change.
//!
//! Locks are taken in this order: shards ascending, then filters, then the journal's buffer.
//! A command locks the shards of its keys, and a writer holds them until its record is appended.
//! Each filter has a lock of its own besides, so that a snapshot can read it without its shard.

mod alter;
mod clock;
mod database;
mod dumps;
mod encode;
mod guard;
mod key;
mod key_snapshot;
mod put;
mod read;
mod replay;
mod stored_value;
mod watch;
mod write;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

pub use alter::ValueAccess;
pub use clock::Clock;
pub use database::{Entry, Table};
pub use encode::encode_metadata;
pub use guard::{LockMode, ShardGuard, WriteEffects};
pub use key_snapshot::SnapshotKeys;
pub use read::PREFETCH_WINDOW;
pub use replay::{Replay, ReplayError};
pub use watch::Watch;

use crate::config::DATABASES;
use crate::memory::Budget;
use database::Database;
use dumps::DumpRegistry;
use key::HashedKey;
use watch::Watchers;

/// As many as a [`ShardSet`] has bits.
const SHARDS: usize = 64;
/// Few enough that a cursor is exact in clients that hold it as a double.
const POSITIONS_PER_SHARD: u64 = 1 << 40;
/// How many keys expire under one hold of a shard.
const EXPIRED_PER_LOCK: usize = 256;
const VISITED_PER_LOCK: usize = 1_024;

/// Where changes go, in the order in which they were made.
pub trait RecordLog: Send + Sync {
    /// Changes only while all shards are held.
    fn is_recording(&self) -> bool;
    /// Appends `records`, which may be none, as one atomic unit. Returns the journal's end.
    fn append(&self, records: &[u8]) -> u64;
}

/// A set of shards. A key lies in the same shard in every database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(u64);

impl ShardSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    /// Each shard by itself.
    pub fn each_shard() -> impl Iterator<Item = Self> {
        (0..SHARDS).map(|index| Self(1 << index))
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Aligned so that the locks of two shards never share a cache line.
#[repr(align(128))]
#[derive(Default)]
struct Shard {
    data: RwLock<ShardData>,
    watchers: Arc<Watchers>,
}

#[derive(Default)]
struct ShardData {
    changes: u64,
    expired: u64,
    databases: [Database; DATABASES],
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
        let (budget, dumps, is_replica) = Default::default();
        Self { shards, budget, log, clock, dumps, is_replica }
    }

    /// An empty keyspace whose contents can later take the place of this one's.
    pub fn new_staging(&self) -> Self {
        let staging = Self::new(self.log.clone(), self.clock.clone());
        Self { budget: self.budget.clone(), ..staging }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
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
            for first in (0..).step_by(VISITED_PER_LOCK) {
                let data = shard.data.read();
                let rest = data.databases[db].table().get_range(first..);
                let Some(rest) = rest.filter(|rest| !rest.is_empty()) else { break };
                rest.values().take(VISITED_PER_LOCK).for_each(&mut visit);
            }
        }
    }

    /// Removes keys and generations whose time has passed, and tells whether some may be left.
    pub fn remove_expired(&self, effects: &mut WriteEffects) -> bool {
        let now = self.clock.now();
        let mut more = false;
        for (index, shard) in self.shards.iter().enumerate() {
            if shard.data.read().databases.iter().any(|database| {
                database.first_expired(now).or(database.first_window_due(now)).is_some()
            }) {
                let removed = self
                    .lock(ShardSet(1 << index), LockMode::Write, effects)
                    .remove_expired(EXPIRED_PER_LOCK);
                more |= removed == EXPIRED_PER_LOCK;
            }
        }
        more
    }
}
