//! Looking up many keys at once.
//!
//! Getting from a key to its filter's bits takes several dependent cache misses. Doing each step
//! for all keys before the next step lets the misses of different keys overlap.

use parking_lot::RwLockReadGuard;
use smallvec::SmallVec;

use super::Keyspace;
use super::guard::{ShardGuard, WriteEffects};
use super::key::HashedKey;
use super::locks::LockMode;
use super::shard::ShardSet;
use super::table::Entry;
use crate::config::Db;
use crate::filter::ItemHash;
use crate::memory::prefetch;
use crate::value::Value;

/// The maximum number of keys to look up at once.
pub const PREFETCH_LOOKAHEAD: usize = 128;

pub type Lookahead<T> = SmallVec<[T; PREFETCH_LOOKAHEAD]>;

/// A key that has been found, and whose bits for one item are on their way into the cache.
pub struct Prepared<'g> {
    pub entry: &'g Entry,
    /// A value may be read-locked twice here. That is safe, since the guard keeps writers away.
    pub value: RwLockReadGuard<'g, Value>,
    /// From [`Value::prepare`].
    pub hash: Option<ItemHash>,
}

/// Finds each key, and prefetches what adding or checking its item will touch. `found` gets one
/// element for each key.
#[inline]
pub fn prepare_items<'g, 'k>(
    guard: &'g ShardGuard<'_>,
    db: Db,
    keys: impl Iterator<Item = HashedKey<'k>> + Clone,
    items: impl Iterator<Item = &'k [u8]>,
    found: &mut Lookahead<Option<Prepared<'g>>>,
) {
    let mut tables = Lookahead::new();
    tables.extend(keys.clone().map(|key| {
        let table = guard.database(db, key).table();
        table.prefetch_position(key);
        table
    }));
    for (table, key) in tables.iter().zip(keys.clone()) {
        table.prefetch_entry(key);
    }
    let mut entries = Lookahead::new();
    entries.extend(tables.iter().zip(keys).map(|(table, key)| {
        let (_, entry) = table.get(key).filter(|(_, entry)| guard.is_live(entry))?;
        prefetch(std::ptr::from_ref(&*entry.value));
        Some(entry)
    }));
    found.extend(entries.iter().map(|&entry| {
        let value = entry?.value.read();
        value.prefetch_fields();
        Some(Prepared { entry: entry?, value, hash: None })
    }));
    for (prepared, item) in found.iter_mut().zip(items) {
        if let Some(Prepared { value, hash, .. }) = prepared {
            *hash = value.prepare(item);
        }
    }
}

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
    let shards = lookups.iter().fold(ShardSet::NONE, |shards, &(key, _)| shards.with(key.into()));
    if let Some(guard) = ShardGuard::try_lock(keyspace, shards, LockMode::Read, effects) {
        prefetch_hashed(&guard, db, &lookups);
    }
}

fn hash_keys<'k>(
    keys_and_items: impl Iterator<Item = (&'k [u8], &'k [u8])>,
) -> Lookahead<(HashedKey<'k>, &'k [u8])> {
    keys_and_items.map(|(key, item)| (HashedKey::new(key), item)).collect()
}

fn prefetch_hashed(guard: &ShardGuard<'_>, db: Db, lookups: &[(HashedKey<'_>, &[u8])]) {
    let keys = lookups.iter().map(|&(key, _)| key);
    prepare_items(guard, db, keys, lookups.iter().map(|&(_, item)| item), &mut Lookahead::new());
}
