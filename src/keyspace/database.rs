//! One database's keys within one shard.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use parking_lot::Mutex;

use super::key::{HashedKey, Key};
use super::table::{Entry, Table};
use crate::config::Db;

#[derive(Default)]
pub struct Database {
    table: Table,
    /// The keys that expire, ordered by deadline.
    deadlines: BTreeSet<(u64, Key)>,
    /// For the mean TTL in `INFO`.
    deadline_sum: u128,
    /// The keys of windowed filters, ordered by when their oldest generation expires.
    window_deadlines: BTreeSet<(u64, Key)>,
    /// The sum of [`Key::heap_cost`] over all keys.
    key_heap_cost: u64,
    /// Has its own lock, so that a snapshot can advance it under the shard's read lock.
    key_snapshot: Mutex<KeySnapshot>,
}

/// The keys that existed when a snapshot started, and that it has not taken yet.
///
/// New keys are appended to the table, so the snapshot's keys are those at indexes below
/// `remaining`. Starting a snapshot only sets that number, however many keys there are. Removing
/// one of these keys moves a copy of its entry to `removed`.
#[derive(Default)]
struct KeySnapshot {
    /// The database's number when the snapshot started, which a swap may have changed since.
    db: Db,
    remaining: usize,
    removed: Vec<(Key, Entry)>,
    /// The table that `remaining` refers to, if the database has been flushed or replaced since.
    flushed: Option<Table>,
}

impl Database {
    #[inline]
    pub fn table(&self) -> &Table {
        &self.table
    }

    #[inline]
    pub fn get(&self, key: HashedKey<'_>) -> Option<&Entry> {
        self.table.get(key).map(|(_, entry)| entry)
    }

    /// Whether dropping this would free nothing.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty() && self.deadlines.is_empty() && self.window_deadlines.is_empty()
    }

    pub fn keys_with_deadline(&self) -> usize {
        self.deadlines.len()
    }

    pub fn deadline_sum(&self) -> u128 {
        self.deadline_sum
    }

    pub fn key_heap_cost(&self) -> u64 {
        self.key_heap_cost
    }

    pub fn first_expired(&self, now: u64) -> Option<&Key> {
        self.deadlines.first().filter(|(deadline, _)| *deadline < now).map(|(_, key)| key)
    }

    pub fn first_window_due(&self, now: u64) -> Option<&Key> {
        self.window_deadlines.first().filter(|(time, _)| *time <= now).map(|(_, key)| key)
    }

    /// Updates the index of window deadlines. Call whenever a value's `window_deadline` has
    /// changed.
    pub fn move_window_deadline(&mut self, key: &[u8], from: Option<u64>, to: Option<u64>) {
        let Some((key, _)) = self.table.get(HashedKey::new(key)) else { return };
        if let Some(time) = from {
            self.window_deadlines.remove(&(time, key.clone()));
        }
        self.window_deadlines.extend(to.map(|time| (time, key.clone())));
    }

    /// The key must be absent.
    pub fn insert(&mut self, key: HashedKey<'_>, entry: Entry) {
        let (deadline, window_deadline) = (entry.deadline, entry.value.read().window_deadline());
        self.key_heap_cost += Key::heap_cost(key.bytes);
        let owned_key = self.table.push(key, entry);
        if deadline.is_some() || window_deadline.is_some() {
            let owned_key = owned_key.clone();
            self.index_deadline(&owned_key, deadline);
            self.window_deadlines.extend(window_deadline.map(|time| (time, owned_key)));
        }
    }

    /// Like [`Self::insert`], but nothing of the entry expires until its deadline is set again. The
    /// key must be short enough to lie inline.
    pub fn insert_unindexed(&mut self, key: &[u8], entry: Entry) {
        self.table.push(HashedKey::new(key), entry);
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        let table = &mut self.table;
        let key_snapshot = self.key_snapshot.get_mut();
        let mut index = table.position_of(HashedKey::new(key))?;
        if index < key_snapshot.remaining && key_snapshot.flushed.is_none() {
            key_snapshot.remaining -= 1;
            table.swap(index, key_snapshot.remaining);
            index = key_snapshot.remaining;
            key_snapshot.removed.extend(
                table.iter_from(index).take(1).map(|(key, entry)| (key.clone(), entry.clone())),
            );
        }
        let (owned_key, entry) = table.swap_remove(index);
        self.unindex_deadline(&owned_key, entry.deadline);
        if let Some(time) = entry.value.read().window_deadline() {
            self.window_deadlines.remove(&(time, owned_key));
        }
        self.key_heap_cost -= Key::heap_cost(key);
        Some(entry)
    }

    /// Returns whether the key exists. The entry keeps its index, which a key snapshot relies on.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<NonZeroU64>) -> bool {
        let Some((key, entry)) = self.table.get_mut(HashedKey::new(key)) else {
            return false;
        };
        let key = key.clone();
        let old = std::mem::replace(&mut entry.deadline, deadline);
        self.unindex_deadline(&key, old);
        self.index_deadline(&key, deadline);
        true
    }

    /// Replaces this database, and returns the old one for the caller to drop. A key snapshot in
    /// progress keeps the old table.
    pub fn replace(&mut self, replacement: Self) -> Self {
        let mut old = std::mem::replace(self, replacement);
        let mut key_snapshot = std::mem::take(old.key_snapshot.get_mut());
        if key_snapshot.remaining > 0 && key_snapshot.flushed.is_none() {
            key_snapshot.flushed = Some(std::mem::take(&mut old.table));
        }
        *self.key_snapshot.get_mut() = key_snapshot;
        old
    }

    pub fn begin_key_snapshot(&self, db: Db) {
        *self.key_snapshot.lock() =
            KeySnapshot { db, remaining: self.table.len(), ..KeySnapshot::default() };
    }

    pub fn number_in_key_snapshot(&self) -> Db {
        self.key_snapshot.lock().db
    }

    /// Takes up to `max_keys` keys of the key snapshot, or all that have been removed since the
    /// last call. Returns no keys once all are taken. A flushed table is returned with its last
    /// keys, so that the caller can drop it after unlocking.
    pub fn next_snapshot_keys(&self, max_keys: usize) -> (Vec<(Key, Entry)>, Option<Table>) {
        let KeySnapshot { remaining, removed, flushed, .. } = &mut *self.key_snapshot.lock();
        if !removed.is_empty() {
            return (std::mem::take(removed), None);
        }
        let range = remaining.saturating_sub(max_keys)..*remaining;
        *remaining = range.start;
        let entries =
            flushed.as_ref().unwrap_or(&self.table).iter_from(range.start).take(range.len());
        (
            entries.map(|(key, entry)| (key.clone(), entry.clone())).collect(),
            flushed.take_if(|_| *remaining == 0),
        )
    }

    fn index_deadline(&mut self, key: &Key, deadline: Option<NonZeroU64>) {
        if let Some(deadline) = deadline {
            self.deadlines.insert((deadline.get(), key.clone()));
            self.deadline_sum += u128::from(deadline.get());
        }
    }

    fn unindex_deadline(&mut self, key: &Key, deadline: Option<NonZeroU64>) {
        if let Some(deadline) = deadline
            && self.deadlines.remove(&(deadline.get(), key.clone()))
        {
            self.deadline_sum -= u128::from(deadline.get());
        }
    }
}
