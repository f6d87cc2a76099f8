//! Applying recorded mutations. This reads no clock and no setting, and knows no memory limit.

use super::database::{Database, Entry};
use super::key::Key;
use super::stored::{KEY_OVERHEAD, Stored};
use super::{Budget, Db, Effects, Keyspace, Locked, Mode, Mutation, SHARDS, Shards};
use crate::filter::{ApplyError, BatchBuffers, BloomFilter, FilterObserver, Malformed};

/// Why a mutation could not be applied. One that this server recorded can fail only for memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("a record changes a filter that does not exist")]
    NoSuchFilter,
    #[error(transparent)]
    Filter(#[from] ApplyError),
}

/// Holds the whole keyspace while mutations are applied to it.
pub struct Replay<'a> {
    locked: Locked<'a>,
    target: Option<(Db, Key)>,
    buffers: BatchBuffers,
}

impl<'a> Replay<'a> {
    pub fn new(keyspace: &'a Keyspace, effects: &'a mut Effects) -> Self {
        Self {
            locked: keyspace.lock(Shards::ALL, Mode::Write, effects),
            target: None,
            buffers: BatchBuffers::default(),
        }
    }

    /// The key that mutations now apply to.
    pub fn target(&self) -> Option<(Db, &[u8])> {
        self.target.as_ref().map(|(db, key)| (*db, &**key))
    }

    /// Applies a primary's records beside clients. They go into this server's journal as one unit.
    pub fn follow(&mut self, mut records: &[u8]) -> Result<(), ReplayError> {
        while !records.is_empty() {
            let mutation = Mutation::decode(&mut records)?;
            match mutation {
                Mutation::Flush { db } => self.locked.flush(db),
                _ => {
                    self.change(mutation)?;
                    self.locked.record(&[mutation]);
                }
            }
            match (mutation, &self.target) {
                (Mutation::Target { db, key }, _)
                | (Mutation::Rename { to: key }, &Some((db, _))) => {
                    self.locked.touch(db, key, 1);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Applies a stored mutation, which is not recorded again.
    pub fn apply(&mut self, mutation: Mutation<'_>) -> Result<(), ReplayError> {
        let outcome = self.change(mutation);
        // Nobody is being served, and what was removed must make room for what comes.
        self.locked.effects.garbage.clear();
        outcome
    }

    fn change(&mut self, mutation: Mutation<'_>) -> Result<(), ReplayError> {
        let locked = &mut self.locked;
        let budget = &locked.keyspace.budget;
        let target = self.target.as_ref().map(|(db, key)| (*db, &**key)).ok_or(Malformed);
        let exists = |exists: bool| if exists { Ok(()) } else { Err(ReplayError::NoSuchFilter) };
        match mutation {
            Mutation::Target { db, key } => self.target = Some((db, Key::new(key))),
            Mutation::Create(spec) => {
                let (db, key) = target?;
                locked.discard(db, key);
                let filter = BloomFilter::new(spec).map_err(ApplyError::from)?;
                budget.charge(filter.memory() + KEY_OVERHEAD + Key::heap_cost(key));
                let entry = Entry::new(Stored::new(filter, budget), None);
                locked.database_mut(db, key).insert(key, entry);
            }
            Mutation::Change(record) => {
                let (db, key) = target?;
                let entry = locked.entry(db, key).ok_or(ReplayError::NoSuchFilter)?;
                let mut filter = entry.filter.write();
                let before = filter.window_deadline();
                filter.apply(record, &mut self.buffers, &mut Unlimited(budget))?;
                let after = filter.window_deadline();
                drop(filter);
                if before != after {
                    locked.database_mut(db, key).move_window_deadline(key, before, after);
                }
            }
            Mutation::Expire { deadline } => {
                let (db, key) = target?;
                exists(locked.database_mut(db, key).set_deadline(key, deadline))?;
            }
            Mutation::Rename { to } => {
                let (db, key) = target?;
                exists(locked.move_entry(db, key, to))?;
            }
            Mutation::Delete => {
                let (db, key) = target?;
                exists(locked.entry(db, key).is_some())?;
                locked.discard(db, key);
            }
            Mutation::Flush { db } => {
                (0..SHARDS)
                    .for_each(|shard| locked.replace_database(shard, db, Database::default()));
            }
        }
        Ok(())
    }
}

/// Stored data are never dropped for a limit.
struct Unlimited<'a>(&'a Budget);

impl FilterObserver for Unlimited<'_> {
    fn reserve(&mut self, bytes: u64) -> bool {
        self.0.charge(bytes);
        true
    }

    fn release(&mut self, bytes: u64) {
        self.0.release(bytes);
    }
}
