//! Visiting every key of a database in steps that are too short for other clients to notice.
//!
//! The shard may be unlocked between two steps. An entry only ever moves to a lower position of its
//! table, and a walk goes downwards. So it misses no key that stays, but may visit one twice.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::guard::{ShardGuard, WriteEffects};
use super::key::Key;
use super::table::Entry;
use super::{Keyspace, LockMode, ShardSet};
use crate::config::Db;
use crate::memory::prefetch;

/// A step is bounded by time, since a long name or a long chain makes one key a thousand times slower.
const STEP_TIME: Duration = Duration::from_micros(100);
/// How many entries are visited between two looks at the clock, while the next ones are prefetched.
const BLOCK_ENTRIES: usize = 16;

pub struct Walk {
    db: Db,
    shard: usize,
    /// The entries from this position on have been visited.
    end: usize,
}

impl Walk {
    pub fn new(db: Db) -> Self {
        Self { db, shard: 0, end: usize::MAX }
    }

    /// The shard that the next step needs locked, unless the walk is over.
    pub fn shard(&self) -> Option<ShardSet> {
        ShardSet::each_shard().nth(self.shard)
    }

    /// Visits some more keys that have not expired.
    pub fn step(&mut self, guard: &ShardGuard<'_>, mut visit: impl FnMut(&Key, &Entry)) {
        let table = guard.data(self.shard).databases[usize::from(self.db)].table();
        let block_before = |end: usize| {
            table.iter_from(end.saturating_sub(BLOCK_ENTRIES)).take(end.min(BLOCK_ENTRIES))
        };
        let started = Instant::now();
        self.end = self.end.min(table.len());
        while self.end > 0 {
            let block = block_before(self.end);
            self.end = self.end.saturating_sub(BLOCK_ENTRIES);
            block_before(self.end).for_each(|(_, entry)| prefetch(Arc::as_ptr(&entry.value)));
            block
                .filter(|(_, entry)| guard.is_live(entry))
                .for_each(|(key, entry)| visit(key, entry));
            if started.elapsed() >= STEP_TIME {
                return;
            }
        }
        (self.shard, self.end) = (self.shard + 1, usize::MAX);
    }
}

/// Walks through all databases. It waits for shards as long as it takes, so it is not for a thread
/// that serves connections.
pub fn walk_all(keyspace: &Keyspace, mut visit: impl FnMut(Db, &Key, &Entry)) {
    let effects = &mut WriteEffects::default();
    for db in keyspace.databases() {
        let mut walk = Walk::new(db);
        while let Some(shard) = walk.shard() {
            let guard = ShardGuard::lock(keyspace, shard, LockMode::Read, effects);
            walk.step(&guard, |key, entry| visit(db, key, entry));
        }
    }
}
