//! `WATCH`: noticing that a key has changed.

use std::collections::hash_map::Entry;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;
use parking_lot::Mutex;

use super::key::Key;
use super::{ShardGuard, ShardSet, Table};
use crate::config::Db;

/// What a watched key costs beside its name: an entry in each of two tables.
const WATCH_OVERHEAD: usize = 256;

/// The database in which a name is watched, and the flag to raise.
type Watcher = (Db, Arc<AtomicBool>);

/// The watches on one shard's keys. They have their own lock, so that ending one needs no shard;
/// the shard's lock orders the start of a watch against writes.
#[derive(Default)]
pub(super) struct Watchers {
    any: AtomicBool,
    flags: Mutex<AHashMap<Key, Vec<Watcher>>>,
}

impl Watchers {
    #[inline]
    pub fn mark_dirty(&self, db: Db, key: &[u8]) {
        if self.any.load(Relaxed)
            && let Some(flags) = self.flags.lock().get(key)
        {
            mark_all_dirty(db, flags);
        }
    }

    /// Trips the watches on keys that `table` holds.
    pub fn mark_present_dirty(&self, db: Db, table: &Table) {
        for (_, flags) in self.flags.lock().iter().filter(|(key, _)| table.contains_key(*key)) {
            mark_all_dirty(db, flags);
        }
    }
}

fn mark_all_dirty(db: Db, flags: &[Watcher]) {
    flags
        .iter()
        .filter(|(watched, _)| *watched == db)
        .for_each(|(_, flag)| flag.store(true, Relaxed));
}

/// One client's watched keys. Dropping it ends the watch.
#[derive(Default)]
pub struct Watch {
    dirty: Arc<AtomicBool>,
    keys: AHashMap<(Db, Key), Arc<Watchers>>,
    shards: ShardSet,
    first_deadline: Option<NonZeroU64>,
    memory: usize,
}

impl Watch {
    pub fn cost(name: &[u8]) -> usize {
        name.len() + WATCH_OVERHEAD
    }

    pub fn add(&mut self, guard: &ShardGuard<'_>, db: Db, name: &[u8]) {
        let Entry::Vacant(slot) = self.keys.entry((db, Key::new(name))) else { return };
        let watchers = &guard.keyspace.shards[guard.shard_index(name)].watchers;
        let mut flags = watchers.flags.lock();
        flags.entry(slot.key().1.clone()).or_default().push((db, self.dirty.clone()));
        watchers.any.store(true, Relaxed);
        slot.insert(watchers.clone());
        let deadline = guard.get(db, name).and_then(|entry| entry.deadline);
        self.first_deadline = self.first_deadline.into_iter().chain(deadline).min();
        self.shards = self.shards.with(guard.keyspace.shard_of(name));
        self.memory += Self::cost(name);
    }

    /// The shards to hold while asking [`is_dirty`](Self::is_dirty).
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    pub fn is_dirty(&self, guard: &ShardGuard<'_>) -> bool {
        self.dirty.load(Relaxed)
            || self.first_deadline.is_some_and(|deadline| deadline.get() < guard.now())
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
            let mut flags = watchers.flags.lock();
            if let Entry::Occupied(mut slot) = flags.entry(key) {
                slot.get_mut().retain(|(_, flag)| !Arc::ptr_eq(flag, &self.dirty));
                if slot.get().is_empty() {
                    slot.remove();
                }
            }
            if flags.is_empty() {
                flags.shrink_to_fit();
                watchers.any.store(false, Relaxed);
            }
        }
    }
}
