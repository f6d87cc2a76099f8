//! Reading a whole database: its keys, their number, and `SCAN`.

use super::key::{HashedKey, Key, POSITIONS_PER_SHARD, SHARDS};
use super::table::{Entry, Table};
use super::{ShardGuard, ShardSet};
use crate::config::Db;

/// Each `SCAN` call passes over a whole shard, so this limit keeps a full scan linear in the number
/// of keys.
const MAX_SCAN_CALLS_PER_SHARD: u64 = 64;

/// How far a `SCAN` has got.
#[derive(Clone, Copy)]
pub struct ScanStep {
    /// A position in the order of the keys' hashes, so a key is found even if its entry is moved or
    /// replaced meanwhile. The price is a pass over all keys of a shard in each call.
    pub cursor: u64,
    /// About how many more keys the call is to visit.
    pub count: u64,
}

impl ScanStep {
    /// The shard to visit next, unless the call is over.
    pub fn shard(self) -> Option<ShardSet> {
        let index = usize::try_from(self.cursor / POSITIONS_PER_SHARD).ok()?;
        ShardSet::each_shard().nth(index).filter(|_| self.count > 0)
    }

    /// The cursor for the client, which is 0 at the end.
    pub fn reply_cursor(self) -> u64 {
        if self.cursor < POSITIONS_PER_SHARD * SHARDS as u64 { self.cursor } else { 0 }
    }
}

/// One database, in the shards that a guard has locked. Expired keys are hidden here, and removed
/// by a writer.
#[derive(Clone, Copy)]
pub struct DatabaseReader<'g, 'k> {
    guard: &'g ShardGuard<'k>,
    db: Db,
}

impl<'g, 'k> DatabaseReader<'g, 'k> {
    pub fn new(guard: &'g ShardGuard<'k>, db: Db) -> Self {
        Self { guard, db }
    }

    /// Returns the database's table in each shard, expired keys included.
    fn tables(self) -> impl Iterator<Item = &'g Table> + Clone {
        self.guard.locked_shards().map(move |data| data.databases[usize::from(self.db)].table())
    }

    /// Expired keys are included.
    pub fn entries(self) -> impl Iterator<Item = (&'g Key, &'g Entry)> + Clone {
        self.tables().flat_map(Table::iter)
    }

    pub fn keys(self) -> impl Iterator<Item = &'g [u8]> + Clone {
        self.entries().filter(move |(_, entry)| self.guard.is_live(entry)).map(|(key, _)| &**key)
    }

    /// As in Redis, this includes expired keys that have not been removed yet.
    pub fn key_count(self) -> usize {
        self.tables().map(Table::len).sum()
    }

    pub fn random_key(self) -> Option<&'g [u8]> {
        let mut index = fastrand::usize(..self.key_count().max(1));
        for table in self.tables() {
            match table.iter_from(index).next() {
                Some((key, entry)) if self.guard.is_live(entry) => return Some(key),
                Some(_) => break,
                None => index -= table.len(),
            }
        }
        self.keys().next()
    }

    /// Visits keys in the shard of `step`, which must be locked, and returns the next step.
    pub fn scan(self, step: ScanStep, mut visit: impl FnMut(&'g [u8], &Entry)) -> ScanStep {
        let ScanStep { cursor, mut count } = step;
        let data = self.guard.data((cursor / POSITIONS_PER_SHARD) as usize);
        let table = data.databases[usize::from(self.db)].table();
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
        ScanStep { cursor: range.end, count: if range.end < shard_end { 0 } else { count } }
    }
}
