//! Looking at keys. An expired key is hidden here, and removed by a writer.

use indexmap::map::RawEntryApiV1;
use smallvec::SmallVec;

use super::database::{Entry, Table};
use super::key::HashedKey;
use super::{Keyspace, LockMode, POSITIONS_PER_SHARD, SHARDS, ShardGuard, ShardSet, WriteEffects};
use crate::config::Db;
use crate::memory::prefetch;

/// The most keys that [`ShardGuard::prefetch`] takes.
pub const PREFETCH_WINDOW: usize = 128;

/// A scan goes through a shard in at most this many calls, which keeps all of it linear.
const MOST_SCAN_PASSES: u64 = 64;

#[derive(Clone, Copy, Default)]
pub struct DatabaseStats {
    /// As in Redis, this includes expired keys that have not been removed yet.
    pub keys: usize,
    pub with_deadline: usize,
    pub mean_ttl: u64,
}

fn named<'k>(
    keys_and_items: impl Iterator<Item = (&'k [u8], &'k [u8])>,
) -> SmallVec<[(HashedKey<'k>, &'k [u8]); PREFETCH_WINDOW]> {
    keys_and_items.map(|(key, item)| (HashedKey::new(key), item)).collect()
}

impl Keyspace {
    /// Like [`ShardGuard::prefetch`], under a hold of its own.
    pub fn prefetch<'k>(
        &self,
        db: Db,
        keys_and_items: impl Iterator<Item = (&'k [u8], &'k [u8])>,
        effects: &mut WriteEffects,
    ) {
        let searches = named(keys_and_items);
        let shards = searches.iter().fold(0, |shards, (name, _)| shards | 1 << name.shard());
        self.lock(ShardSet(shards), LockMode::Read, effects).prefetch_named(db, &searches);
    }
}

impl ShardGuard<'_> {
    #[inline]
    pub fn get(&self, db: Db, key: &[u8]) -> Option<&Entry> {
        self.entry(db, key).filter(|entry| self.is_live(entry))
    }

    #[inline]
    pub(super) fn is_live(&self, entry: &Entry) -> bool {
        entry.deadline.is_none_or(|deadline| deadline.get() >= self.now())
    }

    /// Starts to load what adding or checking each item under its key will touch.
    pub fn prefetch<'k>(&self, db: Db, keys_and_items: impl Iterator<Item = (&'k [u8], &'k [u8])>) {
        self.prefetch_named(db, &named(keys_and_items));
    }

    /// A key leads to its lines through several cache misses, each waiting for the last. Taking
    /// one step for all keys before the next lets the misses of different keys overlap.
    fn prefetch_named(&self, db: Db, searches: &[(HashedKey<'_>, &[u8])]) {
        let mut found = SmallVec::<[_; PREFETCH_WINDOW]>::new();
        for &(name, item) in searches {
            // Comparing keys would wait for the entry. A rare wrong guess only wastes a prefetch.
            let table = self.database(db, name).table().raw_entry_v1();
            if let Some((key, entry)) = table.from_hash(name.hash, |_| true) {
                prefetch(key);
                prefetch(entry);
                prefetch(std::ptr::from_ref(entry).wrapping_add(1).wrapping_byte_sub(1));
                found.push((entry, item));
            }
        }
        found.iter().for_each(|(entry, _)| entry.value.prefetch());
        found.iter().for_each(|(entry, item)| entry.value.read().prefetch(item));
    }

    // What follows needs all shards.

    /// Each shard's part of a database.
    pub fn tables(&self, db: Db) -> impl Iterator<Item = &Table> + Clone {
        self.all_shards().map(move |data| data.databases[usize::from(db)].table())
    }

    pub fn keys(&self, db: Db) -> impl Iterator<Item = &[u8]> + Clone {
        let entries = self.tables(db).flat_map(|table| table.iter());
        entries.filter(|(_, entry)| self.is_live(entry)).map(|(key, _)| &**key)
    }

    pub fn census(&self, db: Db) -> DatabaseStats {
        let (mut census, mut deadline_sum) = (DatabaseStats::default(), 0);
        for data in self.all_shards() {
            let database = &data.databases[usize::from(db)];
            let (with_deadline, sum) = database.deadlines();
            census.keys += database.table().len();
            census.with_deadline += with_deadline;
            deadline_sum += sum;
        }
        let mean_deadline = deadline_sum.checked_div(census.with_deadline as u128).unwrap_or(0);
        DatabaseStats { mean_ttl: (mean_deadline as u64).saturating_sub(self.now()), ..census }
    }

    pub fn changes(&self) -> u64 {
        self.all_shards().map(|data| data.changes).sum()
    }

    pub fn expired_keys(&self) -> u64 {
        self.all_shards().map(|data| data.expired).sum()
    }

    pub fn random_key(&self, db: Db) -> Option<&[u8]> {
        let mut index = fastrand::usize(..self.census(db).keys.max(1));
        for table in self.tables(db) {
            match table.get_index(index) {
                Some((key, entry)) if self.is_live(entry) => return Some(key),
                Some(_) => break,
                None => index -= table.len(),
            }
        }
        self.keys(db).next()
    }

    /// Visits about `count` keys from `cursor` on, and returns the next cursor, or 0 at the end.
    ///
    /// A cursor is a position in the order of the names' hashes, so a key is found even if its
    /// filter is replaced meanwhile. The price is a pass over one shard's names for each call.
    pub fn scan<'s>(
        &'s self,
        db: Db,
        mut cursor: u64,
        mut count: u64,
        mut visit: impl FnMut(&'s [u8], &Entry),
    ) -> u64 {
        for table in self.tables(db).skip((cursor / POSITIONS_PER_SHARD) as usize) {
            let keys = table.len() as u64;
            let width = count.min(keys).max(1) * (POSITIONS_PER_SHARD / keys.max(1) + 1);
            let shard_end = (cursor + 1).next_multiple_of(POSITIONS_PER_SHARD);
            let stretch =
                cursor..shard_end.min(cursor + width.max(POSITIONS_PER_SHARD / MOST_SCAN_PASSES));
            for (key, entry) in
                table.iter().filter(|(key, _)| stretch.contains(&HashedKey::new(key).position()))
            {
                count = count.saturating_sub(1);
                if self.is_live(entry) {
                    visit(key, entry);
                }
            }
            cursor = stretch.end;
            if cursor < shard_end || count == 0 {
                return cursor % (POSITIONS_PER_SHARD * SHARDS as u64);
            }
        }
        0
    }
}
