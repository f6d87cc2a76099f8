//! Storing a large value atomically, without a large unit in the log.
//!
//! The value is put under a random key that has already expired, so no client sees it. Its contents
//! are logged in many small units, between those of other clients, and a last unit renames it.
//! After a crash or a failover before that, the key is removed like any other that has expired.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::Keyspace;
use super::charges::Charges;
use super::encode::encode_metadata;
use super::guard::ShardGuard;
use super::key::Key;
use super::shard::ShardSet;
use super::stored_value::{KEY_OVERHEAD, StoredValue, key_memory};
use super::table::Entry;
use super::usage::Usage;
use super::writer::DatabaseWriter;
use crate::config::Db;
use crate::filter::Error;
use crate::memory::Budget;
use crate::slot::{Slot, key_slot};
use crate::value::{Piece, Record, Value, ValueSpec};

const LONG_AGO: Option<NonZeroU64> = Some(NonZeroU64::MIN);

/// Memory that is charged for a value that has not been built yet.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Reservation {
    /// Charges for a value of at most `memory` bytes under `key`.
    pub fn take(
        guard: &mut ShardGuard<'_>,
        key: &[u8],
        spec: ValueSpec,
        memory: u64,
    ) -> Result<Self, Error> {
        let bytes = memory.saturating_add(key_memory(key));
        if !guard.keyspace.budget.try_charge(bytes) {
            return Err(Charges::new(guard).refuse(spec.noun(), bytes));
        }
        Ok(Self { budget: guard.keyspace.budget.clone(), bytes })
    }

    /// In a cluster, the value must move with the `slot` of the key that it will be renamed to.
    pub fn fill(mut self, db: Db, slot: Option<Slot>, value: Value) -> StagedValue {
        let value = value.overcommitted_if(self.budget.overcommits());
        self.bytes -= value.memory() + KEY_OVERHEAD;
        // The name is short enough to lie inline, and so needs no charge.
        let mut name = *b"staged:000000000000000";
        loop {
            name[b"staged:".len()..].fill_with(|| fastrand::digit(16) as u8);
            if slot.is_none_or(|slot| slot == key_slot(&name)) {
                break;
            }
        }
        let name = Key::new(&name);
        StagedValue { db, name, value: StoredValue::new(value, &self.budget) }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}

/// Each method that takes a guard needs the [`shard`](Self::shard) locked for writing.
pub struct StagedValue {
    db: Db,
    name: Key,
    value: Arc<StoredValue>,
}

impl StagedValue {
    pub fn shard(&self, keyspace: &Keyspace) -> ShardSet {
        keyspace.shard_of(&self.name)
    }

    /// The first version of the file format that has the value's records.
    pub fn first_format(&self) -> u32 {
        self.value.read().spec().first_format()
    }

    /// Returns the pieces that must be logged. If nothing is recorded now, there are none: whoever
    /// needs records later begins with a snapshot, which has the whole value.
    pub fn insert(&self, guard: &mut ShardGuard<'_>) -> Vec<Piece> {
        let usage = Usage::new(guard.keyspace.access_clock.now());
        let entry = Entry { value: self.value.clone(), deadline: LONG_AGO, usage };
        let mut pieces = Vec::new();
        if guard.recording {
            let value = self.value.read();
            encode_metadata(self.db, &self.name, &entry, &value, &mut guard.effects.records.bytes);
            pieces.extend(value.pieces());
        }
        guard.database_mut(self.db, &self.name).insert_unindexed(&self.name, entry);
        pieces
    }

    /// Whether the value is still under its key, which a flush or a swap of databases would have
    /// changed.
    pub fn is_in_place(&self, guard: &ShardGuard<'_>) -> bool {
        guard.entry(self.db, &self.name).is_some_and(|entry| Arc::ptr_eq(&entry.value, &self.value))
    }

    /// The value must be in place. Returns the size of the records.
    pub fn log(&self, guard: &mut ShardGuard<'_>, pieces: impl Iterator<Item = Piece>) -> usize {
        guard.record(&[Record::SelectKey { db: self.db, key: &self.name }]);
        let value = self.value.read();
        for piece in pieces {
            value.visit_piece(piece, &mut |record| guard.record(&[Record::Change(record)]));
        }
        guard.change_bytes()
    }

    /// Moves the value to `key`, whose shard must be locked too. The value must be in place.
    pub fn publish(&self, guard: &mut ShardGuard<'_>, key: &[u8], deadline: Option<NonZeroU64>) {
        DatabaseWriter::new(guard, self.db).remove_if_expired(key);
        guard.move_entry((self.db, &self.name), (self.db, key));
        guard.record(&[
            Record::SelectKey { db: self.db, key: &self.name },
            Record::Rename { to: key },
        ]);
        DatabaseWriter::new(guard, self.db).set_deadline(key, deadline);
    }

    /// Leaves the value to the removal of expired keys.
    pub fn abandon(&self, guard: &mut ShardGuard<'_>) {
        // A swap of databases may have moved it.
        for db in guard.keyspace.databases() {
            guard.database_mut(db, &self.name).set_deadline(&self.name, LONG_AGO);
        }
    }
}
