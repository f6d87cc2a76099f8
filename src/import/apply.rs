//! Carrying out the changes that Redis has made.

use std::collections::HashSet;
use std::num::NonZeroU64;

use super::changes::{Change, KeyChange};
use super::defaults::FilterDefaults;
use super::filter_commands::FilterCommand;
use super::report::{Cause, Unavailable};
use super::stream::Batch;
use crate::config::Db;
use crate::filter;
use crate::filter::bloom::{AddOutcome, BatchBuffers};
use crate::keyspace::{
    DatabaseReader, DatabaseWriter, HashedKey, KeyHash, Keyspace, NoSuchDatabase, ShardGuard,
    ValueAccess,
};
use crate::value::dump::{self, DumpError, Payload};
use crate::value::{FilterType, Value, ValueMetadata, ValueSpec};

/// Applying more than this keeps the shards locked for long.
const MAX_QUICK_BYTES: u64 = 4 << 20;

/// Why the keys no longer match Redis's.
#[derive(Debug, thiserror::Error)]
pub enum Divergence {
    /// The change would have discarded this server's own adds.
    #[error("{} cannot be kept in step: {}", .0.name(), .0.cause)]
    OwnAdds(Unavailable),
    #[error(transparent)]
    Database(NoSuchDatabase),
}

pub struct Applier {
    pub defaults: FilterDefaults,
    /// The filters that have become unavailable.
    pub unavailable: Vec<Unavailable>,
    /// Whether the header of a cuckoo filter has come, whose chunks Redis may never send.
    pub has_cuckoo_header: bool,
    /// Whether any filter may have been created with `defaults`.
    pub has_used_defaults: bool,
    /// The first change that was left out, although no filter answers an error for it.
    pub divergence: Option<Divergence>,
    /// The keys, in any database, of filters that cannot grow and whose size came from `defaults`.
    /// Redis may have had other defaults when it created them.
    guessed_sizes: HashSet<KeyHash>,
    buffers: BatchBuffers,
}

impl Applier {
    pub fn new(defaults: FilterDefaults) -> Self {
        Self {
            defaults,
            unavailable: Vec::new(),
            has_cuckoo_header: false,
            has_used_defaults: false,
            divergence: None,
            guessed_sizes: HashSet::new(),
            buffers: BatchBuffers::default(),
        }
    }

    /// Call when a snapshot has replaced all filters.
    pub fn forget_guesses(&mut self) {
        self.guessed_sizes.clear();
    }

    /// `guard` must have the batch's shards locked for writing, and nothing done under it yet.
    pub fn apply(&mut self, keyspace: &Keyspace, guard: &mut ShardGuard<'_>, batch: &Batch) {
        guard.reveal_expired_keys();
        if batch.bytes > MAX_QUICK_BYTES {
            guard.hold_long();
        }
        for change in &batch.changes {
            if let Err(error) = self.apply_change(keyspace, guard, change) {
                self.divergence.get_or_insert(Divergence::Database(error));
            }
        }
    }

    /// Fails if a filter would end up in a database that this server lacks.
    fn apply_change(
        &mut self,
        keyspace: &Keyspace,
        guard: &mut ShardGuard<'_>,
        change: &Change,
    ) -> Result<(), NoSuchDatabase> {
        let mut flush = |db| DatabaseWriter::new(guard, db).flush();
        match *change {
            Change::Flush(db) => keyspace.database(db).into_iter().for_each(&mut flush),
            Change::FlushAll => keyspace.databases().for_each(&mut flush),
            Change::SwapDatabases(first, second) => {
                match (keyspace.database(first), keyspace.database(second)) {
                    (Ok(first), Ok(second)) if first != second => {
                        DatabaseWriter::new(guard, first).swap_with(second)
                    }
                    (Ok(db), Err(error)) | (Err(error), Ok(db))
                        if DatabaseReader::new(guard, db).key_count() > 0 =>
                    {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            Change::Key { db, ref key, ref change } => {
                let has_own_writes = keyspace.redis_origin().has_own_writes();
                let target = Target { guard, db: keyspace.database(db)?, key, has_own_writes };
                if let (&KeyChange::Move { to }, Some(_)) = (change, target.filter_type()) {
                    keyspace.database(to)?;
                }
                self.change_key(target, change);
            }
        }
        Ok(())
    }

    fn change_key<'a>(&mut self, mut target: Target<'a, '_>, change: &'a KeyChange) {
        let Target { db, key, .. } = target;
        let existing = target.filter_type();
        // The kind of filter that Redis has at the target afterwards, and whether we have it too.
        let (kind, outcome) = match (change, existing) {
            (KeyChange::Delete | KeyChange::String(_), _) => return target.delete(key),
            (KeyChange::Unknown { .. }, _) => return,
            (KeyChange::Expire(_) | KeyChange::Move { .. }, None) => return,
            (KeyChange::Expire(deadline), Some(_)) => {
                return target.writer().set_deadline(key, *deadline);
            }
            (KeyChange::Rename { to, .. }, _) if to == key => return,
            (KeyChange::Move { to }, _) if *to == u64::from(db) => return,
            (KeyChange::Rename { to, .. }, None) => return target.delete(to),
            (KeyChange::Rename { to, replaces }, Some(kind)) => {
                if self.guessed_sizes.contains(&target.key_hash()) {
                    self.guessed_sizes.insert(HashedKey::new(to).hash());
                }
                target.key = to;
                let renamed = target.require_absent_unless(*replaces);
                (kind, renamed.and_then(|()| Ok(target.writer().rename(key, to)?)))
            }
            (&KeyChange::Move { to }, Some(kind)) => {
                let to = to as Db;
                target.db = to;
                let moved = target.require_absent_unless(false).map(|()| {
                    target.delete(key);
                    DatabaseWriter::new(target.guard, db).move_to(key, to);
                });
                (kind, moved)
            }
            (&KeyChange::Restore { kind, ref payload, deadline, replaces }, _) => {
                let restored = target.require_absent_unless(replaces);
                (kind, restored.and_then(|()| target.restore(payload, deadline)))
            }
            (KeyChange::Filter { command, arguments }, _) => {
                self.has_used_defaults = true;
                let is_bloom = command.starts_with("BF.");
                let kind = if is_bloom { FilterType::Bloom } else { FilterType::Cuckoo };
                let parse = |defaults| FilterCommand::parse(command, key, arguments, defaults);
                let parsed = parse(self.defaults);
                if let (None, Some(spec)) =
                    (existing, parsed.as_ref().and_then(FilterCommand::spec))
                    && !spec.can_grow()
                    && parse(self.defaults.perturbed()).and_then(|other| other.spec()) != Some(spec)
                {
                    self.guessed_sizes.insert(target.key_hash());
                }
                let parsed = parsed.ok_or(Cause::Unrepeatable);
                (kind, parsed.and_then(|command| self.run(&mut target, kind, command)))
            }
        };
        let Err(cause) = outcome else { return };
        let filter = || Unavailable { db: target.db, key: target.key.into(), cause };
        if target.may_hold_own_adds() {
            self.divergence.get_or_insert_with(|| Divergence::OwnAdds(filter()));
        } else if !target.is_unavailable() {
            self.unavailable.push(filter());
            target.make_unavailable(kind);
        }
    }

    fn run(
        &mut self,
        target: &mut Target<'_, '_>,
        kind: FilterType,
        command: FilterCommand<'_>,
    ) -> Result<(), Cause> {
        let is_guessed =
            !self.guessed_sizes.is_empty() && self.guessed_sizes.contains(&target.key_hash());
        let judge_refusal = |error| match error {
            filter::Error::Full if is_guessed => Err(Cause::FullWithGuessedSize),
            // Redis has refused the same item.
            filter::Error::Full => Ok(()),
            error => Err(error.into()),
        };
        match command {
            // A client has created the same filter here first, and it takes Redis's adds as well.
            FilterCommand::Reserve(ValueSpec::Bloom(_)) if target.may_hold_own_adds() => Ok(()),
            FilterCommand::Reserve(spec) => {
                target.require_absent_unless(false)?;
                let key = target.key;
                Ok(target.writer().create(key, spec, None)?)
            }
            FilterCommand::AddToBloom(spec, items) => {
                let may_hold_own_adds = target.may_hold_own_adds();
                target.modify(spec, |ValueAccess { value, recorder, .. }| {
                    let new = &mut vec![false; items.len()];
                    let items = items.iter().map(Vec::as_slice);
                    let filter = value.bloom_mut().map_err(DumpError::from)?;
                    match filter.add_batch(items, new, || 0, &mut self.buffers, recorder) {
                        AddOutcome::Added => Ok(()),
                        AddOutcome::CannotGrow(failure) => match failure.error {
                            // Redis has met the same limit.
                            filter::Error::CannotGrow if !may_hold_own_adds => Ok(()),
                            error => judge_refusal(error),
                        },
                        AddOutcome::InvalidItem(_) => Err(Cause::Unrepeatable),
                    }
                })
            }
            FilterCommand::AddToCuckoo(spec, items, mode) => target.modify(spec, |access| {
                let stored = &mut vec![false; items.len()];
                let items = items.iter().map(Vec::as_slice);
                let filter = access.value.cuckoo_mut().map_err(DumpError::from)?;
                // Redis has enforced its own `cf-max-expansions`.
                let refusals = filter.add_batch(items, mode, usize::MAX, stored, access.recorder);
                refusals.into_iter().try_for_each(|refusal| judge_refusal(refusal.error))
            }),
            FilterCommand::DeleteFromCuckoo(items) => target.modify(None, |access| {
                let filter = access.value.cuckoo_mut().map_err(DumpError::from)?;
                let removed = &mut vec![false; items.len()];
                filter.remove_batch(
                    items.iter().map(Vec::as_slice),
                    true,
                    removed,
                    access.recorder,
                );
                Ok(())
            }),
            FilterCommand::Compact => target.modify(None, |access| {
                let filter = access.value.cuckoo_mut().map_err(DumpError::from)?;
                while filter.compact_step(access.recorder)? {}
                Ok(())
            }),
            FilterCommand::LoadChunk { iterator: 1, data } => {
                target.require_absent_unless(false)?;
                self.has_cuckoo_header |= kind == FilterType::Cuckoo;
                let metadata = dump::read_replicated_header(data, kind)?;
                target.put(&metadata, None, || metadata.build().map_err(DumpError::from))
            }
            FilterCommand::LoadChunk { iterator, data } => target.modify(None, |access| {
                access.value.require_type(kind).map_err(DumpError::from)?;
                Ok(dump::load_replicated_chunk(access.value, iterator, data, access.recorder)?)
            }),
        }
    }
}

/// The key that a change is for.
struct Target<'a, 'k> {
    guard: &'a mut ShardGuard<'k>,
    db: Db,
    key: &'a [u8],
    has_own_writes: bool,
}

impl<'k> Target<'_, 'k> {
    fn writer(&mut self) -> DatabaseWriter<'_, 'k> {
        DatabaseWriter::new(self.guard, self.db)
    }

    fn key_hash(&self) -> KeyHash {
        HashedKey::new(self.key).hash()
    }

    fn delete(&mut self, key: &[u8]) {
        self.writer().delete(key);
    }

    fn filter_type(&self) -> Option<FilterType> {
        self.guard.get(self.db, self.key)?.value.read().filter_type()
    }

    fn value_is(&self, test: impl Fn(&Value) -> bool) -> bool {
        self.guard.get(self.db, self.key).is_some_and(|entry| test(&entry.value.read()))
    }

    fn is_unavailable(&self) -> bool {
        self.value_is(Value::is_unavailable)
    }

    fn may_hold_own_adds(&self) -> bool {
        self.has_own_writes
            && self.value_is(|value| value.bloom().is_ok() && value.spec().can_grow())
    }

    /// Redis had no such key, so one that is here may have been created by a client of ours.
    fn require_absent_unless(&self, replaces: bool) -> Result<(), Cause> {
        if !replaces && self.may_hold_own_adds() { Err(Cause::KeyTaken) } else { Ok(()) }
    }

    fn modify(
        &mut self,
        spec_if_missing: Option<ValueSpec>,
        change: impl FnOnce(ValueAccess<'_, '_>) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let key = self.key;
        if self.filter_type().is_none() {
            self.writer().create(key, spec_if_missing.ok_or(Cause::Unrepeatable)?, None)?;
        }
        self.writer().modify(HashedKey::new(key), change).ok_or(Cause::Unrepeatable)?
    }

    fn restore(&mut self, payload: &[u8], deadline: Option<NonZeroU64>) -> Result<(), Cause> {
        let payload = Payload::read(payload)?;
        if payload.metadata.memory() > MAX_QUICK_BYTES {
            self.guard.hold_long();
        }
        self.put(&payload.metadata, deadline, || payload.build())
    }

    fn put(
        &mut self,
        metadata: &ValueMetadata,
        deadline: Option<NonZeroU64>,
        build: impl FnOnce() -> Result<Value, DumpError>,
    ) -> Result<(), Cause> {
        let key = self.key;
        self.writer().put(key, metadata, deadline, || Ok(build()?))
    }

    fn make_unavailable(&mut self, kind: FilterType) {
        let deadline = self.guard.get(self.db, self.key).and_then(|entry| entry.deadline);
        let key = self.key;
        self.writer().put_unavailable(key, kind, deadline);
    }
}

/// How many filters will stay incomplete unless they are fetched with a snapshot.
pub fn count_unfetched(keyspace: &Keyspace) -> usize {
    let mut count = 0;
    keyspace.for_each_entry(|entry| {
        let value = entry.value.read();
        // The chunks of a Bloom filter do come.
        let lacks_chunks =
            value.missing_bytes() > 0 && value.filter_type() == Some(FilterType::Cuckoo);
        count += usize::from(lacks_chunks || value.is_unavailable());
    });
    count
}
