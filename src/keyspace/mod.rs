//! The keys of all databases and their values, split into shards by the hash of the key.
//!
//! - `key`, `stored_value`, `usage`, `index`, `table`, `database`, `watchers` and `shard` hold the
//!   data.
//! - `guard` locks a set of shards, through `locks`, and appends the changes made under it to the
//!   log. `charges` makes sure that those fit in memory and on disk. `long_hold` marks the shards
//!   that are not worth waiting for.
//! - `reader`, `writer`, `watch`, `prefetch`, `expiry`, `key_snapshot` and `replay` work through a
//!   guard. `clock`, `access`, `encode` and `dumps` are helpers.
//! - `claims` and `staging` serve commands that work on large values in steps.
//! - `forecast`, `key_stats`, `walk` and `ranking` serve the search for filters at risk.
//! - `redis_origin` notes how far the keys match a Redis that this server has followed.
//!
//! # Lock order
//!
//! 1. The store's snapshot lock (see `persist`), for those who need it.
//! 2. Shards, in ascending order. A command locks the shards of all its keys at once, and a writer
//!    keeps them until its records are appended to the log.
//! 3. Values. Each has its own lock, so that a snapshot can read it without locking its shard.
//!    Values have no order among themselves: `BF.MERGE` locks several in the order of its
//!    arguments. That cannot deadlock, because a value is write-locked only under its shard's write
//!    lock, and a snapshot locks one value at a time.
//! 4. The log's locks, in the order that `persist::log` gives.
//!
//! The locks of a shard's watchers, of the claims, of the dump registry, of the Redis origin and of
//! large usage counts are leaves: no other lock is taken while one of them is held. Under the lock
//! of a database's key snapshot, only the last of these is taken.

mod access;
mod charges;
mod claims;
mod clock;
mod database;
mod dumps;
mod encode;
mod expiry;
mod forecast;
mod guard;
mod index;
mod key;
mod key_snapshot;
mod key_stats;
mod locks;
mod long_hold;
mod prefetch;
mod ranking;
mod reader;
mod redis_origin;
mod replay;
mod shard;
mod staging;
mod stats;
mod stored_value;
mod table;
mod usage;
mod walk;
mod watch;
mod watchers;
mod writer;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

pub use access::AccessClock;
pub use charges::Charges;
pub use claims::{Claim, Claims};
pub use clock::Clock;
pub use encode::encode_metadata;
pub use expiry::remove_expired;
pub use forecast::{GrowthForecast, is_at_risk};
pub use guard::{ShardGuard, WriteEffects};
pub use key::{HashedKey, Key, KeyHash};
pub use key_snapshot::{SnapshotKeys, begin_key_snapshot, next_snapshot_keys};
pub use key_stats::KeyStats;
pub use locks::LockMode;
pub use prefetch::{
    Lookahead, PREFETCH_LOOKAHEAD, Prepared, lock_and_prefetch_items, prefetch_items, prepare_items,
};
pub use ranking::Ranking;
pub use reader::{DatabaseReader, ScanStep};
pub use replay::{Replay, ReplayError};
pub use shard::ShardSet;
pub use staging::{Reservation, StagedValue};
pub use stats::KeyspaceStats;
pub use stored_value::{KEY_OVERHEAD, StoredValue, key_memory};
pub use table::Entry;
pub use usage::Counter;
pub use walk::{Walk, walk_all};
pub use watch::Watch;
pub use writer::{DatabaseWriter, ValueAccess};

use crate::config::{Db, MAX_DATABASES};
use crate::memory::Budget;
use crate::value::Record;
use dumps::DumpRegistry;
use key::SHARDS;
use long_hold::LongHolds;
use redis_origin::RedisOrigin;
use shard::Shard;

const MAX_VISITED_PER_LOCK: usize = 1_024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "it uses database {number}, but the option databases is {count}; raise that, up to {MAX_DATABASES}"
)]
pub struct NoSuchDatabase {
    number: u64,
    count: usize,
}

/// Receives the records of all changes, in the order in which they were made.
pub trait RecordLog: Send + Sync {
    /// Whether records are needed. The answer changes only while all shards are locked.
    fn is_recording(&self) -> bool;
    /// How many more bytes of log and snapshots fit on the disk.
    fn disk_room(&self) -> u64;
    /// Appends `records` as one atomic unit, unless they are empty. Returns the LSN of the log's
    /// end: the number of bytes appended since the process started. It may take the vector, or
    /// leave anything in it. `budget` tells how large a snapshot can be.
    fn append(&self, records: &mut Vec<u8>, budget: &Budget) -> u64;
}

pub struct Keyspace {
    shards: Box<[Shard]>,
    database_count: usize,
    long_holds: LongHolds,
    claims: Arc<Claims>,
    budget: Arc<Budget>,
    log: Arc<dyn RecordLog>,
    clock: Clock,
    access_clock: Arc<AccessClock>,
    dumps: DumpRegistry,
    redis_origin: RedisOrigin,
    /// The statistics when they could last be read.
    last_stats: Mutex<KeyspaceStats>,
    pinned_bytes: AtomicU64,
    /// A replica only hides expired keys, and removes them when its primary does.
    is_replica: AtomicBool,
    /// So does a primary while it fetches slots from another shard.
    is_expiry_paused: AtomicBool,
    is_closed: AtomicBool,
}

impl Keyspace {
    pub fn new(log: Arc<dyn RecordLog>, clock: Clock, database_count: usize) -> Self {
        let shards = (0..SHARDS).map(|_| Shard::new(database_count)).collect();
        Self {
            shards,
            database_count,
            long_holds: LongHolds::default(),
            claims: Arc::default(),
            budget: Arc::default(),
            log,
            access_clock: AccessClock::new(clock.clone()).into(),
            clock,
            dumps: DumpRegistry::default(),
            redis_origin: RedisOrigin::default(),
            last_stats: Mutex::default(),
            pinned_bytes: 0.into(),
            is_replica: false.into(),
            is_expiry_paused: false.into(),
            is_closed: false.into(),
        }
    }

    /// Returns an empty keyspace that shares this one's budget, log and clocks. Data can be loaded
    /// into it, and then swapped in with [`ShardGuard::adopt`].
    pub fn new_staging(&self) -> Self {
        let staging = Self::new(self.log.clone(), self.clock.clone(), self.database_count);
        Self { budget: self.budget.clone(), access_clock: self.access_clock.clone(), ..staging }
    }

    pub fn databases(&self) -> RangeInclusive<Db> {
        0..=(self.database_count - 1) as Db
    }

    /// Returns the database with this number, if there is one.
    #[inline]
    pub fn database(&self, number: u64) -> Result<Db, NoSuchDatabase> {
        let count = self.database_count;
        if number < count as u64 { Ok(number as Db) } else { Err(NoSuchDatabase { number, count }) }
    }

    #[inline]
    pub fn require_database_of(&self, record: Record<'_>) -> Result<(), NoSuchDatabase> {
        record.required_database().map_or(Ok(()), |db| self.database(db.into()).map(drop))
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    #[inline]
    pub fn claims(&self) -> &Arc<Claims> {
        &self.claims
    }

    pub fn dumps(&self) -> &DumpRegistry {
        &self.dumps
    }

    pub fn redis_origin(&self) -> &RedisOrigin {
        &self.redis_origin
    }

    /// Whether the key is there, even if it has expired. This locks its shard.
    pub fn has_key(&self, db: Db, key: HashedKey<'_>) -> bool {
        self.shards[key.shard()].data.read().databases[usize::from(db)].get(key).is_some()
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline]
    pub fn access_clock(&self) -> &AccessClock {
        &self.access_clock
    }

    #[inline]
    pub fn shard_of(&self, key: &[u8]) -> ShardSet {
        HashedKey::new(key).into()
    }

    /// Notes that this thread begins a large add to the key's shard, and returns whether the last
    /// one there came from another thread.
    pub fn note_large_add(&self, key: HashedKey<'_>) -> bool {
        thread_local!(static MARKER: u8 = const { 0 });
        let this_thread = MARKER.with(|marker| std::ptr::from_ref(marker).addr());
        self.shards[key.shard()].last_adder.swap(this_thread, Relaxed) != this_thread
    }

    /// Returns the number of changes since startup. This locks each shard in turn.
    pub fn changes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.data.read().changes).sum()
    }

    /// A running total of the memory of values that were removed while a snapshot may have needed
    /// them. A flush counts all memory that was in use.
    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes.load(Relaxed)
    }

    /// Call only while all shards are locked.
    pub fn set_replica(&self, is_replica: bool) {
        self.is_replica.store(is_replica, Relaxed);
    }

    /// It takes effect for a shard by the time that this thread has locked that.
    pub fn pause_expiry(&self, is_paused: bool) {
        self.is_expiry_paused.store(is_paused, Relaxed);
    }

    /// Whether long work, such as a slow script, has any shard locked.
    pub fn has_long_hold(&self) -> bool {
        (0..SHARDS).any(|shard| self.long_holds.includes(shard))
    }

    /// Ends the changes that background work makes, for good. Call only while all shards are locked.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// Background work must ask this with its shard locked.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Visits every entry, expired or not, and unlocks the shard between batches. An entry that
    /// moves within its table meanwhile may be missed or visited twice.
    pub fn for_each_entry(&self, mut visit: impl FnMut(&Entry)) {
        for (shard, db) in
            self.shards.iter().flat_map(|shard| (0..self.database_count).map(move |db| (shard, db)))
        {
            for first in (0..).step_by(MAX_VISITED_PER_LOCK) {
                let data = shard.data.read();
                let table = data.databases[db].table();
                if first >= table.len() {
                    break;
                }
                table
                    .iter_from(first)
                    .take(MAX_VISITED_PER_LOCK)
                    .for_each(|(_, entry)| visit(entry));
            }
        }
    }
}
