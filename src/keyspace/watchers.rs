//! Who is watching which keys of one shard.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;
use parking_lot::Mutex;

use super::key::{HashedKey, Key};
use super::table::Table;
use crate::config::Db;

/// One client's watch on one key.
struct Watcher {
    db: Db,
    /// Shared with the client's `Watch`.
    dirty: Arc<AtomicBool>,
}

/// The watches on one shard's keys. They have their own lock, so that a watch can end without
/// locking the shard. The shard's lock orders the start of a watch against writes.
#[derive(Default)]
pub struct Watchers {
    /// Lets writes skip the lock while no key is watched.
    has_watchers: AtomicBool,
    by_key: Mutex<AHashMap<Key, Vec<Watcher>>>,
}

impl Watchers {
    pub fn add(&self, db: Db, key: Key, dirty: &Arc<AtomicBool>) {
        let mut by_key = self.by_key.lock();
        by_key.entry(key).or_default().push(Watcher { db, dirty: dirty.clone() });
        self.has_watchers.store(true, Relaxed);
    }

    pub fn remove(&self, key: Key, dirty: &Arc<AtomicBool>) {
        let mut by_key = self.by_key.lock();
        if let Entry::Occupied(mut slot) = by_key.entry(key) {
            slot.get_mut().retain(|watcher| !Arc::ptr_eq(&watcher.dirty, dirty));
            if slot.get().is_empty() {
                slot.remove();
            }
        }
        if by_key.is_empty() {
            by_key.shrink_to_fit();
            self.has_watchers.store(false, Relaxed);
        }
    }

    #[inline]
    pub fn mark_dirty(&self, db: Db, key: &[u8]) {
        if self.has_watchers.load(Relaxed)
            && let Some(watchers) = self.by_key.lock().get(key)
        {
            mark_all_dirty(db, watchers);
        }
    }

    /// Marks dirty the watchers of every key that is in `table`.
    pub fn mark_present_dirty(&self, db: Db, table: &Table) {
        for (_, watchers) in
            self.by_key.lock().iter().filter(|(key, _)| table.get(HashedKey::new(key)).is_some())
        {
            mark_all_dirty(db, watchers);
        }
    }
}

fn mark_all_dirty(db: Db, watchers: &[Watcher]) {
    watchers
        .iter()
        .filter(|watcher| watcher.db == db)
        .for_each(|watcher| watcher.dirty.store(true, Relaxed));
}
