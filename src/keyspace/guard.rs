//! A hold on some shards. All that is changed under one hold is journalled as one unit.

use std::cell::OnceCell;

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;

use super::database::{Database, Entry};
use super::key::{HashedKey, Key};
use super::shard::ShardData;
use super::{Clock, Keyspace, ShardSet};
use crate::config::Db;
use crate::filter::Error;
use crate::memory::{Garbage, TemporaryCharge};
use crate::value::{Record, RecordBuffer};

/// A filter this large takes long enough to free that other clients would notice.
const MIN_DEFERRED_FREE_BYTES: u64 = 1 << 20;

/// Records lie in the hold's buffer and then in the log's, for a moment in both.
const RECORD_COPIES: u64 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    #[default]
    Read,
    Write,
}

/// What holds leave for their owner to do once the locks are released.
#[derive(Default)]
pub struct WriteEffects {
    /// The journal's end when the last write finished, if the journal was recording. Even a write
    /// that changed nothing notes it, for its answer may rest on another's unwritten change.
    pub log_end: Option<u64>,
    pub garbage: Garbage,
    /// For large records, which lie in memory until the log has taken them.
    pub temporary_charges: Vec<TemporaryCharge>,
    pub(super) records: RecordBuffer,
}

impl WriteEffects {
    /// Whether the owner should see to these before it runs more.
    pub fn need_cleanup(&self) -> bool {
        !self.garbage.is_empty() || !self.temporary_charges.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.records.memory()
    }
}

enum ShardLock<'a> {
    Read(RwLockReadGuard<'a, ShardData>),
    Write(RwLockWriteGuard<'a, ShardData>),
}

impl ShardLock<'_> {
    #[inline]
    fn data(&self) -> &ShardData {
        match self {
            Self::Read(data) => data,
            Self::Write(data) => data,
        }
    }

    #[inline]
    fn data_mut(&mut self) -> &mut ShardData {
        match self {
            Self::Read(_) => panic!("a command that writes must be declared so"),
            Self::Write(data) => data,
        }
    }
}

/// The time, which stands still during a hold. It is read only if someone asks for it.
pub struct LazyTime<'a> {
    clock: &'a Clock,
    cached: OnceCell<u64>,
}

impl LazyTime<'_> {
    pub fn get(&self) -> u64 {
        *self.cached.get_or_init(|| self.clock.now())
    }
}

pub struct ShardGuard<'a> {
    pub(super) keyspace: &'a Keyspace,
    pub(super) effects: &'a mut WriteEffects,
    pub(super) recording: bool,
    shards: ShardSet,
    mode: LockMode,
    locks: SmallVec<[ShardLock<'a>; 1]>,
    now: LazyTime<'a>,
}

impl<'a> ShardGuard<'a> {
    /// Locks in ascending order, so that two guards cannot deadlock.
    #[inline]
    pub fn lock(
        keyspace: &'a Keyspace,
        shards: ShardSet,
        mode: LockMode,
        effects: &'a mut WriteEffects,
    ) -> Self {
        let mut locks = SmallVec::new();
        let mut remaining = shards.0;
        while remaining != 0 {
            let data = &keyspace.shards[remaining.trailing_zeros() as usize].data;
            locks.push(match mode {
                LockMode::Read => ShardLock::Read(data.read()),
                LockMode::Write => ShardLock::Write(data.write()),
            });
            remaining &= remaining - 1;
        }
        let recording = mode == LockMode::Write && keyspace.log.is_recording();
        let now = LazyTime { clock: &keyspace.clock, cached: OnceCell::new() };
        Self { keyspace, effects, recording, shards, mode, locks, now }
    }

    pub fn now(&self) -> u64 {
        self.now.get()
    }

    /// Whether the replies of writes under this hold must wait for the journal.
    pub fn is_recording(&self) -> bool {
        self.recording
    }

    #[inline]
    pub fn get(&self, db: Db, key: &[u8]) -> Option<&Entry> {
        self.entry(db, key).filter(|entry| self.is_live(entry))
    }

    pub fn changes(&self) -> u64 {
        self.locked_shards().map(|data| data.changes).sum()
    }

    pub fn expired_keys(&self) -> u64 {
        self.locked_shards().map(|data| data.expired_keys).sum()
    }

    /// Takes over the keys of [`Keyspace::new_staging`], without recording it. Needs all shards.
    pub fn adopt(&mut self, staging: Keyspace) {
        for (shard, staged) in staging.shards.into_iter().enumerate() {
            for (db, database) in (0..).zip(staged.data.into_inner().databases) {
                self.replace_database(shard, db, database);
            }
        }
    }

    /// Call before recording `bytes` that no client has sent, and that so have met no limit.
    pub fn charge_for_records(&mut self, bytes: u64) -> Result<(), Error> {
        if self.recording && bytes > 0 {
            let charge = self.keyspace.charge_temporarily(bytes.saturating_mul(RECORD_COPIES))?;
            self.effects.temporary_charges.push(charge);
        }
        Ok(())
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

    /// The held shards, in order.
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

    /// The entry, expired or not.
    #[inline]
    pub(super) fn entry(&self, db: Db, key: &[u8]) -> Option<&Entry> {
        let hashed_key = HashedKey::new(key);
        self.database(db, hashed_key).get(hashed_key)
    }

    /// Like [`get`](Self::get), which would keep the effects borrowed.
    #[inline]
    pub(super) fn get_with_effects(
        &mut self,
        db: Db,
        key: &[u8],
    ) -> Option<(&Entry, &mut WriteEffects, &LazyTime<'a>)> {
        let hashed_key = HashedKey::new(key);
        let lock = &self.locks[self.lock_index(hashed_key.shard())];
        let entry = lock.data().databases[usize::from(db)].get(hashed_key)?;
        self.is_live(entry).then_some((entry, &mut *self.effects, &self.now))
    }

    /// Takes the entry out, expired or not, and stops the charge for its name.
    pub(super) fn take(&mut self, db: Db, key: &[u8]) -> Option<Entry> {
        let entry = self.database_mut(db, key).remove(key)?;
        self.keyspace.budget.release(Key::heap_cost(key));
        Some(entry)
    }

    pub(super) fn discard(&mut self, db: Db, key: &[u8]) {
        if let Some(entry) = self.take(db, key)
            && entry.memory(key) >= MIN_DEFERRED_FREE_BYTES
        {
            self.effects.garbage.push(Box::new(entry));
        }
    }

    /// Puts `replacement` in the place of a shard's part of a database.
    pub(super) fn replace_database(&mut self, shard: usize, db: Db, replacement: Database) {
        let old = self.data_mut(shard).databases[usize::from(db)].replace(replacement);
        self.keyspace.budget.release(old.key_heap_cost());
        if !old.is_empty() {
            self.effects.garbage.push(Box::new(old));
        }
    }

    pub(super) fn record(&mut self, records: &[Record<'_>]) {
        if self.recording {
            records.iter().for_each(|record| record.encode(&mut self.effects.records.bytes));
        }
    }

    #[inline]
    pub(super) fn touch(&mut self, db: Db, key: &[u8], changes: u64) {
        let shard = self.shard_index(key);
        self.data_mut(shard).changes += changes;
        self.keyspace.shards[shard].watchers.mark_dirty(db, key);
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

    #[inline]
    fn lock_index(&self, shard: usize) -> usize {
        assert!(self.shards.0 >> shard & 1 == 1, "a command must declare its keys");
        if self.locks.len() == 1 {
            return 0;
        }
        (self.shards.0 & ((1 << shard) - 1)).count_ones() as usize
    }
}

impl Drop for ShardGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.mode == LockMode::Write && std::thread::panicking() && !cfg!(test) {
            // Memory may no longer match the journal, and the journal is the truth.
            std::process::abort();
        }
        if self.recording {
            let records = &mut self.effects.records;
            self.effects.log_end = Some(self.keyspace.log.append(&records.bytes));
            records.clear();
        }
    }
}
