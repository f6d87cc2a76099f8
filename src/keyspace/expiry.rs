//! Removing expired keys and window generations in the background.

use std::sync::atomic::Ordering::Relaxed;

use super::Keyspace;
use super::database::Database;
use super::guard::{ShardGuard, WriteEffects};
use super::key::Key;
use super::locks::LockMode;
use super::shard::ShardSet;
use super::writer::DatabaseWriter;
use crate::config::Db;

/// How many keys or windows are expired under one lock acquisition.
const MAX_EXPIRED_PER_LOCK: usize = 256;

/// Removes some of what has expired in each shard, and returns whether more may be left.
pub fn remove_expired(keyspace: &Keyspace, effects: &mut WriteEffects) -> bool {
    let now = keyspace.clock.now();
    let has_expired = |database: &Database| {
        database.first_expired(now).or(database.first_window_due(now)).is_some()
    };
    let mut may_have_more = false;
    for (shard, shard_set) in keyspace.shards.iter().zip(ShardSet::each_shard()) {
        if shard.data.read().databases.iter().any(has_expired) {
            let mut guard = ShardGuard::lock(keyspace, shard_set, LockMode::Write, effects);
            may_have_more |= remove_expired_in_shard(&mut guard) == MAX_EXPIRED_PER_LOCK;
        }
    }
    may_have_more
}

/// Returns how many keys and generations it removed from the one shard that is locked.
fn remove_expired_in_shard(guard: &mut ShardGuard<'_>) -> usize {
    let find_key = |guard: &ShardGuard<'_>, find: fn(&Database, u64) -> Option<&Key>| {
        let databases = &guard.locked_shards().next()?.databases;
        let mut numbered = (0..=Db::MAX).zip(databases);
        numbered.find_map(|(db, database)| Some((db, find(database, guard.now())?.clone())))
    };
    let Keyspace { is_replica, is_expiry_paused, is_closed, .. } = guard.keyspace;
    if [is_replica, is_expiry_paused, is_closed].iter().any(|flag| flag.load(Relaxed)) {
        return 0;
    }
    for removed in 0..MAX_EXPIRED_PER_LOCK {
        if let Some((db, key)) = find_key(guard, Database::first_expired) {
            DatabaseWriter::new(guard, db).remove_if_expired(&key);
        } else if let Some((db, key)) = find_key(guard, Database::first_window_due) {
            DatabaseWriter::new(guard, db).expire_generations(&key);
        } else {
            return removed;
        }
    }
    MAX_EXPIRED_PER_LOCK
}
