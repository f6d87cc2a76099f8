//! Applying logged records. Replay reads no clock and no setting, and ignores the memory limit.

use super::database::Database;
use super::key::{HashedKey, Key, KeyHash, SHARDS};
use super::stored_value::key_memory;
use super::writer::DatabaseWriter;
use super::{Keyspace, LockMode, NoSuchDatabase, ShardGuard, ShardSet, WriteEffects};
use crate::config::Db;
use crate::filter::ApplyError;
use crate::memory::{Budget, MemoryAccount};
use crate::value::{ApplyBuffers, Malformed, Record, Value};

/// Applying more records than this keeps the shards locked for long.
const MAX_QUICK_BYTES: usize = 4 << 20;

/// Why a record could not be applied. A record that this server wrote can fail only for lack of
/// memory or of databases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a record changes a filter that does not exist")]
    NoSuchKey,
    #[error(transparent)]
    Database(#[from] NoSuchDatabase),
    #[error(transparent)]
    Filter(#[from] ApplyError),
}

/// Applies records to a keyspace, and keeps shards locked until dropped.
pub struct Replay<'a> {
    guard: ShardGuard<'a>,
    target: Option<(Db, Key)>,
    target_hash: KeyHash,
    buffers: ApplyBuffers,
}

impl<'a> Replay<'a> {
    /// Locks all shards, for any records.
    pub fn new(keyspace: &'a Keyspace, effects: &'a mut WriteEffects) -> Self {
        Self::in_shards(keyspace, ShardSet::ALL, effects)
    }

    /// Locks only the shards that these records change, and at least one.
    pub fn for_records(
        keyspace: &'a Keyspace,
        mut records: &[u8],
        effects: &'a mut WriteEffects,
    ) -> Self {
        let mut shards = ShardSet::NONE;
        while (!records.is_empty() || shards == ShardSet::NONE) && shards != ShardSet::ALL {
            shards = shards.with(match Record::decode(&mut records) {
                Ok(Record::SelectKey { key, .. } | Record::Rename { to: key }) => {
                    keyspace.shard_of(key)
                }
                Ok(Record::Flush { .. } | Record::SwapDatabases(..)) | Err(Malformed) => {
                    ShardSet::ALL
                }
                Ok(
                    Record::Create(_)
                    | Record::Change(_)
                    | Record::Expire { .. }
                    | Record::Delete
                    | Record::Move { .. }
                    | Record::RedisPosition(_)
                    | Record::OwnWrite,
                ) => ShardSet::NONE,
            });
        }
        Self::in_shards(keyspace, shards, effects)
    }

    fn in_shards(keyspace: &'a Keyspace, shards: ShardSet, effects: &'a mut WriteEffects) -> Self {
        Self {
            guard: ShardGuard::lock(keyspace, shards, LockMode::Write, effects),
            target: None,
            target_hash: HashedKey::new(&[]).hash(),
            buffers: ApplyBuffers::default(),
        }
    }

    /// Returns the key that records currently apply to, which the last `SelectKey` named.
    pub fn target(&self) -> Option<(Db, &[u8])> {
        self.target.as_ref().map(|(db, key)| (*db, &**key))
    }

    /// Applies a primary's records on a replica that is serving clients, so watchers are marked
    /// dirty. The records go into this server's own log as one unit.
    pub fn apply_replicated(&mut self, mut records: &[u8]) -> Result<(), ReplayError> {
        if records.len() > MAX_QUICK_BYTES {
            self.guard.hold_long();
        }
        while !records.is_empty() {
            let record = Record::decode(&mut records)?;
            self.guard.keyspace.require_database_of(record)?;
            match record {
                Record::Flush { db } => DatabaseWriter::new(&mut self.guard, db).flush(),
                Record::SwapDatabases(first, second) => {
                    DatabaseWriter::new(&mut self.guard, first).swap_with(second)
                }
                _ => {
                    self.execute(record)?;
                    self.guard.record(&[record]);
                }
            }
            match (record, &self.target) {
                (Record::SelectKey { db, key }, _)
                | (Record::Rename { to: key }, &Some((db, _))) => {
                    self.guard.touch(db, key, 1);
                }
                (Record::Move { to }, Some((_, key))) => self.guard.touch(to, key, 1),
                // `SelectKey` has already touched their key, or they touch their own keys.
                (
                    Record::Create(_)
                    | Record::Change(_)
                    | Record::Expire { .. }
                    | Record::Delete
                    | Record::Flush { .. }
                    | Record::SwapDatabases(..)
                    | Record::RedisPosition(_)
                    | Record::OwnWrite,
                    _,
                )
                | (Record::Rename { .. } | Record::Move { .. }, None) => {}
            }
        }
        Ok(())
    }

    /// Starts to look up the key with which a unit begins. All shards must be locked.
    pub fn prefetch(&self, mut unit: &[u8]) {
        if let Ok(Record::SelectKey { db, key }) = Record::decode(&mut unit)
            && self.guard.keyspace.databases().contains(&db)
        {
            let key = HashedKey::new(key);
            self.guard.database(db, key).table().prefetch_position(key);
        }
    }

    /// Applies a record from a snapshot or the log during recovery, without logging it again.
    #[inline(always)]
    pub fn apply_recovered(&mut self, record: Record<'_>) -> Result<(), ReplayError> {
        self.guard.keyspace.require_database_of(record)?;
        let outcome = self.execute(record);
        // No client waits for these shards, so free removed values now to make room for later ones.
        self.guard.effects.garbage.clear();
        outcome
    }

    #[inline(always)]
    fn execute(&mut self, record: Record<'_>) -> Result<(), ReplayError> {
        let guard = &mut self.guard;
        let budget = &guard.keyspace.budget;
        let target = self.target.as_ref().map(|(db, key)| (*db, &**key)).ok_or(Malformed);
        let require_key = |exists: bool| if exists { Ok(()) } else { Err(ReplayError::NoSuchKey) };
        match record {
            Record::SelectKey { db, key } => {
                self.target = Some((db, Key::new(key)));
                self.target_hash = HashedKey::new(key).hash();
            }
            Record::Create(spec) => {
                let (db, key) = target?;
                let hashed_key = HashedKey::with_hash(key, self.target_hash);
                if guard.database(db, hashed_key).get(hashed_key).is_some() {
                    guard.discard(db, key);
                }
                let value = Value::new(spec).map_err(ApplyError::from)?;
                let value = value.overcommitted_if(budget.overcommits());
                budget.charge(value.memory() + key_memory(key));
                let entry = guard.new_entry(value, None);
                guard.insert(db, hashed_key, entry);
            }
            Record::Change(record) => {
                let (db, key) = target?;
                let hashed_key = HashedKey::with_hash(key, self.target_hash);
                let entry =
                    guard.database(db, hashed_key).get(hashed_key).ok_or(ReplayError::NoSuchKey)?;
                let mut value = entry.value.write();
                let deadline_before = value.window_deadline();
                value.apply(record, &mut self.buffers, &mut UnlimitedAccount(budget))?;
                let deadline_after = value.window_deadline();
                drop(value);
                if deadline_before != deadline_after {
                    guard.database_mut(db, key).move_window_deadline(
                        key,
                        deadline_before,
                        deadline_after,
                    );
                }
            }
            Record::Expire { deadline } => {
                let (db, key) = target?;
                require_key(guard.database_mut(db, key).set_deadline(key, deadline))?;
            }
            Record::Rename { to } => {
                let (db, key) = target?;
                require_key(guard.move_entry((db, key), (db, to)))?;
            }
            Record::Move { to } => {
                let (db, key) = target?;
                require_key(guard.move_entry((db, key), (to, key)))?;
            }
            Record::SwapDatabases(first, second) => guard.swap_databases(first, second),
            Record::RedisPosition(position) => guard.keyspace.redis_origin.set_position(position),
            Record::OwnWrite => guard.keyspace.redis_origin.note_own_write(),
            Record::Delete => {
                let (db, key) = target?;
                require_key(guard.entry(db, key).is_some())?;
                guard.discard(db, key);
            }
            Record::Flush { db } => {
                (0..SHARDS)
                    .for_each(|shard| guard.replace_database(shard, db, Database::default()));
            }
        }
        Ok(())
    }
}

/// Charges the budget without checking its limit, because stored data must always be loaded.
struct UnlimitedAccount<'a>(&'a Budget);

impl MemoryAccount for UnlimitedAccount<'_> {
    fn try_charge(&mut self, bytes: u64) -> bool {
        self.0.charge(bytes);
        true
    }

    fn release(&mut self, bytes: u64) {
        self.0.release(bytes);
    }
}
