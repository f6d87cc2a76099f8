//! `WATCH`: noticing that a key has changed.

use std::collections::hash_map::Entry;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;

use super::key::Key;
use super::watchers::Watchers;
use super::{ShardGuard, ShardSet};
use crate::config::Db;

/// What a watched key costs besides its bytes: an entry in each of two tables.
const WATCH_OVERHEAD: usize = 256;

/// One client's watched keys. Dropping it ends the watch.
#[derive(Default)]
pub struct Watch {
    dirty: Arc<AtomicBool>,
    keys: AHashMap<(Db, Key), Arc<Watchers>>,
    shards: ShardSet,
    /// The watch becomes dirty once this passes, because a watched key has then expired.
    earliest_deadline: Option<NonZeroU64>,
    memory: usize,
}

impl Watch {
    pub fn cost(key: &[u8]) -> usize {
        key.len() + WATCH_OVERHEAD
    }

    pub fn add(&mut self, guard: &ShardGuard<'_>, db: Db, key: &[u8]) {
        let Entry::Vacant(slot) = self.keys.entry((db, Key::new(key))) else { return };
        let watchers = &guard.keyspace.shards[guard.shard_index(key)].watchers;
        watchers.add(db, slot.key().1.clone(), &self.dirty);
        slot.insert(watchers.clone());
        let deadline = guard.get(db, key).and_then(|entry| entry.deadline);
        self.earliest_deadline = self.earliest_deadline.into_iter().chain(deadline).min();
        self.shards = self.shards.with(guard.keyspace.shard_of(key));
        self.memory += Self::cost(key);
    }

    /// Returns the shards to lock while calling [`is_dirty`](Self::is_dirty).
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    pub fn is_dirty(&self, guard: &ShardGuard<'_>) -> bool {
        self.dirty.load(Relaxed)
            || self.earliest_deadline.is_some_and(|deadline| deadline.get() < guard.now())
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    pub fn memory(&self) -> usize {
        self.memory
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for ((_, key), watchers) in self.keys.drain() {
            watchers.remove(key, &self.dirty);
        }
    }
}
