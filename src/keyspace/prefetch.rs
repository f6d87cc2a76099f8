//! Prefetching for many keys at once, ahead of the commands that will use them.

use smallvec::SmallVec;

use super::Keyspace;
use super::guard::{ShardGuard, WriteEffects};
use super::key::HashedKey;
use super::locks::LockMode;
use super::shard::ShardSet;
use crate::config::Db;
use crate::memory::prefetch;

/// The maximum number of keys to pass to [`prefetch_items`].
pub const PREFETCH_LOOKAHEAD: usize = 128;

/// Prefetches the memory that adding or checking each item under its key will touch.
pub fn prefetch_items<'k>(
    guard: &ShardGuard<'_>,
    db: Db,
    keys_and_items: impl Iterator<Item = (&'k [u8], &'k [u8])>,
) {
    prefetch_hashed(guard, db, &hash_keys(keys_and_items));
}

/// Like [`prefetch_items`], for a caller that has no shard locked.
pub fn lock_and_prefetch_items<'k>(
    keyspace: &Keyspace,
    db: Db,
    keys_and_items: impl Iterator<Item = (&'k [u8], &'k [u8])>,
    effects: &mut WriteEffects,
) {
    let lookups = hash_keys(keys_and_items);
    let shards = lookups.iter().fold(0, |shards, (key, _)| shards | 1 << key.shard());
    if let Some(guard) = ShardGuard::try_lock(keyspace, ShardSet(shards), LockMode::Read, effects) {
        prefetch_hashed(&guard, db, &lookups);
    }
}

fn hash_keys<'k>(
    keys_and_items: impl Iterator<Item = (&'k [u8], &'k [u8])>,
) -> SmallVec<[(HashedKey<'k>, &'k [u8]); PREFETCH_LOOKAHEAD]> {
    keys_and_items.map(|(key, item)| (HashedKey::new(key), item)).collect()
}

/// Getting from a key to its filter's lines takes several dependent cache misses. Doing each step
/// for all keys before the next step lets the misses of different keys overlap.
fn prefetch_hashed(guard: &ShardGuard<'_>, db: Db, lookups: &[(HashedKey<'_>, &[u8])]) {
    let mut found = SmallVec::<[_; PREFETCH_LOOKAHEAD]>::new();
    for &(key, item) in lookups {
        // Comparing keys would stall on loading the entry. A rare wrong match only wastes a
        // prefetch.
        if let Some(entry) = guard.database(db, key).table().guess(key) {
            prefetch(entry);
            found.push((entry, item));
        }
    }
    found.iter().for_each(|(entry, _)| entry.value.prefetch());
    found.iter().for_each(|(entry, item)| entry.value.read().prefetch(item));
}
