//! Every way in which a command changes a database. Each change is charged to the budget, marks the
//! key's watchers dirty, and is recorded for the log.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use super::charges::Charges;
use super::database::Database;
use super::encode::encode_metadata;
use super::guard::{LazyTime, ShardGuard};
use super::key::{HashedKey, Key, SHARDS};
use super::stored_value::key_memory;
use super::table::Entry;
use crate::config::Db;
use crate::filter::Error;
use crate::memory::{MIN_DEFERRED_FREE_BYTES, Shortage};
use crate::value::{
    ChangeRecorder, FilterType, Record, StringValue, Value, ValueMetadata, ValueSpec,
};

/// A value that is locked for writing, with everything needed to change it.
pub struct ValueAccess<'a, 'r> {
    pub entry: &'a Entry,
    pub value: &'a mut Value,
    pub now: &'a LazyTime<'a>,
    /// Charge growth to this before allocating (`try_charge`), and `record` each change after
    /// making it. Recording charges nothing.
    pub recorder: &'a mut ChangeRecorder<'r>,
}

/// Whether a new value has contents, which must be logged after its metadata.
#[derive(PartialEq)]
enum Contents {
    Empty,
    Populated,
}

/// One database, in the shards that a guard has locked for writing.
pub struct DatabaseWriter<'g, 'k> {
    guard: &'g mut ShardGuard<'k>,
    db: Db,
}

impl<'g, 'k> DatabaseWriter<'g, 'k> {
    #[inline]
    pub fn new(guard: &'g mut ShardGuard<'k>, db: Db) -> Self {
        Self { guard, db }
    }

    /// Creates an empty value, replacing any that the key has.
    pub fn create(
        &mut self,
        key: &[u8],
        spec: ValueSpec,
        deadline: Option<NonZeroU64>,
    ) -> Result<(), Error> {
        let now = self.guard.now();
        let overcommits = self.guard.keyspace.budget.overcommits();
        let memory = if overcommits { spec.overcommitted_memory() } else { spec.memory() };
        let entry = self.charge_and_build(key, spec, memory, deadline, || {
            let mut value = Value::new(spec)?.overcommitted_if(overcommits);
            value.allocate_in_advance(now).map(|()| value)
        })?;
        self.insert(key, entry, Contents::Empty);
        self.set_created(key, true);
        Ok(())
    }

    /// Replaces the key's value with an empty one of the same spec. The memory limit never refuses
    /// this, since the old value releases at least as much. Returns `None` if there is no such key.
    pub fn clear(&mut self, key: &[u8]) -> Option<Result<(), Error>> {
        let old = self.guard.get(self.db, key)?;
        let budget = &self.guard.keyspace.budget;
        let deadline = old.deadline;
        let spec = old.value.read().spec();
        let was_overcommitted = old.value.read().memory() < spec.memory();
        let value = match Value::new(spec) {
            Ok(value) => value.overcommitted_if(was_overcommitted || budget.overcommits()),
            Err(error) => return Some(Err(error)),
        };
        let cost = value.memory() + key_memory(key);
        // Try to charge within the limit first. If memory is short, that frees the values that
        // earlier clears under this guard have replaced.
        if !budget.try_charge_freeing(cost, &mut self.guard.effects.garbage) {
            budget.charge(cost);
        }
        let entry = self.guard.new_entry(value, deadline);
        self.insert(key, entry, Contents::Empty);
        Some(Ok(()))
    }

    /// Stores the value that `build` returns, replacing any that the key has. It must have this
    /// `metadata`. After an error nothing has changed.
    pub fn put<E: From<Error>>(
        &mut self,
        key: &[u8],
        metadata: &ValueMetadata,
        deadline: Option<NonZeroU64>,
        build: impl FnOnce() -> Result<Value, E>,
    ) -> Result<(), E> {
        let entry =
            self.charge_and_build(key, metadata.spec, metadata.memory(), deadline, build)?;
        if self.guard.recording && !self.guard.may_overdraw {
            let bytes = entry.value.read().nonzero_bytes();
            Charges::new(self.guard)
                .charge_for_records(bytes)
                .inspect_err(|_| self.guard.keyspace.budget.release(Key::heap_cost(key)))?;
        }
        self.insert(key, entry, Contents::Populated);
        self.set_created(key, true);
        Ok(())
    }

    /// Stores each string under its key, replacing any value there. After an error nothing has
    /// changed.
    pub fn put_strings<'a>(
        &mut self,
        pairs: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
        deadline: Option<NonZeroU64>,
    ) -> Result<(), Error> {
        let (mut memory, mut record_bytes, mut needs_more) = (0, 0, false);
        for (key, bytes) in pairs.clone() {
            self.remove_if_expired(key);
            let string_memory = StringValue::memory_of(bytes);
            memory += string_memory + key_memory(key);
            record_bytes += string_memory + key.len() as u64;
            let old = self.guard.entry(self.db, key);
            needs_more |= old.is_none_or(|old| old.value.read().memory() < string_memory);
        }
        Charges::new(self.guard).charge_for_records(record_bytes)?;
        match self.charge(ValueSpec::String, memory) {
            // The old values release as much, so a lock can be renewed on a full server. Large ones
            // would exist twice for too long.
            Err(_) if !needs_more && memory < MIN_DEFERRED_FREE_BYTES => {
                Charges::new(self.guard).take_shortage();
                self.guard.keyspace.budget.charge(memory);
            }
            outcome => outcome?,
        }
        for (key, bytes) in pairs {
            // A script that is cut short loses the keys that it has created, and must not lose one
            // that it has only overwritten.
            let is_new = self.guard.created.is_some() && self.guard.entry(self.db, key).is_none();
            let entry = self.guard.new_entry(Value::String(StringValue::of(bytes)), deadline);
            self.insert(key, entry, Contents::Populated);
            if is_new {
                self.set_created(key, true);
            }
        }
        Ok(())
    }

    /// Replaces the key's value with one that answers only errors. The memory limit never refuses
    /// this, since the key would answer 0 otherwise.
    pub fn put_unavailable(&mut self, key: &[u8], kind: FilterType, deadline: Option<NonZeroU64>) {
        let value = ValueMetadata::unavailable(kind).build().expect("the value is tiny");
        self.guard.keyspace.budget.charge(value.memory() + key_memory(key));
        let entry = self.guard.new_entry(value, deadline);
        self.insert(key, entry, Contents::Empty);
    }

    /// Runs `change` on the key's value, and marks its watchers dirty. Returns `None` if there is
    /// no such key.
    #[inline]
    pub fn modify<T>(
        &mut self,
        key: HashedKey<'_>,
        change: impl FnOnce(ValueAccess<'_, '_>) -> T,
    ) -> Option<T> {
        let (outcome, changes) = self.modify_without_touching(key, change)?;
        self.guard.touch_in(key.shard(), self.db, key.bytes, changes);
        Some(outcome)
    }

    /// Like [`Self::modify`], but the watchers are left alone if nothing was recorded.
    #[inline]
    pub fn modify_touching_if_changed<T>(
        &mut self,
        key: HashedKey<'_>,
        change: impl FnOnce(ValueAccess<'_, '_>) -> T,
    ) -> Option<T> {
        let (outcome, changes) = self.modify_without_touching(key, change)?;
        if changes > 0 {
            self.guard.touch_in(key.shard(), self.db, key.bytes, changes);
        }
        Some(outcome)
    }

    /// Like [`Self::modify`], but a change that fails leaves the watchers alone.
    pub fn try_modify<E>(
        &mut self,
        key: &[u8],
        change: impl FnOnce(ValueAccess<'_, '_>) -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        let (outcome, changes) = self.modify_without_touching(HashedKey::new(key), change)?;
        Some(outcome.inspect(|()| self.guard.touch(self.db, key, changes)))
    }

    /// Frees the expired generations of a window. No answer changes, so watchers are left alone.
    pub(super) fn expire_generations(&mut self, key: &[u8]) {
        self.modify_without_touching(HashedKey::new(key), |access| {
            access.value.expire_generations(access.now.get(), access.recorder)
        });
    }

    /// Returns whether the key existed.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        self.remove_if_expired(key);
        let exists = self.guard.entry(self.db, key).is_some();
        if exists {
            self.guard.discard(self.db, key);
            self.record_and_touch(key, Record::Delete);
            self.set_created(key, false);
        }
        exists
    }

    /// `from` must exist, and differ from `to`. This fails only if the new key needs more memory
    /// than the rename frees, and the budget refuses it.
    pub fn rename(&mut self, from: &[u8], to: &[u8]) -> Result<(), Error> {
        let budget = &self.guard.keyspace.budget;
        let freed =
            Key::heap_cost(from) + self.guard.entry(self.db, to).map_or(0, |_| Key::heap_cost(to));
        let growth = Key::heap_cost(to).saturating_sub(freed);
        if !(budget.try_charge(growth) || (self.guard.may_overdraw && budget.try_overdraw(growth)))
        {
            return Err(Charges::new(self.guard).refuse("the new key", growth));
        }
        self.guard.move_entry((self.db, from), (self.db, to));
        budget.release(growth);
        self.record_and_touch(from, Record::Rename { to });
        self.guard.touch(self.db, to, 0);
        let was_created = self.set_created(from, false);
        self.set_created(to, was_created);
        Ok(())
    }

    /// The key must exist here, and not in the database `to`.
    pub fn move_to(&mut self, key: &[u8], to: Db) {
        let was_created = self.set_created(key, false);
        let mut destination = DatabaseWriter::new(self.guard, to);
        destination.remove_if_expired(key);
        destination.set_created(key, was_created);
        self.guard.move_entry((self.db, key), (to, key));
        self.record_and_touch(key, Record::Move { to });
        self.guard.touch(to, key, 0);
    }

    /// Exchanges all keys with those of another database. The guard must have all shards locked.
    pub fn swap_with(&mut self, other: Db) {
        let both = [self.db, other];
        for shard in 0..SHARDS {
            let databases = &self.guard.data(shard).databases;
            let watchers = &self.guard.keyspace.shards[shard].watchers;
            for table in both.map(|db| databases[usize::from(db)].table()) {
                both.into_iter().for_each(|db| watchers.mark_present_dirty(db, table));
            }
        }
        self.guard.swap_databases(self.db, other);
        if let Some(keys) = &mut self.guard.created {
            let swapped =
                |db| both.iter().position(|&one| one == db).map_or(db, |index| both[1 - index]);
            **keys = keys.drain().map(|(db, key)| (swapped(db), key)).collect();
        }
        self.guard.data_mut(0).changes += 1;
        self.guard.record(&[Record::SwapDatabases(self.db, other)]);
    }

    /// The key must exist.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<NonZeroU64>) {
        self.guard.database_mut(self.db, key).set_deadline(key, deadline);
        self.record_and_touch(key, Record::Expire { deadline });
    }

    /// Empties the database. The guard must have all shards locked.
    pub fn flush(&mut self) {
        let mut removed = 0;
        for shard in 0..SHARDS {
            let table = self.guard.data(shard).databases[usize::from(self.db)].table();
            if !table.is_empty() {
                removed += table.len() as u64;
                self.guard.keyspace.shards[shard].watchers.mark_present_dirty(self.db, table);
                self.guard.replace_database(shard, self.db, Database::default());
            }
        }
        if removed > 0 {
            let keyspace = self.guard.keyspace;
            keyspace.pinned_bytes.fetch_add(keyspace.budget.used(), Relaxed);
            self.guard.created.iter_mut().for_each(|keys| keys.retain(|(db, _)| *db != self.db));
            self.guard.data_mut(0).changes += removed;
            self.guard.record(&[Record::Flush { db: self.db }]);
        }
    }

    /// Watchers are not marked dirty, because a `Watch` checks its keys' deadlines itself.
    pub(super) fn remove_if_expired(&mut self, key: &[u8]) {
        if self.guard.entry(self.db, key).is_some_and(|entry| !self.guard.is_live(entry)) {
            self.guard.discard(self.db, key);
            self.guard.record(&[Record::SelectKey { db: self.db, key }, Record::Delete]);
            self.guard.data_mut(self.guard.shard_index(key)).expired_keys += 1;
        }
    }

    /// Charges the budget for the key and for `memory` bytes, and only then calls `build`. Releases
    /// what the value did not need, or the whole charge if `build` fails.
    fn charge_and_build<E: From<Error>>(
        &mut self,
        key: &[u8],
        spec: ValueSpec,
        memory: u64,
        deadline: Option<NonZeroU64>,
        build: impl FnOnce() -> Result<Value, E>,
    ) -> Result<Entry, E> {
        self.remove_if_expired(key);
        let budget = &self.guard.keyspace.budget;
        let charged = memory.saturating_add(key_memory(key));
        self.charge(spec, charged)?;
        let value = build().inspect_err(|_| budget.release(charged))?;
        let value = value.overcommitted_if(budget.overcommits());
        budget.release(memory - value.memory());
        Ok(self.guard.new_entry(value, deadline))
    }

    /// Charges for new values of this `spec`, with their keys.
    fn charge(&mut self, spec: ValueSpec, bytes: u64) -> Result<(), Error> {
        let budget = &self.guard.keyspace.budget;
        let fits = budget.try_charge_freeing(bytes, &mut self.guard.effects.garbage)
            || (self.guard.may_overdraw && budget.try_overdraw(bytes));
        if fits { Ok(()) } else { Err(Charges::new(self.guard).refuse(spec.noun(), bytes)) }
    }

    /// Records and stores an entry that has been charged for, replacing any that the key has.
    fn insert(&mut self, key: &[u8], entry: Entry, contents: Contents) {
        if self.guard.recording {
            let value = entry.value.read();
            let records = &mut self.guard.effects.records.bytes;
            encode_metadata(self.db, key, &entry, &value, records);
            if contents == Contents::Populated {
                value.visit_contents(|record| record.encode(records));
            }
        }
        self.guard.discard(self.db, key);
        self.guard.insert(self.db, HashedKey::new(key), entry);
        self.guard.touch(self.db, key, 1);
    }

    /// Returns the outcome of `change`, and how many changes it recorded.
    #[inline(always)]
    fn modify_without_touching<T>(
        &mut self,
        key: HashedKey<'_>,
        change: impl FnOnce(ValueAccess<'_, '_>) -> T,
    ) -> Option<(T, u64)> {
        let budget = &self.guard.keyspace.budget;
        let (is_recording, may_overdraw) = (self.guard.is_recording(), self.guard.may_overdraw);
        let (entry, effects, now) = self.guard.get_with_effects(self.db, key)?;
        let key = key.bytes;
        let records = is_recording.then_some(&mut effects.records);
        let recorder =
            &mut ChangeRecorder::new(self.db, key, budget, &mut effects.garbage, records);
        recorder.may_overdraw = may_overdraw;
        let mut value = entry.value.write();
        let deadline_before = value.window_deadline();
        let outcome = change(ValueAccess { entry, value: &mut value, now, recorder });
        let deadline_after = value.window_deadline();
        let changes = recorder.changes();
        if let Some(bytes) = recorder.refused_bytes() {
            let is_string = value.string().is_ok();
            let what = if is_string { "growing the string" } else { "growing the filter" };
            effects.shortage = Some(Shortage::Memory { what, bytes });
        }
        drop(value);
        if deadline_before != deadline_after {
            self.guard.database_mut(self.db, key).move_window_deadline(
                key,
                deadline_before,
                deadline_after,
            );
        }
        Some((outcome, changes))
    }

    /// Notes whether the key's value is one that the guard has seen created, and returns whether it
    /// was.
    fn set_created(&mut self, key: &[u8], is_created: bool) -> bool {
        if self.guard.created.is_none() {
            return false;
        }
        // The table's own key is shared, so that a long one is not in memory twice.
        let stored = self.guard.database_mut(self.db, key).table().get(HashedKey::new(key));
        let key = (self.db, stored.map_or_else(|| Key::new(key), |(key, _)| key.clone()));
        let keys = self.guard.created.get_or_insert_default();
        if is_created { !keys.insert(key) } else { keys.remove(&key) }
    }

    fn record_and_touch(&mut self, key: &[u8], record: Record<'_>) {
        self.guard.record(&[Record::SelectKey { db: self.db, key }, record]);
        self.guard.touch(self.db, key, 1);
    }
}
