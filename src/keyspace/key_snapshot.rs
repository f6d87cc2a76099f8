//! Key snapshots: the keys that existed at one instant, handed out in batches while writes go on.
//!
//! Only the set of keys is fixed. A key's value and deadline may have changed by the time it is
//! taken. Replaying the records logged since that instant makes the result consistent.

use super::ShardGuard;
use super::key::Key;
use super::table::{Entry, Table};
use crate::config::Db;

/// How many keys are taken from a table under one lock acquisition.
const MAX_KEYS_PER_LOCK: usize = 256;

/// A batch of keys from a key snapshot. Dropping it may free a lot of memory, so do that with no
/// lock held.
pub struct SnapshotKeys {
    pub db: Db,
    pub entries: Vec<(Key, Entry)>,
    /// A flushed table that was kept only for the snapshot, and is freed with this batch.
    _flushed: Option<Table>,
}

/// Starts a key snapshot. `guard` must have all shards locked, and every key of the previous key
/// snapshot must have been taken.
pub fn begin_key_snapshot(guard: &ShardGuard<'_>) {
    guard
        .locked_shards()
        .flat_map(|data| (0..=Db::MAX).zip(&data.databases))
        .for_each(|(db, database)| database.begin_key_snapshot(db));
}

/// Takes the next batch of the key snapshot from the locked shards, if any keys are left there.
pub fn next_snapshot_keys(guard: &ShardGuard<'_>) -> Option<SnapshotKeys> {
    guard.locked_shards().flat_map(|data| &data.databases).find_map(|database| {
        let (entries, flushed) = database.next_snapshot_keys(MAX_KEYS_PER_LOCK);
        (!entries.is_empty()).then(|| SnapshotKeys {
            db: database.number_in_key_snapshot(),
            entries,
            _flushed: flushed,
        })
    })
}
