//! Reading a whole database: its keys, their number, and `SCAN`.

use super::ShardGuard;
use super::database::{Entry, Table};
use super::key::{HashedKey, POSITIONS_PER_SHARD, SHARDS};
use crate::config::Db;

/// Each `SCAN` call passes over a whole shard, so this limit keeps a full scan linear in the number
/// of keys.
const MAX_SCAN_CALLS_PER_SHARD: u64 = 64;

#[derive(Clone, Copy, Default)]
pub struct DatabaseStats {
    /// As in Redis, this includes expired keys that have not been removed yet.
    pub keys: usize,
    pub with_deadline: usize,
    pub mean_ttl: u64,
}

/// One database, across all shards. Expired keys are hidden here, and removed by a writer.
#[derive(Clone, Copy)]
pub struct DatabaseReader<'g, 'k> {
    guard: &'g ShardGuard<'k>,
    db: Db,
}

impl<'g, 'k> DatabaseReader<'g, 'k> {
    /// `guard` must have all shards locked.
    pub fn new(guard: &'g ShardGuard<'k>, db: Db) -> Self {
        Self { guard, db }
    }

    /// Returns the database's table in each shard, expired keys included.
    pub fn tables(self) -> impl Iterator<Item = &'g Table> + Clone {
        self.guard.locked_shards().map(move |data| data.databases[usize::from(self.db)].table())
    }

    pub fn keys(self) -> impl Iterator<Item = &'g [u8]> + Clone {
        let entries = self.tables().flat_map(|table| table.iter());
        entries.filter(move |(_, entry)| self.guard.is_live(entry)).map(|(key, _)| &**key)
    }

    pub fn stats(self) -> DatabaseStats {
        let mut stats = DatabaseStats::default();
        let mut deadline_sum = 0;
        for data in self.guard.locked_shards() {
            let database = &data.databases[usize::from(self.db)];
            stats.keys += database.table().len();
            stats.with_deadline += database.keys_with_deadline();
            deadline_sum += database.deadline_sum();
        }
        let mean_deadline = deadline_sum.checked_div(stats.with_deadline as u128).unwrap_or(0);
        DatabaseStats { mean_ttl: (mean_deadline as u64).saturating_sub(self.guard.now()), ..stats }
    }

    pub fn random_key(self) -> Option<&'g [u8]> {
        let mut index = fastrand::usize(..self.stats().keys.max(1));
        for table in self.tables() {
            match table.get_index(index) {
                Some((key, entry)) if self.guard.is_live(entry) => return Some(key),
                Some(_) => break,
                None => index -= table.len(),
            }
        }
        self.keys().next()
    }

    /// Visits about `count` keys from `cursor` on, and returns the next cursor, or 0 at the end.
    ///
    /// A cursor is a position in the order of the keys' hashes, so a key is found even if its entry
    /// is moved or replaced meanwhile. The price is a pass over all keys of a shard in each call.
    pub fn scan(
        self,
        mut cursor: u64,
        mut count: u64,
        mut visit: impl FnMut(&'g [u8], &Entry),
    ) -> u64 {
        for table in self.tables().skip((cursor / POSITIONS_PER_SHARD) as usize) {
            let keys = table.len() as u64;
            // Hashes are uniform, so about `count` keys fall in a range of this width.
            let width = count.min(keys).max(1) * (POSITIONS_PER_SHARD / keys.max(1) + 1);
            let shard_end = (cursor + 1).next_multiple_of(POSITIONS_PER_SHARD);
            let range = cursor
                ..shard_end.min(cursor + width.max(POSITIONS_PER_SHARD / MAX_SCAN_CALLS_PER_SHARD));
            for (key, entry) in
                table.iter().filter(|(key, _)| range.contains(&HashedKey::new(key).scan_position()))
            {
                count = count.saturating_sub(1);
                if self.guard.is_live(entry) {
                    visit(key, entry);
                }
            }
            cursor = range.end;
            if cursor < shard_end || count == 0 {
                return cursor % (POSITIONS_PER_SHARD * SHARDS as u64);
            }
        }
        0
    }
}
