//! A snapshot's view of the keyspace: the keys of one instant, handed out while writes go on.
//!
//! Only which keys exist is fixed. Their filters and deadlines may have changed by the time that
//! they are taken, which the records since the cut set right.

use super::ShardGuard;
use super::database::{Entry, Table};
use super::key::Key;
use crate::config::Db;

/// How many keys are taken under one hold of their shard.
const MAX_KEYS_PER_LOCK: usize = 256;

/// Some keys of a cut. Dropping this may free much, so do it with no lock held.
pub struct SnapshotKeys {
    pub db: Db,
    pub entries: Vec<(Key, Entry)>,
    _flushed: Option<Table>,
}

/// Needs all shards. Every key of the cut must be taken before the next cut.
pub fn begin_key_snapshot(guard: &ShardGuard<'_>) {
    guard
        .locked_shards()
        .flat_map(|data| &data.databases)
        .for_each(|database| database.begin_key_snapshot());
}

/// The next keys of the cut that lie in the held shards, if any are left.
pub fn next_snapshot_keys(guard: &ShardGuard<'_>) -> Option<SnapshotKeys> {
    guard.locked_shards().flat_map(|data| (0..).zip(&data.databases)).find_map(|(db, database)| {
        let (entries, flushed) = database.next_snapshot_keys(MAX_KEYS_PER_LOCK);
        (!entries.is_empty()).then_some(SnapshotKeys { db, entries, _flushed: flushed })
    })
}
