//! Locking a set of shards. All changes made under one guard are logged as one atomic unit.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::database::Database;
use super::key::{HashedKey, Key, KeyHasher, SHARDS};
use super::locks::{
    LockMode, ShardLock, ShardLocks, lock_briefly, lock_patiently, lock_shards, try_lock_shards,
};
use super::long_hold::LongHold;
use super::shard::ShardData;
use super::stored_value::StoredValue;
use super::table::Entry;
use super::usage::Usage;
use super::{Clock, Keyspace, KeyspaceStats, ShardSet};
use crate::config::Db;
use crate::memory::{Garbage, MIN_DEFERRED_FREE_BYTES, Shortage, TemporaryCharge};
use crate::value::{Record, RecordBuffer, RedisPosition, Value};

pub(super) type KeySet = HashSet<(Db, Key), KeyHasher>;

/// The work that guards leave for their owner to do after unlocking.
#[derive(Default)]
pub struct WriteEffects {
    /// The LSN of the log's end when the last write finished, if the log was recording. Even a
    /// write that changed nothing sets it, because its reply may depend on another client's
    /// uncommitted change.
    pub log_end: Option<u64>,
    /// Large allocations to free after unlocking.
    pub garbage: Garbage,
    /// The charges for large records, which stay in memory until the log has written them.
    pub temporary_charges: Vec<TemporaryCharge>,
    /// Why the last `Error::OutOfMemory` came about, if the budget or the disk was its cause.
    pub(super) shortage: Option<Shortage>,
    pub(super) records: RecordBuffer,
}

impl WriteEffects {
    /// Whether the owner should free the garbage and release the charges before it runs more
    /// commands.
    pub fn need_cleanup(&self) -> bool {
        !self.garbage.is_empty() || !self.temporary_charges.is_empty()
    }

    /// Frees what is kept only for reuse.
    pub fn shrink(&mut self) {
        self.records = RecordBuffer::default();
    }

    pub fn memory(&self) -> usize {
        self.records.memory()
    }
}

/// The current time, read from the clock on first use and then fixed for the life of the guard.
pub struct LazyTime<'a> {
    clock: &'a Clock,
    cached: OnceCell<u64>,
}

impl LazyTime<'_> {
    pub fn get(&self) -> u64 {
        *self.cached.get_or_init(|| self.clock.now())
    }
}

/// Keeps a set of shards locked. Dropping it appends its records to the log, and then unlocks.
pub struct ShardGuard<'a> {
    pub(super) keyspace: &'a Keyspace,
    pub(super) effects: &'a mut WriteEffects,
    /// Whether changes must be encoded for the log.
    pub(super) recording: bool,
    /// The keys whose values were created since [`Self::track_created`], under their present names.
    pub(super) created: Option<Box<KeySet>>,
    /// What `Charges::prepay_records` has charged, and no record has used yet.
    pub(super) prepaid_bytes: u64,
    /// See [`Self::overdraw_memory`].
    pub(super) may_overdraw: bool,
    is_own_write: bool,
    shards: ShardSet,
    mode: LockMode,
    long_hold: Option<LongHold<'a>>,
    locks: ShardLocks<'a>,
    now: LazyTime<'a>,
}

impl<'a> ShardGuard<'a> {
    /// Waits as long as it takes, so it is not for a thread that serves connections.
    pub fn lock(
        keyspace: &'a Keyspace,
        shards: ShardSet,
        mode: LockMode,
        effects: &'a mut WriteEffects,
    ) -> Self {
        Self::new(keyspace, shards, mode, lock_shards(keyspace, shards, mode), effects)
    }

    /// Waits only for holders that are quick. Returns `None` if a long hold is in the way.
    #[inline]
    pub fn try_lock(
        keyspace: &'a Keyspace,
        shards: ShardSet,
        mode: LockMode,
        effects: &'a mut WriteEffects,
    ) -> Option<Self> {
        Some(Self::new(keyspace, shards, mode, try_lock_shards(keyspace, shards, mode)?, effects))
    }

    #[inline]
    fn new(
        keyspace: &'a Keyspace,
        shards: ShardSet,
        mode: LockMode,
        locks: ShardLocks<'a>,
        effects: &'a mut WriteEffects,
    ) -> Self {
        let recording = mode == LockMode::Write && keyspace.log.is_recording();
        let now = LazyTime { clock: &keyspace.clock, cached: OnceCell::new() };
        Self {
            keyspace,
            effects,
            recording,
            created: None,
            prepaid_bytes: 0,
            may_overdraw: false,
            is_own_write: false,
            shards,
            mode,
            long_hold: None,
            locks,
            now,
        }
    }

    /// Tells other threads that these shards will stay locked for long.
    pub fn hold_long(&mut self) {
        let Self { long_hold, keyspace, shards, .. } = self;
        long_hold.get_or_insert_with(|| LongHold::begin(&keyspace.long_holds, *shards));
    }

    #[inline]
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    #[inline]
    pub fn mode(&self) -> LockMode {
        self.mode
    }

    /// Locks all other shards too. That is out of order, so it waits only briefly for each. Returns
    /// false, with nothing changed, if that was not enough.
    #[must_use]
    pub fn try_extend_to_all(&mut self) -> bool {
        let (keyspace, mode) = (self.keyspace, self.mode);
        let others = self.shards.others().indexes();
        let locks = others.map(|shard| lock_briefly(keyspace, shard, mode)).collect::<Option<_>>();
        locks.map(|locks| self.extend_with(locks)).is_some()
    }

    /// Like [`Self::try_extend_to_all`], but waits as long as it takes. Other threads give way, so
    /// this cannot deadlock unless two threads call it at once. Scripts take a lock to prevent that.
    pub fn extend_to_all(&mut self) {
        self.long_hold = Some(LongHold::begin(&self.keyspace.long_holds, ShardSet::ALL));
        let others = self.shards.others().indexes();
        let locks = others.map(|shard| lock_patiently(self.keyspace, shard, self.mode)).collect();
        self.extend_with(locks);
    }

    /// `others` has a lock for each shard that is not locked yet.
    fn extend_with(&mut self, mut others: ShardLocks<'a>) {
        for (shard, lock) in self.shards.indexes().zip(self.locks.drain(..)) {
            others.insert(shard, lock);
        }
        self.locks = others;
        self.shards = ShardSet::ALL;
        if self.long_hold.is_some() {
            self.long_hold = Some(LongHold::begin(&self.keyspace.long_holds, self.shards));
        }
    }

    /// Whether a writer waits for other readers' long holds on these shards. More long work must
    /// not join them, or the shards might never be free.
    #[inline]
    pub fn would_starve_writer(&self) -> bool {
        self.long_hold.is_none() && self.keyspace.long_holds.has_waiting_writer(self.shards)
    }

    /// Lets changes exceed `maxmemory`, as far as `Budget::try_overdraw` allows. Redis has
    /// acknowledged them already, so leaving one out would deny its items.
    pub fn overdraw_memory(&mut self) {
        self.may_overdraw = true;
    }

    /// Treats expired keys as live, because Redis may yet remove their expiry.
    pub fn reveal_expired_keys(&mut self) {
        self.now.cached = 0.into();
    }

    /// Whether the key has expired, and has not been removed yet.
    pub fn has_expired(&self, db: Db, key: &[u8]) -> bool {
        self.entry(db, key).is_some_and(|entry| !self.is_live(entry))
    }

    /// Some shard must be locked for writing.
    pub fn set_redis_position(&mut self, position: RedisPosition) {
        self.keyspace.redis_origin.set_position(position);
        self.record(&[Record::RedisPosition(position)]);
    }

    /// Call before a client's write, so that a full sync from Redis does not discard it.
    #[inline]
    pub fn note_own_write(&mut self) {
        if self.keyspace.redis_origin.awaits_first_own_write() && !self.is_own_write {
            self.is_own_write = true;
            self.record(&[Record::OwnWrite]);
        }
    }

    /// Starts to note which values are created, for [`Self::take_created`].
    pub fn track_created(&mut self) {
        self.created = Some(Box::default());
    }

    pub fn take_created(&mut self) -> impl Iterator<Item = (Db, Key)> + use<> {
        self.created.take().into_iter().flat_map(|keys| *keys)
    }

    /// The memory that keeps track of the changes under this guard: their records, and the list of
    /// created keys.
    pub fn change_bytes(&self) -> usize {
        let created = self.created.as_ref().map_or(0, |keys| keys.capacity());
        // A hash table has spare slots, and exists twice while it grows.
        self.effects.records.bytes.len() + 2 * created * size_of::<(Db, Key)>()
    }

    pub fn now(&self) -> u64 {
        self.now.get()
    }

    /// Whether writes under this guard are logged, so that their replies must wait for the commit.
    pub fn is_recording(&self) -> bool {
        self.recording
    }

    /// Returns the key's entry, unless it is absent or has expired.
    #[inline]
    pub fn get(&self, db: Db, key: &[u8]) -> Option<&Entry> {
        self.entry(db, key).filter(|entry| self.is_live(entry))
    }

    pub fn changes(&self) -> u64 {
        self.locked_shards().map(|data| data.changes).sum()
    }

    /// The guard must have all shards locked, or none. With none, this locks each in turn and caches
    /// the result, which it returns while long work has a shard. The job `sample_keyspace` keeps
    /// that cache recent.
    pub fn stats(&self) -> KeyspaceStats {
        let mut stats = KeyspaceStats::default();
        if self.shards != ShardSet::NONE {
            self.locked_shards().for_each(|data| stats.add_shard(data));
            return stats;
        }
        for shard in ShardSet::each_shard() {
            match try_lock_shards(self.keyspace, shard, LockMode::Read) {
                Some(locks) => stats.add_shard(locks[0].data()),
                None => return self.keyspace.last_stats.lock().clone(),
            }
        }
        self.keyspace.last_stats.lock().clone_from(&stats);
        stats
    }

    /// Unlocks all shards, and read-locks `shards` instead. Returns false, with nothing locked, if
    /// a long hold is in the way. The guard must be for reading.
    #[must_use]
    pub fn try_move_to(&mut self, shards: ShardSet) -> bool {
        assert_eq!(self.mode, LockMode::Read);
        self.long_hold = None;
        self.locks.clear();
        let locks = try_lock_shards(self.keyspace, shards, self.mode);
        self.shards = if locks.is_some() { shards } else { ShardSet::NONE };
        self.locks = locks.unwrap_or_default();
        self.shards == shards
    }

    /// Like [`Self::try_move_to`], but waits as long as it takes.
    pub fn move_to(&mut self, shards: ShardSet) {
        if !self.try_move_to(shards) {
            self.locks = lock_shards(self.keyspace, shards, self.mode);
            self.shards = shards;
        }
    }

    /// Replaces all keys with those of a keyspace from [`Keyspace::new_staging`], without logging
    /// the change. All shards must be locked.
    pub fn adopt(&mut self, staging: Keyspace) {
        self.keyspace.redis_origin.replace_with(staging.redis_origin);
        for (shard, staged) in staging.shards.into_iter().enumerate() {
            for (db, database) in self.keyspace.databases().zip(staged.data.into_inner().databases)
            {
                self.replace_database(shard, db, database);
            }
        }
    }

    #[inline]
    pub(super) fn is_live(&self, entry: &Entry) -> bool {
        entry.deadline.is_none_or(|deadline| deadline.get() >= self.now())
    }

    #[inline]
    pub(super) fn shard_index(&self, key: &[u8]) -> usize {
        if self.locks.len() > 1 {
            return HashedKey::new(key).shard();
        }
        debug_assert_eq!(
            self.shards,
            self.keyspace.shard_of(key),
            "a command must declare its keys"
        );
        self.shards.0.trailing_zeros() as usize
    }

    #[inline]
    pub(super) fn data(&self, shard: usize) -> &ShardData {
        self.locks[self.lock_index(shard)].data()
    }

    #[inline]
    pub(super) fn data_mut(&mut self, shard: usize) -> &mut ShardData {
        let index = self.lock_index(shard);
        self.locks[index].data_mut()
    }

    /// Returns the locked shards, in ascending order.
    pub(super) fn locked_shards(&self) -> impl Iterator<Item = &ShardData> + Clone {
        self.locks.iter().map(ShardLock::data)
    }

    #[inline]
    pub(super) fn database(&self, db: Db, key: HashedKey<'_>) -> &Database {
        &self.data(key.shard()).databases[usize::from(db)]
    }

    pub(super) fn database_mut(&mut self, db: Db, key: &[u8]) -> &mut Database {
        &mut self.data_mut(self.shard_index(key)).databases[usize::from(db)]
    }

    /// Returns the key's entry, even if it has expired.
    #[inline]
    pub(super) fn entry(&self, db: Db, key: &[u8]) -> Option<&Entry> {
        let hashed_key = HashedKey::new(key);
        self.database(db, hashed_key).get(hashed_key)
    }

    /// Like [`get`](Self::get), but also returns the effects and the time, which could not be
    /// borrowed beside the result of `get`.
    #[inline]
    pub(super) fn get_with_effects(
        &mut self,
        db: Db,
        key: HashedKey<'_>,
    ) -> Option<(&Entry, &mut WriteEffects, &LazyTime<'a>)> {
        let lock = &self.locks[self.lock_index(key.shard())];
        let entry = lock.data().databases[usize::from(db)].get(key)?;
        self.is_live(entry).then_some((entry, &mut *self.effects, &self.now))
    }

    /// Returns an entry for a value that has been charged for, and that counts as just used.
    pub(super) fn new_entry(&self, value: Value, deadline: Option<NonZeroU64>) -> Entry {
        let Keyspace { budget, access_clock, .. } = self.keyspace;
        Entry {
            value: StoredValue::new(value, budget),
            deadline,
            usage: Usage::new(access_clock.now()),
        }
    }

    /// The key must be absent.
    pub(super) fn insert(&mut self, db: Db, key: HashedKey<'_>, entry: Entry) {
        self.data_mut(key.shard()).databases[usize::from(db)].insert(key, entry);
    }

    /// Removes the entry, expired or not, and releases the charge for its key's heap bytes.
    pub(super) fn take(&mut self, db: Db, key: &[u8]) -> Option<Entry> {
        let entry = self.database_mut(db, key).remove(key)?;
        self.keyspace.budget.release(Key::heap_cost(key));
        Some(entry)
    }

    /// Removes and drops the entry, without logging that. A large value is freed after unlocking.
    pub(super) fn discard(&mut self, db: Db, key: &[u8]) {
        let Some(entry) = self.take(db, key) else { return };
        let memory = entry.memory(key);
        if Arc::strong_count(&entry.value) > 1 {
            self.keyspace.pinned_bytes.fetch_add(memory, Relaxed);
        }
        if memory >= MIN_DEFERRED_FREE_BYTES {
            self.effects.garbage.push(Box::new(entry));
        }
    }

    /// Replaces one shard's part of a database. The old part is freed after unlocking.
    pub(super) fn replace_database(&mut self, shard: usize, db: Db, replacement: Database) {
        let old = self.data_mut(shard).databases[usize::from(db)].replace(replacement);
        self.keyspace.budget.release(old.key_heap_cost());
        if !old.is_empty() {
            self.effects.garbage.push(Box::new(old));
        }
    }

    /// Exchanges two databases, without logging that. All shards must be locked.
    pub(super) fn swap_databases(&mut self, first: Db, second: Db) {
        for shard in 0..SHARDS {
            self.data_mut(shard).databases.swap(first.into(), second.into());
        }
    }

    pub(super) fn record(&mut self, records: &[Record<'_>]) {
        if self.recording {
            records.iter().for_each(|record| record.encode(&mut self.effects.records.bytes));
        }
    }

    /// Adds `changes` to the shard's count, and marks the key's watchers dirty.
    #[inline]
    pub(super) fn touch(&mut self, db: Db, key: &[u8], changes: u64) {
        self.touch_in(self.shard_index(key), db, key, changes);
    }

    /// Like [`Self::touch`], for a caller that knows the key's shard.
    #[inline]
    pub(super) fn touch_in(&mut self, shard: usize, db: Db, key: &[u8], changes: u64) {
        self.data_mut(shard).changes += changes;
        self.keyspace.shards[shard].watchers.mark_dirty(db, key);
    }

    /// Moves an entry to another key, replacing any entry there. Returns whether `from` existed.
    pub(super) fn move_entry(&mut self, from: (Db, &[u8]), (db, key): (Db, &[u8])) -> bool {
        let entry = self.take(from.0, from.1);
        self.discard(db, key);
        let Some(entry) = entry else { return false };
        self.keyspace.budget.charge(Key::heap_cost(key));
        self.insert(db, HashedKey::new(key), entry);
        true
    }

    #[inline]
    fn lock_index(&self, shard: usize) -> usize {
        assert!(self.shards.0 >> shard & 1 == 1, "a command must declare its keys");
        match self.locks.len() {
            1 => 0,
            SHARDS => shard,
            _ => (self.shards.0 & ((1 << shard) - 1)).count_ones() as usize,
        }
    }
}

impl Drop for ShardGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.mode == LockMode::Write && std::thread::panicking() && !cfg!(test) {
            // Memory may no longer match the log, so abort and let a restart recover from disk.
            std::process::abort();
        }
        if self.recording {
            let records = &mut self.effects.records;
            let Keyspace { log, budget, .. } = self.keyspace;
            self.effects.log_end = Some(log.append(&mut records.bytes, budget));
            records.clear();
        }
        // Until the record is in the log, writes in other shards must log their own.
        if self.is_own_write {
            self.keyspace.redis_origin.note_own_write();
        }
    }
}
