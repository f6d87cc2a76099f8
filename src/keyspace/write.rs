//! Changing keys. Each change trips its watchers and is recorded for the journal.

use std::num::NonZeroU64;

use super::database::{Database, Entry};
use super::key::Key;
use super::stored::{KEY_OVERHEAD, Stored};
use super::{Budget, Db, Effects, Keyspace, Locked, Mutation, SHARDS};
use crate::config::DATABASES;
use crate::filter::{Error, Filter, Host, ItemHash, Options, Refusal, Scratch, Shape};

impl Locked<'_> {
    /// The key must not exist.
    pub fn create(&mut self, db: Db, key: &[u8], options: Options) -> Result<(), Error> {
        self.remove_if_expired(db, key);
        let budget = &self.keyspace.budget;
        let mut accountant =
            Accountant { budget, effects: self.effects, recording: false, target: None };
        let overhead = KEY_OVERHEAD + Key::heap_cost(key);
        if !accountant.reserve(overhead) {
            return Err(Error::OutOfMemory);
        }
        let filter =
            Filter::create(options, &mut accountant).inspect_err(|_| budget.release(overhead))?;
        let (parameters, shape) = (filter.parameters(), filter.sub_filters()[0].shape());
        let entry = Entry { filter: Stored::new(filter, budget), deadline: None };
        self.database_mut(db, key).insert(key, entry);
        self.changed(db, key, Mutation::Create { parameters, shape });
        Ok(())
    }

    /// Adds `items` and says in `new` which were. Gives `None`, and does nothing, without the key.
    #[inline]
    pub(crate) fn add<'i>(
        &mut self,
        db: Db,
        key: &[u8],
        items: impl Iterator<Item = &'i [u8]>,
        new: &mut [bool],
        scratch: &mut Scratch,
    ) -> Option<Result<(), Refusal>> {
        let (keyspace, recording) = (self.keyspace, self.recording);
        let (entry, effects) = self.get_with_effects(db, key)?;
        let target = Some(Mutation::Target { db, key });
        let mut accountant = Accountant { budget: &keyspace.budget, effects, recording, target };
        let refusal = entry.filter.write().add_batch(items, new, scratch, &mut accountant);
        let added = &new[..refusal.map_or(new.len(), |refusal| refusal.from)];
        self.touch(db, key, added.iter().filter(|&&new| new).count() as u64);
        Some(refusal.map_or(Ok(()), Err))
    }

    /// Tells whether the key existed.
    pub fn delete(&mut self, db: Db, key: &[u8]) -> bool {
        self.remove_if_expired(db, key);
        let exists = self.entry(db, key).is_some();
        if exists {
            self.discard(db, key);
            self.changed(db, key, Mutation::Delete);
        }
        exists
    }

    /// `from` must exist, and differ from `to`. Only a longer name can fail, for its memory.
    pub fn rename(&mut self, db: Db, from: &[u8], to: &[u8]) -> Result<(), Error> {
        let budget = &self.keyspace.budget;
        let freed = Key::heap_cost(from) + self.entry(db, to).map_or(0, |_| Key::heap_cost(to));
        let growth = Key::heap_cost(to).saturating_sub(freed);
        if !budget.try_charge(growth) {
            return Err(Error::OutOfMemory);
        }
        self.move_entry(db, from, to);
        budget.release(growth);
        self.changed(db, from, Mutation::Rename { to });
        self.touch(db, to, 0);
        Ok(())
    }

    /// The key must exist.
    pub fn set_deadline(&mut self, db: Db, key: &[u8], deadline: Option<NonZeroU64>) {
        self.database_mut(db, key).set_deadline(key, deadline);
        self.changed(db, key, Mutation::Expire { deadline });
    }

    /// Empties a database. Needs all shards.
    pub fn flush(&mut self, db: Db) {
        let mut removed = 0;
        for shard in 0..SHARDS {
            let table = self.contents(shard).databases[usize::from(db)].table();
            if !table.is_empty() {
                removed += table.len() as u64;
                self.keyspace.shards[shard].watchers.trip_present(db, table);
                self.replace_database(shard, db, Database::default());
            }
        }
        if removed > 0 {
            self.contents_mut(0).changes += removed;
            self.record(&[Mutation::Flush { db }]);
        }
    }

    /// Takes over the keys of [`Keyspace::empty_twin`], which must be the same. Needs all shards.
    pub fn adopt(&mut self, twin: Keyspace) {
        for (shard, other) in twin.shards.into_iter().enumerate() {
            for (db, database) in (0..).zip(other.contents.into_inner().databases) {
                self.replace_database(shard, db, database);
            }
        }
    }

    /// Removes up to `most` expired keys of the one shard that is held, and says how many.
    pub(super) fn remove_expired(&mut self, most: usize) -> usize {
        for removed in 0..most {
            let first_in = |db: usize| {
                let database = &self.all_contents().next()?.databases[db];
                Some((db as Db, database.first_expired(self.now())?.clone()))
            };
            match (0..DATABASES).find_map(first_in) {
                Some((db, key)) => self.remove_if_expired(db, &key),
                None => return removed,
            }
        }
        most
    }

    /// Watchers are not tripped: each knows its key's deadline.
    fn remove_if_expired(&mut self, db: Db, key: &[u8]) {
        if self.entry(db, key).is_some_and(|entry| !self.is_live(entry)) {
            self.discard(db, key);
            self.record(&[Mutation::Target { db, key }, Mutation::Delete]);
            self.contents_mut(self.shard_index(key)).expired += 1;
        }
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

    fn changed(&mut self, db: Db, key: &[u8], mutation: Mutation<'_>) {
        self.record(&[Mutation::Target { db, key }, mutation]);
        self.touch(db, key, 1);
    }

    #[inline]
    fn touch(&mut self, db: Db, key: &[u8], changes: u64) {
        let shard = self.shard_index(key);
        self.contents_mut(shard).changes += changes;
        self.keyspace.shards[shard].watchers.trip(db, key);
    }
}

/// Charges a filter's growth to the budget, and records its changes.
struct Accountant<'a> {
    budget: &'a Budget,
    effects: &'a mut Effects,
    recording: bool,
    /// Written before the first change, so that duplicates cost nothing.
    target: Option<Mutation<'a>>,
}

impl Accountant<'_> {
    /// Where to record a change, if changes are recorded.
    #[inline]
    fn recorder(&mut self) -> Option<&mut Effects> {
        if let Some(target) = self.target.take_if(|_| self.recording) {
            target.encode(&mut self.effects.records);
        }
        self.recording.then_some(self.effects)
    }
}

impl Host for Accountant<'_> {
    fn reserve(&mut self, bytes: u64) -> bool {
        self.budget.try_charge(bytes) || {
            // Stalling others is better than failing to replace what this transaction has removed.
            self.effects.garbage.clear();
            self.budget.try_charge(bytes)
        }
    }

    fn release(&mut self, bytes: u64) {
        self.budget.release(bytes);
    }

    fn grew(&mut self, index: usize, shape: Shape) {
        if let Some(effects) = self.recorder() {
            Mutation::Grow { index, shape }.encode(&mut effects.records);
        }
    }

    #[inline]
    fn added(&mut self, index: usize, count: u64, hashes: &[ItemHash], new: &[bool]) {
        if let Some(Effects { records, new_hashes, .. }) = self.recorder() {
            new_hashes.clear();
            new_hashes
                .extend(hashes.iter().zip(new).filter(|(_, new)| **new).map(|(hash, _)| hash));
            Mutation::Add { index, count, hashes: new_hashes }.encode(records);
        }
    }
}
