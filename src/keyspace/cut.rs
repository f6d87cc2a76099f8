//! A snapshot's view of the keyspace: the keys of one instant, handed out while writes go on.
//!
//! Only which keys exist is fixed. Their filters and deadlines may have changed by the time that
//! they are taken, which the records since the cut set right.

use super::database::{Entry, Table};
use super::key::Key;
use super::{Db, Locked};

/// How many keys are taken under one hold of their shard.
const KEYS_PER_HOLD: usize = 256;

/// Some keys of a cut. Dropping this may free much, so do it with no lock held.
pub struct CutKeys {
    pub db: Db,
    pub entries: Vec<(Key, Entry)>,
    _flushed: Option<Table>,
}

impl Locked<'_> {
    /// Needs all shards. Every key of the cut must be taken before the next cut.
    pub fn begin_cut(&self) {
        self.all_contents()
            .flat_map(|contents| &contents.databases)
            .for_each(|database| database.begin_cut());
    }

    /// The next keys of the cut that lie in the held shards, if any are left.
    pub fn take_from_cut(&self) -> Option<CutKeys> {
        self.all_contents().flat_map(|contents| (0..).zip(&contents.databases)).find_map(
            |(db, database)| {
                let (entries, flushed) = database.take_from_cut(KEYS_PER_HOLD);
                (!entries.is_empty()).then_some(CutKeys { db, entries, _flushed: flushed })
            },
        )
    }
}
