//! Removing, renaming and expiring keys. Each change trips its watchers and is recorded for the journal.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use super::database::Database;
use super::key::Key;
use super::{Keyspace, SHARDS, ShardGuard};
use crate::config::{DATABASES, Db};
use crate::filter::Error;
use crate::value::Record;

impl ShardGuard<'_> {
    /// Tells whether the key existed.
    pub fn delete(&mut self, db: Db, key: &[u8]) -> bool {
        self.remove_if_expired(db, key);
        let exists = self.entry(db, key).is_some();
        if exists {
            self.discard(db, key);
            self.changed(db, key, Record::Delete);
        }
        exists
    }

    /// `from` must exist, and differ from `to`. Only a longer name can fail, for its memory.
    pub fn rename(&mut self, db: Db, from: &[u8], to: &[u8]) -> Result<(), Error> {
        let budget = &self.keyspace.budget;
        let freed = Key::heap_cost(from) + self.entry(db, to).map_or(0, |_| Key::heap_cost(to));
        let growth = Key::heap_cost(to).saturating_sub(freed);
        if !budget.try_charge(growth) {
            return Err(Error::OutOfMemory);
        }
        self.move_entry(db, from, to);
        budget.release(growth);
        self.changed(db, from, Record::Rename { to });
        self.touch(db, to, 0);
        Ok(())
    }

    /// The key must exist.
    pub fn set_deadline(&mut self, db: Db, key: &[u8], deadline: Option<NonZeroU64>) {
        self.database_mut(db, key).set_deadline(key, deadline);
        self.changed(db, key, Record::Expire { deadline });
    }

    /// Empties a database. Needs all shards.
    pub fn flush(&mut self, db: Db) {
        let mut removed = 0;
        for shard in 0..SHARDS {
            let table = self.data(shard).databases[usize::from(db)].table();
            if !table.is_empty() {
                removed += table.len() as u64;
                self.keyspace.shards[shard].watchers.mark_present_dirty(db, table);
                self.replace_database(shard, db, Database::default());
            }
        }
        if removed > 0 {
            self.data_mut(0).changes += removed;
            self.record(&[Record::Flush { db }]);
        }
    }

    /// Takes over the keys of [`Keyspace::new_staging`], without recording it. Needs all shards.
    pub fn adopt(&mut self, staging: Keyspace) {
        for (shard, other) in staging.shards.into_iter().enumerate() {
            for (db, database) in (0..).zip(other.data.into_inner().databases) {
                self.replace_database(shard, db, database);
            }
        }
    }

    /// Removes up to `most` expired keys or generations of the one shard that is held, and says
    /// how many.
    pub(super) fn remove_expired(&mut self, most: usize) -> usize {
        let first = |guard: &Self, find: fn(&Database, u64) -> Option<&Key>| {
            let databases = &guard.all_shards().next()?.databases;
            (0..DATABASES)
                .find_map(|db| Some((db as Db, find(&databases[db], guard.now())?.clone())))
        };
        if self.keyspace.is_replica.load(Relaxed) {
            return 0;
        }
        for removed in 0..most {
            if let Some((db, key)) = first(self, Database::first_expired) {
                self.remove_if_expired(db, &key);
            } else if let Some((db, key)) = first(self, Database::first_window_due) {
                self.expire_generations(db, &key);
            } else {
                return removed;
            }
        }
        most
    }

    /// Watchers are not tripped: each knows its key's deadline.
    pub(super) fn remove_if_expired(&mut self, db: Db, key: &[u8]) {
        if self.entry(db, key).is_some_and(|entry| !self.is_live(entry)) {
            self.discard(db, key);
            self.record(&[Record::SelectKey { db, key }, Record::Delete]);
            self.data_mut(self.shard_index(key)).expired += 1;
        }
    }

    /// Tells whether `from` existed.
    pub(super) fn move_entry(&mut self, db: Db, from: &[u8], to: &[u8]) -> bool {
        let entry = self.take(db, from);
        self.discard(db, to);
        let Some(entry) = entry else { return false };
        self.keyspace.budget.charge(Key::heap_cost(to));
        self.database_mut(db, to).insert(to, entry);
        true
    }

    fn changed(&mut self, db: Db, key: &[u8], record: Record<'_>) {
        self.record(&[Record::SelectKey { db, key }, record]);
        self.touch(db, key, 1);
    }

    #[inline]
    pub(super) fn touch(&mut self, db: Db, key: &[u8], changes: u64) {
        let shard = self.shard_index(key);
        self.data_mut(shard).changes += changes;
        self.keyspace.shards[shard].watchers.mark_dirty(db, key);
    }
}
