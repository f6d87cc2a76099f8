//! A hold on some shards. All that is changed under one hold is journalled as one unit.

use std::cell::OnceCell;

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;

use super::budget::Loan;
use super::database::{Database, Entry};
use super::key::{Key, Name};
use super::{Clock, Contents, Db, Keyspace, Mutation, Shards};
use crate::filter::ItemHash;

/// A filter this large takes long enough to free that other clients would notice.
const LARGE_BYTES: u64 = 1 << 20;
const KEPT_RECORD_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    #[default]
    Read,
    Write,
}

/// Removed data, to be dropped away from the request path.
pub type Garbage = Vec<Box<dyn Send>>;

/// What holds leave for their owner to do once the locks are released.
#[derive(Default)]
pub struct Effects {
    /// The journal's end when the last write finished, if the journal was recording. Even a write
    /// that changed nothing notes it, for its answer may rest on another's unwritten change.
    pub journal_end: Option<u64>,
    pub garbage: Garbage,
    /// For large records, which lie in memory until the log has taken them.
    pub loans: Vec<Loan>,
    pub(super) records: Vec<u8>,
    pub(super) new_hashes: Vec<ItemHash>,
}

impl Effects {
    /// Whether the owner should see to these before it runs more.
    pub fn are_pressing(&self) -> bool {
        !self.garbage.is_empty() || !self.loans.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.records.capacity() + self.new_hashes.capacity() * size_of::<ItemHash>()
    }
}

enum Guard<'a> {
    Read(RwLockReadGuard<'a, Contents>),
    Write(RwLockWriteGuard<'a, Contents>),
}

impl Guard<'_> {
    #[inline]
    fn contents(&self) -> &Contents {
        match self {
            Self::Read(contents) => contents,
            Self::Write(contents) => contents,
        }
    }

    #[inline]
    fn contents_mut(&mut self) -> &mut Contents {
        match self {
            Self::Read(_) => panic!("a command that writes must be declared so"),
            Self::Write(contents) => contents,
        }
    }
}

/// The time, which stands still during a hold. It is read only if someone asks for it.
pub(super) struct Now<'a>(&'a Clock, OnceCell<u64>);

impl Now<'_> {
    pub fn get(&self) -> u64 {
        *self.1.get_or_init(|| self.0.now())
    }
}

pub struct Locked<'a> {
    pub(super) keyspace: &'a Keyspace,
    pub(super) effects: &'a mut Effects,
    pub(super) recording: bool,
    shards: Shards,
    mode: Mode,
    guards: SmallVec<[Guard<'a>; 1]>,
    now: Now<'a>,
}

impl Keyspace {
    #[inline]
    pub fn lock<'a>(&'a self, shards: Shards, mode: Mode, effects: &'a mut Effects) -> Locked<'a> {
        let mut guards = SmallVec::new();
        let mut left = shards.0;
        while left != 0 {
            let contents = &self.shards[left.trailing_zeros() as usize].contents;
            guards.push(match mode {
                Mode::Read => Guard::Read(contents.read()),
                Mode::Write => Guard::Write(contents.write()),
            });
            left &= left - 1;
        }
        let recording = mode == Mode::Write && self.journal.is_recording();
        let now = Now(&self.clock, OnceCell::new());
        Locked { keyspace: self, effects, recording, shards, mode, guards, now }
    }
}

impl<'a> Locked<'a> {
    pub fn now(&self) -> u64 {
        self.now.get()
    }

    /// Whether the replies of writes under this hold must wait for the journal.
    pub fn is_recording(&self) -> bool {
        self.recording
    }

    #[inline]
    pub(super) fn shard_index(&self, key: &[u8]) -> usize {
        if self.guards.len() > 1 {
            return Name::new(key).shard();
        }
        debug_assert_eq!(
            self.shards,
            self.keyspace.shard_of(key),
            "a command must declare its keys"
        );
        self.shards.0.trailing_zeros() as usize
    }

    #[inline]
    fn guard_index(&self, shard: usize) -> usize {
        assert!(self.shards.0 >> shard & 1 == 1, "a command must declare its keys");
        if self.guards.len() == 1 {
            return 0;
        }
        (self.shards.0 & ((1 << shard) - 1)).count_ones() as usize
    }

    #[inline]
    pub(super) fn contents(&self, shard: usize) -> &Contents {
        self.guards[self.guard_index(shard)].contents()
    }

    #[inline]
    pub(super) fn contents_mut(&mut self, shard: usize) -> &mut Contents {
        let index = self.guard_index(shard);
        self.guards[index].contents_mut()
    }

    /// The held shards, in order.
    pub(super) fn all_contents(&self) -> impl Iterator<Item = &Contents> + Clone {
        self.guards.iter().map(Guard::contents)
    }

    #[inline]
    pub(super) fn database(&self, db: Db, name: Name<'_>) -> &Database {
        &self.contents(name.shard()).databases[usize::from(db)]
    }

    pub(super) fn database_mut(&mut self, db: Db, key: &[u8]) -> &mut Database {
        &mut self.contents_mut(self.shard_index(key)).databases[usize::from(db)]
    }

    /// The entry, expired or not.
    #[inline]
    pub(super) fn entry(&self, db: Db, key: &[u8]) -> Option<&Entry> {
        let name = Name::new(key);
        self.database(db, name).get(name)
    }

    /// Like [`get`](Self::get), which would keep the effects borrowed.
    #[inline]
    pub(super) fn get_with_effects(
        &mut self,
        db: Db,
        key: &[u8],
    ) -> Option<(&Entry, &mut Effects, &Now<'a>)> {
        let name = Name::new(key);
        let guard = &self.guards[self.guard_index(name.shard())];
        let entry = guard.contents().databases[usize::from(db)].get(name)?;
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
            && entry.memory(key) >= LARGE_BYTES
        {
            self.effects.garbage.push(Box::new(entry));
        }
    }

    /// Puts `replacement` in the place of a shard's part of a database.
    pub(super) fn replace_database(&mut self, shard: usize, db: Db, replacement: Database) {
        let former = self.contents_mut(shard).databases[usize::from(db)].replace(replacement);
        self.keyspace.budget.release(former.key_heap_cost());
        if !former.is_empty() {
            self.effects.garbage.push(Box::new(former));
        }
    }

    pub(super) fn record(&mut self, mutations: &[Mutation<'_>]) {
        if self.recording {
            mutations.iter().for_each(|mutation| mutation.encode(&mut self.effects.records));
        }
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.mode == Mode::Write && std::thread::panicking() && !cfg!(test) {
            // Memory may no longer match the journal, and the journal is the truth.
            std::process::abort();
        }
        if self.recording {
            let records = &mut self.effects.records;
            self.effects.journal_end = Some(self.keyspace.journal.append(records));
            records.clear();
            records.shrink_to(KEPT_RECORD_BYTES);
        }
    }
}
